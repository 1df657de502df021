"""Medians, quantiles, the largest elements, and counts."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from xtensor._core import dispatch, dtypes, elementwise, elementwise_ops as ops, primitives, views
from xtensor._core.array import Array
from xtensor._core.device import narrowed
from xtensor._core.elementwise import cast, where
from xtensor._core.layout import Shape, as_axes, as_axis, as_shape, reduced_shape
from xtensor._core.precision import rounded_once
from xtensor._namespace import checks, statistics
from xtensor._namespace.checks import Axes
from xtensor._namespace.conversion import asarray
from xtensor._namespace.creation import iota
from xtensor._namespace.elementwise import ceil, floor, isfinite, isnan, round as round_to_even
from xtensor._namespace.indexing import take_along_axis
from xtensor._namespace.manipulation import concat
from xtensor._namespace.sorting import sort

Position = Callable[[Any, Array], Array]
Probabilities = Array | float | Sequence[float]
_LONG_ROW, _MANY, _FEW_RANKS = range(1 << 15, 1 << 31), 1 << 20, 8


def _plotting(alpha: float, beta: float) -> Position:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _halfway(at: Array) -> Array:
    return (floor(at) + ceil(at)) / 2


# Where quantile q lies among n sorted values, by the methods that pick one of them...
_PICKING: dict[str, Position] = {
    "lower": lambda n, q: floor((n - 1) * q),
    "higher": lambda n, q: ceil((n - 1) * q),
    "nearest": lambda n, q: round_to_even((n - 1) * q),
    "inverted_cdf": lambda n, q: ceil(n * q) - 1,
    "closest_observation": lambda n, q: round_to_even(n * q) - 1,
}
# ...and by those that interpolate between two.
_METHODS: dict[str, Position] = _PICKING | {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: _halfway((n - 1) * q),
    "averaged_inverted_cdf": lambda n, q: _halfway(n * q) - 0.5,
    "interpolated_inverted_cdf": _plotting(0, 1),
    "hazen": _plotting(1 / 2, 1 / 2),
    "weibull": _plotting(0, 0),
    "median_unbiased": _plotting(1 / 3, 1 / 3),
    "normal_unbiased": _plotting(3 / 8, 3 / 8),
}


def _rows(name: str, x: Array, axis: Axes, keepdims: bool) -> tuple[Array, Shape]:
    """A row for each element of the result, and its shape. An empty row becomes a NaN."""
    x = checks.ordered(name, x)
    axes = as_axes(name, axis, x.ndim)
    shape = reduced_shape(x.shape, axes, keepdims)
    size = math.prod(x.shape[each] for each in axes)
    if not size:
        dtype = checks.floating(name, x).dtype
        return elementwise.fill((math.prod(shape), 1), math.nan, dtype, x.device), shape
    moved = views.permute(x, (*(each for each in range(x.ndim) if each not in axes), *axes))
    return views.reshape(moved, (math.prod(shape), size)), shape


def _count_numbers(rows: Array) -> Array:
    """How much of each row is not NaN; 1 at least, so that a row of NaNs gives one of them."""
    count = statistics.sum(~isnan(rows), axis=1, keepdims=True)
    return elementwise.binary(ops.MAXIMUM, count, 1)


def _ranked(rows: Array, *ranks: Array | range) -> list[Array]:
    """The elements at some places of each sorted row. A few of long rows are quicker to select."""
    widths = [len(each) if isinstance(each, range) else each.shape[1] for each in ranks]
    is_long = rows.shape[1] in _LONG_ROW and rows.size >= _MANY
    if not is_long or sum(widths) > _FEW_RANKS:
        rows = sort(rows)
        return [
            rows[:, at.start : at.stop] if isinstance(at, range) else take_along_axis(rows, at)
            for at in ranks
        ]
    arrays = (
        iota(len(at), rows.device) + at.start if isinstance(at, range) else at for at in ranks
    )
    places = [views.broadcast(at, (len(rows), at.shape[-1])) for at in arrays]
    found = dispatch.apply(primitives.RANKED, rows, concat(places, axis=1))
    ends = itertools.accumulate(widths)
    return [found[:, end - width : end] for end, width in zip(ends, widths, strict=True)]


def _last(rows: Array) -> range:
    """Where a NaN would be."""
    return range(rows.shape[1] - 1, rows.shape[1])


def _spread_nan(last: Array, result: Array) -> Array:
    return where(isnan(last), last, result) if last.dtype.kind == "f" else result


@rounded_once
def median(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The middle value along `axis`, or the mean of the middle two; NaN if there is a NaN."""
    rows, shape = _rows("median", x, axis, keepdims)
    size = rows.shape[1]
    middle, last = _ranked(rows, range((size - 1) // 2, size // 2 + 1), _last(rows))
    return views.reshape(_spread_nan(last, statistics.mean(middle, axis=1, keepdims=True)), shape)


@rounded_once
def nanmedian(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """The `median` of the elements that are not NaN; NaN if there are none."""
    rows, shape = _rows("nanmedian", checks.floating("nanmedian", x), axis, keepdims)
    count = _count_numbers(rows)
    low, high = _ranked(rows, (count - 1) // 2, count // 2)
    return views.reshape(where(count % 2 == 1, low, (low + high) / 2), shape)


@rounded_once
def quantile(
    x: Array,
    /,
    q: Probabilities,
    *,
    axis: Axes = None,
    method: str = "linear",
    keepdims: bool = False,
) -> Array:
    """The values below which the fractions `q` of `x` lie; NaN if there is a NaN.

    The axes of `q` come first in the result. `method` is any of `numpy.quantile`'s.
    """
    return _quantile("quantile", x, q, axis, method, keepdims, skip_nan=False)


@rounded_once
def nanquantile(
    x: Array,
    /,
    q: Probabilities,
    *,
    axis: Axes = None,
    method: str = "linear",
    keepdims: bool = False,
) -> Array:
    """The `quantile` of the elements that are not NaN; NaN if there are none."""
    return _quantile("nanquantile", x, q, axis, method, keepdims, skip_nan=True)


def _quantile(
    name: str, x: Array, q: Any, axis: Axes, method: str, keepdims: bool, *, skip_nan: bool
) -> Array:
    if method not in _METHODS:
        raise ValueError(f"{name}: method must be one of {tuple(_METHODS)}, not {method!r}")
    rows, shape = _rows(name, x, axis, keepdims)
    fractions = _fractions(name, q, rows)
    count = _count_numbers(rows) if skip_nan else rows.shape[1]
    at = _METHODS[method](count, views.reshape(fractions, (1, fractions.size)))
    at = where(at > count - 1, count - 1, where(at >= 0, at, 0))
    if method in _PICKING:
        result, last = _ranked(rows, cast(at, dtypes.int64), _last(rows))
    else:
        # The last value ends the last interval, so that the slope in `q` holds at both ends.
        below = cast(at, dtypes.int64)
        below = where((below == count - 1) & (below > 0), below - 1, below)
        above = where(below < count - 1, below + 1, below)
        *ends, last = _ranked(rows, below, above, _last(rows))
        low, high = (checks.floating(name, end) for end in ends)
        dtype = dtypes.promote(low.dtype, q.dtype) if isinstance(q, Array) else low.dtype
        result = _interpolate(cast(low, dtype), cast(high, dtype), cast(at - below, dtype))
    if not skip_nan:
        result = _spread_nan(last, result)
    return views.reshape(views.contiguous(result.T), fractions.shape + shape)


def _fractions(name: str, q: Any, like: Array) -> Array:
    """`q` as an array of numbers from 0 to 1."""
    message = f"{name}: q must be in the range [0, 1]; divide a percentage by 100"
    if isinstance(q, Array):
        dispatch.common_device(name, like, q)
    elif isinstance(q, (int, float, np.ndarray)) and not np.all((q >= 0) & (q <= 1)):
        raise ValueError(message)
    fractions = asarray(q, dtype=narrowed(dtypes.float64, like.device), device=like.device)
    elementwise.require((fractions >= 0) & (fractions <= 1), ValueError, message)
    return fractions


def _interpolate(low: Array, high: Array, weight: Array) -> Array:
    gap = high - low
    exact_at_ends = where(weight < 0.5, low + gap * weight, high - gap * (1 - weight))
    # Across an infinite gap, an end that has no weight must not turn the result into NaN.
    ends = (
        elementwise.binary(ops.CHAIN, 1 - weight, low),
        elementwise.binary(ops.CHAIN, weight, high),
    )
    return where(isfinite(gap), exact_at_ends, ends[0] + ends[1])


class TopKResult(NamedTuple):
    """What `top_k` gives."""

    values: Array
    indices: Array


def top_k(
    x: Array, /, k: int, *, axis: int = -1, mode: Literal["largest", "smallest"] = "largest"
) -> TopKResult:
    """The `k` largest or smallest values along `axis`, the most extreme first, and their indices.

    Equal values keep their order, and NaN counts as the largest.
    """
    x = checks.ordered("top_k", x)
    axis = as_axis("top_k", axis, x.ndim)
    if mode not in ("largest", "smallest"):
        raise ValueError(f"top_k: mode must be 'largest' or 'smallest', not {mode!r}")
    if not 0 <= operator.index(k) <= x.shape[axis]:
        raise ValueError(
            f"top_k: k must be from 0 to the size of axis {axis} of {x.shape}, not {k}"
        )
    options = {"descending": mode == "largest", "count": operator.index(k)}
    order = dispatch.apply(primitives.ARGSELECT, views.move_axis(x, axis, -1), **options)
    indices = views.contiguous(views.move_axis(order, -1, axis))
    return TopKResult(take_along_axis(x, indices, axis=axis), indices)


def bincount(
    x: Array, /, *, weights: Array | None = None, minlength: int = 0, length: int | None = None
) -> Array:
    """How often each of 0, 1, 2... occurs in the 1-D `x`, or the float64 sum of its `weights`.

    The number of bins depends on the largest value, unless `length` fixes it, as `compile` needs.
    """
    x = checks.array("bincount", elementwise.beside(x, weights)[0])
    x = checks.integers(
        "bincount", "the values", cast(x, dtypes.uint8) if x.dtype.kind == "b" else x
    )
    if x.ndim != 1:
        raise ValueError(f"bincount: the values must be 1-D, not of shape {x.shape}")
    if minlength < 0 or (length is not None and length < minlength):
        raise ValueError(f"bincount: need 0 <= minlength <= length, not {minlength} and {length}")
    if weights is None:
        terms = elementwise.fill(x.shape, 1, dtypes.int64, x.device)
    else:
        terms = weights if isinstance(weights, Array) else asarray(weights, device=x.device)
        terms = cast(terms, narrowed(dtypes.promote(terms.dtype, dtypes.float64), x.device))
        dispatch.common_device("bincount", x, terms)
        if terms.shape != x.shape:
            raise ValueError(f"bincount: weights of shape {terms.shape} do not fit {x.shape}")
    if length is None:
        length = max(int(statistics.max(x)) + 1 if x.size else 0, minlength)
    (size,) = as_shape("bincount", length)
    valid = (x >= 0) & (x < size)
    message = "bincount: the values must not be negative, and must be below length if it is given"
    elementwise.require(valid, ValueError, message)
    if not size:
        return elementwise.fill((0,), 0, terms.dtype, x.device)
    bins = where(valid, cast(x, dtypes.int64), 0)
    return dispatch.apply(primitives.INDEX_ADD, terms, bins, axis=0, size=size)
