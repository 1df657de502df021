"""Convolutions and their two transposes by cuDNN."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import cudnn

from xtensor._backends.cuda import dnn
from xtensor._backends.cuda.runtime import address
from xtensor._backends.kernels.backend import KernelBackend
from xtensor._backends.kernels.schedule import is_aligned
from xtensor._core import dtypes, views
from xtensor._core.array import Array
from xtensor._core.dtypes import DType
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


class Convolutions:
    """cuDNN wants its filters as OHWI."""

    def __init__(self, library: dnn.Cudnn) -> None:
        self._library = library
        self._plans = functools.lru_cache(maxsize=256)(self._find_plans)

    def _find_plans(
        self, op: Primitive, geometry: Convolution, dtype: DType, may_round: bool
    ) -> tuple[Any, list[int], Iterator[int]]:
        """A graph, the indices of its plans that are built, and those that are yet to be."""
        height, width, inputs, outputs = geometry.filter
        shapes = geometry.image, (outputs, height, width, inputs), geometry.output
        name, roles = _OPERATIONS[op]
        graph, kind = self._library.graph(dtype), dnn.data_type(dtype)
        (*operands, (dim, stride)) = [
            (_channels_second(shapes[role]), _channels_second(contiguous_strides(shapes[role])))
            for role in roles
        ]
        tensors = [graph.tensor(*each, kind, uid=uid) for uid, each in enumerate(operands, 1)]
        result = getattr(graph, name)(
            *tensors,
            pre_padding=list(geometry.before),
            post_padding=list(geometry.after),
            stride=list(geometry.stride),
            dilation=list(geometry.dilation),
        )
        result.set_output(True).set_dim(dim).set_stride(stride).set_uid(3)

        def choose() -> None:
            graph.deselect_numeric_notes(_REFUSED + ([] if may_round else _ROUNDING))
            graph.deselect_behavior_notes([cudnn.behavior_note.RUNTIME_COMPILATION])

        room = max(2 * sum(map(math.prod, shapes)) * dtype.itemsize, 1 << 24)
        return graph, [], dnn.plans(graph, room, choose)

    def convolve(
        self,
        op: Primitive,
        geometry: Convolution,
        rank: int,
        backend: KernelBackend,
        *operands: Array,
    ) -> Array | None:
        """The result by the plan that cuDNN ranks `rank`; None if it has not so many."""
        first, second = operands
        with self._library.planning():
            may_round = first._dtype._is_half or tf32_is_allowed()
            graph, built, waiting = self._plans(op, geometry, first._dtype, may_round)
            built += itertools.islice(waiting, max(rank + 1 - len(built), 0))
            if rank >= len(built):
                return None
            index = built[rank]
            nbytes = graph.get_workspace_size_plan_at_index(index)

        def launch(*arrays: Array) -> None:
            *tensors, workspace = map(address, arrays)
            self._library.execute(graph, index, tensors, workspace)

        if op is not CONV_FILTER_GRAD:
            second = views.move_axis(second, -1, 0)
        first, second = (
            backend.contiguous(x) if is_aligned(x) else backend.copy(x) for x in (first, second)
        )
        shape = {CONV: geometry.output, CONV_IMAGE_GRAD: geometry.image}.get(op)
        out = backend.empty(
            shape=shape or (geometry.filter[3], *geometry.filter[:3]), dtype=first._dtype
        )
        backend.launcher.submit(
            launch, first, second, out, backend.empty(shape=(nbytes,), dtype=dtypes.uint8)
        )
        return out if shape else backend.copy(views.move_axis(out, 0, -1))
