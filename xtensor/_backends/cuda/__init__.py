"""NVIDIA GPUs, through CuPy's memory pool, NVRTC and NVIDIA's libraries."""

import importlib.util
from pathlib import Path

from xtensor._backends.kernels import cache
from xtensor._core.backend import Backend
from xtensor._core.device import Device

# CuPy is imported inside the functions, so that `nvrtc` can be used where there is no GPU.


def count_devices() -> int:
    """How many GPUs the driver offers."""
    if importlib.util.find_spec("cupy"):  # which makes this folder on import
        cache.redirect_if_unwritable(Path.home() / ".cupy" / "kernel_cache", "CUPY_CACHE_DIR")
    import cupy

    return int(cupy.cuda.runtime.getDeviceCount())


def open(device: Device) -> Backend:
    """The back end for `device`."""
    from xtensor._backends.cuda.backend import CudaBackend
    from xtensor._backends.cuda.runtime import CudaRuntime

    return CudaBackend(device, CudaRuntime(device.index))
