"""All the derivatives of a function: one pullback, for a whole batch of cotangents."""

import contextlib
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from xtensor._core import elementwise, trees, views
from xtensor._core.array import Array
from xtensor._core.errors import GradientError, TraceError
from xtensor._graph.batch_rules import with_rows
from xtensor._graph.batching import batch
from xtensor._graph.dataflow import Dataflow, Value
from xtensor._graph.inner import InnerTracer
from xtensor._graph.interpreter import interpret
from xtensor._namespace.creation import iota, ones, zeros
from xtensor._namespace.manipulation import concat, stack
from xtensor.autograd._cotangents import Place
from xtensor.autograd._recording import Recording, as_floating
from xtensor.autograd._tape import walk_back
from xtensor.autograd._transforms import Argnums, Function, one_or_all, record, vjp

_CHUNK_BYTES = 1 << 26  # of the largest array in a batch
Linear = Callable[[Array], Sequence[Array]]  # a linear function of a vector


def jacobian(f: Function, argnums: Argnums = 0, *, has_aux: bool = False) -> Function:
    """The function that gives all first derivatives of `f`, in one batched pass.

    For an output `y` and an argument `x` the result has shape `y.shape + x.shape`. For trees it
    is the output's tree with the argument's tree at each leaf.
    """

    @functools.wraps(f, updated=())
    def derivatives(*args: Any, **options: Any) -> Any:
        call = functools.partial(f, **options)
        recording, output, places, aux = record("jacobian", call, args, argnums, has_aux)
        next_place = iter(trees.leaves(places))

        def block(y: Any) -> Any:
            place = next(next_place)
            if y is None:
                return None
            if isinstance(y, Array) and y._dtype.kind not in "fc":
                raise GradientError(
                    f"jacobian: an output is {y._dtype}, and has no derivative; return it as "
                    "auxiliary data, with has_aux=True"
                )
            return one_or_all(_block(recording, as_floating("jacobian", y), place), argnums)

        result = trees.map_leaves(block, output)
        return (result, aux) if has_aux else result

    return derivatives


def hessian(f: Function, argnums: Argnums = 0, *, has_aux: bool = False) -> Function:
    """The function that gives all second derivatives of `f`, with shape `x.shape + x.shape`.

    An output that is not a scalar puts its own shape in front.
    """
    return jacobian(jacobian(f, argnums, has_aux=has_aux), argnums, has_aux=has_aux)


def _block(recording: Recording, y: Array, place: Place | None) -> Any:
    """The derivatives of one output."""
    inputs: list[Place] = [x for x in trees.leaves(recording.inputs) if x]
    if y._dtype.kind == "c" and any(x.dtype.kind == "c" for x in inputs):
        raise GradientError(
            "jacobian: a complex function of complex numbers has no single Jacobian; "
            "differentiate its real and imaginary parts, or use xt.jvp"
        )

    def pull(g: Array) -> list[Array]:
        seeds = [(place, views.reshape(g, y._shape))] if place else []
        found = trees.leaves(recording.gradients(walk_back(list(recording.steps), seeds)))
        return [x for x in found if x is not None]

    vector, count = Value((y.size,), y._dtype, y.device), sum(math.prod(x.shape) for x in inputs)
    kinds, matrices = {(x.dtype, x.slot.device) for x in inputs}, None
    if not y.size:
        matrices = [zeros(0, dtype=x.dtype, device=x.slot.device) for x in inputs]
    elif recording.is_linear and 0 < 2 * count < y.size and kinds == {(y._dtype, y.device)}:
        with contextlib.suppress(TraceError, GradientError):  # a custom rule may allow only one way
            matrices = _by_columns(pull, vector, inputs)
    if matrices is None:
        matrices = _by_rows(pull, vector)
        if y._dtype.kind == "c":
            pairs = zip(matrices, _by_rows(lambda g: pull(1j * g), vector), strict=True)
            matrices = [real + 1j * imaginary for real, imaginary in pairs]
    found = iter(matrices)
    return trees.map_leaves(
        lambda x: x and views.reshape(next(found), y._shape + x.shape), tuple(recording.inputs)
    )


def _units(vector: Value, start: int, stop: int) -> Array:
    """Some rows of the identity."""
    rows = iota(stop - start, vector.device)[:, None] + start
    return elementwise.cast(rows == iota(vector.size, vector.device), vector.dtype)


def _traced(function: Linear, vector: Value) -> tuple[Dataflow, list[Array]]:
    """The graph of `function`, and its further inputs."""
    tracer = InnerTracer()
    given = tracer.array(vector)
    outputs = tracer.watch(lambda: [tracer.view(y.copy()).value for y in function(given)])
    graph = tracer.graph([tracer.locate(given)[0]], [vector], outputs)
    if graph.written or tracer.actions or tracer.obstacle:
        raise TraceError("a custom rule writes to an outer array, or draws")
    return graph, tracer.outer_arrays()


def _on_units(graph: Dataflow, outer: list[Array]) -> list[Array]:
    """The outputs for each unit vector, stacked."""
    vector, mapped = graph.inputs[0], (True,) + (False,) * len(outer)
    values = [vector, *(value for node in graph.nodes for value in node.results)]
    rows = max(_CHUNK_BYTES // max(value.nbytes for value in values), 1)
    chunks = []
    for start in range(0, vector.size, rows):
        units = _units(vector, start, min(start + rows, vector.size))
        pairs = zip(*batch(graph, len(units), [units, *outer], mapped), strict=True)
        chunks.append([with_rows(*pair, len(units)) for pair in pairs])
    return [concat(parts) for parts in zip(*chunks, strict=True)]


def _by_rows(pull: Linear, vector: Value) -> list[Array]:
    try:
        traced = _traced(pull, vector) if vector.size > 1 else None
    except TraceError:  # a custom rule needs values
        traced = None
    if traced:
        return _on_units(*traced)
    rows = [pull(_units(vector, n, n + 1)[0]) for n in range(vector.size)]
    return [stack(parts) for parts in zip(*rows, strict=True)]


def _by_columns(pull: Linear, vector: Value, inputs: list[Place]) -> list[Array]:
    """The pullback is linear, so its own pullback is the forward derivative."""
    graph, outer = _traced(pull, vector)
    bounds = list(itertools.accumulate((math.prod(x.shape) for x in inputs), initial=0))
    parts = [slice(*pair) for pair in itertools.pairwise(bounds)]

    def push(tangent: Array) -> Sequence[Array]:
        point = ones(vector.shape, dtype=vector.dtype, device=vector.device)  # it reads all outputs
        _, back = vjp(lambda g: interpret(graph, [g, *outer]), point)
        shares: Sequence[Array] = back(
            [views.reshape(tangent[part], x.shape) for part, x in zip(parts, inputs, strict=True)]
        )
        return shares

    (columns,) = _on_units(*_traced(push, Value((bounds[-1],), vector.dtype, vector.device)))
    return [columns[part].T.copy() for part in parts]
