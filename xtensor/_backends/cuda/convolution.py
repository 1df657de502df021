"""float32 convolutions and their two transposes by cuDNN."""

import contextlib
import functools
import itertools
import math
import threading
from collections.abc import Iterator
from typing import Any

import cudnn

from xtensor._backends.cuda.runtime import CudaRuntime, address
from xtensor._backends.kernels.backend import KernelBackend
from xtensor._backends.kernels.schedule import VECTOR
from xtensor._core import dtypes, views
from xtensor._core.array import Array
from xtensor._core.layout import Shape, contiguous_strides
from xtensor._core.precision import tf32_is_allowed
from xtensor._core.primitives import CONV, CONV_FILTER_GRAD, CONV_IMAGE_GRAD, Convolution, Primitive

_NOTE = cudnn.numerical_note
# Transforms lose digits, and spread one infinity over its neighbours.
_REFUSED = [_NOTE.NONDETERMINISTIC, _NOTE.FFT, _NOTE.WINOGRAD, _NOTE.REDUCED_PRECISION_REDUCTION]
_ROUNDING = [_NOTE.TENSOR_CORE, _NOTE.DOWN_CONVERT_INPUTS]
# For each primitive: cuDNN's operation, and which of (image, filter, output) it takes and gives.
_OPERATIONS = {
    CONV: ("conv_fprop", (0, 1, 2)),
    CONV_IMAGE_GRAD: ("conv_dgrad", (2, 1, 0)),
    CONV_FILTER_GRAD: ("conv_wgrad", (0, 2, 1)),
}


def _channels_second(values: Shape) -> list[int]:
    return [values[0], values[3], values[1], values[2]]


class Cudnn:
    """One handle, which one thread at a time may use. cuDNN wants its filters as OHWI."""

    def __init__(self, runtime: CudaRuntime) -> None:
        self._runtime, self._lock = runtime, threading.RLock()
        self._handle = runtime.call(cudnn.create_handle)
        self.version = cudnn.backend_version()
        self._plans = functools.lru_cache(maxsize=256)(self._find_plans)

    def _find_plans(
        self, op: Primitive, geometry: Convolution, tf32: bool
    ) -> tuple[Any, list[int], Iterator[int]]:
        """A graph, the indices of its plans that are built, and those that are yet to be."""
        height, width, inputs, outputs = geometry.filter
        shapes = geometry.image, (outputs, height, width, inputs), geometry.output
        name, roles = _OPERATIONS[op]
        single = cudnn.data_type.FLOAT
        graph = cudnn.pygraph("conv", single, single, single, handle=self._handle)
        (*operands, (dim, stride)) = [
            (_channels_second(shapes[role]), _channels_second(contiguous_strides(shapes[role])))
            for role in roles
        ]
        tensors = [graph.tensor(*each, single, uid=uid) for uid, each in enumerate(operands, 1)]
        result = getattr(graph, name)(
            *tensors,
            pre_padding=list(geometry.before),
            post_padding=list(geometry.after),
            stride=list(geometry.stride),
            dilation=list(geometry.dilation),
        )
        result.set_output(True).set_dim(dim).set_stride(stride).set_uid(3)
        try:
            graph.validate()
            graph.build_operation_graph()
            graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
        except cudnn.cudnnGraphNotSupportedError:
            return graph, [], iter(())
        graph.deselect_numeric_notes(_REFUSED + ([] if tf32 else _ROUNDING))
        graph.deselect_behavior_notes([cudnn.behavior_note.RUNTIME_COMPILATION])
        room = max(2 * sum(map(math.prod, shapes)) * dtypes.float32.itemsize, 1 << 24)

        def usable() -> Iterator[int]:
            for index in range(graph.get_execution_plan_count()):
                with contextlib.suppress(cudnn.cudnnGraphNotSupportedError, RuntimeError):
                    graph.build_plan_at_index(index)
                    if graph.get_workspace_size_plan_at_index(index) <= room:
                        yield index

        return graph, [], usable()

    def convolve(
        self,
        op: Primitive,
        geometry: Convolution,
        rank: int,
        backend: KernelBackend,
        *operands: Array,
    ) -> Array | None:
        """The result by the plan that cuDNN ranks `rank`; None if it has not so many."""
        with self._lock, self._runtime.current():
            graph, built, waiting = self._plans(op, geometry, tf32_is_allowed())
            built += itertools.islice(waiting, max(rank + 1 - len(built), 0))
            if rank >= len(built):
                return None
            index = built[rank]
            nbytes = graph.get_workspace_size_plan_at_index(index)

        def launch(*arrays: Array) -> None:
            *tensors, workspace = map(address, arrays)
            with self._lock:
                cudnn.set_stream(self._handle, self._runtime.stream.ptr)
                pointers = dict(enumerate(tensors, 1))
                self._runtime.call(
                    graph.execute_plan_at_index, pointers, workspace, index, self._handle
                )

        first, second = operands
        if op is not CONV_FILTER_GRAD:
            second = views.move_axis(second, -1, 0)
        first, second = (
            backend.copy(x) if x._offset % VECTOR else backend.contiguous(x)
            for x in (first, second)
        )
        shape = {CONV: geometry.output, CONV_IMAGE_GRAD: geometry.image}.get(op)
        out = backend.empty(
            shape=shape or (geometry.filter[3], *geometry.filter[:3]), dtype=first._dtype
        )
        backend.launcher.submit(
            launch, first, second, out, backend.empty(shape=(nbytes,), dtype=dtypes.uint8)
        )
        return out if shape else backend.copy(views.move_axis(out, 0, -1))
