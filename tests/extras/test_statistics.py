import functools

import numpy as np
import pytest
from support import arr, check

import xtensor as xt
from xtensor._extras import order_statistics

pytestmark = pytest.mark.filterwarnings("ignore:(All-NaN|Mean of empty|Degrees of freedom)")
NAN, INF = np.nan, np.inf
DATA = np.random.default_rng(0).normal(size=(4, 5, 6))
GAPS = np.where(np.random.default_rng(1).random(DATA.shape) < 0.2, NAN, DATA)
GAPS[1, 2] = NAN
METHODS = [
    *("linear", "lower", "higher", "nearest", "midpoint", "inverted_cdf", "averaged_inverted_cdf"),
    *("closest_observation", "interpolated_inverted_cdf", "hazen", "weibull"),
    *("median_unbiased", "normal_unbiased"),
]
REDUCTIONS = [
    "median",
    "nanmedian",
    "nansum",
    "nanprod",
    "nanmean",
    "nanvar",
    "nanstd",
    "nanmin",
    "nanmax",
]


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions_agree_with_numpy(name, device):
    more = [(1, False), ((2, 0), True), ((), False)] if device.kind == "cpu" else []
    for axis, keepdims in [(None, False), (-1, True), *more]:
        for a in (DATA, GAPS):
            got = getattr(xt, name)(arr(a), axis=axis, keepdims=keepdims)
            if axis != () or "median" not in name:
                check(got, getattr(np, name)(a, axis=axis, keepdims=keepdims), rtol=1e-13)


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("name", REDUCTIONS)
@pytest.mark.parametrize("dtype", [bool, np.int8, np.float32])
def test_reductions_have_numpys_dtype(name, dtype):
    a = np.array([100, 120, 0, 127]).astype(dtype)
    want = getattr(np, name)(a)
    check(getattr(xt, name)(arr(a)), want, rtol=1e-6, dtype=want.dtype)


def test_nanvar_with_correction_and_complex_numbers():
    check(xt.nanvar(arr(GAPS), axis=2, correction=1), np.nanvar(GAPS, axis=2, ddof=1), rtol=1e-13)
    check(xt.nanvar(arr([1.0, NAN]), correction=1), NAN)
    check(xt.nanvar(arr([1 + 1j, NAN, 3 - 1j])), 2, rtol=1e-15, dtype=np.float64)


def test_nanargmax_never_picks_a_nan():
    x = arr([[NAN, -INF, -INF], [2, NAN, 5]])
    check(xt.nanargmax(x, axis=1), [1, 2])
    check(xt.nanargmin(x), 1)
    with pytest.raises(ValueError, match="all NaN"):
        xt.to_numpy(xt.nanargmin(arr([NAN, NAN])))


@pytest.mark.parametrize("method", METHODS)
def test_quantile_methods(method):
    q = [0, 0.05, 0.125, 0.25, 1 / 3, 0.5, 0.75, 0.9, 1]
    for name in ("quantile", "nanquantile"):
        got = getattr(xt, name)(arr(GAPS), q, axis=2, method=method)
        check(got, getattr(np, name)(GAPS, q, axis=2, method=method), atol=1e-14)


def test_quantile_shapes_and_dtypes():
    q = np.array([[0.1, 0.7]])
    want = np.quantile(DATA, q, axis=(0, 2), keepdims=True)
    check(xt.quantile(arr(DATA), arr(q), axis=(0, 2), keepdims=True), want, atol=1e-15)
    check(xt.quantile(arr([1, 2], np.float32), 0.25), 1.25, dtype=np.float32)
    check(xt.quantile(arr([2**62 + 1, 0]), 1, method="lower"), 2**62 + 1, dtype=np.int64)
    check(xt.quantile(arr([7.0]), [0, 0.5, 1]), [7, 7, 7])
    check(xt.quantile(xt.zeros((2, 0)), 0.5, axis=1), [NAN, NAN])
    check(xt.median(xt.zeros((2, 0)), axis=0), np.zeros(0))


@pytest.fixture
def selecting(monkeypatch):
    """Rows of any length are worth selecting from."""
    monkeypatch.setattr(order_statistics, "_LONG_ROW", range(1, 2**31))
    monkeypatch.setattr(order_statistics, "_MANY", 0)


def sorts(function, *args):
    with xt.profile() as profile:
        function(*args)
    return "sort" in profile.table()


@pytest.mark.parametrize("dtype", ["float32", "float64", "float16", "int8", "uint16", "int64"])
@pytest.mark.parametrize("size", [1, 2, 77, 9001, 20_000])
def test_selected_quantiles(selecting, gpu_shapes, dtype, size):
    data = np.random.default_rng(size).normal(size=(size, 5)) * [1, 9, 30, 1e-3, 0]
    data = (abs(data) if dtype[0] == "u" else data * (1 + 2**55 * (dtype == "int64"))).astype(dtype)
    if dtype[0] == "f":
        data[::3, 0], data[::5, 1], data[1::5, 1] = NAN, INF, -INF
    x, q = arr(data), [0, 0.3, 0.5, 1]
    for name in ("quantile", "nanquantile"):
        function = functools.partial(getattr(xt, name), q=q, axis=0, method="lower")
        assert not sorts(function, x)
        check(function(x), getattr(np, name)(data, q, axis=0, method="lower"), rtol=0, atol=0)


@pytest.mark.parametrize("name", ["median", "nanmedian", "quantile", "nanquantile"])
def test_selection_under_transforms(selecting, name):
    q = ([0.2, 0.5, 0.9],) * name.endswith("quantile")

    def function(x):
        return getattr(xt, name)(x, *q, axis=-1)

    x, wanted = arr(GAPS), getattr(np, name)(GAPS, *q, axis=-1)
    mapped = xt.vmap(function, out_axes=len(q))
    for way in (function, xt.compile(function), mapped, xt.compile(mapped)):
        check(way(x), wanted, atol=1e-14)
    # The result is a weighted sum of a few elements, so its gradient gives it back.
    total = np.sum(getattr(np, name)(DATA, *q, axis=-1))
    for way in (function, xt.compile(function), mapped, xt.checkpoint(function)):
        weights = xt.grad(lambda x, way=way: xt.sum(way(x)))(arr(DATA))
        check(xt.sum(weights * arr(DATA)), total, rtol=1e-12)


def test_selection_has_the_derivatives_of_a_sort(request):
    x, v = arr(np.round(DATA)), arr(np.cos(DATA))  # with ties

    def function(x):
        return xt.sum(xt.quantile(x, [0.2, 0.21, 1], axis=-1) ** 3)

    def derivatives():
        slope = xt.grad(function)
        return slope(x), xt.jvp(function, (x,), (v,))[1], xt.jvp(slope, (x,), (v,))[1]

    wanted = derivatives()
    request.getfixturevalue("selecting")
    for got, want in zip(derivatives(), wanted, strict=True):
        check(got, xt.to_numpy(want), atol=1e-12)


def test_the_median_of_long_rows_is_selected():
    data = np.random.default_rng(0).normal(size=(3, 400_000)).astype("float32")
    assert not sorts(xt.median, arr(data))
    check(xt.median(arr(data), axis=1), np.median(data, axis=1))


def test_quantiles_beside_infinities():
    check(xt.quantile(arr([-INF, 1, INF]), [0, 0.25, 0.5, 0.75, 1]), [-INF, -INF, 1, INF, INF])
    check(xt.quantile(arr([-1e308, 1e308]), 0.5), 0)


@pytest.mark.parametrize("q", [50, -0.1, NAN])
def test_quantile_out_of_range(q):
    for given in (q, [0.5, q]):
        with pytest.raises(ValueError, match=r"range \[0, 1\]"):
            xt.to_numpy(xt.quantile(arr([1.0, 2.0]), given))


def test_top_k():
    x = arr([[1, 5, NAN, 5], [4, 3, 3, 9]])
    values, indices = xt.top_k(x, 3)
    check(values, [[NAN, 5, 5], [9, 4, 3]])
    check(indices, [[2, 1, 3], [3, 0, 1]], dtype=np.int64)
    check(xt.top_k(x, 1, axis=0, mode="smallest").values, [[1, 3, 3, 5]])
    assert xt.top_k(x, 0).indices.shape == (2, 0)
    with pytest.raises(ValueError, match="k must be"):
        xt.top_k(x, 5)


def test_bincount():
    rng = np.random.default_rng(2)
    a, w = rng.integers(0, 9, 3000), rng.normal(size=3000)
    check(xt.bincount(arr(a)), np.bincount(a), dtype=np.int64)
    check(xt.bincount(arr(a), weights=arr(w), minlength=12), np.bincount(a, w, 12), atol=1e-12)
    check(xt.bincount(arr([255, 255], np.uint8))[-2:], [0, 2])
    check(xt.bincount(arr([True, True, False]), length=3), [1, 2, 0])
    check(xt.bincount(arr([], int), minlength=2), [0, 0])
    check(xt.bincount(arr([], int)), np.zeros(0))
    for values, length in (([1, -1], None), ([-2], None), ([3], 3)):
        with pytest.raises(ValueError, match="bincount: the values must"):
            xt.to_numpy(xt.bincount(arr(values), length=length))
    with pytest.raises(TypeError, match="must be integers"):
        xt.bincount(arr([1.0]))


def test_isclose():
    a = np.array([0, 1e-9, 1, 1 + 1e-6, 1.1, INF, -INF, NAN, 1e308])
    for options in ({}, {"equal_nan": True}, {"rtol": 0.095, "atol": 0}):
        check(xt.isclose(arr(a)[:, None], arr(a), **options), np.isclose(a[:, None], a, **options))
    check(xt.isclose(arr([1, 255], np.uint8), arr([2, 0], np.uint8), atol=1), [True, False])
    assert xt.allclose(arr([1.0, 1 + 1e-9]), 1)
    assert not xt.allclose(arr([1.0, 1.1]), 1)


def test_nan_to_num():
    a = np.array([NAN, INF, -INF, 2])
    check(xt.nan_to_num(arr(a)), np.nan_to_num(a))
    check(xt.nan_to_num(arr(a), nan=1, posinf=9, neginf=-8), [1, 9, -8, 2])
    check(xt.nan_to_num(arr([complex(1, NAN), complex(INF, 2)]), posinf=3), [1, 3 + 2j])


@pytest.mark.parametrize("mode", [lambda f: f, xt.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("size", [9, 1001, 70_001])
def test_nanvar_keeps_its_digits(size, mode):
    noise = np.random.default_rng(0).normal(size=size)
    a = np.stack([noise, 1013.2 + 0.01 * noise, 0 * noise + 293.15, noise, noise], 1).astype("f4")
    a[::3], a[1, 3], a[1, 4] = NAN, 1e6, INF
    with np.errstate(invalid="ignore"):
        want = np.nanvar(a.astype(float), axis=0)
    got = mode(lambda x: (xt.nanvar(x, axis=0), xt.nanstd(x, axis=0)))(arr(a))
    check(got[0], want, rtol=2e-6)
    check(got[1], want**0.5, rtol=2e-6)


def test_nanvar_of_nothing_and_its_gradient_at_equal_values():
    check(xt.nanvar(xt.ones((0, 2)), axis=0), [NAN, NAN])
    check(xt.grad(xt.nanstd)(arr([NAN, 0.1, 0.1, 0.1])), np.zeros(4))
    check(xt.nanvar(arr([1j, complex(5, NAN), 2 + 3j])), 2)
