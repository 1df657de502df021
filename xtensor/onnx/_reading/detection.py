"""The ONNX operator with which detectors choose their boxes."""

import math
from typing import Any

from xtensor._core import dtypes
from xtensor._core.array import Array
from xtensor._core.elementwise import fill, where
from xtensor._namespace.creation import iota
from xtensor._namespace.elementwise import maximum, minimum
from xtensor._namespace.indexing import take_along_axis
from xtensor._namespace.manipulation import stack
from xtensor._namespace.searching import nonzero
from xtensor.onnx._reading.operators import operator
from xtensor.onnx._reading.values import single


@operator("NonMaxSuppression", 2, 3, 4, center_point_box=(0, 1))
def _suppress(
    boxes: Array,
    scores: Array,
    most: Any = None,
    overlap: Any = None,
    threshold: Any = None,
    /,
    *,
    center_point_box: int = 0,
) -> Array:
    """In each round, every class of every image keeps its best box and drops those it overlaps."""
    a, b = boxes[..., :2], boxes[..., 2:]
    low, high = (a - b / 2, a + b / 2) if center_point_box else (minimum(a, b), maximum(a, b))
    areas = (high - low).prod(-1)
    images, numbers = iota(len(boxes), boxes.device)[:, None], iota(boxes.shape[1], boxes.device)
    is_open = scores > (-math.inf if threshold is None else single(threshold))
    rounds: list[Array] = []
    while len(rounds) < (single(most) or 0) and is_open.any():
        best = where(is_open, scores, -math.inf).argmax(-1, keepdims=True)
        rounds.append(where(take_along_axis(is_open, best), best, -1)[..., 0])
        own = images[..., None], best
        sides = minimum(high[own], high[:, None]) - maximum(low[own], low[:, None])
        shared = maximum(sides, 0).prod(-1)
        is_covered = shared / (areas[own] + areas[:, None] - shared) > (single(overlap) or 0)
        is_open = is_open & ~is_covered & (numbers != best)
    if not rounds:
        return fill((0, 3), 0, dtypes.int64, boxes.device)
    kept = stack(rounds, axis=-1)
    places = nonzero(kept >= 0)
    return stack((*places[:2], kept[places]), axis=-1)
