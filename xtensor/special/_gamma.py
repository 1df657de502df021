"""The gamma and beta functions, and the distribution functions that are made of them."""

import math

from xtensor._core import elementwise, special_ops
from xtensor._core.array import Array
from xtensor._namespace import checks
from xtensor._namespace.elementwise import exp, isnan, maximum
from xtensor.special._evaluate import Operand, in_double, real, widened


def gamma(x: Array, /) -> Array:
    """The gamma function; NaN at the negative integers."""
    return in_double(special_ops.GAMMA, x)


def gammaln(x: Array, /) -> Array:
    """`log(abs(gamma(x)))`."""
    return in_double(special_ops.GAMMALN, x)


def gammasgn(x: Array, /) -> Array:
    """The sign of `gamma(x)`."""
    return elementwise.unary(special_ops.GAMMASGN, x)


def digamma(x: Array, /) -> Array:
    """The derivative of `gammaln`. Its other name is `psi`."""
    return in_double(special_ops.POLYGAMMA, 0, real("digamma", x))


psi = digamma


def polygamma(n: Array | int, x: Operand, /) -> Array:
    """Derivative number `n` of `digamma`; NaN unless `n` is 0, 1, 2..."""
    return in_double(special_ops.POLYGAMMA, n, x)


def betaln(a: Operand, b: Operand, /) -> Array:
    """`log(abs(gamma(a) * gamma(b) / gamma(a + b)))`, accurate for a huge argument too."""
    return in_double(special_ops.BETALN, a, b)


def beta(a: Operand, b: Operand, /) -> Array:
    """`gamma(a) * gamma(b) / gamma(a + b)`."""
    values, dtype = widened("beta", a, b)
    a, b = checks.promoted("beta", *values)
    size, sign = exp(betaln(a, b)), gammasgn(a) * gammasgn(b) * gammasgn(a + b)
    # Where two poles cancel, the sign alternates with the positive argument.
    at_pole = elementwise.where((size < math.inf) & (maximum(a, b) % 2 == 1), -size, size)
    return elementwise.cast(elementwise.where(isnan(sign), at_pole, sign * size), dtype)


def gammainc(a: Operand, x: Operand, /) -> Array:
    """The regularized lower incomplete gamma function: P(X <= x) for a gamma variable."""
    return in_double(special_ops.GAMMAINC, a, x)


def gammaincc(a: Operand, x: Operand, /) -> Array:
    """`1 - gammainc(a, x)`, accurate where it is small."""
    return in_double(special_ops.GAMMAINCC, a, x)


def betainc(a: Operand, b: Operand, x: Operand, /) -> Array:
    """The regularized incomplete beta function: P(X <= x) for a beta variable."""
    return in_double(special_ops.BETAINC, a, b, x)


def betaincc(a: Operand, b: Operand, x: Operand, /) -> Array:
    """`1 - betainc(a, b, x)`, accurate where it is small."""
    return in_double(special_ops.BETAINCC, a, b, x)


def stdtr(df: Operand, t: Operand, /) -> Array:
    """The distribution function of Student's t with `df` degrees of freedom."""
    return in_double(special_ops.STDTR, df, t)


def stdtrit(df: Operand, p: Operand, /) -> Array:
    """The `t` with `stdtr(df, t) == p`."""
    return in_double(special_ops.STDTRIT, df, p)


def chdtr(df: Operand, x: Operand, /) -> Array:
    """The distribution function of chi-squared with `df` degrees of freedom."""
    (df, x), dtype = widened("chdtr", df, x)
    return elementwise.cast(gammainc(df / 2, x / 2), dtype)


def chdtrc(df: Operand, x: Operand, /) -> Array:
    """`1 - chdtr(df, x)`, accurate where it is small."""
    (df, x), dtype = widened("chdtrc", df, x)
    return elementwise.cast(gammaincc(df / 2, x / 2), dtype)


def fdtr(dfn: Operand, dfd: Operand, x: Operand, /) -> Array:
    """The distribution function of F with `dfn` and `dfd` degrees of freedom."""
    return _f_tail("fdtr", dfn, dfd, x, upper=False)


def fdtrc(dfn: Operand, dfd: Operand, x: Operand, /) -> Array:
    """`1 - fdtr(dfn, dfd, x)`, accurate where it is small."""
    return _f_tail("fdtrc", dfn, dfd, x, upper=True)


def _f_tail(name: str, *operands: Operand, upper: bool) -> Array:
    values, dtype = widened(name, *operands)
    dfn, dfd, x = checks.promoted(name, *values)
    # The beta variable and its complement: only the smaller of the two has all its digits.
    scaled = dfn * x
    mirrored = scaled > dfd
    small = elementwise.where(mirrored, dfd, scaled) / (scaled + dfd)
    a, b = (elementwise.where(mirrored, p, q) / 2 for p, q in ((dfd, dfn), (dfn, dfd)))
    tail = elementwise.where(mirrored == upper, betainc(a, b, small), betaincc(a, b, small))
    valid = (dfn > 0) & (dfd > 0) & (x >= 0) & (dfn + dfd < math.inf)
    return elementwise.cast(elementwise.where(valid, tail, math.nan), dtype)
