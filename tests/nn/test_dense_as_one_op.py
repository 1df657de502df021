"""Under one tape on a GPU, `dense` is a single op. Nothing but the time may tell."""

import concurrent.futures

import numpy as np
import pytest
from support import arr, check

import xtensor as xt
from xtensor import nn

pytestmark = pytest.mark.devices("cuda", "opencl")


def spelled_out(x, w, b):
    dtype = (x[..., :1] @ w[:1]).dtype
    return x @ w + xt.astype(b, dtype)


def operands(shape=(3, 40, 24), units=16, dtype=xt.float32, seed=0):
    rng = np.random.default_rng(seed)
    sizes = shape, (shape[-1], units), (units,)
    return [xt.astype(arr(rng.normal(size=size), "float32"), dtype) for size in sizes]


def gradients(layer, *args, argnums=(0, 1, 2), head=xt.tanh):
    value, grads = xt.value_and_grad(lambda *a: xt.sum(head(layer(*a))), argnums)(*args)
    return value, *grads


def same(got, wanted):
    for a, b in zip(got, wanted, strict=True):
        assert a.dtype == b.dtype
        check(a, xt.to_numpy(b))


def test_it_is_one_op_each_way():
    with xt.profile() as profile:
        gradients(nn.dense, *operands())
    assert "dense gradient" in profile.table()
    assert "matmul" not in profile.table()


@pytest.mark.parametrize("argnums", [(0,), (1,), (2,), (0, 1, 2)])
@pytest.mark.parametrize("shape", [(24,), (1, 24), (3, 40, 24), (0, 24), (7, 1)])
@pytest.mark.parametrize("half", [None, xt.bfloat16])
def test_the_bits_are_those_of_its_ops(half, shape, argnums):
    with xt.autocast(half):
        for seed in range(3):  # on cuda, addresses that come again get a graph
            args = operands(shape, seed=seed)
            wanted = gradients(spelled_out, *args, argnums=argnums)
            same(gradients(nn.dense, *args, argnums=argnums), wanted)


def test_layouts():
    x, w, b = operands((40, 24))
    shifted = xt.concat([x.ravel()[:3], x.ravel()])[3:].reshape(x.shape)
    for given, head in ((shifted, xt.tanh), (x[::2], xt.tanh), (x, lambda y: y), (x, xt.flip)):

        def by(layer, given=given, head=head):
            spread = xt.stack([b, b], axis=1)
            return gradients(
                lambda w, b: layer(given, w, b[:, 1]), w, spread, argnums=(0, 1), head=head
            )

        same(by(nn.dense), by(spelled_out))


def test_an_input_that_is_overwritten_afterwards():
    def reusing(layer):
        def twice(x, w, b):
            state = x * 2
            y = layer(state, w, b)
            state[...] = y
            return layer(state, w, b)

        return twice

    args = operands((8, 16))
    wanted = gradients(reusing(spelled_out), *args)
    for way in (lambda f: f, xt.checkpoint):
        for got, want in zip(gradients(way(reusing(nn.dense)), *args), wanted, strict=True):
            check(got, xt.to_numpy(want), rtol=1e-5, atol=1e-6)


def test_a_pullback_can_be_differentiated_and_compiled():
    x, w, b = operands((8, 24))
    g = xt.ones((8, 16), dtype=xt.float32)
    found = []
    for layer in (nn.dense, spelled_out):
        _, pull = xt.vjp(layer, x, w, b)
        outer = xt.grad(lambda g, pull=pull: sum(xt.sum(each**2) for each in pull(g)))(g)
        found.append(
            [outer, *xt.compile(pull)(g), *xt.vmap(pull)(g[None]), *xt.jvp(pull, (g,), (g,))[1]]
        )
    for got, want in zip(*found, strict=True):
        check(got, xt.to_numpy(want), rtol=1e-4, atol=1e-4)


def test_threads_share_its_launches():
    def train(seed):
        args = operands(seed=seed)
        return args, [gradients(nn.dense, *args) for _ in range(20)]

    device = xt.empty(1).device
    with concurrent.futures.ThreadPoolExecutor(4) as threads:
        runs = list(threads.map(xt.default_device(device)(train), range(4)))
    for args, results in runs:
        wanted = gradients(spelled_out, *args)
        for each in results:
            same(each, wanted)
