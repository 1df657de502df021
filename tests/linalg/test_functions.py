"""Norms and products; and the shapes, dtypes, errors and transfers of all of linalg."""

import numpy as np
import pytest
from matrix_support import close, each_dtype, layouts, normal, positive_definite, real_dtype, wide
from support import arr, check

import xtensor as xt
from xtensor import linalg

VECTOR_ORDERS = [0, 1, 2, 3, 0.5, -1, -2.5, np.inf, -np.inf]
MATRIX_ORDERS = ["fro", "nuc", 1, 2, np.inf, -1, -2, -np.inf]
OF_SQUARES = ["cholesky", "det", "eig", "eigh", "eigvals", "eigvalsh", "inv", "slogdet"]
OF_MATRICES = ["diagonal", "matrix_norm", "pinv", "qr", "svd", "svdvals", "trace"]


def as_tuple(result):
    return result if isinstance(result, tuple) else (result,)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("order", VECTOR_ORDERS)
def test_vector_norm(dtype, order):
    a, real = normal((3, 4, 5), dtype), real_dtype(dtype)
    for options in [{}, {"axis": 1}, {"axis": (2, 0), "keepdims": True}]:
        want = np.linalg.vector_norm(wide(a), ord=order, **options)
        close(linalg.vector_norm(arr(a), ord=order, **options), want, real)
    for scale in (1e-30, 1e30) if dtype == "float32" else (1e-200, 1e200):
        want = np.linalg.vector_norm(wide(a), ord=order) * (scale if order else 1)
        close(linalg.vector_norm(arr(a * scale), ord=order), want, real)


@pytest.mark.parametrize("order", VECTOR_ORDERS)
def test_vector_norm_of_special_values(order):
    a = np.array([[0, 0], [0, 2], [np.inf, 1], [np.nan, 1], [np.inf, -np.inf]])
    with np.errstate(all="ignore"):
        want = np.linalg.vector_norm(a, ord=order, axis=1)
    check(linalg.vector_norm(arr(a), ord=order, axis=1), want, rtol=1e-15)


@pytest.mark.parametrize("order", [0.1, -0.1])
def test_vector_norm_of_an_order_near_zero(order):
    for a in (np.full(20_000, 1e-8 if order > 0 else 1e8), np.array([1e-25, 1e25])):
        want = np.linalg.vector_norm(a, ord=order)
        check(linalg.vector_norm(arr(a, "float32"), ord=order), want, rtol=2e-5)


def test_lengths_that_are_exact():
    largest = np.finfo(np.float64).max
    a = [[3, 4], [5, 12], [largest, 0], [5e-324, 0]]
    check(linalg.vector_norm(arr(a), axis=1), [5, 13, largest, 5e-324])
    check(linalg.vector_norm(xt.zeros((2, 0)), axis=1), [0, 0])
    check(linalg.vector_norm(arr(-2)), 2, dtype=np.float64)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("order", MATRIX_ORDERS)
def test_matrix_norm(dtype, order):
    a = normal((3, 4, 6), dtype)
    for keepdims, scale in [(False, 1), (True, 1e-30), (False, 1e30)]:
        want = np.linalg.matrix_norm(wide(a), ord=order, keepdims=keepdims) * scale
        got = linalg.matrix_norm(arr(a * scale), ord=order, keepdims=keepdims)
        close(got, want, real_dtype(dtype))


def test_cross_and_outer():
    a, b = np.arange(24).reshape(2, 3, 4) ** 2, np.arange(3).reshape(3, 1) - 5
    check(linalg.cross(arr(a), arr(b), axis=-2), np.linalg.cross(a, b, axis=-2), dtype=np.int64)
    check(linalg.outer(arr([1, 2]), arr([1j, 3, 4])), np.outer([1, 2], [1j, 3, 4]))


@pytest.mark.parametrize("offset", [-9, -2, 0, 1, 4])
def test_diagonal_and_trace(offset):
    a = normal((2, 3, 4))
    for x in layouts(a):
        close(linalg.diagonal(x, offset=offset), np.linalg.diagonal(a, offset=offset), "float64", 0)
        close(linalg.trace(x, offset=offset), np.linalg.trace(a, offset=offset), "float64")
    check(linalg.trace(arr(np.full((3, 3), 100, np.int8))), 300, dtype=np.int64)


def test_matrix_power():
    a = positive_definite((2, 3, 3))
    for n in (-3, -1, 0, 1, 2, 5, 12):
        x = arr(a)
        got = linalg.matrix_power(x, n)
        x[...] = 0
        close(got, np.linalg.matrix_power(a, n), "float64", 200)
    assert int(linalg.matrix_power(arr([[1, 1], [1, 0]]), 90)[0, 1]) == 2880067194370816120


@pytest.mark.parametrize(
    "shapes", [((3, 3), (2, 4, 3, 2)), ((1, 1, 3, 3), (3, 2)), ((2, 1, 3, 3), (4, 3, 1))]
)
def test_solve_broadcasts_and_promotes(shapes):
    a, b = positive_definite(shapes[0], "float32"), normal(shapes[1], "complex128")
    close(linalg.solve(arr(a), arr(b)), np.linalg.solve(a, b), "complex128")
    close(linalg.solve_triangular(arr(a), arr(b)), np.linalg.solve(np.triu(a), b), "complex128")


@pytest.mark.parametrize("name", OF_SQUARES + OF_MATRICES)
def test_empty_operands(name):
    rectangles = [(2, 3, 0), (2, 0, 3)] if name in OF_MATRICES else []
    for shape in [(0, 0), (2, 0, 0), (0, 3, 3), *rectangles]:
        got, want = getattr(linalg, name)(xt.ones(shape)), getattr(np.linalg, name)(np.ones(shape))
        for each, wanted in zip(as_tuple(got), as_tuple(want), strict=True):
            check(each, wanted)


def test_other_empty_cases():
    check(linalg.solve(xt.ones((2, 0, 0)), xt.ones((0,))), np.ones((2, 0)))
    check(linalg.solve(xt.eye(2), xt.ones((0, 2, 3))), np.ones((0, 2, 3)))
    check(linalg.solve_triangular(xt.eye(2), xt.ones((2, 0))), np.ones((2, 0)))
    check(linalg.qr(xt.ones((2, 0)), mode="complete").Q, np.eye(2))
    check(linalg.matrix_rank(xt.ones((2, 0, 3))), [0, 0])


@pytest.mark.parametrize("name", [*OF_SQUARES, "pinv", "qr", "svd"])
def test_integers_and_broadcast_views_are_accepted(name):
    a, function = [[2, 1], [1, 3]], getattr(linalg, name)
    got, want = function(xt.broadcast_to(arr(a), (3, 2, 2))), function(arr([a] * 3, "float64"))
    for each, wanted in zip(as_tuple(got), as_tuple(want), strict=True):
        check(each, xt.to_numpy(wanted))


@pytest.mark.parametrize("name", OF_SQUARES + OF_MATRICES)
def test_a_bad_shape_is_named(name):
    for shape in [(3,), (2, 3)] if name in OF_SQUARES else [(3,)]:
        with pytest.raises(ValueError, match=rf"{name} needs .*\({shape[0]},"):
            getattr(linalg, name)(xt.ones(shape))


def test_bad_arguments():
    x = xt.eye(3)
    for kind, message, call in [
        (ValueError, "right side must have", lambda: linalg.solve(x, xt.ones((5, 3)))),
        (ValueError, "right side must have", lambda: linalg.lstsq(x, xt.ones(()))),
        (ValueError, "batch", lambda: linalg.solve(xt.ones((2, 3, 3)), xt.ones((4, 3, 1)))),
        (ValueError, "qr: mode", lambda: linalg.qr(x, mode="r")),
        (ValueError, "matrix_norm: ord", lambda: linalg.matrix_norm(x, ord=3)),
        (ValueError, "vector_norm: ord", lambda: linalg.vector_norm(x, ord="fro")),
        (ValueError, "size 3", lambda: linalg.cross(x, xt.ones((3, 1)))),
        (ValueError, "1-D", lambda: linalg.outer(x, x)),
        (TypeError, "exponent", lambda: linalg.matrix_power(x, 0.5)),
        (TypeError, "xt.asarray", lambda: linalg.inv([[1.0]])),
    ]:
        with pytest.raises(kind, match=message):
            call()


@pytest.mark.devices("cuda", "opencl")
@each_dtype
@pytest.mark.parametrize("shape", [(50, 4, 4), (140, 140)])
def test_only_the_listed_functions_move_data(device, monkeypatch, dtype, shape):
    x, transfers = arr(positive_definite(shape, dtype)), []
    runtime = device._backend.runtime
    for way in ("read", "write"):
        move = getattr(runtime, way)
        monkeypatch.setattr(runtime, way, lambda *a, move=move: (transfers.append(a[0]), move(*a)))
    status = device._backend.faults.buffer  # three numbers, which say whether to raise LinAlgError

    unary = [*OF_SQUARES, *OF_MATRICES, "matrix_rank", "vector_norm"]
    calls = {name: (getattr(linalg, name), x) for name in unary}
    calls |= {
        name: (getattr(linalg, name), x, x) for name in ("solve", "solve_triangular", "lstsq")
    }
    calls |= {name: (getattr(xt.fft, name), x.real) for name in ("fftn", "rfftn", "irfftn", "hfft")}
    calls["matrix_power"] = linalg.matrix_power, x, -2
    moved = set()
    for name, (function, *operands) in calls.items():
        transfers.clear()
        function(*operands)
        if any(array is not status for array in transfers):
            moved.add(name)
    listed = {"eig", "eigvals"}
    if not device._backend.runtime.limits.is_gpu:  # LAPACK runs on the same processor
        listed |= {"eigh", "eigvalsh", "svd", "svdvals", "pinv", "lstsq", "matrix_rank"}
    assert moved == listed
