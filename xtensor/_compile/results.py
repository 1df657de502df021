"""Makes, for each replay, the objects that the traced call returned or assigned."""

import collections
import copy
import gc
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xtensor._compile.arguments import Arguments
from xtensor._compile.floats import TracedFloat
from xtensor._compile.watching.ledger import Known
from xtensor._compile.watching.lookups import Lookups
from xtensor._compile.watching.natures import RANDOM, Nature, is_plain, nature_of
from xtensor._core import mirrors, parameter, trees
from xtensor._core.array import Array
from xtensor._core.origin import Origin
from xtensor._core.stand_in import StandIn
from xtensor._core.storage import Storage
from xtensor._graph.tracer import TracedStorage, Tracer

_MOST_SEARCHED = 10_000


class Call(NamedTuple):
    """What the results of one call are made of."""

    arguments: Arguments
    found: list[Any]  # by the guard
    floats: list[Any]
    outputs: list[Storage]
    made: dict[int, Any]  # what has been built, so that an object returned twice is one object


Builder = Callable[[Call], Any]


class Builders:
    """Turns objects that hold traced arrays into functions that make them for a real call."""

    def __init__(
        self,
        tracer: Tracer,
        copies: StandIn,
        ledger: Lookups,
        arguments: Arguments,
        anchors: list[int],
    ) -> None:
        """`anchors` has, for each region, the position of one of its arrays."""
        self._tracer, self._copies, self._ledger = tracer, copies, ledger
        self._positions = {id(each): n for n, each in enumerate(arguments.objects)}
        self._anchors = {
            region: (position, arguments.arrays[position])
            for region, position in zip(tracer.regions, anchors, strict=True)
        }
        self._builders: dict[int, tuple[Builder | None, Any]] = {}  # holds each, to keep its id
        self._mirrored: list[Storage] = []
        self.outputs: dict[TracedStorage, int] = {}

    def known(self, known: Known) -> Builder:
        """For an object that was there before the call."""
        position = self._ledger.guards.result(known.name)
        return lambda call: call.found[position]

    def of(self, node: Any) -> Builder:
        """For any object."""
        if isinstance(node, TracedFloat):
            index = node.index
            return lambda call: call.floats[index]
        if is_plain(node):
            return lambda call: node
        position = self._positions.get(id(self._copies.stands_for(node)))
        if position is not None:
            return lambda call: call.arguments.objects[position]
        if id(node) in self._ledger.known:
            return self.known(self._ledger.known[id(node)])
        identity = id(node)
        if identity not in self._builders:
            self._builders[identity] = None, node
            self._builders[identity] = _once(identity, self._new(node)), node
        return self._builders[identity][0] or self._refused(node, "that contains itself")

    def _refused(self, node: Any, why: str) -> Builder:
        code = getattr(node, "__code__", None) or getattr(node, "gi_code", None)
        origin = code and Origin(code.co_filename, code.co_firstlineno)
        self._ledger.give_up(f"it gives away a {type(node).__name__} {why},", origin)
        return lambda call: None

    def _new(self, node: Any) -> Builder:
        kind = type(node)
        if isinstance(node, Array):
            return self._array(node)
        if isinstance(node, (np.ndarray, bytearray)) and not self._is_of_this_call(node):
            template = node.copy()
            return lambda call: template.copy()
        if isinstance(node, RANDOM):  # seeded by the function, or its use was an obstacle
            generator = copy.deepcopy(node)
            return lambda call: copy.deepcopy(generator)
        if kind in (set, frozenset, collections.deque, slice, types.MethodType):
            return self._from_entries(node)
        if trees.is_branch(node) or trees.is_plain_object(node):
            return self._branch(node)
        if self._is_of_this_call(node):
            return self._refused(node, "that a replay cannot make again")
        return lambda call: node

    def _from_entries(self, node: Any) -> Builder:
        kind = type(node)
        if kind is slice or kind is types.MethodType:
            names = ("start", "stop", "step") if kind is slice else ("__func__", "__self__")
            fields = [self.of(getattr(node, name)) for name in names]
            return lambda call: kind(*[field(call) for field in fields])
        parts, limit = (
            [self.of(each) for each in node],
            [node.maxlen] if kind is collections.deque else [],
        )
        return lambda call: kind([part(call) for part in parts], *limit)

    def _branch(self, node: Any) -> Builder:
        kind = type(node)
        parts = [self.of(child) for _, child in trees.children(node)]
        if kind is list or kind is tuple:
            return lambda call: kind([part(call) for part in parts])
        if kind is dict:
            keys = [self.of(key) for key in node]
            return lambda call: {k(call): v(call) for k, v in zip(keys, parts, strict=True)}
        template = trees.rebuild(node, [None] * len(parts))
        beside = trees.attributes(node) if isinstance(node, (dict, list, tuple)) else {}
        extras = {name: self.of(value) for name, value in beside.items()}

        def branch(call: Call) -> Any:
            twin = trees.rebuild(template, [part(call) for part in parts])
            for name, extra in extras.items():
                trees.set_attribute(twin, name, extra(call))
            return twin

        return branch

    def _is_of_this_call(self, node: Any) -> bool:
        """Whether an object leads to an array, a float or another object that differs by call."""
        pending, seen = [node], {id(node)}
        while pending and len(seen) < _MOST_SEARCHED:
            each = pending.pop()
            nature = nature_of(each)
            if isinstance(each, TracedFloat) or nature in (Nature.ARRAY, Nature.OPAQUE):
                return True
            if id(each) in self._ledger.known:
                if nature in (Nature.OBJECT, Nature.DICT, Nature.LIST):
                    return True
            elif nature not in (Nature.CLASS, Nature.MODULE, Nature.SCALAR):
                inside = gc.get_referents(each)
                if nature is Nature.FUNCTION:  # a closure's variables would be shared by all calls
                    if each.__closure__:
                        return True
                    inside = [each.__defaults__, each.__kwdefaults__]
                elif isinstance(each, np.ndarray) and each.dtype.hasobject:
                    inside = list(each.flat)
                pending += (x for x in inside if id(x) not in seen)
                seen.update(map(id, inside))
        return False

    def _array(self, x: Array) -> Builder:
        dtype, shape, strides, offset, readonly = (
            x._dtype,
            x._shape,
            x._strides,
            x._offset,
            x._readonly,
        )
        memory = self._memory(x)
        if isinstance(x, parameter.Parameter):
            flags = x.trainable, x._is_guest
            return lambda call: parameter.over(
                Array(memory(call)[0], dtype, shape, strides, offset, readonly), *flags
            )

        def array(call: Call) -> Array:
            storage, shift = memory(call)
            return Array(storage, dtype, shape, strides, offset + shift // dtype.itemsize, readonly)

        return array

    def _memory(self, x: Array) -> Callable[[Call], tuple[Storage, int]]:
        """Gives the storage of `x`, and by how many bytes `x` has moved in it since the trace."""
        root, ledger = x._storage.root, self._ledger
        if x._storage.region in self._anchors:
            position, anchor = self._anchors[x._storage.region]
            start, itemsize = anchor._offset, anchor._dtype.itemsize

            def of_argument(call: Call) -> tuple[Storage, int]:
                anchor = call.arguments.arrays[position]
                return anchor._storage, (anchor._offset - start) * itemsize

            return of_argument
        if (source := self._tracer.source_of(x._storage)) in ledger.arrays:
            holder = self.known(ledger.arrays[source])
            return lambda call: (holder(call)._storage, 0)
        if not isinstance(root, TracedStorage):
            return lambda call: (source, 0)
        self._tracer.locate(x)  # raises if it is another trace's
        number = self.outputs.setdefault(root, len(self.outputs))
        if root.mirror is not None and root not in self._mirrored:
            self._mirrored.append(root)
        return lambda call: (call.outputs[number], 0)

    def links(self) -> list[Builder]:
        """For the results that are views by a 0-d index: what ties each to its source again.

        Call it last. Nothing can write to a source that does not outlive the call.
        """
        found = []
        for root in self._mirrored:
            assert root.mirror is not None
            origin = root.mirror.source._storage.root
            if not isinstance(origin, TracedStorage) or origin in self.outputs:
                found.append(self._link(root.mirror))
        return found

    def _link(self, mirror: mirrors.Mirror) -> Builder:
        assert mirror.picked is not None
        picked, source, flat = map(self._array, (mirror.picked, mirror.source, mirror.flat))
        axis, count = mirror.axis, mirror.count
        return lambda call: mirrors.Mirror(picked(call), source(call), axis, count, flat(call))


def _once(identity: int, make: Builder) -> Builder:
    def once(call: Call) -> Any:
        if identity not in call.made:
            call.made[identity] = make(call)
        return call.made[identity]

    return once
