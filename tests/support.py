"""Helpers that the tests share."""

import numpy as np
from lesser_devices import widest

import xtensor as xt


def arr(values, dtype=None):
    """An array on the default device that shares nothing with `values`."""
    return xt.asarray(np.array(values, dtype=dtype))


def check(got, want, rtol=0.0, atol=0.0, dtype=None):
    """Same shape and values: exactly, unless a tolerance is given."""
    got, want = xt.to_numpy(got), np.asarray(want)
    assert got.shape == want.shape
    if dtype is not None:
        assert got.dtype == widest(dtype)
    if rtol or atol:
        np.testing.assert_allclose(got, want, rtol=rtol, atol=atol)
    else:
        np.testing.assert_array_equal(got, want)


def numeric_grad(f, x, h=1e-6):
    """Central differences of a NumPy function."""
    out = np.zeros_like(x)
    for i in np.ndindex(x.shape):
        up, down = x.copy(), x.copy()
        up[i] += h
        down[i] -= h
        out[i] = (f(up) - f(down)) / (2 * h)
    return out
