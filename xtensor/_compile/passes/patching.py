"""Lets a kernel read an array of a few patches, such as `roll` and `pad` make, from its sources."""

from collections import defaultdict

import numpy as np

from xtensor._backends.kernels.patches import INSIDE, PATCH
from xtensor._core import dtypes
from xtensor._core.device import Device
from xtensor._core.elementwise_ops import CAST, Elementwise
from xtensor._core.layout import broadcast_strides
from xtensor._core.primitives import EMPTY, IOTA, WRITE, Reduction
from xtensor._graph.dataflow import Dataflow, Node, Scalar, Value, View, elementwise_node

_MOST_PATCHES = 3
_SHORTEST = 64  # stretch of memory that is divided among patches; shorter ones would spoil vectors


def _corner(target: View) -> list[int] | None:
    """Where a write begins along each axis, if it covers a block of its value."""
    whole = target.value.whole()
    if target.dtype is not whole.dtype or target.strides != whole.strides or 0 in target.shape:
        return None
    corner = list(map(int, np.unravel_index(target.offset, whole.shape)))
    sides = zip(corner, target.shape, whole.shape, whole.strides, strict=True)
    fits = all(
        start + length <= size and (length == size or size * stride >= _SHORTEST)
        for start, length, size, stride in sides
    )
    return corner if fits and target.shape != whole.shape else None


def _as_formula(write: Node, under: View | Scalar) -> list[Node]:
    """Nodes that give the result of `write`, with the elements of `under` around its block."""
    (target, source), (result,), origin = write.views, write.results, write.origin
    corner, nodes = _corner(target) or [], []
    is_inside: View | Scalar = Scalar(True, dtypes.bool)
    for axis, (start, size) in enumerate(zip(corner, result.shape, strict=True)):
        if target.shape[axis] < size:
            stride = target.strides[axis]  # it counts along the later axes too, which then stay one
            indices = Value((size * stride,), dtypes.int64, result.device)
            test = Value(result.shape, dtypes.bool, result.device)
            along = (0,) * axis + target.strides[axis:]
            bounds = (Scalar(n * stride, dtypes.int64) for n in (start, start + target.shape[axis]))
            operands = is_inside, View(indices, dtypes.int64, result.shape, along, 0), *bounds
            nodes.append(Node(IOTA, (), {"size": indices.size}, (indices,), origin))
            nodes.append(elementwise_node(INSIDE, operands, test, origin))
            is_inside = test.whole()
    strides = broadcast_strides(source.shape, source.strides, target.shape)
    offset = source.offset - sum(n * stride for n, stride in zip(corner, strides, strict=True))
    extended = View(source.value, source.dtype, result.shape, strides, offset)
    return [*nodes, elementwise_node(PATCH, (is_inside, under, extended), result, origin)]


def read_patches(graph: Dataflow, fusing: set[Device]) -> Dataflow:
    """`graph` without the writes that only copy stored arrays into one that kernels read."""
    readers: dict[Value, list[Node]] = defaultdict(list)
    for node in graph.nodes:
        for view in node.views:
            readers[view.value].append(node)
    lasting = set(graph.results)
    formulas = {n.results[0] for n in graph.nodes if isinstance(n.primitive, Elementwise)} - lasting

    def writes_to(value: Value) -> list[Node]:
        """Those that follow one another from `value` on, with nothing else reading between."""
        writes: list[Node] = []
        while len(writes) <= _MOST_PATCHES and value not in lasting:
            if [each.base for each in readers[value]] != [value]:
                break
            writes += readers[value]
            value = writes[-1].results[0]
        return writes

    def is_patch(write: Node) -> bool:
        if write.primitive is not WRITE or len(write.views) < 2 or _corner(write.views[0]) is None:
            return False
        target, source = write.views
        # A formula with no other reader is better computed straight into its place.
        is_stored = source.value not in formulas or len(readers[source.value]) > 1
        return is_stored and source.dtype is target.dtype and source.value.size > 0

    def is_read_by_kernels(value: Value) -> bool:
        return value not in lasting and all(
            isinstance(each.primitive, (Elementwise, Reduction))
            or (each.primitive is WRITE and each.base is not value)
            for each in readers[value]
        )

    replaced: dict[Value, list[Node]] = {}
    for node in graph.nodes:
        op, value = node.primitive, node.results[0]
        if not (op is EMPTY or (op is CAST and not node.views)) or value.device not in fusing:
            continue
        if value.dtype.itemsize < 4 or value.dtype.kind == "c":
            continue
        writes = writes_to(value)
        is_few = 0 < len(writes) <= _MOST_PATCHES and all(map(is_patch, writes))
        if is_few and is_read_by_kernels(writes[-1].results[0]):
            under = value.whole() if op is CAST else Scalar(0, value.dtype)
            replaced[value] = [node] * (op is CAST)
            for write in writes:
                replaced[write.results[0]] = _as_formula(write, under)
                under = write.results[0].whole()
    return (
        graph.rewritten(lambda node: replaced.get(node.results[0], [node])) if replaced else graph
    )
