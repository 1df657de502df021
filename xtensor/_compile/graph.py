"""`xt.trace`: a function's graph, to read, to save and to run."""

import dataclasses
import os
import re
from collections.abc import Callable, Iterator
from contextvars import copy_context
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from xtensor._compile.arguments import Arguments
from xtensor._compile.capture import Capture, Run, named_nodes
from xtensor._compile.function import unbound
from xtensor._compile.passes.dead_code import remove_dead_code
from xtensor._compile.replay import Replay
from xtensor._compile.watching.changes import changes
from xtensor._compile.watching.guards import Guards
from xtensor._core import dispatch, trees, views
from xtensor._core.array import Array
from xtensor._core.device import Device, resolve
from xtensor._core.dtypes import DType
from xtensor._core.layout import Shape, contiguous_strides
from xtensor._core.locks import new_lock
from xtensor._core.spec import ArraySpec
from xtensor._core.storage import Storage
from xtensor._graph.dataflow import Dataflow, Scalar, Value, View
from xtensor._graph.nested import moved


@dataclasses.dataclass(frozen=True)
class GraphNode:
    """One value of a graph: an input, or a result of an op."""

    name: str
    op: str  # "input" for an argument, a closed-over array or a float
    inputs: tuple[str, ...]  # the names of the nodes that it reads
    shape: Shape
    dtype: DType
    source: str  # file and line
    text: str  # the call, with its views, scalars and parameters


class Graph:
    """What a function does to arrays. Print it, save it, or call it like the function.

    It takes arguments with the traced shapes and dtypes, all on any one device.
    """

    _depends_on = ("_original",)  # for a compiled function that calls this graph
    _holds = ("_original",)  # where `grad` looks for weights

    def __init__(
        self, f: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]
    ) -> None:
        self._original = f
        self._function, self._args, self._options = unbound(f)
        tree = trees.map_leaves(_placeholder, (self._args + args, self._options | options))
        arguments, guards = Arguments(tree), Guards(on_any_device=True)
        run = Run(self._function, tree, arguments, guards)
        try:
            copy_context().run(run.call)
            self._capture = capture = Capture(run, changes(run.ledger))
        finally:
            run.undo()
        self._guard, self._is_repeatable = guards.build(), run.ledger.obstacle is None
        self._key, self._replays = _portable(arguments), dict[Device | None, Replay]()
        self.name = getattr(f, "__name__", type(f).__name__)

        paths = {id(node): path for path, node in reversed(named_nodes(self._function, tree))}
        anchors = [arguments.arrays[position] for position, _ in capture.anchors]
        inputs = [(paths.get(id(x), "argument"), x._shape) for x in anchors]
        for root in run.tracer.captured:
            known = run.ledger.arrays.get(root)
            x = known.value if known and views.is_whole(known.value) else views.whole(root)
            inputs.append((paths.get(id(x), known.path if known else "closed_over"), x._shape))
        inputs += [("random" if source else "float", ()) for source, _ in capture.numbers]
        graph = remove_dead_code(capture.dataflow)
        self._names: dict[Value, tuple[str, Shape]] = {}
        self.nodes: tuple[GraphNode, ...] = tuple(self._describe(graph, inputs))
        self.outputs = tuple(self._names[value][0] for value in graph.outputs)
        self._writes = [(self._names[a][0], self._names[b][0]) for a, b in graph.written.items()]

    def _describe(self, graph: Dataflow, inputs: list[tuple[str, Shape]]) -> Iterator[GraphNode]:
        taken: set[str] = set()
        for value, (name, shape) in zip(graph.inputs, inputs, strict=True):
            name = _printable(name)
            name = f"{name}#{len(taken)}" if name in taken or name.startswith("%") else name
            taken.add(name)
            self._names[value] = name, shape
            yield GraphNode(name, "input", (), shape, value.dtype, "", "input")
        for node in graph.nodes:
            params = {k: v for k, v in node.params.items() if k not in ("shape", "dtype", "data")}
            parts = [*map(self._operand, node.operands), *(f"{k}={v!r}" for k, v in params.items())]
            reads = tuple(dict.fromkeys(self._names[view.value][0] for view in node.views))
            op, source = node.primitive.name, f"{Path(node.origin.file).name}:{node.origin.line}"
            for value in node.results:
                name = f"%{len(self._names) - len(inputs)}"
                shape = self._names[node.base][1] if node.base else value.shape
                self._names[value] = name, shape
                yield GraphNode(
                    name, op, reads, shape, value.dtype, source, f"{op}({', '.join(parts)})"
                )

    def _operand(self, x: View | Scalar) -> str:
        if isinstance(x, Scalar):
            return repr(x.number)
        name, shape = self._names[x.value]
        if x.is_whole():
            return name if x.shape == shape else f"{name}.reshape{x.shape}"
        return f"{name}.view(shape={x.shape}, strides={x.strides}, offset={x.offset})"

    def __str__(self) -> str:
        lines = [f"graph {self.name}:"]
        for node in self.nodes:
            source = f"  # {node.source}" if node.source else ""
            lines.append(f"  {node.name}: {_type(node)} = {node.text}{source}")
        lines += [f"  {target}[...] = {value}" for target, value in self._writes]
        return "\n".join([*lines, f"  return {', '.join(self.outputs)}".rstrip()])

    __repr__ = __str__

    def _edges(self) -> list[tuple[int, int]]:
        numbers = {node.name: number for number, node in enumerate(self.nodes)}
        return [(numbers[name], n) for n, node in enumerate(self.nodes) for name in node.inputs]

    def to_dot(self) -> str:
        """The graph in Graphviz's language."""

        def quoted(*lines: str) -> str:
            escaped = (
                re.sub(r'(["\\])', r"\\\1", _printable(line)).replace("&", "&amp;")
                for line in lines
            )
            return '"' + "\\n".join(escaped) + '"'

        lines = [f"digraph {quoted(self.name)} {{"]
        for number, node in enumerate(self.nodes):
            label = quoted(*filter(None, (f"{node.name} = {node.op}", _type(node), node.source)))
            outline = "ellipse" if node.op == "input" else "box"
            rings = 1 + (node.name in self.outputs)
            lines.append(f"  n{number} [label={label}, shape={outline}, peripheries={rings}];")
        return "\n".join([*lines, *(f"  n{a} -> n{b};" for a, b in self._edges()), "}", ""])

    def to_graphml(self) -> str:
        """The graph as GraphML."""
        fields = ("name", "op", "shape", "dtype", "source")
        root = ElementTree.Element("graphml", xmlns="http://graphml.graphdrawing.org/xmlns")
        for field in fields:
            ElementTree.SubElement(
                root, "key", {"id": field, "for": "node", "attr.name": field, "attr.type": "string"}
            )
        graph = ElementTree.SubElement(
            root, "graph", id=_printable(self.name), edgedefault="directed"
        )
        for number, node in enumerate(self.nodes):
            element = ElementTree.SubElement(graph, "node", id=f"n{number}")
            for field in fields:
                ElementTree.SubElement(element, "data", key=field).text = _printable(
                    str(getattr(node, field))
                )
        for a, b in self._edges():
            ElementTree.SubElement(graph, "edge", source=f"n{a}", target=f"n{b}")
        ElementTree.indent(root)
        return ElementTree.tostring(root, encoding="unicode") + "\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write DOT for a name that ends in .dot or .gv, and GraphML for .graphml."""
        writers = {".dot": self.to_dot, ".gv": self.to_dot, ".graphml": self.to_graphml}
        if Path(path).suffix.lower() not in writers:
            raise ValueError(f"{path}: a graph's file name must end in .dot, .gv or .graphml")
        dispatch.rule_out_replay("it uses a file")
        Path(path).write_text(writers[Path(path).suffix.lower()](), encoding="utf-8")

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        """Run the graph, on the arguments' device."""
        hook = dispatch.interceptor.get()
        if dispatch.differentiating.get() or (hook and hook.tracer) or not self._is_repeatable:
            return self._original(*args, **options)
        arguments = Arguments((self._args + args, self._options | options))
        fits = _portable(arguments) == self._key
        floats = self._capture.floats.evaluate(arguments.floats) if fits else None
        found = None if floats is None else self._guard(arguments.objects)
        if floats is None or not isinstance(found, list):
            wanted = ", ".join(f"{n.name}: {_type(n)}" for n in self.nodes if n.op == "input")
            raise ValueError(
                f"the graph of {self.name} takes arguments with the traced layouts and Python "
                f"values ({found or wanted}); trace it again, or use xt.compile, which does so by "
                "itself"
            )
        others = [x for x in found if isinstance(x, Array)]
        devices = {x.device for x in arguments.arrays or others}
        device = devices.pop() if len(devices) == 1 else None
        if device not in self._replays:
            self._replays[device] = self._replay_on(device)
        replay = self._replays[device]
        if (memory := replay.bind(arguments, found)) is None:
            return self._original(*args, **options)
        for number, (storage, value) in enumerate(zip(memory[0], replay.inputs, strict=False)):
            if storage.device is not value.device:
                if number in self._capture.written:
                    raise ValueError(
                        f"the graph writes to an array on {storage.device} that is no argument; "
                        f"move it to {value.device}, or pass it in"
                    )
                memory[0][number] = value.device._backend.transfer(views.whole(storage))._storage
        return replay.run(arguments, found, floats, memory)

    def _replay_on(self, device: Device | None) -> Replay:
        capture, graph = self._capture, self._capture.dataflow
        used = {value.device for value in graph.values}
        if device is not None and len(used) == 1 and used != {device}:
            graph = moved(graph, device)
        return Replay(capture, graph, new_lock())


def _type(node: GraphNode) -> str:
    return f"{node.dtype}[{', '.join(map(str, node.shape))}]"


def _printable(text: str) -> str:
    """`text` with escapes for the characters that would break a line, or that XML cannot hold."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _placeholder(leaf: Any) -> Any:
    if not isinstance(leaf, ArraySpec):
        return leaf
    value = Value(leaf.shape, leaf.dtype, resolve(None))
    storage = Storage(None, value.size, leaf.dtype, value.device)
    return Array(storage, leaf.dtype, leaf.shape, contiguous_strides(leaf.shape))


def _portable(arguments: Arguments) -> list[Any]:
    """The key of a call, with the devices numbered in order of appearance."""
    numbers = {id(x.device): None for x in arguments.arrays}
    order = {device: number for number, device in enumerate(numbers)}
    return [
        (*item[:3], order[item[3]], item[4])
        if type(item) is tuple and len(item) == 5 and item[3] in order
        else item
        for item in arguments.key
    ]


def trace(f: Callable[..., Any], /, *args: Any, **options: Any) -> Graph:
    """The graph of `f` for arguments like these. An `ArraySpec` may stand for any array.

    Nothing is computed, and no argument is changed.
    """
    return Graph(f, args, options)
