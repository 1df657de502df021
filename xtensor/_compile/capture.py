"""Runs a function on stand-ins for its arguments, and keeps what it takes to repeat the call."""

import copy
import dataclasses
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xtensor._compile.arguments import Arguments, offset_in
from xtensor._compile.dataflow import Dataflow, Value
from xtensor._compile.fingerprints import attributes
from xtensor._compile.floats import Floats, TracedFloat
from xtensor._compile.tracer import TracedStorage, Tracer
from xtensor._core import dispatch, trees
from xtensor._core.array import Array
from xtensor._core.errors import TraceError
from xtensor._core.storage import Storage


class Call(NamedTuple):
    """What the results of one call are made of."""

    arguments: Arguments
    floats: list[Any]
    outputs: list[Storage]
    made: dict[int, Any]  # what has been built, so that an object returned twice is one object


Builder = Callable[[Call], Any]


class Capture:
    """A traced call. Its inputs are the arguments' regions, then captured storages, then floats."""

    def __init__(
        self,
        function: Callable[..., Any],
        tree: tuple[Any, ...],
        arguments: Arguments,
        tracer: Tracer,
    ) -> None:
        """`tree` is (args, options), and `arguments` the walk over it."""
        self.floats = Floats(tracer, arguments.floats)
        regions = arguments.regions()
        values = [Value((r.size,), r.storage.dtype, r.storage.device) for r in regions]
        storages = [TracedStorage(tracer, value) for value in values]
        # For each region: one of its arrays, and that array's distance in bytes from the start.
        self.anchors: list[tuple[int, int]] = []
        twins: dict[int, Any] = {}
        for region, storage in zip(regions, storages, strict=True):
            for position in region.members:
                x = arguments.arrays[position]
                twins[id(x)] = x._over(storage)
                twins[id(x)]._offset = offset_in(region, x)
            first = twins[id(arguments.arrays[region.members[0]])]
            self.anchors.append((region.members[0], first._offset * first._dtype.itemsize))

        stand_in = _StandIn(twins, arguments, self.floats)
        learned = [(x, twins[id(x)]) for x in arguments.arrays if isinstance(x, trees.Parameter)]
        args, options = (stand_in.copy(part) for part in tree)
        try:
            with dispatch.intercepting(tracer):
                result = function(*args, **options)
                tracer.finish()
                builders = _Builders(tracer, stand_in, arguments, storages, self.anchors)
                self.result = builders.of(result)
                changes = list(stand_in.changes())
                self.changes = [
                    (builders.argument(branch), key, builders.of(value))
                    for branch, key, value in changes
                ]
                self.changed = {builders.positions[id(branch)] for branch, _, _ in changes}
                self._freezes = [
                    (builders.argument(x), twin.trainable)
                    for x, twin in learned
                    if twin.trainable != x.trainable
                ]
        finally:
            self.floats.tracer = None
        if any(twin._dtype is not x._dtype or twin.device is not x.device for x, twin in learned):
            raise TraceError(
                "the compiled function moves or converts a model; call its to_device or astype "
                "outside the function"
            )
        self.captured = list(tracer.captured)
        values += [value for value, _ in tracer.captured.values()]
        storages += [storage for _, storage in tracer.captured.values()]
        pairs = zip(values, storages, strict=True)
        written = {value: storage.value for value, storage in pairs if storage.value is not value}
        outputs = [storage.value for storage in builders.outputs]
        inputs = [*values, *self.floats.inputs.values()]
        self.dataflow = Dataflow(inputs, tracer.nodes, outputs, written)
        self.written = [number for number, value in enumerate(values) if value in written]
        self.pins = [(n, arguments.floats[n].hex()) for n in sorted(self.floats.pinned)]

    def finish(self, call: Call) -> Any:
        """Repeat the function's changes to its arguments' branches, and give its result."""
        result = self.result(call)
        if self.changes:
            for branch, key, value in [(b(call), key, v(call)) for b, key, v in self.changes]:
                trees.set_child(branch, key, value)
        for parameter, trainable in self._freezes:
            parameter(call).trainable = trainable
        return result


class _StandIn(trees.StandIn):
    """Also replaces floats and NumPy arrays, in the order in which `Arguments` met them."""

    def __init__(self, twins: dict[int, Array], arguments: Arguments, floats: Floats) -> None:
        super().__init__(lambda x: twins[id(x)])
        self._uploads = arguments.uploads
        self._floats = (TracedFloat(floats, index) for index in range(floats.count))
        self._in_state = False

    def copy(self, node: Any) -> Any:
        if not self._in_state and isinstance(node, float):
            return next(self._floats)
        if isinstance(node, tuple):  # one tuple that appears twice has its floats counted twice
            return trees.rebuild(node, [self.copy(child) for child in node])
        was_in_state = self._in_state
        self._in_state |= isinstance(node, trees.Stateful)
        try:
            return super().copy(self._uploads.get(id(node), node))
        finally:
            self._in_state = was_in_state


def _holds_traced(node: Any) -> bool:
    """Whether an object of some other class has results of the trace in its attributes."""
    return any(
        isinstance(leaf, TracedFloat)
        or (isinstance(leaf, Array) and isinstance(leaf._storage.root, TracedStorage))
        for leaf in trees.leaves(list(attributes(node).values()))
    )


class _Builders:
    """Turns objects that hold traced arrays into functions that make them for a real call."""

    def __init__(
        self,
        tracer: Tracer,
        stand_in: trees.StandIn,
        arguments: Arguments,
        regions: list[TracedStorage],
        anchors: list[tuple[int, int]],
    ) -> None:
        self._tracer, self._stand_in = tracer, stand_in
        self.positions = {id(each): n for n, each in enumerate(arguments.objects)}
        self._anchors = dict(zip(regions, anchors, strict=True))
        self._alive: list[Any] = []  # so that no two objects met have one id
        self.outputs: dict[TracedStorage, int] = {}

    def argument(self, original: Any) -> Builder:
        position = self.positions[id(original)]
        return lambda call: call.arguments.objects[position]

    def of(self, node: Any) -> Builder:
        if isinstance(node, TracedFloat):
            index = node.index
            return lambda call: call.floats[index]
        original = self._stand_in.stands_for(node)
        if original is not None and id(original) in self.positions:
            return self.argument(original)
        make = self._new(node)
        if make is None:
            return lambda call: node
        identity = id(node)
        self._alive.append(node)

        def once(call: Call) -> Any:
            if identity not in call.made:
                call.made[identity] = make(call)
            return call.made[identity]

        return once

    def _new(self, node: Any) -> Builder | None:
        if isinstance(node, Array):
            return self._array(node)
        if isinstance(node, (np.ndarray, set, bytearray)):
            return lambda call: node.copy()
        if isinstance(node, (dict, list, tuple)):
            parts = [self.of(child) for _, child in trees.children(node)]
            hollow = trees.rebuild(node, [None] * len(parts))
            beside = attributes(node) if isinstance(node, tuple) else {}
            extras = {name: self.of(value) for name, value in beside.items()}

            def branch(call: Call) -> Any:
                twin = trees.rebuild(hollow, [part(call) for part in parts])
                for name, extra in extras.items():
                    vars(twin)[name] = extra(call)
                return twin

            return branch
        is_record = dataclasses.is_dataclass(node) and not isinstance(node, type)
        is_bag = isinstance(node, (trees.Stateful, types.SimpleNamespace)) or _holds_traced(node)
        if not (is_record or is_bag):
            return None
        names = [f.name for f in dataclasses.fields(node)] if is_record else list(vars(node))
        fields = {name: self.of(getattr(node, name)) for name in names}

        def record(call: Call) -> Any:
            twin = copy.copy(node)
            for name, part in fields.items():
                object.__setattr__(twin, name, part(call))
            return twin

        return record

    def _array(self, x: Array) -> Builder | None:
        root = x._storage.root
        if not isinstance(root, TracedStorage):
            return lambda call: x._over(root)
        self._tracer.storage_of(x)  # raises if it is another trace's
        if root in self._anchors:
            position, distance = self._anchors[root]

            def view(call: Call) -> Array:
                anchor = call.arguments.arrays[position]
                result = x._over(anchor._storage)
                result._offset += (
                    anchor._offset * anchor._dtype.itemsize - distance
                ) // x._dtype.itemsize
                return result

            return view
        number = self.outputs.setdefault(root, len(self.outputs))
        return lambda call: x._over(call.outputs[number])
