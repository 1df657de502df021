"""What a traced mask picks. It has no shape, but can be updated by scalars and written back."""

import operator
from collections.abc import Callable
from typing import Any

from xtensor._core import dispatch, elementwise, views
from xtensor._core.array import Array
from xtensor._core.errors import shape_depends_on_values
from xtensor._core.origin import user_line
from xtensor._core.picking import Selection
from xtensor._core.weak import ARITHMETIC


class Masked(Array):
    """Any other use of it asks for one of an array's fields, and so raises a TraceError."""

    __slots__ = ("_key", "_mask", "_origin", "_values")

    def __init__(self, values: Array, mask: Array, key: Any) -> None:
        """Those of `values` that `mask` does not pick become ones, on which no op fails."""
        self._values = elementwise.where(mask, values, True)
        self._mask, self._key, self._origin = mask, key, user_line()

    def __getattr__(self, name: str) -> Any:
        if name in Array.__slots__:
            raise shape_depends_on_values(self._origin)
        raise AttributeError(name)

    def _beside(self, x: Any) -> Any:
        """Another operand: a scalar, or what the same mask has picked."""
        if isinstance(x, Masked) and x._key == self._key:
            return x._values
        if getattr(x, "ndim", 0):
            raise shape_depends_on_values(self._origin)
        return x


def _spread(selection: Selection) -> tuple[Array, Any]:
    """The mask with all the axes of its array, and what tells that it still picks the same."""
    view, axis, (mask,) = selection
    tracer: Any = dispatch.current_tracer()
    key = view._shape, axis, tracer.view(mask)
    return views.reshape(mask, mask._shape + (1,) * (view.ndim - axis - mask.ndim)), key


def pick(selection: Selection) -> Masked:
    """What one traced mask selects."""
    return Masked(selection.view, *_spread(selection))


def write_back(selection: Selection, picked: Masked) -> None:
    """Write to what the same mask selects."""
    is_one_mask = len(selection.indices) == 1 and selection.indices[0]._dtype.kind == "b"
    if not is_one_mask or not dispatch.current_tracer() or _spread(selection)[1] != picked._key:
        raise shape_depends_on_values(picked._origin)
    target = selection.view
    values = elementwise.as_source("assignment", target, picked._values)
    elementwise.write(target, elementwise.where(_spread(selection)[0], values, target))


def _operator(function: Callable[[Any, Any], Any], *, reflected: bool = False) -> Any:
    def method(self: Masked, other: Any) -> Masked:
        operands = self._values, self._beside(other)
        values = function(*operands[:: -1 if reflected else 1])
        result = Masked(values, self._mask, self._key)
        if values is self._values:  # the operator has worked in place
            self._values, result = result._values, self
        return result

    return method


def _unary(function: Callable[[Any], Any]) -> Any:
    return lambda self: Masked(function(self._values), self._mask, self._key)


for _name in ("neg", "abs", "invert"):
    setattr(Masked, f"__{_name}__", _unary(getattr(operator, _name)))
for _name in ARITHMETIC:
    setattr(Masked, f"__{_name}__", _operator(getattr(operator, f"__{_name}__")))
    setattr(Masked, f"__r{_name}__", _operator(getattr(operator, f"__{_name}__"), reflected=True))
    setattr(Masked, f"__i{_name}__", _operator(getattr(operator, f"__i{_name}__")))
