"""Norms of vectors and matrices. None overflows or underflows unless its result does."""

import math
import numbers
from typing import Literal

import numpy as np

from xtensor._core import dispatch, dtypes, elementwise, views
from xtensor._core.array import Array
from xtensor._core.composite import composite
from xtensor._core.layout import Shape, as_axes, reduced_shape
from xtensor._core.matrix_primitives import P_NORM
from xtensor._core.precision import rounded_once
from xtensor._namespace import checks, creation, elementwise as functions, statistics, utility
from xtensor._namespace.checks import Axes
from xtensor.linalg._common import floating_square, floating_stack
from xtensor.linalg._decompositions import svdvals
from xtensor.linalg._systems import inv, slogdet

Order = int | float | Literal["fro", "nuc"] | None


def _norm(x: Array, axes: Shape, order: float) -> Array:
    """The norm over `axes`, which are kept."""
    real = dtypes.real_of(x._dtype)
    if any(x._shape[axis] == 0 for axis in axes):
        shape, value = reduced_shape(x._shape, axes, True), math.inf if order < 0 else 0.0
        return creation.full(shape, value, dtype=real, device=x.device)
    if order == 0:
        return elementwise.cast(statistics.sum(x != 0, axis=axes, keepdims=True), real)
    if order == 1:
        return statistics.sum(abs(x), axis=axes, keepdims=True)
    if abs(order) == math.inf:
        extreme = statistics.max if order > 0 else statistics.min
        return extreme(abs(x), axis=axes, keepdims=True)
    values = elementwise.constant(x)
    if abs(order) < 1:  # such powers stay in range, where the ratios to one element would not
        norms = statistics.sum(abs(values) ** order, axis=axes, keepdims=True) ** (1 / order)
    else:
        norms = _scaled_norm(values, axes, order)
    return dispatch.apply(P_NORM, norms, x, axes=axes, order=order)


@composite("norm")
def _scaled_norm(x: Array, axes: Shape, order: float) -> Array:
    sizes = abs(x)
    extreme = statistics.max if order > 0 else statistics.min
    reference = extreme(sizes, axis=axes, keepdims=True)
    is_usable = (reference > 0) & (reference < math.inf)
    if order == 2:  # a power of two scales without rounding, so that exact cases stay exact
        spacing = reference - functions.nextafter(reference, 0.0)
        reference = spacing / float(np.finfo(sizes._dtype._numpy).eps)
    scale = elementwise.where(is_usable, reference, 1)
    total = statistics.sum((sizes / scale) ** order, axis=axes, keepdims=True)
    return (functions.sqrt(total) if order == 2 else total ** (1 / order)) * scale


@rounded_once
def vector_norm(
    x: Array, /, *, axis: Axes = None, keepdims: bool = False, ord: int | float = 2
) -> Array:
    """`sum(abs(x) ** ord) ** (1 / ord)` along `axis`, or over all elements.

    For `ord` inf and -inf it is the largest and smallest magnitude, and 0 counts nonzeros.
    """
    x = checks.floating("vector_norm", x)
    if not isinstance(ord, numbers.Real) or math.isnan(ord):
        raise ValueError(f"vector_norm: ord must be a number, inf or -inf, not {ord!r}")
    axes = tuple(sorted(as_axes("vector_norm", axis, x.ndim)))
    return views.reshape(_norm(x, axes, float(ord)), reduced_shape(x._shape, axes, keepdims))


@rounded_once
def matrix_norm(
    x: Array,
    /,
    *,
    keepdims: bool = False,
    ord: Order = "fro",
) -> Array:
    """A norm of each matrix.

    "fro": the root of the sum of squares. "nuc": the sum of the singular values. 2: the largest of
    those. 1 and inf: the largest sum of magnitudes in a column and in a row. -2, -1 and -inf: the
    smallest instead.
    """
    x = floating_stack("matrix_norm", x)
    axes = down, across = x.ndim - 2, x.ndim - 1
    if ord is None or ord == "fro":
        result = _norm(x, axes, 2)
    elif ord == "nuc":
        result = _norm(svdvals(x), (down,), 1)
    elif ord in (2, -2):
        result = _norm(svdvals(x), (down,), float(ord) * math.inf)
    elif ord in (1, -1, math.inf, -math.inf):
        sums = _norm(x, (down if ord in (1, -1) else across,), 1)
        result = _norm(sums, axes, float(ord) * math.inf)
    else:
        raise ValueError(
            f"matrix_norm: ord must be 'fro', 'nuc', 1, 2, inf, -1, -2 or -inf, not {ord!r}"
        )
    return views.reshape(result, reduced_shape(x._shape, axes, keepdims))


def norm(x: Array, /, ord: Order = None, axis: Axes = None, keepdims: bool = False) -> Array:
    """`vector_norm` along one axis, or `matrix_norm` over two, as in NumPy.

    With neither `ord` nor `axis`, it is the root of the sum of all the squares.
    """
    x = checks.floating("norm", x)
    axes = as_axes("norm", axis, x.ndim)
    if ord is None and (axis is None or len(axes) in (1, 2)):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    if len(axes) == 1:
        if ord is None or isinstance(ord, str):
            raise ValueError(f"norm: ord {ord!r} is for matrices; a vector's must be a number")
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError(
            f"norm needs one axis or two, not {len(axes)} of shape {x._shape}; name them with "
            "axis, or use vector_norm"
        )
    matrices = views.permute(x, (*(each for each in range(x.ndim) if each not in axes), *axes))
    shape = reduced_shape(x._shape, axes, keepdims)
    return views.reshape(matrix_norm(matrices, ord=ord), shape)


def cond(x: Array, /, p: Order = None) -> Array:
    """Each matrix's `matrix_norm` of order `p`, by default 2, times that of its inverse.

    It is inf for a singular matrix. With 2 and -2 the matrices need not be square.
    """
    x = floating_stack("cond", x)
    if 0 in x._shape[-2:]:
        raise ValueError(f"cond: the empty matrices of shape {x._shape} have no condition number")
    if p is None or p in (2, -2):
        values = svdvals(x)
        above, below = (values[..., end] for end in ((-1, 0) if p == -2 else (0, -1)))
        return elementwise.where(
            below == 0, math.inf, above / elementwise.where(below == 0, 1, below)
        )
    x = floating_square("cond", x)
    size = matrix_norm(x, ord=p, keepdims=True)
    has_nan = utility.any(x != x, axis=(-2, -1))
    x = x / elementwise.where(size > 0, size, 1)  # so the inverse overflows only if the result does
    is_infinite = ~utility.all(functions.isfinite(x), axis=(-2, -1))
    is_singular = is_infinite | (slogdet(elementwise.constant(x)).sign == 0)
    identity = creation.positions(x, -2) == creation.positions(x, -1)
    inverse = inv(elementwise.where(is_singular[..., None, None], identity, x))
    result = matrix_norm(inverse, ord=p) * (size[..., 0, 0] != 0)
    result = elementwise.where(is_singular | (result != result), math.inf, result)
    return elementwise.where(has_nan, math.nan, result)
