"""float16 and bfloat16 are formats for storing: an op computes in float32, and rounds once."""

import copy
import inspect
import pickle

import numpy as np
import pytest
from half_support import HALVES, distance, draw, halves, rounded_once, single, widened
from lesser_devices import has_doubles
from support import check

import xtensor as xt
from xtensor._namespace import elementwise

both_ways = pytest.mark.parametrize("way", [lambda f: f, xt.compile], ids=["eager", "compiled"])


def every_number(half):
    return np.arange(1 << 16).astype(np.uint16).view(half.dtype)


def is_comparable(values):
    """A device may flush the subnormal numbers of float32, which bfloat16 shares."""
    return ~((abs(values) < 2e-38) & (values != 0))


@halves
@both_ways
def test_widening_is_exact(half, way):
    data = every_number(half)
    got = xt.to_numpy(way(lambda x: x.astype(xt.float32))(xt.asarray(data)))
    with np.errstate(invalid="ignore"):
        want = data.astype(np.float32)
    np.testing.assert_array_equal(got, want)
    assert (np.signbit(got) == np.signbit(want))[want == want].all()


@halves
@both_ways
def test_narrowing_goes_to_the_nearest_even(half, way, schedules):
    with np.errstate(all="ignore"):
        exact = every_number(half).astype(np.float32)
        ties = exact[:-1] / 2 + exact[1:] / 2
        odd_nans = np.array([0x7F800001, 0xFF800001, 0x7FFFFFFF], np.uint32).view(np.float32)
        edges = np.float32([65519.9, 65520, 1e30, -3.4e38, 1e-30])
        values = np.concatenate([ties, *(np.nextafter(ties, ties * n) for n in (0, 2)), edges])
        values = np.concatenate([values[is_comparable(values)], odd_nans])
        values = np.resize(values, -(-len(values) // 8) * 8)
        want = values.astype(half.dtype).astype(np.float32)
    np.testing.assert_array_equal(single(way(lambda x: x.astype(half))(xt.asarray(values))), want)


@halves
@both_ways
def test_a_double_is_rounded_once(half, way):
    eps = xt.finfo(half).eps
    values, want = [1 + eps / 2 + 2.0**-40, -1 - 1.5 * eps + 2.0**-40], [1 + eps, -1 - eps]
    assert xt.asarray(values, dtype=half).tolist() == want
    assert xt.asarray(np.array(values), dtype=half).tolist() == want
    assert way(lambda: xt.full(2, values[0], dtype=half))().tolist() == [want[0]] * 2
    if has_doubles():
        assert way(lambda x: x.astype(half))(xt.asarray(values)).tolist() == want


def functions(count):
    for name, f in vars(elementwise).items():
        is_public = inspect.isfunction(f) and getattr(xt, name, None) is f
        is_rounded = not name.startswith(("bitwise", "logical", "nextafter", "clip"))
        if is_public and is_rounded and len(inspect.signature(f).parameters) == count:
            yield f


@halves
@both_ways
def test_every_elementwise_function(half, way):
    specials = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan, 0.5, 2.5, 60000.0]
    x, y = (
        xt.concat([draw(half, 54, seed=n) * 3, xt.asarray(specials, dtype=half)]) for n in (0, 1)
    )
    table = [*functions(1), *functions(2)]

    def everything(x, y):
        return [f(*(x, y)[: len(inspect.signature(f).parameters)]) for f in table]

    y = xt.roll(y, 3)
    assert len(table) > 50
    for f, got, want in zip(
        table, way(everything)(x, y), everything(*widened([x, y])), strict=True
    ):
        if want.dtype is xt.bool:
            check(got, xt.to_numpy(want))
        else:
            near = xt.to_numpy(want.astype(half)).astype(np.float32)
            options = {"rtol": 1.01 * xt.finfo(half).eps, "atol": 1e-7, "err_msg": f.__name__}
            np.testing.assert_allclose(single(got), near, **options)
            assert got.dtype is half and np.mean(np.isclose(single(got), near, 0, 0, True)) > 0.9


@halves
def test_fused_steps_round_as_single_ones_do(half, schedules):
    def f(x, y, z):
        return xt.where(x > 0.1, (x * y + x) * 0.3 - y / 7, z).astype(half) + x[0]

    args = draw(half, 64, 1032), draw(half, 64, 1032, seed=1), draw(xt.float32, 1032)
    for part in (slice(None), slice(4, None), slice(1, None), slice(None, None, -2)):
        own = [x[..., part] for x in args]
        check(xt.compile(f)(*own).astype(xt.float32), single(f(*own)))


@halves
@both_ways
def test_scalars_are_weak_and_keep_their_range(half, way):
    x = xt.asarray([1000.0, 0.1, -3.0], dtype=half)
    for scalar in (1e5, 3e5):  # the second is a compiled function's argument all the same
        rounded_once(way(lambda x, n: x / n)(x, scalar), single(x) / np.float32(scalar), half)
    assert way(lambda x, n: x == n)(x, 0.1).tolist() == [False, True, False]
    assert way(lambda x: x <= 0.1)(x).tolist() == [False, True, True]
    x *= 1e-3
    assert x.dtype is half and x[0] == 1


def test_promotion():
    for half in HALVES:
        wanted = {xt.bool: half, xt.uint8: half, xt.int16: xt.float32, xt.int64: xt.float64}
        wanted |= {xt.float32: xt.float32, xt.float64: xt.float64, xt.complex64: xt.complex64}
        assert {other: xt.result_type(half, other) for other in wanted} == wanted
        assert xt.result_type(half, 1.0) is half and xt.result_type(half, 1j) is xt.complex64
        assert xt.isdtype(half, "real floating") and xt.can_cast(half, xt.float32)
        assert str(half) not in xt.__array_namespace_info__().dtypes()
        assert xt.asarray([1], dtype=str(half)).dtype is half and np.dtype(half).itemsize == 2
    assert (xt.ones(2, dtype=xt.float16) + xt.ones(2, dtype=xt.bfloat16)).dtype is xt.float32
    assert (xt.finfo(xt.float16).max, xt.finfo(xt.bfloat16).eps) == (65504, 2.0**-7)


@halves
def test_nextafter_takes_one_step(half):
    info, step = xt.finfo(half), xt.finfo(half).tiny * xt.finfo(half).eps
    x = xt.asarray([1, 1, -1, info.max, np.inf, 2, np.nan, 1], dtype=half)
    goal = xt.asarray([2, 0, 5, np.inf, 0, 2, 1, np.nan], dtype=half)
    want = [1 + info.eps, 1 - info.eps / 2, info.eps / 2 - 1, np.inf, info.max, 2, np.nan, np.nan]
    np.testing.assert_array_equal(single(xt.nextafter(x, goal)), np.float32(want))
    assert xt.nextafter(xt.zeros(1, dtype=half), -1).tolist() == [-step]
    assert xt.grad(lambda x: xt.nextafter(x, 9).sum())(x[:3]).tolist() == [1, 1, 1]


MANY_OPS = {
    "sum": lambda x: xt.sum(x, axis=1),
    "sum of columns": lambda x: xt.sum(x, axis=0),
    "sum of three": lambda x: xt.sum(x[:3], axis=0),
    "sum of all": xt.sum,
    "prod": lambda x: xt.prod(x[:, :20], axis=1),
    "mean": lambda x: xt.mean(x, axis=1),
    "mean of all": xt.mean,
    "var": lambda x: xt.var(x, axis=1),
    "std": xt.std,
    "max": lambda x: xt.max(x, axis=0),
    "cumulative_sum": lambda x: xt.cumulative_sum(x, axis=1),
    "cumulative_prod": lambda x: xt.cumulative_prod(x[:, :40], axis=1),
    "sort": lambda x: xt.sort(x, descending=True),
    "take": lambda x: x[xt.asarray([5, 0, 5])],
    "matmul": lambda x: x @ x.T,
    "deep matmul": lambda x: x.reshape((16, -1)) @ x.reshape((-1, 16)),
    "vector product": lambda x: x @ x[0],
    "outer product": lambda x: x[:, :1] @ x[:1, :9],
    "vecdot": lambda x: xt.vecdot(x, x),
    "tensordot": lambda x: xt.tensordot(x, x.T, axes=1),
    "einsum": lambda x: xt.einsum("ij,ij,ij->i", x, x, x),
    "einsum of sums": lambda x: xt.einsum("ij,kl->ik", x[:2, :200], x[:3, :200]),
    "diff": lambda x: xt.diff(x, n=3),
    "trace": lambda x: xt.linalg.trace(x),
    "cross": lambda x: xt.linalg.cross(x[:, :3], x[:, 3:6]),
    "vector_norm": lambda x: xt.linalg.vector_norm(x, axis=1),
    "p-norm": lambda x: xt.linalg.vector_norm(x, axis=1, ord=3),
    "matrix_norm": xt.linalg.matrix_norm,
    "nansum": xt.nansum,
    "nanmean": xt.nanmean,
    "nanvar": lambda x: xt.nanvar(x, axis=1),
    "nanstd": xt.nanstd,
    "median": lambda x: xt.median(x, axis=1),
    "quantile": lambda x: xt.quantile(x, 0.3, axis=1),
    "nanquantile": lambda x: xt.nanquantile(x, 0.3, axis=1),
    "convolve": lambda x: xt.convolve(x[0], x[1, :300]),
    "top_k": lambda x: xt.top_k(x, 3)[0],
    "clip": lambda x: xt.clip(x, 0.75, 1.25),
    "logsumexp": lambda x: xt.special.logsumexp(x, axis=1),
    "softmax": lambda x: xt.special.softmax(x, axis=1),
    "log_softmax": lambda x: xt.special.log_softmax(x, axis=1),
}


@halves
@both_ways
@pytest.mark.parametrize("name", MANY_OPS)
def test_sums_neither_stall_nor_overflow(name, half, way):
    x, f = draw(half, 32, 4104, low=0.5, high=1.5), MANY_OPS[name]
    rounded_once(way(f)(x), f(widened(x)), half, slack=1e-5)


@halves
def test_sums_and_products_with_a_gpus_schedules(half, gpu_shapes):
    x = draw(half, 32, 4104, low=0.5, high=1.5)
    for name in ("sum", "sum of columns", "mean of all", "var", "matmul", "deep matmul"):
        for f in (MANY_OPS[name], xt.compile(MANY_OPS[name])):
            rounded_once(f(x), MANY_OPS[name](widened(x)), half, slack=1e-5)


@halves
def test_every_special_function(half):
    x, y = draw(half, 40, low=0.1, high=0.9), draw(half, 40, seed=1, low=0.1, high=0.9)
    for name in xt.special.__all__:
        f = getattr(xt.special, name)
        count = sum(p.default is p.empty for p in inspect.signature(f).parameters.values())
        args = [2, x] if name in ("polygamma", "multigammaln") else [x, y, x][:count]
        args = [x + 1, 2] if name == "multigammaln" else args
        rounded_once(f(*args), f(*widened(args)), half, slack=1e-6)


@halves
def test_positions_and_writes(half):
    x = draw(half, 5, 300)
    wide, order = widened(x), xt.sort(x[0])
    for f in (xt.argsort, xt.argmax, xt.argmin, xt.count_nonzero, xt.signbit):
        check(f(x), xt.to_numpy(f(wide)))
    check(xt.searchsorted(order, x[1]), xt.to_numpy(xt.searchsorted(widened(order), wide[1])))
    check(xt.unique_counts(x).counts, xt.to_numpy(xt.unique_counts(wide).counts))
    for each in (x, wide):
        each[xt.asarray([3, 1, 3])] = each[:3] * 2
        each[each < 0] = 0.5
        each[0, ::2] = xt.arange(150)
    check(widened(x), xt.to_numpy(wide))
    rounded_once(xt.linspace(0, 3000, 2501, dtype=half), np.linspace(0, 3000, 2501), half)
    rounded_once(xt.arange(5000, dtype=half), np.arange(5000.0), half)


@halves
@both_ways
def test_gradients_keep_their_digits(half, way):
    def grads(f, *args):
        return way(xt.grad(lambda *a: f(*a).astype(xt.float32).sum(), tuple(range(len(args)))))(
            *args
        )

    x, w = draw(half, 3000, 2), draw(xt.float32, 2)
    by_x, by_w = grads(lambda x, w: x * w, x, w)
    assert (by_x.dtype, by_w.dtype) == (half, xt.float32)
    assert distance(by_w, single(x).sum(0)) < 1e-5
    assert grads(lambda row: x + row, x[0])[0].tolist() == [xt.asarray(3000, dtype=half).item()] * 2
    assert grads(lambda row: row[xt.zeros(4096, dtype=xt.int64)], x[0])[0].tolist() == [4096, 0]
    small = xt.asarray([1e-5, 300.0], dtype=half)
    for f in (lambda x: xt.log(x) * 1e-2, lambda x: 1e-6 / x, xt.sqrt, lambda x: xt.atan(x) * 1e4):
        assert distance(grads(f, small)[0], grads(f, widened(small))[0]) < 2 * xt.finfo(half).eps


@halves
def test_the_gradient_of_many_uses_does_not_stall(half):
    w, ones = xt.ones(2, dtype=half), xt.ones(2, dtype=xt.float32)
    assert xt.grad(lambda w: sum(w * ones for _ in range(2304)).sum())(w).tolist() == [2304] * 2

    def looped(w):
        return xt.scan(lambda total, _: (total + w, None), ones, length=4096)[0].sum()

    for f in (xt.grad(looped), xt.compile(xt.grad(looped))):
        assert f(w).dtype is half and f(w).tolist() == [4096] * 2


@halves
def test_loops_and_batches(half):
    def step(u, x):
        return xt.tanh(u * 0.9 + x) + xt.sum(u * x) / 8, u @ x

    u, xs = draw(half, 6), draw(half, 40, 6)
    want, ys = u, []
    for x in xs:
        want, y = step(want, x)
        ys.append(y)
    got = xt.compile(lambda u, xs: xt.scan(step, u, xs))(u, xs)
    assert got[0].dtype is half and distance(got[1], xt.stack(ys)) < 3 * xt.finfo(half).eps
    assert xt.vmap(step, (None, 0))(u, xs)[1].dtype is half
    assert xt.while_loop(lambda u: u < 100, lambda u: u * 2, xt.ones((), dtype=half)) == 128
    assert xt.jvp(xt.exp, (u,), (u,))[1].dtype is half


@halves
def test_random_draws(half):
    generator = xt.random.Generator(1)
    unit = single(generator.uniform(100_000, dtype=half))
    assert unit.min() >= 0 and unit.max() < 1 and abs(unit.mean() - 0.5) < 0.005
    narrow = single(generator.uniform(2000, low=0.1, high=0.102, dtype=half))
    assert narrow.min() >= 0.1 and narrow.max() < 0.102
    for name in ("normal", "truncated_normal"):
        got, want = (
            getattr(xt.random.Generator(2), name)(999, dtype=d) for d in (half, xt.float32)
        )
        rounded_once(got, want, half)
    picks = generator.categorical(xt.zeros(3000, dtype=half), (200,))
    assert len(np.unique(xt.to_numpy(picks))) > 180 and picks.max() > 2700
    assert 4500 < generator.bernoulli(xt.full(10_000, 0.5, dtype=half)).sum() < 5500


@halves
def test_printing_copying_and_pickling(half, device):
    x = xt.asarray([[0.1, -2.5], [64, np.nan]], dtype=half)
    text = repr(x)
    assert "0.1," in text and "64." in text and "nan" in text and f"dtype={half}" in text
    assert f"{x[0, 1]:.1f}" == "-2.5" and float(x[0, 1]) == -2.5 and int(x[1, 0]) == 64
    assert pickle.loads(pickle.dumps(half)) is half
    copies = pickle.loads(pickle.dumps(x)), copy.deepcopy(x), xt.asarray(np.asarray(x))
    for twin in (*copies, x.to_device("cpu").to_device(device)):
        assert twin.dtype is half
        check(twin.view(xt.uint16), xt.to_numpy(x.view(xt.uint16)))
    assert (x * np.asarray(x)[0, 1]).tolist()[0][1] == 6.25


@halves
def test_factorizations_and_ffts_name_the_remedy(half):
    x, la = xt.eye(3, dtype=half), xt.linalg
    names = "cholesky det eig eigh eigvals eigvalsh inv matrix_rank pinv qr slogdet svd svdvals"
    calls = [getattr(la, name) for name in names.split()]
    calls += [lambda x, f=f: f(x, x) for f in (la.solve, la.solve_triangular, la.lstsq)]
    calls += [getattr(xt.fft, name) for name in ("fft", "ifftn", "rfft", "irfft", "hfft", "ihfft")]
    for call in (*calls, lambda x: la.matrix_power(x, -1)):
        with pytest.raises(TypeError, match=rf"does not take {half}.*xt\.float32"):
            call(x)
    assert la.matrix_power(x, 3).dtype is half
