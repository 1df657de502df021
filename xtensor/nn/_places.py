"""The places of a Module that hold Parameters, so that a weight which is replaced goes on learning.

A list or dict tells nobody when an item is assigned. So the Module notes what its containers hold,
and compares whenever its children are asked for.
"""

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from xtensor._core import trees
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.errors import GradientError
from xtensor._core.parameter import Parameter, as_weight, clock, lost, unseen
from xtensor._core.storage import Storage
from xtensor._core.trees import Keys
from xtensor._namespace.conversion import asarray


class Held(NamedTuple):
    """What a place has held."""

    memory: weakref.ref[Storage] | None
    switch: list[bool] | None  # a weight's `trainable`, which may change later; else None
    device: Device | None


# By the id of each Module that has containers: the Module, what they held, and when.
_notes: dict[int, tuple[weakref.ref[trees.Stateful], dict[Keys, Held], int]] = {}


def note(x: Any) -> Held | None:
    """What to remember of the contents of a place. None if it has nothing."""
    if not isinstance(x, Array):
        return None if x is trees.MISSING else Held(None, None, None)
    unseen.pop(id(x), None)
    switch = x._switch if isinstance(x, Parameter) and not x._is_guest else None
    return Held(weakref.ref(x._storage.owner or x._storage), switch, x._storage.device)


def in_place_of(old: Held | None, value: Any) -> Any:
    """What a place keeps for `value`."""
    trainable = old.switch[0] if old and old.switch else None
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


def watch(module: trees.Stateful, name: str, container: Any) -> None:
    """Note that `module` has been given a container, as its attribute `name`."""
    if type(container) is tuple and trees.SCALARS.issuperset(map(type, container)):
        return
    if (number := id(module)) not in _notes:
        forget = functools.partial(_notes.pop, number)
        _notes[number] = weakref.ref(module, forget), {}, next(clock)
    settle(module, name)


def noting(init: Callable[..., None]) -> Any:
    """An `__init__` after which the Module notes the containers that it has filled."""

    @functools.wraps(init)
    def initialize(self: trees.Stateful, /, *args: Any, **options: Any) -> None:
        init(self, *args, **options)
        settle(self)

    return initialize


def settle(module: trees.Stateful, assigned: str | None = None) -> None:
    """Make Parameters of the arrays that have taken a Parameter's place, or lie in its memory."""
    if id(module) not in _notes:
        return
    reference, before, since = _notes[id(module)]
    entries = trees.traverse(vars(module), tables=False)
    now = {keys: x for keys, x, _ in entries if len(keys) > 1 and hasattr(type(x), "__dlpack__")}
    for keys, x in now.items():
        if not isinstance(x, Parameter):
            old = before.get(keys)
            now[keys] = in_place_of(None if old and _has_shifted(keys, before, now) else old, x)
            if now[keys] is not x:
                trees.put(module, keys, now[keys])
            elif old is None and keys[0] != assigned and type(x) is Array:
                _refuse_if_lost(keys, x, since)
    notes = {keys: held for keys, x in now.items() if (held := note(x))}
    _notes[id(module)] = reference, notes, next(clock)


def _refuse_if_lost(keys: Keys, x: Array, since: int) -> None:
    """A Parameter that came and went between two looks has left no other sign than its end."""
    if any(when > since and like == [x._shape, x._dtype] for when, *like in tuple(lost)):
        raise GradientError(
            f"the model has a plain array at {'.'.join(map(str, keys))!r}, and a Parameter like it "
            "was dropped before any model had seen it. If the array replaced that one, it would "
            f"not learn: wrap it in nn.Parameter. If it is state, assign {keys[0]!r} again"
        )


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
    for reference, *_ in _notes.copy().values():
        if (module := reference()) is not None:
            with contextlib.suppress(GradientError):  # which is for whoever uses that model
                settle(module)
