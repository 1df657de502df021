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


class Held(NamedTuple):
    """What a place has held."""

    memory: weakref.ref[Storage] | None
    trainable: bool | None  # None unless the place is a weight's
    device: Device | None


# By the id of each Module that has containers: the Module, and what they held.
_notes: dict[int, tuple[weakref.ref[trees.Stateful], dict[Keys, Held]]] = {}


def note(x: Any) -> Held | None:
    """What to remember of the contents of a place. None if it has nothing."""
    if not isinstance(x, Array):
        return None if x is trees.MISSING else Held(None, None, None)
    is_learned = isinstance(x, Parameter) and not x._is_guest
    trainable = x.trainable if is_learned else None  # type: ignore[attr-defined]
    return Held(weakref.ref(x._storage.root), trainable, x.device)


def in_place_of(old: Held | None, value: Any) -> Any:
    """What a place keeps for `value`."""
    trainable = old and old.trainable
    if old and trainable is not None and not isinstance(value, Array):
        is_foreign = hasattr(type(value), "__dlpack__")  # another library's array
        value = asarray(value, device=old.device) if is_foreign else value
    if type(value) is not Array:
        return value
    weight = as_weight(value, trainable)
    if isinstance(weight, Parameter) and trainable is None:
        # State such as `self.h` may start as a view of a weight, and is state again afterwards.
        weight._is_guest = old is not None or bool(value._readonly)
    return weight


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
    entries = trees.traverse(vars(module))
    now = {keys: x for keys, x, _ in entries if len(keys) > 1 and hasattr(type(x), "__dlpack__")}
    for keys, x in now.items():
        if not isinstance(x, Parameter):
            old = before.get(keys)
            now[keys] = in_place_of(None if old and _has_shifted(keys, before, now) else old, x)
            if now[keys] is not x:
                trees.put(module, keys, now[keys])
    _notes[id(module)] = reference, {keys: held for keys, x in now.items() if (held := note(x))}


def _has_shifted(keys: Keys, before: dict[Keys, Held], now: dict[Keys, Any]) -> bool:
    """Whether a Parameter left its place only since the items of a list have moved."""
    were = {k: held.memory and held.memory() for k, held in before.items() if k[:-1] == keys[:-1]}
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
