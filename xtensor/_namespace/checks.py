"""Argument checks that the chapters share."""

from typing import Any

from xtensor._core import dispatch, dtypes, elementwise, indexing
from xtensor._core.array import Array
from xtensor._core.device import narrowed

Scalar = bool | int | float | complex
Axes = int | tuple[int, ...] | None


def array(name: str, x: Any) -> Array:
    """`x`, which has to be an array."""
    if isinstance(x, Array):
        return x
    (value,), _, _ = elementwise.unify(name, (x,))
    result: Array = value
    return result


def promoted(name: str, *operands: Any) -> list[Array]:
    """Arrays and scalars as arrays of their common dtype, on their one device."""
    kinds = {(x._dtype, id(x._storage.device)) if isinstance(x, Array) else None for x in operands}
    if len(kinds) == 1 and None not in kinds:
        return list(operands)
    values, device, dtype = elementwise.unify(name, operands)
    return [
        elementwise.cast(x, dtype)
        if isinstance(x, Array)
        else elementwise.fill((), x, dtype, device)
        for x in values
    ]


def ordered(name: str, x: Any) -> Array:
    """`x`, which has to be an array whose values have an order."""
    result = array(name, x)
    if result._dtype.kind == "c":
        raise TypeError(f"{name}: {result._dtype} has no order; use xt.abs(x) or xt.real(x)")
    return result


def floating(name: str, x: Any) -> Array:
    """`x` as a floating array; integers become the default floating dtype."""
    result = array(name, x)
    if dtypes.is_floating(result._dtype):
        return result
    return elementwise.cast(result, narrowed(dtypes.float64, result.device))


def standard_floating(name: str, x: Any) -> Array:
    """`floating`, for an algorithm that half precision would ruin."""
    result = floating(name, x)
    if result._dtype._is_half:
        raise TypeError(
            f"{name} does not take {result._dtype}; convert with xt.astype(x, xt.float32)"
        )
    return result


def integers(name: str, what: str, x: Any, beside: Array | None = None) -> Array:
    """`x`, which has to be an integer array; if it goes `beside` another, lists will do."""
    if beside is None:
        result = array(name, x)
    else:
        result = x if isinstance(x, Array) else indexing.as_indices(x, beside)
        dispatch.common_device(name, beside, result)
    if result._dtype.kind not in "iu":
        raise TypeError(f"{name}: {what} must be integers, not {result._dtype}")
    return result
