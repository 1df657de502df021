"""The places of a Module that hold Parameters, so that a weight which is replaced goes on learning.

A list or dict tells nobody when an item is assigned. So the Module notes what its containers hold,
and compares whenever its children are asked for.
"""

import functools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from xtensor._core import trees
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.parameter import Parameter, as_weight
from xtensor._core.storage import Storage
from xtensor._core.trees import Keys
from xtensor._namespace.conversion import asarray


class _Held(NamedTuple):
    """An array that was in a container."""

    memory: weakref.ref[Storage]
    trainable: bool | None  # None if it was no Parameter
    device: Device


# By the id of each Module that has containers: the Module, and what they held.
_notes: dict[int, tuple[weakref.ref[trees.Stateful], dict[Keys, _Held]]] = {}


def in_place_of(value: Any, trainable: bool, device: Device) -> Any:
    """What a place that had a Parameter keeps for `value`."""
    if not isinstance(value, Array) and hasattr(value, "__dlpack__"):  # another library's array
        value = asarray(value, device=device)
    return as_weight(value, trainable) if isinstance(value, Array) else value


def watch(module: trees.Stateful, container: Any) -> None:
    """Note that `module` has been given a container."""
    if type(container) is tuple and trees.SCALARS.issuperset(map(type, container)):
        return
    if (number := id(module)) not in _notes:
        forget = functools.partial(_notes.pop, number)
        _notes[number] = weakref.ref(module, forget), {}
    settle(module)


def noting(init: Callable[..., None]) -> Any:
    """An `__init__` after which the Module notes the containers that it has filled."""

    @functools.wraps(init)
    def initialize(self: trees.Stateful, /, *args: Any, **options: Any) -> None:
        init(self, *args, **options)
        settle(self)

    return initialize


def settle(module: trees.Stateful) -> None:
    """Make Parameters of the arrays that have taken a Parameter's place, or lie in its memory."""
    if id(module) not in _notes:
        return
    reference, before = _notes[id(module)]
    now = {
        keys: x
        for name, child in list(vars(module).items())
        if trees.is_container(child)
        for keys, x in trees.contents(child, (name,))
        if hasattr(type(x), "__dlpack__")
    }
    for keys, x in now.items():
        if not isinstance(x, Parameter):
            old = before.get(keys)
            if old and old.trainable is not None and not _has_shifted(keys, before, now):
                now[keys] = in_place_of(x, old.trainable, old.device)
            elif isinstance(x, Array):
                now[keys] = as_weight(x, None)
            if now[keys] is not x:
                trees.put(module, keys, now[keys])
    held = {
        keys: _Held(weakref.ref(x._storage.root), getattr(x, "trainable", None), x.device)
        for keys, x in now.items()
        if isinstance(x, Array)
    }
    _notes[id(module)] = reference, held


def _has_shifted(keys: Keys, before: dict[Keys, _Held], now: dict[Keys, Any]) -> bool:
    """Whether a Parameter left its place only since the items of a list have moved."""
    were = {k: held.memory() for k, held in before.items() if k[:-1] == keys[:-1]}
    are = {
        k: x._storage.root for k, x in now.items() if k[:-1] == keys[:-1] and isinstance(x, Array)
    }
    moved = [memory for k, memory in are.items() if were.get(k) is not memory]
    left = [memory for k, memory in were.items() if are.get(k) is not memory]
    return were[keys] in moved or (keys in are and are[keys] in left)


def settle_all() -> None:
    """Find every tie, also in other models than the one that is about to be converted."""
    for reference, _ in _notes.copy().values():
        if (module := reference()) is not None:
            settle(module)
