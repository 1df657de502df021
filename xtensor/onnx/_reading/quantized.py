"""ONNX's quantised operators. Their sums of integers are exact."""

import math
from collections.abc import Iterable
from typing import Any

from xtensor._core import dtypes, views
from xtensor._core.array import Array
from xtensor._core.dtypes import DType, float32, int32
from xtensor._core.elementwise import cast, where
from xtensor._core.layout import as_axis, with_size
from xtensor._core.precision import widened
from xtensor._namespace import elementwise as xe
from xtensor._namespace.creation import iota
from xtensor._namespace.manipulation import repeat
from xtensor.onnx._reading.layers import CONVOLUTION, conv, per_channel
from xtensor.onnx._reading.operators import ELEMENT_TYPES, operator

# Products of floats are many times faster than those of integers. A factor is at most 255, so
# any sum of this many products is below 2²⁴, and exact in float32.
_EXACT_TERMS = 256
_DEFAULT_OR_TYPE = (0, *ELEMENT_TYPES)


def _spread(values: Array, x: Array, axis: int, block_size: int) -> Array:
    """Scales or zero points for the whole of `x`, for each slice or for each block along `axis`."""
    if values.size == 1:
        return values.reshape(())
    axis = as_axis("quantisation", axis, x.ndim)
    size = x.shape[axis]
    shape = with_size(x.shape, axis, -(-size // block_size)) if block_size else (size,)
    if values.shape != shape:
        raise ValueError(f"scales and zero points must have shape {shape}, not {values.shape}")
    if not block_size:
        return values.reshape(with_size((1,) * x.ndim, axis, size))
    return repeat(values, block_size, axis=axis)[(slice(None),) * axis + (slice(size),)]


def _centered(x: Array, zero: Array | None, dtype: DType = float32) -> Array:
    return cast(x, dtype) if zero is None else cast(x, dtype) - cast(zero, dtype)


def _rounded(steps: Array, zero: Array | None, dtype: DType) -> Array:
    """The nearest whole number of `steps` from `zero` that `dtype` has."""
    low, high = dtypes.INTEGER_RANGE[dtype]
    whole = xe.round(widened(steps))
    return cast(xe.clip(whole if zero is None else whole + cast(zero, float32), low, high), dtype)


@operator("QuantizeLinear", output_dtype=_DEFAULT_OR_TYPE, precision=_DEFAULT_OR_TYPE)
def _quantize(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    /,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Array:
    """`saturate` concerns 8-bit floats alone."""
    dtype = ELEMENT_TYPES.get(output_dtype, dtypes.uint8) if zero is None else zero.dtype
    exact = ELEMENT_TYPES.get(precision) or dtypes.floating(scale.dtype)
    steps = cast(x, exact) / _spread(cast(scale, exact), x, axis, block_size)
    return _rounded(steps, None if zero is None else _spread(zero, x, axis, block_size), dtype)


@operator("DequantizeLinear", output_dtype=_DEFAULT_OR_TYPE)
def _dequantize(
    x: Array,
    scale: Array,
    zero: Array | None = None,
    /,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Array:
    steps = _centered(x, None if zero is None else _spread(zero, x, axis, block_size))
    values = steps * _spread(widened(scale), x, axis, block_size)
    return cast(values, ELEMENT_TYPES.get(output_dtype, scale.dtype))


@operator("DynamicQuantizeLinear", most_outputs=3)
def _quantize_dynamically(x: Array, /) -> tuple[Array, Array, Array]:
    low, high = (xe.minimum(x.min(), 0), xe.maximum(x.max(), 0)) if x.size else (x.sum(),) * 2
    scale = where(low == high, 1, (high - low) / 255)
    zero = _rounded(-low / scale, None, dtypes.uint8)
    return _quantize(x, scale, zero), scale, zero


def _runs(size: int, length: int) -> list[slice]:
    return [slice(start, start + length) for start in range(0, max(size, 1), length)]


def _total(parts: Iterable[Array]) -> Array:
    whole = (cast(part, int32) for part in parts)
    return sum(whole, next(whole))


def _per_row(values: Array) -> Array:
    return values[:, None] if values.ndim == 1 and values.size > 1 else _lone(values)


def _lone(values: Array) -> Array:
    return values.reshape(()) if values.size == 1 else values


@operator("MatMulInteger")
def _matmul(
    a: Array, b: Array, a_zero: Array | None = None, b_zero: Array | None = None, /
) -> Array:
    a = _centered(a, None if a_zero is None else _per_row(a_zero))
    b = _centered(b, None if b_zero is None else _lone(b_zero))
    rows = views.move_axis(b, -min(b.ndim, 2), 0)
    if a.shape[-1] != len(rows):
        raise ValueError(f"shapes {a.shape} and {b.shape} cannot be multiplied")
    return _total(
        a[..., run] @ views.move_axis(rows[run], 0, -min(b.ndim, 2))
        for run in _runs(len(rows), _EXACT_TERMS)
    )


@operator("ConvInteger", **CONVOLUTION)
def _conv(
    x: Array,
    w: Array,
    x_zero: Array | None = None,
    w_zero: Array | None = None,
    /,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Array:
    """A few channels of each group at a time, and of a large filter a few taps."""
    x = _centered(x, None if x_zero is None else x_zero.reshape(()))
    w = _centered(w, None if w_zero is None else _spread(w_zero, w, 0, 0))
    (batch, _, *sizes), taps = x.shape, math.prod(w.shape[2:])
    groups, filters = x.reshape((batch, group, w.shape[1], *sizes)), [w]
    if taps > _EXACT_TERMS:
        turns = (iota(taps, w.device) // _EXACT_TERMS).reshape(w.shape[2:])
        filters = [where(turns == n, w, 0) for n in range(-(-taps // _EXACT_TERMS))]

    def part(run: slice, w: Array) -> Array:
        w = w[:, run]
        images = groups[:, :, run].reshape((batch, group * w.shape[1], *sizes))
        return conv(
            images,
            w,
            auto_pad=auto_pad,
            dilations=dilations,
            group=group,
            pads=pads,
            strides=strides,
        )

    runs = _runs(w.shape[1], max(_EXACT_TERMS // taps, 1))
    return _total(part(run, each) for run in runs for each in filters)


def _requantized(sums: Array, first: Array, second: Array, scale: Array, zero: Array) -> Array:
    """Sums of products of factors with the scales `first` and `second`, in the result's steps."""
    ratio = widened(first) * widened(second) / widened(_lone(scale))
    return _rounded(cast(sums, float32) * ratio, _lone(zero), zero.dtype)


@operator("QLinearMatMul")
def _linear_matmul(
    a: Array,
    a_scale: Array,
    a_zero: Array,
    b: Array,
    b_scale: Array,
    b_zero: Array,
    scale: Array,
    zero: Array,
    /,
) -> Array:
    sums = _matmul(a, b, a_zero, b_zero)
    return _requantized(sums, _per_row(a_scale), _lone(b_scale), scale, zero)


@operator("QLinearConv", **CONVOLUTION)
def _linear_conv(
    x: Array,
    x_scale: Array,
    x_zero: Array,
    w: Array,
    w_scale: Array,
    w_zero: Array,
    scale: Array,
    zero: Array,
    bias: Array | None = None,
    /,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Array:
    options = {"dilations": dilations, "pads": pads, "strides": strides}
    sums = _conv(x, w, x_zero, w_zero, auto_pad=auto_pad, group=group, **options)
    sums = sums if bias is None else sums + per_channel(bias, sums)
    return _requantized(sums, x_scale.reshape(()), per_channel(w_scale, sums), scale, zero)
