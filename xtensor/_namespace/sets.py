"""The distinct values of an array. They come sorted, and every NaN is distinct."""

from typing import NamedTuple

from xtensor._core import dtypes, elementwise, views
from xtensor._core.array import Array
from xtensor._namespace import checks
from xtensor._namespace.creation import empty, full, ones, zeros
from xtensor._namespace.manipulation import concat
from xtensor._namespace.searching import nonzero, searchsorted
from xtensor._namespace.sorting import argsort, sort
from xtensor._namespace.statistics import cumulative_sum
from xtensor._namespace.utility import diff


class UniqueAllResult(NamedTuple):
    """What `unique_all` gives."""

    values: Array
    indices: Array
    inverse_indices: Array
    counts: Array


class UniqueCountsResult(NamedTuple):
    """What `unique_counts` gives."""

    values: Array
    counts: Array


class UniqueInverseResult(NamedTuple):
    """What `unique_inverse` gives."""

    values: Array
    inverse_indices: Array


def _order(flat: Array) -> Array:
    """A stable sorting order; complex numbers go by real part, then by imaginary part."""
    if flat._dtype.kind != "c":
        return argsort(flat)
    by_imag = argsort(flat.imag)
    return by_imag[argsort(flat.real[by_imag])]


def _sorted(name: str, x: Array) -> Array:
    flat = views.flatten(checks.array(name, x))
    return flat[_order(flat)] if flat._dtype.kind == "c" else sort(flat)


def _is_first(ordered: Array) -> Array:
    """Which elements of a sorted array differ from the one before."""
    first = ones(min(ordered.size, 1), dtype=dtypes.bool, device=ordered.device)
    return concat((first, ordered[1:] != ordered[:-1]))


def _counts(starts: Array, size: int) -> Array:
    return diff(starts, append=full(1, size, device=starts.device))


def _inverse(order: Array, is_first: Array) -> Array:
    inverse = empty(order._shape, dtype=dtypes.int64, device=order.device)
    inverse[order] = cumulative_sum(is_first) - 1
    return inverse


def isin(x1: Array | int, x2: Array | int, /, *, invert: bool = False) -> Array:
    """Whether each element of `x1` occurs in `x2`; whether it does not, if `invert`."""
    if isinstance(x2, (list, tuple, range)):
        x1, x2 = checks.arrays("isin", x1, x2)
    (x1, x2), device, _ = elementwise.unify("isin", (x1, x2))
    if not isinstance(x1, Array) or not isinstance(x2, Array):
        equal = elementwise.cast(x1 == x2, dtypes.bool)
        found = equal if isinstance(x1, Array) else equal.any()
    elif not x2.size:
        found = zeros(x1._shape, dtype=dtypes.bool, device=device)
    elif "c" in (x1._dtype.kind, x2._dtype.kind):
        labels = unique_inverse(concat((x1, x2), axis=None)).inverse_indices
        found = views.reshape(isin(labels[: x1.size], labels[x1.size :]), x1._shape)
    else:
        pool = _sorted("isin", x2)
        # Wrapping into the pool's dtype finds the one candidate exactly, where floats would not.
        keys = elementwise.cast(x1, x2._dtype) if x1._dtype.kind in "iu" else x1
        keys = keys if x2._dtype.kind in "iu" else x1
        found = pool[searchsorted(pool, keys) % pool.size] == x1
    return ~found if invert else found


def unique_all(x: Array, /) -> UniqueAllResult:
    """The distinct values, where each first occurs, which one each element is, and their counts."""
    x = checks.array("unique_all", x)
    flat = views.flatten(x)
    order = _order(flat)
    is_first = _is_first(flat[order])
    (starts,) = nonzero(is_first)
    indices, inverse = order[starts], views.reshape(_inverse(order, is_first), x._shape)
    return UniqueAllResult(flat[indices], indices, inverse, _counts(starts, flat.size))


def unique_counts(x: Array, /) -> UniqueCountsResult:
    """The distinct values, and how often each occurs."""
    ordered = _sorted("unique_counts", x)
    (starts,) = nonzero(_is_first(ordered))
    return UniqueCountsResult(ordered[starts], _counts(starts, ordered.size))


def unique_inverse(x: Array, /) -> UniqueInverseResult:
    """The distinct values, and the indices into them that rebuild `x`."""
    result = unique_all(x)
    return UniqueInverseResult(result.values, result.inverse_indices)


def unique_values(x: Array, /) -> Array:
    """The distinct values."""
    ordered = _sorted("unique_values", x)
    return ordered[_is_first(ordered)]
