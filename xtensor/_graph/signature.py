"""Tells whether two graphs do the same, so that they can share their programs."""

import functools
from collections.abc import Hashable
from typing import Any

import numpy as np

from xtensor._graph.dataflow import Dataflow, Node, Value, View
from xtensor._graph.nested import Nested


def signature(graph: Dataflow) -> Hashable:
    """Equal for graphs that differ only in the names of their values, and in their source lines."""
    numbers: dict[Value, int] = {}

    def of(item: Any) -> Hashable:
        kind = type(item)
        if kind is Value:
            if item in numbers:
                return numbers[item]
            numbers[item] = len(numbers)
            return item.shape, item.dtype, item.device
        if kind is View:
            return of(item.value), *item[1:]
        if kind is Node:
            op = item.primitive
            parts = item.operands, item.params, item.results
            return op.signature if isinstance(op, Nested) else op, *map(of, parts)
        if kind is Dataflow:
            return of((item.inputs, item.nodes, item.outputs, item.written))
        if isinstance(item, (tuple, list, dict)):
            return kind, *map(of, item.items() if isinstance(item, dict) else item)
        if kind is functools.partial:
            return of((item.func, item.args, item.keywords))
        if isinstance(item, np.ndarray):
            return item.shape, item.dtype, item.tobytes()
        if isinstance(item, (float, complex)):
            return repr(item)  # -0 is not 0
        return (kind, item) if isinstance(item, Hashable) else object()

    return of(graph)
