"""OpenCL devices, through PyOpenCL."""

import os
from pathlib import Path

import platformdirs

from xtensor._backends.kernels import cache
from xtensor._core.device import Device

# Otherwise PoCL builds each kernel a second time at its first launch, outside our cache.
os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
if os.environ.get("OCL_ICD_FILENAMES") == "":
    del os.environ["OCL_ICD_FILENAMES"]  # for which PyOpenCL's loader writes past a buffer
if cache.redirect_if_unwritable(Path(platformdirs.user_cache_dir()), "POCL_CACHE_DIR"):
    os.environ.setdefault("PYOPENCL_NO_CACHE", "1")  # which PyOpenCL reads as it is imported

import pyopencl as cl

from xtensor._backends.opencl.backend import OpenCLBackend
from xtensor._backends.opencl.intel import IntelCpuRuntime
from xtensor._backends.opencl.llvmpipe import LlvmpipeRuntime
from xtensor._backends.opencl.runtime import OpenCLRuntime, list_devices


def count_devices() -> int:
    """How many devices the installed drivers offer."""
    return len(list_devices())


def open(device: Device) -> OpenCLBackend:
    """The back end for `device`."""
    hardware, runtime = list_devices()[device.index], OpenCLRuntime
    if "llvmpipe" in hardware.name:
        runtime = LlvmpipeRuntime
    elif hardware.platform.name == "Intel(R) OpenCL" and not hardware.type & cl.device_type.GPU:
        runtime = IntelCpuRuntime
    return OpenCLBackend(device, runtime(device.index))
