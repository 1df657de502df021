"""Reductions that skip NaN, and comparisons with a tolerance."""

import math

from xtensor._core import dtypes, elementwise, primitives, views
from xtensor._core.array import Array
from xtensor._core.composite import composite
from xtensor._core.dtypes import DType
from xtensor._core.elementwise import where
from xtensor._core.layout import Shape, as_axes, reduced_shape
from xtensor._core.precision import rounded_once, widened
from xtensor._core.primitives import Reduction
from xtensor._extras.calculus import cumprod, cumsum
from xtensor._extras.library import from_library
from xtensor._namespace import checks, moments, searching, statistics, utility
from xtensor._namespace.checks import Axes, Scalar
from xtensor._namespace.data_types import astype, finfo
from xtensor._namespace.elementwise import isfinite, isnan, maximum, minimum


def _replaced(name: str, x: Array, value: float) -> Array:
    x = checks.array(name, x)
    return where(isnan(x), value, x) if dtypes.is_floating(x.dtype) else x


def nansum(
    x: Array, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False
) -> Array:
    """The sum along `axis`, with NaN counted as 0."""
    return statistics.sum(_replaced("nansum", x, 0), axis=axis, dtype=dtype, keepdims=keepdims)


def nanprod(
    x: Array, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False
) -> Array:
    """The product along `axis`, with NaN counted as 1."""
    return statistics.prod(_replaced("nanprod", x, 1), axis=axis, dtype=dtype, keepdims=keepdims)


def nancumsum(x: Array, /, axis: int | None = None, dtype: DType | None = None) -> Array:
    """`cumsum`, with NaN counted as 0."""
    return cumsum(_replaced("nancumsum", x, 0), axis, dtype)


def nancumprod(x: Array, /, axis: int | None = None, dtype: DType | None = None) -> Array:
    """`cumprod`, with NaN counted as 1."""
    return cumprod(_replaced("nancumprod", x, 1), axis, dtype)


def _in_dtype(name: str, x: Array, dtype: DType | None) -> Array:
    """`x` in the floating dtype that its moments are taken in."""
    if dtype is None:
        return checks.floating(name, x)
    if not dtypes.is_floating(dtypes.as_dtype(dtype)):
        raise TypeError(f"{name}: dtype must be a floating one, not {dtypes.as_dtype(dtype)}")
    return astype(x, dtype, copy=False)


def nanmean(
    x: Array, /, *, axis: Axes = None, dtype: DType | None = None, keepdims: bool = False
) -> Array:
    """The average of the elements that are not NaN; NaN if there are none."""
    return _nanmean(_in_dtype("nanmean", x, dtype), axis, keepdims)


@rounded_once
def _nanmean(x: Array, axis: Axes, keepdims: bool) -> Array:
    axes = as_axes("nanmean", axis, x.ndim)
    mean = from_library("nanmean", x, axis=axes)
    return views.reshape(mean, reduced_shape(x.shape, axes, keepdims))


def nanvar(
    x: Array,
    /,
    *,
    axis: Axes = None,
    correction: int | float = 0.0,
    keepdims: bool = False,
    dtype: DType | None = None,
    ddof: float | None = None,
) -> Array:
    """The `var` of the elements that are not NaN; NaN unless they outnumber `correction`."""
    correction = checks.correction("nanvar", correction, ddof)
    return _nanvar(_in_dtype("nanvar", x, dtype), axis, correction, keepdims)


@rounded_once
def _nanvar(x: Array, axis: Axes, correction: float, keepdims: bool) -> Array:
    axes = tuple(sorted(as_axes("nanvar", axis, x.ndim)))
    if x.dtype.kind == "c":
        parts = (where(isnan(x), math.nan, part) for part in (x.real, x.imag))
        real, imag = (_real_nanvar(part, axes, correction) for part in parts)
        variance = real + imag
    else:
        variance = _real_nanvar(x, axes, correction)
    return views.reshape(variance, reduced_shape(x.shape, axes, keepdims))


@composite("nanvar")
def _real_nanvar(x: Array, axes: Shape, correction: float) -> Array:
    count, center = _count_and_center(elementwise.constant(x), axes)
    _, squares = moments.about_mean(*_sums(x, center, axes), count)
    return squares / where(count > correction, count - correction, math.nan)


@composite("nan center")
def _count_and_center(x: Array, axes: Shape) -> tuple[Array, Array]:
    """How many values are not NaN, and nearly their mean; for equal values, exactly."""
    is_present = x == x
    count = moments.total(elementwise.cast(is_present, x.dtype), axes)
    mean = moments.total(where(is_present, x, 0), axes) / count
    if not x.size:
        return count, mean
    lowest = statistics.min(where(is_present, x, math.inf), axis=axes, keepdims=True)
    highest = statistics.max(where(is_present, x, -math.inf), axis=axes, keepdims=True)
    return count, minimum(maximum(mean, lowest), highest)


@composite("nan deviations")
def _sums(x: Array, center: Array, axes: Shape) -> tuple[Array, Array]:
    differences = where(x == x, x - center, 0)
    return moments.total(differences, axes), moments.total(differences**2, axes)


def nanstd(
    x: Array,
    /,
    *,
    axis: Axes = None,
    correction: int | float = 0.0,
    keepdims: bool = False,
    dtype: DType | None = None,
    ddof: float | None = None,
) -> Array:
    """The square root of `nanvar`."""
    x, correction = _in_dtype("nanstd", x, dtype), checks.correction("nanstd", correction, ddof)
    deviation = statistics.root(_nanvar(widened(x), axis, correction, keepdims))
    return elementwise.cast(deviation, dtypes.real_of(x.dtype))


def _extreme(op: Reduction, x: Array, axis: Axes, keepdims: bool) -> Array:
    name = f"nan{op.name}"
    worst = -math.inf if op is primitives.MAX else math.inf
    best = statistics.extreme(op, _replaced(name, checks.ordered(name, x), worst), axis, keepdims)
    if best.dtype.kind != "f":
        return best
    return where(utility.all(isnan(x), axis=axis, keepdims=keepdims), math.nan, best)


def nanmax(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The largest of the elements that are not NaN; NaN if there are none."""
    return _extreme(primitives.MAX, x, axis, keepdims)


def nanmin(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The smallest of the elements that are not NaN; NaN if there are none."""
    return _extreme(primitives.MIN, x, axis, keepdims)


def _position(op: Reduction, x: Array, axis: int | None, keepdims: bool) -> Array:
    best = _extreme(op, x, axis, True)
    elementwise.require(~isnan(best), ValueError, f"nanarg{op.name}: a slice is all NaN")
    return searching.argmax(x == best, axis=axis, keepdims=keepdims)


def nanargmax(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The position of the first `nanmax`; a ValueError if all are NaN."""
    return _position(primitives.MAX, x, axis, keepdims)


def nanargmin(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The position of the first `nanmin`; a ValueError if all are NaN."""
    return _position(primitives.MIN, x, axis, keepdims)


def nan_to_num(
    x: Array, /, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Array:
    """A copy with NaN and the infinities replaced; those by default with the dtype's limits."""
    result = checks.array("nan_to_num", x).copy()
    if dtypes.is_floating(result.dtype):
        largest = finfo(result.dtype).max
        for part in (result.real, result.imag) if result.dtype.kind == "c" else (result,):
            finite = where(part == math.inf, largest if posinf is None else posinf, part)
            finite = where(part == -math.inf, -largest if neginf is None else neginf, finite)
            part[...] = where(isnan(part), nan, finite)
    return result


@rounded_once
def isclose(
    a: Array | Scalar,
    b: Array | Scalar,
    /,
    *,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
) -> Array:
    """Where `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself."""
    values, _, _ = elementwise.unify("isclose", (a, b))
    floats = (checks.floating("isclose", x) if isinstance(x, Array) else x for x in values)
    first, second = checks.promoted("isclose", *floats)
    close = (abs(first - second) <= atol + rtol * abs(second)) & isfinite(second)
    close = close | (first == second)
    return close | (isnan(first) & isnan(second)) if equal_nan else close


def allclose(
    a: Array | Scalar,
    b: Array | Scalar,
    /,
    *,
    rtol: float = 1e-5,
    atol: float = 1e-8,
    equal_nan: bool = False,
) -> Array:
    """Whether `isclose` holds everywhere, as a 0-d array."""
    return utility.all(isclose(a, b, rtol=rtol, atol=atol, equal_nan=equal_nan))
