"""What can be known of a Python object, by its class."""

import collections
import contextvars
import datetime
import enum
import functools
import gc
import operator
import pickle
import random
import re
import sys
import threading
import types
import weakref
import zlib
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from xtensor._core import trees
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.dtypes import DType
from xtensor._core.trees import MISSING


class Nature(enum.IntEnum):
    """How an object is compared with the one that a trace saw."""

    SCALAR = enum.auto()  # by value
    ARRAY = enum.auto()  # by layout
    OBJECT = enum.auto()  # by the attributes that are read
    DICT = enum.auto()
    LIST = enum.auto()
    FROZEN = enum.auto()  # by its `entries`, which cannot change
    BAG = enum.auto()  # by its `entries`, if they are read
    BUFFER = enum.auto()  # by identity, and by its bytes if they are read
    CACHE = enum.auto()  # of `functools.lru_cache`, by the results that it has
    FUNCTION = enum.auto()  # by identity, like all that follow
    CLASS = enum.auto()
    MODULE = enum.auto()
    CONSTANT = enum.auto()
    OPAQUE = enum.auto()  # it has state that cannot be seen, so using it rules out a replay


BY_IDENTITY = frozenset(each for each in Nature if each >= Nature.BUFFER)
RANDOM = (random.Random, np.random.RandomState, np.random.Generator, np.random.BitGenerator)
CONTAINERS = (Nature.DICT, Nature.LIST)
CHANGING_METHODS = {
    *("append", "extend", "insert", "remove", "pop", "popitem", "clear", "sort", "reverse"),
    *("update", "setdefault", "move_to_end", "__setitem__", "__delitem__"),
}
# What reads attributes by names that are data.
REFLECTIVE = (getattr, hasattr, setattr, delattr, vars, operator.attrgetter, operator.methodcaller)
SERIALIZERS = (pickle.dumps, pickle.dump)

_SCALARS = {*trees.SCALARS, bytes, complex, range, type(...)}
_VIEWS: Any = (type({}.keys()), type({}.values()), type({}.items()))
_ENTRIES: dict[Any, tuple[Nature, Callable[[Any], list[Any]]]] = {
    collections.OrderedDict: (Nature.DICT, lambda x: _flat(trees.children(x))),
    dict: (Nature.DICT, lambda x: _flat(trees.children(x))),
    list: (Nature.LIST, lambda x: [*list.__iter__(x)]),
    tuple: (Nature.FROZEN, lambda x: [*tuple.__iter__(x)]),
    frozenset: (Nature.FROZEN, lambda x: [*frozenset.__iter__(x)]),
    slice: (Nature.FROZEN, lambda x: [x.start, x.stop, x.step]),
    types.MethodType: (Nature.FROZEN, lambda x: [x.__func__, x.__self__]),
    functools.partial: (Nature.FROZEN, lambda x: [x.func, x.args, x.keywords]),
    property: (Nature.FROZEN, lambda x: [x.fget, x.fset, x.fdel]),
    staticmethod: (Nature.FROZEN, lambda x: [x.__func__]),
    classmethod: (Nature.FROZEN, lambda x: [x.__func__]),
    weakref.ref: (Nature.FROZEN, lambda x: [weakref.ref.__call__(x)]),
    set: (Nature.BAG, lambda x: [*set.__iter__(x)]),
    collections.deque: (Nature.BAG, lambda x: [x.maxlen, *collections.deque.__iter__(x)]),
    types.MappingProxyType: (Nature.BAG, lambda x: _flat(x.items())),
    contextvars.ContextVar: (Nature.BAG, lambda x: [x.get(MISSING)]),
    **dict.fromkeys(_VIEWS, (Nature.BAG, list)),
}
_NATURES: dict[Any, Nature] = {
    Array: Nature.ARRAY,
    type: Nature.CLASS,
    types.ModuleType: Nature.MODULE,
    types.FunctionType: Nature.FUNCTION,
    type(functools.cache(len)): Nature.CACHE,
    (np.ndarray, np.void, bytearray, memoryview): Nature.BUFFER,
    (np.generic, np.dtype): Nature.SCALAR,
    (enum.Enum, DType, Device, type(threading.Lock()), type(threading.RLock())): Nature.CONSTANT,
    (types.CellType, types.CodeType, types.GenericAlias, super): Nature.CONSTANT,
}
_SYSTEM = {"time", "posix", "io", "_io", "_socket", "select", "_posixsubprocess", "_uuid"}
# Their C code gives the same for the same, but for what is listed here, and they keep no settings
# in private containers that would change a trace.
_UNDERSTOOD = {*sys.stdlib_module_names, "numpy", "scipy"}
_HARMLESS = {"fspath", "StringIO", "BytesIO", "text_encoding"}
_UNREPEATABLE = {"fromfile", "input", "breakpoint", "start_new_thread", "start_joinable_thread"}


def _flat(pairs: Any) -> list[Any]:
    return [each for pair in pairs for each in pair]


def nature_of(value: Any) -> Nature:
    """The nature of an object."""
    kind: Any = type(value)
    return _nature_of_class(kind)


@functools.lru_cache(4096)
def _nature_of_class(kind: Any) -> Nature:
    if kind in _SCALARS:
        return Nature.SCALAR
    for table in (_NATURES, {base: nature for base, (nature, _) in _ENTRIES.items()}):
        for bases, nature in table.items():
            if issubclass(kind, bases):
                return nature
    base: Any = trees.built_in_base(kind)
    if base in (object, types.SimpleNamespace, threading.local):
        return Nature.CONSTANT if kind is object else Nature.OBJECT
    if base.__module__ in ("array", "_ctypes", "mmap"):
        return Nature.BUFFER
    if hasattr(base, "__next__"):
        return Nature.OPAQUE
    # By convention, a class that hashes its objects' values keeps them unchanged.
    is_value = base.__hash__ not in (None, object.__hash__)
    is_code = any(name in vars(each) for each in base.__mro__ for name in ("__call__", "__get__"))
    return Nature.CONSTANT if is_value or is_code or issubclass(base, Exception) else Nature.OPAQUE


def entries(container: Any) -> list[Any]:
    """What a container holds, keys too, read without any code of its subclass."""
    return lister(container)(container)


def lister(container: Any) -> Callable[[Any], list[Any]]:
    """The function that gives the `entries` of containers like this one."""
    return next(each for base, (_, each) in _ENTRIES.items() if issubclass(type(container), base))


def is_plain(value: Any) -> bool:
    """Whether `value` is a scalar, or a tuple of such."""
    if type(value) is tuple:
        return all(map(is_plain, value))
    return nature_of(value) is Nature.SCALAR


def fingerprint(value: Any) -> Hashable:
    """Equal for plain values that no code can tell apart, as it can 1 and 1.0, or 0.0 and -0.0."""
    kind: Any = type(value)
    if kind is tuple:
        return tuple(map(fingerprint, value))
    if nature_of(value) is not Nature.SCALAR:
        return kind, id(value)
    if isinstance(value, np.generic):
        return value.dtype, value.tobytes()
    return kind, value if kind in (int, str, bytes) else repr(value)


def checksum(buffer: Any) -> Hashable:
    """Equal for as long as a NumPy array, or another buffer, stays as it is."""
    data = np.asarray(buffer)
    if data.dtype.hasobject:
        return data.shape, *map(fingerprint, data.flat)
    return (
        data.shape,
        data.dtype,
        zlib.crc32(np.ascontiguousarray(data).reshape(-1).view(np.uint8).data),
    )


def cached_results(function: Any) -> list[Any]:
    """What an `lru_cache` has, with its keys, which it shows to the garbage collector alone."""
    found = [each for each in gc.get_referents(function) if each is not vars(function)]
    if function.cache_info().maxsize is None:
        return [x for each in found if type(each) is dict for x in each.values()]
    return [each for each in found if not _is_links(each)]


def _is_links(value: Any) -> bool:
    return type(value) is dict and all("lru_list" in type(x).__name__ for x in value.values())


def asks_the_system(function: Any) -> bool:
    """Whether a function or class written in C gives the clock, entropy, a file or the like."""
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if isinstance(owner, type) and issubclass(owner, datetime.date):
        return name in ("now", "utcnow", "today")
    module = getattr(function, "__module__", None) or "builtins"
    if module.partition(".")[0] not in _UNDERSTOOD:  # nothing is known of another library's C code
        return isinstance(function, types.BuiltinFunctionType)
    return name in _UNREPEATABLE or (module in _SYSTEM and name not in _HARMLESS)


def is_private_cache(holder: Any, name: str) -> bool:
    """Whether a library's private variable is none of its settings."""
    module = holder.get("__name__") if type(holder) is dict else getattr(holder, "__module__", "")
    return str(module).partition(".")[0] in _UNDERSTOOD or bool(re.search("(?i)cache|memo", name))
