"""The kernels behind `eigh` and `svd`, on the matrices that are hard for them."""

import numpy as np
import pytest
import scipy.linalg
from matrix_support import DTYPES, adjoint, normal, real_dtype, wide
from support import arr

import xtensor as xt
from xtensor import linalg
from xtensor._backends import lapack

pytestmark = [pytest.mark.devices("cuda", "opencl"), pytest.mark.usefixtures("gpu_shapes")]


@pytest.fixture(autouse=True)
def _no_lapack(monkeypatch):
    monkeypatch.delattr(lapack, "_decompose")


def hard_matrices(rows, columns, dtype, *, is_hermitian):
    """A stack, whose last matrix has a NaN."""
    size, info = min(rows, columns), np.finfo(dtype)
    steps, double = np.arange(size), np.promote_types(dtype, np.float64)
    u = np.linalg.qr(normal((rows, size), double, 1)).Q
    vh = adjoint(u if is_hermitian else np.linalg.qr(normal((columns, size), double, 2)).Q)
    spectra = [
        np.logspace(0, 1.5 * np.log10(info.eps), size),
        1.0 * (steps < size // 2),
        np.ones(size),
        1 + steps * 3 * float(info.eps),
        (-1.0) ** steps * (1 + steps % 3),
    ]
    plain, eye = normal((rows, columns), double), np.eye(rows, columns)
    band = np.eye(rows, columns, -1) * np.where(np.arange(columns) % 21 == 20, 1e-5, 1)
    grades = np.logspace(0, -15, rows)[:, None] * np.logspace(0, -15, columns)
    matrices = [
        *(u * values @ vh for values in spectra),
        *(plain * scale for scale in (1, 0, float(info.max) / 1e4, float(info.tiny) * 1e6, grades)),
        *(eye, np.ones((rows, columns)), 2 * eye - band, band),
        eye * abs(np.arange(columns) % 21 - 10) + band,  # Wilkinson's, glued together
        plain + np.where(np.eye(rows, columns, 1 - rows), np.nan, 0),
    ]
    a = np.stack(matrices).astype(dtype)
    if is_hermitian:
        a = np.tril(a, -1) + adjoint(np.tril(a, -1)) + (a.real * eye).astype(dtype)
    return a


def worst_error(a, u, values, vh):
    """Of the product and of orthogonality, in the spectral norm. They bound those of the values."""
    a, u, values, vh = (wide(x)[: len(a)] for x in (a, u, values, vh))
    size, norms = values.shape[1], np.maximum(abs(values).max(axis=1, keepdims=True), 1e-305)
    errors = [u[..., :size] * (values / norms)[:, None] @ vh[:, :size] - a / norms[..., None]]
    errors += [adjoint(q) @ q - np.eye(q.shape[2]) for q in (u, adjoint(vh))]
    return np.max([np.linalg.matrix_norm(error, ord=2) for error in errors])


def check_parts(a, parts, by_lapack):
    assert parts[1].dtype == getattr(xt, real_dtype(a.dtype).name)
    assert all(np.isnan(wide(x)[-1]).all() for x in parts)
    bound = 3 * max(worst_error(a[:-1], *by_lapack), np.finfo(a.dtype).eps)
    assert worst_error(a[:-1], *parts) < bound


def check_eigh(size, dtype):
    a = hard_matrices(size, size, dtype, is_hermitian=True)
    x = arr(a + np.triu(np.full_like(a, np.nan), 1))
    values, vectors = linalg.eigh(x)
    w, v = scipy.linalg.eigh(a[:-1], driver="evd")
    check_parts(a, (vectors, values, adjoint(wide(vectors))), (v, w, adjoint(v)))
    np.testing.assert_array_equal(wide(linalg.eigvalsh(x)), wide(values))
    assert (np.diff(wide(values)[:-1]) >= 0).all()


def check_svd(rows, columns, dtype, full):
    a = hard_matrices(rows, columns, dtype, is_hermitian=False)
    u, values, vh = linalg.svd(arr(a), full_matrices=full)
    assert u.shape[2] == (rows if full else min(rows, columns))
    check_parts(a, (u, values, vh), scipy.linalg.svd(a[:-1], full_matrices=full))
    np.testing.assert_array_equal(wide(linalg.svdvals(arr(a))), wide(values))
    assert (np.diff(wide(values)[:-1]) <= 0).all()
    assert (wide(values)[:-1] >= 0).all()


@pytest.mark.parametrize(
    ("dtype", "sizes"), [("float32", (1, 3, 67, 260)), ("complex128", (7, 33))]
)
def test_eigh(dtype, sizes):
    for size in sizes:
        check_eigh(size, dtype)


@pytest.mark.parametrize(
    ("dtype", "shapes"),
    [("float32", [(4, 3), (3, 70), (66, 65)]), ("complex128", [(5, 8), (33, 33)])],
)
def test_svd(dtype, shapes):
    for number, shape in enumerate(shapes):
        check_svd(*shape, dtype, full=number < 2)


def test_very_tall():
    check_svd(4200, 3, "float32", full=False)


@pytest.mark.parametrize("dtype", DTYPES)
def test_more_sizes(dtype, is_real_gpu):
    for size in (2, 16, 31, 64, 129, 300) if is_real_gpu else ():
        check_eigh(size, dtype)
        check_svd(size, size, dtype, full=False)
        check_svd(size // 2, 3 * size, dtype, full=size < 100)
