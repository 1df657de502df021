"""Parameters, and the one rule for ties: Parameters that share memory are one weight."""

from __future__ import annotations

import collections
import functools
import itertools
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xtensor._core import dispatch, elementwise, views
from xtensor._core.array import Array
from xtensor._core.conversion import asarray
from xtensor._core.dtypes import DType
from xtensor._core.layout import Shape, extent
from xtensor._core.storage import Storage

# Shape, strides and offset in bytes, with the bytes of one element as a last axis.
_Bytes = tuple[Shape, Shape, int]
_NARROWEST = 2  # the bytes of the narrowest floating dtype
# By id, the Parameters that no Module or transform has seen yet.
unseen: dict[int, weakref.ref[Parameter]] = {}
# The latest trainable ones that were dropped so, each with the time by `clock`.
lost, clock = collections.deque[tuple[int, Shape, DType]](maxlen=64), itertools.count()


class Ties:
    """The Parameters in one storage, whichever models hold them."""

    def __init__(self) -> None:
        self.members = weakref.WeakValueDictionary[int, Parameter]()
        # Layouts of the same elements share one `trainable`.
        self.switches: dict[tuple[int, ...], list[bool]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle has the memory once, however many of the Parameters it has."""
        return list, ([views.whole(next(iter(self.members.values()))._storage)],)


class Parameter(Array):
    """An array that a Module learns. It starts as a copy of `values`.

    Set `trainable` to False to freeze it: it then gets no gradient and no updates.
    """

    __slots__ = ("_is_guest", "_switch")
    _switch: list[bool]
    _is_guest: bool  # it is a weight's view, in a place of a Module that is no weight's

    def __init__(self, values: Any, /, *, trainable: bool = True) -> None:
        x = elementwise.copy(asarray(values))
        if x._dtype.kind not in "fc":
            raise TypeError(f"a Parameter must be floating, not {x._dtype}; convert with xt.astype")
        self._is_guest = False
        self._become(x, [trainable])
        if trainable:
            note = functools.partial(_note_lost, id(self), x._shape, x._dtype)
            unseen[id(self)] = weakref.ref(self, note)

    @property
    def trainable(self) -> bool:
        """Whether it gets gradients and updates."""
        return self._switch[0]

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self._switch[0] = value

    def _become(self, x: Array, switch: list[bool]) -> None:
        """Take over the memory of `x`, so that everything that refers to us follows."""
        Array.__init__(self, x._storage, x._dtype, x._shape, x._strides, x._offset, x._readonly)
        root = x._storage.root
        ties = root.ties = root.ties or Ties()
        ties.members[id(self)] = self
        self._switch = ties.switches.setdefault((x.nbytes, *extent(*_in_bytes(x))), switch)

    def _twin(self, storage: Storage) -> Parameter:
        """It is no further member of its ties."""
        unseen.pop(id(self), None)
        twin = object.__new__(Parameter)
        Array.__init__(
            twin, storage, self._dtype, self._shape, self._strides, self._offset, self._readonly
        )
        twin._switch, twin._is_guest = self._switch, self._is_guest
        return twin

    def _is_lone_part(self) -> bool:
        """Whether a copy can leave the rest of the memory behind."""
        ties = self._storage.root.ties
        return not views.is_whole(self) and (ties is None or len(ties.members) < 2)

    def __reduce__(self) -> tuple[Any, ...]:
        dispatch.refuse_if_tracked("pickle", self)
        ties = self._storage.root.ties
        if ties is None or self._is_lone_part():
            return Parameter, (self._over(self._storage),), (None, {"trainable": self.trainable})
        layout = self._dtype, self._shape, self._strides, self._offset, self._readonly
        return _unpickle, (ties, layout, self.trainable, self._is_guest)

    def __deepcopy__(self, memo: dict[int, Any]) -> Parameter:
        if self._is_lone_part():
            return Parameter(self, trainable=self.trainable)
        is_followed = any(each.is_open for each in self._storage.slots or ())  # hidden ones too
        storage = self._storage if is_followed else self._storage.root
        if id(storage) not in memo:
            memo[id(storage)] = elementwise.copy(views.whole(storage))._storage
        return over(self._over(memo[id(storage)]), self.trainable, self._is_guest)


def _note_lost(number: int, shape: Shape, dtype: DType, _: object) -> None:
    unseen.pop(number, None)
    lost.append((next(clock), shape, dtype))


def _unpickle(
    memory: list[Array], layout: tuple[DType, Shape, Shape, int, str | None], *flags: bool
) -> Parameter:
    """Pickles name this function, so it has to stay where it is."""
    return over(Array(memory[0]._storage, *layout), *flags)


def over(x: Array, trainable: bool, is_guest: bool = False) -> Parameter:
    """A Parameter over the memory of `x`, which is tied to any others there."""
    parameter = object.__new__(Parameter)
    parameter._is_guest = is_guest
    parameter._become(x, [trainable])
    return parameter


def as_weight(value: Array, trainable: bool | None) -> Array:
    """What a Module keeps for `value`, in a place that had a Parameter unless `trainable` is None.

    An array in a Parameter's memory is tied to it. Any other gives the place new values.
    """
    if isinstance(value, Parameter):
        return value
    ties = value._storage.root.ties
    if ties is not None and views.holds_its_numbers(value):
        owners = [each for each in ties.members.values() if covers(each, value)]
        return over(
            value, any(each.trainable for each in owners) if owners else trainable is not False
        )
    return value if trainable is None else Parameter(value, trainable=trainable)


def tied(arrays: dict[str, Array]) -> dict[str, str]:
    """For each path whose Parameter lies within another of these, the path of that one."""
    if len({x._storage.owner or x._storage for x in arrays.values()}) == len(arrays):
        return {}
    groups: dict[Storage, list[str]] = {}
    for path, x in arrays.items():
        if isinstance(x, Parameter):
            groups.setdefault(x._storage.owner or x._storage, []).append(path)

    def rank(path: str) -> tuple[bool, int, bool]:
        x = arrays[path]
        return bool(x._readonly), -x.nbytes, not views.is_whole(x)

    found = {}
    for paths in groups.values():
        owners: list[str] = []
        for path in sorted(paths, key=rank) if len(paths) > 1 else ():
            owner = next((each for each in owners if _stands_for(arrays[each], arrays[path])), None)
            if owner is None:
                owners.append(path)
            else:
                found[path] = owner
    return found


def _stands_for(outer: Any, inner: Any) -> bool:
    """A trainable part of a frozen weight has to learn by itself."""
    return (outer.trainable or not inner.trainable) and covers(outer, inner)


def covers(outer: Array, inner: Array) -> bool:
    """Whether every element of `inner` is one of `outer`."""
    if outer._storage.root is not inner._storage.root:
        return False
    return views.is_whole(outer) or _covers(_in_bytes(outer), _in_bytes(inner))


def _in_bytes(x: Array) -> _Bytes:
    size = x._dtype.itemsize
    return (*x._shape, size), (*(stride * size for stride in x._strides), 1), x._offset * size


@functools.lru_cache(1024)
def _covers(outer: _Bytes, inner: _Bytes) -> bool:
    marks = np.zeros(-(-max(extent(*outer)[1], extent(*inner)[1]) // _NARROWEST), bool)

    def marked(shape: Shape, strides: Shape, offset: int) -> NDArray[Any]:
        steps = (*(stride // _NARROWEST for stride in strides[:-1]), 1)
        words = (*shape[:-1], -(-shape[-1] // _NARROWEST))
        return np.ndarray(words, bool, marks, offset // _NARROWEST, steps)

    if 0 in outer[0] or 0 in inner[0]:
        return False
    marked(*outer)[...] = True
    return bool(marked(*inner).all())
