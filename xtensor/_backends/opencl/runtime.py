"""Buffers, programs and a queue from PyOpenCL."""

import contextlib
import functools
import os
import struct
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import pyopencl as cl
import pyopencl.tools
from numpy.typing import NDArray

from xtensor._backends.kernels import cache
from xtensor._backends.kernels.runtime import Runtime
from xtensor._backends.kernels.schedule import Limits
from xtensor._backends.opencl import pocl
from xtensor._core.array import Array
from xtensor._core.errors import DeviceError

# The host waits rather than run more than twice this many launches ahead of the device.
_BACKLOG = 512
_LARGEST_GROUP = 256
_LOCAL_BYTES_PER_THREAD = 128  # a fused reduction keeps a vector for each of its dtypes
# A GPU's smallest product needs these threads and local bytes. With less it gets a CPU's kernels.
_SMALLEST_TEAM, _SMALLEST_TILES = 16, 10 << 10
_NO_ROOM = (
    cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE,
    cl.status_code.INVALID_BUFFER_SIZE,
    cl.status_code.OUT_OF_RESOURCES,
    cl.status_code.OUT_OF_HOST_MEMORY,
)
# PyOpenCL generates Python code for a kernel object, and warns if two threads do so at once.
_making_kernel = threading.Lock()


@functools.cache
def list_devices() -> list[Any]:
    """The devices of all platforms, GPUs first, and those of a repeated platform once."""
    # Otherwise PoCL builds each kernel a second time at its first launch, outside our cache.
    os.environ.setdefault("POCL_WORK_GROUP_SPECIALIZATION", "0")
    if cache.redirect_if_unwritable(Path(platformdirs.user_cache_dir()), "POCL_CACHE_DIR"):
        cl._PYOPENCL_NO_CACHE = True
    platforms = {(each.name, each.version): each for each in cl.get_platforms()}
    found = []
    for platform in platforms.values():
        try:
            found += platform.get_devices()
        except cl.Error:  # a driver that is installed without its hardware
            continue
    return sorted(found, key=lambda device: not device.type & cl.device_type.GPU)


def _group_size(device: Any) -> int:
    """The most threads that a work group gets: a power of two that the device can run."""
    wanted = os.environ.get("XTENSOR_GROUP_SIZE") or str(_LARGEST_GROUP)
    if not wanted.isdecimal() or not int(wanted):
        raise DeviceError(f"XTENSOR_GROUP_SIZE is {wanted!r}; set it to a number such as 64")
    largest: int = min(
        int(wanted),
        _LARGEST_GROUP,
        device.max_work_group_size,
        device.max_work_item_sizes[0],
        device.local_mem_size // _LOCAL_BYTES_PER_THREAD,
    )
    return 1 << (largest.bit_length() - 1)


class OpenCLRuntime(Runtime):
    """One context and in-order queue on a device."""

    def __init__(self, index: int) -> None:
        super().__init__()
        self.device, device = f"opencl:{index}", list_devices()[index]
        platform = device.platform
        if platform.name == "Portable Computing Language":
            pocl.prepare(device)
        self.cl_device = device
        self.context = cl.Context([device])
        self.queue = cl.CommandQueue(self.context)
        self.pool = pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(self.queue))
        self.name = f"{device.name.strip()} ({platform.name})"
        self.has_doubles = "cl_khr_fp64" in device.extensions.split()
        size = _group_size(device)
        self.limits = Limits(
            dialect="opencl",
            is_gpu=not device.type & cl.device_type.CPU
            and size >= _SMALLEST_TEAM
            and device.local_mem_size >= _SMALLEST_TILES,
            group_size=size,
            compute_units=device.max_compute_units,
            local_bytes=device.local_mem_size,
            pointers=min(device.max_parameter_size // 16 - 2, 240),  # each comes with an offset
        )
        # NVIDIA grants more than the largest buffer that it reports; others refuse for themselves.
        self.capacity = max(device.max_mem_alloc_size, device.global_mem_size)
        self.advice = (
            f"{self.advice} (one array may be limited to {device.max_mem_alloc_size:,} bytes)"
        )
        self._options = ["-w"]
        if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        self.identity = f"{platform.version} {device.name} {device.driver_version} {self._options}"
        self._timed: dict[int, list[Any]] = {}  # for each thread that is timing, its events
        self._timing_queue = cl.CommandQueue(
            self.context, properties=cl.command_queue_properties.PROFILING_ENABLE
        )
        # Oclgrind crashes if two threads build at once, which the specification allows.
        self._building = (
            threading.Lock() if platform.name == "Oclgrind" else contextlib.nullcontext()
        )
        # One thread at a time uses the queue. A kernel object keeps its arguments, and NVIDIA's
        # driver crashes when threads launch and copy at once.
        self._turn = threading.RLock()
        self._launches = 0
        self._marker: Any = None
        self._programs = functools.lru_cache(maxsize=cache.LOADED_KERNELS)(self._build)

    def take(self, nbytes: int) -> Any:
        self.refuse_if_forked()
        if self.pool.active_bytes + nbytes > self.capacity:
            return None  # PoCL would grant it, and Linux end the process at the first use
        try:
            with self._turn:
                return self.pool.allocate(nbytes)
        except cl.Error as error:
            if error.code not in _NO_ROOM:
                raise
            return None

    def pool_bytes(self) -> tuple[int, int]:
        return self.pool.active_bytes, self.pool.managed_bytes

    def release_pool(self) -> None:
        self.finish()
        with self._turn:
            self.pool.free_held()

    def write(self, target: Array, data: NDArray[np.generic]) -> None:
        offset = target._offset * target._dtype.itemsize
        with self._turn:
            cl.enqueue_copy(self.queue, target._storage.buffer, data, dst_offset=offset)

    def read(self, source: Array, data: NDArray[np.generic]) -> None:
        offset = source._offset * source._dtype.itemsize
        with self._turn:
            cl.enqueue_copy(self.queue, data, source._storage.buffer, src_offset=offset)

    def program(self, source: str) -> Any:
        return self._programs(source)

    def _build(self, source: str) -> Any:
        self.refuse_if_forked()
        built = []

        def from_source() -> bytes:
            built.append(self._built(source))
            return bytes(built[0].program.get_info(cl.program_info.BINARIES)[0])

        binary = cache.cached(f"{self.identity}\n{source}", from_source)
        if binary and not built:
            with contextlib.suppress(DeviceError):  # a driver can change and keep its version
                built.append(self._built([self.cl_device], [binary]))
        return built[0] if built else self._built(source)

    def _built(self, *code: Any) -> Any:
        """The kernel. `cl.Program` would add a cache, and warn of a driver's every remark."""
        program = None
        try:
            with self._building:
                program = cl._cl._Program(self.context, *code)
                program._build(options=" ".join(self._options).encode(), devices=None)
            with _making_kernel:
                return cl.Kernel(program, "run")
        except cl.Error as error:
            log = program and program.get_build_info(self.cl_device, cl.program_build_info.LOG)
            raise DeviceError(
                f"the OpenCL driver of {self.name} cannot build a kernel; update the driver, or "
                f"choose another device from `python -m xtensor`. It says: {log or error}"
            ) from None

    def launch(self, program: Any, groups: int, size: int, words: bytes, *arrays: Array) -> None:
        if self.was_forked:
            self.refuse_if_forked()
        block = struct.pack(f"{len(arrays)}q", *[x._offset for x in arrays]) + words
        with self._turn:
            for position, x in enumerate(arrays):
                program.set_arg(position, x._storage.buffer)
            program._set_arg_buf(len(arrays), block)  # set_arg gets here only after an exception
            queue, is_timed = self.queue, self._timed and threading.get_ident() in self._timed
            if is_timed:
                queue.finish()
                queue = self._timing_queue
            try:
                event = cl.enqueue_nd_range_kernel(queue, program, (groups * size,), (size,))
            except cl.Error as error:
                raise self._refusal(program, size, error) from None
            if is_timed:
                self._timed[threading.get_ident()].append(event)
                event.wait()
            else:
                self._launches += 1
                if self._launches % _BACKLOG == 0:
                    self._wait_for_backlog(event)
            del event  # which calls the driver too

    def _wait_for_backlog(self, latest: Any) -> None:
        earlier, self._marker = self._marker, latest
        if earlier is not None:
            earlier.wait()

    def _refusal(self, kernel: Any, size: int, error: Any) -> Exception:
        """A kernel that needs many registers can have a lower limit than its device."""
        if error.code == cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE:
            return MemoryError(
                f"{self.device} ({self.name}) has no room for the {self.pool.active_bytes:,} bytes "
                f"in use; {self.advice}"
            )
        most = kernel.get_work_group_info(cl.kernel_work_group_info.WORK_GROUP_SIZE, self.cl_device)
        remedy = f"set XTENSOR_GROUP_SIZE={most}" if most < size else "update the driver"
        return DeviceError(
            f"{self.device} ({self.name}) cannot run a kernel in groups of {size} threads "
            f"({error}); {remedy}"
        )

    def time(self, work: Callable[[], Any]) -> float:
        """Kernels are timed on a queue of their own, since timing slows every launch."""
        thread = threading.get_ident()
        is_outermost = thread not in self._timed
        try:
            events = self._timed.setdefault(thread, [])
            known, start = len(events), time.perf_counter()
            work()
        finally:
            if is_outermost:
                del self._timed[thread]
        self.finish()
        if len(events) == known:  # a transfer, or a user's own kernel
            return time.perf_counter() - start
        return float(sum(event.profile.end - event.profile.start for event in events[known:])) / 1e9

    def finish(self) -> None:
        self.refuse_if_forked()
        with self._turn:
            self.queue.finish()
