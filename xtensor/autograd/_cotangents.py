"""Where the backward pass collects gradients: one array for each storage that a tape follows.

The array mirrors the storage's memory, so the gradient of any view is the same view of it. Going
back over a write clears the part that was written, which leaves the gradient of the older contents.
"""

import functools
import math

from xtensor._backends.kernels.boxes import Walk, are_disjoint
from xtensor._core import dispatch, dtypes, elementwise, views
from xtensor._core.array import Array
from xtensor._core.dtypes import DType
from xtensor._core.layout import Shape, contiguous_strides, overlaps_itself, with_size
from xtensor._core.primitives import EMPTY, SUM
from xtensor._core.storage import Storage

_LARGE, _MOST_PARTS = 1 << 10, 16


class Slot:
    """Stands for a storage on one tape, without keeping its memory."""

    __slots__ = ("device", "dtype", "reach", "size")

    def __init__(self, storage: Storage | Array) -> None:
        self.size, self.dtype, self.device = storage.size, storage.dtype, storage.device
        self.reach = 0  # positive if `_reads` watches it


class Place:
    """A view of a slot."""

    __slots__ = ("dtype", "offset", "shape", "slot", "strides")

    def __init__(self, slot: Slot, dtype: DType, shape: Shape, strides: Shape, offset: int) -> None:
        self.slot, self.dtype = slot, dtype
        self.shape, self.strides, self.offset = shape, strides, offset

    @staticmethod
    def whole(slot: Slot, shape: Shape) -> "Place":
        """All of a slot, in order."""
        return Place(slot, slot.dtype, shape, contiguous_strides(shape), 0)

    def is_whole(self) -> bool:
        """Whether it is all of the slot, in order."""
        return (
            self.dtype is self.slot.dtype
            and math.prod(self.shape) == self.slot.size
            and self.strides == contiguous_strides(self.shape)
        )

    def over(self, mirror: Array) -> Array:
        """This view of an array that is a whole storage like the slot's."""
        return Array(mirror._storage, self.dtype, self.shape, self.strides, self.offset)

    def narrowed(self, axis: int, start: int) -> "Place":
        """One slice along `axis`, which stays with size 1."""
        shape, offset = with_size(self.shape, axis, 1), self.offset + start * self.strides[axis]
        return Place(self.slot, self.dtype, shape, self.strides, offset)


Results = list[tuple[Slot, Shape] | None]  # of one operation; None for those without a gradient


class Cotangents:
    """The gradients of one backward pass.

    Each has its storage's elements in C order, in any shape. One that is owned has memory
    that nothing else refers to, and may be changed in place.
    """

    touched: list[Array] | None = None  # if set, it collects whatever is added
    marks_all = True  # whether a watched view that gets a gradient counts as read all over

    def __init__(self) -> None:
        self._totals: dict[Slot, Array] = {}
        self._parts: dict[Slot, list[tuple[Place, Array]]] = {}  # of slots that have no total yet
        self.seeds: list[Array] = []
        self._owned: set[Slot] = set()
        self._sums: set[Slot] = set()  # the half slots that have had two terms

    @functools.cached_property
    def marks(self) -> "Cotangents":
        """For the watched slots, arrays that are positive where an element was read."""
        marks = Cotangents()
        marks.marks_all = False
        return marks

    def seed(self, place: Place, g: Array) -> None:
        """Add an output's gradient. Its zeros read nothing, unless they are variables."""
        self.seeds.append(g)
        if place.slot.reach and not dispatch.derivative_order(g):
            self.marks.add(place, marks_like(place, g != 0))
            self.marks_all = False
        self.add(place, g)
        self.marks_all = True

    def __contains__(self, slot: Slot) -> bool:
        """Whether it has a gradient."""
        return slot in self._totals or slot in self._parts

    def latest(self) -> Array | None:
        """One of the last gradients to have come that has elements."""
        parts = [g for each in self._parts.values() for _, g in each]
        return next((g for g in reversed([*self._totals.values(), *parts]) if g.size), None)

    def pop(self, slot: Slot, shape: Shape) -> Array | None:
        """Remove a slot's gradient, and give it in `shape`; None stands for zeros."""
        if slot in self._parts:
            self._assemble(slot)
        if (total := self._totals.pop(slot, None)) is None:
            return None
        self._owned.discard(slot)
        if total._dtype is not slot.dtype:
            total = elementwise.copy(total, slot.dtype)
        return total if total._shape == shape else views.reshape(total, shape)

    def lend(self, place: Place | None) -> Array | None:
        """`pop`, for a step that adds it again with its own terms; None if it had better not."""
        if place is None or place.slot.reach or place.dtype._is_half or not place.is_whole():
            return None
        return self.pop(place.slot, place.shape)

    def pop_all(self, results: Results) -> tuple[Array | None, ...] | None:
        """`pop` for each; None if all are zeros."""
        gs, has_any = [], False
        for each in results:
            gs.append(g := each and self.pop(*each))
            has_any |= g is not None
        return tuple(gs) if has_any else None

    def own(self, slot: Slot) -> Array:
        """A slot's gradient as an array that may be changed in place."""
        total = self._total(slot)
        is_ready = total is not None and total._dtype is slot.dtype and views.is_whole(total)
        if not (is_ready and slot in self._owned):
            if total is not None:
                self._totals[slot] = elementwise.copy(total, slot.dtype)
            else:
                self._totals[slot] = elementwise.fill((slot.size,), 0, slot.dtype, slot.device)
            self._owned.add(slot)
        return self._totals[slot]

    def add(self, place: Place, g: Array, *, is_new: bool = False) -> None:
        """Add the gradient of a view. `is_new` says that nothing else refers to its memory."""
        if g._shape != place.shape or g._dtype is not place.dtype:
            given, g = g, _fitted(g, place)
            is_new = is_new or g._storage is not given._storage
        if self.touched is not None:
            self.touched.append(g)
        if place.slot.reach and self.marks_all:
            everywhere = elementwise.fill((), True, dtypes.bool, place.slot.device)
            self.marks.add(place, marks_like(place, everywhere))
        if place.is_whole():
            self._add_whole(place.slot, g, is_new)
        elif 0 not in place.shape:
            self._add_view(place, g, is_new)

    def _add_whole(self, slot: Slot, g: Array, is_new: bool) -> None:
        total = self._total(slot)
        if total is not None:
            if total._shape != g._shape:
                total = views.reshape(total, g._shape)
            if slot in self._sums:  # with more terms, rounding after each could stall the total
                total = elementwise.cast(total, slot.dtype._wide)
            elif slot.dtype._is_half:
                self._sums.add(slot)
            g, is_new = total + g, True
        self._totals[slot] = g
        if is_new:
            self._owned.add(slot)

    def _add_view(self, place: Place, g: Array, is_new: bool) -> None:
        slot, axes = place.slot, range(len(place.shape))
        repeated = tuple(a for a in axes if place.strides[a] == 0 and place.shape[a] > 1)
        if repeated:
            g, is_new = dispatch.apply(SUM, g, axes=repeated, keepdims=True), True
            place = Place(slot, place.dtype, g._shape, place.strides, place.offset)
        if overlaps_itself(place.shape, place.strides):
            axis = _axis_to_split(place)
            for start in range(place.shape[axis]):
                self._add_view(place.narrowed(axis, start), views.narrow(g, axis, start, 1), False)
        elif place.dtype is slot.dtype and g.size == slot.size:  # all of it, in another order
            for axis in axes:
                if place.strides[axis] < 0:
                    g = views.flip(g, axis)
            order = sorted(axes, key=lambda axis: -abs(place.strides[axis]))
            self._add_whole(slot, views.permute(g, tuple(order)), is_new)
        elif self._is_new_part(place):
            self._parts.setdefault(slot, []).append((place, g))
        else:
            is_first = slot not in self
            view = place.over(self.own(slot))
            if is_first:
                elementwise.write(view, g)
            else:
                view += g

    def _is_new_part(self, place: Place) -> bool:
        """Whether it is a large part of its slot that has had nothing yet, as in a split."""
        slot, own = place.slot, (place.shape, Walk(place.strides, place.offset))
        is_large = _LARGE <= slot.size <= _MOST_PARTS * math.prod(place.shape)
        if not is_large or place.dtype is not slot.dtype or slot in self._totals:
            return False
        earlier = (each for each, _ in self._parts.get(slot, ()))
        return all(are_disjoint(x.shape, Walk(x.strides, x.offset), *own) for x in earlier)

    def _total(self, slot: Slot) -> Array | None:
        if slot in self._parts:
            self._assemble(slot)
        return self._totals.get(slot)

    def _assemble(self, slot: Slot) -> None:
        """Make a total of its parts, which needs no zeros if they cover it."""
        parts = self._parts.pop(slot)
        if sum(g.size for _, g in parts) < slot.size:
            total = elementwise.fill((slot.size,), 0, slot.dtype, slot.device)
        else:
            total = dispatch.run(
                EMPTY, slot.device, (), {"shape": (slot.size,), "dtype": slot.dtype}
            )
        for place, g in parts:
            elementwise.write(place.over(total), g)
        self._totals[slot] = total
        self._owned.add(slot)


def marks_like(place: Place, is_read: Array) -> Array:
    """Marks in the dtype of `place`, on both parts of a complex number."""
    marks = elementwise.cast(is_read, place.dtype)
    return marks * (1 + 1j) if place.dtype.kind == "c" else marks


def _fitted(g: Array, place: Place) -> Array:
    """Undo the broadcasting and promotion that an operand went through."""
    if g._dtype.kind == "c" and place.dtype.kind != "c":
        g = g.real
    if g._shape == place.shape:
        return elementwise.cast(g, place.dtype)
    extra = max(g.ndim - len(place.shape), 0)
    wanted = ((1,) * extra + place.shape)[-g.ndim :] if g.ndim else ()
    axes = tuple(a for a, size in enumerate(wanted) if size == 1 and g._shape[a] != 1)
    if axes:
        g = dispatch.apply(SUM, g, axes=axes, keepdims=True)
    if extra:
        g = views.reshape(g, g._shape[extra:])
    g = elementwise.cast(g, place.dtype)
    return g if g._shape == place.shape else views.broadcast(g, place.shape)


def _axis_to_split(place: Place) -> int:
    """The shortest axis of a self-overlapping view whose slices overlap themselves less."""

    def clashes(shape: Shape) -> int:
        count = reach = 0
        for stride, size in sorted(zip(map(abs, place.strides), shape, strict=True)):
            count += size > 1 and stride <= reach
            reach += (size - 1) * stride
        return count

    def rank(axis: int) -> tuple[bool, int]:
        helps = clashes(with_size(place.shape, axis, 1)) < clashes(place.shape)
        return not helps, place.shape[axis]

    return min((axis for axis, size in enumerate(place.shape) if size > 1), key=rank)
