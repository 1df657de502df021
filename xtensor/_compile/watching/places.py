"""Places: an item of a dict or list, an attribute of a class, or a field such as a cell's."""

import contextlib
import functools
import inspect
import itertools
import types
from collections.abc import Iterator
from typing import Any

from xtensor._compile.watching import natures
from xtensor._compile.watching.instructions import nested_codes, steps_of
from xtensor._core import trees
from xtensor._core.array import Array
from xtensor._core.origin import OURS, author_of
from xtensor._core.trees import MISSING, SCALARS

# The key of a change that adds to the end of a list. The key None replaces all of it.
APPENDED: Any = object()


def peek(holder: Any, key: Any) -> Any:
    """What is at a place, or MISSING. No code of the user's runs."""
    kind = type(holder)
    if type(key) is types.MemberDescriptorType:  # a slot, which no item of the holder is taken for
        return field(holder, key.__name__)
    if issubclass(kind, dict):
        return dict.get(holder, key, MISSING)
    if kind is list:
        return holder[key] if -len(holder) <= key < len(holder) else MISSING
    return vars(holder).get(key, MISSING) if issubclass(kind, type) else field(holder, key)


def field(holder: Any, name: str) -> Any:
    """An attribute that its class keeps in the object itself, such as `__dict__` or a slot."""
    kind: Any = type(holder)
    is_overridden = isinstance(kind.__getattribute__, types.FunctionType)
    try:
        return (object if is_overridden else kind).__getattribute__(holder, name)
    except (AttributeError, ValueError):  # a slot or a cell that was never assigned
        return MISSING


def without(entries: dict[Any, Any], keys: set[Any]) -> dict[Any, Any]:
    """A copy of a dict that lacks some keys."""
    return {key: value for key, value in entries.items() if key not in keys}


def poke(holder: Any, key: Any, value: Any) -> None:
    """Change what is at a place. MISSING removes it."""
    kind = type(holder)
    base = type if issubclass(kind, type) else object
    if key is APPENDED:
        holder.extend(value)
    elif type(key) is types.MemberDescriptorType:
        trees.set_attribute(holder, key.__name__, value)
    elif issubclass(kind, (dict, list)):
        trees.set_child(holder, key, value)
    elif value is not MISSING:
        base.__setattr__(holder, key, value)
    else:
        with contextlib.suppress(AttributeError):
            base.__delattr__(holder, key)


def names_in_our_code(node: Any) -> frozenset[str]:
    """The names by which xtensor's own methods, which are not watched, may read an object."""
    kind: Any = type(node)
    return _names_in_our_bases(kind)


@functools.lru_cache(1024)
def _names_in_our_bases(kind: type) -> frozenset[str]:
    return frozenset(
        name
        for base in kind.__mro__
        if base.__module__.startswith("xtensor.")
        for member in vars(base).values()
        for function in ((member.fget, member.fset) if type(member) is property else (member,))
        if isinstance(function, types.FunctionType)
        for code in nested_codes(getattr(inspect.unwrap(function), "__code__", function.__code__))
        for name in _names_on_self(code)
    )


def _names_on_self(code: types.CodeType) -> Iterator[str]:
    steps = (step for _, each in steps_of(code).values() for step in each)
    for (_, variable), (verb, name) in itertools.pairwise(steps):
        if variable == "self" and verb.endswith("_attribute"):
            yield name
    yield from (each for each in code.co_consts if type(each) is str)  # for `vars(self)`


def state_names(fields: dict[str, Any], ours: frozenset[str]) -> list[str]:
    """The attributes of a Module or optimizer that xtensor reads: its children and its settings."""
    return [
        name
        for name, value in fields.items()
        if name in ours or (type(value) not in SCALARS and (name.isdigit() or has_children(value)))
    ]


def has_children(value: Any) -> bool:
    """Whether `value` is, or is a container of, an array or a stateful object."""
    kinds = (Array, trees.Stateful)
    return isinstance(value, kinds) or any(isinstance(x, kinds) for _, x in trees.contents(value))


def has_of_its_own(value: Any, name: str) -> bool:
    """Whether the object has the attribute, from itself or from a class that may change."""
    bases = [each for each in type(value).__mro__ if may_change(each)]
    is_in_class = any(name in vars(each) or "__getattr__" in vars(each) for each in bases)
    own = field(value, "__dict__")
    return is_in_class or (isinstance(own, dict) and name in own)


def may_change(kind: Any) -> bool:
    """Whether a class is neither built in nor ours."""
    return trees.built_in_base(kind) is not kind and author_of(kind) != OURS


def closure(function: types.FunctionType) -> Iterator[tuple[str, types.CellType]]:
    """The cells of a function, with their variables."""
    return zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)


def functions_in(member: Any, depth: int = 8) -> Iterator[types.FunctionType]:
    """The functions behind a member of a class."""
    if isinstance(member, types.FunctionType):
        yield member
    if type(member) in (property, staticmethod, classmethod):
        inside = natures.entries(member)
    elif type(member) is functools.cached_property:
        inside = [member.func]
    else:
        inside = (
            [trees.attributes(member).get("__wrapped__")]
            if callable(member) and not isinstance(member, type)
            else []
        )
    for each in inside if depth else ():
        yield from functions_in(each, depth - 1)
