"""Float arguments, which a compiled function takes anew on each call unless Python reads them."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.dispatch import LateFloat
from xtensor._core.dtypes import DType
from xtensor._graph.tracer import Tracer

Formula = tuple[Callable[..., Any], tuple[int, ...]]


class Floats:
    """The floats of one trace: the arguments first, then constants and results of arithmetic."""

    def __init__(self, tracer: Tracer, arguments: Sequence[float]) -> None:
        self.tracer: Tracer | None = tracer
        self.count = len(arguments)
        self.numbers: list[Any] = list(arguments)
        self.formulas: list[Formula] = []
        self.sources = [frozenset([index]) for index in range(self.count)]
        self.pinned: set[int] = set()  # the arguments on whose values the trace depends

    def derive(self, function: Callable[..., Any], *operands: Any) -> Any:
        """The result of `function` on traced floats and plain numbers."""
        indices = tuple(
            x.index if isinstance(x, TracedFloat) else self._add(lambda x=x: x, (), x)
            for x in operands
        )
        result = None
        try:
            result = function(*(self.numbers[index] for index in indices))
        finally:
            if not isinstance(result, float):  # an error, which may be caught, or a complex power
                self.pinned.update(*(self.sources[index] for index in indices))
        is_open = isinstance(result, float)
        return TracedFloat(self, self._add(function, indices, result)) if is_open else result

    def _add(self, function: Callable[..., Any], indices: tuple[int, ...], number: Any) -> int:
        self.numbers.append(number)
        self.formulas.append((function, indices))
        self.sources.append(frozenset().union(*(self.sources[index] for index in indices)))
        return len(self.numbers) - 1

    def evaluate(self, arguments: Sequence[float]) -> list[Any] | None:
        """All the floats, for other arguments. None if the function would take another path."""
        if self.pinned and any(arguments[n].hex() != self.numbers[n].hex() for n in self.pinned):
            return None
        numbers = list(arguments)
        for function, indices in self.formulas:
            try:
                numbers.append(function(*[numbers[index] for index in indices]))
            except ArithmeticError:
                return None
            if isinstance(numbers[-1], complex):
                return None
        return numbers


def _arithmetic(function: Callable[[Any, Any], Any], *, reflected: bool = False) -> Any:
    def method(self: "TracedFloat", other: Any) -> Any:
        if isinstance(other, Array):
            return NotImplemented
        is_traced = isinstance(other, TracedFloat) and other.floats is self.floats
        if self.floats.tracer and (is_traced or type(other) in (int, float)):
            return self.floats.derive(function, *((other, self) if reflected else (self, other)))
        return function(other, self.pin()) if reflected else function(self.pin(), other)

    return method


def _inspection(function: Callable[..., Any], *, reflected: bool = False) -> Any:
    def method(self: "TracedFloat", *others: Any) -> Any:
        if others and isinstance(others[0], Array):
            return NotImplemented
        return function(*others, self.pin()) if reflected else function(self.pin(), *others)

    return method


class TracedFloat(LateFloat):
    """Acts as a float. Sums and products stay open; anything else pins the arguments behind it."""

    def __init__(self, floats: Floats, index: int) -> None:
        self.floats, self.index = floats, index

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # so that the user's `isinstance(x, float)` holds, as it would
        return float

    def pin(self) -> Any:
        """The plain number, for which alone the trace is then valid."""
        self.floats.pinned |= self.floats.sources[self.index]
        return self.floats.numbers[self.index]

    def as_array(self, dtype: DType, device: Device) -> Array:
        floats = self.floats
        if floats.tracer is None:  # kept after its trace, it is only that call's number
            return device._backend.upload(data=np.asarray(self.pin(), dtype._numpy))
        return floats.tracer.number(0, self.index, dtype, device)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(float, name):
            raise AttributeError(f"'float' object has no attribute {name!r}")
        return getattr(self.pin(), name)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.pin(), dtype)

    def __reduce__(self) -> tuple[Any, ...]:
        return float, (self.pin(),)

    def __neg__(self) -> Any:
        return self * -1.0

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return self.floats.derive(abs, self) if self.floats.tracer else abs(self.pin())

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, reflected=True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, reflected=True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, reflected=True)
    __pow__, __rpow__ = _arithmetic(operator.pow), _arithmetic(operator.pow, reflected=True)
    __mod__, __rmod__ = _arithmetic(operator.mod), _arithmetic(operator.mod, reflected=True)
    __truediv__ = _arithmetic(operator.truediv)
    __rtruediv__ = _arithmetic(operator.truediv, reflected=True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, reflected=True)
    __divmod__, __rdivmod__ = _inspection(divmod), _inspection(divmod, reflected=True)
    __eq__, __ne__ = _inspection(operator.eq), _inspection(operator.ne)
    __lt__, __le__ = _inspection(operator.lt), _inspection(operator.le)
    __gt__, __ge__ = _inspection(operator.gt), _inspection(operator.ge)
    __bool__, __int__, __float__, __complex__ = map(_inspection, (bool, int, float, complex))
    __hash__, __repr__ = _inspection(hash), _inspection(repr)
    __format__, __round__ = _inspection(format), _inspection(round)
    __trunc__ = _inspection(int)
