"""Loops and branches. Their bodies are linked in with the other tensors, up to the file's writer.

The inputs of a "Loop" or an "If" are those of the operator, the outer tensors that it reads, a
"Variable" for each input of its body, and the outputs of its graphs. A "Result" is one of its own.
"""

from __future__ import annotations

from collections.abc import Callable

from xtensor._compile.passes.dead_code import remove_dead_code
from xtensor._compile.passes.flattening import flatten
from xtensor._control.scan import Loop, Scan
from xtensor._core import dtypes
from xtensor._core.dtypes import int64
from xtensor._graph.dataflow import Dataflow, Value
from xtensor.onnx._writing.tensors import (
    Tensor,
    constant,
    expand,
    gather,
    integers,
    reshape,
    sliced,
)

Translate = Callable[[Dataflow, list[Tensor]], list[Tensor]]


def body_of(loop: Loop) -> Dataflow:
    """The graph that goes into the file."""
    return remove_dead_code(flatten(loop.body.graph, for_any_size=True))


def _variable(value: Value) -> Tensor:
    return Tensor("Variable", (), value.dtype._wide, value.shape)


def translate(loop: Loop, operands: list[Tensor], inner: Translate) -> list[Tensor]:
    """The results of a scan, a branch or a while loop."""
    body, carried, changing = body_of(loop), loop.body.carried, loop.body.changing
    state, scanned = operands[:carried], operands[carried:changing]
    constants = operands[changing : len(body.inputs)]
    state = [reshape(x, value.shape) for x, value in zip(state, body.inputs, strict=False)]
    if isinstance(loop, Scan) and loop.run.is_guarded:
        rows = [reshape(x, x.shape[1:]) for x in scanned]
        taken = inner(body, [*state, *rows, *constants])
        skipped = state + [expand(constant(0, y.dtype), y.shape) for y in taken[carried:]]
        outer = [operands[-1], *operands[:-1]]
        whole = Tensor(
            "If", [*outer, *taken, *skipped], int64, (), given=1, outer=len(outer), variables=0
        )
        return _results(whole, loop)
    trip, goes = (
        _variable(Value((), each, body.outputs[0].device)) for each in (int64, dtypes.bool)
    )
    variables = [trip, goes, *map(_variable, body.inputs[:carried])]
    if isinstance(loop, Scan):
        row = integers(loop.run.length - 1) - trip if loop.run.reverse else trip
        outputs = inner(body, [*variables[2:], *(gather(x, row) for x in scanned), *constants])
        start = [integers(loop.run.length), constant(True, dtypes.bool)]
    else:
        outputs = inner(body, [*variables[2:], *constants])
        start, goes = [integers(2**63 - 1), _any(state[0])], _any(outputs[0])
    outer = [*start, *state, *scanned, *constants]
    counts = {"given": 2 + carried, "outer": len(outer), "variables": len(variables)}
    results = _results(
        Tensor("Loop", [*outer, *variables, goes, *outputs], int64, (), **counts), loop
    )
    if isinstance(loop, Scan) and loop.run.reverse:
        results[carried:] = [sliced(y, {0: (-1, loop.run.length, -1)}) for y in results[carried:]]
    return results


def _any(x: Tensor) -> Tensor:
    if not x.shape:
        return x
    return Tensor("ReduceSum", (x.cast(dtypes.float32),), dtypes.float32, (), keepdims=0) > 0


def _results(whole: Tensor, loop: Loop) -> list[Tensor]:
    """Each in its shape, which a runtime does not know for a stack without rows."""
    results = []
    for number, value in enumerate(loop.outputs):
        y = Tensor("Result", (whole,), value.dtype._wide, value.shape, number=number)
        is_stack = number >= loop.body.carried
        results.append(
            Tensor("Reshape", (y, integers(value.shape)), y.dtype, y.shape) if is_stack else y
        )
    return results
