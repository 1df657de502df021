"""Trees: arrays nested in dicts, lists, tuples and stateful objects such as Modules."""

from __future__ import annotations

import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from xtensor._core import elementwise
from xtensor._core.array import Array
from xtensor._core.storage import Storage

MISSING: Any = object()


class Stateful:
    """An object whose attributes are its children: a Module, an optimizer, a generator."""


class Parameter(Array):
    """An array that a Module learns. It starts as a copy of `values`.

    Set `trainable` to False to freeze it: it then gets no gradient and no updates.
    """

    __slots__ = ("trainable",)

    def __init__(self, values: Any, /, *, trainable: bool = True) -> None:
        x = elementwise.copy(self.__array_namespace__().asarray(values))
        if x._dtype.kind not in "fc":
            raise TypeError(f"a Parameter must be floating, not {x._dtype}; convert with xt.astype")
        self.trainable = trainable
        self._become(x)

    def _become(self, x: Array) -> None:
        """Take over the memory of `x`, so that everything that refers to us follows."""
        Array.__init__(self, x._storage, x._dtype, x._shape, x._strides, x._offset)
        x._storage.is_state = True

    def _over(self, storage: Storage) -> Parameter:
        other = object.__new__(Parameter)
        other.trainable = self.trainable
        other._become(super()._over(storage))
        return other

    def __reduce__(self) -> tuple[Any, ...]:
        values = self._view(self._shape, self._strides)
        return Parameter, (values,), (None, {"trainable": self.trainable})

    def __deepcopy__(self, memo: dict[int, Any]) -> Parameter:
        return Parameter(self, trainable=self.trainable)


BRANCHES = (dict, list, tuple, Stateful)


def children(node: Any) -> Iterable[tuple[Any, Any]]:
    """The (key, child) pairs of a branch."""
    if isinstance(node, Stateful):
        return vars(node).items()
    return node.items() if isinstance(node, dict) else enumerate(node)


def walk(tree: Any, path: str = "", seen: set[int] | None = None) -> Iterator[tuple[str, Any]]:
    """Every branch and leaf with its dotted path. A stateful object is visited once."""
    seen = set() if seen is None else seen
    if isinstance(tree, Stateful):
        if id(tree) in seen:
            return
        seen.add(id(tree))
    yield path, tree
    if isinstance(tree, BRANCHES):
        for key, child in children(tree):
            if isinstance(child, (Array, *BRANCHES)) or not isinstance(tree, Stateful):
                yield from walk(child, f"{path}.{key}" if path else str(key), seen)


def arrays(tree: Any) -> dict[str, Array]:
    """The arrays of a tree by dotted path. One that appears twice keeps its first path."""
    found: dict[str, Array] = {}
    seen = set()
    for path, node in walk(tree):
        if isinstance(node, Array) and id(node) not in seen:
            if path in found:
                raise ValueError(f"two arrays have the path {path!r}; rename a key that has a dot")
            seen.add(id(node))
            found[path] = node
    return found


def parameters(tree: Any) -> dict[str, Parameter]:
    """The trainable Parameters of a tree by dotted path."""
    return {path: x for path, x in arrays(tree).items() if isinstance(x, Parameter) and x.trainable}


def rebuild(branch: Any, values: list[Any]) -> Any:
    """A dict, list or tuple like `branch`, with other children."""
    if isinstance(branch, dict):
        result = branch.copy()
        result.update(zip(branch, values, strict=True))
        return result if type(result) is type(branch) else _in_class_of(branch, result)
    if not hasattr(branch, "_fields"):
        return type(branch)(values)
    named = tuple.__new__(type(branch), values)
    if hasattr(branch, "__dict__"):  # SciPy's results have attributes beside their fields
        vars(named).update(vars(branch))
    return named


def _in_class_of(branch: dict[Any, Any], entries: dict[Any, Any]) -> dict[Any, Any]:
    """`dict.copy` drops a subclass, whose methods may decide what a lookup gives."""
    fields = vars(branch) if type(branch).__dictoffset__ else None
    if fields and fields is not branch:
        return entries  # its methods would need attributes, which are no part of a tree
    twin = dict.__new__(type(branch))
    dict.update(twin, entries)
    if fields is branch:  # the usual recipe for entries as attributes
        object.__setattr__(twin, "__dict__", twin)
    return twin


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """A tree of the same dicts, lists and tuples, with `function` applied to everything else."""
    if isinstance(tree, (dict, list, tuple)):
        return rebuild(tree, [map_leaves(function, child) for _, child in children(tree)])
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    """What `map_leaves` visits, in order."""
    if isinstance(tree, (dict, list, tuple)):
        return [leaf for _, child in children(tree) for leaf in leaves(child)]
    return [tree]


def holder_of(branch: Any) -> Any:
    """The container that has a branch's children."""
    return vars(branch) if isinstance(branch, Stateful) else branch


def set_child(branch: Any, key: Any, value: Any) -> None:
    """Change a mutable branch. MISSING removes a child; a list is replaced whole."""
    holder = holder_of(branch)
    if isinstance(holder, list):
        holder[:] = value
    elif value is MISSING:
        del holder[key]
    else:
        holder[key] = value


class StandIn:
    """Copies the branches of a tree around other leaves, and notices what happens to the copies.

    Transforms hand the copy to the user's function, and then carry its changes, such as a
    rebound attribute, over to the caller's objects.
    """

    def __init__(self, replace: Callable[[Any], Any]) -> None:
        self._replace = replace
        self._copies: dict[int, Any] = {}
        self._originals: dict[int, tuple[Any, Any]] = {}  # holds the copy, to keep its id unique
        self._watched: list[tuple[Any, Any, dict[Any, Any]]] = []

    def copy(self, node: Any) -> Any:
        """The stand-in for `node`."""
        if isinstance(node, types.MethodType) and isinstance(node.__self__, Stateful):
            return types.MethodType(node.__func__, self.copy(node.__self__))
        if not isinstance(node, (Array, *BRANCHES)):
            return node
        if id(node) in self._copies:
            return self._copies[id(node)]
        if isinstance(node, Array):
            twin = self._replace(node)
        elif isinstance(node, Stateful):
            twin = self._copies[id(node)] = object.__new__(type(node))
            vars(twin).update({key: self.copy(child) for key, child in children(node)})
        else:
            twin = rebuild(node, [self.copy(child) for _, child in children(node)])
        if not isinstance(node, (Array, tuple)):
            self._watched.append((node, twin, dict(children(twin))))
        self._copies[id(node)] = twin
        self._originals[id(twin)] = node, twin
        return twin

    def stands_for(self, value: Any) -> Any:
        """What `value` is the stand-in for, or None."""
        return self._originals.get(id(value), (None,))[0]

    def original(self, value: Any) -> Any:
        """`value` with every stand-in in it replaced by what it stands for."""
        if id(value) in self._originals:
            return self.stands_for(value)
        if isinstance(value, (dict, list, tuple)):
            return rebuild(value, [self.original(child) for _, child in children(value)])
        return value

    def changes(self) -> Iterator[tuple[Any, Any, Any]]:
        """Arguments for `set_child` that give the originals what was done to the copies."""
        for node, twin, before in self._watched:
            now = dict(children(twin))
            keys = [
                k for k in {**before, **now} if now.get(k, MISSING) is not before.get(k, MISSING)
            ]
            if keys and isinstance(node, list):
                yield node, None, list(twin)
            elif [k for k in {**before, **now} if k in now] != list(now):  # reordered
                yield from ((node, key, MISSING) for key in before)
                yield from ((node, key, value) for key, value in now.items())
            else:
                yield from ((node, key, now.get(key, MISSING)) for key in keys)
