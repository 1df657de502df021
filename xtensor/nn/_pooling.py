"""Pooling: reductions over a view of each window, which the compiler can fuse."""

import math
from typing import Any

from xtensor._core import elementwise
from xtensor._core.array import Array
from xtensor._core.composite import composite
from xtensor._core.elementwise import cast
from xtensor._core.layout import reduced_shape
from xtensor._core.precision import widened
from xtensor.nn import _checks, _windows
from xtensor.nn._checks import Sizes
from xtensor.nn._habits import explained
from xtensor.nn._module import Module
from xtensor.nn._windows import Padding

_TAPS = (2, 4)


def _tiles(
    name: str, x: Array, window: Sizes, stride: Sizes | None, padding: Padding, value: float
) -> Array:
    """NHWC images as (N, row, tap row, column, tap column, C), padded with `value`."""
    taps = _checks.sizes(name, "the window", window, 2)
    steps = taps if stride is None else _checks.sizes(name, "stride", stride, 2)
    before, after = _windows.borders(name, padding, x.shape[1:3], taps, steps)
    if any(cells >= size for cells, size in zip(before + after, taps * 2, strict=True)):
        raise ValueError(f"{name}: padding {padding!r} must be smaller than the window {taps}")
    x = _windows.padded(x, before, after, value)
    rows, columns = ((x.shape[1 + axis] - taps[axis]) // steps[axis] + 1 for axis in range(2))
    image, row, column, channel = x._strides
    return x._view(
        (x.shape[0], rows, taps[0], columns, taps[1], x.shape[3]),
        (image, row * steps[0], row, column * steps[1], column, channel),
    )


@composite("maxima of windows")
def _largest(tiles: Array) -> Array:
    return tiles.max(_TAPS, keepdims=True)


@explained
@composite("max_pool2d", fuses=False)
def max_pool2d(
    x: Array,
    window: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = "valid",
    data_format: str = "NHWC",
) -> Array:
    """The largest value in each window of images (N, H, W, C). Tied maxima share the gradient.

    `stride` is the window unless given. `padding` is as for `conv2d`, with cells of -inf.
    """
    name = "max_pool2d"
    images = _windows.channels_last(name, _checks.alike(name, x), data_format)
    tiles = _tiles(name, images, window, stride, padding, -math.inf)
    pooled = _largest(tiles).reshape(reduced_shape(tiles.shape, _TAPS, False))
    return _windows.in_format(pooled, data_format)


@explained
@composite("avg_pool2d", fuses=False)
def avg_pool2d(
    x: Array,
    window: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = "valid",
    count_include_pad: bool = True,
    data_format: str = "NHWC",
) -> Array:
    """The mean of each window of images (N, H, W, C).

    Padding cells count as zeros; with `count_include_pad=False` they don't count.
    """
    name = "avg_pool2d"
    images = _windows.channels_last(name, _checks.alike(name, x), data_format)
    tiles = _tiles(name, images, window, stride, padding, 0.0)
    if count_include_pad:
        return _windows.in_format(tiles.mean(_TAPS), data_format)
    ones = elementwise.fill((1, *images.shape[1:3], 1), 1.0, images.dtype._wide, images.device)
    counts = _tiles(name, ones, window, stride, padding, 0.0).sum(_TAPS)
    return _windows.in_format(cast(widened(tiles).sum(_TAPS) / counts, x.dtype), data_format)


@composite("global_avg_pool2d", fuses=False)
def global_avg_pool2d(x: Array, *, data_format: str = "NHWC") -> Array:
    """The mean of each channel of images (N, H, W, C), as (N, C)."""
    name = "global_avg_pool2d"
    return _windows.channels_last(name, _checks.alike(name, x), data_format).mean((1, 2))


@composite("global_max_pool2d", fuses=False)
def global_max_pool2d(x: Array, *, data_format: str = "NHWC") -> Array:
    """The largest value of each channel of images (N, H, W, C), as (N, C)."""
    name = "global_max_pool2d"
    return _windows.channels_last(name, _checks.alike(name, x), data_format).max((1, 2))


def _along_row(name: str, window: Sizes, stride: Sizes | None, padding: Padding) -> dict[str, Any]:
    return {
        "window": (1, _checks.size(name, "the window", window)),
        "stride": None if stride is None else (1, _checks.size(name, "stride", stride)),
        "padding": _windows.row_padding(name, padding),
    }


@explained
def max_pool1d(
    x: Array, window: Sizes, *, stride: Sizes | None = None, padding: Padding = "valid"
) -> Array:
    """`max_pool2d` for sequences (N, length, C)."""
    name = "max_pool1d"
    row = _windows.as_row(name, _checks.alike(name, x))
    return max_pool2d(row, **_along_row(name, window, stride, padding))[:, 0]


@explained
def avg_pool1d(
    x: Array,
    window: Sizes,
    *,
    stride: Sizes | None = None,
    padding: Padding = "valid",
    count_include_pad: bool = True,
) -> Array:
    """`avg_pool2d` for sequences (N, length, C)."""
    name = "avg_pool1d"
    row = _windows.as_row(name, _checks.alike(name, x))
    options = _along_row(name, window, stride, padding)
    return avg_pool2d(row, count_include_pad=count_include_pad, **options)[:, 0]


class _Pool(Module):
    """The options that all pooling layers have."""

    _axes = 2

    def _keep(self, window: Sizes, stride: Sizes | None, padding: Padding) -> None:
        name = type(self).__name__
        self.window = _checks.sizes(name, "the window", window, self._axes)
        self.stride = None if stride is None else _checks.sizes(name, "stride", stride, self._axes)
        self.padding = _windows.as_padding(name, padding, self._axes)


class MaxPool1d(_Pool):
    """`max_pool1d` as a layer."""

    _axes = 1

    def __init__(
        self, window: Sizes, *, stride: Sizes | None = None, padding: Padding = "valid"
    ) -> None:
        super().__init__()
        self._keep(window, stride, padding)

    def __call__(self, x: Array) -> Array:
        return max_pool1d(x, self.window, stride=self.stride, padding=self.padding)


class MaxPool2d(_Pool):
    """`max_pool2d` as a layer."""

    def __init__(
        self,
        window: Sizes,
        *,
        stride: Sizes | None = None,
        padding: Padding = "valid",
        data_format: str = "NHWC",
    ) -> None:
        super().__init__()
        self._keep(window, stride, padding)
        self._data_format = data_format

    def __call__(self, x: Array) -> Array:
        return max_pool2d(
            x, self.window, stride=self.stride, padding=self.padding, data_format=self._data_format
        )


class AvgPool1d(_Pool):
    """`avg_pool1d` as a layer."""

    _axes = 1

    def __init__(
        self,
        window: Sizes,
        *,
        stride: Sizes | None = None,
        padding: Padding = "valid",
        count_include_pad: bool = True,
    ) -> None:
        super().__init__()
        self._keep(window, stride, padding)
        self.count_include_pad = count_include_pad

    def __call__(self, x: Array) -> Array:
        return avg_pool1d(
            x,
            self.window,
            stride=self.stride,
            padding=self.padding,
            count_include_pad=self.count_include_pad,
        )


class AvgPool2d(_Pool):
    """`avg_pool2d` as a layer."""

    def __init__(
        self,
        window: Sizes,
        *,
        stride: Sizes | None = None,
        padding: Padding = "valid",
        count_include_pad: bool = True,
        data_format: str = "NHWC",
    ) -> None:
        super().__init__()
        self._keep(window, stride, padding)
        self.count_include_pad = count_include_pad
        self._data_format = data_format

    def __call__(self, x: Array) -> Array:
        return avg_pool2d(
            x,
            self.window,
            stride=self.stride,
            padding=self.padding,
            count_include_pad=self.count_include_pad,
            data_format=self._data_format,
        )


class GlobalAvgPool2d(Module):
    """`global_avg_pool2d` as a layer."""

    def __init__(self, *, data_format: str = "NHWC") -> None:
        super().__init__()
        self._data_format = data_format

    def __call__(self, x: Array) -> Array:
        return global_avg_pool2d(x, data_format=self._data_format)


class GlobalMaxPool2d(Module):
    """`global_max_pool2d` as a layer."""

    def __init__(self, *, data_format: str = "NHWC") -> None:
        super().__init__()
        self._data_format = data_format

    def __call__(self, x: Array) -> Array:
        return global_max_pool2d(x, data_format=self._data_format)
