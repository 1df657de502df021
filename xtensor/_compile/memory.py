"""The memory that a device's pool and the compiled functions hold."""

import gc
from typing import NamedTuple

from xtensor._backends.target import target_of
from xtensor._core import pending
from xtensor._core.device import Device, resolve


class MemoryInfo(NamedTuple):
    """Bytes of a GPU's pool: those in use, and those that it has taken from the driver."""

    used: int
    reserved: int


def memory_info(device: Device | str | None = None) -> MemoryInfo:
    """The state of a device's memory pool. cpu has no pool, and gives zeros."""
    pending.compute_all(resolve(device))
    return MemoryInfo(*target_of(resolve(device)).pool_bytes())


def release_memory(device: Device | str | None = None) -> None:
    """Give back the memory of a device that no array uses, so that other programs can have it."""
    target = target_of(resolve(device))
    gc.collect()
    target.release_memory()
