"""Buffers, programs and a queue from PyOpenCL."""

import functools
import os
import shutil
import struct
import threading
import time
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.tools
from numpy.typing import NDArray

from xtensor._backends.kernels import cache
from xtensor._backends.kernels.runtime import Runtime
from xtensor._backends.kernels.schedule import Limits
from xtensor._core.array import Array
from xtensor._core.errors import DeviceError

# The host waits rather than run more than twice this many launches ahead of the device.
_BACKLOG = 512


@functools.cache
def list_devices() -> list[Any]:
    """The devices of all platforms, GPUs first, and those of a repeated platform once."""
    # Otherwise PoCL builds each kernel a second time at its first launch, outside our cache.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    platforms = {(each.name, each.version): each for each in cl.get_platforms()}
    found = []
    for platform in platforms.values():
        try:
            found += platform.get_devices()
        except cl.Error:  # a driver that is installed without its hardware
            continue
    return sorted(found, key=lambda device: not device.type & cl.device_type.GPU)


class _Program:
    """A kernel object keeps its arguments, so only one thread at a time may use it."""

    def __init__(self, kernel: Any) -> None:
        self.kernel = kernel
        self.lock = threading.Lock()


class OpenCLRuntime(Runtime):
    """One context and in-order queue on `device`."""

    def __init__(self, device: Any) -> None:
        super().__init__()
        platform = device.platform
        if platform.name == "Portable Computing Language" and not shutil.which("ld"):
            raise DeviceError("PoCL needs the linker `ld`, which is not on PATH; install binutils")
        self.cl_device = device
        self.context = cl.Context([device])
        self.queue = cl.CommandQueue(self.context)
        self.pool = pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(self.queue))
        self.name = f"{device.name.strip()} ({platform.name})"
        self.has_doubles = "cl_khr_fp64" in device.extensions.split()
        largest = min(device.max_work_group_size, device.max_work_item_sizes[0], 256)
        self.limits = Limits(
            dialect="opencl",
            is_gpu=not device.type & cl.device_type.CPU,
            group_size=1 << (largest.bit_length() - 1),
            compute_units=device.max_compute_units,
            local_bytes=device.local_mem_size,
            pointers=min(device.max_parameter_size // 16 - 2, 240),  # each comes with an offset
        )
        self._largest_buffer = max(device.max_mem_alloc_size, device.global_mem_size)
        self._options = ["-w"]
        if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        self.identity = f"{platform.version} {device.name} {device.driver_version} {self._options}"
        self._timed: dict[int, list[Any]] = {}  # for each thread that is timing, its events
        self._timing_queue = cl.CommandQueue(
            self.context, properties=cl.command_queue_properties.PROFILING_ENABLE
        )
        self._launches = 0
        self._marker: Any = None
        self._programs = functools.lru_cache(maxsize=4096)(self._build)

    def allocate(self, nbytes: int) -> Any:
        self.refuse_if_forked()
        try:
            if nbytes <= self._largest_buffer:
                return self.pool.allocate(nbytes)  # which frees its idle blocks before it gives up
        except cl.Error as error:
            status = cl.status_code
            if not isinstance(error, cl.MemoryError) and error.code not in (
                *(status.INVALID_BUFFER_SIZE, status.OUT_OF_RESOURCES, status.OUT_OF_HOST_MEMORY),
            ):
                raise
        raise MemoryError(
            f"the opencl device {self.name} has no room for {nbytes:,} bytes, with "
            f"{self.pool.active_bytes:,} in use; delete arrays or use smaller ones"
        )

    def pool_bytes(self) -> tuple[int, int]:
        return self.pool.active_bytes, self.pool.managed_bytes

    def release_pool(self) -> None:
        self.finish()
        self.pool.free_held()

    def write(self, target: Array, data: NDArray[np.generic]) -> None:
        offset = target._offset * target._dtype.itemsize
        cl.enqueue_copy(self.queue, target._storage.buffer, data, dst_offset=offset)

    def read(self, source: Array, data: NDArray[np.generic]) -> None:
        offset = source._offset * source._dtype.itemsize
        cl.enqueue_copy(self.queue, data, source._storage.buffer, src_offset=offset)

    def program(self, source: str) -> _Program:
        return self._programs(source)

    def _build(self, source: str) -> _Program:
        self.refuse_if_forked()
        built = []

        def from_source() -> bytes:
            built.append(cl.Program(self.context, source).build(self._options, cache_dir=False))
            return bytes(built[0].binaries[0])

        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", cl.CompilerWarning)
                binary = cache.cached(f"{self.identity}\n{source}", from_source)
                if not built or not binary:
                    args = ([self.cl_device], [binary]) if binary else (source,)
                    built = [cl.Program(self.context, *args).build(self._options)]
        except cl.Error as error:
            raise DeviceError(
                f"the OpenCL driver of {self.name} cannot build a kernel; update the driver, or "
                f"choose another device from `python -m xtensor`. It says: {error}"
            ) from None
        return _Program(cl.Kernel(built[0], "run"))

    def launch(self, program: Any, groups: int, size: int, words: bytes, *arrays: Array) -> None:
        if self.was_forked:
            self.refuse_if_forked()
        block = struct.pack(f"{len(arrays)}q", *[x._offset for x in arrays]) + words
        kernel = program.kernel
        with program.lock:
            for position, x in enumerate(arrays):
                kernel.set_arg(position, x._storage.buffer)
            kernel._set_arg_buf(len(arrays), block)  # set_arg gets here only after an exception
            if self._timed and threading.get_ident() in self._timed:
                self.queue.finish()
                event = cl.enqueue_nd_range_kernel(
                    self._timing_queue, kernel, (groups * size,), (size,)
                )
                self._timed[threading.get_ident()].append(event)
                event.wait()
                return
            event = cl.enqueue_nd_range_kernel(self.queue, kernel, (groups * size,), (size,))
        self._launches += 1
        if self._launches % _BACKLOG == 0:
            earlier, self._marker = self._marker, event
            if earlier is not None:
                earlier.wait()

    def time(self, work: Callable[[], Any]) -> float:
        """Kernels are timed on a queue of their own, since timing slows every launch."""
        thread = threading.get_ident()
        is_outermost, events = thread not in self._timed, self._timed.setdefault(thread, [])
        known, start = len(events), time.perf_counter()
        try:
            work()
        finally:
            if is_outermost:
                del self._timed[thread]
        self.finish()
        if len(events) == known:  # a transfer, or a user's own kernel
            return time.perf_counter() - start
        return float(sum(event.profile.end - event.profile.start for event in events[known:])) / 1e9

    def finish(self) -> None:
        self.queue.finish()
