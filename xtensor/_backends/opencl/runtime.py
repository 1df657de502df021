"""Buffers, programs and a queue from PyOpenCL."""

import contextlib
import ctypes
import functools
import inspect
import itertools
import os
import sqlite3
import struct
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
import pyopencl.tools
from numpy.typing import NDArray

from xtensor._backends.kernels import cache, source
from xtensor._backends.kernels.runtime import GroupTooLargeError, Runtime
from xtensor._backends.kernels.schedule import SMALLEST_TEAM, Limits
from xtensor._backends.opencl import pocl
from xtensor._core.array import Array
from xtensor._core.errors import DeviceError
from xtensor._core.storage import Storage

# The host waits rather than run more than twice this many launches ahead of the device.
_BACKLOG = 512
_LARGEST_GROUP = 256
_LOCAL_BYTES_PER_THREAD = 128  # a fused reduction keeps a vector for each of its dtypes
# A GPU's smallest product needs these local bytes. With less it gets a CPU's kernels.
_SMALLEST_TILES = 10 << 10
_OUT_OF_MEMORY = cl.status_code.MEM_OBJECT_ALLOCATION_FAILURE, cl.status_code.OUT_OF_HOST_MEMORY
_NO_ROOM = *_OUT_OF_MEMORY, cl.status_code.INVALID_BUFFER_SIZE, cl.status_code.OUT_OF_RESOURCES
_KERNEL_LIMITS = cl.kernel_work_group_info.WORK_GROUP_SIZE, cl.kernel_work_group_info.LOCAL_MEM_SIZE
_REMEDY = "update the driver, or choose another device from `python -m xtensor --check`. It says:"
# PyOpenCL generates Python code for a kernel object, and warns if two threads do so at once.
_making_kernel = threading.Lock()
_NO_REMARKS = "ignore", None, cl.CompilerWarning, None, 0
_EMPTY = "__kernel void run() {}"
# These drivers end the process over a binary that lacks its SPIR-V or its LLVM bitcode.
_MARKS = {"rusticl": struct.pack("I", 0x07230203), pocl.PLATFORM: b"BC\xc0\xde"}
_WORDS = np.dtype("V8")  # to PyOpenCL, any void dtype means that an argument's bytes are its value

# The function that PyOpenCL calls. That always asks for an event, which doubles a GPU's pauses.
_enqueue = ctypes.CDLL(inspect.getfile(cl.Kernel)).clEnqueueNDRangeKernel


@functools.cache
def list_devices() -> list[Any]:
    """The devices of all platforms: GPUs first, and last those that can build nothing."""
    found, platforms = [], cl.get_platforms()
    for number, platform in enumerate(platforms):
        # A driver may be registered twice, or installed without its hardware. Names tell nothing:
        # Intel gives one name to a platform for each family of GPUs.
        if platform not in platforms[:number]:
            with contextlib.suppress(cl.Error):
                found += [(pocl.is_lost(platform, each), each) for each in platform.get_devices()]
    found.sort(key=lambda entry: (entry[0], not entry[1].type & cl.device_type.GPU))
    return [device for _, device in found]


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


@functools.cache
def _packer(count: int) -> Callable[..., bytes]:
    return struct.Struct(f"{count}q").pack


@functools.lru_cache(4096)
def _geometry(groups: int, size: int) -> tuple[Any, ...]:
    """The arguments of `_enqueue` that follow the kernel."""
    threads, group = (ctypes.byref(ctypes.c_size_t(n)) for n in (groups * size, size))
    return 1, None, threads, group, 0, None, None


def read_bytes(queue: Any, memory: Any, offset: int, data: NDArray[np.generic]) -> None:
    """Fill `data` from a buffer, or from the shared virtual memory of an imported array."""
    if isinstance(memory, cl.SVMPointer):  # a copy from which takes no offset
        part = np.frombuffer(memory.buf, np.uint8, data.nbytes, offset)
        cl.enqueue_copy(queue, data, cl.SVM(part))
    else:
        cl.enqueue_copy(queue, data, memory, src_offset=offset)


class Prepared(NamedTuple):
    """A launch on a kernel object that keeps its arguments."""

    kernel: Any
    call: tuple[Any, ...]  # for `_enqueue`
    sizes: tuple[int, int]  # the groups, and the threads of each
    # If its arrays move: their buffers; its words as one number, what each turn adds, their bytes.
    moving: tuple[list[Any], int, int, int] | None = None


class OpenCLRuntime(Runtime):
    """One context and in-order queue on a device."""

    def __init__(self, index: int) -> None:
        super().__init__()
        self.device, device = f"opencl:{index}", list_devices()[index]
        platform = device.platform
        pocl.check(platform, device)
        self.cl_device = device
        self.context = cl.Context([device])
        self.queue = cl.CommandQueue(self.context)
        self._handle = ctypes.c_void_p(self.queue.int_ptr)
        self.pool = pyopencl.tools.MemoryPool(pyopencl.tools.ImmediateAllocator(self.queue))
        self.name = f"{device.name.strip()} ({platform.name})"
        self.has_doubles = "cl_khr_fp64" in device.extensions.split()
        size = _group_size(device)
        self.limits = Limits(
            dialect="opencl",
            is_gpu=not device.type & cl.device_type.CPU
            and size >= SMALLEST_TEAM
            and device.local_mem_size >= _SMALLEST_TILES,
            group_size=size,
            compute_units=device.max_compute_units,
            local_bytes=device.local_mem_size,
            pointers=min(device.max_parameter_size // 16 - 2, 240),  # each comes with an offset
            has_fma=bool(device.single_fp_config & cl.device_fp_config.FMA),
        )
        # NVIDIA grants more than the largest buffer that it reports; others refuse for themselves.
        self.capacity = max(device.max_mem_alloc_size, device.global_mem_size)
        self.advice = (
            f"{self.advice} (one array may be limited to {device.max_mem_alloc_size:,} bytes)"
        )
        self._options = ["-w"]
        if device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
            self._options.append("-cl-fp32-correctly-rounded-divide-sqrt")
        options = self._options + os.environ.get("PYOPENCL_BUILD_OPTIONS", "").split()
        self.identity = f"{platform.version} {device.name} {device.driver_version} {options}"
        self._timed: dict[int, list[int]] = {}  # for each thread that is timing, its kernels' ns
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
        self.has_met_svm = False  # an array over shared virtual memory has been imported
        self._serials = itertools.count(1)
        self._launches = 0
        self._marker: Any = None
        self._programs = functools.lru_cache(maxsize=cache.LOADED_KERNELS)(self._build)
        self._mark = _MARKS.get(platform.name, b"")
        if platform.name == "rusticl":
            # Version 22 allows any kernel fewer threads than its device: spare each a first plan.
            most = self._kernel(self._program(_EMPTY)).get_work_group_info(
                _KERNEL_LIMITS[0], device
            )
            self.limits = self.limits.with_group_size(most)
        os.register_at_fork(before=self._settle)

    def _settle(self) -> None:
        """A busy driver's threads hold locks, for which a forked child would wait at its exit."""
        with contextlib.suppress(DeviceError, MemoryError):
            self.finish()

    def take(self, nbytes: int) -> Any:
        if self.was_forked:
            self.refuse_if_forked()
        if self.pool.active_bytes + nbytes > self.capacity:
            return None  # PoCL would grant it, and Linux end the process at the first use
        try:
            with self._turn:
                buffer = self.pool.allocate(nbytes)
        except cl.Error as error:
            if error.code not in _NO_ROOM:
                raise self.failure("allocate memory", error) from None
            return None
        buffer.serial = next(self._serials)  # a handle may come again, for other memory
        return buffer

    def pool_bytes(self) -> tuple[int, int]:
        return self.pool.active_bytes, self.pool.managed_bytes

    def release_pool(self) -> None:
        self.finish()
        try:
            with self._turn:
                self.pool.free_held()
        except cl.Error as error:
            raise self.failure("free memory", error) from None

    def overlap(self, a: Storage, b: Storage) -> bool:
        return type(a.buffer) is type(b.buffer) and bool(a.buffer == b.buffer)

    def write(self, target: Array, data: NDArray[np.generic]) -> None:
        buffer, offset = target._storage.buffer, target._offset * target._dtype.itemsize
        try:
            with self._turn:
                cl.enqueue_copy(self.queue, buffer, data, dst_offset=offset)
        except cl.Error as error:
            raise self.failure("take data from the host", error) from None

    def read(self, source: Array, data: NDArray[np.generic]) -> None:
        buffer, offset = source._storage.buffer, source._offset * source._dtype.itemsize
        try:
            with self._turn:
                read_bytes(self.queue, buffer, offset, data)
        except cl.Error as error:
            raise self.failure("give its results", error) from None

    def failure(self, task: str, error: Any) -> Exception:
        """What a user gets in place of the driver's `error`."""
        if error.code in _OUT_OF_MEMORY:  # some drivers find memory only at a buffer's first use
            return MemoryError(
                f"{self.device} ({self.name}) has no room for the {self.pool.active_bytes:,} bytes "
                f"in use; {self.advice}"
            )
        return DeviceError(f"{self.device} ({self.name}) cannot {task}; {_REMEDY} {error}")

    def program(self, source: str) -> Any:
        return self._programs(source)

    def _build(self, text: str) -> Any:
        self.refuse_if_forked()
        self.refuse_if_too_large(text)
        try:
            kernel = self._kernel(self._program(text))
            most, local_bytes = (
                kernel.get_work_group_info(each, self.cl_device) for each in _KERNEL_LIMITS
            )
        except cl.Error as error:
            raise self.failure("build a kernel", error) from None
        size = source.group_size(text)
        if local_bytes > self.limits.local_bytes:
            most = min(most, size // 2)
        if most < size:  # which many registers can cause, whatever the device allows others
            self.too_large = {**self.too_large, hash(text): most}
            raise GroupTooLargeError(self, most)
        return kernel

    def _program(self, text: str) -> Any:
        built = []

        def from_source() -> bytes:
            built.append(self._built(text))
            return bytes(built[0].get_info(cl.program_info.BINARIES)[0])

        binary = cache.cached(f"{self.identity}\n{text}", from_source)
        if binary and self._mark in binary and not built:
            with contextlib.suppress(cl.Error):  # a driver can change and keep its version
                built.append(self._built([self.cl_device], [binary]))
        return built[0] if built else self._built(text)

    def _built(self, *code: Any) -> Any:
        """Drivers log even success, and PyOpenCL warns of it. `catch_warnings` races in threads."""
        filters: Any = warnings.filters
        filters.insert(0, _NO_REMARKS)
        try:
            with self._building:
                return cl.Program(self.context, *code).build(self._options, cache_dir=False)
        finally:
            with contextlib.suppress(ValueError):  # another thread has reset them
                filters.remove(_NO_REMARKS)

    def _kernel(self, program: Any) -> Any:
        try:
            with _making_kernel:
                kernel: Any = cl.Kernel(program, "run")
                kernel.built_from = program  # Intel frees it once nothing but the kernel holds it
                if kernel.num_args:  # told nothing, PyOpenCL finds each type by slow trial
                    kernel.set_scalar_arg_dtypes([*[None] * (kernel.num_args - 1), _WORDS])
                kernel.handle = ctypes.c_void_p(kernel.int_ptr)
        except (OSError, sqlite3.Error) as error:
            raise DeviceError(
                f"PyOpenCL cannot use its cache ({error}); set PYOPENCL_NO_CACHE=1"
            ) from None
        return kernel

    def launch(self, program: Any, groups: int, size: int, words: bytes, *arrays: Array) -> None:
        if self.was_forked:
            self.refuse_if_forked()
        arguments = self._arguments(words, arrays)
        try:
            with self._turn:
                if self.has_met_svm and any(isinstance(each, cl.SVMPointer) for each in arguments):
                    # On NVIDIA's driver, a kernel object that has had one never takes a buffer.
                    program = self._twin(program)
                program.set_args(*arguments)
                if self._timed and threading.get_ident() in self._timed:
                    return self._launch_timed(program, groups, size)
                if _enqueue(self._handle, program.handle, *_geometry(groups, size)):
                    self._launch_slowly(program, groups, size)
                self._launches += 1
                if self._launches >= _BACKLOG:
                    self._wait_for_backlog()
        except cl.Error as error:
            raise self.failure(f"run a kernel in groups of {size} threads", error) from None

    def _arguments(self, words: bytes, arrays: Sequence[Array]) -> list[Any]:
        arguments, offsets = [], []
        for x in arrays:
            arguments.append(x._storage.buffer)
            offsets.append(x._offset)
        arguments.append(_packer(len(arrays))(*offsets) + words)
        return arguments

    def _launch_slowly(self, kernel: Any, groups: int, size: int) -> None:
        """After a failure. PyOpenCL frees memory and tries again, or raises the driver's error."""
        cl.enqueue_nd_range_kernel(self.queue, kernel, (groups * size,), (size,))

    def _launch_timed(self, kernel: Any, groups: int, size: int) -> None:
        self.queue.finish()
        event = cl.enqueue_nd_range_kernel(self._timing_queue, kernel, (groups * size,), (size,))
        event.wait()
        self._timed[threading.get_ident()].append(event.profile.end - event.profile.start)

    def _twin(self, kernel: Any) -> Any:
        """Another object for the same kernel, with arguments of its own."""
        try:
            return self._kernel(kernel.built_from)
        except cl.Error as error:
            raise self.failure("build a kernel", error) from None

    @property
    def can_prepare(self) -> bool:
        """Whether `launch_prepared` would now do all that `launch` does."""
        return not (self.was_forked or self.has_met_svm or threading.get_ident() in self._timed)

    def prepare(self, program: Any, groups: int, size: int, _: bytes) -> Prepared:
        """A launch with an object of its own, which has no arguments yet."""
        kernel = self._twin(program)
        call = self._handle, kernel.handle, *_geometry(groups, size)
        return Prepared(kernel, call, (groups, size))

    def set_arguments(self, kernel: Any, words: bytes, arrays: Sequence[Array]) -> None:
        """Give those of a launch to a prepared kernel."""
        try:
            with self._turn:
                kernel.set_args(*self._arguments(words, arrays))
        except cl.Error as error:
            raise self.failure("run a compiled function", error) from None

    def moving(
        self, launch: Prepared, words: bytes, arrays: Sequence[Array], strides: list[int]
    ) -> Prepared:
        """`launch` with arrays that move by their strides from turn to turn."""
        *buffers, words = self._arguments(words, arrays)
        first = len(buffers) - len(arrays)
        step = sum(stride << 64 * number for number, stride in enumerate(strides, first))
        return launch._replace(moving=(buffers, int.from_bytes(words, "little"), step, len(words)))

    def launch_prepared(self, launches: list[Prepared], turn: int = 0) -> None:
        """Queue them all, with their arrays where they are at `turn`."""
        try:
            with self._turn:
                for kernel, call, sizes, moving in launches:
                    if moving:  # PyOpenCL sets all the arguments ten times as fast as that one
                        buffers, first, step, count = moving
                        kernel.set_args(*buffers, (first + turn * step).to_bytes(count, "little"))
                    if _enqueue(*call):
                        self._launch_slowly(kernel, *sizes)
                self._launches += len(launches)
                if self._launches >= _BACKLOG:
                    self._wait_for_backlog()
        except cl.Error as error:
            raise self.failure("run a compiled function", error) from None

    def _wait_for_backlog(self) -> None:
        earlier, self._marker, self._launches = self._marker, cl.enqueue_marker(self.queue), 0
        if earlier is not None:
            earlier.wait()

    def time(self, work: Callable[[], Any]) -> float:
        """Kernels are timed on a queue of their own, since timing slows every launch."""
        thread = threading.get_ident()
        is_outermost = thread not in self._timed
        try:
            times = self._timed.setdefault(thread, [])
            known, start = len(times), time.perf_counter()
            work()
        finally:
            if is_outermost:
                del self._timed[thread]
        self.finish()
        if len(times) == known:  # a transfer, or a user's own kernel
            return time.perf_counter() - start
        return sum(times[known:]) / 1e9

    def finish(self) -> None:
        self.refuse_if_forked()
        try:
            with self._turn:
                self.queue.finish()
        except cl.Error as error:
            raise self.failure("finish its work", error) from None
