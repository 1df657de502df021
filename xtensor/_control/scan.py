"""The primitive of a loop with a known number of steps. A branch is such a loop, with a guard."""

import functools
import itertools
from collections.abc import Hashable, Sequence
from typing import Any, Self

from xtensor._backends.commands import CommandList
from xtensor._backends.target import target_of
from xtensor._compile.callee import Callee
from xtensor._compile.stepping import Run
from xtensor._control.body import Body
from xtensor._control.passes import Passes
from xtensor._core import dispatch, dtypes, elementwise, views
from xtensor._core.array import Array
from xtensor._core.backend import Backend
from xtensor._core.device import Device
from xtensor._core.origin import user_line
from xtensor._core.precision import tf32_is_allowed
from xtensor._core.primitives import ARGMAX, CONCAT, SUM, TAKE
from xtensor._graph.batch_rules import with_rows
from xtensor._graph.batching import batch
from xtensor._graph.dataflow import Dataflow, Node, Value
from xtensor._graph.inner import graph_of, value_like
from xtensor._graph.interpreter import interpret
from xtensor._graph.masking import is_maskable, masked
from xtensor._graph.nested import Flags, Repetition
from xtensor.autograd._graphs import (
    Differentiable,
    Memo,
    Optional,
    Recorded,
    are_floating,
    are_given,
    depth_through,
    scattered,
)

_UNROLLED_NODES = 64  # a loop of no more in all is inlined
_MOST_LAUNCHES = 1 << 15  # of one program, so that a device's graph of them stays small
_FEW = 16  # numbers, of which each row may as well have its own


class Loop(Differentiable):
    """Its operands are the first state, the scanned arrays and the constants."""

    def __init__(self, name: str, body: Body, outputs: Sequence[Value]) -> None:
        super().__init__(name, outputs)
        self.body, self.raises, self.is_linear = body, body.raises, body.is_linear

    def over(self, body: Body) -> Self:
        """The same loop around another body."""
        raise NotImplementedError

    @property
    def repetition(self) -> Repetition:
        return self.body.stepper.repetition

    def on(self, device: Device) -> Self:
        return self.over(self.body.on(device))

    def prepared(self, operands: Sequence[Array]) -> list[Array]:
        carried = self.body.carried
        state = [x if views.is_whole(x) else x.copy() for x in operands[:carried]]
        return state + super().prepared(operands[carried:])

    def push(self, inputs: Sequence[Array], tangents: Optional) -> Optional:
        body, count, carried = self.body, len(self.body.graph.inputs), self.body.carried
        wanted, _ = body.reached(are_given(tangents[:count]), by_derivative=True)
        given = [
            elementwise.fill(x._shape, 0, x._dtype, x.device) if flag and t is None else t
            for x, t, flag in zip(inputs, tangents, wanted, strict=False)
        ]
        loop = self.over(body.with_tangents(wanted, depth_through(*inputs, *tangents)))
        results = loop([*body.in_turn(inputs[:count], given), *inputs[count:]])
        state = scattered(results[carried:], wanted[:carried])
        stacks = results[len(self.outputs) + sum(wanted[:carried]) :]
        return [*itertools.compress(state, are_floating(self.outputs)), *stacks]

    def trimmed(self, node: Node, needed: set[Value]) -> Node:
        wanted = [value in needed for value in node.results]
        wanted[0] |= self.name == "while_loop" or not any(wanted)
        body, inputs, outputs = self.body.trimmed(tuple(wanted))
        if body is self.body:
            return node
        operands = itertools.compress(node.operands, (*inputs, True))
        results = itertools.compress(node.results, outputs)
        return node._replace(primitive=self.over(body), operands=(*operands,), results=(*results,))

    def _batched(
        self, body: Body, size: int, operands: list[Array], mapped: Flags
    ) -> tuple[list[Array], Flags]:
        """`batched`, by a batched `body`."""
        count, carried = len(body.graph.inputs), body.carried
        # Otherwise the gradient of a few shared numbers is summed over the rows at every step.
        flags = tuple(
            flag
            or (number >= body.changing and x.size <= _FEW and dispatch.derivative_order(x) > 0)
            for number, (x, flag) in enumerate(zip(operands[:count], mapped, strict=False))
        )
        rows, inputs, outputs = body.batched(size, flags, depth_through(*operands))
        arrays = list(operands)
        for number in itertools.compress(range(count), inputs):
            x = with_rows(arrays[number], mapped[number], size)
            arrays[number] = views.move_axis(x, 0, 1) if carried <= number < body.changing else x
        results = list(self.over(rows)(arrays))
        for number in itertools.compress(range(carried, len(results)), outputs[carried:]):
            results[number] = views.contiguous(views.move_axis(results[number], 0, 1))
        return results, outputs


class Scan(Loop):
    """Its results are the last state and the stacked rows. With a guard it has one step."""

    is_recordable = True

    def __init__(self, body: Body, run: Run) -> None:
        outputs = body.graph.outputs
        stacks = [Value((run.length, *y.shape), y.dtype, y.device) for y in outputs[body.carried :]]
        super().__init__(
            "cond" if run.is_guarded else "scan", body, body.graph.inputs[: body.carried] + stacks
        )
        self.run, self.carried, self.graph, self.trips = run, body.carried, body.graph, run.length

    def over(self, body: Body) -> Self:
        return type(self)(body, self.run)

    @property
    def signature(self) -> Hashable:
        return self.body, self.run

    @property
    def repetition(self) -> Repetition:
        length, reverse, is_guarded, *_ = self.run
        return super().repetition._replace(length=length, reverse=reverse, is_guarded=is_guarded)

    @functools.cached_property
    def is_inlined(self) -> bool:  # type: ignore[override]
        if self.run.is_guarded:
            return self.body.is_lighter_than(target_of(self.outputs[0].device).idle_work)
        length = self.run.length
        return not self.run.stops and (
            length < 2 or length * len(self.body.graph.nodes) <= _UNROLLED_NODES
        )

    def compute(self, inputs: tuple[Array, ...]) -> Sequence[Array]:
        if not self.outputs:
            return ()
        hook, run = dispatch.interceptor.get(), self.run
        if dispatch.current_tracer() is None:
            ops = run.length * (len(self.body.flat.nodes) or 1)
            most = 0 if run.is_compiled else target_of(self.outputs[0].device).eager_ops
            is_short = run.is_guarded or ops <= most
            if is_short or (hook and hook.wants_each_op):
                goes = not run.is_guarded or bool(dispatch.read(inputs[-1]))
                return self._by_steps(inputs, run.length * goes)
        return super().compute(inputs)

    def spelled_out(self, operands: Sequence[Array]) -> Sequence[Array]:
        if self.run.is_guarded:
            return self._masked(self.body.flat, operands)
        return self._by_steps(operands, self.run.length)

    def _by_steps(self, operands: Sequence[Array], count: int) -> list[Array]:
        """The results of all the steps, or of none."""
        body, carried = self.body, self.carried
        state, constants = operands[:carried], operands[body.changing : len(body.graph.inputs)]
        steps = []
        for step in reversed(range(count)) if self.run.reverse else range(count):
            rows = [x[step, ...] for x in operands[carried : body.changing]]
            outputs = interpret(body.graph, [*state, *rows, *constants])
            state = outputs[:carried]
            steps.append([y[None] for y in outputs[carried:]])
        if not steps:
            stacks = [
                elementwise.fill(y.shape, 0, y.dtype, y.device) for y in self.outputs[carried:]
            ]
        else:
            columns = zip(*(steps[::-1] if self.run.reverse else steps), strict=True)
            stacks = [dispatch.apply(CONCAT, *rows, axis=0) for rows in columns]
        return [*map(elementwise.copy, state), *stacks]

    def _masked(self, graph: Dataflow, operands: Sequence[Array]) -> list[Array]:
        *inputs, go = operands
        for number in range(self.carried, self.body.changing):
            inputs[number] = inputs[number][0, ...]
        outputs = masked(graph, self.carried, inputs, go.to_device(self.outputs[0].device))
        return outputs[: self.carried] + [y[None] for y in outputs[self.carried :]]

    def forward(self, inputs: tuple[Array, ...], wanted: Flags, later: int) -> Recorded:
        body, count = self.body, len(self.outputs)
        wanted = wanted[: len(body.graph.inputs)]
        passes = body.once(("passes", wanted, later), lambda: Passes(body, wanted, later))
        results = self.over(passes.forward)(inputs)
        kept = (*results[count:], *inputs[body.carried :])
        # A step of an outer loop that reads a few rows of a constant is to cost only those.
        sums = tuple(n >= body.changing and flag for n, flag in enumerate(wanted))
        sums += (False,) * self.run.is_guarded
        pull = functools.partial(self._pull, passes)
        return Recorded(results[:count], passes.depends, kept, pull, sums)

    def _pull(
        self, passes: Passes, kept: Sequence[Array], gs: Optional, wanted: Flags, totals: Optional
    ) -> Optional:
        guard = kept[-1:] if self.run.is_guarded else ()
        given, later = scattered(gs, passes.depends), depth_through(*kept, *gs, *totals)
        body, operands, places = passes.backward(
            kept[: len(kept) - len(guard)], given, totals, later
        )
        results = Scan(body, self.run._replace(reverse=not self.run.reverse))([*operands, *guard])
        found = dict(zip(places, results, strict=True))
        return [found.get(number) for number in range(len(wanted))]

    def batched(self, size: int, operands: list[Array], mapped: Flags) -> tuple[list[Array], Flags]:
        if not (self.run.is_guarded and mapped[-1]):
            return self._batched(self.body, size, operands, mapped)
        later, graph = depth_through(*operands), self.body.graph
        if size and not is_maskable(graph, is_differentiated=later > 0):
            return self._for_some_rows(size, operands, mapped), (True,) * len(self.outputs)
        rows = [value_like(*pair) for pair in zip(operands, mapped, strict=True)]
        return batch(
            graph_of(lambda *a: self._masked(graph, a), rows, later), size, operands, mapped
        )

    def _for_some_rows(self, size: int, operands: list[Array], mapped: Flags) -> list[Array]:
        """A row that is not to run repeats one that is, so it has no error or NaN of its own."""
        *inputs, goes = operands
        counts = elementwise.cast(goes, dtypes.int64)
        donor = dispatch.apply(ARGMAX, counts, axes=(0,), keepdims=True)

        def choose(new: Array, old: Array | bool) -> Array:
            return elementwise.where(views.reshape(goes, (size,) + (1,) * (new.ndim - 1)), new, old)

        safe = [
            choose(x, dispatch.apply(TAKE, elementwise.constant(x), donor, axis=0)) if flag else x
            for x, flag in zip(inputs, mapped, strict=False)
        ]
        safe.append(dispatch.apply(SUM, counts, axes=(0,), keepdims=False) > 0)
        results = zip(*self._batched(self.body, size, safe, (*mapped[:-1], False)), strict=True)
        olds: list[Any] = [*inputs[: self.carried], *[False] * (len(self.outputs) - self.carried)]
        return [
            choose(with_rows(*pair, size), old) for pair, old in zip(results, olds, strict=True)
        ]

    @property
    def _longest(self) -> int:
        """The most steps for one program."""
        length, target = self.run.length, target_of(self.outputs[0].device)
        launches = self.body.stepper.launches(length) if target.has_graphs else 0
        return (
            length
            if launches <= _MOST_LAUNCHES or self.run.stops
            else max(length * _MOST_LAUNCHES // launches, 1)
        )

    def record(self, commands: CommandList, operands: list[Array], results: list[Array]) -> bool:
        if (longest := self._longest) >= self.run.length:
            return self.body.stepper.record(commands, self.run, operands, results)
        arrays = [*results[: self.carried], *operands[self.carried :], *results[self.carried :]]
        commands.add(functools.partial(self._in_parts, longest), *arrays)
        return False

    def _in_parts(self, longest: int, *arrays: Array) -> None:
        body, length, carried = self.body, self.run.length, self.carried
        arrays = tuple(x._view(x._shape, x._strides) for x in arrays)
        state, count = arrays[:carried], len(body.graph.inputs)
        backend, starts = self.outputs[0].device._backend, range(0, length, longest)
        for start in reversed(starts) if self.run.reverse else starts:
            part = slice(start, min(start + longest, length))
            operands = (*state, *(x[part] for x in arrays[carried : body.changing]))
            scan = Scan(body, self.run._replace(length=part.stop - start))
            results = scan.execute(backend, (*operands, *arrays[body.changing : count]), {})
            state = results[:carried]
            for stack, rows in zip(arrays[count:], results[carried:], strict=True):
                backend.write(stack[part], rows)
        for target, last in zip(arrays, state, strict=False):
            backend.write(target, last._view(target._shape, target._strides))

    def alone(self, operands: Sequence[Array], *, in_place: bool = False) -> Callee:
        """The compiled function that is this loop and nothing else."""

        def make() -> Callee:
            inputs, results = list(map(value_like, operands)), [y.like() for y in self.outputs]
            node = Node(self, tuple(x.whole() for x in inputs), {}, tuple(results), user_line())
            written = dict(zip(inputs, results, strict=False)) if in_place else {}
            return Callee(Dataflow(inputs, [node], [] if in_place else results, written), self.name)

        # A program for another length needs no new kernels, so only the latest are kept.
        return self.body.once("programs", lambda: Memo(16)).once(
            (self.run, in_place, tf32_is_allowed()), make
        )

    def execute(self, backend: Backend, operands: tuple[Any, ...], params: dict[str, Any]) -> Any:
        return self.alone(operands).execute(backend, operands, params)
