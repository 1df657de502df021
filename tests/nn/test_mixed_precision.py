"""Layers on halves, `autocast`, optimizers and the loss scaler."""

import threading

import numpy as np
import pytest
from half_support import distance, draw, halves, rounded_once, single, widened
from support import arr, check

import xtensor as xt
from xtensor import nn

f32 = xt.float32
both_ways = pytest.mark.parametrize("way", [lambda f: f, xt.compile], ids=["eager", "compiled"])

LAYERS = {
    "gelu": lambda x, w: nn.gelu(x / 64),
    "tanh gelu": lambda x, w: nn.gelu(x, approximate="tanh"),
    "silu": lambda x, w: nn.silu(x / 64),
    "elu": lambda x, w: nn.elu(x / 64, alpha=1.3),
    "softplus": lambda x, w: nn.softplus(x),
    "softmax": lambda x, w: nn.softmax(x / 64),
    "log_softmax": lambda x, w: nn.log_softmax(x),
    "layer_norm": lambda x, w: nn.layer_norm(x, w, w),
    "rms_norm": lambda x, w: nn.rms_norm(x, w),
    "group_norm": lambda x, w: nn.group_norm(x, 2, w, w),
    "batch_norm": lambda x, w: nn.batch_norm(x, None, None, w, w),
    "given statistics": lambda x, w: nn.batch_norm(x, w, abs(w), w, w),
    "avg_pool2d": lambda x, w: nn.avg_pool2d(x, 3, padding=1, count_include_pad=False),
    "max_pool2d": lambda x, w: nn.max_pool2d(x, 2),
    "global_avg_pool2d": lambda x, w: nn.global_avg_pool2d(x),
    "cross_entropy": lambda x, w: nn.cross_entropy(x, xt.ones(x.shape[:-1], dtype=xt.int64)),
    "mse_loss": lambda x, w: nn.mse_loss(x / 4, xt.zeros_like(x)),
    "huber_loss": lambda x, w: nn.huber_loss(x, -x),
}


@halves
@both_ways
@pytest.mark.parametrize("name", LAYERS)
def test_layers_round_once(name, half, way):
    """The squares of these values, and their sums, are beyond float16."""
    f, args = LAYERS[name], [draw(half, 4, 12, 12, 16) * 256, draw(half, 16)]

    def both(*args):
        y, pullback = xt.vjp(lambda x: f(x, args[1]), args[0])
        return y, pullback(xt.cos(xt.arange(y.size, dtype=f32)).reshape(y.shape).astype(half) * 64)[
            0
        ]

    (got, slope), (want, wanted_slope) = way(both)(*args), both(*widened(args))
    rounded_once(got, want, half, slack=2e-6)
    assert slope.dtype is half and distance(slope, wanted_slope) < 2 * xt.finfo(half).eps


CONVOLUTIONS = {
    "3 x 3": ((3, 3, 16, 24), {"padding": 1}),
    "1 x 1": ((1, 1, 16, 24), {}),
    "strided": ((1, 1, 16, 32), {"stride": 2}),
    "depthwise": ((3, 3, 1, 16), {"groups": 16, "stride": 2, "padding": "same"}),
    "groups": ((2, 3, 4, 8), {"groups": 4, "dilation": 2}),
}


@halves
@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_convolutions(name, half, schedules):
    shape, options = CONVOLUTIONS[name]
    args = [draw(half, 8, 20, 20, 16), draw(half, *shape)]

    def both(x, w):
        y, pullback = xt.vjp(lambda x, w: nn.conv2d(x, w, **options), x, w)
        return y, *pullback(draw(half, *y.shape, seed=5).astype(y.dtype))

    for f in (both, xt.compile(both)):
        for got, want in zip(f(*args), both(*widened(args)), strict=True):
            rounded_once(got, want, half, slack=2e-5)


@halves
@both_ways
def test_what_autocast_gives(half, way):
    x, images, labels = draw(f32, 2, 20, 8), draw(f32, 2, 6, 6, 8), xt.ones((2, 20), dtype=xt.int64)
    dense, conv, norm = nn.Dense(8, 8), nn.Conv2d(8, 8, 3), nn.BatchNorm(8)
    others = (
        nn.ConvTranspose2d(8, 4, 2),
        nn.MultiheadAttention(8, 2),
        nn.LayerNorm(8),
        nn.LSTM(8, 4),
    )

    def results(x):
        low = dense(x)
        halved = [low, dense(low), x @ x.mT, xt.einsum("bij,bik->jk", x, low), conv(images)]
        halved += [others[0](images), others[1](x), nn.scaled_dot_product_attention(x, low, x)]
        halved += [others[2](low), norm(conv(images)), nn.softmax(low), xt.tensordot(x, x, axes=3)]
        kept = [others[2](x), nn.softmax(x), x + low, x * x, others[3](low)[0]]
        kept += [nn.cross_entropy(low, labels), nn.mse_loss(low, x), norm.running_var]
        kept += [xt.linalg.pinv(x), xt.linalg.matrix_power(x[:, :8], 2)]
        return halved, kept

    f = way(results)
    plain = f(x)
    with xt.autocast(half):
        mixed = f(x)
        with xt.autocast(None):
            assert {y.dtype for y in f(x)[0]} == {f32}
    for ys, wanted, dtype in zip(mixed, plain, (half, f32), strict=True):
        assert [y.dtype for y in ys] == [dtype] * len(ys)
        assert all(distance(*pair) < 0.1 for pair in zip(ys, wanted, strict=True))
    check(mixed[1][-2], xt.to_numpy(plain[1][-2]))


def test_autocast_leaves_doubles_and_other_threads_alone():
    x, found = draw(f32, 3, 3), []
    with xt.autocast(xt.bfloat16):
        thread = threading.Thread(target=lambda: found.append((x @ x).dtype))
        thread.start()
        thread.join()
        double = xt.ones((2, 2), dtype=xt.float64, device="cpu")
        assert (double @ double).dtype is xt.float64 and found == [f32]
    with pytest.raises(TypeError, match="autocast takes"), xt.autocast(xt.int8):
        pass


@both_ways
def test_autocast_reaches_no_derivative_rule(way):
    a = draw(f32, 5, 5) + 4 * xt.eye(5, dtype=f32)
    square = xt.custom_vjp(lambda a: a * a)
    square.defvjp(lambda a: (a * a, a), lambda a, g: (2 * (a * g) @ xt.eye(5, dtype=f32),))

    def loss(a):
        return (xt.linalg.inv(square(a)) * xt.linalg.qr(a).R).sum() + xt.linalg.det(a)

    def results(a):
        return [xt.grad(loss)(a), xt.grad(xt.compile(loss))(a), xt.jvp(loss, (a,), (a,))[1]]

    with xt.autocast(xt.bfloat16):
        found = way(results)(a)
    assert all(distance(*pair) < 1e-5 for pair in zip(found, results(a), strict=True))


@halves
@pytest.mark.parametrize("wrap", [xt.checkpoint, xt.compile, lambda f: xt.vmap(f, (None, 0))])
def test_the_backward_pass_has_the_precision_of_the_forward_pass(wrap, half):
    w, x = draw(f32, 8, 8), draw(f32, 5, 8)
    layers = lambda w, x: nn.gelu(x @ w) @ w  # noqa: E731

    def loss(w, f):
        with xt.autocast(half):
            return (f(w, x).astype(f32) ** 2).sum()

    want, exact = xt.grad(loss)(w, layers), xt.grad(lambda w: (layers(w, x) ** 2).sum())(w)
    wrapped = wrap(layers)
    wrapped(w, x)  # a trace outside autocast must not serve inside
    for got in (xt.grad(loss)(w, wrapped), xt.compile(xt.grad(loss))(w, wrapped)):
        assert got.dtype is f32 and distance(got, want) < distance(exact, want) / 2


@both_ways
def test_an_update_shows_within_the_same_autocast(way):
    model, x = nn.Dense(4, 1, bias=False), xt.ones((1, 4), dtype=f32)

    @way
    def step(model, opt):
        value, grads = xt.value_and_grad(lambda m: m(x).sum())(model)
        opt.step(model, grads)
        return value

    opt = nn.optim.SGD(model, 0.25)
    with xt.autocast(xt.bfloat16):
        values = [step(model, opt).item() for _ in range(3)]
    np.testing.assert_allclose(np.diff(values), -1, atol=0.03)
    assert model.weight.dtype is f32


@halves
@pytest.mark.parametrize("name", ["Adam", "AdamW", "RMSprop", "Adagrad", "Adadelta"])
def test_optimizers_keep_float32_moments(name, half):
    """In float16, eps would be 0, and so would the squares of these gradients."""
    low, g = {"w": draw(half, 50)}, xt.where(draw(half, 50, seed=1) > 0, draw(half, 50) * 1e-4, 0)
    wide = {"w": widened(low["w"])}
    for tree in (low, wide):
        opt = getattr(nn.optim, name)(tree, 0.1)
        opt.step(tree, {"w": g.astype(tree["w"].dtype)})
        assert all(x.dtype is f32 for path, x in opt.state().items() if x.ndim)
    rounded_once(low["w"], wide["w"], half)


@halves
def test_a_model_in_half_precision(half):
    model = nn.Sequential(nn.Dense(4, 8, dtype=half), nn.BatchNorm(8).astype(half), nn.Dropout(0.1))
    grads = xt.grad(lambda m: nn.mse_loss(m(draw(half, 6, 4)), draw(half, 6, 8)))(model)
    assert {g.dtype for g in grads.values()} == {half}
    huge = {"g": xt.full(10_000, 60_000, dtype=half)}
    assert distance(nn.optim.grad_norm(nn.optim.clip_grad_norm(huge, 1.0)), np.array(1.0)) < 0.01
    with pytest.raises(TypeError, match="autocast"):
        model(draw(f32, 6, 4))


def scaled_step(model, opt, scaler, x, max_norm=None):
    def loss(model):
        with xt.autocast(xt.float16):
            return scaler.scale(nn.mse_loss(model(x), xt.zeros((len(x), 2), dtype=f32)) * 1e-6)

    grads = xt.grad(loss)(model)
    clip = max_norm and (lambda true: nn.optim.clip_grad_norm(true, max_norm))
    return scaler.step(opt, model, grads, transform=clip)


@both_ways
@pytest.mark.parametrize("max_norm", [None, 1e3])
def test_the_scaler_saves_small_gradients(max_norm, way):
    model, x = nn.Dense(4, 2), draw(f32, 100, 4)
    want = model.weight - xt.grad(lambda m: (m(x) ** 2).mean())(model)["weight"]
    assert way(scaled_step)(model, nn.optim.SGD(model, 1e6), nn.optim.LossScaler(), x, max_norm)
    assert distance(model.weight, want) < 3e-3


@both_ways
def test_an_overflow_skips_the_step_without_a_read(way, device, monkeypatch):
    model, x, step = nn.Dense(4, 2), draw(f32, 100, 4), way(scaled_step)
    opt, scaler = nn.optim.AdamW(model), nn.optim.LossScaler(1024, growth_interval=2)
    step(model, opt, scaler, x)
    before = [xt.to_numpy(each) for each in (*model.state().values(), *opt.state().values())]
    with monkeypatch.context() as patch:
        patch.setattr(type(device._backend), "download", None)
        was_made = step(model, opt, scaler, x * 1e6)
    assert not was_made and scaler.get_scale() == 512
    for got, want in zip((*model.state().values(), *opt.state().values()), before, strict=True):
        check(got, want)
    scales = [(step(model, opt, scaler, x), scaler.get_scale().item())[1] for _ in range(4)]
    assert scales == [512, 1024, 1024, 2048] and opt.state()["step"] == 5


def test_the_scaler_goes_into_a_checkpoint(tmp_path):
    def parts():
        return {
            "model": (m := nn.Dense(4, 2)),
            "opt": nn.optim.Adam(m),
            "scaler": nn.optim.LossScaler(growth_interval=2),
        }

    first, second, x = parts(), parts(), draw(f32, 10, 4)
    for _ in range(3):
        scaled_step(*first.values(), x)
    xt.io.save_checkpoint(tmp_path / "run", **first)
    xt.io.load_checkpoint(tmp_path / "run", **second)
    for run in (first, second):
        scaled_step(*run.values(), x)
        assert run["scaler"].get_scale() == 2.0**18
    check(second["model"].weight, single(first["model"].weight))


@both_ways
@pytest.mark.parametrize(("slope", "first"), [(1.0, -1), (1e38, 0)])
def test_optimizers_that_share_a_scaler_divide_by_the_factor_of_the_loss(slope, first, way):
    groups = [{"w": xt.zeros((), dtype=f32)} for _ in range(2)]
    opts = [nn.optim.SGD(group, 1.0) for group in groups]
    scaler = nn.optim.LossScaler(growth_interval=1)

    def step(groups, opts, scaler):
        grads = xt.grad(lambda g: scaler.scale(g[0]["w"] * slope + g[1]["w"]))(groups)
        for each in zip(opts, groups, grads, strict=True):
            scaler.step(*each)

    for count in (1, 2):
        way(step)(groups, opts, scaler)
        assert [group["w"].item() for group in groups] == [first * count, -count]


def test_the_rate_promotes_as_a_float_in_a_compiled_function():
    x = xt.ones(2, dtype=f32)
    opt = nn.optim.SGD({"w": x}, 0.5)
    assert xt.compile(lambda: x * xt.asarray(opt.lr))().dtype == (x * xt.asarray(opt.lr)).dtype
    decayed = xt.compile(lambda decay: x * (1 - opt.lr * decay))(0.5)
    assert (decayed.dtype, decayed.tolist()) == (f32, [0.75, 0.75])


def test_a_loss_may_be_scaled_by_hand():
    weights, scaler = {"w": xt.zeros((), dtype=f32)}, nn.optim.LossScaler(8, growth_interval=1)
    opt = nn.optim.SGD(weights, 1.0)
    for scale in [scaler.scale, *[lambda loss: loss * scaler.get_scale()] * 3]:
        scaler.step(opt, weights, xt.grad(lambda w, scale=scale: scale(w["w"]))(weights))
    assert weights["w"].item() == -4


def test_clipping_does_not_hide_an_overflow():
    weights, scaler = {"w": xt.zeros(2, dtype=f32)}, nn.optim.LossScaler(4)
    opt, clip = nn.optim.SGD(weights, 1.0), lambda true: nn.optim.clip_grad_value(true, 1.0)
    assert not scaler.step(opt, weights, {"w": arr([np.inf, 1], "float32")}, transform=clip)
    assert scaler.step(opt, weights, {"w": arr([8, 1], "float32")}, transform=clip)
    assert weights["w"].tolist() == [-1, -0.5]


@pytest.mark.parametrize("transform", ["vmap", "scan", "cond", "while_loop", "checkpoint"])
def test_a_kept_trace_follows_autocast(transform):
    def square(r):
        return (r @ r).astype(f32)

    def row(state, r):
        return state, square(r)

    def goes_on(state):
        return state[0] == 0

    def body(state):
        return square(state[1]), state[1]

    x, zero = xt.full((2, 4), 200.0, dtype=f32), xt.zeros((), dtype=f32)
    f = {
        "vmap": lambda: xt.vmap(square)(x)[0],
        "scan": lambda: xt.scan(row, zero, x)[1][0],
        "cond": lambda: xt.cond(zero == 0, square, xt.sum, x[0]),
        "while_loop": lambda: xt.while_loop(goes_on, body, (zero, x[0]))[0],
        "checkpoint": lambda: xt.checkpoint(square)(x[0]),
    }[transform]
    for dtype, want in [(xt.float16, np.inf), (None, 160_000), (xt.bfloat16, 159_744)] * 2:
        with xt.autocast(dtype):
            assert f().item() == want


@halves
def test_running_statistics_stay_in_float32(half):
    x = (xt.asarray([[-1000.0, 5.0625], [1000.0, 5.0625]], dtype=f32)).astype(half)
    for layer in (nn.BatchNorm(2, dtype=half), nn.Sequential(nn.BatchNorm(2)).astype(half)[0]):
        for _ in range(100):
            layer(x)
        assert layer.weight.dtype is layer.eval()(x).dtype is half
        assert layer.running_var[0].item() == pytest.approx(2e6, rel=1e-3)
        assert layer.running_mean[1].item() == pytest.approx(5.0625, rel=1e-3)


def test_misuse_of_the_scaler():
    scaler, grads = nn.optim.LossScaler(), {"w": xt.ones(2, dtype=f32)}
    with pytest.raises(AttributeError, match="`transform`"):
        scaler.unscale_(grads)
    with pytest.raises(TypeError, match="optimizer, model, grads"):
        scaler.step(grads, grads, grads)
    with pytest.raises(ValueError, match="positive init_scale"):
        nn.optim.LossScaler(0)


@pytest.mark.devices("opencl", "cuda")
def test_a_compiled_gradient_keeps_no_float32_copies_of_large_halves():
    x, w = draw(xt.bfloat16, 8192, 64), draw(xt.bfloat16, 64, 64) / 8
    gain = xt.ones(64, dtype=f32)

    def loss(w, gain):
        y = x
        for _ in range(6):
            y = nn.gelu(nn.layer_norm(y @ w, gain, gain))
        return y.astype(f32).sum()

    f = xt.compile(xt.grad(loss, (0, 1)))
    wanted = xt.grad(loss, (0, 1))(w, gain)  # first, as cuBLAS keeps a workspace from then on
    xt.release_memory()
    before = xt.memory_info().used
    found = f(w, gain)
    assert xt.memory_info().used - before < (6 * 3 + 8) * x.nbytes
    for got, want in zip(found, wanted, strict=True):
        assert distance(got, want) < 0.01
