"""float16 and bfloat16 in files."""

import hashlib
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from half_support import draw, halves, single

import xtensor as xt
from xtensor import io, nn

on_cpu = pytest.mark.devices("cpu")
EVERY_PATTERN = np.arange(2**16, dtype=np.uint16)


def bits(x):
    return xt.to_numpy(x).view(np.uint16).tolist()


@halves
def test_every_bit_pattern_goes_to_torch_and_back(half, tmp_path, device):
    path, data = tmp_path / "w.safetensors", EVERY_PATTERN.view(half.dtype)
    one, none = xt.asarray(1.5, dtype=half), xt.zeros((0, 2), dtype=half)
    xt.save(path, {"ours": xt.asarray(data), "numpy": data[::-1], "one": one, "none": none})
    assert io.read_metadata(path)["xtensor.format_version"] == "2"
    tensors = safetensors.torch.load_file(path)
    assert {x.dtype for x in tensors.values()} == {getattr(torch, half.name)}
    assert tensors["one"].item() == 1.5
    safetensors.torch.save_file(tensors, tmp_path / "theirs")
    for loaded in (xt.load(path), xt.load(tmp_path / "theirs")):
        assert {(x.dtype, x.device) for x in loaded.values()} == {(half, device)}
        assert bits(loaded["ours"]) == bits(loaded["numpy"])[::-1] == EVERY_PATTERN.tolist()
        assert (loaded["one"].tolist(), loaded["none"].shape) == (1.5, (0, 2))


@on_cpu
def test_a_file_without_halves_has_the_bytes_of_format_1(tmp_path):
    arrays = {"w": np.float32([[1, 2]]), "n": np.int16(3), "z": np.array([1j]), "b": np.True_}
    xt.save(tmp_path / "w", arrays, metadata={"note": "x"})
    assert hashlib.sha256((tmp_path / "w").read_bytes()).hexdigest()[:16] == "ba8d9ad8a1f5a029"


@on_cpu
def test_format_1_may_hold_float16(tmp_path):
    notes = {"xtensor.format_version": "1"}
    safetensors.numpy.save_file({"x": np.float16([1.5])}, tmp_path / "w", notes)
    x = xt.load(tmp_path / "w")["x"]
    assert (x.dtype, x.tolist()) == (xt.float16, [1.5])


@halves
@pytest.mark.parametrize("suffix", [".safetensors", ".npz"])
def test_dtype_rounds_the_real_floats_once(half, suffix, tmp_path):
    path, eps = tmp_path / f"w{suffix}", xt.finfo(half).eps
    above_a_tie = 1 + eps / 2 + 2.0**-40  # which is the tie itself in float32
    arrays = {"double": np.array([above_a_tie, 1e300]), "half": np.float16([0.5])}
    xt.save(path, arrays | {"count": np.int32([257]), "z": np.complex64([1j])})
    loaded = xt.load(path, dtype=half)
    assert {name: (x.dtype, x.tolist()) for name, x in loaded.items()} == {
        "double": (half, [1 + eps, np.inf]),
        "half": (half, [0.5]),
        "count": (xt.int32, [257]),
        "z": (xt.complex64, [1j]),
    }
    assert xt.load(path, dtype=xt.float32)["half"].dtype is xt.float32
    for wrong in (xt.int32, xt.bool, xt.complex64):
        with pytest.raises(TypeError, match=f"real floating arrays.*not {wrong}"):
            xt.load(path, dtype=wrong)


@pytest.mark.parametrize("suffix", [".npy", ".npz"])
def test_numpy_files_hold_float16_and_refuse_bfloat16(suffix, tmp_path):
    path, x = tmp_path / f"w{suffix}", draw(xt.float16, 3, 2)
    pack, unpack = (lambda x: {"w": x}, lambda d: d["w"]) if suffix == ".npz" else [lambda x: x] * 2
    xt.save(path, pack(x))
    with pytest.raises(TypeError, match=r"is bfloat16.*\.safetensors.*astype\(xt\.float32\)"):
        xt.save(path, pack(x.astype(xt.bfloat16)))
    assert list(tmp_path.iterdir()) == [path]
    with path.open("rb") as file:
        assert bits(unpack(np.load(file))) == bits(unpack(xt.load(path))) == bits(x)
    assert unpack(xt.load(path, dtype=xt.float32)).dtype is xt.float32


@halves
def test_a_half_model_resumes_exactly_and_loads_into_other_dtypes(half, tmp_path):
    def learner(dtype):
        model = nn.Dense(3, 2).astype(dtype)
        return {"model": model, "opt": nn.optim.Adam(model, lr=0.1)}

    def step(model, opt):
        opt.step(model, {name: x * x for name, x in model.parameters().items()})

    path, run, resumed = tmp_path / "run", learner(half), learner(half)
    step(**run)
    io.save_checkpoint(path, **run)
    weight = single(run["model"].weight)
    tensors = safetensors.torch.load_file(path)
    for dtype in (xt.float16, xt.bfloat16, xt.float32):
        models = [nn.Dense(3, 2).astype(dtype) for _ in range(3)]
        io.load_checkpoint(path, model=models[0])
        models[1].load_state({name: xt.to_numpy(x) for name, x in run["model"].state().items()})
        models[2].load_state({name: tensors[f"model.{name}"] for name in ("weight", "bias")})
        for model in models:
            assert model.weight.dtype is dtype
            assert model.weight.tolist() == weight.astype(dtype.dtype).tolist()
    io.load_checkpoint(path, **resumed)
    step(**run), step(**resumed)
    assert bits(resumed["model"].weight) == bits(run["model"].weight)


@halves
@on_cpu
def test_images_keep_every_level(half, tmp_path):
    path, levels = tmp_path / "grey.png", xt.arange(256, dtype=xt.uint8).reshape((16, 16, 1))
    io.write_image(path, levels)
    image = io.read_image(path, dtype=half)
    assert bits(image) == bits(xt.asarray(np.asarray(levels) / 255, dtype=half))
    io.write_image(path, image)
    assert io.read_image(path).tolist() == levels.tolist()


@on_cpu
def test_only_bfloat16_loads_its_library(tmp_path):
    code = (
        "import sys, xtensor as xt, xtensor.testing\n"
        "x = xt.from_dlpack(xt.ones(2, dtype=xt.float16).__array__())\n"
        "for name in ('w.safetensors', 'w.npz'):\n"
        "    xt.save(name, {'x': x, 'y': xt.ones(2)})\n"
        "    xtensor.testing.assert_close(xt.load(name)['x'], x)\n"
        "assert 'ml_dtypes' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
