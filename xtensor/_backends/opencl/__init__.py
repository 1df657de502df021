"""OpenCL devices, through PyOpenCL."""

from xtensor._backends.opencl.backend import OpenCLBackend
from xtensor._backends.opencl.runtime import OpenCLRuntime, list_devices
from xtensor._core.device import Device


def count_devices() -> int:
    """How many devices the installed drivers offer."""
    return len(list_devices())


def open(device: Device) -> OpenCLBackend:
    """The back end for `device`."""
    return OpenCLBackend(device, OpenCLRuntime(device.index))
