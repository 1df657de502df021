"""Trees: arrays nested in dicts, lists, tuples, dataclasses, and objects such as Modules."""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import os
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.dtypes import DType
from xtensor._core.origin import OURS, author_of
from xtensor._core.parameter import Parameter as Parameter, tied

Keys = tuple[Any, ...]
MISSING: Any = object()
_IMMUTABLE = 1 << 8  # the flag of most classes that are written in C
_COLLECTIONS = (dict, list, tuple)
SCALARS = {int, float, bool, str, type(None)}
_STATIC = (int, str, bytes, enum.Enum, DType, Device, os.PathLike)


class Stateful:
    """An object whose attributes are its children: a Module, an optimizer, a generator."""

    def _settle(self) -> None:
        """Catch up with what was done to the lists and dicts that it holds."""

    def _diverge(self, number: int) -> None:
        """Take the part of the copy `number`, among copies that must not draw alike."""


def is_record(node: Any) -> bool:
    """Whether `node` is a dataclass of the user's. Ours, such as `ArraySpec`, are leaves."""
    kind = type(node)
    return hasattr(kind, "__dataclass_fields__") and not kind.__module__.startswith("xtensor.")


def is_container(node: Any) -> bool:
    """Whether `node` is a dict, list, tuple or dataclass, and has no state of its own."""
    return isinstance(node, _COLLECTIONS) or (is_record(node) and not isinstance(node, Stateful))


def is_branch(node: Any) -> bool:
    """Whether `node` has children."""
    return isinstance(node, (dict, list, tuple, Stateful)) or is_record(node)


@functools.lru_cache(1024)
def built_in_base(kind: type) -> type:
    """The nearest of a class and its bases that is written in C. It may hide state."""
    base = kind
    while base.__base__ is not None and _is_written_in_python(base):
        base = base.__base__
    return base


def _is_written_in_python(kind: type) -> bool:
    own_new = vars(kind).get("__new__")
    return not (kind.__flags__ & _IMMUTABLE or isinstance(own_new, types.BuiltinFunctionType))


def is_plain_object(node: Any) -> bool:
    """Whether `node` is nothing but its attributes, which a copy can have, and none of ours."""
    kind: Any = type(node)
    return kind is types.SimpleNamespace or (
        built_in_base(kind) in (object, types.SimpleNamespace)
        and kind is not object
        and author_of(kind) != OURS
        and not (isinstance(node, enum.Enum) or hasattr(kind, "__del__"))
    )


def slots_of(node: Any) -> dict[str, Any]:
    """The descriptors of what the `__slots__` of an object's class and its bases name."""
    kind: Any = type(node)
    return _slots_of_class(kind)


@functools.lru_cache(1024)
def _slots_of_class(kind: type) -> dict[str, Any]:
    return {
        name: member
        for base in reversed(kind.__mro__)
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    }


def attributes(node: Any) -> dict[str, Any]:
    """The attributes of an object, read without running any code of its class."""
    kind: Any = type(node)
    found = dict(object.__getattribute__(node, "__dict__")) if kind.__dictoffset__ else {}
    for name, slot in slots_of(node).items():
        with contextlib.suppress(AttributeError):  # it was never assigned
            found[name] = slot.__get__(node)
    return found


def set_attribute(node: Any, name: str, value: Any) -> None:
    """Assign without running any code of the object's class. MISSING deletes."""
    if (slot := slots_of(node).get(name)) is None:
        set_child(object.__getattribute__(node, "__dict__"), name, value)
    elif value is MISSING:
        with contextlib.suppress(AttributeError):
            slot.__delete__(node)
    else:
        slot.__set__(node, value)


def _dict_class(branch: dict[Any, Any]) -> Any:
    """The built-in class whose methods see the entries as they are stored."""
    return collections.OrderedDict if isinstance(branch, collections.OrderedDict) else dict


def children(node: Any) -> Iterable[tuple[Any, Any]]:
    """The (key, child) pairs of a branch."""
    if isinstance(node, Stateful):
        return vars(node).items()
    if isinstance(node, dict):
        return _dict_class(node).items(node)  # type: ignore[no-any-return]
    if isinstance(node, (list, tuple)):
        return enumerate(list.__iter__(node) if isinstance(node, list) else tuple.__iter__(node))
    kind = type(node)  # what a cached property has worked out from the fields is no child
    return [
        (name, value)
        for name, value in attributes(node).items()
        if type(getattr(kind, name, None)) is not functools.cached_property
    ]


def set_child(branch: Any, key: Any, value: Any) -> None:
    """Change a mutable branch. MISSING removes a child; the key None stands for all of a list."""
    if isinstance(branch, list):
        list.__setitem__(branch, slice(None) if key is None else key, value)
    elif not isinstance(branch, dict):
        set_attribute(branch, key, value)
    elif value is not MISSING:
        _dict_class(branch).__setitem__(branch, key, value)
    elif dict.__contains__(branch, key):
        _dict_class(branch).__delitem__(branch, key)


def walk(tree: Any) -> list[tuple[str, Any]]:
    """Every branch and leaf with its dotted path, but for the settings of stateful objects.

    A stateful object or a dataclass is visited once.
    """
    found: list[tuple[str, Any]] = []
    _walk(tree, "", found, set())
    return found


def _walk(node: Any, path: str, found: list[tuple[str, Any]], seen: set[int]) -> None:
    is_stateful = isinstance(node, Stateful)
    if is_stateful or is_record(node):
        if id(node) in seen:
            return
        seen.add(id(node))
    found.append((path, node))
    if is_stateful:
        node._settle()
    elif not is_branch(node):
        return
    prefix = f"{path}." if path else ""
    for key, child in children(node):
        if isinstance(child, Array):
            found.append((f"{prefix}{key}", child))
        elif not is_stateful or (type(child) not in SCALARS and is_branch(child)):
            _walk(child, f"{prefix}{key}", found, seen)


def find(node: Any, path: str) -> Any:
    """What a dotted path leads to, also through an object that is there twice; else MISSING."""
    if not path:
        return node
    for key, child in children(node) if is_branch(node) else ():
        if f"{path}.".startswith(f"{key}."):
            found = find(child, path[len(str(key)) + 1 :])
            if found is not MISSING:
                return found
    return MISSING


def arrays(tree: Any) -> dict[str, Array]:
    """The arrays of a tree by dotted path. One that appears twice keeps its first path."""
    found: dict[str, Array] = {}
    seen = set()
    for path, node in walk(tree):
        if isinstance(node, Array) and id(node) not in seen:
            if path in found:
                raise ValueError(f"two arrays have the path {path!r}; rename a key that has a dot")
            seen.add(id(node))
            found[path] = node
    return found


def owned(tree: Any) -> dict[str, Array]:
    """`arrays`, with each weight once: without the Parameters that lie within another."""
    found = arrays(tree)
    for path in tied(found):
        del found[path]
    return found


def parameters(tree: Any) -> dict[str, Parameter]:
    """The trainable weights of a tree by dotted path."""
    return {path: x for path, x in owned(tree).items() if isinstance(x, Parameter) and x.trainable}


def hollow(branch: Any) -> Any:
    """An object of the same class without children, made without running the class's code."""
    kind: Any = type(branch)
    if isinstance(branch, collections.defaultdict):
        twin: Any = collections.defaultdict.__new__(kind)
        object.__setattr__(twin, "default_factory", branch.default_factory)
        return twin
    bases = (collections.OrderedDict, dict, list, types.SimpleNamespace, object)
    base: Any = next(base for base in bases if issubclass(kind, base))
    return base.__new__(kind)


def fill(twin: Any, branch: Any, values: list[Any]) -> Any:
    """Give a `hollow` twin of `branch` its children, and the attributes of a subclass."""
    if type(twin) is dict:
        twin.update(zip(branch, values, strict=True))
    elif isinstance(twin, list):
        list.extend(twin, values)
    elif isinstance(twin, Stateful):
        vars(twin).update(zip(vars(branch), values, strict=True))
    else:
        for (key, _), value in zip(children(branch), values, strict=True):
            set_child(twin, key, value)
    if type(twin) not in _COLLECTIONS and isinstance(twin, _COLLECTIONS):
        _copy_attributes(twin, branch, values)
    return twin


def _copy_attributes(twin: Any, branch: Any, values: list[Any]) -> None:
    if type(branch).__dictoffset__ and object.__getattribute__(branch, "__dict__") is branch:
        object.__setattr__(twin, "__dict__", twin)  # the usual recipe for entries as attributes
        return
    entries = list(zip(children(branch), values, strict=True))
    for name, value in attributes(branch).items():
        # An attribute that is one of the entries stays that entry. Numbers coincide by chance.
        same = (
            new
            for (key, old), new in entries
            if old is value and (key == name or type(value) not in SCALARS)
        )
        set_attribute(twin, name, next(same, value))


def rebuild(branch: Any, values: list[Any]) -> Any:
    """A container like `branch`, with other children."""
    kind = type(branch)
    if kind is list or kind is tuple:
        return kind(values)
    if not isinstance(branch, tuple):
        return fill(hollow(branch), branch, values)
    try:
        twin = tuple.__new__(kind, values)
    except TypeError:  # a class written in C, such as `time.struct_time`
        return kind(values)
    _copy_attributes(twin, branch, values)
    return twin


def _is_static(leaf: Any) -> bool:
    return isinstance(leaf, _STATIC) or (callable(leaf) and not is_branch(leaf))


def _inner(tree: Any, records: Keys) -> Keys:
    """The ids of the dataclasses that the children of `tree` are in."""
    return (*records, id(tree)) if is_record(tree) else records


def map_leaves(function: Callable[[Any], Any], tree: Any, records: Keys = ()) -> Any:
    """A tree of the same containers, with `function` applied to everything else.

    In a dataclass the ints, strings, functions and references back to it stay as they are.
    """
    if records and (_is_static(tree) or id(tree) in records):
        return tree
    if isinstance(tree, Array) or not is_container(tree):
        return function(tree)
    records = _inner(tree, records)
    return rebuild(tree, [map_leaves(function, child, records) for _, child in children(tree)])


def leaves(tree: Any) -> list[Any]:
    """What `map_leaves` visits, in order."""
    return [leaf for _, leaf in keyed_leaves(tree)]


def keyed_leaves(tree: Any, keys: Keys = (), records: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """`leaves`, each with the keys that lead to it. A named tuple's keys are its fields."""
    if records and (_is_static(tree) or id(tree) in records):
        return
    if isinstance(tree, Array) or not is_container(tree):
        yield keys, tree
        return
    names = getattr(type(tree), "_fields", None) if isinstance(tree, tuple) else None
    for key, child in children(tree):
        yield from keyed_leaves(child, (*keys, names[key] if names else key), _inner(tree, records))


def contents(node: Any, keys: Keys = (), inside: Keys = ()) -> Iterator[tuple[Keys, Any]]:
    """What a container holds at any depth, apart from scalars, with the keys that lead there."""
    if not is_container(node):
        yield keys, node
    elif id(node) not in inside:
        for key, child in children(node):
            if type(child) not in SCALARS:
                yield from contents(child, (*keys, key), (*inside, id(node)))


def put(node: Any, keys: Keys, value: Any) -> Any:
    """`node` with `value` where `keys` lead: changed in place, but for the tuples on the way."""
    if not keys:
        return value
    old = dict(children(node))
    new = put(old[keys[0]], keys[1:], value)
    if new is old[keys[0]]:
        return node
    if isinstance(node, tuple):
        return rebuild(node, list((old | {keys[0]: new}).values()))
    set_child(node, keys[0], new)
    return node
