"""Seeded operands, and comparisons with NumPy, for the tests of the standard's functions."""

import numpy as np
from lesser_devices import smallest

import xtensor as xt

SIGNED = ["int8", "int16", "int32", "int64"]
UNSIGNED = ["uint8", "uint16", "uint32", "uint64"]
INTEGERS = SIGNED + UNSIGNED
FLOATS = ["float32", "float64"]
COMPLEX = ["complex64", "complex128"]
REAL = ["bool", *INTEGERS, *FLOATS]
DTYPES = REAL + COMPLEX

# Views of an array with at least one axis, written so that they work in both libraries.
LAYOUTS = {
    "contiguous": lambda xp, x: x,
    "transposed": lambda xp, x: x.T,
    "reversed": lambda xp, x: xp.flip(x),
    "strided": lambda xp, x: x[1::2][..., ::3],
    "broadcast": lambda xp, x: xp.broadcast_to(x[:1], x.shape),
    "empty": lambda xp, x: x[:0],
}


def sample(shape, dtype="float64", seed=0, high=100):
    """Small whole numbers, so that sums are exact and values repeat."""
    rng, kind = np.random.default_rng(seed), np.dtype(dtype).kind
    if kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    real, imag = (rng.integers(0 if kind == "u" else -high, high, shape) for _ in range(2))
    return np.asarray(real + 1j * imag if kind == "c" else real).astype(dtype)


def edge_values(dtype):
    """The values of a real dtype at which functions go wrong."""
    if dtype == "bool":
        return np.array([False, True])
    if dtype in INTEGERS:
        info = np.iinfo(dtype)
        near = [0, 1, 2, 3, 7, info.bits - 1, info.bits, info.bits + 1, 100, info.max // 3]
        values = [*near, *(-n for n in near), info.max - 1, info.max, info.min, info.min + 1]
        return np.array(sorted({n for n in values if info.min <= n <= info.max}), dtype)
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, info.eps, 0.5, 1 - info.eps, 1, 1.5, 2, 2.5, 3]
    sizes = np.array([*sizes, 1 / info.eps, info.max, np.inf], dtype)
    return np.concatenate([sizes, -sizes, np.array([np.nan], dtype)])


def both(a, layout="contiguous"):
    """The same view of `a` on the default device and in NumPy."""
    return LAYOUTS[layout](xt, xt.asarray(a, copy=True)), LAYOUTS[layout](np, a)


def same(got, want):
    """Equal shapes, dtypes and values, down to the sign of a zero."""
    assert isinstance(got, xt.Array)
    got, want = xt.to_numpy(got), np.asarray(want)
    np.testing.assert_array_equal(got, want, strict=True)
    if want.dtype.kind == "f":
        np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def equal(got, want):
    """Equal shapes, dtypes and values."""
    assert isinstance(got, xt.Array)
    np.testing.assert_array_equal(xt.to_numpy(got), np.asarray(want), strict=True)


def within_ulps(got, want, dtype, ulps, inputs=()):
    """`got` has `dtype`, and is that close to `want`, which may be more precise.

    A complex error counts against the larger part. NaN and infinities have to match.
    """
    got, info = xt.to_numpy(got), np.finfo(dtype)
    assert (got.dtype, got.shape) == (np.dtype(dtype), np.shape(want))
    with np.errstate(all="ignore"):
        rounded = np.asarray(want).astype(dtype)
        parts = [np.where(np.isfinite(x), abs(x), 0) for x in (rounded.real, rounded.imag)]
        allowed = ulps * np.maximum(info.eps * np.maximum(*parts), smallest(dtype))
        is_right = np.ones(got.shape, bool)
        for ours, theirs in ((got.real, rounded.real), (got.imag, rounded.imag)):
            is_same = (ours == theirs) | (np.isnan(ours) & np.isnan(theirs))
            is_right &= is_same | (abs(ours - theirs) <= allowed)
    columns = [np.broadcast_to(x, got.shape)[~is_right][:8] for x in (*inputs, got, rounded)]
    rows = "\n".join(" ".join(map(str, row)) for row in zip(*columns, strict=True))
    assert is_right.all(), f"{(~is_right).sum()} wrong; inputs, result and expected:\n{rows}"
