"""Arithmetic whose result is an integer. Floats would lose the digits of large operands."""

import math
from typing import Any

from xtensor._core import dtypes
from xtensor._core.array import Array
from xtensor._core.dtypes import DType
from xtensor._core.elementwise import cast, where
from xtensor._namespace import elementwise as xe, statistics


def mean(x: Array, *, axis: Any, keepdims: bool) -> Array:
    """Rounded towards zero. The sum could overflow, so quotients and remainders are summed."""
    wide = cast(x, dtypes.uint64 if x.dtype.kind == "u" else dtypes.int64)
    count = max(x.size if axis is None else math.prod(x.shape[a] for a in axis), 1)
    whole, rest = (statistics.sum(v, axis=axis, keepdims=keepdims) for v in divmod(wide, count))
    floor = whole + rest // count
    return where((floor < 0) & (rest % count != 0), floor + 1, floor)


def power(a: Array, b: Array) -> Array:
    """An integer to any power, rounded towards zero."""
    if b.dtype.kind == "f":
        is_whole = (b == xe.floor(b)) & (abs(b) < 2**62)
        inexact = cast(a, dtypes.floating(a.dtype)) ** where(is_whole, 0, b)
        exact = power(a, cast(where(is_whole, b, 0), dtypes.int64))
        return where(is_whole, exact, cast(inexact, a.dtype))
    # As unsigned numbers, the products wrap to the same bits. Only 1 and -1 have an inverse.
    result = cast(cast(a, dtypes.uint64) ** cast(b, dtypes.uint64), a.dtype)
    return where((b < 0) & (abs(a) != 1), 0, result)


def scaled(x: Array, factor: float) -> Array:
    """`x * factor`, in which integers stay integers if the factor is whole."""
    if factor == 1:
        return x
    if x.dtype.kind == "f":
        return x * factor
    if factor.is_integer() and abs(factor) < 2**31:
        return x * int(factor) if factor > 0 else 0 - x * int(-factor)
    return cast(x, dtypes.float64) * factor


def saturated(x: Array, dtype: DType) -> Array:
    """The nearest numbers that the integer `dtype` has."""
    (low, high), whole = dtypes.INTEGER_RANGE[dtype], xe.round(x)
    is_high = whole >= float(high)  # as a float, the largest int64 is out of range
    inside = cast(where(is_high, 0, xe.maximum(whole, float(low))), dtype)
    return where(is_high, high, inside)
