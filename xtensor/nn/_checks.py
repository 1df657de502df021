"""Argument checks that the layers and their functions share."""

from typing import Any

from xtensor._core import dispatch
from xtensor._core.array import Array
from xtensor._core.layout import Shape, as_integers
from xtensor._core.precision import are_single_or_half, autocast_dtype
from xtensor._namespace import checks

Sizes = int | Shape


def real(name: str, x: Any) -> Array:
    """`x` as a real floating array; integers become the default floating dtype."""
    return checks.ordered(name, checks.floating(name, x))


def alike(name: str, x: Any, *weights: Array | None, mixes: bool = False) -> Array:
    """`x`, which must be real floating, with the dtype and device of the weights.

    If it `mixes`, and under `autocast`, halves and float32 count as alike.
    """
    images = checks.array(name, x)
    for weight in weights:
        if weight is None:
            continue
        if not isinstance(weight, Array):
            raise TypeError(
                f"{name}: weights must be xtensor arrays, not {type(weight).__name__}; "
                "convert with xt.asarray"
            )
        dispatch.common_device(name, weight, images)
        if weight._dtype is not images._dtype:
            if (mixes or autocast_dtype()) and are_single_or_half(images, weight):
                continue
            is_real = images.dtype.kind == "f"
            other = f", or the model with model.astype(xt.{images.dtype})" if is_real else ""
            other += ", or use xt.autocast" * are_single_or_half(images, weight)
            raise TypeError(
                f"{name}: the input is {images.dtype} and the weights are {weight.dtype}; convert "
                f"the input with xt.astype(x, xt.{weight.dtype}){other}"
            )
    if images._dtype.kind != "f":
        raise TypeError(
            f"{name} takes a real floating dtype such as float32 or float64, not {images.dtype}; "
            "convert with xt.astype"
        )
    return images


def sizes(name: str, what: str, value: Any, count: int, *, least: int = 1) -> Shape:
    """One integer for each of `count` axes, from as many or from one for all."""
    numbers = as_integers(name, what, value)
    if len(numbers) not in (1, count) or min(numbers) < least:
        several = f", or {count} of them" if count > 1 else ""
        raise ValueError(
            f"{name}: {what} must be an integer of at least {least}{several}, not {value!r}"
        )
    return numbers * (count // len(numbers))


def size(name: str, what: str, value: Any) -> int:
    """A positive integer."""
    return sizes(name, what, value, 1)[0]


def choice(name: str, what: str, value: Any, *allowed: str) -> None:
    """Refuse a value that is not one of the allowed words."""
    if not isinstance(value, str) or value not in allowed:
        raise ValueError(f"{name}: {what} must be {' or '.join(map(repr, allowed))}, not {value!r}")


def fraction(name: str, what: str, value: float) -> float:
    """A number from 0 to 1."""
    if not 0 <= value <= 1:
        raise ValueError(f"{name}: {what} must be between 0 and 1, not {value}")
    return value
