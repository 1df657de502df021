"""Sorting, searching, and the distinct values."""

import numpy as np
import pytest
from standard.samples import DTYPES, LAYOUTS, REAL, both, edge_values, equal, same, sample
from support import arr, check

import xtensor as xt


def stable_order(a, axis=-1, descending=False):
    if not descending:
        return np.argsort(a, axis, stable=True)
    return a.shape[axis] - 1 - np.flip(np.argsort(np.flip(a, axis), axis, stable=True), axis)


def check_sorts(x, a, axis=-1):
    for descending in (False, True):
        order = stable_order(a, axis, descending)
        same(xt.argsort(x, axis=axis, descending=descending), order)
        same(xt.sort(x, axis=axis, descending=descending), np.take_along_axis(a, order, axis))


@pytest.mark.parametrize("dtype", REAL)
def test_sort_and_searchsorted_with_edge_values(dtype):
    values = edge_values(dtype)
    a = np.random.default_rng(0).choice(values, (2, 300))
    check_sorts(arr(a), a)
    ordered = np.sort(a[0, :20])
    for side in ("left", "right"):
        got = xt.searchsorted(arr(ordered), arr(values), side=side)
        same(got, np.searchsorted(ordered, values, side))


@pytest.mark.parametrize(
    "shape", [1, 2, 31, 32, 33, 65, 1000, 70_001, (3000, 3), (5, 129)], ids=str
)
def test_sort_sizes(shape):
    check_sorts(*both(sample(shape, "float32")))


def with_ties(shape, dtype):
    rng = np.random.default_rng(0)
    a = rng.integers(0, 256, (*shape, np.dtype(dtype).itemsize), np.uint8).view(dtype)[..., 0]
    return np.where(rng.random(shape) < 0.3, rng.choice(edge_values(dtype), shape), a)


@pytest.mark.devices("cuda", "opencl")
def test_tiles_and_radix_sort(gpu_shapes, is_real_gpu, monkeypatch):
    monkeypatch.setattr("xtensor._backends.kernels.sorting._FEW_ELEMENTS", 0)
    shapes = [(150, 65), (3, 2048), (2, 4352), (2, 4353), (2, 20_001)]
    cases = {"float32": shapes, "int64": shapes[:1]}
    if is_real_gpu:
        cases = {dtype: [*shapes, (1_000_003,)] for dtype in REAL}
    for dtype, each in cases.items():
        for shape in each:
            a = with_ties(shape, dtype)
            check_sorts(arr(a), a)


def test_long_rows_in_a_compiled_function(gpu_shapes, monkeypatch):
    monkeypatch.setattr("xtensor._backends.kernels.sorting._FEW_ELEMENTS", 0)
    f = xt.compile(xt.vmap(lambda x: (xt.argsort(x), xt.top_k(x, 3).indices)))
    for seed in range(2):
        a = sample((2, 20_001), "float32", seed)
        order, best = f(arr(a))
        same(order, stable_order(a))
        same(best, stable_order(a, descending=True)[:, :3])


@pytest.mark.parametrize("mode", ["largest", "smallest"])
def test_top_k_is_the_start_of_a_sort(gpu_shapes, mode):
    plain = sample((3, 9000), "float32")
    plain[1, ::1000], plain[2, 7:9] = np.nan, [np.inf, -np.inf]
    for a in (plain, plain[:, :100], np.round(20 * plain), with_ties((2, 9000), "float32")):
        order = stable_order(a, descending=mode == "largest")
        for k in (0, 1, 20, a.shape[1] // 5, a.shape[1]):
            same(xt.top_k(arr(a), k, mode=mode).indices, order[:, :k])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout):
    x, a = both(sample((40, 3, 7), high=3), layout)
    for axis in range(3):
        check_sorts(x, a, axis)
    for got, want in zip(xt.nonzero(x), np.nonzero(a), strict=True):
        same(got, want)
    same(xt.where(x > 0, x, 0.5), np.where(a > 0, a, 0.5))
    same(xt.searchsorted(arr([2.0, 0, -2])[::-1], x), np.searchsorted([-2.0, 0, 2], a))
    check_unique(x, a)


def test_searchsorted_options():
    a = sample(20)
    order = np.argsort(a)
    same(xt.searchsorted(arr(a), arr(a), sorter=arr(order)), np.searchsorted(a, a, sorter=order))
    same(xt.searchsorted(arr([1, 2, 3]), 2.5), 2)
    same(xt.searchsorted(arr([1.0, 2]), 2, side="right"), 2)
    same(xt.searchsorted(xt.zeros(0), arr([1.0])), [0])


def test_searchsorted_is_exact_for_integers():
    signed, unsigned = [-5, 2**62, 2**62 + 1, 2**62 + 2], [0, 2**62 + 1, 2**62 + 2, 2**63 + 5]
    same(xt.searchsorted(arr(signed), arr(unsigned, "uint64")), [1, 2, 3, 4])
    same(xt.searchsorted(arr(unsigned, "uint64"), arr(signed), side="right"), [0, 1, 2, 3])
    small = arr([1, 255], "uint8")
    for value, place in ((-1, 0), (255, 1), (256, 2), (2**70, 2)):
        same(xt.searchsorted(small, value), place)


@pytest.mark.parametrize("size", [0, 1, 32, 33, 1025, 100_003])
@pytest.mark.parametrize("share", [0, 0.01, 1])
def test_nonzero_sizes(size, share):
    mask = np.random.default_rng(0).random(size) < share
    same(xt.nonzero(arr(mask))[0], np.flatnonzero(mask))


def test_where_promotes_and_broadcasts():
    mask, a, b = sample((4, 1), "bool"), sample(3, "int8"), sample((), "float32")
    same(xt.where(arr(mask), arr(a), arr(b)), np.where(mask, a, b))
    same(xt.where(arr(mask), 1, arr(a)), np.where(mask, 1, a))
    same(xt.where(arr(mask), 1, 2.5), np.where(mask, 1, 2.5))
    same(xt.where(True, arr(a), 0), a)


@pytest.mark.parametrize("dtype", ["int8", "float32", "float64"])
def test_where_against_a_zero(dtype):
    a = np.random.default_rng(0).choice(edge_values(dtype), (100, 50)).T
    mask, x = sample((50, 100), "bool"), arr(a.T).T
    for zero in (0, -0.0) if dtype != "int8" else (0,):
        same(xt.where(arr(mask), x, zero), np.where(mask, a, zero))
        same(xt.where(arr(mask[0]), zero, x), np.where(mask[0], zero, a))
    same(xt.where(arr(mask), x[0, 0], 0), np.where(mask, a[0, 0], 0))


def check_unique(x, a):
    want = np.unique(a, True, True, True, equal_nan=False)
    for got, expected in zip(xt.unique_all(x), want, strict=True):
        equal(got, expected)
    equal(xt.unique_values(x), want[0])
    counted, inverse = xt.unique_counts(x), xt.unique_inverse(x)
    equal(counted.values, want[0])
    equal(counted.counts, want[3])
    equal(inverse.values, want[0])
    equal(inverse.inverse_indices, want[2])


@pytest.mark.parametrize("dtype", DTYPES)
def test_unique_and_isin(dtype):
    (x, a), (y, b) = both(sample((20, 30), dtype, high=9)), both(sample(7, dtype, 1, high=9))
    check_unique(x, a)
    same(xt.isin(x, y), np.isin(a, b))


def test_unique_keeps_each_nan_and_one_zero():
    a = np.array([np.nan, 0.0, 1, -0.0, np.nan, -np.inf])
    check_unique(arr(a), a)
    check_unique(arr(3.0), np.array(3.0))
    counts = xt.unique_counts(arr([complex(1, np.nan), 1, complex(1, np.nan), 1])).counts
    same(counts, [2, 1, 1])


def test_isin_with_scalars_and_mixed_dtypes():
    x = arr([[2**62 + 1, -1], [3, 2**62]])
    same(xt.isin(x, arr([2**62 + 1, 2**64 - 1], "uint64")), [[True, False], [False, False]])
    same(xt.isin(arr([259, 3]), arr([3], "uint8")), [False, True])
    same(xt.isin(x, 3, invert=True), [[True, True], [False, True]])
    same(xt.isin(3, x), True)
    same(xt.isin(x, x[:0]), np.zeros((2, 2), bool))
    same(xt.isin(arr([np.nan, 3.0, 3.5]), arr([np.nan, 3.0])), [False, True, False])


@pytest.mark.parametrize("side", ["left", "right"])
def test_many_searches_in_a_long_array(side):
    values = np.random.default_rng(0).integers(0, 10**5, (600, 500)).astype("float32")
    values[0, :2] = np.nan
    x = np.sort(values, axis=None)
    check(xt.searchsorted(arr(x), arr(values).T, side=side), np.searchsorted(x, values.T, side))
