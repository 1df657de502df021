"""The memory that a device's pool and the compiled functions hold."""

import gc
from typing import Any, NamedTuple

from xtensor._backends.kernels.runtime import RELEASERS
from xtensor._compile.buffers import release_workspace
from xtensor._core.device import Device, resolve

RELEASERS.append(lambda name: release_workspace(Device(name)))


class MemoryInfo(NamedTuple):
    """Bytes of a GPU's pool: those in use, and those that it has taken from the driver."""

    used: int
    reserved: int


def memory_info(device: Device | str | None = None) -> MemoryInfo:
    """The state of a device's memory pool. cpu has no pool, and gives zeros."""
    backend: Any = resolve(device)._backend
    return MemoryInfo(*backend.runtime.pool_bytes() if backend.device.kind != "cpu" else (0, 0))


def release_memory(device: Device | str | None = None) -> None:
    """Give back the memory of a device that no array uses, so that other programs can have it."""
    backend: Any = resolve(device)._backend
    gc.collect()
    release_workspace(backend.device)
    if backend.device.kind != "cpu":
        backend.runtime.release_pool()
