import math

import numpy as np
import pytest
import scipy.special
import scipy.stats
from support import arr, check

import xtensor as xt
from xtensor import special
from xtensor.autograd import check_grad

REAL, UNIT = [-2.3, -0.4, 0.2, 1.7, 6.0], [0.03, 0.3, 0.5, 0.8, 0.95]
SHAPES, OTHER_SHAPES = [0.2, 1.0, 2.5, 7.0, 30.0], [3.0, 0.4, 1.0, 2.0, 1.5]
POINTS = {
    **dict.fromkeys(["erf", "erfc", "erfcx", "ndtr", "log_ndtr", "expit", "log_expit"], (REAL,)),
    **dict.fromkeys(["i0", "i1", "i0e", "i1e", "gamma", "gammaln", "digamma"], (REAL,)),
    **dict.fromkeys(["logsumexp", "softmax", "log_softmax"], (REAL,)),
    **dict.fromkeys(["erfinv", "ndtri", "logit", "entr"], (UNIT,)),
    **dict.fromkeys(["rel_entr", "xlogy", "xlog1py", "betaln"], (SHAPES, OTHER_SHAPES)),
    **dict.fromkeys(["gammainc", "gammaincc"], (SHAPES, [0.1, 2.0, 3.5, 5.0, 33.0])),
    **dict.fromkeys(["betainc", "betaincc"], (SHAPES, OTHER_SHAPES, UNIT)),
    **dict.fromkeys(["fdtr", "fdtrc"], (SHAPES, OTHER_SHAPES, [0.1, 0.4, 3.0, 1.0, 2.0])),
    "stdtrit": (OTHER_SHAPES, UNIT),
    "chdtrc": (SHAPES, OTHER_SHAPES),
    "stdtr": (SHAPES, [-2.3, 0.0, 1e-4, 1.7, 3.0]),
}


def slope(f, *args, by=0):
    return xt.grad(lambda *each: xt.sum(f(*each)), by)(*(arr(x, float) for x in args))


@pytest.mark.parametrize("name", POINTS)
def test_against_finite_differences(name, device):
    order = 2 if device.kind == "cpu" else 1  # the rules are the same on every device
    check_grad(getattr(special, name), *map(arr, POINTS[name]), order=order)


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("name", ["i0", "i1e", "log_ndtr", "gammaln", "gammainc"])
def test_third_order(name):
    check_grad(getattr(special, name), *map(arr, POINTS[name]), order=3)


@pytest.mark.devices("cpu")
def test_scalar_broadcast_and_complex_operands():
    column, row = arr([[0.5], [3.0]]), arr([0.2, 0.7, 0.9])
    check_grad(lambda a, x: special.betainc(a, 2, x) + special.gammainc(a, x), column, row)
    check_grad(lambda x: special.xlogy(x, 2) + special.xlogy(2, x) + special.stdtr(x, 1), row)
    check_grad(special.xlogy, arr([1 + 2j]), arr([2 - 1j]), order=2)
    check_grad(lambda a, b: special.logsumexp(a, b=b), row, arr([0.0, 1, 2]), order=2)


@pytest.mark.parametrize(
    ("name", "args"),
    [
        ("gammainc", (1e-6, 0.3)),
        ("gammainc", (50, 1)),
        ("gammaincc", (3, 200)),
        ("gammainc", (1e4, 1.01e4)),
        ("betainc", (40, 3, 0.01)),
        ("betainc", (2e3, 5e3, 0.29)),
        ("betaincc", (1e-3, 300, 0.4)),
        ("stdtr", (30, -25)),
    ],
)
def test_slopes_by_shape_keep_their_digits_in_the_tails(name, args):
    f = getattr(scipy.special, name)
    for by in range(len(args) - 1):
        h = 1e-6 * args[by] if args[by] > 1 else 1e-3 * args[by]
        up, down = (f(*args[:by], args[by] + s, *args[by + 1 :]) for s in (h, -h))
        got = slope(getattr(special, name), *([x] for x in args), by=by)
        check(got, [(up - down) / (2 * h)], rtol=1e-6)


def test_slopes_far_out():
    check(slope(special.log_ndtr, [-1e9, -40, 50]), [1e9, 40.02496884720726, 0], rtol=1e-13)
    check(slope(special.erfcx, [1e8]), [-1e-16 / math.sqrt(math.pi)], rtol=1e-13)
    check(slope(special.betaln, [1e12], [1]), [-1e-12], rtol=1e-13)
    check(
        slope(special.logsumexp, [1000, 1001, -np.inf]),
        scipy.special.softmax([0, 1, -np.inf]),
        1e-14,
    )
    check(slope(special.stdtr, [np.inf], [1], by=1), [scipy.stats.norm.pdf(1)], rtol=1e-13)
    got = xt.grad(lambda x: special.i0e(x))(arr(1e4, np.float32))
    check(got, scipy.special.i1e(1e4) - scipy.special.i0e(1e4), rtol=1e-6, dtype=np.float32)


def test_slopes_at_the_ends_of_the_domain():
    a, x = [1, 2, 0.5, 2], [0, 0, 0, np.inf]
    check(slope(special.gammainc, a, x, by=1), [1, 0, np.inf, 0], rtol=1e-14)
    check(slope(special.gammainc, a, x), [0, 0, 0, 0])
    a, b, x = [1, 2, 3, 900], [3, 2, 1, 900], [0, 0, 1, 0]
    check(slope(special.betainc, a, b, x, by=2), [3, 0, 3, 0], rtol=1e-14)
    check(slope(special.betainc, a, b, x, by=1), [0, 0, 0, 0])
    check(slope(special.fdtrc, [2, 2], [5, 5], [0, np.inf], by=2), [-1, 0], rtol=1e-14)
    check(slope(special.fdtrc, [3, 2], [5, 5], [0, np.inf], by=1), [0, 0])
    check(slope(special.xlogy, [0, 2], [0, 4], by=1), [0, 0.5])
    check(xt.grad(xt.grad(special.i0))(arr(0.0)), 0.5)


def test_the_order_of_polygamma_has_no_derivative():
    check(slope(lambda x: special.polygamma(1, x), [2]), scipy.special.polygamma(2, [2]), 1e-14)
    with pytest.raises(xt.GradientError, match="whole number"):
        slope(special.polygamma, [1], [2])
