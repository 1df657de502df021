"""Runs a function under a tracer and a watcher, and keeps what it takes to repeat the call."""

import inspect
from collections.abc import Callable
from typing import Any

from xtensor._compile.arguments import Arguments, is_numeric, is_taken_apart
from xtensor._compile.floats import Floats, TracedFloat
from xtensor._compile.results import Builder, Builders, Call
from xtensor._compile.watching import places
from xtensor._compile.watching.changes import Change, changes, undo
from xtensor._compile.watching.frames import Watcher
from xtensor._compile.watching.guards import Guards
from xtensor._compile.watching.lookups import Lookups
from xtensor._compile.watching.natures import is_plain
from xtensor._core import dispatch, trees
from xtensor._core.array import Array
from xtensor._core.stand_in import StandIn, differences
from xtensor._core.storage import Storage
from xtensor._graph.dataflow import Dataflow, Value
from xtensor._graph.identity import depth, open_recorders
from xtensor._graph.tracer import TracedStorage, Tracer

Tree = tuple[tuple[Any, ...], dict[str, Any]]  # of a call: (args, options)


class ArgumentCopy(StandIn):
    """The containers among the arguments, around other arrays and floats.

    Modules and other objects stay themselves, and so do the containers that have nothing else.
    """

    _keeps_scalars = False

    def __init__(self, twins: dict[int, Array], floats: Floats | None = None) -> None:
        super().__init__(lambda x: twins.get(id(x), x))
        self._twins = twins
        self._floats = floats and (TracedFloat(floats, n) for n in range(floats.count))

    def copy(self, node: Any) -> Any:
        if isinstance(node, float):  # in the order in which `Arguments` met them
            return next(self._floats) if self._floats else node
        if id(node) in self._twins and not isinstance(node, Array):
            return self._note(node, self._twins[id(node)])
        if isinstance(node, Array):
            return node if id(node) not in self._twins else super().copy(node)
        if not is_taken_apart(node) or not self._needs_copy(node):
            return node
        if isinstance(node, tuple):  # one tuple that appears twice has its floats counted twice
            self._copies.pop(id(node), None)
        return super().copy(node)

    def _needs_copy(self, node: Any, inside: tuple[int, ...] = ()) -> bool:
        if not is_taken_apart(node):
            return id(node) in self._twins or (bool(self._floats) and isinstance(node, float))
        children = trees.children(node) if id(node) not in inside else ()
        return any(self._needs_copy(child, (*inside, id(node))) for _, child in children)

    def twin_of(self, node: Any) -> Any:
        """What the function gets in place of `node`."""
        return self._copies.get(id(node), node)

    def of_call(self, tree: Tree) -> Tree:
        """The arguments that the function gets."""
        args, options = tree
        return tuple(map(self.copy, args)), {name: self.copy(x) for name, x in options.items()}


class Run:
    """One run of a function's Python code. Its ops are recorded, and nothing is computed."""

    def __init__(
        self, function: Callable[..., Any], tree: Tree, arguments: Arguments, guards: Guards
    ) -> None:
        self._function, self.arguments = function, arguments
        self.name = getattr(function, "__name__", type(function).__name__)
        self.is_differentiated = bool(dispatch.differentiating.get())
        self.tracer = tracer = Tracer(depth(open_recorders()))
        self.floats = Floats(tracer, arguments.floats)
        self.regions = arguments.regions()
        twins: dict[int, Array] = {}
        for region in self.regions:
            root, identity = region.storage, object()
            traced = TracedStorage(tracer, Value((region.size,), root.dtype, root.device))
            tracer.regions[identity] = traced, region.start * root.dtype.itemsize
            # The same memory may also be closed over, and a replay has to tell the two apart.
            storage = root.alias()
            storage.rejoin(arguments.arrays[region.members[0]]._storage)
            storage.region = identity
            twins |= {
                id(arguments.arrays[n]): arguments.arrays[n]._over(storage) for n in region.members
            }
        twins |= {number: twins[id(x)] for number, x in arguments.uploads.items()}
        self.inputs = [storage.value for storage, _ in tracer.regions.values()]
        self.copies = ArgumentCopy(twins, self.floats)
        self._call = self.copies.of_call(tree)
        self.ledger = Lookups(guards)
        self.ledger.tracer = tracer
        self._shared: dict[int, list[tuple[Any, dict[Any, Any]]]] = {}
        self._add_arguments({id(x): path for path, x in reversed(named_nodes(function, tree))})
        self.result: Any = None

    def _add_arguments(self, paths: dict[int, str]) -> None:
        ledger, objects = self.ledger, self.arguments.objects
        branches = []
        for position, node in enumerate(objects):
            if is_taken_apart(node):
                name = ledger.guards.variable(
                    f"objects[{position}]", is_distinct=not isinstance(node, tuple)
                )
                branches.append(
                    ledger.add_argument(
                        node, self.copies.twin_of(node), name, paths.get(id(node), "an argument")
                    )
                )
        for position, node in enumerate(objects):
            is_traced = type(node) is Array or is_numeric(node)
            if not (is_traced or is_taken_apart(node) or is_plain(node)):
                ledger.expect(f"objects[{position}]", node, paths.get(id(node), "an argument"))
        for position, node in enumerate(objects):
            if (twin := self.copies.twin_of(node)) is not node:
                ledger.stand_ins[id(twin)] = position, node
        for known in branches:
            if (original := self.copies.stands_for(known.value)) is not None:
                pair = [(each, dict(trees.children(each))) for each in (known.value, original)]
                self._shared[id(original)] = pair

    def call(self) -> None:
        """Run the function."""
        try:
            with dispatch.intercepting(self.tracer):
                call = Watcher(self.ledger, self._keep_level).call
                self.result = dispatch.unseen_by(
                    self.tracer.recorders, call, self._function, *self._call
                )
                self.tracer.finish()
                if any(x.owner and x not in self.ledger.arrays for x in self.tracer.captured):
                    self.ledger.give_up("it finds a differentiated array by a way that is not seen")
                if self.tracer.obstacle is not None:
                    self.ledger.give_up(*self.tracer.obstacle)
        finally:
            self.floats.tracer = None

    def undo(self) -> None:
        """Put back what the function has assigned."""
        undo(changes(self.ledger))

    def _keep_level(self) -> None:
        """The function has an argument's copy, and the argument itself too: change both alike."""
        for original in self.ledger.met:
            pair = self._shared[id(original)]
            for (source, before), (target, _) in (pair, pair[::-1]):
                found = [] if isinstance(source, tuple) else differences(source, before)
                for key, value in found:
                    trees.set_child(target, key, self.copies.original(value))
                if found:
                    path = self.ledger.originals[id(original)].path
                    self.ledger.give_up(
                        f"it changes its argument `{path}`, and also reaches it by another name,"
                    )
                    pair[:] = [(each, dict(trees.children(each))) for each, _ in pair]
                    break

    def memory(self) -> dict[Value, Array]:
        """For each input that is an array, the real one."""
        arrays, pairs = self.arguments.arrays, zip(self.inputs, self.regions, strict=True)
        found = {
            v: v.over(arrays[r.members[0]]._storage, r.start * v.dtype.itemsize) for v, r in pairs
        }
        return found | {v: v.over(source) for source, (v, _) in self.tracer.captured.items()}

    def settle(self) -> Any:
        """The result, once the ops are computed. It and what was assigned lose their stand-ins."""
        seen: set[int] = set()

        def plain(node: Any) -> Any:
            if isinstance(node, TracedFloat):
                return node.pin()
            if (original := self.copies.stands_for(node)) is not None:
                return original
            is_new = id(node) not in self.ledger.known and id(node) not in seen
            if is_new and (trees.is_branch(node) or trees.is_plain_object(node)):
                if not isinstance(node, tuple):
                    seen.add(id(node))
                for key, child in list(trees.children(node)):
                    if (new := plain(child)) is not child:
                        node = trees.put(node, (key,), new)
            return node

        for change in changes(self.ledger):
            holder, key, value = change.holder.value, change.key, plain(change.value)
            if key is places.APPENDED:
                holder[change.holder.length :] = value
            else:
                places.poke(holder, key, value)
        self.copies.carry_over()
        return plain(self.result)


class Capture:
    """A traced call. Its inputs are the arguments' regions, then other storages, then numbers."""

    def __init__(self, run: Run, made: list[Change]) -> None:
        tracer, ledger, arguments = run.tracer, run.ledger, run.arguments
        self.floats, self.actions = run.floats, tracer.actions
        self.name, self.is_differentiated = run.name, run.is_differentiated
        self.numbers = [key[:2] for key in tracer.numbers]
        # For each region: one of its arrays, and that array's distance in bytes from the start.
        self.anchors = [
            (r.members[0], _start_of(arguments.arrays[r.members[0]]) - start)
            for r, (_, start) in zip(run.regions, tracer.regions.values(), strict=True)
        ]
        builders = Builders(tracer, run.copies, ledger, arguments, [n for n, _ in self.anchors])
        self._result = builders.of(run.result)
        self._changes: list[tuple[Builder, ...]] = [
            (builders.known(change.holder), builders.of(change.key), builders.of(change.value))
            for change in made
        ]
        self._links = builders.links()
        # A storage that the guard finds, by its position there; or the same one for every call.
        self.captured: list[int | Storage] = [
            ledger.guards.result(ledger.arrays[root].name) if root in ledger.arrays else root
            for root in tracer.captured
        ]
        values = [*run.inputs, *(value for value, _ in tracer.captured.values())]
        storages = [each for each, _ in tracer.regions.values()]
        storages += [storage for _, storage in tracer.captured.values()]
        pairs = zip(values, storages, strict=True)
        written = {value: storage.value for value, storage in pairs if storage.value is not value}
        outputs = [storage.value for storage in builders.outputs]
        inputs = [*values, *tracer.numbers.values()]
        self.dataflow = Dataflow(inputs, tracer.nodes, outputs, written)
        self.written = [number for number, value in enumerate(values) if value in written]
        roots = [x._storage.root for x in run.memory().values()]
        self.counters = [number for number in self.written if roots[number].turn]

    def finish(self, call: Call) -> Any:
        """Repeat the function's assignments, and give its result."""
        result = self._result(call)
        for link in self._links:
            link(call)
        if self._changes:
            for holder, key, value in [[part(call) for part in each] for each in self._changes]:
                places.poke(holder, key, value)
        return result


def _start_of(x: Array) -> int:
    return x._offset * x._dtype.itemsize


def named_nodes(function: Callable[..., Any], tree: Tree) -> list[tuple[str, Any]]:
    """Everything in the arguments, by a dotted path that starts with its parameter's name."""
    args, options = tree
    try:
        named = inspect.signature(function).bind(*args, **options).arguments
    except (TypeError, ValueError):
        named = {f"argument{number}": value for number, value in enumerate(args)} | options
    return trees.walk(dict(named))[1:]
