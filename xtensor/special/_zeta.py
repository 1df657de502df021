"""The zeta functions, as sums of powers, which so have derivatives in both arguments."""

import math

from xtensor._core import elementwise
from xtensor._core.array import Array
from xtensor._core.composite import composite
from xtensor._core.elementwise import where
from xtensor._namespace import checks
from xtensor._namespace.elementwise import exp, minimum, round as nearest, sin
from xtensor.special._evaluate import Operand, widened
from xtensor.special._gamma import gammaln, polygamma

_TERMS = 10
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)


def _hurwitz(s: Array, q: Array | float, less_one: Array) -> Array:
    """For q > 0: the first terms, and the rest by the formula of Euler and Maclaurin."""
    s, end = minimum(s, 1e30), q + _TERMS
    power = end**-s
    total, term = power * end / less_one + power / 2, power * s / (2 * end)
    for k, number in enumerate(_BERNOULLI):
        total = total + number * term
        term = (
            term * ((s + 2 * k + 1) / end) * ((s + 2 * k + 2) / end) / ((2 * k + 3) * (2 * k + 4))
        )
    for k in reversed(range(_TERMS)):
        total = total + (q + k) ** -s
    return total


@composite("zeta")
def _riemann(s: Array) -> Array:
    is_left = s < -0.25
    total = _hurwitz(where(is_left, 1 - s, s), 1.0, where(is_left, -s, s - 1))
    # The reflection formula. The sine is taken near 0, so that the trivial zeros are exact.
    left = where(is_left, s, -1.0)
    turns = nearest(left / 2)
    sine = sin(math.pi * (left / 2 - turns)) * (1 - 2 * (turns % 2))
    growth = exp(gammaln(1 - left) + (left - 1) * math.log(math.tau))
    reflected = where((sine == 0) & (growth == math.inf), 0.0, 2 * sine * growth * total)
    return where(is_left, reflected, total)


@composite("zeta")
def _general(s: Array, q: Array) -> Array:
    is_left, is_whole = q <= 0, s == nearest(s)
    total = where(q == math.inf, 0.0, _hurwitz(s, where(is_left, 1.0, q), s - 1))
    # Negative numbers have only whole powers, whose sum is a polygamma function.
    order = elementwise.constant(where(is_left & is_whole & (s > 1), s, 2.0))
    left = polygamma(order - 1, where(is_left, q, 1.0)) * exp(-gammaln(order))
    left = where(is_whole, left * (1 - 2 * (order % 2)), math.nan)
    total = where(is_left, where(q == nearest(q), math.inf, left), total)
    return where(s > 1, total, where(s == 1, math.inf, elementwise.constant(s) * math.nan))


def zeta(x: Operand, q: Operand | None = None) -> Array:
    """The sum of `(k + q)**-x` over k = 0, 1, 2..., for x > 1; without `q`, Riemann's function."""
    values, dtype = widened("zeta", *((x,) if q is None else (x, q)))
    arrays = checks.promoted("zeta", *values)
    return elementwise.cast(_riemann(*arrays) if q is None else _general(*arrays), dtype)
