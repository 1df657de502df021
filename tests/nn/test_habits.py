"""What someone who is used to PyTorch is told."""

import pickle

import pytest

import xtensor as xt
from xtensor import nn

pytestmark = pytest.mark.devices("cpu")


def ones(*shape):
    return xt.ones(shape, dtype=xt.float32)


@pytest.mark.parametrize(
    ("owner", "name", "ours"),
    [
        (nn, "Linear", "nn.Dense"),
        (nn, "functional", "nn.relu"),
        (nn, "ModuleList", "plain list"),
        (nn, "BatchNorm2d", "nn.BatchNorm,"),
        (nn, "CrossEntropyLoss", "nn.cross_entropy"),
        (nn, "Conv2D", "there is Conv2d"),
        (nn, "nothing", "no attribute 'nothing'$"),
        (nn.optim, "lr_scheduler", "pass a schedule"),
        (nn.optim.SGD(ones(1).to_device("cpu")), "zero_grad", "xt.grad"),
    ],
)
def test_names(owner, name, ours):
    with pytest.raises(AttributeError, match=ours):
        getattr(owner, name)


def test_a_schedules_own_attribute_error_comes_through():
    with pytest.raises(AttributeError, match="no_such_thing"):
        _ = nn.optim.SGD(ones(1), lr=lambda step: step.no_such_thing).lr


@pytest.mark.parametrize(
    ("call", "ours"),
    [
        (lambda: nn.softmax(ones(2), dim=0), "softmax takes no argument 'dim'; use 'axis'"),
        (lambda: nn.softmax(ones(2), 0), "by keyword: axis"),
        (
            lambda: nn.Dense(2, out_features=3),
            "Dense takes no argument 'out_features'; use 'units'",
        ),
        (lambda: nn.MaxPool2d(kernel_size=2), "use 'window'"),
        (lambda: nn.Conv2d(1, 1, 3, 1, 1), "Conv2d got too many .* stride, padding"),
        (lambda: nn.ReLU(inplace=True), "ReLU takes no argument 'inplace'; leave it out"),
        (lambda: nn.cross_entropy(ones(2), target=ones(2)), "use 'labels'"),
        (lambda: nn.Batches(ones(2), batch_size=1, collate_fn=list), "use 'collate'"),
        (lambda: nn.optim.Adam(params=[]), "use 'tree'"),
        (lambda: nn.Dense(1, 1, colour=1), "unexpected keyword argument 'colour'"),
    ],
)
def test_arguments(call, ours):
    with pytest.raises(TypeError, match=ours):
        call()


@pytest.mark.parametrize(
    "call",
    [
        lambda: nn.Conv1d(3, 4, 1)(ones(2, 3, 8)),
        lambda: nn.Conv2d(3, 4, 1)(ones(2, 3, 8, 8)),
        lambda: nn.Conv3d(3, 4, 1)(ones(2, 3, 8, 8, 8)),
        lambda: nn.ConvTranspose2d(3, 4, 1)(ones(2, 3, 8, 8)),
        lambda: nn.MaxPool2d(2)(ones(2, 1, 8, 8)),
        lambda: nn.BatchNorm(3)(ones(2, 3, 8, 8)),
        lambda: nn.GroupNorm(1, 3)(ones(2, 3, 8, 8)),
        lambda: nn.batch_norm(ones(2, 3, 8), ones(3), ones(3)),
        lambda: nn.cross_entropy(ones(2, 3, 8), xt.zeros((2, 8), dtype=xt.int64)),
    ],
)
def test_channels_that_come_first(call):
    with pytest.raises(ValueError, match=r"xt.moveaxis\(x, 1, -1\)"):
        call()


@pytest.mark.parametrize("loss", [nn.cross_entropy, nn.nll_loss])
def test_a_label_of_minus_100(loss):
    with pytest.raises(IndexError, match="pass ignore_index=-100"):
        loss(ones(2, 3), xt.asarray([1, -100]))


def test_a_function_that_explains_itself_can_be_pickled():
    assert pickle.loads(pickle.dumps(nn.Sequential(nn.softmax)))[0] is nn.softmax
