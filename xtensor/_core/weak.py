"""A Python number that has become part of a loop's state, and promotes as the number would."""

import operator
from collections.abc import Callable
from typing import Any

from xtensor._core.array import Array
from xtensor._core.dispatch import LateFloat

ARITHMETIC = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"),
    *("and", "or", "xor", "lshift", "rshift"),
)
_LOGICAL = {operator.and_, operator.or_, operator.xor}


class Weak(Array):
    """A 0-d array. Arithmetic among such arrays and Python numbers gives another."""

    __slots__ = ()


_NUMBERS = Weak, bool, int, float, complex


def weak(x: Array) -> Weak:
    """`x` as a number."""
    return Weak(x._storage, x._dtype, x._shape, x._strides, x._offset)


def typed(x: Any) -> Any:
    """The reverse. Anything else stays as it is."""
    return x._over(x._storage) if type(x) is Weak else x


def _is_bool(x: Any) -> bool:
    return isinstance(x, Array) and x._dtype.kind == "b"


def _operator(function: Callable[..., Any], *, reflected: bool = False) -> Any:
    def method(self: Weak, *others: Any) -> Any:
        if all(type(x) in _NUMBERS or isinstance(x, LateFloat) for x in others):
            operands = [typed(x) for x in (self, *others)]
            if function not in _LOGICAL:  # Python counts with bools, where arrays would `or` them
                operands = [x * 1 if _is_bool(x) else x for x in operands]
            return weak(function(*operands[:: -1 if reflected else 1]))
        return getattr(Array, f"__{'r' * reflected}{function.__name__.strip('_')}__")(self, *others)

    return method


for _name in ARITHMETIC:
    _function = getattr(operator, f"__{_name}__")
    setattr(Weak, f"__{_name}__", _operator(_function))
    setattr(Weak, f"__i{_name}__", _operator(_function))  # as for a number, it makes a new one
    setattr(Weak, f"__r{_name}__", _operator(_function, reflected=True))
for _name in ("pos", "neg", "abs", "lt", "le", "gt", "ge", "eq", "ne"):
    setattr(Weak, f"__{_name}__", _operator(getattr(operator, _name)))
