"""The objects that were there before a trace: what it read of them, and what it changed.

An object is *known* once a checked path leads to it. Objects that the function makes are not. A
known object is *loose* once it has gone where the watcher cannot see, such as into a list or to
code in C. Then all entries of a container count as read, and so does an object's attribute
whenever that name is read from something that might be the object.
"""

import collections
import dataclasses
import types
from collections.abc import Iterable, Iterator
from typing import Any

from xtensor._compile.watching import natures, places
from xtensor._compile.watching.guards import Guards
from xtensor._compile.watching.natures import BY_IDENTITY, Nature, is_plain, nature_of
from xtensor._compile.watching.places import peek
from xtensor._core import dispatch, trees
from xtensor._core.errors import TraceError
from xtensor._core.origin import Origin, user_line
from xtensor._core.parameter import Parameter
from xtensor._core.storage import Storage
from xtensor._core.trees import MISSING
from xtensor._graph.identity import identity, open_recorders
from xtensor._graph.tracer import TracedStorage, Tracer

_FEW = 8  # plain entries, which then get a check each, with a path of their own


@dataclasses.dataclass(eq=False)
class Known:
    """An object, and the name by which the guard has the one in its place."""

    value: Any
    name: str
    path: str
    nature: Nature
    style: str = "{}[{!r}]"  # makes the path of a place from its own and the key
    is_loose: bool = False
    origin: Origin | None = None  # where it became loose, or was last changed
    before: dict[Any, Any] = dataclasses.field(default_factory=dict)  # of the places met
    checks: dict[Any, int | None] = dataclasses.field(default_factory=dict)  # of those read first
    stores: dict[Any, Origin] = dataclasses.field(default_factory=dict)
    children: dict[Any, Any] | None = None  # of a dict or list that may change unseen, all of them
    summary: Any = None  # the same for what is neither
    names: set[str] | None = None  # in the `__dict__` of a Module, to which xtensor may add
    settings: frozenset[str] = frozenset()  # the names there that xtensor's code uses
    length: int | None = None  # of a list before it was appended to
    appended: int = 0
    is_changed: bool = False  # by the function, in a way that is not in `stores`
    fields: "Known | None" = None  # its `__dict__`


class Ledger:
    """Writes a check for each thing that is read, and remembers what each place first held."""

    def __init__(self, guards: Guards) -> None:
        self.guards = guards
        self.known: dict[Any, Known] = {}  # by id
        self.arrays: dict[Storage, Known] = {}  # for each memory, the first array in it
        self.obstacle: str | None = None  # why the call cannot be replayed
        self.refusal: TraceError | None = None  # why it cannot even be finished
        self.is_unsure = False  # something changed that the function may not have changed
        self.changes_unknown = False  # it has changed a container that may be any loose one
        # By id, the arguments that the function has copies of.
        self.originals: dict[int, Known] = {}
        # By the id of what the function gets for an argument: its position, and the argument.
        self.stand_ins: dict[int, tuple[int, Any]] = {}
        self.in_library = False  # the step at hand is a library's
        self.met: list[Any] = []  # the originals that it has also reached by another way
        self.tracer: Tracer | None = None
        self._roots: dict[Storage, str] = {}
        self._recorders = ""  # the guard's name for them

    def give_up(self, cause: str, origin: Origin | None = None) -> None:
        """Note that no replay would do what the function does."""
        self.obstacle = self.obstacle or f"{cause} at {(origin or user_line()).quoted()}"

    def on_arrival(self, known: Known) -> None:
        """A subclass's chance to read more of an object that has just become known."""

    def on_loose(self, known: Known) -> None:
        """The same, for one that has just become loose."""

    def expect(self, expression: str, value: Any, path: str) -> int | None:
        """Check that `expression` gives what can take the place of `value`."""
        guards, kind = self.guards, type(value)
        if is_plain(value):
            return guards.require_equal(expression, value, path)
        if value is MISSING:
            return guards.require(expression, f"x is {guards.constant(MISSING)}", path)
        known = self.known.get(id(value)) or self.originals.get(id(value))
        if known is not None:
            guards.require(expression, f"x is {known.name}", path)
            if id(value) not in self.known:
                self.met.append(value)
                self.add(value, known.name, path)
        elif nature_of(value) in BY_IDENTITY or kind is types.MappingProxyType:
            guards.require(expression, f"x is {guards.constant(value)}", path)
            self.add(value, guards.constant(value), path)
        else:
            guards.require(expression, f"type(x) is {guards.constant(kind)}", path)
            is_distinct = nature_of(value) is not Nature.FROZEN
            self.add(value, guards.variable("x", is_distinct=is_distinct), path)
        return None

    def constant(self, value: Any, path: str) -> Known | None:
        """Know an object that every call finds in the same place. None if it is plain."""
        if id(value) not in self.known and not is_plain(value) and value is not MISSING:
            if nature_of(value) in BY_IDENTITY:
                self.add(value, self.guards.constant(value), path)
            else:
                self.expect(self.guards.constant(value), value, path)
        return self.known.get(id(value))

    def add(self, value: Any, name: str, path: str) -> Known:
        """Know an object that the guard has under `name`."""
        known = self.known[id(value)] = Known(value, name, path, nature_of(value))
        if known.nature is Nature.ARRAY:
            self._add_array(known)
        elif known.nature is Nature.FROZEN:
            self._read_entries(known, natures.entries(value))
        elif known.nature is not Nature.DICT and known.nature is not Nature.LIST:
            known.style = "{}.{}"
        self.on_arrival(known)
        return known

    def add_argument(self, original: Any, twin: Any, name: str, path: str) -> Known:
        """Know a container among the arguments, of which the function gets `twin`.

        The call's key has all of it but the scalars of a dict or dataclass.
        """
        known = holder = self.known[id(twin)] = Known(twin, name, path, nature_of(twin))
        if twin is not original:
            self.originals[id(original)] = known
        if not isinstance(twin, (dict, list, tuple)):
            known.style = "{}.{}"
            holder = self.fields_of(known) or known
        for key, child in () if isinstance(twin, (list, tuple)) else trees.children(twin):
            if type(child) not in trees.SCALARS:
                is_slot = not isinstance(twin, dict) and key in trees.slots_of(twin)
                each, place = self.slot(known, key) if is_slot else (holder, key)
                each.before[place], each.checks[place] = child, None
        if holder.nature in (Nature.DICT, Nature.LIST):
            holder.children = dict(trees.children(holder.value))
        self.on_arrival(known)
        return known

    def _add_array(self, known: Known) -> None:
        x, guards = known.value, self.guards
        root, memory = x._storage.root, "s.owner or s"
        if isinstance(root, TracedStorage):
            self.give_up(f"`{known.path}` was given an array in a way that cannot be repeated")
        if self.tracer and self.tracer.recorders:
            self._recorders = self._recorders or guards.variable(
                f"{guards.constant(open_recorders)}()"
            )
            root = self.tracer.source_of(x._storage)
            memory = f"{guards.constant(identity)}(s, {self._recorders})"
        guards.require_layout(known.name, x, known.path)
        if root in self._roots:
            guards.require(memory, f"x is {self._roots[root]}", known.path)
        else:
            self._roots[root], self.arrays[root] = guards.variable(memory, is_distinct=True), known
        if isinstance(x, Parameter):
            known.before["trainable"] = x.trainable
            known.checks["trainable"] = guards.require_equal(
                f"{known.name}._switch[0]", x.trainable, f"{known.path}.trainable"
            )

    def fields_of(self, known: Known) -> Known | None:
        """The `__dict__` of an object, if it has one."""
        value, guards = known.value, self.guards
        if known.fields is None and isinstance(fields := places.field(value, "__dict__"), dict):
            if known.nature is Nature.MODULE:
                return self.scope(fields, f"{known.path}.")
            is_overridden = isinstance(type(value).__getattribute__, types.FunctionType)
            expression = f"{known.name}.__dict__"
            if is_overridden:
                expression = f"{guards.constant(places.field)}({known.name}, '__dict__')"
            is_new = id(fields) not in self.known
            self.expect(expression, fields, known.path)
            known.fields = self.known[id(fields)]
            if is_new:
                known.fields.style = "{}.{}"
        return known.fields

    def slot(self, known: Known, name: str) -> tuple[Known, Any]:
        """The holder and the key of a place in `__slots__`, apart from a container's items."""
        holder = Known(known.value, known.name, f"{known.path}.{name}", Nature.OBJECT, "{}")
        member = trees.slots_of(known.value)[name]
        return self.known.setdefault((id(known.value), name), holder), member

    def scope(self, variables: dict[str, Any], prefix: str = "") -> Known:
        """The globals of a module."""
        if id(variables) not in self.known:
            self.add(variables, self.guards.constant(variables), prefix).style = "{}{}"
        return self.known[id(variables)]

    def read(self, holder: Known, key: Any) -> Any:
        """What is at a place. It is checked, unless the function has put it there."""
        value = peek(holder.value, key)
        is_covered = holder.children is not None and (
            holder.is_loose or holder.nature is Nature.LIST
        )
        if key not in holder.before and not is_covered:
            holder.before[key] = value
            self._check(holder, key, value)
        return value

    def _check(self, holder: Known, key: Any, value: Any) -> None:
        name, constant = holder.name, self.guards.constant
        if type(holder.value) is dict:
            expression = f"{name}.get({constant(key)}, {constant(MISSING)})"
        elif holder.nature is Nature.CLASS:
            expression = f"{constant(vars(holder.value))}.get({constant(key)}, {constant(MISSING)})"
        elif type(holder.value) is types.CellType and value is not MISSING:
            expression = f"{name}.cell_contents"
        elif holder.nature is Nature.FUNCTION:
            expression = f"{constant(getattr)}({name}, {constant(key)})"
        else:
            expression = f"{constant(peek)}({name}, {constant(key)})"
        holder.checks[key] = None
        holder.checks[key] = self.expect(expression, value, holder.style.format(holder.path, key))

    def store(self, holder: Known, key: Any) -> None:
        """Note that the function is about to assign to a place."""
        if key not in holder.before:
            old = holder.children.get(key, MISSING) if holder.children is not None else None
            holder.before[key] = peek(holder.value, key) if holder.children is None else old
        holder.stores[key] = user_line()

    def append(self, holder: Known, count: int) -> None:
        """Note that the function is about to append to a list, which is not to read it."""
        if holder.children is None and holder.length is None:
            holder.length = len(holder.value)
        holder.origin, holder.appended, holder.is_changed = (
            user_line(),
            holder.appended + count,
            True,
        )

    def touch(self, container: Any) -> None:
        """Note that the function may be about to change a container."""
        if (known := self.known.get(id(container))) is not None:
            known.origin, known.is_changed = user_line(), True
        else:
            self.changes_unknown = True

    def measure(self, holder: Known) -> None:
        """Note that the length of a dict or list is read."""
        if holder.stores or holder.length is not None or holder.children is not None:
            self.loosen(holder)
        else:
            self.guards.require_equal(f"len({holder.name})", len(holder.value), holder.path)

    def pin(self, value: Any) -> None:
        """Note that the very identity of `value` matters."""
        known = self.known.get(id(value))
        if id(value) in self.stand_ins and not self.in_library:
            self._refuse_identity()
        elif known is not None and known.nature not in natures.BY_IDENTITY:
            self.guards.require(known.name, f"x is {self.guards.constant(value)}", known.path)

    def compare(self, first: Any, second: Any) -> None:
        """Note that the function asks whether two objects are one."""
        for twin, other in ((first, second), (second, first)):
            if (
                id(twin) in self.stand_ins
                and id(other) in self.known
                and id(other) not in self.stand_ins
            ):
                position, original = self.stand_ins[id(twin)]
                known = self.known[id(other)]
                self.guards.require(f"objects[{position}]", f"x is not {known.name}", known.path)
                if other is original:
                    self._refuse_identity()

    def _refuse_identity(self) -> None:
        self.refusal = TraceError(
            f"the identity of an argument is needed at {user_line().quoted()}, but a trace has a "
            "stand-in for it; pass a name or a flag, or keep the array in an attribute"
        )

    def loosen(self, known: Known) -> None:
        """Take it that unseen code reads `known`, and may change it."""
        if known.is_loose:
            return
        known.is_loose, known.origin = True, user_line()
        value, guards, inside = known.value, self.guards, []
        if known.nature in (Nature.DICT, Nature.LIST):
            inside = self._read_children(known)
        elif known.nature in (Nature.BAG, Nature.FROZEN):
            inside = natures.entries(value)
            if known.nature is Nature.BAG:
                known.summary = inside
                self._read_entries(known, inside)
        elif known.nature is Nature.BUFFER:
            known.summary = natures.checksum(value)
            expression = f"{guards.constant(natures.checksum)}({known.name})"
            guards.require(expression, f"x == {guards.constant(known.summary)}", known.path)
            is_of_objects = getattr(getattr(value, "dtype", None), "hasobject", False)
            inside = list(value.flat) if is_of_objects else []
        elif known.nature is Nature.CACHE:
            known.summary = value.cache_info().misses
            inside = [value.__wrapped__, *natures.cached_results(value)]
            has = f"{{*map(id, {guards.constant(natures.cached_results)}(x))}}"
            had = guards.constant({*map(id, inside[1:])})
            guards.constant(inside)  # alive, so that the ids stay theirs
            guards.require(known.name, f"{has} >= {had}", known.path)
        for each in inside:
            is_unchecked = known.nature in (Nature.BUFFER, Nature.CACHE)
            found = self.constant(each, known.path) if is_unchecked else self.known.get(id(each))
            if found is not None:
                self.loosen(found)
        self.on_loose(known)

    def _read_children(self, known: Known) -> list[Any]:
        value = known.value
        if isinstance(value, collections.defaultdict):
            factory = value.default_factory
            self.expect(f"{known.name}.default_factory", factory, f"{known.path}.default_factory")
        if known.children is not None:  # an argument, whose keys are part of the call's key
            for key, child in known.children.items():
                if key not in known.checks and is_plain(child):
                    self._check(known, key, child)
                known.before.setdefault(key, child)
            return [*known.children, *_through_tuples(known.children.values())]
        now, name = dict(trees.children(value)), known.name
        if known.nature is Nature.LIST:
            known.children = dict(list(now.items())[: known.length])
            entries = list(known.children.values())
        else:
            known.children = {k: x for k, x in (now | known.before).items() if x is not MISSING}
            # Attributes have no order, so those that were replaced unread don't count.
            skipped = known.stores.keys() - known.checks.keys() if known.style == "{}.{}" else set()
            pairs = places.without(known.children, skipped).items()
            entries = [each for pair in pairs for each in pair]
            known.checks = dict.fromkeys(key for key, _ in pairs) | known.checks
            if skipped:
                parts = self.guards.constant(places.without), self.guards.constant(skipped)
                name = self.guards.variable(f"{parts[0]}({name}, {parts[1]})")
        known.length = None
        self._read_entries(dataclasses.replace(known, name=name), entries)
        return entries

    def _read_entries(self, known: Known, entries: list[Any]) -> None:
        guards, kind, is_dict = self.guards, type(known.value), known.nature is Nature.DICT
        keys = entries[::2] if is_dict else []
        if kind is dict and all(type(key) is str for key in keys):
            guards.require(f"[*{known.name}]", f"x == {guards.constant(keys)}", known.path)
            expression, entries, is_dict = f"[*{known.name}.values()]", entries[1::2], False
        elif kind is list or kind is tuple:
            expression = known.name
        else:
            expression = f"{guards.constant(natures.lister(known.value))}({known.name})"
        name = guards.variable(expression)
        guards.require(name, f"len(x) == {len(entries)}", known.path)
        plain = {position: x for position, x in enumerate(entries) if is_plain(x)}
        if len(plain) > _FEW:
            guards.require_items(name, plain, known.path)
        for position, x in enumerate(entries):
            if len(plain) <= _FEW or position not in plain:
                key = keys[position // 2 if is_dict else position] if keys else position
                path = known.style.format(known.path, key if is_plain(key) else position)
                self.expect(f"{name}[{position}]", x, path)

    def read_state(self, known: Known) -> None:
        """Read of a Module or optimizer what xtensor's own code may, since that is not watched."""
        with dispatch.intercepting(None):
            known.value._settle()
        fields, guards = self.fields_of(known), self.guards
        assert fields is not None
        ours = places.names_in_our_code(known.value)
        names = places.state_names(fields.value, ours)
        expression = (
            f"{guards.constant(places.state_names)}({fields.name}, {guards.constant(ours)})"
        )
        guards.require(expression, f"x == {guards.constant(names)}", known.path)
        fields.names, fields.settings = set(fields.value), ours
        for name in names:
            if (inner := self.known.get(id(self.read(fields, name)))) is not None:
                self.loosen(inner)
        self.loosen(known)


def _through_tuples(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield from _through_tuples(value) if type(value) is tuple else (value,)
