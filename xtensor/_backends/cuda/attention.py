"""Attention of halves on the tensor cores, by cuDNN."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import cudnn

from xtensor._backends.cuda import dnn
from xtensor._backends.cuda.runtime import address
from xtensor._backends.kernels import attention
from xtensor._backends.kernels.backend import KernelBackend
from xtensor._backends.kernels.schedule import ALIGNMENT
from xtensor._core import dtypes, elementwise_ops as ops, views
from xtensor._core.array import Array
from xtensor._core.attention import Form, Operands, Outcome
from xtensor._core.dtypes import DType
from xtensor._core.layout import Shape, broadcast_shapes
from xtensor._core.primitives import MAX


class _Layout(NamedTuple):
    name: str
    dtype: DType
    shape: Shape
    strides: Shape


def _aligned(backend: KernelBackend, x: Array) -> Array:
    """`x`, or a copy if its rows are not whole vectors, or repeat."""
    steps = [step for size, step in zip(x._shape[:3], x._strides, strict=False) if size > 1]
    is_fit = x._strides[3] == 1 and all(step > 0 and step % ALIGNMENT == 0 for step in steps)
    return x if is_fit and x._offset % ALIGNMENT == 0 else backend.copy(x)


def _layout(name: str, x: Array) -> _Layout:
    # cuDNN checks the strides of axes of size 1 too, where ours are arbitrary.
    pairs = list(zip(x._shape, x._strides, strict=True))
    span = max((size * step for size, step in pairs if size > 1), default=1)
    strides = (*(step if size > 1 else span for size, step in pairs[:3]), 1)
    return _Layout(name, x._dtype, x._shape, strides)


def _bias(backend: KernelBackend, form: Form, given: Operands) -> tuple[Array, Array]:
    """A bool mask as a term of the scores, and which queries see any key.

    The others get to see them all, since their softmax is not defined. Their rows are then cleared.
    """
    mask, rows, keys = given.mask, given.query._shape[2], given.key._shape[2]
    assert mask is not None

    def apply(op: ops.Elementwise, dtype: DType, *operands: Any) -> Array:
        shapes = (x._shape for x in operands if isinstance(x, Array))
        return backend.map(op, operands, broadcast_shapes("", *shapes), dtype)

    mask = views.broadcast(mask, (*mask._shape[:2], rows, keys))
    if form.offset is not None:
        last = apply(ops.ADD, dtypes.int64, backend.iota(size=rows), form.offset)
        reached = apply(ops.LESS_EQUAL, dtypes.bool, backend.iota(size=keys), last[:, None])
        mask = apply(ops.BITWISE_AND, dtypes.bool, mask, reached)
    sees = backend.reduce(MAX, mask, axes=(3,), keepdims=True)
    is_open = apply(ops.GREATER_EQUAL, dtypes.bool, mask, sees)
    return apply(ops.WHERE, given.query._dtype, is_open, 0.0, -math.inf), sees


class Attention:
    """Each method gives None where cuDNN has no plan."""

    def __init__(self, library: dnn.Cudnn) -> None:
        self._library = library
        self._plan = functools.lru_cache(maxsize=64)(self._find_plan)

    def _find_plan(
        self, scale: float, offset: int | None, count: int, room: int, *layouts: _Layout
    ) -> tuple[Any, int] | None:
        """The first `count` layouts are of operands, by cuDNN's names, and the rest of results."""
        graph = self._library.graph(layouts[0].dtype)
        options: dict[str, Any] = {"attn_scale": scale}
        for uid, (name, dtype, shape, strides) in enumerate(layouts[:count], 1):
            options[name] = graph.tensor([*shape], [*strides], dnn.data_type(dtype), uid=uid)
        if offset is not None:
            options["diagonal_alignment"] = cudnn.diagonal_alignment.TOP_LEFT
            options["diagonal_band_right_bound"] = offset
        if "dO" in options:
            results = graph.sdpa_backward(use_deterministic_algorithm=True, **options)
        else:
            results = graph.sdpa(generate_stats=True, **options)
        for uid, (tensor, layout) in enumerate(
            zip(results, layouts[count:], strict=True), count + 1
        ):
            tensor.set_output(True).set_dim([*layout.shape]).set_stride([*layout.strides])
            tensor.set_data_type(dnn.data_type(layout.dtype)).set_uid(uid)
        return next(((graph, index) for index in dnn.plans(graph, room)), None)

    def _run(
        self,
        backend: KernelBackend,
        form: Form,
        operands: dict[str, Array],
        results: list[Array],
        batches: int,
        key_heads: int,
    ) -> bool:
        """Queue a pass, for so many batches and key heads at a time."""
        arrays, (all_batches, all_heads) = [*operands.values(), *results], operands["k"]._shape[:2]

        def part(x: Array, batch: int, head: int) -> Array:
            share = x._shape[1] // all_heads
            x = views.narrow(x, 0, batch, batches) if x._shape[0] > 1 else x
            return views.narrow(x, 1, head * share, key_heads * share) if x._shape[1] > 1 else x

        names = [*operands, *[""] * len(results)]
        layouts = [_layout(name, part(x, 0, 0)) for name, x in zip(names, arrays, strict=True)]
        room = backend.runtime.capacity // attention.SCRATCH_SHARE * 2
        with self._library.planning():
            if (plan := self._plan(form.scale, form.offset, len(operands), room, *layouts)) is None:
                return False
            nbytes = plan[0].get_workspace_size_plan_at_index(plan[1])

        def launch(workspace: Array, *arrays: Array) -> None:
            self._library.execute(*plan, list(map(address, arrays)), address(workspace))

        workspace = backend.empty(shape=(nbytes,), dtype=dtypes.uint8)
        for at in itertools.product(range(0, all_batches, batches), range(0, all_heads, key_heads)):
            backend.launcher.submit(launch, workspace, *(part(x, *at) for x in arrays))
        return True

    def _operands(
        self, backend: KernelBackend, form: Form, given: Operands
    ) -> tuple[dict[str, Array], Array | None]:
        found = {name: _aligned(backend, x) for name, x in zip("qkv", given.arrays, strict=False)}
        if given.mask is None:
            return found, None
        found["bias"], sees = _bias(backend, form, given)
        return found, sees

    def forward(self, backend: KernelBackend, form: Form, given: Operands) -> Outcome | None:
        """As `Products.attention`."""
        operands, sees = self._operands(backend, form, given)
        outcome = attention.new_outcome(backend, form, given)
        result = form.turned(outcome.result)
        results = [result, outcome.peaks[..., None]]
        if not self._run(backend, form, operands, results, *given.key._shape[:2]):
            return None
        backend.write(outcome.logs, 0.0)
        if sees is not None:
            backend.map(ops.WHERE, (sees, result, 0.0), result._shape, result._dtype, result)
        return outcome

    def backward(
        self, backend: KernelBackend, form: Form, given: Operands, outcome: Outcome, g: Array
    ) -> tuple[Array, ...] | None:
        """As `Products.attention_gradient`."""
        (batches, heads, rows, _), (_, key_heads, keys, _) = given.query._shape, given.key._shape
        # To repeat bit for bit, cuDNN takes room for a half of each weight that it is at work on.
        each = heads // key_heads * rows * keys * g._dtype.itemsize
        most = backend.runtime.capacity // attention.SCRATCH_SHARE // each
        if not most:
            return None
        (operands, sees), g = self._operands(backend, form, given), form.turned(g)
        if sees is not None:
            g = backend.map(ops.WHERE, (sees, g, 0.0), g._shape, g._dtype)
        result, peaks, logs = outcome
        operands |= {"o": _aligned(backend, form.turned(result)), "dO": _aligned(backend, g)}
        operands["stats"] = backend.map(ops.ADD, (peaks, logs), peaks._shape, peaks._dtype)[
            ..., None
        ]
        found = [
            backend.empty(shape=form.stored(x._shape), dtype=x._dtype) for x in given.arrays[:3]
        ]
        counts = _divisor(batches, most // key_heads), _divisor(key_heads, most)
        is_done = self._run(backend, form, operands, list(map(form.turned, found)), *counts)
        return tuple(found) if is_done else None


def _divisor(number: int, most: int) -> int:
    return next((n for n in range(min(number, most), 0, -1) if number % n == 0), 1)
