"""NumPy's elementwise functions that are a few of ours."""

import math
from collections.abc import Callable
from typing import Any

from xtensor import special
from xtensor._core import dispatch, dtypes, elementwise
from xtensor._core.array import Array
from xtensor._core.elementwise import where
from xtensor._core.precision import rounded_once
from xtensor._extras import missing
from xtensor._extras.library import from_library
from xtensor._namespace import checks, elementwise as xt
from xtensor._namespace.linear_algebra import matmul
from xtensor._namespace.manipulation import broadcast_arrays
from xtensor._numpy.operands import Unsupported, converted


def fmax(a: Any, b: Any) -> Array:
    a, b = checks.promoted("fmax", a, b)
    return where(a != a, b, where(b != b, a, xt.maximum(a, b)))


def fmin(a: Any, b: Any) -> Array:
    a, b = checks.promoted("fmin", a, b)
    return where(a != a, b, where(b != b, a, xt.minimum(a, b)))


def _odd(function: Callable[[Array], Array], x: Array) -> Array:
    """`function` of the size of `x`, with its sign. Through `abs` the slope at 0 would be 0."""
    sign = xt.copysign(1.0, elementwise.constant(x))
    return function(x * sign) * sign


def fmod(a: Any, b: Any) -> Array:
    a, b = checks.promoted("fmod", a, b)
    if a.dtype.kind == "f":
        return _odd(lambda size: size % abs(b), a)
    rest = a % b
    return where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


def divmod(a: Any, b: Any) -> tuple[Array, Array]:
    return a // b, a % b


def modf(x: Array) -> tuple[Array, Array]:
    return _odd(lambda size: where(xt.isinf(size), 0, size - xt.trunc(size)), x), xt.trunc(x)


def heaviside(x: Any, at_zero: Any) -> Array:
    x, at_zero = checks.promoted("heaviside", x, at_zero)
    return where(x == 0, at_zero, xt.maximum(xt.sign(x), 0))


def exp2(x: Array) -> Array:
    return xt.pow(2.0, x)


@rounded_once
def cbrt(x: Array) -> Array:
    root = _odd(lambda size: size ** (1 / 3), x)
    # A third is not exact, so one of Newton's steps makes the roots of cubes so.
    is_plain = xt.isfinite(x) & (x != 0)
    safe = where(is_plain, root, 1)
    return where(is_plain, safe - (safe - x / (safe * safe)) / 3, root)


@rounded_once
def logaddexp2(a: Any, b: Any) -> Array:
    return xt.logaddexp(a * math.log(2), b * math.log(2)) / math.log(2)


def deg2rad(x: Array) -> Array:
    return x * (math.pi / 180)


def rad2deg(x: Array) -> Array:
    return x * (180 / math.pi)


def matvec(a: Array, v: Array) -> Array:
    return matmul(a, v[..., None])[..., 0]


def vecmat(v: Array, a: Array) -> Array:
    return matmul(converted(v.conj(), v.dtype)[..., None, :], a)[..., 0, :]


def angle(z: Array, deg: bool = False) -> Array:
    radians = xt.atan2(z.imag, z.real)
    radians = converted(radians, dtypes.float16) if z.dtype.itemsize == 1 else radians
    return rad2deg(radians) if deg else radians


def sinc(x: Array) -> Array:
    if x.dtype.kind == "c":
        raise Unsupported("complex numbers")
    return from_library("sinc", checks.floating("sinc", x))


def i0(x: Array) -> Array:
    return special.i0(checks.floating("i0", x))


def isposinf(x: Array) -> Array:
    return xt.equal(checks.ordered("isposinf", x), math.inf)


def isneginf(x: Array) -> Array:
    return xt.equal(checks.ordered("isneginf", x), -math.inf)


@rounded_once
def round(x: Array, decimals: int = 0) -> Array:
    if x.dtype.kind == "c":
        result = x.copy()
        result.real, result.imag = round(x.real, decimals), round(x.imag, decimals)
        return result
    if x.dtype.kind in "iu" and decimals >= 0:
        return x.copy()
    if not decimals:
        return xt.round(x)
    y, scale = checks.floating("round", x), 10.0 ** abs(decimals)
    return converted(
        xt.round(y * scale) / scale if decimals > 0 else xt.round(y / scale) * scale, x.dtype
    )


def clip(x: Array, a_min: Any = None, a_max: Any = None, **bounds: Any) -> Array:
    if bounds.keys() & {"min", "max"} and (a_min is not None or a_max is not None):
        raise ValueError("clip: give the bounds as a_min and a_max, or as min and max")
    limits = bounds.get("min", a_min), bounds.get("max", a_max)
    common = elementwise.unify("clip", (x, *(each for each in limits if each is not None)))[2]
    return xt.clip(converted(x, bounds.get("dtype", common)), *limits)


def nan_to_num(x: Array, copy: bool = True, **values: Any) -> Array:
    result = missing.nan_to_num(x, **values)
    if copy:
        return result
    x[...] = result
    return x


def _verdict(holds: Array) -> Any:
    """A bool, as NumPy gives, unless it is not known yet."""
    return holds if dispatch.current_tracer() else bool(holds)


def allclose(a: Any, b: Any, **options: Any) -> Any:
    return _verdict(missing.allclose(a, b, **options))


def array_equal(a: Array | None, b: Array | None, equal_nan: bool = False) -> Any:
    if a is None or b is None or a.shape != b.shape:
        return False
    return _verdict(((a == b) | ((a != a) & (b != b)) if equal_nan else a == b).all())


def select(conditions: list[Array], choices: list[Any], default: Any = 0) -> Array:
    if len(conditions) != len(choices) or not conditions:
        raise ValueError("select needs one choice for each condition, and at least one")
    if any(each.dtype is not dtypes.bool for each in conditions):
        raise TypeError("select: the conditions must be bool arrays")
    *values, result = broadcast_arrays(*checks.promoted("select", *choices, default))
    for condition, value in zip(conditions[::-1], values[::-1], strict=True):
        result = where(condition, value, result)
    return result
