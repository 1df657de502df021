import numpy as np
import pytest
import torch
from support import arr, check
from torch.nn import functional as F
from torch_support import agree, layers_agree, normal

import xtensor as xt
from xtensor import nn


@pytest.mark.parametrize("shape", [(3,), (5, 3), (2, 5, 3), (0, 3)])
@pytest.mark.parametrize("bias", [(4,), (1, 4)])
def test_dense(shape, bias):
    inputs = normal(*shape), normal(3, 4), normal(*bias)
    agree(nn.dense, lambda x, w, b: F.linear(x, w.T, b.reshape(4)), *inputs)


@pytest.mark.parametrize("bias", [True, False])
def test_dense_layer(bias):
    layers_agree(
        nn.Dense(3, 4, bias=bias, dtype=xt.float64),
        lambda layer, x: layer(x),
        torch.nn.Linear(3, 4, bias=bias),
        lambda layer, x: layer(x),
        lambda weights: {name: x.t() for name, x in weights.items()},
        normal(5, 3),
    )


@pytest.mark.parametrize("bias", [(3,), (1,), (), (5, 4), (4, 1)])
def test_a_bias_of_the_wrong_length_does_not_broadcast(bias):
    with pytest.raises(ValueError, match=r"bias of shape \(4,\) or \(1, 4\)"):
        nn.dense(xt.ones((5, 3)), xt.ones((3, 4)), xt.ones(bias))
    with pytest.raises(ValueError, match="one value for each channel"):
        nn.bias_add(xt.ones((5, 4)), xt.ones(bias))


def test_dense_names_shapes_and_dtypes():
    layer = nn.Dense(3, 4)
    with pytest.raises(ValueError, match=r"dense: input \(5, 2\) and weights \(3, 4\)"):
        layer(xt.ones((5, 2), dtype=xt.float32))
    with pytest.raises(TypeError, match=r"xt.astype\(x, xt.float32\).*model.astype\(xt.float64\)"):
        layer(xt.ones((5, 3), dtype=xt.float64))
    with pytest.raises(TypeError, match="the input is uint8"):
        layer(xt.ones((5, 3), dtype=xt.uint8))


@pytest.mark.devices("cuda", "opencl")
def test_input_on_another_device_names_both(device):
    with pytest.raises(ValueError, match=f"dense: .* {device} and cpu"):
        nn.Dense(3, 4)(xt.ones((5, 3), dtype=xt.float32, device="cpu"))


def test_unequal_matmul_batches_are_refused():
    with pytest.raises(ValueError, match="batch"):
        xt.ones((2, 3, 4)) @ xt.ones((3, 4, 5))


@pytest.mark.parametrize("ndim", [2, 3, 4, 5])
def test_bias_add_uses_the_channel_axis_of_its_format(ndim):
    x, b = normal(*(3,) * ndim), normal(3)
    agree(nn.bias_add, lambda x, b: x + b, x, b)
    agree(
        lambda x, b: nn.bias_add(x, b, data_format="NCHW"),
        lambda x, b: (x.movedim(1, -1) + b).movedim(-1, 1),
        x,
        b,
    )
    with pytest.raises(ValueError, match="data_format"):
        nn.bias_add(arr(x), arr(b), data_format="CHWN")


@pytest.mark.parametrize("padding_idx", [None, 2, -1])
def test_embedding_adds_up_the_gradients_of_repeated_indices(padding_idx):
    indices = np.array([[0, 2, 2], [4, 0, 2]])
    layer = nn.Embedding(5, 3, padding_idx=padding_idx, dtype=xt.float64)
    if padding_idx is not None:
        check(layer.weight[padding_idx], np.zeros(3))
    layers_agree(
        layer,
        lambda layer: layer(arr(indices)),
        torch.nn.Embedding(5, 3, padding_idx=padding_idx),
        lambda layer: layer(torch.tensor(indices)),
        dict,
    )


@pytest.mark.parametrize("index", [-1, 5])
def test_indices_out_of_range(index):
    with pytest.raises(IndexError, match="embedding: an index is out of range"):
        xt.to_numpy(nn.Embedding(5, 3)(arr([0, index])))
    with pytest.raises(IndexError, match="one_hot: a label is out of range"):
        xt.to_numpy(nn.one_hot(arr([0, index]), 5))


def test_one_hot():
    check(nn.one_hot(arr([[2], [0]], np.uint8), 300), np.eye(300)[[[2], [0]]], dtype=np.float32)
    check(nn.one_hot(arr(1), 2, dtype=xt.int64), [0, 1], dtype=np.int64)
    with pytest.raises(TypeError, match="labels must be integers"):
        nn.one_hot(arr([1.0]), 2)


def test_flatten_keeps_the_batch_even_if_empty():
    x = normal(2, 3, 4)
    check(nn.Flatten()(arr(x)), x.reshape(2, 12))
    assert nn.Flatten()(xt.zeros((0, 3, 4))).shape == (0, 12)
