"""The OpenCL back end: the generated kernels, and exchange with PyOpenCL's arrays."""

from typing import Any, cast

import numpy as np
import pyopencl.array

from xtensor._backends.kernels.backend import KernelBackend
from xtensor._backends.kernels.launcher import Launcher
from xtensor._backends.kernels.matrices import KernelMatrices
from xtensor._backends.kernels.products import Products
from xtensor._backends.kernels.runtime import Faults
from xtensor._backends.opencl.replay import OpenCLTarget
from xtensor._backends.opencl.runtime import OpenCLRuntime, list_devices, read_bytes
from xtensor._core import dtypes, host
from xtensor._core.array import Array
from xtensor._core.device import Device, narrowed
from xtensor._core.layout import extent
from xtensor._core.storage import Storage


class OpenCLBackend(KernelBackend):
    """A storage's buffer is a PyOpenCL buffer in the runtime's context."""

    runtime: OpenCLRuntime

    def __init__(self, device: Device, runtime: OpenCLRuntime) -> None:
        super().__init__(Launcher(runtime, Faults(device, runtime)), Products())
        self.matrices, self.target = KernelMatrices(self), OpenCLTarget(self)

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

    def from_native(self, foreign: Any, *, may_copy: bool) -> Array:
        """An array over a PyOpenCL array's memory, after the work that is queued on it.

        OpenCL shares no memory between contexts, so one from another context is copied.
        """
        try:
            return self._imported(foreign, may_copy)
        except pyopencl.Error as error:
            raise self.runtime.failure("read a PyOpenCL array", error) from None

    def _imported(self, foreign: Any, may_copy: bool) -> Array:
        dtype, home = dtypes.as_dtype(foreign.dtype), self._beside(foreign.context)
        if not foreign.size:
            return home.empty(shape=foreign.shape, dtype=dtype)
        foreign.finish()
        queue = foreign.queue or pyopencl.CommandQueue(foreign.context)
        queue.finish()  # a kernel of the user's own leaves no event on the array
        is_usable = foreign.context == home.runtime.context and foreign.dtype == dtype._numpy
        is_usable &= narrowed(dtype, home.device) is dtype
        if is_usable and not any(n % dtype.itemsize for n in (foreign.offset, *foreign.strides)):
            buffer = foreign.base_data
            home.runtime.has_met_svm |= isinstance(buffer, pyopencl.SVMPointer)
            storage = Storage(buffer, buffer.size // dtype.itemsize, dtype, home.device)
            strides = tuple(stride // dtype.itemsize for stride in foreign.strides)
            offset = foreign.offset // dtype.itemsize
            return host.imported(Array(storage, dtype, foreign.shape, strides, offset))
        if not may_copy:
            raise ValueError(
                "asarray: this PyOpenCL array cannot be used without a copy; only one in "
                "xtensor's own context can, such as those that x.to_pyopencl() gives"
            )
        low, high = extent(foreign.shape, foreign.strides, foreign.offset)
        span = np.empty(high - low - 1 + dtype.itemsize, np.uint8)
        read_bytes(queue, foreign.base_data, low, span)
        data = np.ndarray(foreign.shape, foreign.dtype, span, foreign.offset - low, foreign.strides)
        return home.upload(data=np.asarray(data, dtype._numpy))

    def _beside(self, context: Any) -> "OpenCLBackend":
        """The back end of the hardware that `context` is on; this one if we do not list it."""
        for index, device in enumerate(list_devices()):
            if device in context.devices:
                return cast(OpenCLBackend, Device(f"opencl:{index}")._backend)
        return self
