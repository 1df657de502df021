"""`xt.scan`, `xt.while_loop` and `xt.cond`."""

import dataclasses
import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xtensor._compile.replay import holding
from xtensor._compile.stepping import Run
from xtensor._control.body import Body
from xtensor._control.leaves import as_leaf, in_order, is_number, leaf_name, refusal, stackable
from xtensor._control.scan import Scan
from xtensor._control.tracing import Trace, Traced, refuse_overlaps, traced
from xtensor._control.until import While
from xtensor._core import dtypes, elementwise, trees, views
from xtensor._core.array import Array
from xtensor._core.device import Device, resolve
from xtensor._core.dtypes import DType
from xtensor._graph.dataflow import Dataflow, Value
from xtensor._graph.inner import value_like
from xtensor._graph.interpreter import interpret
from xtensor._namespace.conversion import asarray
from xtensor.autograd._graphs import scattered

Function = Callable[..., Any]


class _Wider(Exception):
    """A Python number in the state is to be an array of another dtype."""


class _State:
    """The leaves of a loop's state. Those that are no arrays or numbers stay as they are."""

    def __init__(self, name: str, init: Any, beside: Sequence[Array]) -> None:
        self._name = name
        self._given, self.spec = trees.flatten(init)
        self.leaves = [x if is_number(x) else as_leaf(x) for x in self._given]
        arrays = [x for x in (*self.leaves, *beside) if isinstance(x, Array)]
        floats = {x._dtype for x in arrays if x._dtype.kind == "f"}
        self._float = floats.pop() if len(floats) == 1 else None
        self.device = arrays[0].device if arrays else resolve(None)
        for number, x in enumerate(self._given):
            if is_number(x):
                dtype = self._float if isinstance(x, float) else None
                self.leaves[number] = asarray(x, dtype=dtype, device=self.device)
        self._tried: set[tuple[int, DType]] = set()

    @property
    def arrays(self) -> list[Array]:
        return [x for x in self.leaves if isinstance(x, Array)]

    @property
    def others(self) -> tuple[Any, ...]:
        return tuple(x for x in self.leaves if not isinstance(x, Array))

    def around(self, arrays: Sequence[Array]) -> Any:
        """The state with other arrays."""
        new = iter(arrays)
        return trees.unflatten(
            self.spec, [next(new) if isinstance(x, Array) else x for x in self.leaves]
        )

    def checked(self, state: Any) -> list[Array]:
        """The arrays of the next state."""
        leaves, spec = trees.flatten(state)
        leaves = in_order(self._name, "state", self.spec, spec, leaves)
        found = []
        for number, (old, new) in enumerate(zip(self.leaves, leaves, strict=True)):
            leaf = leaf_name("state", self.spec.paths[number])
            if not isinstance(old, Array):
                if new is not old and not (isinstance(old, str) and old == new):
                    raise refusal(
                        self._name,
                        f"{leaf} goes from {old!r} to another object",
                        "only arrays and numbers can change",
                    )
                continue
            if is_number(new):
                dtype = dtypes.promote_with_scalar(old._dtype, elementwise.scalar_kind(new))
                new = asarray(new, dtype=dtype, device=old.device)
            if not isinstance(new := as_leaf(new), Array):
                raise refusal(
                    self._name,
                    f"{leaf} goes from an array to {type(new).__name__}",
                    "keep the tree of the state",
                )
            if (new._shape, new._dtype, new.device) != (old._shape, old._dtype, old.device):
                self._widen(number, new)
                change = f"{leaf} goes from {_form(old, new)} to {_form(new, old)}"
                raise refusal(
                    self._name, change, "start it as it is to stay, or convert it in the body"
                )
            found.append(new)
        return found

    def _widen(self, number: int, new: Array) -> None:
        given, dtype = self._given[number], new._dtype
        if not is_number(given) or new._shape:
            return
        if dtype.kind == "f" and self.leaves[number]._dtype.kind != "f":
            dtype = self._float or dtype  # an int64 array has promoted more than an int does
        holds_it = dtypes.promote_with_scalar(dtype, elementwise.scalar_kind(given)) is dtype
        if holds_it and (number, dtype) not in self._tried:
            self._tried.add((number, dtype))
            raise _Wider(number, dtype, new.device)

    def traced(
        self, call: Function, functions: list[Function], rows: list[Value], key: Any
    ) -> Traced:
        """The trace of `call(*functions, self.others, *self.arrays, *rows)`."""
        while True:
            inputs = [*map(value_like, self.arrays), *rows]
            form = self.spec, tuple(isinstance(x, Array) for x in self.leaves), key
            try:
                return traced(self._name, call, [*functions, self.others], inputs, form)
            except _Wider as wider:
                number, dtype, device = wider.args
                self.leaves[number] = asarray(self._given[number], dtype=dtype, device=device)


def _form(x: Array, other: Array) -> str:
    return f"{x._dtype} {x._shape}" + ("" if x.device is other.device else f" on {x.device}")


def _body(found: Traced, carried: int, scanned: int, *, has_flag: bool = False) -> Body:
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


def _outer(found: Traced, given: int, repeats: int | None) -> tuple[list[Array], list[Array]]:
    """The further inputs that are written to, and the others."""
    graph = found.trace.graph
    pairs = list(zip(graph.inputs[given:], found.inputs(repeats), strict=True))
    written = [x for value, x in pairs if value in graph.written]
    return written, [x for value, x in pairs if value not in graph.written]


def _check_functions(name: str, *functions: Any) -> None:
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
    _check_functions("scan", f)
    leaves, spec = trees.flatten(xs)
    leaves = list(map(as_leaf, leaves))
    count, rows = _length(spec, leaves, length), [x for x in leaves if x is not None]
    state, gaps = _State("scan", init, rows), tuple(x is not None for x in leaves)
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

    values = [Value(x._shape[1:], x._dtype, x.device) for x in rows]
    found = state.traced(step, [f], values, (spec, gaps))
    graph, given = found.trace.graph, carried + len(rows)
    body = _body(found, carried, len(rows))
    touched = [n for n, value in enumerate(graph.inputs[carried:given]) if value in graph.written]
    if touched:  # as in a for loop, a write to a row reaches its array
        last = [graph.written[graph.inputs[carried + number]] for number in touched]
        more = dataclasses.replace(body.graph, outputs=body.graph.outputs + last)
        body = body.once("rows", functools.partial(Body, more, body.carried, body.scanned))
    is_written = [value in graph.written for value in graph.inputs[carried:]]
    refuse_overlaps("scan", [*rows, *found.outer], is_written)
    with holding(found.locks(given)):
        written, constants = _outer(found, given, count)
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
    return state.around(last), ys


def _condition(name: str, value: Any, device: Device | None = None) -> Array:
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
    return views.reshape(value, ())


def while_loop(cond: Function, body: Function, init: Any) -> Any:
    """`while cond(state): state = body(state)`, which gives the last state.

    Both functions are traced. The state keeps its tree, shapes and dtypes; `body` may write to it,
    and `init` stays as it is.
    """
    _check_functions("while_loop", cond, body)
    state = _State("while_loop", init, ())

    def test(cond: Function, _: Any, *arrays: Array) -> Array:
        return _condition("while_loop", cond(state.around(arrays)), state.device)

    def step(body: Function, cond: Function, others: Any, *arrays: Array) -> Any:
        new = state.checked(body(state.around(arrays)))
        return test(cond, others, *new), new

    found, carried = state.traced(step, [body, cond], [], None), len(state.arrays)
    go = test(cond, (), *state.arrays)
    with holding(found.locks(carried)):
        written, constants = _outer(found, carried, None)
        loop = While(_body(found, carried, 0, has_flag=True))
        _, *results = loop([go, *state.arrays, *written, *constants])
        found.write_back(results[carried:], carried)
    return state.around(results[:carried])


def cond(pred: Any, if_true: Function, if_false: Function, *operands: Any) -> Any:
    """`if_true(*operands) if pred else if_false(*operands)`, for a condition that is an array.

    Both functions are traced, and must give the same tree, shapes and dtypes. The branch that is
    not taken leaves no write, gradient or error.
    """
    _check_functions("cond", if_true, if_false)
    go = _condition("cond", pred)

    def call(f: Function, operands: tuple[Any, ...]) -> Any:
        return trees.map_leaves(lambda y: y if is_number(y) else as_leaf(y), f(*operands))

    branches = [traced("cond", call, [f, operands], [], None) for f in (if_true, if_false)]
    _check_alike(*(each.trace for each in branches))
    sides = []
    for found, guard in zip(branches, (go, ~go), strict=True):
        body = _body(found, 0, 0)
        with holding(found.locks(0)):
            written, constants = _outer(found, 0, 1)
            results = Scan(body, Run(1, is_guarded=True))([*written, *constants, guard])
            found.write_back(results[: body.carried], 0)
        sides.append(found.trace.result([y[0, ...] for y in results[body.carried :]]))
    leaves, spec = trees.flatten(sides[0])
    others = in_order("cond", "result", spec, branches[1].trace.spec, trees.leaves(sides[1]))

    def chosen(a: Any, b: Any) -> Any:
        array = next((x for x in (a, b) if isinstance(x, Array)), None)
        if array is None and not is_number(a):
            return a
        return elementwise.where(go if array is None else go.to_device(array.device), a, b)

    return trees.unflatten(spec, map(chosen, leaves, others))


def _check_alike(first: Trace, second: Trace) -> None:
    """A Python number fits a 0-d array."""
    others = in_order("cond", "result", first.spec, second.spec, second.results)
    for path, a, b in zip(first.spec.paths, first.results, others, strict=True):
        forms = [
            f"{x.dtype} {x.shape} on {x.device}" if isinstance(x, Value) else repr(x)
            for x in (a, b)
        ]
        numbers = [x for x in (a, b) if is_number(x)]
        if len(numbers) == 1 and isinstance(array := b if is_number(a) else a, Value):
            kind = elementwise.scalar_kind(numbers[0])
            fits = not array.shape and dtypes.promote_with_scalar(array.dtype, kind) is array.dtype
        else:
            fits = (
                len(numbers) == 2
                or a is b
                or (isinstance(a, (Value, str)) and forms[0] == forms[1])
            )
        if not fits:
            leaf = leaf_name("result", path)
            change = f"{leaf} is {forms[0]} in one branch and {forms[1]} in the other"
            raise refusal("cond", change, "give both the same shape and dtype")
