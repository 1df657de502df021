"""Numbers that differ between traces, as formulas in the batch size."""

import functools
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xtensor._core.dtypes import DType, float64, int64
from xtensor.onnx._writing.tensors import Tensor, constant, integers, reshape, where

_MOST_FORMULAS = 256
# A float y becomes a polynomial in the batch size n by the first function; the second undoes it.
# The first is spelled so that it raises wherever the second could not give y back.
_FORMS: list[tuple[Callable[[float, int], float], Callable[[Tensor, Tensor], Tensor]]] = [
    (lambda y, n: y, lambda z, n: z),
    (lambda y, n: 1 / y, lambda z, n: 1 / z),
    (lambda y, n: math.sqrt(y) ** 4, lambda z, n: z.apply("Sqrt")),
    (lambda y, n: math.sqrt(y) ** -4, lambda z, n: 1 / z.apply("Sqrt")),
    (lambda y, n: y * n, lambda z, n: z / n),
    (lambda y, n: y / (n - 1) ** -1, lambda z, n: z / (n - 1)),
    (lambda y, n: math.exp(y), lambda z, n: z.apply("Log")),
]
_POWERS = ((1,), (2,), (3,), (0, 1), (0, 1, 2))


class NoFormula(Exception):
    """The numbers follow no rule that is known here."""


def are_same(arrays: Sequence[NDArray[Any]]) -> bool:
    """Whether the arrays have the same contents. Weights are not even read."""
    first = arrays[0]
    return all(
        (x.size > _MOST_FORMULAS and x.__array_interface__ == first.__array_interface__)
        or (x.shape == first.shape and x.tobytes() == first.tobytes())
        for x in arrays[1:]
    )


class Fitter:
    """Turns the values that a constant has at the batch sizes `sizes` into one tensor."""

    def __init__(self, batch: Tensor, sizes: list[int]) -> None:
        self._batch, self._sizes = batch, sizes
        self._number = functools.cache(self._formula)

    def fit(self, samples: list[NDArray[Any]], dtype: DType) -> Tensor:
        """The tensor of `dtype` that equals each sample at its batch size."""
        is_float = dtype.kind == "f"
        tolerance = (1e-6 if samples[0].dtype == np.float32 else 1e-11) if is_float else 0
        wide = float64 if is_float else int64
        return self._array([x.astype(wide._numpy) for x in samples], wide, tolerance).cast(dtype)

    def _array(self, samples: list[NDArray[Any]], dtype: DType, tolerance: float) -> Tensor:
        first = samples[0]
        if are_same(samples):
            return constant(first, dtype)
        for axis in range(first.ndim):
            if any(x.shape[axis] != first.shape[axis] for x in samples):
                return self._ramp(samples, axis, dtype, tolerance)
        if first.size > _MOST_FORMULAS:
            raise NoFormula
        columns = np.stack([x.ravel() for x in samples], axis=1)
        numbers = [self._number(tuple(column.tolist()), dtype, tolerance) for column in columns]
        if not first.ndim:
            return numbers[0]
        joined = Tensor("Concat", (reshape(x, (1,)) for x in numbers), dtype, (first.size,), axis=0)
        return reshape(joined, first.shape)

    def _ramp(
        self, samples: list[NDArray[Any]], axis: int, dtype: DType, tolerance: float
    ) -> Tensor:
        """Arrays that grow along `axis` with the batch, and change along it in equal steps."""
        ahead = (1,) * (samples[0].ndim - 1 - axis)
        starts, steps = [], []
        for x in samples:
            if (count := x.shape[axis]) < 2:
                raise NoFormula
            start, end = x.take([0], axis), x.take([-1], axis)
            with np.errstate(all="ignore"):
                span = np.where(start == end, 0, end - start)
                step = span / (count - 1) if tolerance else span // (count - 1)
                line = start + step * np.arange(count).reshape(-1, *ahead)
                if not ((line == x) | (abs(line - x) <= tolerance * abs(span))).all():
                    raise NoFormula
            starts.append(start)
            steps.append(step)
        count_formula = self._number(tuple(x.shape[axis] for x in samples), int64, 0)
        places = Tensor("Range", (integers(0), count_formula, integers(1)), int64, (1,))
        places = Tensor("Reshape", (places, integers((-1, *ahead))), int64, (1,)).cast(dtype)
        rise = where(places > 0, self._array(steps, dtype, tolerance), 0) * places
        return self._array(starts, dtype, tolerance) + rise

    def _formula(self, values: Sequence[Any], dtype: DType, tolerance: float) -> Tensor:
        if np.allclose(values, values[0], tolerance, 0, equal_nan=True) and (
            tolerance or len(set(values)) == 1
        ):
            return constant(values[0], dtype)
        return self._float(values, tolerance) if tolerance else self._integer(values)

    def _integer(self, values: Sequence[int]) -> Tensor:
        for powers in _POWERS:
            if terms := self._polynomial(values, powers, 0):
                divisor = math.lcm(*(c.denominator for c in terms.values()))
                total = _evaluated({k: int(c * divisor) for k, c in terms.items()}, self._batch)
                return total if divisor == 1 else total / divisor
        # A multiple of the number of rows in x[::2], or in one half of a batch.
        for divisor, shift in product((2, 3, 4), range(4)):
            counts = [(n + shift) // divisor for n in self._sizes]
            factor = (values[-1] - values[0]) // (counts[-1] - counts[0] or 1)
            rests = {value - factor * count for value, count in zip(values, counts, strict=True)}
            if len(rests) == 1:
                return _evaluated({0: rests.pop(), 1: factor}, (self._batch + shift) / divisor)
        raise NoFormula

    def _float(self, values: Sequence[float], tolerance: float) -> Tensor:
        n, sign = self._batch.cast(float64), math.copysign(1, values[0])
        for powers, (forward, back) in product(_POWERS, _FORMS):
            try:
                changed = [forward(sign * y, k) for y, k in zip(values, self._sizes, strict=True)]
                terms = self._polynomial(changed, powers, tolerance)
            except (ArithmeticError, ValueError):
                continue
            if terms:
                size = back(_evaluated({k: float(c) for k, c in terms.items()}, n), n)
                return size if sign > 0 else -size
        raise NoFormula

    def _polynomial(
        self, values: Sequence[Any], powers: tuple[int, ...], tolerance: float
    ) -> dict[int, Fraction] | None:
        """The coefficients of `powers` that the first samples give, if all samples agree."""
        points = [(n, Fraction(y)) for n, y in zip(self._sizes, values, strict=True)]
        exact = _solved([[*(Fraction(n**k) for k in powers), y] for n, y in points[: len(powers)]])
        for coefficients in ([c.limit_denominator(1000) for c in exact], exact):
            terms = dict(zip(powers, coefficients, strict=True))
            errors = ((sum(c * n**k for k, c in terms.items()) - y, y) for n, y in points)
            if all(abs(error) <= Fraction(tolerance) * abs(y) for error, y in errors):
                return terms
        return None


def _solved(rows: list[list[Fraction]]) -> list[Fraction]:
    """Gauss-Jordan elimination, in exact arithmetic. A Vandermonde matrix needs no pivoting."""
    for k in range(len(rows)):
        pivot = [entry / rows[k][k] for entry in rows[k]]
        rows = [[a - row[k] * b for a, b in zip(row, pivot, strict=True)] for row in rows]
        rows[k] = pivot
    return [row[-1] for row in rows]


def _evaluated(terms: dict[int, Any], n: Tensor) -> Tensor:
    parts = []
    for power, coefficient in terms.items():
        factors = [n] * power + [n.like(coefficient)] * (coefficient != 1 or not power)
        if coefficient:
            parts.append(math.prod(factors[1:], start=factors[0]))
    return sum(parts[1:], start=parts[0]) if parts else n.like(0)
