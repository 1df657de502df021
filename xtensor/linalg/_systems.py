"""Square systems of equations, inverses and determinants."""

import math
from typing import Any, NamedTuple

from xtensor._core import dispatch, elementwise, matrix_primitives as primitives, views
from xtensor._core.array import Array
from xtensor._core.layout import broadcast_shapes
from xtensor._core.primitives import Primitive
from xtensor.linalg._common import decompose, floating_square, raised_now, square, system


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


def inv(x: Array, /) -> Array:
    """The inverse of each matrix. LinAlgError if one is singular."""
    return raised_now(dispatch.apply(primitives.INV, floating_square("inv", x)))


def det(x: Array, /) -> Array:
    """The determinant of each matrix."""
    return dispatch.apply(primitives.DET, floating_square("det", x))


def slogdet(x: Array, /) -> SlogdetResult:
    """Each determinant's sign and the logarithm of its magnitude; 0 and -inf if it is zero."""
    return SlogdetResult(*decompose(primitives.SLOGDET, floating_square("slogdet", x)))
