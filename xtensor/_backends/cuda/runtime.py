"""Memory, modules and launches from CuPy and the CUDA driver."""

import contextlib
import ctypes
import functools
import struct
import threading
from collections.abc import Callable, Iterator
from typing import Any

import cupy
import numpy as np
from cupy_backends.cuda.api import driver, runtime
from numpy.typing import NDArray

from xtensor._backends.cuda import nvrtc
from xtensor._backends.cuda.graphs import Graphs
from xtensor._backends.kernels import cache
from xtensor._backends.kernels.runtime import Launch, Runtime
from xtensor._backends.kernels.schedule import Limits
from xtensor._core.array import Array
from xtensor._core.storage import Storage

# The numbers by which NVIDIA's libraries know the dtypes.
DATA_TYPES = {
    **{"float32": 0, "float64": 1, "complex64": 4, "complex128": 5},
    **{"float16": 2, "bfloat16": 14},
}
_FEW_BYTES = 256
_LAYER_GRAPHS = 128  # all the layers of one shape share them
_PARAMETER_WORDS = 512  # CUDA allows a kernel 4 KiB of parameters
# Larger blocks come in 16 sizes between two powers of two, and no further apart than this step.
_EXACT_BYTES, _COARSEST_STEP = 1 << 20, 2 << 20


def address(x: Array) -> int:
    """Where the first element of `x` is."""
    return int(x._storage.buffer.ptr + x._offset * x._dtype.itemsize)


@functools.cache
def _packer(pointers: int, nbytes: int) -> Callable[..., None]:
    return struct.Struct(f"{pointers}Q{nbytes}s").pack_into


class _PerThread(threading.local):
    """The stream that a thread launches on, and room for a launch's parameters."""

    def __init__(self) -> None:
        self._values = (ctypes.c_uint64 * _PARAMETER_WORDS)()
        start = ctypes.addressof(self._values)
        places = range(start, start + 8 * _PARAMETER_WORDS, 8)
        self._places = (ctypes.c_uint64 * _PARAMETER_WORDS)(*places)
        self.use(cupy.cuda.Stream.null)
        self.landing: Any = None

    def pin(self) -> Any:
        """Host memory for small reads, which the GPU then fills without a copy by the driver."""
        self.landing = cupy.cuda.alloc_pinned_memory(_FEW_BYTES)
        return self.landing

    def use(self, stream: Any) -> None:
        self.stream = stream
        self.launching = self._values, ctypes.addressof(self._places), stream.ptr


class CudaRuntime(Runtime):
    """One GPU. All work goes to the default stream, which other libraries synchronize with."""

    has_doubles = True

    def __init__(self, index: int) -> None:
        super().__init__()
        self.index, self.device = index, f"cuda:{index}"
        properties = runtime.getDeviceProperties(index)
        self.name = properties["name"].decode()
        self.architecture = f"{properties['major']}{properties['minor']}"
        self.identity = f"{self.name} CUDA {runtime.driverGetVersion()}"
        self.limits = Limits(
            dialect="cuda",
            is_gpu=True,
            group_size=min(properties["maxThreadsPerBlock"], 256),
            compute_units=properties["multiProcessorCount"],
            local_bytes=properties["sharedMemPerBlock"],
        )
        self.pool = cupy.cuda.MemoryPool()
        self.capacity = properties["totalGlobalMem"]
        self._thread = _PerThread()
        self._programs = functools.lru_cache(maxsize=cache.LOADED_KERNELS)(self._build)
        with self.current():
            runtime.free(0)  # creates the context
            self._context = driver.ctxGetCurrent()

    @property
    def stream(self) -> Any:
        """The stream that this thread's launches go to."""
        return self._thread.stream

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        """Make this GPU the thread's current one for a while."""
        self.refuse_if_forked()
        previous = runtime.getDevice()
        runtime.setDevice(self.index)
        try:
            yield
        finally:
            if previous != self.index:
                runtime.setDevice(previous)

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(*args)` with this GPU current; quick if it is already."""
        if not self.was_forked and driver.ctxGetCurrent() == self._context:
            return function(*args)
        with self.current():
            return function(*args)

    def take(self, nbytes: int) -> Any:
        if nbytes > _EXACT_BYTES:  # or each shape that is a little larger would need a new block
            nbytes += -nbytes % min(1 << nbytes.bit_length() - 5, _COARSEST_STEP)
        try:
            if not self.was_forked and driver.ctxGetCurrent() == self._context:
                return self.pool.malloc(nbytes)
            return self.call(self.pool.malloc, nbytes)
        except cupy.cuda.memory.OutOfMemoryError:
            return None

    def pool_bytes(self) -> tuple[int, int]:
        return self.call(self.pool.used_bytes), self.call(self.pool.total_bytes)

    def release_pool(self) -> None:
        self.call(self.pool.free_all_blocks)

    def overlap(self, a: Storage, b: Storage) -> bool:
        ends = [each.buffer.ptr + each.size * each.dtype.itemsize for each in (a, b)]
        return bool(max(a.buffer.ptr, b.buffer.ptr) < min(ends))

    def write(self, target: Array, data: NDArray[np.generic]) -> None:
        # From pageable memory this returns once the driver has its own copy of the data.
        ends = address(target), data.ctypes.data
        self.call(runtime.memcpyAsync, *ends, data.nbytes, runtime.memcpyHostToDevice, 0)

    def read(self, source: Array, data: NDArray[np.generic]) -> None:
        start, nbytes = address(source), data.nbytes
        if nbytes > _FEW_BYTES:
            self.call(runtime.memcpy, data.ctypes.data, start, nbytes, runtime.memcpyDeviceToHost)
            return
        pinned = self._thread.landing
        if pinned is None:
            pinned = self.call(self._thread.pin)
        self.call(runtime.memcpy, pinned.ptr, start, nbytes, runtime.memcpyDeviceToHost)
        data[...] = np.ndarray(data.shape, data.dtype, pinned)

    def program(self, source: str) -> Any:
        return self._programs(source)

    def _build(self, source: str) -> Any:
        cubin = nvrtc.build(source, self.architecture)
        with self.current():
            module = cupy.cuda.Module()
            module.load(cubin)
            return module.get_function("run")

    def launch(self, program: Any, groups: int, size: int, words: bytes, *arrays: Array) -> None:
        if self.was_forked or driver.ctxGetCurrent() != self._context:
            with self.current():
                return self.launch(program, groups, size, words, *arrays)
        values, parameters, stream = self._thread.launching
        pointers = [x._storage.buffer.ptr + x._offset * x._dtype.itemsize for x in arrays]
        _packer(len(arrays), len(words))(values, 0, *pointers, words)
        driver.launchKernel(program.ptr, groups, 1, 1, size, 1, 1, 0, stream, parameters, 0)

    def as_one(self, launches: Launch) -> Launch:
        graphs = Graphs(self, _LAYER_GRAPHS)
        return lambda *arrays: graphs.run(tuple(map(address, arrays)), launches, *arrays)

    def time(self, work: Callable[[], Any]) -> float:
        with self.current():
            start, stop = cupy.cuda.Event(), cupy.cuda.Event()
            start.record(self.stream)
            work()
            stop.record(self.stream)
            stop.synchronize()
            return float(cupy.cuda.get_elapsed_time(start, stop)) / 1e3

    def best_time(self, work: Callable[[], Any]) -> float:
        """Timed as a graph, or the host's time between launches would count."""
        work()
        count = 8 if self.time(work) < 2e-4 else 1
        graph = self.capture(lambda: [work() for _ in range(count)])
        return super().best_time(lambda: self.replay(graph)) / count

    def finish(self) -> None:
        self.call(runtime.streamSynchronize, 0)

    def copy(self, target: int, source: int, nbytes: int) -> None:
        """Queue a copy between two addresses on this GPU."""
        self.call(runtime.memcpyAsync, target, source, nbytes, runtime.memcpyDeviceToDevice, 0)

    def replay(self, graph: Any) -> None:
        """Queue a graph from `capture`."""
        self.call(graph.launch, cupy.cuda.Stream.null)

    def capture(self, work: Callable[[], Any]) -> Any:
        """The launches that `work` makes, as a CUDA graph. None of them runs."""
        with self.current():
            stream = cupy.cuda.Stream(non_blocking=True)
            thread = self._thread
            before = thread.stream, thread.launching
            try:
                thread.use(stream)
                stream.begin_capture()
                try:
                    work()
                finally:
                    graph = stream.end_capture()
            finally:
                thread.stream, thread.launching = before  # no call, at which Ctrl-C could fall
            return graph
