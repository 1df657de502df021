"""What a variable or an attribute reads, worked out without running any of the user's code."""

import dataclasses
import gc
import inspect
import sys
import types
from collections.abc import Iterator
from threading import get_ident
from typing import Any

import numpy as np

from xtensor._compile.watching import natures, places
from xtensor._compile.watching.guards import Guards
from xtensor._compile.watching.instructions import nested_codes
from xtensor._compile.watching.ledger import Known, Ledger
from xtensor._compile.watching.natures import Nature, is_plain, nature_of
from xtensor._core import trees
from xtensor._core.errors import TraceError
from xtensor._core.origin import OURS, USER, author, author_of
from xtensor._core.trees import MISSING

# A value that the watcher cannot see. If it is a known object, that object is loose.
UNSEEN: Any = object()
CODE = (Nature.FUNCTION, Nature.CLASS, Nature.MODULE, Nature.CONSTANT)
_WHOLE_OBJECT = {"__reduce_ex__", "__reduce__", "__getstate__"}
BY_ANY_NAME = {"__getattribute__", "__setattr__", "__delattr__"}
_BUILT_IN_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)


class Lookups(Ledger):
    """A ledger that knows Python's rules for names, attributes and functions."""

    def __init__(self, guards: Guards) -> None:
        super().__init__(guards)
        self.names_trace_error = False
        # Of the known functions, and nested in any that ran.
        self.codes: set[types.CodeType] = set()
        self._entered: set[types.CodeType] = set()
        self._functions: dict[types.CodeType, list[Known]] = {}
        self._methods: dict[types.CodeType, list[tuple[type, str, Any]]] = {}
        self._cells: dict[tuple[types.CodeType, str], list[tuple[str, types.CellType]]] = {}
        self._own_cells: set[str] = set()  # the variables of the cells that this call has made
        self._loose: dict[Known, None] = {}
        # The names that were read from an object that is not known, with its class if that is.
        self._names: dict[tuple[str, type | None, bool], None] = {}
        self._exposes_all = False

    def on_arrival(self, known: Known) -> None:
        value = known.value
        if known.nature is Nature.FUNCTION:
            self._add_function(known)
        elif known.nature is Nature.CLASS:
            self.names_trace_error |= value is TraceError
            self._add_methods(value)
        elif known.nature not in (Nature.ARRAY, Nature.MODULE):
            kind: Any = type(value)
            if trees.built_in_base(kind) is not kind:
                self.constant(kind, kind.__name__)
            if issubclass(kind, trees.Stateful):
                self.read_state(known)
                self._read_defaults(kind, places.names_in_our_code(value))
            elif known.nature is Nature.OBJECT and OURS in map(author_of, kind.__mro__):
                self._read_ours(known)

    def _add_function(self, known: Known) -> None:
        function = known.value
        self._functions.setdefault(function.__code__, []).append(known)
        for code in nested_codes(function.__code__):
            self.codes.add(code)
            for name, cell in places.closure(function):
                self._cells.setdefault((code, name), []).append((name, cell))
        if function.__code__ in self._entered:
            self._read_function(known)

    def _add_methods(self, kind: type) -> None:
        """Python calls methods such as `__call__` by itself. They are checked if they run."""
        for base in kind.__mro__ if author_of(kind) != OURS else ():
            for name, member in list(vars(base).items()) if author_of(base) != OURS else ():
                for function in places.functions_in(member):
                    found = self._methods.setdefault(function.__code__, [])
                    found += ((kind, name, function), (base, name, function))
                    self.codes.add(function.__code__)
                    self._entered.discard(function.__code__)

    def _read_defaults(self, kind: type, names: frozenset[str]) -> None:
        """What xtensor's code may find in a user's subclass, and the `__call__` that it calls."""
        given = {name for base in filter(places.may_change, kind.__mro__) for name in vars(base)}
        for name in sorted(given & names | {"__call__"}):
            if nature_of(value := self._class_attribute(kind, name)) is not Nature.FUNCTION:
                self.release(value, is_direct=False)

    def _read_ours(self, known: Known) -> None:
        """xtensor's own code is not watched, so its objects' settings and functions count.

        One that holds anything more, such as a file or a model's program, stands for itself alone.
        """
        fields = self.fields_of(known)
        named = getattr(type(known.value), "_depends_on", None)
        for name, value in list(fields.value.items()) if fields else ():
            is_setting = callable(value) or type(value) in (tuple, np.ndarray) or is_plain(value)
            if is_setting if named is None else name in named:
                self.release(self.read(fields, name), is_direct=False)  # type: ignore[arg-type]
            elif named is None:
                self.pin(known.value)

    def on_loose(self, known: Known) -> None:
        value = known.value
        if known.nature is Nature.FUNCTION and author(value.__code__.co_filename) == OURS:
            for name, cell in places.closure(value):
                self.constant(contents := places.field(cell, "cell_contents"), name)
                self.release(contents, is_direct=False)
        elif known.nature is Nature.OPAQUE and hasattr(type(value), "__next__"):
            self.release(value)
        elif known.nature in (Nature.CONSTANT, Nature.CLASS):
            self._use_built_in(value, known)
        elif type(value) is types.MethodType:
            self.release(value.__self__)
        if isinstance(value, dict) and hasattr(type(value), "default_factory"):
            self.release(value.default_factory, is_direct=False)  # type: ignore[attr-defined]
        if trees.is_record(value) and trees.is_container(value):  # xtensor walks it as a tree
            self.expose(value)
        self._read_by_names(known)

    def _read_by_names(self, known: Known) -> None:
        if known not in self._loose:
            self._loose[known] = None
            for query in list(self._names):
                self._read_by_name(known, *query)
            if self._exposes_all:
                self.expose(known.value)

    def _use_built_in(self, function: Any, known: Known | None) -> None:
        if any(function is each for each in (*natures.REFLECTIVE, *natures.SERIALIZERS)) or (
            isinstance(function, natures.REFLECTIVE[-2:])
        ):
            self.expose_all()
        elif not callable(function) or isinstance(function, types.FunctionType):
            return
        elif natures.asks_the_system(function) or (function is get_ident and not self.in_library):
            self.give_up(f"it calls `{function.__name__}`, whose result cannot be watched,")
        elif not isinstance(function, type) and not isinstance(
            owner := getattr(function, "__self__", None), (types.ModuleType, type)
        ):
            if known is not None:
                self.constant(owner, known.path)
            self.release(owner)

    def release(self, value: Any, *, is_direct: bool = True) -> None:
        """Note that `value` goes to code that is not watched; `is_direct` unless inside another."""
        kind = type(value)
        if value is UNSEEN or nature_of(value) is Nature.SCALAR:
            return
        known = self.known.get(id(value))
        if known is None and nature_of(value) in (Nature.FUNCTION, Nature.CLASS, Nature.MODULE):
            # A function that this call has made is part of what ran.
            code = value.__code__ if kind is types.FunctionType else None
            is_new = code and (code in self.codes or author(code.co_filename) == OURS)
            known = None if is_new else self.constant(value, value.__name__)
        if known is None:
            if kind is types.MethodType:
                self.release(value.__self__)
                self.release(value.__func__)
            elif kind is tuple:  # among the arguments, where only what it holds is known
                for each in value:
                    self.release(each, is_direct=False)
            elif nature_of(value) is Nature.CONSTANT:
                self._use_built_in(value, None)
            return
        if known.nature is Nature.OPAQUE and is_direct:
            self.give_up(
                f"it uses `{known.path}`, a {kind.__name__} whose state cannot be watched,"
            )
        if known.nature is not Nature.CACHE or author_of(value.__wrapped__) == USER:
            self.loosen(known)

    def expose(self, value: Any) -> None:
        """Note that any attribute of `value` may be read or assigned."""
        known = self.known.get(id(value))
        if known is None or known.nature in (Nature.ARRAY, Nature.CONSTANT):
            return
        if known.nature is Nature.CLASS:
            names = [name for base in value.__mro__ for name in vars(base) if name[:2] != "__"]
        elif known.nature is Nature.MODULE:
            names = [name for name in vars(value) if name[:2] != "__"]
        elif author_of(type(value)) == OURS and not isinstance(value, trees.Stateful):
            return
        else:
            names = list(trees.slots_of(value))
            if (fields := self.fields_of(known)) is not None:
                self.loosen(fields)
        is_code = known.nature in CODE
        for name in names if not is_code or author_of(value) == USER else ():
            self.release(self.attribute(value, name), is_direct=False)

    def expose_all(self) -> None:
        """The same for an object that is not seen."""
        if not self._exposes_all:
            self._exposes_all = True
            for known in list(self._loose):
                self.expose(known.value)

    def enter(self, code: types.CodeType) -> None:
        """Note that a function is called."""
        if code in self._entered:
            return
        is_unknown = code not in self.codes and author(code.co_filename) == USER
        self._own_cells.update(code.co_cellvars)
        self.codes.update(nested_codes(code))
        for kind, name, function in self._methods.pop(code, ()):
            self._class_attribute(kind, name)
            if not self.in_library:
                self.constant(function, function.__qualname__)
        for each in gc.get_referrers(code) if is_unknown else ():
            if isinstance(each, types.FunctionType):
                self.constant(each, each.__qualname__)
        self._entered.add(code)
        for known in list(self._functions.get(code, ())):
            self._read_function(known)

    def _read_function(self, known: Known) -> None:
        if author(known.value.__code__.co_filename) == USER:
            for name in ("__code__", "__defaults__", "__kwdefaults__"):
                value = self.read(known, name)
            if value is not None:
                for key in list(value):
                    self.read(self.known[id(value)], key)

    def variable(self, holder: Known, name: str) -> Any:
        """A global, closure variable or class attribute, unless a library keeps it private."""
        value = places.peek(holder.value, name)
        if self.in_library and not is_plain(value) and not isinstance(value, natures.RANDOM):
            is_code = nature_of(value) in (*CODE, Nature.CACHE) or hasattr(type(value), "__get__")
            if is_code or value is MISSING:
                return value
            if name.startswith("_") and natures.is_private_cache(holder.value, name):
                return UNSEEN
        return self.read(holder, name)

    def assign(self, holder: Known, name: str) -> None:
        """Note an assignment to what `variable` reads."""
        old = holder.before.get(name, places.peek(holder.value, name))
        if (
            self.in_library
            and name.startswith("_")
            and any(old is x for x in (None, False, MISSING))
        ):
            holder.before.pop(name, None)  # a library sets itself up
            if (line := holder.checks.pop(name, None)) is not None:
                self.guards.withdraw(line)
        else:
            self.store(holder, name)

    def has_cells(self, code: types.CodeType) -> bool:
        """Whether a known function may be running `code`, or have defined it."""
        return any((code, name) in self._cells for name in code.co_freevars)

    def cells(self, code: types.CodeType, name: str) -> Iterator[Known]:
        """The known cells that the closure variable `name` may be."""
        for _, cell in list(self._cells.get((code, name), ())):
            if id(cell) not in self.known:
                self.add(cell, self.guards.constant(cell), name).style = "{}"
            yield self.known[id(cell)]

    def assign_cell(self, code: types.CodeType, name: str) -> None:
        """Note an assignment to a closure variable."""
        found = list(dict.fromkeys(self.cells(code, name)))
        for cell in found:
            if len(found) > 1 or name in self._own_cells:  # it may be another's
                self.read(cell, "cell_contents")
            self.store(cell, "cell_contents")

    def _class_attribute(self, kind: type, name: str) -> Any:
        for base in kind.__mro__:
            if not places.may_change(base):
                value = vars(base).get(name, MISSING)
            else:
                value = self.variable(self.constant(base, base.__name__), name)  # type: ignore[arg-type]
            if value is not MISSING:
                return value
        return MISSING

    def attribute(self, target: Any, name: str) -> Any:
        """The value of `target.name`."""
        kind = type(target)
        nature = nature_of(target)
        if name in natures.CHANGING_METHODS and (target is UNSEEN or nature in natures.CONTAINERS):
            self.touch(target)
        if target is UNSEEN:
            if name == "__dict__" or name in _WHOLE_OBJECT:
                self.expose_all()
            self.read_everywhere(name)
            return UNSEEN
        if nature is Nature.ARRAY or nature is Nature.SCALAR:
            if name in ("format", "format_map") and kind is str and "." in target.partition("{")[2]:
                self._read_fields_of(target)
            return target._shape if nature is Nature.ARRAY and name == "shape" else UNSEEN
        if target is sys.stdout or target is sys.stderr:
            return print
        if target is sys and name in ("stdout", "stderr", "modules"):
            return UNSEEN if name == "modules" and self.in_library else getattr(sys, name)
        if nature is Nature.MODULE:
            if name not in vars(target) and author_of(target) == OURS:
                getattr(target, name, None)  # some names load at their first use
            scope = self.scope(vars(target), f"{target.__name__}.")
            value = scope.value if name == "__dict__" else self.variable(scope, name)
            return UNSEEN if value is MISSING else value
        if nature is Nature.CLASS:
            return self._attribute_of_class(target, name)
        if name in _WHOLE_OBJECT or name in BY_ANY_NAME:
            self.expose(target)
        value = self._attribute_of_object(target, name)
        if isinstance(kind.__getattribute__, types.FunctionType):
            self.release(value, is_direct=False)
            return UNSEEN
        return value

    def inherited(self, instance: Any, name: str) -> None:
        """Note what `super().name` may read, in a method of `instance`."""
        if name in BY_ANY_NAME:
            self.expose(instance)
        self.changes_unknown |= name in BY_ANY_NAME or name in natures.CHANGING_METHODS
        for base in (instance if isinstance(instance, type) else type(instance)).__mro__[1:]:
            value = self._class_attribute(base, name)
            if type(value) in _BUILT_IN_METHODS and base is not object:
                self.release(instance)
            self.release(value, is_direct=False)

    def _read_fields_of(self, template: str) -> None:
        for name in template.replace("[", ".").replace("}", ".").replace(":", ".").split("."):
            if name.isidentifier():
                self.read_everywhere(name)

    def _attribute_of_class(self, target: type, name: str) -> Any:
        value = self._class_attribute(target, name)
        if name == "__dict__":
            self.release(target)
            self.expose(target)
        if type(value) is classmethod:
            return types.MethodType(value.__func__, target)
        if type(value) is staticmethod:
            return value.__func__
        if type(value) is types.ClassMethodDescriptorType:
            return value.__get__(None, target)
        is_computed = hasattr(type(value), "__get__") and not callable(value)
        return UNSEEN if value is MISSING or is_computed else value

    def _attribute_of_object(self, target: Any, name: str) -> Any:
        kind, known = type(target), self.known.get(id(target))
        if known is None:  # it may be a copy of a known one, such as `grad` makes of a model
            self.read_everywhere(name, kind)
        if name == "__dict__":
            if known is None:
                for each in [each for each in self._loose if type(each.value) is kind]:
                    self.expose(each.value)
            return fields.value if known and (fields := self.fields_of(known)) else UNSEEN
        shared = self._class_attribute(kind, name)
        member = type(shared)
        if member is types.MemberDescriptorType and name in trees.slots_of(target):
            value = self.read(*self.slot(known, name)) if known else places.field(target, name)
            return UNSEEN if value is MISSING else value
        getter = getattr(shared.fget, "__code__", None) if member is property else None
        if getter and author(getter.co_filename) != OURS:
            return Awaited(getter)
        if not hasattr(member, "__set__") and isinstance(
            own := places.field(target, "__dict__"), dict
        ):
            fields = known and self.fields_of(known)
            value = self.read(fields, name) if fields else places.peek(own, name)
            if value is not MISSING:
                return value
        if member is types.FunctionType:
            return types.MethodType(shared, target)
        if member in _BUILT_IN_METHODS:
            return shared.__get__(target)
        if shared is not MISSING and not hasattr(member, "__get__"):
            return shared
        if name != "__class__":
            self.release(shared, is_direct=False)
            self.release(target)
        return UNSEEN

    def set_attribute(self, target: Any, name: str) -> None:
        """Note that `target.name` is about to be assigned or deleted."""
        kind, known = type(target), self.known.get(id(target))
        if nature_of(target) is Nature.CLASS:
            self.assign(self.constant(target, target.__name__), name)  # type: ignore[arg-type]
        elif nature_of(target) is Nature.MODULE:
            self.assign(self.scope(vars(target), f"{target.__name__}."), name)
        elif known is None:
            self.read_everywhere(name, None if target is UNSEEN else kind, may_be_absent=True)
            self.changes_unknown |= nature_of(target) is not Nature.OBJECT
            for each in self._loose:
                if each.fields is not None and name in each.fields.before:
                    self.store(each.fields, name)
        elif name in trees.slots_of(target):
            self.store(*self.slot(known, name))
        elif name in ("__dict__", "__class__") or known.nature is Nature.OPAQUE:
            self.give_up(f"it assigns `{known.path}.{name}`, which cannot be repeated,")
        elif known.nature is Nature.ARRAY or hasattr(
            type(self._class_attribute(kind, name)), "__set__"
        ):
            self.release(target)
        elif (fields := self.fields_of(known)) is not None:
            if isinstance(kind.__setattr__, types.FunctionType) and not issubclass(
                kind, trees.Stateful
            ):
                self.read(fields, name)  # its code may keep the value elsewhere
            self.store(fields, name)

    def read_everywhere(
        self, name: str, kind: type | None = None, *, may_be_absent: bool = False
    ) -> None:
        """Note that `name` is read of what may be any loose object, or any of the class `kind`."""
        query = name, kind, may_be_absent or kind is not None
        if query not in self._names:
            self._names[query] = None
            for known in list(self._loose):
                self._read_by_name(known, *query)

    def _read_by_name(
        self, known: Known, name: str, kind: type | None, may_be_absent: bool
    ) -> None:
        value, nature = known.value, known.nature
        if kind not in (None, type(value)) or nature is Nature.ARRAY or name == "__dict__":
            return
        if nature is Nature.OPAQUE:
            if hasattr(type(value), name) and kind is None:
                self.release(value)
        elif nature in (Nature.CLASS, Nature.MODULE):
            if may_be_absent or inspect.getattr_static(value, name, MISSING) is not MISSING:
                self.release(self.attribute(value, name), is_direct=False)
        elif (may_be_absent and nature is Nature.OBJECT) or places.has_of_its_own(value, name):
            found = self._attribute_of_object(value, name)
            inner = self.known.get(id(found))
            if inner is not None and trees.is_record(found) and not places.has_children(found):
                self._read_by_names(inner)  # settings, of which xtensor's own code reads none
            else:
                self.release(found, is_direct=False)


@dataclasses.dataclass
class Awaited:
    """Stands for the result of a function that is watched, until that returns."""

    code: types.CodeType
