"""`If`, `Loop` and `Scan`: as xtensor's own where they can be traced, and else step by step."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from xtensor._control.branch import cond
from xtensor._control.leaves import StructureError
from xtensor._control.loops import scan, while_loop
from xtensor._core import dispatch, host, views
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.errors import TraceError
from xtensor._namespace.creation import iota
from xtensor._namespace.manipulation import stack
from xtensor.onnx._reading.values import Known, on_host, placed

if TYPE_CHECKING:
    from xtensor.onnx._reading.program import Program

Values = dict[str, Any]
_ENDLESS = 2**62


def _known(number: int | bool) -> Known:
    return Known(host.adopt(np.array(number), Device("cpu")), is_constant=False)


def _one(value: Any) -> Any:
    return np.asarray(on_host(value)).item()


def _scalar(value: Any, device: Device) -> Array:
    return views.reshape(placed(value, device), ())


def _if(
    values: Values, device: Device, go: Any, *, then_branch: Program, else_branch: Program
) -> list[Any]:
    tracer = dispatch.current_tracer()
    if isinstance(go, Known) or tracer is None or tracer.knows(go):
        return (then_branch if _one(go) else else_branch).run(values, device)

    def branch(program: Program) -> Callable[[], Any]:
        return lambda: placed(program.run(values, device), device)

    try:
        return list(cond(go, branch(then_branch), branch(else_branch)))
    except StructureError as error:
        raise TraceError(f"the branches of an If cannot be traced: {error}") from None


def _loop(
    values: Values, device: Device, most: Any = None, go: Any = None, *state: Any, body: Program
) -> list[Any]:
    def step(trip: Any, go: Any, state: Sequence[Any]) -> tuple[Any, list[Any], list[Any]]:
        again, *rest = body.run(
            values | dict(zip(body.inputs, (trip, go, *state), strict=True)), device
        )
        return (again if is_tested else go), rest[: len(state)], rest[len(state) :]

    def counted(state: list[Array], trip: Array) -> tuple[Any, Any]:
        again, state, rows = step(trip, _known(True), state)
        if not (isinstance(again, Known) and _one(again)):
            raise TraceError("the loop may end early")
        return placed(state, device), placed(rows, device)

    def tested(all: tuple[Array, Array, list[Array]]) -> Any:
        again, state, _ = step(*all)
        return all[0] + 1, _scalar(again, device), placed(state, device)

    is_tested, stacks = go is not None, len(body.outputs) - 1 - len(state)
    most, go = _known(_ENDLESS) if most is None else most, go if is_tested else _known(True)
    start = placed(list(state), device)
    if isinstance(most, Known) and isinstance(go, Known) and _one(most) < _ENDLESS:
        with contextlib.suppress(TraceError, StructureError):
            last, rows = scan(counted, start, iota(max(_one(most), 0) * _one(go), device))
            return [*last, *rows]
    if not stacks:
        with contextlib.suppress(TraceError, StructureError):
            first, limit = (
                (_scalar(_known(0), device), _scalar(go, device), start),
                _scalar(most, device),
            )
            return list(while_loop(lambda all: (all[0] < limit) & all[1], tested, first)[2])
    steps = []
    for trip in range(_one(most)):
        if not _one(go):
            break
        go, state, rows = step(_known(trip), go, state)  # type: ignore[assignment]
        steps.append(placed(rows, device))
    if stacks and not steps:  # only a trace can tell their dtypes
        return [
            *state,
            *scan(
                lambda state, trip: (state, placed(step(trip, go, state)[2], device)),
                start,
                iota(0, device),
            )[1],
        ]
    return [*state, *map(stack, zip(*steps, strict=True))]


def _scan(
    values: Values,
    device: Device,
    *given: Any,
    body: Program,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Any]:
    def step(state: list[Array], rows: list[Array]) -> tuple[Any, Any]:
        found = placed(
            body.run(values | dict(zip(body.inputs, state + rows, strict=True)), device), device
        )
        return found[: len(state)], found[len(state) :]

    def turned(x: Array, is_backwards: int) -> Array:
        return views.flip(x, 0) if is_backwards else x

    arrays, count = placed(list(given), device), len(given) - num_scan_inputs
    inputs: Any = itertools.zip_longest(
        arrays[count:], scan_input_axes, scan_input_directions, fillvalue=0
    )
    state, xs = (
        arrays[:count],
        [turned(views.move_axis(x, axis, 0), way) for x, axis, way in inputs],
    )
    try:
        state, stacks = scan(step, state, xs)
    except TraceError:  # the body needs values
        steps = []
        for rows in zip(*xs, strict=True):
            state, found = step(state, list(rows))
            steps.append(found)
        stacks = list(map(stack, zip(*steps, strict=True)))
    outputs: Any = itertools.zip_longest(
        stacks, scan_output_axes, scan_output_directions, fillvalue=0
    )
    return [*state, *(views.move_axis(turned(y, way), 0, axis) for y, axis, way in outputs)]


# Each takes the values of the graph around it and the device, then its inputs and attributes.
CONTROL: dict[str, Callable[..., list[Any]]] = {"If": _if, "Loop": _loop, "Scan": _scan}
