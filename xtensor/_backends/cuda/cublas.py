"""Matrix products by cuBLASLt, called directly so that they can be captured in a CUDA graph.

Unlike plain cuBLAS it can keep its choice of a kernel, which takes longer than a small product.
"""

import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from nvmath.bindings import cublasLt as lt

from xtensor._backends.cuda.runtime import DATA_TYPES, CudaRuntime, address
from xtensor._backends.kernels.backend import KernelBackend
from xtensor._backends.kernels.products import as_stack
from xtensor._core import dtypes
from xtensor._core.array import Array
from xtensor._core.dtypes import DType
from xtensor._core.errors import DeviceError
from xtensor._core.precision import tf32_is_allowed

_WORKSPACE_BYTES = 32 << 20  # what NVIDIA advises for Hopper
_COMPUTE_32F, _COMPUTE_64F, _COMPUTE_TF32 = 68, 70, 77
_BEST_ALIGNMENT = 16  # bytes
_CHOICE = np.dtype([("algorithm", "V64"), ("room", np.uint64), ("rest", "V24")])  # a heuristic's
_FACTORS = {
    dtype: np.array([1, 0], dtype._numpy) for dtype in dtypes.STANDARD if dtype.kind in "fc"
}
_ONE = {dtype: factors.ctypes.data for dtype, factors in _FACTORS.items()}


class _Layout(NamedTuple):
    """A stack of matrices as cuBLAS, which goes by columns, sees their transposes."""

    is_turned: bool  # it has to transpose what lies in memory
    rows: int
    columns: int
    leading: int
    batch_step: int


def _layout(x: Array) -> _Layout | None:
    (batches, rows, columns), (batch_step, row_step, column_step) = x._shape, x._strides
    batch_step = batch_step if batches > 1 else 0
    if batch_step < 0 or max(row_step, column_step) >= 2**31:
        return None
    if (column_step == 1 or columns == 1) and (row_step >= columns or rows == 1):
        return _Layout(False, columns, rows, row_step if rows > 1 else columns, batch_step)
    if (row_step == 1 or rows == 1) and (column_step >= rows or columns == 1):
        return _Layout(True, rows, columns, column_step if columns > 1 else rows, batch_step)
    return None


def _set(setter: Callable[..., None], target: int, attribute: int, value: np.integer[Any]) -> None:
    data = np.array(value)
    setter(target, attribute, data.ctypes.data, data.nbytes)


class Cublas:
    """A handle. Each product has its own workspace, as threads' kernels interleave."""

    def __init__(self, runtime: CudaRuntime) -> None:
        self.runtime, self.handle = runtime, runtime.call(lt.create)

    def matmul(self, backend: KernelBackend, a: Array, b: Array) -> Array | None:
        """The products of two stacks; None for dtypes and sizes that cuBLAS does not take."""
        dtype, shape = a._dtype, (*a._shape[:-1], b._shape[-1])
        if dtype.name not in DATA_TYPES or not (a.size and b.size):
            return None
        a, b = as_stack(backend, a), as_stack(backend, b)
        (batches, rows, depth), columns = a._shape, b._shape[2]
        # Choosing a kernel for matrices far beyond any memory ends the process.
        nbytes = max(rows * depth, depth * columns, batches * rows * columns) * dtype.itemsize
        if max(batches, rows, depth, columns) >= 2**31 or nbytes > self.runtime.capacity:
            return None
        a, b = (x if _layout(x) else backend.copy(x) for x in (a, b))
        of_out = _Layout(False, columns, rows, columns, rows * columns)
        layouts: Any = _layout(b), _layout(a), of_out  # it computes the transpose, b^T a^T
        product = _Product(self, dtype, batches, layouts)
        if (choice := product.choose(_BEST_ALIGNMENT, _WORKSPACE_BYTES)) is None:
            return None
        out, room = backend.empty(shape=shape, dtype=dtype), int(choice["room"])
        workspace = backend.empty(shape=(room,), dtype=dtypes.uint8) if room else out
        backend.launcher.submit(functools.partial(product.launch, room), b, a, out, workspace)
        return out


class _Product:
    """The descriptions of one product, and its algorithm for each alignment of the memory."""

    def __init__(
        self, library: Cublas, dtype: DType, batches: int, layouts: tuple[_Layout, ...]
    ) -> None:
        self._library, self._choices = library, dict[int, tuple[int, Any]]()
        self._one, self._zero = _ONE[dtype._wide], _ONE[dtype._wide] + dtype._wide.itemsize
        compute = _COMPUTE_TF32 if tf32_is_allowed() and not dtype._is_half else _COMPUTE_32F
        compute = _COMPUTE_64F if dtype in dtypes.SINGLE_OF else compute
        self._product = lt.matmul_desc_create(compute, DATA_TYPES[dtype._wide.name])
        weakref.finalize(self, lt.matmul_desc_destroy, self._product)
        flags = lt.MatmulDescAttribute.TRANSA, lt.MatmulDescAttribute.TRANSB
        for flag, layout in zip(flags, layouts, strict=False):
            _set(lt.matmul_desc_set_attribute, self._product, flag, np.int32(layout.is_turned))
        self._matrices = []
        for _, *sizes, batch_step in layouts:
            self._matrices.append(matrix := lt.matrix_layout_create(DATA_TYPES[dtype.name], *sizes))
            weakref.finalize(self, lt.matrix_layout_destroy, matrix)
            if batches > 1:
                describe = functools.partial(_set, lt.matrix_layout_set_attribute, matrix)
                describe(lt.MatrixLayoutAttribute.BATCH_COUNT, np.int32(batches))
                describe(lt.MatrixLayoutAttribute.STRIDED_BATCH_OFFSET, np.int64(batch_step))

    def choose(self, alignment: int, room: int) -> Any:
        """The best `_CHOICE` whose workspace has at most `room` bytes, or None."""
        wishes, names = lt.matmul_preference_create(), lt.MatmulPreferenceAttribute
        choice, count = np.zeros((), _CHOICE), np.zeros(1, np.int32)
        try:
            wish = functools.partial(_set, lt.matmul_preference_set_attribute, wishes)
            wish(names.MAX_WORKSPACE_BYTES, np.uint64(room))
            # Other ways to add up the parts of a long sum round them to halves, or race.
            wish(names.REDUCTION_SCHEME_MASK, np.uint32(lt.ReductionScheme.COMPUTE_TYPE))
            for matrix in "ABCD":
                wish(names[f"MIN_ALIGNMENT_{matrix}_BYTES"], np.uint32(alignment))
            question = self._library.handle, self._product, *self._matrices, self._matrices[2]
            answer = 1, choice.ctypes.data, count.ctypes.data
            with contextlib.suppress(lt.cuBLASLtError):  # its other way to say that it has none
                self._library.runtime.call(lt.matmul_algo_get_heuristic, *question, wishes, *answer)
        finally:
            lt.matmul_preference_destroy(wishes)
        if not count[0]:
            return None
        return self._choices.setdefault(alignment, (choice.ctypes.data, choice))[1]

    def launch(self, room: int, *arrays: Array) -> None:
        """Queue the product of the first two into the third; the last is the workspace."""
        (a, b, out, workspace), (of_a, of_b, of_out) = map(address, arrays), self._matrices
        bits, library = a | b | out | _BEST_ALIGNMENT, self._library
        alignment = bits & -bits
        if alignment not in self._choices and self.choose(alignment, room) is None:
            raise DeviceError("matmul: cuBLAS has no kernel for these views; pass copies of them")
        operands = self._one, a, of_a, b, of_b, self._zero, out, of_out, out, of_out
        how = self._choices[alignment][0], workspace, room, library.runtime.stream.ptr
        library.runtime.call(lt.matmul, library.handle, self._product, *operands, *how)
