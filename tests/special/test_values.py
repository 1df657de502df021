"""Values against SciPy's. On cpu most come from SciPy, so there this checks types and shapes."""

import itertools
import math

import mpmath
import numpy as np
import pytest
import scipy.special
from lesser_devices import has_doubles, widest
from support import arr, check

import xtensor as xt
from xtensor._backends.kernels import source
from xtensor._core import elementwise, special_ops
from xtensor._core.elementwise_ops import Elementwise

EDGES = [0.0, -0.0, 0.5, -0.5, 1, -1, 2, -2, 3, np.inf, -np.inf, np.nan]
UNARY = [
    *("erf", "erfc", "erfcx", "erfinv", "ndtr", "log_ndtr", "ndtri", "expit", "log_expit", "logit"),
    *("entr", "i0", "i1", "i0e", "i1e", "gamma", "gammaln", "gammasgn", "digamma"),
]
SIZE = 2000


def magnitudes(low, high, seed=0):
    return 10 ** np.random.default_rng([seed, low + 400]).uniform(low, high, SIZE)


def compare(name, *operands, rtol, atol=1e-280):
    """SciPy flushes results to zero a little early, hence the default `atol`."""
    dtype = widest(operands[0].dtype)
    if not has_doubles():  # the terms are singles too, and some cancel near the roots
        rtol, atol = 3e-4, 3e-6 if name in ("gammaln", "digamma", "psi", "betaln") else 1e-35
    with np.errstate(all="ignore"):
        operands = [x.astype(dtype) for x in operands]
        want = getattr(scipy.special, name)(*(x.astype(float) for x in operands)).astype(dtype)
    check(getattr(xt.special, name)(*map(arr, operands)), want, rtol, atol, dtype)


@pytest.mark.parametrize("name", UNARY)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_argument_over_the_whole_range(name, dtype):
    rtol = 3e-6 if dtype is np.float32 else 5e-13
    reach = np.finfo(dtype).maxexp * 3 // 10 - 1
    wide, rng = magnitudes(-reach, reach), np.random.default_rng(1)
    near_one = 1 - magnitudes(-16, 0)
    x = np.concatenate([EDGES, wide, -wide, near_one, rng.uniform(-40, 40, SIZE)]).astype(dtype)
    atol = np.finfo(dtype).tiny * 100
    if name in ("gammaln", "digamma"):  # SciPy's own error near roots and poles is larger
        atol, rtol = 1e-15, max(rtol, 1e-9)
    if name == "gammasgn":  # SciPy's overflows a 32-bit integer
        x = x[~(x < -(2**31))]
    compare(name, x, rtol=rtol, atol=atol)


@pytest.mark.parametrize(
    ("name", "count"),
    [
        *((name, 2) for name in ("rel_entr", "xlogy", "xlog1py", "gammainc", "gammaincc", "stdtr")),
        *(("chdtr", 2), ("chdtrc", 2), ("betainc", 3), ("betaincc", 3)),
    ],
)
def test_every_combination_of_edges(name, count):
    compare(name, *np.array(list(itertools.product(EDGES, repeat=count))).T, rtol=1e-13)


@pytest.mark.parametrize("name", ["gammainc", "gammaincc"])
def test_incomplete_gamma(name):
    a = magnitudes(-12, 5)
    near_mean = abs(a + np.random.default_rng(2).normal(size=SIZE) * (3 * a**0.5 + 1))
    compare(name, a, magnitudes(-10, 4), rtol=2e-11)
    compare(name, a, near_mean, rtol=2e-12)
    compare(name, a.astype("f"), near_mean.astype("f"), rtol=3e-7, atol=1e-37)
    compare(name, np.array([1e9, 1e12, 1e18]), np.array([1e9, 1e12 + 1e6, 1e18 - 2e9]), rtol=1e-12)


@pytest.mark.parametrize("name", ["betainc", "betaincc"])
def test_incomplete_beta(name):
    a, b, rng = magnitudes(-8, 9), magnitudes(-8, 9, seed=1), np.random.default_rng(3)
    spread = np.sqrt(a * b / (a + b + 1)) / (a + b)
    compare(name, a, b, rng.random(SIZE), rtol=1e-10, atol=1e-240)
    compare(name, a, b, np.clip(a / (a + b) + 3 * spread * rng.normal(size=SIZE), 0, 1), rtol=1e-10)


def test_t_and_f_distributions():
    t = np.random.default_rng(4).normal(size=SIZE) * magnitudes(-8, 2)
    compare("stdtr", magnitudes(-2, 14), t, rtol=1e-11)
    compare("stdtr", np.array([0.5, 3]), np.array([-1e100, -1e20]), rtol=1e-13)
    operands = magnitudes(-1, 8), magnitudes(-1, 8, seed=1), magnitudes(-2, 2)
    edges = np.array(list(itertools.product(EDGES[:9], EDGES[:9], EDGES))).T
    for name in ("fdtr", "fdtrc"):
        compare(name, *operands, rtol=1e-9, atol=1e-240)
        compare(name, *edges, rtol=1e-13)


def test_t_quantile():
    df = magnitudes(0, 14)
    small = magnitudes(-60 if has_doubles() else -37, -1)
    for p in (np.random.default_rng(7).random(SIZE), small, 1 - magnitudes(-15, -1)):
        compare("stdtrit", df, p, rtol=1e-11)
    p = magnitudes(-300, -60)  # SciPy's quantile is wrong out here, so go back through stdtr
    check(xt.special.stdtr(arr(df + 1), xt.special.stdtrit(arr(df + 1), arr(p))), p, rtol=1e-9)
    got = xt.special.stdtrit(arr([[1], [np.inf], [0]]), arr([-1, 0, 0.5, 0.75, 1]))
    quartiles = (1, scipy.special.ndtri(0.75))
    check(got, [*([np.nan, -np.inf, 0, t, np.inf] for t in quartiles), [np.nan] * 5], rtol=1e-14)


def test_betaln():
    rng = np.random.default_rng(5)
    a, b = rng.uniform(-30, 30, (2, SIZE)).astype("f").astype(float)  # SciPy would round a + b
    compare("betaln", a, b, rtol=1e-13, atol=1e-13)
    poles = np.array(list(itertools.product(EDGES[:9], repeat=2))).T
    compare("betaln", *poles, rtol=1e-14, atol=1e-15)
    huge = magnitudes(7, 300 if has_doubles() else 38)
    check(xt.special.betaln(arr(huge), 2), -np.log(huge) - np.log1p(huge), rtol=1e-14)


def test_polygamma():
    rng = np.random.default_rng(6)
    compare("polygamma", 1.0 * rng.integers(1, 21, SIZE), rng.uniform(-30, 60, SIZE), rtol=1e-12)
    compare(
        "polygamma",
        *np.array(list(itertools.product([-1, 0, 1, 2], EDGES[:10]))).T,
        rtol=1e-13,
        atol=1e-14,
    )
    check(xt.special.polygamma(1, arr([1], np.float32)), [np.pi**2 / 6], 1e-7, dtype=np.float32)


def test_polygamma_of_a_fractional_order_is_nan():
    check(xt.special.polygamma(arr([0.5]), arr([2.0])), [np.nan])


@pytest.mark.devices("cuda", "opencl")
def test_the_single_precision_forms_for_devices_without_doubles():
    a, b, x = magnitudes(-2, 3), magnitudes(-2, 3, seed=1), np.random.default_rng(8).random(SIZE)
    for name, operands in [("gammainc", (a, b)), ("betainc", (a, b, x)), ("gamma", (a / 40,))]:
        single = [each.astype("f") for each in operands]
        got = elementwise.call(getattr(special_ops, name.upper()), *map(arr, single))
        want = getattr(scipy.special, name)(*(each.astype(float) for each in single))
        check(got, want, rtol=5e-4, atol=1e-35, dtype=np.float32)


@pytest.mark.devices("cuda", "opencl")
@pytest.mark.parametrize(
    ("name", "cases"),
    [
        ("betaln", [(1e37, 9e37), (2e38, 3e38), (1, 3e38), (1e-30, 1e20), (-1e-20, 1e-22)]),
        ("betaln", [(-352738.25, -0.625), (339449.5, -1072520.625), (-20.25, 1e6), (-7, 3)]),
        ("polygamma", [(68, 27), (96, 2637), (40, 9), (9, 2e4), (1, 1e37), (35, -20.3), (3, 0)]),
        ("stdtr", [(1e-36, 6e36), (0.03, -7e37), (0.2, -3e38), (3e38, -5), (2, -1e18)]),
        ("stdtrit", [(0.7029471, 2.830923e-28), (1e30, 1e-30), (2, 1e-37), (0.01, 0.4)]),
        ("gamma", [(143,), (105.5,), (-110.5,), (35,), (-30.5,)]),
        ("gammaln", [(-1.6e-20,), (1e-37,), (3e36,)]),
    ],
)
def test_the_single_precision_forms_at_extreme_arguments(name, cases):
    """Here terms overflow, cancel or are too small to hold, although the results are ordinary."""
    operands = np.array(cases, "f").T
    got = elementwise.call(getattr(special_ops, name.upper()), *map(arr, operands))
    mpmath.mp.dps = 100

    def betaln(a, b):
        if (a, b) == (-7, 3):  # two poles cancel
            return -math.log(7 * 6 * 5 / 2)
        return mpmath.re(
            mpmath.loggamma(a) + mpmath.loggamma(b) - mpmath.loggamma(mpmath.fadd(a, b))
        )

    def polygamma(n, x):
        return mpmath.psi(int(n), x) if x else math.inf

    exact = {"betaln": betaln, "polygamma": polygamma}.get(name, getattr(scipy.special, name))
    with np.errstate(all="ignore"):
        want = np.float32([float(exact(*case)) for case in operands.T.tolist()])
    check(got, want, rtol=3e-5, atol=2e-38, dtype=np.float32)


def test_gamma_functions_to_the_last_digits():
    check(xt.special.gamma(xt.arange(1.0, 20)), [math.factorial(n) for n in range(19)])
    x = np.concatenate([magnitudes(-300, 300), np.linspace(1.4, 1.5, 999)])
    compare("psi", x, rtol=3e-13)
    compare("gammaln", x, rtol=1e-13)


def test_entropies():
    x = magnitudes(-300, 300)
    compare("rel_entr", x, magnitudes(-300, 300, seed=1), rtol=1e-14)
    compare("rel_entr", x, x * (1 + 1e-9), rtol=1e-14)
    z = np.array([0, 1 + 2j, 0])
    check(xt.special.xlogy(arr(z), arr(z[::-1] * 1j)), scipy.special.xlogy(z, z[::-1] * 1j), 1e-14)


def test_integers_scalars_and_broadcasting():
    check(xt.special.erf(arr([0, 1])), [0, math.erf(1)], rtol=1e-15, dtype=np.float64)
    check(xt.special.i0(0.0), 1, dtype=np.float64)
    got = xt.special.gammainc(1, arr([[1], [2]], np.float32))
    check(got, -np.expm1([[-1], [-2]]), rtol=1e-7, dtype=np.float32)
    check(
        xt.special.betainc(arr([[1], [2]]), 1, arr([0.5, 0.25])),
        [[0.5, 0.25], [0.25, 0.0625]],
        1e-14,
    )
    for name in ("erf", "gammaln", "i0", "digamma"):
        with pytest.raises(TypeError, match=f"^{name} takes real numbers"):
            getattr(xt.special, name)(arr([1j]))


@pytest.mark.filterwarnings("ignore:overflow:RuntimeWarning:scipy")
@pytest.mark.parametrize("name", ["logsumexp", "softmax", "log_softmax"])
def test_softmax_family(name):
    a = np.array([[1000, 1001, 1001], [-1e4, -1e4 - 3, -np.inf], [1, np.nan, 2]])
    for axis in (1, None):
        check(getattr(xt.special, name)(arr(a), axis), getattr(scipy.special, name)(a, axis), 1e-14)


def test_logsumexp_corners():
    logsumexp = xt.special.logsumexp
    rows = arr([[0, -40], [-np.inf, -np.inf], [np.inf, 1000], [np.inf, -np.inf]])
    check(logsumexp(rows, axis=1), [math.exp(-40), -np.inf, np.inf, np.inf], rtol=1e-14)
    check(logsumexp(xt.zeros((2, 0)), axis=1, keepdims=True), [[-np.inf], [-np.inf]])
    size, sign = logsumexp(arr([1e4, 1, 2]), b=arr([0.0, 1, -1]), return_sign=True)
    check(size, math.log(math.e**2 - math.e), rtol=1e-14)
    check(sign, -1)
    check(logsumexp(arr([1.0, 2]), b=-1), np.nan)
    z = np.array([800 + 1j, 801 - 2j])
    check(logsumexp(arr(z)), scipy.special.logsumexp(z), rtol=1e-14)


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("dtype", [xt.float32, xt.float64], ids=str)
def test_the_c_forms_build_as_cuda(dtype):
    from xtensor._backends.cuda import nvrtc

    ops = [op for op in vars(special_ops).values() if isinstance(op, Elementwise)]
    names = ["x[0]", "x[1]", "x[2]"]
    body = "".join(f"x[3] += {source.expression(op, names, dtype, dtype)};" for op in ops)
    kernel = f'extern "C" __global__ void run({dtype._code} *x) {{ {body} }}'
    assert nvrtc.build(source.complete("cuda", kernel), "90")
