"""ONNX's convolutions, pooling, norms and losses. Channels come second."""

import functools
import math
from typing import Any

from xtensor import nn
from xtensor._core import dtypes, views
from xtensor._core.array import Array
from xtensor._core.elementwise import cast, fill, where
from xtensor._core.layout import Shape
from xtensor._core.precision import rounded_once, widened
from xtensor._extras import pad
from xtensor._namespace import manipulation
from xtensor._namespace.elementwise import sqrt
from xtensor._namespace.indexing import take_along_axis
from xtensor.onnx._reading.operators import operator
from xtensor.onnx._reading.values import in_range

Pairs = list[tuple[int, int]]
_AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
CONVOLUTION: dict[str, Any] = {"auto_pad": _AUTO_PADS, "kernel_shape": lambda taps: len(taps) <= 2}
_STASH_TYPES = (1, 11)  # the least precision to compute in: float32 or float64


def _split_padding(total: int, auto_pad: str) -> tuple[int, int]:
    """The odd cell goes at the end for SAME_UPPER, and otherwise at the start."""
    small = total // 2
    return (small, total - small) if auto_pad == "SAME_UPPER" else (total - small, small)


def _spans(taps: Any, dilations: list[int]) -> list[int]:
    return [(n - 1) * gap + 1 for n, gap in zip(taps, dilations, strict=True)]


def _borders(sizes: Shape, spans: list[int], strides: list[int], pads: Any, auto_pad: str) -> Pairs:
    if auto_pad.startswith("SAME"):
        axes = zip(sizes, spans, strides, strict=True)
        totals = (max((n - 1) // step * step + span - n, 0) for n, span, step in axes)
        return [_split_padding(total, auto_pad) for total in totals]
    pads = pads or [0] * (2 * len(sizes))
    return list(zip(pads[: len(sizes)], pads[len(sizes) :], strict=True))


def per_channel(values: Array, x: Array) -> Array:
    """A value for each channel, shaped to broadcast to `x`."""
    return values.reshape((-1,) + (1,) * (x.ndim - 2))


def _convolved(function: Any, x: Array, w: Array, bias: Array | None, **options: Any) -> Array:
    """`function` on images with the channels last; a sequence is an image of one row."""
    if x.ndim not in (3, 4):
        raise ValueError(f"only 1-D and 2-D convolutions are supported, not input {x.shape}")
    images = views.move_axis(x, 1, -1)
    if x.ndim == 3:
        images, w = images[:, None], w[None]
        for name, neutral in (("stride", 1), ("dilation", 1), ("padding", (0, 0))):
            options[name] = (neutral, *options[name])
    y: Array = function(images, w, **options)
    y = y[:, 0] if x.ndim == 3 else y
    return views.move_axis(y if bias is None else y + bias, -1, 1)


@operator("Conv", **CONVOLUTION)
def conv(
    x: Array,
    w: Array,
    bias: Array | None = None,
    /,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Array:
    """The convolution of (batch, channels, ...) with (filters, channels of a group, ...)."""
    ones = [1] * (x.ndim - 2)
    strides, dilations = strides or ones, dilations or ones
    padding = _borders(x.shape[2:], _spans(w.shape[2:], dilations), strides, pads, auto_pad)
    filters = views.permute(w, (*range(2, w.ndim), 1, 0))
    options = {"stride": strides, "dilation": dilations, "padding": padding, "groups": group}
    return _convolved(nn.conv2d, x, filters, bias, **options)


@operator("ConvTranspose", **CONVOLUTION)
def _conv_transpose(
    x: Array,
    w: Array,
    bias: Array | None = None,
    /,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    output_padding: Any = None,
    output_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Array:
    """The uncropped result, then cut or extended with zeros."""
    count = x.ndim - 2
    strides, dilations = strides or [1] * count, dilations or [1] * count
    filters = views.permute(w, (*range(2, w.ndim), 0, 1))
    options = {"stride": strides, "dilation": dilations, "padding": [(0, 0)] * count}
    y = _convolved(nn.conv_transpose2d, x, filters, None, groups=group, **options)
    lengths = [n + k for n, k in zip(y.shape[2:], output_padding or [0] * count, strict=True)]
    crops = _borders(y.shape[2:], [], [], pads, "NOTSET")
    if output_shape or auto_pad.startswith("SAME"):
        same = [n * step for n, step in zip(x.shape[2:], strides, strict=True)]
        totals = [n - k for n, k in zip(lengths, (output_shape or same)[-count:], strict=True)]
        crops = [_split_padding(n, auto_pad) if n > 0 else (0, n) for n in totals]
    ends = [n - after for n, (_, after) in zip(lengths, crops, strict=True)]
    missing = [(0, max(end - n, 0)) for end, n in zip(ends, y.shape[2:], strict=True)]
    y = _padded(y, missing, 0)[
        (..., *(slice(before, end) for (before, _), end in zip(crops, ends, strict=True)))
    ]
    return y if bias is None else y + per_channel(bias, y)


def _padded(x: Array, borders: Pairs, value: float) -> Array:
    return (
        pad(x, [(0, 0), (0, 0), *borders], constant_values=value) if any(map(any, borders)) else x
    )


@rounded_once
def _pool(
    kind: str,
    x: Array,
    /,
    *,
    kernel_shape: list[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Any = None,
    p: int = 2,
    pads: Any = None,
    storage_order: int = 0,
    strides: Any = None,
) -> Array:
    """`storage_order` concerns the indices alone, an output that is not supported."""
    ones, sizes = [1] * len(kernel_shape), x.shape[2:]
    strides, dilations = strides or ones, dilations or ones
    spans = _spans(kernel_shape, dilations)
    borders = _borders(sizes, spans, strides, pads, auto_pad)
    counts, overhang = [], []
    for n, span, step, (before, after) in zip(sizes, spans, strides, borders, strict=True):
        room = n + before + after - span
        count = (room + step - 1 if ceil_mode else room) // step + 1
        count -= bool(ceil_mode) and (count - 1) * step >= n + before  # it would start outside
        if count < 1:
            raise ValueError(f"a window that spans {spans} does not fit input of shape {x.shape}")
        counts.append(count)
        overhang.append((0, max((count - 1) * step - room, 0)))
    whole = [(b, a + more) for (b, a), (_, more) in zip(borders, overhang, strict=True)]
    taps = tuple(range(x.ndim, x.ndim + len(sizes)))

    def windows(y: Array) -> Array:
        steps = [
            s * k for ks in (strides, dilations) for s, k in zip(y._strides[2:], ks, strict=True)
        ]
        return y._view((*y.shape[:2], *counts, *kernel_shape), (*y._strides[:2], *steps))

    if kind == "Max":
        lowest = -math.inf if x.dtype.kind == "f" else dtypes.INTEGER_RANGE[x.dtype][0]
        return windows(_padded(x, whole, lowest)).max(taps)
    if kind == "Lp":
        return windows(_padded(abs(x) ** p, whole, 0)).sum(taps) ** (1 / p)
    if not any(map(any, whole)):
        return windows(x).mean(taps)
    inside = _padded(fill((1, 1, *sizes), 1.0, x.dtype, x.device), borders, count_include_pad)
    return windows(_padded(x, whole, 0)).sum(taps) / windows(_padded(inside, overhang, 0)).sum(taps)


for _kind in ("Max", "Average", "Lp"):
    operator(f"{_kind}Pool", auto_pad=_AUTO_PADS)(functools.partial(_pool, _kind))
operator("GlobalMaxPool")(lambda x, /: x.max(tuple(range(2, x.ndim)), keepdims=True))
operator("GlobalAveragePool")(lambda x, /: x.mean(tuple(range(2, x.ndim)), keepdims=True))


@operator("GlobalLpPool")
def _global_lp_pool(x: Array, /, *, p: int = 2) -> Array:
    return _pool("Lp", x, kernel_shape=list(x.shape[2:]), p=p)


@operator("BatchNormalization", training_mode=(0,), spatial=(1,))
def _batch_norm(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    var: Array,
    /,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
    spatial: int = 1,
) -> Array:
    """`momentum` concerns training alone."""
    arrays = (cast(each, x.dtype._wide) for each in (mean, var, scale, bias))
    return nn.batch_norm(x, *arrays, eps=epsilon, axis=min(x.ndim - 1, 1))


def _stashed(x: Array, stash_type: int) -> Array:
    return cast(x, dtypes.float64) if stash_type == 11 else widened(x)


@operator("LayerNormalization", most_outputs=3, stash_type=_STASH_TYPES)
def _layer_norm(
    x: Array,
    scale: Array,
    bias: Array | None = None,
    /,
    *,
    outputs: int,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Array, ...]:
    wide, axes = _stashed(x, stash_type), tuple(range(axis % x.ndim, x.ndim))
    y = cast(nn.layer_norm(wide, num_axes=len(axes), eps=epsilon), x.dtype) * scale
    y = y if bias is None else y + bias
    if outputs == 1:
        return (y,)
    mean = wide.mean(axes, keepdims=True)
    return y, mean, 1 / sqrt(((wide - mean) ** 2).mean(axes, keepdims=True) + epsilon)


@operator("RMSNormalization", stash_type=_STASH_TYPES)
def _rms_norm(
    x: Array, scale: Array, /, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Array:
    rows = nn.flatten(_stashed(x, stash_type), start_axis=axis)
    return cast(nn.rms_norm(rows, eps=epsilon), x.dtype).reshape(x.shape) * scale


@operator("GroupNormalization", stash_type=_STASH_TYPES)
def _group_norm(
    x: Array,
    scale: Array,
    bias: Array,
    /,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Array:
    """Before opset 21, the scale and the bias have one value for each group."""
    groups = _stashed(x, stash_type).reshape(
        (len(x), num_groups, math.prod(x.shape[1:]) // num_groups)
    )
    y = cast(nn.layer_norm(groups, eps=epsilon), x.dtype).reshape(x.shape)
    if len(scale) != x.shape[1]:
        scale, bias = (manipulation.repeat(v, x.shape[1] // num_groups) for v in (scale, bias))
    return y * per_channel(scale, x) + per_channel(bias, x)


@operator("InstanceNormalization")
@rounded_once
def _instance_norm(x: Array, scale: Array, bias: Array, /, *, epsilon: float = 1e-5) -> Array:
    return _group_norm(x, scale, bias, num_groups=x.shape[1], epsilon=epsilon)


@operator("LpNormalization", p=(1, 2))
@rounded_once
def _lp_norm(x: Array, /, *, axis: int = -1, p: int = 2) -> Array:
    norm = abs(x).sum(axis, keepdims=True) if p == 1 else sqrt((x * x).sum(axis, keepdims=True))
    return x / where(norm == 0, 1, norm)


@operator("MeanVarianceNormalization")
@rounded_once
def _standardized(x: Array, /, *, axes: Any = (0, 2, 3), epsilon: float = 1e-9) -> Array:
    axes = tuple(axes) or None
    return (x - x.mean(axes, keepdims=True)) / (x.std(axes, keepdims=True) + epsilon)


@operator("LRN")
@rounded_once
def _local_response_norm(
    x: Array, /, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Array:
    squares = pad(x * x, [(0, 0), ((size - 1) // 2, size // 2)] + [(0, 0)] * (x.ndim - 2))
    total = sum((squares[:, n : n + x.shape[1]] for n in range(1, size)), squares[:, : x.shape[1]])
    return x / (total * (alpha / size) + bias) ** beta


@operator("Dropout", 1, 2, most_outputs=2)
def _dropout(
    x: Array, /, ratio: Any = 0.5, training_mode: Any = False, *, outputs: int, seed: int = 0
) -> tuple[Array, ...]:
    if training_mode and ratio != 0:
        raise ValueError(
            "dropout in training mode is not supported; export the model for inference"
        )
    return (x,) if outputs == 1 else (x, fill(x.shape, True, dtypes.bool, x.device))


_LOSS_REDUCTIONS = ("none", "sum", "mean")


@operator("NegativeLogLikelihoodLoss", reduction=_LOSS_REDUCTIONS)
@rounded_once
def _negative_log_likelihood(
    x: Array,
    labels: Array,
    weights: Array | None = None,
    /,
    *,
    label: str,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Array:
    """The mean divides by the total weight of the labels that are not ignored."""
    counts = fill(labels.shape, True, dtypes.bool, x.device)
    counts = counts if ignore_index is None else labels != ignore_index
    classes = in_range(where(counts, labels, 0), x.shape[1], label, wraps=False)
    shares = where(counts, 1.0 if weights is None else weights[classes], 0.0)
    shares = cast(shares, x.dtype)
    losses = where(counts, -take_along_axis(x, classes[:, None], axis=1)[:, 0], 0) * shares
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.sum() / shares.sum()


@operator("SoftmaxCrossEntropyLoss", most_outputs=2, reduction=_LOSS_REDUCTIONS)
@rounded_once
def _softmax_cross_entropy(
    logits: Array,
    labels: Array,
    weights: Array | None = None,
    /,
    *,
    label: str,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> tuple[Array, Array]:
    logs = nn.log_softmax(logits, axis=1)
    loss = _negative_log_likelihood(
        logs, labels, weights, label=label, ignore_index=ignore_index, reduction=reduction
    )
    return loss, logs
