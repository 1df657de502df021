"""A trace at one batch size, as ONNX tensors."""

import math
from collections.abc import Callable, Iterator
from typing import Any

from xtensor._control.scan import Loop
from xtensor._core import dtypes
from xtensor._core.dtypes import int64
from xtensor._core.elementwise_ops import AFTER, INDEX_STEP, Elementwise
from xtensor._core.layout import Shape, reduced_shape, with_size
from xtensor._core.primitives import REGISTRY, Convolution
from xtensor._graph.dataflow import Dataflow, Node, Scalar, Value, View
from xtensor.onnx._writing import control, layers, tensors, views
from xtensor.onnx._writing.formulas import FORMULAS, isnan
from xtensor.onnx._writing.layers import CHANNELS_FIRST, Layer
from xtensor.onnx._writing.tensors import Tensor, constant, expand, integers, reshape, where
from xtensor.onnx._writing.tracing import Trace, Unexportable
from xtensor.onnx._writing.views import Held

_OIHW = (3, 2, 0, 1)


def translate(trace: Trace) -> list[Tensor]:
    """The outputs of `trace`, or an error that lists everything in it that ONNX cannot do."""
    problems: dict[str, str] = {}
    for node in _within(trace.nodes):
        if problem := _problem(node):
            problems.setdefault(problem, f" at {node.origin.quoted()}")
    for view in trace.outputs.values():
        if view.dtype.kind == "c" or view.dtype is not view.value.dtype:
            problems.setdefault(f"a result that is {view.value.dtype} or a view of its bits", "")
    if problems:
        lines = "".join(f"\n  {problem}{place}" for problem, place in problems.items())
        raise Unexportable(
            f"onnx.export: these ops are not supported; compute them outside the exported "
            f"function:{lines}"
        )
    given = {v: tensors.graph_input(name, v.dtype, v.shape) for v, name in trace.inputs.items()}
    given |= {v: constant(data, v.dtype, name) for v, (name, data) in trace.weights.items()}
    graph = Translation(given, trace.nodes)
    return [graph.read(view).stored_as(view.dtype) for view in trace.outputs.values()]


def _within(nodes: list[Node]) -> Iterator[Node]:
    for node in nodes:
        yield from (
            _within(control.body_of(node.primitive).nodes)
            if isinstance(node.primitive, Loop)
            else (node,)
        )


def _inner(body: Dataflow, inputs: list[Tensor]) -> list[Tensor]:
    pairs = zip(body.inputs, inputs, strict=True)
    graph = Translation({value: reshape(x, value.shape) for value, x in pairs}, body.nodes)
    return [graph.read(value.whole()) for value in body.outputs]


def _problem(node: Node) -> str | None:
    name = node.primitive.name
    is_known = REGISTRY.get(name) is node.primitive and (name in FORMULAS or name in _RULES)
    if not (is_known or node.primitive is AFTER or isinstance(node.primitive, Layer)):
        return name
    if any(value.dtype.kind == "c" for value in (*node.results, *(x.value for x in node.views))):
        return f"{name} of complex numbers"
    if any(x.dtype is not x.value.dtype for x in node.views):
        return f"{name} of an array's bits as another dtype"
    return None


class Translation:
    """The tensors that hold the values of a trace."""

    def __init__(self, given: dict[Value, Tensor], nodes: list[Node]) -> None:
        self.held: dict[Value, Held] = {}
        self._unchecked: dict[Value, Held] = {}
        for value, x in given.items():
            self._keep(value, x)
        for node in nodes:
            if isinstance(node.primitive, Loop):
                results = control.translate(
                    node.primitive, list(map(self.read, node.views)), _inner
                )
                for value, x in zip(node.results, results, strict=True):
                    self._keep(value, x)
                continue
            value = node.results[0]
            if isinstance(node.primitive, Elementwise):
                self._keep(value, self._elementwise(node))
            elif isinstance(node.primitive, Layer):
                self._keep_rounded(value, layers.translate(self, node))
            else:
                rule = _RULES[node.primitive.name]
                self._keep_rounded(value, rule(self, *node.operands, **node.params))
            tensor = self.held[value].tensor
            tensor.origin = tensor.origin or node.origin

    def _keep(self, value: Value, x: Tensor | Held) -> None:
        self.held[value] = x if isinstance(x, Held) else Held(x, tuple(range(len(x.shape))))

    def _keep_rounded(self, value: Value, x: Tensor | Held) -> None:
        """A rule may compute in a wider dtype."""
        self._keep(value, x)
        tensor, order = self.held[value]
        self.held[value] = Held(tensor.cast(value.dtype), order)

    def read(self, x: View | Scalar, order: Shape | None = None) -> Tensor:
        """An operand, with its axes in `order` if that is given."""
        if isinstance(x, Scalar):
            return constant(x.number, x.dtype)
        return views.read(self.held[x.value], x if order is None else views.permuted(x, order))

    def read_index(self, index: View) -> Tensor:
        """An index for Gather, which wraps and checks it by itself."""
        return views.read(self._unchecked.get(index.value, self.held[index.value]), index)

    def order_for(self, *operands: View) -> Shape:
        """The order of axes in which to compute on operands of one rank."""
        orders = (views.preferred_order(self.held[x.value], x) for x in operands)
        return next(filter(None, orders), tuple(range(len(operands[0].shape))))

    def _elementwise(self, node: Node) -> Tensor | Held:
        (result,) = node.results
        spread = [
            views.broadcast(x, result.shape) if isinstance(x, View) else x for x in node.operands
        ]
        arrays = [x for x in spread if isinstance(x, View)]
        order = self.order_for(*arrays) if arrays else tuple(range(len(result.shape)))
        operands = [
            self.read(_lean(views.permuted(x, order)) if isinstance(x, View) else x) for x in spread
        ]
        shape = tuple(result.shape[axis] for axis in order)
        if node.primitive is INDEX_STEP and node.operands[0] == Scalar(0, int64):
            self._unchecked[result] = Held(expand(operands[1], shape), order)
        tensor = FORMULAS[node.primitive.name](*operands)
        return Held(expand(tensor.cast(result.dtype), shape), order)


def _lean(view: View) -> View:
    """`view` without the repeats that ONNX's own broadcasting supplies."""
    small = views.unrepeated(view)
    if small.shape == view.shape and math.prod(view.shape) > 1:
        return view
    first = next((axis for axis, size in enumerate(small.shape) if size != 1), len(small.shape))
    return small._replace(shape=small.shape[first:], strides=small.strides[first:])


def _widened(x: Tensor) -> Tensor:
    """Runtimes reduce few integer dtypes. In int64, sums and products wrap to the same bits."""
    return x if x.dtype.kind == "f" else x.cast(int64)


def _ordered(x: Tensor) -> Tensor:
    """`x` as floats or int64 that are in the same order."""
    return _widened(x) ^ tensors.SMALLEST_INT if x.dtype is dtypes.uint64 else _widened(x)


def _reduce(op: str, x: Tensor, axes: Shape, keepdims: bool) -> Tensor:
    shape = reduced_shape(x.shape, axes, keepdims)
    return Tensor(op, (x, integers(axes)), x.dtype, shape, keepdims=int(keepdims)) if axes else x


def _running(op: str, x: Tensor, axis: int) -> Tensor:
    return Tensor(op, (x, integers(axis)), x.dtype, x.shape)


def _total(op: str, running: str, neutral: int) -> Callable[[Tensor, Shape, bool], Tensor]:
    def total(x: Tensor, axes: Shape, keepdims: bool) -> Tensor:
        if x.dtype.kind == "f":
            return _reduce(op, x, axes, keepdims)
        # ONNX Runtime reduces integers through doubles, but its running totals are exact.
        result = _widened(x)
        for axis in axes:
            first = expand(result.like(neutral), with_size(result.shape, axis, 1))
            totals = _running(running, _joined([first, result], axis), axis)
            result = tensors.gather(totals, integers([-1]), axis)
        return reshape(result, reduced_shape(x.shape, axes, keepdims)).cast(x.dtype)

    return total


def _extreme(op: str) -> Callable[[Tensor, Shape, bool], Tensor]:
    def extreme(x: Tensor, axes: Shape, keepdims: bool) -> Tensor:
        result = _reduce(op, _ordered(x), axes, keepdims)
        if x.dtype.kind == "f":  # ONNX does not say what becomes of NaN
            has_nan = _reduce("ReduceMax", isnan(x).cast(x.dtype), axes, keepdims) > 0
            return where(has_nan, math.nan, result)
        return (result ^ tensors.SMALLEST_INT if x.dtype is dtypes.uint64 else result).cast(x.dtype)

    return extreme


def _position(op: str) -> Callable[[Tensor, Shape, bool], Tensor]:
    def position(x: Tensor, axes: Shape, keepdims: bool) -> Tensor:
        def find(op: str, values: Tensor) -> Tensor:
            shape = reduced_shape(x.shape, axes, keepdims)
            return Tensor(op, (values,), int64, shape, axis=axes[0], keepdims=int(keepdims))

        if x.dtype.kind != "f":
            return find(op, _ordered(x))
        nans = isnan(x).cast(x.dtype)
        has_nan = _reduce("ReduceMax", nans, axes, keepdims) > 0
        return where(has_nan, find("ArgMax", nans), find(op, x))

    return position


def _reduction(reduce: Callable[[Tensor, Shape, bool], Tensor]) -> Callable[..., Held]:
    def rule(graph: Translation, x: View, *, axes: Shape, keepdims: bool) -> Held:
        order = graph.order_for(x)
        result = reduce(graph.read(x, order), tuple(sorted(map(order.index, axes))), keepdims)
        kept = [axis for axis in order if keepdims or axis not in axes]
        return Held(result, tuple(map(sorted(kept).index, kept)))

    return rule


def _cumulative(op: str) -> Callable[..., Tensor]:
    return lambda graph, x, *, axis: _running(op, _widened(graph.read(x)), axis)


def _joined(parts: list[Tensor], axis: int) -> Tensor:
    shape = with_size(parts[0].shape, axis, sum(x.shape[axis] for x in parts))
    return Tensor("Concat", parts, parts[0].dtype, shape, axis=axis)


def _concat(graph: Translation, *parts: View, axis: int) -> Held:
    order = graph.order_for(*parts)
    return Held(_joined([graph.read(x, order) for x in parts], order.index(axis)), order)


def _written(graph: Translation, target: View, values: Tensor) -> Tensor:
    """The whole value behind `target`, with `values` in its place."""
    if target.is_whole():
        return values
    base = reshape(graph.read(target.value.whole()), (target.value.size,))
    flat = (math.prod(target.shape),)
    index = reshape(views.positions(target), flat)
    changed = tensors.scatter(base, index, reshape(expand(values, target.shape), flat))
    return reshape(changed, target.value.shape)


def _put(graph: Translation, target: View, values: View, index: View, *, axis: int) -> Tensor:
    """ONNX leaves repeated indices open, so each of them gets the last one's values."""
    places = graph.read(index)
    nobody = expand(integers(0), (target.shape[axis],))
    last = tensors.scatter(nobody, places, tensors.iota(index.shape[0]), reduction="max")
    winners = tensors.gather(graph.read(values), tensors.gather(last, places), axis)
    return _written(graph, target, tensors.scatter(graph.read(target), places, winners, axis))


def _index_add(graph: Translation, x: View, index: View, *, axis: int, size: int) -> Tensor:
    zeros = expand(constant(0, x.dtype), with_size(x.shape, axis, size))
    return tensors.scatter(zeros, graph.read(index), graph.read(x), axis, reduction="add")


def _picked(x: Tensor, order: Tensor) -> Tensor:
    return Tensor("GatherElements", (x, order), x.dtype, order.shape, axis=-1)


def _argsort(graph: Translation, x: View, *, descending: bool) -> Tensor:
    """TopK is stable, but does not place NaN: a second pass moves it behind infinity."""

    def ranking(keys: Tensor) -> Tensor:
        count = integers(x.shape[-1:])
        return Tensor("TopK", (keys, count), int64, x.shape, axis=-1, largest=int(descending))

    values = graph.read(x)
    if 0 in x.shape:
        return values.cast(int64)
    if x.dtype.kind != "f":
        return ranking(_ordered(values))
    order = ranking(where(isnan(values), math.inf, values))
    return _picked(order, ranking(_picked(isnan(values).cast(dtypes.float32), order)))


def _argselect(graph: Translation, x: View, *, descending: bool, count: int) -> Tensor:
    bounds = (integers((n,)) for n in (0, count, -1))
    order = _argsort(graph, x, descending=descending)
    return Tensor("Slice", (order, *bounds), int64, (*x.shape[:-1], count))


def _sort(graph: Translation, x: View, *, descending: bool) -> Tensor:
    return _picked(graph.read(x), _argsort(graph, x, descending=descending))


def _ranked(graph: Translation, x: View, ranks: View) -> Tensor:
    return _picked(_sort(graph, x, descending=False), graph.read(ranks))


def _searchsorted(graph: Translation, x: View, values: View, *, right: bool) -> Tensor:
    """Counts the elements that come before each value."""
    a, b = _ordered(graph.read(x)), _ordered(reshape(graph.read(values), (*values.shape, 1)))
    before = (a <= b) | isnan(b) if right else (a < b) | (isnan(b) & ~isnan(a))
    return _reduce("ReduceSum", before.cast(int64), (len(values.shape),), False)


def _matmul(graph: Translation, a: View, b: View) -> Tensor:
    left, right = (_widened(graph.read(views.unrepeated(x, keep=2))) for x in (a, b))
    stack = tuple(map(max, left.shape[:-2], right.shape[:-2])) if 0 not in a.shape else a.shape[:-2]
    sizes = (a.shape[-2], b.shape[-1])
    product = Tensor("MatMul", (left, right), left.dtype, stack + sizes)
    return expand(product, a.shape[:-2] + sizes)


def _convolution(
    op: str, graph: Translation, x: View, w: View, shape: Shape, form: Convolution, **more: Any
) -> Held:
    result = Tensor(
        op,
        (graph.read(x, CHANNELS_FIRST), graph.read(w, _OIHW)),
        x.dtype._wide,
        tuple(shape[axis] for axis in CHANNELS_FIRST),
        kernel_shape=form.filter[:2],
        strides=form.stride,
        dilations=form.dilation,
        group=form.groups,
        **more,
    )
    return Held(result, CHANNELS_FIRST)


def _conv(graph: Translation, x: View, w: View, *, geometry: Convolution) -> Held:
    pads = geometry.before + geometry.after
    return _convolution("Conv", graph, x, w, geometry.output, geometry, pads=pads)


def _conv_transpose(graph: Translation, x: View, w: View, *, geometry: Convolution) -> Held:
    image, taps, stride, dilation, before = geometry[:5]
    surplus = [
        (x.shape[a + 1] - 1) * stride[a]
        + (taps[a] - 1) * dilation[a]
        + 1
        - before[a]
        - image[a + 1]
        for a in range(2)
    ]
    pads, extra = (*before, *(max(n, 0) for n in surplus)), [max(-n, 0) for n in surplus]
    return _convolution(
        "ConvTranspose", graph, x, w, image, geometry, pads=pads, output_padding=extra
    )


# Each rule takes the translation, then the operands and parameters of its primitive.
_RULES: dict[str, Callable[..., Tensor | Held]] = {
    "empty": lambda graph, *, shape, dtype: expand(constant(0, dtype), shape),
    "upload": lambda graph, *, data: constant(data, dtypes.FROM_NUMPY[data.dtype]),
    "iota": lambda graph, *, size: tensors.iota(size),
    "transfer": Translation.read,
    "write": lambda graph, target, source: _written(graph, target, graph.read(source)),
    "put": _put,
    "concat": _concat,
    "sum": _reduction(_total("ReduceSum", "CumSum", 0)),
    "prod": _reduction(_total("ReduceProd", "CumProd", 1)),
    "max": _reduction(_extreme("ReduceMax")),
    "min": _reduction(_extreme("ReduceMin")),
    "argmax": _reduction(_position("ArgMax")),
    "argmin": _reduction(_position("ArgMin")),
    "cumulative_sum": _cumulative("CumSum"),
    "cumulative_prod": _cumulative("CumProd"),
    "take": lambda graph, x, i, *, axis: tensors.gather(graph.read(x), graph.read_index(i), axis),
    "index_add": _index_add,
    "sort": _sort,
    "argsort": _argsort,
    "argselect": _argselect,
    "ranked": _ranked,
    "searchsorted": _searchsorted,
    "matmul": _matmul,
    "p_norm": lambda graph, norm, x, **_: graph.read(norm),  # only labels it, for its derivative
    "conv": _conv,
    "conv_image_grad": _conv_transpose,
}
