"""Reductions and running totals."""

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any, ParamSpec

from xtensor._core import dispatch, dtypes, elementwise, elementwise_ops as ops, primitives, views
from xtensor._core.array import Array
from xtensor._core.composite import composite
from xtensor._core.dtypes import DType
from xtensor._core.layout import Shape, as_axes, as_axis, reduced_shape, with_size
from xtensor._core.precision import rounded_once, widened
from xtensor._core.primitives import Primitive, Reduction
from xtensor._namespace import checks, moments
from xtensor._namespace.checks import Axes
from xtensor._namespace.data_types import astype
from xtensor._namespace.manipulation import concat

P = ParamSpec("P")
_ACCUMULATORS = {"b": dtypes.int64, "i": dtypes.int64, "u": dtypes.uint64}


def _axes(name: str, x: Array, axis: Axes) -> Shape:
    return tuple(sorted(as_axes(name, axis, len(x._shape))))


def _widened(name: str, x: Array, dtype: DType | None) -> Array:
    """`x` in the dtype that its sums and products are taken in."""
    x = checks.array(name, x)
    if dtype is None:
        return elementwise.cast(x, _ACCUMULATORS.get(x._dtype.kind, x._dtype))
    return astype(x, dtype, copy=False)


def extreme(op: Reduction, x: Array, axis: Axes, keepdims: bool) -> Array:
    """A reduction that has no value for no elements."""
    x = checks.ordered(op.name, x)
    axes = _axes(op.name, x, axis)
    if not moments.count(x, axes):
        raise ValueError(f"{op.name}: axis {axis} of shape {x._shape} has no elements (zero-size)")
    return dispatch.apply(op, x, axes=axes, keepdims=keepdims)


def _running(op: Primitive, x: Array, axis: int | None, initial: int | None) -> Array:
    if axis is None:
        if x.ndim > 1:
            raise ValueError(f"{op.name}: an array of shape {x._shape} needs an axis")
        x, axis = views.flatten(x), 0
    axis = as_axis(op.name, axis, x.ndim)
    result = dispatch.apply(op, x, axis=axis)
    if initial is None:
        return result
    first = elementwise.fill(with_size(x._shape, axis, 1), initial, x._dtype, x.device)
    return concat((first, result), axis=axis)


def cumulative_prod(
    x: Array,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Array:
    """Running products along `axis`, after a leading 1 if `include_initial`."""
    x = _widened("cumulative_prod", x, dtype)
    return _running(primitives.CUMULATIVE_PROD, x, axis, 1 if include_initial else None)


def cumulative_sum(
    x: Array,
    /,
    *,
    axis: int | None = None,
    dtype: DType | None = None,
    include_initial: bool = False,
) -> Array:
    """Running sums along `axis`, after a leading 0 if `include_initial`."""
    x = _widened("cumulative_sum", x, dtype)
    return _running(primitives.CUMULATIVE_SUM, x, axis, 0 if include_initial else None)


def max(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The largest value along `axis`; NaN if there is one."""
    return extreme(primitives.MAX, x, axis, keepdims)


@composite("sum")
def _wide_sum(x: Array, axes: Shape) -> Array:
    return dispatch.apply(primitives.SUM, widened(x), axes=axes, keepdims=True)


def mean(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The average along `axis`; NaN for no elements."""
    x = checks.floating("mean", x)
    axes = _axes("mean", x, axis)
    count = float(moments.count(x, axes))
    if x._dtype._is_half:
        average = elementwise.cast(_wide_sum(x, axes) / count, x._dtype)
        return views.reshape(average, reduced_shape(x._shape, axes, keepdims))
    total = dispatch.apply(primitives.SUM, x, axes=axes, keepdims=keepdims)
    if x._dtype.kind != "c":
        return total / count
    # A complex division would spread NaN and infinity from one part to the other.
    parts = views.reinterpret(views.flatten(total), dtypes.real_of(x._dtype)) / count
    return views.reshape(views.reinterpret(parts, x._dtype), total._shape)


def min(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The smallest value along `axis`; NaN if there is one."""
    return extreme(primitives.MIN, x, axis, keepdims)


def prod(
    x: Array, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False
) -> Array:
    """The product along `axis`. Integers and bools multiply in 64 bits unless `dtype` is given."""
    x = _widened("prod", x, dtype)
    return dispatch.apply(primitives.PROD, x, axes=_axes("prod", x, axis), keepdims=keepdims)


def _takes_ddof(function: Callable[P, Array]) -> Callable[P, Array]:
    """Accept xarray's and NumPy's name for `correction`. The signature stays the standard's."""

    @functools.wraps(function)
    def either(*args: P.args, **options: P.kwargs) -> Array:
        if "ddof" in options:
            given: Any = options.get("correction", 0), options.pop("ddof")
            options["correction"] = checks.correction(function.__name__, *given)
        return function(*args, **options)

    return either


@_takes_ddof
@rounded_once
def std(
    x: Array, /, *, axis: Axes = None, correction: int | float = 0.0, keepdims: bool = False
) -> Array:
    """The standard deviation along `axis`: the square root of `var`."""
    return root(_variance("std", x, axis, correction, keepdims))


def sum(
    x: Array, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False
) -> Array:
    """The sum along `axis`. Integers and bools add in 64 bits unless `dtype` is given."""
    x = _widened("sum", x, dtype)
    return dispatch.apply(primitives.SUM, x, axes=_axes("sum", x, axis), keepdims=keepdims)


@_takes_ddof
@rounded_once
def var(
    x: Array, /, *, axis: Axes = None, correction: int | float = 0.0, keepdims: bool = False
) -> Array:
    """The squared deviations from the mean, summed and divided by `n - correction`.

    The result is NaN unless that divisor is positive. `correction` may also be given as `ddof`.
    """
    return _variance("var", x, axis, correction, keepdims)


def _variance(name: str, x: Array, axis: Axes, correction: float, keepdims: bool) -> Array:
    x = checks.floating(name, x)
    if isinstance(correction, Array):
        dispatch.refuse_if_tracked(f"{name}'s correction", correction)
    axes = _axes(name, x, axis)
    divisor = builtins.max(moments.count(x, axes) - float(correction), 0.0) or math.nan
    if x._dtype.kind == "c":
        real, imag = (
            _variance(name, part, axes, correction, keepdims) for part in (x.real, x.imag)
        )
        return real + imag
    variance = _real_variance(x, moments.first(x, axes), axes, divisor)
    return views.reshape(variance, reduced_shape(x._shape, axes, keepdims))


@composite("var")
def _real_variance(x: Array, start: Array, axes: Shape, divisor: float) -> Array:
    # The gradient is made of the deviations themselves.
    return (
        moments.moments(x, start, axes, only_squares=not dispatch.derivative_order(x)).squares
        / divisor
    )


def root(variance: Array) -> Array:
    """The standard deviation. At its corner, for equal values, the gradient is zero."""
    deviation = elementwise.unary(ops.SQRT, variance)
    return (
        elementwise.where(variance == 0, 0, deviation)
        if dispatch.derivative_order(variance)
        else deviation
    )
