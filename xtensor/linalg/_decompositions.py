"""Matrices as products of simpler ones."""

from typing import Literal, NamedTuple

from xtensor._core import dispatch, elementwise, matrix_primitives as primitives, views
from xtensor._core.array import Array
from xtensor._core.composite import composite
from xtensor._namespace import creation, elementwise as functions, statistics
from xtensor.linalg._common import decompose, floating_square, floating_stack, raised_now


class EigResult(NamedTuple):
    """Eigenvalues, and the eigenvector of each as a column."""

    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    """Orthonormal columns, and an upper triangle."""

    Q: Array
    R: Array


class SVDResult(NamedTuple):
    """Left singular vectors as columns, singular values, and right singular vectors as rows."""

    U: Array
    S: Array
    Vh: Array


def cholesky(x: Array, /, *, upper: bool = False) -> Array:
    """The lower triangular L with `L @ Lᴴ == x`, or with `upper` the U with `Uᴴ @ U == x`.

    Only that triangle of `x` is read. LinAlgError if a matrix is not positive definite.
    """
    x = floating_square("cholesky", x)
    if upper:
        return views.contiguous(cholesky(x.mT).mT)
    return raised_now(dispatch.apply(primitives.CHOLESKY, x))


def qr(x: Array, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QRResult:
    """`x` as `Q @ R`. Q has min(M, N) orthonormal columns, or all M if `mode` is "complete"."""
    if mode not in ("reduced", "complete"):
        raise ValueError(f"qr: mode must be 'reduced' or 'complete', not {mode!r}")
    return QRResult(*decompose(primitives.QR, floating_stack("qr", x), complete=mode == "complete"))


def _phases(vectors: Array) -> Array:
    """The phase of a large element of each complex column, as a row.

    Libraries leave a vector's phase to chance. Dividing it out makes the vector a function of the
    matrix, which has a derivative.
    """
    chosen = _is_largest(elementwise.constant(vectors), creation.positions(vectors, -2))
    picked = elementwise.where(chosen, vectors, 0)
    return functions.sign(statistics.sum(picked, axis=-2, keepdims=True))


@composite("is largest")
def _is_largest(vectors: Array, rows: Array) -> Array:
    sizes = abs(vectors)
    # Structured matrices have elements of equal size, between which rounding must not choose.
    weights = 1 - elementwise.cast(rows, sizes._dtype) * (0.1 / vectors._shape[-2])
    scores = sizes * weights
    is_less = scores < statistics.max(scores, axis=-2, keepdims=True)
    candidates = elementwise.where(is_less, vectors._shape[-2], rows)
    return rows == statistics.min(candidates, axis=-2, keepdims=True)


def eigh(x: Array, /) -> EigResult:
    """The ascending eigenvalues and orthonormal eigenvectors of Hermitian or symmetric matrices.

    Only the lower triangle of `x` is read.
    """
    values, vectors = decompose(primitives.EIGH, floating_square("eigh", x))
    if vectors._dtype.kind == "c" and vectors.size:
        vectors = vectors * _phases(vectors).conj()
    return EigResult(values, vectors)


def eigvalsh(x: Array, /) -> Array:
    """The eigenvalues that `eigh` gives, at less cost."""
    return dispatch.apply(primitives.EIGVALSH, floating_square("eigvalsh", x))


def eig(x: Array, /) -> EigResult:
    """The eigenvalues, in no order, and unit eigenvectors of any square matrices, as complex."""
    return EigResult(*decompose(primitives.EIG, floating_square("eig", x)))


def eigvals(x: Array, /) -> Array:
    """The eigenvalues of any square matrices, as complex numbers in no order."""
    x = floating_square("eigvals", x)
    if dispatch.derivative_order(x):  # the gradient needs the vectors, in the same order
        return eig(x).eigenvalues
    return dispatch.apply(primitives.EIGVALS, x)


def svd(x: Array, /, *, full_matrices: bool = True) -> SVDResult:
    """`x` as `U @ diag(S) @ Vh`, with S descending.

    U and Vh are square if `full_matrices`, and else have only the min(M, N) vectors that count.
    """
    u, s, vh = decompose(primitives.SVD, floating_stack("svd", x), full=bool(full_matrices))
    if u._dtype.kind == "c" and s.size:
        count = s._shape[-1]
        phases = _phases(u[..., :count])
        u[..., :count] *= phases.conj()
        vh[..., :count, :] *= phases.mT
    return SVDResult(u, s, vh)


def svdvals(x: Array, /) -> Array:
    """The singular values, in descending order."""
    return dispatch.apply(primitives.SVDVALS, floating_stack("svdvals", x))
