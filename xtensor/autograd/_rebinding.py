"""Copies of Modules in which the functions that they store use the copy."""

import collections
import copy
import functools
import itertools
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from xtensor._core import trees
from xtensor._core.array import Array
from xtensor._core.parameter import Parameter, as_weight
from xtensor._core.stand_in import StandIn

# A model may hold a tokenizer or a data set, which is not to be searched through at each step.
_MOST_SEARCHED, _MOST_ITEMS = 500, 32
_PLAIN = (dict, list, tuple)


class ClassAttribute(list[Any]):
    """Holds what a class has, and gives the error its name."""


class Rebinding(StandIn):
    """Also copies the closures and partials that hold a Module or a Parameter.

    Otherwise `self.f = lambda x: self.dense(x)` would go on using the caller's weights, which no
    tape follows, and their gradient would be zero.
    """

    def __init__(self, replace: Callable[[Any], Any]) -> None:
        super().__init__(replace)
        self._others: list[Any] = []  # the objects that are no trees, and so were not copied

    def copy(self, node: Any) -> Any:
        if type(node) in trees.SCALARS:
            return node
        if not isinstance(node, (types.FunctionType, functools.partial)):
            twin = super().copy(node)
            if isinstance(node, trees.Stateful):
                self._others += _shared_by_class(type(node))  # type: ignore[arg-type]
            elif not isinstance(node, Array) and type(node) not in _PLAIN:
                self._others.append(twin)
            return twin
        if id(node) in self._copies:
            return self._copies[id(node)]
        self._others += (part for part in _parts(node) if not self._holds(part, set()))
        if not self._holds(node, set()):
            return node
        if isinstance(node, functools.partial):
            function, args, options = map(self._held, (node.func, node.args, node.keywords))
            twin = functools.partial(function, *args, **options)
        else:
            twin = self._function(node)
        return self._note(node, twin)

    def _function(self, f: types.FunctionType) -> types.FunctionType:
        old = f.__closure__ or ()
        # The other cells stay shared, so that `nonlocal` goes on working.
        new = [types.CellType() if self._holds(_contents(c), set()) else c for c in old]
        twin = types.FunctionType(f.__code__, f.__globals__, f.__name__, closure=tuple(new))
        self._copies[id(f)] = twin  # before its cells are filled, since it may call itself
        for cell, fresh in zip(old, new, strict=True):
            if fresh is not cell:
                fresh.cell_contents = self.copy(cell.cell_contents)
        twin.__defaults__, twin.__kwdefaults__ = map(self._held, (f.__defaults__, f.__kwdefaults__))
        vars(twin).update(vars(f))
        return twin

    def _held(self, value: Any) -> Any:
        return self.copy(value) if self._holds(value, set()) else value

    def _holds(self, value: Any, seen: set[int]) -> bool:
        """Whether something in `value` needs a copy."""
        if isinstance(value, (trees.Stateful, Array)):
            return isinstance(value, trees.Stateful) or value._storage.root.ties is not None
        if id(value) in seen:
            return False
        if self._copies.get(id(value), value) is not value and trees.is_record(value):
            return True
        seen.add(id(value))
        return any(self._holds(part, seen) for part in _parts(value))

    def rebind_records(self, tree: Any, twin: Any) -> None:
        """Give the functions in the dataclasses of `twin`, another's copy of `tree`, that copy."""
        nodes = zip(trees.walk(tree), trees.walk(twin), strict=False)
        pairs = [(a, b) for (_, a), (_, b) in nodes if a is not b and trees.is_record(a)]
        records = [self._note(a, b) for a, b in pairs if id(a) not in self._copies]
        for record in records:
            for keys, leaf in trees.contents(record):
                if not isinstance(leaf, (Array, trees.Stateful)):
                    trees.put(record, keys, self.copy(leaf))

    def strays(self) -> Iterator[tuple[str, Parameter]]:
        """The trainable Parameters in objects that are no trees, each with that object's class."""
        for holder in self._others:
            pending, seen = collections.deque([holder]), {id(holder)}
            while pending:
                node = pending.popleft()
                if not isinstance(node, (trees.Stateful, Parameter)):
                    for each in _inside(node) if len(seen) < _MOST_SEARCHED else ():
                        if type(each) not in trees.SCALARS and id(each) not in seen:
                            seen.add(id(each))
                            pending.append(each)
                elif self.stands_for(node) is None:
                    name = type(getattr(holder, "__self__", holder)).__name__
                    yield from ((name, x) for x in trees.parameters(node).values())


class LastingCopy(Rebinding):
    """Also compiles anew the stored functions that hold a Module. Each step of `grad` could not."""

    def copy(self, node: Any) -> Any:
        if _is_compiled(node) and id(node) not in self._copies and self._holds(node, set()):
            return self._note(node, type(node)(self.copy(node.__wrapped__)))
        return super().copy(node)

    def _holds(self, value: Any, seen: set[int]) -> bool:
        return super()._holds(value.__wrapped__ if _is_compiled(value) else value, seen)


class DeepCopy(LastingCopy):
    """Copies stored functions around the Modules and arrays that `copy.deepcopy` makes."""

    def __init__(self, memo: dict[int, Any]) -> None:
        super().__init__(lambda x: copy.deepcopy(as_weight(x, None), memo))
        self._memo = memo

    def copy(self, node: Any) -> Any:
        is_model = isinstance(node, trees.Stateful)
        return copy.deepcopy(node, self._memo) if is_model else super().copy(node)


def _is_compiled(value: Any) -> bool:
    return getattr(type(value), "_is_compiled", False)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return None


def _parts(value: Any) -> Iterable[Any]:
    """What a copy of a function or a container has copies of."""
    if isinstance(value, functools.partial):
        return value.func, value.args, value.keywords
    if isinstance(value, types.FunctionType):
        return value.__defaults__, value.__kwdefaults__, *map(_contents, value.__closure__ or ())
    if isinstance(value, types.MethodType):
        return (value.__self__,)
    return (child for _, child in trees.children(value)) if trees.is_container(value) else ()


def _inside(value: Any) -> list[Any]:
    """What any object holds; of a long container, its first items."""
    if isinstance(value, (type, types.ModuleType, Array)):
        return []
    if isinstance(value, weakref.ref):
        return [value()]
    items = value if isinstance(value, (set, frozenset, collections.deque)) else _parts(value)
    fields = trees.attributes(value)
    if hasattr(type(value), "_holds"):  # such as a compiled function, without its traces
        fields = {name: fields[name] for name in value._holds}
    return [*fields.values(), *itertools.islice(items, _MOST_ITEMS)]


@functools.lru_cache(1024)
def _shared_by_class(kind: Any) -> list[Any]:
    """The layers and weights that a class has for all its objects."""
    members = (member for base in kind.__mro__ for member in vars(base).values())
    found = [each for each in members if isinstance(each, (trees.Stateful, Parameter))]
    return [ClassAttribute(found)] if found else []
