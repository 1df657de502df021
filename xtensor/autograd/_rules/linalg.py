"""Derivatives of solvers, triangular factorizations and norms."""

from xtensor._core import elementwise, matrix_primitives as primitives
from xtensor._core.array import Array
from xtensor._core.elementwise import constant, where
from xtensor._namespace import statistics, utility
from xtensor._namespace.creation import tril, triu, zeros_like
from xtensor._namespace.elementwise import sign
from xtensor._namespace.indexing import take_along_axis
from xtensor._namespace.manipulation import concat
from xtensor._namespace.sorting import argsort
from xtensor.autograd._rules import determinants, spectra
from xtensor.autograd._rules.define import chain, conj, derivative, joint_derivative, no_derivative
from xtensor.autograd._rules.matrices import (
    Use,
    arbitrary,
    decomposition,
    from_lower,
    on_diagonal,
    rounding,
    unknown,
)
from xtensor.linalg import solve, solve_triangular
from xtensor.linalg._common import adjoint

__all__ = ["determinants", "spectra"]


def _solve(g: Array, x: Array, out: Array, wanted: list[bool]) -> tuple[Array | None, Array]:
    of_sides = solve(adjoint(x), g)
    return -of_sides @ adjoint(out) if wanted[0] else None, of_sides


def _solve_triangular(
    g: Array, x: Array, out: Array, wanted: list[bool], lower: bool, unit_diagonal: bool
) -> tuple[Array | None, Array]:
    of_sides = solve_triangular(adjoint(x), g, lower=not lower, unit_diagonal=unit_diagonal)
    if not wanted[0]:
        return None, of_sides
    whole, gap = -of_sides @ adjoint(out), int(unit_diagonal)
    return tril(whole, k=-gap) if lower else triu(whole, k=gap), of_sides


def _cholesky(g: Array, out: Array) -> Array:
    upper = adjoint(out)
    inner = tril(upper @ g)
    inner = solve_triangular(upper, where(on_diagonal(inner), inner / 2, inner))
    return from_lower(solve_triangular(upper, adjoint(inner)))


def _lu(g: tuple[Array | None, ...], out: tuple[Array, ...]) -> Array | None:
    if (of_factors := g[0]) is None:
        return None
    flipped, below = adjoint(out[0]), tril(of_factors, k=-1)
    inner = tril(below + triu(flipped, k=1) @ below, k=-1) + triu(triu(of_factors) @ tril(flipped))
    inner = solve_triangular(flipped, inner, unit_diagonal=True)
    shuffled = adjoint(solve_triangular(out[0], adjoint(inner)))
    return take_along_axis(shuffled, argsort(out[1])[..., None], axis=-2)


def _is_deficient(r: Array) -> Array:
    """Whether rounding could explain how far each square triangle's columns are from dependent."""
    largest = statistics.max(abs(r), axis=-2, keepdims=True)
    is_small = on_diagonal(r) & (abs(r) <= rounding(r) * largest)
    is_plain = utility.any(is_small, axis=(-2, -1), keepdims=True)
    # Where large columns cancel, the diagonal is far above rounding, but the inverse shows it.
    identity = elementwise.cast(on_diagonal(r), r._dtype)
    inverse = solve_triangular(where(is_plain, identity, r / where(is_plain, 1, largest)), identity)
    return is_plain | utility.any(abs(inverse) * rounding(r) >= 1, axis=(-2, -1), keepdims=True)


def _qr_with_square_r(use: Use, of_q: Array, of_r: Array, q: Array, r: Array) -> Array:
    is_deficient = _is_deficient(constant(r))
    for is_read in use.reads.values():
        use.refuse(
            is_deficient & is_read,
            "qr: there is no derivative where the leading columns are dependent; use linalg.pinv",
        )
    inner = triu(of_r @ adjoint(r) - adjoint(q) @ of_q)
    product = of_q + q @ where(on_diagonal(inner), inner.real, inner + adjoint(inner))
    total = adjoint(solve_triangular(where(is_deficient, on_diagonal(r), r), adjoint(product)))
    return total + unknown(of_q, is_deficient) + unknown(of_r, is_deficient)


def _qr(use: Use, q: Array, r: Array) -> Array:
    count = min(r._shape[-2:])
    of_q, of_r = (
        zeros_like(x) if g is None else g for g, x in zip(use.gradients, (q, r), strict=True)
    )
    if r._shape[-1] > count:  # the columns beyond the square are only rotated
        of_q = of_q + q @ (r[..., count:] @ adjoint(of_r[..., count:]))
        square = _qr_with_square_r(use, of_q, of_r[..., :count], q, r[..., :count])
        return concat((square, q @ of_r[..., count:]), axis=-1)
    total = _qr_with_square_r(
        use, of_q[..., :count], of_r[..., :count, :], q[..., :count], r[..., :count, :]
    )
    if q._shape[-1] > count:
        message = (
            "qr: the columns of Q beyond the first N are arbitrary, and have no derivative; "
            "pass mode='reduced'"
        )
        total = total + arbitrary(of_q, count, message)
    return total


def _p_norm(g: Array, y: Array, out: Array, order: float) -> Array:
    """Where the norm has a corner, at zero, the gradient is zero, as that of `abs` is."""
    if order == 2:
        return chain(g, where(out == 0, 0, conj(y) / where(out == 0, 1, out)))
    is_corner = (y == 0) | (out == 0)
    size, whole = where(is_corner, 1, abs(y)), where(is_corner, 1, out)
    if 0 < order < 1:  # the ratio may underflow, where its small power does not
        slope = size ** (order - 1) * whole ** (1 - order)
    else:
        slope = (size / whole) ** (order - 1)
    return chain(g, where(is_corner, 0, conj(sign(y)) * slope))


joint_derivative(primitives.SOLVE, _solve)
joint_derivative(primitives.SOLVE_TRIANGULAR, _solve_triangular)
derivative(primitives.INV, lambda g, out: -(adjoint(out) @ g @ adjoint(out)))
derivative(primitives.CHOLESKY, _cholesky)
derivative(primitives.LU, _lu)
no_derivative(primitives.ROW_ORDER)
decomposition(primitives.QR, _qr, watched=(0, 1))
derivative(primitives.P_NORM, None, _p_norm)
