"""Padding, splitting, diagonals, geometric series and writes by index."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xtensor._core import elementwise, views
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.dtypes import DType
from xtensor._core.layout import as_axis, as_integers
from xtensor._extras.library import from_library
from xtensor._namespace import checks
from xtensor._namespace.creation import iota, linspace, positions
from xtensor._namespace.elementwise import clip, minimum

# For each mode of `pad`: the element that a position outside an axis of size n repeats.
_SOURCES: dict[str, Callable[[Array, int], Array]] = {
    "edge": lambda at, n: clip(at, 0, n - 1),
    "wrap": lambda at, n: at % n,
    "reflect": lambda at, n: minimum(at % max(2 * n - 2, 1), -at % max(2 * n - 2, 1)),
    "symmetric": lambda at, n: minimum(at % (2 * n), (-1 - at) % (2 * n)),
}


def _pairs(what: str, value: Any, ndim: int) -> Any:
    """`value` as a (before, after) pair for each axis."""
    try:
        return np.broadcast_to(np.asarray(value), (ndim, 2)).tolist()
    except ValueError:
        raise ValueError(
            f"pad: {what} must be one number, one (before, after) pair, or {ndim} pairs, "
            f"not {value!r}"
        ) from None


def pad(
    x: Array,
    /,
    pad_width: int | Sequence[int] | Sequence[Sequence[int]],
    *,
    mode: str = "constant",
    constant_values: Any = 0,
) -> Array:
    """`x` with a border, whose width is a number, a (before, after) pair, or a pair for each axis.

    The border of `1 2 3` is `constant_values`, which takes the same three forms, or by `mode`:
    "edge" `1 1 | 1 2 3`, "reflect" `3 2 | 1 2 3`, "symmetric" `2 1 | 1 2 3`, "wrap" `2 3 | 1 2 3`.
    """
    x = checks.array("pad", x)
    widths = [as_integers("pad", "pad_width", w) for w in _pairs("pad_width", pad_width, x.ndim)]
    if any(min(pair) < 0 for pair in widths):
        raise ValueError(f"pad: the widths {pad_width} must not be negative; slice to crop")
    if mode == "constant":
        return _pad_constant(x, widths, constant_values)
    if mode not in _SOURCES:
        raise ValueError(f"pad: mode must be one of {('constant', *_SOURCES)}, not {mode!r}")
    result = x
    for axis, ((before, after), size) in enumerate(zip(widths, x.shape, strict=True)):
        if before or after:
            if not size:
                raise ValueError(f"pad: mode {mode!r} has nothing to repeat in shape {x.shape}")
            sources = _SOURCES[mode](iota(before + size + after, x.device) - before, size)
            result = result[(slice(None),) * axis + (sources,)]
    return x.copy() if result is x else result


def _pad_constant(x: Array, widths: list[Any], values: Any) -> Array:
    if not isinstance(values, (list, tuple)) and not getattr(values, "ndim", 0):
        return from_library("pad", x, widths, constant_values=values)
    padded = from_library("pad", x, widths)
    for axis, (first, last) in enumerate(_pairs("constant_values", values, x.ndim)):
        border, before = views.move_axis(padded, axis, 0), widths[axis][0]
        border[:before], border[before + x.shape[axis] :] = first, last
    return padded


def split(x: Array, indices_or_sections: int | Sequence[int], /, *, axis: int = 0) -> list[Array]:
    """Views of `x` along `axis`: that number of equal ones, or cut at those indices."""
    pieces = _split("split", x, indices_or_sections, axis)
    if not np.ndim(indices_or_sections) and pieces[0].shape != pieces[-1].shape:
        raise ValueError(
            f"split: axis {axis} of shape {x.shape} has no equal division into "
            f"{indices_or_sections}; xt.array_split allows unequal pieces"
        )
    return pieces


def array_split(
    x: Array, indices_or_sections: int | Sequence[int], /, *, axis: int = 0
) -> list[Array]:
    """Like `split`, but where the sections cannot be equal the first ones are one longer."""
    return _split("array_split", x, indices_or_sections, axis)


def _split(name: str, x: Array, cuts: Any, axis: int) -> list[Array]:
    x = checks.array(name, x)
    axis = as_axis(name, axis, x.ndim)
    numbers = as_integers(name, "the sections or indices", cuts)
    if not np.ndim(cuts):
        if numbers[0] < 1:
            raise ValueError(f"{name}: the number of sections must be positive, not {cuts}")
        size, longer = divmod(x.shape[axis], numbers[0])
        numbers = tuple(n * size + min(n, longer) for n in range(1, numbers[0]))
    ends = itertools.pairwise((None, *numbers, None))
    return [x[(slice(None),) * axis + (slice(*pair),)] for pair in ends]


def diag(x: Array, /, *, k: int = 0) -> Array:
    """A matrix with the 1-D `x` on its diagonal `k`, or a copy of that diagonal of a matrix."""
    x, k = checks.array("diag", x), operator.index(k)
    if x.ndim == 1:
        return from_library("create_diagonal", x, offset=k)
    if x.ndim != 2:
        raise ValueError(f"diag: shape {x.shape} is neither 1-D nor 2-D; see xt.linalg.diagonal")
    corner = x[max(-k, 0) :, max(k, 0) :]
    return elementwise.copy(corner._view((min(corner.shape),), (sum(corner._strides),)))


def logspace(
    start: float,
    stop: float,
    /,
    num: int,
    *,
    base: float = 10.0,
    dtype: DType | None = None,
    device: Device | str | None = None,
    endpoint: bool = True,
) -> Array:
    """`base` to the power of each number of `linspace(start, stop, num)`."""
    powers = base ** linspace(start, stop, num, device=device, endpoint=endpoint)
    return powers if dtype is None else powers.astype(dtype, copy=False)


def put_along_axis(x: Array, indices: Array, /, values: Any, *, axis: int = -1) -> None:
    """Write `values` into `x`, at the elements that `take_along_axis` would read."""
    name = "put_along_axis"
    if not isinstance(x, Array):
        raise TypeError(f"{name} writes into an xtensor array, not {type(x).__name__}")
    indices, axis = checks.integers(name, "indices", indices, x), as_axis(name, axis, x.ndim)
    if indices.ndim != x.ndim:
        raise ValueError(f"{name}: shapes {x.shape} and {indices.shape} differ in length")
    x[tuple(indices if each == axis else positions(x, each) for each in range(x.ndim))] = values
