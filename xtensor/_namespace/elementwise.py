"""Functions applied to each element. Operands broadcast, and may be Python scalars."""

import math

from xtensor._core import dtypes, elementwise, elementwise_ops as ops, views
from xtensor._core.array import Array
from xtensor._core.dtypes import int16
from xtensor._core.elementwise import binary, constant, unary, unify, where
from xtensor._namespace import checks

Operand = Array | checks.Scalar


def _truth(x: Operand) -> Operand:
    value = elementwise.as_operand("a logical function", x)
    return elementwise.cast(value, dtypes.bool) if isinstance(value, Array) else bool(value)


def abs(x: Array, /) -> Array:
    """The absolute value; the modulus of a complex number."""
    return unary(ops.ABS, x)


def acos(x: Array, /) -> Array:
    """The inverse cosine, in radians."""
    return unary(ops.ACOS, x)


def acosh(x: Array, /) -> Array:
    """The inverse hyperbolic cosine."""
    return unary(ops.ACOSH, x)


def add(x1: Operand, x2: Operand, /) -> Array:
    """`x1 + x2`."""
    return binary(ops.ADD, x1, x2)


def asin(x: Array, /) -> Array:
    """The inverse sine, in radians."""
    return unary(ops.ASIN, x)


def asinh(x: Array, /) -> Array:
    """The inverse hyperbolic sine."""
    return unary(ops.ASINH, x)


def atan(x: Array, /) -> Array:
    """The inverse tangent, in radians."""
    return unary(ops.ATAN, x)


def atan2(x1: Operand, x2: Operand, /) -> Array:
    """The angle of the point with coordinates y = `x1` and x = `x2`, from -pi to pi."""
    return binary(ops.ATAN2, x1, x2)


def atanh(x: Array, /) -> Array:
    """The inverse hyperbolic tangent."""
    return unary(ops.ATANH, x)


def bitwise_and(x1: Operand, x2: Operand, /) -> Array:
    """`x1 & x2`."""
    return binary(ops.BITWISE_AND, x1, x2)


def bitwise_invert(x: Array, /) -> Array:
    """Every bit flipped; the negation of a bool."""
    return unary(ops.BITWISE_INVERT, x)


def bitwise_left_shift(x1: Operand, x2: Operand, /) -> Array:
    """`x1 << x2`; 0 for a shift by the width or more."""
    return binary(ops.LEFT_SHIFT, x1, x2)


def bitwise_or(x1: Operand, x2: Operand, /) -> Array:
    """`x1 | x2`."""
    return binary(ops.BITWISE_OR, x1, x2)


def bitwise_right_shift(x1: Operand, x2: Operand, /) -> Array:
    """`x1 >> x2`, keeping the sign; 0 or -1 for a shift by the width or more."""
    return binary(ops.RIGHT_SHIFT, x1, x2)


def bitwise_xor(x1: Operand, x2: Operand, /) -> Array:
    """`x1 ^ x2`."""
    return binary(ops.BITWISE_XOR, x1, x2)


def ceil(x: Array, /) -> Array:
    """The nearest whole number at or above `x`."""
    return unary(ops.CEIL, x)


def clip(x: Array, /, min: Operand | None = None, max: Operand | None = None) -> Array:
    """`x` limited to the range from `min` to `max`; NaN if any of them is.

    The dtype stays, unless integers meet a floating bound. At a bound, the gradient goes to `x`.
    """
    x, min, max = elementwise.beside(x, min, max)
    result = x = checks.ordered("clip", x)
    low, high = dtypes.INTEGER_RANGE.get(x._dtype, (-math.inf, math.inf))
    for limit, beyond in ((min, ops.LESS), (max, ops.GREATER)):
        if limit is None:
            continue
        bound = elementwise.as_operand("clip", limit)
        if type(bound) is int:  # the result has to stay in the dtype's range
            bound = sorted((low, bound, high))[1]
        if isinstance(bound, Array):
            outside = binary(beyond, result, bound) | unary(ops.ISNAN, bound)
            if x._dtype.kind in "iu" and bound._dtype.kind in "iu":
                if dtypes.promote(x._dtype, bound._dtype) is not x._dtype:
                    bound = clip(bound, low, high)  # or the cast would wrap
                bound = elementwise.cast(bound, x._dtype)
            elif x._dtype.kind == "f":
                bound = elementwise.cast(bound, x._dtype)
        else:
            outside = binary(beyond, result, bound)
            if not isinstance(bound, int) and (type(bound) is not float or math.isnan(bound)):
                outside = outside | isnan(checks.promoted("clip", x, bound)[1])
        result = elementwise.where(outside, bound, result)
    return elementwise.copy(x) if result is x else result


def conj(x: Array, /) -> Array:
    """The complex conjugate."""
    return unary(ops.CONJ, x)


def copysign(x1: Operand, x2: Operand, /) -> Array:
    """The magnitude of `x1` with the sign of `x2`."""
    return binary(ops.COPYSIGN, x1, x2)


def cos(x: Array, /) -> Array:
    """The cosine of an angle in radians."""
    return unary(ops.COS, x)


def cosh(x: Array, /) -> Array:
    """The hyperbolic cosine."""
    return unary(ops.COSH, x)


def divide(x1: Operand, x2: Operand, /) -> Array:
    """`x1 / x2`; integers give floats."""
    return binary(ops.DIVIDE, x1, x2)


def equal(x1: Operand, x2: Operand, /) -> Array:
    """`x1 == x2`."""
    return binary(ops.EQUAL, x1, x2)


def exp(x: Array, /) -> Array:
    """`e ** x`."""
    return unary(ops.EXP, x)


def expm1(x: Array, /) -> Array:
    """`exp(x) - 1`, accurate near 0."""
    return unary(ops.EXPM1, x)


def floor(x: Array, /) -> Array:
    """The nearest whole number at or below `x`."""
    return unary(ops.FLOOR, x)


def floor_divide(x1: Operand, x2: Operand, /) -> Array:
    """`x1 // x2`: the quotient rounded down. Integer division by 0 gives 0."""
    return binary(ops.FLOOR_DIVIDE, x1, x2)


def greater(x1: Operand, x2: Operand, /) -> Array:
    """`x1 > x2`."""
    return binary(ops.GREATER, x1, x2)


def greater_equal(x1: Operand, x2: Operand, /) -> Array:
    """`x1 >= x2`."""
    return binary(ops.GREATER_EQUAL, x1, x2)


def hypot(x1: Operand, x2: Operand, /) -> Array:
    """`sqrt(x1 ** 2 + x2 ** 2)`, without overflow on the way."""
    return binary(ops.HYPOT, x1, x2)


def imag(x: Array, /) -> Array:
    """A view of the imaginary parts; read-only zeros for a real array."""
    return checks.array("imag", x).imag


def isfinite(x: Array, /) -> Array:
    """Whether `x` is neither infinite nor NaN."""
    return unary(ops.ISFINITE, x)


def isinf(x: Array, /) -> Array:
    """Whether `x`, or either of its parts, is infinite."""
    return unary(ops.ISINF, x)


def isnan(x: Array, /) -> Array:
    """Whether `x`, or either of its parts, is NaN."""
    return unary(ops.ISNAN, x)


def less(x1: Operand, x2: Operand, /) -> Array:
    """`x1 < x2`."""
    return binary(ops.LESS, x1, x2)


def less_equal(x1: Operand, x2: Operand, /) -> Array:
    """`x1 <= x2`."""
    return binary(ops.LESS_EQUAL, x1, x2)


def log(x: Array, /) -> Array:
    """The natural logarithm."""
    return unary(ops.LOG, x)


def log10(x: Array, /) -> Array:
    """The logarithm to base 10."""
    return unary(ops.LOG10, x)


def log1p(x: Array, /) -> Array:
    """`log(1 + x)`, accurate near 0."""
    return unary(ops.LOG1P, x)


def log2(x: Array, /) -> Array:
    """The logarithm to base 2."""
    return unary(ops.LOG2, x)


def logaddexp(x1: Operand, x2: Operand, /) -> Array:
    """`log(exp(x1) + exp(x2))`, without overflow on the way."""
    return binary(ops.LOGADDEXP, x1, x2)


def logical_and(x1: Operand, x2: Operand, /) -> Array:
    """Whether both are nonzero."""
    return binary(ops.BITWISE_AND, *map(_truth, elementwise.beside(x1, x2)))


def logical_not(x: Array, /) -> Array:
    """Whether `x` is zero."""
    return unary(ops.BITWISE_INVERT, _truth(x))


def logical_or(x1: Operand, x2: Operand, /) -> Array:
    """Whether either is nonzero."""
    return binary(ops.BITWISE_OR, *map(_truth, elementwise.beside(x1, x2)))


def logical_xor(x1: Operand, x2: Operand, /) -> Array:
    """Whether exactly one is nonzero."""
    return binary(ops.BITWISE_XOR, *map(_truth, elementwise.beside(x1, x2)))


def maximum(x1: Operand, x2: Operand, /) -> Array:
    """The larger of the two; NaN if either is."""
    return binary(ops.MAXIMUM, x1, x2)


def minimum(x1: Operand, x2: Operand, /) -> Array:
    """The smaller of the two; NaN if either is."""
    return binary(ops.MINIMUM, x1, x2)


def multiply(x1: Operand, x2: Operand, /) -> Array:
    """`x1 * x2`."""
    return binary(ops.MULTIPLY, x1, x2)


def negative(x: Array, /) -> Array:
    """`-x`."""
    return unary(ops.NEGATIVE, x)


def nextafter(x1: Operand, x2: Operand, /) -> Array:
    """The next float after `x1` in the direction of `x2`."""
    if not unify("nextafter", (x1, x2))[2]._is_half:
        return binary(ops.NEXTAFTER, x1, x2)
    x, goal = checks.promoted("nextafter", x1, x2)
    # A step in float32 would be rounded away. The bits of a float count up with its size.
    size, up = views.reinterpret(abs(constant(x)), int16), x < goal
    step = where((x == 0) | (up == (x > 0)), size + 1, size - 1)
    moved = copysign(views.reinterpret(step, x._dtype), constant(where(x == 0, goal, x)))
    result = constant(where(x == goal, goal, where(isnan(x) | isnan(goal), math.nan, moved)))
    return where(isfinite(x) & (result != 0), x - constant(x) + result, result)  # with slope 1


def not_equal(x1: Operand, x2: Operand, /) -> Array:
    """`x1 != x2`."""
    return binary(ops.NOT_EQUAL, x1, x2)


def positive(x: Array, /) -> Array:
    """A copy of `x`."""
    return elementwise.copy(checks.array("positive", x))


def pow(x1: Operand, x2: Operand, /) -> Array:
    """`x1 ** x2`. An integer to a negative integer power is an error."""
    return elementwise.power(x1, x2)


def real(x: Array, /) -> Array:
    """A view of the real parts."""
    return checks.array("real", x).real


def reciprocal(x: Array, /) -> Array:
    """`1 / x`."""
    return unary(ops.RECIPROCAL, x)


def remainder(x1: Operand, x2: Operand, /) -> Array:
    """`x1 % x2`, with the sign of `x2`."""
    return binary(ops.REMAINDER, x1, x2)


def round(x: Array, /) -> Array:
    """The nearest whole number; halves go to the even one."""
    return unary(ops.ROUND, x)


def sign(x: Array, /) -> Array:
    """`x / abs(x)`, and 0 at 0."""
    return unary(ops.SIGN, x)


def signbit(x: Array, /) -> Array:
    """Whether the sign bit is set, as it is for -0."""
    return unary(ops.SIGNBIT, x)


def sin(x: Array, /) -> Array:
    """The sine of an angle in radians."""
    return unary(ops.SIN, x)


def sinh(x: Array, /) -> Array:
    """The hyperbolic sine."""
    return unary(ops.SINH, x)


def sqrt(x: Array, /) -> Array:
    """The square root; for a complex number, the one in the right half-plane."""
    return unary(ops.SQRT, x)


def square(x: Array, /) -> Array:
    """`x * x`."""
    return unary(ops.SQUARE, x)


def subtract(x1: Operand, x2: Operand, /) -> Array:
    """`x1 - x2`."""
    return binary(ops.SUBTRACT, x1, x2)


def tan(x: Array, /) -> Array:
    """The tangent of an angle in radians."""
    return unary(ops.TAN, x)


def tanh(x: Array, /) -> Array:
    """The hyperbolic tangent."""
    return unary(ops.TANH, x)


def trunc(x: Array, /) -> Array:
    """The nearest whole number towards zero."""
    return unary(ops.TRUNC, x)
