"""Factorizations and Fourier transforms for GPU arrays, computed on the host."""

from typing import Any

from xtensor._backends.kernels.launcher import Launcher
from xtensor._core import host
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.layout import Shape


class KernelMatrices(Launcher):
    """Factorizations and Fourier transforms on any GPU runtime."""

    def _on_host(self, name: str, *operands: Array, **params: Any) -> list[Array]:
        cpu = Device("cpu")
        results = getattr(cpu._backend, name)(
            *(host.adopt(self.download(x), cpu) for x in operands), **params
        )
        return [self.transfer(x) for x in (results if isinstance(results, list) else [results])]

    def cholesky(self, a: Array) -> Array:
        return self._on_host("cholesky", a)[0]

    def solve(self, a: Array, b: Array) -> Array:
        return self._on_host("solve", a, b)[0]

    def solve_triangular(self, a: Array, b: Array, *, lower: bool, unit_diagonal: bool) -> Array:
        return self._on_host("solve_triangular", a, b, lower=lower, unit_diagonal=unit_diagonal)[0]

    def inv(self, a: Array) -> Array:
        return self._on_host("inv", a)[0]

    def lu(self, a: Array) -> list[Array]:
        return self._on_host("lu", a)

    def det(self, a: Array) -> Array:
        return self._on_host("det", a)[0]

    def slogdet(self, a: Array) -> list[Array]:
        return self._on_host("slogdet", a)

    def qr(self, a: Array, *, complete: bool) -> list[Array]:
        return self._on_host("qr", a, complete=complete)

    def eigh(self, a: Array) -> list[Array]:
        return self._on_host("eigh", a)

    def eigvalsh(self, a: Array) -> Array:
        return self._on_host("eigvalsh", a)[0]

    def svd(self, a: Array, *, full: bool) -> list[Array]:
        return self._on_host("svd", a, full=full)

    def svdvals(self, a: Array) -> Array:
        return self._on_host("svdvals", a)[0]

    def eig(self, a: Array) -> list[Array]:
        return self._on_host("eig", a)

    def eigvals(self, a: Array) -> Array:
        return self._on_host("eigvals", a)[0]

    def fft(self, x: Array, *, axes: Shape, inverse: bool, power: float) -> Array:
        return self._on_host("fft", x, axes=axes, inverse=inverse, power=power)[0]

    def rfft(self, x: Array, *, axes: Shape, power: float) -> Array:
        return self._on_host("rfft", x, axes=axes, power=power)[0]

    def irfft(self, x: Array, *, axes: Shape, size: int, power: float) -> Array:
        return self._on_host("irfft", x, axes=axes, size=size, power=power)[0]
