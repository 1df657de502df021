"""Elementwise functions of complex numbers: extreme magnitudes, branch cuts and special values."""

import numpy as np
import pytest
from standard.samples import COMPLEX, equal, same, sample, within_ulps
from support import arr

import xtensor as xt

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning:(?!xtensor)"),
    pytest.mark.parametrize("dtype", COMPLEX),
]

FUNCTIONS = (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cos", "cosh", "exp"),
    *("log", "log2", "log10", "sin", "sinh", "sqrt", "tan", "tanh"),
)


def grid(values, dtype):
    """Every pair of `values` and their negatives, as real and imaginary parts."""
    parts = np.array([*values, *(-value for value in values)], np.finfo(dtype).dtype)
    z = np.empty((len(parts), len(parts)), dtype)
    z.real, z.imag = parts[:, None], parts
    return z.ravel()


def finite_points(dtype):
    """Both sides of each cut, the branch points' surroundings, and the ends of the range."""
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    edge = float(np.log(info.max))
    sizes = [0.0, info.tiny, info.tiny**0.5, 1e-10, info.eps, 1e-3, 0.5, 1 - info.eps, 1.0]
    sizes += [1 + info.eps, 1.5, 2.0, 21.0, 45.0, edge - 1, edge + 0.25, edge + 0.9, 1e8, 1e10]
    sizes += [info.max**0.5, info.max / 4, info.max]
    ordinary = rng.normal(size=(500, 2)) @ [1, 1j] * rng.choice([0.3, 1, 10], 500)
    return np.concatenate([grid(sizes, dtype), ordinary.astype(dtype)])


def precise(z):
    return z.astype(np.clongdouble)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_finite_arguments(name, dtype):
    z = finite_points(dtype)
    within_ulps(getattr(xt, name)(arr(z)), getattr(np, name)(precise(z)), dtype, 8, [z])


@pytest.mark.parametrize("name", FUNCTIONS)
def test_special_values(name, dtype):
    z = grid([0.0, 0.75, 2.0, np.inf, np.nan], dtype)
    got, want = xt.to_numpy(getattr(xt, name)(arr(z))), getattr(np, name)(z)
    is_open = np.isnan(want) & np.isinf(want)  # beside a NaN, an infinity may have either sign
    for result in (got, want):
        result.real[is_open], result.imag[is_open] = (
            abs(result.real[is_open]),
            abs(result.imag[is_open]),
        )
    within_ulps(arr(got), want, dtype, 8, [z])


def test_expm1_and_log1p(dtype):
    z = finite_points(dtype)
    w, is_small = precise(z), abs(z) < 0.01
    terms = np.arange(1, 12)
    powers, factorials = w[:, None] ** terms, np.cumprod(terms)
    want = np.where(is_small, (powers / factorials).sum(1), np.exp(w) - 1)
    within_ulps(xt.expm1(arr(z)), want, dtype, 8, [z])
    shifted = w.copy()
    shifted.real += 1
    want = np.where(is_small, (powers / (terms * (-1) ** (terms + 1))).sum(1), np.log(shifted))
    within_ulps(xt.log1p(arr(z)), want, dtype, 8, [z])


def test_abs_sign_and_reciprocal(dtype):
    z = finite_points(dtype)
    z = z[z != 0]
    within_ulps(abs(arr(z)), abs(precise(z)), z.real.dtype, 4, [z])
    within_ulps(xt.sign(arr(z)), precise(z) / abs(precise(z)), dtype, 4, [z])
    within_ulps(xt.reciprocal(arr(z)), 1 / precise(z), dtype, 4, [z])
    equal(xt.sign(arr([0], dtype)), np.zeros(1, dtype))
    assert np.isnan(xt.to_numpy(xt.sign(arr([complex(np.nan, 1)], dtype)).imag))


def test_division_at_extreme_magnitudes(dtype):
    info = np.finfo(dtype)
    sizes = np.array([info.tiny * 8, info.tiny**0.5, 1, info.max**0.5, info.max / 4.5])
    a, b = (((3 + 4j) * sizes).astype(dtype)[:, None], ((4 - 3.5j) * sizes).astype(dtype))
    within_ulps(arr(a) / arr(b), precise(a) / b, dtype, 4, [a, b])
    z = finite_points(dtype)[::7]
    a, b = z[:, None], z[z != 0][::5]
    want = precise(a) / b
    fits = abs(want) < info.max / 2
    within_ulps(
        (arr(a) / arr(b))[arr(fits)],
        want[fits],
        dtype,
        4,
        [x[fits] for x in np.broadcast_arrays(a, b)],
    )


def test_powers(dtype):
    rng = np.random.default_rng(1)
    a = (rng.normal(size=(40, 2)) @ [1, 1j]).astype(dtype)[:, None]
    b = np.array([0, 1, 2, 3, -1, -2, 5, 0.5, -0.5, 1j, 1.5 - 0.5j], dtype)
    within_ulps(arr(a) ** arr(b), precise(a) ** b, dtype, 8, [a, b])
    equal(arr([1j, 1 + 1j, 0], dtype) ** 4, np.array([1, -4, 0], dtype))
    equal(arr([np.inf], dtype) ** -1, np.zeros(1, dtype))
    equal(arr([0], dtype) ** 0, np.ones(1, dtype))
    info = np.finfo(dtype)
    z = ((1 + 1j) * np.array([info.max * 0.75, info.max**0.6, info.max**0.51])).astype(dtype)
    for exponent in (1, -1, -2, -3):
        within_ulps(arr(z) ** exponent, precise(z) ** exponent, dtype, 8, [z])


def test_exact_functions(dtype):
    a, b = sample((9, 1), dtype, high=3) / 2, sample(9, dtype, seed=1, high=3) / 2
    for name in ("add", "subtract", "multiply", "equal", "not_equal"):
        equal(getattr(xt, name)(arr(a), arr(b)), getattr(np, name)(a, b))
    for name in ("negative", "positive", "conj", "square", "round", "real", "imag"):
        equal(getattr(xt, name)(arr(a)), getattr(np, name)(a))
    z = grid([0.0, 1.0, np.inf, np.nan], dtype)
    for name in ("isnan", "isinf", "isfinite"):
        same(getattr(xt, name)(arr(z)), getattr(np, name)(z))
    within_ulps(abs(arr(z)), abs(z), z.real.dtype, 2, [z])


def test_parts_are_writable_views(dtype):
    a = sample((3, 4), dtype)
    z = arr(a)
    z.T[1:].imag = 7
    z.real *= 2
    a.T[1:].imag = 7
    a.real *= 2
    equal(z, a)
