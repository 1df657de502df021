"""Every kind of layer together, with an optimizer and random numbers."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from compile_support import counted
from lesser_devices import widest
from support import check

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


def test_compiled_training_equals_eager_training():
    compiled, runs = xt.compile(step), [start(), start()]
    for _ in range(4):
        check(compiled(*runs[0]), float(step(*runs[1])), rtol=1e-4)
    for got, want in zip(runs[0][:2], runs[1][:2], strict=True):
        for x, y in zip(got.state().values(), want.state().values(), strict=True):
            check(x, xt.to_numpy(y), atol=1e-3)


def test_a_compiled_step_draws_a_new_dropout_mask_on_each_call():
    layer, twin, x = nn.Dropout(seed=1), nn.Dropout(seed=1), xt.ones(200)
    compiled = xt.compile(lambda layer, x: xt.grad(lambda layer, x: xt.sum(layer(x)), 1)(layer, x))
    masks = [xt.to_numpy(compiled(layer, x)) for _ in range(4)]
    assert len(np.unique(masks, axis=0)) == 4
    for mask in masks:
        check(twin(x), mask)
    check(compiled(layer.eval(), x), np.ones(200))


@pytest.mark.parametrize("name", ["SGD", "Adam", "AdamW", "Adagrad", "Adadelta", "RMSprop"])
def test_a_compiled_update_follows_the_rate_without_tracing_again(name):
    def update(weights, opt, rate):
        opt.lr = rate
        opt.step(weights, nn.optim.clip_grad_norm(weights * weights, 10 * rate))

    ours, theirs = (xt.linspace(-1, 1, 5) for _ in range(2))
    opt, reference = (getattr(nn.optim, name)(x, weight_decay=0.1) for x in (ours, theirs))
    compiled, rates = counted(update), [0.1, 0.05, 0.2, 0.01]
    for rate in rates:
        compiled(ours, opt, rate)
    assert (compiled.runs.count, opt.lr) == (1, np.array(0.01, widest()).item())
    for rate in rates:
        update(theirs, reference, rate)
    check(ours, xt.to_numpy(theirs), rtol=1e-12)


def test_a_compiled_step_after_the_model_has_moved(other_device):
    def update(model, opt):
        opt.step(model, xt.grad(lambda model: xt.sum(model.weight**2))(model))

    results = []
    for function in (update, xt.compile(update)):
        model = nn.Dense(2, 2, weight_init=nn.init.ones)
        opt = nn.optim.Adam(model, lr=0.1)
        function(model, opt)
        model.astype(xt.float64).to_device(other_device)
        for _ in range(3):
            function(model, opt)
        results.append(xt.to_numpy(model.weight))
    np.testing.assert_allclose(*results, rtol=1e-6)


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


@pytest.mark.devices("cpu")
def test_the_manual_names_everything():
    text = (Path(__file__).parents[2] / "docs" / "nn.md").read_text("utf-8")
    assert [name for name in nn.__all__ if not re.search(rf"\b{name}\b", text)] == []
