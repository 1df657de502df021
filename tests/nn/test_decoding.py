"""Rotary embeddings, the KV cache, sampling and transformer blocks."""

import math

import numpy as np
import pytest
import torch
from half_support import distance, draw, halves, single
from support import check

import xtensor as xt
from xtensor import nn

f32 = xt.float32


def turned(x, rates, positions, interleaved):
    """By complex numbers."""
    n, x = len(rates), np.array(single(x), np.float64)
    first, second = np.s_[..., :n], np.s_[..., n : 2 * n]
    if interleaved:
        first, second = np.s_[..., 0 : 2 * n : 2], np.s_[..., 1 : 2 * n : 2]
    z = (x[first] + 1j * x[second]) * np.exp(1j * positions[..., None] * rates)
    x[first], x[second] = z.real, z.imag
    return x


@pytest.mark.parametrize(("features", "interleaved"), [(8, False), (4, True)])
def test_rotary_embedding_turns_pairs(features, interleaved):
    rope = nn.RotaryEmbedding(features, base=100.0, interleaved=interleaved)
    x, rates = draw(f32, 2, 3, 5, 8), 100.0 ** -(np.arange(0, features, 2) / features)
    starts = np.array([[3], [40]])
    for f, offset in [(rope, 7), (xt.compile(rope), xt.asarray(starts))]:
        positions = np.asarray(offset)[..., None] + np.arange(5)
        assert distance(f(x, offset), turned(x, rates, positions, interleaved)) < 1e-5
    back = xt.grad(lambda x: (rope(x) * x.copy()[::-1]).sum())(xt.ones_like(x))
    both = sum(turned(np.ones(x.shape), rates, s * np.arange(5), interleaved) for s in (1, -1))
    assert distance(back, both) < 1e-5


def test_a_half_model_keeps_the_angles_of_late_positions():
    rope, x = nn.RotaryEmbedding(8).astype(xt.bfloat16), draw(xt.bfloat16, 3, 8)
    got = rope(x, 5001)
    assert got.dtype == xt.bfloat16
    assert distance(got, turned(x, np.array(rope.frequencies), 5001 + np.arange(3), False)) < 2**-7


def test_a_cache_gives_what_the_whole_sequence_does():
    block = nn.TransformerDecoderLayer(16, 2, 24, dropout=0.0, norm_first=True)
    x, memory = draw(f32, 2, 7, 16), draw(f32, 2, 3, 16, seed=1)
    caches = {"cache": nn.KVCache(2, 2, 70, 8), "memory_cache": nn.KVCache(2, 2, 5, 8)}

    @xt.compile
    def step(x, caches):
        return block(x, memory[:, :0], is_causal=True, **caches)

    parts = [block(x[:, :3], memory, is_causal=True, **caches)]
    parts += [step(x[:, n : n + 1].copy(), caches) for n in range(3, 7)]
    assert distance(xt.concat(parts, axis=1), single(block(x, memory, is_causal=True))) < 1e-5
    assert int(caches["cache"].position) == 7


@pytest.mark.parametrize("dtype", [f32, xt.bfloat16])
@pytest.mark.parametrize("transform", [lambda f: f, xt.compile], ids=["eager", "compiled"])
def test_a_step_reads_only_the_filled_part_of_a_cache(dtype, transform):
    q, k, v = draw(dtype, 2, 4, 2, 8), draw(dtype, 2, 2, 200, 8, seed=1), draw(dtype, 2, 2, 200, 12)
    step = transform(
        lambda k, v, n: nn.scaled_dot_product_attention(q, k, v, is_causal=True, offset=n)
    )
    for n in (0, 62, 63, 130, 198):
        seen = [torch.tensor(single(x[:, :, : n + 2])).double() for x in (k, v)]
        want = torch.nn.functional.scaled_dot_product_attention(
            torch.tensor(single(q)).double(),
            *seen,
            torch.ones(2, n + 2).tril(n) > 0,
            enable_gqa=True,
        )
        spoiled = [x.copy() for x in (k, v)]
        for x in spoiled:
            x[:, :, n + 2 :] = math.nan
        assert distance(step(*spoiled, xt.asarray(n)), want.numpy()) < 4 * xt.finfo(dtype).eps


@pytest.mark.parametrize("transform", [lambda f: f, xt.compile], ids=["eager", "compiled"])
def test_a_full_cache_is_an_error_and_keeps_its_rows(transform):
    cache, rows = nn.KVCache(1, 1, 3, 2), xt.ones((1, 1, 2, 2), dtype=f32)
    append = transform(lambda cache, x: cache.append(x, -x))
    assert int(append(cache, rows)) == 0
    with pytest.raises(IndexError, match="KVCache is full"):
        int(append(cache, rows * 2))
    check(cache.keys[0, 0, :, 0], np.float32([1, 1, 0]))
    assert int(cache.position) == 2
    cache.position = 1
    assert cache.state()["position"].tolist() == 1
    cache.reset()
    assert int(append(cache, rows)) == 0


@pytest.mark.parametrize(
    ("options", "kept"),
    [({}, 5), ({"top_k": 2}, 2), ({"top_p": 0.7}, 3), ({"top_k": 3, "top_p": 0.7}, 2)],
)
def test_samples_follow_the_likeliest_classes(options, kept):
    chances = np.array([0.1, 0.4, 0.05, 0.25, 0.2])
    logits = xt.broadcast_to(xt.asarray(np.float32(np.log(chances) * 2)), (20_000, 5))
    draws = xt.compile(lambda x: nn.sample(x, temperature=2.0, **options))
    first, want = np.asarray(draws(logits)), chances * (chances >= np.sort(chances)[-kept])
    shares = np.bincount(first, minlength=5) / len(first)
    assert np.abs(shares - want / want.sum()).max() < 0.015
    assert not shares[want == 0].any()
    assert (first != np.asarray(draws(logits))).any()


@halves
def test_cold_samples_are_the_likeliest(half):
    logits = xt.asarray([[1.0, 60000.0, -math.inf], [3.0, 2.0, 1.0]], dtype=half)
    for temperature in (0, 1e-30):
        assert nn.sample(logits, temperature=temperature).tolist() == [1, 0]


@pytest.mark.devices("cpu")
def test_bad_input_names_its_cause():
    x = xt.ones((1, 2, 3, 4), dtype=f32)
    for call, error, words in [
        (lambda: nn.RotaryEmbedding(3), ValueError, "even"),
        (lambda: nn.RotaryEmbedding(6)(x), ValueError, "two features"),
        (lambda: nn.KVCache(1, 2, 8, 5).append(x, x), ValueError, r"\(1, 2, n, 5\)"),
        (lambda: nn.KVCache(1, 2, 2, 4).append(x, x), IndexError, "room for 2"),
        (lambda: nn.sample(x, top_p=0), ValueError, "top_p"),
        (lambda: nn.sample(x, top_k=0), ValueError, "top_k"),
        (lambda: nn.sample(x, temperature=-1), ValueError, "temperature"),
    ]:
        with pytest.raises(error, match=words):
            call()


@pytest.mark.devices("cpu")
@pytest.mark.parametrize(
    "options", [{}, {"is_causal": True}, {"is_causal": True, "need_weights": True}]
)
def test_a_forgotten_nan_does_no_harm(options):
    layer, cache, x = nn.MultiheadAttention(8, 2), nn.KVCache(1, 2, 9, 4), draw(f32, 1, 2, 8)
    layer(xt.full((1, 5, 8), math.nan, dtype=f32), cache=cache)
    cache.reset()
    assert distance(layer(x, cache=cache, **options)[0], single(layer(x, **options)[0])) < 1e-6
