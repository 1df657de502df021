"""Derivatives of the special functions. Those of the incomplete ones are in `incomplete`."""

import math
from typing import Any

from xtensor._core import dtypes, elementwise_ops as ops, random_ops, special_ops
from xtensor._core.array import Array
from xtensor._core.device import narrowed
from xtensor._core.elementwise import binary, cast, where
from xtensor._core.errors import GradientError
from xtensor._namespace.elementwise import exp, log, log1p, sign
from xtensor.autograd._rules import incomplete
from xtensor.autograd._rules.define import Formula, as_array, chain, derivative, no_derivative
from xtensor.special import digamma, erfcx, expit, ndtr, polygamma

_ROOT_PI, _ROOT_TWO_PI = math.sqrt(math.pi), math.sqrt(2 * math.pi)


def _wide(x: Array) -> Array:
    """`x` in double precision, for a formula whose terms cancel."""
    return cast(x, narrowed(dtypes.float64, x.device))


def _normal_density(x: Array) -> Array:
    return exp(-0.5 * x * x) * (1 / _ROOT_TWO_PI)


def _erfcx(g: Array, x: Array) -> Array:
    x = fraction = _wide(x)
    for k in range(6, 1, -1):  # far out, the continued fraction gives the difference itself
        fraction = x + k / 2 / fraction
    value = erfcx(x)
    slope = where(x > 25, -value / fraction, 2 * x * value - 2 / _ROOT_PI)
    return chain(g, cast(slope, g.dtype))


def _log_ndtr(g: Array, x: Array) -> Array:
    left = 2 / _ROOT_TWO_PI / erfcx(x * -math.sqrt(0.5))
    return chain(g, where(x < 0, left, _normal_density(x) / ndtr(x)))


def _ratio(top: Any, bottom: Array) -> Array:
    """`top / bottom`, and zero wherever `top` is."""
    return binary(ops.CHAIN, top, 1.0 / bottom)


def _bessel(g: Array, x: float, y: Array) -> Array:
    below, above = (binary(special_ops.BESSEL_I, abs(x + n), y) for n in (-1, 1))
    return chain(g, 0.5 * below + 0.5 * above if x else above)


def _scaled_bessel(g: Array, x: float, y: Array) -> Array:
    y = _wide(y)
    below, own, above = (binary(special_ops.BESSEL_IE, abs(x + n), y) for n in (-1, 0, 1))
    return chain(g, cast((below + above) / 2 - sign(y) * own, g.dtype))


def _bessel_j(g: Array, x: float, y: Array) -> Array:
    below, above = (binary(special_ops.BESSEL_J, abs(x + n), y) for n in (-1, 1))
    return chain(g, 0.5 * below - 0.5 * above if x else -above)


def _gamma_draw(g: Array, x: Array, out: Array) -> Array:
    """A draw moves with the shape so as to keep its quantile."""
    return chain(g, -incomplete.gamma_by_shape(x, out) / incomplete.gamma_density(x, out))


def _by_order(g: Array) -> None:
    raise GradientError(
        "polygamma: the order n is a whole number, so there is no derivative with respect to it; "
        "pass it as an integer, or through xt.stop_gradient"
    )


def _t_quantile_by_freedom(g: Array, x: Array, out: Array) -> Array:
    return chain(g, _ratio(-incomplete.t_by_freedom(x, out), incomplete.t_density(x, out)))


def _of_two(slope: Any, sign: float = 1.0) -> Formula:
    """The formula for a `slope` that takes two operands as arrays."""
    return lambda g, x, y: chain(g, sign * slope(as_array(x, g), as_array(y, g)))


def _of_three(slope: Any, sign: float = 1.0) -> Formula:
    return lambda g, x, y, z: chain(g, sign * slope(*(as_array(each, g) for each in (x, y, z))))


derivative(special_ops.ERF, lambda g, x: chain(g, 2 / _ROOT_PI * exp(-x * x)))
derivative(special_ops.ERFC, lambda g, x: chain(g, -2 / _ROOT_PI * exp(-x * x)))
derivative(special_ops.ERFCX, _erfcx)
derivative(special_ops.ERFINV, lambda g, out: chain(g, _ROOT_PI / 2 * exp(out * out)))
derivative(special_ops.NDTR, lambda g, x: chain(g, _normal_density(x)))
derivative(special_ops.LOG_NDTR, _log_ndtr)
derivative(special_ops.NDTRI, lambda g, out: chain(g, _ROOT_TWO_PI * exp(0.5 * out * out)))

derivative(special_ops.LOGIT, lambda g, x: chain(g, 1.0 / (x * (1.0 - x))))
derivative(special_ops.LOG_EXPIT, lambda g, x: chain(g, expit(-x)))
derivative(special_ops.ENTR, lambda g, x: chain(g, -1.0 - log(x)))
derivative(special_ops.REL_ENTR, _of_two(lambda x, y: log(x) - log(y) + 1.0), _of_two(_ratio, -1.0))
derivative(
    special_ops.XLOGY,
    lambda g, y: chain(g, log(as_array(y, g))),
    lambda g, x, y: chain(g, _ratio(x, y)),
)
derivative(
    special_ops.XLOG1PY,
    lambda g, y: chain(g, log1p(as_array(y, g))),
    lambda g, x, y: chain(g, _ratio(x, y + 1.0)),
)

derivative(special_ops.BESSEL_I, None, _bessel)
derivative(special_ops.BESSEL_IE, None, _scaled_bessel)
derivative(special_ops.BESSEL_J, None, _bessel_j)
derivative(special_ops.EXP1, lambda g, x: chain(g, -exp(-x) / x))
derivative(special_ops.EXPI, lambda g, x: chain(g, exp(x) / x))

derivative(random_ops.GAMMA_DRAW, _gamma_draw, None, None)
no_derivative(random_ops.COUNT_DRAW)

derivative(special_ops.GAMMA, lambda g, x, out: chain(g, out * digamma(x)))
derivative(special_ops.GAMMALN, lambda g, x: chain(g, digamma(x)))
derivative(special_ops.POLYGAMMA, _by_order, lambda g, x, y: chain(g, polygamma(x + 1, y)))
derivative(
    special_ops.BETALN,
    _of_two(incomplete.digamma_rise, -1.0),
    _of_two(lambda a, b: incomplete.digamma_rise(b, a), -1.0),
)
no_derivative(special_ops.GAMMASGN)

_GAMMA_SLOPES = incomplete.gamma_by_shape, incomplete.gamma_density
_BETA_SLOPES = incomplete.beta_by_first, incomplete.beta_by_second, incomplete.beta_density
derivative(special_ops.GAMMAINC, *map(_of_two, _GAMMA_SLOPES))
derivative(special_ops.GAMMAINCC, *(_of_two(slope, -1.0) for slope in _GAMMA_SLOPES))
derivative(special_ops.BETAINC, *map(_of_three, _BETA_SLOPES))
derivative(special_ops.BETAINCC, *(_of_three(slope, -1.0) for slope in _BETA_SLOPES))
derivative(special_ops.STDTR, _of_two(incomplete.t_by_freedom), _of_two(incomplete.t_density))
derivative(
    special_ops.STDTRIT,
    _t_quantile_by_freedom,
    lambda g, x, out: chain(g, 1.0 / incomplete.t_density(as_array(x, g), out)),
)
