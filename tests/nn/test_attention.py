"""Attention by blocks, by our tiles and by cuDNN, against its formula in float64."""

import tracemalloc

import numpy as np
import pytest
import torch
from half_support import distance, draw, halves, single
from support import check

import xtensor as xt
from xtensor import nn
from xtensor._core.attention import Operands
from xtensor.nn import _attention_blocks

attend = nn.scaled_dot_product_attention
f32 = xt.float32


@pytest.fixture(params=["blocks", "tiles"])
def way(request, device, monkeypatch):
    """Blocks so small that every case has several, or the kernels of a GPU."""
    if request.param == "tiles":
        request.getfixturevalue("gpu_shapes")
        if not device._backend.attends(Operands(*operands()), is_backward=True):
            pytest.skip("the device has no kernels for attention")
        return
    monkeypatch.setattr(type(device._backend), "attends", lambda *_, **__: False)
    for name, size in {"_CPU_WEIGHTS": 4000, "_GPU_WEIGHTS": 4000, "_FEWEST_ROWS": 24}.items():
        monkeypatch.setattr(_attention_blocks, name, size)


def formula(q, k, v, mask=None, is_causal=False, offset=0, scale=None, factors=1.0):
    if k.ndim > 2 and q.ndim > 2 and q.shape[-3] > k.shape[-3]:
        k, v = (x.repeat_interleave(q.shape[-3] // x.shape[-3], -3) for x in (k, v))
    scores = q @ k.mT * (scale or q.shape[-1] ** -0.5)
    if mask is not None:
        scores = scores.where(mask, -np.inf) if mask.dtype is torch.bool else scores + mask
    if is_causal:
        scores = scores.where(torch.ones(scores.shape[-2:]).tril(int(offset)) > 0, -np.inf)
    sees = (scores > -np.inf).any(-1, keepdim=True)
    return (scores.where(sees, 0).softmax(-1) * sees * factors) @ v


def tensor(x):
    found = torch.tensor(single(x))
    return found.double().requires_grad_() if found.is_floating_point() else found


def compare(q, k, v, *, transform=lambda f: f, limit=2e-6, mask=None, learns=False, **options):
    arrays = [q, k, v, *[mask] * learns]
    tensors = list(map(tensor, arrays))
    their_mask = tensors[3] if learns else None if mask is None else tensor(mask)
    want = formula(*tensors[:3], their_mask, **options)
    g = draw(q.dtype, *want.shape, seed=9)
    wanted = [want, *torch.autograd.grad(want, tensors, tensor(g))]

    def both(g, *arrays):
        f = lambda q, k, v, mask=mask: attend(q, k, v, mask=mask, **options)  # noqa: E731
        result, pullback = xt.vjp(f, *arrays)
        return [result, *pullback(g)]

    found = transform(both)(g, *arrays)
    for got, want, like in zip(found, wanted, [q, *arrays], strict=True):
        assert got.dtype is like.dtype and distance(got, want.detach().numpy()) < limit
    return found


def operands(dtype=f32, batch=2, heads=4, key_heads=4, rows=70, keys=70, width=24, values=None):
    return (
        draw(dtype, batch, heads, rows, width),
        draw(dtype, batch, key_heads, keys, width, seed=1),
        draw(dtype, batch, key_heads, keys, values or width, seed=2),
    )


CASES = {
    "plain": ({}, {}),
    "causal": ({"rows": 150, "keys": 150, "width": 64}, {"is_causal": True}),
    "odd sizes": ({"rows": 33, "keys": 97, "width": 7, "values": 13}, {"scale": 0.9}),
    "wide heads": ({"batch": 1, "heads": 2, "key_heads": 1, "width": 80, "values": 132}, {}),
    "shared heads": ({"heads": 6, "key_heads": 2}, {"is_causal": True}),
    "more keys": ({"keys": 200}, {"is_causal": True}),
    "more queries": ({"rows": 130, "keys": 20}, {"is_causal": True}),
    "offset": ({"keys": 170}, {"is_causal": True, "offset": 100}),
    "negative offset": ({}, {"is_causal": True, "offset": -40}),
    "one query": ({"rows": 1, "key_heads": 2}, {"is_causal": True, "offset": 50}),
}


@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients(name, way):
    sizes, options = CASES[name]
    compare(*operands(**sizes), **options)


@halves
def test_halves(half, way):
    limit = xt.finfo(half).eps
    compare(*operands(half, key_heads=2), is_causal=True, limit=limit, transform=xt.compile)


def test_one_query_among_many_keys(way):
    q, k, v = operands(batch=1, rows=1, keys=700, width=8, values=140)
    order = xt.arange(700)
    # The peak comes late, and far above the rest; the first hundreds of keys are hidden.
    for mask in (order >= 300, xt.where(order >= 300, order.astype(f32) / 4 - 174, -np.inf)):
        compare(q, k, v, mask=mask)


def test_scores_may_exceed_a_half_before_they_are_scaled(way):
    q, k, v = operands(xt.float16)
    compare(q * 200, k * 200, v, scale=1e-5, limit=2e-3)


def test_an_offset_that_is_an_array_needs_no_new_trace(way):
    q, k, v = operands(rows=20, keys=100)

    @xt.compile
    def f(offset):
        return attend(q, k, v, is_causal=True, offset=offset)

    for offset in (0, 37, -5, 2**40):
        want = formula(*map(tensor, (q, k, v)), is_causal=True, offset=min(offset, 100))
        assert distance(f(xt.asarray(offset)), want.detach().numpy()) < 2e-6
    assert f._count == 1
    compare(q, k, v, is_causal=True, offset=xt.asarray(33, dtype=xt.int32))


@pytest.mark.parametrize("shape", [(150,), (40, 150), (2, 1, 1, 150), (2, 4, 40, 150), (4, 40, 1)])
def test_masks(shape, way):
    q, k, v = operands(rows=40, keys=150, width=8)
    is_seen = draw(f32, *shape) > -0.5
    is_seen[..., :70] = shape[-1] == 1 and is_seen[..., :70]  # whole tiles of keys come first
    if len(shape) > 1:
        is_seen[1] = False  # some queries see nothing
    compare(q, k, v, mask=is_seen)
    terms = xt.where(is_seen, draw(f32, *shape, seed=3), -np.inf)
    compare(q, k, v, mask=terms, is_causal=True, offset=90)
    if shape[-1] > 1:
        compare(q, k, v, mask=terms, learns=True)


def test_a_huge_mask_on_all_keys_leaves_equal_weights(way):
    q, k, v = operands(width=8)
    mask = xt.full((70, 70), xt.finfo(f32).min, dtype=f32)
    by_value = xt.grad(lambda v: attend(q, k, v, mask=mask).sum())(v)
    check(by_value, np.ones(v.shape), rtol=1e-5)


def test_dropout_takes_the_draws_of_the_function(way):
    q, k, v = operands(key_heads=2, width=8)
    factors = nn.dropout(xt.ones((2, 4, 70, 70), dtype=f32), 0.3, generator=xt.random.Generator(4))
    tensors, generator = list(map(tensor, (q, k, v))), xt.random.Generator(4)
    want = formula(*tensors, is_causal=True, factors=tensor(factors))

    def loss(*arrays):
        return (attend(*arrays, is_causal=True, dropout_p=0.3, generator=generator) ** 2).sum()

    wanted = torch.autograd.grad((want**2).sum(), tensors)
    for f in (xt.grad(loss, (0, 1, 2)), xt.compile(xt.grad(xt.checkpoint(loss), (0, 1, 2)))):
        generator.seed(4)
        for got, want in zip(f(q, k, v), wanted, strict=True):
            assert distance(got, want.numpy()) < 2e-6
        assert generator.counter == 2 * 4 * 70 * 70
    rows = xt.vmap(lambda _: attend(q, k, v, dropout_p=0.5))(xt.ones(2))
    assert distance(rows[0], rows[1]) > 0.5
    check(attend(q, k, v, dropout_p=1.0), np.zeros(q.shape))


def test_layouts_and_leading_axes(way):
    packed = draw(f32, 2, 40, 3, 4, 8)
    q, k, v = xt.unstack(xt.permute_dims(packed, (2, 0, 3, 1, 4)))
    compare(q, k, v, is_causal=True)
    result = attend(q, k, v)
    assert xt.permute_dims(result, (0, 2, 1, 3)).reshape((2, 40, 32), copy=False).shape[2] == 32
    compare(q[0, 0], k[0, 0, ::-1], v[0, 0].mT.copy().mT)
    compare(q[:, None, :1], k[None], v[0])


def test_the_gradient_repeats_bit_for_bit(way):
    args = operands(rows=200, keys=200, key_heads=1, width=8)
    f = xt.grad(lambda *a: (attend(*a, is_causal=True) ** 2).sum(), (0, 1, 2))
    for first, second in zip(f(*args), f(*args), strict=True):
        check(first, xt.to_numpy(second))


def test_with_the_other_transforms(way):
    q, k, v = operands(key_heads=2, rows=40, keys=40, width=8)
    bias = draw(f32, 40, 40)

    def plain(q, k, v, bias):
        k, v = (xt.repeat(x, 2, axis=1) for x in (k, v))
        scores = xt.where(xt.tril(bias * 0 + 1) > 0, q @ k.mT / 8**0.5 + bias, -np.inf)
        return nn.softmax(scores) @ v

    def fused(q, k, v, bias):
        return attend(q, k, v, mask=bias, is_causal=True)

    def results(f):
        loss = lambda q, k=k, bias=bias: xt.sin(f(q, k, v, bias)).sum()  # noqa: E731
        stack = xt.stack([q, -q, q * 2])
        yield xt.grad(xt.compile(loss))(q)
        yield xt.jvp(f, (q, k, v, bias), (q, v, k, bias))[1]
        yield xt.jvp(xt.grad(loss), (q,), (q,))[1]
        yield xt.grad(lambda k: (xt.grad(loss)(q, k) ** 2).sum())(k)
        yield xt.vmap(xt.grad(loss))(stack)
        yield xt.vmap(xt.grad(loss, 2), (0, None, None))(stack, k, bias)
        yield xt.grad(lambda k: xt.vmap(loss, (0, None))(stack, k).sum())(k)
        layers = lambda k: xt.scan(lambda x, _: (f(x, k, v, bias), None), q, length=3)[0].sum()  # noqa: E731
        yield xt.compile(xt.grad(layers))(k)

    for got, want in zip(results(fused), results(plain), strict=True):
        assert distance(got, want) < 1e-5


@pytest.mark.parametrize("nesting", ["eager", "compile(grad)", "grad(compile)", "jvp"])
@pytest.mark.devices("cpu")
def test_the_weights_are_never_all_in_memory(nesting, monkeypatch):
    monkeypatch.setattr(_attention_blocks, "_CPU_WEIGHTS", 1 << 18)
    x = draw(f32, 1, 8, 1024, 4)
    loss = lambda x: attend(x, x, x).sum()  # noqa: E731
    f = {
        "eager": xt.grad(loss),
        "compile(grad)": xt.compile(xt.grad(loss)),
        "grad(compile)": xt.grad(xt.compile(loss)),
        "jvp": lambda x: xt.jvp(loss, (x,), (x,)),
    }[nesting]
    f(x)
    xt.release_memory()
    tracemalloc.start()
    f(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 1024 * 1024 * 4 / 2


def test_hidden_keys_may_hold_anything(way):
    q, k, v = operands(rows=20, keys=100, width=8)
    want = attend(q, k, v, is_causal=True, offset=10)
    k[:, :, 30:], v[:, :, 30:] = np.nan, np.nan
    check(attend(q, k, v, is_causal=True, offset=10), xt.to_numpy(want))


def test_the_layer_gives_one_result_with_and_without_its_weights(way):
    layer, x = nn.MultiheadAttention(16, 2, dropout=0.2), draw(f32, 2, 20, 16)
    options = {
        "key_padding_mask": draw(f32, 2, 20) > 1,
        "mask": draw(f32, 20, 20),
        "is_causal": True,
    }
    results = []
    for need_weights in (False, True):
        layer.dropout.generator.seed(1)
        results.append(layer(x, need_weights=need_weights, **options))
    assert distance(results[0], results[1][0]) < 2e-6


def test_bad_arguments():
    q, k, v = operands(key_heads=3)
    with pytest.raises(ValueError, match="key heads must divide query heads"):
        attend(q, k, v)
    with pytest.raises(ValueError, match="needs is_causal=True"):
        attend(q, q, q, offset=3)
    with pytest.raises(TypeError, match="offset must be"):
        attend(q, q, q, is_causal=True, offset=1.5)
    with pytest.raises(ValueError, match="offset must be one number"):
        attend(q, q, q, is_causal=True, offset=xt.asarray([1, 2]))
    assert attend(q[:, :, :0], q, q).shape == (2, 4, 0, 24)
    check(attend(q, q[:, :, :0], q[:, :, :0]), np.zeros(q.shape))


@halves
@pytest.mark.devices("cuda")
@pytest.mark.parametrize("case", ["causal", "offset", "padding", "mask", "in parts"])
def test_cudnn(case, half, device, monkeypatch):
    monkeypatch.setattr("xtensor._backends.kernels.attention.forward", None)
    monkeypatch.setattr("xtensor._backends.kernels.attention.backward", None)
    monkeypatch.setattr("xtensor._backends.cuda.products._ATTENTION_WORK", 0)
    q, k, v = operands(half, key_heads=2, rows=300, keys=424, width=64)
    options = {"is_causal": case != "padding", "offset": 124 * (case == "offset")}
    if case in ("padding", "mask"):
        options["mask"] = draw(f32, *((2, 1, 1, 424) if case == "padding" else (300, 424))) > 0
        options["mask"][..., :256] = False
        options["mask"][-1] = False
    if case == "in parts":
        monkeypatch.setattr("xtensor._backends.kernels.attention.SCRATCH_SHARE", 1)
        monkeypatch.setattr(device._backend.runtime, "capacity", 2 * 300 * 424 * 3)
        monkeypatch.setattr(device._backend.runtime, "allocate", device._backend.runtime.take)
        q, k, v = (
            xt.permute_dims(xt.permute_dims(x, (0, 2, 1, 3)).copy(), (0, 2, 1, 3))
            for x in (q, k, v)
        )
    first = compare(q, k, v, limit=2 * xt.finfo(half).eps, **options)
    again = compare(q, k, v, limit=2 * xt.finfo(half).eps, transform=xt.compile, **options)
    for a, b in zip(first, again, strict=True):
        check(a.astype(f32), single(b))
