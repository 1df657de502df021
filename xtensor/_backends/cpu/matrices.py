"""Factorizations and Fourier transforms on the host."""

from xtensor._core.matrix_backend import MatrixBackend


class CpuMatrices(MatrixBackend):
    """LAPACK and pocketfft."""
