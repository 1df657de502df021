"""Hashable summaries of the Python values that a trace depends on."""

import collections
import dataclasses
import dis
import functools
import inspect
import operator
import types
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import numpy as np

from xtensor._core import trees
from xtensor._core.dtypes import DType

_BY_VALUE = {int, bool, str, bytes, type(None)}
_UNSET: Any = object()


class Identity:
    """Equal only for one and the same object, which it keeps alive so that its id stays unique."""

    __slots__ = ("target",)

    def __init__(self, target: Any) -> None:
        self.target = target

    def __hash__(self) -> int:
        return id(self.target)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Identity) and other.target is self.target

    def __repr__(self) -> str:
        return f"<{type(self.target).__name__} at {id(self.target):#x}>"


def fingerprint(value: Any) -> Hashable:
    """Plain data by value, and anything else by identity."""
    kind: Any = type(value)
    if kind in _BY_VALUE:
        return kind, value
    if kind is types.ModuleType or kind is types.FunctionType:
        return value  # type: ignore[no-any-return]
    if isinstance(value, (float, complex, np.generic, np.dtype, slice, range)):
        return kind, repr(value)  # tells the zeros apart, and equals itself for NaN
    if isinstance(value, (tuple, frozenset)):
        return kind, *map(fingerprint, value)
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return (
            Identity(value),
            value.shape,
            zlib.crc32(np.ascontiguousarray(value).view(np.uint8).data),
        )
    if kind is types.MethodType:
        return value.__func__, Identity(value.__self__)
    if isinstance(value, trees.Stateful):  # one without arrays, or a Dropout in eval mode
        modules = (node for _, node in trees.walk(value) if isinstance(node, trees.Stateful))
        return Identity(value), *(_settings(vars(module)) for module in modules)
    return Identity(value)


def key_fingerprint(key: Hashable) -> Hashable:
    """For a dict's key. 1, 1.0 and True are equal, but a function can tell them apart."""
    if isinstance(key, (tuple, frozenset)):
        return type(key), *map(key_fingerprint, key)
    return type(key), repr(key) if isinstance(key, (float, complex, np.inexact)) else key


def container_settings(container: Any) -> Hashable:
    """What a container has beside its class and its entries."""
    if isinstance(container, collections.defaultdict):
        return fingerprint(container.default_factory)
    return container.maxlen if isinstance(container, collections.deque) else None


def attributes(value: Any) -> dict[str, Any]:
    """Those of an object that holds data; none for code, such as a function or a module."""
    is_data = not (callable(value) or isinstance(value, (types.ModuleType, DType)))
    return getattr(value, "__dict__", {}) if is_data else {}


def _settings(fields: dict[str, Any]) -> Hashable:
    """Attributes without their insides, which can be large, or lead back to the object."""
    return tuple(
        (name, Identity(x) if isinstance(x, (np.ndarray, trees.Stateful)) else fingerprint(x))
        for name, x in fields.items()
    )


def object_fingerprint(value: Any) -> Hashable:
    """For an argument itself: an object of any class counts with its attributes."""
    found = argument_fingerprint(value)
    if type(found) is Identity and (fields := attributes(value)):
        return found, _settings(fields)
    return found


def argument_fingerprint(value: Any) -> Hashable:
    """The same, but options in a dataclass, a namespace or a set count one by one."""
    if isinstance(value, (set, frozenset)):
        return frozenset(map(fingerprint, value))
    if isinstance(value, types.SimpleNamespace):
        fields = vars(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    elif isinstance(value, (dict, list, collections.deque)):
        fields = value if isinstance(value, dict) else dict(enumerate(value))  # type: ignore[arg-type]
    else:
        return fingerprint(value)
    pairs = zip(
        map(key_fingerprint, fields), map(argument_fingerprint, fields.values()), strict=True
    )
    return type(value), container_settings(value), *pairs


def _global_names(code: types.CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "STORE_GLOBAL"):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _global_names(constant)


class Environment:
    """The closure variables and globals that a function, or one that it wraps, names."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.names: list[str] = []
        self._cells: list[types.CellType] = []
        self._globals: list[tuple[dict[str, Any], str]] = []
        self._latest: tuple[list[Any], tuple[Hashable, ...]] = [], ()
        layer: Any = function
        while layer is not None:
            if inspect.isfunction(layer):
                self.names[len(self._cells) : len(self._cells)] = layer.__code__.co_freevars
                self._cells += layer.__closure__ or ()
                for name in dict.fromkeys(_global_names(layer.__code__)):
                    self.names.append(name)
                    self._globals.append((layer.__globals__, name))
            inner = "func" if isinstance(layer, functools.partial) else "__wrapped__"
            layer = layer.__func__ if inspect.ismethod(layer) else getattr(layer, inner, None)

    def values(self) -> list[Any]:
        """What the names stand for at present."""
        found = [_contents(cell) for cell in self._cells]
        return found + [scope.get(name, _UNSET) for scope, name in self._globals]

    def key(self) -> tuple[Hashable, ...]:
        """Their fingerprints."""
        if not self.names:
            return ()
        values, (earlier, key) = self.values(), self._latest
        if len(values) != len(earlier) or not all(map(operator.is_, values, earlier)):
            key = tuple(map(fingerprint, values))
            can_change = any(
                isinstance(x, (np.ndarray, trees.Stateful)) for x in _in_tuples(values)
            )
            self._latest = [] if can_change else values, key
        return key

    def restore(self, values: list[Any]) -> None:
        """Bind the names to earlier `values` again."""
        for cell, value in zip(self._cells, values, strict=False):
            if value is not _UNSET:
                cell.cell_contents = value
        for (scope, name), value in zip(self._globals, values[len(self._cells) :], strict=True):
            if value is not _UNSET:
                scope[name] = value


def _in_tuples(values: Iterable[Any]) -> Iterator[Any]:
    for value in values:
        yield from _in_tuples(value) if isinstance(value, tuple) else (value,)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # not assigned yet
        return _UNSET
