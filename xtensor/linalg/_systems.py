"""Square systems of equations, inverses and determinants."""

import math
from typing import Any, NamedTuple

from xtensor._core import dispatch, dtypes, elementwise, matrix_primitives as primitives, views
from xtensor._core.array import Array
from xtensor._core.layout import broadcast_shapes
from xtensor._core.primitives import Primitive
from xtensor._namespace import checks
from xtensor._namespace.indexing import take_along_axis
from xtensor._namespace.sorting import argsort
from xtensor.linalg._common import adjoint, decompose, floating_square, raised_now, square, system


class SlogdetResult(NamedTuple):
    """A determinant as `sign * exp(logabsdet)`."""

    sign: Array
    logabsdet: Array


def _solve(primitive: Primitive, x1: Array, x2: Array, **params: Any) -> Array:
    x1, x2 = elementwise.beside(x1, x2)
    a, b, is_vector = system(primitive.name, square(primitive.name, x1), x2)
    name = f"{primitive.name} of {a._shape} and {b._shape}: the batch"
    batch = broadcast_shapes(name, a._shape[:-2], b._shape[:-2])
    size, columns = b._shape[-2:]
    if batch and math.prod(a._shape[:-2]) == 1:  # one factorization serves all the right sides
        sides = views.reshape(views.move_axis(b, -2, 0), (size, math.prod(batch) * columns))
        x = dispatch.apply(primitive, views.reshape(a, (size, size)), sides, **params)
        x = views.contiguous(views.move_axis(views.reshape(x, (size, *batch, columns)), 0, -2))
    else:
        a, b = (views.broadcast(each, batch + each._shape[-2:]) for each in (a, b))
        x = dispatch.apply(primitive, a, b, **params)
    return x[..., 0] if is_vector else x


def solve(x1: Array, x2: Array, /) -> Array:
    """The `x` with `x1 @ x == x2`, where `x2` is one vector or a stack of matrices.

    LinAlgError if a matrix is singular.
    """
    return raised_now(_solve(primitives.SOLVE, x1, x2))


def solve_triangular(
    x1: Array, x2: Array, /, *, lower: bool = False, unit_diagonal: bool = False
) -> Array:
    """`solve` in O(M²) steps a column, reading only the upper or the `lower` triangle of `x1`.

    With `unit_diagonal` the diagonal isn't read either, and counts as ones.
    """
    options = {"lower": bool(lower), "unit_diagonal": bool(unit_diagonal)}
    return _solve(primitives.SOLVE_TRIANGULAR, x1, x2, **options)


def lu_factor(x: Array, /) -> tuple[Array, Array]:
    """L and U in one square, without L's diagonal of ones, and the pivots, as in SciPy.

    Row i was swapped with row `pivots[i]`. A singular matrix leaves a zero on the diagonal.
    """
    factors, _, _, pivots = decompose(primitives.LU, floating_square("lu_factor", x))
    return factors, pivots


def _pair(name: str, given: Any, wanted: str) -> tuple[Array, Any]:
    if not isinstance(given, (tuple, list)) or len(given) != 2:
        raise TypeError(f"{name}: the first argument must be the pair {wanted}")
    return square(name, given[0]), given[1]


def _rows_in(order: Array, x: Array) -> Array:
    shape = broadcast_shapes("lu_solve: the batch", order._shape[:-1], x._shape[:-2])
    rows = views.broadcast(order, shape + order._shape[-1:])[..., None]
    return take_along_axis(views.broadcast(x, shape + x._shape[-2:]), rows, axis=-2)


def lu_solve(lu_and_piv: tuple[Array, Array], b: Array, /, trans: int = 0) -> Array:
    """`solve` for the matrix that `lu_factor` was given.

    With `trans` 1 it is for the transpose, and with 2 for the conjugate transpose.
    """
    factors, pivots = _pair("lu_solve", lu_and_piv, "that lu_factor gives")
    factors, x, is_vector = system("lu_solve", factors, b)
    pivots = checks.integers("lu_solve", "the pivots", pivots, factors)
    if pivots._shape != factors._shape[:-1]:
        raise ValueError(
            f"lu_solve: pivots of shape {pivots._shape} do not fit factors of {factors._shape}"
        )
    if trans not in (0, 1, 2):
        raise ValueError(f"lu_solve: trans must be 0, 1 or 2, not {trans!r}")
    message = "lu_solve: the pivots must be numbers of rows, counted from 0"
    pivots = elementwise.cast(pivots, dtypes.int64)
    elementwise.require((pivots >= 0) & (pivots < factors._shape[-1]), ValueError, message)
    order = dispatch.apply(primitives.ROW_ORDER, elementwise.cast(pivots, dtypes.int32))
    if trans:
        factors = factors.mT if trans == 1 else adjoint(factors)
        x = solve_triangular(factors, solve_triangular(factors, x, lower=True), unit_diagonal=True)
        x = _rows_in(argsort(order), x)
    else:
        x = solve_triangular(factors, _rows_in(order, x), lower=True, unit_diagonal=True)
        x = solve_triangular(factors, x)
    return x[..., 0] if is_vector else x


def cho_solve(c_and_lower: tuple[Array, bool], b: Array, /) -> Array:
    """`solve` for the matrix that has this Cholesky factor, which is lower or else upper."""
    factor, lower = _pair("cho_solve", c_and_lower, "(factor, lower), as (cholesky(a), True)")
    factor, x, is_vector = system("cho_solve", factor, b)
    left, right = (factor, adjoint(factor)) if lower else (adjoint(factor), factor)
    x = solve_triangular(right, solve_triangular(left, x, lower=True))
    return x[..., 0] if is_vector else x


def inv(x: Array, /) -> Array:
    """The inverse of each matrix. LinAlgError if one is singular."""
    return raised_now(dispatch.apply(primitives.INV, floating_square("inv", x)))


def det(x: Array, /) -> Array:
    """The determinant of each matrix."""
    return dispatch.apply(primitives.DET, floating_square("det", x))


def slogdet(x: Array, /) -> SlogdetResult:
    """Each determinant's sign and the logarithm of its magnitude; 0 and -inf if it is zero."""
    return SlogdetResult(*decompose(primitives.SLOGDET, floating_square("slogdet", x)))
