"""ONNX's operators that interpolate: Resize, Upsample and GridSample."""

import functools
import itertools
import math
from typing import Any

import numpy as np

from xtensor._core import dtypes, views
from xtensor._core.array import Array
from xtensor._core.elementwise import cast, where
from xtensor._core.precision import rounded_once, widened
from xtensor._namespace import creation, elementwise as xe, manipulation
from xtensor._namespace.conversion import asarray
from xtensor._namespace.indexing import take
from xtensor.onnx._reading import integers
from xtensor.onnx._reading.operators import operator

# For each cell of a resized axis: its place in the input, from (cells, scale, old size, new size).
_PLACES: dict[str, Any] = {
    "half_pixel": lambda i, scale, old, new: (i + 0.5) / scale - 0.5,
    "half_pixel_symmetric": lambda i, scale, old, new: (i + 0.5 - new / 2) / scale + (old - 1) / 2,
    "pytorch_half_pixel": lambda i, scale, old, new: ((i + 0.5) / scale - 0.5) * (new > 1),
    "align_corners": lambda i, scale, old, new: i * (old - 1) / max(new - 1, 1),
    "asymmetric": lambda i, scale, old, new: i / scale,
}
_NEAREST: dict[str, Any] = {
    "round_prefer_floor": lambda places: np.ceil(places - 0.5),
    "round_prefer_ceil": lambda places: np.floor(places + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}
_REACH = {"linear": 1, "cubic": 2}  # the distance at which a cell's weight falls to zero
_CUBIC = -0.75


def _weight(d: Any, mode: str, a: float, choose: Any) -> Any:
    """Of a cell at the distance `d`, within reach. `a` shapes the cubic; `choose` is a `where`."""
    if mode == "linear":
        return 1 - d
    return choose(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))


def _taps(places: Any, mode: str, a: float, width: float, size: int | None) -> Any:
    """The (cells, weights) that interpolate at `places`, with a filter `width` times as wide.

    Given a `size`, only the cells of an axis of that size count.
    """
    reach = math.ceil(_REACH[mode] * width)
    cells = np.floor(places) + np.arange(1 - reach, reach + 1)[:, None]
    weights = _weight(np.minimum(abs(places - cells) / width, _REACH[mode]), mode, a, np.where)
    weights = weights if size is None else weights * ((cells >= 0) & (cells < size))
    return zip(cells, weights / weights.sum(0), strict=True)


@operator(
    "Resize",
    1,
    2,
    3,
    since=11,
    mode=("nearest", "linear", "cubic"),
    coordinate_transformation_mode=_PLACES,
    nearest_mode=_NEAREST,
    keep_aspect_ratio_policy=("stretch", "not_larger", "not_smaller"),
)
@rounded_once
def _resize(
    x: Array,
    roi: Any = None,
    scales: Any = None,
    sizes: Any = None,
    /,
    *,
    axes: Any = None,
    mode: str = "nearest",
    coordinate_transformation_mode: str = "half_pixel",
    nearest_mode: str = "round_prefer_floor",
    cubic_coeff_a: float = _CUBIC,
    antialias: int = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
) -> Array:
    """`roi` and `extrapolation_value` concern a cropping mode alone, which is not supported."""
    given, axes = x.dtype, axes or range(x.ndim)
    if sizes:
        olds = (x.shape[axis] for axis in axes)
        scales = [1 if new == old else new / old for new, old in zip(sizes, olds, strict=True)]
    if sizes and keep_aspect_ratio_policy != "stretch":
        scales = [(min if keep_aspect_ratio_policy == "not_larger" else max)(scales)] * len(sizes)
        sizes = [int(x.shape[axis] * scales[0] + 0.5) for axis in axes]
    for n, axis in enumerate(axes):
        old, scale = x.shape[axis], scales[n]
        new = sizes[n] if sizes else int(np.float32(old) * np.float32(scale))
        if scale == 1:
            continue
        cells = np.arange(new, dtype=np.float32 if mode == "nearest" else np.float64)
        places = _PLACES[coordinate_transformation_mode](cells, scale, old, new)
        if mode == "nearest":
            x = _cells(x, _NEAREST[nearest_mode](places), axis)
            continue
        shape = (new,) + (1,) * (x.ndim - 1 - axis % x.ndim)
        if given in (dtypes.int64, dtypes.uint64, dtypes.bool):
            raise TypeError(f"interpolating {given} is not supported; cast it to a float")
        dtype = dtypes.floating(given)
        width = max(1 / scale, 1) if antialias else 1
        taps = _taps(places, mode, cubic_coeff_a, width, old if exclude_outside else None)
        parts = (
            _cells(x, cells, axis) * asarray(weights.reshape(shape), dtype=dtype, device=x.device)
            for cells, weights in taps
        )
        x = sum(parts, next(parts))
    return x if x.dtype is given else integers.saturated(x, given)  # a cubic overshoots


def _cells(x: Array, cells: Any, axis: int) -> Array:
    index = np.clip(cells, 0, x.shape[axis] - 1).astype(np.int64)
    return take(x, asarray(index, device=x.device), axis=axis)


@operator("Upsample", 1, mode=("nearest", "linear"))
def _upsample(x: Array, /, scales: list[float], *, mode: str = "nearest") -> Array:
    options: dict[str, Any] = {
        "coordinate_transformation_mode": "asymmetric",
        "nearest_mode": "floor",
    }
    return _resize(x, None, scales, mode=mode, **options)


def _mirrored(cells: Array, size: int, align_corners: int) -> Array:
    """Reflected at the middle of the outer cells if the corners align, and else at their edges."""
    period = max(2 * (size - align_corners), 1)
    cells = cells % period
    return xe.minimum(cells, period - cells - (1 - align_corners))


@operator(
    "GridSample",
    align_corners=(0, 1),
    mode=("nearest", "linear", "cubic", "bilinear", "bicubic"),
    padding_mode=("zeros", "border", "reflection"),
)
def _grid_sample(
    x: Array,
    grid: Array,
    /,
    *,
    align_corners: int = 0,
    mode: str = "linear",
    padding_mode: str = "zeros",
) -> Array:
    """The coordinates in `grid` go from -1 to 1, and begin with that of the last axis."""
    mode, sizes = mode.removeprefix("bi"), x.shape[2:]
    if grid.ndim != x.ndim or (len(grid), grid.shape[-1]) != (len(x), len(sizes)):
        raise ValueError(f"a grid of shape {grid.shape} does not fit input of shape {x.shape}")
    if x.dtype.kind != "f" and mode != "nearest":
        raise TypeError(f"interpolating {x.dtype} is not supported; cast it to a float")

    def taps(axis: int, size: int) -> list[tuple[Array, Any, Array]]:
        """For each cell that counts: its index, its weight, and whether it lies outside."""
        unit = widened(grid[..., -1 - axis]) + 1
        places = unit / 2 * (size - 1) if align_corners else (unit * size - 1) / 2
        if padding_mode == "border":  # further out nothing changes, and inf would give NaN
            places = xe.clip(places, -2, size + 1)
        weighted: list[tuple[Array, Any]] = [(xe.round(places), None)]
        if reach := _REACH.get(mode):
            near = (xe.floor(places) + shift for shift in range(1 - reach, reach + 1))
            weighted = [(c, _weight(abs(places - c), mode, _CUBIC, where)) for c in near]
        found = []
        for cells, weight in weighted:
            cells = _mirrored(cells, size, align_corners) if padding_mode == "reflection" else cells
            index = cast(where(cells > 0, xe.minimum(cells, size - 1), 0), dtypes.int64)
            found.append((index, weight, (cells < 0) | (cells >= size)))
        return found

    def term(corner: tuple[tuple[Array, Any, Array], ...]) -> Array:
        indices, weights, outside = zip(*corner, strict=True)
        y = images[(creation.positions(indices[0], 0), *indices)]
        y = (
            y
            if mode == "nearest"
            else widened(y) * functools.reduce(xe.multiply, weights)[..., None]
        )
        if padding_mode != "zeros":
            return y
        return where(functools.reduce(xe.logical_or, outside)[..., None], False, y)

    images = views.move_axis(x, 1, -1)
    terms = map(term, itertools.product(*itertools.starmap(taps, enumerate(sizes))))
    return views.move_axis(cast(sum(terms, next(terms)), x.dtype), -1, 1)


@operator("AffineGrid", 1, align_corners=(0, 1))
@rounded_once
def _affine_grid(theta: Array, size: list[int], /, *, align_corners: int = 0) -> Array:
    def line(n: int) -> Array:
        end = 1 if align_corners else 1 - 1 / n
        return creation.linspace(-end, end, n, dtype=theta.dtype, device=theta.device)

    coordinates = creation.meshgrid(*map(line, size[2:]), indexing="ij")[::-1]
    points = manipulation.stack(coordinates, axis=-1).reshape((-1, len(coordinates)))
    moved = points @ theta[..., :-1].mT + theta[:, None, :, -1]
    return moved.reshape((size[0], *size[2:], len(coordinates)))
