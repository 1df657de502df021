"""Normalisation over the batch, over an example's features, or over groups of its channels."""

import math
from typing import Any

from xtensor._core import dispatch, elementwise, views
from xtensor._core.array import Array
from xtensor._core.composite import composite
from xtensor._core.dtypes import DType, as_dtype, float32
from xtensor._core.elementwise import constant
from xtensor._core.layout import Shape, as_axes, as_axis, as_shape, broadcast_shapes
from xtensor._core.precision import rounded_once, widened
from xtensor._namespace.data_types import finfo
from xtensor._namespace.elementwise import maximum, sqrt
from xtensor.linalg._norms import vector_norm
from xtensor.nn import _checks, _habits
from xtensor.nn._checks import Sizes
from xtensor.nn._habits import explained
from xtensor.nn._module import Module
from xtensor.nn._standardizing import rescaled, standardized
from xtensor.nn.init._initializers import Where, ones, parameter, zeros


def _check_shapes(name: str, x: Array, shape: Shape, **arrays: Array | None) -> None:
    for what, each in arrays.items():
        if each is not None and each.shape != shape:
            raise ValueError(
                f"{name}: input of shape {x.shape} needs a {what} of shape {shape}, "
                f"not {each.shape}; check the number of features and the axis that they are on"
                + _habits.if_channels_first(x.shape, each.size)
            )


def _along(x: Array, axis: int, *arrays: Array | None) -> list[Any]:
    """Arrays with one value for each channel, shaped to broadcast against `x`."""
    shape = (x.shape[axis],) + (1,) * (x.ndim - 1 - axis)
    return [None if each is None else views.reshape(each, shape) for each in arrays]


@composite("batch_norm_given", fuses=False)
def _batch_norm_given(
    x: Array,
    mean: Array,
    var: Array,
    weight: Array | None,
    bias: Array | None,
    *,
    eps: float,
    axis: int,
) -> Array:
    """`batch_norm` with known statistics, which writes no state."""
    scale = (1 if weight is None else weight) / sqrt(widened(var) + eps)
    return rescaled(x, *_along(x, axis, mean, None, scale, bias))


def batch_norm(
    x: Array,
    running_mean: Array | None,
    running_var: Array | None,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    axis: int = -1,
) -> Array:
    """(x - mean) / sqrt(var + eps) * weight + bias, for each channel along `axis`.

    In `training`, mean and var are the batch's, and the running ones move the share `momentum`
    towards them in place. Otherwise the running ones are used, or the batch's if they are None.
    """
    name = "batch_norm"
    x = _checks.alike(name, x, weight, bias, running_mean, running_var, mixes=True)
    axis = as_axis(name, axis, x.ndim)
    running = {"running_mean": running_mean, "running_var": running_var}
    _check_shapes(name, x, (x.shape[axis],), weight=weight, bias=bias, **running)
    if (running_mean is None) != (running_var is None):
        raise ValueError(f"{name}: give both running_mean and running_var, or neither")
    if not training and running_mean is not None and running_var is not None:
        return _batch_norm_given(x, running_mean, running_var, weight, bias, eps=eps, axis=axis)
    others = tuple(each for each in range(x.ndim) if each != axis)
    terms = x.size // max(x.shape[axis], 1)
    if terms < 2:
        raise ValueError(
            f"{name}: input of shape {x.shape} has too few values per channel for a variance; "
            "use a larger batch, or call model.eval()"
        )
    weight, bias = _along(x, axis, weight, bias)
    y, *statistics = standardized(x, weight, bias, others, eps)
    if running_mean is not None and running_var is not None:
        squares, mean = (views.flatten(constant(each)) for each in statistics)
        for average, value in ((running_mean, mean), (running_var, squares / (terms - 1))):
            elementwise.write(average, widened(average) * (1 - momentum) + value * momentum)
    return y


def _last_axes(name: str, x: Array, count: int, **arrays: Array | None) -> Shape:
    if not 1 <= count <= x.ndim:
        raise ValueError(f"{name}: shape {x.shape} has no {count} last axes to normalise")
    _check_shapes(name, x, x.shape[-count:], **arrays)
    return tuple(range(x.ndim - count, x.ndim))


@composite("layer_norm", fuses=False)
def layer_norm(
    x: Array,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    num_axes: int = 1,
    eps: float = 1e-5,
) -> Array:
    """(x - mean) / sqrt(var + eps) * weight + bias, over the last `num_axes` axes."""
    x = _checks.alike("layer_norm", x, weight, bias, mixes=True)
    axes = _last_axes("layer_norm", x, num_axes, weight=weight, bias=bias)
    return standardized(x, weight, bias, axes, eps)[0]


@composite("rms_norm", fuses=False)
def rms_norm(x: Array, weight: Array | None = None, *, eps: float | None = None) -> Array:
    """x / sqrt(mean(x²) + eps) * weight over the last axis.

    Unless given, eps is that of the dtype, or of float32 for a half.
    """
    x = _checks.alike("rms_norm", x, weight, mixes=True)
    axes = _last_axes("rms_norm", x, 1, weight=weight)
    floor = finfo(x.dtype._wide).eps if eps is None else eps
    return standardized(x, weight, None, axes, floor, centers=False)[0]


@composite("group_norm", fuses=False)
def group_norm(
    x: Array,
    num_groups: int,
    weight: Array | None = None,
    bias: Array | None = None,
    *,
    eps: float = 1e-5,
) -> Array:
    """Standardise each example of x (N, ..., channels) within groups of neighbouring channels."""
    name = "group_norm"
    x = _checks.alike(name, x, weight, bias, mixes=True)
    groups = _checks.size(name, "num_groups", num_groups)
    if x.ndim < 2 or x.shape[-1] % groups:
        raise ValueError(
            f"{name}: {x.shape} is not (N, ..., channels) in {groups} equal groups; "
            f"{_habits.CHANNELS_LAST}"
        )
    _check_shapes(name, x, x.shape[-1:], weight=weight, bias=bias)
    grouped = views.reshape(x, (*x.shape[:-1], groups, x.shape[-1] // groups))
    axes = (*range(1, x.ndim - 1), x.ndim)
    weight, bias = (
        w if w is None else views.reshape(w, grouped.shape[-2:]) for w in (weight, bias)
    )
    return views.reshape(standardized(grouped, weight, bias, axes, eps)[0], x.shape)


@explained
@rounded_once
def normalize(x: Array, *, p: float = 2.0, axis: Sizes = -1, eps: float = 1e-12) -> Array:
    """x / max(norm, eps), for the `p`-norm along `axis`."""
    x = _checks.real("normalize", x)
    axes = as_axes("normalize", axis, x.ndim)
    return x / maximum(vector_norm(x, axis=axes, keepdims=True, ord=p), eps)


@explained
@rounded_once
def cosine_similarity(x1: Array, x2: Array, *, axis: int = -1, eps: float = 1e-8) -> Array:
    """The cosine of the angle between vectors along `axis`. The arrays broadcast.

    A length below `eps` counts as `eps`, so a vector of zeros gives 0.
    """
    name = "cosine_similarity"
    pair = _checks.real(name, x1), _checks.real(name, x2)
    dispatch.common_device(name, *pair)
    shape = broadcast_shapes(name, pair[0].shape, pair[1].shape)
    axis = as_axis(name, axis, len(shape)) - len(shape)
    # Each is scaled before it is repeated, unless that makes its vectors longer.
    line = (shape[axis],) + (1,) * (-axis - 1)
    a, b = (views.broadcast(x, broadcast_shapes(name, x.shape, line)) for x in pair)
    return (normalize(a, axis=axis, eps=eps) * normalize(b, axis=axis, eps=eps)).sum(axis)


def _check_features(layer: Module, x: Array, found: Shape, wanted: Shape) -> None:
    if found != wanted:
        raise ValueError(
            f"{type(layer).__name__}: made for features of shape {wanted}, but input of shape "
            f"{x.shape} has {found}{_habits.if_channels_first(x.shape, math.prod(wanted))}"
        )


class BatchNorm(Module):
    """`batch_norm` for input of any rank, with its channels along `axis`."""

    _never_half = ("running_mean", "running_var")  # their small steps would be rounded away

    def __init__(
        self,
        num_features: int,
        *,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        axis: int = -1,
        dtype: DType = float32,
        device: Where = None,
    ) -> None:
        super().__init__()
        self.num_features = _checks.size("BatchNorm", "num_features", num_features)
        self.eps, self.momentum = eps, _checks.fraction("BatchNorm", "momentum", momentum)
        self.axis = axis
        shape, tracks = (self.num_features,), track_running_stats
        self.weight = parameter(ones, shape, dtype, device) if affine else None
        self.bias = parameter(zeros, shape, dtype, device) if affine else None
        wide = as_dtype(dtype)._wide
        self.running_mean = zeros(shape, dtype=wide, device=device) if tracks else None
        self.running_var = ones(shape, dtype=wide, device=device) if tracks else None

    def __call__(self, x: Array) -> Array:
        channels = x.shape[as_axis("BatchNorm", self.axis, x.ndim)]
        _check_features(self, x, (channels,), (self.num_features,))
        return batch_norm(
            x,
            self.running_mean,
            self.running_var,
            self.weight,
            self.bias,
            training=self.training,
            momentum=self.momentum,
            eps=self.eps,
            axis=self.axis,
        )


class LayerNorm(Module):
    """`layer_norm` over last axes of the sizes `normalized_shape`."""

    def __init__(
        self,
        normalized_shape: Sizes,
        *,
        eps: float = 1e-5,
        elementwise_affine: bool = True,
        bias: bool = True,
        dtype: DType = float32,
        device: Where = None,
    ) -> None:
        super().__init__()
        self.normalized_shape = shape = as_shape("LayerNorm", normalized_shape)
        self.eps = eps
        self.weight = parameter(ones, shape, dtype, device) if elementwise_affine else None
        self.bias = parameter(zeros, shape, dtype, device) if elementwise_affine and bias else None

    def __call__(self, x: Array) -> Array:
        count = len(self.normalized_shape)
        _check_features(self, x, x.shape[-count:], self.normalized_shape)
        return layer_norm(x, self.weight, self.bias, num_axes=count, eps=self.eps)


class RMSNorm(Module):
    """`rms_norm` with a `weight` (num_features,)."""

    def __init__(
        self,
        num_features: int,
        *,
        eps: float | None = None,
        dtype: DType = float32,
        device: Where = None,
    ) -> None:
        super().__init__()
        self.num_features = _checks.size("RMSNorm", "num_features", num_features)
        self.eps = eps
        self.weight = parameter(ones, (self.num_features,), dtype, device)

    def __call__(self, x: Array) -> Array:
        return rms_norm(x, self.weight, eps=self.eps)


class GroupNorm(Module):
    """`group_norm` with a `weight` and a `bias` (num_channels,)."""

    def __init__(
        self,
        num_groups: int,
        num_channels: int,
        *,
        eps: float = 1e-5,
        affine: bool = True,
        dtype: DType = float32,
        device: Where = None,
    ) -> None:
        super().__init__()
        self.num_groups = _checks.size("GroupNorm", "num_groups", num_groups)
        self.num_channels = _checks.size("GroupNorm", "num_channels", num_channels)
        if num_channels % num_groups:
            raise ValueError(f"GroupNorm: {num_groups} groups must divide {num_channels} channels")
        self.eps = eps
        self.weight = parameter(ones, (self.num_channels,), dtype, device) if affine else None
        self.bias = parameter(zeros, (self.num_channels,), dtype, device) if affine else None

    def __call__(self, x: Array) -> Array:
        _check_features(self, x, x.shape[-1:], (self.num_channels,))
        return group_norm(x, self.num_groups, self.weight, self.bias, eps=self.eps)
