"""Index arithmetic for fusion. A box is the shape that a kernel runs over, with no axis of size 1.

A walk gives, for each index of a box, a position in a value: `offset + sum(index * strides)`.
"""

import functools
import itertools
import math
from typing import NamedTuple

from xtensor._core.layout import Shape, collapse, extent


class Walk(NamedTuple):
    """Strides along the axes of a box, and where they start."""

    strides: Shape
    offset: int


def refined(strides: Shape, box: Shape, finer: Shape) -> Shape:
    """`strides` along `finer`, which is `box` with some of its axes split."""
    if len(box) == len(finer):
        return strides
    result, sizes = [], list(finer)
    for size, stride in zip(reversed(box), reversed(strides), strict=True):
        while size > 1:
            result.append(stride)
            stride *= sizes[-1]
            size //= sizes.pop()
    return tuple(reversed(result))


def common_refinement(first: Shape, second: Shape) -> Shape | None:
    """The coarsest box that splits both, if there is one."""
    if math.prod(first) != math.prod(second):
        return None
    cuts = sorted(
        {1, *(math.prod(box[axis:]) for box in (first, second) for axis in range(len(box)))}
    )
    if any(outer % inner for inner, outer in itertools.pairwise(cuts)):
        return None
    return tuple(outer // inner for inner, outer in itertools.pairwise(cuts))[::-1]


def _digits(position: int, shape: Shape) -> list[int]:
    digits = []
    for size in reversed(shape):
        position, digit = divmod(position, size)
        digits.append(digit)
    return digits[::-1]


def compose(
    box: Shape, walk: Walk, shape: Shape, operands: list[Walk]
) -> tuple[Shape, list[Walk]] | None:
    """Follow `walk` through an elementwise result of `shape` into the operands that make it.

    Gives the box, split where it ran across several axes of `shape`, and a walk over it for each
    operand. None if no strides can say where the operands' elements are.
    """
    shape, steps = collapse(shape, [operand.strides for operand in operands])
    start, strides = _digits(walk.offset, shape), walk.strides
    while True:
        moves = [
            [b - a for a, b in zip(start, _digits(walk.offset + stride, shape), strict=True)]
            for stride in strides
        ]
        lines = [tuple(move[axis] for move in moves) for axis in range(len(shape))]
        reaches = [extent(box, line, first) for line, first in zip(lines, start, strict=True)]
        overrun = [
            axis for axis, (low, high) in enumerate(reaches) if low < 0 or high > shape[axis]
        ]
        if not overrun:
            break
        finer = _split(box, lines[overrun[-1]], shape[overrun[-1]])
        if finer is None:
            return None
        box, strides = finer, refined(strides, box, finer)

    def along(vector: list[int], step: Shape) -> int:
        return sum(a * b for a, b in zip(vector, step, strict=True))

    return box, [
        Walk(tuple(along(move, step) for move in moves), operand.offset + along(start, step))
        for operand, step in zip(operands, steps, strict=True)
    ]


def _split(box: Shape, line: Shape, size: int) -> Shape | None:
    """`box`, split along an axis that goes round a line of `size` a whole number of times."""
    for axis, step in enumerate(map(abs, line)):
        if (
            step
            and size % step == 0
            and 1 < (inner := size // step) < box[axis]
            and box[axis] % inner == 0
        ):
            return (*box[:axis], box[axis] // inner, inner, *box[axis + 1 :])
    return None


@functools.lru_cache(4096)
def are_disjoint(box: Shape, walk: Walk, other_box: Shape, other: Walk) -> bool:
    """Whether two walks surely never meet, as two bands of rows or of columns never do."""

    def reach(box: Shape, walk: Walk, period: int) -> tuple[int, int]:
        if not period:
            return extent(box, *walk)
        strides = tuple(stride if stride % period else 0 for stride in walk.strides)
        return extent(box, strides, walk.offset % period)

    for period in {0, *map(abs, walk.strides)}:
        (low, high), (other_low, other_high) = (
            reach(box, walk, period),
            reach(other_box, other, period),
        )
        fits = not period or (min(low, other_low) >= 0 and max(high, other_high) <= period)
        if fits and (high <= other_low or other_high <= low):
            return True
    return False
