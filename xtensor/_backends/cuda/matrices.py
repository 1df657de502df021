"""Factorizations and Fourier transforms from NVIDIA's libraries."""

from xtensor._backends.cuda.interop import CupyInterop


class CudaMatrices(CupyInterop):
    """cuSOLVER and cuFFT."""
