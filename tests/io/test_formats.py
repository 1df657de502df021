"""Damaged headers, NumPy's formats, and targets that are no plain files."""

import json
import os
import stat
import threading
import zipfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
from support import arr, check

import xtensor as xt
from xtensor import io, nn

on_cpu = pytest.mark.devices("cpu")
SUFFIXES = [".safetensors", ".npz", ".npy"]


def flips(path, end):
    """Flips each bit before `end` in turn, and puts it back."""
    content = path.read_bytes()
    with path.open("r+b") as file:
        for place in range(end):
            for bit in range(8):
                os.pwrite(file.fileno(), bytes([content[place] ^ 1 << bit]), place)
                yield
            os.pwrite(file.fileno(), content[place : place + 1], place)


def some_arrays(suffix):
    return np.arange(3) if suffix == ".npy" else {"x": np.arange(3)}


@on_cpu
def test_every_flipped_bit_in_a_header_is_noticed(tmp_path):
    path = tmp_path / "x.safetensors"
    io.save(path, {"z": arr([1 + 2j]), "i": np.ones((0, 2), "i4")}, metadata={"é": "\x1f"})
    for _ in flips(path, 8 + int.from_bytes(path.read_bytes()[:8], "little")):
        for read in (io.load, io.read_metadata):
            with pytest.raises(ValueError, match="damaged"):
                read(path)


@on_cpu
def test_no_flipped_bit_changes_what_a_npz_file_gives(tmp_path):
    path = tmp_path / "x.npz"
    io.save(path, {"a": np.int8([1, 2]), "b": np.float32(3)}, metadata={"note": "1"})
    size, damaged = path.stat().st_size, 0
    for _ in flips(path, size):
        try:
            found = {name: (x.dtype, x.tolist()) for name, x in io.load(path).items()}
        except ValueError:
            damaged += 1
        else:
            assert found == {"a": (xt.int8, [1, 2]), "b": (xt.float32, 3)}
            assert io.read_metadata(path) == {"note": "1"}
    assert damaged > 5 * size


@on_cpu
def test_other_programs_read_and_rewrite_a_file(tmp_path):
    path = tmp_path / "x.safetensors"
    io.save(path, {"a": np.int8([1, 2, 3]), "b": np.float64([4])}, metadata={"note": "1"})
    assert safetensors.torch.load_file(path)["b"].tolist() == [4]
    arrays = safetensors.numpy.load_file(path)
    with safetensors.safe_open(path, "numpy") as file:
        notes = file.metadata() | {"note": "2"}
    safetensors.numpy.save_file(arrays, path, notes)
    assert (io.load(path)["a"].tolist(), io.read_metadata(path)["note"]) == ([1, 2, 3], "2")
    del notes["xtensor.crc32"]
    safetensors.numpy.save_file({"c": arrays["a"]}, path, notes)
    assert list(io.load(path)) == ["c"]
    io.save(path, {}, metadata=notes)
    assert io.load(path) == {}


@on_cpu
@pytest.mark.parametrize("name", ["old.npz", "old.npy", "old.pt"])
def test_safetensors_loads_under_any_name(name, tmp_path):
    old = Path(__file__).with_name("format_1.safetensors")
    (path := tmp_path / name).write_bytes(old.read_bytes())
    assert io.load(path).keys() == io.load(old).keys()
    assert io.read_metadata(path) == io.load_checkpoint(path, noise=xt.random.Generator())


@on_cpu
@pytest.mark.parametrize("start", [b"\x80\x02\0\0", b"\x1f\x8b\x08\0", b"PK\x03\x04"])
def test_a_header_whose_length_reads_as_a_signature(start, tmp_path):
    header = json.dumps({"x": {"dtype": "U8", "shape": [], "data_offsets": [0, 1]}}).encode()
    path, length = tmp_path / "x", int.from_bytes(start, "little")
    path.write_bytes(start + bytes(4) + header.ljust(length) + b"\7")
    assert io.load(path)["x"].item() == 7


@pytest.mark.parametrize("dtype", ["bool", "uint8", ">i4", "float32", ">c8"])
def test_numpy_reads_what_is_saved_and_the_other_way_round(dtype, tmp_path, device):
    grid = np.arange(6).reshape(2, 3).astype(dtype)
    native = grid.dtype.newbyteorder("=")
    arrays = {"file": grid.T, "a/é": grid[0, 1, ...], "allow_pickle": grid[:0]}
    io.save(tmp_path / "ours.NPZ", {name: arr(x, native) for name, x in arrays.items()})
    with np.load(tmp_path / "ours.NPZ") as theirs:
        assert list(theirs) == list(arrays)
        for name, x in arrays.items():
            np.testing.assert_array_equal(theirs[name], x.astype(native), strict=True)
    for x in arrays.values():
        io.save(tmp_path / "ours.npy", x)
        np.testing.assert_array_equal(np.load(tmp_path / "ours.npy"), x.astype(native), strict=True)
        np.save(tmp_path / "one.npy", x)
        np.savez_compressed(tmp_path / "all.npz", x)
        for got in (io.load(tmp_path / "one.npy"), io.load(tmp_path / "all.npz")["arr_0"]):
            assert got.device is device
            check(got, x, dtype=native)
            got[...] = got  # is writable
    assert io.read_metadata(tmp_path / "one.npy") == io.read_metadata(tmp_path / "all.npz") == {}


def test_a_checkpoint_as_npz(tmp_path):
    first, second, path = nn.Dense(2, 3), nn.Dense(2, 3), tmp_path / "run.npz"
    io.save_checkpoint(path, model=first, metadata={"note": "née"})
    assert io.load_checkpoint(path, model=second) == io.read_metadata(path) == {"note": "née"}
    check(second.weight, xt.to_numpy(first.weight))


@on_cpu
def test_what_numpy_formats_cannot_hold_is_refused(tmp_path):
    x, one, several = np.ones(2), tmp_path / "x.npy", tmp_path / "x.npz"
    with pytest.raises(TypeError, match=r"one bare array, and not a dict.*\.npz"):
        io.save_checkpoint(one, model=nn.Dense(1, 1))
    with pytest.raises(TypeError, match="not metadata"):
        io.save(one, x, metadata={"a": "b"})
    with pytest.raises(TypeError, match="lose its mask"):
        io.save(one, np.ma.masked_equal(x, 1))
    with pytest.raises(ValueError, match="64 KB"):
        io.save(several, {}, metadata={"a": "b" * 70_000})
    for names in (["a\0b"], ["a", "a.npy"]):
        with pytest.raises(ValueError, match="can't keep the name"):
            io.save(several, dict.fromkeys(names, x))
    assert not os.listdir(tmp_path)


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was run",)


@on_cpu
def test_numpy_files_that_cannot_be_read_say_why(tmp_path):
    one, several = tmp_path / "x.npy", tmp_path / "x.npz"
    for x, cause in ((np.array([Trap()]), "pickle"), (np.array(["a"]), "dtype <U1")):
        np.save(one, x)
        np.savez(several, odd=x)
        for path in (one, several):
            with pytest.raises(TypeError, match=f"{path.name}.*{cause}"):
                io.load(path)
    np.save(one, np.arange(4))
    whole = one.read_bytes()
    for content, cause in ((whole[:-1], "takes 160 bytes"), (whole * 2, "several arrays")):
        one.write_bytes(content)
        with pytest.raises(ValueError, match=cause):
            io.load(one)
    one.write_bytes(whole)
    with pytest.raises(ValueError, match=r"it is a \.npy file"):
        io.load_checkpoint(one, model=nn.Dense(1, 1))
    with zipfile.ZipFile(several, "w") as archive:
        archive.writestr("model.safetensors", b"")
    with pytest.raises(ValueError, match=r"zip archive with 'model\.safetensors'"):
        io.load(several)


@on_cpu
@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_pipe_is_written_to_and_stays(suffix, tmp_path):
    pipe, link, plain = (tmp_path / f"{name}{suffix}" for name in ("pipe", "link", "plain"))
    os.mkfifo(pipe)
    link.symlink_to(pipe)
    io.save(plain, some_arrays(suffix))
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        for path in (pipe, link):
            io.save(path, some_arrays(suffix))
            assert reader.read() == plain.read_bytes()
    assert stat.S_ISFIFO(pipe.stat().st_mode) and link.is_symlink()


@on_cpu
def test_reading_from_a_pipe_ends(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")

    def feed():
        threading.Thread(target=io.save, args=(pipe, {"x": 7}), daemon=True).start()

    feed()
    assert io.load(pipe)["x"].item() == 7
    feed()
    assert io.read_metadata(pipe)["xtensor.format_version"] == "1"


@on_cpu
def test_a_folder_and_a_loop_of_links_stay(tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "loop").symlink_to(tmp_path / "loop")
    for name in ("folder", "loop"):
        with pytest.raises(OSError, match=name):
            io.save(tmp_path / name, {})
    assert (tmp_path / "loop").is_symlink() and len(os.listdir(tmp_path)) == 2


def test_an_archive_that_is_cut_in_its_metadata(tmp_path):
    xt.save(path := tmp_path / "a.npz", {"a": xt.ones(2)}, metadata={"key": "value"})
    whole = path.read_bytes()
    for end in range(whole.rfind(b"PK\5\6"), len(whole)):
        path.write_bytes(whole[:end])
        with pytest.raises(ValueError, match=r"a\.npz"):
            xt.load(path)


def test_a_whole_file_counts_before_an_index_that_is_left_over(tmp_path):
    xt.save(tmp_path / "model.safetensors", {"a": xt.ones(2)})
    (tmp_path / "model.safetensors.index.json").write_text('{"weight_map": {"a": "gone"}}')
    assert xt.load(tmp_path)["a"].tolist() == [1, 1]
