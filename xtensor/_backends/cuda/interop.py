"""Arrays on cuda as CuPy arrays, and the other way round."""

import contextlib
from collections.abc import Iterator
from typing import Any

import cupy

from xtensor._backends.cuda.runtime import CudaRuntime
from xtensor._backends.kernels.backend import KernelBackend
from xtensor._core import dtypes
from xtensor._core.array import Array
from xtensor._core.layout import contiguous_strides, extent
from xtensor._core.storage import Storage

_ALIGNMENT = 64  # a storage starts where a vector of any dtype may


class CupyInterop(KernelBackend):
    """A storage's buffer is a `cupy.cuda.MemoryPointer`."""

    runtime: CudaRuntime

    @contextlib.contextmanager
    def with_cupy(self) -> Iterator[None]:
        """Make CuPy's own functions use our device, stream and pool."""
        runtime = self.runtime
        try:
            with runtime.current(), runtime.stream, cupy.cuda.using_allocator(runtime.pool.malloc):
                yield
        except cupy.cuda.memory.OutOfMemoryError as error:
            raise MemoryError(f"{self.device}: {error}") from None

    def to_native(self, x: Array) -> Any:
        """A CuPy array over the memory of `x`."""
        itemsize = x._dtype.itemsize
        strides = tuple(stride * itemsize for stride in x._strides)
        start = x._storage.buffer + (x._offset * itemsize if x.size else 0)
        return cupy.ndarray(x._shape, x._dtype._numpy, start, strides)

    def adopt(self, result: Any) -> Array:
        """An array for a new CuPy result that nothing else refers to. Call it in `with_cupy`."""
        dtype, shape = dtypes.FROM_NUMPY[result.dtype], result.shape
        if not result.size:
            return self.empty(shape=shape, dtype=dtype)
        if not result.flags.c_contiguous or result.data.ptr % _ALIGNMENT:
            return self.copy(self._over(result))
        storage = Storage(result.data, result.size, dtype, self.device)
        return Array(storage, dtype, shape, contiguous_strides(shape))

    def from_native(self, foreign: Any) -> Array:
        """An array over the memory of anything with `__cuda_array_interface__`."""
        x = self._import(cupy.asarray(foreign))
        if foreign.__cuda_array_interface__["data"][1]:
            x._readonly = "a view of another library's read-only array"
        return x

    def from_dlpack(self, foreign: Any) -> Array:
        """An array over a DLPack producer's memory, after the work that it has queued."""
        with self.with_cupy():
            x = self._import(cupy.from_dlpack(foreign))
        if type(foreign).__module__.startswith("jax"):
            x._readonly = "a view of a JAX array, which is immutable"
        return x

    def to_dlpack(self, x: Array, stream: Any, max_version: tuple[int, int] | None) -> Any:
        """A capsule whose contents are ready for work on the consumer's `stream`."""
        if self.faults.may_be_set:
            self.synchronize()
        with self.with_cupy():
            return self.to_native(x).__dlpack__(stream=stream, max_version=max_version)

    def _import(self, native: Any) -> Array:
        dtype = dtypes.as_dtype(native.dtype)
        if not native.size:
            return self.empty(shape=native.shape, dtype=dtype)
        if any(n % dtype.itemsize for n in (native.data.ptr, *native.strides)):
            with self.with_cupy():
                return self.adopt(native.copy())
        x = self._over(native)
        x._storage.is_shared = True
        return x

    def _over(self, native: Any) -> Array:
        dtype = dtypes.as_dtype(native.dtype)
        strides = tuple(stride // dtype.itemsize for stride in native.strides)
        low, high = extent(native.shape, strides, 0)
        start = (native.data.ptr + low * dtype.itemsize) // _ALIGNMENT * _ALIGNMENT
        offset = (native.data.ptr - start) // dtype.itemsize
        memory = cupy.cuda.UnownedMemory(
            start, (offset + high) * dtype.itemsize, native, self.device.index
        )
        storage = Storage(cupy.cuda.MemoryPointer(memory, 0), offset + high, dtype, self.device)
        return Array(storage, dtype, native.shape, strides, offset)
