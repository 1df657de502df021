"""Arguments and values at the edges of NumPy's calls, against NumPy's own results and errors."""

import numpy as np
import pytest
from support import arr

import xtensor as xt

BYTES, SINGLES = np.uint8([200, 100]), np.float32([0.7, 0.8, 0.9])
CUBE = np.arange(24).reshape(2, 3, 4)
LOGS = np.float32([-np.inf, 0, 2])


def dot_in_singles(x):
    return np.einsum("i,i", x, x, out=np.zeros((), "f4", like=x))


RESULTS = {
    "einsum in out's dtype": (dot_in_singles, BYTES),
    "memory order": (lambda x: np.ravel(np.moveaxis(x, 0, 1)[:, ::-1], "K"), CUBE),
    "and broadcast": (lambda x: np.ravel(np.broadcast_to(x[0, 0], (2, 4)).T, "K"), CUBE),
    "Fortran's order": (lambda x: np.reshape(x.T, (4, 6), order="A"), CUBE),
    "neither order": (lambda x: np.ravel(x.T[1:], "A"), CUBE),
    "an unsafe scalar": (lambda x: np.multiply(x, 1.5, dtype=int, casting="unsafe"), BYTES),
    "masked powers": (lambda x: np.power(2, x, out=0 * x, where=x >= 0), np.array([2, -1])),
    "wide ends": (lambda x: np.linspace(x[0], 1000, 5, dtype="f4"), BYTES),
    "an infinite point": (lambda x: np.interp(x, LOGS, [5, 6, 7]).astype("f4"), LOGS),
    "a fraction as initial": (lambda x: np.min(x, initial=2.5), BYTES),
    "all bits as identity": (np.bitwise_and.reduce, BYTES),
}


@pytest.mark.parametrize("case", RESULTS)
def test_results(case):
    call, data = RESULTS[case]
    got = call(arr(data))
    assert isinstance(got, xt.Array)
    np.testing.assert_array_equal(np.asarray(got), call(data.copy()), strict=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: np.min(x, where=x > 0, initial=np.inf),
        lambda x: np.minimum.reduce(x, initial=1e9),
        lambda x: np.fmax.reduce(x, initial=-1),
        lambda x: np.put(x, [0], np.nan),
        lambda x: np.putmask(x, x > 0, 300),
        lambda x: np.putmask(x, x > 0, x / 3),
        lambda x: np.fill_diagonal(x[None], 300),
    ],
)
def test_values_that_an_integer_cannot_hold(call):
    with pytest.raises((ValueError, OverflowError, TypeError)) as theirs:
        call(BYTES.copy())
    with pytest.raises(theirs.type):
        call(x := arr(BYTES))
    assert x.tolist() == BYTES.tolist()


def test_a_histogram_keeps_the_digits_of_its_range(device):
    ends = np.array([0.7, 0.9], xt.asarray(0.0, device=device).dtype)
    assert (
        np.histogram(arr(SINGLES), 2, ends)[0].tolist()
        == np.histogram(SINGLES, 2, ends)[0].tolist()
    )


def test_slopes_where_the_result_is_zero():
    x = arr([0.0, -0.0, 2, -2, 0.5], "float32")
    for f in (lambda x: np.fmod(x, 2), lambda x: np.modf(x)[0]):
        assert xt.grad(lambda x, f=f: f(x).sum())(x).tolist() == [1] * 5
        assert np.signbit(f(x)).tolist() == np.signbit(x).tolist()
    assert xt.grad(np.cbrt)(x[0]) == np.inf


def test_a_dtype_sets_the_precision():
    a = arr([[1.001]], "float32")
    with xt.autocast(xt.bfloat16):
        for product in (np.matmul(a, a, dtype="f4"), np.einsum("ij,jk", a, a, dtype="f4")):
            assert product.item() == pytest.approx(1.002, abs=1e-5)
    steps = np.linspace(xt.zeros((), dtype=xt.bfloat16), 1, 1000, dtype="f4")
    np.testing.assert_allclose(steps, np.linspace(0, 1, 1000), atol=1e-6)


@pytest.mark.devices("opencl", "cuda")
def test_a_write_to_a_view_from_the_host_is_not_lost():
    with pytest.raises(ValueError, match="read-only"):
        np.rollaxis(arr(CUBE), 2)[1] = 5
