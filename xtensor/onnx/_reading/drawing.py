"""ONNX's random operators. They draw from the default stream, whatever a node's `seed` is."""

import functools
from typing import Any

from xtensor import random
from xtensor._core import dtypes
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.elementwise import cast
from xtensor._core.precision import widened
from xtensor.onnx._reading.operators import ELEMENT_TYPES, operator

_random = functools.partial(operator, is_random=True, dtype=ELEMENT_TYPES)


def _layout(like: Array | None, shape: Any, dtype: int, device: Device) -> dict[str, Any]:
    shape, default = (shape, dtypes.float32) if like is None else (like.shape, like.dtype)
    return {"shape": tuple(shape), "dtype": ELEMENT_TYPES.get(dtype, default), "device": device}


@_random("RandomNormal")
@_random("RandomNormalLike")
def _normal(
    like: Array | None = None,
    /,
    *,
    device: Device,
    dtype: int = 0,
    mean: float = 0.0,
    scale: float = 1.0,
    seed: float = 0.0,
    shape: Any = None,
) -> Array:
    return random.normal(mean=mean, std=scale, **_layout(like, shape, dtype, device))


@_random("RandomUniform")
@_random("RandomUniformLike")
def _uniform(
    like: Array | None = None,
    /,
    *,
    device: Device,
    dtype: int = 0,
    high: float = 1.0,
    low: float = 0.0,
    seed: float = 0.0,
    shape: Any = None,
) -> Array:
    return random.uniform(low=low, high=high, **_layout(like, shape, dtype, device))


@_random("Bernoulli")
def _bernoulli(p: Array, /, *, dtype: int = 0, seed: float = 0.0) -> Array:
    return cast(random.bernoulli(widened(p)), ELEMENT_TYPES.get(dtype, p.dtype))


@_random("Multinomial")
def _multinomial(
    logits: Array, /, *, dtype: int = 6, sample_size: int = 1, seed: float = 0.0
) -> Array:
    classes = random.categorical(logits[:, None], (len(logits), sample_size))
    return cast(classes, ELEMENT_TYPES[dtype])
