"""`xt.vmap`."""

import functools
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from xtensor._compile.replay import holding
from xtensor._control.leaves import as_leaf, leaf_name, refusal, stackable
from xtensor._control.tracing import Traced, refuse_overlaps, scrambled, traced
from xtensor._core import elementwise, layers, trees, views
from xtensor._core.array import Array
from xtensor._core.elementwise_ops import Elementwise
from xtensor._core.errors import TraceError
from xtensor._core.layout import as_axis
from xtensor._graph.batch_rules import with_rows
from xtensor._graph.batching import batch
from xtensor._graph.dataflow import Dataflow, Value, needed_for
from xtensor._graph.inner import value_like
from xtensor._graph.interpreter import interpret
from xtensor.random._generator import counters

Function = Callable[..., Any]
Visit = Callable[[trees.Keys, Any, int | None], Any]


def _along(visit: Visit, what: str, axes: Any, tree: Any, keys: trees.Keys = ()) -> Any:
    """`tree` with `visit(keys, leaf, axis)` for each mapped leaf, and for each part that is not."""
    if axes is None:
        return visit(keys, tree, None)
    if not trees.is_container(axes):
        leaves, spec = trees.flatten(tree)
        pairs = zip(spec.paths, leaves, strict=True)
        return trees.unflatten(
            spec, [x if x is None else visit(keys + k, x, axes) for k, x in pairs]
        )
    given = dict(trees.children(axes))
    children = dict(trees.children(tree)) if trees.is_container(tree) else {}
    if given.keys() != children.keys():
        root = "args" if what == "in_axes" else "result"
        found = f"the entries {list(children)}" if children else "none"
        cause = f"{what} has the entries {list(given)} where {leaf_name(root, keys)} has {found}"
        raise refusal("vmap", cause, "give an axis or None for each")
    return trees.rebuild(
        tree, [_along(visit, what, given[k], x, (*keys, k)) for k, x in children.items()]
    )


class _Arguments:
    """The mapped arrays with their rows first, and the arguments that the rows share."""

    def __init__(self, in_axes: Any, args: tuple[Any, ...]) -> None:
        self.rows: list[Array] = []
        self.shared: list[Any] = []
        self._sizes: dict[str, int] = {}
        self._leaves, self.spec = trees.flatten(_along(self._visit, "in_axes", in_axes, args))
        if len(set(self._sizes.values())) != 1:
            found = ", ".join(f"{name} has {size}" for name, size in self._sizes.items())
            cause = f"the numbers of rows differ: {found}" if found else "no argument is mapped"
            raise refusal("vmap", cause, "map arrays along axes of one size")
        self.size, self.key = len(self.rows[0]), (self.spec, *self._leaves)

    def _visit(self, keys: trees.Keys, node: Any, axis: int | None) -> float:
        """A leaf that says where `node` is kept."""
        if axis is None:
            self.shared.append(node)
            return -float(len(self.shared))
        x, name = as_leaf(node), leaf_name("args", keys)
        if not isinstance(x, Array) or not -x.ndim <= axis < x.ndim:
            form = f"has shape {x._shape}" if isinstance(x, Array) else f"is a {type(x).__name__}"
            raise refusal(
                "vmap", f"{name} {form}, so it has no axis {axis}", "give it None in in_axes"
            )
        self.rows.append(views.move_axis(x, axis, 0))
        self._sizes[name] = x._shape[axis]
        return float(len(self.rows))

    def around(self, rows: tuple[Array, ...]) -> Any:
        """The arguments for one row."""
        leaves = [
            n and (rows[int(n) - 1] if n > 0 else self.shared[-int(n) - 1]) for n in self._leaves
        ]
        return trees.unflatten(self.spec, leaves)


def _starts(graph: Dataflow, counter: Value, x: Array, size: int) -> tuple[Array, Array]:
    """For a generator's counter `x`: where each row starts, and where the last one ends."""
    last, rows = (
        graph.written[counter],
        views.reshape(counters(size, x.device), (size, *[1] * x.ndim)),
    )
    advance = Dataflow.of(needed_for(graph.nodes, [last]), [last])
    if advance.inputs != [counter] or not all(
        isinstance(n.primitive, Elementwise) for n in advance.nodes
    ):
        return scrambled(x + rows), x + size  # how much a row draws is not known beforehand
    each = views.reshape(interpret(advance, [x])[0], x._shape) - x
    return x + rows * each, x + each * size


def _is_repeatable(graph: Dataflow, value: Value) -> bool:
    """Whether the writes to an input do the same when they are made again."""
    earlier = {value}
    for node in graph.nodes:
        if any(view.value in earlier for view in node.views[node.base is not None :]):
            return False
        if node.base in earlier and node.results[0] is not graph.written[value]:
            earlier.add(node.results[0])
    return True


def _for_all_rows(found: Traced, rows: list[Array]) -> tuple[list[Array], tuple[bool, ...]]:
    """The outputs, and which have rows. The writes are made too."""
    graph, size, given = found.trace.graph, len(rows[0]), len(rows)
    arrays = dict(zip(graph.inputs, [*rows, *found.inputs(size)], strict=True))
    written = [value for value in graph.inputs if value in graph.written]
    targets, ends = dict(arrays), {}
    for value in found.trace.counters:
        arrays[value], ends[value] = _starts(graph, value, arrays[value], size)
    mapped = tuple(n < given or value in ends for n, value in enumerate(graph.inputs))
    everything = Dataflow(
        graph.inputs, graph.nodes, graph.outputs + [graph.written[v] for v in written], {}
    )
    results, flags = batch(everything, size, list(arrays.values()), mapped)
    count = len(graph.outputs)
    for value, y, has_rows in zip(written, results[count:], flags[count:], strict=True):
        if value in graph.inputs[:given]:
            ends[value] = with_rows(y, has_rows, size)
        elif value not in ends:
            if has_rows or not _is_repeatable(graph, value):
                origin = next(n.origin for n in graph.nodes if graph.written[value] in n.results)
                what = (
                    "each row writes its own values into"
                    if has_rows
                    else "each row reads and writes"
                )
                raise TraceError(
                    f"vmap: {what} an array that the rows share, by a write at {origin.quoted()}; "
                    "map over that array too, make it inside the function, or put a model that "
                    "keeps running statistics in eval mode"
                )
            ends[value] = y if size else targets[value]
    for value, last in ends.items():
        elementwise.write(targets[value], views.reshape(last, targets[value]._shape))
    return results[:count], flags[:count]


def _check_axes(what: str, axes: Any) -> None:
    for axis in trees.leaves(axes):
        if (axis is not None and not isinstance(axis, (int, np.integer))) or isinstance(axis, bool):
            raise TypeError(
                f"vmap: {what} takes integers and None, alone or in a tree, not {axis!r}"
            )


def _mapped_method(in_axes: Any, out_axes: Any, method: Function) -> Function:
    def mapped(self: Any, /, *args: Any, **options: Any) -> Any:
        return vmap(types.MethodType(method, self), in_axes, out_axes)(*args, **options)

    return mapped


def vmap(f: Function, in_axes: Any = 0, out_axes: Any = 0) -> Function:
    """A function that calls `f` for each row of its arguments and stacks the results, in one pass.

    `in_axes` is the axis of the rows: one for all positional arguments, or a tuple with an entry
    for each, which may be a tree. None is for what all rows share, as they do keyword arguments.
    `out_axes` says in the same way where the results get that axis. `f` is traced.
    For a Module it gives a Module.
    """
    if not callable(f):
        raise TypeError(f"vmap takes a function or a Module, not {type(f).__name__}")
    _check_axes("in_axes", in_axes)
    _check_axes("out_axes", out_axes)
    if layers.is_layer(f):
        method = functools.partial(_mapped_method, in_axes, out_axes)
        return layers.transformed(f, method)  # type: ignore[no-any-return]

    @functools.wraps(f, updated=())
    def mapped(*args: Any, **options: Any) -> Any:
        given = _Arguments(in_axes, args)

        def call(f: Function, *rest: Any) -> Any:
            result = f(*given.around(rest[len(objects) - 1 :]), **options)
            return stackable("vmap", "result", result, given.rows[0].device)

        objects = [f, *given.shared, *options.values()]
        values = [value_like(x, has_rows=True) for x in given.rows]
        found = traced("vmap", call, objects, values, (given.key, *options))
        graph = found.trace.graph
        refuse_overlaps(
            "vmap", [*given.rows, *found.outer], [v in graph.written for v in graph.inputs]
        )
        with holding(found.locks(len(values))):
            results, flags = _for_all_rows(found, given.rows)
        has_rows = {id(y): flag for y, flag in zip(results, flags, strict=True)}

        def placed(keys: trees.Keys, y: Any, axis: int | None) -> Any:
            if axis is not None:
                rows = with_rows(y, has_rows[id(y)], given.size)
                rows = views.move_axis(rows, 0, as_axis("vmap: out_axes", axis, rows.ndim))
                return rows.copy() if rows._readonly else views.contiguous(rows)
            if any(has_rows.get(id(leaf)) for leaf in trees.leaves(y)):
                cause = f"{leaf_name('result', keys)} differs from row to row"
                raise refusal("vmap", cause, "give it an axis in out_axes")
            return y

        return _along(placed, "out_axes", out_axes, found.trace.result(results))

    return mapped
