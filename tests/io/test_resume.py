"""A run that is saved and resumed in a new process, which runs this file as its script."""

import subprocess
import sys

import numpy as np
import pytest

import xtensor as xt
from xtensor import io, nn


def start(seed):
    rng = np.random.default_rng(0)
    xt.random.seed(seed)
    model = nn.Sequential(nn.Dense(4, 8), nn.BatchNorm(8), nn.Dropout(0.3), nn.Dense(8, 3))
    rate = nn.optim.Warmup(nn.optim.CosineDecay(0.05, 10), 3)
    data = rng.normal(size=(40, 4)).astype(np.float32), rng.integers(0, 3, 40)
    batches = nn.Batches(*data, batch_size=8)
    return {"model": model, "opt": nn.optim.Adam(model, rate), "data": batches, "rng": xt.random}


def step(model, opt, x, labels):
    x = x + xt.random.normal(x.shape, std=0.1, dtype=x.dtype)
    opt.step(model, xt.grad(lambda model: nn.cross_entropy(model(x), labels))(model))


def train(run, steps, mode):
    function = xt.compile(step) if mode == "compiled" else step
    while steps:
        for batch in run["data"]:
            function(run["model"], run["opt"], *batch)
            steps -= 1
            if not steps:
                break


@pytest.mark.parametrize("mode", ["eager", "compiled"])
def test_a_resumed_run_equals_the_unbroken_one_bit_for_bit(tmp_path, device, mode):
    unbroken = start(1)
    train(unbroken, 12, mode)
    io.save_checkpoint(tmp_path / "unbroken", **unbroken)
    broken = start(1)
    train(broken, 7, mode)
    io.save_checkpoint(tmp_path / "broken", **broken)
    command = [sys.executable, __file__, tmp_path / "broken", str(device), mode]
    subprocess.run(command, check=True)
    got, want = io.load(tmp_path / "broken"), io.load(tmp_path / "unbroken")
    assert got.keys() == want.keys()
    for name, x in want.items():
        np.testing.assert_array_equal(xt.to_numpy(got[name]), xt.to_numpy(x), name)


def test_a_checkpoint_moves_between_devices(tmp_path, other_device):
    run = start(1)
    train(run, 3, "eager")
    io.save_checkpoint(tmp_path / "run", **run)
    with xt.default_device(other_device):
        moved = start(2)
        io.load_checkpoint(tmp_path / "run", **moved)
        train(moved, 2, "eager")
    io.load_checkpoint(tmp_path / "run", **run)
    train(run, 2, "eager")
    assert moved["model"][3].weight.device is other_device
    np.testing.assert_allclose(
        *(xt.to_numpy(r["model"][3].weight) for r in (moved, run)), atol=1e-5
    )


if __name__ == "__main__":
    with xt.default_device(sys.argv[2]):
        resumed = start(2)
        io.load_checkpoint(sys.argv[1], **resumed)
        train(resumed, 5, sys.argv[3])
        io.save_checkpoint(sys.argv[1], **resumed)
