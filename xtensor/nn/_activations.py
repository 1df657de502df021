"""Activation functions and their layers."""

import math

from xtensor._core import dispatch, elementwise, elementwise_ops as ops
from xtensor._core.array import Array
from xtensor._core.composite import composite
from xtensor._core.elementwise import constant, unary, where
from xtensor._core.layout import Shape, as_axes
from xtensor._core.precision import rounded_once
from xtensor._namespace import checks
from xtensor._namespace.moments import is_at_hand, total
from xtensor.autograd import stop_gradient
from xtensor.nn import _checks
from xtensor.nn._habits import explained
from xtensor.nn._module import Module
from xtensor.special import ndtr


@composite("relu", is_idempotent=True)
def relu(x: Array) -> Array:
    """max(x, 0), with gradient 0 at 0."""
    x = checks.ordered("relu", x)
    return where(x <= 0, 0, x)


@composite("relu6", is_idempotent=True)
def relu6(x: Array) -> Array:
    """x limited to [0, 6], with gradient 0 at both corners."""
    x = checks.ordered("relu6", x)
    return where(x >= 6, 6, relu(x))


@composite("leaky_relu")
def leaky_relu(x: Array, *, negative_slope: float = 0.01) -> Array:
    """x where it is positive, else negative_slope * x."""
    x = _checks.real("leaky_relu", x)
    return where(x > 0, x, x * negative_slope)


@composite("elu")
@rounded_once
def elu(x: Array, *, alpha: float = 1.0) -> Array:
    """x where it is positive, else alpha * (exp(x) - 1)."""
    x = _checks.real("elu", x)
    positive = x > 0
    return where(positive, x, unary(ops.EXPM1, where(positive, 0, x)) * alpha)


def sigmoid(x: Array) -> Array:
    """1 / (1 + exp(-x)), accurate in both tails."""
    return unary(ops.SIGMOID, _checks.real("sigmoid", x))


@composite("softplus", fuses=False)
def softplus(x: Array) -> Array:
    """log(1 + exp(x)), accurate in both tails."""
    return elementwise.binary(ops.LOGADDEXP, _checks.real("softplus", x), 0.0)


def log_sigmoid(x: Array) -> Array:
    """log(sigmoid(x)), accurate in both tails."""
    return -softplus(-_checks.real("log_sigmoid", x))


@composite("silu")
@rounded_once
def silu(x: Array) -> Array:
    """x * sigmoid(x), also called swish."""
    x = _checks.real("silu", x)
    return x * sigmoid(x)


@composite("gelu")
@rounded_once
def gelu(x: Array, *, approximate: str = "none") -> Array:
    """x times the standard Gaussian's distribution function at x.

    With approximate="tanh": x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x³))).
    """
    _checks.choice("gelu", "approximate", approximate, "none", "tanh")
    x = _checks.real("gelu", x)
    if approximate == "none":
        return x * ndtr(x)
    # (1 + tanh(u)) / 2 is sigmoid(2 u), which doesn't cancel for negative x.
    return x * sigmoid((x + x**3 * 0.044715) * math.sqrt(8 / math.pi))


def shifted(x: Array, axes: Shape) -> Array:
    """`x` less its maximum along `axes`, which changes no softmax and keeps exp in range."""
    return x - stop_gradient(x.max(axes, keepdims=True)) if x.size else x


@explained
@composite("softmax")
@rounded_once
def softmax(x: Array, *, axis: int = -1) -> Array:
    """exp(x) / sum(exp(x)) along `axis`."""
    x = _checks.real("softmax", x)
    axes = as_axes("softmax", axis, x.ndim)
    powers = unary(ops.EXP, shifted(x, axes))
    return powers / powers.sum(axes, keepdims=True)


@explained
@composite("log_softmax")
@rounded_once
def log_softmax(x: Array, *, axis: int = -1) -> Array:
    """x - log(sum(exp(x))) along `axis`."""
    x = _checks.real("log_softmax", x)
    axes = as_axes("log_softmax", axis, x.ndim)
    x = shifted(x, axes)
    if not is_at_hand(x):
        others, peaks = _sums_of_powers(x, axes)
    else:
        powers = unary(ops.EXP, x)
        whole = total(powers, axes)
        if (dispatch.read(whole) >= 2).all():  # then the peak's 1 has swallowed no digits
            return x - unary(ops.LOG, whole)
        others, peaks = _apart(powers, axes)
    return x - unary(ops.LOG1P, others + (peaks - 1))


def _apart(powers: Array, axes: Shape) -> tuple[Array, Array]:
    """The sum of the powers below 1, and how many are 1. The first has the gradient of all."""
    peaks = where(powers < 1, 0, constant(powers))
    return total(powers - peaks, axes), total(peaks, axes)


@composite("sums of powers")
def _sums_of_powers(x: Array, axes: Shape) -> tuple[Array, Array]:
    return _apart(unary(ops.EXP, x), axes)


class ReLU(Module):
    """`relu` as a layer."""

    def __call__(self, x: Array) -> Array:
        return relu(x)


class ReLU6(Module):
    """`relu6` as a layer."""

    def __call__(self, x: Array) -> Array:
        return relu6(x)


class LeakyReLU(Module):
    """`leaky_relu` as a layer."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        super().__init__()
        self.negative_slope = negative_slope

    def __call__(self, x: Array) -> Array:
        return leaky_relu(x, negative_slope=self.negative_slope)


class ELU(Module):
    """`elu` as a layer."""

    def __init__(self, alpha: float = 1.0) -> None:
        super().__init__()
        self.alpha = alpha

    def __call__(self, x: Array) -> Array:
        return elu(x, alpha=self.alpha)


class Sigmoid(Module):
    """`sigmoid` as a layer."""

    def __call__(self, x: Array) -> Array:
        return sigmoid(x)


class Tanh(Module):
    """`xt.tanh` as a layer."""

    def __call__(self, x: Array) -> Array:
        return unary(ops.TANH, x)


class Softplus(Module):
    """`softplus` as a layer."""

    def __call__(self, x: Array) -> Array:
        return softplus(x)


class SiLU(Module):
    """`silu` as a layer."""

    def __call__(self, x: Array) -> Array:
        return silu(x)


class GELU(Module):
    """`gelu` as a layer."""

    def __init__(self, approximate: str = "none") -> None:
        super().__init__()
        _checks.choice("GELU", "approximate", approximate, "none", "tanh")
        self.approximate = approximate

    def __call__(self, x: Array) -> Array:
        return gelu(x, approximate=self.approximate)


class Softmax(Module):
    """`softmax` as a layer."""

    def __init__(self, axis: int = -1) -> None:
        super().__init__()
        self.axis = axis

    def __call__(self, x: Array) -> Array:
        return softmax(x, axis=self.axis)


class LogSoftmax(Module):
    """`log_softmax` as a layer."""

    def __init__(self, axis: int = -1) -> None:
        super().__init__()
        self.axis = axis

    def __call__(self, x: Array) -> Array:
        return log_softmax(x, axis=self.axis)
