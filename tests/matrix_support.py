"""Inputs and comparisons for the tests of linalg and fft."""

import numpy as np
import pytest
from support import arr

import xtensor as xt

DTYPES = ["float32", "float64", "complex64", "complex128"]
each_dtype = pytest.mark.parametrize("dtype", DTYPES)
real_and_complex = pytest.mark.parametrize("dtype", ["float64", "complex128"])


def normal(shape, dtype="float64", seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=shape)
    if np.dtype(dtype).kind == "c":
        values = values + 1j * rng.normal(size=shape)
    return np.asarray(values).astype(dtype)


def adjoint(a):
    return a.conj().mT


def wide(a):
    """The values in double precision, in which the tests compute what they expect."""
    a = xt.to_numpy(a) if isinstance(a, xt.Array) else a
    return a.astype(np.promote_types(a.dtype, np.float64))


def well_conditioned(shape, dtype="float64", seed=0):
    """Matrices with singular values between 1 and 2, which still need pivoting."""
    u, s, vh = np.linalg.svd(wide(normal(shape, dtype, seed)), full_matrices=False)
    return (u * np.linspace(2, 1, s.shape[-1]) @ vh).astype(dtype)


def positive_definite(shape, dtype="float64", seed=0):
    a = wide(well_conditioned(shape, dtype, seed))
    return (a @ adjoint(a)).astype(dtype)


def close(got, want, dtype, ulps=50):
    """A contiguous array of `dtype` within `ulps` of `want`, as measured by its largest element."""
    want = np.asarray(want)
    if isinstance(got, xt.Array):
        assert got.dtype == getattr(xt, np.dtype(dtype).name)
        assert xt.reshape(got, (-1,), copy=False).size == want.size
        got = xt.to_numpy(got)
    assert got.shape == want.shape
    tolerance = ulps * float(np.finfo(dtype).eps) * float(np.abs(want).max(initial=0))
    np.testing.assert_allclose(wide(got), want, rtol=0, atol=tolerance, equal_nan=False)


def real_dtype(dtype):
    return np.finfo(dtype).dtype


def layouts(a):
    """Arrays equal to the stack `a` that are column-major, reversed, and strided with an offset."""
    yield arr(np.ascontiguousarray(a.mT)).mT
    yield xt.flip(arr(np.flip(a)))
    spread = np.full((*a.shape[:-2], 2 * a.shape[-2], 3 * a.shape[-1]), np.nan, a.dtype)
    spread[..., 1::2, 1::3] = a
    yield arr(spread)[..., 1::2, 1::3]
