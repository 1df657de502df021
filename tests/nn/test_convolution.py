import numpy as np
import pytest
import torch
from support import arr, check
from torch.nn import functional as F
from torch_support import agree, layers_agree, nchw, nhwc, normal

import xtensor as xt
from xtensor import nn


def reference(x, w, *, stride=(1, 1), padding=((0, 0), (0, 0)), dilation=(1, 1), groups=1):
    if padding == "same":
        padding = []
        for n, k, step, gap in zip(x.shape[1:3], w.shape[:2], stride, dilation, strict=True):
            total = max((-(-n // step) - 1) * step + (k - 1) * gap + 1 - n, 0)
            padding.append((total // 2, total - total // 2))
    padded = F.pad(nchw(x), (*padding[1], *padding[0]))
    return nhwc(F.conv2d(padded, w.permute(3, 2, 0, 1), None, stride, 0, dilation, groups))


def conv_agrees(image, filters, dtype=np.float64, **options):
    tolerance = {"rtol": 1e-4, "atol": 2e-3} if dtype is np.float32 else {}
    agree(
        lambda x, w: nn.conv2d(x, w, **options),
        lambda x, w: reference(x, w, **options),
        normal(*image).astype(dtype),
        normal(*filters, seed=1).astype(dtype),
        **tolerance,
    )


def random_geometry(seed):
    rng = np.random.default_rng(seed)

    def pair(low, high):
        return tuple(rng.integers(low, high + 1, 2).tolist())

    groups, (inputs, outputs) = int(rng.choice([1, 1, 2, 3])), pair(1, 5)
    kernel, dilation = pair(1, 4), pair(1, 3)
    padding = "same" if seed % 3 == 0 else (pair(0, 4), pair(0, 4))
    borders = (99, 99) if padding == "same" else map(sum, padding)
    sizes = [
        max((k - 1) * gap + 1 - border, 1) + extra
        for k, gap, border, extra in zip(kernel, dilation, borders, pair(0, 7), strict=True)
    ]
    stride = (1, 1) if seed % 4 == 1 else pair(1, 3)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    image = (int(rng.integers(1, 4)), *sizes, inputs * groups)
    return image, (*kernel, inputs, outputs * groups), options


@pytest.fixture(params=["own", "gpu"])
def tilings(request):
    if request.param == "gpu":
        request.getfixturevalue("gpu_shapes")


@pytest.mark.usefixtures("tilings")
@pytest.mark.parametrize("seed", range(40))
def test_random_geometries(seed):
    image, filters, options = random_geometry(seed)
    conv_agrees(image, filters, **options)


@pytest.mark.usefixtures("tilings")
@pytest.mark.parametrize(
    ("image", "filters", "stride", "groups"),
    [
        ((8, 20, 20, 32), (3, 3, 32, 48), 1, 1),
        ((6, 45, 47, 3), (7, 7, 3, 38), 2, 1),
        ((9, 27, 27, 32), (3, 3, 16, 72), 2, 2),
    ],
)
def test_sizes_that_get_kernels_of_their_own(image, filters, stride, groups):
    options = {"stride": (stride, stride), "padding": "same", "groups": groups}
    conv_agrees(image, filters, np.float32, **options)


def test_depthwise_and_more_images_than_one_chunk_of_patches():
    conv_agrees((2, 6, 6, 4), (3, 3, 1, 8), groups=4, padding="same")
    conv_agrees((70, 24, 24, 1), (3, 3, 1, 2), padding="same")
    conv_agrees((70, 24, 24, 4), (3, 3, 4, 2), padding="same", stride=(2, 2))


@pytest.mark.parametrize("stride", [1, 2])
def test_empty_batch(stride):
    x, w = xt.zeros((0, 5, 5, 2)), xt.ones((3, 3, 2, 4))
    assert nn.conv2d(x, w, stride=stride).shape == (0, 2 // stride + 1, 2 // stride + 1, 4)
    by_x, by_w = xt.grad(lambda x, w: xt.sum(nn.conv2d(x, w, stride=stride)), (0, 1))(x, w)
    assert by_x.shape == x.shape
    check(by_w, np.zeros(w.shape))


def test_operands_that_are_views():
    agree(
        lambda x, w: nn.conv2d(x[::-1, 1:, ::2], w.T[:, ::-1]),
        lambda x, w: reference(x.flip(0)[:, 1:, ::2], w.permute(3, 2, 1, 0).flip(1)),
        normal(2, 6, 9, 3),
        normal(4, 3, 2, 2),
    )


def test_second_derivatives():
    def f(x, w):
        return nn.conv2d(x, w, stride=2, padding="same", groups=2) ** 2

    xt.autograd.check_grad(f, arr(normal(1, 4, 3, 2)), arr(normal(2, 2, 1, 2)), order=2)


def test_same_padding_puts_the_odd_cell_at_the_end():
    image = arr(np.arange(1.0, 7.0).reshape(1, 1, 6, 1))
    taps = arr(np.reshape([100.0, 10.0, 1.0], (1, 3, 1, 1)))
    check(nn.conv2d(image, taps, stride=2, padding="same")[0, 0, :, 0], [123.0, 345.0, 560.0])


OPTIONS = [
    {},
    {"stride": 2, "padding": 1, "bias": False},
    {"stride": 3, "padding": 2, "dilation": 2, "groups": 2},
]
TRANSPOSED = [{"stride": 2, "output_padding": 1}, {"dilation": 3, "output_padding": 2}]


@pytest.mark.parametrize(
    ("name", "options"),
    [(f"Conv{n}d", options) for n in (1, 2) for options in OPTIONS]
    + [(f"ConvTranspose{n}d", options) for n in (1, 2) for options in OPTIONS + TRANSPOSED],
)
def test_layers(name, options):
    sizes, kernel = ((7,), (3,)) if "1d" in name else ((7, 6), (3, 2))
    channels = (-2, -1) if "Transpose" in name else (-1, -2)
    layers_agree(
        getattr(nn, name)(4, 6, kernel, dtype=xt.float64, **options),
        lambda layer, x: layer(x),
        getattr(torch.nn, name)(4, 6, kernel, **options),
        lambda layer, x: nhwc(layer(nchw(x))),
        lambda weights: weights | {"weight": weights["weight"].movedim(channels, (0, 1))},
        normal(2, *sizes, 4),
    )


@pytest.mark.parametrize("kind", [nn.Conv2d, nn.ConvTranspose2d])
def test_nchw(kind):
    layers = [kind(3, 3, 2, data_format=each, dtype=xt.float64) for each in ("NHWC", "NCHW")]
    layers[1].load_state(layers[0].state())
    x = normal(3, 3, 3, 3)
    want = xt.to_numpy(layers[0](arr(x.transpose(0, 2, 3, 1)))).transpose(0, 3, 1, 2)
    check(layers[1](arr(x)), want, atol=1e-12)


@pytest.mark.parametrize("kernel", [1, 3, 4])
def test_transposed_same_padding_is_the_adjoint_of_conv2d(kernel):
    x, w, y = arr(normal(2, 6, 8, 3)), arr(normal(kernel, kernel, 3, 5)), arr(normal(2, 3, 4, 5))
    back = nn.conv_transpose2d(y, w.mT, stride=2, padding="same")
    forward = nn.conv2d(x, w, stride=2, padding="same")
    check(xt.sum(back * x), float(xt.sum(forward * y)), rtol=1e-12)


def test_causal_conv1d():
    got = nn.conv1d(arr([[[1.0], [2.0], [3.0]]]), arr([[[10.0]], [[1.0]]]), padding=(1, 0))
    check(got[0, :, 0], [1.0, 12.0, 23.0])


@pytest.mark.parametrize(
    ("image", "filters", "options", "message"),
    [
        ((5, 5, 2), (3, 3, 2, 4), {}, "4 axes NHWC"),
        ((1, 5, 5, 3), (3, 3, 2, 4), {}, "do not fit"),
        ((1, 5, 5, 4), (3, 3, 2, 3), {"groups": 2}, "groups divides out"),
        ((1, 2, 5, 2), (3, 3, 2, 4), {}, "does not fit an input"),
        ((1, 5, 5, 2), (3, 3, 2, 4), {"dilation": 3}, "does not fit an input"),
        ((1, 5, 5, 2), (3, 3, 2, 4), {"stride": 0}, "stride must be"),
        ((1, 5, 5, 2), (3, 3, 2, 4), {"padding": -1}, "padding must be"),
        ((1, 5, 5, 2), (3, 3, 2, 4), {"padding": "full"}, "padding must be"),
        ((1, 5, 5, 2), (3, 3, 2, 4), {"padding": (1, 1, 1)}, "padding must be"),
    ],
)
def test_bad_geometry(image, filters, options, message):
    with pytest.raises(ValueError, match=f"conv2d: .*{message}"):
        nn.conv2d(xt.ones(image), xt.ones(filters), **options)


def test_float64_input_to_a_float32_layer():
    with pytest.raises(TypeError, match="conv2d: the input is float64"):
        nn.Conv2d(1, 2, 3)(xt.ones((1, 4, 4, 1)))


@pytest.mark.devices("cpu")
def test_float32_filter_gradient_over_a_million_pixels():
    x = xt.full((1, 1000, 1000, 1), 0.1, dtype=xt.float32)
    g = xt.grad(lambda w: nn.conv2d(x, w).sum())(xt.ones((1, 1, 1, 2), dtype=xt.float32))
    check(g.ravel(), [1e5, 1e5], rtol=1e-4)
