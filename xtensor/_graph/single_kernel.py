"""A short trace as one kernel whose sizes are arguments, so that all shapes share its source.

One with matrix products keeps its ops apart, and is spared their dispatch.
"""

import functools
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

from xtensor._backends.kernels import gpu_passes, source
from xtensor._backends.kernels.ir import COMBINERS, Access, Kernel, Step, Store
from xtensor._backends.kernels.schedule import is_aligned, is_worth_one_kernel
from xtensor._core import dtypes
from xtensor._core.array import Array
from xtensor._core.dispatch import interceptor
from xtensor._core.elementwise_ops import Elementwise
from xtensor._core.errors import TraceError
from xtensor._core.layout import Shape, broadcast_shapes, broadcast_strides, contiguous_strides
from xtensor._core.primitives import IOTA, MATMUL
from xtensor._graph.dataflow import Node, Scalar, Value, View, needed_for
from xtensor._graph.tracer import Tracer


class UnfitError(Exception):
    """The trace is more than one kernel can do."""


def make(body: Callable[..., Any], args: tuple[Any, ...], is_hot: bool) -> Any:
    """The launch of `body` for arguments with the layouts of `args`, or False if it is unfit."""
    try:
        # In a context of its own, so that no Ctrl-C can leave the tracer switched on.
        return copy_context().run(_launch, body, args, is_hot)
    except (UnfitError, TraceError):
        return False


def _launch(body: Callable[..., Any], args: tuple[Any, ...], is_hot: bool) -> Any:
    arrays = [x for x in args if isinstance(x, Array)]
    if not all(x.size for x in arrays):
        raise UnfitError
    backend: Any = arrays[0].device._backend
    tracer, limits = Tracer(), backend.runtime.limits
    inputs = [Value(x._shape, x._dtype, x.device) for x in arrays]
    traced = map(tracer.array, inputs)
    interceptor.set(tracer)
    result = body(*[next(traced) if isinstance(x, Array) else x for x in args])
    results = [result] if isinstance(result, Array) else result
    views = list(map(tracer.view, results))
    wanted = 0 if isinstance(result, Array) else slice(len(results))
    if any(node.primitive is MATMUL for node in tracer.nodes):
        nodes = needed_for(tracer.nodes, [view.value for view in views])
        each_op = functools.partial(_op_by_op, nodes, inputs, views)
        return backend.shortcut(
            lambda *given: each_op(*given)[wanted], arrays, is_hot=is_hot, at_once=True
        )
    single = SingleKernel(tracer.nodes, inputs, arrays, views)
    if not is_worth_one_kernel(single.kernel, limits):
        raise UnfitError
    scalars, forms = single.scalars, [(each.shape, each.dtype) for each in single.outputs]
    aligned = all(map(is_aligned, arrays))
    plan = gpu_passes.plan(
        single.kernel, limits, aligned=aligned, exact=False, scalar_words=len(scalars) // 8
    )
    if not all(limits.takes(len(each.pointers), scalars + each.words) for each in plan.passes):
        raise UnfitError

    def work(backend: Any, *operands: Array) -> Any:
        outputs = tuple([backend.empty(shape=shape, dtype=dtype) for shape, dtype in forms])
        backend.run_plan(plan, operands + outputs, scalars)
        return outputs[wanted]

    return backend.shortcut(work, arrays)


def _op_by_op(
    nodes: list[Node], inputs: list[Value], results: list[View], backend: Any, *operands: Array
) -> tuple[Array, ...]:
    """The results of nodes that each give one array."""
    known = dict(zip(inputs, map(backend.contiguous, operands), strict=True))
    for node in nodes:
        given = [x.over(known[x.value]) if isinstance(x, View) else x.number for x in node.operands]
        known[node.results[0]] = node.primitive.execute(backend, tuple(given), node.params)
    return tuple([view.over(known[view.value]) for view in results])


class SingleKernel:
    """Elementwise ops over one box, and reductions that keep their axes, all over the same ones.

    The kernel's pointers are to `arrays`, which the values `inputs` stand for, and then to new
    arrays like its `outputs`: the `results`, and those of the nodes that only report faults.
    """

    def __init__(
        self, nodes: list[Node], inputs: list[Value], arrays: list[Array], results: list[View]
    ) -> None:
        self.outputs = results + [n.results[0].whole() for n in nodes if n.primitive.raises]
        views = [*results, *(view for node in nodes for view in node.views)]
        values = [*inputs, *(node.results[0] for node in nodes)]
        try:
            self._box = broadcast_shapes("", *(v.shape for v in views), *(v.shape for v in values))
        except ValueError:
            raise UnfitError from None
        self._steps: list[Step] = []
        self._numbers: dict[Value, int] = {}
        self._reduced: Shape = ()
        self.scalars = b""
        for pointer, (value, x) in enumerate(zip(inputs, arrays, strict=True)):
            access = Access(pointer, self._walk(x._shape, x._strides))
            self._numbers[value] = self._add(Step("load", x._dtype, access=access))
        for node in nodes:
            self._numbers[node.results[0]] = self._lower(node)
        stores = tuple(self._store(len(arrays) + n, view) for n, view in enumerate(self.outputs))
        pointers = (*(x._dtype for x in arrays), *(view.dtype for view in self.outputs))
        kernel = Kernel(self._box, self._reduced, tuple(self._steps), stores, pointers).pruned()
        # A gradient may need none of its function's sums, and then has a thread for each element.
        is_map = all(step.kind != "reduce" for step in kernel.steps) and all(
            kernel.sweeps(store.access) for store in stores
        )
        self.kernel = kernel._replace(reduced=()) if is_map else kernel

    def _add(self, step: Step) -> int:
        self._steps.append(step)
        return len(self._steps) - 1

    def _walk(self, shape: Shape, strides: Shape | None = None) -> Shape:
        strides = broadcast_strides(shape, strides or contiguous_strides(shape), self._box)
        return tuple(step if size > 1 else 0 for size, step in zip(self._box, strides, strict=True))

    def _operand(self, x: View | Scalar) -> int:
        if isinstance(x, Scalar):
            word = len(self.scalars) // 8
            self.scalars += source.scalar_words(x.number, x.dtype)
            return self._add(Step("scalar", x.dtype, value=word))
        if x.value not in self._numbers or x.offset or x.dtype is not x.value.dtype:
            raise UnfitError
        if self._walk(x.shape, x.strides) != self._walk(x.value.shape):
            raise UnfitError  # it needs an element that another thread has computed
        return self._numbers[x.value]

    def _lower(self, node: Node) -> int:
        op, result = node.primitive, node.results[0]
        args = tuple(map(self._operand, node.operands))
        if isinstance(op, Elementwise):
            return self._add(Step("compute", result.dtype, op, args))
        if op is IOTA:
            access = Access(0, self._walk(result.shape))
            return self._add(Step("position", dtypes.int64, access=access))
        if op not in COMBINERS or not node.params["keepdims"]:
            raise UnfitError
        shape = node.views[0].shape
        axes = tuple(len(self._box) - len(shape) + a for a in node.params["axes"] if shape[a] > 1)
        if not axes:
            return args[0]
        if self._reduced not in ((), tuple(sorted(axes))):
            raise UnfitError
        self._reduced = tuple(sorted(axes))
        return self._add(Step("reduce", result.dtype, op, args))

    def _store(self, pointer: int, view: View) -> Store:
        walk = self._walk(view.shape)
        skipped = tuple(a for a, size in enumerate(self._box) if size > 1 and not walk[a])
        if skipped not in ((), self._reduced):
            raise UnfitError  # several threads would write one element
        return Store(self._operand(view), Access(pointer, walk))
