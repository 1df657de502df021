"""Sliding windows."""

from collections.abc import Sequence

from xtensor._core.array import Array
from xtensor._core.layout import as_axis, as_integers, as_shape, with_size
from xtensor._namespace import checks


def sliding_window_view(
    x: Array, /, window_shape: int | Sequence[int], axis: int | Sequence[int] | None = None
) -> Array:
    """A read-only view of every window along `axis`; the windows' own axes come last."""
    name = "sliding_window_view"
    x, sizes = checks.array(name, x), as_shape(name, window_shape)
    given = range(x.ndim) if axis is None else as_integers(name, "axis", axis)
    axes = [as_axis(name, each, x.ndim) for each in given]
    if len(axes) != len(sizes):
        raise ValueError(f"{name}: the window {sizes} needs one size for each of the axes {axes}")
    shape = x._shape
    for each, size in zip(axes, sizes, strict=True):
        if size > shape[each]:
            raise ValueError(f"{name}: the window {sizes} is larger than shape {x._shape}")
        shape = with_size(shape, each, shape[each] - size + 1)
    windows = x._view(shape + sizes, x._strides + tuple(x._strides[each] for each in axes))
    windows._readonly = "a view of sliding windows, which is read-only"
    return windows
