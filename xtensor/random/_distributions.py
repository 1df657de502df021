"""The distributions, as functions of the counters that a stream hands out."""

import abc
import math
import operator
from typing import Any

import numpy as np

from xtensor._core import dtypes, elementwise, views
from xtensor._core.array import Array
from xtensor._core.conversion import asarray
from xtensor._core.device import Device, narrowed
from xtensor._core.dtypes import DType, as_dtype
from xtensor._core.layout import Shape, as_axis, as_shape, broadcast_shapes
from xtensor._core.precision import widened, without_autocast
from xtensor._core.random_ops import COUNT_DRAW, GAMMA_DRAW, SEED_BITS, THREEFRY, THREEFRY_BELOW
from xtensor._namespace import checks
from xtensor._namespace.creation import full
from xtensor._namespace.data_types import finfo
from xtensor._namespace.elementwise import cos, exp, log, log1p, maximum, minimum, nextafter, sqrt
from xtensor._namespace.indexing import take
from xtensor._namespace.searching import argmax, searchsorted
from xtensor._namespace.sorting import argsort
from xtensor._namespace.statistics import cumulative_sum
from xtensor.random._covariance import square_root
from xtensor.special import erfcx, expit, log_ndtr, ndtri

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
        own = broadcast_shapes(name, *map(_shape, values))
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

    def exponential(
        self,
        shape: Size = None,
        *,
        scale: Number = 1.0,
        dtype: DType | None = None,
        device: Where = None,
    ) -> Array:
        """Waiting times with the mean `scale`."""
        sizes, target = self._layout("exponential", shape, device, scale)
        stored, (scale,) = _in_float_dtype("exponential", dtype, target, scale)
        _check(scale >= 0, "exponential: scale must not be negative")
        return elementwise.cast(self._waits(sizes, target, stored._wide) * scale, stored)

    def _waits(self, sizes: Shape, device: Device, dtype: DType) -> Array:
        """Standard exponential numbers, none of them zero."""
        level = _open_fraction(self._bits(sizes, device), dtype)
        return -log(level * (1 - 2.0 ** -_DIGITS[dtype]))

    def _seeds(self, sizes: Shape, device: Device, dtype: DType) -> list[Array]:
        """What a primitive that rejects draws takes its own numbers from."""
        bits = self._bits(sizes, device)
        parts = bits >> (64 - SEED_BITS), bits & (2**SEED_BITS - 1)
        return [elementwise.cast(part, dtype) for part in parts]

    def _gamma(self, name: str, a: Any, sizes: Shape, device: Device) -> tuple[Array, Array]:
        """A gamma variable as `draw * exp(exponent)`, since it underflows for a small shape."""
        dtype = narrowed(dtypes.float64, device)
        _check((a > 0) & (a < math.inf), f"{name}: a shape parameter must be positive and finite")
        a = full(_shape(a), a, dtype=dtype, device=device)
        draw = elementwise.call(GAMMA_DRAW, a + 1, *self._seeds(sizes, device, dtype))
        return draw, -self._waits(sizes, device, dtype) / a

    def gamma(
        self,
        a: Number,
        shape: Size = None,
        *,
        scale: Number = 1.0,
        dtype: DType | None = None,
        device: Where = None,
    ) -> Array:
        """Gamma variables with the shape parameter `a`, and so the mean `a * scale`."""
        sizes, target = self._layout("gamma", shape, device, a, scale)
        stored, (a, scale) = _in_float_dtype("gamma", dtype, target, a, scale)
        _check(scale >= 0, "gamma: scale must not be negative")
        draw, exponent = self._gamma("gamma", a, sizes, target)
        return elementwise.cast(draw * exp(exponent) * scale, stored)

    def beta(
        self,
        a: Number,
        b: Number,
        shape: Size = None,
        *,
        dtype: DType | None = None,
        device: Where = None,
    ) -> Array:
        """Beta variables, which lie between 0 and 1 and have the mean `a / (a + b)`."""
        sizes, target = self._layout("beta", shape, device, a, b)
        stored, values = _in_float_dtype("beta", dtype, target, a, b)
        (x, of_x), (y, of_y) = (self._gamma("beta", each, sizes, target) for each in values)
        return elementwise.cast(expit(log(x / y) + (of_x - of_y)), stored)

    def poisson(self, lam: Number = 1.0, shape: Size = None, *, device: Where = None) -> Array:
        """Counts of independent events, with the mean `lam`, as int64."""
        sizes, target = self._layout("poisson", shape, device, lam)
        dtype, (lam,) = _in_float_dtype("poisson", narrowed(dtypes.float64, target), target, lam)
        bits = _DIGITS[dtype] - 1
        _check((lam >= 0) & (lam <= 2.0**bits), f"poisson: lam must be from 0 to 2**{bits}")
        counts = elementwise.call(COUNT_DRAW, lam, math.inf, *self._seeds(sizes, target, dtype))
        return elementwise.cast(counts, dtypes.int64)

    def binomial(
        self, n: int | Array, p: Number, shape: Size = None, *, device: Where = None
    ) -> Array:
        """How many of `n` trials succeed, each with the probability `p`, as int64."""
        sizes, target = self._layout("binomial", shape, device, n, p)
        dtype, (n, p) = _in_float_dtype("binomial", narrowed(dtypes.float64, target), target, n, p)
        bits = _DIGITS[dtype] - 1
        message = f"binomial: n must be a whole number from 0 to 2**{bits}"
        _check((n >= 0) & (n <= 2.0**bits) & (n % 1 == 0), message)
        _check((p >= 0) & (p <= 1), "binomial: p must be between 0 and 1")
        p = full(_shape(p), p, dtype=dtype, device=target)
        seeds = self._seeds(sizes, target, dtype)
        rarer = elementwise.call(COUNT_DRAW, n * minimum(p, 1 - p), n, *seeds)
        return elementwise.cast(elementwise.where(p > 0.5, n - rarer, rarer), dtypes.int64)

    @without_autocast
    def multivariate_normal(
        self,
        mean: Array,
        cov: Array,
        shape: Size = None,
        *,
        dtype: DType | None = None,
        device: Where = None,
    ) -> Array:
        """Gaussian vectors along a last axis after `shape`. `cov` may be singular."""
        name = "multivariate_normal"
        target = self._layout(name, (), device, *(_corner(x) for x in (mean, cov)))[1]
        mean, cov = (asarray(x, device=target) if _is_list(x) else x for x in (mean, cov))
        stored, (mean, cov) = _in_float_dtype(name, dtype, target, mean, cov)
        if not _shape(mean) or _shape(cov)[-2:] != mean.shape[-1:] * 2:
            raise ValueError(f"{name}: mean {_shape(mean)} and cov {_shape(cov)} do not fit")
        batch = mean[..., 0], cov[..., 0, 0]
        sizes = self._layout(name, shape, target, *batch)[0]
        z = self.normal((*sizes, 1, mean.shape[-1]), dtype=stored._wide, device=target)
        return elementwise.cast((z @ square_root(name, cov))[..., 0, :] + mean, stored)

    def choice(
        self,
        a: int | Array,
        shape: Size = None,
        *,
        replace: bool = True,
        p: Array | None = None,
        axis: int = 0,
        device: Where = None,
    ) -> Array:
        """Slices of `a` along `axis`, or numbers below it, with chances in proportion to `p`."""
        target = self._layout("choice", (), device, _corner(a), _corner(p))[1]
        sizes = () if shape is None else as_shape("choice", shape)
        if _is_list(a) or _shape(a):
            pool = checks.arrays("choice", full((), 0, device=target), a)[1]
            size = pool.shape[as_axis("choice", axis, pool.ndim)]
            return take(
                pool, self.choice(size, sizes, replace=replace, p=p, device=target), axis=axis
            )
        size, count = operator.index(a), math.prod(sizes)
        if size < (min(count, 1) if replace else count):
            raise ValueError(f"choice: cannot take {count} of {size} with replace={replace}")
        if not count:
            return full(sizes, 0, device=target)
        if p is None:
            if replace:
                return self.integers(size, shape=sizes, device=target)
            return views.reshape(self.permutation(size, device=target)[:count], sizes)
        dtype = narrowed(dtypes.float64, target)
        weights = elementwise.constant(asarray(p, dtype=dtype, device=target))
        if weights.shape != (size,):
            raise ValueError(f"choice: p must have shape ({size},), not {weights.shape}")
        _check((weights >= 0) & (weights < math.inf), "choice: p must be finite and not negative")
        _check(
            (weights > 0).sum() >= (1 if replace else count), "choice: too few of p are positive"
        )
        if not replace:  # the first to arrive, if each waits for a time of the rate p
            times = log(self._waits((size,), target, dtype)) - log(weights)
            return views.reshape(argsort(times)[:count], sizes)
        # Rounding in the running sum must give no room to a weight of zero, so those go last.
        order = argsort(weights == 0)
        ends = cumulative_sum((weights / weights.max())[order])
        places = searchsorted(
            ends, _fraction(self._bits(sizes, target), dtype) * ends[-1], side="right"
        )
        return take(order, minimum(places, maximum((weights > 0).sum() - 1, 0)))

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


def _is_list(value: Any) -> bool:
    return isinstance(value, (list, tuple, range))


def _corner(value: Any) -> Array | None:
    """A 0-d array on the device of a parameter that does not broadcast with the others."""
    return full((), 0, device=value.device) if isinstance(value, Array) else None


def _shape(value: Any) -> Shape:
    return value.shape if isinstance(value, (Array, np.ndarray)) else ()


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
