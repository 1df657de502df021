"""The CUDA back end."""

from xtensor._backends.cuda.matrices import CudaMatrices


class CudaBackend(CudaMatrices):
    """The generated kernels, with NVIDIA's libraries for the heavy operations."""
