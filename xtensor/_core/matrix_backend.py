"""The part of a back end for factorizations and Fourier transforms."""

from __future__ import annotations

import abc
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from xtensor._core.array import Array
    from xtensor._core.layout import Shape


class MatrixBackend(abc.ABC):
    """Operands are floating stacks of matrices, with any number of batch axes, or none.

    Two operands have the same batch axes. A matrix that isn't finite gives NaN, not an error.
    """

    @abc.abstractmethod
    def cholesky(self, a: Array) -> Array:
        """The lower factor of the Hermitian matrix that has the lower triangle of `a`."""

    @abc.abstractmethod
    def solve(self, a: Array, b: Array) -> Array:
        """The `x` with `a @ x == b`."""

    @abc.abstractmethod
    def solve_triangular(self, a: Array, b: Array, *, lower: bool, unit_diagonal: bool) -> Array:
        """`solve` with one triangle of `a`, and ones for its diagonal if `unit_diagonal`."""

    @abc.abstractmethod
    def inv(self, a: Array) -> Array:
        """The inverse."""

    @abc.abstractmethod
    def lu(self, a: Array) -> list[Array]:
        """L and U in one square, the `order` with `a[order] == L @ U`, its sign, and the pivots.

        L has ones on its diagonal, which are left out. `a` may be singular.
        """

    @abc.abstractmethod
    def row_order(self, pivots: Array) -> Array:
        """The order of rows after each row i in turn is swapped with row `pivots[..., i]`."""

    @abc.abstractmethod
    def det(self, a: Array) -> Array:
        """The determinant, which overflows only if its true value does."""

    @abc.abstractmethod
    def slogdet(self, a: Array) -> list[Array]:
        """The determinant's sign, and the logarithm of its magnitude."""

    @abc.abstractmethod
    def qr(self, a: Array, *, complete: bool) -> list[Array]:
        """Q, which is square if `complete`, and R, whose diagonal is real."""

    @abc.abstractmethod
    def eigh(self, a: Array) -> list[Array]:
        """Ascending eigenvalues and their vectors, from the lower triangle."""

    @abc.abstractmethod
    def eigvalsh(self, a: Array) -> Array:
        """The values of `eigh`."""

    @abc.abstractmethod
    def svd(self, a: Array, *, full: bool) -> list[Array]:
        """U, the descending singular values, and Vh. U and Vh are square if `full`."""

    @abc.abstractmethod
    def svdvals(self, a: Array) -> Array:
        """The values of `svd`."""

    @abc.abstractmethod
    def eig(self, a: Array) -> list[Array]:
        """Complex eigenvalues, and vectors of length 1 whose largest element is real."""

    @abc.abstractmethod
    def eigvals(self, a: Array) -> Array:
        """The values of `eig`."""

    @abc.abstractmethod
    def fft(self, x: Array, *, axes: Shape, inverse: bool, power: float) -> Array:
        """The transform of a complex array over one or more `axes`, none of them empty.

        It is divided by the number of points to the `power`, which is 0, 0.5 or 1.
        """

    @abc.abstractmethod
    def rfft(self, x: Array, *, axes: Shape, power: float) -> Array:
        """`fft` of a real array, without the negative frequencies of the last of `axes`."""

    @abc.abstractmethod
    def irfft(self, x: Array, *, axes: Shape, size: int, power: float) -> Array:
        """The inverse of `rfft`, with `size` points along the last of `axes`.

        That axis goes last, and the imaginary parts that a real signal can't have are ignored.
        """
