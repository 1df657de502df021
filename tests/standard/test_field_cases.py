"""Faults that users of array libraries meet in practice."""

import numpy as np
import pytest
from support import arr, check

import xtensor as xt


def test_inplace_update_from_overlapping_view():
    """An in-place write reads elements that it has already overwritten."""
    a = np.random.default_rng(1).integers(-99, 99, (211, 211))
    x = arr(a)
    x -= x.T
    check(x, a - a.T)

    b = np.arange(60_001.0) ** 2
    y = arr(b)
    y[2:] = y[:-2]
    check(y, np.concatenate([b[:2], b[:-2]]))


def test_operands_with_different_layouts():
    """Transposed, reversed or broadcast operands are walked in memory order."""
    a = np.random.default_rng(2).integers(-9, 9, (6, 6)).astype(np.float64)
    x = arr(a)
    check(x * 10 + x.T, a * 10 + a.T)
    check(x + xt.asarray(np.asfortranarray(a)), 2 * a)
    check(x[::-1, 1::2] - x[4, ::-2], a[::-1, 1::2] - a[4, ::-2])
    check(x[::-1][1:][::-2, ::-1], a[::-1][1:][::-2, ::-1])
    check(xt.reshape(x.T[::-1], (4, 9)), a.T[::-1].reshape(4, 9))
    check(xt.sum(x[5:0:-2, ::-1], axis=0), a[5:0:-2, ::-1].sum(axis=0))
    check(x[::-2] @ x.T[:, 1:4], a[::-2] @ a.T[:, 1:4])


def test_zero_size_and_zero_dimensional_arrays():
    """Empty input fails or gives garbage, and 0-d results stop being arrays."""
    e = xt.zeros((4, 0))
    check(xt.sum(e, axis=1), np.zeros(4))
    check(xt.prod(e), 1.0)
    check(xt.all(e > 0, axis=1), [True] * 4)
    check(xt.max(e, axis=0), np.zeros(0))
    check(e * 3 + xt.ones((4, 1)), np.zeros((4, 0)))
    with pytest.raises(ValueError):
        xt.to_numpy(xt.max(e, axis=1))

    s = xt.sum(arr([1.5, 2.5])) * 2
    assert type(s) is type(e)
    view = s[None]
    s += 1
    check(s, 9.0)
    check(view, [9.0])


def test_integer_floor_division_and_remainder():
    """Integer // and % truncate towards zero, overflow, or pass through floats."""
    for dtype in (np.int8, np.int32, np.int64):
        lo, hi = int(np.iinfo(dtype).min), int(np.iinfo(dtype).max)
        pairs = [(p, q) for p in (lo, lo + 1, -13, -4, 0, 13, hi) for q in (lo, -11, -4, 1, 6, hi)]
        x, y = arr([p for p, _ in pairs], dtype), arr([q for _, q in pairs], dtype)
        check(x // y, [p // q for p, q in pairs], dtype=dtype)
        check(x % y, [p % q for p, q in pairs], dtype=dtype)
        check(x // 4, [p // 4 for p, _ in pairs], dtype=dtype)


def test_float32_sum_and_mean_down_a_long_axis():
    """A float32 running total drifts when the reduced axis is not the last one."""
    a = np.random.default_rng(3).uniform(90.5, 91.5, (1_000_000, 3)).astype(np.float32)
    total = a.sum(axis=0, dtype=np.float64)
    x = arr(a)
    check(xt.sum(x, axis=0), total, rtol=1e-4, dtype=np.float32)
    check(xt.mean(x, axis=0), total / len(a), rtol=1e-4, dtype=np.float32)


def test_nan_in_max_argmax_and_sort():
    """Comparisons step over NaN, so extrema hide it and sorting stops half way."""
    a = np.random.default_rng(4).normal(size=(3, 1500))
    a[0, [700, 1499]] = np.nan
    a[1, 0] = np.nan
    a[2, [40, 1300]] = np.inf
    x = arr(a)
    check(xt.max(x, axis=1), [np.nan, np.nan, np.inf])
    check(xt.min(x), np.nan)
    check(xt.argmax(x, axis=1), [700, 0, 40])
    check(xt.maximum(x[0], x[1]), np.maximum(a[0], a[1]))
    check(xt.sort(x, axis=1), np.sort(a, axis=1))


def test_complex_division_at_extreme_magnitudes():
    """Complex division squares the divisor and overflows though the result is ordinary."""
    for dtype, big, rtol in ((np.complex64, 1e27, 1e-5), (np.complex128, 1e220, 1e-13)):
        scale = np.array([big, 1.0, 1 / big])
        top, bottom = arr((3 + 4j) * scale, dtype), arr((1 + 2j) * scale, dtype)
        check(top / bottom, [2.2 - 0.4j] * 3, rtol=rtol, dtype=dtype)
        check(1 / bottom, (0.2 - 0.4j) / scale, rtol=rtol, dtype=dtype)
