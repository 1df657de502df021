"""Sums of exponentials, taken without overflow."""

import math
from typing import Any

from xtensor._core import elementwise, elementwise_ops as ops
from xtensor._core.array import Array
from xtensor._core.layout import Shape, as_axes, reduced_shape
from xtensor._core.precision import rounded_once
from xtensor._namespace import checks, statistics
from xtensor._namespace.checks import Axes
from xtensor._namespace.elementwise import exp, expm1, isfinite, log, log1p, sign
from xtensor._namespace.manipulation import broadcast_arrays


def _peak(x: Array, axes: Shape) -> Array:
    """The largest real part, as a constant: subtracting it changes neither result nor gradient."""
    if not x.size:
        return elementwise.fill(reduced_shape(x.shape, axes, True), 0, x.real.dtype, x.device)
    return statistics.max(elementwise.constant(x).real, axis=axes, keepdims=True)


def _log_total(shifted: Array, axes: Shape) -> Array:
    """`log(sum(exp(shifted)))`. The peak's 1 is kept apart, or it would swallow tiny terms."""
    is_peak = shifted == 0
    terms = elementwise.where(is_peak, expm1(shifted), exp(shifted))
    ties = statistics.sum(is_peak, axis=axes, dtype=shifted.dtype, keepdims=True) - 1
    return log1p(statistics.sum(terms, axis=axes, keepdims=True) + ties)


@rounded_once
def logsumexp(
    a: Array,
    /,
    axis: Axes = None,
    *,
    b: Array | float | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Any:
    """`log(sum(b * exp(a)))` along `axis`; -inf for no terms, and NaN for a negative sum.

    With `return_sign` the result is a pair: the logarithm of the sum's size, and its sign.
    """
    if b is None:
        a = counted = checks.floating("logsumexp", a)
    else:
        a, b = broadcast_arrays(*checks.promoted("logsumexp", checks.floating("logsumexp", a), b))
        counted = elementwise.where(b == 0, -math.inf, a)
    axes = as_axes("logsumexp", axis, a.ndim)
    peak = _peak(counted, axes)
    peak = elementwise.where(isfinite(peak), peak, 0)
    if b is None and a.dtype.kind == "f" and not return_sign:
        result = _log_total(a - peak, axes) + peak
        return result.reshape(reduced_shape(a.shape, axes, keepdims))
    terms = exp(a - peak) if b is None else elementwise.binary(ops.CHAIN, b, exp(a - peak))
    total = statistics.sum(terms, axis=axes, keepdims=keepdims)
    peak = peak.reshape(total.shape)
    return (log(abs(total)) + peak, sign(total)) if return_sign else log(total) + peak


@rounded_once
def softmax(x: Array, /, axis: Axes = None) -> Array:
    """`exp(x) / sum(exp(x))` along `axis`, which is all of them unless given."""
    x = checks.floating("softmax", x)
    axes = as_axes("softmax", axis, x.ndim)
    weights = exp(x - _peak(x, axes))
    return weights / statistics.sum(weights, axis=axes, keepdims=True)


@rounded_once
def log_softmax(x: Array, /, axis: Axes = None) -> Array:
    """`log(softmax(x))` along `axis`, accurate for the smallest and the largest weights."""
    x = checks.floating("log_softmax", x)
    axes = as_axes("log_softmax", axis, x.ndim)
    peak = _peak(x, axes)
    shifted = x - elementwise.where(isfinite(peak), peak, 0)
    return shifted - _log_total(shifted, axes)
