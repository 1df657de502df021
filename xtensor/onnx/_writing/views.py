"""Strided views as Reshape, Slice, Transpose and Expand, or failing that as a Gather."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from xtensor._core.layout import Shape, broadcast_strides, collapse, contiguous_strides
from xtensor._graph.dataflow import View
from xtensor.onnx._writing import tensors
from xtensor.onnx._writing.tensors import Tensor, reshape, sliced, transpose

Cuts = dict[int, tuple[int, int, int]]


class Held(NamedTuple):
    """A value in the graph. Axis n of `tensor` is axis `order[n]` of the value.

    ONNX wants channels first. Leaving results in that order until something needs another
    keeps transposes out from between the layers of a convnet.
    """

    tensor: Tensor
    order: Shape

    @property
    def is_plain(self) -> bool:
        """Whether the elements lie in the value's own order."""
        moved = [axis for axis, n in zip(self.order, self.tensor.shape, strict=True) if n != 1]
        return moved == sorted(moved)

    def plain(self) -> Tensor:
        """The value with its axes in their own order."""
        return transpose(self.tensor, inverse(self.order))


def inverse(order: Sequence[int]) -> list[int]:
    """The permutation that undoes `order`."""
    return sorted(range(len(order)), key=order.__getitem__)


def permuted(view: View, order: Sequence[int]) -> View:
    """`view` with its axes in another order."""
    shape, strides = (tuple(part[axis] for axis in order) for part in (view.shape, view.strides))
    return view._replace(shape=shape, strides=strides)


def broadcast(view: View, shape: Shape) -> View:
    """`view` repeated to fill `shape`."""
    return view._replace(shape=shape, strides=broadcast_strides(view.shape, view.strides, shape))


def unrepeated(view: View, keep: int = 0) -> View:
    """`view` with size 1 along the axes that only repeat, apart from the last `keep` axes."""
    free = len(view.shape) - keep
    axes = enumerate(zip(view.shape, view.strides, strict=True))
    return view._replace(shape=tuple(1 if n and not s and a < free else n for a, (n, s) in axes))


def preferred_order(held: Held, view: View) -> Shape | None:
    """The order of its axes in which `view` needs no transpose, if its value is held permuted."""
    if held.is_plain or unrepeated(view) != view or not (moved := _in_tensor(held, view)):
        return None
    slots = [axis for axis, size in enumerate(view.shape) if size != 1]
    ranked = iter(sorted(slots, key=lambda axis: -abs(moved.strides[axis])))
    return tuple(next(ranked) if axis in slots else axis for axis in range(len(view.shape)))


def read(held: Held, view: View) -> Tensor:
    """The elements of `view`, in its shape."""
    if 0 in view.shape:
        return tensors.expand(tensors.constant(0, view.dtype), view.shape)
    small = unrepeated(view)
    if held.is_plain:
        x = _distinct(held.plain(), small)
    elif moved := _in_tensor(held, small):
        x = _distinct(held.tensor, moved)
    else:
        x = _distinct(held.plain(), small)
    return tensors.expand(x, view.shape)


def positions(view: View) -> Tensor:
    """Where in the flat value each element of `view` lies."""
    total = tensors.integers(view.offset)
    for axis, (size, stride) in enumerate(zip(view.shape, view.strides, strict=True)):
        if size != 1:
            total = total + tensors.along(tensors.iota(size), axis, len(view.shape)) * stride
    return reshape(total, view.shape)


def _in_tensor(held: Held, view: View) -> View | None:
    """The same elements as a view of the permuted tensor, if no axis of it straddles two."""
    back = inverse(held.order)
    shape = tuple(held.tensor.shape[axis] for axis in back)
    steps = [contiguous_strides(held.tensor.shape)[axis] for axis in back]
    units = contiguous_strides(shape)
    if 0 in shape:
        return None
    starts = [view.offset // unit % size for unit, size in zip(units, shape, strict=True)]
    low, high, strides = list(starts), list(starts), []
    for size, stride in zip(view.shape, view.strides, strict=True):
        if size == 1 or not stride:
            strides.append(0)
            continue
        axis = next(a for a, unit in enumerate(units) if stride % unit == 0)
        step = stride // units[axis]
        (low if step < 0 else high)[axis] += step * (size - 1)
        if low[axis] < 0 or high[axis] >= shape[axis]:
            return None
        strides.append(step * steps[axis])
    offset = sum(start * step for start, step in zip(starts, steps, strict=True))
    return view._replace(strides=tuple(strides), offset=offset)


def _distinct(x: Tensor, view: View) -> Tensor:
    """The elements of a view of `x` that has no broadcast axes."""
    shape, strides = view.shape, view.strides
    axes = sorted((a for a, size in enumerate(shape) if size != 1), key=lambda a: -abs(strides[a]))
    flipped = [axis for axis in axes if strides[axis] < 0]
    offset = view.offset + sum((shape[axis] - 1) * strides[axis] for axis in flipped)
    sizes, steps = tuple(shape[a] for a in axes), tuple(abs(strides[a]) for a in axes)
    block = _block(x, sizes, steps, offset)
    if block is None:
        return tensors.gather(reshape(x, (math.prod(x.shape),)), positions(view))
    if axes != sorted(axes):
        units = iter(a for a, size in enumerate(block.shape) if size == 1)
        slots = [a for a, size in enumerate(block.shape) if size != 1]
        if len(block.shape) == len(shape) and tuple(block.shape[a] for a in slots) == sizes:
            order = [slots[axes.index(a)] if a in axes else next(units) for a in range(len(shape))]
            block = transpose(block, order)
        else:
            block = transpose(reshape(block, sizes), inverse(axes))
    return sliced(reshape(block, shape), {axis: (-1, shape[axis], -1) for axis in flipped})


def _block(x: Tensor, sizes: Shape, steps: Shape, offset: int) -> Tensor | None:
    """The elements of a view with falling, positive `steps`, in order and in any shape."""
    total = math.prod(x.shape)
    merged_sizes, (merged_steps,) = collapse(sizes, [steps])
    if math.prod(sizes) == total and merged_steps in ((), (1,)):
        return x
    for axes in ((sizes, steps), (merged_sizes, merged_steps)):
        for shape in (x.shape, _factors(total, axes[1])):
            if (cuts := _cuts(shape, zip(*axes, strict=True), offset)) is not None:
                return sliced(reshape(x, shape), cuts)
    return None


def _factors(total: int, steps: Shape) -> Shape:
    """A shape of `total` elements that has an axis for each of `steps`."""
    sizes = []
    for step in steps:
        unit = math.gcd(total, step)
        sizes.append(total // unit)
        total = unit
    return (*sizes, total) if total > 1 else tuple(sizes)


def _cuts(shape: Shape, axes: Iterable[tuple[int, int]], offset: int) -> Cuts | None:
    """The slices of an array of `shape` that give the (size, stride) `axes`, if any do."""
    units = contiguous_strides(shape)
    cuts = {a: (offset // unit % shape[a], 1, 1) for a, unit in enumerate(units)}
    last = -1
    for size, stride in axes:
        axis = next((a for a, unit in enumerate(units) if a > last and stride % unit == 0), None)
        if axis is None:
            return None
        first, step, last = cuts[axis][0], stride // units[axis], axis
        if first + (size - 1) * step >= shape[axis]:
            return None
        cuts[axis] = first, size, step
    return {axis: cut for axis, cut in cuts.items() if cut[1] != shape[axis]}
