"""Records primitives in place of running them."""

import weakref
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import copy_context
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from xtensor._core import host, pending, trees
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.dispatch import (
    Interceptor,
    LateFloat,
    current_tracer,
    differentiating,
    interceptor,
)
from xtensor._core.dtypes import DType
from xtensor._core.elementwise_ops import CAST, Elementwise
from xtensor._core.errors import TraceError, shape_depends_on_values
from xtensor._core.origin import Origin, user_line
from xtensor._core.primitives import CALL, NONZERO, PUT, REGISTRY, UPLOAD, WRITE, Primitive
from xtensor._core.storage import Storage
from xtensor._graph.dataflow import (
    Dataflow,
    Node,
    Scalar,
    Value,
    View,
    elementwise_node,
    needed_for,
    raising,
)
from xtensor._graph.identity import identity, open_recorders
from xtensor._graph.interpreter import evaluate
from xtensor._graph.nested import Nested, are_linear

R = TypeVar("R")
_ESCAPED = (
    "this array was made while a function was traced, and has no values; return it from the "
    "function, or keep it in an attribute, a dict or a list"
)


class TracedStorage(Storage):
    """Memory that does not exist yet. `value` stands for its present contents."""

    def __init__(self, tracer: "Tracer", value: Value) -> None:
        self.size, self.dtype, self.device = value.size, value.dtype, value.device
        self.tracer, self.value = tracer, value
        tracer.storages[value] = weakref.ref(self)

    @property
    def buffer(self) -> Any:
        if self.owner is None:
            raise TraceError(_ESCAPED)
        return self.owner.buffer

    def become(self, real: Storage) -> None:
        """Take the place of `real`, and be an ordinary storage from now on."""
        memory = real.buffer
        pending.release(real)
        del self.tracer, self.value
        self.__class__ = Storage  # type: ignore[assignment]
        vars(self)["buffer"] = memory
        self.slots, real.owner = real.slots, self
        self.dependents = [*(self.dependents or ()), *(real.dependents or ())]
        real.rejoin(self)


class _Unchanged:
    """Watches host memory that NumPy shares. A replay reads it once, not at each of its uses."""

    def __init__(self, tracer: "Tracer", storage: Storage) -> None:
        self._tracer, self._storage, self._origin = tracer, storage, user_line()
        self._checksum = zlib.crc32(storage.buffer)
        storage.add_dependent(self)

    def check(self) -> None:
        """Raise if it has changed."""
        if zlib.crc32(self._storage.buffer) != self._checksum:
            raise TraceError(
                f"the NumPy array that is used at {self._origin.quoted()} changes while the "
                "function is traced; use a copy of it, or make it an xtensor array"
            )

    def detach(self) -> bool:
        """The storage calls this at each further use of the NumPy array as an operand."""
        if current_tracer() is self._tracer:
            self.check()
        return False


class _Lent:
    """The copy of a constant that NumPy has got, where eager code would have shared its memory."""

    def __init__(self, tracer: "Tracer", x: Array) -> None:
        self.data = np.array(tracer.read(x), order="C")
        self._tracer, self._value, self._origin = tracer, tracer.view(x).value, user_line()
        self._bytes, self._start = self.data.tobytes(), len(tracer.nodes)

    def check(self) -> None:
        """Raise if the array would have shown a write to the copy."""
        later = (view.value for node in self._tracer.nodes[self._start :] for view in node.views)
        is_changed = self.data.tobytes() != self._bytes
        if is_changed and (self._value in later or self._tracer._alive(self._value)):
            raise TraceError(
                f"NumPy writes to a traced array that it gets at {self._origin.quoted()}; write "
                "with xtensor, or finish the NumPy array first and convert it with xt.asarray"
            )


def _settled(value: Any) -> Any:
    """An option of a user's op as it is now, and will be for every replay."""
    if isinstance(value, LateFloat):
        return float(value)  # type: ignore[arg-type]
    return value.copy() if isinstance(value, np.ndarray) else value


def _made_by(nodes: list[Node]) -> Iterator[Value]:
    for node in nodes:
        yield from _made_by(node.params["body"].nodes) if node.primitive is CALL else node.results


class Tracer(Interceptor):
    """Builds the nodes of a graph. Real arrays that it meets become further inputs."""

    later_derivatives, wants_each_op = 0, True
    is_replayed = True  # its graph may run after the real arrays that it reads have changed

    def __init__(self, later_derivatives: int = 0) -> None:
        super().__init__()
        self.later_derivatives = later_derivatives
        # Those around the trace do not see it, but decide which arrays are the same input.
        self.recorders = open_recorders()
        self._sources: dict[object, Storage] = {}
        self.nodes: list[Node] = []
        self.captured: dict[Storage, tuple[Value, TracedStorage]] = {}
        # By an argument's `region`: what stands for it, and the bytes before it in its storage.
        self.regions: dict[object, tuple[TracedStorage, int]] = {}
        self.actions: list[Callable[[], Any]] = []
        # The inputs that are numbers on the host: of the floats (0), or of the n-th action.
        self.numbers: dict[tuple[int, int, DType, Device], Value] = {}
        self.first_values: dict[Value, Value] = {}  # for the result of a write, its storage's first
        self.storages: dict[Value, weakref.ref[TracedStorage]] = {}  # by their first values
        self.obstacle: tuple[str, Origin] | None = None
        self.has_computed = False  # its nodes have been run one by one, and its arrays are real
        self._constant_nodes: dict[Value, Node] = {}
        self._constants: dict[Value, Array] = {}
        self._watches: list[_Unchanged | _Lent] = []

    def finish(self) -> None:
        """End the trace, with an error if NumPy has changed memory that it reads."""
        watches, self._watches = self._watches, []
        for watch in watches:
            watch.check()

    @property
    def tracer(self) -> "Tracer | None":
        return None if self.has_computed else self

    def rule_out_replay(self, cause: str) -> None:
        self.obstacle = self.obstacle or (cause, user_line())

    def on_each_call(self, action: Callable[[], Any]) -> int:
        self.actions.append(action)
        return len(self.actions)

    def number(self, source: int, position: int, dtype: DType, device: Device) -> Array:
        key = source, position, dtype, device
        value = self.numbers.setdefault(key, Value((), dtype, device))
        known = self.storages[value]() if value in self.storages else None
        return self.array(value) if known is None else Array(known, dtype, (), ())

    def array(self, value: Value) -> Array:
        """A new traced array with the contents `value`."""
        return value.over(TracedStorage(self, value))

    def source_of(self, storage: Storage) -> Storage:
        """The one storage that stands for all with the memory and the gradient of `storage`."""
        key = identity(storage, self.recorders)
        is_plain = key is storage.root and identity(storage.root, self.recorders) is key
        return storage.root if is_plain else self._sources.setdefault(key, storage)

    def locate(self, x: Array) -> tuple[TracedStorage, int]:
        """The traced storage that holds the contents of `x`, and the bytes of its own before it."""
        if x._storage.region in self.regions:
            return self.regions[x._storage.region]
        root = x._storage.root
        if not isinstance(root, TracedStorage):
            return self.capture(self.source_of(x._storage), root.size), 0
        if getattr(root, "tracer", None) is not self:
            raise TraceError(_ESCAPED)
        return root, 0

    def capture(self, source: Storage, size: int) -> TracedStorage:
        """What stands for `size` elements of memory from outside the trace."""
        if source not in self.captured:
            value, root = Value((size,), source.dtype, source.device), source.root
            self.captured[source] = value, TracedStorage(self, value)
            if root.is_shared and root.device.kind == "cpu":
                self._watches.append(_Unchanged(self, root))
        return self.captured[source][1]

    def view(self, x: Array) -> View:
        """`x` with its present contents, as an operand."""
        storage, start = self.locate(x)
        skipped, rest = divmod(start, x._dtype.itemsize)
        if rest:
            raise TraceError(
                f"an argument that starts amid an element of {x._dtype} is seen as such at "
                f"{user_line().quoted()}; take the view of a copy"
            )
        return View(storage.value, x._dtype, x._shape, x._strides, x._offset - skipped)

    def alone(self, work: Callable[..., R], *args: Any) -> R:
        """Trace `work(*args)`, whatever transforms and interceptors this thread is inside."""
        context, self.outer, self.recorders = copy_context(), None, []
        context.run(interceptor.set, self)
        context.run(differentiating.set, ())
        return context.run(work, *args)

    def _alive(self, value: Value) -> TracedStorage | None:
        """The storage whose present contents are `value`, if there is one."""
        reference = self.storages.get(self.first_values.get(value, value))
        storage = reference and reference()
        return storage if storage and storage.value is value else None

    def enclose(
        self,
        start: int,
        caller: Callable[[Dataflow], Callable[..., Sequence[Array]]],
        operands: Sequence[View] = (),
        also: Sequence[Value] = (),
        is_linear: bool = True,
    ) -> None:
        """Make one `CALL` of the nodes from `start` on. `caller(body)` gives its `call`.

        That gets an interpreter, `operands` and the body's inputs, and gives what can still be read
        of the body's values. These are its first outputs, and those `also` asked for follow.
        """
        nodes = self.nodes[start:]
        if results := [value for node in nodes for value in node.results if self._alive(value)]:
            body = Dataflow.of(nodes, [*results, *also])
            views = (*operands, *(value.whole() for value in body.inputs))
            params = {
                "body": body,
                "call": caller(body),
                "is_linear": is_linear and are_linear(nodes),
            }
            self.nodes[start:] = [Node(CALL, views, params, tuple(results), user_line())]

    def subgraph(
        self, function: Callable[..., Sequence[Array | None]], inputs: list[Value]
    ) -> tuple[Dataflow, tuple[bool, ...]]:
        """A graph of its own for a function of arrays, and which of its results are not None.

        Those are whole new arrays. Its inputs are what it reads of `inputs` and of this graph.
        """
        start = len(self.nodes)
        try:
            results = function(*map(self.array, inputs))
            outputs = [self.view(x).value for x in results if x is not None]
        finally:
            nodes, self.nodes[start:] = self.nodes[start:], []
            made = {*inputs, *_made_by(nodes)}
            for value in made & self.storages.keys():
                if (storage := self.storages.pop(value)()) is not None:
                    del storage.tracer  # whoever has kept it gets an error
        if not made.issuperset(self.first_values.get(value, value) for value in made):
            raise TraceError(f"a backward rule writes to an outer array at {user_line().quoted()}")
        graph = Dataflow.of(needed_for(nodes, outputs + raising(nodes)), outputs)
        return graph, tuple(x is not None for x in results)

    def add(self, node: Node) -> None:
        """Append a node."""
        self.nodes.append(node)
        is_ours = REGISTRY.get(node.primitive.name) is node.primitive
        if is_ours and all(view.value in self._constant_nodes for view in node.views):
            self._constant_nodes.update(dict.fromkeys(node.results, node))

    def run(
        self,
        primitive: Primitive,
        device: Device,
        operands: tuple[Any, ...],
        params: dict[str, Any],
    ) -> Any:
        origin = user_line()
        if primitive in (WRITE, PUT):
            return self._write(primitive, operands, params, origin)
        if isinstance(primitive, Nested):
            results = tuple(value.like() for value in primitive.outputs)
            self.add(Node(primitive, tuple(map(self.view, operands)), params, results, origin))
            return tuple(map(self.array, results))
        if primitive is NONZERO:
            if not self.knows(operands[0]):
                raise shape_depends_on_values(origin)
            return self.run(UPLOAD, device, (), {"data": np.flatnonzero(self.read(operands[0]))})
        if primitive is UPLOAD:
            params = {"data": np.array(params["data"], order="C")}
        elif REGISTRY.get(primitive.name) is not primitive:
            params = trees.map_leaves(_settled, params)
        assert primitive.infer is not None
        specs = primitive.infer(*operands, **params)
        several = specs if isinstance(specs, list) else [specs]
        results = tuple(Value(shape, dtype, device) for shape, dtype in several)
        if isinstance(primitive, Elementwise):
            kinds = primitive.operand_dtypes(operands, params["dtype"])
            inputs = tuple(map(self._operand, operands, kinds))
        else:
            inputs = tuple(map(self.view, operands))
        self.add(Node(primitive, inputs, params, results, origin))
        arrays = tuple(map(self.array, results))
        return arrays if isinstance(specs, list) else arrays[0]

    def _operand(self, x: Any, dtype: Any) -> View | Scalar:
        return self.view(x) if isinstance(x, Array) else Scalar(x, dtype)

    def _write(
        self,
        primitive: Primitive,
        operands: tuple[Any, ...],
        params: dict[str, Any],
        origin: Origin,
    ) -> None:
        storage, target = self.locate(operands[0])[0], self.view(operands[0])
        sources = tuple(self._operand(x, target.dtype) for x in operands[1:])
        if primitive is WRITE and target.is_whole():
            storage.value = Value(target.shape, target.dtype, storage.device)
            self.add(elementwise_node(CAST, sources, storage.value, origin))
        else:
            storage.value = target.value.like()
            self.add(Node(primitive, (target, *sources), params, (storage.value,), origin))
        self.first_values[storage.value] = self.first_values.get(target.value, target.value)

    def lend(self, x: Array) -> NDArray[Any]:
        self._watches.append(lent := _Lent(self, x))
        return lent.data

    def knows(self, x: Array) -> bool:
        return self.view(x).value in self._constant_nodes

    def read(self, x: Array) -> NDArray[Any]:
        """The values of an array that was made from Python data alone."""
        view = self.view(x)
        if view.value not in self._constant_nodes:
            raise TraceError(
                f"the value of a traced array is needed at {user_line().quoted()}, but is not "
                "known until the function runs; choose with xt.where or xt.cond, loop with "
                "xt.while_loop, slice with x[i + xt.arange(n)], pass a Python number as an "
                "argument, or return the array and look at it outside"
            )
        needed, pending = set(), [view.value]
        while pending:
            value = pending.pop()
            if value not in needed and value not in self._constants:
                needed.add(value)
                pending += [each.value for each in self._constant_nodes[value].views]
        for value, node in self._constant_nodes.items():
            if value in needed and value not in self._constants:
                evaluate(node, self._constants)
        return host.view(view.over(self._constants[view.value]))
