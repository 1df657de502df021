"""The checks before a replay, written out as one Python function, which is quickest to run."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xtensor._compile.watching.natures import fingerprint, is_plain
from xtensor._core.array import Array


class Difference(NamedTuple):
    """The first check that failed."""

    path: str  # where the function read it, such as `model.config.gain`
    before: str | None  # the old value, if it is plain
    value: Any

    def __str__(self) -> str:
        if self.before is None or not is_plain(self.value):
            return f"`{self.path}` has changed"
        return f"`{self.path}` went from {self.before} to {self.value!r}"


# From the arguments' objects: the objects that a replay needs, or why there can be none.
Guard = Callable[[list[Any]], list[Any] | Difference]


def _are_same(first: Sequence[Any], second: Sequence[Any]) -> bool:
    return all(map(operator.is_, first, second)) or fingerprint(first) == fingerprint(second)


class Guards:
    """Collects the lines of a `Guard`. Nothing of the user's is part of their text."""

    def __init__(self, *, on_any_device: bool = False) -> None:
        self._on_any_device = on_any_device
        self._lines: list[str] = []
        self._subjects: list[tuple[str, str | None]] = []
        self._constants: dict[str, Any] = {}
        self._names: dict[int, str] = {}
        self._distinct: list[str] = []
        self._results: dict[str, int] = {}

    def constant(self, value: Any) -> str:
        """The name by which a line refers to `value`."""
        name = self._names.setdefault(id(value), f"c{len(self._names)}")
        self._constants[name] = value
        return name

    def variable(self, expression: str, *, is_distinct: bool = False) -> str:
        """A name for the value of `expression`. No two distinct ones may be one object."""
        name = f"v{len(self._lines)}"
        self._lines.append(f"{name} = {expression}")
        if is_distinct:
            self._distinct.append(name)
        return name

    def require(self, expression: str, condition: str, path: str, before: str | None = None) -> int:
        """Check a `condition` on `x`, the value of `expression`. The result is for `withdraw`."""
        failure = f"return {self.constant(Difference)}(*subjects[{len(self._subjects)}], x)"
        self._subjects.append((path, before))
        self._lines.append(f"x = {expression}\n  if not ({condition}): {failure}")
        return len(self._lines) - 1

    def withdraw(self, line: int) -> None:
        """Take a check back."""
        self._lines[line] = "pass"

    def require_equal(self, expression: str, value: Any, path: str) -> int:
        """Check for a plain value."""
        name, summary = self.constant(value), self.constant(fingerprint)
        condition = f"x is {name} or {summary}(x) == {self.constant(fingerprint(value))}"
        return self.require(expression, condition, path, repr(value)[:80])

    def require_items(self, entries: str, items: dict[int, Any], path: str) -> None:
        """Check a list for many plain values, by their positions."""
        pick, values = operator.itemgetter(*items), tuple(items.values())
        condition = f"{self.constant(_are_same)}({self.constant(pick)}(x), {self.constant(values)})"
        self.require(entries, condition, path)

    def require_layout(self, name: str, x: Array, path: str) -> None:
        """Check that an array can take the place of `x` in a program."""
        storage, c = x._storage, self.constant
        parts = [
            f"x._shape == {x._shape} and x._strides == {x._strides} and x._offset == {x._offset}",
            f"x._dtype is {c(x._dtype)} and x._readonly == {c(x._readonly)}",
            f"(s := x._storage).size == {storage.size} and s.dtype is {c(storage.dtype)}",
        ]
        if not self._on_any_device:
            parts.append(f"s.device is {c(storage.device)}")
        self.require(name, " and ".join(parts), path)

    def result(self, name: str) -> int:
        """The position at which the guard gives the object `name`."""
        return self._results.setdefault(name, len(self._results))

    def build(self) -> Guard:
        """The function."""
        count = len(self._distinct)
        everything = "".join(f"{name}, " for name in self._distinct)
        self.require(f"({everything})", f"len({{*map(id, x)}}) == {count}", "what is shared")
        difference = f"{self.constant(Difference)}('an item', None, objects)"
        source = "\n".join(
            [
                "def guard(objects):\n try:",
                *(f"  {line}" for line in self._lines),
                f" except (LookupError, AttributeError, ValueError): return {difference}",
                f" return [{', '.join(self._results)}]",
            ]
        )
        scope = {**self._constants, "subjects": self._subjects}
        exec(compile(source, __file__, "exec"), scope)
        guard: Guard = scope.pop("guard")
        return guard
