"""The extras and the special functions read no values on the host, so they compile."""

import numpy as np
import pytest
from support import arr, check

import xtensor as xt
from xtensor import special

FUNCTIONS = {
    "einsum": lambda x, p: (
        xt.einsum("ii,ij,kj->ki", x, x, x) + xt.convolve(x[0], x[1], mode="same")
    ),
    "pad": lambda x, p: xt.pad(xt.diag(x[0]), 1, constant_values=p) + xt.pad(x, 1, mode="wrap"),
    "order": lambda x, p: xt.quantile(x, p) + xt.median(x) + xt.top_k(x, 2).values,
    "nan": lambda x, p: xt.nanstd(x) + xt.nanmax(x) + xt.nanmedian(x) + xt.nan_to_num(x),
    "bincount": lambda x, p: xt.bincount(xt.nanargmax(x, axis=0), weights=x[0], length=4),
    "isclose": lambda x, p: xt.isclose(x, x.T, atol=p),
    "normal": lambda x, p: special.ndtri(x) + special.log_ndtr(x) + special.i1e(x),
    "gamma": lambda x, p: special.stdtrit(p, x) + special.gamma(x) + special.digamma(x),
    "gradient": lambda x, p: xt.grad(lambda a: special.logsumexp(special.gammainc(a, p)))(x),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_compiled_as_eager(name):
    compiled = xt.compile(FUNCTIONS[name])
    for seed, p in enumerate((0.3, 0.6, 0.9)):
        x = np.random.default_rng(seed).uniform(0.1, 0.9, (4, 4))
        want = FUNCTIONS[name](xt.asarray(x, device="cpu"), p)
        check(compiled(arr(x), p), xt.to_numpy(want), rtol=1e-11)
