"""Argument checks that the chapters share."""

from typing import Any

import numpy as np

from xtensor._core import dispatch, dtypes, elementwise, indexing
from xtensor._core.array import Array
from xtensor._core.conversion import asarray
from xtensor._core.device import narrowed, resolve

Scalar = bool | int | float | complex
Axes = int | tuple[int, ...] | None


def array(name: str, x: Any) -> Array:
    """`x`, which has to be an array."""
    if isinstance(x, Array):
        return x
    (value,), _, _ = elementwise.unify(name, (x,))
    result: Array = value
    return result


def arrays(name: str, *operands: Any) -> list[Any]:
    """Arrays and host data, lists too, as arrays on one device. None stays None."""
    ours = [x for x in operands if isinstance(x, Array)]
    device = dispatch.common_device(name, *ours) if ours else resolve(None)

    def placed(x: Any) -> Array:
        is_typed = isinstance(x, (np.ndarray, np.generic))
        dtype = narrowed(dtypes.as_dtype(x.dtype), device) if is_typed else None
        return asarray(x, dtype=dtype, device=device)

    return [x if x is None or isinstance(x, Array) else placed(x) for x in operands]


def correction(name: str, correction: float, ddof: float | None) -> float:
    """What a variance takes off its divisor, under the standard's name or under NumPy's."""
    if ddof is None:
        return correction
    if correction:
        raise ValueError(f"{name}: ddof is another name for correction; give one of them")
    return ddof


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
