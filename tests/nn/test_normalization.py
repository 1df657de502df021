import numpy as np
import pytest
import torch
from support import arr, check
from torch.nn import functional as F
from torch_support import TIGHT, layers_agree, nchw, nhwc, normal

import xtensor as xt
from xtensor import nn
from xtensor.autograd import check_grad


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


def with_outlier(noise):
    noise[(0,) * noise.ndim] = 1e6
    return noise


# name: (ours, PyTorch's, a shape)
NORMS = {
    "layer": (nn.layer_norm, lambda x: F.layer_norm(x, x.shape[-1:]), (8, 4001)),
    "rms": (
        lambda x: nn.rms_norm(x, eps=1e-6),
        lambda x: F.rms_norm(x, x.shape[-1:], eps=1e-6),
        (8, 4001),
    ),
    "batch": (
        lambda x: nn.batch_norm(x, None, None),
        lambda x: nhwc(F.batch_norm(nchw(x), None, None, training=True)),
        (31, 8, 8, 4),
    ),
    "group": (
        lambda x: nn.group_norm(x, 2),
        lambda x: nhwc(F.group_norm(nchw(x).contiguous(), 2)),
        (3, 16, 17, 8),
    ),
}
DATA = {
    "noise": lambda noise: noise,
    "pressures": lambda noise: 1013.2 + 0.01 * noise,
    "two levels": lambda noise: 0.3 * (noise > 0),
    "an outlier first": with_outlier,
}


@pytest.mark.parametrize("mode", [lambda f: f, xt.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", NORMS)
def test_float32_is_right_to_a_few_roundings(name, mode, schedules):
    ours, theirs, shape = NORMS[name]

    @mode
    def with_gradient(x, g):
        y, pullback = xt.vjp(ours, x)
        return y, *pullback(g)

    g = normal(*shape, seed=1).astype(np.float32)
    for kind, make in DATA.items():
        x = make(normal(*shape)).astype(np.float32)
        exact = torch.tensor(x, dtype=torch.float64, requires_grad=True)
        (y := theirs(exact)).backward(torch.tensor(g))
        for got, want in zip(with_gradient(arr(x), arr(g)), (y.detach(), exact.grad), strict=True):
            error = abs(xt.to_numpy(got) - want.numpy()).max() / abs(want.numpy()).max()
            assert error < 1e-6, kind


@pytest.mark.parametrize("mode", [lambda f: f, xt.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("name", ["layer", "batch", "group"])
def test_equal_values_give_exactly_zero(name, mode):
    f, _, shape = NORMS[name]
    f = mode(f)
    for level in (0, 1e-30, 0.1, 293.15, -1013.2, 101325.7, 3e38):
        check(f(xt.full(shape, level, dtype=xt.float32)), np.zeros(shape))


@pytest.mark.parametrize("mode", [lambda f: f, xt.compile], ids=["eager", "compiled"])
def test_running_statistics_keep_their_digits(mode):
    x = (1013.2 + 0.01 * normal(2000, 5)).astype(np.float32)
    x[:, 1], x[0, 2], x[0, 3], x[0, 4] = 293.15, -1e7, np.inf, np.nan
    layer = nn.BatchNorm(5, momentum=1.0)
    layer.bias[...] = 0.7
    y = xt.to_numpy(mode(plainly)(layer, arr(x)))
    with np.errstate(invalid="ignore"):
        mean, spread = x.mean(0, float), x[:, 2].std(dtype=float)
        check(layer.running_mean[:2], mean[:2], rtol=1e-7)
        check(layer.running_mean[2:], mean[2:], atol=1e-7 * spread)  # far larger than that mean
        check(layer.running_var, x.astype(float).var(0, ddof=1), rtol=1e-6)
    assert (y[:, 1] == np.float32(0.7)).all()
    assert np.isfinite(y[:, :3]).all() and np.isnan(y[:, 3:]).all()


def test_batch_norm_with_a_bias_at_an_offset():
    layer, reference = nn.BatchNorm(3, dtype=xt.float64), torch.nn.BatchNorm1d(3)
    layers_agree(layer, plainly, reference, plainly, dict, normal(40, 3) + 9)


def test_no_examples_or_no_features():
    for shape in [(0, 4), (3, 0), (2, 0, 4)]:
        for f in (nn.layer_norm, nn.rms_norm, lambda x: nn.group_norm(x, 2)):
            x = xt.ones(shape)
            assert f(x).shape == xt.compile(xt.grad(lambda x, f=f: f(x).sum()))(x).shape == shape


@pytest.mark.parametrize("name", NORMS)
def test_higher_derivatives_at_an_offset(name):
    check_grad(NORMS[name][0], arr(normal(3, 2, 1, 4) + 50), order=2)


def test_a_norm_shares_a_kernel_with_what_it_normalises():
    def block(x, y):
        return (total := x + y * 2), nn.layer_norm(total)

    x, y, compiled = arr(normal(64, 96)), arr(normal(64, 96, seed=1)), xt.compile(block)
    with xt.profile() as profile:
        _, got = compiled(x, y)
    assert len(profile.events) == 1
    check(got, xt.to_numpy(block(x, y)[1]), **TIGHT)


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
