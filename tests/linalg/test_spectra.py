"""Eigenvalues, singular values, and what is built on them."""

import numpy as np
import pytest
from matrix_support import (
    adjoint,
    close,
    each_dtype,
    layouts,
    normal,
    real_and_complex,
    real_dtype,
    well_conditioned,
    wide,
)
from support import arr, check

import xtensor as xt
from xtensor import linalg

SQUARES = [(1, 1), (2, 3, 4, 4), (2, 40, 40)]
RECTANGLES = [*SQUARES, (6, 3), (2, 3, 6), (2, 45, 34), (34, 45)]


def check_orthonormal(q, dtype):
    q = wide(q)
    close(adjoint(q) @ q, np.tile(np.eye(q.shape[-1]), (*q.shape[:-2], 1, 1)), dtype, 200)


@each_dtype
def test_eigh(dtype):
    for shape in SQUARES:
        a = normal(shape, dtype)
        a = a + adjoint(a)
        x = arr(a + np.triu(np.full_like(a, np.nan), 1))
        values, vectors = linalg.eigh(x)
        for each in (values, linalg.eigvalsh(x)):
            close(each, np.linalg.eigvalsh(wide(a)), real_dtype(dtype), 200)
        close(wide(vectors) * wide(values)[..., None, :] @ adjoint(wide(vectors)), a, dtype, 400)
        check_orthonormal(vectors, dtype)


@each_dtype
@pytest.mark.parametrize("full", [False, True])
def test_svd(dtype, full):
    for shape in RECTANGLES:
        a, count = normal(shape, dtype), min(shape[-2:])
        u, s, vh = linalg.svd(arr(a), full_matrices=full)
        want = np.linalg.svd(wide(a), full_matrices=full)
        assert (u.shape, vh.shape) == (want.U.shape, want.Vh.shape)
        for each in (s, linalg.svdvals(arr(a))):
            close(each, want.S, real_dtype(dtype), 200)
        close(
            wide(u)[..., :count] * wide(s)[..., None, :] @ wide(vh)[..., :count, :], a, dtype, 400
        )
        check_orthonormal(u, dtype)
        check_orthonormal(vh.mT, dtype)


@each_dtype
def test_eig(dtype):
    result = np.promote_types(dtype, np.complex64)
    for a in (normal((2, 6, 6), dtype), np.diag([1, 2, 3]).astype(dtype)):
        values, vectors = linalg.eig(arr(a))
        close(wide(vectors) * wide(values)[..., None, :], wide(a) @ wide(vectors), result)
        close(linalg.eigvals(arr(a)), np.linalg.eigvals(wide(a)), result)
        assert values.dtype == vectors.dtype == getattr(xt, result.name)


@each_dtype
@pytest.mark.parametrize("direction", [-1, 1])
def test_scale_makes_no_difference(dtype, direction):
    scale = (1e30 if real_dtype(dtype) == np.float32 else 1e200) ** direction
    for shape in [(5, 5), (3, 5, 5)]:
        a = well_conditioned(shape, dtype)
        x, real = arr(a * scale), real_dtype(dtype)
        for got in (linalg.eigvalsh(x), linalg.eigh(x).eigenvalues):
            close(got, np.linalg.eigvalsh(wide(a)) * scale, real)
        for got in (linalg.svdvals(x), linalg.svd(x).S):
            close(got, np.linalg.svdvals(wide(a)) * scale, real)
        close(linalg.pinv(x), np.linalg.inv(wide(a)) / scale, dtype, 200)
        check(linalg.matrix_rank(x), np.full(shape[:-2], 5))


@real_and_complex
def test_layouts_give_the_same_and_stay_untouched(dtype):
    a = normal((2, 5, 5), dtype)
    for x in layouts(a):
        close(linalg.eigh(x).eigenvalues, np.linalg.eigvalsh(a), "float64")
        close(linalg.svd(x).S, np.linalg.svdvals(a), "float64")
        check(x, a)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["eigh", "eigvalsh", "svd", "svdvals", "eig", "eigvals", "pinv"])
def test_a_matrix_that_is_not_finite_gives_nan(name, bad):
    def results(a):
        got = getattr(linalg, name)(arr(a))
        return [xt.to_numpy(x) for x in (got if isinstance(got, tuple) else [got])]

    a = normal((2, 4, 4))
    spoiled = a.copy()
    spoiled[0, 2, 1] = bad
    for got, want in zip(results(spoiled), results(a), strict=True):
        assert np.isnan(got[0]).all()
        np.testing.assert_allclose(got[1], want[1], atol=1e-12)


@each_dtype
def test_pinv_and_rank(dtype):
    for rows, rank, columns in [(6, 4, 4), (3, 3, 7), (6, 2, 5)]:
        a = well_conditioned((2, rows, rank), dtype) @ well_conditioned((rank, columns), dtype, 1)
        check(linalg.matrix_rank(arr(a)), [rank, rank], dtype=np.int64)
        close(linalg.pinv(arr(a)), np.linalg.pinv(wide(a), rtol=1e-4), dtype, 200)
    check(linalg.pinv(arr(np.zeros((2, 3), dtype))), np.zeros((3, 2)))


def test_tolerances():
    a = np.tile(np.diag([1, 0.1, 0.01]), (2, 1, 1))
    check(linalg.matrix_rank(arr(a), rtol=0.05), [2, 2])
    check(linalg.matrix_rank(arr(a), rtol=arr([0.5, 0.0])), [1, 3])
    want = [np.diag([1, 0, 0]), np.diag([1, 10, 0])]
    close(linalg.pinv(arr(a, "float32"), rtol=arr([0.5, 0.05])), want, "float32")
    with pytest.raises(linalg.LinAlgError, match="no rank"):
        xt.to_numpy(linalg.matrix_rank(arr(a * np.nan)))


@real_and_complex
@pytest.mark.parametrize("shape", [(8, 3), (3, 8)])
@pytest.mark.parametrize("sides", [(), (2,)])
def test_lstsq(dtype, shape, sides):
    a, b = normal(shape, dtype), normal((shape[0], *sides), dtype, 1)
    for each in (a, a[:, [0, 1, 1]]):
        solution, _, rank, values = np.linalg.lstsq(each, b)
        got = linalg.lstsq(arr(each), arr(b))
        close(got.solution, solution, dtype, 200)
        residuals = np.atleast_1d((abs(each @ solution - b) ** 2).sum(0))
        check(got.residuals, residuals, atol=1e-12)
        check(got.rank, rank)
        close(got.singular_values, values, "float64")


def test_lstsq_of_many_rows_in_single_precision():
    t = np.linspace(0, 100, 100_000, dtype=np.float32)
    a, b = np.stack([t, np.ones_like(t), 3 * t], axis=1), arr(2 * t + 30)
    line, repeated = (linalg.lstsq(arr(a[:, :columns]), b) for columns in (2, 3))
    assert line.rank == repeated.rank == 2
    check(line.solution, [2, 30], rtol=1e-4)
    x, values = wide(repeated.solution), wide(repeated.singular_values)
    np.testing.assert_allclose([x[0] + 3 * x[2], x[1]], [2, 30], rtol=1e-4)
    # The shortest solution has no part in the null space, which is known to cond * eps.
    null = np.array([3, 0, -1]) / 10**0.5
    assert abs(x @ null) <= values[0] / values[1] * np.finfo(np.float32).eps * np.linalg.norm(x)


def test_lstsq_of_columns_in_different_units():
    year = np.arange(2015, 2025).repeat(5).astype(np.float32)
    got = linalg.lstsq(arr(np.c_[np.ones_like(year), year]), arr(3 + (year - 2015) / 2))
    check(got.solution, [-1004.5, 0.5], rtol=1e-3)
    check(got.rank, 2)


def test_lstsq_leaves_a_small_residual_when_ill_conditioned():
    a = np.vander(np.linspace(0, 1, 40), 11)
    b = a @ np.ones(11)
    close(a @ wide(linalg.lstsq(arr(a), arr(b)).solution), b, "float64")
