"""Error functions, logistic functions, entropies, Bessel functions and exponential integrals."""

from xtensor._core import elementwise_ops as ops, special_ops
from xtensor._core.array import Array
from xtensor._core.elementwise import binary, unary
from xtensor._core.precision import rounded_once
from xtensor.special._evaluate import Operand, in_double, real


def erf(x: Array, /) -> Array:
    """The error function, `2 / sqrt(pi)` times the integral of `exp(-t**2)` from 0 to `x`."""
    return unary(special_ops.ERF, real("erf", x))


def erfc(x: Array, /) -> Array:
    """`1 - erf(x)`, accurate for large `x`."""
    return unary(special_ops.ERFC, real("erfc", x))


def erfcx(x: Array, /) -> Array:
    """`exp(x**2) * erfc(x)`, which does not underflow."""
    return unary(special_ops.ERFCX, real("erfcx", x))


def erfinv(y: Array, /) -> Array:
    """The inverse of `erf`; NaN outside [-1, 1]."""
    return unary(special_ops.ERFINV, y)


@rounded_once
def erfcinv(y: Array, /) -> Array:
    """The inverse of `erfc`; NaN outside [0, 2]."""
    return binary(ops.MULTIPLY, ndtri(real("erfcinv", y) / 2), -(0.5**0.5))


def ndtr(x: Array, /) -> Array:
    """The distribution function of the standard normal distribution."""
    return unary(special_ops.NDTR, real("ndtr", x))


def log_ndtr(x: Array, /) -> Array:
    """`log(ndtr(x))`, accurate in both tails."""
    return unary(special_ops.LOG_NDTR, real("log_ndtr", x))


def ndtri(p: Array, /) -> Array:
    """The inverse of `ndtr`; NaN outside [0, 1]."""
    return unary(special_ops.NDTRI, p)


def expit(x: Array, /) -> Array:
    """The logistic function, `1 / (1 + exp(-x))`."""
    return unary(ops.SIGMOID, x)


def log_expit(x: Array, /) -> Array:
    """`log(expit(x))`, accurate in both tails."""
    return unary(special_ops.LOG_EXPIT, x)


def logit(p: Array, /) -> Array:
    """`log(p / (1 - p))`, the inverse of `expit`."""
    return unary(special_ops.LOGIT, p)


def entr(x: Array, /) -> Array:
    """`-x * log(x)`; 0 at 0, and -inf below."""
    return unary(special_ops.ENTR, x)


def rel_entr(x: Operand, y: Operand, /) -> Array:
    """`x * log(x / y)`; 0 where `x == 0` and `y >= 0`, and inf outside the domain."""
    return binary(special_ops.REL_ENTR, x, y)


def xlogy(x: Operand | complex, y: Operand | complex, /) -> Array:
    """`x * log(y)`, and 0 where `x == 0` unless `y` is NaN."""
    return binary(special_ops.XLOGY, x, y)


def xlog1py(x: Operand | complex, y: Operand | complex, /) -> Array:
    """`x * log1p(y)`, and 0 where `x == 0` unless `y` is NaN."""
    return binary(special_ops.XLOG1PY, x, y)


def i0(x: Array, /) -> Array:
    """The modified Bessel function of the first kind and order 0."""
    return binary(special_ops.BESSEL_I, 0, real("i0", x))


def i1(x: Array, /) -> Array:
    """The modified Bessel function of the first kind and order 1."""
    return binary(special_ops.BESSEL_I, 1, real("i1", x))


def i0e(x: Array, /) -> Array:
    """`exp(-abs(x)) * i0(x)`, which does not overflow."""
    return binary(special_ops.BESSEL_IE, 0, real("i0e", x))


def i1e(x: Array, /) -> Array:
    """`exp(-abs(x)) * i1(x)`, which does not overflow."""
    return binary(special_ops.BESSEL_IE, 1, real("i1e", x))


def j0(x: Array, /) -> Array:
    """The Bessel function of the first kind and order 0."""
    return binary(special_ops.BESSEL_J, 0, real("j0", x))


def j1(x: Array, /) -> Array:
    """The Bessel function of the first kind and order 1."""
    return binary(special_ops.BESSEL_J, 1, real("j1", x))


def exp1(x: Array, /) -> Array:
    """The integral of `exp(-t) / t` from `x` to infinity; NaN below 0."""
    return in_double(special_ops.EXP1, x)


def expi(x: Array, /) -> Array:
    """The principal value of the integral of `exp(t) / t` up to `x`."""
    return in_double(special_ops.EXPI, x)
