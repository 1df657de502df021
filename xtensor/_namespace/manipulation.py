"""Functions that rearrange arrays. Where they can, they give views."""

import math
from collections.abc import Sequence

import numpy as np

from xtensor._core import dispatch, elementwise, layout, views
from xtensor._core.array import Array
from xtensor._core.layout import as_axes, as_axis, as_integers, as_shape, with_size
from xtensor._core.primitives import CONCAT
from xtensor._namespace import checks


def broadcast_arrays(*arrays: Array) -> tuple[Array, ...]:
    """The arrays in their common shape; those that had to grow are read-only views."""
    operands = [checks.array("broadcast_arrays", x) for x in elementwise.beside(*arrays)]
    shape = layout.broadcast_shapes("broadcast_arrays", *(x._shape for x in operands))
    return tuple(x if x._shape == shape else broadcast_to(x, shape) for x in operands)


def broadcast_shapes(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    """The shape that arrays of `shapes` broadcast to."""
    name = "broadcast_shapes"
    return layout.broadcast_shapes(name, *(as_shape(name, shape) for shape in shapes))


def broadcast_to(x: Array, /, shape: tuple[int, ...]) -> Array:
    """A read-only view that repeats `x` to fill `shape`."""
    x, shape = checks.array("broadcast_to", x), as_shape("broadcast_to", shape)
    if layout.broadcast_shapes("broadcast_to", x._shape, shape) != shape:
        raise ValueError(f"broadcast_to: shape {x._shape} cannot shrink to {shape}")
    return views.broadcast(x, shape)


def _joinable(name: str, arrays: Sequence[Array]) -> list[Array]:
    if not len(arrays):
        raise ValueError(f"{name} needs at least one array")
    return checks.promoted(name, *arrays)


def concat(arrays: Sequence[Array], /, *, axis: int | None = 0) -> Array:
    """The arrays joined along an axis that they have; flattened first if `axis` is None."""
    parts = _joinable("concat", arrays)
    if axis is None:
        parts, axis = [views.flatten(x) for x in parts], 0
    first = parts[0]
    axis = as_axis("concat", axis, first.ndim)
    for x in parts:
        if x.ndim != first.ndim or with_size(x._shape, axis, first._shape[axis]) != first._shape:
            raise ValueError(
                f"concat: shapes {first._shape} and {x._shape} differ in more than axis {axis}"
            )
    return dispatch.apply(CONCAT, *parts, axis=axis)


def expand_dims(x: Array, /, axis: int | tuple[int, ...] = 0) -> Array:
    """A view with new axes of size 1 at the positions `axis` of the result."""
    x = checks.array("expand_dims", x)
    ndim = x.ndim + len(as_integers("expand_dims", "axis", axis))
    new, sizes = as_axes("expand_dims", axis, ndim), iter(x._shape)
    return views.reshape(x, tuple(1 if a in new else next(sizes) for a in range(ndim)))


def flip(x: Array, /, *, axis: checks.Axes = None) -> Array:
    """A view with the given axes reversed; all of them by default."""
    x = checks.array("flip", x)
    for each in as_axes("flip", axis, x.ndim):
        x = views.flip(x, each)
    return x


def moveaxis(
    x: Array, source: int | tuple[int, ...], destination: int | tuple[int, ...], /
) -> Array:
    """A view with the axes `source` at the positions `destination`."""
    x = checks.array("moveaxis", x)
    old, new = as_axes("moveaxis", source, x.ndim), as_axes("moveaxis", destination, x.ndim)
    if len(old) != len(new):
        raise ValueError(
            f"moveaxis: source {source} and destination {destination} differ in length"
        )
    moved, others = dict(zip(new, old, strict=True)), (a for a in range(x.ndim) if a not in old)
    return views.permute(x, tuple(moved[a] if a in moved else next(others) for a in range(x.ndim)))


def permute_dims(x: Array, /, axes: tuple[int, ...]) -> Array:
    """A view with the axes in the order `axes`."""
    x = checks.array("permute_dims", x)
    order = as_axes("permute_dims", as_integers("permute_dims", "axes", axes), x.ndim)
    if len(order) != x.ndim:
        raise ValueError(f"permute_dims: {axes} does not name every axis of shape {x._shape}")
    return views.permute(x, order)


def repeat(x: Array, repeats: int | Array, /, *, axis: int | None = None) -> Array:
    """Each slice along `axis` several times in a row; each element if `axis` is None.

    `repeats` is one count, or an array with a count for each slice.
    """
    x = checks.array("repeat", elementwise.beside(x, repeats)[0])
    if axis is None:
        x, axis = views.flatten(x), 0
    axis = as_axis("repeat", axis, x.ndim)
    if isinstance(repeats, (Array, list, tuple, np.ndarray)):
        return _repeat_unevenly(x, checks.integers("repeat", "repeats", repeats, x), axis)
    (count,) = as_integers("repeat", "repeats", repeats)
    if count < 0:
        raise ValueError("repeat: a count is negative")
    shape = as_shape("repeat", with_size(x._shape, axis, x._shape[axis] * count))
    spread = expand_dims(x, axis + 1)
    copies = elementwise.copy(views.broadcast(spread, with_size(spread._shape, axis + 1, count)))
    return views.reshape(copies, shape)


def _repeat_unevenly(x: Array, repeats: Array, axis: int) -> Array:
    xt, size = x.__array_namespace__(), x._shape[axis]
    if repeats._shape not in ((), (1,), (size,)):
        raise ValueError(f"repeat: repeats of shape {repeats._shape} do not fit {size} slices")
    counts = views.broadcast(elementwise.cast(repeats, xt.int64), (size,))
    elementwise.require(counts >= 0, ValueError, "repeat: a count is negative")
    ends = xt.cumulative_sum(counts)
    places = xt.arange(int(ends[-1]) if size else 0, device=x.device)
    result: Array = xt.take(x, xt.searchsorted(ends, places, side="right"), axis=axis)
    return result


def reshape(x: Array, /, shape: tuple[int, ...], *, copy: bool | None = None) -> Array:
    """`x` in another shape, in which one size may be -1. A view if the layout allows."""
    x, sizes = checks.array("reshape", x), as_integers("reshape", "the shape", shape)
    if sizes.count(-1) == 1 and (known := -math.prod(sizes)) > 0:
        sizes = with_size(sizes, sizes.index(-1), x.size // known)
    if math.prod(sizes) != x.size or min(sizes, default=0) < 0:
        raise ValueError(f"reshape: cannot fit shape {x._shape} into shape {shape}")
    if copy is False and layout.reshaped_strides(x._shape, x._strides, sizes) is None:
        raise ValueError(f"reshape: this view of shape {x._shape} cannot become {sizes} uncopied")
    return views.reshape(elementwise.copy(x) if copy else x, as_shape("reshape", sizes))


def roll(x: Array, /, shift: int | tuple[int, ...], *, axis: checks.Axes = None) -> Array:
    """`x` shifted cyclically along `axis`; as a flat array if `axis` is None."""
    x = checks.array("roll", x)
    if axis is None:
        return views.reshape(roll(views.flatten(x), shift, axis=0), x._shape)
    shifts, axes = as_integers("roll", "shift", shift), as_integers("roll", "axis", axis)
    if len(shifts) == 1:
        shifts *= len(axes)
    elif len(axes) == 1:
        axes *= len(shifts)
    if len(shifts) != len(axes):
        raise ValueError(f"roll: shift {shift} and axis {axis} differ in length")
    for step, each in zip(shifts, axes, strict=True):
        along = as_axis("roll", each, x.ndim)
        size = x._shape[along]
        cut = -step % max(size, 1)
        parts = views.narrow(x, along, cut, size - cut), views.narrow(x, along, 0, cut)
        x = concat(parts, axis=along)
    return x if axes else elementwise.copy(x)


def squeeze(x: Array, /, axis: checks.Axes = None) -> Array:
    """A view without the axes `axis`, which have size 1; without all such axes by default."""
    x = checks.array("squeeze", x)
    if axis is None:
        axis = tuple(a for a, size in enumerate(x._shape) if size == 1)
    axes = as_axes("squeeze", axis, x.ndim)
    if any(x._shape[each] != 1 for each in axes):
        raise ValueError(f"squeeze: axis {axis} of shape {x._shape} does not have size 1")
    return views.reshape(x, layout.reduced_shape(x._shape, axes, False))


def stack(arrays: Sequence[Array], /, *, axis: int = 0) -> Array:
    """Arrays of one shape, joined along a new axis."""
    parts = _joinable("stack", arrays)
    for x in parts:
        if x._shape != parts[0]._shape:
            raise ValueError(f"stack: shapes {parts[0]._shape} and {x._shape} are not the same")
    axis = as_axis("stack", axis, parts[0].ndim + 1)
    return concat([expand_dims(x, axis) for x in parts], axis=axis)


def tile(x: Array, repetitions: tuple[int, ...], /) -> Array:
    """`x` as a whole, repeated along each axis. The shorter of the two gains leading ones."""
    x, counts = checks.array("tile", x), as_shape("tile", repetitions)
    ndim = max(x.ndim, len(counts))
    x = views.reshape(x, (1,) * (ndim - x.ndim) + x._shape)
    pairs = list(zip((1,) * (ndim - len(counts)) + counts, x._shape, strict=True))
    shape = as_shape("tile", [count * size for count, size in pairs])
    steps = zip(sum(pairs, ()), sum(((0, stride) for stride in x._strides), ()), strict=True)
    axes = [(size, stride) for size, stride in steps if size != 1]  # or there could be too many
    spread = x._view(tuple(size for size, _ in axes), tuple(stride for _, stride in axes))
    return views.reshape(elementwise.copy(spread), shape)


def unstack(x: Array, /, *, axis: int = 0) -> tuple[Array, ...]:
    """Views of each slice along `axis`; for a vector, its values."""
    x = checks.array("unstack", x)
    return tuple(views.move_axis(x, as_axis("unstack", axis, x.ndim), 0))
