import numpy as np
import pytest
import torch
from support import arr, check
from torch_support import TIGHT, layers_agree, nchw, nhwc, normal

import xtensor as xt
from xtensor import nn


def plainly(layer, x):
    return layer(x)


def channels_first(layer, x):
    return nhwc(layer(nchw(x)))


@pytest.mark.parametrize("options", [{}, {"momentum": 0.3, "eps": 0.1, "affine": False}])
@pytest.mark.parametrize("shape", [(6, 3), (2, 4, 5, 3)])
def test_batch_norm_trains_under_grad_and_then_uses_its_running_statistics(shape, options):
    layer = nn.BatchNorm(3, dtype=xt.float64, **options)
    reference = (torch.nn.BatchNorm1d if len(shape) == 2 else torch.nn.BatchNorm2d)(3, **options)
    for seed, training in enumerate([True, True, False]):
        x = normal(*shape, seed=seed) * 2 + 1
        layers_agree(
            layer.train(training), plainly, reference.train(training), channels_first, dict, x
        )
        check(layer.running_mean, reference.running_mean.numpy(), **TIGHT)
        check(layer.running_var, reference.running_var.numpy(), **TIGHT)


def test_batch_norm_on_axis_one_without_running_statistics():
    layer = nn.BatchNorm(3, axis=1, track_running_stats=False, dtype=xt.float64).eval()
    reference = torch.nn.BatchNorm1d(3, track_running_stats=False).eval()
    layers_agree(layer, plainly, reference, plainly, dict, normal(3, 3, 3))
    assert list(layer.state()) == ["weight", "bias"]


def test_batch_norm_refuses_one_value_and_keeps_its_statistics():
    layer = nn.BatchNorm(3)
    with pytest.raises(ValueError, match=r"too few values per channel.*model.eval"):
        layer(xt.ones((1, 3), dtype=xt.float32))
    check(layer.running_mean, np.zeros(3))


@pytest.mark.parametrize(
    ("shape", "options"), [(4, {}), ((3, 4), {"bias": False}), (4, {"elementwise_affine": False})]
)
def test_layer_norm(shape, options):
    layer = nn.LayerNorm(shape, dtype=xt.float64, **options)
    reference = torch.nn.LayerNorm(shape, **options)
    layers_agree(layer, plainly, reference, plainly, dict, normal(2, 3, 4))


def test_rms_norm_and_group_norm():
    layer, x = nn.RMSNorm(6, dtype=xt.float64), normal(2, 3, 2, 6)
    layers_agree(layer, plainly, torch.nn.RMSNorm(6), plainly, dict, x)
    layer = nn.GroupNorm(2, 6, dtype=xt.float64)
    layers_agree(layer, plainly, torch.nn.GroupNorm(2, 6), channels_first, dict, x)


def test_a_large_mean_does_not_swamp_the_variance():
    x = (normal(64, 64) + 3000).astype(np.float32)
    wide = x.astype(np.float64)
    for layer, axis in ((nn.LayerNorm(64), 1), (nn.BatchNorm(64), 0)):
        want = (wide - wide.mean(axis, keepdims=True)) / wide.std(axis, keepdims=True)
        check(layer(arr(x)), want, atol=5e-3)


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.BatchNorm(1),
        lambda: nn.BatchNorm(3, affine=False, track_running_stats=False),
        lambda: nn.LayerNorm(3, elementwise_affine=False),
        lambda: nn.RMSNorm(1),
        lambda: nn.GroupNorm(1, 3),
    ],
)
def test_the_wrong_number_of_features(make):
    with pytest.raises(ValueError, match=r"shape \(2, 4\)"):
        make()(xt.ones((2, 4), dtype=xt.float32))
