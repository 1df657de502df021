"""NumPy's indexing, for reads and writes."""

from __future__ import annotations

import contextlib
import math
import operator
from typing import Any

import numpy as np

from xtensor._core import dispatch, dtypes, elementwise, masked, mirrors, views
from xtensor._core.array import Array
from xtensor._core.conversion import asarray
from xtensor._core.elementwise_ops import INDEX_STEP
from xtensor._core.errors import fault_code
from xtensor._core.layout import Shape, broadcast_shapes
from xtensor._core.picking import Selection, axes_used, gather, scatter
from xtensor._core.primitives import NONZERO

_OUT_OF_RANGE = "index {value} is out of bounds for an axis with size {limit}"
_PLAIN_VALUES = Array, float, int


def getitem(x: Array, key: Any) -> Array:
    """`x[key]`: a view for integers and slices, a copy of one element or where an array picks."""
    items = key if isinstance(key, tuple) else (key,)
    if (view := _basic_view(x, items)) is not None:
        return view if view._shape or Ellipsis in items else elementwise.copy(view)
    if not dispatch.current_tracer() and x._storage.device.kind == "cpu":
        items = _with_integers(x, items)
    selection = _select(x, items)
    is_view = all(map(_is_integer, selection.indices)) and (
        selection.view.ndim > len(selection.indices) or any(item is Ellipsis for item in items)
    )
    if not selection.indices:
        return selection.view if is_view else elementwise.copy(selection.view)
    if is_view and x._storage.root.is_shared and not dispatch.current_tracer():
        return getitem(x, _with_integers(x, items))  # no mirror would see another library's writes
    (first, *others), tracer = selection.indices, dispatch.current_tracer()
    if tracer and not others and first._dtype.kind == "b" and not tracer.knows(first):
        return masked.pick(selection)
    flat = _flat_index(selection)
    picked = gather(selection, flat)
    if is_view:
        mirrors.Mirror(picked, selection.view, selection.axis, len(selection.indices), flat)
    return picked


def _is_integer(item: Any) -> bool:
    return isinstance(item, Array) and not item._shape and item._dtype.kind in "iu"


def _with_integers(x: Array, items: tuple[Any, ...]) -> tuple[Any, ...]:
    """A key with the values of its 0-d integer arrays."""
    return tuple(i.item() if _is_integer(i) and i.device is x.device else i for i in items)


def take(x: Array, index: Array, axis: int) -> Array:
    """A copy of the slices that `index` picks along `axis`, also if it is 0-d."""
    selection = _select(x, (*[slice(None)] * axis, index))
    return gather(selection, _flat_index(selection))


def setitem(x: Array, key: Any, value: Any) -> None:
    """`x[key] = value`."""
    items = key if isinstance(key, tuple) else (key,)
    view = _basic_view(x, items)
    if view is not None and type(value) in _PLAIN_VALUES:
        return elementwise.write(view, value)
    selection = _select(x, items) if view is None else Selection(view, 0, [])
    target = selection.view
    if type(value) is masked.Masked:
        return masked.write_back(selection, value)
    if isinstance(value, (list, tuple, range)):
        value = asarray(value, dtype=x._dtype, device=x.device)
    if not selection.indices:
        return elementwise.write(target, value)
    source = elementwise.as_source("assignment", target, value)
    if not isinstance(source, Array):
        source = elementwise.fill((), source, x._dtype, x._storage.device)
    if not _write_through_mask(selection, source):
        scatter(selection, _flat_index(selection), source)


def _basic_view(x: Array, items: tuple[Any, ...]) -> Array | None:
    """The short way for a key of ints in range, slices and None, maybe after `...`; else None."""
    shape: Shape = ()
    strides: Shape = ()
    sizes, steps, offset, axis = x._shape, x._strides, x._offset, 0
    if items and items[0] is Ellipsis:
        items = items[1:]
        axis = max(len(sizes) - len([item for item in items if item is not None]), 0)
        shape, strides = sizes[:axis], steps[:axis]
    for item in items:
        if item is None:
            shape, strides = (*shape, 1), (*strides, 0)
            continue
        if axis == len(sizes):
            return None
        size, stride, axis = sizes[axis], steps[axis], axis + 1
        if type(item) is slice:
            count, stride, shift = _sliced(item, size, stride)
            shape, strides, offset = (*shape, count), (*strides, stride), offset + shift
        elif type(item) is int and -size <= item < size:
            offset += item % size * stride
        else:
            return None
    shape, strides = shape + sizes[axis:], strides + steps[axis:]
    return Array(x._storage, x._dtype, shape, strides, offset, x._readonly)


def _sliced(item: slice, size: int, stride: int) -> tuple[int, int, int]:
    """The size, stride and offset that a slice leaves of an axis."""
    start, stop, step = item.indices(size)
    count = len(range(start, stop, step))
    return count, stride * step if count > 1 else stride, start * stride if count else 0


def _write_through_mask(selection: Selection, source: Array) -> bool:
    """Write with `where` if one mask gets the same value everywhere: no shape depends on data."""
    target, axis, (mask, *others) = selection
    trailing = target.ndim - axis - mask.ndim
    if others or mask._dtype.kind != "b" or math.prod(source._shape[: -trailing or None]) != 1:
        return False
    source = elementwise.fit_to_shape("assignment", source, target._shape[axis + mask.ndim :])
    mask = views.reshape(mask, mask._shape + (1,) * trailing)
    elementwise.write(target, elementwise.where(mask, source, target))
    return True


def checked_index(index: Array, size: int, flat: Array | int = 0) -> Array:
    """`flat * size + index` as int64, with negative indices wrapped and bad ones reported."""
    if index._dtype is dtypes.uint64:  # or the largest would wrap into valid negative indices
        index = elementwise.where(index < 2**63, index, 2**63 - 1)
    shape = index._shape
    if isinstance(flat, Array):
        try:
            shape = broadcast_shapes("indexing", flat._shape, shape)
        except ValueError as error:
            raise IndexError(str(error)) from None
    code = fault_code(IndexError, _OUT_OF_RANGE)
    operands = (flat, elementwise.cast(index, dtypes.int64), size, code)
    params = {"shape": shape, "dtype": dtypes.int64}
    result: Array = dispatch.run(INDEX_STEP, index._storage.device, operands, params)
    return result


def _flat_index(selection: Selection) -> Array:
    """Positions along the picked axes taken as one."""
    flat: Any = 0
    axis = selection.axis
    for index in selection.indices:
        size = math.prod(selection.view._shape[axis : axis + axes_used(index)])
        axis += axes_used(index)
        if index._dtype.kind == "b":
            index = dispatch.apply(NONZERO, views.flatten(index))
            if len(selection.indices) == 1:
                return index
        flat = checked_index(index, size, flat)
    result: Array = flat
    return result


def as_indices(value: Any, x: Array) -> Array:
    """Host data as an array beside `x`, where an empty list counts as integers."""
    result = asarray(value, device=x.device)
    if result.size or isinstance(value, np.ndarray):
        return result
    return elementwise.cast(result, dtypes.int64)


def _as_item(item: Any, x: Array) -> Any:
    """One entry of a key as an int, a slice, None, Ellipsis or an array."""
    if type(item) in (int, slice) or item is None or item is Ellipsis:
        return item
    if isinstance(item, np.ndarray) and not item.ndim and item.dtype.kind in "iu":
        return int(item)
    if isinstance(item, (bool, np.bool_, list, tuple, range, np.ndarray)):
        with contextlib.suppress(TypeError, OverflowError):  # reported below
            item = as_indices(item, x)
    elif not isinstance(item, Array) and hasattr(item, "__index__"):
        return operator.index(item)
    if not isinstance(item, Array) or item._dtype.kind not in "biu":
        raise IndexError(
            "an index is made of integers, slices, ..., None, and integer or bool arrays, "
            f"not {getattr(item, 'dtype', type(item).__name__)}"
        )
    return item


def _select(x: Array, key: tuple[Any, ...]) -> Selection:
    """Apply the integers and slices of `key`, and bring the axes that arrays pick together."""
    items = [_as_item(item, x) for item in key]
    unused = len(x._shape) - sum(map(axes_used, items))
    if unused < 0:
        raise IndexError(f"too many indices for an array of shape {x._shape}")
    if sum(item is Ellipsis for item in items) > 1:
        raise IndexError("an index can have only one ellipsis (...)")

    shape: list[int] = []
    strides: list[int] = []
    indices: list[Array] = []
    picked: list[int] = []  # axes of the view that the arrays pick
    places: list[tuple[int, int]] = []  # (position in the key, in the view) of ints and arrays
    offset = axis = 0
    for position, item in enumerate(items):
        if type(item) is int:
            size = x._shape[axis]
            if not -size <= item < size:
                raise IndexError(f"index {item} is out of bounds for axis {axis} with size {size}")
            places.append((position, len(shape)))
            offset += item % size * x._strides[axis]
            axis += 1
        elif type(item) is slice:
            size, stride, shift = _sliced(item, x._shape[axis], x._strides[axis])
            shape.append(size)
            strides.append(stride)
            offset += shift
            axis += 1
        elif item is None:
            shape.append(1)
            strides.append(0)
        else:
            count = unused if item is Ellipsis else axes_used(item)
            if item is not Ellipsis:
                dispatch.common_device("indexing", x, item)
                indices.append(_fitted_mask(item, x._shape[axis : axis + count]))
                places.append((position, len(shape)))
                picked += range(len(shape), len(shape) + count)
            shape += x._shape[axis : axis + count]
            strides += x._strides[axis : axis + count]
            axis += count
    view = x._view((*shape, *x._shape[axis:]), (*strides, *x._strides[axis:]), offset)
    if not indices:
        return Selection(view, 0, indices)
    if places[-1][0] - places[0][0] == len(places) - 1:
        return Selection(view, places[0][1], indices)
    # Array indices with a slice between them put their axes first.
    rest = [axis for axis in range(view.ndim) if axis not in picked]
    return Selection(views.permute(view, (*picked, *rest)), 0, indices)


def _fitted_mask(index: Array, sizes: Shape) -> Array:
    """Check a mask against the axes it covers. As in NumPy, an empty axis fits any."""
    if index._dtype.kind != "b" or index._shape == sizes:
        return index
    if any(n not in (0, size) for n, size in zip(index._shape, sizes, strict=True)):
        raise IndexError(f"a mask of shape {index._shape} does not match axes of shape {sizes}")
    return elementwise.fill(sizes, False, dtypes.bool, index._storage.device)
