"""Lets the loops within a loop's kernel read and write their long arrays in memory.

Under `vmap` those arrays come and go through copies that reorder their axes.
"""

import collections
import dataclasses
from typing import NamedTuple

from xtensor._core.layout import Shape, contiguous_strides, reshaped_strides
from xtensor._graph.dataflow import Dataflow, Value, View, needed_for, raising
from xtensor._graph.nested import Nested


class Home(NamedTuple):
    """Where an inner loop's stack lies in a row of `size` elements of the outer loop's."""

    pointer: int
    size: int
    strides: Shape


def in_memory(graph: Dataflow, carried: int) -> tuple[Dataflow, dict[Value, Home]]:
    """A body without those copies, and the homes of the stacks that are nothing but its results."""
    copies = {node.results[0]: x for node in graph.nodes if (x := node.copied)}

    def source(x: View) -> View:
        if not (x.is_whole() and (found := copies.get(x.value))):
            return x
        strides = reshaped_strides(found.shape, found.strides, x.shape)
        return x if strides is None else source(found._replace(shape=x.shape, strides=strides))

    nodes, stacks = list(graph.nodes), set[Value]()
    for number, node in enumerate(nodes):
        if isinstance(node.primitive, Nested) and (loop := node.primitive.repetition):
            nodes[number] = node._replace(operands=tuple(map(source, node.views)))
            stacks.update(() if loop.is_guarded else node.results[loop.carried :])
    uses = collections.Counter([*graph.outputs, *(x.value for node in nodes for x in node.views)])
    outputs, homes = list(graph.outputs), {}
    for number, y in enumerate(graph.outputs[carried:], carried):
        x = copies.get(y, y.whole())
        if x.value in stacks and uses[x.value] == uses[y] == 1 and (strides := _inverse(x)):
            outputs[number] = x.value
            homes[x.value] = Home(len(graph.inputs) + number - carried, y.size, strides)
    nodes = needed_for(nodes, outputs + raising(nodes))
    return dataclasses.replace(graph, nodes=nodes, outputs=outputs), homes


def _inverse(x: View) -> Shape | None:
    """The strides of its value's axes in a copy of `x`, if that only reorders them."""
    shape = x.value.shape
    axes = zip(x.shape, x.strides, contiguous_strides(x.shape), strict=True)
    moved = {(size, old): new for size, old, new in axes if size > 1}
    own = list(zip(shape, contiguous_strides(shape), strict=True))
    if (
        x.dtype is not x.value.dtype
        or x.offset
        or sorted(moved) != sorted(axis for axis in own if axis[0] > 1)
    ):
        return None
    return tuple(moved.get(axis, 0) for axis in own)
