"""Copies of Modules in which the functions that they store use the copy."""

import collections
import copy
import functools
import itertools
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from xtensor._core import trees
from xtensor._core.array import Array
from xtensor._core.parameter import Parameter, as_weight
from xtensor._core.stand_in import StandIn

# A model may hold a tokenizer or a data set, which is not to be searched through at each step.
_MOST_SEARCHED = 200
_PLAIN = (dict, list, tuple)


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
            if not isinstance(node, (Array, trees.Stateful)) and type(node) not in _PLAIN:
                self._others.append(twin)
            return twin
        if id(node) in self._copies or not self._holds(node, set()):
            return self._copies.get(id(node), node)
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
        seen.add(id(value))
        return any(self._holds(part, seen) for part in _parts(value))

    def strays(self) -> Iterator[tuple[str, Parameter]]:
        """The trainable Parameters in objects that are no trees, each with that object's class."""
        model = next(iter(self._originals.values()), (None,))[0]
        for holder in self._others:
            pending = collections.deque([holder])
            for _ in range(_MOST_SEARCHED):
                if not pending:
                    break
                node = pending.popleft()
                if isinstance(node, (trees.Stateful, Parameter)):
                    if self.stands_for(node) is None:
                        name = type(getattr(holder, "__self__", holder)).__name__
                        yield from ((name, x) for x in trees.parameters(node).values())
                elif len(pending) < _MOST_SEARCHED:
                    inside = list(itertools.islice(_inside(node), _MOST_SEARCHED))
                    if not any(
                        each is model for each in inside
                    ):  # else its owner, such as a trainer
                        pending += (each for each in inside if type(each) not in trees.SCALARS)


class DeepCopy(Rebinding):
    """Copies stored functions around the Modules and arrays that `copy.deepcopy` makes."""

    def __init__(self, memo: dict[int, Any]) -> None:
        super().__init__(lambda x: copy.deepcopy(as_weight(x, None), memo))
        self._memo = memo

    def copy(self, node: Any) -> Any:
        is_model = isinstance(node, trees.Stateful)
        return copy.deepcopy(node, self._memo) if is_model else super().copy(node)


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


def _inside(value: Any) -> Iterator[Any]:
    """What any object holds, unless it is code."""
    if isinstance(value, (type, types.ModuleType, types.FunctionType, Array)):
        return
    yield from value if isinstance(value, (set, frozenset, collections.deque)) else _parts(value)
    yield from trees.attributes(value).values()
