"""Derivatives of linalg: against finite differences, and at the matrices where formulas break."""

import numpy as np
import pytest
from matrix_support import close, normal, positive_definite, real_and_complex, well_conditioned
from support import arr, check, numeric_grad

import xtensor as xt
from xtensor import linalg
from xtensor.autograd import check_grad

SQUARE, TALL, WIDE = (2, 3, 3), (2, 5, 3), (2, 3, 5)


def leading_svd(x):
    u, s, vh = linalg.svd(x)
    return u[..., :3], s, vh[..., :3, :]


def leading_qr(x):
    q, r = linalg.qr(x, mode="complete")
    return q[..., :3], r


# name: (function, the shapes of its arguments)
CASES = {
    "solve": (linalg.solve, SQUARE, (2, 3, 2)),
    "solve vector": (linalg.solve, SQUARE, (3,)),
    "solve one matrix": (linalg.solve, (3, 3), (2, 3, 2)),
    "solve upper": (lambda a, b: linalg.solve_triangular(a + 2, b), SQUARE, (2, 3, 2)),
    "solve unit lower": (
        lambda a, b: linalg.solve_triangular(a, b, lower=True, unit_diagonal=True),
        SQUARE,
        (3, 2),
    ),
    "lu_factor": (lambda a: linalg.lu_factor(a)[0], SQUARE),
    "lu_solve": (lambda a, b: linalg.lu_solve(linalg.lu_factor(a), b, trans=2), SQUARE, (2, 3, 2)),
    "cho_solve": (lambda a, b: linalg.cho_solve((a + 2, True), b), SQUARE, (2, 3, 2)),
    "expm": (lambda a: linalg.expm(2 * a), SQUARE),
    "cond": (lambda a: (linalg.cond(a), linalg.cond(a, "fro")), SQUARE),
    "inv": (linalg.inv, SQUARE),
    "det": (linalg.det, SQUARE),
    "det of numbers": (linalg.det, (2, 1, 1)),
    "slogdet": (linalg.slogdet, SQUARE),
    "cholesky": (lambda a: linalg.cholesky(a + 5 * xt.eye(3)), SQUARE),
    "cholesky upper": (lambda a: linalg.cholesky(a + 5 * xt.eye(3), upper=True), SQUARE),
    "qr tall": (linalg.qr, TALL),
    "qr wide": (linalg.qr, WIDE),
    "qr complete": (leading_qr, TALL),
    "eigh": (linalg.eigh, SQUARE),
    "eigvalsh": (linalg.eigvalsh, SQUARE),
    "eig": (linalg.eig, SQUARE),
    "eigvals": (linalg.eigvals, SQUARE),
    "svd": (linalg.svd, SQUARE),
    "svd tall": (lambda a: linalg.svd(a, full_matrices=False), TALL),
    "svd wide": (leading_svd, WIDE),
    "svdvals": (linalg.svdvals, TALL),
    "pinv tall": (linalg.pinv, TALL),
    "pinv wide": (linalg.pinv, WIDE),
    "pinv truncated": (lambda a: linalg.pinv(a, rtol=0.6), TALL),
    "lstsq": (lambda a, b: linalg.lstsq(a, b)[:2], TALL, (5, 2)),
    "matrix_power": (lambda a: linalg.matrix_power(a, -3), SQUARE),
    "cross": (linalg.cross, (2, 3), (3,)),
    "trace": (lambda a: linalg.trace(a, offset=1), WIDE),
    "vector norms": (
        lambda a: [linalg.vector_norm(a, axis=1, ord=p) for p in (1, 2, 3, 0.5, -1, xt.inf)],
        (2, 4),
    ),
    "matrix norms": (
        lambda a: [linalg.matrix_norm(a, ord=p) for p in ("fro", "nuc", 2, -2, 1, -xt.inf)],
        TALL,
    ),
}


def operand(shape, dtype, seed):
    return arr((well_conditioned if len(shape) > 1 else normal)(shape, dtype, seed))


@real_and_complex
@pytest.mark.parametrize("name", CASES)
def test_first_and_second_derivatives(name, dtype):
    function, *shapes = CASES[name]
    operands = [operand(shape, dtype, seed) for seed, shape in enumerate(shapes)]
    check_grad(function, *operands, order=2, step=1e-6)


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("name", ["det", "qr wide", "eigh", "svd tall", "pinv truncated", "eig"])
def test_third_derivatives(name):
    function, shape = CASES[name]
    check_grad(function, operand(shape, "complex128", 0), order=3, step=1e-6)


SINGULAR = [
    np.arange(1.0, 10).reshape(3, 3),
    np.ones((3, 3)),
    np.zeros((2, 2)),
    np.eye(5, k=1),
    np.diag([2.0, 0, 3]),
    normal((6, 5)) @ normal((5, 6), seed=1),
]


@pytest.mark.parametrize("a", SINGULAR)
def test_det_at_singular_matrices(a):
    check(xt.grad(linalg.det)(arr(a)), numeric_grad(np.linalg.det, a, 1.0), atol=1e-11)
    direction = normal(a.shape, seed=2)
    slope = numeric_grad(lambda x: (numeric_grad(np.linalg.det, x, 1.0) * direction).sum(), a, 1.0)
    got = xt.grad(lambda x: xt.sum(xt.grad(linalg.det)(x) * arr(direction)))(arr(a))
    check(got, slope, atol=1e-10)


def test_gradient_of_det_at_any_size_and_scale():
    a = well_conditioned((70, 70)) / 1.5
    close(xt.grad(linalg.det)(arr(a)), np.linalg.det(a) * np.linalg.inv(a).T, "float64", 500)
    a = normal((4, 4))
    for scales in ([1e100, 1e100, 1e-100, 1e-100], [1e-90] * 4, [1e90] * 4):
        others = [np.prod(np.delete(scales, i)) for i in range(4)]
        want = np.linalg.det(a) * np.linalg.inv(a).T * others
        check(xt.grad(linalg.det)(arr(a * scales)), want, rtol=1e-11)
        check(xt.grad(linalg.det)(arr((a * scales).T)), want.T, rtol=1e-11)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
@pytest.mark.parametrize(
    "function",
    [
        lambda x, scale: linalg.vector_norm(x) / scale,
        lambda x, scale: linalg.svd(x).U,
        lambda x, scale: linalg.eigh(x).eigenvectors,
        lambda x, scale: linalg.qr(x).Q,
        lambda x, scale: linalg.pinv(x) * scale,
        lambda x, scale: linalg.slogdet(x).logabsdet,
    ],
)
def test_gradients_do_not_depend_on_scale(function, scale):
    def gradient(scale):
        return xt.grad(lambda x: xt.sum(function(x * scale, scale)))(arr(well_conditioned((3, 3))))

    close(gradient(scale), xt.to_numpy(gradient(1.0)), "float64", 1000)


def test_values_alone_have_gradients_where_they_repeat():
    x = 2 * xt.eye(3)
    for values in (
        linalg.eigvalsh,
        linalg.svdvals,
        lambda x: linalg.eigh(x).eigenvalues,
        lambda x: linalg.svd(x).S,
        lambda x: linalg.eigvals(x).real,
    ):
        check(xt.grad(lambda x, f=values: xt.sum(f(x) ** 2))(x), 4 * np.eye(3), atol=1e-14)


def test_a_lone_vector_has_a_gradient_though_other_values_repeat():
    a = np.diag([1.0, 1, 3])
    want = numeric_grad(lambda x: np.linalg.eigh(x).eigenvectors[:, 2].sum() ** 2, a)
    got = xt.grad(lambda x: xt.sum(linalg.eigh(x).eigenvectors[:, 2]) ** 2)(arr(a))
    check(got, want, atol=1e-8)


def test_pinv_is_smooth_where_the_svd_is_not():
    check_grad(linalg.pinv, xt.eye(4, 3), order=2)
    low_rank = arr(normal((5, 2)) @ normal((2, 4), seed=1))
    check_grad(lambda x: linalg.pinv(x, rtol=1e-3), low_rank, order=2)
    check_grad(lambda x: linalg.pinv(x, rtol=1e-3), arr(np.diag([1.0, 1, 0, 0])), order=2)


@pytest.mark.devices("cpu")
@real_and_complex
def test_third_derivatives_of_pinv_where_values_repeat(dtype):
    low_rank = normal((3, 1), dtype) @ normal((1, 4), dtype, seed=1)
    for a in (np.eye(3, 2, dtype=dtype), low_rank):
        check_grad(lambda x: linalg.pinv(x, rtol=1e-3), arr(a), order=3, step=1e-6)


# The last column is the small difference of the others.
CANCELLING = normal((5, 2)) @ np.array([[1, 1, 0], [0, 1e-4, 1]])


@pytest.mark.parametrize(
    ("function", "a", "message"),
    [
        (lambda x: linalg.svd(x).U, normal((4, 2)), "full_matrices=False"),
        (lambda x: linalg.svd(x).Vh, normal((2, 4)), "full_matrices=False"),
        (lambda x: linalg.qr(x, mode="complete").Q, normal((4, 2)), "mode='reduced'"),
        (lambda x: linalg.qr(x).Q, np.ones((3, 2)), "dependent"),
        (lambda x: linalg.eigh(x).eigenvectors, np.eye(3), "repeated"),
        (lambda x: linalg.qr(x).Q, CANCELLING, "dependent"),
        (lambda x: linalg.qr(x).R * x[0, 1], np.diag([1.0, 0]), "dependent"),
        (lambda x: linalg.svd(x).U, np.eye(3), "repeated"),
        (lambda x: linalg.svd(x, full_matrices=False).U, np.eye(3, 2) * [1, 0], "zero singular"),
        (lambda x: linalg.eigvals(x).real, np.triu(np.ones((2, 2))), "defective"),
    ],
)
def test_a_gradient_that_does_not_exist_is_an_error(function, a, message):
    with pytest.raises(xt.GradientError, match=message):
        xt.to_numpy(xt.grad(lambda x: xt.sum(function(x)))(arr(a)))


def test_jvp_is_nan_just_where_there_is_no_derivative():
    _, tangent = xt.jvp(lambda x: linalg.svd(x).U, (arr(normal((4, 2))),), (xt.ones((4, 2)),))
    check(xt.isnan(tangent), [[False, False, True, True]] * 4)


def test_a_singular_matrix_that_is_not_used_does_no_harm():
    a = np.stack([positive_definite((3, 3)), np.zeros((3, 3))])
    got = xt.grad(lambda x: linalg.slogdet(x).logabsdet[0])(arr(a))
    check(got, [np.linalg.inv(a[0]), a[1]], atol=1e-14)


def test_the_slope_of_a_norm_of_a_small_order_at_a_tiny_element():
    slopes = xt.grad(lambda x: linalg.vector_norm(x, ord=0.5))(arr([1e-30, 1e20], "float32"))
    check(slopes, [1e25, 1], rtol=1e-5)


def test_norms_at_zeros():
    for order in (1, 2, 3, 0.5):
        norm = xt.grad(lambda x, order=order: linalg.vector_norm(x, ord=order))
        check(norm(xt.zeros(2)), [0, 0])
        check(norm(arr([0.0, -2])), [0, -1], atol=1e-15)
    check(xt.hessian(linalg.vector_norm)(arr([0.0, 2])), [[0.5, 0], [0, 0]])


@pytest.mark.parametrize(
    "name", ["det", "slogdet", "inv", "cholesky", "qr", "eigh", "eig", "svd", "pinv"]
)
def test_empty_matrices(name):
    def total(x):
        result = getattr(linalg, name)(x)
        return sum(
            xt.sum(each.real) for each in (result if isinstance(result, tuple) else [result])
        )

    for shape in [(0, 0), (0, 2, 2)]:
        assert xt.grad(total)(xt.ones(shape)).shape == shape
