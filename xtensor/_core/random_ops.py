"""Random bits as elementwise functions of a counter and a key, so that they fuse.

The cipher is Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, "Parallel random
numbers: as easy as 1, 2, 3", 2011). A uint64 holds a pair of its words, the first in the low half.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from xtensor._core.dtypes import uint64
from xtensor._core.elementwise_ops import Elementwise

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
_RETRY_STEP = 0x9E3779B97F4A7C15  # far from the small differences between users' seeds
SEED_BITS = 24  # a float32 holds so many
_ATTEMPTS = 200  # all fail once in 1e23 draws at the worst, or if a parameter is NaN
_CHUNK = 1 << 15  # the cipher makes a hundred passes, so its words should stay in cache


def _halves(x: Any) -> tuple[Any, Any]:
    return x.astype(np.uint32), (x >> 32).astype(np.uint32)


def _encrypt(counter: Any, key: Any) -> Any:
    (x, y), (low, high) = _halves(counter), _halves(key)
    keys, spill = (low, high, low ^ high ^ _PARITY), np.empty_like(y)
    x += low
    y += high
    for block in range(1, 6):
        for distance in _ROTATIONS[(block - 1) % 2]:
            x += y
            np.right_shift(y, 32 - distance, out=spill)
            y <<= distance
            y |= spill
            y ^= x
        x += keys[block % 3]
        y += keys[(block + 1) % 3] + block
    return y.astype(np.uint64) << 32 | x


def _flat(*operands: Any) -> tuple[tuple[int, ...], list[Any]]:
    arrays = np.broadcast_arrays(*(np.asarray(x, np.uint64) for x in operands))
    return arrays[0].shape, [x.reshape(-1) for x in arrays]


def _threefry(counter: Any, key: Any) -> Any:
    shape, (counters, keys) = _flat(counter, key)
    out = np.empty(counters.size, np.uint64)
    for start in range(0, out.size, _CHUNK):
        part = slice(start, start + _CHUNK)
        out[part] = _encrypt(counters[part], keys[part] if keys.strides[0] else keys[:1])
    return out.reshape(shape)


def _threefry_below(counter: Any, key: Any, limit: Any) -> Any:
    shape, (counters, keys, limits) = _flat(counter, key, limit)
    bits, surplus = _threefry(counters, keys), -limits % limits
    while (rejected := bits < surplus).any():
        keys = keys + _RETRY_STEP
        bits[rejected] = _threefry(counters[rejected], keys[rejected])
    return (bits % limits).reshape(shape)


def _fractions(attempt: int, keys: Any) -> list[Any]:
    """Two numbers in (0, 1) for each key."""
    return [(half + 0.5) * 2.0**-32 for half in _halves(_threefry(attempt, keys))]


def _by_rejection(propose: Callable[..., tuple[Any, Any]], *operands: Any) -> Any:
    """Each element's first proposal that is accepted. The last two operands make its key."""
    arrays = np.broadcast_arrays(*(np.asarray(x, np.float64) for x in operands))
    *parameters, high, low = (x.reshape(-1) for x in arrays)
    keys = high.astype(np.uint64) << SEED_BITS | low.astype(np.uint64)
    out, waiting = np.full(keys.size, np.nan), np.arange(keys.size)
    for attempt in range(_ATTEMPTS):
        values, is_accepted = propose(attempt, keys[waiting], *(x[waiting] for x in parameters))
        out[waiting[is_accepted]] = values[is_accepted]
        if not (waiting := waiting[~is_accepted]).size:
            break
    return out.reshape(arrays[0].shape)


def _propose_gamma(attempt: int, keys: Any, shape: Any) -> tuple[Any, Any]:
    """Marsaglia and Tsang's cube of a Gaussian (2000)."""
    (level, turn), (test, _) = (_fractions(2 * attempt + n, keys) for n in (0, 1))
    z, d = np.sqrt(-2 * np.log(level)) * np.cos(math.tau * turn), shape - 1 / 3
    t = z / np.sqrt(9 * d)
    bound = z * z / 2 + d * (3 * np.log1p(t) - t * (3 + t * (3 + t)))
    return d * (1 + t) ** 3, (t > -1) & (np.log(test) < bound)


def _log_poisson(k: Any, mean: Any, gap: Any) -> Any:
    """The logarithm of Poisson's probability of k, which is `gap` above the mean."""
    from scipy.special import gammaln, xlogy

    rest = (1 / 12 - (1 / 360 - (1 / 1260 - 1 / (1680 * k * k)) / (k * k)) / (k * k)) / k
    far = gap - k * np.log1p(gap / mean) - np.log(math.tau * k) / 2 - rest
    return np.where(k < 10, xlogy(k, mean) - mean - gammaln(k + 1), far)


def _propose_count(attempt: int, keys: Any, mean: Any, trials: Any) -> tuple[Any, Any]:
    """Stadlober's ratio of uniforms (1990). A binomial weight is that of two Poisson counts."""
    (u, v), p = _fractions(attempt, keys), mean / np.maximum(trials, 1)
    width = 1.7155277699214135 * np.sqrt(mean * (1 - p) + 0.5) + 0.8989161620588988
    k, mode = np.floor(mean + 0.5 + width * (v - 0.5) / u), np.floor(mean + p)

    def weight(n: Any) -> Any:
        failures = _log_poisson(trials - n, trials - mean, mean - n)
        return _log_poisson(n, mean, n - mean) + np.where(trials < np.inf, failures, 0)

    return k, (k >= 0) & (k <= trials) & (2 * np.log(u) <= weight(k) - weight(mode))


# (counter, key): 64 random bits.
THREEFRY = Elementwise("threefry", _threefry, costly=True, u="threefry_$T(a, b)")
# (counter, key, limit): a number below a positive limit, each exactly as likely as the others.
# Bits that would favour the small numbers are drawn again under another key.
THREEFRY_BELOW = Elementwise(
    "threefry_below", _threefry_below, costly=True, u="threefry_below_$T(a, b, c)"
)
THREEFRY.results = THREEFRY_BELOW.results = {uint64: uint64}
# The last two operands of these are random whole numbers of SEED_BITS, as floats.
# (shape, high, low): a gamma variable, for a shape of 1 or more.
GAMMA_DRAW = Elementwise(
    "threefry_gamma",
    lambda *operands: _by_rejection(_propose_gamma, *operands),
    costly=True,
    f="gamma_draw_$T(a, b, c)",
)
# (mean, trials, high, low): a binomial count with p <= 1/2; Poisson's for infinitely many trials.
COUNT_DRAW = Elementwise(
    "threefry_count",
    lambda *operands: _by_rejection(_propose_count, *operands),
    costly=True,
    f="count_draw_$T(a, b, c, d)",
)
