"""The functions that have NumPy's and SciPy's signatures."""

import numpy as np
import pytest
import scipy.linalg
from matrix_support import close, normal, positive_definite, real_dtype, well_conditioned, wide
from support import arr, check

import xtensor as xt
from xtensor import linalg

two_dtypes = pytest.mark.parametrize("dtype", ["float32", "complex128"])


def test_norm():
    a = normal((3, 4, 2), "float32")
    cases = [(None, None), (None, (2, 0)), (1, 1), (np.inf, -1), (1, (2, 0)), ("nuc", (0, 1))]
    for order, axis in cases:
        for keepdims in (False, True):
            want = np.linalg.norm(wide(a), order, axis, keepdims)
            close(linalg.norm(arr(a), order, axis, keepdims), want, "float32")
    close(linalg.norm(arr(a[0]), 2), np.linalg.norm(a[0], 2), "float32")
    with pytest.raises(ValueError, match="one axis or two"):
        linalg.norm(arr(a), 2)
    with pytest.raises(ValueError, match="is for matrices"):
        linalg.norm(arr(a), "fro", 0)


@pytest.mark.parametrize("p", [None, -2, 1, -np.inf, "fro"])
def test_cond(p):
    a = well_conditioned((4, 3, 3), "float32")
    a[1], a[2] = np.diag([1, 2, 0]), 0
    want = np.linalg.cond(wide(a), p)
    a[3, 0, 0], want[3] = np.nan, np.nan
    np.testing.assert_allclose(xt.to_numpy(linalg.cond(arr(a), p)), want, rtol=1e-5)


def test_cond_beside_what_is_not_finite():
    a = [[[2, 0], [0, 1]], [[1, np.inf], [0, 1]], [[0, np.nan], [0, 1]], [[0, 1], [np.nan, 1]]]
    check(linalg.cond(arr(a, "float32"), 1), [2, np.inf, np.nan, np.nan])


@two_dtypes
def test_lu_factor_and_lu_solve(dtype):
    for size in (5, 140):
        a, b = well_conditioned((2, size, size), dtype), normal((size, 3), dtype, 1)
        factors, pivots = linalg.lu_factor(arr(a))
        want = scipy.linalg.lu_factor(wide(a[1]))
        check(pivots[1], want[1], dtype=np.int32)
        close(wide(factors[1]), want[0], dtype, 2000)
        for trans, matrix in enumerate((a, a.mT, a.conj().mT)):
            got = linalg.lu_solve((factors, pivots), arr(b), trans)
            close(got, np.linalg.solve(wide(matrix), b), dtype, 500)
    got = linalg.lu_solve((factors[0], pivots[0]), arr(b[:, 0]))
    close(got, np.linalg.solve(wide(a[0]), b[:, 0]), dtype, 500)


def test_bad_factors():
    factors, pivots = linalg.lu_factor(xt.ones((2, 2)))
    with pytest.raises(linalg.LinAlgError, match="singular"):
        xt.to_numpy(linalg.lu_solve((factors, pivots), xt.ones(2)))
    with pytest.raises(ValueError, match="counted from 0"):
        xt.to_numpy(linalg.lu_solve((xt.eye(2), pivots + 1), xt.ones(2)))
    for function in (linalg.lu_solve, linalg.cho_solve):
        with pytest.raises(TypeError, match="the pair"):
            function(factors, xt.ones(2))


@two_dtypes
@pytest.mark.parametrize("lower", [False, True])
def test_cho_solve(dtype, lower):
    a, b = positive_definite((2, 5, 5), dtype), normal(5, dtype, 1)
    factor = linalg.cholesky(arr(a), upper=not lower)
    close(linalg.cho_solve((factor, lower), arr(b)), np.linalg.solve(wide(a), b), dtype)


@two_dtypes
def test_expm(dtype):
    a = normal((7, 4, 4), dtype) * np.array([0, 1e-9, 0.4, 3, 1, 1, 1], dtype)[:, None, None]
    a[4] = np.diag([1, -1, 0.5, 0]) + 1e8 * np.eye(4, k=3)  # its norm would ask for 26 halvings
    a[5] = 30 * np.eye(4, k=1)
    a[6, 0, 0] = np.nan
    got = wide(linalg.expm(arr(a)))
    for each, matrix in zip(got[:6], a, strict=False):
        close(each, scipy.linalg.expm(wide(matrix)), dtype, 200)
    close(np.diag(got[4]), np.exp([1, -1, 0.5, 0]), dtype, 200)
    assert np.isnan(got[6]).all()
    with pytest.raises(ValueError, match="too large"):
        xt.to_numpy(linalg.expm(arr(a[3] * 1e12)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_expm_of_graded_matrices(dtype):
    """Other units for the variables scale the entries of the result, and change nothing else."""
    full = normal((4, 4), dtype) / 2
    triangle, order = np.tril(full), [2, 0, 3, 1]
    a = np.stack([triangle, triangle.T, triangle[order][:, order], full])
    units = 2.0 ** np.array([[0, 20, 40, 60], [60, 40, 20, 0], [40, 0, 60, 20], [0, 1, 2, 3]])
    ratios = units[:, :, None] / units[:, None, :]
    got, want = wide(linalg.expm(arr((a * ratios).astype(dtype)))), scipy.linalg.expm(wide(a))
    close(got / ratios, want, "float64", 100 * np.finfo(dtype).eps / np.finfo(float).eps)
    assert not got[:3][a[:3] == 0].any()


def test_expm_of_a_stiff_decay_chain():
    rates = np.array([1e7, 40, 1, 1e-3])
    a = (np.diag(rates[:-1], -1) - np.diag(rates)).astype(np.float32)
    check(linalg.expm(arr(a)), scipy.linalg.expm(wide(a)), rtol=1e-4, atol=1e-30)


def test_the_gradient_of_expm_of_a_lower_triangle():
    a = np.tril(np.full((4, 4), 1e8), -1) + np.diag([0.1, 0.2, 0.3, -0.1])
    value, slopes = xt.value_and_grad(lambda a: linalg.expm(a)[0, 0])(arr(a))
    close(xt.stack([value, slopes[0, 0]]), np.exp([0.1, 0.1]), "float64", 200)


@pytest.mark.devices("cpu", "cuda")
def test_compiled_and_mapped():
    def f(a):
        solution = linalg.lu_solve(linalg.lu_factor(a), a[0] + 1)
        return linalg.expm(3 * a) @ solution * linalg.cond(a, 1)

    x = arr(well_conditioned((2, 3, 3)))
    want = np.stack([wide(f(each)) for each in x])
    close(xt.vmap(f)(x), want, "float64")
    close(xt.compile(f)(x[1]), want[1], "float64")


@pytest.mark.parametrize("name", ["fft2", "ifft2", "rfft2", "irfft2"])
def test_transforms_of_two_axes(name):
    dtype = "float32" if name == "rfft2" else "complex64"
    a, result = normal((3, 4, 6), dtype), real_dtype(dtype) if name == "irfft2" else "complex64"
    for arguments in [(), ((4, 6), (0, 2), "ortho")]:
        want = getattr(np.fft, name)(wide(a), *arguments)
        close(getattr(xt.fft, name)(arr(a), *arguments), want, result)
