"""Resizing: `interpolate`, and pooling to a given size.

Each output cell gathers a few input cells, along one axis at a time. Which ones, and their
weights, depends only on the sizes.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xtensor._core import exchange, indexing, views
from xtensor._core.array import Array
from xtensor._core.elementwise import cast, where
from xtensor._core.layout import Shape
from xtensor._core.precision import widened
from xtensor._namespace import checks
from xtensor.nn import _checks, _windows
from xtensor.nn._checks import Sizes
from xtensor.nn._habits import explained
from xtensor.nn._module import Module

Table = NDArray[Any]  # with a row for each output cell, and a column for each tap
OutputSize = int | Sequence[int | None]
_PICKING = ("nearest", "nearest-exact")
_BLENDING = ("linear", "bilinear", "trilinear", "bicubic")
_AXES = {"bilinear": 2, "trilinear": 3, "bicubic": 2}


@explained
def interpolate(
    x: Array,
    size: Sizes | None = None,
    *,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
    antialias: bool = False,
    data_format: str = "NHWC",
) -> Array:
    """Resize the 1 to 3 middle axes of x (N, ..., C) to `size`, or by `scale_factor`.

    `mode` is "nearest", "nearest-exact" (by the cells' centres), "area", "linear" (also called
    "bilinear" and "trilinear") or "bicubic". For the last two, `align_corners` keeps the centres
    of the outer cells in place, and not their edges; `antialias` widens the filter when shrinking.
    """
    name = "interpolate"
    _checks.choice(name, "mode", mode, *_PICKING, "area", *_BLENDING)
    x = checks.array(name, x) if mode in _PICKING else _checks.alike(name, x)
    images = x if data_format == "NHWC" else _windows.channels_last(name, x, data_format)
    given = images.shape[1:-1]
    if not 1 <= len(given) <= 3 or len(given) != _AXES.get(mode, len(given)) or 0 in given:
        raise ValueError(
            f"{name}: mode {mode!r} needs {_AXES.get(mode, '1 to 3')} axes that are not empty "
            f"between the batch and the channels, not shape {x.shape}"
        )
    if (align_corners or antialias) and mode not in _BLENDING:
        raise ValueError(f"{name}: align_corners and antialias do not apply to mode {mode!r}")
    sizes, steps = _sizes_and_steps(given, size, scale_factor)
    if mode == "area":
        return _windows.in_format(_means(images, sizes), data_format)
    y = images if mode in _PICKING else widened(images)
    # The axes that shrink go first, which leaves less for the others.
    for axis in sorted(range(1, x.ndim - 1), key=lambda axis: -steps[axis - 1]):
        old, new, step = given[axis - 1], sizes[axis - 1], steps[axis - 1]
        if old == new and step == 1:
            continue
        if mode in _PICKING:
            y = _picked(y, axis, new, step, mode == "nearest-exact")
        else:
            cells, weights = _taps(old, new, step, mode == "bicubic", align_corners, antialias)
            factors = _beside(y, axis, weights.astype(y.dtype._numpy))
            y = (_gathered(y, axis, cells) * factors).sum(axis + 1)
    return _windows.in_format(y.copy() if y is images else cast(y, x.dtype), data_format)


def _sizes_and_steps(given: Shape, size: Any, factor: Any) -> tuple[Shape, list[float]]:
    """The new sizes, and how many old cells wide a new one is."""
    name = "interpolate"
    if (size is None) == (factor is None):
        raise ValueError(f"{name}: give either size or scale_factor")
    if factor is None:
        sizes = _checks.sizes(name, "size", size, len(given))
        return sizes, [old / new for old, new in zip(given, sizes, strict=True)]
    several = factor if isinstance(factor, (tuple, list)) else [factor] * len(given)
    factors = list(map(float, several))
    if len(factors) != len(given) or not all(
        1 <= n * each < math.inf for n, each in zip(given, factors, strict=True)
    ):
        raise ValueError(
            f"{name}: scale_factor must be a number, or one for each axis, that leaves something "
            f"of the sizes {given}, not {factor!r}"
        )
    sizes = tuple(math.floor(n * each) for n, each in zip(given, factors, strict=True))
    return sizes, [1 / each for each in factors]


def _gathered(x: Array, axis: int, cells: Table) -> Array:
    """`x` with the axes of `cells` in place of `axis`."""
    taken = indexing.take(x, exchange.upload(cells.flatten(), x.device), axis)
    return views.reshape(taken, (*x.shape[:axis], *cells.shape, *x.shape[axis + 1 :]))


def _beside(x: Array, axis: int, table: Table) -> Array:
    """A table that broadcasts against what is gathered along `axis` of `x`."""
    return exchange.upload(table.reshape(table.shape + (1,) * (x.ndim - axis - 1)).copy(), x.device)


def _picked(x: Array, axis: int, size: int, step: float, by_centres: bool) -> Array:
    head, old, tail = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
    # In float32, to fall on the same side of a border as PyTorch does.
    places = (np.arange(size, dtype=np.float32) + by_centres / 2) * np.float32(step)
    cells = np.minimum(places.astype(np.int64), old - 1)
    if size % old or not np.array_equal(cells, np.arange(size) // (size // old)):
        return _gathered(x, axis, cells)
    # Mere repeats, whose gradient is a sum and no scatter.
    spread = views.reshape(x, (*head, old, 1, *tail))
    repeats = views.broadcast(spread, (*head, old, size // old, *tail))
    return views.reshape(repeats.copy(), (*head, size, *tail))


@functools.lru_cache(64)
def _taps(
    old: int, new: int, step: float, is_cubic: bool, align_corners: bool, antialias: bool
) -> tuple[Table, Table]:
    """The cells that are blended, and their weights."""
    outputs = np.arange(new)[:, None]
    if align_corners:
        step = (old - 1) / (new - 1) if new > 1 else 0.0
    centres = outputs * step if align_corners and not antialias else (outputs + 0.5) * step - 0.5
    stretch = max(step, 1.0) if antialias else 1.0
    radius = (2 if is_cubic else 1) * stretch
    cells = np.floor(centres - radius).astype(np.int64) + 1 + np.arange(math.ceil(2 * radius))
    distances = abs(cells - centres) / stretch
    if is_cubic:
        weights = _cubic(distances, -0.5 if antialias else -0.75)
    else:
        weights = np.maximum(1 - distances, 0)
    if antialias:  # cells beyond the edge are left out; otherwise the edge is repeated
        weights = weights * ((cells >= 0) & (cells < old))
        weights /= weights.sum(1, keepdims=True)
    # An idle tap would make NaN of an infinity, so it takes a share of the heaviest one's work.
    main = weights.argmax(1)[:, None]
    shares = (weights == 0) | (np.arange(cells.shape[1]) == main)
    cells = np.where(shares, np.take_along_axis(cells, main, 1), cells)
    each = weights.max(1, keepdims=True) / shares.sum(1, keepdims=True)
    return cells.clip(0, old - 1), np.where(shares, each, weights)


def _cubic(t: Table, slope: float) -> Any:
    """Keys' kernel at the distances `t`, with that `slope` at 1."""
    near = ((slope + 2) * t - (slope + 3)) * t**2 + 1
    return np.where(t < 1, near, slope * (t - 1) * (t - 2) ** 2 * (t < 2))


def _bins(x: Array, sizes: Shape, filler: float) -> tuple[Array, Table]:
    """x (N, ..., C) as (N, bin, tap, bin, tap, ..., C), and how many taps of each bin are cells.

    Bin i of n covers from i / n to (i + 1) / n of its axis. A short one ends in `filler`.
    """
    counts = np.ones(1, np.int64)
    for axis in range(len(sizes), 0, -1):
        old, new = x.shape[axis], sizes[axis - 1]
        starts, ends = np.arange(new) * old // new, -(-np.arange(1, new + 1) * old // new)
        counts = np.multiply.outer(ends - starts, counts)
        if not old % new:
            x = views.reshape(x, (*x.shape[:axis], new, old // new, *x.shape[axis + 1 :]))
            continue
        cells = starts[:, None] + np.arange((ends - starts).max())
        is_cell = _beside(x, axis, cells < ends[:, None])
        x = where(is_cell, _gathered(x, axis, np.minimum(cells, old - 1)), filler)
    return x, counts


def _means(x: Array, sizes: Shape) -> Array:
    tiles, counts = _bins(widened(x), sizes, 0.0)
    sums = tiles.sum(tuple(range(2, tiles.ndim, 2)))
    if counts.min() == counts.max():
        return cast(sums / int(counts.max()), x.dtype)
    return cast(sums / exchange.upload(counts.astype(sums.dtype._numpy), x.device), x.dtype)


def _maxima(x: Array, sizes: Shape) -> Array:
    tiles, _ = _bins(x, sizes, -math.inf)
    return tiles.max(tuple(range(2, tiles.ndim, 2)))


def _output_sizes(name: str, size: Any, given: Shape) -> Shape:
    """None stands for the `given` size."""
    if isinstance(size, (tuple, list)) and len(size) == len(given):
        size = [n if each is None else each for each, n in zip(size, given, strict=True)]
    return _checks.sizes(name, "output_size", size, len(given))


def _checked(name: str, x: Array, size: OutputSize) -> tuple[Array, Shape]:
    if 0 in x.shape[1:-1]:
        raise ValueError(f"{name}: there is nothing to pool in an input of size {x.shape[1:-1]}")
    return x, _output_sizes(name, size, x.shape[1:-1])


@explained
def adaptive_avg_pool2d(x: Array, output_size: OutputSize, *, data_format: str = "NHWC") -> Array:
    """The means of images (N, H, W, C) over a grid of `output_size` windows. None keeps a size.

    The windows are as even as can be, and overlap where the sizes don't divide.
    """
    name = "adaptive_avg_pool2d"
    images = _windows.channels_last(name, _checks.alike(name, x), data_format)
    return _windows.in_format(_means(*_checked(name, images, output_size)), data_format)


@explained
def adaptive_max_pool2d(x: Array, output_size: OutputSize, *, data_format: str = "NHWC") -> Array:
    """The maxima over the windows of `adaptive_avg_pool2d`. Tied ones share the gradient."""
    name = "adaptive_max_pool2d"
    images = _windows.channels_last(name, _checks.alike(name, x), data_format)
    return _windows.in_format(_maxima(*_checked(name, images, output_size)), data_format)


@explained
def adaptive_avg_pool1d(x: Array, output_size: OutputSize) -> Array:
    """`adaptive_avg_pool2d` for sequences (N, length, C)."""
    name = "adaptive_avg_pool1d"
    rows = _windows.as_row(name, _checks.alike(name, x))[:, 0]
    return _means(*_checked(name, rows, output_size))


@explained
def adaptive_max_pool1d(x: Array, output_size: OutputSize) -> Array:
    """`adaptive_max_pool2d` for sequences (N, length, C)."""
    name = "adaptive_max_pool1d"
    rows = _windows.as_row(name, _checks.alike(name, x))[:, 0]
    return _maxima(*_checked(name, rows, output_size))


class _Adaptive1d(Module):
    def __init__(self, output_size: OutputSize) -> None:
        super().__init__()
        _output_sizes(type(self).__name__, output_size, (1,))
        self.output_size = output_size


class _Adaptive2d(Module):
    def __init__(self, output_size: OutputSize, *, data_format: str = "NHWC") -> None:
        super().__init__()
        _output_sizes(type(self).__name__, output_size, (1, 1))
        self.output_size, self._data_format = output_size, data_format


class AdaptiveAvgPool1d(_Adaptive1d):
    """`adaptive_avg_pool1d` as a layer."""

    def __call__(self, x: Array) -> Array:
        return adaptive_avg_pool1d(x, self.output_size)


class AdaptiveMaxPool1d(_Adaptive1d):
    """`adaptive_max_pool1d` as a layer."""

    def __call__(self, x: Array) -> Array:
        return adaptive_max_pool1d(x, self.output_size)


class AdaptiveAvgPool2d(_Adaptive2d):
    """`adaptive_avg_pool2d` as a layer."""

    def __call__(self, x: Array) -> Array:
        return adaptive_avg_pool2d(x, self.output_size, data_format=self._data_format)


class AdaptiveMaxPool2d(_Adaptive2d):
    """`adaptive_max_pool2d` as a layer."""

    def __call__(self, x: Array) -> Array:
        return adaptive_max_pool2d(x, self.output_size, data_format=self._data_format)
