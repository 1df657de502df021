"""Copies of Modules in which the functions that they store use the copy."""

import functools
import types
from typing import Any

from xtensor._core import trees
from xtensor._core.array import Array


class Rebinding(trees.StandIn):
    """Also copies the closures and partials that hold a Module or a Parameter.

    Otherwise `self.f = lambda x: self.dense(x)` would go on using the caller's weights, which no
    tape follows, and their gradient would be zero.
    """

    def copy(self, node: Any) -> Any:
        if not isinstance(node, (types.FunctionType, functools.partial)):
            return super().copy(node)
        if id(node) in self._copies or not _holds_state(node, set()):
            return self._copies.get(id(node), node)
        twin: Any
        if isinstance(node, functools.partial):
            function, args, options = map(self._held, _parts(node))
            twin = functools.partial(function, *args, **options)
        else:
            twin = self._function(node)
        self._copies[id(node)], self._originals[id(twin)] = twin, (node, twin)
        return twin

    def _function(self, f: types.FunctionType) -> types.FunctionType:
        old = f.__closure__ or ()
        # The other cells stay shared, so that `nonlocal` goes on working.
        new = [types.CellType() if _holds_state(_contents(c), set()) else c for c in old]
        twin = types.FunctionType(f.__code__, f.__globals__, f.__name__, closure=tuple(new))
        self._copies[id(f)] = twin  # before its cells are filled, since it may call itself
        for cell, fresh in zip(old, new, strict=True):
            if fresh is not cell:
                fresh.cell_contents = self.copy(cell.cell_contents)
        twin.__defaults__, twin.__kwdefaults__ = map(self._held, (f.__defaults__, f.__kwdefaults__))
        vars(twin).update(vars(f))
        return twin

    def _held(self, value: Any) -> Any:
        return self.copy(value) if _holds_state(value, set()) else value


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


def _parts(value: Any) -> Any:
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, types.FunctionType):
        return value.__defaults__, value.__kwdefaults__, *map(_contents, value.__closure__ or ())
    if isinstance(value, types.MethodType):
        return (value.__self__,)
    if isinstance(value, dict):
        return value.values()
    return value if isinstance(value, (list, tuple)) else ()


def _holds_state(value: Any, seen: set[int]) -> bool:
    if isinstance(value, (trees.Stateful, Array)):
        return isinstance(value, trees.Stateful) or value._storage.is_state
    parts = _parts(value)
    if not parts or id(value) in seen:
        return False
    seen.add(id(value))
    return any(_holds_state(part, seen) for part in parts)
