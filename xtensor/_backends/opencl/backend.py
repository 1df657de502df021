"""The OpenCL back end: the generated kernels, and exchange with PyOpenCL's arrays."""

import ctypes
import types
from typing import Any

import numpy as np
import pyopencl.array

from xtensor._backends.kernels.backend import KernelBackend
from xtensor._backends.opencl.runtime import OpenCLRuntime
from xtensor._core import dtypes
from xtensor._core.array import Array
from xtensor._core.exchange import DLDeviceType
from xtensor._core.storage import Storage


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("dtype", ctypes.c_uint32),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class OpenCLBackend(KernelBackend):
    """A storage's buffer is a PyOpenCL buffer in the runtime's context."""

    runtime: OpenCLRuntime

    def to_native(self, x: Array) -> Any:
        """A PyOpenCL array over the memory of `x`, on the queue that orders our work."""
        itemsize = x._dtype.itemsize
        return pyopencl.array.Array(
            self.runtime.queue,
            x._shape,
            x._dtype._numpy,
            data=x._storage.buffer,
            offset=x._offset * itemsize,
            strides=tuple(stride * itemsize for stride in x._strides),
        )

    def from_native(self, foreign: Any) -> Array:
        """An array over a PyOpenCL array's memory; a copy if that lies in another context."""
        dtype, runtime = dtypes.as_dtype(foreign.dtype), self.runtime
        if not foreign.size:
            return self.empty(shape=foreign.shape, dtype=dtype)
        foreign.finish()
        size = foreign.base_data.size // dtype.itemsize
        if foreign.context == runtime.context:
            storage = Storage(foreign.base_data, size, dtype, self.device)
            storage.is_shared = True
        else:  # OpenCL shares no memory between contexts
            data = np.empty(size, dtype._numpy)
            queue = foreign.queue or pyopencl.CommandQueue(foreign.context)
            pyopencl.enqueue_copy(queue, data, foreign.base_data)
            storage = self.upload(data=data)._storage
        strides = tuple(stride // dtype.itemsize for stride in foreign.strides)
        return Array(storage, dtype, foreign.shape, strides, foreign.offset // dtype.itemsize)

    def to_dlpack(self, x: Array, stream: Any, max_version: tuple[int, int] | None) -> Any:
        """NumPy's capsule for the same layout, pointed at the `cl_mem` instead."""
        if stream is not None:
            raise ValueError("DLPack defines no streams for OpenCL; leave stream as None")
        self.synchronize()
        buffer, itemsize = x._storage.buffer, x._dtype.itemsize
        cell = np.empty(1, x._dtype._numpy)
        strides = tuple(stride * itemsize for stride in x._strides)
        layout = cell.__array_interface__ | {"shape": x._shape, "strides": strides}
        # The host array is never read. It keeps its base alive, and with that the buffer.
        base = types.SimpleNamespace(__array_interface__=layout, alive=(cell, buffer))
        capsule = np.asarray(base).__dlpack__()
        tensor = _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
        tensor.data, tensor.byte_offset = buffer.int_ptr, x._offset * itemsize
        tensor.device_type, tensor.device_id = DLDeviceType.opencl, self.device.index
        return capsule
