"""Traces the exported function at any batch size, and leaves its model as it was."""

import contextlib
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xtensor._compile.function import Compiled
from xtensor._compile.passes.dead_code import remove_dead_code
from xtensor._compile.watching.changes import changes, undo
from xtensor._compile.watching.frames import Watcher
from xtensor._compile.watching.guards import Guards
from xtensor._compile.watching.lookups import Lookups
from xtensor._core import dispatch, host, trees
from xtensor._core.array import Array
from xtensor._core.device import Device, resolve
from xtensor._core.dtypes import DType, as_dtype
from xtensor._core.layout import Shape, with_size
from xtensor._core.origin import user_line
from xtensor._core.primitives import Primitive
from xtensor._core.spec import ArraySpec
from xtensor._core.storage import Storage
from xtensor._graph.dataflow import Dataflow, Node, Value, View
from xtensor._graph.interpreter import evaluate
from xtensor._graph.nested import Nested
from xtensor._graph.tracer import Tracer
from xtensor.onnx._writing.layers import Layer, operator_arguments


class Unexportable(ValueError):
    """The function works, but does something that an ONNX file cannot."""


class Input(NamedTuple):
    """An array among the example arguments."""

    name: str
    argument: int  # the position of the argument that it is, or is in
    example: Any
    dtype: DType
    device: Device

    def shape(self, batch_axis: int | None, size: int) -> Shape:
        """Its shape at the batch size `size`."""
        shape: Shape = tuple(self.example.shape)
        return shape if batch_axis is None else with_size(shape, batch_axis, size)


class Trace(NamedTuple):
    """What the function does at one batch size."""

    inputs: dict[Value, str]
    weights: dict[Value, tuple[str, NDArray[Any]]]
    nodes: list[Node]
    outputs: dict[str, View]

    def run(self, inputs: list[NDArray[Any]]) -> list[NDArray[Any]]:
        """The function's results, computed on the host."""
        given = dict(zip(self.inputs, inputs, strict=True))
        given |= {value: data for value, (_, data) in self.weights.items()}
        known = {value: host.adopt(data, Device("cpu")) for value, data in given.items()}
        last_reader = {view.value: node for node in self.nodes for view in node.views}
        kept = {view.value for view in self.outputs.values()}
        for node in self.nodes:
            evaluate(node, known)
            for value in {view.value for view in node.views} - kept:
                if last_reader[value] is node:
                    del known[value]
        return [host.view(view.over(known[view.value])) for view in self.outputs.values()]


class _ExportTracer(Tracer):
    """Keeps whole the Composites for which ONNX has an operator."""

    def run(
        self,
        primitive: Primitive,
        device: Device,
        operands: tuple[Any, ...],
        params: dict[str, Any],
    ) -> Any:
        if isinstance(primitive, Nested) and not primitive.is_program:
            return tuple(primitive.for_any_size([x._over(x._storage.alias()) for x in operands]))
        return super().run(primitive, device, operands, params)

    def call(self, whole: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        # This checks the arguments, and its nodes may end up unused. No kernel can be exported.
        result = (whole.body if whole.kernels else whole)(*args, **options)
        arguments = operator_arguments(whole, args, options)
        if arguments is None or dispatch.differentiating.get():
            return result
        if self.view(result).value in self._constant_nodes:  # the function may yet read it
            return result
        names = [name for name, x in arguments.items() if isinstance(x, Array)]
        operands = tuple(self.view(arguments.pop(name)) for name in names)
        value = Value(result.shape, result.dtype, result.device)
        self.add(Node(Layer(whole, names), operands, arguments, (value,), user_line()))
        return self.array(value)


class Subject:
    """A function with its example arguments."""

    def __init__(self, f: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._f, self.args = f._original if isinstance(f, Compiled) else f, args
        self._models = _models(self._f, args)
        found = [pair for model in self._models for pair in trees.arrays(model).items()]
        self._names = {x._storage.root: path for path, x in reversed(found)}
        self._downloads: dict[Storage, NDArray[Any]] = {}
        self.name = getattr(f, "__name__", type(f).__name__)
        home = found[0][1].device if found else resolve(None)
        self.inputs = [
            Input(path, position, x, as_dtype(x.dtype), x.device if isinstance(x, Array) else home)
            for position, name in enumerate(_argument_names(self._f, len(args)))
            for path, x in _leaves(args[position], name)
            if _is_input(x)
        ]

    def trace(self, shapes: list[Shape], calls: int = 1) -> Trace:
        """The trace for inputs of these shapes, of the last of several calls in a row."""
        tracer, inputs = _ExportTracer(), dict[Value, str]()
        objects = _objects(self.args)
        before = [dict(trees.children(holder)) for holder in objects]
        with _restoring(self._models, objects) as rebound, dispatch.intercepting(tracer):
            for _ in range(calls):
                pairs = zip(self.inputs, shapes, strict=True)
                new = {Value(shape, x.dtype, x.device): x.name for x, shape in pairs}
                inputs = {value: f"an earlier {name}" for value, name in inputs.items()} | new
                outputs = self._call(tracer, new)
            tracer.finish()
            for holder, entries in zip(objects, before, strict=True):
                _refuse_assignments(holder, entries)
        graph = Dataflow([], tracer.nodes, [view.value for view in outputs.values()], {})
        nodes = remove_dead_code(graph).nodes
        changed = [root for root, (old, new) in tracer.captured.items() if new.value is not old]
        # The model may note what it likes and never reads. What an argument is given is a result.
        given = {x._storage.root for x in trees.arrays(self.args).values()}
        changed += [root for root in rebound if root in tracer.captured or root in given]
        self._refuse_effects(nodes, changed)
        weights = {old: self._weight(root) for root, (old, _) in tracer.captured.items()}
        return Trace(inputs, weights, nodes, outputs)

    def _call(self, tracer: Tracer, inputs: dict[Value, str]) -> dict[str, View]:
        """The results, and then what the call leaves in its arguments without returning it."""
        arrays = map(tracer.array, inputs)
        args = trees.map_leaves(lambda x: next(arrays) if _is_input(x) else x, self.args)
        names = _argument_names(self._f, len(args))

        def contents() -> dict[str, Any]:
            found = (pair for x, name in zip(args, names, strict=True) for pair in _leaves(x, name))
            return {path: tracer.view(x) if isinstance(x, Array) else x for path, x in found}

        before = contents()
        outputs = {name: tracer.view(x) for name, x in _results(self._f(*args))}
        for path, x in contents().items():
            old = before.get(path)
            if not isinstance(x, View):
                if path in before and x is not old:
                    raise Unexportable(
                        f"onnx.export: the function changes its argument {path}, which is frozen "
                        "into the file; make it an array"
                    )
            elif not (isinstance(old, View) and x == old) and x not in outputs.values():
                name = f"{path}.new"
                while name in outputs:
                    name += ".new"
                outputs[name] = x
        return outputs

    def _refuse_effects(self, nodes: list[Node], changed: list[Storage]) -> None:
        draws = [node.origin for node in nodes if node.primitive.name.startswith("threefry")]
        if draws:
            raise Unexportable(
                f"onnx.export: the function draws random numbers at {draws[0].quoted()}, as "
                "dropout does in training mode; call model.eval() first, or pass the numbers in"
            )
        if changed:
            names = ", ".join(self._names.get(root, "a closed-over array") for root in changed[:3])
            raise Unexportable(
                f"onnx.export: the function changes {names}, as batch normalisation does in "
                "training mode, and an ONNX file keeps no state; call model.eval() first, or "
                "pass the state in and return the new one"
            )

    def _weight(self, root: Storage) -> tuple[str, NDArray[Any]]:
        if root not in self._downloads:
            self._downloads[root] = dispatch.read(Array(root, root.dtype, (root.size,), (1,)))
        return self._names.get(root, ""), self._downloads[root]


def _is_input(leaf: Any) -> bool:
    return isinstance(leaf, (Array, np.ndarray, ArraySpec))


def _argument_names(f: Callable[..., Any], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(f).parameters.values())
    except ValueError:
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [*names, *(f"input_{n}" for n in range(len(names), count))][:count]


def _leaves(tree: Any, path: str) -> Iterator[tuple[str, Any]]:
    """What `trees.leaves` gives, with dotted paths."""
    return ((".".join(map(str, (path, *keys))), x) for keys, x in trees.keyed_leaves(tree))


def _results(result: Any) -> list[tuple[str, Array]]:
    """The arrays that the function gives, with the names that they get in the file."""
    found = [(path, x) for path, x in _leaves(result, "output") if x is not None]
    if isinstance(result, dict) or hasattr(result, "_fields") or trees.is_record(result):
        found = [(path.removeprefix("output."), x) for path, x in found]
    if len(dict(found)) < len(found):
        raise ValueError("onnx.export: two results have one name; rename a key that has a dot")
    wrong = [type(x).__name__ for _, x in found if not isinstance(x, Array)]
    if wrong or not found:
        raise TypeError(
            "onnx.export: the function must give arrays, alone or in tuples, lists and dicts, "
            f"but it gives {', '.join(wrong) or 'none'}"
        )
    return found


def _models(f: Callable[..., Any], args: tuple[Any, ...]) -> list[trees.Stateful]:
    """The Modules that a call reaches, as far as it gets while their device is not known."""
    tracer, ledger = Tracer(), Lookups(Guards())

    def traced(x: Any) -> Any:
        if not _is_input(x):
            ledger.constant(x, "an argument")
            return x
        device = x.device if isinstance(x, Array) else resolve(None)
        return tracer.array(Value(tuple(x.shape), as_dtype(x.dtype), device))

    try:
        with contextlib.suppress(Exception), dispatch.intercepting(tracer):
            Watcher(ledger).call(f, trees.map_leaves(traced, args), {})
    finally:
        undo(changes(ledger))
    return [each.value for each in ledger.known.values() if isinstance(each.value, trees.Stateful)]


def _objects(args: tuple[Any, ...]) -> list[Any]:
    """The dicts and lists in which the arguments, at any depth, keep their contents."""
    seen, pending = {}, list(args)
    while pending:
        node = pending.pop()
        if id(node) in seen or inspect.ismodule(node) or callable(node):
            continue
        seen[id(node)] = node
        if isinstance(node, (dict, list, tuple)):
            pending += node.values() if isinstance(node, dict) else node
        elif hasattr(node, "__dict__") and not isinstance(node, (Device, DType, trees.Stateful)):
            pending.append(vars(node))
    return [node for node in seen.values() if type(node) in (dict, list)]


def _refuse_assignments(holder: Any, before: dict[Any, Any]) -> None:
    """An object's new entry without an array, such as a cached property, loses nothing."""
    for key, x in trees.children(holder):
        if x is before.get(key):
            continue
        if key in before or any(isinstance(leaf, Array) for leaf in trees.leaves(x)):
            raise Unexportable(
                f"onnx.export: the function assigns {key!r} in an object among its arguments, and "
                "an ONNX file keeps no state; pass the state in a dict of arrays"
            )


@contextlib.contextmanager
def _restoring(models: list[trees.Stateful], others: list[Any]) -> Iterator[list[Storage]]:
    """Undo what a call assigns in `models`, and in `others`, which are dicts and lists.

    The list gets the storages that it replaced in the models.
    """
    holders: list[Any] = others + [
        vars(node) if isinstance(node, trees.Stateful) else node
        for model in models
        for _, node in trees.walk(model)
        if isinstance(node, (dict, list, trees.Stateful))
    ]
    saved = [(holder, holder.copy()) for holder in holders]
    before = [(model, trees.arrays(model)) for model in models]
    rebound: list[Storage] = []
    try:
        yield rebound
        for model, arrays in before:
            now = trees.arrays(model)
            rebound += [x._storage.root for path, x in arrays.items() if now.get(path) is not x]
    finally:
        for holder, contents in saved:
            if _identities(holder) != _identities(contents):  # other threads may be reading it
                holder.clear()
                (holder.extend if isinstance(holder, list) else holder.update)(contents)


def _identities(holder: Any) -> list[tuple[Any, int]]:
    return [(key, id(child)) for key, child in trees.children(holder)]
