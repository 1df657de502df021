"""What all readers and writers have in common: `~`, and files that are something else."""

import gzip
import os
import pickle
import struct

import numpy as np
import pytest

import xtensor as xt
import xtensor.onnx
from xtensor import io, nn

pytestmark = pytest.mark.devices("cpu")
READERS = [
    io.load,
    io.read_metadata,
    io.load_checkpoint,
    io.read_image,
    io.read_idx,
    xtensor.onnx.load,
]
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 4096\n" % (b"5e" * 32)
LOOKALIKES = [
    (POINTER, "git lfs pull"),
    (b"\xef\xbb\xbf" + POINTER.replace(b"\n", b"\r\n"), "git lfs pull"),
    (b"/annex/objects/SHA256E-s4096--5e5e.bin\n", "git annex get"),
    (b"\n<!DOCTYPE html>\n<title>Sign in</title>", "web page"),
    (b'<?xml version="1.0"?><Error>AccessDenied</Error>', "failed download"),
    (b'{\n "metadata": {},\n "weight_map": {}}', "sharded model"),
    (b"Entry not found", "text that starts with 'Entry not found'"),
    (b"", "empty"),
    (bytes(2000), "unfinished download"),
    (pickle.dumps({"a": 1}), "pickle"),
    (b"\xfd7zXZ\0" + bytes(9), "xz; unpack"),
    (b"\0\x05\x16\x07\0\2\0\0Mac OS X", "macOS"),
]


@pytest.mark.parametrize("read", READERS, ids=lambda f: f.__module__ + f.__name__)
def test_every_reader_names_a_file_of_another_kind(read, tmp_path):
    for number, (content, cause) in enumerate(LOOKALIKES):
        (path := tmp_path / f"{number}.npz").write_bytes(content)
        with pytest.raises(ValueError, match=f"{path.name}.*{cause}"):
            read(path)


def test_a_file_for_another_reader_says_which(tmp_path):
    io.save(tmp_path / "weights", {"x": np.ones(1)})
    io.write_image(tmp_path / "a.png", xt.zeros((1, 1)))
    xtensor.onnx.export(xt.exp, tmp_path / "f", xt.ones(1), batch_axes=None)
    (tmp_path / "packed").write_bytes(gzip.compress((tmp_path / "weights").read_bytes()))
    for read, name, remedy in (
        (xtensor.onnx.load, "weights", "xt.load reads"),
        (io.read_image, "weights", "xt.load reads"),
        (io.load, "a.png", "read_image reads"),
        (io.load, "f", "onnx.load reads"),
        (io.load, "packed", "gzip; unpack"),
    ):
        with pytest.raises(ValueError, match=remedy):
            read(tmp_path / name)


def test_a_tilde_is_the_home_folder(tmp_path, monkeypatch):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(tmp_path)
    model, x = nn.Dense(1, 1), xt.ones((1, 1), dtype=xt.float32)
    io.save("~/x.npy", x)
    io.save_checkpoint("~/run", model=model, metadata={"a": "b"})
    io.write_image("~/x.png", x)
    xtensor.onnx.export(model, "~/f.onnx", x)
    (home / "idx").write_bytes(struct.pack(">4BIB", 0, 0, 8, 1, 1, 7))
    assert os.listdir() == ["home"]
    assert io.load_checkpoint("~/run", model=model)["a"] == io.read_metadata("~/run")["a"] == "b"
    found = io.load("~/x.npy"), io.read_image("~/x.png"), io.read_idx("~/idx")
    assert [each.item() for each in found] == [1, 255, 7]
    assert xt.allclose(xtensor.onnx.load("~/f.onnx")(x), model(x))
    io.save("~$draft", {})
    assert (tmp_path / "~$draft").exists()
