"""Factorizations and Fourier transforms from NVIDIA's libraries.

Their factorizations take one matrix a call, so stacks of many keep to our own kernels.
"""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import cupy
import cupyx
import numpy as np

from xtensor._backends.cuda import libraries
from xtensor._backends.cuda.runtime import address
from xtensor._backends.kernels import blocks, spectra
from xtensor._backends.kernels.backend import KernelBackend
from xtensor._backends.kernels.factorizations import LU, row_order
from xtensor._backends.kernels.matrices import KernelMatrices
from xtensor._core import dtypes, elementwise_ops as ops, views
from xtensor._core.array import Array
from xtensor._core.dtypes import DType
from xtensor._core.errors import LinAlgError, fault_code
from xtensor._core.matrix_primitives import INDEFINITE, NOT_CONVERGED, SINGULAR
from xtensor._core.primitives import MAX, SUM

if TYPE_CHECKING:
    from xtensor._backends.cuda.backend import CudaBackend

_LETTERS = {dtypes.float32: "s", dtypes.float64: "d", dtypes.complex64: "c", dtypes.complex128: "z"}
_LOWER = 0  # CUBLAS_FILL_MODE_LOWER
# cuSOLVER factorizes matrices beyond this size, if there are at most so many.
_SMALL, _FEW = 128, 4
_TALL = 512  # rows to a column
_OWN_SVD = range(256, 4097)  # sides at which ours is worth its build and its memory
_LAPACK_ITERATES = 25  # up to this size NumPy's SVD runs the same iteration as cuSOLVER's


def _suits_library(a: Array) -> bool:
    return a._shape[0] <= _FEW and min(a._shape[1:]) > _SMALL and a.size < 2**31


def _suits_kernels(a: Array) -> bool:
    """Whether our own `eigh` and `svd`, which take a whole stack at once, are the ones to use."""
    return a._shape[0] > (1 if max(a._shape[1:]) <= _SMALL else _FEW)


def _as_list(results: Any) -> list[Any]:
    return list(results) if isinstance(results, tuple) else [results]


def _each(function: Callable[..., Any], stack: Any, **options: Any) -> list[Any]:
    """The stacked results of `function` on each matrix of a CuPy array."""
    results = [_as_list(function(matrix, **options)) for matrix in stack]
    if len(results) == 1:  # `adopt` transposes faster than `stack` does
        return [part[None] for part in results[0]]
    return [cupy.stack(parts) for parts in zip(*results, strict=True)]


def _require(
    backend: KernelBackend, op: ops.Elementwise, x: Array, value: Any, message: str
) -> None:
    """Report a LinAlgError unless `op(x, value)` holds throughout."""
    holds = backend.map(op, (x, value), x._shape, dtypes.bool)
    backend.map(ops.REQUIRE, (holds, fault_code(LinAlgError, message)), x._shape, dtypes.bool)


def _cusolver(name: str, dtype: DType) -> tuple[Any, Any, int]:
    """cuSOLVER's routine for a dtype, the one that sizes its workspace, and a handle."""
    from cupy_backends.cuda.libs import cusolver

    name = _LETTERS[dtype] + name
    handle = cupy.cuda.device.get_cusolver_handle()
    return getattr(cusolver, name), getattr(cusolver, f"{name}_bufferSize"), handle


class CudaMatrices(KernelMatrices):
    """cuSOLVER and cuFFT."""

    backend: "CudaBackend"

    def _cholesky(self, a: Array) -> Array:
        if not _suits_library(a):
            return super()._cholesky(a)
        return self.backend._cached(("potrf",), self._potrf, a)

    def _potrf(self, backend: KernelBackend, a: Array) -> Array:
        size, with_cupy = a._shape[1], self.backend.with_cupy
        with with_cupy():
            _, measure, handle = _cusolver("potrf", a._dtype)
            length, dtype = measure(handle, _LOWER, size, 0, size), a._dtype

        def launch(matrix: Array, scratch: Array, failure: Array) -> None:
            with with_cupy():
                potrf, _, handle = _cusolver("potrf", dtype)
                matrix_at, scratch_at = address(matrix), address(scratch)
                potrf(handle, _LOWER, size, matrix_at, size, scratch_at, length, address(failure))

        # cuSOLVER is column-major. Its upper triangle would save the transposes, but is slower.
        work, scratch = backend.copy(a.mT), backend.empty(shape=(length,), dtype=dtype)
        failures = backend.empty(shape=a._shape[:1], dtype=dtypes.int32)
        for number in range(len(a)):
            matrix, failure = (views.narrow(x, 0, number, 1) for x in (work, failures))
            backend.launcher.submit(launch, matrix, scratch, failure)
        _require(backend, ops.EQUAL, failures, 0, INDEFINITE)
        return blocks.triangle(backend, work.mT, lower=True)

    def _lu(self, a: Array) -> LU:
        if not _suits_library(a):
            return super()._lu(a)
        work, (count, size, _) = self.backend.copy(a.mT), a._shape
        pivots = self.backend.empty(shape=(count, size), dtype=dtypes.int32)
        status = self.backend.empty(shape=(), dtype=dtypes.int32)  # the diagonal shows zero pivots
        with self.backend.with_cupy():
            getrf, measure, handle = _cusolver("getrf", a._dtype)
            length = measure(handle, size, size, address(work), size)
            scratch = self.backend.empty(shape=(length,), dtype=a._dtype)
            for matrix, swaps in zip(work, pivots, strict=True):
                outputs = map(address, (scratch, swaps, status))
                getrf(handle, size, size, address(matrix), size, *outputs)
        # cuSOLVER counts from 1, and NaN can leave any pivot.
        for op, operand in ((ops.SUBTRACT, 1), (ops.MAXIMUM, 0), (ops.MINIMUM, size - 1)):
            self.backend.map(op, (pivots, operand), pivots._shape, dtypes.int32, pivots)
        self._keep_nan(a, work)
        return LU(work.mT, *row_order(self.backend, pivots, a._dtype), pivots)

    def _keep_nan(self, a: Array, factors: Array) -> None:
        """Make the factors NaN for each matrix that has one; cuSOLVER's pivoting can drop it."""
        is_nan = self.backend.map(ops.ISNAN, (a,), a._shape, dtypes.bool)
        has_nan = self.backend.reduce(MAX, is_nan, axes=(1, 2), keepdims=True)
        self.backend.map(ops.WHERE, (has_nan, math.nan, factors), factors._shape, a._dtype, factors)

    def _substitute(self, a: Array, b: Array, *, lower: bool, is_unit: bool, name: str) -> None:
        if not _suits_library(a):
            return super()._substitute(a, b, lower=lower, is_unit=is_unit, name=name)
        from cupyx.scipy.linalg import solve_triangular

        if not is_unit:
            zero = 0j if a._dtype.kind == "c" else 0.0
            message = SINGULAR.format(name=name)
            _require(self.backend, ops.NOT_EQUAL, blocks.diagonal(a), zero, message)
        with self.backend.with_cupy():
            for matrix, sides in zip(self.backend.contiguous(a.mT).mT, b, strict=True):
                operands = self.backend.to_native(matrix), self.backend.to_native(sides)
                solution = solve_triangular(*operands, lower=lower, unit_diagonal=is_unit)
                self.backend.write(sides, self.backend.adopt(solution))

    def _decompose(
        self, function: Callable[..., Any], a: Array, scaled: int, **options: Any
    ) -> list[Array]:
        """The results of a CuPy function on a stack; result number `scaled` grows with `a`."""
        # cuSOLVER squares elements as they are, and may not return from ones that aren't finite.
        a, units = spectra.normalized(self.backend, a)
        check = "ignore" if function is cupy.linalg.qr else "raise"  # which waits for the GPU
        with self.backend.with_cupy(), cupyx.errstate(linalg=check):
            try:
                natives = _each(function, self.backend.to_native(a), **options)
            except np.linalg.LinAlgError:
                raise LinAlgError(NOT_CONVERGED.format(name=function.__name__)) from None
            results = [self.backend.adopt(native) for native in natives]
        return spectra.restored(self.backend, results, scaled, units)

    def _qr(self, a: Array, *, complete: bool) -> list[Array]:
        if not _suits_library(a):
            return super()._qr(a, complete=complete)
        return self._decompose(cupy.linalg.qr, a, 1, mode="complete" if complete else "reduced")

    def _eigh(self, a: Array, *, with_vectors: bool) -> list[Array]:
        if _suits_kernels(a):
            return super()._eigh(a, with_vectors=with_vectors)
        lower = blocks.triangle(self.backend, a, lower=True)
        if a._dtype.kind == "c":
            self.backend.write(blocks.diagonal(lower).imag, 0.0)
        function = cupy.linalg.eigh if with_vectors else cupy.linalg.eigvalsh
        return self._decompose(function, lower, 0, UPLO="L")

    def _svd(self, a: Array, full: bool | None) -> list[Array]:
        rows, columns = a._shape[1:]
        is_tall = rows >= _TALL * max(columns, 64)  # our QR cuts it into many parts
        if _suits_kernels(a) or is_tall or min(rows, columns) in _OWN_SVD:
            return super()._svd(a, full)
        if full is None:
            return self._decompose(cupy.linalg.svd, a, 0, compute_uv=False)
        return self._decompose(cupy.linalg.svd, a, 1, full_matrices=full)

    def _orient_like_lapack(self, a: Array, u: Array, vh: Array) -> None:
        """Flip pairs of singular vectors of a matrix that isn't tall, to NumPy's usual signs.

        CuPy decomposes the transpose of such a matrix, which gives other signs, and programs such
        as scikit-learn's LDA show them. A square matrix that reduces to LAPACK's bidiagonal form
        is the guide. Only signs are taken from it, so the result is right whatever it gives.
        """
        rows, columns = a._shape
        if columns == rows:
            guide = a
        elif columns >= rows * 11 // 6:  # LAPACK starts with an LQ factorization
            guide = self.qr(a.mT, complete=False)[1].mT
        else:  # with a row, as a first column of zeros makes cuSOLVER do
            guide = self.backend.zeros((columns + 1, columns + 1), a._dtype)
            self.backend.write(guide[:rows, 1:], a)
        wanted = super().svd(guide.mT, full=False)[2].mT[:rows, :rows]
        products = self.backend.map(ops.MULTIPLY, (u, wanted), u._shape, u._dtype)
        overlaps = self.backend.reduce(SUM, products, axes=(0,), keepdims=True)
        signs = self.backend.map(ops.COPYSIGN, (1.0, overlaps), overlaps._shape, u._dtype)
        for vectors in (u, vh.mT):
            self.backend.map(ops.MULTIPLY, (vectors, signs), vectors._shape, u._dtype, vectors)

    def svd(self, a: Array, *, full: bool) -> list[Array]:
        u, s, vh = super().svd(a, full=full)
        is_small_and_wide = a.ndim == 2 and 1 < len(a) <= min(a._shape[1], _LAPACK_ITERATES)
        if is_small_and_wide and a._dtype.kind == "f":
            self._orient_like_lapack(a, u, vh[: len(a)])
        return [u, s, vh]

    def _fourier(self, name: str) -> Callable[..., Array]:
        library = libraries.cufft(self.backend.runtime)
        return getattr(library, name) if library else super()._fourier(name)
