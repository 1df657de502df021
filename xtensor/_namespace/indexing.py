"""Functions that pick elements by integer arrays."""

from xtensor._core import dispatch, elementwise, indexing, views
from xtensor._core.array import Array
from xtensor._core.layout import as_axis, broadcast_shapes, with_size
from xtensor._core.primitives import TAKE
from xtensor._namespace import checks
from xtensor._namespace.creation import positions


def take(x: Array, indices: Array, /, *, axis: int | None = None) -> Array:
    """The slices of `x` at `indices` along `axis`, which only a 1-D array may leave out."""
    x = checks.array("take", elementwise.beside(x, indices)[0])
    indices = checks.integers("take", "indices", indices, x)
    if axis is None:
        if x.ndim > 1:
            raise ValueError(f"take: shape {x._shape} needs an axis; or pass x.ravel()")
        x, axis = views.flatten(x), 0
    return indexing.take(x, indices, as_axis("take", axis, x.ndim))


def take_along_axis(x: Array, indices: Array, /, *, axis: int = -1) -> Array:
    """From each line of `x` along `axis`, the elements that the same line of `indices` names."""
    name = "take_along_axis"
    x = checks.array(name, elementwise.beside(x, indices)[0])
    indices = checks.integers(name, "indices", indices, x)
    axis = as_axis(name, axis, x.ndim)
    if indices.ndim != x.ndim:
        raise ValueError(
            f"{name}: shapes {x._shape} and {indices._shape} differ in their number of axes"
        )
    shape = broadcast_shapes(name, with_size(x._shape, axis, 1), indices._shape)
    flat = flat_positions(x, indices, axis)
    taken = dispatch.apply(TAKE, views.flatten(x), views.flatten(flat), axis=0)
    return views.reshape(taken, shape)


def flat_positions(x: Array, indices: Array, axis: int) -> Array:
    """Where in the flattened `x` the elements lie that `take_along_axis` picks."""
    flat: Array | int = 0
    for each, size in enumerate(x._shape):
        if each == axis or size != 1:
            flat = indexing.checked_index(
                indices if each == axis else positions(x, each), size, flat
            )
    assert isinstance(flat, Array)
    return flat
