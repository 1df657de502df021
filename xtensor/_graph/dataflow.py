"""The graph of a traced function. No value in it ever changes: a write makes a new one."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.dtypes import DType
from xtensor._core.elementwise_ops import CAST
from xtensor._core.layout import Shape, contiguous_strides, is_contiguous
from xtensor._core.origin import Origin
from xtensor._core.primitives import PUT, WRITE, Primitive
from xtensor._core.storage import Storage


class Value:
    """The contents of a storage at one time: C-contiguous elements."""

    __slots__ = ("device", "dtype", "shape", "size")

    def __init__(self, shape: Shape, dtype: DType, device: Device) -> None:
        self.shape, self.dtype, self.device = shape, dtype, device
        self.size = math.prod(shape)

    @property
    def nbytes(self) -> int:
        """The memory that it takes."""
        return self.size * self.dtype.itemsize

    def whole(self) -> "View":
        """All of it, in its own shape."""
        return View(self, self.dtype, self.shape, contiguous_strides(self.shape), 0)

    def like(self) -> "Value":
        """Another value of the same form."""
        return Value(self.shape, self.dtype, self.device)

    def over(self, storage: Storage, start: int = 0) -> Array:
        """The array that holds it from byte `start` of a storage."""
        strides, offset = contiguous_strides(self.shape), start // self.dtype.itemsize
        return Array(storage, self.dtype, self.shape, strides, offset)


class View(NamedTuple):
    """An operand: some elements of a value, as an array's layout picks them."""

    value: Value
    dtype: DType
    shape: Shape
    strides: Shape
    offset: int

    def is_whole(self) -> bool:
        """Whether it is all of the value, in order."""
        return (
            self.dtype is self.value.dtype
            and math.prod(self.shape) == self.value.size
            and is_contiguous(self.shape, self.strides)
        )

    def over(self, contents: Array) -> Array:
        """This view of an array that holds the value."""
        offset = self.offset + contents._offset * contents._dtype.itemsize // self.dtype.itemsize
        return Array(contents._storage, self.dtype, self.shape, self.strides, offset)


class Scalar(NamedTuple):
    """An operand that is a Python scalar."""

    number: Any
    dtype: DType


class Node(NamedTuple):
    """One primitive. The result of a write is the whole of its target's storage afterwards.

    A `CALL` has a `body`, which is a graph over the same values. The compiler puts that in its
    place. The interpreter uses its `call` instead, which also knows the way to differentiate it.
    """

    primitive: Primitive
    operands: tuple[View | Scalar, ...]
    params: dict[str, Any]
    results: tuple[Value, ...]
    origin: Origin

    @property
    def views(self) -> list[View]:
        """The operands that are arrays."""
        return [operand for operand in self.operands if isinstance(operand, View)]

    @property
    def values(self) -> list[Value]:
        """The values that it reads, and those that it makes."""
        return [*(view.value for view in self.views), *self.results]

    @property
    def base(self) -> Value | None:
        """The value that a write changes; None for any other node."""
        return self.views[0].value if self.primitive in (WRITE, PUT) else None

    @property
    def copied(self) -> View | None:
        """The view of which its result is a plain copy, if it is."""
        x, result = self.operands[0] if self.primitive is CAST else None, self.results[0]
        is_copy = isinstance(x, View) and (x.shape, x.dtype) == (result.shape, result.dtype)
        return x if is_copy else None  # type: ignore[return-value]

    def reading(self, replacements: Mapping[Value, Value]) -> "Node":
        """The same node with other values behind its operands."""
        if not any(view.value in replacements for view in self.views):
            return self
        operands = tuple(
            x._replace(value=replacements.get(x.value, x.value)) if isinstance(x, View) else x
            for x in self.operands
        )
        return self._replace(operands=operands)


def elementwise_node(
    op: Primitive, operands: tuple[View | Scalar, ...], result: Value, origin: Origin
) -> Node:
    """The node that computes `result` elementwise."""
    return Node(op, operands, {"shape": result.shape, "dtype": result.dtype}, (result,), origin)


def fill_node(number: Any, result: Value, origin: Origin) -> Node:
    """The node that fills `result` with a number."""
    return elementwise_node(CAST, (Scalar(number, result.dtype),), result, origin)


@dataclasses.dataclass(frozen=True)
class Dataflow:
    """Nodes in an order in which they can run."""

    inputs: list[Value]
    nodes: list[Node]
    outputs: list[Value]  # each becomes a new storage
    written: dict[Value, Value]  # for each input that the function changes, its last contents

    @classmethod
    def of(cls, nodes: list[Node], outputs: list[Value]) -> "Dataflow":
        """The graph whose inputs are whatever `nodes` and `outputs` take from elsewhere."""
        made = {value for node in nodes for value in node.results}
        used = [*(view.value for node in nodes for view in node.views), *outputs]
        return cls(
            [value for value in dict.fromkeys(used) if value not in made], nodes, outputs, {}
        )

    @property
    def values(self) -> list[Value]:
        """The inputs, and what the nodes make."""
        return [*self.inputs, *(value for node in self.nodes for value in node.results)]

    @property
    def results(self) -> list[Value]:
        """The values that outlive a call."""
        return [*self.outputs, *self.written.values()]

    def rewritten(self, rewrite: Callable[[Node], list[Node] | tuple[Value, ...]]) -> "Dataflow":
        """With each node replaced by a list of nodes, or its results by a tuple of values."""
        nodes: list[Node] = []
        replacements: dict[Value, Value] = {}
        for node in self.nodes:
            outcome = rewrite(node.reading(replacements))
            if isinstance(outcome, list):
                nodes += outcome
            else:
                replacements.update(zip(node.results, outcome, strict=True))
        outputs = [replacements.get(value, value) for value in self.outputs]
        written = {old: replacements.get(new, new) for old, new in self.written.items()}
        return Dataflow(self.inputs, nodes, outputs, written)


def raising(nodes: list[Node]) -> list[Value]:
    """The results of the nodes that may report an error, and so must run even if unread."""
    return [value for node in nodes if node.primitive.raises for value in node.results]


def needed_for(
    nodes: list[Node], wanted: Iterable[Value], given: Iterable[Value] = ()
) -> list[Node]:
    """The nodes that it takes to get from the `given` values to the `wanted` ones."""
    known, found = set(given), []
    needed = set(wanted) - known
    for node in reversed(nodes):
        if not needed.isdisjoint(node.results):
            found.append(node)
            needed.update(view.value for view in node.views if view.value not in known)
    return found[::-1]
