"""Reads and writes at the positions that an array of indices picks."""

import math
from typing import Any, NamedTuple

from xtensor._core import dispatch, elementwise, views
from xtensor._core.array import Array
from xtensor._core.layout import Shape, extent, reshaped_strides
from xtensor._core.primitives import IOTA, PUT, TAKE

_FEW = 32  # picks are few if the axis is this many times as long
_SMALL = 1 << 16  # copying fewer elements than this costs less than avoiding it


class Selection(NamedTuple):
    """A view whose axes from `axis` on are picked by `indices`, which are arrays."""

    view: Array
    axis: int
    indices: list[Array]

    @property
    def merged_shape(self) -> Shape:
        """The view's shape with the picked axes as one."""
        shape, stop = self.view._shape, self.axis + sum(map(axes_used, self.indices))
        return (*shape[: self.axis], math.prod(shape[self.axis : stop]), *shape[stop:])

    def shape_with(self, picked: Shape) -> Shape:
        """The view's shape with `picked` in place of the picked axes."""
        shape = self.merged_shape
        return (*shape[: self.axis], *picked, *shape[self.axis + 1 :])


def gather(selection: Selection, flat: Array) -> Array:
    """A copy of what lies at the checked positions `flat` along the picked axes."""
    shape = selection.shape_with(flat._shape)
    selection, flat = _without_copy(selection, views.flatten(flat))
    source = views.reshape(selection.view, selection.merged_shape)
    return views.reshape(dispatch.apply(TAKE, source, flat, axis=selection.axis), shape)


def scatter(selection: Selection, flat: Array, source: Array) -> None:
    """Write to what `gather` reads."""
    shape = selection.shape_with(flat._shape)
    source = views.broadcast(elementwise.fit_to_shape("assignment", source, shape), shape)
    dispatch.prepare_write(selection.view)
    selection, flat = _without_copy(selection, views.flatten(flat))
    target, source = selection.view, views.reshape(source, selection.shape_with(flat._shape))
    merged = views.reshape(target, selection.merged_shape)
    dispatch.apply(PUT, merged, source, flat, axis=selection.axis)
    if merged._storage is target._storage:
        dispatch.finish_write(target._storage)
    else:
        elementwise.write(target, views.reshape(merged, target._shape))


def _without_copy(selection: Selection, flat: Array) -> tuple[Selection, Array]:
    """A few picks from a view that only a copy could merge, as picks from its memory.

    Otherwise each pass of a loop over `x.T[i, j]` would cost as much as all of `x`.
    """
    view, axis, merged = selection.view, selection.axis, selection.merged_shape
    outer, size, inner = math.prod(merged[:axis]), merged[axis], math.prod(merged[axis + 1 :])
    if flat.size * _FEW >= size or view.size < _SMALL:
        return selection, flat
    if reshaped_strides(view._shape, view._strides, (outer, size, inner)) is not None:
        return selection, flat
    rows, columns = (dispatch.run(IOTA, view.device, (), {"size": n}) for n in (outer, inner))
    picks = flat[:, None]
    rest = (rows[:, None, None] * size + picks) * inner + columns
    low, high = extent(view._shape, view._strides, 0)
    places = -low
    for length, stride in zip(view._shape[::-1], view._strides[::-1], strict=True):
        places, rest = rest % length * stride + places, rest // length
    index = views.flatten(elementwise.where(picks < 0, -1, places))
    return Selection(view._view((high - low,), (1,), low), 0, [index]), index


def axes_used(item: Any) -> int:
    if isinstance(item, Array):
        return item.ndim if item._dtype.kind == "b" else 1
    return 0 if item is None or item is Ellipsis else 1
