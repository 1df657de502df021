"""Functions that find positions, and `where`."""

from typing import Literal

from xtensor._core import dispatch, dtypes, elementwise, primitives, views
from xtensor._core.array import Array
from xtensor._core.layout import as_axes, as_axis
from xtensor._core.primitives import Reduction
from xtensor._namespace import checks, statistics
from xtensor._namespace.checks import Axes, Scalar


def _position(op: Reduction, x: Array, axis: int | None, keepdims: bool) -> Array:
    x = checks.array(op.name, x)
    if axis is not None:
        return statistics.extreme(op, x, as_axis(op.name, axis, x.ndim), keepdims)
    position = statistics.extreme(op, views.flatten(x), 0, False)
    return views.reshape(position, (1,) * x.ndim) if keepdims else position


def argmax(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The position of the first largest value, or first NaN; in the flat array by default."""
    return _position(primitives.ARGMAX, x, axis, keepdims)


def argmin(x: Array, /, *, axis: int | None = None, keepdims: bool = False) -> Array:
    """The position of the first smallest value, or first NaN; in the flat array by default."""
    return _position(primitives.ARGMIN, x, axis, keepdims)


def count_nonzero(x: Array, /, *, axis: Axes = None, keepdims: bool = False) -> Array:
    """How many elements along `axis` are nonzero."""
    mask = elementwise.cast(checks.array("count_nonzero", x), dtypes.bool)
    return statistics.sum(mask, axis=as_axes("count_nonzero", axis, mask.ndim), keepdims=keepdims)


def nonzero(x: Array, /) -> tuple[Array, ...]:
    """The indices of the nonzero elements in C order, as one array for each axis."""
    x = checks.array("nonzero", x)
    if not x.ndim:
        raise ValueError("nonzero: a 0-d array has no indices; reshape it to (1,)")
    flat = dispatch.apply(primitives.NONZERO, views.flatten(elementwise.cast(x, dtypes.bool)))
    indices = []
    for size in x._shape[:0:-1]:
        indices.append(flat % size)
        flat = flat // size
    return (flat, *reversed(indices))


def searchsorted(
    x1: Array,
    x2: Array | int | float,
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: Array | None = None,
) -> Array:
    """Where to insert `x2` so that the 1-D `x1`, or `x1[sorter]`, stays sorted."""
    x1, x2, sorter = elementwise.beside(x1, x2, sorter)
    x1 = checks.array("searchsorted", x1)
    if side not in ("left", "right"):
        raise ValueError(f"searchsorted: side must be 'left' or 'right', not {side!r}")
    if x1.ndim != 1:
        raise ValueError(f"searchsorted: the sorted array must be 1-D, not of shape {x1._shape}")
    if sorter is not None:
        sorter = checks.integers("searchsorted", "sorter", sorter, x1)
        if sorter._shape != x1._shape:
            raise ValueError(f"searchsorted: sorter has shape {sorter._shape}, not {x1._shape}")
        x1 = x1[sorter]
    (_, values), device, dtype = elementwise.unify("searchsorted", (x1, x2))
    is_whole = type(values) is int or (isinstance(values, Array) and values._dtype.kind in "iu")
    if x1._dtype.kind not in "iu" or not is_whole:
        x1, values = checks.promoted("searchsorted", x1, values)
        return _places(checks.ordered("searchsorted", x1), values, side)
    low, high = dtypes.INTEGER_RANGE[x1._dtype]
    if type(values) is int:
        if not low <= values <= high:
            return elementwise.fill((), 0 if values < low else x1.size, dtypes.int64, device)
        return _places(x1, elementwise.fill((), values, dtype, device), side)
    if dtype.kind in "iu":
        return _places(elementwise.cast(x1, dtype), elementwise.cast(values, dtype), side)
    # Only floats hold both dtypes, and they would round. What `x1` cannot hold goes at its ends.
    inside = _places(x1, elementwise.cast(values, x1._dtype), side)
    return where(values < low, 0, where(values > high, x1.size, inside))


def _places(x: Array, values: Array, side: str) -> Array:
    return dispatch.apply(primitives.SEARCHSORTED, x, values, right=side == "right")


def where(condition: Array, x1: Array | Scalar, x2: Array | Scalar, /) -> Array:
    """`x1` where `condition` is true, and `x2` elsewhere."""
    if not isinstance(condition, Array):
        condition, x1, x2 = elementwise.beside(condition, x1, x2)
        device = next((x.device for x in (x1, x2) if isinstance(x, Array)), None)
        condition = checks.array("where", condition)
        if device and not condition.ndim:
            condition = condition.to_device(device)
    return elementwise.where(condition, x1, x2)
