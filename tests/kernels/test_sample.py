"""Each template and each kind of schedule once, small enough for oclgrind and compute-sanitizer.

No size is a multiple of a work group, so every kernel has spare threads that must touch nothing.
"""

import numpy as np
import pytest
from standard.samples import both, equal, sample
from support import arr, check

import xtensor as xt

pytestmark = pytest.mark.devices("cuda", "opencl")


def test_maps(schedules):
    x, a = both(sample((7, 45), "float32"))
    equal(x[::-1, 1::2] * x[:, :1] + 2, a[::-1, 1::2] * a[:, :1] + 2)
    equal(xt.where(x > 0, xt.astype(x, xt.int8) // 7, 0), np.where(a > 0, a.astype("int8") // 7, 0))
    check(xt.sqrt(x + 1j), np.sqrt(a + 1j), rtol=1e-6)
    equal(xt.arange(301), np.arange(301))


def test_vector_schedules(gpu_shapes):
    x, a = both(sample((257, 260), "float32"))
    equal(x + x[0], a + a[0])
    equal(xt.sum(x, axis=0), a.sum(axis=0))
    equal(xt.argmax(x, axis=1), a.argmax(axis=1))


@pytest.mark.parametrize("shape", [(1, 512, 544), (3, 296, 300)])
def test_transposed_operands(shape, gpu_shapes):
    (x, a), (y, b) = both(sample(shape, "int16")), both(sample(shape[::-1], "int16", seed=1))
    equal(x - xt.permute_dims(y, (2, 1, 0)), a - b.T)
    equal(x.mT[:, ::-1].copy(), a.mT[:, ::-1])


def test_a_repeated_call_follows_its_operands(schedules):
    x, a = both(sample((12, 24), "float32").round())
    for start in (0, 4, 1, 8, 5):
        p, q, r, s = (each[:, n : n + 12] for each in (x, a) for n in (start, 12 - start))
        for _ in range(2):
            equal(p @ q.T, r @ s.T)
            equal(p @ p, r @ r)
            equal(xt.sum(p[::-1], axis=0), r.sum(axis=0))
            equal(p - q * start, r - s * start)
    for zero in (0.0, -0.0):
        equal(xt.signbit(x * zero), np.signbit(a * zero))


@pytest.mark.parametrize(
    "shape, axis",
    [((301, 3), 1), ((5, 70), 1), ((70, 5), 0), ((4, 5, 6), (0, 2)), ((9001,), 0), ((2100, 9), 0)],
    ids=["short rows", "long rows", "columns", "two axes", "split row", "split columns"],
)
def test_reductions(shape, axis, schedules):
    x, a = both(sample(shape, "float32"))
    equal(xt.sum(x, axis=axis), a.sum(axis=axis))
    if isinstance(axis, int):
        equal(xt.argmin(x, axis=axis), a.argmin(axis=axis))


def test_scan_and_compact():
    x, a = both(sample((2, 1100, 3), "int64"))
    equal(xt.cumulative_sum(x, axis=1), a.cumsum(axis=1))
    equal(x[x > 0], a[a > 0])


def test_sort_and_search(schedules):
    x, a = both(sample((3, 141), "float32"))
    equal(xt.argsort(x), np.argsort(a, stable=True))
    equal(xt.sort(x, descending=True), np.sort(a)[:, ::-1])
    equal(xt.searchsorted(xt.sort(x[0]), x), np.searchsorted(np.sort(a[0]), a))


def test_a_loss_and_its_gradient_as_single_kernels(schedules):
    a, labels = np.random.default_rng(0).normal(size=(37, 19)), np.arange(37) % 19
    p = np.exp(a) / np.exp(a).sum(1, keepdims=True)
    loss, slope = xt.value_and_grad(xt.nn.cross_entropy)(arr(a), arr(labels))
    check(loss, -np.log(p[np.arange(37), labels]).mean(), rtol=1e-13)
    check(slope, (p - np.eye(19)[labels]) / 37, atol=1e-15)


def test_take_put_and_index_add():
    x, a = both(sample((3, 11, 2), "float32"), "reversed")
    index = np.random.default_rng(0).integers(-11, 11, 301)
    values, totals = sample((3, 301, 2), "float32", seed=1), np.zeros_like(a)
    equal(x[:, arr(index)], a[:, index])
    np.add.at(totals, (slice(None), index), values)
    equal(xt.grad(lambda x: xt.sum(x[:, arr(index)] * arr(values)))(x), totals)
    x[:, arr(index)], a[:, index] = arr(values), values
    equal(x, a)


@pytest.mark.parametrize("bad", [5, -6, 2**40])
def test_a_bad_index_touches_no_memory(bad):
    x, index = xt.ones(5, dtype=xt.float32), arr([0, bad, 4])
    for use in (
        x.__getitem__,
        lambda i: x.__setitem__(i, 1),
        lambda i: xt.grad(lambda y: xt.sum(y[i]))(x),
    ):
        with pytest.raises(IndexError):
            use(index)
            xt.synchronize()
    equal(x, np.ones(5, "float32"))


@pytest.mark.parametrize("is_shared", [False, True], ids=["own", "shared"])
def test_compiled_kernels(is_shared, own_kernels, gpu_shapes, request):
    """Rows held in registers for three turns, maps that share a launch, and a large product."""
    if is_shared:
        request.getfixturevalue("shared_kernels")

    def f(xp, x, a, b):
        return x - xp.max(x, axis=1, keepdims=True), a[3:] * 2, b[::-1] - 3, a @ b

    data = [sample(shape, "float32").round() for shape in ((3, 601), (101, 104), (104, 108))]
    results = xt.compile(lambda *arrays: f(xt, *arrays))(*map(arr, data))
    for got, wanted in zip(results, f(np, *data), strict=True):
        equal(got, wanted)


@pytest.mark.parametrize("shape", [(45, 3), (3, 101)], ids=["one kernel", "a program"])
def test_loops(shape):
    x, a = both(sample(shape, "float32").round())

    def step(state, _):
        return (xt.flip(state[0], axis=1) + state[1], state[1] + 1), state[1]

    (last, _), counts = xt.scan(step, (x, 0), length=41)
    equal(last, a[:, ::-1] + 820)
    equal(counts, np.arange(41))
