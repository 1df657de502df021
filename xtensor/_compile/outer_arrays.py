"""Finds assignments that a replay would leave out: those to objects that a trace does not copy."""

import types
from typing import Any

from xtensor._compile.tracer import TracedStorage
from xtensor._core import trees
from xtensor._core.array import Array
from xtensor._core.errors import TraceError

_DEPTH = 6


class OuterArrays:
    """The arrays in the dicts, lists and attributes that some named values lead to."""

    def __init__(self, values: list[tuple[str, Any]]) -> None:
        self._places: list[tuple[str, Any, Any, Array]] = []
        self.holders: dict[int, Any] = {}  # by id: the containers and `__dict__`s on the way
        for name, value in values:
            self._visit(name, value, _DEPTH)

    def _visit(self, path: str, node: Any, depth: int) -> None:
        is_container = isinstance(node, (dict, list, tuple))
        holder = node if is_container else getattr(node, "__dict__", None)
        is_code = isinstance(node, (type, types.ModuleType, types.FunctionType))
        if holder is None or is_code or not depth or id(holder) in self.holders:
            return
        self.holders[id(holder)] = holder
        for key, child in list(holder.items() if isinstance(holder, dict) else enumerate(holder)):
            if type(child) not in (int, float, str):
                inner = f"{path}[{key!r}]" if is_container else f"{path}.{key}"
                if isinstance(child, Array):
                    self._places.append((inner, holder, key, child))
                else:
                    self._visit(inner, child, depth - 1)

    def refuse_replaced(self) -> None:
        """Raise if a traced array has taken the place of one, after putting the old ones back."""
        replaced = []
        for path, holder, key, old in self._places:
            is_there = key in holder if isinstance(holder, dict) else key < len(holder)
            new = holder[key] if is_there else old
            if new is not old and isinstance(new, Array) and _is_traced(new):
                holder[key] = old
                replaced.append(path)
        if replaced:
            raise TraceError(
                f"the compiled function assigns an array to `{replaced[0]}`, which later calls "
                f"would miss; write into it, as in `{replaced[0]}[...] = value`, or keep it in a "
                "dict, list or Module that is an argument"
            )


class ArgumentBranches:
    """The caller's dicts, lists and Modules among the arguments. The function gets copies."""

    def __init__(self, nodes: list[tuple[str, Any]]) -> None:
        self._before = [
            (path, node, dict(trees.children(node)))
            for path, node in nodes
            if isinstance(node, (dict, list, trees.Stateful))
        ]

    def refuse_changed(self) -> None:
        """Raise if the function has changed one by another name, after undoing that."""
        changed = []
        for path, node, before in self._before:
            now = dict(trees.children(node))
            if list(now) != list(before) or any(now[key] is not before[key] for key in now):
                changed.append(path)
                if isinstance(node, list):
                    node[:] = before.values()
                else:
                    holder = trees.holder_of(node)
                    holder.clear()
                    for key, child in before.items():
                        holder[key] = child
        if changed:
            raise TraceError(
                f"the compiled function changes its argument `{changed[0]}` through a closure or "
                f"a global, which later calls would miss; make the change through `{changed[0]}`"
            )


def _is_traced(x: Array) -> bool:
    return isinstance(x._storage.root, TracedStorage)
