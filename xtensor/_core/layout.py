"""Arithmetic on shapes, strides and axes. Strides and offsets count elements, not bytes."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any

Shape = tuple[int, ...]
LARGE = 1 << 20  # from this many elements on, threads share an operation on the host
MAX_DIMENSIONS = 64


class AxisError(ValueError, IndexError):
    """An axis is out of range. Code written for NumPy catches either base class."""


@functools.lru_cache(maxsize=4096)
def contiguous_strides(shape: Shape) -> Shape:
    """The strides of a C-contiguous array."""
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size or 1
    return tuple(reversed(strides))


@functools.lru_cache(maxsize=4096)
def is_contiguous(shape: Shape, strides: Shape) -> bool:
    """Whether the elements lie in C order without gaps."""
    wanted = contiguous_strides(shape)
    if strides == wanted or 0 in shape:
        return True
    return all(n == 1 or s == w for n, s, w in zip(shape, strides, wanted, strict=True))


def extent(shape: Shape, strides: Shape, offset: int) -> tuple[int, int]:
    """The first position that a view touches, and the one after its last."""
    if 0 in shape:
        return offset, offset
    low = high = offset
    for size, stride in zip(shape, strides, strict=True):
        if stride < 0:
            low += (size - 1) * stride
        else:
            high += (size - 1) * stride
    return low, high + 1


def overlaps_itself(shape: Shape, strides: Shape) -> bool:
    """Whether two elements of a view may share a position."""
    reach = 0
    for stride, size in sorted((abs(s), n) for n, s in zip(shape, strides, strict=True) if n > 1):
        if stride <= reach:
            return True
        reach += (size - 1) * stride
    return False


def repeats_elements(shape: Shape, strides: Shape) -> bool:
    """Whether two elements of a view are sure to share a position, as in a broadcast."""
    low, high = extent(shape, strides, 0)
    stands_still = any(n > 1 and not s for n, s in zip(shape, strides, strict=True))
    return high > low and (stands_still or high - low < math.prod(shape))


@functools.lru_cache(maxsize=4096)
def broadcast_shapes(name: str, *shapes: Shape) -> Shape:
    """The shape that `shapes` broadcast to."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, size in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = size
            elif size not in (1, result[axis]):
                raise ValueError(
                    f"{name}: shapes {' and '.join(map(str, shapes))} cannot be broadcast "
                    "together; counting from the last axis, sizes must be equal or 1"
                )
    return tuple(result)


def broadcast_strides(shape: Shape, strides: Shape, target: Shape) -> Shape:
    """The strides with which a view of `shape` fills `target`."""
    if shape == target:
        return strides
    own = (0 if n == 1 else s for n, s in zip(shape, strides, strict=True))
    return (0,) * (len(target) - len(shape)) + tuple(own)


def collapse(shape: Shape, strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """Drop axes of size 1, and merge neighbours that all the operands walk as one axis."""
    sizes: list[int] = []
    merged: list[list[int]] = [[] for _ in strides]
    for axis, size in enumerate(shape):
        if size == 1:
            continue
        if sizes and all(m[-1] == s[axis] * size for m, s in zip(merged, strides, strict=True)):
            size *= sizes.pop()
            for steps in merged:
                steps.pop()
        sizes.append(size)
        for steps, operand in zip(merged, strides, strict=True):
            steps.append(operand[axis])
    return tuple(sizes), [tuple(steps) for steps in merged]


@functools.lru_cache(maxsize=4096)
def reshaped_strides(shape: Shape, strides: Shape, target: Shape) -> Shape | None:
    """The strides of a view with shape `target`, or None if it would take a copy."""
    if is_contiguous(shape, strides):
        return contiguous_strides(target)
    sizes, (steps,) = collapse(shape, [strides])
    runs = list(zip(sizes, steps, strict=True))
    result, left, step = [], 1, 1
    for size in reversed(target):
        if left == 1 and size > 1:
            left, step = runs.pop()
        if left % size:
            return None
        result.append(step)
        left //= size
        step *= size
    return tuple(reversed(result))


def as_integers(name: str, what: str, value: Any) -> Shape:
    """An integer or a sequence of integers, as a tuple."""
    try:
        if isinstance(value, (tuple, list)) or getattr(value, "ndim", 0) > 0:
            return tuple(map(operator.index, value))
        return (operator.index(value),)
    except TypeError as error:
        if type(error) is not TypeError:
            raise
        raise TypeError(f"{name}: {what} must be an integer or integers, not {value!r}") from None


def as_integer(name: str, what: str, value: Any) -> int:
    """One integer."""
    if isinstance(value, (tuple, list)) or getattr(value, "ndim", 0) > 0:
        raise TypeError(f"{name}: {what} must be an integer, not {value!r}")
    return as_integers(name, what, value)[0]


def as_shape(name: str, value: Any) -> Shape:
    """A checked `shape` argument."""
    shape = as_integers(name, "the shape", value)
    if min(shape, default=0) < 0:
        raise ValueError(f"{name}: shape {shape} has a negative size")
    if len(shape) > MAX_DIMENSIONS:
        raise ValueError(f"{name}: an array has at most {MAX_DIMENSIONS} axes, not {len(shape)}")
    if math.prod(filter(None, shape)) >= 2**59:
        raise MemoryError(f"{name}: shape {shape} is larger than any device's memory")
    return shape


def as_axis(name: str, axis: Any, ndim: int) -> int:
    """A checked `axis` argument, counted from the front."""
    try:
        position = operator.index(axis)
    except TypeError:
        raise TypeError(f"{name}: axis must be an integer, not {axis!r}") from None
    if not -ndim <= position < ndim:
        raise AxisError(f"{name}: axis {axis} is out of bounds for array of dimension {ndim}")
    return position % ndim


def as_axes(name: str, axis: Any, ndim: int) -> Shape:
    """A checked argument of one axis, several, or None for all; in the order given."""
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int:
        return (as_axis(name, axis, ndim),)
    axes = tuple(as_axis(name, each, ndim) for each in as_integers(name, "axis", axis))
    if len(set(axes)) < len(axes):
        raise ValueError(f"{name}: repeated axis in {axis}")
    return axes


@functools.lru_cache(maxsize=4096)
def reduced_shape(shape: Shape, axes: Shape, keepdims: bool) -> Shape:
    """The shape left by a reduction over `axes`."""
    if keepdims:
        return tuple(1 if axis in axes else size for axis, size in enumerate(shape))
    return tuple(size for axis, size in enumerate(shape) if axis not in axes)


def with_size(shape: Shape, axis: int, size: int) -> Shape:
    """`shape` with another size along `axis`."""
    return (*shape[:axis], size, *shape[axis + 1 :])
