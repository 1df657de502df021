"""Sorting. It is always stable, and NaN counts as the largest value."""

from xtensor._core import dispatch, primitives, views
from xtensor._core.array import Array
from xtensor._core.layout import as_axis
from xtensor._core.primitives import Primitive
from xtensor._namespace import checks


def _along(op: Primitive, x: Array, axis: int, descending: bool) -> Array:
    x = checks.ordered(op.name, x)
    axis = as_axis(op.name, axis, x.ndim)
    result = dispatch.apply(op, views.move_axis(x, axis, -1), descending=bool(descending))
    return views.contiguous(views.move_axis(result, -1, axis))


def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """The indices that sort `x` along `axis`. Equal values keep their order."""
    return _along(primitives.ARGSORT, x, axis, descending)


def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    """A copy of `x` sorted along `axis`. NaN comes last, or first if `descending`."""
    return _along(primitives.SORT, x, axis, descending)
