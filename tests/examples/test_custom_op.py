"""The example's own NumPy code, CuPy kernel and PyOpenCL kernel, eagerly and compiled."""

import numpy as np
import pytest
from support import arr, check

import xtensor as xt
from examples import custom_op
from examples.custom_op import dense_tanh
from xtensor._backends.cuda import nvrtc
from xtensor.autograd import check_grad


def value_and_gradients(x, w, b, g):
    y, pullback = xt.vjp(lambda x, w, b: dense_tanh(x * 2, w.T, b[1:]), x, w, b)
    return y, *pullback(g)


@pytest.mark.parametrize("transform", [lambda f: f, xt.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize(("rows", "inner", "units"), [(1, 1, 1), (67, 5, 9)])
def test_matches_the_formulas(transform, rows, inner, units):
    random, f = np.random.default_rng(0), transform(value_and_gradients)
    for _ in range(4):  # cuda replays differently from the third call on
        shapes = (rows, inner), (units, inner), (units + 1,), (rows, units)
        x, w, b, g = (random.normal(0, 0.5, shape) for shape in shapes)
        y = np.tanh(2 * x @ w.T + b[1:])
        dz = g * (1 - y * y)
        wanted = y, 2 * dz @ w, 2 * dz.T @ x, [0, *dz.sum(axis=0)]
        for got, want in zip(f(*map(arr, (x, w, b, g))), wanted, strict=True):
            check(got, want, atol=1e-12)


def test_what_the_kernels_cannot_do_is_an_error():
    x, w, b = xt.ones((4, 2)), xt.ones((2, 3)), xt.ones(3)
    with pytest.raises(TypeError, match="float64"):
        dense_tanh(xt.astype(x, xt.int32), w, b)
    with pytest.raises(ValueError, match="shapes"):
        dense_tanh(x, w.T, b)
    with pytest.raises(xt.GradientError, match=r"(?s)backward has no derivative.*check_jvp=False"):
        check_grad(dense_tanh, x, w, b)


def test_the_example_trains(device, capsys):
    custom_op.main(["--device", str(device)])
    assert float(capsys.readouterr().out.split()[-1]) < 1e-10


@pytest.mark.devices("cpu")
def test_the_cuda_source_builds():
    cubin = nvrtc.build(custom_op.REALS["float64"] + custom_op.CUDA_SOURCE, "80")
    assert b".text.forward\0" in cubin and b".text.backward\0" in cubin
