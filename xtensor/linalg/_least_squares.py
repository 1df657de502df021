"""What follows from dropping a matrix's negligible singular values."""

import math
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


def _pseudo_inverse(name: str, x: Array, rtol: Any) -> tuple[Array, Array, Array]:
    """The pseudo-inverse, the singular values, and which of them went into it."""
    u, s, vh = decompose(primitives.SVD, x, full=False)
    kept = _kept(name, x, s, rtol)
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
    return _pseudo_inverse("pinv", floating_stack("pinv", x), rtol)[0]


def _noise(a: Array) -> float:
    """The share of the largest singular value that rounding can give one that should be zero."""
    (short, long), real = sorted(a._shape[-2:]), dtypes.real_of(a._dtype)
    # It does not grow with the longer side, whose eps would soon swallow true values in float32.
    units = min(long, 16 * math.sqrt(short)) if real is dtypes.float32 else long
    return units * float(np.finfo(real._numpy).eps)


@without_autocast
def lstsq(x1: Array, x2: Array, /, *, rcond: float | Array | None = None) -> LstsqResult:
    """The shortest `x` that minimizes the length of `x1 @ x - x2`, with details as in NumPy.

    `x2` is one vector or a stack of matrices. There is a residual for each column of `x2`, whatever
    the rank. `rcond` is the `rtol` of `matrix_rank`, whose default it shares, up to a limit of
    16 * sqrt(min(M, N)) * eps in single precision.
    """
    x1, x2 = elementwise.beside(x1, x2)
    a, b, is_vector = system("lstsq", stack("lstsq", x1), x2)
    broadcast_shapes(f"lstsq of {a._shape} and {b._shape}: the batch", a._shape[:-2], b._shape[:-2])
    if rcond is None:
        rcond = _noise(a)
    elif isinstance(rcond, (int, float)) and rcond < 0:  # LAPACK's way to ask for eps
        rcond = float(np.finfo(a._dtype._numpy).eps)
    inverse, values, kept = _pseudo_inverse("lstsq", a, rcond)
    x = inverse @ b
    x = x + inverse @ (b - a @ x)  # an explicit inverse alone leaves a residual of cond(a) * eps
    rest = b - a @ x
    residuals = statistics.sum((conjugate(rest) * rest).real, axis=-2)
    return LstsqResult(x[..., 0] if is_vector else x, residuals, _count(kept), values)
