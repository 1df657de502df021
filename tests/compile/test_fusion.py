"""What fuses into how many kernels, and that the fused kernels are right."""

import numpy as np
import pytest
import scipy.special
import scipy.stats
from support import arr, check

import xtensor as xt
from xtensor import nn
from xtensor._backends.commands import CommandList
from xtensor._backends.kernels import products
from xtensor._backends.kernels.shortcuts import Shortcut, stand_in
from xtensor._backends.kernels.specialization import Specializer
from xtensor._compile import program


def gelu(xp, x):
    return 0.5 * x * (1 + xp.tanh(0.7978845608 * (x + 0.044715 * x**3)))


def softmax(xp, x):
    e = xp.exp(x - xp.max(x, axis=-1, keepdims=True))
    return e / xp.sum(e, axis=-1, keepdims=True)


def zscore(xp, x):
    return (x - xp.mean(x, axis=-1, keepdims=True)) / xp.std(x, axis=-1, keepdims=True)


def nbody(xp, p):
    d = p[None, :, :] - p[:, None, :]
    return xp.sum(d * (xp.sum(d * d, axis=-1, keepdims=True) + 0.01) ** -1.5, axis=1)


def nbody_by_parts(xp, p):
    dx, dy, dz = (p[None, :, k] - p[:, None, k] for k in range(3))
    square = dx * dx + dy * dy + dz * dz + 0.01
    scale = 1 / (square * xp.sqrt(square))
    return [xp.sum(d * scale, axis=1) for d in (dx, dy, dz)]


@pytest.fixture
def programs(monkeypatch):
    """The programs that get built during the test."""
    built, build = [], program.Program.__init__
    monkeypatch.setattr(program.Program, "__init__", lambda *a: built.append(a[0]) or build(*a))
    return built


def launches(built):
    return len(built.commands)


def sample(shape, dtype=np.float32):
    return np.random.default_rng(0).normal(size=shape).astype(dtype)


@pytest.mark.parametrize("shape", [(7, 33), (4, 50, 512), (1100, 10)])
@pytest.mark.parametrize("f", [gelu, softmax, zscore])
def test_one_kernel(f, shape, programs):
    a = sample(shape)
    check(xt.compile(lambda x: f(xt, x))(arr(a)), f(np, a.astype(float)), rtol=1e-5, atol=1e-6)
    assert launches(programs[0]) == 1
    assert programs[0].workspaces == []


def test_a_gpu_spreads_one_long_row_over_its_groups(device, gpu_shapes, programs):
    a = sample((1 << 16,))
    check(xt.compile(lambda x: zscore(xt, x))(arr(a)), zscore(np, a.astype(float)), atol=1e-5)
    assert (launches(programs[0]) > 1) == (device.kind != "cpu")


def test_exp_over_all_of_float32():
    edges = np.float32([0, np.inf, -np.inf, np.nan, 88.72283, 88.72284, -87.4, -103.9, -104.1])
    a = np.concatenate([np.arange(0, 2**32, 40_009).astype("uint32").view("float32"), edges])
    with np.errstate(all="ignore"):
        want = np.exp(a.astype(float)).astype("float32")
    check(xt.compile(xt.exp)(arr(a)), want, rtol=2.4e-7, atol=3e-45)


def test_a_large_transposed_operand():
    def f(x, y):
        y += x.T
        return x - y.T

    a, b = sample((520, 512)), sample((512, 520)) * 2
    x, y = arr(a), arr(b)
    check(xt.compile(f)(x, y), f(a, b))
    check(y, b)


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("shape", [(2200, 31), (2200, 32), (700, 100), (5, 16384), (3, 192, 128)])
@pytest.mark.parametrize("f", [softmax, zscore])
def test_row_kernels_on_arrays_beyond_the_cache(f, shape):
    a = sample(shape)
    compiled = xt.compile(lambda x: f(xt, x))
    check(compiled(arr(a)), f(np, a.astype(float)), rtol=1e-5, atol=1e-6)
    check(compiled(arr(a).mT), f(np, a.mT.astype(float)), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("f", [softmax, zscore])
def test_row_kernels_as_a_gpu_gets_them(f, gpu_shapes):
    for shape in [(70, 1024), (33, 2001)]:
        a = sample(shape)
        compiled = xt.compile(lambda x: f(xt, x))
        check(compiled(arr(a)), f(np, a.astype(float)), rtol=1e-5, atol=1e-6)
        check(compiled(arr(a).T), f(np, a.T.astype(float)), rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("f", [nbody, nbody_by_parts])
def test_nbody_stores_no_pairs(f, programs):
    a = sample((400, 3), np.float64)
    check(xt.asarray(xt.compile(lambda p: f(xt, p))(arr(a))), f(np, a), atol=1e-9)
    assert launches(programs[0]) <= 2
    assert sum(workspace.size for workspace in programs[0].workspaces) < 400 * 400


def test_optimizer_update_is_a_few_kernels(programs):
    tree = [xt.ones((n, 3)) for n in range(1, 13)]
    opt = nn.optim.Adam(tree, lr=0.5)
    xt.compile(lambda opt, tree, grads: opt.step(tree, grads))(opt, tree, [-x for x in tree])
    check(tree[4], np.full((5, 3), 1.5), rtol=1e-7)
    assert launches(programs[0]) <= 3
    assert sum(workspace.size for workspace in programs[0].workspaces) <= 2048


def test_temporaries_share_memory(programs):
    def chain(x):
        for _ in range(10):
            x = xt.tanh(x @ x)
        return x

    x = arr(sample((32, 32), np.float64) / 4)
    check(xt.compile(chain)(x), xt.to_numpy(chain(x)), atol=1e-6)
    assert programs[0].workspaces[0].size <= 2 * x.nbytes


def test_writes_in_a_loop_copy_nothing(programs):
    def fill(table):
        for row in range(1, 20):
            before = table[row - 1] * 2
            table[row - 1] = 0
            table[row] = before + 1

    table = xt.zeros((20, 50))
    xt.compile(fill)(table)
    check(table[:, 0], [0] * 19 + [2**19 - 1])
    assert sum(workspace.size for workspace in programs[0].workspaces) < table.nbytes / 4


def test_dead_repeated_and_constant_work_is_dropped(whole_products):
    def f(x):
        xt.sort(x)
        return (x @ x) + (x @ x) + xt.cumulative_sum(xt.asarray([1.0, 2.0]))

    compiled = xt.compile(f)
    with xt.profile() as profile:
        result = compiled(xt.eye(2))
    check(result, [[3, 3], [1, 5]])
    assert [event.name for event in profile.events if event.is_compiled] == ["matmul", "add"]


@pytest.mark.parametrize("axis", [0, 1, None])
def test_long_float32_reductions_stay_accurate(axis):
    a = np.random.default_rng(3).uniform(90.5, 91.5, (1_000_000, 2)).astype(np.float32)
    a = a.T.copy() if axis == 1 else a
    mean, spread = xt.compile(lambda x: (xt.mean(x, axis=axis), xt.var(x, axis=axis)))(arr(a))
    check(mean, a.mean(axis=axis, dtype=float), rtol=1e-5)
    check(spread, a.var(axis=axis, dtype=float), rtol=1e-4)


def test_special_values_survive_fusion():
    values = [0.0, -0.0, 1e-42, -1.5, 3.0, 1e30, np.inf, -np.inf, np.nan]
    names = [
        "exp",
        "log",
        "sin",
        "cos",
        "tan",
        "tanh",
        "sinh",
        "cosh",
        "asin",
        "acos",
        "atan",
        "expm1",
        "log1p",
        "log2",
        "log10",
    ]

    def f(x):
        powers = [x**power for power in (0.5, -0.5, 1.5, -1.5, -1, -2, 2.5)]
        rows = xt.reshape(x, (-1, 9))
        extremes = [xt.max(rows, axis=1), xt.argmax(rows, axis=1), xt.min(rows[:, :8], axis=0)]
        return [*(getattr(xt, name)(x) for name in names), *powers, *extremes]

    x = arr(values * 8, np.float32)
    for got, want in zip(xt.compile(f)(x), f(x), strict=True):
        check(got, xt.to_numpy(want), rtol=1e-6, atol=1e-44)


def test_convolutional_gradient(gpu_shapes):
    def loss(w, b, x):
        pooled = nn.max_pool2d(nn.relu(nn.bias_add(nn.conv2d(x, w, padding="same"), b)), 2)
        return xt.sum(nn.max_pool2d(pooled, 3, stride=2, padding="same") ** 2)

    gradient = xt.grad(loss, argnums=(0, 1))
    arrays = [arr(sample(shape, np.float64)) for shape in [(3, 3, 1, 32), (32,), (16, 12, 12, 1)]]
    for got, want in zip(xt.compile(gradient)(*arrays), gradient(*arrays), strict=True):
        check(got, xt.to_numpy(want), rtol=1e-10)


@pytest.mark.parametrize("f", [scipy.special.logsumexp, scipy.special.softmax, scipy.stats.zscore])
def test_scipy_compiles_unmodified(f):
    compiled = xt.compile(f)
    for scale in (1, 1000):
        a = sample((5, 9), np.float64) * scale
        check(compiled(arr(a), axis=1), f(a, axis=1), rtol=1e-12, atol=1e-300)


@pytest.mark.parametrize(
    ("images", "filters", "options", "dtype"),
    [
        ((3, 13, 11, 32), (3, 2, 32, 64), {"padding": "same", "dilation": (1, 2)}, np.float32),
        ((5, 31, 29, 3), (5, 5, 3, 32), {"padding": 3, "stride": (2, 1)}, np.float64),
        ((40, 30, 28, 1), (3, 4, 1, 32), {"stride": 2, "dilation": (2, 1)}, np.float32),
        ((9, 20, 21, 2), (2, 3, 2, 64), {"padding": ((0, 2), (3, 1))}, np.float32),
    ],
)
def test_convolutions_with_many_channels(images, filters, options, dtype):
    def f(x, w):
        out, pullback = xt.vjp(lambda x, w: nn.conv2d(x, w, **options), x[:, ::-1], w)
        return out, *pullback(xt.sin(out))

    x, w = arr(sample(images, dtype)), arr(sample(filters, dtype) / 10)
    for got, want in zip(xt.compile(f)(x, w), f(x, w), strict=True):
        want = xt.to_numpy(want)
        check(got, want, atol=300 * np.finfo(dtype).eps * abs(want).max())


@pytest.mark.devices("opencl", "cuda")
@pytest.mark.parametrize(
    ("left", "right"), [((40, 36), (36, 44)), ((5000, 3), (3, 3)), ((7, 5, 33), (7, 33, 2))]
)
def test_small_products_fuse_on_a_gpu(gpu_shapes, left, right):
    a, b = sample(left, "float32").round(), sample(right, "float32").round()
    f = xt.compile(lambda a, b: abs(a @ b) + 1)
    for lay in (arr, lambda x: arr(x.mT.copy()).mT):
        operands = lay(a), lay(b)
        with xt.profile() as profile:
            result = f(*operands)
        check(result, abs(a @ b) + 1)
        assert len(profile.events) == 1


@pytest.mark.devices("opencl", "cuda")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_every_tiling_of_a_product_is_right(device, gpu_shapes, monkeypatch, dtype):
    monkeypatch.setattr(products, "_TRIED_TILINGS", len(products.GPU_TILINGS))
    monkeypatch.setattr(products, "TUNED_WORK", 1)
    a, b = sample((260, 300), dtype).round(), sample((300, 132), dtype).round()
    backend, operands = device._backend, (arr(a), arr(b.T.copy()).T)
    recorder = backend.onto(CommandList(Specializer()))
    for way in backend.products.matmul_ways(recorder, *operands).values():
        given, commands = [stand_in(x) for x in operands], CommandList(Specializer())
        result = backend.record(way, given, commands)
        check(Shortcut(backend.launcher, commands, given, result)(*operands), a @ b)
    check(xt.compile(xt.matmul)(*operands), a @ b)


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "batch, height, depth, width",
    [((), 256, 128, 64), ((), 301, 259, 45), ((), 517, 70, 10), ((2, 3), 33, 130, 37)],
)
def test_products_on_the_host(batch, height, depth, width, dtype):
    def f(a, b, transposed):
        return a @ b, transposed.mT @ b[..., ::-1], a[..., ::-1, :] @ b.mT.copy().mT

    a, b = sample((*batch, height, depth), dtype).round(), sample((depth, width), dtype).round()
    a[..., -1, 0], b[-1, 0] = np.inf, np.nan
    b = np.broadcast_to(b.T.copy().T, (*batch, depth, width))
    with np.errstate(invalid="ignore"):
        wanted = a @ b, a @ b[..., ::-1], a[..., ::-1, :] @ b
    for got, want in zip(xt.compile(f)(arr(a), arr(b), arr(a.mT.copy())), wanted, strict=True):
        check(got, want)


@pytest.mark.parametrize("parts", [(0, 1, 2), (2, 0), (0, 1, 1, 2)])
def test_the_gradient_of_large_slices(parts):
    """Where they cover the array, its zeros are neither written nor read."""

    def loss(x):
        return sum(xt.sum(xt.sin(x[:, n] * (1 + n))) for n in parts)

    x = xt.random.normal((700, 3, 128), dtype=xt.float32)
    check(xt.compile(xt.grad(loss))(x), xt.to_numpy(xt.grad(loss)(x)), atol=1e-5)


def test_a_large_fill_that_is_read_between_its_writes():
    def f(x):
        whole = xt.full((2, *x.shape), 3.0, dtype=x.dtype)
        whole[0] = x + whole[0]
        between = xt.sum(whole, axis=0)
        whole[1] = x * whole[1] + whole[0]
        return whole, between

    x = xt.random.normal((1 << 18,), dtype=xt.float32)
    for got, want in zip(xt.compile(f)(x), f(x), strict=True):
        check(got, xt.to_numpy(want))
