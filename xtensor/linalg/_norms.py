"""Norms of vectors and matrices. None overflows or underflows unless its result does."""

import math
import numbers
from typing import Literal

import numpy as np

from xtensor._core import dispatch, dtypes, elementwise, views
from xtensor._core.array import Array
from xtensor._core.layout import Shape, as_axes, reduced_shape
from xtensor._core.matrix_primitives import P_NORM
from xtensor._core.precision import rounded_once
from xtensor._namespace import checks, creation, elementwise as functions, statistics
from xtensor._namespace.checks import Axes
from xtensor.linalg._common import floating_stack
from xtensor.linalg._decompositions import svdvals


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
    return dispatch.apply(P_NORM, _p_norm(abs(x), axes, order), x, axes=axes, order=order)


def _p_norm(sizes: Array, axes: Shape, order: float) -> Array:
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
    ord: int | float | Literal["fro", "nuc"] | None = "fro",
) -> Array:
    """A norm of each matrix.

    "fro": the root of the sum of squares. "nuc": the sum of the singular values. 2: the largest of
    those. 1 and inf: the largest sum of magnitudes in a column and in a row. -2, -1 and -inf: the
    smallest instead.
    """
    x = floating_stack("matrix_norm", x)
    axes = down, across = x.ndim - 2, x.ndim - 1
    if ord is None or ord == "fro":
        norm = _norm(x, axes, 2)
    elif ord == "nuc":
        norm = _norm(svdvals(x), (down,), 1)
    elif ord in (2, -2):
        norm = _norm(svdvals(x), (down,), float(ord) * math.inf)
    elif ord in (1, -1, math.inf, -math.inf):
        sums = _norm(x, (down if ord in (1, -1) else across,), 1)
        norm = _norm(sums, axes, float(ord) * math.inf)
    else:
        raise ValueError(
            f"matrix_norm: ord must be 'fro', 'nuc', 1, 2, inf, -1, -2 or -inf, not {ord!r}"
        )
    return views.reshape(norm, reduced_shape(x._shape, axes, keepdims))
