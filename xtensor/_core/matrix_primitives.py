"""The primitives of `linalg` and `fft`. `MatrixBackend` describes what each one computes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from xtensor._core import dtypes, elementwise_ops as ops
from xtensor._core.dtypes import DType
from xtensor._core.layout import Shape, with_size
from xtensor._core.primitives import Primitive, Spec, like_operand

if TYPE_CHECKING:
    from xtensor._core.backend import Backend

SINGULAR = "{name}: a matrix is singular; linalg.pinv and linalg.lstsq accept singular matrices"
INDEFINITE = (
    "cholesky: a matrix is not positive definite; if that is due to rounding, add a small "
    "multiple of the identity"
)
NOT_CONVERGED = "{name}: the iteration did not converge; try float64, or balance the matrix"


class OfMatrices(Primitive):
    """A primitive that the back end's part `matrices` computes."""

    def execute(self, backend: Backend, operands: tuple[Any, ...], params: dict[str, Any]) -> Any:
        return getattr(backend.matrices, self.name)(*operands, **params)


class Fallible(OfMatrices):
    """A primitive that reports a LinAlgError for some values."""

    raises = True


class Labelled(Primitive):
    """A copy of the first operand, which is the function `name` of the others.

    This gives a chain of ops one derivative, where theirs would be singular and the whole's isn't.
    """

    def __init__(self, name: str) -> None:
        super().__init__(name, like_operand)

    def execute(self, backend: Backend, operands: tuple[Any, ...], params: dict[str, Any]) -> Any:
        return backend.map(ops.CAST, operands[:1], *like_operand(operands[0]))


def complex_of(dtype: DType) -> DType:
    """The complex dtype of the same precision as a floating one."""
    return dtypes.COMPLEX_OF.get(dtype, dtype)


def _like_right_side(a: Any, b: Any, **_: Any) -> Spec:
    return b._shape, b._dtype


def _lu(a: Any) -> list[Spec]:
    rows = a._shape[:-1]
    return [like_operand(a), (rows, dtypes.int64), (rows[:-1], a._dtype), (rows, dtypes.int32)]


def _slogdet(a: Any) -> list[Spec]:
    return [(a._shape[:-2], a._dtype), (a._shape[:-2], dtypes.real_of(a._dtype))]


def _qr(a: Any, *, complete: bool) -> list[Spec]:
    *batch, rows, columns = a._shape
    inner = rows if complete else min(rows, columns)
    return [((*batch, rows, inner), a._dtype), ((*batch, inner, columns), a._dtype)]


def _real_values(a: Any) -> Spec:
    return (*a._shape[:-2], min(a._shape[-2:])), dtypes.real_of(a._dtype)


def _svd(a: Any, *, full: bool) -> list[Spec]:
    *batch, rows, columns = a._shape
    left, right = (rows, columns) if full else (min(rows, columns),) * 2
    return [((*batch, rows, left), a._dtype), _real_values(a), ((*batch, right, columns), a._dtype)]


def _eigvals(a: Any) -> Spec:
    return a._shape[:-1], complex_of(a._dtype)


def _rfft(x: Any, *, axes: Shape, power: float) -> Spec:
    return with_size(x._shape, axes[-1], x._shape[axes[-1]] // 2 + 1), complex_of(x._dtype)


def _irfft(x: Any, *, axes: Shape, size: int, power: float) -> Spec:
    return with_size(x._shape, axes[-1], size), dtypes.real_of(x._dtype)


CHOLESKY = Fallible("cholesky", like_operand)
SOLVE = Fallible("solve", _like_right_side)
SOLVE_TRIANGULAR = Fallible("solve_triangular", _like_right_side)
INV = Fallible("inv", like_operand)
LU = OfMatrices("lu", _lu)
ROW_ORDER = OfMatrices("row_order", lambda pivots: (pivots._shape, dtypes.int64))
DET = OfMatrices("det", lambda a: (a._shape[:-2], a._dtype))
SLOGDET = OfMatrices("slogdet", _slogdet)
QR = OfMatrices("qr", _qr)
EIGH = Fallible("eigh", lambda a: [_real_values(a), like_operand(a)])
EIGVALSH = Fallible("eigvalsh", _real_values)
SVD = Fallible("svd", _svd)
SVDVALS = Fallible("svdvals", _real_values)
EIG = Fallible("eig", lambda a: [_eigvals(a), (a._shape, complex_of(a._dtype))])
EIGVALS = Fallible("eigvals", _eigvals)

PINV = Labelled("pinv")  # of (x, U, S, Vh, which singular values are kept)
P_NORM = Labelled("p_norm")  # of (x,), with the parameters `axes`, which are kept, and `order`
COFACTORS = Labelled("cofactors")  # of (x,)

FFT = OfMatrices("fft", like_operand)
RFFT = OfMatrices("rfft", _rfft)
IRFFT = OfMatrices("irfft", _irfft)
