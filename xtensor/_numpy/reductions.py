"""NumPy's reductions: ours, with `where=`, `initial=`, `dtype=` and `mean=` around them."""

import math
from collections.abc import Callable
from typing import Any

from xtensor import _extras
from xtensor._core import dtypes, elementwise, views
from xtensor._core.array import Array
from xtensor._core.layout import as_axes
from xtensor._core.precision import widened
from xtensor._namespace import checks, elementwise as functions, statistics, utility
from xtensor._namespace.manipulation import broadcast_to
from xtensor._numpy import formulas
from xtensor._numpy.operands import Unsupported, as_array, as_values, converted

Reduction = Callable[..., Array]


def _mask(x: Array, where: Array) -> Array:
    return broadcast_to(converted(where, bool, "safe", "where="), x.shape)


def masked(x: Array, where: Array, neutral: Any) -> Array:
    """`x`, with `neutral` for what `where=` leaves out."""
    return elementwise.where(_mask(x, where), x, neutral)


def _fold(
    reduce: Reduction, combine: Reduction, neutral: bool | None, *, skips_nan: bool = False
) -> Reduction:
    """`neutral` is the value that changes nothing; None for a maximum or a minimum."""

    def fold(
        x: Array,
        axis: Any = None,
        dtype: Any = None,
        keepdims: bool = False,
        initial: Any = None,
        where: Array | None = None,
    ) -> Array:
        options = {} if dtype is None else {"dtype": dtype}
        if dtype is not None:  # an integer can't hold the NaN that is to be skipped
            x = converted(elementwise.where(x == x, x, neutral) if skips_nan else x, dtype)
        if neutral is None and initial is not None:
            initial = as_values(initial, x.dtype, x.device)
            if not math.prod(x.shape[each] for each in as_axes(reduce.__name__, axis, x.ndim)):
                shape = utility.any(x, axis=axis, keepdims=keepdims).shape
                return views.broadcast(initial, shape).copy()
        if where is not None:
            if neutral is None and initial is None:
                raise ValueError(f"{reduce.__name__} has no identity, so where= needs initial=")
            x = masked(x, where, initial if neutral is None else neutral)
        result = reduce(x, axis=axis, keepdims=keepdims, **options)
        if initial is None:
            return result
        return combine(result, as_values(initial, result.dtype, x.device))

    return fold


sum = _fold(statistics.sum, functions.add, False)
prod = _fold(statistics.prod, functions.multiply, True)
nansum = _fold(_extras.nansum, functions.add, False, skips_nan=True)
nanprod = _fold(_extras.nanprod, functions.multiply, True, skips_nan=True)
max = _fold(statistics.max, functions.maximum, None)
min = _fold(statistics.min, functions.minimum, None)
nanmax = _fold(_extras.nanmax, formulas.fmax, None)
nanmin = _fold(_extras.nanmin, formulas.fmin, None)
all = _fold(utility.all, functions.logical_and, True)
any = _fold(utility.any, functions.logical_or, False)


def _floating(x: Array, dtype: Any) -> Array:
    if dtype is None:
        return checks.floating("mean", x)
    if dtypes.as_dtype(dtype).kind != ("c" if x.dtype.kind == "c" else "f"):
        raise Unsupported(f"dtype={dtypes.as_dtype(dtype)} for {x.dtype}")
    return converted(x, dtype)


def _counted(x: Array, where: Array | None, skips_nan: bool) -> Array:
    """Which elements count."""
    mask = _mask(x, as_array(True, x.device) if where is None else where)
    return mask & (x == x) if skips_nan else mask


def _ratio(x: Array, mask: Array, axis: Any, keepdims: bool, lost: float = 0) -> Array:
    """The sum of the elements that count, over their number less `lost`."""
    total = statistics.sum(elementwise.where(mask, x, 0), axis=axis, keepdims=keepdims)
    count = statistics.sum(mask, axis=axis, keepdims=keepdims)
    return total / functions.clip(converted(count, dtypes.real_of(x.dtype)) - lost, 0)


def _mean(plain: Reduction, skips_nan: bool) -> Reduction:
    def mean(
        x: Array,
        axis: Any = None,
        dtype: Any = None,
        keepdims: bool = False,
        where: Array | None = None,
    ) -> Array:
        x = _floating(x, dtype)
        if where is None:
            return plain(x, axis=axis, keepdims=keepdims)
        return converted(_ratio(widened(x), _counted(x, where, skips_nan), axis, keepdims), x.dtype)

    return mean


def _spread(plain: Reduction, skips_nan: bool, is_root: bool) -> Reduction:
    def spread(
        x: Array,
        axis: Any = None,
        dtype: Any = None,
        ddof: float | None = None,
        keepdims: bool = False,
        where: Array | None = None,
        mean: Any = None,
        correction: float = 0,
    ) -> Array:
        has_nan = skips_nan and dtypes.is_floating(x.dtype)
        x, lost = _floating(x, dtype), checks.correction(plain.__name__, correction, ddof or None)
        count = math.prod(x.shape[each] for each in as_axes(plain.__name__, axis, x.ndim))
        if where is None and mean is None and lost < count:
            return plain(x, axis=axis, correction=lost, keepdims=keepdims)
        wide, mask = widened(x), _counted(x, where, skips_nan)
        center = _ratio(wide, mask, axis, True) if mean is None else mean
        gaps = elementwise.where(mask, wide - center, 0)
        variance = _ratio((gaps * gaps.conj()).real, mask, axis, keepdims, lost)
        if has_nan:  # otherwise NumPy divides by zero here
            enough = statistics.sum(mask, axis=axis, keepdims=keepdims) > lost
            variance = elementwise.where(enough, variance, math.nan)
        result = statistics.root(variance) if is_root else variance
        return converted(result, x.dtype) if x.dtype._is_half else result

    return spread


mean, nanmean = _mean(statistics.mean, False), _mean(_extras.nanmean, True)
var, std = _spread(statistics.var, False, False), _spread(statistics.std, False, True)
nanvar, nanstd = _spread(_extras.nanvar, True, False), _spread(_extras.nanstd, True, True)


def ptp(x: Array, axis: Any = None, keepdims: bool = False) -> Array:
    return max(x, axis, keepdims=keepdims) - min(x, axis, keepdims=keepdims)
