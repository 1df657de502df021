"""The vectors of repeated values have no gradient; whatever doesn't read them keeps its own."""

import numpy as np
import pytest
from matrix_support import normal, real_and_complex
from support import arr, check, numeric_grad

import xtensor as xt
from xtensor import linalg
from xtensor.autograd import check_grad

modes = pytest.mark.parametrize("mode", [lambda f: f, xt.compile], ids=["eager", "compiled"])


def covariance(seed=0, dtype="float64"):
    """Of rank 2 and size 5."""
    rows = normal((2, 5), dtype, seed)
    return rows.conj().T @ rows


def low_rank(shape, rank, dtype="float64", seed=0):
    return normal((shape[0], rank), dtype, seed) @ normal((rank, shape[1]), dtype, seed + 100)


def gradient(f):
    def weighted(x):
        y = f(x)
        return xt.sum((y * xt.cos(xt.arange(y.size)).reshape(y.shape)).real)

    return xt.grad(weighted)


def refuses(f, a, message="repeated"):
    with pytest.raises(xt.GradientError, match=message):
        xt.to_numpy(f(arr(a)))


def by_eigh(x, f):
    values, vectors = linalg.eigh(x)
    return vectors * f(values)[..., None, :] @ vectors.conj().mT


def by_svd(x, f):
    u, s, vh = linalg.svd(x, full_matrices=False)
    return u * f(s) @ vh


def by_eig(x, f):
    values, vectors = linalg.eig(x)
    return vectors * f(values) @ linalg.inv(vectors)


@modes
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_zeros_that_differ_by_rounding_are_repeated(dtype, mode):
    of_eigh, of_svd, of_eig = (
        mode(gradient(lambda x, by=by: by(x, xt.exp))) for by in (by_eigh, by_svd, by_eig)
    )
    for seed in range(10):
        refuses(of_eigh, covariance(seed, dtype) * 10.0 ** (seed - 9))
        refuses(of_svd, low_rank((4, 4), 2, dtype, seed) / 9, "repeated|zero singular")
        refuses(of_eig, low_rank((4, 4), 2, dtype, seed) / 9, "repeated|defective")


def test_large_values_that_differ_by_rounding_are_repeated():
    for seed in range(50):
        q = np.linalg.qr(normal((8, 8), seed=seed)).Q
        a = q * np.r_[np.linspace(-0.9, 0.9, 6), 1, 1] @ q.T
        refuses(gradient(lambda x: linalg.eigh(x).eigenvectors[:, -1]), a)


@modes
@pytest.mark.parametrize("by", [by_eigh, by_svd, by_eig])
def test_vectors_are_read_even_where_their_gradients_are_zero(by, mode):
    def corner(t):
        return by(xt.eye(2) + t * arr([[0.0, 1], [1, 0]]), xt.log)[0, 1].real

    refuses(mode(xt.grad(corner)), 0.0)
    _, tangent = mode(lambda t: xt.jvp(corner, (t,), (xt.ones(()),)))(arr(0.0))
    assert xt.isnan(tangent)


def through_writes(w, v):
    out = xt.zeros((7, 5), dtype=v.dtype)
    out[1:6] = v
    out[:, :3] = 0
    return out


def with_fixed_signs(w, v):
    largest = xt.take_along_axis(v, xt.argmax(abs(v), axis=0, keepdims=True), axis=0)
    return (v * xt.sign(largest).conj())[:, 3:]


LEADING = {
    "a slice": lambda w, v: v[:, -2:],
    "flipped": lambda w, v: xt.flip(v, axis=1).mT[:2],
    "picked": lambda w, v: v[:, xt.argsort(-w)[:2]],
    "sorted, then sliced": lambda w, v: v[:, xt.argsort(-w)][:, :2],
    "scores, then sliced": lambda w, v: (arr(normal((40, 5))) @ v)[:, 3:],
    "loadings, then sliced": lambda w, v: (v * w)[:, 3:],
    "beside all values": lambda w, v: v[:, 3:] * (w[3:] / w.sum()),
    "chosen by value": lambda w, v: xt.where(w > 1e-3, v, 0),
    "normalised": lambda w, v: (v / linalg.vector_norm(v, axis=0))[:, 3:],
    "joined": lambda w, v: xt.concat([v.copy(), v.real.astype(v.dtype)]).sum(0)[3:],
    "written": through_writes,
    "with fixed signs": with_fixed_signs,
}


@real_and_complex
@pytest.mark.parametrize("name", LEADING)
def test_leading_vectors_keep_their_gradient(name, dtype):
    def f(x):
        return abs(LEADING[name](*linalg.eigh(x))) ** 2

    x = arr(covariance(dtype=dtype))
    check_grad(f, x)  # which checks jvp too
    check(xt.compile(gradient(f))(x), xt.to_numpy(gradient(f)(x)), atol=1e-12)


@real_and_complex
@pytest.mark.parametrize("name", LEADING)
def test_one_more_vector_is_noticed(name, dtype):
    def f(x):
        w, v = linalg.eigh(x)
        zero = (x - xt.stop_gradient(x))[0, 0]
        return LEADING[name](w, v * zero + xt.roll(v, 4, axis=1) * zero)

    refuses(gradient(f), covariance(dtype=dtype))


def test_a_constant_zero_hides_a_vector():
    masked, chosen = (
        gradient(lambda x, f=f: f(linalg.eigh(x).eigenvectors) ** 2)(arr(covariance()))
        for f in (lambda v: v * arr([0.0, 0, 0, 1, 1]), lambda v: xt.where(xt.arange(5) > 2, v, 0))
    )
    check(masked, xt.to_numpy(chosen), atol=1e-14)


def test_the_imaginary_part_alone_is_a_read():
    def f(x):
        v = linalg.eigh(x).eigenvectors
        return (v * 1j).imag * (x[0, 0] - 1)

    refuses(gradient(f), np.eye(2))


def test_each_matrix_of_a_stack_is_judged_alone():
    sound = covariance() + np.diag(np.arange(5.0))
    a = np.stack([sound * 1e-30, covariance(), sound * 1e30])
    vectors = gradient(lambda x: linalg.eigh(x).eigenvectors[::2] ** 2)(arr(a))
    alone = gradient(lambda x: linalg.eigh(x).eigenvectors ** 2)(arr(a[::2]))
    check(vectors[::2], xt.to_numpy(alone), rtol=1e-9)
    check(vectors[1], np.zeros((5, 5)))
    refuses(gradient(lambda x: linalg.eigh(x).eigenvectors[:2]), a)


def test_a_pullback_is_refused_only_for_the_vectors_that_it_is_given():
    _, pullback = xt.vjp(lambda x: linalg.eigh(x).eigenvectors, arr(covariance()))
    assert xt.all(xt.isfinite(pullback(arr(np.ones((5, 5)) * [0, 0, 0, 1, 1]))[0]))
    refuses(lambda g: pullback(g)[0], np.ones((5, 5)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_small_values_that_are_apart_keep_their_gradient(dtype):
    small = 100 * float(np.finfo(dtype).eps)
    x = arr(np.diag([small, 2 * small, 1]), dtype)
    for by in (by_eigh, by_svd, by_eig):
        got = xt.grad(lambda x, by=by: by(x, xt.sqrt)[1, 0].real)(x)
        check(got[1, 0] + got[0, 1], 1 / (small**0.5 + (2 * small) ** 0.5), rtol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_a_singular_value_that_is_zero_but_for_rounding(seed):
    def reduced(x):
        return linalg.svd(x, full_matrices=False)

    a = low_rank((6, 3), 2, seed=seed)
    refuses(gradient(lambda x: reduced(x).U), a, "zero singular")
    refuses(gradient(lambda x: reduced(x).Vh), a.T, "zero singular")
    refuses(gradient(lambda x: reduced(x).Vh), low_rank((3, 3), 2, "complex128"), "zero singular")
    check_grad(lambda x: reduced(x).U[:, :2] ** 2, arr(a))
    check_grad(lambda x: reduced(x).Vh ** 2, arr(a))  # the null vector of a least-squares fit
    assert xt.all(xt.isfinite(xt.jvp(lambda x: reduced(x).Vh, (arr(a),), (xt.ones((6, 3)),))[1]))


@real_and_complex
def test_a_truncated_svd_keeps_its_gradient(dtype):
    def truncated(x):
        u, s, vh = linalg.svd(x)
        return (u[:, :5] * s)[:, :2] @ vh[:2]

    check_grad(truncated, arr(low_rank((7, 5), 2, dtype)))


@pytest.mark.parametrize("size", [2, 3, 4])
def test_a_defective_value_that_rounding_has_split(size):
    jordan = np.pad(np.eye(size) + np.eye(size, k=1), (0, 1))
    jordan[-1, -1] = 3
    for seed in range(10):
        basis = normal(jordan.shape, seed=seed)
        a = basis @ jordan @ np.linalg.inv(basis)
        refuses(gradient(linalg.eigvals), a, "defective")


def test_repeated_eigenvalues_with_all_their_vectors_keep_their_gradient():
    for seed in range(10):
        a = low_rank((5, 5), 2, seed=seed)
        check(xt.grad(lambda x: xt.sum(linalg.eigvals(x) ** 2).real)(arr(a)), 2 * a.T, atol=1e-9)


@pytest.mark.parametrize(
    ("values", "is_hermitian"),
    [
        (linalg.eigvalsh, True),
        (lambda x: linalg.eigh(x).eigenvalues, True),
        (lambda x: xt.flip(linalg.svdvals(x)), False),
        (lambda x: xt.flip(linalg.svd(x).S), False),
    ],
)
def test_second_derivatives_of_values(values, is_hermitian):
    a, direction = covariance(), normal((5, 5), seed=3)
    direction = direction + direction.T

    def reference(x):
        if is_hermitian:
            vector = np.linalg.eigh(x).eigenvectors[:, -1]
            return vector @ direction @ vector
        u, _, vh = np.linalg.svd(x)
        return u[:, 0] @ direction @ vh[0]

    want = numeric_grad(reference, a)
    for largest in (lambda x: values(x)[-1], lambda x: values(x).max()):
        slope = xt.grad(largest)
        second = xt.grad(lambda x, f=slope: xt.sum(f(x) * arr(direction)))
        check(second(arr(a)), want, atol=1e-6)
        check(xt.compile(second)(arr(a)), want, atol=1e-6)
        check(xt.jvp(slope, (arr(a),), (arr(direction),))[1], want, atol=1e-6)
    refuses(xt.hessian(lambda x: xt.sum((values(x) - 1) ** 2)), np.eye(2))


def test_second_derivatives_of_vectors_read_all_of_them():
    leading = xt.hessian(lambda x: linalg.eigh(x).eigenvectors[0, -1] ** 2)
    refuses(leading, covariance(), "second derivative")


def test_a_recorded_program_is_judged_alike():
    def leading(x):
        return linalg.eigh(x).eigenvectors[:, 3:] ** 2

    x = arr(covariance())
    check(gradient(xt.trace(leading, x))(x), xt.to_numpy(gradient(leading)(x)), atol=1e-14)
    refuses(gradient(xt.trace(lambda x: by_eigh(x, xt.exp), x)), covariance())
