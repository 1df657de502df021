"""Factorizations and Fourier transforms from kernel templates."""

from xtensor._backends.kernels.launcher import Launcher


class KernelMatrices(Launcher):
    """Factorizations and Fourier transforms on any GPU runtime."""
