"""Weighted means, covariances, percentiles and histograms."""

import builtins
import math
import operator
from typing import Any

import numpy as np

from xtensor._core import dispatch, dtypes, elementwise, primitives, views
from xtensor._core.array import Array
from xtensor._core.device import narrowed
from xtensor._core.dtypes import DType
from xtensor._core.elementwise import cast, require, where
from xtensor._core.layout import as_axes
from xtensor._core.precision import rounded_once, widened, without_autocast
from xtensor._extras.arrangement import diag
from xtensor._extras.order_statistics import Probabilities, nanquantile, quantile
from xtensor._extras.shaping import atleast_2d
from xtensor._namespace import checks, statistics
from xtensor._namespace.checks import Axes
from xtensor._namespace.creation import full_like, iota
from xtensor._namespace.data_types import astype
from xtensor._namespace.elementwise import clip, isfinite, sqrt
from xtensor._namespace.manipulation import concat, moveaxis, squeeze
from xtensor._namespace.searching import searchsorted
from xtensor._namespace.utility import diff


@rounded_once
def average(
    x: Array,
    /,
    axis: Axes = None,
    weights: Array | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Any:
    """The mean along `axis` with `weights`, which have the shape of `x` or of those axes.

    If `returned`, the sums of the weights come with it.
    """
    x, weights = checks.arrays("average", x, weights)
    x, axes = checks.floating("average", x), as_axes("average", axis, x.ndim)
    if weights is None:
        mean = statistics.mean(x, axis=axes, keepdims=keepdims)
        return (mean, full_like(mean, math.prod(x.shape[a] for a in axes))) if returned else mean
    x, weights = checks.promoted("average", x, weights)
    if weights.shape != x.shape:
        if axis is None or weights.shape != tuple(x.shape[each] for each in axes):
            kind = TypeError if axis is None else ValueError
            raise kind(f"average: weights of shape {weights.shape} fit no axis {axis} of {x.shape}")
        padded = weights[(..., *(None,) * (x.ndim - len(axes)))]
        weights = moveaxis(padded, tuple(range(len(axes))), axes)
    total = statistics.sum(weights, axis=axes, keepdims=keepdims)
    require(total != 0, ZeroDivisionError, "average: the weights sum to zero")
    mean = statistics.sum(x * weights, axis=axes, keepdims=keepdims) / total
    return (mean, views.broadcast(total, mean.shape).copy()) if returned else mean


def _fractions(name: str, x: Array, q: Any) -> Any:
    message = f"{name}: q must be in the range [0, 100]"
    if isinstance(q, (list, tuple)):
        q = checks.arrays(name, x, q)[1]
    if isinstance(q, Array):
        require((q >= 0) & (q <= 100), ValueError, message)
    elif not np.all((q >= 0) & (q <= 100)):
        raise ValueError(message)
    return q / 100


def percentile(
    x: Array,
    /,
    q: Probabilities,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Array:
    """`quantile`, with `q` from 0 to 100."""
    return quantile(x, _fractions("percentile", x, q), axis=axis, method=method, keepdims=keepdims)


def nanpercentile(
    x: Array,
    /,
    q: Probabilities,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
) -> Array:
    """`nanquantile`, with `q` from 0 to 100."""
    fractions = _fractions("nanpercentile", x, q)
    return nanquantile(x, fractions, axis=axis, method=method, keepdims=keepdims)


@without_autocast
def cov(
    m: Array,
    /,
    y: Array | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Array | None = None,
    aweights: Array | None = None,
    *,
    dtype: DType | None = None,
) -> Array:
    """The covariances of the rows of `m` and `y`, or of their columns unless `rowvar`.

    `fweights` count the observations and `aweights` rate them. The divisor loses `ddof`, by
    default 1, or 0 with `bias`. The result is in double precision unless `dtype` is given.
    """
    # array-api-extra's insists on float64, and reads the weights' sum, which a trace cannot.
    m, y, fweights, aweights = checks.arrays("cov", m, y, fweights, aweights)
    parts = [m] if y is None else [m, y]
    if any(part.ndim > 2 for part in parts):
        raise ValueError(f"cov takes at most 2 axes, not shapes {[part.shape for part in parts]}")
    rows = [atleast_2d(part) for part in parts]
    if not rowvar:  # NumPy turns an `m` of one row, but no such `y`
        rows = [x.T if (len(x) != 1 if n else m.ndim != 1) else x for n, x in enumerate(rows)]
    common = dtypes.promote_all([dtypes.float64, *(part.dtype for part in parts)])
    data = astype(concat(rows), dtype or narrowed(common, m.device), copy=False)
    x, lost = widened(data), int(not bias) if ddof is None else ddof
    weights = None
    for name, given in (("fweights", fweights), ("aweights", aweights)):
        if given is not None:
            if given.shape != x.shape[1:]:
                raise ValueError(f"cov: {name} of shape {given.shape} do not fit {x.shape[1:]}")
            require(given >= 0, ValueError, f"cov: {name} must not be negative")
            factor = cast(given, dtypes.real_of(x.dtype))
            weights = factor if weights is None else weights * factor
    if fweights is not None:
        require(fweights == fweights // 1, TypeError, "cov: fweights must be whole numbers")
    x = x - average(x, 1, weights, keepdims=True)
    if weights is None:
        products = x @ x.T.conj() / max(x.shape[1] - lost, 0)
    else:
        total = weights.sum()
        share = 1 if aweights is None else (weights * cast(aweights, total.dtype)).sum() / total
        products = x @ (x * weights).T.conj() / clip(total - lost * share, 0)
    return squeeze(cast(products, data.dtype))


def corrcoef(
    x: Array, /, y: Array | None = None, rowvar: bool = True, *, dtype: DType | None = None
) -> Array:
    """Pearson's correlations between the variables that `cov` takes."""
    covariances = cov(x, y, rowvar, dtype=dtype)
    if not covariances.ndim:
        return covariances / covariances
    deviations = sqrt(diag(covariances).real)
    result = covariances / deviations[:, None] / deviations
    for part in (result.real, result.imag) if result.dtype.kind == "c" else (result,):
        part[...] = clip(part, -1, 1)
    return result


def digitize(x: Array, /, bins: Array, right: bool = False) -> Array:
    """The number of the bin of each value, among edges that rise or fall.

    A value on an edge belongs to the bin above it, or below it if `right`.
    """
    x, bins = (checks.ordered("digitize", each) for each in checks.arrays("digitize", x, bins))
    side: Any = "left" if right else "right"
    rising = searchsorted(bins, x, side=side)
    if bins.size < 2:
        return rising
    rises, falls = ~(bins[1:] < bins[:-1]).any(), ~(bins[1:] > bins[:-1]).any()
    require(rises | falls, ValueError, "digitize: the bins must only rise or only fall")
    return where(rises, rising, bins.size - searchsorted(bins[::-1], x, side=side))


def _edges(x: Array, bins: Any, ends: Any) -> Array:
    if isinstance(bins, str):
        raise ValueError(f"histogram: bins must be a number or the edges, not the rule {bins!r}")
    if isinstance(bins, (list, tuple, builtins.range)) or np.ndim(bins) > 0:
        edges: Array = checks.arrays("histogram", x, bins)[1]
        if edges.ndim != 1:
            raise ValueError(f"histogram: the edges must be 1-D, not of shape {edges.shape}")
        require(edges[1:] >= edges[:-1], ValueError, "histogram: the edges must not fall")
        return edges.copy()
    if (count := operator.index(bins)) < 1:
        raise ValueError(f"histogram: the number of bins must be positive, not {count}")
    if ends is None:
        ends = (x.min(), x.max()) if x.size else (0.0, 1.0)
    low, high = (checks.floating("histogram", e) for e in checks.arrays("histogram", x, *ends)[1:])
    message = "histogram: the range must be finite, and not fall; data with NaN needs range="
    require(isfinite(low) & isfinite(high) & (low <= high), ValueError, message)
    low, high = widened(low), widened(high)
    low, high = where(low == high, low - 0.5, low), where(low == high, high + 0.5, high)
    index = iota(count + 1, x.device)
    edges = where(index == count, high, cast(index, low.dtype) * ((high - low) / count) + low)
    return cast(edges, x.dtype) if x.dtype.kind == "f" else edges


def histogram(
    x: Array,
    /,
    bins: int | Array = 10,
    range: tuple[float, float] | None = None,
    density: bool | None = None,
    weights: Array | None = None,
) -> tuple[Array, Array]:
    """How many values, or how much of their `weights`, lie in each bin; and the bins' edges.

    `bins` is the edges, or a number of equal bins over `range`, by default that of the data. Only
    the last bin includes its upper edge. With `density` the result integrates to 1.
    """
    x, weights = checks.arrays("histogram", x, weights)
    if weights is not None and weights.shape != x.shape:
        raise ValueError(f"histogram: weights of shape {weights.shape} do not fit {x.shape}")
    x = views.flatten(checks.ordered("histogram", x))
    edges = _edges(x, bins, range)
    terms = full_like(x, 1, dtype=dtypes.int64) if weights is None else views.flatten(weights)
    # The first and the last place collect what lies outside.
    places = where(x == edges[-1], edges.size - 1, searchsorted(edges, x, side="right"))
    totals = dispatch.apply(
        primitives.INDEX_ADD, widened(terms), places, axis=0, size=edges.size + 1
    )
    counts = elementwise.copy(totals[1:-1], terms.dtype)
    if density:
        counts = counts / cast(diff(edges), narrowed(dtypes.float64, x.device)) / counts.sum()
    return counts, edges
