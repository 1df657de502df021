"""Matrix products by cuBLAS, called directly so that they can be captured in a CUDA graph."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from nvmath.bindings import cublas

from xtensor._backends.cuda.runtime import CudaRuntime, address
from xtensor._backends.kernels.backend import KernelBackend
from xtensor._backends.kernels.products import as_stack
from xtensor._core import dtypes
from xtensor._core.array import Array
from xtensor._core.precision import tf32_is_allowed

_WORKSPACE_BYTES = 32 << 20  # what NVIDIA advises for Hopper
_DATA_TYPES = {
    **{"float32": 0, "float64": 1, "complex64": 4, "complex128": 5},
    **{"float16": 2, "bfloat16": 14},
}
_NO_NARROW_SUMS = 16  # a math mode, without which the parts of a long sum may be rounded to halves
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32 = 68, 70, 77
_DEFAULT_ALGORITHM = -1
_FACTORS = {
    dtype: np.array([1, 0], dtype._numpy) for dtype in dtypes.STANDARD if dtype.kind in "fc"
}
_ONE = {dtype: factors.ctypes.data for dtype, factors in _FACTORS.items()}


def _layout(x: Array) -> tuple[int, int, int] | None:
    """For a stack that cuBLAS can read: if it is transposed, its leading size, its batch step."""
    (batches, rows, columns), (batch_step, row_step, column_step) = x._shape, x._strides
    batch_step = batch_step if batches > 1 else 0
    if batch_step < 0 or max(row_step, column_step) >= 2**31:
        return None
    if (column_step == 1 or columns == 1) and (row_step >= columns or rows == 1):
        return 0, row_step if rows > 1 else columns, batch_step
    if (row_step == 1 or rows == 1) and (column_step >= rows or columns == 1):
        return 1, column_step if columns > 1 else rows, batch_step
    return None


class Cublas:
    """One handle, which one thread at a time may use."""

    def __init__(self, runtime: CudaRuntime) -> None:
        self._runtime, self._lock = runtime, threading.Lock()
        self._handle = runtime.call(cublas.create)
        cublas.set_math_mode(self._handle, _NO_NARROW_SUMS)
        self._workspace = runtime.allocate(_WORKSPACE_BYTES)
        self._stream = None

    def matmul(self, backend: KernelBackend, a: Array, b: Array) -> Array | None:
        """The products of two stacks; None for dtypes and sizes that cuBLAS does not take."""
        dtype, shape = a._dtype, (*a._shape[:-1], b._shape[-1])
        if dtype.name not in _DATA_TYPES or not (a.size and b.size):
            return None
        a, b = as_stack(backend, a), as_stack(backend, b)
        (batches, rows, depth), columns = a._shape, b._shape[2]
        if max(batches, rows, depth, columns) >= 2**31:
            return None
        a, b = (x if _layout(x) else backend.copy(x) for x in (a, b))
        layouts: Any = _layout(a), _layout(b)
        (a_flag, *a_steps), (b_flag, *b_steps) = layouts
        kind, one = _DATA_TYPES[dtype.name], _ONE[dtype._wide]
        compute = _COMPUTE_TF32 if tf32_is_allowed() and not dtype._is_half else _COMPUTE_32F
        compute = _COMPUTE_64F if dtype in dtypes.SINGLE_OF else compute

        # cuBLAS goes by columns, so it is asked for the transpose: b^T a^T.
        sizes, zero = (b_flag, a_flag, columns, rows, depth, one), one + dtype._wide.itemsize
        function, of_out = cublas.gemm_strided_batched_ex, [columns, rows * columns, batches]
        if batches == 1:  # only the plain product splits a long sum among the cores
            function, a_steps, b_steps, of_out = (
                cublas.gemm_ex,
                a_steps[:1],
                b_steps[:1],
                of_out[:1],
            )

        def launch(a: Array, b: Array, out: Array) -> None:
            operands = address(b), kind, *b_steps, address(a), kind, *a_steps
            result = zero, address(out), kind, *of_out, compute
            self._runtime.call(self._gemm, function, *sizes, *operands, *result)

        out = backend.empty(shape=shape, dtype=dtype)
        backend.launcher.submit(launch, a, b, out)
        return out

    def _gemm(self, function: Callable[..., None], *arguments: int) -> None:
        stream = self._runtime.stream
        with self._lock:
            if stream is not self._stream:
                self._stream = None  # in case of Ctrl-C before the end
                cublas.set_stream(self._handle, stream.ptr)  # which also forgets the workspace
                cublas.set_workspace(self._handle, self._workspace.ptr, _WORKSPACE_BYTES)
                self._stream = stream
            function(self._handle, *arguments, _DEFAULT_ALGORITHM)
