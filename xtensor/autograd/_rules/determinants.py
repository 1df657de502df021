"""Derivatives of determinants. That of `det` is the cofactors, which singular matrices have too."""

import math

import numpy as np

from xtensor._core import dispatch, elementwise, views
from xtensor._core.array import Array
from xtensor._core.elementwise import constant, where
from xtensor._core.matrix_primitives import COFACTORS, DET, LU, SLOGDET
from xtensor._namespace import creation, elementwise as functions, statistics
from xtensor._namespace.indexing import take_along_axis
from xtensor._namespace.manipulation import concat
from xtensor._namespace.sorting import argsort
from xtensor.autograd._rules.define import chain, conj, derivative
from xtensor.autograd._rules.matrices import on_diagonal, rounding
from xtensor.linalg import inv, solve_triangular
from xtensor.linalg._common import decompose
from xtensor.linalg._products import diagonal_view

_WORK_SIZE = 1 << 22  # elements that a second derivative works on at a time


def _diagonal_blocks(x: Array, size: int) -> Array:
    """A view of the squares of `size` along the diagonal, with an axis for them."""
    *batch, down, across = x._strides
    shape = (*x._shape[:-2], x._shape[-1] // size, size, size)
    return x._view(shape, (*batch, size * (down + across), down, across))


def _triangular_adjugate(u: Array) -> Array:
    """The adjugate of an upper triangle, from those of its halves, without a division."""
    size, batch = u._shape[-1], u._shape[:-2]
    full = 1 << (size - 1).bit_length()
    identity = creation.eye(full, dtype=u._dtype, device=u.device)
    padded = elementwise.copy(views.broadcast(identity, (*batch, full, full)))
    padded[..., :size, :size] = u
    determinants = _diagonal_blocks(padded, 1)
    adjugates = creation.ones_like(determinants)
    while (half := adjugates._shape[-1]) < full:
        first, second = adjugates[..., ::2, :, :], adjugates[..., 1::2, :, :]
        above, below = determinants[..., ::2, :, :], determinants[..., 1::2, :, :]
        corner = -(first @ _diagonal_blocks(padded, 2 * half)[..., :half, half:] @ second)
        top = concat((first * below, corner), axis=-1)
        bottom = concat((creation.zeros_like(corner), second * above), axis=-1)
        adjugates, determinants = concat((top, bottom), axis=-2), above * below
    return adjugates[..., 0, :size, :size]


def _exponents(sizes: Array) -> Array:
    return functions.log2(where(sizes > 0, sizes, 1))


def _scaled(x: Array, exponents: Array) -> Array:
    """`x * 2 ** exponents`, in two steps so that the factor can't overflow."""
    limit = np.finfo(exponents._dtype._numpy).maxexp - 2
    exponents = functions.clip(exponents, -2 * limit, 2 * limit)
    half = functions.floor(exponents / 2)
    return x * 2.0**half * 2.0 ** (exponents - half)


def _cofactor_values(x: Array) -> Array:
    """The cofactors from LU. Powers of two are taken out of rows and columns, and put back last."""
    of_rows = functions.round(_exponents(statistics.max(abs(x), axis=-1, keepdims=True)))
    factors, order, sign, _ = decompose(LU, _scaled(x, -of_rows))
    upper = creation.triu(factors)
    pivots, largest = abs(diagonal_view("det", upper)), statistics.max(abs(upper), axis=-2)
    # Rounding the running sum keeps every product of neighbouring pivots near 1.
    sizes = _exponents(where(pivots > rounding(x) * largest, pivots, largest))
    totals = functions.round(statistics.cumulative_sum(sizes, axis=-1, include_initial=True))
    of_columns = (totals[..., 1:] - totals[..., :-1])[..., None, :]
    adjugate = _triangular_adjugate(_scaled(upper, -of_columns))
    shuffled = solve_triangular(factors.mT, adjugate.mT, unit_diagonal=True)
    values = take_along_axis(shuffled, argsort(order)[..., None], axis=-2) * sign[..., None, None]
    total = statistics.sum(of_rows, axis=-2, keepdims=True) + totals[..., None, -1:]
    return _scaled(values, total - of_rows - of_columns)


def _cofactors(x: Array) -> Array:
    return dispatch.apply(COFACTORS, _cofactor_values(constant(x)), x) if x.size else x


def _cofactors_by_matrix(g: Array, y: Array) -> Array:
    """Weighting row i of the cofactors gives the determinant with those weights as row i."""
    size, rows, total = y._shape[-1], creation.positions(y, -2)[..., None, :, :], 0 * g
    step = max(_WORK_SIZE // y.size, 1)
    for start in range(0, size, step):
        replaced = creation.arange(start, min(start + step, size), device=y.device)
        is_replaced = rows == replaced[:, None, None]
        each = _cofactors(where(is_replaced, conj(g)[..., None, :, :], y[..., None, :, :]))
        total = total + conj(statistics.sum(where(is_replaced, 0, each), axis=-3))
    return total


def _slogdet(g: tuple[Array | None, ...], x: Array, out: tuple[Array, ...]) -> Array | None:
    of_sign, weight = g
    if of_sign is not None and x._dtype.kind == "c":
        turn = 1j * (conj(out[0]) * of_sign).imag
        weight = turn if weight is None else weight + turn
    if weight is None:
        return None
    is_singular = (out[0] == 0)[..., None, None]
    inverse = inv(where(is_singular, on_diagonal(x), x))
    return chain(weight[..., None, None], where(is_singular, math.nan, inverse.mT))


derivative(DET, lambda g, x: chain(g[..., None, None], _cofactors(x)))
derivative(COFACTORS, None, _cofactors_by_matrix)
derivative(SLOGDET, _slogdet)
