"""Functions that convert and describe data types."""

import dataclasses
from typing import Any

import numpy as np

from xtensor._core import conversion, dtypes, elementwise
from xtensor._core.array import Array
from xtensor._core.device import Device, narrowed
from xtensor._core.dtypes import DType, as_dtype
from xtensor._namespace import checks


@dataclasses.dataclass(frozen=True)
class FloatInfo:
    """The limits of a floating dtype."""

    bits: int
    eps: float
    max: float
    min: float
    smallest_normal: float
    dtype: DType

    @property
    def tiny(self) -> float:
        """NumPy's name for `smallest_normal`."""
        return self.smallest_normal


@dataclasses.dataclass(frozen=True)
class IntegerInfo:
    """The limits of an integer dtype."""

    bits: int
    max: int
    min: int
    dtype: DType


class _NoDTypeError(ValueError, TypeError):
    """SciPy expects the one type for Python scalars alone, and xarray the other."""


def _dtype_of(value: Any) -> DType:
    return as_dtype(value.dtype if isinstance(value, (Array, np.ndarray)) else value)


def astype(
    x: Array, dtype: DType, /, *, copy: bool = True, device: Device | str | None = None
) -> Array:
    """`x` in another dtype. With `copy=False`, `x` itself if nothing has to change.

    Floats are truncated towards zero to give integers.
    """
    if isinstance(x, np.ndarray):  # host data, which `asarray` places
        return conversion.asarray(x, dtype=dtype, device=device, copy=copy or None)
    return conversion.astype(checks.array("astype", x), as_dtype(dtype), device, copy=copy)


def can_cast(from_: DType | Array, to: DType, /) -> bool:
    """Whether promotion takes `from_` to `to`."""
    return dtypes.promote(_dtype_of(from_), as_dtype(to)) is as_dtype(to)


def finfo(type: DType | Array, /) -> FloatInfo:
    """The limits of a floating dtype, or of the parts of a complex one."""
    dtype = dtypes.real_of(_dtype_of(type))
    if dtype.kind != "f":
        raise ValueError(f"finfo: {dtype} is not floating; use xt.iinfo for integers")
    info = dtype._finfo
    limits = map(float, (info.eps, info.max, info.min, info.smallest_normal))
    return FloatInfo(info.bits, *limits, dtype)  # type: ignore[call-arg, arg-type]


def iinfo(type: DType | Array, /) -> IntegerInfo:
    """The limits of an integer dtype."""
    dtype = _dtype_of(type)
    if dtype.kind not in "iu":
        raise ValueError(f"iinfo: {dtype} is not an integer dtype; use xt.finfo for floats")
    low, high = dtypes.INTEGER_RANGE[dtype]
    return IntegerInfo(8 * dtype.itemsize, high, low, dtype)


def isdtype(dtype: DType, kind: DType | str | tuple[DType | str, ...]) -> bool:
    """Whether `dtype` is a given dtype, of a named kind such as "integral", or any of several."""
    if isinstance(kind, tuple):
        return any(isdtype(dtype, each) for each in kind)
    if not isinstance(kind, str):
        return as_dtype(dtype) is as_dtype(kind)
    if kind not in dtypes.KINDS:
        raise ValueError(f"isdtype: {kind!r} is not one of {', '.join(map(repr, dtypes.KINDS))}")
    return as_dtype(dtype).kind in dtypes.KINDS[kind]


def result_type(*arrays_and_dtypes: Array | checks.Scalar | DType) -> DType:
    """The dtype that arrays, dtypes and Python scalars promote to together."""
    scalars, given = [], []
    for item in arrays_and_dtypes:
        if isinstance(item, elementwise.OPERAND_TYPES) and not isinstance(
            item, (Array, np.ndarray)
        ):
            scalars.append(elementwise.scalar_kind(elementwise.as_operand("result_type", item)))
        else:
            given.append(_dtype_of(item))
    given = given or [as_dtype(type(x)) for x in arrays_and_dtypes if isinstance(x, np.generic)]
    if not given:
        raise _NoDTypeError("result_type needs at least one array or dtype")
    result = dtypes.promote_all(given)
    for kind in scalars:
        result = dtypes.promote_with_scalar(result, kind)
    for item in arrays_and_dtypes:
        if isinstance(item, Array) and dtypes.SINGLE_OF.keys().isdisjoint(given):
            result = narrowed(result, item.device)  # as its operations do
    return result
