"""Means and squared deviations that keep their digits, however far the values are from zero.

A mean is rounded to the values' own precision, and its sum may be many such steps off, which can
exceed their spread. So it comes in two parts: a center, and the mean of the exact differences from
that, which is summed in the same pass as their squares.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from xtensor._core import dispatch, elementwise_ops as ops, host, views
from xtensor._core.array import Array
from xtensor._core.backend import Backend
from xtensor._core.composite import Composite, Derivative, composite
from xtensor._core.elementwise import binary, constant, where
from xtensor._core.layout import Shape, reduced_shape
from xtensor._core.primitives import SUM, Primitive
from xtensor._namespace.elementwise import isfinite

# Within this many standard deviations of zero, a plain mean is as good as the deviations.
_NEAR_ZERO = 2
_NEAR_ZERO_FOR_SQUARES = 200  # the mean's error enters their sum only as its own square
_SERIAL_TERMS = 32
_FEW = 1 << 14  # elements, which are quicker to sum in double precision at once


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


def _products(axes: Shape, *factors: NDArray[Any]) -> NDArray[Any]:
    """The sums of an array, or of its product with itself, in double precision.

    NumPy loses digits in a long sum unless that goes along memory, so short ones come first.
    """
    data, formula = factors[0], ",".join(["...i"] * len(factors)) + "->..."
    if data.size <= _FEW or not axes:
        partial = functools.reduce(np.multiply, factors)
    else:
        from xtensor._backends.cpu import parallel  # a back end loads at its first use

        across = max(axes, key=data.shape.__getitem__)
        lines, is_dense = data.swapaxes(across, -1), data.strides[across] == data.itemsize
        *others, size = lines.shape
        terms = min(size, _SERIAL_TERMS * (4 if is_dense else 1))  # a vector has four totals
        body, tail = lines[..., : size - size % terms], lines[..., size - size % terms :]
        # Either way, NumPy's inner loop is a long run of memory.
        body = body.reshape(*others, -1, terms) if is_dense else body.reshape(*others, terms, -1).mT
        partial = np.empty_like(body[..., 0])

        def work(part: slice) -> None:
            at = (slice(None),) * outer + (part,)
            np.einsum(formula, *[body[at]] * len(factors), out=partial[at])

        outer = max(range(partial.ndim), key=lambda a: (partial.shape[a] > 1, partial.strides[a]))
        parallel.in_slices(work, partial.shape[outer], data.size)
        if tail.size:
            partial[..., 0] += np.einsum(formula, *[tail] * len(factors))
        partial = partial.swapaxes(across, -1)
    return np.asarray(np.add.reduce(partial, axes, np.float64, keepdims=True))


class _StagedSum(Primitive):
    """A sum on cpu that keeps its digits along any axes."""

    def execute(self, backend: Backend, operands: tuple[Any, ...], params: dict[str, Any]) -> Any:
        run, data = dispatch.quiet.copy().run, host.view(operands[0])
        sums = run(_products, params["axes"], data)
        return host.adopt(run(sums.astype, data.dtype), backend.device)


STAGED_SUM = _StagedSum("sum", None, register=False)


def total(x: Array, axes: Shape) -> Array:
    """The sum of a real array, which keeps its axes."""
    if is_at_hand(x) and x.size:
        strided = tuple(axis for axis in axes if x._strides[axis] != 1)
        if count(x, strided) > _SERIAL_TERMS:
            return dispatch.apply(STAGED_SUM, x, axes=axes)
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


def _in_two_parts(x: Array, start: Array, axes: Shape) -> Moments:
    center = _center(constant(x), start, axes)
    mean, squares, rest = _finished(center, *_sums(x, center, axes), count(x, axes))
    return Moments(mean, squares, x, center, rest)


def _from_plain_mean(backend: Backend, x: Array, axes: Shape, near: float) -> tuple[Array, ...]:
    """`_centered` on cpu, in as few passes as these very values need."""
    data, terms, device = host.view(x), count(x, axes), backend.device

    def is_within(deviations: float, offset: NDArray[Any]) -> bool:
        limit = np.sqrt(squares) * (deviations / math.sqrt(terms))
        return bool(((abs(offset) <= limit) & (limit < math.inf)).all())

    mean = host.adopt((_products(axes, data) / terms).astype(data.dtype), device)
    values = backend.map(ops.SUBTRACT, (x, mean), x._shape, x._dtype)
    offset, differences = host.view(mean), host.view(values)
    squares = _products(axes, differences, differences)
    if not is_within(near, offset):
        rest = _products(axes, differences) / terms
        squares -= rest * rest * terms
        if not is_within(0.5, rest):
            return _spelled_out(constant(x), axes, near)
        offset += rest
        if near == _NEAR_ZERO:
            correction = host.adopt(rest.astype(data.dtype), device)
            backend.map(ops.SUBTRACT, (values, correction), x._shape, x._dtype, values)
    return mean, host.adopt(squares.astype(data.dtype), device), values


def _on_cpu(x: Array, axes: Shape, near: float) -> Any:
    return lambda x: dispatch.quiet.copy().run(_from_plain_mean, x.device._backend, x, axes, near)


def _spelled_out(x: Array, axes: Shape, near: float) -> tuple[Array, ...]:
    """The mean, the squares and the deviations."""
    found = _in_two_parts(x, first(x, axes), axes)
    return found.mean, found.squares, x - found.center - found.rest


def _forward(x: Array, axes: Shape, near: float) -> Any:
    results = _centered(x, axes, near)
    return results, (results[2], axes)


def _pullback(kept: Any, gs: Any, wanted: Any) -> Any:
    (values, axes), (by_mean, by_squares, by_values) = kept, gs
    shares = [] if by_squares is None else [binary(ops.CHAIN, 2 * by_squares, values)]
    if by_values is not None:
        shares.append(by_values)
        by_mean = (0 if by_mean is None else by_mean) - total(by_values, axes)
    if by_mean is not None:
        shares.append(views.broadcast(by_mean / count(values, axes), values._shape))
    return sum(shares[1:], shares[0]), None, None


def _pushforward(kept: Any, tangents: Any) -> Any:
    (values, axes), tangent = kept, tangents[0]
    mean = total(tangent, axes) / count(values, axes)
    return mean, 2 * total(binary(ops.CHAIN, tangent, values), axes), tangent - mean


_centered = Composite(
    "moments",
    _spelled_out,
    derivative=Derivative(_forward, _pullback, _pushforward),
    kernels={"cpu": _on_cpu},
)


def moments(x: Array, start: Array, axes: Shape, *, only_squares: bool = False) -> Moments:
    """Those of a real array along `axes`, where `start` is its `first`."""
    if not x.size:
        return Moments(total(x, axes) / count(x, axes), total(x, axes), x)
    if is_at_hand(x):
        return Moments(*_centered(x, axes, _NEAR_ZERO_FOR_SQUARES if only_squares else _NEAR_ZERO))
    return _in_two_parts(x, start, axes)
