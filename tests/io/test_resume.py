"""A run that is saved and resumed in a new process, which runs this file as its script."""

import dataclasses
import subprocess
import sys
from pathlib import Path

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
    for stage in ("begin", "resume"):
        subprocess.run([sys.executable, __file__, stage, str(device), mode, tmp_path], check=True)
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


def main(stage, device, mode, folder):
    """Both stages are new processes, so that --gpu-shapes can't give them different kernels."""
    runs = {"unbroken": 12, "broken": 7} if stage == "begin" else {"broken": 5}
    with xt.default_device(device):
        for name, steps in runs.items():
            run = start(1 if stage == "begin" else 2)
            if stage == "resume":
                io.load_checkpoint(Path(folder, name), **run)
            train(run, steps, mode)
            io.save_checkpoint(Path(folder, name), **run)


if __name__ == "__main__":
    main(*sys.argv[1:])


def test_a_dataclass_gets_its_ints_back(tmp_path):
    @dataclasses.dataclass
    class Progress:
        epoch: int = 0
        best: float = 0.0

    io.save_checkpoint(tmp_path / "run", run={"progress": Progress(3, 0.5)})
    io.load_checkpoint(tmp_path / "run", run=(run := {"progress": Progress()}))
    assert run == {"progress": Progress(3, 0.5)}
    with pytest.raises(TypeError, match=r"run\.progress\.epoch is a str"):
        io.save_checkpoint(tmp_path / "run", run={"progress": Progress("third")})
    with pytest.raises(OverflowError, match=r"run\.seed has more"):
        io.save_checkpoint(tmp_path / "run", run={"seed": 2**100})


def test_what_a_load_would_not_reach_is_refused(tmp_path):
    for owner in (nn.optim.Adam(nn.Dense(2, 2)), nn.Batches(np.arange(4), batch_size=2), xt.random):
        io.save_checkpoint(tmp_path / "run", part=owner.state())
        with pytest.raises(TypeError, match="holds a copy"):
            io.load_checkpoint(tmp_path / "run", part=owner.state())
        io.load_checkpoint(tmp_path / "run", part=owner)
    io.save_checkpoint(tmp_path / "run", part={"a": xt.ones(2), "b": np.ones(2)})
    part = {"a": xt.zeros(2), "b": np.broadcast_to(0.0, 2)}
    with pytest.raises(ValueError, match=r"part\.b is read-only"):
        io.load_checkpoint(tmp_path / "run", part=part)
    assert not part["a"].any()
