"""The elementwise primitives in ONNX's operators, with the standard's special cases."""

import math
import operator
from collections.abc import Callable

import numpy as np

from xtensor._core.dtypes import float32, float64, int64, uint64
from xtensor.onnx._writing.tensors import Tensor, where

Formula = Callable[..., Tensor]
_BAD_INDEX = 2**62  # beyond any axis, so that the Gather or scatter which gets it fails
_LOG_2 = math.log(2)
_HUGE = 2.0**30  # from here on, x * x + 1 is x * x


def _operator(op: str) -> Formula:
    return lambda x, *others: x.apply(op, *others)


exp, log, sqrt, sin, cos = map(_operator, ("Exp", "Log", "Sqrt", "Sin", "Cos"))


def isnan(x: Tensor) -> Tensor:
    """Whether `x` is NaN, for any dtype."""
    return x.test("IsNaN") if x.dtype.kind == "f" else ~x.equals(x)


def _isinf(x: Tensor) -> Tensor:
    return x.test("IsInf") if x.dtype.kind == "f" else ~x.equals(x)


def _signbit(x: Tensor) -> Tensor:
    return (x < 0) | (1 / x < 0)


def _copysign(a: Tensor, b: Tensor) -> Tensor:
    return abs(a) * where(_signbit(b), -1, a.like(1))


def _ordering(compare: Formula) -> Formula:
    return lambda *pair: compare(*(x.cast(int64) if x.dtype.kind == "b" else x for x in pair))


def _extreme(compare: Formula, of_bools: Formula) -> Formula:
    """ONNX does not say what Max and Min make of NaN."""

    def formula(a: Tensor, b: Tensor) -> Tensor:
        if a.dtype.kind == "b":
            return of_bools(a, b)
        return where(compare(a, b) | isnan(a) if a.dtype.kind == "f" else compare(a, b), a, b)

    return formula


_maximum, _minimum = _extreme(operator.gt, operator.or_), _extreme(operator.lt, operator.and_)


def _rounding(formula: Formula) -> Formula:
    return lambda x: formula(x) if x.dtype.kind == "f" else x


def _integer_division(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The floored quotient and the remainder. The divisors 0 and -1 would trap in a runtime."""
    is_zero = b.equals(0)
    if a.dtype.kind == "u":
        safe = where(is_zero, 1, b)
        return where(is_zero, 0, a / safe), a - a / safe * safe
    is_trivial = is_zero | b.equals(-1)
    safe = where(is_trivial, 1, b)
    quotient = a / safe
    rest = a - quotient * safe
    excess = _has_wrong_sign(rest, safe).cast(a.dtype)
    return where(is_trivial, a * b, quotient - excess), rest + excess * safe


def _has_wrong_sign(rest: Tensor, divisor: Tensor) -> Tensor:
    return ~rest.equals(0) & ((rest < 0) ^ (divisor < 0))


def _floor_divide(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind != "f":
        return _integer_division(a, b)[0]
    rest, ratio = a.apply("Mod", b, fmod=1), a / b
    floored = ((a - rest) / b - _has_wrong_sign(rest, b).cast(a.dtype)).apply("Round")
    return _copysign(where(_isinf(a) | _isinf(b) | b.equals(0), ratio, floored), ratio)


def _remainder(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind != "f":
        return _integer_division(a, b)[1]
    rest = a.apply("Mod", b, fmod=1)
    return _copysign(where(_has_wrong_sign(rest, b), rest + b, rest), b)


def _pow(a: Tensor, b: Tensor) -> Tensor:
    """Runtimes take integer powers through floats, so these square and multiply."""
    if a.dtype.kind == "f":
        return a.apply("Pow", b)
    known = int(b.data) if b.op == "Constant" and not b.shape else None
    result = a.like(1)
    for bit in range(8 * a.dtype.itemsize - (a.dtype.kind == "i")):
        if known is None:
            result = where((b & 1 << bit).equals(0), result, result * a)
        elif known >> bit & 1:
            result = result * a
        a = a * a
    return result


def _shifted(a: Tensor, b: Tensor, direction: str) -> Tensor:
    """BitShift is for unsigned integers, and for counts below their width."""
    count = b.cast(uint64)
    moved = a.cast(uint64).apply("BitShift", count & 63, direction=direction)
    return where(count < 8 * a.dtype.itemsize, moved.cast(a.dtype), 0)


def _right_shift(a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind == "u":
        return _shifted(a, b, "RIGHT")
    signs = -(a < 0).cast(a.dtype)
    return _shifted(a ^ signs, b, "RIGHT") ^ signs


def _expm1(x: Tensor) -> Tensor:
    """Kahan's way: the rounding error of exp(x) cancels in (u - 1) / log(u)."""
    u = exp(x)
    near = where(u.equals(1), x, (u - 1) * (x / log(u)))
    return _copysign(where(abs(x) < 1, near, u - 1), x)


def _log1p(x: Tensor) -> Tensor:
    u = x + 1
    return _copysign(where(u.equals(1) | u.equals(math.inf), x, log(u) * (x / (u - 1))), x)


def _logaddexp(a: Tensor, b: Tensor) -> Tensor:
    return where(a.equals(b), a + _LOG_2, _maximum(a, b) + _log1p(exp(-abs(a - b))))


def _hypot(a: Tensor, b: Tensor) -> Tensor:
    large, small = _maximum(abs(a), abs(b)), _minimum(abs(a), abs(b))
    ratio = small / where(large.equals(0), 1, large)
    return where(_isinf(a) | _isinf(b), math.inf, large * sqrt(ratio * ratio + 1))


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    ratio = where(_isinf(y) & _isinf(x), 1, where(y.equals(0) & x.equals(0), 0, abs(y / x)))
    angle = _atan(ratio)
    return _copysign(where(_signbit(x), math.pi - angle, angle), y)


def _nextafter(a: Tensor, b: Tensor) -> Tensor:
    """After Rump, Zimmermann, Boldo and Melquiond: neighbours by rounding to nearest."""
    info = np.finfo(a.dtype._numpy)
    unit, tiny = float(info.eps) / 2, float(info.smallest_subnormal)
    direction = where(b > a, 1, a.like(-1))
    scale = where(abs(a) < 1, 1 / unit, a.like(1))
    scaled = a * scale
    normal = (scaled + direction * (abs(scaled) * (unit + 2 * unit * unit))) / scale
    moved = where(abs(a) < tiny / unit, a + direction * tiny, normal)
    moved = where(_isinf(a), float(info.max), moved)
    result = where(isnan(a) | isnan(b), math.nan, where(a.equals(b), b, moved))
    return where(a.equals(0), _copysign(result, b), _copysign(result, a))


def _single(op: str, in_double: Formula) -> Formula:
    """ONNX Runtime has `op` in float32 only; float64 takes a formula of the ones that it has."""
    return lambda x: x.apply(op) if x.dtype is float32 else in_double(x)


def _refined_atan(x: Tensor) -> Tensor:
    """One Newton step from the float32 angle, which triples the number of right digits."""
    bounded = where(abs(x) > 1e30, _copysign(x.like(1e30), x), x)
    angle = bounded.cast(float32).apply("Atan").cast(float64)
    s, c = sin(angle), cos(angle)
    return _copysign(angle + (bounded * c - s) / (bounded * s + c), x)


def _half_exp(x: Tensor) -> Tensor:
    """exp(|x|) / 2, which is finite for a while after exp(|x|) is not."""
    root = exp(abs(x) * 0.5)
    return root * 0.5 * root


def _sinh(x: Tensor) -> Tensor:
    u = _expm1(abs(x))
    return _copysign(where(abs(x) > 20, _half_exp(x), (u + u / (u + 1)) * 0.5), x)


def _asinh(x: Tensor) -> Tensor:
    a = abs(x)
    near = _log1p(a + a * a / (sqrt(a * a + 1) + 1))
    return _copysign(where(a > _HUGE, log(a) + _LOG_2, near), x)


def _acosh(x: Tensor) -> Tensor:
    near = _log1p(x - 1 + sqrt(x - 1) * sqrt(x + 1))
    return where(x > _HUGE, log(x) + _LOG_2, near)


def _other_leg(x: Tensor) -> Tensor:
    return sqrt((1 - x) * (x + 1))


def _index_step(flat: Tensor, index: Tensor, size: Tensor, code: Tensor) -> Tensor:
    wrapped = where(index < 0, index + size, index)
    is_good = (wrapped >= 0) & (wrapped < size) & (flat < _BAD_INDEX)
    return where(is_good, flat * size + wrapped, _BAD_INDEX)


def _times_log(x: Tensor, y: Tensor, logarithm: Formula) -> Tensor:
    return where(x.equals(0) & ~isnan(y), 0, x * logarithm(y))


_atan = _single("Atan", _refined_atan)

FORMULAS: dict[str, Formula] = {
    "add": lambda a, b: a | b if a.dtype.kind == "b" else a + b,
    "subtract": operator.sub,
    "multiply": lambda a, b: a & b if a.dtype.kind == "b" else a * b,
    "divide": operator.truediv,
    "floor_divide": _floor_divide,
    "remainder": _remainder,
    "pow": _pow,
    "negative": operator.neg,
    "abs": operator.abs,
    "sign": lambda x: where(isnan(x), x, x.apply("Sign")),
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "conj": lambda x: x,
    "maximum": _maximum,
    "minimum": _minimum,
    "sqrt": sqrt,
    "exp": exp,
    "expm1": _expm1,
    "log": log,
    "log1p": _log1p,
    "log2": lambda x: log(x) / _LOG_2,
    "log10": lambda x: log(x) / math.log(10),
    "sin": sin,
    "cos": cos,
    "tan": _single("Tan", lambda x: sin(x) / cos(x)),
    "asin": _single("Asin", lambda x: _atan2(x, _other_leg(x))),
    "acos": _single("Acos", lambda x: _atan2(_other_leg(x), x)),
    "atan": _atan,
    "sinh": _single("Sinh", _sinh),
    "cosh": _single("Cosh", lambda x: _half_exp(x) + 0.25 / _half_exp(x)),
    "tanh": _operator("Tanh"),
    "asinh": _single("Asinh", _asinh),
    "acosh": _single("Acosh", _acosh),
    "atanh": _single("Atanh", lambda x: _copysign(_log1p(abs(x) * 2 / (1 - abs(x))) * 0.5, x)),
    "atan2": _atan2,
    "hypot": _hypot,
    "logaddexp": _logaddexp,
    "copysign": _copysign,
    "nextafter": _nextafter,
    "sigmoid": _operator("Sigmoid"),
    "ceil": _rounding(_operator("Ceil")),
    "floor": _rounding(_operator("Floor")),
    "trunc": _rounding(lambda x: _copysign(abs(x).apply("Floor"), x)),
    "round": _rounding(_operator("Round")),
    "equal": Tensor.equals,
    "not_equal": lambda a, b: ~a.equals(b),
    "less": _ordering(operator.lt),
    "less_equal": _ordering(operator.le),
    "greater": _ordering(operator.gt),
    "greater_equal": _ordering(operator.ge),
    "isnan": isnan,
    "isinf": _isinf,
    "isfinite": lambda x: ~(isnan(x) | _isinf(x)),
    "signbit": _signbit,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_invert": operator.invert,
    "bitwise_left_shift": lambda a, b: _shifted(a, b, "LEFT"),
    "bitwise_right_shift": _right_shift,
    "where": where,
    "cast": lambda x: x,
    "after": lambda x, token: x,
    "chain": lambda a, b: where(a.equals(0), 0, a * b),
    "index_step": _index_step,
    "require": lambda condition, code: condition,
    "erf": _operator("Erf"),
    "ndtr": lambda x: ((x * math.sqrt(0.5)).apply("Erf") + 1) * 0.5,
    "logit": lambda x: log(x / (1 - x)),
    "log_expit": lambda x: -_logaddexp(-x, x.like(0)),
    "entr": lambda x: where(x < 0, -math.inf, -_times_log(x, x, log)),
    "xlogy": lambda x, y: _times_log(x, y, log),
    "xlog1py": lambda x, y: _times_log(x, y, _log1p),
}
