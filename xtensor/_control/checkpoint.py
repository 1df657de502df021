"""`xt.checkpoint`: the backward pass computes a function's saved values again.

The function runs as ever, and the tapes record it as ever. Meanwhile its ops are noted in a graph,
and afterwards each value that a tape has saved gives up its memory for a place in that graph.
"""

import functools
import threading
import weakref
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

import numpy as np

from xtensor._core import dispatch, elementwise, layers, views
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.elementwise_ops import AFTER
from xtensor._core.origin import Origin
from xtensor._core.primitives import PUT, UPLOAD, WRITE, Primitive
from xtensor._core.storage import Storage
from xtensor._graph.dataflow import Dataflow, Node, Scalar, Value, View, needed_for
from xtensor._graph.identity import open_recorders
from xtensor._graph.inner import value_like
from xtensor._graph.interpreter import Interpreter, interpret
from xtensor._graph.tracer import Tracer
from xtensor.autograd._cotangents import Cotangents
from xtensor.autograd._saved import Saved, restore, save
from xtensor.autograd._tape import Tape

Function = Callable[..., Any]
_NOWHERE = Origin("", 0)


class _Input(Saved):
    """An array from outside, as the function has read it."""

    __slots__ = ()

    def detach(self) -> bool:
        with dispatch.intercepting(dispatch.current_tracer()):  # its copy is no part of a graph
            return super().detach()


class _Witness(dispatch.Interceptor):
    """Lets each op run, and notes it. What it reads from outside is a constant of the graph.

    Writes to the outside are left out, so they happen once.
    """

    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[Node] = []
        self.values = weakref.WeakKeyDictionary[Storage, Value]()
        self.has_missed_a_write, self._thread = False, threading.get_ident()

    def detach(self) -> bool:
        """Its storages call this before a write. It does not see those of other threads."""
        self.has_missed_a_write |= threading.get_ident() != self._thread
        return self.has_missed_a_write

    def view(self, x: Array) -> View | None:
        """`x` in the graph, unless its values came from elsewhere."""
        root = x._storage.root
        value = None if root.is_shared else self.values.get(root)
        return None if value is None else View(value, x._dtype, x._shape, x._strides, x._offset)

    def _operand(self, x: Any) -> View | Scalar:
        if not isinstance(x, Array):
            return Scalar(x, None)  # type: ignore[arg-type]
        return self.view(x) or Scalar(save(x._over(x._storage.alias()), _Input), x._dtype)

    def run(
        self,
        primitive: Primitive,
        device: Device,
        operands: tuple[Any, ...],
        params: dict[str, Any],
    ) -> Any:
        is_write = primitive is WRITE or primitive is PUT
        if is_write and self.view(operands[0]) is None:
            operands[0]._storage.root.detach_dependents()  # the copy for a tape has just read it
            return super().run(primitive, device, operands, params)
        inputs = tuple(map(self._operand, operands))
        result = super().run(primitive, device, operands, params)
        if is_write:
            root = operands[0]._storage.root
            made = {root: self.values[root].like()}
        else:
            arrays = (result,) if isinstance(result, Array) else result
            made = {x._storage: value_like(x) for x in arrays}
            for storage in made:
                storage.add_dependent(self)
        if primitive is UPLOAD:
            params = {"data": np.array(params["data"], order="C")}
        self.values.update(made)
        self.nodes.append(Node(primitive, inputs, params, tuple(made.values()), _NOWHERE))
        return result


class _Recomputation:
    """Has the forgotten values of one call, for as long as a backward pass is within it."""

    def __init__(self) -> None:
        self._tracer = dispatch.current_tracer()
        self._nodes: list[Node] = []
        self._memory: dict[Value, weakref.ref[Storage]] = {}
        self._arrays: dict[Value, Array] | None = None
        self._token: Array | None = None

    def take_over(self, witness: _Witness) -> None:
        """Have the saved values that `witness` saw made give up their memory."""
        for root in list(witness.values):
            for saved in [reference() for reference in root.dependents or ()]:
                x = saved.array if isinstance(saved, Saved) else None
                if isinstance(saved, Saved) and x is not None and (view := witness.view(x)):
                    self._memory[view.value] = weakref.ref(root)
                    saved.forget(functools.partial(self._recall, view, x._storage.slots))
        self._nodes = needed_for(witness.nodes, self._memory)

    def enter(self, cotangents: Cotangents) -> None:
        """The backward pass has come to the end of the call."""
        latest = cotangents.latest()
        if latest is not None and dispatch.current_tracer() and dispatch.is_current(self._tracer):
            first = latest._view((), ())
            self._token = first != first

    def leave(self, cotangents: Cotangents) -> None:
        """It has come to the start."""
        self._arrays = self._token = None

    def _recall(self, view: View, slots: dict[Any, Any] | None) -> Array:
        """The saved array, which outer tapes take for the one that they followed."""
        arrays = self._arrays or {}
        root = self._memory[view.value]()
        if root is None and view.value not in arrays:
            hook = dispatch.interceptor.get()
            if not dispatch.is_current(self._tracer):  # only the pullback is being traced
                hook = self._tracer and self._tracer.tracer
            with dispatch.intercepting(hook):
                arrays = self._arrays = self._compute()
        storage = (root or arrays[view.value]._storage).alias()
        storage.slots = slots
        return Array(storage, view.dtype, view.shape, view.strides, view.offset)

    def _compute(self) -> dict[Value, Array]:
        lost = [value for value, memory in self._memory.items() if memory() is None]
        nodes, late = [], set[Value]()
        for node in needed_for(self._nodes, lost):
            operands = [x if isinstance(x, View) else _restored(x) for x in node.operands]
            given = [
                n for n, x in enumerate(operands) if isinstance(getattr(x, "number", 0), Array)
            ]
            if any(view.value in late for view in node.views):
                late.update(node.results)
            elif given and dispatch.current_tracer():
                smallest = min(given, key=lambda n: operands[n][0].size)
                operands[smallest] = self._later(operands[smallest][0])
                late.update(node.results)
            nodes.append(node._replace(operands=tuple(operands)))
        return dict(zip(lost, interpret(Dataflow([], nodes, lost, {}), []), strict=True))

    def _later(self, x: Any) -> Scalar:
        """`x` such that a compiler cannot tell that it has seen it, or have it any sooner."""
        token = self._token
        if token is None or token.device is not x.device:
            token = elementwise.fill((), 0, x._dtype, x.device)
        operands = views.distinct(x), elementwise.cast(token, x._dtype)
        params = {"shape": operands[0]._shape, "dtype": x._dtype}
        return Scalar(
            views.broadcast(dispatch.run(AFTER, x.device, operands, params), x._shape), x._dtype
        )


def _restored(x: Scalar) -> Scalar:
    return Scalar(restore(x.number), x.dtype) if isinstance(x.number, Saved) else x


def _run(f: Function, *args: Any, **options: Any) -> Any:
    tracer = dispatch.current_tracer()
    if isinstance(tracer, Tracer) and tracer.later_derivatives:
        start = len(tracer.nodes)
        result = f(*args, **options)
        tracer.enclose(start, lambda body: functools.partial(_call, body))
        return result
    tapes = [each for each in open_recorders() if isinstance(each, Tape)]
    if not tapes:
        return f(*args, **options)
    witness, recomputation = _Witness(), _Recomputation()
    for tape in tapes:
        tape.add("checkpoint", recomputation.leave)
    context = copy_context()  # so that no Ctrl-C can leave the witness switched on
    context.run(dispatch.interceptor.set, witness)
    result = context.run(f, *args, **options)
    if not witness.has_missed_a_write:
        recomputation.take_over(witness)
    for tape in tapes:
        tape.add("checkpoint", recomputation.enter)
    return result


def _call(body: Dataflow, run: Interpreter, *inputs: Array) -> Any:
    return _run(run, body, inputs)


def checkpoint(f: Function) -> Function:
    """A function that does what `f` does, but keeps only its inputs for the backward pass.

    That pass computes the rest again, with the same random numbers. `f`'s Python runs once, and so
    do its writes to other arrays, such as running statistics. For a Module it gives a Module.
    """
    if not callable(f):
        raise TypeError(f"checkpoint takes a function or a Module, not {type(f).__name__}")
    if layers.is_layer(f):
        return layers.transformed(f, checkpoint)  # type: ignore[no-any-return]

    @functools.wraps(f, updated=())
    def checkpointed(*args: Any, **options: Any) -> Any:
        return _run(functools.partial(f, *args, **options))

    return checkpointed
