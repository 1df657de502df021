"""Other layouts over the same memory. Tapes and tracers need no rules for these."""

from __future__ import annotations

import math

from xtensor._core import dtypes, elementwise
from xtensor._core.array import Array
from xtensor._core.device import narrowed
from xtensor._core.dtypes import DType
from xtensor._core.errors import GradientError
from xtensor._core.layout import (
    Shape,
    broadcast_strides,
    contiguous_strides,
    is_contiguous,
    reshaped_strides,
    with_size,
)
from xtensor._core.storage import Storage, is_tracked


def reshape(x: Array, shape: Shape) -> Array:
    """`x` in a shape of the same size: a view if its layout allows, else a copy."""
    strides = reshaped_strides(x._shape, x._strides, shape)
    if strides is None:
        return elementwise.copy(x)._view(shape, contiguous_strides(shape))
    return x._view(shape, strides)


def flatten(x: Array) -> Array:
    """`x` in one dimension."""
    return reshape(x, (math.prod(x._shape),))


def permute(x: Array, axes: Shape) -> Array:
    """`x` with its axes in the order `axes`."""
    return x._view(tuple([x._shape[a] for a in axes]), tuple([x._strides[a] for a in axes]))


def move_axis(x: Array, source: int, destination: int) -> Array:
    """`x` with one axis moved. Negative axes count from the end."""
    axes = list(range(x.ndim))
    axes.insert(destination % x.ndim, axes.pop(source))
    return permute(x, tuple(axes))


def broadcast(x: Array, shape: Shape) -> Array:
    """A read-only view that repeats `x` to fill `shape`."""
    result = x._view(shape, broadcast_strides(x._shape, x._strides, shape))
    result._readonly = "a broadcast view, which is read-only"
    return result


def narrow(x: Array, axis: int, start: int, size: int, step: int = 1) -> Array:
    """`size` slices along `axis`, from `start` on."""
    stride = x._strides[axis]
    strides = with_size(x._strides, axis, stride * step if size > 1 else stride)
    return x._view(with_size(x._shape, axis, size), strides, start * stride if size else 0)


def flip(x: Array, axis: int) -> Array:
    """`x` reversed along `axis`."""
    return narrow(x, axis, x._shape[axis] - 1, x._shape[axis], -1)


def contiguous(x: Array) -> Array:
    """`x` itself if it is C-contiguous, else a copy."""
    return x if is_contiguous(x._shape, x._strides) else elementwise.copy(x)


def distinct(x: Array) -> Array:
    """`x` without the repeats of a broadcast."""
    sizes = (n if step else min(n, 1) for n, step in zip(x._shape, x._strides, strict=True))
    return x._view(tuple(sizes), x._strides)


def is_whole(x: Array) -> bool:
    """Whether `x` is all of its storage, in order."""
    storage = x._storage
    return (
        x._dtype is storage.dtype
        and math.prod(x._shape) == storage.size
        and is_contiguous(x._shape, x._strides)
    )


def whole(storage: Storage) -> Array:
    """All of a storage, in one dimension."""
    return Array(storage, storage.dtype, (storage.size,), (1,))


def holds_its_numbers(x: Array) -> bool:
    """Whether the elements of `x` are the floating-point numbers that its storage holds."""
    return x._dtype.kind in "fc" and dtypes.real_of(x._dtype) is dtypes.real_of(x._storage.dtype)


def complex_part(x: Array, part: int) -> Array:
    """The real (0) or imaginary (1) parts of a complex array."""
    strides = tuple(2 * stride for stride in x._strides)
    real = dtypes.real_of(x._dtype)
    return Array(x._storage, real, x._shape, strides, 2 * x._offset + part, x._readonly)


def reinterpret(x: Array, dtype: DType) -> Array:
    """The bytes of `x` as another dtype; the last axis takes up a change of width."""
    if is_tracked(x) and dtypes.real_of(dtype) is not dtypes.real_of(x._dtype):
        raise GradientError(
            f"view: the bits of {x._dtype} as {dtype} have no gradient; use xt.stop_gradient first"
        )
    if narrowed(dtype, x.device) is not dtype:
        raise TypeError(f"view: {x.device} has no double precision, so no {dtype}")
    old, new = x._dtype.itemsize, dtype.itemsize
    if old == new:
        return Array(x._storage, dtype, x._shape, x._strides, x._offset, x._readonly)
    lengths = [n * old for n in (x._offset, *x._strides[:-1], *x._shape[-1:])]
    if not x.ndim or (x._strides[-1] != 1 and x._shape[-1] > 1) or any(n % new for n in lengths):
        raise ValueError(
            f"view: {x._dtype} of shape {x._shape} cannot be seen as {dtype}; the last axis must "
            "be contiguous and hold a whole number of the new elements"
        )
    offset, *strides, last = (n // new for n in lengths)
    return Array(x._storage, dtype, (*x._shape[:-1], last), (*strides, 1), offset, x._readonly)
