"""`xt.checkpoint` changes no result, and keeps no value from inside for the backward pass."""

import concurrent.futures
import gc
import tracemalloc
import weakref

import numpy as np
import pytest
from support import arr, check

import xtensor as xt
from xtensor import nn
from xtensor.testing import assert_close

MODES = {
    "eager": xt.grad,
    "compile of grad": lambda f: xt.compile(xt.grad(f)),
    "grad of compile": lambda f: xt.grad(xt.compile(f)),
}


def sample(*shape):
    return arr(np.random.default_rng(0).normal(size=shape))


def plain(f):
    return f


@pytest.mark.parametrize("mode", MODES)
def test_draws_repeat_and_writes_happen_once(mode):
    def run(wrap):
        xt.random.seed(3)
        generator, total, calls = xt.random.Generator(1), xt.zeros(5), []

        def inner(x):
            calls.append(1)
            y = xt.sin(x * total) + x * generator.normal((5,))
            total[...] += xt.stop_gradient(y)
            return y * total

        def outer(x):
            return xt.tanh(wrap(inner)(x * xt.random.normal((5,)))) * x

        gradient = MODES[mode](lambda x: xt.sum(wrap(outer)(wrap(outer)(x)) ** 2))
        return gradient(sample(5)), gradient(sample(5)), total, xt.random.normal(()), len(calls)

    for got, want in zip(run(xt.checkpoint), run(plain), strict=True):
        assert_close(got, want)


@pytest.mark.parametrize("mode", MODES)
def test_closures_and_writes_in_place(mode):
    def loss(wrap, x):
        u, speed = x * 1, xt.cos(x[1:])

        @wrap
        def advance(v, *, steps):
            v = v.copy()
            for _ in range(steps):
                v[1:] *= xt.tanh(v[:-1] * speed) + u[0]
            u[:2] *= v[-2:]
            return {"v": v, "part": v[::2]}

        first = advance(u, steps=2)
        first["part"] *= 2
        speed *= 3
        return xt.sum(advance(first["v"], steps=3)["v"] * u)

    x = sample(5)
    assert_close(MODES[mode](lambda x: loss(xt.checkpoint, x))(x), xt.grad(loss, 1)(plain, x))
    assert_close(xt.hessian(loss, 1)(xt.checkpoint, x), xt.hessian(loss, 1)(plain, x))


@pytest.mark.parametrize("layer", [nn.gelu, nn.softmax, nn.layer_norm, xt.std])
@pytest.mark.parametrize(
    "view",
    [
        lambda x: x[::2, ::3],
        lambda x: x.T,
        lambda x: x[1:],
        lambda x: xt.broadcast_to(x[0], (4, 30)),
    ],
    ids=["strided", "transposed", "shifted", "broadcast"],
)
def test_a_view_that_is_overwritten_before_the_backward_pass(layer, view):
    def loss(x, wrap):
        x = x * 2
        y = wrap(lambda x: xt.sin(3 * layer(x)))(view(x))
        x[...] = 0
        return xt.sum(y)

    x = arr(np.random.default_rng(0).normal(size=(40, 30)), "float32")
    wanted = xt.to_numpy(xt.grad(loss)(x, lambda f: f))
    check(xt.grad(loss)(x, xt.checkpoint), wanted, rtol=1e-4, atol=1e-4)


def test_branches_and_masks_need_no_trace():
    def f(x):
        y = xt.exp(x)
        return xt.sum(xt.sin(y[y > 1])) if xt.max(y) > 1 else xt.sum(y)

    for x in (sample(6), -abs(sample(6))):
        assert_close(xt.grad(xt.checkpoint(f))(x), xt.grad(f)(x))
    with pytest.raises(xt.GradientError):
        xt.grad(xt.checkpoint(lambda x: x * float(2 * x)))(1.0)


def test_a_numpy_array_may_change_before_the_backward_pass():
    data = np.array([1.0, 2.0])
    shared = xt.asarray(data)
    _, pullback = xt.vjp(xt.checkpoint(lambda x: xt.exp(x * shared) * 1), xt.zeros(2))
    data[:] = 7
    assert_close(pullback(xt.ones(2))[0], [1, 2])


@xt.custom_vjp
def cube(x):
    return x**3


cube.defvjp(lambda x: (cube(x), x), lambda x, g: (3 * g * x * x,))


@pytest.mark.parametrize(
    "op", [xt.sin, cube, xt.compile(xt.sin)], ids=["plain", "rule", "compiled"]
)
def test_the_values_inside_are_freed(op):
    inside = []

    def block(x):
        y = xt.cos(x) * 2
        inside.append(weakref.ref(y._storage))
        return op(y) + 1

    x = sample(4)
    for wrap, is_kept in ((plain, True), (xt.checkpoint, False)):
        _, pullback = xt.vjp(wrap(block), x)
        for _ in range(2):
            gc.collect()
            assert (inside[-1]() is not None) == is_kept
            got = pullback(xt.ones(4))[0]
        assert_close(got, xt.grad(lambda x: xt.sum(block(x)))(x))


@pytest.mark.parametrize("mode", MODES)
def test_the_compiler_keeps_the_second_pass(mode, whole_products):
    w, x = sample(8, 8), sample(8, 8)

    def products(wrap):
        block = wrap(lambda x: xt.tanh(xt.tanh(x @ w) @ w) @ w)
        gradient = MODES[mode](lambda x: xt.sum(block(block(x)) ** 2))
        gradient(x)
        with xt.profile() as profile:
            gradient(x)
        return sum("matmul" in event.name for event in profile.events)

    assert (products(plain), products(xt.checkpoint)) == (12, 16)


def test_it_is_the_function_without_a_gradient():
    f, x = xt.checkpoint(xt.sin), sample(3)
    assert_close(f(x), xt.sin(x))
    assert_close(xt.jvp(f, (x,), (x,))[1], x * xt.cos(x))
    with pytest.raises(TypeError, match="function or a Module"):
        xt.checkpoint(x)


def test_writes_by_other_threads_count():
    def f(w):
        out = xt.zeros(2)
        with concurrent.futures.ThreadPoolExecutor(1) as pool:
            list(pool.map(lambda n: out.__setitem__(n, w * (n + 1)), range(2)))
        return xt.sum(out**2)

    assert float(xt.grad(xt.checkpoint(f))(1.0)) == 10


@pytest.mark.devices("cpu")
def test_a_residual_in_numpys_memory():
    w = xt.asarray(np.full(20000, 2.0))
    f = xt.custom_vjp(lambda x: x * 1)
    f.defvjp(lambda x: (x * 1, w), lambda w, g: (g * w,))
    slopes = xt.grad(xt.checkpoint(lambda x: xt.sum(xt.sin(f(x) * w))))(xt.ones(20000))
    assert_close(slopes[0], 4 * np.cos(2))


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("wrap", [plain, xt.checkpoint])
def test_numpys_memory_is_copied_once_for_each_change(wrap):
    data = np.full((200, 200), 1 / 200)

    def f(x):
        for step in range(40):
            data[...] *= 2 if step == 20 else 1
            x = xt.asarray(data) @ x
        return xt.sum(x)

    tracemalloc.start()
    slopes = xt.grad(wrap(f))(xt.ones(200))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    check(slopes, np.full(200, 2.0**20), rtol=1e-9)
    assert peak < 6 * data.nbytes
