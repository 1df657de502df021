"""NVIDIA GPUs, through CuPy's memory pool, NVRTC and NVIDIA's libraries."""

from xtensor._core.backend import Backend
from xtensor._core.device import Device

# CuPy is imported inside the functions, so that `nvrtc` can be used where there is no GPU.


def count_devices() -> int:
    """How many GPUs the driver offers."""
    import cupy

    return int(cupy.cuda.runtime.getDeviceCount())


def open(device: Device) -> Backend:
    """The back end for `device`."""
    from xtensor._backends.cuda.backend import CudaBackend
    from xtensor._backends.cuda.runtime import CudaRuntime

    return CudaBackend(device, CudaRuntime(device.index))
