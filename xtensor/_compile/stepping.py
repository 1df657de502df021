"""Runs the body of a loop many times: as one kernel if it can be, else as a program for a step."""

import functools
import math
from typing import NamedTuple

from xtensor._backends.commands import CommandList, Track, is_any, placeholder
from xtensor._backends.kernels.loops import LoopKernel
from xtensor._backends.kernels.runtime import Launch
from xtensor._backends.kernels.schedule import Limits
from xtensor._backends.kernels.specialization import EARLY_PROGRAMS, Specializer
from xtensor._backends.target import target_of
from xtensor._compile.callee import Callee
from xtensor._compile.passes.dead_code import remove_dead_code
from xtensor._compile.passes.flattening import flatten
from xtensor._compile.passes.nesting import scalarize
from xtensor._compile.passes.products import spell_out_products
from xtensor._compile.passes.separation import separate_results
from xtensor._compile.program import Program, alignments, simplified
from xtensor._core import dtypes
from xtensor._core.array import Array
from xtensor._core.precision import tf32_is_allowed
from xtensor._graph.dataflow import Dataflow
from xtensor._graph.masking import changes_between, work_of
from xtensor._graph.nested import Repetition
from xtensor.autograd._graphs import Memo

# A loop comes back to Python, which notices Ctrl-C, after about this many operations on numbers.
_RUN = 1 << 26
_FEW_PRODUCTS = 1 << 13  # are quicker in a fused kernel than in a library's call
_FEW_TRIPS = 64  # a launch with time for no more gains nothing from having inner loops


class Run(NamedTuple):
    """How a loop is run."""

    length: int
    reverse: bool = False
    is_guarded: bool = False  # a last operand says whether it runs at all. If not, it stacks zeros
    stops: bool = False  # steps may be left out once the first part of the state is false all over
    is_compiled: bool = False  # also if it is short, and called eagerly


class Stepper:
    """A body takes the state, a row of each scanned array, and constants. It gives the next state,
    and a row of each stacked result."""

    def __init__(self, graph: Dataflow, carried: int, scanned: int) -> None:
        graph = spell_out_products(
            flatten(graph), lambda rows, k, n: k * n <= 64 or rows * k * n <= _FEW_PRODUCTS
        )
        self._graph, self._carried, self._scanned = simplified(graph), carried, scanned
        self.repetition = Repetition(self._graph, carried, scanned)
        self._is_on_one_device = len({value.device for value in graph.values}) == 1
        self.target, self._memo = target_of(graph.outputs[0].device), Memo()

    def kernel(self, stops: bool) -> LoopKernel | None:
        """The whole loop, if one kernel can do it."""

        def make() -> LoopKernel | None:
            if (limits := self.target.limits) is None or not self._is_on_one_device:
                return None
            found = scalarize(self._graph, self._carried, self._scanned, stops=stops)
            if found and found.has("end") and _trips(found, limits) < _FEW_TRIPS:
                return None
            if found and found.has("while"):
                pointers = (*found.pointers, dtypes.bool)
                found = found._replace(pointers=pointers, fuel=_trips(found, limits))
            return found if found and found.suits(limits) else None

        return self._memo.once(stops, make)

    def patience(self, stops: bool) -> int:
        """How many steps to run at a time."""
        kernel, limits = self.kernel(stops), self.target.limits
        if kernel is None or limits is None:
            return max(_RUN // (work_of(self._graph) + 1000), 1)
        return _trips(kernel, limits)

    def launches(self, length: int) -> int:
        """At most how many a loop of `length` steps makes."""
        if self.kernel(False):
            return math.ceil(length / self.patience(False)) * (self._carried + 1)
        return length * self._program(()).commands.launches

    def record(
        self, commands: CommandList, run: Run, operands: list[Array], results: list[Array]
    ) -> bool:
        """As `Nested.record`."""
        count = len(self._graph.inputs)
        arrays = [*results[: self._carried], *operands[self._carried : count]]
        arrays += results[self._carried :]
        if kernel := self.kernel(run.stops):
            loop, launches = self._in_one_kernel(commands, kernel, run, arrays), 1
            is_recorded = not kernel.fuel
        else:
            program = self._program(self._misaligned(arrays))
            loop = self._by_program(program, run, arrays)
            commands.faults |= program.commands.faults
            launches = run.length * program.commands.launches
            is_recorded = program.is_recorded and self._is_on_one_device and not run.stops
        if run.is_guarded:
            stacks = slice(count, count + len(results) - self._carried)
            loop = functools.partial(_if_true, loop, stacks)
            arrays.append(operands[-1])
        commands.add(loop, *arrays, launches=launches)
        return is_recorded and not run.is_guarded

    def _in_one_kernel(
        self, commands: CommandList, kernel: LoopKernel, run: Run, arrays: list[Array]
    ) -> Launch:
        """The launch, whose further arrays are added to `arrays`."""
        launch, most = self.target.loop_launch(commands, kernel), self.patience(run.stops)
        first, read = len(arrays), {step.access.pointer for step in kernel.steps if step.access}
        shared = [number for number in range(self._carried) if first + number in read]
        for number, x in enumerate(arrays[: self._carried]):
            is_used = kernel.fuel or number in shared
            arrays.append(placeholder(x._shape if is_used else (), x._dtype, x.device))
        if kernel.fuel:
            arrays.append(placeholder((), dtypes.bool, arrays[0].device))
            return functools.partial(self._on_trial, launch, run, most)

        def loop(*arrays: Array) -> None:
            for done in range(0, run.length, most):
                for number in shared:
                    _copy(arrays[first + number], arrays[number])
                start, step = (run.length - 1 - done, -1) if run.reverse else (done, 1)
                launch(start, min(most, run.length - done), step, *arrays)

        return loop

    def _on_trial(self, launch: Launch, run: Run, most: int, *arrays: Array) -> None:
        """Run a kernel that gives up if its inner while loops take long, so that Ctrl-C gets in.

        It then starts again with fewer steps. One that is too long by itself takes a program.
        """
        state, copies, gave_up = (
            arrays[: self._carried],
            arrays[-1 - self._carried : -1],
            arrays[-1],
        )
        done, size, failures = 0, most // _FEW_TRIPS, 0
        while done < run.length and (not run.stops or is_any(state[0])):
            count = min(size, run.length - done)
            start, step = (run.length - 1 - done, -1) if run.reverse else (done, 1)
            for pair in zip(copies, state, strict=True):
                _copy(*pair)
            _copy(gave_up, 0)
            launch(start, count, step, *arrays)
            if not is_any(gave_up):
                done, size, failures = done + count, min(2 * size, most), 0
                continue
            for pair in zip(state, copies, strict=True):
                _copy(*pair)
            failures += count == 1
            for number in range(min(failures**2, run.length - done)):  # the next may be long too
                if not run.stops or is_any(state[0]):
                    self._one_step(start + number * step, arrays)
                done += 1
            size = max(count // 8, 1)

    def _one_step(self, row: int, arrays: tuple[Array, ...]) -> None:
        graph, carried, count = self._graph, self._carried, len(self._graph.inputs)
        own = [x._view(x._shape, x._strides) for x in arrays]
        for number in (
            *range(carried, carried + self._scanned),
            *range(count, count + len(graph.outputs) - carried),
        ):
            own[number] = own[number][row, ...]
        callee = self._memo.once(("step", tf32_is_allowed()), lambda: Callee(graph, "loop"))
        results = callee.execute(own[0].device._backend, tuple(own[:count]), {})
        for target, y in zip(own[:carried] + own[count:], results, strict=False):
            _copy(target, y)

    @functools.cached_property
    def _alternating(self) -> list[int]:
        """The parts of the state that alternate between two arrays. Others change in place."""
        graph = self._graph
        pairs = dict(zip(graph.inputs[: self._carried], graph.outputs, strict=False))
        changes = changes_between(graph, pairs)
        return [number for number, value in enumerate(pairs) if value not in changes]

    @functools.cached_property
    def _step(self) -> Dataflow:
        """The body as writes: to the state, to its other arrays, and to rows of the results."""
        graph, carried = self._graph, self._carried
        homes = graph.inputs[:carried] + [value.like() for value in graph.outputs[carried:]]
        for number in self._alternating:
            homes[number] = homes[number].like()
        inputs = [*graph.inputs, *homes[carried:], *(homes[n] for n in self._alternating)]
        written = dict(zip(homes, graph.outputs, strict=True))
        return remove_dead_code(separate_results(Dataflow(inputs, graph.nodes, [], written)))

    def _program(self, misaligned: tuple[int, ...]) -> Program:
        return self._memo.once(
            (misaligned, tf32_is_allowed()),
            lambda: Program(self._step, misaligned, Specializer(EARLY_PROGRAMS)),
        )

    def _row_bytes(self) -> list[int]:
        """For each input of a step, how far it moves."""
        inputs, carried = self._step.inputs, self._carried
        stacks = range(len(self._graph.inputs), len(inputs) - len(self._alternating))
        moving = {*range(carried, carried + self._scanned), *stacks}
        return [value.nbytes * (n in moving) for n, value in enumerate(inputs)]

    def _misaligned(self, arrays: list[Array]) -> tuple[int, ...]:
        starts = [x._offset * x._dtype.itemsize for x in arrays]
        starts += [starts[number] for number in self._alternating]
        triples = zip(starts, self._row_bytes(), alignments(self._step), strict=True)
        return tuple(
            n for n, (start, row, step) in enumerate(triples) if start % step or row % step
        )

    def _by_program(self, program: Program, run: Run, arrays: list[Array]) -> Launch:
        """The launch, whose further arrays are added to `arrays`."""
        twins = dict(
            zip(self._alternating, range(len(arrays), len(self._step.inputs)), strict=True)
        )
        arrays += [placeholder(arrays[n]._shape, arrays[n]._dtype, arrays[n].device) for n in twins]
        arrays += [
            placeholder((each.size,), dtypes.uint8, each.device) for each in program.workspaces
        ]
        others = twins | {twin: number for number, twin in twins.items()}
        rows = self._row_bytes() + [0] * len(program.workspaces)
        tracks = [
            Track(
                n, others.get(n, n), *(((run.length - 1) * row, -row) if run.reverse else (0, row))
            )
            for n, row in enumerate(rows)
        ]
        repeat = self.target.repeater(program.commands, tracks, stops=run.stops)
        most = self.patience(run.stops)

        def loop(*arrays: Array) -> None:
            with program.lock:
                for first in range(0, run.length, most):
                    last = min(first + most, run.length)
                    if (done := repeat(arrays, first, last)) < last:
                        break
            for number, twin in twins.items() if done % 2 else ():
                _copy(arrays[number], arrays[twin])

        return loop


def _trips(kernel: LoopKernel, limits: Limits) -> int:
    """How many one launch may make."""
    turns = math.ceil(kernel.lanes / limits.threads)
    # One thread of a GPU is slow. Some drivers count the trips of all of a thread's loops.
    most = _RUN // kernel.work // turns // (16 if limits.is_gpu else 1)
    return max(min(most, (limits.trips or _RUN * 256) // 256), 1)


def _copy(target: Array, source: Array | int) -> None:
    """Between arrays whose memory changes from call to call."""
    if isinstance(source, Array):
        source = source._view(target._shape, target._strides)
    target.device._backend.write(target._view(target._shape, target._strides), source)


def _if_true(loop: Launch, stacks: slice, *arrays: Array) -> None:
    if is_any(arrays[-1]):
        loop(*arrays[:-1])
    else:
        for stack in arrays[stacks]:
            _copy(stack, 0)
