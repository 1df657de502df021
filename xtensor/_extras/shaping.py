"""NumPy's ways to turn, widen and stack arrays."""

from collections.abc import Sequence
from typing import Any

from xtensor._core import views
from xtensor._core.array import Array
from xtensor._core.layout import as_axis
from xtensor._extras.library import from_library
from xtensor._namespace import checks
from xtensor._namespace.manipulation import concat, stack
from xtensor._namespace.searching import nonzero


def transpose(x: Array, /, axes: Sequence[int] | None = None) -> Array:
    """A view with the axes in the order `axes`; reversed by default."""
    return checks.array("transpose", x).transpose(axes)


def swapaxes(x: Array, /, axis1: int, axis2: int) -> Array:
    """A view with two axes swapped."""
    x = checks.array("swapaxes", x)
    first, second = (as_axis("swapaxes", axis, x.ndim) for axis in (axis1, axis2))
    swap = {first: second, second: first}
    return views.permute(x, tuple(swap.get(axis, axis) for axis in range(x.ndim)))


def atleast_nd(x: Array, /, *, ndim: int) -> Array:
    """`x`, with leading axes of size 1 if it has fewer than `ndim`."""
    return from_library("atleast_nd", *checks.arrays("atleast_nd", x), ndim=ndim)


def _at_least(name: str, ndim: int, arrays: Sequence[Any]) -> list[Array]:
    """Of NumPy's new axes only a third comes last."""
    if not len(arrays):
        raise ValueError(f"{name} needs at least one array")
    parts = [x[(None,) * (min(ndim, 2) - x.ndim) + (...,)] for x in checks.arrays(name, *arrays)]
    return [x[..., None] if x.ndim < ndim else x for x in parts]


def _one_or_all(arrays: list[Array]) -> Any:
    return arrays[0] if len(arrays) == 1 else tuple(arrays)


def atleast_1d(*arrays: Array) -> Any:
    """A view of each array with one axis or more; a tuple if there are several."""
    return _one_or_all(_at_least("atleast_1d", 1, arrays))


def atleast_2d(*arrays: Array) -> Any:
    """Like `atleast_1d`, with two axes or more. A vector becomes a row."""
    return _one_or_all(_at_least("atleast_2d", 2, arrays))


def atleast_3d(*arrays: Array) -> Any:
    """Like `atleast_2d`, with a third axis after those."""
    return _one_or_all(_at_least("atleast_3d", 3, arrays))


def hstack(arrays: Sequence[Array], /) -> Array:
    """Arrays joined along their second axis; vectors end to end."""
    parts = _at_least("hstack", 1, arrays)
    return concat(parts, axis=min(parts[0].ndim - 1, 1))


def vstack(arrays: Sequence[Array], /) -> Array:
    """Arrays joined along their first axis; vectors as rows."""
    return concat(_at_least("vstack", 2, arrays))


def dstack(arrays: Sequence[Array], /) -> Array:
    """Arrays joined along a third axis."""
    return concat(_at_least("dstack", 3, arrays), axis=2)


def column_stack(arrays: Sequence[Array], /) -> Array:
    """Arrays joined along their second axis; vectors as columns."""
    parts = _at_least("column_stack", 1, arrays)
    return concat([x[:, None] if x.ndim == 1 else x for x in parts], axis=1)


def argwhere(x: Array, /) -> Array:
    """The indices of the nonzero elements, a row for each."""
    x = checks.array("argwhere", x)
    return stack(nonzero(x), axis=1) if x.ndim else argwhere(x[None])[:, :0]
