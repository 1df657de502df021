import numpy as np
import pytest
from support import arr, check
from torch.nn import functional as F
from torch_support import agree, nchw, nhwc, normal

import xtensor as xt
from xtensor import nn

GEOMETRIES = [(2, None, 0), (3, 2, 1), ((2, 3), (3, 1), (0, 1))]


def channels_first(function, *args, **options):
    return lambda x: nhwc(function(nchw(x), *args, **options))


@pytest.mark.parametrize(("window", "stride", "padding"), GEOMETRIES)
def test_max_pool2d(window, stride, padding):
    layer = nn.MaxPool2d(window, stride=stride, padding=padding)
    agree(layer, channels_first(F.max_pool2d, window, stride, padding), normal(2, 7, 6, 3) - 5)


@pytest.mark.parametrize("count", [True, False])
@pytest.mark.parametrize(("window", "stride", "padding"), GEOMETRIES)
def test_avg_pool2d(window, stride, padding, count):
    agree(
        nn.AvgPool2d(window, stride=stride, padding=padding, count_include_pad=count),
        channels_first(F.avg_pool2d, window, stride, padding, count_include_pad=count),
        normal(2, 7, 6, 3),
    )


def test_sequences():
    x = normal(2, 7, 3)
    agree(nn.MaxPool1d(3, stride=2, padding=1), channels_first(F.max_pool1d, 3, 2, 1), x)
    agree(nn.AvgPool1d(2), channels_first(F.avg_pool1d, 2), x)


def test_global_pooling_and_nchw():
    x = normal(2, 4, 6, 3)
    agree(nn.GlobalAvgPool2d(), lambda x: x.mean((1, 2)), x)
    agree(nn.GlobalMaxPool2d(), lambda x: x.amax((1, 2)), x)
    agree(nn.GlobalAvgPool2d(data_format="NCHW"), lambda x: x.mean((2, 3)), x)
    agree(nn.MaxPool2d(2, data_format="NCHW"), lambda x: F.max_pool2d(x, 2), x)


def test_same_padding_is_minus_infinity_at_the_end():
    x = -np.arange(1.0, 6.0).reshape(1, 1, 5, 1)
    check(nn.max_pool2d(arr(x), (1, 2), padding="same")[0, 0, :, 0], [-1.0, -3.0, -5.0])


def test_ties_share_the_gradient_and_nan_wins():
    g = xt.grad(lambda x: xt.sum(nn.max_pool2d(x, 2)))(xt.ones((1, 2, 4, 1)))
    check(g, np.full((1, 2, 4, 1), 0.25))
    check(nn.max_pool2d(arr([[[[1.0], [np.nan]], [[3.0], [2.0]]]]), 2), [[[[np.nan]]]])


def test_empty_batch():
    assert nn.max_pool2d(xt.zeros((0, 4, 4, 3)), 3, padding="same").shape == (0, 2, 2, 3)


def test_bad_windows():
    x = xt.ones((1, 4, 4, 1))
    with pytest.raises(ValueError, match=r"max_pool2d: a window that spans \(5, 5\)"):
        nn.max_pool2d(x, 5)
    with pytest.raises(ValueError, match="must be smaller than the window"):
        nn.max_pool2d(x, 2, padding=2)
    with pytest.raises(ValueError, match="MaxPool2d: the window"):
        nn.MaxPool2d(0)
