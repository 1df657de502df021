"""Truth tests along axes, and differences."""

import operator

from xtensor._core import dtypes, elementwise, views
from xtensor._core.array import Array
from xtensor._core.layout import as_axes, as_axis, with_size
from xtensor._core.precision import rounded_once
from xtensor._namespace import checks, statistics
from xtensor._namespace.checks import Axes
from xtensor._namespace.manipulation import concat


def all(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Whether every element along `axis` is nonzero; true for no elements."""
    x = elementwise.cast(checks.array("all", x), dtypes.bool)
    return statistics.prod(x, axis=as_axes("all", axis, x.ndim), dtype=x._dtype, keepdims=keepdims)


def any(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Whether some element along `axis` is nonzero; false for no elements."""
    x = elementwise.cast(checks.array("any", x), dtypes.bool)
    return statistics.sum(x, axis=as_axes("any", axis, x.ndim), dtype=x._dtype, keepdims=keepdims)


@rounded_once
def diff(
    x: Array,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: Array | None = None,
    append: Array | None = None,
) -> Array:
    """Each element minus the one before it, `n` times over, after joining the ends on."""
    x = checks.array("diff", elementwise.beside(x, prepend, append)[0])
    axis = as_axis("diff", axis, x.ndim)
    if operator.index(n) < 0:
        raise ValueError(f"diff: the order n must not be negative, but is {n}")
    parts = checks.promoted("diff", *(part for part in (prepend, x, append) if part is not None))
    if len(parts) > 1 or n == 0:
        edge = with_size(x._shape, axis, 1)
        x = concat(
            [part if part.ndim else views.broadcast(part, edge) for part in parts], axis=axis
        )
    for _ in range(min(n, x._shape[axis] + 1)):
        size = max(x._shape[axis] - 1, 0)
        later, earlier = views.narrow(x, axis, 1, size), views.narrow(x, axis, 0, size)
        x = later != earlier if x._dtype.kind == "b" else later - earlier
    return x
