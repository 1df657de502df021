"""Products of matrices and vectors."""

import math
from collections.abc import Sequence
from typing import Any

from xtensor._core import dispatch, dtypes, elementwise, views
from xtensor._core.array import Array
from xtensor._core.composite import composite
from xtensor._core.layout import Shape, as_axes, as_axis, broadcast_shapes
from xtensor._core.precision import autocasted, rounded_once, widened
from xtensor._core.primitives import CONCAT, FEW_ROWS, MATMUL, SUM
from xtensor._namespace import checks, statistics

_PIECE = 1 << 17  # elements


def has_few_rows(x: Array) -> bool:
    """Whether a product of `x` with a matrix takes as long as the reading of that matrix."""
    return 0 < math.prod(x._shape[:-1]) <= FEW_ROWS


def _reads_narrow_weights(x: Any, w: Any) -> bool:
    """Whether promotion would make a large copy for little work. A compiler sees that itself."""
    if not (isinstance(x, Array) and isinstance(w, Array)) or x._dtype is w._dtype:
        return False
    fits = w.ndim == 2 and x._shape[-1:] == w._shape[:1] and w.size > _PIECE and has_few_rows(x)
    is_narrow = x._dtype.kind == "f" and dtypes.promote(x._dtype, w._dtype) is x._dtype
    return fits and is_narrow and x.device is w.device and dispatch.current_tracer() is None


def _from_narrow(x: Array, w: Array) -> Array:
    if x.device.kind != "cpu":
        return _summed_products(x[:, :, None], w)
    step = max(_PIECE // len(w), 1)  # columns that stay in the cache once they are wide
    parts = (w[:, start : start + step] for start in range(0, w._shape[1], step))
    products = [dispatch.apply(MATMUL, x, elementwise.cast(part, x._dtype)) for part in parts]
    return dispatch.apply(CONCAT, *products, axis=1)


@composite("matmul")
def _summed_products(x: Array, w: Array) -> Array:
    total = dispatch.apply(SUM, widened(x) * w, axes=(1,), keepdims=True)
    return elementwise.cast(total, x._dtype)


def _by_matrix(x: Array, matrix: Array, columns: Shape) -> Array:
    """One tall product is faster than a stack of short ones."""
    if len(x._shape) == 2 and columns:
        return dispatch.apply(MATMUL, x, matrix)
    rows = views.reshape(x, (math.prod(x._shape[:-1]), x._shape[-1]))
    return views.reshape(dispatch.apply(MATMUL, rows, matrix), x._shape[:-1] + columns)


def matmul(x1: Array, x2: Array, /) -> Array:
    """The matrix product. Leading axes broadcast; a 1-D operand is a row or a column."""
    x1, x2 = autocasted(x1, x2)
    if _reads_narrow_weights(x1, x2):
        rows = views.reshape(x1, (x1.size // len(x2), len(x2)))
        return views.reshape(_from_narrow(rows, x2), (*x1._shape[:-1], x2._shape[1]))
    x1, x2 = checks.promoted("matmul", x1, x2)
    if len(x2._shape) == 2 and x1._shape[-1:] == x2._shape[:1]:
        return _by_matrix(x1, x2, x2._shape[1:])
    if not (x1.ndim and x2.ndim) or x1._shape[-1] != x2._shape[-min(x2.ndim, 2)]:
        raise ValueError(
            f"matmul: shapes {x1._shape} and {x2._shape} do not fit; the last size of the first "
            "must equal the second-to-last (or only) size of the second"
        )
    columns = x2._shape[-1:] if x2.ndim > 1 else ()
    b = x2 if columns else x2[:, None]
    if not columns:
        return _by_matrix(x1, b, ())
    a = x1 if x1.ndim > 1 else x1[None]
    name = f"matmul of {x1._shape} and {x2._shape}: the batch"
    batch = broadcast_shapes(name, a._shape[:-2], b._shape[:-2])
    a, b = (views.broadcast(x, batch + x._shape[-2:]) for x in (a, b))
    return views.reshape(dispatch.apply(MATMUL, a, b), batch + x1._shape[-2:-1] + columns)


def matrix_transpose(x: Array, /) -> Array:
    """A view with the last two axes swapped."""
    return checks.array("matrix_transpose", x).mT


def tensordot(
    x1: Array, x2: Array, /, *, axes: int | tuple[Sequence[int], Sequence[int]] = 2
) -> Array:
    """The sum of products over the last `axes` axes of `x1` and the first of `x2`.

    `axes` may also be two sequences that name the axes to pair.
    """
    x1, x2 = checks.promoted("tensordot", *autocasted(x1, x2))
    if not isinstance(axes, (tuple, list)):
        if axes < 0:
            raise ValueError(f"tensordot: the number of axes must not be negative, but is {axes}")
        axes = tuple(range(-axes, 0)), tuple(range(axes))
    left, right = as_axes("tensordot", axes[0], x1.ndim), as_axes("tensordot", axes[1], x2.ndim)
    paired = [x1._shape[axis] for axis in left]
    if paired != [x2._shape[axis] for axis in right]:
        raise ValueError(f"tensordot: axes {axes} of shapes {x1._shape} and {x2._shape} differ")
    a = views.permute(x1, (*(axis for axis in range(x1.ndim) if axis not in left), *left))
    b = views.permute(x2, (*right, *(axis for axis in range(x2.ndim) if axis not in right)))
    rows, inner, columns = a._shape[: a.ndim - len(left)], math.prod(paired), b._shape[len(right) :]
    a, b = views.reshape(a, (math.prod(rows), inner)), views.reshape(b, (inner, math.prod(columns)))
    return views.reshape(dispatch.apply(MATMUL, a, b), rows + columns)


@rounded_once
def vecdot(x1: Array, x2: Array, /, *, axis: int = -1) -> Array:
    """The sum of `conj(x1) * x2` along `axis`; the other axes broadcast."""
    x1, x2 = checks.promoted("vecdot", x1, x2)
    a, b = (views.move_axis(x, as_axis("vecdot", axis, x.ndim), -1) for x in (x1, x2))
    if a._shape[-1] != b._shape[-1]:
        raise ValueError(f"vecdot: shapes {x1._shape} and {x2._shape} differ along axis {axis}")
    broadcast_shapes("vecdot", a._shape, b._shape)
    products = (a.conj() if a._dtype.kind == "c" else a) * b
    return statistics.sum(elementwise.cast(products, x1._dtype), axis=-1, dtype=x1._dtype)
