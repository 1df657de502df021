"""The pretrained network. Its weights are downloaded, unless XTENSOR_RESNET18 names them."""

import os

import numpy as np
import pytest
import safetensors.torch
import torch
from hub_support import download
from sklearn.datasets import load_sample_image
from support import arr, check
from torch.nn import functional as F

import xtensor as xt
from examples import resnet18
from xtensor import io


@pytest.fixture(scope="module")
def weights():
    return os.environ.get("XTENSOR_RESNET18") or download(*resnet18.WEIGHTS)


@pytest.fixture
def photo(tmp_path):
    io.write_image(tmp_path / "flower.jpg", load_sample_image("flower.jpg"))
    return tmp_path / "flower.jpg"


def in_pytorch(state, x):
    def unit(x, conv, norm, stride=1):
        w = state[f"{conv}.weight"]
        names = ("running_mean", "running_var", "weight", "bias")
        x = F.conv2d(x, w, stride=stride, padding=w.shape[-1] // 2)
        return F.batch_norm(x, *(state[f"{norm}.{name}"] for name in names))

    x = F.max_pool2d(unit(x, "conv1", "bn1", 2).relu(), 3, 2, 1)
    for block in (f"layer{layer}.{number}" for layer in range(1, 5) for number in range(2)):
        shrinks = f"{block}.downsample.0.weight" in state
        y = unit(x, f"{block}.conv1", f"{block}.bn1", 2 if shrinks else 1).relu()
        if shrinks:
            x = unit(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = (x + unit(y, f"{block}.conv2", f"{block}.bn2")).relu()
    return F.linear(x.mean((2, 3)), state["fc.weight"], state["fc.bias"])


@pytest.mark.parametrize("compiled", [False, True])
def test_the_logits_are_pytorchs(weights, photo, compiled):
    images = resnet18.prepare(photo)[None]
    want = in_pytorch(safetensors.torch.load_file(weights), torch.tensor(images).movedim(-1, 1))
    model = resnet18.pretrained(weights)
    check(
        (xt.compile(model) if compiled else model)(arr(images)),
        want.numpy(),
        atol=1e-3,
        dtype=np.float32,
    )


def test_it_classifies_a_photo(weights, photo, device, capsys):
    resnet18.main([str(photo), "--weights", weights, "--device", str(device)])
    assert "class 985" in capsys.readouterr().out  # ImageNet's daisy
