"""The state of a loop: a tree whose arrays and numbers change, and whose form does not."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from xtensor._control.leaves import as_leaf, as_number, in_order, is_number, leaf_name, refusal
from xtensor._control.tracing import Traced, traced
from xtensor._core import dtypes, elementwise, trees
from xtensor._core.array import Array
from xtensor._core.device import narrowed, resolve
from xtensor._core.weak import weak
from xtensor._graph.dataflow import Value
from xtensor._graph.inner import value_like


class _OtherNumber(Exception):
    """The body makes a float of an int, or an array of a number."""


class State:
    """Its leaves are arrays, some of which stand for Python numbers, and objects that stay."""

    def __init__(self, name: str, init: Any, beside: Sequence[Array]) -> None:
        self._name = name
        given, self._spec = trees.flatten(init)
        arrays = [x for x in (*given, *beside) if isinstance(x, Array)]
        self.device = arrays[0].device if arrays else resolve(None)
        self._numbers = {position for position, x in enumerate(given) if is_number(x)}
        self._leaves = [as_leaf(x, self.device) for x in given]

    @property
    def arrays(self) -> list[Array]:
        """The leaves that change."""
        return [x for x in self._leaves if isinstance(x, Array)]

    def _tree(self, arrays: Sequence[Array], number: Callable[[Array], Array]) -> Any:
        new = iter(arrays)
        leaves = [next(new) if isinstance(x, Array) else x for x in self._leaves]
        for position in self._numbers:
            leaves[position] = number(leaves[position])
        return trees.unflatten(self._spec, leaves)

    def around(self, arrays: Sequence[Array]) -> Any:
        """The state with other arrays, as the body gets it."""
        return self._tree(arrays, weak)

    def last(self, arrays: Sequence[Array]) -> Any:
        """The same, as the caller gets it."""
        return self._tree(arrays, as_number)

    def checked(self, state: Any) -> list[Array]:
        """The arrays of the next state."""
        leaves, spec = trees.flatten(state)
        pairs = zip(
            self._leaves, in_order(self._name, "state", self._spec, spec, leaves), strict=True
        )
        found = [self._checked(position, *pair) for position, pair in enumerate(pairs)]
        return [x for x in found if isinstance(x, Array)]

    def _checked(self, position: int, old: Any, given: Any) -> Any:
        leaf, new = leaf_name("state", self._spec.paths[position]), as_leaf(given, self.device)
        if not (isinstance(old, Array) and isinstance(new, Array)):
            if new is old or (isinstance(old, str) and old == new):
                return old
            cause = f"{leaf} goes from one {type(old).__name__} to another {type(given).__name__}"
            raise refusal(self._name, cause, "only arrays and numbers can change")
        if is_number(given):
            dtype = dtypes.promote_with_scalar(old._dtype, new._dtype.kind)
            dtype = narrowed(dtype, old.device)
            new = elementwise.cast(new, dtype).to_device(old.device)
        if (new._shape, new._dtype, new.device) == (old._shape, old._dtype, old.device):
            return new
        holds_it = dtypes.promote_with_scalar(new._dtype, old._dtype.kind) is new._dtype
        if position in self._numbers and holds_it and not new._shape:
            raise _OtherNumber(position, value_like(new), is_number(given))
        forms = [
            f"{x._dtype} {x._shape}" + f" on {x.device}" * (old.device is not new.device)
            for x in (old, new)
        ]
        cause = f"{leaf} goes from {forms[0]} to {forms[1]}"
        raise refusal(self._name, cause, "start it as it is to stay, or convert it in the body")

    def traced(
        self, call: Callable[..., Any], functions: list[Any], rows: list[Value], key: Hashable
    ) -> Traced:
        """The trace of `call(*functions, the other leaves, *arrays, *rows)`."""
        others = tuple(x for x in self._leaves if not isinstance(x, Array))
        while True:
            inputs = [*map(value_like, self.arrays), *rows]
            places = tuple(isinstance(x, Array) for x in self._leaves)
            form = self._spec, places, frozenset(self._numbers), key
            try:
                return traced(self._name, call, [*functions, others], inputs, form)
            except _OtherNumber as change:
                position, like, is_still_a_number = change.args
            start = elementwise.cast(self._leaves[position], like.dtype)
            self._leaves[position] = start.to_device(like.device)
            if not is_still_a_number:
                self._numbers.remove(position)
