"""Stable orders along the last axis, in which NaN is the largest value."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_SHARE = 4  # unless a selection leaves out all but one in so many, sorting is as fast
_SAMPLES = 64  # blocks of a long row, for each element that is wanted


def order(data: NDArray[Any], descending: bool) -> NDArray[Any]:
    """The positions that sort each row."""
    if not descending:
        return np.argsort(data, stable=True)
    backwards = np.argsort(data[..., ::-1], stable=True)
    return np.asarray(data.shape[-1] - 1 - backwards[..., ::-1])


def _bounds(rows: NDArray[Any], descending: bool, count: int) -> NDArray[Any]:
    """For each row, a value that at least `count` elements don't come after, and seldom more."""
    blocks = _SAMPLES * max(count, 16)
    if (depth := rows.shape[1] // blocks) > 1:  # the blocks' best are elements too, and far fewer
        extreme = np.maximum if descending else np.fmin
        rows = extreme.reduce(rows[:, : depth * blocks].reshape(-1, depth, blocks), axis=1)
    place = rows.shape[1] - count if descending else count - 1
    return np.partition(rows, place)[:, place, None]


def select(data: NDArray[Any], descending: bool, count: int) -> NDArray[Any]:
    """The first `count` of `order`, from sorting only the elements that can be among them."""
    size = data.shape[-1]
    if data.size and 0 < count * _SHARE < size:
        rows = data.reshape(-1, size)
        bounds = _bounds(rows, descending, count)
        found = np.flatnonzero(~(rows < bounds if descending else rows > bounds))
        if found.size * _SHARE < data.size:
            lines, places = np.divmod(found, size)
            ranked = order(rows[lines, places], descending)
            ranked = ranked[np.argsort(lines[ranked], stable=True)]
            starts = np.searchsorted(lines, np.arange(len(rows)))[:, None]
            chosen: NDArray[Any] = places[ranked[starts + np.arange(count)]]
            return chosen.reshape(*data.shape[:-1], count)
    return order(data, descending)[..., :count].copy()


def ranked(data: NDArray[Any], ranks: NDArray[Any]) -> NDArray[Any]:
    """The elements at some places of each sorted row. NumPy is quick only at one place a time."""
    found = np.empty(ranks.shape, data.dtype)
    for line in np.ndindex(ranks.shape[:-1]):
        row, start = data[line].copy(), 0
        for rank in sorted(set(ranks[line].tolist())):
            row[start:].partition(rank - start)
            start = rank + 1
        found[line] = row[ranks[line]]
    return found
