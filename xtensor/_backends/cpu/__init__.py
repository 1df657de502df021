"""The cpu device, computed by NumPy."""

from xtensor._backends.cpu.backend import CpuBackend
from xtensor._core.device import Device


def count_devices() -> int:
    """There is always exactly one."""
    return 1


def open(device: Device) -> CpuBackend:
    """The back end for `device`."""
    return CpuBackend(device)
