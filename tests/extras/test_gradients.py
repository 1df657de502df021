import numpy as np
import pytest
from support import arr, check

import xtensor as xt
from xtensor.autograd import check_grad

pytestmark = pytest.mark.devices("cpu")  # these functions are made of ops tested on every device


def with_gaps(x):
    return xt.where(arr(np.eye(4, dtype=bool)), np.nan, x)


def permuted(x):
    y = x * x
    xt.put_along_axis(y, xt.argsort(x), x * y)
    return y


FUNCTIONS = {
    "einsum": lambda x: xt.einsum("ii,ij,kj->ki", x, x, x),
    "convolve": lambda x: xt.convolve(x[0], x[1, :3]),
    "pad": lambda x: xt.pad(x, (1, 2), constant_values=x[0, 0]),
    "reflect": lambda x: xt.pad(x, 5, mode="reflect"),
    "split": lambda x: xt.split(x, 2)[1],
    "diag": lambda x: xt.diag(xt.diag(x, k=1), k=-1),
    "put_along_axis": permuted,
    "top_k": lambda x: xt.top_k(x, 2).values,
    "median": lambda x: xt.median(x, axis=0),
    "quantile": lambda x: xt.quantile(x, x[0] / 2, axis=1),
    "bincount": lambda x: xt.bincount(arr([2, 0, 2, 2]), weights=x[0]),
    "nanquantile": lambda x: xt.nanquantile(with_gaps(x), [0.3, 1], axis=1),
    "nan_to_num": lambda x: xt.nan_to_num(with_gaps(x)),
    **{
        f.__name__: lambda x, f=f: f(with_gaps(x), axis=1)
        for f in (xt.nansum, xt.nanprod, xt.nanmean, xt.nanstd, xt.nanmax, xt.nanmedian)
    },
}
POINT = np.random.default_rng(0).uniform(0.5, 1.5, (4, 4))


@pytest.mark.parametrize("name", FUNCTIONS)
def test_against_finite_differences(name):
    check_grad(FUNCTIONS[name], arr(POINT), order=2)


def test_a_quantile_has_a_slope_at_both_ends():
    slopes = xt.grad(lambda q: xt.sum(xt.quantile(arr([0.0, 1, 5]), q)))(arr([0.0, 1]))
    check(slopes, [2, 8])
