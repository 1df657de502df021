"""Every kind of layer together, with an optimizer and random numbers."""

import subprocess
import sys

import pytest

import xtensor as xt
from xtensor import io, nn


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.images = nn.Sequential(
            *(nn.Conv2d(2, 4, 3, padding="same", bias=False), nn.BatchNorm(4), nn.ReLU()),
            *(nn.ConvTranspose2d(4, 4, 2, stride=2), nn.MaxPool2d(3, stride=2, padding=1)),
            *(nn.GELU(), nn.AvgPool2d((4, 1))),
        )
        self.words = nn.Embedding(5, 4)
        self.attention = nn.MultiheadAttention(4, 2, dropout=0.2, bias=False)
        self.lstm = nn.LSTM(4, 4)
        self.head = nn.Sequential(nn.LayerNorm(4), nn.Dropout(0.2), nn.Dense(4, 3))

    def __call__(self, images, words):
        x = self.images(images)[:, 0] + self.words(words)
        x = x + self.attention(x, key_padding_mask=words == 0, is_causal=True)
        return self.head(self.lstm(x)[0][:, -1])


def step(model, opt, images, words, labels):
    def loss(model):
        return nn.cross_entropy(model(images, words), labels, label_smoothing=0.1)

    value, grads = xt.value_and_grad(loss)(model)
    opt.step(model, nn.optim.clip_grad_norm(grads, 1.0))
    return value


def start():
    xt.random.seed(0)
    model = Everything()
    opt = nn.optim.AdamW(model, lr=nn.optim.Warmup(nn.optim.CosineDecay(0.03, 30), 3))
    images = xt.random.truncated_normal((6, 4, 3, 2), dtype=xt.float32)
    return model, opt, images, xt.random.integers(0, 5, (6, 3)), xt.arange(6) % 3


@pytest.mark.devices("opencl")
def test_training_on_a_device_without_doubles(device, monkeypatch, tmp_path):
    with xt.default_device("cpu"):
        model, opt, *_ = start()
        io.save_checkpoint(tmp_path / "run", model=model, opt=opt)
    monkeypatch.setattr(device._backend, "has_doubles", False)
    run = start()
    io.load_checkpoint(tmp_path / "run", model=run[0], opt=run[1])
    assert io.load(tmp_path / "run")["opt.lr"].dtype is xt.random.normal().dtype is xt.float32
    losses = [float(step(*run)) for _ in range(20)]
    assert losses[-1] < 0.7 * losses[0]


@pytest.mark.devices("cpu")
def test_the_package_imports_neither_pytorch_nor_its_optional_libraries():
    script = "import sys, xtensor.io, xtensor.nn; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "PIL", "safetensors", "scipy"} & set(loaded)
