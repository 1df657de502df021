"""ONNX's Resize and Upsample."""

from typing import Any

import numpy as np

from xtensor._core import dtypes
from xtensor._core.array import Array
from xtensor._core.precision import rounded_once
from xtensor._namespace.conversion import asarray
from xtensor._namespace.indexing import take
from xtensor.onnx._reading import integers
from xtensor.onnx._reading.operators import operator

# For each cell of a resized axis: its place in the input, from (cells, scale, old size, new size).
_PLACES: dict[str, Any] = {
    "half_pixel": lambda i, scale, old, new: (i + 0.5) / scale - 0.5,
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


def _taps(places: Any, mode: str, a: float) -> list[tuple[Any, Any]]:
    """The (cells, weights) that interpolate at `places`; `a` shapes the cubic."""
    taps = []
    for shift in (0, 1) if mode == "linear" else (-1, 0, 1, 2):
        cells = np.floor(places) + shift
        d = abs(places - cells)
        cubic = np.where(d <= 1, ((a + 2) * d - a - 3) * d * d + 1, a * (((d - 5) * d + 8) * d - 4))
        taps.append((cells, 1 - d if mode == "linear" else cubic))
    return taps


@operator(
    "Resize",
    1,
    2,
    3,
    since=11,
    mode=("nearest", "linear", "cubic"),
    coordinate_transformation_mode=_PLACES,
    nearest_mode=_NEAREST,
    antialias=(0,),
    exclude_outside=(0,),
    keep_aspect_ratio_policy=("stretch",),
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
    cubic_coeff_a: float = -0.75,
    antialias: int = 0,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
) -> Array:
    """`roi` and `extrapolation_value` concern a cropping mode alone, which is not supported."""
    given = x.dtype
    for n, axis in enumerate(axes or range(x.ndim)):
        old = x.shape[axis]
        new = sizes[n] if sizes else int(np.float32(old) * np.float32(scales[n]))
        if new == old and (sizes or scales[n] == 1):
            continue
        scale = new / old if sizes else scales[n]
        cells = np.arange(new, dtype=np.float32 if mode == "nearest" else np.float64)
        places = _PLACES[coordinate_transformation_mode](cells, scale, old, new)
        if mode == "nearest":
            x = _cells(x, _NEAREST[nearest_mode](places), axis)
            continue
        shape = (new,) + (1,) * (x.ndim - 1 - axis % x.ndim)
        if given in (dtypes.int64, dtypes.uint64, dtypes.bool):
            raise TypeError(f"interpolating {given} is not supported; cast it to a float")
        dtype = dtypes.floating(given)
        first, *rest = (
            _cells(x, cells, axis) * asarray(weights.reshape(shape), dtype=dtype, device=x.device)
            for cells, weights in _taps(places, mode, cubic_coeff_a)
        )
        x = sum(rest, first)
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
