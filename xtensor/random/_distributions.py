"""The distributions, as functions of the counters that a stream hands out."""

import abc
import math
import operator
from typing import Any

from xtensor._core import dtypes, elementwise, views
from xtensor._core.array import Array
from xtensor._core.device import Device, narrowed
from xtensor._core.dtypes import DType, as_dtype
from xtensor._core.layout import Shape, as_axis, as_shape, broadcast_shapes
from xtensor._core.precision import widened
from xtensor._core.random_ops import THREEFRY, THREEFRY_BELOW
from xtensor._namespace import checks
from xtensor._namespace.creation import full
from xtensor._namespace.data_types import finfo
from xtensor._namespace.elementwise import cos, exp, log, log1p, maximum, minimum, nextafter, sqrt
from xtensor._namespace.indexing import take
from xtensor._namespace.searching import argmax
from xtensor._namespace.sorting import argsort
from xtensor.special import erfcx, log_ndtr, ndtri

Size = int | Shape | None
Number = float | Array
Where = Device | str | None
_DIGITS = {dtypes.float32: 24, dtypes.float64: 53}
_LOG_TINY = -80.0  # its exp is still a normal float32


class Distributions(abc.ABC):
    """What can be drawn. Parameters are numbers, or arrays that broadcast to `shape`.

    Without `shape` the result has the parameters' shape, and without `device` their device.
    """

    @abc.abstractmethod
    def _home(self) -> Device:
        """Where to draw if nothing else says."""

    @abc.abstractmethod
    def _reserve(self, count: int, device: Device, each: int = 1) -> tuple[Array, Array | int]:
        """The first counters of the stream's next `count` runs of `each`, and its key."""

    def _bits(self, shape: Shape, device: Device) -> Array:
        counters, key = self._reserve(math.prod(shape), device)
        return elementwise.binary(THREEFRY, views.reshape(counters, shape), key)

    def _layout(self, name: str, shape: Size, device: Where, *values: Any) -> tuple[Shape, Device]:
        """The result's shape and device."""
        arrays = [x for x in values if isinstance(x, Array)]
        target = Device(device or (arrays[0].device if arrays else self._home()))
        for x in arrays:
            if x.device is not target:
                raise ValueError(
                    f"{name}: a parameter is on {x.device}, but the draw on {target}; "
                    f"move it with x.to_device('{target}')"
                )
        own = broadcast_shapes(name, *(x.shape for x in arrays))
        sizes = own if shape is None else as_shape(name, shape)
        if broadcast_shapes(name, sizes, own) != sizes:
            raise ValueError(f"{name}: parameters of shape {own} do not fit the shape {sizes}")
        return sizes, target

    def uniform(
        self,
        shape: Size = None,
        *,
        low: Number = 0.0,
        high: Number = 1.0,
        dtype: DType | None = None,
        device: Where = None,
    ) -> Array:
        """Evenly spread numbers from `low` up to, but without, `high`."""
        sizes, target = self._layout("uniform", shape, device, low, high)
        stored, (low, high) = _in_float_dtype("uniform", dtype, target, low, high)
        dtype, width = stored._wide, high - low
        message = f"uniform: low must not be above high, and their distance must fit {dtype}"
        _check((width >= 0) & (width <= finfo(dtype).max), message)
        unit = _fraction(self._bits(sizes, target), dtype)
        if stored._is_half:
            return _rounded_within(unit * width + low, low, high, stored)
        if type(low) is type(high) is float and (low, high) == (0, 1):
            return unit
        values = unit * width + low
        return elementwise.where(values >= high, low, values)  # rounding can reach `high`

    def normal(
        self,
        shape: Size = None,
        *,
        mean: Number = 0.0,
        std: Number = 1.0,
        dtype: DType | None = None,
        device: Where = None,
    ) -> Array:
        """Gaussian numbers, by the Box-Muller transform."""
        sizes, target = self._layout("normal", shape, device, mean, std)
        stored, (mean, std) = _in_float_dtype("normal", dtype, target, mean, std)
        dtype = stored._wide
        _check(std >= 0, "normal: std must not be negative")
        bits = self._bits(sizes, target)
        if dtype is dtypes.float32:  # one word is enough: 40 bits for the radius, 24 for the angle
            level, turn = _open_fraction(bits, dtype, 40), _fraction(bits << 40, dtype)
        else:
            level, turn = _open_fraction(bits, dtype), _fraction(self._bits(sizes, target), dtype)
        radius = sqrt(-2.0 * log(level))
        return elementwise.cast(radius * cos(turn * math.tau) * std + mean, stored)

    def truncated_normal(
        self,
        shape: Size = None,
        *,
        low: Number = -2.0,
        high: Number = 2.0,
        mean: Number = 0.0,
        std: Number = 1.0,
        dtype: DType | None = None,
        device: Where = None,
    ) -> Array:
        """mean + std * z, for standard Gaussian z restricted to lie between `low` and `high`.

        So the bounds count standard deviations. They may be infinite, or far out in a tail.
        """
        name = "truncated_normal"
        sizes, target = self._layout(name, shape, device, low, high, mean, std)
        stored, (low, high, mean, std) = _in_float_dtype(name, dtype, target, low, high, mean, std)
        dtype = stored._wide
        _check(low < high, f"{name}: low must be below high")
        _check(std >= 0, f"{name}: std must not be negative")
        # Probabilities are precise only in the lower tail, so work there and mirror the result.
        low, high = (full(_shape(x), x, dtype=dtype, device=target) for x in (low, high))
        mirrored = low > -high
        left = elementwise.where(mirrored, -high, low)
        right = elementwise.where(mirrored, -low, high)
        level = _open_fraction(self._bits(sizes, target), dtype) * (1 - 2.0 ** -_DIGITS[dtype])
        z = _gaussian_between(left, right, level)
        return elementwise.cast(elementwise.where(mirrored, -z, z) * std + mean, stored)

    def integers(
        self,
        low: int,
        high: int | None = None,
        shape: Size = None,
        *,
        dtype: DType | None = None,
        device: Where = None,
    ) -> Array:
        """Equally likely integers from `low` up to, but without, `high`; from 0 if one is given."""
        sizes, target = self._layout("integers", shape, device)
        first, stop = map(operator.index, (0, low) if high is None else (low, high))
        dtype = dtypes.int64 if dtype is None else as_dtype(dtype)
        if dtype.kind not in "iu":
            raise TypeError(f"integers: dtype must be an integer one, not {dtype}")
        least, most = dtypes.INTEGER_RANGE[dtype]
        if not least <= first < stop <= most + 1:
            raise ValueError(f"integers: [{first}, {stop}) is empty or does not fit {dtype}")
        if stop - first == 2**64:
            return elementwise.cast(self._bits(sizes, target), dtype)
        counters, key = self._reserve(math.prod(sizes), target)
        values = elementwise.call(THREEFRY_BELOW, views.reshape(counters, sizes), key, stop - first)
        return elementwise.cast(values + first % 2**64 if first else values, dtype)

    def bernoulli(self, p: Number = 0.5, shape: Size = None, *, device: Where = None) -> Array:
        """Bools that are true with probability `p`."""
        sizes, target = self._layout("bernoulli", shape, device, p)
        _, (p,) = _in_float_dtype("bernoulli", None, target, p)
        _check((p >= 0) & (p <= 1), "bernoulli: p must be between 0 and 1")
        # Comparing integers keeps a tiny probability, which a float32 fraction would round up.
        scaled = p * 2.0**63
        bound = scaled.astype(dtypes.uint64) if isinstance(scaled, Array) else int(scaled)
        return (self._bits(sizes, target) >> 1) < bound

    def categorical(self, logits: Array, shape: Size = None, *, axis: int = -1) -> Array:
        """Class indices with the probabilities `softmax(logits, axis=axis)`.

        The other axes of `logits` broadcast to `shape`. A class at -inf is never drawn.
        """
        logits = widened(checks.ordered("categorical", checks.floating("categorical", logits)))
        logits = views.move_axis(logits, as_axis("categorical", axis, logits.ndim), -1)
        top = logits.max(-1)
        sizes, target = self._layout("categorical", shape, None, top)
        message = "categorical: logits must not be NaN or inf, nor -inf for every class"
        _check(abs(top) < math.inf, message)
        level = _open_fraction(self._bits((*sizes, logits.shape[-1]), target), logits.dtype)
        # The winner of a race between exponential waiting times, which must not be zero.
        level = level * (1 - 2.0 ** -_DIGITS[logits.dtype])
        wait = -log1p(-level)
        return argmax(logits - top[..., None] - log(wait), axis=-1)

    def permutation(self, x: int | Array, /, *, axis: int = 0, device: Where = None) -> Array:
        """The numbers below `x` in random order, or a copy of an array shuffled along `axis`."""
        if isinstance(x, Array) and x.ndim:
            size = x.shape[as_axis("permutation", axis, x.ndim)]
            return take(x, self.permutation(size, device=device or x.device), axis=axis)
        return argsort(self._bits(*self._layout("permutation", operator.index(x), device)))


def _in_float_dtype(
    name: str, dtype: DType | None, device: Device, *values: Any
) -> tuple[DType, list[Any]]:
    """The result's dtype, and the parameters as Python floats or as arrays to compute with."""
    operands = [elementwise.as_operand(name, value) for value in values]
    if dtype is None:
        given = [x.dtype for x in operands if isinstance(x, Array) and x.dtype.kind in "fc"]
        dtype = narrowed(dtypes.promote_all(given or [dtypes.float64]), device)
    dtype = as_dtype(dtype)
    if dtype.kind != "f":
        raise TypeError(
            f"{name}: dtype must be real floating, such as float32 or float64, not {dtype}"
        )
    return dtype, [
        float(x)
        if type(x) in (bool, int, float)
        else full(_shape(x), x, dtype=dtype._wide, device=device)
        for x in operands
    ]


def _rounded_within(values: Array, low: Number, high: Number, half: DType) -> Array:
    """The nearest halves, but for those that rounding would take out of [low, high)."""
    near = elementwise.cast(values, half)
    wide = widened(near)
    is_outside = ((wide >= high) | (wide < low)) & (high > low)
    inward = elementwise.cast(elementwise.where(wide < low, math.inf, -math.inf), half)
    return elementwise.where(is_outside, nextafter(near, inward), near)


def _gaussian_between(left: Array, right: Array, level: Array) -> Array:
    """The quantile `level` of the standard Gaussian between two bounds, with left <= -right."""
    top = log_ndtr(right)
    share = exp(log_ndtr(left) - top)
    wanted = top + log(share + level * (1 - share))  # the logarithm of ndtr(z)
    z = ndtri(exp(maximum(wanted, _LOG_TINY)))
    # Further out ndtr underflows: refine its asymptotic inverse by Newton's method.
    twice = -2 * minimum(wanted, _LOG_TINY)
    far = -sqrt(twice - log(math.tau * (twice - log(math.tau * twice))))
    for _ in range(2):
        far = far - (log_ndtr(far) + twice / 2) * erfcx(far * -(0.5**0.5)) * (math.pi / 2) ** 0.5
    return minimum(maximum(elementwise.where(wanted < _LOG_TINY, far, z), left), right)


def _shape(value: Any) -> Shape:
    return value.shape if isinstance(value, Array) else ()


def _check(holds: bool | Array, message: str) -> None:
    if isinstance(holds, Array):
        elementwise.require(holds, ValueError, message)
    elif not holds:
        raise ValueError(message)


def _fraction(bits: Array, dtype: DType) -> Array:
    """The leading bits as a number in [0, 1), without any rounding."""
    digits = _DIGITS[dtype]
    return elementwise.cast(bits >> (64 - digits), dtype) * 2.0**-digits


def _open_fraction(bits: Array, dtype: DType, digits: int = 63) -> Array:
    """The leading bits as a number in (0, 1], which keeps its precision near 0."""
    return elementwise.cast((bits >> (64 - digits)) | 1, dtype) * 2.0**-digits
