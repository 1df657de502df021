"""Recurrent layers and attention."""

import numpy as np
import pytest
import torch
from support import arr, check
from torch.nn import functional as F
from torch.nn.utils import rnn as packing
from torch_support import agree, layers_agree, normal

import xtensor as xt
from xtensor import nn

KINDS = ["RNN", "LSTM", "GRU"]


def recurrent_pair(kind, **options):
    options = {"batch_first": True} | options
    layer = getattr(nn, kind)(3, 4, dtype=xt.float64, **options)
    return layer, getattr(torch.nn, kind)(3, 4, **options)


def transposed(weights):
    return {name: x.t() for name, x in weights.items()}


def with_state(layer, x, *state):
    return layer(x, state[0] if len(state) == 1 else state or None)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [{}, {"bias": False, "batch_first": False}])
def test_recurrent_layers(kind, options):
    layer, reference = recurrent_pair(kind, **options)
    layers_agree(layer, with_state, reference, with_state, transposed, normal(2, 5, 3))


def test_rnn_with_relu():
    layer, reference = recurrent_pair("RNN", nonlinearity="relu")
    layers_agree(layer, with_state, reference, with_state, transposed, normal(2, 5, 3))


@pytest.mark.parametrize("kind", KINDS)
def test_stacked_in_both_directions_from_a_given_state(kind):
    layer, reference = recurrent_pair(kind, num_layers=2, bidirectional=True)
    state = [normal(4, 2, 4, seed=seed) for seed in range(2 if kind == "LSTM" else 1)]
    layers_agree(layer, with_state, reference, with_state, transposed, normal(2, 5, 3), *state)


@pytest.mark.parametrize("kind", KINDS)
def test_sequences_of_different_lengths_ignore_their_padding(kind):
    layer, reference = recurrent_pair(kind, bidirectional=True)
    lengths, x = [2, 5, 1], normal(3, 5, 3)
    x[0, 2:] = np.nan

    def packed(layer, x):
        outputs, state = layer(packing.pack_padded_sequence(x, lengths, True, False))
        return packing.pad_packed_sequence(outputs, True)[0], state

    layers_agree(
        layer, lambda layer, x: layer(x, lengths=arr(lengths)), reference, packed, transposed, x
    )


def test_dropout_acts_between_layers_and_only_in_training():
    x = xt.ones((2, 3, 3), dtype=xt.float32)
    layer = nn.GRU(3, 4, num_layers=2, dropout=0.5)
    first, second = (xt.to_numpy(layer(x)[0]) for _ in range(2))
    assert (first != second).any()
    assert first.all()
    check(layer.eval()(x)[0], xt.to_numpy(layer(x)[0]))


def test_recurrent_errors():
    layer, x = nn.LSTM(3, 4, dtype=xt.float64), xt.ones((2, 5, 3))
    with pytest.raises(ValueError, match=r"lstm: input \(2, 5, 2\) does not fit"):
        layer(x[..., :2])
    with pytest.raises(ValueError, match=r"LSTM: a state must have shape \(1, 2, 4\)"):
        layer(x, (xt.zeros((2, 4)), xt.zeros((2, 4))))
    with pytest.raises(TypeError, match="a pair"):
        layer(x, xt.zeros((1, 2, 4)))
    with pytest.raises(ValueError, match="lengths must be between"):
        xt.to_numpy(layer(x, lengths=[6, 1])[0])
    h = xt.zeros((1, 2, 4))
    with pytest.raises(ValueError, match=r"not \[\(1, 2, 4\), None\]"):
        layer(x, (h, None))
    with pytest.raises(TypeError, match="the state must be one array"):
        nn.GRU(3, 4, dtype=xt.float64)(x, (h, h))


SEEN = np.array([[1, 0, 1, 1, 0], [0, 0, 0, 0, 0], [1, 1, 1, 0, 1]], bool)


@pytest.mark.parametrize(
    ("mask", "options"),
    [
        (None, {}),
        (None, {"is_causal": True, "scale": 0.3}),
        (SEEN, {}),
        (np.where(SEEN, normal(3, 5), -np.inf), {}),
    ],
)
def test_scaled_dot_product_attention(mask, options):
    ours, theirs = (None, None) if mask is None else (arr(mask), torch.tensor(mask))
    agree(
        lambda *qkv: nn.scaled_dot_product_attention(*qkv, mask=ours, **options),
        lambda *qkv: F.scaled_dot_product_attention(*qkv, attn_mask=theirs, **options),
        *(normal(2, 2, 3, 4), normal(2, 2, 5, 4), normal(2, 2, 5, 6)),
    )


def packed_projections(weights):
    matrices, biases = ([weights[f"{n}_proj.{kind}"] for n in "qkv"] for kind in ("weight", "bias"))
    theirs = {f"{n}_proj_weight": w.T for n, w in zip("qkv", matrices, strict=True)}
    if len({w.shape for w in matrices}) == 1:
        theirs = {"in_proj_weight": torch.cat(list(theirs.values()))}
    out = {
        "out_proj.weight": weights["out_proj.weight"].T,
        "out_proj.bias": weights["out_proj.bias"],
    }
    return theirs | out | {"in_proj_bias": torch.cat(biases)}


def test_causal_self_attention():
    hidden = torch.ones(5, 5, dtype=torch.bool).triu(1)
    layers_agree(
        nn.MultiheadAttention(6, 2, dtype=xt.float64),
        lambda layer, x: layer(x, is_causal=True),
        torch.nn.MultiheadAttention(6, 2, batch_first=True),
        lambda layer, x: layer(x, x, x, attn_mask=hidden)[0],
        packed_projections,
        normal(2, 5, 6),
    )


def test_cross_attention_with_a_mask_for_each_example_when_there_are_as_many_heads():
    mask = normal(2, 3, 5) > -0.5
    mask[..., 0] = True
    padding = np.arange(5) >= np.array([[3], [5]])
    masks = {
        "attn_mask": ~torch.tensor(mask).repeat_interleave(2, 0),
        "key_padding_mask": torch.tensor(padding),
    }
    layers_agree(
        nn.MultiheadAttention(6, 2, kdim=4, vdim=7, dtype=xt.float64),
        lambda f, *qkv: f(*qkv, mask=arr(mask), key_padding_mask=arr(padding), need_weights=True),
        torch.nn.MultiheadAttention(6, 2, kdim=4, vdim=7, batch_first=True),
        lambda f, *qkv: f(*qkv, average_attn_weights=False, **masks),
        packed_projections,
        *(normal(2, 3, 6), normal(2, 5, 4), normal(2, 5, 7)),
    )


def test_attention_dropout_only_in_training():
    layer, x = nn.MultiheadAttention(6, 2, dropout=0.5, dtype=xt.float64), arr(normal(2, 5, 6))
    assert not xt.all(layer(x, need_weights=True)[1] > 0)
    check(xt.sum(layer.eval()(x, need_weights=True)[1], axis=-1), np.ones((2, 2, 5)), rtol=1e-12)


def test_attention_errors():
    layer, x = nn.MultiheadAttention(6, 2, dtype=xt.float64), xt.ones((2, 5, 6))
    with pytest.raises(ValueError, match="4 heads must divide"):
        nn.MultiheadAttention(6, 4)
    with pytest.raises(TypeError, match="a mask is bool or floating"):
        layer(x, mask=xt.ones((5, 5), dtype=xt.int64))
    with pytest.raises(ValueError, match="mask"):
        layer(x, mask=xt.ones((5, 4), dtype=xt.bool))
