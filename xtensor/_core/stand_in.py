"""The copy of a tree that a transform hands to the user's function."""

import operator
import types
from collections.abc import Callable, Iterator
from typing import Any

from xtensor._core import trees
from xtensor._core.array import Array
from xtensor._core.trees import MISSING, Stateful


def differences(branch: Any, before: dict[Any, Any]) -> list[tuple[Any, Any]]:
    """The keys and values for `set_child` that lead from the children `before` to today's."""
    now = dict(trees.children(branch))
    if list(now) == list(before) and all(map(operator.is_, now.values(), before.values())):
        return []
    keys = [k for k in {**before, **now} if now.get(k, MISSING) is not before.get(k, MISSING)]
    if keys and isinstance(branch, list):
        return [(None, list(now.values()))]
    if [k for k in {**before, **now} if k in now] != list(now):  # reordered
        return [*((key, MISSING) for key in before), *now.items()]
    return [(key, now.get(key, MISSING)) for key in keys]


class StandIn:
    """Copies the branches of a tree around other leaves, and notices what happens to the copies.

    Transforms hand the copy to the user's function, and then carry its changes, such as a
    rebound attribute, over to the caller's objects.
    """

    _keeps_scalars = True

    def __init__(self, replace: Callable[[Any], Any]) -> None:
        self._replace = replace
        self._copies: dict[int, Any] = {}
        self._originals: dict[int, tuple[Any, Any]] = {}  # holds the copy, to keep its id unique
        self._watched: list[tuple[Any, Any, dict[Any, Any]]] = []
        self._subclassed: list[tuple[Any, Any, dict[str, Any]]] = []  # with their attributes

    def copy(self, node: Any) -> Any:
        """The stand-in for `node`."""
        if id(node) in self._copies:
            return self._copies[id(node)]
        if isinstance(node, Array):
            return self._note(node, self._replace(node))
        if isinstance(node, types.MethodType) and trees.is_branch(node.__self__):
            return types.MethodType(node.__func__, self.copy(node.__self__))
        return self._branch(node) if trees.is_branch(node) else node

    def _branch(self, node: Any) -> Any:
        if isinstance(node, tuple):
            items = [self.copy(child) for _, child in trees.children(node)]
            return self._note(node, trees.rebuild(node, items))
        twin = self._note(node, trees.hollow(node))  # first, since a child may lead back to it
        if isinstance(node, Stateful):  # a compiled layer shares its attributes with the plain one
            own = self._copies.setdefault(id(vars(node)), vars(twin))
            if own is not vars(twin):
                object.__setattr__(twin, "__dict__", own)
                return twin
        old = dict(trees.children(node))
        is_same = self._keeps_scalars and trees.is_table(node)
        new = old if is_same else {key: self.copy(child) for key, child in old.items()}
        if not isinstance(node, (dict, list, Stateful)) and all(new[k] is old[k] for k in old):
            del self._originals[id(twin)]
            self._copies[id(node)] = node  # mere settings keep their identity
            return node
        trees.fill(twin, node, list(new.values()))
        self._watched.append((node, twin, new))  # only now, or Ctrl-C would pass for a deletion
        if isinstance(node, (dict, list)) and type(node) not in (dict, list):
            self._subclassed.append((node, twin, trees.attributes(twin)))
        return twin

    def _note(self, node: Any, twin: Any) -> Any:
        self._copies[id(node)], self._originals[id(twin)] = twin, (node, twin)
        return twin

    def stands_for(self, value: Any) -> Any:
        """What `value` is the stand-in for, or None."""
        return self._originals.get(id(value), (None,))[0]

    def original(self, value: Any) -> Any:
        """`value` with every stand-in in it replaced by what it stands for."""
        if id(value) in self._originals:
            return self.stands_for(value)
        if isinstance(value, (dict, list, tuple)):
            pairs = [(x, self.original(x)) for _, x in trees.children(value)]
            if any(old is not new for old, new in pairs):
                return trees.rebuild(value, [new for _, new in pairs])
        return value

    def changes(self) -> Iterator[tuple[Any, Any, Any]]:
        """Arguments for `set_child` that give the originals what was done to the copies."""
        for node, twin, before in self._watched:
            yield from ((node, key, value) for key, value in differences(twin, before))

    def carry_over(self) -> None:
        """Do to the originals what was done to the copies."""
        for branch, key, value in list(self.changes()):
            trees.set_child(branch, key, self.original(value))
        for node, twin, before in self._subclassed:
            for name, value in differences(trees.attributes(twin), before):
                trees.set_attribute(node, name, self.original(value))
