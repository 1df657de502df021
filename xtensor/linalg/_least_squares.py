"""What follows from dropping a matrix's negligible singular values."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xtensor._core import dispatch, dtypes, elementwise, matrix_primitives as primitives
from xtensor._core.array import Array
from xtensor._core.errors import LinAlgError
from xtensor._core.layout import broadcast_shapes
from xtensor._core.precision import without_autocast
from xtensor._namespace import statistics
from xtensor.linalg._common import adjoint, conjugate, decompose, floating_stack, stack, system
from xtensor.linalg._decompositions import svdvals


class LstsqResult(NamedTuple):
    """A solution, its sums of squared residuals, and the matrix's rank and singular values."""

    solution: Array
    residuals: Array
    rank: Array
    singular_values: Array


def _kept(name: str, x: Array, values: Array, rtol: Any) -> Array:
    """Which of the singular values of `x` count. NaN does, so that it reaches the result."""
    if rtol is None:
        rtol = max(x._shape[-2:]) * float(np.finfo(values._dtype._numpy).eps)
    rtol = elementwise.as_operand(name, elementwise.beside(x, rtol)[1])
    if isinstance(rtol, Array):
        dispatch.common_device(name, x, rtol)
        broadcast_shapes(f"{name}: the batch and rtol", x._shape[:-2], rtol._shape)
        rtol = rtol[..., None]
    is_negligible: Array = values <= values[..., :1] * rtol
    return ~(is_negligible | (values == 0))


def _count(kept: Array) -> Array:
    return statistics.sum(kept, axis=-1, dtype=dtypes.int64)


def _pseudo_inverse(x: Array, choose: Callable[[Array], Array]) -> tuple[Array, Array, Array]:
    """The pseudo-inverse, the singular values, and those of them that it was to `choose`."""
    u, s, vh = decompose(primitives.SVD, x, full=False)
    kept = choose(s)
    inverse = adjoint(vh) / elementwise.where(kept, s, 1)[..., None, :]
    inverse = elementwise.where(kept[..., None, :], inverse, 0) @ adjoint(u)
    return dispatch.apply(primitives.PINV, inverse, x, u, s, vh, kept), s, kept


def matrix_rank(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """How many singular values exceed `rtol` times the largest; by default max(M, N) * eps."""
    x = floating_stack("matrix_rank", x)
    values = svdvals(x)
    message = "matrix_rank: a matrix with NaN or an infinity has no rank; replace those elements"
    elementwise.require(values == values, LinAlgError, message)
    return _count(_kept("matrix_rank", x, values, rtol))


@without_autocast
def pinv(x: Array, /, *, rtol: float | Array | None = None) -> Array:
    """The Moore-Penrose inverse, from the singular values that `matrix_rank` counts."""
    x = floating_stack("pinv", x)
    return _pseudo_inverse(x, lambda values: _kept("pinv", x, values, rtol))[0]


def _above_rounding(a: Array, values: Array) -> Array:
    """Which singular values count by default. NumPy solves single precision in double.

    Single's own limit would swallow the values of many rows, or of columns in different units.
    """
    short, long = sorted(a._shape[-2:])
    kept = _kept("lstsq", a, values, long * float(np.finfo(np.float64).eps))
    if values._dtype is not dtypes.float32 or not short:
        return kept
    noise = min(long, 16 * math.sqrt(short)) * float(np.finfo(np.float32).eps)
    a = elementwise.constant(a)
    units = statistics.max(abs(a), axis=-2, keepdims=True)
    scaled = svdvals(a / elementwise.where(units > 0, units, 1))
    return kept & (_kept("lstsq", a, values, noise) | _kept("lstsq", a, scaled, noise))


@without_autocast
def lstsq(x1: Array, x2: Array, /, *, rcond: float | Array | None = None) -> LstsqResult:
    """The shortest `x` that minimizes the length of `x1 @ x - x2`, with details as in NumPy.

    `x2` is one vector or a stack of matrices. There is a residual for each column of `x2`, whatever
    the rank. `rcond` is the `rtol` of `matrix_rank`, and in double precision has its default. In
    single, a value counts unless rounding could cause it, also with the columns scaled alike.
    """
    x1, x2 = elementwise.beside(x1, x2)
    a, b, is_vector = system("lstsq", stack("lstsq", x1), x2)
    broadcast_shapes(f"lstsq of {a._shape} and {b._shape}: the batch", a._shape[:-2], b._shape[:-2])
    if isinstance(rcond, (int, float)) and rcond < 0:  # LAPACK's way to ask for eps
        rcond = float(np.finfo(a._dtype._numpy).eps)
    inverse, values, kept = _pseudo_inverse(
        a, lambda s: _above_rounding(a, s) if rcond is None else _kept("lstsq", a, s, rcond)
    )
    x = inverse @ b
    x = x + inverse @ (b - a @ x)  # an explicit inverse alone leaves a residual of cond(a) * eps
    rest = b - a @ x
    residuals = statistics.sum((conjugate(rest) * rest).real, axis=-2)
    return LstsqResult(x[..., 0] if is_vector else x, residuals, _count(kept), values)
