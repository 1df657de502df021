"""Convolutions and transposed convolutions."""

import math
from typing import Any

from xtensor._core import dispatch, views
from xtensor._core.array import Array
from xtensor._core.dtypes import DType, float32
from xtensor._core.layout import Shape
from xtensor._core.precision import autocasted
from xtensor._core.primitives import CONV, CONV_IMAGE_GRAD, Convolution
from xtensor.nn import _checks, _habits, _windows
from xtensor.nn._checks import Sizes
from xtensor.nn._habits import explained
from xtensor.nn._linear import bias_add
from xtensor.nn._module import Module
from xtensor.nn._windows import Padding
from xtensor.nn.init._initializers import Initializer, Where, by_fan, parameter


@explained
def conv2d(
    x: Array,
    w: Array,
    *,
    stride: Sizes = 1,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str = "NHWC",
) -> Array:
    """Cross-correlate images x (N, H, W, in) with filters w (height, width, in / groups, out).

    `padding` is "valid" (none), "same" (the output is ceil(n / stride), and an odd cell goes at
    the end), a number, (rows, columns) or ((top, bottom), (left, right)).
    """
    name = "conv2d"
    images = _windows.channels_last(name, _checks.alike(name, x, w), data_format)
    groups = _checks.size(name, "groups", groups)
    fits = w.ndim == 4 and images.shape[3] == w.shape[2] * groups and w.shape[3] % groups == 0
    if not fits or 0 in w.shape[:2]:
        raise ValueError(
            f"{name}: {data_format} images {x.shape} and filters {w.shape} do not fit with "
            f"groups={groups}; filters are (height, width, in / groups, out); groups divides out"
            + _layout_hint(x, w, groups, data_format)
        )
    steps = _checks.sizes(name, "stride", stride, 2)
    gaps = _checks.sizes(name, "dilation", dilation, 2)
    window = _windows.reach(w.shape[:2], gaps)
    before, after = _windows.borders(name, padding, images.shape[1:3], window, steps)
    geometry = Convolution(images.shape, w.shape, steps, gaps, before, after, groups)
    return _windows.in_format(
        dispatch.apply(CONV, *autocasted(images, w), geometry=geometry), data_format
    )


@explained
def conv_transpose2d(
    x: Array,
    w: Array,
    *,
    stride: Sizes = 1,
    padding: Padding = "valid",
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    data_format: str = "NHWC",
) -> Array:
    """The transpose of `conv2d`, for x (N, H, W, in) and w (height, width, in, out / groups).

    An axis of n cells becomes (n - 1) * stride + the filter's span - padding + `output_padding`
    cells long; with "same", n * stride.
    """
    name = "conv_transpose2d"
    images = _windows.channels_last(name, _checks.alike(name, x, w), data_format)
    groups = _checks.size(name, "groups", groups)
    if w.ndim != 4 or images.shape[3] != w.shape[2] or w.shape[2] % groups or 0 in w.shape[:2]:
        raise ValueError(
            f"{name}: {data_format} images {x.shape} and filters {w.shape} do not fit with "
            f"groups={groups}; filters are (height, width, in, out / groups); groups divides in"
            + _layout_hint(x, w, 1, data_format)
        )
    steps = _checks.sizes(name, "stride", stride, 2)
    gaps = _checks.sizes(name, "dilation", dilation, 2)
    extras = _checks.sizes(name, "output_padding", output_padding, 2, least=0)
    pairs = _windows.as_padding(name, padding, 2)
    if any(extra >= max(s, g) for extra, s, g in zip(extras, steps, gaps, strict=True)) or (
        pairs == "same" and any(extras)
    ):
        raise ValueError(
            f"{name}: output_padding {extras} must be less than the stride or the dilation, "
            "and 0 with padding='same'"
        )
    window, given = _windows.reach(w.shape[:2], gaps), images.shape[1:3]
    if pairs == "same":
        sizes = [n * step for n, step in zip(given, steps, strict=True)]
    else:
        cropped = (0, 0) if isinstance(pairs, str) else tuple(map(sum, pairs))
        axes = zip(given, steps, window, cropped, extras, strict=True)
        sizes = [(n - 1) * step + span - cut + extra for n, step, span, cut, extra in axes]
    if min(*sizes, *given) < 1:
        raise ValueError(f"{name}: padding {padding!r} leaves nothing of images {x.shape}")
    before, after = _windows.borders(name, padding, tuple(sizes), window, steps)
    filters = w.mT  # those of the convolution that this is the transpose of
    shape = (images.shape[0], *sizes, w.shape[3] * groups)
    geometry = Convolution(shape, filters.shape, steps, gaps, before, after, groups)
    if geometry.output != images.shape:  # output_padding made room for a further window
        images = _windows.padded(images, (0, 0), _shortfall(images, geometry.output), 0.0)
    result = dispatch.apply(CONV_IMAGE_GRAD, *autocasted(images, filters), geometry=geometry)
    return _windows.in_format(result, data_format)


def _layout_hint(x: Array, w: Array, groups: int, data_format: str) -> str:
    if w.ndim != 4 or data_format != "NHWC":
        return ""
    hint = _habits.if_channels_first(x.shape, w.shape[2] * groups)
    return hint and f"{hint}; or pass data_format='NCHW'"


def _shortfall(images: Array, shape: Shape) -> Shape:
    return shape[1] - images.shape[1], shape[2] - images.shape[2]


def _check_channels(name: str, x: Array, channels: int) -> None:
    if x.shape[-1] != channels:
        raise ValueError(
            f"{name}: the filters take {channels} channels, which do not fit input of shape "
            f"{x.shape}{_habits.if_channels_first(x.shape, channels)}"
        )


def _row_filters(name: str, x: Array, w: Array, groups: int) -> Array:
    if w.ndim != 3:
        raise ValueError(f"{name}: filters must be (width, in, out), not {w.shape}")
    _check_channels(name, x, w.shape[1] * _checks.size(name, "groups", groups))
    return w[None]


@explained
def conv1d(
    x: Array,
    w: Array,
    *,
    stride: Sizes = 1,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """`conv2d` for sequences x (N, length, in) and filters w (width, in / groups, out).

    `padding` may be (before, after): ((width - 1) * dilation, 0) makes the filter causal.
    """
    name = "conv1d"
    return conv2d(
        _windows.as_row(name, _checks.alike(name, x, w)),
        _row_filters(name, x, w, groups),
        stride=(1, _checks.size(name, "stride", stride)),
        padding=_windows.row_padding(name, padding),
        dilation=(1, _checks.size(name, "dilation", dilation)),
        groups=groups,
    )[:, 0]


@explained
def conv_transpose1d(
    x: Array,
    w: Array,
    *,
    stride: Sizes = 1,
    padding: Padding = "valid",
    output_padding: Sizes = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """`conv_transpose2d` for sequences x (N, length, in) and w (width, in, out / groups)."""
    name = "conv_transpose1d"
    return conv_transpose2d(
        _windows.as_row(name, _checks.alike(name, x, w)),
        _row_filters(name, x, w, 1),
        stride=(1, _checks.size(name, "stride", stride)),
        padding=_windows.row_padding(name, padding),
        output_padding=(0, *_checks.sizes(name, "output_padding", output_padding, 1, least=0)),
        dilation=(1, _checks.size(name, "dilation", dilation)),
        groups=groups,
    )[:, 0]


@explained
def conv3d(
    x: Array,
    w: Array,
    *,
    stride: Sizes = 1,
    padding: Padding = "valid",
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """`conv2d` for volumes x (N, D, H, W, in) and w (depth, height, width, in / groups, out)."""
    name = "conv3d"
    x, groups = _checks.alike(name, x, w), _checks.size(name, "groups", groups)
    if x.ndim != 5 or w.ndim != 5 or 0 in w.shape[:3] or w.shape[4] % groups:
        raise ValueError(
            f"{name}: volumes {x.shape} and filters {w.shape} must be (N, D, H, W, in) and "
            f"(depth, height, width, in / groups, out), and groups={groups} must divide out"
        )
    taps, *face, share, outputs = w.shape
    _check_channels(name, x, share * groups)
    steps = _checks.sizes(name, "stride", stride, 3)
    gaps = _checks.sizes(name, "dilation", dilation, 3)
    window = _windows.reach(w.shape[:3], gaps)
    before, after = _windows.borders(name, padding, x.shape[1:4], window, steps)
    x, w = autocasted(x, w)
    x = _windows.padded(x, (before[0], 0, 0), (after[0], 0, 0), 0.0)
    # The slices under a filter become the channels of one image, so one 2-D convolution does all.
    batch, depth, plane = x.shape[0], (x.shape[1] - window[0]) // steps[0] + 1, x.shape[2:4]
    volume, layer, row, column, channel = x._strides
    slabs = x._view(
        (batch, depth, *plane, groups, taps, share),
        (volume, layer * steps[0], row, column, channel * share, layer * gaps[0], channel),
    )
    y = conv2d(
        views.reshape(slabs, (batch * depth, *plane, groups * taps * share)),
        views.reshape(views.move_axis(w, 0, 2), (*face, taps * share, outputs)),
        stride=steps[1:],
        padding=tuple(zip(before[1:], after[1:], strict=True)),
        dilation=gaps[1:],
        groups=groups,
    )
    return views.reshape(y, (batch, depth, *y.shape[1:]))


class _Convolution(Module):
    """The options and Parameters of the convolution layers."""

    _axes = 2
    _is_transposed = False

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        *,
        stride: Sizes = 1,
        padding: Padding = "valid",
        output_padding: Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        data_format: str = "NHWC",
        weight_init: Initializer | None = None,
        bias_init: Initializer | None = None,
        dtype: DType = float32,
        device: Where = None,
    ) -> None:
        super().__init__()
        name, axes = type(self).__name__, self._axes
        self.in_channels = inputs = _checks.size(name, "in_channels", in_channels)
        self.out_channels = outputs = _checks.size(name, "out_channels", out_channels)
        self.kernel_size = _checks.sizes(name, "kernel_size", kernel_size, axes)
        self.stride = _checks.sizes(name, "stride", stride, axes)
        self.padding = _windows.as_padding(name, padding, axes)
        if self._is_transposed:
            self.output_padding = _checks.sizes(
                name, "output_padding", output_padding, axes, least=0
            )
        elif output_padding:
            raise TypeError(f"{name}: only transposed convolutions take output_padding")
        self.dilation = _checks.sizes(name, "dilation", dilation, axes)
        self.groups = groups = _checks.size(name, "groups", groups)
        _checks.choice(name, "data_format", data_format, "NHWC", *["NCHW"] * (axes == 2))
        self._data_format = data_format
        if inputs % groups or outputs % groups:
            raise ValueError(f"{name}: groups={groups} must divide both {inputs} and {outputs}")
        split = (outputs if self._is_transposed else inputs) // groups
        channels = (inputs, split) if self._is_transposed else (split, outputs)
        default = by_fan(math.prod(self.kernel_size) * split)
        self.weight = parameter(weight_init or default, self.kernel_size + channels, dtype, device)
        self.bias = parameter(bias_init or default, (outputs,), dtype, device) if bias else None

    def _options(self) -> dict[str, Any]:
        names = ("stride", "padding", "output_padding", "dilation", "groups")
        return {name: getattr(self, name) for name in names if hasattr(self, name)}

    def _biased(self, x: Array) -> Array:
        return x if self.bias is None else bias_add(x, self.bias, data_format=self._data_format)


class Conv1d(_Convolution):
    """`conv1d` with a `weight` (width, in / groups, out) and a `bias` (out,)."""

    _axes = 1

    def __call__(self, x: Array) -> Array:
        return self._biased(conv1d(x, self.weight, **self._options()))


class Conv2d(_Convolution):
    """`conv2d` with a `weight` (height, width, in / groups, out) and a `bias` (out,)."""

    def __call__(self, x: Array) -> Array:
        y = conv2d(x, self.weight, data_format=self._data_format, **self._options())
        return self._biased(y)


class Conv3d(_Convolution):
    """`conv3d` with a `weight` (depth, height, width, in / groups, out) and a `bias` (out,)."""

    _axes = 3

    def __call__(self, x: Array) -> Array:
        return self._biased(conv3d(x, self.weight, **self._options()))


class ConvTranspose1d(_Convolution):
    """`conv_transpose1d` with a `weight` (width, in, out / groups) and a `bias` (out,)."""

    _axes = 1
    _is_transposed = True

    def __call__(self, x: Array) -> Array:
        return self._biased(conv_transpose1d(x, self.weight, **self._options()))


class ConvTranspose2d(_Convolution):
    """`conv_transpose2d` with a `weight` (height, width, in, out / groups) and a `bias` (out,)."""

    _is_transposed = True

    def __call__(self, x: Array) -> Array:
        y = conv_transpose2d(x, self.weight, data_format=self._data_format, **self._options())
        return self._biased(y)
