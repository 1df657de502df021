"""Factorizations and Fourier transforms on the host."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from xtensor._backends import lapack
from xtensor._backends.lapack import Matrices
from xtensor._core import host
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.dispatch import quiet
from xtensor._core.errors import LinAlgError
from xtensor._core.layout import Shape
from xtensor._core.matrix_backend import MatrixBackend
from xtensor._core.matrix_primitives import INDEFINITE, SINGULAR

# SciPy's `norm` that divides a transform by each power of its size.
_FORWARD_NORMS = {0: "backward", 0.5: "ortho", 1: "forward"}
_INVERSE_NORMS = {0: "forward", 0.5: "ortho", 1: "backward"}
# Below this many elements, threads cost a transform more than they save.
_THREADED_SIZE = 1 << 17


class CpuMatrices(MatrixBackend):
    """LAPACK and pocketfft."""

    def __init__(self, device: Device) -> None:
        self.device = device

    def _adopt_all(self, results: Iterable[Matrices]) -> list[Array]:
        return [host.adopt(result, self.device) for result in results]

    def _checked(self, message: str, function: Callable[..., Any], *operands: Matrices) -> Array:
        try:
            return host.adopt(quiet.copy().run(function, *operands), self.device)
        except np.linalg.LinAlgError:
            raise LinAlgError(message) from None

    def cholesky(self, a: Array) -> Array:
        return self._checked(INDEFINITE, np.linalg.cholesky, host.view(a))

    def solve(self, a: Array, b: Array) -> Array:
        message = SINGULAR.format(name="solve")
        return self._checked(message, np.linalg.solve, _to_pivot(a), host.view(b))

    def solve_triangular(self, a: Array, b: Array, *, lower: bool, unit_diagonal: bool) -> Array:
        matrices = host.view(a)
        if not unit_diagonal and b.size and not np.linalg.diagonal(matrices).all():
            raise LinAlgError(SINGULAR.format(name="solve_triangular"))
        result = quiet.copy().run(_substitute, matrices, host.view(b), lower, unit_diagonal)
        return host.adopt(result, self.device)

    def inv(self, a: Array) -> Array:
        return self._checked(SINGULAR.format(name="inv"), np.linalg.inv, _to_pivot(a))

    def lu(self, a: Array) -> list[Array]:
        return self._adopt_all(quiet.copy().run(_lu, _to_pivot(a)))

    def row_order(self, pivots: Array) -> Array:
        return host.adopt(_row_order(host.view(pivots)), self.device)

    def det(self, a: Array) -> Array:
        return host.adopt(quiet.copy().run(np.linalg.det, _to_pivot(a)), self.device)

    def slogdet(self, a: Array) -> list[Array]:
        return self._adopt_all(quiet.copy().run(np.linalg.slogdet, _to_pivot(a)))

    def qr(self, a: Array, *, complete: bool) -> list[Array]:
        factorize: Callable[..., Any] = np.linalg.qr
        mode = "complete" if complete else "reduced"
        return self._adopt_all(quiet.copy().run(factorize, host.view(a), mode))

    def eigh(self, a: Array) -> list[Array]:
        return self._adopt_all(lapack.eigh(host.view(a)))

    def eigvalsh(self, a: Array) -> Array:
        return self._adopt_all(lapack.eigvalsh(host.view(a)))[0]

    def svd(self, a: Array, *, full: bool) -> list[Array]:
        return self._adopt_all(lapack.svd(host.view(a), full=full))

    def svdvals(self, a: Array) -> Array:
        return self._adopt_all(lapack.svdvals(host.view(a)))[0]

    def eig(self, a: Array) -> list[Array]:
        return self._adopt_all(lapack.eig(host.view(a)))

    def eigvals(self, a: Array) -> Array:
        return self._adopt_all(lapack.eigvals(host.view(a)))[0]

    def _transform(self, name: str, x: Array, **options: Any) -> Array:
        import scipy.fft

        workers = -1 if x.size >= _THREADED_SIZE else 1
        result = getattr(scipy.fft, name)(host.view(x), workers=workers, **options)
        return host.adopt(result, self.device)

    def fft(self, x: Array, *, axes: Shape, inverse: bool, power: float) -> Array:
        name, norms = ("ifftn", _INVERSE_NORMS) if inverse else ("fftn", _FORWARD_NORMS)
        return self._transform(name, x, axes=axes, norm=norms[power])

    def rfft(self, x: Array, *, axes: Shape, power: float) -> Array:
        return self._transform("rfftn", x, axes=axes, norm=_FORWARD_NORMS[power])

    def irfft(self, x: Array, *, axes: Shape, size: int, power: float) -> Array:
        sizes = (*(x._shape[axis] for axis in axes[:-1]), size)
        return self._transform("irfftn", x, s=sizes, axes=axes, norm=_INVERSE_NORMS[power])


def _to_pivot(a: Array) -> Matrices:
    """A matrix with a NaN becomes all NaN, or LAPACK may take a zero beside it for the pivot."""
    data = host.view(a)
    is_nan = np.isnan(data)
    return np.where(is_nan.any((-2, -1), keepdims=True), np.nan, data) if is_nan.any() else data


def _is_crowd(a: Matrices) -> bool:
    """Whether the matrices are so many and small that a loop over rows beats one over them."""
    size: int = a.shape[-1]
    return size <= 16 and math.prod(a.shape[:-2]) > 4 * size


def _substitute(a: Matrices, b: Matrices, lower: bool, unit_diagonal: bool) -> Matrices:
    import scipy.linalg

    x, size = np.array(b, order="C"), a.shape[-1]
    if _is_crowd(a):
        for row in range(size) if lower else reversed(range(size)):
            known = slice(row) if lower else slice(row + 1, size)
            x[..., row, :] -= np.einsum("...k,...kn->...n", a[..., row, known], x[..., known, :])
            if not unit_diagonal:
                x[..., row, :] /= a[..., row, row, None]
    elif x.size:
        trsm = scipy.linalg.get_blas_funcs("trsm", dtype=a.dtype)
        for at in np.ndindex(a.shape[:-2]):  # BLAS sees C order as the transposed system
            options = {"side": 1, "lower": not lower, "diag": unit_diagonal, "overwrite_b": True}
            x[at] = trsm(1, a[at].T, x[at].T, **options).T
    return x


def _row_order(pivots: Matrices) -> Matrices:
    count, size = math.prod(pivots.shape[:-1]), pivots.shape[-1]
    order, each = np.tile(np.arange(size, dtype=np.int64), (count, 1)), np.arange(count)
    for row, other in enumerate(pivots.reshape(count, size).T):
        order[each, row], order[each, other] = order[each, other], order[each, row]
    return order.reshape(pivots.shape)


def _lu(a: Matrices) -> tuple[Matrices, ...]:
    import scipy.linalg

    count, size = math.prod(a.shape[:-2]), a.shape[-1]
    factors = np.array(a, order="C").reshape(count, size, size)
    pivots = np.empty((count, size), np.int32)
    getrf = scipy.linalg.get_lapack_funcs("getrf", dtype=a.dtype)
    for at in range(count if size else 0):
        factors[at], pivots[at], _ = getrf(factors[at])
    signs = np.where(pivots == np.arange(size), 1, -1).prod(axis=1).astype(a.dtype)
    swaps = pivots.reshape(a.shape[:-1])
    return factors.reshape(a.shape), _row_order(swaps), signs.reshape(a.shape[:-2]), swaps
