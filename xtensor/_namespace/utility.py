"""Truth tests along axes, and differences."""

import operator

from xtensor._core import dispatch, dtypes, elementwise, views
from xtensor._core.array import Array
from xtensor._core.layout import as_axes, as_axis, with_size
from xtensor._core.precision import rounded_once
from xtensor._core.primitives import PROD, SUM, Reduction
from xtensor._namespace import checks
from xtensor._namespace.checks import Axes
from xtensor._namespace.manipulation import concat


def _truth(op: Reduction, name: str, x: Array, axis: Axes, keepdims: bool) -> Array:
    given = checks.array(name, x)
    x, axes = elementwise.cast(given, dtypes.bool), as_axes(name, axis, given.ndim)
    if not axes and x is not given:  # as libraries test one element
        return x
    return dispatch.apply(op, x, axes=tuple(sorted(axes)), keepdims=keepdims)


def all(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Whether every element along `axis` is nonzero; true for no elements."""
    return _truth(PROD, "all", x, axis, keepdims)


def any(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """Whether some element along `axis` is nonzero; false for no elements."""
    return _truth(SUM, "any", x, axis, keepdims)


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
