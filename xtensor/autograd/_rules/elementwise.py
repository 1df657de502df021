"""Derivatives of the elementwise functions."""

import math
from typing import Any

from xtensor._core import elementwise_ops as ops
from xtensor._core.array import Array
from xtensor._core.elementwise import binary, unary, where
from xtensor._namespace.elementwise import (
    cos,
    cosh,
    exp,
    hypot,
    isfinite,
    isinf,
    log,
    sign,
    sin,
    sinh,
    sqrt,
)
from xtensor.autograd._forward import PUSHES
from xtensor.autograd._rules.define import as_array, chain, conj, derivative, linear, no_derivative


def _nonzero(x: Array) -> Array:
    return where(x == 0, 1.0, x)


def _over(g: Array, divisor: Any) -> Array:
    if not isinstance(divisor, Array) and abs(divisor) > 1e-30:
        return binary(ops.DIVIDE, g, conj(divisor))
    return chain(g, unary(ops.RECIPROCAL, as_array(divisor, g)))


def _power_by_base(g: Array, x: Array, y: Any) -> Array | None:
    if isinstance(y, Array):  # a zero exponent absorbs the infinity of 0 ** -1
        return chain(g, binary(ops.CHAIN, y, x ** (y - 1)))
    return None if y == 0 else chain(g, y * x ** (y - 1))


def _complex_sign(g: Array, x: Array, out: Array) -> Array | None:
    if x._dtype.kind != "c":
        return None
    along_circle = 1j * out
    return along_circle * (chain(g, along_circle).real / _nonzero(abs(x)))


def _extreme(g: Array, loses: Array, ties: Array) -> Array:
    return where(loses, 0.0, where(ties, g * 0.5, g))


def _log_share(g: Array, own: Any, other: Any) -> Array:
    own, other = as_array(own, g), as_array(other, g)
    gap = where(isinf(own) & (own == other), 0.0, own - other)
    return chain(g, unary(ops.SIGMOID, gap))


def _over_squared_length(g: Array, top: Any, x: Any, y: Any) -> Array:
    length = hypot(x, y)
    return chain(g, top / length / length)


def _asinh(g: Array, x: Array, out: Array) -> Array:
    return _over(g, cosh(out) if x._dtype.kind == "c" else hypot(x, 1.0))


def _chain_by_slope(g: Array, x: Any) -> Array:
    return chain(where((x == 0) & ~isfinite(g), 0.0, g), x)


derivative(ops.ADD, lambda g: g, lambda g: g)
derivative(ops.SUBTRACT, lambda g: g, lambda g: -g)
derivative(ops.MULTIPLY, lambda g, y: chain(g, y), lambda g, x: chain(g, x))
derivative(ops.DIVIDE, lambda g, y: _over(g, y), lambda g, y, out: chain(g, -out / y))
derivative(ops.REMAINDER, lambda g: g, lambda g, x, y: chain(g, -(x // y)))
derivative(ops.POW, _power_by_base, lambda g, x, out: chain(g, out * log(_nonzero(as_array(x, g)))))
derivative(ops.NEGATIVE, lambda g: -g)
derivative(ops.ABS, lambda g, x: chain(g, conj(sign(x))))
derivative(ops.SIGN, _complex_sign)
derivative(ops.SQUARE, lambda g, x: chain(g, 2.0 * x))
derivative(ops.RECIPROCAL, lambda g, out: chain(g, -out * out))
derivative(ops.CONJ, lambda g: conj(g))
derivative(
    ops.MAXIMUM,
    lambda g, x, y: _extreme(g, x < y, x == y),
    lambda g, x, y: _extreme(g, y < x, x == y),
)
derivative(
    ops.MINIMUM,
    lambda g, x, y: _extreme(g, x > y, x == y),
    lambda g, x, y: _extreme(g, y > x, x == y),
)

derivative(ops.SQRT, lambda g, out: chain(g, 0.5 / out))
derivative(ops.EXP, lambda g, out: chain(g, out))
derivative(ops.EXPM1, lambda g, x: chain(g, exp(x)))
derivative(ops.LOG, lambda g, x: _over(g, x))
derivative(ops.LOG1P, lambda g, x: _over(g, x + 1.0))
derivative(ops.LOG2, lambda g, x: chain(g, 1 / math.log(2) / x))
derivative(ops.LOG10, lambda g, x: chain(g, 1 / math.log(10) / x))
derivative(ops.SIN, lambda g, x: chain(g, cos(x)))
derivative(ops.COS, lambda g, x: chain(g, -sin(x)))
derivative(ops.TAN, lambda g, out: chain(g, out * out + 1.0))
derivative(ops.ASIN, lambda g, x: _over(g, sqrt(1.0 - x) * sqrt(x + 1.0)))
derivative(ops.ACOS, lambda g, x: -_over(g, sqrt(1.0 - x) * sqrt(x + 1.0)))
derivative(ops.ATAN, lambda g, x: _over(g, x * x + 1.0))
derivative(ops.SINH, lambda g, x: chain(g, cosh(x)))
derivative(ops.COSH, lambda g, x: chain(g, sinh(x)))
derivative(ops.TANH, lambda g, out: chain(g, 1.0 - out * out))
derivative(ops.ASINH, _asinh)
derivative(ops.ACOSH, lambda g, x: _over(g, sqrt(x - 1.0) * sqrt(x + 1.0)))
derivative(ops.ATANH, lambda g, x: _over(g, (1.0 - x) * (x + 1.0)))
derivative(
    ops.ATAN2,
    lambda g, x, y: _over_squared_length(g, y, x, y),
    lambda g, x, y: _over_squared_length(g, -x, x, y),
)
derivative(
    ops.HYPOT,
    lambda g, x, out: chain(g, x / _nonzero(out)),
    lambda g, y, out: chain(g, y / _nonzero(out)),
)
derivative(ops.LOGADDEXP, lambda g, x, y: _log_share(g, x, y), lambda g, x, y: _log_share(g, y, x))
derivative(ops.COPYSIGN, lambda g, x, out: g * (sign(x) * sign(out)), None)
derivative(ops.NEXTAFTER, lambda g: g, None)
derivative(ops.SIGMOID, lambda g, x, out: chain(g, out * unary(ops.SIGMOID, -x)))

derivative(ops.WHERE, None, lambda g, x: where(x, g, 0.0), lambda g, x: where(x, 0.0, g))
derivative(ops.CAST, lambda g: g)
derivative(ops.AFTER, lambda g: g, None)
# Bilinear, as a product is: a transposed rule differentiates it where its first operand is zero.
derivative(ops.CHAIN, lambda g, y: chain(g, y), _chain_by_slope)

linear(ops.ADD, ops.SUBTRACT, ops.WHERE)
# The sign of a complex number is not analytic, and its formula is its own transpose.
PUSHES[ops.SIGN] = lambda forward, operands, _, out: (
    None if (t := forward.tangent(*operands)) is None else _complex_sign(t, operands[0], out)
)
no_derivative(ops.FLOOR_DIVIDE, ops.CEIL, ops.FLOOR, ops.TRUNC, ops.ROUND, ops.STOP_GRADIENT)
