"""The initializers, and how a layer turns one into a Parameter."""

import contextvars
import functools
import math
from collections.abc import Callable
from typing import Any, TypeVar

from xtensor import random
from xtensor._core import dispatch
from xtensor._core.array import Array
from xtensor._core.device import Device, resolve
from xtensor._core.dtypes import DType, as_dtype, float32
from xtensor._core.layout import Shape, as_shape
from xtensor._core.trees import Parameter
from xtensor._namespace.conversion import asarray
from xtensor._namespace.creation import full

Initializer = Callable[..., Array]
Where = Device | str | None
M = TypeVar("M")
_skips = contextvars.ContextVar("skips", default=False)


def parameter(init: Initializer, shape: Shape, dtype: DType, device: Where) -> Parameter:
    """A layer's new Parameter."""
    dtype = as_dtype(dtype)
    values = asarray(init(shape, dtype=dtype, device=device), dtype=dtype, device=resolve(device))
    if values.shape != shape:
        raise ValueError(f"an initializer was asked for shape {shape}, and gave {values.shape}")
    return Parameter(values)


def skip_init(make: Callable[..., M], /, *args: Any, **options: Any) -> M:
    """`make(*args, **options)`, in which `nn.init` draws nothing: for a model that is to be loaded.

    The weights that would be random are NaN, so one that is then left out does not go unnoticed.
    """
    context = contextvars.copy_context()
    context.run(_skips.set, True)
    return context.run(make, *args, **options)


def _drawn(draw: Initializer, shape: Shape, dtype: DType, device: Where, **options: Any) -> Array:
    if _skips.get():
        dispatch.rule_out_replay("it makes a layer under skip_init")
        return full(shape, math.nan, dtype=dtype, device=device)
    return draw(shape, dtype=dtype, device="cpu", **options).to_device(resolve(device))


def by_fan(fan: int) -> Initializer:
    """PyTorch's default for most layers: uniform within ±1 / sqrt(fan)."""
    return functools.partial(uniform, low=-(fan**-0.5), high=fan**-0.5)


def constant(shape: Shape, *, value: float, dtype: DType = float32, device: Where = None) -> Array:
    """`value` everywhere."""
    return full(shape, value, dtype=dtype, device=device)


def zeros(shape: Shape, *, dtype: DType = float32, device: Where = None) -> Array:
    """0 everywhere."""
    return constant(shape, value=0.0, dtype=dtype, device=device)


def ones(shape: Shape, *, dtype: DType = float32, device: Where = None) -> Array:
    """1 everywhere."""
    return constant(shape, value=1.0, dtype=dtype, device=device)


def uniform(
    shape: Shape,
    *,
    low: float = 0.0,
    high: float = 1.0,
    dtype: DType = float32,
    device: Where = None,
) -> Array:
    """Evenly spread between `low` and `high`."""
    return _drawn(random.uniform, shape, dtype, device, low=low, high=high)


def normal(
    shape: Shape,
    *,
    mean: float = 0.0,
    std: float = 1.0,
    dtype: DType = float32,
    device: Where = None,
) -> Array:
    """Gaussian."""
    return _drawn(random.normal, shape, dtype, device, mean=mean, std=std)


def truncated_normal(
    shape: Shape,
    *,
    mean: float = 0.0,
    std: float = 1.0,
    low: float = -2.0,
    high: float = 2.0,
    dtype: DType = float32,
    device: Where = None,
) -> Array:
    """Gaussian, but only from `low` to `high` standard deviations off the mean."""
    options = {"low": low, "high": high, "mean": mean, "std": std}
    return _drawn(random.truncated_normal, shape, dtype, device, **options)


def _fans(name: str, shape: Shape) -> tuple[int, int]:
    """How many inputs reach an output, and how many outputs an input reaches."""
    sizes = as_shape(name, shape)
    if len(sizes) < 2:
        raise ValueError(f"{name} needs a shape (..., inputs, outputs), not {sizes}")
    taps = math.prod(sizes[:-2])
    return max(taps * sizes[-2], 1), max(taps * sizes[-1], 1)


def glorot_uniform(
    shape: Shape, *, gain: float = 1.0, dtype: DType = float32, device: Where = None
) -> Array:
    """Uniform with variance 2 gain² / (fan in + fan out)."""
    bound = gain * math.sqrt(6 / sum(_fans("glorot_uniform", shape)))
    return uniform(shape, low=-bound, high=bound, dtype=dtype, device=device)


def glorot_normal(
    shape: Shape, *, gain: float = 1.0, dtype: DType = float32, device: Where = None
) -> Array:
    """Gaussian with variance 2 gain² / (fan in + fan out)."""
    std = gain * math.sqrt(2 / sum(_fans("glorot_normal", shape)))
    return normal(shape, std=std, dtype=dtype, device=device)


def he_uniform(
    shape: Shape, *, gain: float = 1.0, dtype: DType = float32, device: Where = None
) -> Array:
    """Uniform with variance 2 gain² / fan in, for layers before a ReLU."""
    bound = gain * math.sqrt(6 / _fans("he_uniform", shape)[0])
    return uniform(shape, low=-bound, high=bound, dtype=dtype, device=device)


def he_normal(
    shape: Shape, *, gain: float = 1.0, dtype: DType = float32, device: Where = None
) -> Array:
    """Gaussian with variance 2 gain² / fan in, for layers before a ReLU."""
    std = gain * math.sqrt(2 / _fans("he_normal", shape)[0])
    return normal(shape, std=std, dtype=dtype, device=device)
