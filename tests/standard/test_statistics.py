"""Reductions, running totals, truth tests and differences."""

import numpy as np
import pytest
from standard.samples import DTYPES, LAYOUTS, REAL, both, edge_values, equal, same, sample
from support import arr, check

import xtensor as xt
from xtensor._backends.cpu import parallel

AXES = [None, 0, 1, -1, (0, 2), (2, 1), ()]


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype(dtype):
    x, a = both(sample((4, 70), dtype, high=9))
    equal(xt.sum(x, axis=1), a.sum(axis=1))
    equal(xt.prod(x[:, :5], axis=1), a[:, :5].prod(axis=1))
    equal(xt.cumulative_sum(x, axis=1), a.cumsum(axis=1))
    equal(xt.cumulative_prod(x, axis=0), a.cumprod(axis=0))
    for name in ("any", "all", "count_nonzero"):
        equal(getattr(xt, name)(x, axis=0), getattr(np, name)(a, axis=0))
    for name in ("mean", "var", "std"):
        want = getattr(np, name)(a, axis=1)
        rtol = 16 * np.finfo(want.dtype).eps
        check(getattr(xt, name)(x, axis=1), want, rtol=rtol, dtype=want.dtype)


@pytest.mark.parametrize("dtype", REAL)
def test_extremes_of_edge_values(dtype):
    values = edge_values(dtype)
    a = np.random.default_rng(0).choice(values, (60, 3))
    a = np.concatenate([a, np.repeat(values[:, None], 3, axis=1)])
    for name in ("max", "min", "argmax", "argmin"):
        equal(getattr(xt, name)(arr(a), axis=1), getattr(np, name)(a, axis=1))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_axes_and_layouts(layout, schedules):
    x, a = both(sample((6, 5, 40)), layout)
    for axis in AXES:
        for keepdims in (False, True):
            options = {"axis": axis, "keepdims": keepdims}
            equal(xt.sum(x, **options), np.sum(a, **options))
            equal(xt.all(x, **options), np.all(a, **options))
            if a.size:
                equal(xt.max(x, **options), np.max(a, **options))
                check(xt.var(x, **options), np.var(a, **options), rtol=1e-13)
            if a.size and not isinstance(axis, tuple):
                equal(xt.argmin(x, **options), np.argmin(a, **options))
    for axis in range(3):
        options = {"axis": axis, "include_initial": axis == 1}
        equal(xt.cumulative_sum(x, **options), np.cumulative_sum(a, **options))


@pytest.mark.parametrize(
    "shape", [(70_001,), (300, 256), (3, 40_000), (40_000, 3), (20_000, 4), (64, 33, 40)], ids=str
)
def test_sizes_that_span_work_groups(shape, schedules):
    a = sample(shape, "float32")
    holed = a.copy()
    holed.flat[[5, a.size // 2, a.size - 1]] = np.nan
    for axis in (None, *range(a.ndim)):
        equal(xt.sum(arr(a), axis=axis), a.sum(axis=axis))
        for values in (a, holed):
            equal(xt.argmax(arr(values), axis=axis), values.argmax(axis=axis))
    for axis in range(a.ndim):
        equal(xt.cumulative_sum(arr(a), axis=axis), a.cumsum(axis=axis))
    equal(xt.min(arr(holed), axis=-1), holed.min(axis=-1))


@pytest.mark.parametrize("view", ["rows", "columns", "reversed", "constant"])
def test_float32_accuracy_over_a_million_terms(view, schedules):
    a = np.random.default_rng(0).uniform(90.5, 91.5, (1_000_000, 2)).astype(np.float32)
    axis = int(view == "rows")
    a = np.ascontiguousarray(a.T) if axis else a
    x, a = both(a, {"reversed": "reversed", "constant": "broadcast"}.get(view, "contiguous"))
    exact = a.astype(np.float64)
    for name in ("sum", "mean", "var", "std"):
        want = getattr(np, name)(exact, axis=axis)
        check(getattr(xt, name)(x, axis=axis), want, rtol=1e-4, dtype=np.float32)
    check(xt.sum(x), exact.sum(), rtol=1e-4)
    check(xt.vecdot(x, x, axis=axis - 2), (exact**2).sum(axis), rtol=1e-4)
    check(xt.cumulative_sum(x, axis=axis), exact.cumsum(axis), rtol=1e-4, dtype=np.float32)


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("axis", [None, 0, 2, (2, 1), ()])
@pytest.mark.parametrize("shape", [(1, 1500, 1501), (3, 7, 100_003)])
def test_reductions_that_threads_share(shape, axis, monkeypatch):
    monkeypatch.setattr(parallel, "cores", lambda: 8)
    a = np.random.default_rng(0).integers(-9, 10**6, shape).astype("float64")
    for name in ("sum", "max", "min", "any"):
        want = getattr(np, name)(a, axis, keepdims=True)
        check(getattr(xt, name)(arr(a), axis=axis, keepdims=True), want, dtype=want.dtype)
    a[-1, -1, -1] = np.nan
    check(xt.max(arr(a) * arr(a[0, 0]), axis=axis), (a * a[0, 0]).max(axis))


@pytest.mark.parametrize("shape", [(1100, 3), (70, 31, 2), (1025, 1, 5)])
def test_long_sums_over_leading_axes(shape):
    a, axes = (np.arange(np.prod(shape)) % 11).astype("float32"), tuple(range(len(shape) - 1))
    a = a.reshape(shape)
    check(xt.sum(arr(a), axis=axes, keepdims=True), a.sum(axes, keepdims=True), dtype="float32")
    check(xt.sum(arr(a * 1j), axis=axes), a.sum(axes) * 1j, dtype="complex64")


@pytest.mark.parametrize("offset", [3, 150, 3000])
def test_variance_at_a_moderate_offset(offset):
    a = np.random.default_rng(0).normal(offset, 1, (300, 200)).astype(np.float32)
    for axis in (0, 1):
        check(xt.var(arr(a), axis=axis), a.astype(float).var(axis), rtol=5e-7)


def test_variance_at_a_large_offset():
    a = 1e9 + sample(1000)
    check(xt.var(arr(a)), np.var(a - 1e9), rtol=1e-12)
    b = np.random.default_rng(0).normal(10_000.3, 0.01, (1_000_000, 2)).astype(np.float32)
    check(xt.var(arr(b), axis=0), b.astype(np.float64).var(axis=0), rtol=1e-4)
    check(xt.var(arr(b)), b.astype(np.float64).var(), rtol=1e-4)


@pytest.mark.parametrize("mode", [lambda f: f, xt.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(("size", "axis"), [(7, 1), (1001, 0), (4001, 1), (70_001, 0)])
def test_variance_keeps_its_digits(size, axis, mode, schedules):
    noise = np.random.default_rng(0).normal(size=size)
    first = np.arange(size) == 0
    lines = [noise, 1013.2 + 0.01 * noise, 0.3 * (noise > 0), np.where(first, 1e6, noise)]
    lines += [np.where(first, 2**24 - 1, 2**24), np.full(size, 293.15), np.full(size, -3e38)]
    a = np.stack(lines, 1 - axis).astype(np.float32)
    exact = a.astype(float)
    exact -= np.take(exact, [-1], axis)

    @mode
    def spread(x):
        return xt.var(x, axis=axis), xt.grad(lambda x: xt.std(x, axis=axis).sum())(x)

    variance, slopes = spread(arr(a))
    check(variance, exact.var(axis), rtol=2e-6)
    deviations, std = exact - exact.mean(axis, keepdims=True), exact.std(axis, keepdims=True)
    check(slopes, deviations / np.where(std, std, 1) / size, rtol=2e-6, atol=1e-6 / size)


@pytest.mark.parametrize("mode", [lambda f: f, xt.compile], ids=["eager", "compiled"])
def test_variance_beyond_the_finite(mode):
    rows = [[np.inf, 1], [1, -np.inf], [np.nan, 1], [3e38, -3e38], [3e38, -1e38], [1e30, 2e30]]
    variance = mode(lambda x: xt.var(x, axis=1))(arr(rows, "float32"))
    check(variance, [np.nan] * 3 + [np.inf] * 3)
    assert mode(lambda x: xt.var(x, axis=1))(xt.ones((0, 3))).shape == (0,)
    check(mode(lambda x: xt.std(x, axis=0))(xt.ones((0, 3))), [np.nan] * 3)


def test_integer_totals_are_exact_and_wrap():
    big = np.array([2**62, 1, 1, -(2**62), 2**53 + 1])
    same(xt.sum(arr(big)), big.sum())
    same(xt.cumulative_sum(arr(big)), big.cumsum())
    same(xt.prod(arr([3] * 39)), 3**39)
    same(xt.cumulative_prod(arr([3] * 100)), np.cumprod([3] * 100))
    same(xt.sum(arr([200, 200], "uint8")), np.uint64(400))
    same(xt.sum(arr([100, 100], "int8"), dtype=xt.int8), np.int8(-56))
    same(xt.sum(arr([1.7, 1.7]), dtype=xt.int64), 2)
    same(xt.mean(arr([2**62] * 4)), 2.0**62)


def test_no_elements_and_no_axes():
    e = xt.zeros((3, 0))
    same(xt.prod(e, axis=1), np.ones(3))
    same(xt.any(e), False)
    same(xt.mean(e, axis=1), np.full(3, np.nan))
    same(xt.var(e), np.nan)
    same(xt.argmax(e, axis=0), np.zeros(0, "int64"))
    same(xt.cumulative_prod(e, axis=1, include_initial=True), np.ones((3, 1)))
    for name in ("sum", "prod", "max", "min", "mean"):
        same(getattr(xt, name)(arr(2.5)), 2.5)
    same(xt.argmax(arr(2.5)), 0)


def test_correction():
    x, a = both(sample(5))
    check(xt.std(x, correction=1.5), np.std(a, ddof=1.5), rtol=1e-14)
    same(xt.var(x, correction=5), np.nan)
    same(xt.var(x, correction=6), np.nan)


def test_the_parts_of_a_complex_mean_are_independent():
    mean = xt.mean(arr([[complex(np.nan, 1), complex(2, np.inf)], [3j, 4]]), axis=0)
    same(mean.real, [np.nan, 3.0])
    same(mean.imag, [2.0, np.inf])


def test_nan_counts_as_true():
    x = arr([np.nan, -0.0])
    same(xt.any(x), True)
    same(xt.all(x), False)
    same(xt.count_nonzero(arr([1j, 0, 1])), 2)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float64"])
def test_diff(dtype):
    (x, a), (y, b) = both(sample((4, 6), dtype), "reversed"), both(sample((4, 2), dtype, seed=1))
    for n in (0, 1, 2, 7):
        equal(xt.diff(x, n=n, axis=0), np.diff(a, n, axis=0))
    equal(xt.diff(x, prepend=y, append=y[0, 0]), np.diff(a, prepend=b, append=b[0, 0]))


def test_gradients_of_the_complex_mean_and_a_long_variance():
    z = sample((4, 3), "complex128")
    got = xt.grad(lambda z: xt.sum(abs(xt.mean(z, axis=0)) ** 2))(arr(z))
    check(got, np.broadcast_to(z.mean(axis=0) / 2, z.shape), rtol=1e-14)
    a = sample(2000, "float32")
    check(xt.grad(xt.var)(arr(a)), (a - a.mean()) / 1000, atol=1e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.complex64])
def test_float32_accuracy_of_long_products_with_a_vector(dtype):
    a = np.random.default_rng(0).uniform(0.1, 0.1001, (2, 1_000_003, 3)).astype(dtype)
    weights = np.repeat([1, 2], [500_000, 500_003]).astype(dtype)
    want = weights @ a.astype(np.result_type(dtype, np.float64))
    for f in (lambda w, x: w @ x, lambda w, x: x.mT @ w):
        for each in (f, xt.compile(f)):
            check(each(arr(weights), arr(a)), want, rtol=1e-4, dtype=dtype)
