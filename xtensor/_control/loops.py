"""`xt.scan` and `xt.while_loop`."""

import dataclasses
import functools
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from xtensor._compile.replay import holding
from xtensor._compile.stepping import Run
from xtensor._control.body import Body
from xtensor._control.leaves import as_leaf, leaf_name, refusal, stackable
from xtensor._control.scan import Scan
from xtensor._control.state import State
from xtensor._control.tracing import Traced, refuse_overlaps
from xtensor._control.until import While
from xtensor._core import dtypes, elementwise, trees, views
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._graph.dataflow import Dataflow
from xtensor._graph.inner import value_like
from xtensor._graph.interpreter import interpret
from xtensor._namespace.conversion import asarray
from xtensor.autograd._graphs import scattered

Function = Callable[..., Any]


def body_of(found: Traced, carried: int, scanned: int, *, has_flag: bool = False) -> Body:
    """The outer arrays that the function writes to are further state."""
    graph = found.trace.graph

    def make() -> Body:
        outer = graph.inputs[carried + scanned :]
        written = [value for value in outer if value in graph.written]
        state = (
            [flag.like() for flag in graph.outputs[:has_flag]] + graph.inputs[:carried] + written
        )
        inputs = state + graph.inputs[carried : carried + scanned]
        inputs += [value for value in outer if value not in graph.written]
        outputs, count = list(graph.outputs), carried + has_flag
        outputs[count:count] = [graph.written[value] for value in written]
        return Body(Dataflow(inputs, graph.nodes, outputs, {}), len(state), scanned)

    return found.trace.memo.once((carried, scanned, has_flag), make)


def outer_inputs(found: Traced, given: int, repeats: int | None) -> tuple[list[Array], list[Array]]:
    """The further inputs that are written to, and the others."""
    graph = found.trace.graph
    pairs = list(zip(graph.inputs[given:], found.inputs(repeats), strict=True))
    written = [x for value, x in pairs if value in graph.written]
    return written, [x for value, x in pairs if value not in graph.written]


def check_functions(name: str, *functions: Any) -> None:
    """Raise unless all can be called."""
    for f in functions:
        if not callable(f):
            raise TypeError(f"{name} takes a function, not {type(f).__name__}")


def _length(spec: trees.TreeSpec, leaves: list[Any], length: Any) -> int:
    sizes = {}
    if length is not None:
        try:
            sizes["length"] = operator.index(length)
        except TypeError as error:
            if type(error) is not TypeError:
                raise
            raise TypeError(f"scan: length must be an integer, not {length!r}") from None
        if sizes["length"] < 0:
            raise ValueError(f"scan: length must not be negative, not {length}")
    for path, x in zip(spec.paths, leaves, strict=True):
        if isinstance(x, Array) and x.ndim:
            sizes[leaf_name("xs", path)] = len(x)
        elif x is not None:
            what = "0-d" if isinstance(x, Array) else f"a {type(x).__name__}"
            raise refusal(
                "scan",
                f"{leaf_name('xs', path)} is {what}",
                "each leaf must be an array with a row for each step",
            )
    if len(set(sizes.values())) != 1:
        found = ", ".join(f"{size} by {name}" for name, size in sizes.items()) or "not given"
        raise refusal(
            "scan", f"the number of steps is {found}", "give arrays of one length, or a length"
        )
    return next(iter(sizes.values()))


def scan(
    f: Function, init: Any, xs: Any = None, *, length: int | None = None, reverse: bool = False
) -> tuple[Any, Any]:
    """`for x in xs: state, y = f(state, x)`, which gives the last state and every `y`, stacked.

    `xs` is an array or a tree of arrays, with a row for each step; without it give a `length`.
    With `reverse` the steps go from the last row to the first, and each `y` is in its row's place.
    `f` is traced once. The state keeps its tree, shapes and dtypes; `f` may write to it, and `init`
    stays as it is.
    """
    check_functions("scan", f)
    leaves, spec = trees.flatten(xs)
    leaves = list(map(as_leaf, leaves))
    count, rows = _length(spec, leaves, length), [x for x in leaves if x is not None]
    state, gaps = State("scan", init, rows), tuple(x is not None for x in leaves)
    carried = len(state.arrays)

    def step(f: Function, _: Any, *arrays: Array) -> Any:
        result = f(
            state.around(arrays[:carried]), trees.unflatten(spec, scattered(arrays[carried:], gaps))
        )
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise refusal(
                "scan",
                "the function must return a pair (state, y)",
                "with nothing to stack, return (state, None)",
            )
        return state.checked(result[0]), stackable("scan", "y", result[1], state.device)

    values = [value_like(x, has_rows=True) for x in rows]
    found = state.traced(step, [f], values, (spec, gaps))
    graph, given = found.trace.graph, carried + len(rows)
    body = body_of(found, carried, len(rows))
    touched = [n for n, value in enumerate(graph.inputs[carried:given]) if value in graph.written]
    if touched:  # as in a for loop, a write to a row reaches its array
        last = [graph.written[graph.inputs[carried + number]] for number in touched]
        more = dataclasses.replace(body.graph, outputs=body.graph.outputs + last)
        body = body.once("rows", functools.partial(Body, more, body.carried, body.scanned))
    is_written = [value in graph.written for value in graph.inputs[carried:]]
    refuse_overlaps("scan", [*rows, *found.outer], is_written)
    with holding(found.locks(given)):
        written, constants = outer_inputs(found, given, count)
        if count > 1:
            before, body = body.hoisted()
            constants += interpret(before, constants)
        results = list(
            Scan(body, Run(count, bool(reverse)))([*state.arrays, *written, *rows, *constants])
        )
        found.write_back(results[carried : body.carried], given)
    for number in reversed(touched):
        elementwise.write(rows[number], views.reshape(results.pop(), rows[number]._shape))
    del results[carried : body.carried]
    last, ys = found.trace.result(results)
    return state.last(last), ys


def as_condition(name: str, value: Any, device: Device | None = None) -> Array:
    """A new 0-d array of one bool."""
    if isinstance(value, (bool, np.bool_, np.ndarray)):
        value = asarray(value, device=device)
    if not isinstance(value, Array) or value._dtype is not dtypes.bool or value.size != 1:
        found = (
            f"{value._dtype} {value._shape}"
            if isinstance(value, Array)
            else f"a {type(value).__name__}"
        )
        raise refusal(
            name, f"the condition must be one bool, not {found}", "compare, or use xt.any or xt.all"
        )
    return views.reshape(value, ()).copy()


def while_loop(cond: Function, body: Function, init: Any) -> Any:
    """`while cond(state): state = body(state)`, which gives the last state.

    Both functions are traced. The state keeps its tree, shapes and dtypes; `body` may write to it,
    and `init` stays as it is.
    """
    check_functions("while_loop", cond, body)
    state = State("while_loop", init, ())

    def test(cond: Function, _: Any, *arrays: Array) -> Array:
        return as_condition("while_loop", cond(state.around(arrays)), state.device)

    def step(body: Function, cond: Function, others: Any, *arrays: Array) -> Any:
        new = state.checked(body(state.around(arrays)))
        return test(cond, others, *new), new

    found, carried = state.traced(step, [body, cond], [], None), len(state.arrays)
    start = [x.copy() for x in state.arrays]  # which `cond` may write to
    go = test(cond, (), *start)
    with holding(found.locks(carried)):
        written, constants = outer_inputs(found, carried, None)
        loop = While(body_of(found, carried, 0, has_flag=True))
        _, *results = loop([go, *start, *written, *constants])
        found.write_back(results[carried:], carried)
    return state.last(results[:carried])
