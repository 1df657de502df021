"""Making and comparing arrays of the half dtypes."""

import numpy as np
import pytest

import xtensor as xt

HALVES = xt.float16, xt.bfloat16
halves = pytest.mark.parametrize("half", HALVES, ids=str)


def single(x):
    """The values on the host, with halves as float32."""
    data = xt.to_numpy(x)
    return data.astype(np.float32) if x.dtype in HALVES else data


def draw(half, *shape, seed=0, low=None, high=None):
    rng = np.random.default_rng([seed, *shape])
    values = rng.normal(size=shape) if low is None else rng.uniform(low, high, shape)
    return xt.asarray(values.astype(np.float32), dtype=half)


def widened(tree):
    if isinstance(tree, (list, tuple)):
        return [widened(x) for x in tree]
    return tree.astype(xt.float32) if getattr(tree, "dtype", None) in HALVES else tree


def rounded_once(got, want, half, slack=0.0):
    """`got` is a half within one rounding of the float32 `want`, and `slack` of its largest."""
    assert got.dtype is half and got.shape == want.shape
    info, want = xt.finfo(half), single(want) if isinstance(want, xt.Array) else want
    largest = np.abs(want[np.isfinite(want)]).max(initial=0)
    with np.errstate(over="ignore"):
        want = np.where(abs(want) > info.max, want.astype(half.dtype).astype(want.dtype), want)
    floor = max(info.tiny * info.eps, 2e-38) + (slack + 3e-7) * largest
    np.testing.assert_allclose(single(got), want, rtol=0.51 * info.eps, atol=floor)


def distance(got, want):
    got, want = (
        single(x).astype(np.float64) if isinstance(x, xt.Array) else x for x in (got, want)
    )
    assert got.shape == want.shape
    return np.linalg.norm(got - want) / (np.linalg.norm(want) or 1)
