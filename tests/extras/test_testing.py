import numpy as np
import pytest
import torch
from half_support import halves
from support import arr

import xtensor as xt
from xtensor.autograd import check_grad
from xtensor.testing import assert_close, assert_equal


@pytest.mark.parametrize("assertion", [assert_equal, assert_close])
def test_what_counts_as_the_same(assertion, other_device):
    x = arr([1.0, np.nan])
    for same in ([1, np.nan], np.float32([1, np.nan]), x.to_device(other_device)):
        assertion(x, same)
    assertion(arr([2, 2]), 2)
    assertion(x, arr([1, np.nan], np.float32), check_dtype=False)
    for actual, desired, message in [
        (x, [[1, np.nan]], "shapes differ"),
        (arr([2, 2]), arr(2), "shapes differ"),
        (x, arr([1, np.nan], np.float32), "dtypes differ"),
        (x, [1, 2], "nan location"),
        (arr([2**60]), [2**60 + 1], "Mismatched"),
    ]:
        with pytest.raises(AssertionError, match=f"(?s){message}") as caught:
            assertion(actual, desired, err_msg="my note")
        assert "my note" in str(caught.value)


def test_the_tolerance_follows_the_precision():
    assert_close(arr([1], np.float32), [1 + 1e-6])
    assert_close(arr([1.0]), [1 + 1e-6], rtol=1e-5)
    assert_close(arr([0.0]), [1e-9], atol=1e-8)
    with pytest.raises(AssertionError):
        assert_close(arr([1.0]), [1 + 1e-6])
    with pytest.raises(AssertionError):
        assert_equal(arr([1.0]), [1 + 1e-15])


@halves
def test_halves_are_close_within_two_of_their_own_steps(half):
    eps, largest = xt.finfo(half).eps, xt.finfo(half).max
    x = xt.asarray([1, np.nan, -np.inf], dtype=half)
    tensor = torch.tensor(x.tolist(), dtype=getattr(torch, half.name))
    for same in (x, xt.to_numpy(x), tensor, x.tolist()):
        assert_equal(x, same)
    assert_close(x, [1 + eps, np.nan, -np.inf])
    assert_close(x[:1].astype(xt.float32) + eps, x[:1], check_dtype=False)
    big = xt.asarray([largest / 2], dtype=half)
    for actual, desired, options, message in [
        (x[:1], [1 + 3 * eps], {}, "Mismatched"),
        (x[:1], [1 + eps / 4], {"rtol": 0}, "Mismatched"),
        (big, -big, {"rtol": 1.9}, "Mismatched"),
        (x, x.astype(xt.float32), {}, f"dtypes differ: {half}"),
    ]:
        with pytest.raises(AssertionError, match=message):
            assert_close(actual, desired, **options)


@halves
@pytest.mark.devices("cpu")
def test_check_grad_refuses_halves(half):
    x = xt.asarray([[1.0, 2.0]])

    def mixed(x):
        with xt.autocast(half):
            return x @ x.T

    with pytest.raises(TypeError, match=f"an argument is {half}.*float64"):
        check_grad(xt.sin, x.astype(half))
    with pytest.raises(TypeError, match=f"a result is {half}.*float64"):
        check_grad(mixed, x.astype(xt.float32))
    check_grad(mixed, x)
