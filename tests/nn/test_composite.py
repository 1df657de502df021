"""A Composite with kernels and a derivative of its own, in the shape that a fused layer has."""

import functools
import pickle

import numpy as np
import pytest
from support import arr, check as same

import xtensor as xt
from xtensor import nn
from xtensor._backends.kernels.schedule import VECTOR
from xtensor._core import composite as composites, elementwise_ops as ops
from xtensor._core.composite import Derivative, composite
from xtensor.autograd import check_grad, detect_anomaly

check = functools.partial(same, rtol=1e-6)
MODES = pytest.mark.parametrize("mode", [lambda f: f, xt.compile], ids=["eager", "compiled"])
X, W = np.array([[0.5, -1.0], [2.0, 0.25]]), np.array([3.0, -2.0])


@pytest.fixture
def log():
    return []


@pytest.fixture
def scaled_exp(device, log):
    """exp(x) * w. Its kernel takes matrices only, and its derivative keeps exp(x)."""

    def launch(x, w):
        log.append("kernel")
        backend = x.device._backend
        powers = backend.map(ops.EXP, (x,), x.shape, x.dtype)
        return backend.map(ops.MULTIPLY, (powers, w), x.shape, x.dtype), powers

    @composite("parts", kernels={device.kind: lambda x, w: launch if x.ndim == 2 else None})
    def parts(x, w):
        return xt.exp(x) * w, xt.exp(x)

    def forward(x, w):
        y, powers = parts(x, w)
        return y, (powers, w)

    def pullback(kept, gs, wanted):
        log.append(tuple(wanted))
        return gs[0] * kept[0] * kept[1], gs[0] * kept[0]

    @composite("scaled exp", derivative=Derivative(forward, pullback), fuses=False)
    def scaled_exp(x, w):
        return parts(x, w)[0]

    return scaled_exp


@MODES
def test_a_kernel_runs_where_it_applies(mode, scaled_exp, log):
    f = mode(lambda x, w: scaled_exp(x + 1, w) * 2)
    for shift in (0, 1):
        check(f(arr(X[0] + shift), arr(W)), np.exp(X[0] + shift + 1) * W * 2)
    assert not log
    for shift in (0, 1):
        check(f(arr(X + shift), arr(W)), np.exp(X + shift + 1) * W * 2)
    assert set(log) == {"kernel"}


@MODES
def test_the_derivative_is_used_and_outlasts_writes(mode, scaled_exp, log):
    def loss(x, w):
        w = w * 1
        y = scaled_exp(x, w)
        w[...] = 0
        return y.sum()

    by_x, by_w = mode(xt.grad(loss, (0, 1)))(arr(X), arr(W))
    check(by_x, np.exp(X) * W)
    check(by_w, np.exp(X).sum(0))
    assert set(log) == {"kernel", (True, True)}


@MODES
def test_higher_and_forward_derivatives(mode, scaled_exp):
    check_grad(mode(scaled_exp), arr(X), arr(W), order=2)


def test_an_array_that_comes_by_name_keeps_its_gradient(scaled_exp):
    by_x, by_w = xt.grad(lambda x, w: scaled_exp(x, w=w).sum(), (0, 1))(arr(X), arr(W))
    check(by_x, np.exp(X) * W)
    check(by_w, np.exp(X).sum(0))


def test_options_tell_kernels_apart():
    for slope in (0.5, 2, 0.5):
        f = lambda x, slope=slope: nn.leaky_relu(x, negative_slope=slope).sum()  # noqa: E731
        value, gradient = xt.value_and_grad(f)(arr(X))
        check(value, np.where(X > 0, X, X * slope).sum())
        check(gradient, np.where(X > 0, 1.0, slope))
    check(nn.softmax(x=arr(X), axis=arr(0)), np.exp(X) / np.exp(X).sum(0))
    assert composites.ALIGNMENT % VECTOR == 0  # or one kernel would serve both alignments


def test_a_layer_is_still_a_function():
    assert pickle.loads(pickle.dumps(nn.relu)) is nn.relu
    for _ in range(2):
        with pytest.raises(TypeError, match="relu: complex64 has no order"):
            nn.relu(xt.ones(2, dtype=xt.complex64))
    with (
        pytest.raises(FloatingPointError, match=r"made a NaN at .*test_composite"),
        detect_anomaly(),
    ):
        nn.softmax(arr([np.inf, 1.0]))
