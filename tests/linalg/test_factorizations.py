"""Cholesky, LU and QR, which every device computes itself."""

import contextlib

import numpy as np
import pytest
import scipy.linalg
from matrix_support import (
    adjoint,
    close,
    each_dtype,
    layouts,
    normal,
    positive_definite,
    real_and_complex,
    real_dtype,
    well_conditioned,
    wide,
)
from support import arr, check

import xtensor as xt
from xtensor import linalg

# One panel, several groups of small matrices, several panels with a ragged last one, and the
# sizes that cuda hands to cuSOLVER.
SQUARES = [(1, 1), (2, 3, 5, 5), (150, 3, 3), (32, 32), (3, 33, 33), (2, 133, 133)]
RECTANGLES = [
    *SQUARES,
    (2, 7, 3),
    (2, 3, 7),
    (5, 1),
    (1, 5),
    (70, 37),
    (2, 37, 70),
    (150, 130),
    (130, 150),
]


@pytest.fixture(params=["own shapes", "gpu shapes"], autouse=True)
def _both_schedules(request):
    if request.param == "gpu shapes":
        request.getfixturevalue("gpu_shapes")


@each_dtype
def test_cholesky(dtype):
    for shape in SQUARES:
        a = positive_definite(shape, dtype)
        want, unread = np.linalg.cholesky(wide(a)), np.triu(np.full_like(a, np.nan), 1)
        close(linalg.cholesky(arr(a + unread)), want, dtype)
        close(linalg.cholesky(arr(a + unread.mT), upper=True), adjoint(want), dtype)


@each_dtype
def test_solve_and_inv(dtype):
    for shape in SQUARES:
        a = well_conditioned(shape, dtype)
        close(linalg.inv(arr(a)), np.linalg.inv(wide(a)), dtype, 200)
        for sides in [shape[-1:], (*shape[:-1], 1), (*shape[:-1], 3), (*shape[:-1], 70)]:
            b = normal(sides, dtype, 1)
            close(linalg.solve(arr(a), arr(b)), np.linalg.solve(wide(a), b), dtype, 200)


@each_dtype
@pytest.mark.parametrize("lower", [False, True])
@pytest.mark.parametrize("unit", [False, True])
def test_solve_triangular(dtype, lower, unit):
    for shape in SQUARES:
        a = np.linalg.cholesky(positive_definite(shape, dtype), upper=not lower)
        a = a * (1j if a.dtype.kind == "c" else 1)
        b = normal((*shape[:-1], 5), dtype, 1)
        want = scipy.linalg.solve_triangular(wide(a), wide(b), lower=lower, unit_diagonal=unit)
        unread = np.triu(np.full_like(a, np.nan), 0 if unit else 1)
        x = arr(a + (unread if lower else unread.mT))
        close(linalg.solve_triangular(x, arr(b), lower=lower, unit_diagonal=unit), want, dtype)


@each_dtype
def test_determinants(dtype):
    for shape in SQUARES:
        a = well_conditioned(shape, dtype)
        # NumPy's goes through logarithms, whose rounding grows with the size.
        close(linalg.det(arr(a)), np.linalg.det(wide(a)), dtype, 50 + 5 * shape[-1])
        got, want = linalg.slogdet(arr(a)), np.linalg.slogdet(wide(a))
        close(got.sign, want.sign, dtype, 200)
        close(got.logabsdet, want.logabsdet, real_dtype(dtype))


def check_qr(a, mode="reduced"):
    q, r = linalg.qr(arr(a), mode=mode)
    inner = a.shape[-2] if mode == "complete" else min(a.shape[-2:])
    assert q.shape == (*a.shape[:-1], inner)
    # Householder's error is bounded by a column's length, which is at most this many elements.
    close(wide(q) @ wide(r), wide(a), a.dtype, 20 * a.shape[-2] ** 0.5)
    close(adjoint(wide(q)) @ wide(q), np.tile(np.eye(inner), (*a.shape[:-2], 1, 1)), a.dtype)
    close(r, np.triu(wide(r)), a.dtype, 0)
    assert not np.linalg.diagonal(wide(r)).imag.any()
    return r


@each_dtype
@pytest.mark.parametrize("mode", ["reduced", "complete"])
def test_qr(dtype, mode):
    for shape in RECTANGLES:
        a = well_conditioned(shape, dtype)
        # R is only as well determined as the leading columns are independent.
        condition = np.linalg.cond(wide(a)[..., : shape[-2]]).max()
        close(check_qr(a, mode), np.linalg.qr(wide(a), mode).R, dtype, 25 * condition)


@each_dtype
def test_qr_keeps_q_orthonormal_at_any_rank(dtype):
    a = normal((40, 36), dtype)
    a[:, 3], a[:, 34] = 0, a[:, 1]
    for each in (a, np.zeros_like(a), np.ones_like(a), np.triu(a), scipy.linalg.hilbert(36)):
        check_qr(each.astype(dtype))


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
def test_qr_of_very_tall_matrices(dtype):
    check_qr(normal((2, 9001, 3), dtype))


@real_and_complex
def test_more_rows_than_a_group_has_threads(dtype):
    a, b = normal((300, 300), dtype), normal((300, 2), dtype, 1)
    close(a @ wide(linalg.solve(arr(a), arr(b))), b, dtype, 1e4)
    gram = a @ adjoint(a)
    factor = wide(linalg.cholesky(arr(gram)))
    close(factor @ adjoint(factor), gram, dtype)
    check_qr(normal((600, 40), dtype))


@pytest.mark.parametrize(
    ("dtype", "largest"), [("float32", 11), ("complex64", 8), ("complex128", 5)]
)
def test_systems_either_side_of_what_one_thread_holds(dtype, largest):
    for size in (largest, largest + 1):
        a, b = well_conditioned((70, size, size), dtype), normal((2, 1, size, 3), dtype)
        a[0] = np.eye(size)[::-1]  # zeros on the diagonal
        close(linalg.solve(arr(a).mT, arr(b)), np.linalg.solve(wide(a).mT, wide(b)), dtype)


def test_pivoting():
    shuffle = np.eye(70)[np.random.default_rng(0).permutation(70)]
    check(linalg.inv(arr(shuffle)), shuffle.T)
    check(linalg.det(arr(shuffle)), np.linalg.det(shuffle))
    check(linalg.solve(arr([[1e-20, 1], [1, 1]]), arr([1.0, 2])), [1, 1], rtol=1e-15)


@real_and_complex
def test_layouts_give_the_same_and_stay_untouched(dtype):
    a, b = positive_definite((2, 133, 133), dtype), normal((2, 133, 2), dtype, 1)
    for x, y in zip(layouts(a), layouts(b), strict=True):
        close(linalg.cholesky(x), np.linalg.cholesky(a), dtype)
        close(linalg.inv(x), np.linalg.inv(a), dtype)
        close(linalg.det(x), np.linalg.det(a), dtype, 2000)
        close(linalg.qr(x).R, np.linalg.qr(a).R, dtype)
        close(linalg.solve(x, y), np.linalg.solve(a, b), dtype)
        close(linalg.solve_triangular(x, y), np.linalg.solve(np.triu(a), b), dtype)
        check(x, a)
        check(y, b)


@each_dtype
@pytest.mark.parametrize("direction", [-1, 1])
def test_scale_makes_no_difference(dtype, direction):
    scale = (1e30 if real_dtype(dtype) == np.float32 else 1e200) ** direction
    for size in (4, 35, 133):
        a, b = positive_definite((size, size), dtype), normal((size, 2), dtype, 1)
        x = arr(a * scale)
        close(linalg.cholesky(x), np.linalg.cholesky(wide(a)) * scale**0.5, dtype)
        close(linalg.inv(x), np.linalg.inv(wide(a)) / scale, dtype)
        close(linalg.solve(x, arr(b * scale)), np.linalg.solve(wide(a), b), dtype)
        logarithm = np.linalg.slogdet(wide(a)).logabsdet + size * np.log(scale)
        close(linalg.slogdet(x).logabsdet, logarithm, real_dtype(dtype))
        check_qr(a * scale)
    uneven = np.diag([scale, scale, 3 / scale, 1 / scale]).astype(dtype)
    close(linalg.det(arr(uneven)), 3, dtype, 2000)  # NumPy's goes through logarithms


@real_and_complex
@pytest.mark.parametrize("size", [3, 40, 133])
def test_a_bad_matrix_in_a_batch_raises_once(dtype, size):
    good = positive_definite((size, size), dtype)
    singular, indefinite = good.copy(), good.copy()
    singular[:, -2], indefinite[-1, -1] = 0, -1
    ones = xt.ones((size,))
    for message, call in {
        "inv: .*singular": lambda: linalg.inv(arr([good, singular, good])),
        "solve: .*singular": lambda: linalg.solve(arr([good, singular]), ones),
        "solve_triangular: .*singular": lambda: linalg.solve_triangular(
            arr([good, singular]), ones
        ),
        "not positive definite": lambda: linalg.cholesky(arr([good, indefinite, good])),
        "positive definite": lambda: linalg.cholesky(arr(0 * good)),
        "singular": lambda: linalg.matrix_power(arr(np.ones_like(good)), -2),
    }.items():
        with pytest.raises(linalg.LinAlgError, match=message):
            xt.to_numpy(call())
        close(linalg.inv(arr(good)), np.linalg.inv(good), dtype)
    check(linalg.det(arr(singular)), 0)
    sign, logarithm = linalg.slogdet(arr(singular))
    check(sign, 0)
    check(logarithm, -np.inf)


def test_nan_under_a_zero_is_not_taken_for_singular():
    a = arr([[[2.0, 0], [0, 2]], [[0, 1], [np.nan, 1]]])
    check(linalg.det(a), [4, np.nan], rtol=1e-15)
    check(linalg.slogdet(a).logabsdet, [np.log(4), np.nan], rtol=1e-15)
    for got in (linalg.inv(a), linalg.solve(a, xt.eye(2))):
        check(got[0], np.eye(2) / 2)
        assert xt.isnan(got[1]).any()


@pytest.mark.parametrize("size", [3, 40, 133])
def test_nan_stays_in_its_own_matrix(size):
    a = positive_definite((2, size, size))
    a[0, 1, 0] = np.nan
    for got, want in [
        (linalg.inv(arr(a)), np.linalg.inv(a[1])),
        (linalg.det(arr(a)), np.linalg.det(a[1])),
        (linalg.qr(arr(a)).R, np.linalg.qr(a[1]).R),
    ]:
        assert np.isnan(xt.to_numpy(got[0])).any()
        close(got[1], want, "float64", 1000)
    with contextlib.suppress(linalg.LinAlgError):  # some libraries count NaN as not positive
        assert np.isnan(xt.to_numpy(linalg.cholesky(arr(a))[0])).any()
