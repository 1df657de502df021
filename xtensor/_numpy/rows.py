"""How a row of the table turns NumPy's arguments into those of our function."""

import functools
import re
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from xtensor._core import dtypes
from xtensor._core.array import Array
from xtensor._core.device import Device, narrowed
from xtensor._core.precision import without_autocast
from xtensor._numpy.operands import Unsupported, as_array, as_weak, converted, dtype_on

Target = str | Callable[..., Any]
_NOT_GIVEN = vars(np)["_NoValue"]
_NONE_MEANS_SOMETHING = {"axis", "axes", "copy", "rtol"}
# Results are the same with these values; those of the first two only allow something.
_NEUTRAL: dict[str, Any] = {"subok": (True, False), "overwrite_input": (True, False)}
_NEUTRAL |= {"order": ("C", "K", "A"), "writeable": (False,), "reflect_type": ("even",)}
_CONVERSIONS: dict[str, Callable[[Any, Device], Any]] = {
    "@": as_array,
    "~": as_weak,
    "@@": lambda values, device: [as_array(each, device) for each in values],
    "~~": lambda values, device: [as_weak(each, device) for each in values],
}


@functools.cache
def find(target: Target) -> Any:
    """A function, or xtensor's of that dotted name."""
    if isinstance(target, str):
        return functools.reduce(getattr, target.split("."), sys.modules["xtensor"])
    return target


def is_neutral(name: str, value: Any) -> bool:
    """Whether an argument means the same as none."""
    if value is _NOT_GIVEN or (name == "where" and value is True):
        return True
    if value is None:
        return name not in _NONE_MEANS_SOMETHING
    return isinstance(value, (str, bool)) and value in _NEUTRAL.get(name, ())


def deliver(name: str, result: Array, out: Array, casting: str) -> Array:
    """Write `result` to an `out=`."""
    if result.shape != out.shape:
        raise ValueError(f"{name}: out has shape {out.shape}, but the result {result.shape}")
    out[...] = converted(result, out.dtype, casting, name)
    return out


class _Parameter(NamedTuple):
    name: str
    marks: str
    is_positional: bool


class Row:
    """One of NumPy's functions as ours. `table` explains the notation."""

    def __init__(self, name: str, parameters: str, target: Target) -> None:
        self.name, self.target = name, target
        first, _, rest = parameters.partition("/")
        self.parameters = {
            word: _Parameter(word, marks, is_first)
            for part, is_first in ((first, True), (rest, False))
            for marks, word in re.findall(r"([@~*!=]*)(\w+)", part)
        }

    def _bind(self, args: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
        named: dict[str, Any] = {}
        for n, (name, marks, _) in enumerate(list(self.parameters.values())[: len(args)]):
            if "*" in marks:
                return named | {name: args[n:]} | options
            named[name] = args[n]
        if len(args) > len(self.parameters) or named.keys() & options:
            raise Unsupported("these arguments")  # for NumPy to report
        return named | options

    def call(self, device: Device, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
        """The result on `device`, which is the default one. It may raise Unsupported."""
        named = self._bind(args, options)
        out = named.pop("out", None)
        if out is not None and not isinstance(out, Array):
            raise Unsupported("a NumPy array as out=")
        positional: list[Any] = []
        keywords = {}
        for name in (*(n for n in self.parameters if n in named), *named.keys() - self.parameters):
            value = named[name]
            _, marks, is_positional = self.parameters.get(name, (name, "!", False))
            is_kept = "=" in marks and value is not None
            if not (is_positional or is_kept) and is_neutral(name, value):
                continue
            if "!" in marks:
                raise Unsupported(f"{name}=")
            if name == "dtype" and value is not None:
                value = dtype_on(device, value)
            if value is not None and (convert := _CONVERSIONS.get(marks.strip("*="))):
                value = convert(value, device)
            if is_positional:
                positional += value if "*" in marks else [value]
            else:
                keywords[name] = value
        function = find(self.target)
        function = without_autocast(function) if "dtype" in keywords else function
        if out is None:
            return function(*positional, **keywords)
        given = [dtypes.as_dtype(x.dtype) for x in positional if isinstance(x, (Array, np.ndarray))]
        if given and "dtype" in self.parameters and "dtype" not in keywords:
            wide = dtypes.promote_all([*given, out.dtype])  # NumPy accumulates in a wider `out`
            if wide is not dtypes.promote_all(given):
                keywords["dtype"] = narrowed(wide, device)
        is_reduction = "keepdims" in self.parameters or self.name.endswith(("sum", "prod"))
        casting = keywords.get("casting", "unsafe" if is_reduction else "same_kind")
        return deliver(self.name, function(*positional, **keywords), out, casting)
