"""What a custom rule keeps for its backward pass, safe from later writes."""

import collections
import contextlib
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from xtensor._core import elementwise, trees
from xtensor._core.array import Array
from xtensor._core.storage import Storage
from xtensor.autograd._rebinding import Rebinding
from xtensor.autograd._saved import restore, save


class _Snapshot(Rebinding):
    """Also copies NumPy arrays, and the objects and closures that hold any array."""

    def copy(self, node: Any) -> Any:
        if id(node) not in self._copies:
            if isinstance(node, np.ndarray):
                return self._note(node, node.copy())
            if isinstance(node, types.MethodType):
                return types.MethodType(node.__func__, self.copy(node.__self__))
            if type(node) is collections.deque:
                return self._note(node, collections.deque(map(self.copy, node), node.maxlen))
            is_object = trees.is_plain_object(node) and not trees.is_branch(node)
            # An object without arrays may be a key or a marker, whose identity counts.
            if is_object and (type(node) is types.SimpleNamespace or self._holds(node, set())):
                twin = self._note(node, trees.hollow(node))
                for name, value in trees.attributes(node).items():
                    trees.set_attribute(twin, name, self.copy(value))
        return super().copy(node)

    def _holds(self, value: Any, seen: set[int]) -> bool:
        is_data = isinstance(value, (Array, np.ndarray, collections.deque))
        if not is_data and trees.is_plain_object(value) and id(value) not in seen:
            seen.add(id(value))
            return any(self._holds(each, seen) for each in trees.attributes(value).values())
        return is_data or super()._holds(value, seen)


def _copy(tree: Any, replace: Callable[[Array], Array]) -> Any:
    return _Snapshot(replace).copy(tree)


class Residuals:
    """Residuals as they were when the forward rule gave them."""

    def __init__(self, residuals: Any) -> None:
        self._saved: dict[int, Any] = {}

        def keep(x: Array) -> Array:
            mark = x._over(Storage(None, 0, x._dtype, x.device))  # which holds no memory
            self._saved[id(mark)] = save(x)
            return mark

        self._tree = _copy(residuals, keep)

    @contextlib.contextmanager
    def lent(self) -> Iterator[Any]:
        """The residuals for one backward pass. What that writes to them is undone after it."""
        guards = []

        def lend(x: Array) -> Array:
            values: Array = restore(self._saved[id(x)])
            if values._storage.root.is_shared:  # a write there would give no warning
                return elementwise.copy(values)
            guards.append((values, save(values)))
            return values

        try:
            yield _copy(self._tree, lend)
        finally:
            for values, guard in guards:
                if guard.is_detached and not values._readonly:
                    elementwise.write(values, restore(guard))
