import numpy as np
import pytest
import scipy.special
import torch
from support import arr, check
from torch.nn import functional as F
from torch_support import agree, normal

import xtensor as xt
from xtensor import nn

LAYERS = {
    "relu": (nn.ReLU(), F.relu),
    "relu6": (nn.ReLU6(), F.relu6),
    "leaky_relu": (nn.LeakyReLU(0.2), lambda x: F.leaky_relu(x, 0.2)),
    "elu": (nn.ELU(0.7), lambda x: F.elu(x, 0.7)),
    "sigmoid": (nn.Sigmoid(), torch.sigmoid),
    "log_sigmoid": (nn.log_sigmoid, F.logsigmoid),
    "tanh": (nn.Tanh(), torch.tanh),
    "softplus": (nn.Softplus(), lambda x: F.softplus(x, threshold=700)),
    "silu": (nn.SiLU(), F.silu),
    "gelu": (nn.GELU(), F.gelu),
    "gelu_tanh": (nn.GELU("tanh"), lambda x: F.gelu(x, approximate="tanh")),
    "softmax": (nn.Softmax(), lambda x: F.softmax(x, -1)),
    "softmax_0": (nn.Softmax(0), lambda x: F.softmax(x, 0)),
    "log_softmax": (nn.LogSoftmax(), lambda x: F.log_softmax(x, -1)),
}


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("name", LAYERS)
def test_values_and_gradients_match_pytorch(name, dtype):
    x = normal(4, 6) * 4
    x[0] = [0, 6, -1000, 1000, 30, -30]  # corners and tails
    tolerance = {"rtol": 1e-5, "atol": 1e-6} if dtype is np.float32 else {}
    agree(*LAYERS[name], x.astype(dtype), **tolerance)


@pytest.mark.parametrize("name", LAYERS)
def test_nan_comes_through(name):
    assert np.isnan(xt.to_numpy(LAYERS[name][0](arr([np.nan, 1.0])))[0])


def test_softmax_of_a_vector_at_any_offset():
    z = np.array([1.0, 2.0, 4.0])
    for offset in (0, 1e4, -1e4):
        x = arr(z + offset, np.float32)
        check(nn.softmax(x), scipy.special.softmax(z), rtol=1e-6, dtype=np.float32)
        check(nn.log_softmax(x), scipy.special.log_softmax(z), rtol=1e-6)


@pytest.mark.parametrize("mode", [lambda f: f, xt.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("classes", [3, 40_000])
def test_log_softmax_keeps_tiny_values(mode, classes):
    z = np.full((5, classes), -np.inf)
    z[:, :3] = [[0, -18, -18], [-55, 5, -75], [1, 1, -20], [2, 2, 2], [7, -np.inf, -np.inf]]
    below = z - z.max(1, keepdims=True)
    want = below - np.log1p(np.exp(np.sort(below)[:, :-1]).sum(1, keepdims=True))
    check(mode(nn.log_softmax)(arr(z, np.float32)), want, rtol=1e-6)


def test_softmax_with_masked_classes_and_no_elements():
    check(nn.softmax(arr([0.0, -np.inf, 0.0])), [0.5, 0, 0.5])
    assert nn.softmax(xt.zeros((0, 3))).shape == (0, 3)
    assert nn.log_softmax(xt.zeros((3, 0))).shape == (3, 0)
    with pytest.raises(ValueError, match="softmax: axis 2"):
        nn.softmax(xt.zeros((2, 2)), axis=2)


def test_the_sigmoid_family_keeps_its_digits_in_the_tails():
    z = np.array([-80.0, -20.0, 20.0, 80.0])
    x, expit = arr(z, np.float32), scipy.special.expit
    check(nn.sigmoid(x), expit(z), rtol=1e-5)
    check(nn.softplus(x), np.logaddexp(z, 0), rtol=1e-5)
    check(nn.log_sigmoid(x), scipy.special.log_expit(z), rtol=1e-5)
    check(xt.grad(lambda x: xt.sum(nn.softplus(x)))(x), expit(z), rtol=1e-5)
    check(xt.grad(lambda x: xt.sum(nn.sigmoid(x)))(x), expit(z) * expit(-z), rtol=1e-5)


def test_bad_arguments():
    with pytest.raises(ValueError, match="approximate must be 'none' or 'tanh'"):
        nn.gelu(xt.ones(2), approximate="fast")
    with pytest.raises(TypeError, match="relu: complex"):
        nn.relu(arr([1j]))
