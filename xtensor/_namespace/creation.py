"""Functions that create arrays."""

import math
import operator
from typing import Any, Literal

import numpy as np

from xtensor._core import dispatch, dtypes, elementwise, views
from xtensor._core.array import Array
from xtensor._core.device import Device, narrowed, resolve
from xtensor._core.dtypes import DType, as_dtype
from xtensor._core.layout import as_shape, with_size
from xtensor._core.primitives import EMPTY, IOTA
from xtensor._namespace import checks
from xtensor._namespace.checks import Scalar
from xtensor._namespace.data_types import astype


def _dtype_or_default(dtype: DType | None, kind: str, device: Device) -> DType:
    return narrowed(dtypes.default_of_kind(kind), device) if dtype is None else as_dtype(dtype)


def _number(name: str, value: Any) -> Any:
    """A Python number from a scalar or a 0-d array."""
    value = elementwise.as_operand(name, value)
    if isinstance(value, Array):
        dispatch.refuse_if_tracked(name, value)
        return value.item()
    return float(value) if isinstance(value, dispatch.LateFloat) else value  # type: ignore[arg-type]


def iota(size: int, device: Device) -> Array:
    """The int64 numbers from 0 up to `size`."""
    result: Array = dispatch.run(IOTA, device, (), {"size": size})
    return result


def positions(x: Array, axis: int) -> Array:
    """The indices along one axis of `x`, shaped to broadcast against it."""
    size = x._shape[axis]
    return views.reshape(iota(size, x.device), with_size((1,) * x.ndim, axis % x.ndim, size))


def arange(
    start: int | float,
    /,
    stop: int | float | None = None,
    step: int | float = 1,
    *,
    dtype: DType | None = None,
    device: Device | str | None = None,
) -> Array:
    """The numbers from `start` up to, but without, `stop`; from 0 if only one is given."""
    bounds: tuple[Any, ...] = (0, start, step) if stop is None else (start, stop, step)
    device = resolve(device or next((x.device for x in bounds if isinstance(x, Array)), None))
    first, last, gap = (_number("arange", value) for value in bounds)
    if gap == 0:
        raise ValueError("arange: the step must not be 0")
    whole = all(isinstance(value, int) for value in (first, last, gap))
    dtype = _dtype_or_default(dtype, "i" if whole else "f", device)
    if not whole and not math.isfinite((last - first) / gap):
        raise ValueError(f"arange: there is no end to the steps of {gap} from {first} to {last}")
    count = -((first - last) // gap) if whole else math.ceil((last - first) / gap)
    values = iota(as_shape("arange", max(count, 0))[0], device)
    if whole and dtype.kind in "iu":
        for end in (first, first + (count - 1) * gap) if count > 0 else ():
            elementwise.convert("arange", end, dtype, device)
        first, gap = ((n + 2**63) % 2**64 - 2**63 for n in (first, gap))  # exact, by wrapping
    else:
        values = elementwise.cast(values, narrowed(dtypes.float64, device))
    if gap != 1:
        values = values * gap
    return elementwise.cast(values + first if first else values, dtype)


def empty(
    shape: int | tuple[int, ...], *, dtype: DType | None = None, device: Device | str | None = None
) -> Array:
    """An array whose contents are undefined."""
    device = resolve(device)
    params = {"shape": as_shape("empty", shape), "dtype": _dtype_or_default(dtype, "f", device)}
    result: Array = dispatch.run(EMPTY, device, (), params)
    return result


def empty_like(
    x: Array, /, *, dtype: DType | None = None, device: Device | str | None = None
) -> Array:
    """`empty` with the shape, dtype and device of `x`."""
    x = checks.array("empty_like", x)
    return empty(x._shape, dtype=dtype or x._dtype, device=device or x.device)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DType | None = None,
    device: Device | str | None = None,
) -> Array:
    """A matrix with ones on diagonal `k`, which lies above the main one if positive."""
    rows, columns = as_shape("eye", (n_rows, n_rows if n_cols is None else n_cols))
    result = zeros((rows, columns), dtype=dtype, device=device)
    row, column = max(-operator.index(k), 0), max(operator.index(k), 0)
    if (count := min(rows - row, columns - column)) > 0:
        elementwise.write(result._view((count,), (columns + 1,), row * columns + column), 1)
    return result


def full(
    shape: int | tuple[int, ...],
    fill_value: Scalar | Array,
    *,
    dtype: DType | None = None,
    device: Device | str | None = None,
) -> Array:
    """An array of one value, which may be an array that broadcasts to `shape`."""
    sizes, value = as_shape("full", shape), elementwise.as_operand("full", fill_value)
    if isinstance(fill_value, (np.generic, np.ndarray)):  # host data, with a dtype of its own
        device = resolve(device)
        dtype = dtype or narrowed(as_dtype(fill_value.dtype), device)
    if isinstance(value, Array):
        value = astype(value, dtype or value._dtype, copy=False, device=device)
        value = elementwise.fit_to_shape("full", value, sizes)
        return elementwise.copy(views.broadcast(value, sizes))
    device = resolve(device)
    dtype = _dtype_or_default(dtype, elementwise.scalar_kind(value), device)
    return elementwise.fill(sizes, value, dtype, device)


def full_like(
    x: Array,
    /,
    fill_value: Scalar | Array,
    *,
    dtype: DType | None = None,
    device: Device | str | None = None,
) -> Array:
    """`full` with the shape, dtype and device of `x`."""
    x = checks.array("full_like", x)
    return full(x._shape, fill_value, dtype=dtype or x._dtype, device=device or x.device)


def linspace(
    start: Scalar | Array,
    stop: Scalar | Array,
    /,
    num: int,
    *,
    dtype: DType | None = None,
    device: Device | str | None = None,
    endpoint: bool = True,
) -> Array:
    """`num` evenly spaced numbers from `start` to `stop`, which is left out unless `endpoint`."""
    ends = [elementwise.as_operand("linspace", value) for value in (start, stop)]
    device = resolve(device or next((x.device for x in ends if isinstance(x, Array)), None))
    kinds = [x._dtype.kind if isinstance(x, Array) else elementwise.scalar_kind(x) for x in ends]
    wide = _dtype_or_default(None, "c" if "c" in kinds else "f", device)
    first, last = (full((), value, dtype=wide, device=device) for value in ends)
    (count,) = as_shape("linspace", num)
    index, steps = iota(count, device), max(count - 1 if endpoint else count, 1)
    gap = (last - first) / steps
    # Halving is exact, and keeps the distance between the ends from overflowing.
    halved = 2 * (index * ((last / 2 - first / 2) / steps) + first / 2)
    values = elementwise.where(abs(gap) < math.inf, index * gap + first, halved)
    values = elementwise.where(index == 0, first, elementwise.where(index == steps, last, values))
    dtype = wide if dtype is None else as_dtype(dtype)
    return (values // 1 if dtype.kind in "iu" else values).astype(dtype, copy=False)


def meshgrid(*arrays: Array, indexing: Literal["xy", "ij"] = "xy") -> tuple[Array, ...]:
    """Coordinate grids from 1-D arrays. With "xy" the first two axes are swapped, as in a plot."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}")
    vectors = [views.flatten(checks.array("meshgrid", x)) for x in elementwise.beside(*arrays)]
    axes = list(range(len(vectors)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    shape = tuple(vectors[axis].size for axis in axes)
    return tuple(
        elementwise.copy(x._view(shape, with_size((0,) * len(shape), axis, x._strides[0])))
        for x, axis in zip(vectors, axes, strict=True)
    )


def ones(
    shape: int | tuple[int, ...], *, dtype: DType | None = None, device: Device | str | None = None
) -> Array:
    """An array of ones."""
    return full(as_shape("ones", shape), 1.0, dtype=dtype, device=device)


def ones_like(
    x: Array, /, *, dtype: DType | None = None, device: Device | str | None = None
) -> Array:
    """Ones with the shape, dtype and device of `x`."""
    return full_like(x, 1, dtype=dtype, device=device)


def _diagonal_columns(name: str, x: Array, k: int) -> Array:
    """The column in which diagonal `k` crosses each row."""
    if x.ndim < 2:
        raise ValueError(f"{name} needs at least 2 axes, not shape {x._shape}")
    rows, columns = x._shape[-2:]
    return positions(x, -2) + min(max(operator.index(k), -rows), columns)


def tril(x: Array, /, *, k: int = 0) -> Array:
    """`x` with zeros above diagonal `k` of each matrix."""
    x = checks.array("tril", x)
    return elementwise.where(_diagonal_columns("tril", x, k) >= positions(x, -1), x, False)


def triu(x: Array, /, *, k: int = 0) -> Array:
    """`x` with zeros below diagonal `k` of each matrix."""
    x = checks.array("triu", x)
    return elementwise.where(_diagonal_columns("triu", x, k) <= positions(x, -1), x, False)


def zeros(
    shape: int | tuple[int, ...], *, dtype: DType | None = None, device: Device | str | None = None
) -> Array:
    """An array of zeros."""
    return full(as_shape("zeros", shape), 0.0, dtype=dtype, device=device)


def zeros_like(
    x: Array, /, *, dtype: DType | None = None, device: Device | str | None = None
) -> Array:
    """Zeros with the shape, dtype and device of `x`."""
    return full_like(x, 0, dtype=dtype, device=device)
