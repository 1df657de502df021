"""LoRA, 8-bit weights, and products of a few rows."""

import tracemalloc

import numpy as np
import pytest
from half_support import distance, draw, single

import xtensor as xt
from xtensor import nn

f32, bf16 = xt.float32, xt.bfloat16
both_ways = pytest.mark.parametrize(
    "transform", [lambda f: f, xt.compile], ids=["eager", "compiled"]
)


@both_ways
def test_lora_learns_alone_and_merges(transform):
    base, x = nn.Dense(6, 6), draw(f32, 5, 6)
    before, layer = single(base.weight).copy(), nn.LoRA(base, 2, alpha=8)
    assert distance(layer(x), single(base(x))) == 0
    assert list(layer.parameters(trainable=True)) == ["a", "b"]
    opt = nn.optim.SGD(layer, lr=0.01)
    step = transform(lambda m, opt: opt.step(m, xt.grad(lambda m: (m(x) ** 2).sum())(m)))
    for _ in range(3):
        step(layer, opt)
    merged = layer.merged()
    assert distance(merged(x), single(layer(x))) < 1e-5
    assert distance(merged.weight, before + 4 * single(layer.a) @ single(layer.b)) < 1e-6
    assert distance(base.weight, before) == 0 < distance(merged.weight, before)


def test_lora_on_half_weights_learns_in_float32():
    layer, x = nn.LoRA(nn.Dense(6, 4, dtype=bf16), 2), draw(bf16, 5, 6)
    assert layer(x).dtype == layer.merged().weight.dtype == bf16
    assert xt.grad(lambda m: m(x).sum())(layer)["b"].dtype == f32


@both_ways
@pytest.mark.parametrize("rows", [1, 9])
def test_int8_weights_are_within_half_a_step(transform, rows):
    dense, x = nn.Dense(300, 500), draw(f32, rows, 300)
    dense.weight[:, 0] = 0
    layer = nn.Int8Dense(dense)
    weight = np.asarray(layer.weight) * np.float64(layer.scale)
    assert layer.weight.dtype == xt.int8
    assert (abs(weight - single(dense.weight)) <= single(layer.scale) * 0.5001).all()
    assert distance(transform(layer)(x), single(x) @ weight + single(dense.bias)) < 1e-5


@both_ways
@pytest.mark.parametrize(("given", "stored"), [(f32, bf16), (bf16, bf16), (f32, f32)])
def test_a_few_rows_times_a_large_matrix(transform, given, stored):
    x, w = draw(given, 3, 1, 301), draw(stored, 517, 301, seed=1)
    f = transform(lambda x, a, b: (x @ a.T, x @ b))
    for got in f(x, w, w.T.copy()):
        assert got.dtype == given
        assert distance(got, np.float64(single(x)) @ single(w).T) < 8 * xt.finfo(given).eps


def test_the_gradients_of_a_few_rows_times_narrow_weights():
    x, w, g = draw(f32, 2, 301), draw(bf16, 301, 517, seed=1), draw(f32, 2, 517, seed=2)
    by_x, by_w = xt.vjp(xt.matmul, x, w)[1](g)
    assert distance(by_x, single(g) @ single(w).T) < 1e-5
    assert by_w.dtype == bf16
    assert distance(by_w, single(x).T @ single(g)) < 2**-8


@pytest.mark.devices("cpu")
@both_ways
def test_narrow_weights_get_no_wide_copy(transform):
    x, w = draw(f32, 1, 2000), draw(bf16, 2000, 2000)
    f = transform(lambda x, w: x @ w)
    f(x, w[:, :])
    tracemalloc.start()
    f(x, w)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < w.nbytes / 4


def test_skip_init_draws_nothing():
    before = xt.random.state()["counter"].copy()
    model = nn.skip_init(lambda: nn.Sequential(nn.Dense(2, 3), nn.LayerNorm(3)))
    assert bool((xt.random.state()["counter"] == before).all())
    assert bool(xt.isnan(model[0].weight).all())
    assert bool((model[1].weight == 1).all() and xt.isfinite(nn.Dense(2, 3).weight).all())


def test_halves_of_a_half_weight_are_two_weights():
    model, whole = nn.Module(), nn.Parameter(xt.ones(8, dtype=bf16))
    model.even, model.odd = whole[0::2], whole[1::2]
    assert list(model.parameters()) == ["even", "odd"]
