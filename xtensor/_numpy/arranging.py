"""NumPy's functions that make, pick and rearrange, where their meaning is not quite ours."""

import math
import operator
from typing import Any

import numpy as np

from xtensor import _extras
from xtensor._core import dtypes, elementwise, views
from xtensor._core.array import Array
from xtensor._core.conversion import asarray
from xtensor._core.device import resolve
from xtensor._core.layout import as_axes, as_axis, as_integers, as_shape, is_contiguous
from xtensor._core.precision import widened
from xtensor._namespace import (
    checks,
    creation,
    indexing,
    manipulation,
    searching,
    sets,
    sorting,
    utility,
)
from xtensor._namespace.elementwise import clip
from xtensor._numpy.operands import Unsupported, as_array, as_values, as_weak, converted

_PAD_MODES = ("constant", "edge", "reflect", "symmetric", "wrap")
_SORT_KINDS = ("quicksort", "mergesort", "heapsort", "stable", "introselect")


def _flat_unless(x: Array, axis: Any) -> tuple[Array, Any]:
    return (views.flatten(x), 0) if axis is None else (x, axis)


def array(x: Any, dtype: Any = None, copy: bool | None = True, ndmin: int = 0) -> Array:
    result = asarray(x, dtype=dtype, copy=copy, device=resolve(None))
    return result[(None,) * (ndmin - result.ndim)] if ndmin > result.ndim else result


def asarray_like(x: Any, dtype: Any = None, copy: bool | None = None) -> Array:
    return array(x, dtype, copy)


def eye(rows: int, M: int | None = None, **options: Any) -> Array:
    return creation.eye(rows, M, **options)


def arange(*bounds: Any, **options: Any) -> Array:
    named = dict(zip(("start", "stop", "step", "dtype"), bounds, strict=False)) | options
    return creation.arange(named.pop("start", 0), **named)


def full_like(x: Array, value: Any, dtype: Any = None, shape: Any = None) -> Array:
    filler = converted(value, dtype or x.dtype) if isinstance(value, Array) else value
    return creation.full(x.shape if shape is None else shape, filler, dtype=dtype or x.dtype)


def zeros_like(x: Array, **options: Any) -> Array:
    return full_like(x, 0, **options)


def ones_like(x: Array, **options: Any) -> Array:
    return full_like(x, 1, **options)


def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    ends = checks.promoted("linspace", *(x * 1.0 for x in (start, stop)))
    start, stop = manipulation.broadcast_arrays(*map(widened, ends))
    steps = num - 1 if endpoint else num
    step = (stop - start) / steps if steps > 0 else math.nan
    index = creation.iota(as_shape("linspace", num)[0], start.device)[(..., *(None,) * start.ndim)]
    values = converted(index, start.dtype) * (step if steps > 0 else 0) + start
    if endpoint and num > 1:
        values[-1] = stop
    dtype = dtype or ends[0].dtype
    values = converted(values // 1 if dtypes.as_dtype(dtype).kind in "iu" else values, dtype)
    values = manipulation.moveaxis(values, 0, axis)
    return (values, step) if retstep else values


def meshgrid(*arrays: Array, copy: bool = True, sparse: bool = False, **options: Any) -> Any:
    if not sparse:  # views, which `copy=False` asks for, would be read-only
        return creation.meshgrid(*arrays, **options)
    lines = creation.meshgrid(*(views.flatten(x)[:2] for x in arrays), **options)
    axes = list(range(len(lines)))
    if options.get("indexing", "xy") == "xy":
        axes[:2] = axes[1::-1]
    shapes = ([-1 if each == axis else 1 for each in range(len(axes))] for axis in axes)
    return tuple(
        x.reshape(shape, copy=copy or None) for x, shape in zip(arrays, shapes, strict=True)
    )


def reshape(x: Array, shape: Any, order: str = "C", copy: bool | None = None) -> Array:
    if order not in ("C", "F", "A"):
        raise Unsupported(f"order={order!r}")
    if order == "A" and not is_contiguous(x._shape, x._strides):
        order = "F" if is_contiguous(x._shape[::-1], x._strides[::-1]) else "C"
    if order == "F":
        return reshape(x.T, as_integers("reshape", "the shape", shape)[::-1], copy=copy).T
    return manipulation.reshape(x, shape, copy=copy)


def ravel(x: Array, order: str = "C") -> Array:
    if order == "K":  # that of the memory; an axis that is broadcast has none, and keeps its place
        real = [axis for axis in range(x.ndim) if x._strides[axis]]
        ranked = iter(sorted(real, key=lambda axis: -abs(x._strides[axis])))
        x = views.permute(x, tuple(next(ranked) if a in real else a for a in range(x.ndim)))
    flat = reshape(x, x.size, "C" if order == "K" else order)
    return views.contiguous(flat)  # NumPy's is a view only of contiguous memory


def _joiner(join: Any) -> Any:
    def joined(
        arrays: list[Array], dtype: Any = None, casting: str = "same_kind", **options: Any
    ) -> Any:
        common = dtype or (arrays and dtypes.promote_all([x.dtype for x in arrays]))
        if dtype is not None or casting != "same_kind":
            arrays = [converted(x, common, casting, join.__name__) for x in arrays]
        return join(arrays, **options)

    return joined


concatenate, stack = _joiner(manipulation.concat), _joiner(manipulation.stack)
hstack, vstack = _joiner(_extras.hstack), _joiner(_extras.vstack)


def append(x: Array, values: Array, axis: int | None = None) -> Array:
    return manipulation.concat((x, values), axis=axis)


def delete(x: Array, which: Any, axis: int | None = None) -> Array:
    x, axis = _flat_unless(x, axis)
    size = x.shape[as_axis("delete", axis, x.ndim)]
    if not isinstance(which, Array):
        return indexing.take(x, as_array(np.delete(np.arange(size), which), x.device), axis=axis)
    is_kept = creation.ones(size, dtype=dtypes.bool)
    is_kept[which] = False
    return indexing.take(x, searching.nonzero(is_kept)[0], axis=axis)


def hsplit(x: Array, cuts: Any) -> list[Array]:
    return _extras.split(x, cuts, axis=min(x.ndim - 1, 1))


def vsplit(x: Array, cuts: Any) -> list[Array]:
    return _extras.split(x, cuts, axis=as_axis("vsplit", 1, x.ndim) - 1)


def fliplr(x: Array) -> Array:
    return manipulation.flip(x, axis=1)


def flipud(x: Array) -> Array:
    return manipulation.flip(x, axis=0)


def rot90(x: Array, k: int = 1, axes: Any = (0, 1)) -> Array:
    first, second = as_axes("rot90", axes, x.ndim)
    for _ in range(operator.index(k) % 4):
        x = _extras.swapaxes(views.flip(x, second), first, second)
    return x


def pad(x: Array, widths: Any, mode: Any = "constant", **options: Any) -> Array:
    if mode not in _PAD_MODES or isinstance(widths, dict):
        raise Unsupported("a dict of widths" if mode in _PAD_MODES else f"mode={mode!r}")
    if options and mode != "constant":
        raise ValueError(f"pad: mode {mode!r} takes no constant_values")
    return _extras.pad(x, widths, mode=mode, **options)


def _square(x: Array) -> Array:
    return views.broadcast(x, (len(x), len(x))) if x.ndim == 1 else x


def tril(x: Array, k: int = 0) -> Array:
    return creation.tril(_square(x), k=k)


def triu(x: Array, k: int = 0) -> Array:
    return creation.triu(_square(x), k=k)


def _within(name: str, indices: Array, size: int, mode: str) -> Array:
    if mode not in ("raise", "wrap", "clip"):
        raise ValueError(f"{name}: mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    if indices.dtype.kind == "b" or not indices.size:
        indices = converted(indices, dtypes.int64)
    if mode == "raise":
        return indices
    indices = converted(indices, dtypes.int64, "same_kind", name)
    return indices % size if mode == "wrap" else clip(indices, 0, size - 1)


def take(x: Array, indices: Array, axis: int | None = None, mode: str = "raise") -> Array:
    x, axis = _flat_unless(x, axis)
    size = x.shape[as_axis("take", axis, x.ndim)]
    return indexing.take(x, _within("take", indices, size, mode), axis=axis)


def take_along_axis(x: Array, indices: Array, axis: int | None = -1) -> Array:
    x, along = _flat_unless(x, axis)
    return indexing.take_along_axis(x, indices, axis=along)


def _target(x: Any) -> Array:
    if not isinstance(x, Array):
        raise Unsupported("a NumPy array as the target")
    return x


def put_along_axis(x: Any, indices: Array, values: Any, axis: int | None) -> None:
    if axis is None:
        return put(
            x, indices, manipulation.broadcast_to(checks.array("put", values), indices.shape)
        )
    _extras.put_along_axis(_target(x), indices, values, axis=axis)


def _cycled(values: Array, size: int) -> Array:
    return views.flatten(values)[creation.iota(size, values.device) % values.size]


def put(x: Any, indices: Array, values: Any, mode: str = "raise") -> None:
    flat, values = _target(x).flatten(), as_values(values, x.dtype, x.device)
    if values.size:
        flat[views.flatten(_within("put", indices, x.size, mode))] = _cycled(values, indices.size)
        x[...] = views.reshape(flat, x.shape)


def putmask(x: Any, mask: Array, values: Any) -> None:
    x = _target(x)
    if isinstance(values, (Array, np.ndarray)):
        values = converted(as_array(values, x.device), x.dtype, "safe", "putmask")
    else:
        values = as_values(values, x.dtype, x.device)
    new = views.reshape(_cycled(values, x.size), x.shape)
    x[...] = elementwise.where(mask.reshape(x.shape), new, x)


def copyto(x: Any, source: Any, casting: str = "same_kind", where: Array | None = None) -> None:
    if not isinstance(source, Array):
        source = checks.promoted("copyto", _target(x)[None][:0], source)[1]
    source = converted(source, _target(x).dtype, casting, "copyto")
    if where is not None:
        source = elementwise.where(converted(where, bool, "safe", "copyto"), source, x)
    x[...] = source


def fill_diagonal(x: Any, values: Any, wrap: bool = False) -> None:
    if _target(x).ndim != 2 or (wrap and x.shape[0] > x.shape[1]):
        raise Unsupported("wrap=True" if x.ndim == 2 else f"{x.ndim} axes")
    values = as_values(values, x.dtype, x.device)
    diagonal = x._view((min(x.shape),), (sum(x._strides),))
    diagonal[...] = _cycled(values, diagonal.size) if values.ndim else values


def where(condition: Array, *choices: Any) -> Any:
    if len(choices) == 1:
        raise ValueError("where: give both x and y, or neither")
    return searching.where(condition, *choices) if choices else searching.nonzero(condition)


def flatnonzero(x: Array) -> Array:
    return searching.nonzero(views.flatten(x))[0]


def unravel_index(indices: Array, shape: Any, order: str = "C") -> tuple[Array, ...]:
    if order not in ("C", "F"):
        raise ValueError(f"unravel_index: order must be 'C' or 'F', not {order!r}")
    sizes, turn = as_shape("unravel_index", shape), 1 if order == "F" else -1
    rest = converted(checks.integers("unravel_index", "indices", indices), dtypes.int64)
    is_inside = (rest >= 0) & (rest < math.prod(sizes))
    elementwise.require(is_inside, ValueError, "unravel_index: an index is out of bounds")
    parts = []
    for size in sizes[::turn]:
        parts.append(rest % size)
        rest = rest // size
    return tuple(parts[::turn])


def _sorter(order: Any) -> Any:
    def ordered(
        x: Array, axis: Any = -1, kind: str = "stable", stable: bool = True, kth: Any = ()
    ) -> Any:
        """A stable order is also one of those that each `kind`, and a partition, may give."""
        x, axis = _flat_unless(x, axis)
        size = x.shape[as_axis(order.__name__, axis, x.ndim)]
        if kind not in _SORT_KINDS:
            raise ValueError(f"{order.__name__}: kind must be one of {_SORT_KINDS}, not {kind!r}")
        if not all(-size <= k < size for k in as_integers("partition", "kth", kth)):
            raise ValueError(f"partition: kth {kth} is out of bounds for {size} elements")
        return order(x, axis=axis)

    return ordered


sort, argsort = _sorter(sorting.sort), _sorter(sorting.argsort)


def histogram(x: Array, bins: Any = 10, **options: Any) -> tuple[Array, Array]:
    if isinstance(bins, str):
        raise Unsupported(f"bins={bins!r}")
    if x.dtype.kind == "f" and "range" in options:  # the edges have the wider dtype
        ends = [as_weak(each, x.device) for each in options["range"]]
        x = converted(x, elementwise.unify("histogram", (x, *ends))[2])
    return _extras.histogram(x, bins, **options)


def isin(x: Array, pool: Array, assume_unique: bool = False, **options: Any) -> Array:
    options.pop("kind", None)  # both only choose among ways to the same result
    return sets.isin(x, pool, **options)


def unique(
    x: Array,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    if (axis is not None and (x.ndim != 1 or axis not in (0, -1))) or x.dtype.kind == "c":
        raise Unsupported("complex numbers" if axis is None else f"axis={axis}")
    values, indices, inverse, counts = sets.unique_all(x)
    if equal_nan and x.dtype.kind == "f" and (nans := int((values != values).sum())) > 1:
        kept = values.size - nans + 1
        values, indices, counts = values[:kept], indices[:kept], counts[:kept]
        inverse, counts[-1] = clip(inverse, max=kept - 1), nans
    asked = (indices, return_index), (inverse, return_inverse), (counts, return_counts)
    extras = [each for each, is_wanted in asked if is_wanted]
    return (values, *extras) if extras else values


def diff(x: Array, n: int = 1, **options: Any) -> Array:
    """For the order 0, NumPy leaves the ends out."""
    return utility.diff(x, n=n, **options) if n else x
