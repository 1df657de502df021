"""ONNX's elementwise operators, reductions and products."""

import functools
import math
from collections.abc import Callable
from typing import Any

from xtensor import nn, special
from xtensor._core import dtypes
from xtensor._core.array import Array
from xtensor._core.elementwise import cast, where
from xtensor._core.precision import rounded_once, widened
from xtensor._extras import einsum
from xtensor._namespace import elementwise as xe, manipulation, searching, sorting, statistics
from xtensor._namespace.creation import positions
from xtensor._namespace.data_types import iinfo
from xtensor._namespace.indexing import take_along_axis
from xtensor.onnx._reading import integers
from xtensor.onnx._reading.operators import ELEMENT_TYPES, operator
from xtensor.onnx._reading.values import single

_SAME_NAME = (
    "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Equal Exp Floor Greater IsNaN Less Log "
    "Log1p Expm1 Reciprocal Round Sign Sin Sinh Sqrt Tan Tanh"
)
_PLAIN: dict[str, Callable[..., Array]] = {
    **{name: getattr(xe, name.lower()) for name in _SAME_NAME.split()},
    "Sub": xe.subtract,
    "Mul": xe.multiply,
    "Neg": xe.negative,
    "LessOrEqual": xe.less_equal,
    "GreaterOrEqual": xe.greater_equal,
    "And": xe.logical_and,
    "Or": xe.logical_or,
    "Xor": xe.logical_xor,
    "Not": xe.logical_not,
    "BitwiseAnd": xe.bitwise_and,
    "BitwiseOr": xe.bitwise_or,
    "BitwiseXor": xe.bitwise_xor,
    "BitwiseNot": xe.bitwise_invert,
    "Where": searching.where,
    "Erf": lambda x: cast(special.erf(x), x.dtype),
    "Sigmoid": nn.sigmoid,
    "Relu": lambda x: nn.relu(x) if x.dtype.kind == "f" else xe.maximum(x, 0),
    "Softplus": nn.softplus,
    "Softsign": rounded_once(lambda x: x / (1 + abs(x))),
    "Mish": rounded_once(lambda x: x * xe.tanh(nn.softplus(x))),
    "HardSwish": rounded_once(lambda x: x * xe.clip(x / 6 + 0.5, 0.0, 1.0)),
    "PRelu": lambda x, slope: where(x < 0, x * slope, x),
    "MatMul": lambda a, b: a @ b,
    "Max": lambda *xs: functools.reduce(xe.maximum, xs),
    "Min": lambda *xs: functools.reduce(xe.minimum, xs),
    "Sum": rounded_once(lambda *xs: functools.reduce(xe.add, xs)),
    "Mean": rounded_once(lambda *xs: functools.reduce(xe.add, xs) / len(xs)),
}
for _name, _function in _PLAIN.items():
    operator(_name)(_function)


@operator("Div")
def _divide(a: Array, b: Array, /) -> Array:
    """Integers round towards zero."""
    return a / b if a.dtype.kind == "f" else (a - _mod(a, b, fmod=1)) // b


@operator("Mod", fmod=(0, 1))
def _mod(a: Array, b: Array, /, *, fmod: int = 0) -> Array:
    if not fmod:
        return a % b
    if a.dtype.kind == "f":
        size = abs(a) % abs(b)
        return where(xe.signbit(a), -size, size)
    rest = a % b
    return where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


@operator("Pow")
def _pow(a: Array, b: Array, /) -> Array:
    if a.dtype.kind != "f":
        return integers.power(a, b)
    if b.dtype.kind == "f":
        return cast(a**b, a.dtype)
    size = cast(abs(a) ** cast(b, a.dtype._wide), a.dtype)  # a large float is always even
    return where(xe.signbit(a) & (b % 2 == 1), -size, size)


@operator("BitShift", direction=("LEFT", "RIGHT"))
def _bit_shift(a: Array, b: Array, /, *, direction: str) -> Array:
    return a << b if direction == "LEFT" else a >> b


@operator("IsInf")
def _is_inf(x: Array, /, *, detect_negative: int = 1, detect_positive: int = 1) -> Array:
    return ((x == math.inf) & bool(detect_positive)) | ((x == -math.inf) & bool(detect_negative))


@operator("Cast", to=ELEMENT_TYPES)
def _cast(x: Array, /, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    """`saturate` and `round_mode` concern 8-bit floats alone."""
    return cast(x, ELEMENT_TYPES[to])


@operator("CastLike")
def _cast_like(x: Array, like: Array, /, *, saturate: int = 1, round_mode: str = "up") -> Array:
    return cast(x, like.dtype)


@operator("Clip")
def _clip(x: Array, /, min: Any = None, max: Any = None) -> Array:
    return xe.clip(x, min, max)


@operator("LeakyRelu")
def _leaky_relu(x: Array, /, *, alpha: float = 0.01) -> Array:
    return nn.leaky_relu(x, negative_slope=alpha)


@operator("Elu")
def _elu(x: Array, /, *, alpha: float = 1.0) -> Array:
    return nn.elu(x, alpha=alpha)


@operator("Celu")
@rounded_once
def _celu(x: Array, /, *, alpha: float = 1.0) -> Array:
    return nn.elu(x / alpha) * alpha if alpha > 0 else where(x > 0, x, xe.expm1(x / alpha) * alpha)


@operator("Selu")
@rounded_once
def _selu(
    x: Array, /, *, alpha: float = 1.6732632423543772, gamma: float = 1.05070098735548
) -> Array:
    return nn.elu(x, alpha=alpha) * gamma


@operator("Gelu", approximate=("none", "tanh"))
def _gelu(x: Array, /, *, approximate: str = "none") -> Array:
    return nn.gelu(x, approximate=approximate)


@operator("Swish")
@rounded_once
def _swish(x: Array, /, *, alpha: float = 1.0) -> Array:
    return x * nn.sigmoid(x * alpha)


@operator("SwiGLU")
@rounded_once
def _swish_gated(gate: Array, x: Array, /, *, alpha: float = 1.0) -> Array:
    return _swish(gate, alpha=alpha) * x


@operator("GeGLU", approximate=("none", "tanh"))
@rounded_once
def _gelu_gated(gate: Array, x: Array, /, *, approximate: str = "none") -> Array:
    return nn.gelu(gate, approximate=approximate) * x


@operator("HardSigmoid")
@rounded_once
def _hard_sigmoid(x: Array, /, *, alpha: float = 0.2, beta: float = 0.5) -> Array:
    return xe.clip(x * alpha + beta, 0.0, 1.0)


@operator("ThresholdedRelu")
def _thresholded_relu(x: Array, /, *, alpha: float = 1.0) -> Array:
    return where(x > alpha, x, 0)


def _softmax(function: Any, x: Array, /, *, opset: int, axis: int | None = None) -> Array:
    """Before opset 13, all the axes from `axis` on count as one."""
    if opset >= 13:
        result: Array = function(x, axis=-1 if axis is None else axis)
    else:
        result = function(nn.flatten(x, start_axis=1 if axis is None else axis)).reshape(x.shape)
    return result


def _hardmax(x: Array, axis: int = -1) -> Array:
    return cast(positions(x, axis % x.ndim) == x.argmax(axis, keepdims=True), x.dtype)


operator("Hardmax")(functools.partial(_softmax, _hardmax))
operator("Softmax")(functools.partial(_softmax, nn.softmax))
operator("LogSoftmax")(functools.partial(_softmax, nn.log_softmax))


def _extreme(function: Any, end: str) -> Callable[..., Array]:
    """Of no elements, the maximum is the dtype's least value, and the minimum its greatest."""

    def reduce(x: Array, **options: Any) -> Array:
        if x.size:
            return function(x, **options)  # type: ignore[no-any-return]
        sign = 1 if end == "max" else -1
        limit = sign > 0 if x.dtype.kind == "b" else sign * math.inf
        limit = getattr(iinfo(x.dtype), end) if x.dtype.kind in "iu" else limit
        result = cast(statistics.sum(x, **options), x.dtype)
        result[...] = limit
        return result

    return reduce


def _mean(x: Array, **options: Any) -> Array:
    return (statistics.mean if x.dtype.kind == "f" else integers.mean)(x, **options)


def _of_floats(function: Callable[..., Array]) -> Callable[..., Array]:
    """For a result that is seldom whole. An integer's square or sum could overflow."""
    return lambda x, **options: function(cast(x, dtypes.floating(x.dtype)), **options)


_REDUCTIONS: dict[str, Callable[..., Array]] = {
    "Sum": statistics.sum,
    "Prod": statistics.prod,
    "Mean": _mean,
    "Max": _extreme(statistics.max, "min"),
    "Min": _extreme(statistics.min, "max"),
    "L1": lambda x, **options: statistics.sum(abs(x), **options),
    "L2": _of_floats(lambda x, **options: xe.sqrt(statistics.sum(x * x, **options))),
    "SumSquare": lambda x, **options: statistics.sum(x * x, **options),
    "LogSum": _of_floats(lambda x, **options: xe.log(statistics.sum(x, **options))),
    "LogSumExp": _of_floats(special.logsumexp),
}


@rounded_once
def _reduce(
    function: Any,
    x: Array,
    /,
    axes: Any = None,
    *,
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Array:
    axis: Any = tuple(axes) if isinstance(axes, list) else None if axes is None else (axes,)
    if not axis:
        axis = () if noop_with_empty_axes else None
    return cast(function(x, axis=axis, keepdims=bool(keepdims)), x.dtype)


for _name, _function in _REDUCTIONS.items():
    operator(f"Reduce{_name}", 1)(functools.partial(_reduce, _function))


def _position(
    function: Any, x: Array, /, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Array:
    source = manipulation.flip(x, axis=axis) if select_last_index else x
    found: Array = function(source, axis=axis, keepdims=bool(keepdims))
    return x.shape[axis] - 1 - found if select_last_index else found


operator("ArgMax")(functools.partial(_position, searching.argmax))
operator("ArgMin")(functools.partial(_position, searching.argmin))


def _running(
    function: Any, x: Array, axis: Any, /, *, exclusive: int = 0, reverse: int = 0
) -> Array:
    axis = single(axis) % x.ndim
    source = manipulation.flip(x, axis=axis) if reverse else x
    totals: Array = function(source, axis=axis, dtype=x.dtype, include_initial=bool(exclusive))
    totals = totals[(slice(None),) * axis + (slice(x.shape[axis]),)]
    return manipulation.flip(totals, axis=axis) if reverse else totals


operator("CumSum", 1)(functools.partial(_running, statistics.cumulative_sum))
operator("CumProd", 1)(functools.partial(_running, statistics.cumulative_prod))


@operator("TopK", 1, most_outputs=2)
def _top_k(
    x: Array, /, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Array, Array]:
    """Without `sorted` any order will do, and so the sorted one."""
    order = sorting.argsort(x, axis=axis, descending=bool(largest))
    chosen = order[(slice(None),) * (axis % x.ndim) + (slice(single(k)),)]
    return take_along_axis(x, chosen, axis=axis), chosen


@operator("Gemm")
def _gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    /,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Array:
    left, right = a.mT if transA and a.ndim > 1 else a, b.mT if transB else b
    # A product may fit into a half only once it is scaled.
    product = left @ right if alpha == 1 else integers.scaled(widened(left) @ widened(right), alpha)
    if c is not None and beta:
        product = product + integers.scaled(widened(c), beta)
    return cast(product, a.dtype)


@operator("Einsum")
def _einsum(*operands: Array, equation: str) -> Array:
    return cast(einsum(equation.replace(" ", ""), *operands), operands[0].dtype)
