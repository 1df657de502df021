import os
import pickle
import resource
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from support import arr, check

import xtensor as xt
from xtensor import io, nn

DTYPES = [
    "bool",
    "int8",
    "uint16",
    "int32",
    "uint64",
    "float32",
    "float64",
    "complex64",
    "complex128",
]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "weights é.safetensors"


def test_every_dtype_and_layout_comes_back(path, other_device):
    grid = np.arange(6).reshape(2, 3)
    arrays = {name: arr(grid, name).T[::-1] for name in DTYPES}
    arrays |= {"0-d": arr(1 + 2j), "empty": xt.zeros((0, 3)), 'odd "name"\n': grid.T.astype(">i4")}
    io.save(path, arrays, metadata={"note": "née"})
    loaded = io.load(path, device=other_device)
    assert loaded.keys() == arrays.keys()
    for name, x in loaded.items():
        want = xt.to_numpy(arrays[name])
        assert x.device is other_device
        check(x, want, dtype=want.dtype.newbyteorder("="))
    assert io.read_metadata(path).items() >= {("note", "née"), ("xtensor.format_version", "1")}
    check(arr(safetensors.numpy.load_file(path)["float32"]), grid.T[::-1])
    assert os.listdir(path.parent) == [path.name]


def test_a_checkpoint_of_format_1_loads():
    model, generator = nn.Sequential(nn.Dense(2, 1), nn.Dropout()), xt.random.Generator()
    opt = nn.optim.SGD(model, momentum=0.5)
    file = Path(__file__).with_name("format_1.safetensors")
    assert io.load_checkpoint(file, model=model, opt=opt, noise=generator)["epoch"] == "1"
    check(model[0].weight, [[0.75], [1.75]])
    assert [int(x) for x in model[1].generator.state().values()] == [7, 0]
    assert [int(x) for x in generator.state().values()] == [11, 3]
    opt.step(model, {name: xt.zeros_like(x) for name, x in model.parameters().items()})
    check(model[0].weight, [[0.625], [1.625]])


@pytest.mark.devices("cpu")
def test_a_cut_or_damaged_file_is_named(path):
    io.save(path, {"x": xt.arange(100.0)})
    whole = path.read_bytes()
    flipped = whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:]
    cut = (whole[:size] for size in (0, 5, 30, len(whole) - 1))
    for content in (*cut, flipped, whole + b"x", whole.replace(b'"x"', b'"y"'), pickle.dumps({})):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"{path.name} is cut short, damaged or not"):
            io.load(path)
    with pytest.raises(FileNotFoundError, match="absent"):
        io.load(path.with_name("absent"))


@pytest.mark.devices("cpu")
def test_files_that_cannot_be_read_say_why(path):
    safetensors.numpy.save_file({}, path, {"xtensor.format_version": "3"})
    with pytest.raises(ValueError, match=r"has format 3.*upgrade"):
        io.load(path)
    safetensors.torch.save_file({"x": torch.ones(1).to(torch.float8_e5m2)}, path)
    with pytest.raises(TypeError, match="'x' has the dtype F8_E5M2"):
        io.load(path)
    torch.save({}, path)
    with pytest.raises(ValueError, match=r"a zip archive, like \.pt"):
        io.load(path)


@pytest.mark.devices("cpu")
def test_a_failed_save_leaves_the_old_file(path):
    io.save(path, {"x": arr([1.0])})
    for bad in ({"x": "text"}, {1: arr(1)}, {"x": np.array([None])}, nn.ReLU()):
        with pytest.raises(TypeError, match="save"):
            io.save(path, bad)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match=path.name):
            io.save(path, {"x": xt.zeros(1 << 20)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    check(io.load(path)["x"], [1.0])
    assert os.listdir(path.parent) == [path.name]


@pytest.mark.devices("cpu")
def test_a_killed_save_leaves_the_old_file(path):
    io.save(path, {"x": arr([1.0])})
    script = """if True:
        import os, signal, sys, numpy, xtensor.io
        os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)
        xtensor.io.save(sys.argv[1], {"x": numpy.zeros(1000)})"""
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    check(io.load(path)["x"], [1.0])


@pytest.mark.devices("cpu")
def test_saving_keeps_links_and_permissions(path):
    io.save(path, {})
    path.chmod(0o640)
    link = path.with_name("latest")
    link.symlink_to(path)
    io.save(link, {"x": arr(1)})
    assert link.is_symlink()
    assert (path.stat().st_mode & 0o777, list(io.load(path))) == (0o640, ["x"])


def test_a_checkpoint_that_does_not_fit_changes_no_part(path):
    model = nn.Dense(2, 2)
    io.save_checkpoint(path, model=model, opt=nn.optim.SGD(model))
    model.weight[...] = 5
    with pytest.raises(ValueError, match=rf"(?s){path.name}.*missing: opt.weight.exp_avg"):
        io.load_checkpoint(path, model=model, opt=nn.optim.Adam(model))
    check(model.weight, np.full((2, 2), 5))
    io.load_checkpoint(path, model=model)
    assert xt.all(model.weight < 1)
