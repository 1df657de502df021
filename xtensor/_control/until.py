"""The primitive of a loop that runs for as long as its state says."""

import functools
import itertools
from collections.abc import Callable, Hashable, Sequence
from contextvars import copy_context
from typing import Any, NamedTuple, Self

from xtensor._backends.commands import is_any
from xtensor._compile.stepping import Run
from xtensor._control.body import Body
from xtensor._control.scan import Loop, Scan
from xtensor._core import dispatch, dtypes, elementwise
from xtensor._core.array import Array
from xtensor._core.backend import Backend
from xtensor._core.composite import partly
from xtensor._core.device import Device
from xtensor._core.elementwise_ops import CAST
from xtensor._graph.batch_rules import with_rows
from xtensor._graph.batching import batch
from xtensor._graph.dataflow import Value
from xtensor._graph.inner import graph_of, value_like
from xtensor._graph.interpreter import interpret
from xtensor._graph.nested import Flags
from xtensor.autograd._graphs import (
    Differentiable,
    Optional,
    Recorded,
    are_floating,
    are_given,
    depth_through,
    scattered,
    with_tangents,
)
from xtensor.autograd._transforms import vjp

_BLIND_STEPS = 16  # in one go, on a device that the host would have to wait for
_MOST_UNREAD = 16  # runs between two looks at the condition


def _harmless(body: Body, later: int) -> Body:
    """A body that changes nothing once its loop has ended. One with rows does so for each."""
    if body.graph.inputs[0].shape:
        return body

    def step(*inputs: Array) -> Sequence[Array]:
        return Scan(body, Run(1, is_guarded=True))([*inputs, inputs[0]])

    return body.once(
        ("harmless", later), lambda: Body(graph_of(step, body.graph.inputs, later), body.carried)
    )


class Count(NamedTuple):
    """The trips that a loop has made."""

    trips: int
    is_exact: bool = True  # otherwise some rows have made fewer
    is_compiled: bool = False  # a program asks


class While(Loop):
    """It goes on while the first part of its state is true anywhere."""

    def __init__(self, body: Body) -> None:
        super().__init__("while_loop", body, body.graph.inputs[: body.carried])

    def over(self, body: Body) -> Self:
        return type(self)(body)

    @property
    def signature(self) -> Hashable:
        return self.body

    def compute(self, inputs: tuple[Array, ...]) -> Sequence[Array]:
        hook, carried = dispatch.interceptor.get(), self.body.carried
        if hook is None or hook.tracer or not hook.wants_each_op:
            return super().compute(inputs)
        state = inputs[:carried]
        while dispatch.read(state[0]).any():
            state = tuple(interpret(self.body.graph, state + inputs[carried:]))
        return list(map(elementwise.copy, state))

    def execute(self, backend: Backend, operands: tuple[Any, ...], params: dict[str, Any]) -> Any:
        body, stepper = self.body, self.body.stepper
        state = [
            x.device._backend.map(CAST, (x,), x._shape, x._dtype) for x in operands[: body.carried]
        ]
        scan = Scan(body, Run(stepper.patience(True), stops=True))
        idle = stepper.target.idle_work if stepper.target.is_queued else 0
        if not stepper.kernel(True) and body.is_lighter_than(idle):
            scan = Scan(_harmless(body, 0), Run(_BLIND_STEPS))
        arrays = [*state, *operands[body.carried :]]
        callee, storages = scan.alone(arrays, in_place=True), [x._storage for x in arrays]
        starts, runs = [x._offset * x._dtype.itemsize for x in arrays], 0
        while is_any(state[0]):
            for _ in range(1 if scan.run.stops else min(1 + runs // _MOST_UNREAD, _MOST_UNREAD)):
                callee.run(storages, starts)
                runs += 1
        return state

    def forward(self, inputs: tuple[Array, ...], wanted: Flags, later: int) -> Recorded:
        """It only counts the trips. The pullback then runs that many as a scan."""
        body, carried, go = self.body, self.body.carried, inputs[0]

        def counting(*arrays: Array) -> list[Array]:
            state = interpret(body.graph, [*arrays[:carried], *arrays[carried + 1 :]])
            return [*state, arrays[carried] + arrays[0]]

        zeros = elementwise.fill(go._shape, 0, dtypes.int64, go.device)
        values = [*body.graph.inputs[:carried], value_like(zeros), *body.graph.inputs[carried:]]
        counter = body.once(
            ("counting", later), lambda: Body(graph_of(counting, values, later), carried + 1)
        )
        *outputs, trips = While(counter)([*inputs[:carried], zeros, *inputs[carried:]])
        depends = body.reached(wanted, by_derivative=True)[1]

        def repeated(count: Count, *arrays: Array) -> list[Array]:
            step = body if count.is_exact else _harmless(body, later + 1)
            scan = Scan(step, Run(count.trips, is_compiled=count.is_compiled))
            return list(itertools.compress(scan(arrays), depends))

        again = Counted(repeated, list(itertools.compress(self.outputs, depends)), self.raises)

        def pullback(kept: Sequence[Array], gs: Optional, wanted: Flags) -> Optional:
            return again.pull(kept, gs, (False, *wanted))[1:]

        return Recorded(outputs, depends, (trips, *inputs), pullback)

    def batched(self, size: int, operands: list[Array], mapped: Flags) -> tuple[list[Array], Flags]:
        body = self.body
        if body.reached(mapped)[0][0]:  # the rows end at different times
            body = _harmless(body, depth_through(*operands))
            state = zip(operands[: body.carried], mapped, strict=False)
            operands = [*(with_rows(*pair, size) for pair in state), *operands[body.carried :]]
            mapped = (True,) * body.carried + mapped[body.carried :]
        return self._batched(body, size, operands, mapped)


class Counted(Differentiable):
    """`function(count, *arrays)`, whose ops depend on the largest element of the first operand.

    In a program it runs on the host, which can then find memory for that many steps.
    """

    def __init__(
        self, function: Callable[..., Sequence[Array]], outputs: list[Value], raises: bool
    ) -> None:
        super().__init__("while_loop gradient", outputs)
        self._function, self.raises = function, raises

    def __call__(self, operands: Sequence[Array]) -> Sequence[Array]:
        if dispatch.current_tracer():
            return super().__call__(operands)
        return self._now(operands, is_compiled=False)

    def _now(self, operands: Sequence[Array], *, is_compiled: bool) -> list[Array]:
        count = Count(int(dispatch.read(operands[0]).max(initial=0)), is_compiled=is_compiled)
        return list(map(elementwise.copy, self._function(count, *operands[1:])))

    def on(self, device: Device) -> Self:
        raise ValueError(
            f"a graph with the gradient of a while_loop cannot move to {device}; trace it there"
        )

    def execute(self, backend: Backend, operands: tuple[Any, ...], params: dict[str, Any]) -> Any:
        own = [x.device._backend.map(CAST, (x,), x._shape, x._dtype) for x in operands]
        context = copy_context()
        context.run(dispatch.interceptor.set, None)
        return context.run(self._now, own, is_compiled=True)

    def forward(self, inputs: tuple[Array, ...], wanted: Flags, later: int) -> Recorded:
        return Recorded(self(inputs), are_floating(self.outputs), inputs, self.pull)

    def pull(self, inputs: Sequence[Array], gs: Optional, wanted: Flags) -> Optional:
        """The pullback, in the form that `CALL` takes."""
        function, floating, seeded = self._function, are_floating(self.outputs), are_given(gs)
        wanted = _both(wanted, are_floating(list(map(value_like, inputs))))
        flags = wanted[1:]

        def gradients(count: Count, *arrays: Array) -> Sequence[Array]:
            def outputs(*given: Array) -> tuple[Array, ...]:
                found = itertools.compress(function(count, *given), floating)
                return tuple(itertools.compress(found, seeded))

            given, seeds = arrays[: len(flags)], arrays[len(flags) :]
            _, pullback = vjp(partly(outputs, given, flags), *itertools.compress(given, flags))
            return list(pullback(seeds))

        outputs = list(map(value_like, itertools.compress(inputs, wanted)))
        back = Counted(gradients, outputs, self.raises)
        return scattered(back([*inputs, *(g for g in gs if g is not None)]), wanted)

    def push(self, inputs: Sequence[Array], tangents: Optional) -> Optional:
        function, wanted, known = self._function, are_given(tangents[1:]), len(self.outputs)

        def pushed(count: Count, *arrays: Array) -> Sequence[Array]:
            return with_tangents(functools.partial(function, count), wanted, *arrays)[known:]

        outputs = list(itertools.compress(self.outputs, are_floating(self.outputs)))
        return Counted(pushed, outputs, self.raises)(
            [*inputs, *(t for t in tangents if t is not None)]
        )

    def batched(self, size: int, operands: list[Array], mapped: Flags) -> tuple[list[Array], Flags]:
        function, flags = self._function, mapped[1:]
        rows = [value_like(*pair) for pair in zip(operands, mapped, strict=True)]

        def for_all(count: Count, *arrays: Array) -> Sequence[Array]:
            count = count._replace(is_exact=count.is_exact and not mapped[0])
            graph = graph_of(functools.partial(function, count), rows[1:], depth_through(*arrays))
            return [
                with_rows(*pair, size)
                for pair in zip(*batch(graph, size, arrays, flags), strict=True)
            ]

        outputs = [Value((size, *y.shape), y.dtype, y.device) for y in self.outputs]
        return list(Counted(for_all, outputs, self.raises)(operands)), (True,) * len(outputs)


def _both(first: Flags, second: Flags) -> Flags:
    return tuple(a and b for a, b in zip(first, second, strict=True))
