"""What a primitive that holds a graph offers to the interpreter and to the passes."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Self

from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.primitives import CALL, Primitive
from xtensor._graph.dataflow import Dataflow, Node, Value

if TYPE_CHECKING:
    from xtensor._backends.commands import CommandList

Flags = tuple[bool, ...]


class Repetition(NamedTuple):
    """A loop, whose simplified `graph` takes the state, a row of each scanned array, and constants.

    Without a `length` it goes on while the first part of the state is true anywhere.
    """

    graph: Dataflow
    carried: int
    scanned: int
    length: int | None = None
    reverse: bool = False
    is_guarded: bool = False  # a last operand says whether it runs at all


class Nested(Primitive):
    """Its operands are arrays, and its results are new arrays like its `outputs`."""

    is_program = True
    carried = 0  # so many results, from the first on, may take the memory of the operand in turn
    is_recordable = False  # it has `record`
    is_inlined = False  # a program is better off with the ops of `spelled_out`
    graph: Dataflow | None = None  # if all that it does is to run this, at most `trips` times
    trips = 1
    is_linear = False  # as `are_linear` says of its nodes

    def __init__(self, name: str, outputs: Sequence[Value]) -> None:
        super().__init__(name, None, register=False)
        self.outputs = outputs

    @property
    def signature(self) -> Hashable:
        """Equal for two primitives that do the same."""
        return self

    @property
    def repetition(self) -> Repetition | None:
        """What an outer loop's kernel has to do for it, if it is a loop."""
        return None

    def __call__(self, operands: Sequence[Array]) -> Sequence[Array]:
        """The results, as recorders and interceptors see them."""
        raise NotImplementedError

    def batched(self, size: int, operands: list[Array], mapped: Flags) -> tuple[list[Array], Flags]:
        """The results if the `mapped` operands have `size` rows, and which of them have rows."""
        raise NotImplementedError

    def spelled_out(self, operands: Sequence[Array]) -> Sequence[Array]:
        """The results by ordinary ops."""
        raise NotImplementedError

    def for_any_size(self, operands: Sequence[Array]) -> Sequence[Array]:
        """`spelled_out`, by ops whose number does not depend on the shapes."""
        return self.spelled_out(operands)

    def record(self, commands: "CommandList", operands: list[Array], results: list[Array]) -> bool:
        """Add the launches that fill `results`, of which the carried start as their operands.

        False if they may wait for the device or allocate.
        """
        raise NotImplementedError

    def trimmed(self, node: Node, needed: set[Value]) -> Node:
        """`node` without the work that none of the `needed` values asks for."""
        return node

    def on(self, device: Device) -> Self:
        """The same for arrays on another device."""
        raise NotImplementedError


def moved(graph: Dataflow, device: Device) -> Dataflow:
    """`graph` with all its values on `device`."""
    new = {value: Value(value.shape, value.dtype, device) for value in graph.values}
    nodes = []
    for node in graph.nodes:
        op, results = node.primitive, tuple(new[value] for value in node.results)
        op = op.on(device) if isinstance(op, Nested) else op
        nodes.append(node.reading(new)._replace(primitive=op, results=results))
    written = {new[old]: new[last] for old, last in graph.written.items()}
    return Dataflow([new[v] for v in graph.inputs], nodes, [new[v] for v in graph.outputs], written)


def are_linear(nodes: Iterable[Node]) -> bool:
    """Whether their pullbacks are sure to be linear in the gradient, as a user's need not be."""
    return all(
        node.params["is_linear"]
        if node.primitive is CALL
        else getattr(node.primitive, "is_linear", True)
        for node in nodes
    )


def bases(node: Node) -> dict[Value, Value]:
    """For each result that is an operand with changes, the value of that operand."""
    count = node.primitive.carried if isinstance(node.primitive, Nested) else bool(node.base)
    return {new: old.value for new, old in zip(node.results[:count], node.views, strict=False)}
