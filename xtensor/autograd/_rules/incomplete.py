"""The slopes of the gamma, beta and t distribution functions.

The slope by a shape parameter has no closed form. It is the integral of the density times its
score over one tail, which a fixed quadrature computes here in ordinary ops, so that it can be
differentiated again. The shapes are first raised by 1, through the functions' recurrences: then
the density of log(x) or logit(x) falls off on a single scale on each side of its mode.
"""

import math
from collections.abc import Callable

import numpy as np

from xtensor._core import elementwise_ops as ops
from xtensor._core.array import Array
from xtensor._core.elementwise import binary, constant, where
from xtensor._namespace import statistics
from xtensor._namespace.conversion import asarray
from xtensor._namespace.elementwise import exp, expm1, log, log1p, sign, sqrt
from xtensor.autograd._rules.define import as_array
from xtensor.special import betaln, digamma, gammaln

# The trapezoidal rule on (0, inf), after the double-exponential substitution exp(t - exp(-t)).
_STEP = 0.11
_T = _STEP * np.arange(-32, 40)
_NODES = np.exp(_T - np.exp(-_T))
_WEIGHTS = _STEP * _NODES * (1 + np.exp(-_T))
_VALUES_AT_ONCE = 1 << 22


def _integral_from_left(
    integrand: Callable[[Array], Array], past_mode: Array, curvature: Array
) -> Array:
    """The integral from -inf to 0 of a function whose integral over the whole line is zero.

    It is taken on the side away from the mode. At 0, the density's logarithm has the slope
    `-past_mode` and the second derivative `-curvature`.
    """
    width = 1.0 / (abs(past_mode) + sqrt(curvature))
    width = where(past_mode > 0, width, -width)
    width = constant(width)  # the result does not depend on it
    count = max(_VALUES_AT_ONCE // max(width.size, 1), 1)
    total: Array | float = 0.0
    for start in range(0, _NODES.size, count):
        table = np.stack((_NODES, _WEIGHTS))[:, start : start + count]
        table = table.reshape(table.shape + (1,) * width.ndim)
        nodes, weights = asarray(table, dtype=width.dtype, device=width.device)
        total = total + statistics.sum(weights * integrand(nodes * width), axis=0)
    return -width * total


def digamma_rise(x: Array, step: Array) -> Array:
    """`digamma(x + step) - digamma(x)`, which keeps its digits for a large `x`."""
    end = x + step
    far = log1p(step / x) + step / x / end * (0.5 + (1.0 / x + 1.0 / end) / 12)
    return where((x > 1e3) & (end > 1e3), far, digamma(end) - digamma(x))


def _power_parts(x: Array, log_x: Array, exponent: Array) -> tuple[Array, Array]:
    """`x ** exponent` as a factor and a logarithm. The factor keeps derivatives right at 0."""
    return where(x == 0, x, 1.0) ** exponent, exponent * where(x == 0, 0.0, log_x)


def gamma_density(a: Array, x: Array) -> Array:
    """The derivative of `gammainc(a, x)` by `x`."""
    factor, power = _power_parts(x, log(x), a - 1.0)
    return where(x == math.inf, 0.0, factor * exp(power - x - gammaln(a)))


def gamma_by_shape(a: Array, x: Array) -> Array:
    """The derivative of `gammainc(a, x)` by `a`."""
    at_end = (x == 0) | (x == math.inf)
    x = where(at_end, 1.0, x)
    raised, log_x = a + 1.0, log(x)
    score = log_x - digamma(raised)
    integral = _integral_from_left(
        lambda v: exp(raised * v - x * expm1(v)) * (score + v), x - raised, x
    )
    slope = exp(a * log_x - x - gammaln(raised)) * (x * integral + score)
    return where(at_end, 0.0, slope)


def beta_density(a: Array, b: Array, x: Array) -> Array:
    """The derivative of `betainc(a, b, x)` by `x`."""
    left, left_power = _power_parts(x, log(x), a - 1.0)
    right, right_power = _power_parts(1.0 - x, log1p(-x), b - 1.0)
    return binary(ops.CHAIN, left * right, exp(left_power + right_power - betaln(a, b)))


def _beta_by_first(a: Array, b: Array, x: Array, y: Array) -> Array:
    """The derivative of `betainc(a, b, x)` by `a`, where `y` is `1 - x`."""
    at_end = (x == 0) | (y == 0)
    x, y = where(at_end, 0.5, x), where(at_end, 0.5, y)
    log_x, log_y = where(x < y, log(x), log1p(-y)), where(x < y, log1p(-x), log(y))
    first, second = a + 1.0, b + 1.0
    score = log_x + digamma_rise(first, second)

    def integrand(v: Array) -> Array:
        # As logit(x) moves by v, log(x) and log(y) drop by these.
        x_drop, y_drop = log1p(y * expm1(-v)), log1p(x * expm1(v))
        return exp(-first * x_drop - second * y_drop) * (score - x_drop)

    integral = _integral_from_left(integrand, second * x - first * y, (first + second) * x * y)
    scale = (a + b) / a * (first + b) / b * x * y  # from beta(a, b) to beta(a + 1, b + 1)
    recurrence = (y / a - x / b) * (log_x + digamma_rise(first, b - 1.0)) - x / a / b
    slope = exp(a * log_x + b * log_y - betaln(a, b)) * (scale * integral + recurrence)
    return where(at_end, 0.0, slope)


def beta_by_first(a: Array, b: Array, x: Array) -> Array:
    """The derivative of `betainc(a, b, x)` by `a`."""
    return _beta_by_first(a, b, x, 1.0 - x)


def beta_by_second(a: Array, b: Array, x: Array) -> Array:
    """The derivative of `betainc(a, b, x)` by `b`."""
    return -_beta_by_first(b, a, 1.0 - x, x)


def t_density(df: Array, t: Array) -> Array:
    """The derivative of `stdtr(df, t)` by `t`."""
    df = where(df > 1e30, 1e30, df)  # the normal distribution, to all digits
    half = df / 2
    return exp(-(half + 0.5) * log1p(t * t / df) - betaln(half, 0.5)) / sqrt(df)


def t_by_freedom(df: Array, t: Array) -> Array:
    """The derivative of `stdtr(df, t)` by `df`."""
    half, square = as_array(0.5, df), t * t
    by_shape = _beta_by_first(df / 2, half, df / (df + square), square / (df + square))
    far = -sign(t) * by_shape / 4 - t * t_density(df, t) / (2 * df)
    # That form has a kink at 0, which the function has not. There one node gives the integral.
    node = square / 3 / df
    score = digamma_rise(df / 2, half) - log1p(node) + (square / 3 - 1.0) / (df * (1.0 + node))
    near = t * t_density(df, t / math.sqrt(3)) * score / 2
    slope = where(square * (1.0 + 1.0 / df) < 1e-6, near, far)
    return where((square == math.inf) | (df == math.inf), 0.0, slope)
