"""Trees: arrays nested in dicts, lists, tuples, dataclasses, and objects such as Modules."""

from __future__ import annotations

import collections
import contextlib
import enum
import functools
import os
import types
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.dtypes import DType
from xtensor._core.origin import OURS, author_of
from xtensor._core.parameter import Parameter as Parameter, tied

Keys = tuple[Any, ...]
MISSING: Any = object()
_LONG = 32  # items
_IMMUTABLE = 1 << 8  # the flag of most classes that are written in C
_COLLECTIONS = (dict, list, tuple)
_HOLLOW = {collections.OrderedDict, dict, list, types.SimpleNamespace, object}
SCALARS = {int, float, bool, str, type(None)}
_SETTINGS: Any = (int, str, bytes, enum.Enum, DType, Device, os.PathLike, Callable)


class Stateful:
    """An object whose attributes are its children: a Module, an optimizer, a generator."""

    def _settle(self) -> None:
        """Catch up with what was done to the lists and dicts that it holds."""

    def _watch(self) -> None:
        """Note the lists and dicts that it has got without an assignment."""

    def _diverge(self, number: int) -> None:
        """Take the part of the copy `number`, among copies that must not draw alike."""

    def _conform(self, broadcast: Callable[[Array], None]) -> None:
        """Make or drop arrays, so as to have those of the copy whose values `broadcast` gives."""


def is_record(node: Any) -> bool:
    """Whether `node` is a dataclass of the user's. Ours, such as `ArraySpec`, are leaves."""
    return _is_record_class(type(node))


def _is_record_class(kind: type) -> bool:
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
    if type(node) is dict:
        return node.items()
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


def hollow(branch: Any) -> Any:
    """An object of the same class without children, made without running the class's code."""
    kind: Any = type(branch)
    if isinstance(branch, collections.defaultdict):
        twin: Any = collections.defaultdict.__new__(kind)
        object.__setattr__(twin, "default_factory", branch.default_factory)
        return twin
    base: Any = next(filter(_HOLLOW.__contains__, kind.__mro__))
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
    if kind is dict:
        return dict(zip(branch, values, strict=True))
    if not isinstance(branch, tuple):
        return fill(hollow(branch), branch, values)
    try:
        twin = tuple.__new__(kind, values)
    except TypeError:  # a class written in C, such as `time.struct_time`
        return kind(values)
    _copy_attributes(twin, branch, values)
    return twin


_OTHER, _SETTING, _STATEFUL, _RECORD, _COLLECTION = range(5)  # the sorts of nodes
LEAF, STATIC, AGAIN = -1, -2, -3
# A node's path, the node, and its number of children or one of the roles above.
Entry = tuple[Any, Any, int]


def _classify(kind: type) -> int:
    if issubclass(kind, Stateful):
        return _STATEFUL
    if _is_record_class(kind) and not issubclass(kind, enum.Enum):
        return _RECORD
    if issubclass(kind, _COLLECTIONS):
        return _COLLECTION
    return _SETTING if issubclass(kind, _SETTINGS) else _OTHER


_sort_of: Callable[[type], int] = functools.lru_cache(1024)(_classify)


def is_table(node: Any) -> bool:
    """Whether it is a long dict, list or tuple of scalars alone, such as a vocabulary."""
    if type(node) not in _COLLECTIONS or len(node) < _LONG:
        return False
    return SCALARS.issuperset(map(type, node.values() if type(node) is dict else node))


def traverse(tree: Any, *, opens_state: bool = False, tables: bool = True) -> list[Entry]:
    """The nodes of a tree, each before its children. A path is a tuple of keys and field names.

    In a dataclass the ints, strings and functions are STATIC, and a branch within itself is there
    AGAIN. Stateful objects are leaves. With `opens_state` they are branches without their settings,
    they and dataclasses are entered once, and paths are dotted strings. Without `tables`, those
    within the tree are left out.
    """
    path, lowest = ("", _STATEFUL) if opens_state else ((), _RECORD)
    if _sort_of(type(tree)) < lowest:
        return [(path, tree, LEAF)]
    found: list[Entry] = []
    _enter(tree, path, found, lowest, tables, set(), ())
    return found


def _enter(
    branch: Any,
    path: Any,
    found: list[Entry],
    lowest: int,
    tables: bool,
    met: set[int],
    around: Keys,
) -> None:
    """Sorts from `lowest` on are branches. `met` has ids of objects, `around` of collections."""
    if (number := id(branch)) in met or number in around:
        return found.append((path, branch, AGAIN))
    if (sort := _sort_of(type(branch))) == _COLLECTION:
        around += (number,)
    else:
        around = ()
        met.add(number)
        if sort == _STATEFUL:
            branch._settle()
    pairs, is_dotted = list(children(branch)), lowest == _STATEFUL
    if not is_dotted and isinstance(branch, tuple) and hasattr(kind := type(branch), "_fields"):
        pairs = [(kind._fields[key], child) for key, child in pairs]
    found.append((path, branch, len(pairs)))
    prefix = is_dotted and path and f"{path}."
    for key, child in pairs:
        if isinstance(child, Array):
            found.append((f"{prefix}{key}" if is_dotted else (*path, key), child, LEAF))
        elif (own := _sort_of(type(child))) >= lowest:
            inner = f"{prefix}{key}" if is_dotted else (*path, key)
            if tables or not is_table(child):
                _enter(child, inner, found, lowest, tables, met, around)
        elif sort != _STATEFUL:
            role = STATIC if met and own == _SETTING else LEAF
            found.append((f"{prefix}{key}" if is_dotted else (*path, key), child, role))
    if not is_dotted:
        met.discard(number)


class TreeSpec:
    """A tree without its leaves, to which it keeps no reference. Equal ones unflatten alike."""

    def __init__(self, entries: list[Entry]) -> None:
        self.entries = entries

    @property
    def paths(self) -> list[Keys]:
        """The keys that lead to each leaf."""
        return [keys for keys, _, role in self.entries if role == LEAF]

    @functools.cached_property
    def outline(self) -> tuple[tuple[Any, ...], ...]:
        """For each node its keys, followed by all else that is compared there."""
        return tuple(
            (k, role, *map(type, k[-1:]), _summary(x, role)) for k, x, role in self.entries
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TreeSpec) and self.outline == other.outline

    def __hash__(self) -> int:
        return hash(self.outline)


class _Position(int):
    """Holds a child's place in a TreeSpec. Some classes of tuples take nothing but ints."""


def _summary(node: Any, role: int = STATIC) -> Any:
    if role < 0:  # a setting counts by value, and anything else by identity
        is_plain = type(node) in SCALARS or _sort_of(type(node)) == _SETTING
        return type(node), node if is_plain and isinstance(node, Hashable) else id(node)
    is_flat = not isinstance(node, _COLLECTIONS) or getattr(node, "__dict__", None) is node
    beside = {} if is_flat else attributes(node)
    factory = node.default_factory if isinstance(node, collections.defaultdict) else None
    return type(node), factory, *((name, _summary(value)) for name, value in beside.items())


def flatten(tree: Any) -> tuple[list[Any], TreeSpec]:
    """The leaves of a tree, and all the rest. A Module or another stateful object is one leaf."""
    entries, found = traverse(tree), []
    for position, (keys, node, role) in enumerate(entries):
        if role == LEAF:
            found.append(node)
            entries[position] = keys, None, role
        elif role >= 0:
            entries[position] = keys, rebuild(node, list(map(_Position, range(role)))), role
        elif role == AGAIN and not is_record(node):
            raise ValueError(f"the tree has a {type(node).__name__} within itself, at {list(keys)}")
    return found, TreeSpec(entries)


def unflatten(spec: TreeSpec, leaves: Iterable[Any]) -> Any:
    """The tree that `flatten` took apart, in new containers and around any leaves."""
    waiting = list(leaves)
    made: list[Any] = []
    for _, node, role in reversed(spec.entries):
        if role == LEAF:
            node = waiting.pop()
        elif role >= 0:
            node = rebuild(node, made[: -role - 1 : -1])
            del made[len(made) - role :]
        made.append(node)
    assert not waiting, "there are more leaves than places"
    return made[0]


def map_leaves(function: Callable[[Any], Any], tree: Any) -> Any:
    """A tree of the same containers, with `function` applied to each leaf."""
    if _sort_of(type(tree)) < _RECORD:
        return function(tree)
    if type(tree) in (list, tuple, dict):  # weights and gradients seldom come in deeper trees
        found = list(tree.values() if type(tree) is dict else tree)
        if all(_sort_of(kind) < _RECORD for kind in set(map(type, found))):
            return rebuild(tree, list(map(function, found)))
    found, spec = flatten(tree)
    return unflatten(spec, [function(leaf) for leaf in found])


def leaves(tree: Any) -> list[Any]:
    """Those that `flatten` gives."""
    return [node for _, node, role in traverse(tree) if role == LEAF]


def keyed_leaves(tree: Any) -> list[tuple[Keys, Any]]:
    """`leaves`, each with the keys that lead to it."""
    return [(keys, node) for keys, node, role in traverse(tree) if role == LEAF]


def contents(tree: Any) -> list[tuple[Keys, Any]]:
    """`keyed_leaves` with the settings of dataclasses, and without scalars."""
    entries = () if is_table(tree) else traverse(tree, tables=False)
    return [(k, x) for k, x, role in entries if role in (LEAF, STATIC) and type(x) not in SCALARS]


def walk(tree: Any) -> list[tuple[str, Any]]:
    """Every branch and leaf with its dotted path, those in stateful objects included."""
    return [(path, x) for path, x, role in traverse(tree, opens_state=True) if role != AGAIN]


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
    for path, node, _ in traverse(tree, opens_state=True, tables=False):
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


def put(node: Any, keys: Keys, value: Any) -> Any:
    """`node` with `value` where `keys` lead: changed in place, but for the tuples on the way."""
    if not keys:
        return value
    old, key = dict(children(node)), keys[0]
    if key not in old:
        key = node._fields.index(key)
    if (new := put(old[key], keys[1:], value)) is old[key]:
        return node
    if isinstance(node, tuple):
        return rebuild(node, list((old | {key: new}).values()))
    set_child(node, key, new)
    return node
