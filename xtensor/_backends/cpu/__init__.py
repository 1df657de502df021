"""The cpu device, computed by NumPy."""

import ctypes

from xtensor._backends.cpu.backend import CpuBackend
from xtensor._core.device import Device

_LARGEST_ON_HEAP = 31 << 20  # bytes: glibc maps larger blocks one by one, whatever it has seen


def count_devices() -> int:
    """There is always exactly one."""
    return 1


def open(device: Device) -> CpuBackend:
    """The back end for `device`."""
    _let_the_heap_keep_temporaries()
    return CpuBackend(device)


def _let_the_heap_keep_temporaries() -> None:
    """glibc keeps twice the largest block that it has seen freed, and gives back the rest.

    Until it has seen a large one, a loop can spend half its time on getting the same pages again.
    """
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.free.restype = ctypes.c_void_p, None
    libc.free(ctypes.c_void_p(libc.malloc(ctypes.c_size_t(_LARGEST_ON_HEAP))))
