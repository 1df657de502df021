"""The CUDA back end: its parts, and exchange with CuPy's arrays."""

import contextlib
import weakref
from collections.abc import Iterator
from typing import Any, cast

import cupy

from xtensor._backends.cuda.graphs import CudaTarget
from xtensor._backends.cuda.matrices import CudaMatrices
from xtensor._backends.cuda.products import CudaProducts
from xtensor._backends.cuda.runtime import CudaRuntime, address
from xtensor._backends.kernels.backend import KernelBackend
from xtensor._backends.kernels.launcher import Launcher
from xtensor._backends.kernels.runtime import Faults
from xtensor._core import capsules, dtypes, exchange, host
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.dtypes import DType
from xtensor._core.layout import contiguous_strides, extent, is_contiguous
from xtensor._core.storage import Storage

_ALIGNMENT = 64  # a storage starts where a vector of any dtype may
_DEFAULT_STREAM = 1  # DLPack's number for the stream that all our work goes to
_READ_ONLY = "another library's read-only array"


class CudaBackend(KernelBackend):
    """A storage's buffer is a `cupy.cuda.MemoryPointer`."""

    runtime: CudaRuntime

    def __init__(self, device: Device, runtime: CudaRuntime) -> None:
        super().__init__(Launcher(runtime, Faults(device, runtime)), CudaProducts(runtime))
        self.matrices, self.target = CudaMatrices(self), CudaTarget(self)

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
            return self.copy(self._over(result, dtype))
        storage = Storage(result.data, result.size, dtype, self.device)
        return Array(storage, dtype, shape, contiguous_strides(shape))

    def from_native(self, foreign: Any) -> Array:
        """An array over the memory of anything with `__cuda_array_interface__`, on its GPU."""
        interface = foreign.__cuda_array_interface__
        if interface["typestr"][1] == "V":
            raise TypeError(
                f"asarray: this __cuda_array_interface__ has opaque elements, "
                f"{interface['typestr']}; it cannot name bfloat16, so pass an array with __dlpack__"
            )
        pointer, is_readonly = interface["data"]
        with self.with_cupy():
            index = cupy.cuda.runtime.pointerGetAttributes(pointer).device if pointer else 0
        home = cast(CudaBackend, Device(f"cuda:{max(index, 0)}")._backend)
        with home.with_cupy():
            native = cupy.asarray(foreign)  # waits for the stream that the interface names
        return home._import(native, None, _READ_ONLY if is_readonly else None)

    def from_dlpack(self, foreign: Any, *, may_copy: bool) -> Array:
        """An array over a DLPack producer's memory, after the work that it has queued."""
        # Not in `with_cupy`: a CuPy producer has to see the stream that its work is on.
        with self.runtime.current():
            capsule = exchange.request_capsule(foreign, may_copy=may_copy, stream=_DEFAULT_STREAM)
            is_readonly, _ = capsules.flags(capsule)  # which CuPy ignores
            dtype = capsules.strip_dtype(capsule)
            native = cupy.from_dlpack(capsule)
        if type(foreign).__module__.startswith("jax"):
            return self._import(native, dtype, "a JAX array, which is immutable")
        return self._import(native, dtype, _READ_ONLY if is_readonly else None)

    def to_dlpack(self, x: Array, stream: Any, max_version: tuple[int, int] | None) -> Any:
        """A capsule whose contents are ready for work on the consumer's `stream`."""
        if self.faults.may_be_set:
            self.synchronize()
        with self.with_cupy():
            return self.to_native(x).__dlpack__(stream=stream, max_version=max_version)

    def array_interface(self, x: Array) -> dict[str, Any]:
        """Version 3 of the CUDA array interface.

        It names no stream, and waits instead: PyTorch would ignore one.
        """
        self.synchronize()
        strides = tuple(stride * x._dtype.itemsize for stride in x._strides)
        return {
            "version": 3,
            "shape": x._shape,
            "typestr": x._dtype._numpy.str,
            "strides": None if is_contiguous(x._shape, x._strides) else strides,
            "data": (address(x) if x.size else 0, bool(x._readonly or x._storage.root.locks)),
            "stream": None,
        }

    def _import(self, native: Any, dtype: DType | None, readonly: str | None) -> Array:
        """`native` holds the bits of `dtype`, if that is given."""
        dtype = dtype or dtypes.as_dtype(native.dtype)
        if not native.size:
            return self.empty(shape=native.shape, dtype=dtype)
        if any(n % dtype.itemsize for n in (native.data.ptr, *native.strides)):
            raise BufferError(f"a GPU cannot read {dtype} at unaligned addresses; pass a copy")
        x = self._over(native, dtype)
        # The owner may reuse its memory on another stream as soon as we let go of it.
        weakref.finalize(x._storage, self._let_go, native).atexit = False
        return host.imported(x, readonly and f"a view of {readonly}")

    def _let_go(self, native: Any) -> None:
        if not self.runtime.was_forked:
            self.runtime.finish()

    def _over(self, native: Any, dtype: DType) -> Array:
        strides = tuple(stride // dtype.itemsize for stride in native.strides)
        low, high = extent(native.shape, strides, 0)
        start = (native.data.ptr + low * dtype.itemsize) // _ALIGNMENT * _ALIGNMENT
        offset = (native.data.ptr - start) // dtype.itemsize
        memory = cupy.cuda.UnownedMemory(
            start, (offset + high) * dtype.itemsize, native, self.device.index
        )
        storage = Storage(cupy.cuda.MemoryPointer(memory, 0), offset + high, dtype, self.device)
        return Array(storage, dtype, native.shape, strides, offset)
