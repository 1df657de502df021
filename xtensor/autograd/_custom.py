"""Functions and operations with derivatives that the user supplies."""

import contextlib
import functools
import inspect
import itertools
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xtensor._core import dispatch, elementwise, host, trees, views
from xtensor._core.array import Array
from xtensor._core.backend import Backend
from xtensor._core.elementwise_ops import CAST, MULTIPLY, NEGATIVE
from xtensor._core.errors import GradientError, TraceError
from xtensor._core.precision import without_autocast
from xtensor._core.primitives import CALL, MATMUL, SUM, Primitive, Spec
from xtensor._core.spec import ArraySpec
from xtensor._core.stand_in import StandIn
from xtensor._core.storage import Storage
from xtensor._graph.dataflow import Dataflow, Value
from xtensor._graph.interpreter import Interpreter
from xtensor._graph.tracer import Tracer
from xtensor.autograd._recording import Locks, differentiable
from xtensor.autograd._residuals import Residuals
from xtensor.autograd._tape import Tape
from xtensor.autograd._transforms import fitting, paired

Function = Callable[..., Any]


def _copied(leaf: Any) -> Any:
    return leaf.copy() if isinstance(leaf, (Array, np.ndarray)) else leaf


def _is_floating(leaf: Any) -> bool:
    return isinstance(leaf, Array) and leaf._dtype.kind in "fc"


def _floating(tree: Any) -> tuple[Array, ...]:
    return tuple(filter(_is_floating, trees.leaves(tree)))


def _specs(tree: Any) -> Any:
    """The tree without its memory: the form of each floating array, and None for other leaves."""
    return trees.map_leaves(
        lambda x: Value(x._shape, x._dtype, x.device) if _is_floating(x) else None, tree
    )


class custom_vjp:
    """A function with a derivative of your own, which `defvjp` sets.

    After `f = xt.custom_vjp(f)`, for example:
    `f.defvjp(lambda x: (f(x), x), lambda x, g: (g * slope(x),))`.
    """

    def __init__(self, f: Function) -> None:
        functools.update_wrapper(self, f, updated=())
        self._function = f
        self._name = getattr(f, "__name__", "custom_vjp")
        self._rules: tuple[Function, Function] | None = None

    def defvjp(self, forward: Function, backward: Function) -> None:
        """`forward(*args)` gives `(output, residuals)`, and `backward(residuals, g)` a tuple.

        The tuple has a gradient, or None for zeros, for each positional argument. Keyword
        arguments go to `forward` and are not differentiated.
        """
        self._rules = forward, backward

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """As a method, it has `self` as its first argument, and so do its rules."""
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name, if another process can import it. cloudpickle sends a script's by value."""
        module, name = inspect.getmodule(self._function), getattr(self, "__qualname__", "")
        if module and module.__name__ != "__main__" and getattr(module, name, None) is self:
            return name
        return object.__new__, (type(self),), vars(self)

    def __call__(self, *args: Any, **options: Any) -> Any:
        """Call the function; under `grad`, by way of the rules."""
        arrays = trees.arrays(args).values()
        tapes = [tape for x in arrays for tape in x._storage.open_tapes()]
        if not tapes:
            tracer = dispatch.current_tracer()
            if isinstance(tracer, Tracer) and tracer.later_derivatives and _floating([*arrays]):
                return self._trace(tracer, args, options)
            return self._checked(self._function(*args, **options), None)
        if self._rules is None:
            raise GradientError(f"{self._name} has no derivative; give it one with defvjp")
        tape = max(tapes, key=lambda each: each.serial)
        inputs = differentiable(args)
        output, residuals = self._forward(tape, self._rules[0], args, options)
        # Copies, since the output may be a view of an argument or a residual.
        output = trees.map_leaves(_copied, output)
        pullback = self._pullback(_specs(inputs), _specs(output), Residuals(residuals))
        params = {"name": self._name, "kept": (), "pullback": pullback, "is_linear": False}
        tape.record(CALL, _floating(inputs), params, _floating(output))
        return output

    def _trace(self, tracer: Tracer, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """Trace both rules, for a graph that will be differentiated when their Python is gone."""
        if self._rules is None:
            raise TraceError(f"{self._name} has no derivative")
        inputs, start = differentiable(args), len(tracer.nodes)
        operands = [tracer.view(x) for x in _floating(inputs)]
        given = [tracer.view(x).value for x in trees.arrays(args).values()]
        tracer.later_derivatives -= 1
        try:
            output, residuals = self._as_pair(self._rules[0](*args, **options), None)
            output = trees.map_leaves(_copied, output)
            pullback = self._pullback(_specs(inputs), _specs(output), Residuals(residuals))
            outputs = [tracer.view(y).value for y in _floating(output)]
            seeds, every = [value.like() for value in outputs], (True,) * len(operands)
            try:
                backward = tracer.subgraph(lambda *gs: pullback((), gs, every), seeds)
            except (TypeError, ValueError) as error:  # perhaps about a gradient that nobody wants
                raise TraceError(str(error)) from error
        finally:
            tracer.later_derivatives += 1
        if operands != [tracer.view(x) for x in _floating(inputs)]:
            raise TraceError(f"{self._name} writes to its argument")
        graph, found = backward
        kept = [value for value in graph.inputs if value not in seeds]
        rules = _TracedRules(self._name, given, outputs, kept, seeds, graph, found)
        caller = functools.partial(functools.partial, _call, rules)
        tracer.enclose(start, caller, operands, kept, _only_scales(graph, seeds))
        return output

    def _as_pair(self, result: Any, tape: Tape | None) -> tuple[Any, Any]:
        if not isinstance(result, (tuple, list)) or len(result) != 2:
            raise GradientError(f"the forward rule of {self._name} must return (output, residuals)")
        return self._checked(result[0], tape), result[1]

    def _checked(self, output: Any, tape: Tape | None) -> Any:
        for y in trees.arrays(output).values():
            if any(tape in (None, each) for each in y._storage.open_tapes()):
                raise GradientError(
                    f"{self._name} uses a differentiated array that is not one of its positional "
                    "arguments, so its rules cannot give that gradient; pass the array in"
                )
        return output

    def _forward(
        self, tape: Tape, forward: Function, args: tuple[Any, ...], options: dict[str, Any]
    ) -> tuple[Any, Any]:
        """Run the forward rule hidden from `tape`; outer tapes still see it."""
        locks = Locks()
        aliases: dict[Storage, Storage] = {}

        def hidden(x: Array) -> Array:
            if tape not in (x._storage.slots or ()):
                return x
            locks.lock(x._over(x._storage))
            alias = aliases.setdefault(x._storage, x._storage.alias())
            alias.slots = {t: slot for t, slot in (x._storage.slots or {}).items() if t is not tape}
            return x._twin(alias)

        stand_in = StandIn(hidden)
        try:
            result = locks.run(lambda: forward(*stand_in.copy(args), **options))
        finally:
            stand_in.carry_over()
        return self._as_pair(result, tape)

    def _pullback(self, inputs: Any, output: Any, residuals: Residuals) -> Function:
        """The backward rule in the form that `CALL` takes."""
        assert self._rules is not None
        backward, name = self._rules[1], f"the backward rule of {self._name}"

        @without_autocast
        def pullback(_: Any, gs: tuple[Array | None, ...], wanted: tuple[bool, ...]) -> Any:
            given = iter(gs)

            def own(y: Value | None) -> Array | None:
                if y is None:
                    return None
                g = next(given)
                return elementwise.fill(y.shape, 0, y.dtype, y.device) if g is None else g.copy()

            with residuals.lent() as kept:
                shares = backward(kept, trees.map_leaves(own, output))
                # The rule may keep its results, and change them later.
                shares = trees.map_leaves(_copied, shares)
            if not isinstance(shares, (tuple, list)) or len(shares) != len(inputs):
                raise GradientError(
                    f"{name} must return a tuple of {len(inputs)}, one gradient for each argument"
                )
            specs = filter(None, trees.leaves(inputs))
            found: dict[Value, Array | None] = dict.fromkeys(specs)
            needed = set(itertools.compress(found, wanted))
            for argument, share in zip(inputs, shares, strict=True):
                if share is not None and needed.intersection(trees.leaves(argument)):
                    for x, g in paired(name, "gradient", argument, share):
                        if x in needed and g is not None:
                            found[x] = fitting(name, "gradient", g, x.shape, x.dtype, x.device)
            return tuple(found.values())

        return pullback


class _TracedRules(NamedTuple):
    """A custom rule in a graph: it is one again when the graph is interpreted."""

    name: str
    given: list[Value]  # in which the arguments lie
    outputs: list[Value]
    kept: list[Value]
    seeds: list[Value]
    backward: Dataflow  # from those two to the gradients that are `found`
    found: tuple[bool, ...]


def _only_scales(backward: Dataflow, seeds: list[Value]) -> bool:
    """Whether a backward rule plainly is linear: it multiplies its gradients, or passes them on."""
    found = set(seeds)
    for node in backward.nodes:
        if count := sum(view.value in found for view in node.views):
            if count > 1 or node.primitive not in (CAST, MULTIPLY, NEGATIVE, MATMUL, SUM):
                return False
            found.update(node.results)
    return found.issuperset(backward.outputs)


def _call(rules: _TracedRules, body: Dataflow, run: Interpreter, *arrays: Array) -> list[Array]:
    """The results of the `CALL`, for the arguments and the inputs of its `body`."""
    count, ranks = len(rules.found), [x.ndim for x in arrays]
    known = dict(zip(body.inputs, arrays[count:], strict=True))
    # These go in as further arguments, only to be hidden as the arguments are.
    own = [value for value in body.inputs if value in rules.given]
    run.spread([*rules.outputs, *rules.seeds, *rules.backward.outputs])

    def forward(*args: Array) -> tuple[list[Array], list[Array]]:
        known.update(zip(own, args[count:], strict=True))
        results = run(body, [known[value] for value in body.inputs])
        known.update(zip(body.outputs, results, strict=True))
        return [known[value] for value in rules.outputs], [known[value] for value in rules.kept]

    def backward(kept: list[Array], gs: list[Array]) -> list[Array | None]:
        values = dict(zip(rules.kept + rules.seeds, kept + gs, strict=True))
        found = iter(run(rules.backward, [values[x] for x in rules.backward.inputs]))
        shares = [next(found) if flag else None for flag in rules.found]
        # In a batch, an argument that the rows share gets the sum of their gradients.
        pairs = zip(shares, ranks, strict=False)
        shares = [g if g is None or g.ndim == rank else g.sum(axis=0) for g, rank in pairs]
        return shares + [None] * len(own)

    function = custom_vjp(lambda *args: forward(*args)[0])
    function._name, function._rules = rules.name, (forward, backward)
    outputs = function(*arrays[:count], *(known[value] for value in own))
    known.update(zip(rules.outputs, outputs, strict=True))
    return [known[value] for value in body.outputs[: len(body.outputs) - len(rules.kept)]]


class _UserPrimitive(Primitive):
    raises = True  # nothing is known about the user's code

    def __init__(self, name: str, shape: Function, forward: dict[str, Function]) -> None:
        super().__init__(name, self._infer, register=False)
        self._shape, self._forward = shape, forward

    def _infer(self, *operands: Array, **options: Any) -> Spec | list[Spec]:
        specs = self._shape(*(ArraySpec(x._shape, x._dtype) for x in operands), **options)
        if not all(isinstance(spec, ArraySpec) for spec in trees.leaves(specs)):
            raise TypeError(
                f"{self.name}: the shape rule must give an xt.ArraySpec, or a tuple of them"
            )
        if isinstance(specs, ArraySpec):
            return specs.shape, specs.dtype
        return [(spec.shape, spec.dtype) for spec in specs]

    def execute(self, backend: Backend, operands: tuple[Any, ...], params: dict[str, Any]) -> Any:
        kind = backend.device.kind
        if kind not in self._forward:
            raise TypeError(
                f"{self.name} has no forward function for {kind}, only for "
                f"{', '.join(self._forward)}; add one, or move the arrays with to_device"
            )
        specs = self._infer(*operands, **params)
        several = specs if isinstance(specs, list) else [specs]
        outs = tuple(backend.empty(shape=shape, dtype=dtype) for shape, dtype in several)
        inputs = [
            x
            if views.is_whole(x) and not x._offset
            else backend.map(CAST, (x,), x._shape, x._dtype)
            for x in operands
        ]
        native: Any = backend
        to_native = host.view if kind == "cpu" else native.to_native
        out = tuple(map(to_native, outs)) if isinstance(specs, list) else to_native(outs[0])
        with native.with_cupy() if kind == "cuda" else contextlib.nullcontext():
            returned = self._forward[kind](*map(to_native, inputs), out=out, **params)
        if returned is not out and hasattr(returned, "dtype"):
            raise TypeError(
                f"{self.name}: the forward function must fill `out`, not return an array"
            )
        return outs if isinstance(specs, list) else outs[0]


def custom_op(
    name: str,
    *,
    shape: Function,
    cpu: Function | None = None,
    cuda: Function | None = None,
    opencl: Function | None = None,
    gradient: Function | None = None,
) -> Function:
    """An operation of your own, called as `op(*arrays, **options)`, eagerly or under `compile`.

    `shape(*specs, **options)` gives the result's `ArraySpec`, or a tuple of them. A device's
    function is called as `forward(*inputs, out=out, **options)` with C-contiguous NumPy, CuPy or
    PyOpenCL arrays, and fills `out`; on OpenCL it queues its work on `out.queue`.
    `gradient(g, out, *arrays, **options)` gives a tuple with a gradient or None for each array.
    """
    given = {"cpu": cpu, "cuda": cuda, "opencl": opencl}
    primitive = _UserPrimitive(name, shape, {kind: f for kind, f in given.items() if f})

    def compute(*arrays: Array, **options: Any) -> Any:
        if not arrays or not all(isinstance(x, Array) for x in arrays) or trees.arrays(options):
            raise TypeError(f"{name} takes xtensor arrays by position, and other values by keyword")
        return dispatch.run(primitive, dispatch.common_device(name, *arrays), arrays, options)

    compute.__name__ = name
    if gradient is None:
        return compute

    def forward(*arrays: Array, **options: Any) -> tuple[Any, Any]:
        out = op(*arrays, **options)
        return out, (out, arrays, options)

    op = custom_vjp(compute)
    op.defvjp(forward, lambda kept, g: gradient(g, kept[0], *kept[1], **kept[2]))
    return op
