"""vmap is a loop and a stack."""

import itertools
import pickle

import numpy as np
import pytest
import scipy.special
import scipy.stats
from compile_support import Runs
from control_support import PLAIN, agree, gradient, same, sample

import xtensor as xt
from xtensor import fft, linalg, nn
from xtensor._core import primitives
from xtensor._graph import batch_rules


def test_every_primitive_has_a_rule():
    without_operands = {primitives.EMPTY, primitives.UPLOAD, primitives.IOTA}
    others = {primitives.WRITE, primitives.PUT, primitives.NONZERO}  # no graph has the last
    missing = {op for op in primitives.REGISTRY.values() if batch_rules.rule_of(op) is None}
    assert missing == without_operands | others


def index(y, size):
    return xt.astype(xt.floor(y * 1000), xt.int64) % size - 1


def scattered(x, y):
    out = xt.reshape(x * 2, (2, 2, 4))
    out[:, :, index(y[0, :3], 4)] = xt.reshape(y[:3], (2, 2, 3))
    out[index(y[1, 0], 2), 1] += 5
    return out


def written(x, y):
    out = xt.zeros((4, 5))
    out[:, 1:] = x.T
    out[1] *= y[0, 0]
    out[out > 0.5] = 7
    return out


def definite(x):
    return x @ x.mT + xt.eye(4)


def images(x):
    return xt.reshape(xt.tile(x, (2, 2)), (2, 4, 4, 2))


def filters(y):
    return xt.reshape(y, (2, 2, 1, 4))


FUNCTIONS = {
    "elementwise": lambda x, y: xt.where(x[0] > 0, xt.sin(x) * y[1, 2], y[:, None, ::-1]),
    "complex": lambda x, y: ((x + 1j * y) ** 2).imag,
    "reductions": lambda x, y: (xt.sum(x * y, axis=1), xt.max(x), xt.argmin(y, axis=0), xt.var(x)),
    "running": lambda x, y: xt.cumulative_sum(x, axis=0) * xt.cumulative_prod(y, axis=1),
    "joining": lambda x, y: (xt.concat([x, y.T], axis=1), xt.roll(x, 1), xt.tril(y)),
    "sorting": lambda x, y: (xt.sort(x, axis=0), xt.argsort(y, descending=True)),
    "searching": lambda x, y: [
        xt.searchsorted(xt.sort(xt.round(x.reshape(-1)[:13])), xt.round(y), side=side)
        for side in ("left", "right")
    ],
    "gathers": lambda x, y: (
        x[:, index(y[0], 4)],
        x[index(y[0, 0], 4)],
        x[index(y, 4), index(y.T, 4)],
    ),
    "scatters": scattered,
    "writes": written,
    "products": lambda x, y: (
        x[:3] @ y,
        x[0] @ y,
        x @ y[0],
        x.reshape(2, 2, 4) @ y.reshape(2, 4, 2),
    ),
    "convolutions": lambda x, y: nn.conv2d(images(x), filters(y), groups=2, stride=2, padding=1),
    "transposed": lambda x, y: nn.max_pool2d(
        nn.conv_transpose2d(images(x), y.reshape(2, 2, 2, 2)), 2
    ),
    "systems": lambda x, y: (
        linalg.solve(x, y[:, :2]),
        linalg.inv(x),
        linalg.det(y),
        linalg.slogdet(y)[1],
    ),
    "factors": lambda x, y: (
        linalg.cholesky(definite(x)),
        abs(linalg.qr(y)[1]),
        linalg.pinv(x[:3]),
    ),
    "spectra": lambda x, y: (
        abs(linalg.eigh(definite(x))[1]),
        linalg.svdvals(y),
        linalg.vector_norm(y, axis=0),
    ),
    "fourier": lambda x, y: (fft.irfft(fft.rfft(x, axis=0) * 2, axis=0), abs(fft.fftn(y))),
    "scipy": lambda x, y: (scipy.special.logsumexp(x, axis=0), scipy.special.softmax(y, axis=1)),
    "constant": lambda x, y: (xt.ones(2), 3.0, None, x),
}
AXES = [(0, 0), (2, None), (None, -2)]


@pytest.mark.parametrize("in_axes", AXES, ids=str)
@pytest.mark.parametrize("name", FUNCTIONS)
def test_each_family_of_ops(name, in_axes):
    def operand(axis, seed):
        x = sample(3, 4, 4, seed=seed)
        return x[0] if axis is None else xt.moveaxis(x, 0, axis)

    f, args = FUNCTIONS[name], list(map(operand, in_axes, (1, 2)))
    same(xt.vmap(f, in_axes, -1)(*args), PLAIN.vmap(f, in_axes, -1)(*args))
    if name != "searching":
        same(xt.vmap(gradient(f), in_axes)(*args), PLAIN.vmap(gradient(f), in_axes)(*args))


def rows_end_apart(on, x, w):
    def halved(x):
        def body(state):
            u, n = state
            return xt.log(u) * w[0, 0] ** 2, n + xt.astype(w[index(u[0], 4), 0] > -9, xt.int64)

        return on.while_loop(lambda state: xt.min(state[0]) > 0.1, body, (xt.exp(x[:2] * 3), 0))

    return on.vmap(halved)(x)


def rows_take_branches(on, x, w):
    def f(x):
        light = on.cond(x[0] > 0, lambda: xt.sqrt(x[0]) * w[0], lambda: w[index(x[0], 4)])
        heavy = on.cond(
            x[1] > 0, lambda: xt.log(x[1] * w**2) @ w, lambda: linalg.inv(w * xt.minimum(x[1], 0))
        )
        return light, heavy, on.cond(w[0, 0] > 0, lambda: x, lambda: w[0])

    return on.vmap(f)(x)


def rows_scan(on, x, w):
    def f(x):
        step = lambda s, row: ((xt.sin(s[0] @ w + row * x), s[1] + w[0, :2]), (s[0], s[1]))  # noqa: E731
        return on.scan(step, (w[0], xt.zeros(2)), w, reverse=True)

    return on.vmap(f, 0, 1)(x)


def gradients_of_rows(on, x, w):
    def f(x, w):
        return on.while_loop(lambda u: xt.sum(u * u) > 0.3, lambda u: xt.tanh(u @ w) / 3, x)

    return on.vmap(gradient(f), (0, None))(x, w)


def loops_in_rows_of_rows(on, x, w):
    def f(a, b):
        return on.while_loop(lambda u: u < 9, lambda u: u * (1.5 + b * b), 1 + a * a)

    return on.vmap(lambda a: on.vmap(f, (0, 0))(a, w[0]))(x)


def rules_and_checkpoints(on, x, w):
    scaled = xt.custom_vjp(lambda x, w: x @ w)
    scaled.defvjp(
        lambda x, w: (scaled(x, w), (x, w)), lambda s, g: (2 * s[1] @ g, 3 * s[0][:, None] * g)
    )
    return on.vmap(lambda x: xt.checkpoint(lambda x: xt.sin(scaled(xt.tanh(x @ w), w)))(x))(x)


@pytest.mark.parametrize("mode", ["eager", "compile of grad", "grad", "jvp"])
@pytest.mark.parametrize(
    "program",
    [
        *(rows_end_apart, rows_take_branches, rows_scan),
        *(gradients_of_rows, loops_in_rows_of_rows, rules_and_checkpoints),
    ],
)
def test_the_plain_meaning(program, mode):
    agree(mode, program, sample(5, 4), sample(4, 4, seed=1))


def test_a_rule_that_clips_gets_each_row_apart():
    clip = xt.custom_vjp(lambda x: x * 1)
    clip.defvjp(lambda x: (x * 1, None), lambda _, g: (xt.clip(g, -0.5, 0.5),))

    def program(on, x, w):
        return on.vmap(
            lambda x: on.scan(lambda u, _: (u * clip(w), None), x * clip(w), length=2)[0]
        )(x)

    agree("grad", program, sample(5, 4), sample(4, seed=1))
    for f in (clip, xt.compile(clip)):
        same(xt.jacobian(lambda p, f=f: f(p * xt.ones(3)))(1.0), xt.full(3, 0.5))


def test_a_negative_power_that_is_not_taken():
    f = xt.vmap(lambda k: xt.cond(k >= 0, lambda: 2**k, lambda: k))
    assert f(xt.asarray([-1, 2])).tolist() == [-1, 4]


def test_a_mapped_layer_is_a_layer():
    layer, x = nn.Dense(4, 2), xt.astype(sample(3, 4), xt.float32)
    gradient = xt.grad(lambda model: xt.sum(model(x) ** 2))
    same(
        gradient(pickle.loads(pickle.dumps(nn.Sequential(xt.vmap(layer))))),
        gradient(nn.Sequential(layer)),
    )


def test_no_rows():
    got = xt.vmap(lambda x: (xt.sum(x @ x), xt.while_loop(lambda u: u < 1, xt.exp, x[0, 0])))
    same(got(xt.ones((0, 2, 2))), (xt.zeros(0), xt.zeros(0)))


def test_trees_of_axes():
    x = sample(2, 3)
    f = xt.vmap(
        lambda p, *, k: {"sum": p["a"] + p["b"][0] * k, "b": p["b"]},
        ({"a": 1, "b": None},),
        {"sum": 1, "b": None},
    )
    same(f({"a": xt.to_numpy(x), "b": [x[:, 0]]}, k=2), {"sum": x + 2 * x[:, :1], "b": [x[:, 0]]})


def test_per_example_gradients_of_a_model():
    model = nn.Sequential(
        nn.Conv2d(2, 3, 2), nn.GELU(), nn.Flatten(), nn.LayerNorm(27), nn.Dense(27, 4)
    )
    x, labels = xt.astype(sample(3, 4, 4, 2), xt.float32), xt.arange(3)
    one = xt.grad(lambda model, x, y: nn.cross_entropy(model(x[None]), y[None]))
    want = PLAIN.vmap(one, (None, 0, 0))(model, x, labels)
    same(xt.compile(xt.vmap(one, (None, 0, 0)))(model, x, labels), want, atol=1e-5)


@pytest.mark.parametrize("transform", [lambda f: f, xt.compile])
def test_draws_are_those_of_the_plain_loop(transform):
    def run(on, transform):
        xt.random.seed(1)
        drop = nn.Dropout(0.5)
        f = transform(on.vmap(on.vmap(lambda x: (xt.random.uniform(2), drop(x)))))
        return f(xt.ones((2, 3, 8))), f(xt.ones((2, 3, 8))), xt.random.uniform(), drop.state()

    same(run(xt, transform), run(PLAIN, lambda f: f))


def test_rows_that_draw_in_loops_differ():
    own = xt.random.Generator(1)  # the default stream has the seed 0

    def f(count):
        body = lambda s: (s[0] + 1, xt.stack([own.uniform(), xt.random.uniform()]))  # noqa: E731
        return xt.while_loop(lambda s: s[0] < count, body, (0, xt.zeros(2)))[1]

    draws = [xt.vmap(f)(xt.asarray([1, 2, 2, 3])).reshape(-1).tolist() for _ in range(2)]
    assert len(set(itertools.chain(*draws))) == 16


def test_writes_to_arguments():
    def f(row, shared):
        row[1:] *= row[0]
        shared[0] = 5

    ours, plain, shared = sample(3, 4), sample(3, 4), xt.zeros(2)
    xt.vmap(f, (1, None))(ours, shared), PLAIN.vmap(f, (1, None))(plain, xt.zeros(2))
    same((ours, shared), (plain, xt.asarray([5.0, 0.0])))


def test_columns_of_one_array_are_apart():
    state = xt.reshape(xt.arange(6.0), (3, 2))
    xt.vmap(lambda place, speed: place.__iadd__(speed))(state[:, 0], state[:, 1])
    assert state.tolist() == [[1, 1], [5, 3], [9, 5]]
    with pytest.raises(xt.TraceError, match="in another way"):
        xt.vmap(lambda a, b: a.__iadd__(b))(state[:, 0], state[::-1, 0])


def test_writes_that_rows_would_share_are_refused():
    shared, x = xt.zeros(3), xt.ones((2, 3))

    def add(value):
        shared[...] += value

    for f in (add, lambda x: add(1), nn.BatchNorm(1, dtype=x.dtype)):
        with pytest.raises(xt.TraceError, match="that the rows share"):
            xt.vmap(f)(x[..., None] if isinstance(f, nn.Module) else x)
    with pytest.raises(xt.TraceError, match="in another way"):
        xt.vmap(lambda row: row.__setitem__(0, x[0, 0] + 1))(x)
    assert not xt.any(shared) and xt.all(x == 1)


def test_a_users_kernel_runs_for_each_row():
    op = xt.custom_op("root", shape=lambda x: x, cpu=lambda x, *, out: np.cbrt(x, out=out))
    x = xt.asarray([[8.0], [27.0]], device="cpu")
    same(xt.vmap(op)(x), op(x))


def test_it_is_traced_once():
    runs = Runs()

    def f(x, gain):
        runs.log("run")
        return x * gain

    for size in (2, 3):
        same(xt.vmap(f, (0, None))(xt.ones(size), xt.asarray(1.0 * size)), xt.ones(size) * size)
    assert runs.count == 1


BAD = {
    r"`args\[0\]` has 3, `args\[1\]\['b'\]` has 2": lambda x: xt.vmap(lambda a, b: a)(
        x, {"b": x[1:]}
    ),
    r"`args\[0\]` has shape \(3,\), so it has no axis 1": lambda x: xt.vmap(abs, 1)(x),
    r"`args\[0\]` is a Dense": lambda x: xt.vmap(lambda model, x: x)(nn.Dense(1, 1), x),
    "no argument is mapped": lambda x: xt.vmap(abs, None)(x),
    r"in_axes has the entries \[0, 1\]": lambda x: xt.vmap(abs, (0, 0))(x),
    "differs from row to row": lambda x: xt.vmap(abs, 0, None)(x),
    "cannot be stacked": lambda x: xt.vmap(lambda x: "text")(x),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_axes_are_named(message):
    with pytest.raises(ValueError, match=f"{message}.*test_vmap.py:"):
        BAD[message](xt.ones(3))
