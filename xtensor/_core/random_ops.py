"""Random bits as elementwise functions of a counter and a key, so that they fuse.

The cipher is Threefry-2x32 with 20 rounds (Salmon, Moraes, Dror and Shaw, "Parallel random
numbers: as easy as 1, 2, 3", 2011). A uint64 holds a pair of its words, the first in the low half.
"""

from typing import Any

import numpy as np

from xtensor._core.dtypes import uint64
from xtensor._core.elementwise_ops import Elementwise

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_PARITY = 0x1BD11BDA
_RETRY_STEP = 0x9E3779B97F4A7C15  # far from the small differences between users' seeds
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


# (counter, key): 64 random bits.
THREEFRY = Elementwise("threefry", _threefry, costly=True, u="threefry_$T(a, b)")
# (counter, key, limit): a number below a positive limit, each exactly as likely as the others.
# Bits that would favour the small numbers are drawn again under another key.
THREEFRY_BELOW = Elementwise(
    "threefry_below", _threefry_below, costly=True, u="threefry_below_$T(a, b, c)"
)
THREEFRY.results = THREEFRY_BELOW.results = {uint64: uint64}
