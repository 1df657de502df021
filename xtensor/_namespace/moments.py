"""Means and squared deviations that keep their digits, however far the values are from zero.

A mean is rounded to the values' own precision, and its sum may be many such steps off, which can
exceed their spread. So it comes in two parts: a center, and the mean of the exact differences from
that, which is summed in the same pass as their squares.
"""

import importlib
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xtensor._core import dispatch, host
from xtensor._core.array import Array
from xtensor._core.backend import Backend
from xtensor._core.composite import Composite, composite
from xtensor._core.elementwise import constant, where
from xtensor._core.layout import Shape, reduced_shape
from xtensor._core.primitives import SUM, Primitive
from xtensor._namespace.elementwise import isfinite

# Within this many standard deviations of zero, a plain mean is as good as the deviations.
_NEAR_ZERO = 2
_NEAR_ZERO_FOR_SQUARES = 200  # the mean's error enters their sum only as its own square
_SERIAL_TERMS = 32
Composite.make_kernel = lambda *a: importlib.import_module("xtensor._graph.single_kernel").make(*a)
Composite.vjp = lambda *a: importlib.import_module("xtensor.autograd").vjp(*a)


class Moments(NamedTuple):
    """Statistics, which keep their axes. The deviations are `values - center - rest`."""

    mean: Array
    squares: Array  # the sum of the squared deviations
    values: Array
    center: Array | None = None  # None if there is nothing to subtract
    rest: Array | None = None


def is_at_hand(x: Array) -> bool:
    """Whether each op on `x` is a pass over memory, and looking at a result costs no wait."""
    return x.device.kind == "cpu" and dispatch.current_tracer() is None


def count(x: Array, axes: Shape) -> int:
    """How many elements a reduction over `axes` takes together."""
    return math.prod(x._shape[axis] for axis in axes)


class _StagedSum(Primitive):
    """A sum on cpu. Except along memory, NumPy adds one term after another, and loses digits."""

    def execute(self, backend: Backend, operands: tuple[Any, ...], params: dict[str, Any]) -> Any:
        result = dispatch.quiet.copy().run(self._sum, host.view(operands[0]), **params)
        return host.adopt(result, operands[0].device)

    def _sum(self, data: NDArray[Any], axes: Shape, across: int) -> NDArray[Any]:
        size, before = data.shape[across], (slice(None),) * across
        terms = min(size, _SERIAL_TERMS)
        end = size - size % terms
        body, tail = (data[(*before, part)] for part in (slice(end), slice(end, None)))
        staged = body.reshape(*data.shape[:across], terms, -1, *data.shape[across + 1 :])
        partial = np.add.reduce(staged, across)
        if tail.size:
            partial[(*before, slice(1))] += np.add.reduce(tail, across, keepdims=True)
        wide: NDArray[Any] = np.add.reduce(partial, axes, np.float64, keepdims=True)
        return wide.astype(data.dtype)


STAGED_SUM = _StagedSum("sum", None, register=False)


def total(x: Array, axes: Shape) -> Array:
    """The sum of a real array, which keeps its axes."""
    if is_at_hand(x) and x.size:
        strided = tuple(axis for axis in axes if x._strides[axis] != 1)
        if count(x, strided) > _SERIAL_TERMS:
            longest = max(strided, key=x._shape.__getitem__)
            return dispatch.apply(STAGED_SUM, x, axes=axes, across=longest)
    return dispatch.apply(SUM, x, axes=axes, keepdims=True)


def first(x: Array, axes: Shape) -> Array:
    """The elements at the start of `axes`, as constants. A Composite takes them separately."""
    return constant(x._view(reduced_shape(x._shape, axes, True), x._strides)) if x.size else x


def about_mean(sums: Array, squares: Array, terms: Array | int) -> tuple[Array, Array]:
    """From the sums of some values and of their squares: their mean, and the squares about it."""
    mean = sums * (1 / terms)  # a product is cheap enough for a kernel to repeat
    # Squares that have overflowed stay infinite, and infinite values give NaN.
    return mean, squares - sums * where(squares < math.inf, mean, 0)


@composite("center")
def _center(x: Array, start: Array, axes: Shape) -> Array:
    """Nearly the mean; for equal values, exactly. What an odd `start` costs, the rest makes up."""
    center = start + total(x - start, axes) / count(x, axes)
    return where(isfinite(center), center, 0)


@composite("deviations")
def _sums(x: Array, center: Array, axes: Shape) -> tuple[Array, Array]:
    differences = x - center
    return total(differences, axes), total(differences**2, axes)


@composite("moments")
def _finished(center: Array, sums: Array, squares: Array, terms: int) -> tuple[Array, ...]:
    rest, squares = about_mean(sums, squares, terms)
    return center + rest, squares, rest


def _from_plain_mean(x: Array, axes: Shape, terms: int, near: float) -> Moments | None:
    """The moments in as few passes as these very values need; None if they need them all."""
    mean = total(x, axes) / terms
    values = x - mean
    squares = total(values**2, axes)
    if not x.size or _is_within(near, mean, squares, terms):
        return Moments(mean, squares, values)
    rest, squares = about_mean(total(values, axes), squares, terms)
    if _is_within(0.5, rest, squares, terms):
        return Moments(mean + rest, squares, values, None, rest)
    return None


def _is_within(deviations: float, mean: Array, squares: Array, terms: int) -> bool:
    def compare(offset: NDArray[Any], spread: NDArray[Any]) -> bool:
        return bool(((abs(offset) <= np.sqrt(spread) * limit) & (spread < math.inf)).all())

    limit = deviations / math.sqrt(terms)
    return dispatch.quiet.copy().run(compare, dispatch.read(mean), dispatch.read(squares))


def moments(x: Array, start: Array, axes: Shape, *, only_squares: bool = False) -> Moments:
    """Those of a real array along `axes`, where `start` is its `first`."""
    terms, near = count(x, axes), _NEAR_ZERO_FOR_SQUARES if only_squares else _NEAR_ZERO
    if (is_at_hand(x) or not x.size) and (found := _from_plain_mean(x, axes, terms, near)):
        return found
    center = _center(constant(x), start, axes)
    mean, squares, rest = _finished(center, *_sums(x, center, axes), terms)
    return Moments(mean, squares, x, center, rest)
