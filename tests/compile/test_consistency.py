"""A value is the same wherever a compiled function uses it, although C's vector `sin` and its
scalar `sin` differ in the last bit."""

import numpy as np
import pytest
from support import arr, check

import xtensor as xt


def ranks(x):
    y = xt.sin(x[0])
    return xt.sum(y[:, None] > y, axis=1)


def peak_of_a_part(x):
    y = xt.tanh(x)[:2]
    return xt.sum(y.T[::-1] == xt.max(y, axis=0)[::-1, None], axis=1)


CASES = {
    "max of columns": xt.grad(lambda x: xt.sum(xt.max(xt.sin(x), axis=0))),
    "max of rows": xt.grad(lambda x: xt.sum(xt.max(xt.sin(x), axis=1))),
    "max of all": xt.grad(lambda x: xt.max(xt.tanh(x) * x[::-1])),
    "ranks": ranks,
    "peak of a part": peak_of_a_part,
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("shape", [(5, 13), (37, 70)], ids=str)
def test_a_value_equals_itself(name, shape):
    compiled = xt.compile(CASES[name])
    for a in np.random.default_rng(0).normal(size=(30, *shape)):
        check(compiled(arr(a)), xt.to_numpy(CASES[name](arr(a))), atol=1e-12)
