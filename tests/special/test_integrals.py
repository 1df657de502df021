"""Bessel's J, the exponential integrals, zeta, beta and erfcinv, against mpmath and SciPy."""

import mpmath
import numpy as np
import pytest
import scipy.special
from support import arr, check

import xtensor as xt

ENDS = [0.0, np.inf, -np.inf, np.nan]
WIDE = np.concatenate([np.geomspace(1e-8, 600, 150), np.linspace(0.9, 45, 150)])
BOTH = np.concatenate([WIDE, -WIDE])
A, B = (x.ravel() for x in np.meshgrid(*[[-3, -2.5, -0.3, 0.01, 1, 1.5, 2, 3, 7.7, 60]] * 2))
CASES = {
    "j0": ([*BOTH, 0, np.nan],),
    "j1": ([*BOTH, 0, np.nan],),
    "exp1": ([*BOTH, *ENDS],),
    "expi": ([*BOTH, *ENDS],),
    "erfcinv": ([*WIDE / 20, 1e-30, 1, 2, *ENDS],),
    "zeta": ([*WIDE, *-WIDE[WIDE < 40], 1, -2, -30, 0, np.inf, np.nan],),
    "zeta with q": (A, B),
    "beta": (A[1:], B[1:]),  # at (-3, -3) the infinity has no one sign
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize(("dtype", "rtol"), [("float64", 1e-12), ("float32", 1e-5)])
def test_values(name, dtype, rtol):
    data, name = [np.array(x, dtype) for x in CASES[name]], name.split()[0]
    with np.errstate(over="ignore"):
        want = getattr(scipy.special, name)(*(x.astype(float) for x in data)).astype(dtype)
    atol = rtol / 30 if name in ("j0", "j1") else np.finfo(dtype).tiny  # they cross zero
    check(getattr(xt.special, name)(*map(arr, data)), want, rtol=rtol, atol=atol, dtype=dtype)


@pytest.mark.devices("cpu", "cuda")
@pytest.mark.parametrize(
    ("ours", "exact", "points"),
    [
        (xt.special.j0, mpmath.j0, [0.0, 1.5, 7.0, -30.0]),
        (xt.special.j1, mpmath.j1, [0.0, 1.5, 7.0, -30.0]),
        (xt.special.exp1, mpmath.e1, [0.3, 5.0]),
        (xt.special.expi, mpmath.ei, [-0.3, 5.0]),
        (xt.special.zeta, mpmath.zeta, [-3.5, -2.0, 0.0, 0.5, 3.0]),
        (lambda s: xt.special.zeta(s, 0.7), lambda s: mpmath.zeta(s, 0.7), [1.5, 3.0]),
        (lambda q: xt.special.zeta(3.0, q), lambda q: mpmath.zeta(3, q), [-1.3, 0.5, 9.0]),
        (lambda a: xt.special.beta(a, 2.2), lambda a: mpmath.beta(a, 2.2), [-0.5, 3.0]),
        (xt.special.erfcinv, lambda y: mpmath.erfinv(1 - y), [0.01, 1.3]),
    ],
)
def test_two_derivatives(ours, exact, points):
    for order, slope in (1, xt.grad(ours)), (2, xt.grad(xt.grad(ours))):
        for x in points:
            check(slope(arr(x)), float(mpmath.diff(exact, x, order, h=1e-6)), rtol=1e-7, atol=1e-10)


@pytest.mark.devices("cpu", "cuda")
def test_scipys_ufuncs_come_here():
    check(xt.grad(scipy.special._ufuncs.j0)(arr(1.0)), -scipy.special.j1(1.0), rtol=1e-12)
    assert type(scipy.special._ufuncs.erf(arr([1j]))) is np.ndarray
