"""Elementwise functions of real numbers and integers, promotion, and operands' layouts."""

import operator

import numpy as np
import pytest
from lesser_devices import smallest, widest
from standard.samples import (
    DTYPES,
    FLOATS,
    INTEGERS,
    LAYOUTS,
    REAL,
    both,
    edge_values,
    equal,
    same,
    sample,
    within_ulps,
)
from support import arr

import xtensor as xt

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:(?!xtensor)")

SMOOTH = (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "exp", "expm1"),
    *("log", "log1p", "log2", "log10", "sin", "sinh", "tan", "tanh"),
)
EXACT = ("abs", "ceil", "floor", "negative", "positive", "round", "square", "trunc", "conj")
TESTS = ("isfinite", "isinf", "isnan")
COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


def spread(dtype, count, seed=0):
    """Edge values, ordinary ones, and some of every magnitude."""
    rng, reach = np.random.default_rng(seed), np.log10(np.finfo(dtype).max)
    wide = 10 ** rng.uniform(-reach, reach, count) * rng.choice([-1, 1], count)
    ordinary = rng.normal(size=count) * rng.choice([0.5, 3, 100], count)
    return np.concatenate([edge_values(dtype), wide, ordinary]).astype(dtype)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", SMOOTH)
def test_smooth_functions(name, dtype):
    a = spread(dtype, 1000)
    got, want = getattr(xt, name)(arr(a)), getattr(np, name)(a.astype(np.longdouble))
    within_ulps(got, want, dtype, 4, [a])
    same(got[arr(want == 0)], want[want == 0].astype(dtype))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", [*EXACT, *TESTS, "signbit", "sqrt", "reciprocal"])
def test_correctly_rounded_functions(name, dtype):
    a = spread(dtype, 1000)
    same(getattr(xt, name)(arr(a)), getattr(np, name)(a))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "name", ["add", "subtract", "multiply", "divide", "remainder", "copysign", *COMPARISONS]
)
def test_correctly_rounded_functions_of_two(name, dtype):
    a, b = spread(dtype, 30)[:, None], spread(dtype, 30, seed=1)
    same(getattr(xt, name)(arr(a), arr(b)), getattr(np, name)(a, b))


@pytest.mark.parametrize("dtype", FLOATS)
def test_functions_whose_zeros_may_have_either_sign(dtype):
    a, b = spread(dtype, 30)[:, None], spread(dtype, 30, seed=1)
    equal(xt.sign(arr(a)), np.sign(a))
    for name in ("maximum", "minimum", "nextafter"):
        want = getattr(np, name)(a, b)
        exists = ~((want != 0) & (abs(want) < smallest(dtype)))
        equal(getattr(xt, name)(arr(a), arr(b))[arr(exists)], want[exists])


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", ["atan2", "hypot", "pow"])
def test_smooth_functions_of_two(name, dtype):
    a, b = spread(dtype, 30)[:, None], spread(dtype, 30, seed=1)
    want = getattr(np, name)(*np.broadcast_arrays(a.astype(np.longdouble), b))
    within_ulps(getattr(xt, name)(arr(a), arr(b)), want, dtype, 4, [a, b])


@pytest.mark.parametrize("dtype", FLOATS)
def test_logaddexp(dtype):
    a, b = spread(dtype, 30)[:, None], spread(dtype, 30, seed=1)
    want, eps = np.logaddexp(a.astype(np.longdouble), b).astype(dtype), np.finfo(dtype).eps
    got = xt.to_numpy(xt.logaddexp(arr(a), arr(b)))
    np.testing.assert_allclose(got, want, rtol=4 * eps, atol=2 * eps)  # it cancels near 0


@pytest.mark.parametrize("dtype", FLOATS)
def test_floor_divide(dtype):
    a, b = spread(dtype, 30)[:, None], spread(dtype, 30, seed=1)
    want = np.where(np.isinf(a) | np.isinf(b), a / b, a // b)  # the standard's, not Python's
    same(arr(a) // arr(b), want)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, -1, 0.5, -0.5, 2.0, 7])
def test_scalar_exponents(exponent):
    a = spread(widest(), 100)
    want = np.pow(a.astype(np.longdouble), np.full(a.shape, exponent, np.longdouble))
    within_ulps(arr(a) ** exponent, want, widest(), 4, [a])
    same(arr([-0.0, -np.inf]) ** 0.5, [0.0, np.inf])


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_functions_of_one(dtype):
    a = edge_values(dtype)
    names = ["abs", "negative", "square", "sign", "bitwise_invert"]
    for name in [*names, *EXACT, *TESTS] if dtype in ("uint8", "int64") else names:
        same(getattr(xt, name)(arr(a)), getattr(np, name)(a))


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integer_functions_of_two(dtype):
    a, b = edge_values(dtype)[:, None], edge_values(dtype)
    names = ["add", "subtract", "multiply", "floor_divide", "remainder", "less"]
    names += ["bitwise_left_shift", "bitwise_right_shift"]
    if dtype in ("int8", "uint64"):
        names += ["bitwise_and", "bitwise_or", "bitwise_xor", "maximum", "minimum", *COMPARISONS]
    for name in names:
        same(getattr(xt, name)(arr(a), arr(b)), getattr(np, name)(a, b))
    same(arr(a) ** arr(b[b >= 0]), a ** b[b >= 0])


def test_shifts_by_the_width_or_more():
    x, by = arr([-5, 5], "int32"), arr([[32], [33], [200]], "int32")
    same(x << by, np.zeros((3, 2), "int32"))
    same(x >> by, np.array([[-1, 0]] * 3, "int32"))


def test_bools():
    a, b = np.array([[False], [True]]), np.array([False, True])
    names = ["add", "multiply", "bitwise_and", "bitwise_or", "bitwise_xor", "maximum", "minimum"]
    for name in [*names, *COMPARISONS, "floor_divide", "pow", "divide"]:
        same(getattr(xt, name)(arr(a), arr(b)), getattr(np, name)(a, b))
    same(~arr(b), ~b)
    same(abs(arr(b)), b)


@pytest.mark.parametrize("dtype", ["bool", "int8", "float64", "complex64"])
def test_logical_functions(dtype):
    a, b = sample((9, 1), dtype, high=2), sample(9, dtype, seed=1, high=2)
    for name in ("logical_and", "logical_or", "logical_xor"):
        same(getattr(xt, name)(arr(a), arr(b)), getattr(np, name)(a, b))
    same(xt.logical_not(arr(a)), np.logical_not(a))
    same(xt.logical_and(True, arr(b)), b != 0)


@pytest.mark.parametrize("name", COMPARISONS)
def test_integers_compare_exactly_across_dtypes(name):
    ours, theirs = getattr(xt, name), getattr(np, name)
    a = np.array([-1, 0, 2**53, 2**53 + 1, 2**63 - 1])[:, None]
    b = np.array([0, 2**53, 2**63 - 1, 2**63, 2**64 - 1], "uint64")
    same(ours(arr(a), arr(b)), theirs(a, b))
    same(ours(arr(b), arr(a)), theirs(b, a))
    for scalar in (-1, 2**63, 2**64, -(2**70)):
        same(ours(arr(b), scalar), theirs(b, scalar))
        same(ours(scalar, arr(b)), theirs(scalar, b))


@pytest.mark.parametrize("first", DTYPES)
def test_promotion_is_numpys(first):
    a = np.zeros(0, first)
    for second in DTYPES:
        b = np.zeros(0, second)
        same(arr(a) * arr(b), a * b)
        same(arr(a) / arr(b), a / b)
    for scalar in (True, 2, 2.5, 2j):
        same(arr(a) * scalar, a * scalar)
        same(scalar / arr(a), scalar / a)
    assert xt.exp(arr(a)).dtype == xt.result_type(xt.float32, arr(a))


def test_mixed_dtypes_keep_their_values():
    for first, second in (("int8", "uint8"), ("uint32", "int64"), ("int32", "float32")):
        a, b = edge_values(first)[:, None], edge_values(second)
        same(arr(a) + arr(b), a + b)


@pytest.mark.parametrize("dtype", ["int64", "float32"])
def test_operators_with_scalars_on_either_side_and_in_place(dtype):
    a = np.abs(sample(9, dtype, high=6)) + 1
    names = ["add", "sub", "mul", "floordiv", "mod"]
    for name in names + (["and", "or", "xor", "lshift", "rshift", "pow"] * (dtype == "int64")):
        plain, in_place = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
        for scalar in (3, np.int8(3), np.array(3)):
            same(plain(arr(a), scalar), plain(a, 3))
            same(plain(scalar, arr(a)), plain(3, a))
        for other in (3, arr(3, dtype)):
            x = arr(a)
            assert in_place(x, other) is x
            same(x, plain(a, 3))
    for got, want in zip(divmod(arr(a), 4), divmod(a, 4), strict=True):
        same(got, want)


def test_python_scalars_are_exact():
    same(arr([0], "uint64") + (2**64 - 1), np.array([2**64 - 1], "uint64"))
    same(arr([0]) + (-(2**63)), [-(2**63)])
    same(arr([1.0], "float32") * 0.1, np.float32([0.1]))
    same(arr([1.0], "float32") * 1e300, np.float32([np.inf]))
    same(arr([1.0]) * -0.0, [-0.0])
    same(arr([1.0]) + 2**70, [2.0**70])


@pytest.mark.parametrize("dtype", REAL[1::3])
def test_clip(dtype):
    a, low, high = sample((5, 7), dtype), sample(7, dtype, 1, 20), sample((5, 1), dtype, 2, 9) + 40
    same(xt.clip(arr(a), arr(low), arr(high)), np.clip(a, low, high))
    same(xt.clip(arr(a), 3), np.clip(a, 3, None))
    same(xt.clip(arr(a), max=3), np.clip(a, None, 3))
    same(xt.clip(arr(a)), a)


def test_clip_with_awkward_bounds():
    x = arr([1.0, np.nan, 5.0])
    same(xt.clip(x, 2, 4), [2.0, np.nan, 4.0])
    same(xt.clip(x, np.nan, 4), [np.nan] * 3)
    same(xt.clip(x, max=arr([np.nan, 0, 0])), [np.nan, np.nan, 0.0])
    small = arr([-100, 100], "int8")
    same(xt.clip(small, -1000, 1000), np.int8([-100, 100]))
    same(xt.clip(small, arr(-1000), arr(1000)), np.int8([-100, 100]))
    same(xt.clip(small, arr(300)), np.int8([127, 127]))
    same(xt.clip(small, -0.5, 0.5), [-0.5, 0.5])
    same(xt.clip(arr([2**62 + 1]), 0, 2**62 + 3), [2**62 + 1])


@pytest.mark.parametrize("first", LAYOUTS)
def test_layouts(first):
    x, a = both(sample((6, 6, 6)), first)
    same(-x, -a)
    same(x * 2.0, a * 2.0)
    for second in LAYOUTS:
        y, b = both(sample((6, 6, 6), seed=1), second)
        if a.shape == b.shape:
            result = x - y
            same(result, a - b)
            xt.reshape(result, (-1,), copy=False)  # results are contiguous


def test_many_axes_and_none():
    x, a = both(sample((2, 3) * 4), "transposed")
    y, b = both(sample((3, 1) * 4, seed=1))
    same(x - y, a - b)
    same(arr(3.0) - arr(5.0), -2.0)
    same(xt.sqrt(arr(4.0)), 2.0)
    same(xt.ones((1,) * 64) + 1, np.full((1,) * 64, 2.0))


@pytest.mark.parametrize("shaped", [False, True], ids=["native", "gpu_shapes"])
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_sizes_that_span_work_groups(request, shaped, dtype):
    if shaped:
        request.getfixturevalue("gpu_shapes")
    x, a = both(sample((300, 260), dtype))
    same(x - x[0], a - a[0])
    same(x - x[:, :1], a - a[:, :1])
    same(x[:260] - x[:260].T, a[:260] - a[:260].T)
    same(x.ravel()[1:] - x.ravel()[:-1], a.ravel()[1:] - a.ravel()[:-1])
    x[:, 4:] -= 3
    a[:, 4:] -= 3
    same(x, a)


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("shape", [(1_100_003,), (1, 3, 400_001), (1031, 1031)])
def test_arrays_so_large_that_threads_share_them(shape):
    x, a = both(sample(shape, "float32"))
    with np.errstate(all="ignore"):
        equal(x[..., ::-1] * x[..., :1] / 0, a[..., ::-1] * a[..., :1] / 0)
    equal(2 - x, 2 - a)
    equal(x < xt.abs(x), a < abs(a))
    x[..., 1:] += x[..., :-1]
    a[..., 1:] += a[..., :-1].copy()
    x *= 3
    equal(x, a * 3)
