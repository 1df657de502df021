"""ONNX's operators that make, reshape, cut and index tensors."""

import math
from itertools import accumulate, pairwise
from typing import Any

from xtensor._core import dtypes, views
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.dispatch import apply
from xtensor._core.elementwise import cast, copy, fill, where
from xtensor._core.indexing import checked_index
from xtensor._core.layout import Shape, as_axis, broadcast_shapes
from xtensor._core.primitives import INDEX_ADD
from xtensor._extras import pad
from xtensor._namespace import creation, manipulation, searching, sorting
from xtensor._namespace.conversion import asarray
from xtensor._namespace.indexing import take, take_along_axis
from xtensor.onnx._reading.operators import ELEMENT_TYPES, operator
from xtensor.onnx._reading.values import in_range, single

_REDUCTIONS = ("none", "add", "max", "min")


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _cut(x: Array, axis: int, part: slice) -> Array:
    return x[(slice(None),) * as_axis("Slice", axis, x.ndim) + (part,)]


@operator("Identity")
def _identity(x: Any, /) -> Any:
    return x


@operator("Constant")
def _constant(
    *,
    device: Device,
    value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Array:
    if value is not None:
        return asarray(value, device=device, copy=True)
    floats = value_floats if value_float is None else value_float
    if floats is not None:
        return asarray(floats, dtype=dtypes.float32, device=device)
    return asarray(
        value_ints if value_int is None else value_int, dtype=dtypes.int64, device=device
    )


@operator("ConstantOfShape", 0)
def _constant_of_shape(shape: list[int], /, *, device: Device, value: Any = None) -> Array:
    number, dtype = (0, dtypes.float32) if value is None else (value.item(), value.dtype)
    return manipulation.broadcast_to(fill((), number, dtypes.as_dtype(dtype), device), tuple(shape))


@operator("Range")
def _range(start: Array, limit: Array, delta: Array, /, *, stash_type: int = 1) -> Array:
    """`stash_type` concerns 16-bit floats alone."""
    first, last, step = (x.item() for x in (start, limit, delta))
    return creation.arange(first, last, step, dtype=start.dtype, device=start.device)


@operator("EyeLike", dtype=ELEMENT_TYPES)
def _eye_like(x: Array, /, *, dtype: int = 0, k: int = 0) -> Array:
    rows, columns = x.shape
    return creation.eye(
        rows, columns, k=k, dtype=ELEMENT_TYPES.get(dtype, x.dtype), device=x.device
    )


@operator("Shape")
def _shape(x: Array, /, *, device: Device, start: int = 0, end: int | None = None) -> Array:
    return asarray(x.shape[start:end], dtype=dtypes.int64, device=device)


@operator("Size")
def _size(x: Array, /, *, device: Device) -> Array:
    return asarray(x.size, device=device)


@operator("Reshape", 1)
def _reshape(x: Array, shape: list[int], /, *, allowzero: int = 0) -> Array:
    sizes = (n if n or allowzero else x.shape[axis] for axis, n in enumerate(shape))
    return manipulation.reshape(x, tuple(sizes))


@operator("Flatten")
def _flatten(x: Array, /, *, axis: int = 1) -> Array:
    return views.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze", 1)
def _squeeze(x: Array, /, axes: Any = None) -> Array:
    return manipulation.squeeze(x, None if axes is None else tuple(_listed(axes)))


@operator("Unsqueeze", 1)
def _unsqueeze(x: Array, /, axes: Any) -> Array:
    return manipulation.expand_dims(x, tuple(_listed(axes)))


@operator("Transpose")
def _transpose(x: Array, /, *, perm: list[int] | None = None) -> Array:
    return manipulation.permute_dims(x, tuple(perm or reversed(range(x.ndim))))


@operator("Expand", 1)
def _expand(x: Array, shape: list[int], /) -> Array:
    return manipulation.broadcast_to(x, broadcast_shapes("Expand", x.shape, tuple(shape)))


@operator("Tile", 1)
def _tile(x: Array, repeats: list[int], /) -> Array:
    return manipulation.tile(x, tuple(repeats))


@operator("Concat")
def _concat(*parts: Array, axis: int) -> Array:
    return manipulation.concat(parts, axis=axis)


@operator("Slice", 1, 2, 3, 4)
def _slice(x: Array, /, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    count = len(starts)
    for start, end, axis, step in zip(
        starts, ends, axes or range(count), steps or [1] * count, strict=True
    ):
        # Going backwards from before the first element, ONNX starts at it, and Python nowhere.
        x = _cut(x, axis, slice(max(start, -x.shape[axis]), end, step))
    return x


@operator("Split", 1, most_outputs=None)
def _split(
    x: Array, /, split: Any = None, *, outputs: int, axis: int = 0, num_outputs: int = 0
) -> tuple[Array, ...]:
    count = num_outputs or outputs
    if split and sum(split) != x.shape[axis]:
        raise ValueError(f"the parts {split} do not add up to axis {axis} of shape {x.shape}")
    ends = accumulate(split or [-(-x.shape[axis] // count)] * count, initial=0)
    return tuple(_cut(x, axis, slice(start, end)) for start, end in pairwise(ends))


@operator("SplitToSequence", 1)
def _split_to_sequence(
    x: Array, split: Any = None, /, *, axis: int = 0, keepdims: int = 1
) -> list[Array]:
    if split is None and not keepdims:
        return list(manipulation.unstack(x, axis=axis))
    if isinstance(split, list):
        return list(_split(x, split, outputs=len(split), axis=axis))
    size = split or 1
    return [_cut(x, axis, slice(start, start + size)) for start in range(0, x.shape[axis], size)]


@operator("SequenceAt", 1)
def _sequence_at(sequence: list[Array], position: Any, /) -> Array:
    return sequence[int(single(position))]


@operator("Pad", 1, 3, mode=("constant", "reflect", "edge", "wrap"))
def _pad(
    x: Array, /, pads: list[int], value: Any = None, axes: Any = None, *, mode: str = "constant"
) -> Array:
    widths = [(0, 0)] * x.ndim
    half = len(pads) // 2
    for axis, before, after in zip(axes or range(half), pads[:half], pads[half:], strict=True):
        # Negative pads cut, and may cut on into what the other side adds.
        size, front, back = x.shape[axis], max(-before, 0), max(-after, 0)
        x = _cut(x, axis, slice(front, max(size - back, 0)))
        widths[axis] = max(before - max(back - size, 0), 0), max(after - max(front - size, 0), 0)
    if mode != "constant":
        return pad(x, widths, mode=mode)
    shape = tuple(size + sum(pair) for size, pair in zip(x.shape, widths, strict=True))
    border = value.reshape(()) if isinstance(value, Array) else value or 0
    result = creation.full(shape, border, dtype=x.dtype, device=x.device)
    result[tuple(slice(b, b + size) for (b, _), size in zip(widths, x.shape, strict=True))] = x
    return result


@operator("Trilu", 1)
def _trilu(x: Array, k: Any = None, /, *, upper: int = 1) -> Array:
    return (creation.triu if upper else creation.tril)(x, k=single(k or 0))


@operator("DepthToSpace", mode=("DCR", "CRD"))
def _depth_to_space(x: Array, /, *, blocksize: int, mode: str = "DCR") -> Array:
    (batch, channels, height, width), side = x.shape, blocksize
    depth = channels // side**2
    split = (side, side, depth) if mode == "DCR" else (depth, side, side)
    order = (0, 3, 4, 1, 5, 2) if mode == "DCR" else (0, 1, 4, 2, 5, 3)
    blocks = views.permute(x.reshape((batch, *split, height, width)), order)
    return blocks.reshape((batch, depth, height * side, width * side))


@operator("SpaceToDepth", mode=("DCR", "CRD"))
def _space_to_depth(x: Array, /, *, blocksize: int, mode: str = "DCR") -> Array:
    (batch, channels, height, width), side = x.shape, blocksize
    blocks = x.reshape((batch, channels, height // side, side, width // side, side))
    shape = (batch, channels * side**2, height // side, width // side)
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return views.permute(blocks, order).reshape(shape)


@operator("Gather")
def _gather(x: Array, indices: Array, /, *, label: str, axis: int = 0) -> Array:
    return take(x, in_range(indices, x.shape[axis], label), axis=axis)


def _facing(x: Array, indices: Array, axis: int) -> tuple[slice, ...]:
    """Along the other axes, the indices may cover only the start of `x`."""
    return tuple(slice(None if a == axis % x.ndim else n) for a, n in enumerate(indices.shape))


@operator("GatherElements")
def _gather_elements(x: Array, indices: Array, /, *, label: str, axis: int = 0) -> Array:
    indices = in_range(indices, x.shape[axis], label)
    return take_along_axis(x[_facing(x, indices, axis)], indices, axis=axis)


def _picks(indices: Array, sizes: Shape, label: str) -> list[Array]:
    """The checked index for each axis, from rows of coordinates."""
    columns = manipulation.unstack(indices, axis=-1)
    return [in_range(index, sizes[axis], label) for axis, index in enumerate(columns)]


@operator("GatherND")
def _gather_nd(x: Array, indices: Array, /, *, label: str, batch_dims: int = 0) -> Array:
    picks = _picks(indices, x.shape[batch_dims:], label)
    return x[(*(creation.positions(picks[0], axis) for axis in range(batch_dims)), *picks)]


def _scattered(rows: Array, places: Array, updates: Array, reduction: str) -> Array:
    """`rows` with `updates` at the checked `places`; all three along their first axis."""
    if reduction == "add":
        return rows + apply(INDEX_ADD, updates, places, axis=0, size=len(rows))
    if reduction == "none":
        result = copy(rows)
        result[places] = updates
        return result
    # The last write to an element stays, so write the most extreme value last.
    width = math.prod(rows.shape[1:])
    cells = views.flatten(places[:, None] * width + creation.iota(width, rows.device))
    values, result = views.flatten(updates), views.flatten(copy(rows))
    order = sorting.argsort(values, descending=reduction == "min")
    result[cells[order]] = values[order]
    result = result.reshape(rows.shape)
    return where(rows > result if reduction == "max" else rows < result, rows, result)


@operator("Scatter")
@operator("ScatterElements", reduction=_REDUCTIONS)
def _scatter_elements(
    x: Array,
    indices: Array,
    updates: Array,
    /,
    *,
    label: str,
    axis: int = 0,
    reduction: str = "none",
) -> Array:
    indices = in_range(indices, x.shape[axis], label)
    flat: Any = 0
    for each, size in enumerate(x.shape):
        index = indices if each == axis % x.ndim else creation.positions(indices, each)
        flat = checked_index(index, size, flat)
    cells, places, values = map(views.flatten, (x, flat, updates))
    return _scattered(cells, places, values, reduction).reshape(x.shape)


@operator("ScatterND", reduction=_REDUCTIONS)
def _scatter_nd(
    x: Array, indices: Array, updates: Array, /, *, label: str, reduction: str = "none"
) -> Array:
    flat: Any = 0
    for index, size in zip(_picks(indices, x.shape, label), x.shape, strict=False):
        flat = checked_index(index, size, flat)
    picked, rest = x.shape[: indices.shape[-1]], x.shape[indices.shape[-1] :]
    rows, values = x.reshape((math.prod(picked), *rest)), updates.reshape((flat.size, *rest))
    return _scattered(rows, views.flatten(flat), values, reduction).reshape(x.shape)


@operator("OneHot", 1)
def _one_hot(indices: Array, depth: Any, values: Array, /, *, axis: int = -1) -> Array:
    count, labels = int(single(depth)), cast(indices, dtypes.int64)
    is_hot = where(labels < 0, labels + count, labels)[..., None] == creation.iota(
        count, labels.device
    )
    return views.move_axis(where(is_hot, values[1], values[0]), -1, axis)


@operator("NonZero")
def _non_zero(x: Array, /) -> Array:
    return manipulation.stack(searching.nonzero(x))


@operator("Compress")
def _compress(x: Array, condition: Array, /, *, label: str, axis: int | None = None) -> Array:
    source = views.flatten(x) if axis is None else x
    return _gather(source, searching.nonzero(condition)[0], label=label, axis=axis or 0)


@operator("ReverseSequence", batch_axis=(0, 1), time_axis=(0, 1))
def _reverse_sequence(
    x: Array, lengths: Array, /, *, label: str, batch_axis: int = 1, time_axis: int = 0
) -> Array:
    times, rows = creation.iota(x.shape[time_axis], x.device), views.move_axis(x, batch_axis, 0)
    ends = in_range(lengths, len(times) + 1, label, wraps=False)[:, None]
    sources = where(times < ends, ends - 1 - times, times)
    return views.move_axis(rows[creation.positions(sources, 0), sources], 0, batch_axis)
