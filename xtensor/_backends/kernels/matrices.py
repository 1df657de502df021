"""Factorizations and Fourier transforms from kernel templates."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from xtensor._backends import lapack
from xtensor._backends.kernels import blocks, factorizations, fourier, spectra
from xtensor._backends.kernels.backend import KernelBackend
from xtensor._backends.kernels.factorizations import LU
from xtensor._backends.kernels.products import as_stack
from xtensor._core import dtypes, elementwise_ops as ops, views
from xtensor._core.array import Array
from xtensor._core.errors import LinAlgError, fault_code
from xtensor._core.layout import Shape, with_size
from xtensor._core.matrix_backend import MatrixBackend
from xtensor._core.matrix_primitives import SINGULAR, complex_of

R = TypeVar("R")


def unstack(results: Sequence[Array], a: Array) -> list[Array]:
    """Results with one batch axis, given the batch axes of `a`."""
    return [views.reshape(x, a._shape[:-2] + x._shape[1:]) for x in results]


class KernelMatrices(MatrixBackend):
    """Factorizations and Fourier transforms on any GPU runtime.

    The private methods take stacks that aren't empty and have one batch axis.
    """

    def __init__(self, backend: KernelBackend) -> None:
        self.backend = backend

    def _fourier(self, name: str) -> Callable[..., Array]:
        """The function of that module, or one like it."""
        return getattr(fourier, name)  # type: ignore[no-any-return]

    def _stack(self, x: Array) -> Array:
        return as_stack(self.backend, x)

    def _replayed(self, function: Callable[..., R], x: Array, *options: Any) -> R:
        """`function(backend, x, *options)`, whose hundreds of launches are planned only once."""
        return self.backend._cached((function, options), lambda on, x: function(on, x, *options), x)

    def _cholesky(self, a: Array) -> Array:
        return self._replayed(factorizations.cholesky, a)

    def _lu(self, a: Array) -> LU:
        return LU(*self._replayed(factorizations.lu, a))

    def _qr(self, a: Array, *, complete: bool) -> list[Array]:
        return list(self._replayed(factorizations.qr, a, complete))

    def _substitute(self, a: Array, b: Array, *, lower: bool, is_unit: bool, name: str) -> None:
        """Overwrite the contiguous `b` with the solution; `name` goes into an error."""
        code = 0 if is_unit else fault_code(LinAlgError, SINGULAR.format(name=name))

        def work(backend: KernelBackend, a: Array, b: Array) -> tuple[()]:
            factorizations.solve_triangular(backend, a, b, lower=lower, is_unit=is_unit, code=code)
            return ()

        self.backend._cached(("substitute", lower, code), work, a, b)

    def _solve(self, name: str, a: Array, b: Array) -> Array:
        if factorizations.fits_a_thread(a, self.backend.runtime.limits):
            code = fault_code(LinAlgError, SINGULAR.format(name=name))
            work = functools.partial(factorizations.solve_small, code=code)
            return self.backend._cached(("solve", code), work, a, b)
        factors, order, *_ = self._lu(a)
        x = factorizations.reorder(self.backend, b, order)
        self._substitute(factors, x, lower=True, is_unit=True, name=name)
        self._substitute(factors, x, lower=False, is_unit=False, name=name)
        return x

    def _identities(self, shape: Shape, like: Array) -> Array:
        """A read-only view that repeats one identity matrix."""
        one = blocks.identity(self.backend, (1, *shape[-2:]), like._dtype)
        return views.broadcast(views.reshape(one, shape[-2:]), shape)

    def cholesky(self, a: Array) -> Array:
        if not a.size:
            return self.backend.copy(a)
        return views.reshape(self._cholesky(self._stack(a)), a._shape)

    def solve(self, a: Array, b: Array) -> Array:
        if not b.size:
            return self.backend.copy(b)
        return views.reshape(self._solve("solve", self._stack(a), self._stack(b)), b._shape)

    def solve_triangular(self, a: Array, b: Array, *, lower: bool, unit_diagonal: bool) -> Array:
        x = self.backend.copy(b)
        if x.size:
            stacks = self._stack(a), self._stack(x)
            self._substitute(*stacks, lower=lower, is_unit=unit_diagonal, name="solve_triangular")
        return x

    def inv(self, a: Array) -> Array:
        if not a.size:
            return self.backend.copy(a)
        stack = self._stack(a)
        return views.reshape(self._solve("inv", stack, self._identities(stack._shape, a)), a._shape)

    def lu(self, a: Array) -> list[Array]:
        if not a.size:
            order = self.backend.zeros(a._shape[:-1], dtypes.int64)
            return [
                self.backend.copy(a),
                order,
                self.det(a),
                self.backend.copy(order, dtypes.int32),
            ]
        factors, *rest = self._lu(self._stack(a))
        return unstack([self.backend.copy(factors), *rest], a)

    def row_order(self, pivots: Array) -> Array:
        pivots = self.backend.contiguous(pivots)
        return factorizations.row_order(self.backend, pivots, dtypes.float32)[0]

    def det(self, a: Array) -> Array:
        if not a.size:
            return self.backend.map(ops.CAST, (1,), a._shape[:-2], a._dtype)
        factored = self._lu(self._stack(a))
        return unstack(factorizations.determinant(self.backend, factored, as_logarithm=False), a)[0]

    def slogdet(self, a: Array) -> list[Array]:
        if not a.size:
            return [self.det(a), self.backend.zeros(a._shape[:-2], dtypes.real_of(a._dtype))]
        factored = self._lu(self._stack(a))
        return unstack(factorizations.determinant(self.backend, factored, as_logarithm=True), a)

    def qr(self, a: Array, *, complete: bool) -> list[Array]:
        if a.size:
            return unstack(self._qr(self._stack(a), complete=complete), a)
        *batch, rows, columns = a._shape
        inner = rows if complete else min(rows, columns)
        q = self.backend.copy(self._identities((*batch, rows, inner), a))
        return [q, self.backend.empty(shape=(*batch, inner, columns), dtype=a._dtype)]

    def _on_host(self, function: Callable[..., Any], a: Array, **options: Any) -> list[Array]:
        """LAPACK's results: for `eig`, which has no kernels, or if the device is the host's CPU."""
        return [self.backend.upload(data=x) for x in function(self.backend.download(a), **options)]

    def _eigh(self, a: Array, *, with_vectors: bool) -> list[Array]:
        if self.backend.runtime.limits.is_gpu:
            return list(self._replayed(spectra.eigh, a, with_vectors))
        return self._on_host(lapack.eigh if with_vectors else lapack.eigvalsh, a)

    def _svd(self, a: Array, full: bool | None) -> list[Array]:
        """The values alone if `full` is None."""
        if self.backend.runtime.limits.is_gpu:
            return list(self._replayed(spectra.svd, a, full))
        if full is None:
            return self._on_host(lapack.svdvals, a)
        return self._on_host(lapack.svd, a, full=full)

    def eigh(self, a: Array) -> list[Array]:
        if a.size:
            return unstack(self._eigh(self._stack(a), with_vectors=True), a)
        return [self.svdvals(a), self.backend.copy(a)]

    def eigvalsh(self, a: Array) -> Array:
        if a.size:
            return unstack(self._eigh(self._stack(a), with_vectors=False), a)[0]
        return self.svdvals(a)

    def svd(self, a: Array, *, full: bool) -> list[Array]:
        if a.size:
            return unstack(self._svd(self._stack(a), full), a)
        u, v = (self.qr(x, complete=full)[0] for x in (a, a.mT))
        return [u, self.svdvals(a), self.backend.copy(v.mT)]

    def svdvals(self, a: Array) -> Array:
        if a.size:
            return unstack(self._svd(self._stack(a), None), a)[0]
        shape = (*a._shape[:-2], min(a._shape[-2:]))
        return self.backend.empty(shape=shape, dtype=dtypes.real_of(a._dtype))

    def eig(self, a: Array) -> list[Array]:
        return self._on_host(lapack.eig, a)

    def eigvals(self, a: Array) -> Array:
        return self._on_host(lapack.eigvals, a)[0]

    def fft(self, x: Array, *, axes: Shape, inverse: bool, power: float) -> Array:
        if x.size:
            return self._replayed(self._fourier("fft"), x, axes, inverse, power)
        return self.backend.copy(x)

    def rfft(self, x: Array, *, axes: Shape, power: float) -> Array:
        if x.size:
            return self._replayed(self._fourier("rfft"), x, axes, power)
        shape = with_size(x._shape, axes[-1], x._shape[axes[-1]] // 2 + 1)
        return self.backend.empty(shape=shape, dtype=complex_of(x._dtype))

    def irfft(self, x: Array, *, axes: Shape, size: int, power: float) -> Array:
        if x.size:
            return self._replayed(self._fourier("irfft"), x, axes, size, power)
        shape = with_size(x._shape, axes[-1], size)
        return self.backend.empty(shape=shape, dtype=dtypes.real_of(x._dtype))
