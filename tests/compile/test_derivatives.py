"""Derivatives of compiled functions, which are compiled too."""

import concurrent.futures
import copy
import pickle
import time

import numpy as np
import pytest
from compile_support import counted
from support import arr

import xtensor as xt
from xtensor import nn
from xtensor.testing import assert_close

W = np.random.default_rng(0).normal(size=(4, 4))


def sample(*shape, seed=1):
    return arr(np.random.default_rng(seed).normal(size=shape))


def same(got, want):
    if isinstance(want, (dict, list, tuple)):
        assert len(got) == len(want)
        for key in want if isinstance(want, dict) else range(len(want)):
            same(got[key], want[key])
    else:
        assert_close(got, want)


def energy(x, w):
    return xt.sum(xt.tanh(x @ w) ** 2 * xt.sin(x))


TRANSFORMS = {
    "grad": lambda f: xt.grad(f, (0, 1)),
    "one argument": lambda f: xt.value_and_grad(f, 1),
    "vjp": lambda f: lambda x, w: xt.vjp(f, x, w)[1](2.0),
    "jvp": lambda f: lambda x, w: xt.jvp(f, (x, w), (x * x, -w)),
    "hessian": xt.hessian,
    "jvp of grad": lambda f: lambda x, w: xt.jvp(xt.grad(f), (x, w), (x * x, -w)),
    "grad of jvp": lambda f: xt.grad(lambda x, w: xt.jvp(f, (x, w), (x * x, -w))[1]),
    "two tapes, two arguments": lambda f: xt.grad(lambda x, w: xt.sum(xt.grad(f, 1)(x, w) ** 2)),
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_derivative_runs_no_python_again(name):
    compiled, transform = counted(energy), TRANSFORMS[name]
    for seed in range(3):
        x, w = sample(2, 4, seed=seed), sample(4, 4, seed=seed + 5)
        same(transform(compiled)(x, w), transform(energy)(x, w))
    assert compiled.runs.count == 1


def test_both_passes_are_compiled(whole_products):
    gradient, x, w = xt.grad(xt.compile(energy)), sample(2, 4), arr(W)
    gradient(x, w)
    with xt.profile() as profile:
        gradient(x, w)
    assert {event.name for event in profile.events if not event.is_compiled} <= {"cast"}
    assert sum("matmul" in event.name for event in profile.events) == 2


def test_one_memory_with_two_gradients():
    x = sample(4, 4)
    closed = {"w": x}
    by_closure = counted(lambda a: energy(a, closed["w"]))
    by_argument = counted(energy)
    for _ in range(2):
        same(xt.grad(by_closure)(x), xt.grad(energy)(x, x))
        same(xt.grad(by_argument, (0, 1))(x, x), xt.grad(energy, (0, 1))(x, x))
        same(xt.grad(by_argument)(x, x), xt.grad(energy)(x, x))
        same(xt.grad(lambda a: by_argument(a, a))(x), xt.grad(lambda a: energy(a, a))(x))


def test_closed_over_arrays_get_their_gradients():
    box, x = {}, sample(4, 4)
    compiled = counted(lambda: energy(box["x"], box["w"]))

    def loss(a, b):
        box.update(x=a, w=b)
        return compiled()

    for _ in range(2):
        same(xt.grad(lambda a: loss(a, a))(x), xt.grad(lambda a: energy(a, a))(x))
        same(xt.grad(loss, (0, 1))(x, x), xt.grad(energy, (0, 1))(x, x))
        same(xt.grad(loss, 1)(x, x), xt.grad(energy, 1)(x, x))
    assert compiled.runs.count == 2


def test_constants_stay_constant():
    def f(x):
        still = xt.stop_gradient(x)
        return xt.sum(x * still + xt.special.logsumexp(x) + xt.std(xt.zeros(3) * x[0, 0])), still

    x = sample(2, 3)
    same(xt.grad(xt.compile(f), has_aux=True)(x), xt.grad(f, has_aux=True)(x))
    compiled = xt.compile(f)
    assert_close(xt.grad(lambda x: xt.sum(x) * float(compiled(x)[1][0, 0]))(x)[0, 0], x[0, 0])


def test_an_output_without_a_gradient_leaves_no_nan():
    compiled = xt.compile(lambda x, w: (xt.sum(x), x @ w))
    w = xt.full((4, 4), xt.inf)
    assert_close(xt.grad(lambda x: compiled(x, w)[0])(sample(2, 4)), np.ones((2, 4)))


def test_writes_and_views():
    def advance(u, total, rate):
        u[1:] += rate * u[:-1] ** 2
        total += xt.sum(u)
        return u[::2]

    def loss(f, u):
        u, total = u * 1, xt.zeros(())
        views = [f(u[shift : shift + 5], total, 0.1 * (1 + shift)) for shift in (0, 1, 2)]
        views[0][...] *= 3
        return xt.sum(u * u) * total

    compiled, u = counted(advance), sample(7)
    same(xt.grad(loss, 1)(compiled, u), xt.grad(loss, 1)(advance, u))
    assert compiled.runs.count == 1
    with pytest.raises(xt.GradientError, match="being differentiated"):
        xt.grad(lambda u: xt.sum(compiled(u, xt.zeros(()), 0.1)))(u)


def test_a_pullback_outlives_writes_and_can_be_compiled():
    x, w = sample(2, 4), arr(W)
    want = xt.grad(energy, (0, 1))(x, w)
    _, pullback = xt.vjp(xt.compile(energy), x, w)
    x[...], w[...] = 0, 0
    same(pullback(1.0), want)
    same(xt.compile(pullback)(xt.ones(())), want)


def test_the_vectors_of_repeated_values_are_refused_across_the_call():
    eigh = xt.compile(xt.linalg.eigh)

    def logarithm(a):
        values, vectors = eigh(a)
        return xt.sum((vectors * xt.log(values)) @ vectors.mT)

    with pytest.raises(xt.GradientError):
        xt.to_numpy(xt.grad(logarithm)(xt.eye(3)))
    assert_close(xt.grad(lambda a: xt.sum(eigh(a)[0]))(xt.eye(3)), np.eye(3))


@xt.custom_vjp
def rounded(x):
    return xt.round(x)


rounded.defvjp(lambda x: (rounded(x), xt.cos(x)), lambda slope, g: (g * slope,))


@pytest.mark.parametrize("name", TRANSFORMS)
def test_custom_rules_are_kept(name):
    def f(x, w):
        return xt.sum(rounded(3 * x @ w)[:, ::2] ** 2 * rounded(x[:, 1::2]))

    compiled, transform = counted(f), TRANSFORMS[name]
    for seed in range(2):
        x, w = sample(2, 4, seed=seed), arr(W)
        same(transform(compiled)(x, w), transform(f)(x, w))
    assert compiled.runs.count == 1


class Reversal(nn.Module):
    def __init__(self):
        super().__init__()
        self.strength, self.scale = 1.0, nn.Parameter(xt.ones(4))

    @xt.custom_vjp
    def __call__(self, x):
        return x * self.scale

    __call__.defvjp(
        lambda self, x: (self(x), (self, x)),
        lambda kept, g: ({"scale": xt.sum(g * kept[1], axis=0)}, -kept[0].strength * g),
    )


def test_a_rule_sees_the_state_that_it_reads():
    layer, x = Reversal(), sample(2, 4)

    def loss(layer, x):
        return xt.sum(layer(x) ** 2)

    compiled = xt.compile(loss)
    for layer.strength in (1.0, 0.25, 1.0):
        same(xt.grad(compiled, (0, 1))(layer, x), xt.grad(loss, (0, 1))(layer, x))


def test_a_rule_that_keeps_its_gradient_runs_eagerly():
    seen, hook = [], xt.custom_vjp(lambda x: x)
    hook.defvjp(lambda x: (x, None), lambda _, g: seen.append(g) or (g,))
    gradient, x = xt.grad(xt.compile(lambda x: xt.sum(hook(x) ** 2))), sample(3)
    with pytest.warns(UserWarning, match="runs eagerly under a derivative"):
        gradient(x)
    gradient(-x)
    same(seen, [2 * x, -2 * x])


def test_a_rule_must_get_what_is_differentiated():
    def f(x):
        scaled = xt.custom_vjp(lambda y: y * x)
        scaled.defvjp(lambda y: (y * x, None), lambda _, g: (g,))
        return xt.sum(scaled(2 * x))

    with pytest.raises(xt.GradientError, match="not one of its positional"):
        xt.grad(xt.compile(f))(sample(3))


def test_a_branch_on_values_runs_eagerly():
    gradient = xt.grad(xt.compile(lambda x: x * x if x > 0 else -x))
    with pytest.warns(UserWarning, match="value of a traced array"):
        assert gradient(2.0) == 4
    assert gradient(-2.0) == -1


def test_a_first_call_without_a_replay_has_its_gradient():
    kept = []

    def f(x):
        y = xt.exp(x) * (time.time() > 0)
        y[0] = x[1] ** 2
        kept.append(y)
        return xt.sum(xt.sin(rounded(y)))

    def loss(f, x):
        value = f(x)
        kept[-1][1:] *= x[1:]
        return value + xt.sum(kept[-1] ** 2)

    x = sample(3)
    with pytest.warns(UserWarning, match="runs eagerly"):
        same(xt.grad(loss, 1)(xt.compile(f), x), xt.grad(loss, 1)(f, x))


def test_threads_share_the_derivatives(device):
    compiled, w = xt.compile(energy), arr(W)
    xs = [sample(2, 4, seed=seed) for seed in range(8)]

    def gradient(x):
        with xt.default_device(device):
            return xt.grad(compiled)(x, w)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        same(list(pool.map(gradient, xs)), [xt.grad(energy)(x, w) for x in xs])


def model_with(transform):
    xt.random.seed(0)
    block = nn.Sequential(nn.Dense(4, 8), nn.BatchNorm(8), nn.ReLU(), nn.Dropout(0.25))
    return nn.Sequential(nn.Dense(4, 4), transform(block), transform(nn.Dense(8, 1)))


def train(model, wrap=lambda step: step):
    opt, x = nn.optim.SGD(model, lr=0.1), xt.astype(sample(16, 4), xt.float32)

    @wrap
    def step(model):
        loss, grads = xt.value_and_grad(lambda model: xt.mean(model(x) ** 2))(model)
        opt.step(model, grads)
        return loss

    return [step(model) for _ in range(3)], model.eval()(x), model.state()


WRAPPERS = {
    "compile": xt.compile,
    "checkpoint": xt.checkpoint,
    "compile of checkpoint": lambda layer: xt.compile(xt.checkpoint(layer)),
    "checkpoint of compile": lambda layer: xt.checkpoint(xt.compile(layer)),
}


@pytest.mark.parametrize("step", [lambda step: step, xt.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", WRAPPERS)
def test_a_transformed_layer_is_a_child(name, step, whole_products):
    same(train(model_with(WRAPPERS[name]), step), train(model_with(lambda layer: layer)))


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_transformed_layer_is_copied_and_saved(name, tmp_path, whole_products):
    model, plain = model_with(WRAPPERS[name]), model_with(lambda layer: layer)
    twin = pickle.loads(pickle.dumps(model))
    assert isinstance(twin[2], nn.Dense) and repr(twin) == repr(plain)
    same(train(twin), train(pickle.loads(pickle.dumps(plain))))
    train(copy.deepcopy(model))
    same(model.state(), plain.state())
    xt.save(tmp_path / "model.safetensors", twin.state())
    same(plain.load_state(xt.load(tmp_path / "model.safetensors")).state(), twin.state())


def test_a_compiled_layer_follows_its_original():
    layer, x = nn.Dense(4, 2), xt.ones((1, 4), dtype=xt.float32)
    compiled = xt.compile(layer)
    compiled(x)
    layer.weight, layer.bias = xt.ones((4, 2), dtype=xt.float32), None
    assert_close(compiled(x), [[4, 4]])
    assert xt.compile(compiled) is compiled and not compiled.eval().training and not layer.training
