"""Shards, arrays that stay in their files, and dicts in checkpoints."""

import json
import os
import tracemalloc

import numpy as np
import pytest
from support import check

import xtensor as xt
from xtensor import io, nn

on_cpu = pytest.mark.devices("cpu")


def network():
    return nn.Sequential(nn.Dense(3, 4), nn.Dense(4, 2))


def same(a, b):
    return a.keys() == b.keys() and all(np.array_equal(a[key], b[key]) for key in a)


@pytest.fixture
def small_pieces(monkeypatch):
    for module in ("_core.stored", "io._safetensors"):
        monkeypatch.setattr(f"xtensor.{module}.PIECE", 40)


@pytest.fixture
def shards(tmp_path):
    state = network().state()
    places = {name: f"model-{name[0]}.safetensors" for name in state}
    for shard in set(places.values()):
        xt.save(tmp_path / shard, {name: x for name, x in state.items() if places[name] == shard})
    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"metadata": {}, "weight_map": places}, indent=2))
    return index, state


@on_cpu
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_shards_load_by_their_index_or_folder(shards, encoding):
    index, state = shards
    index.write_text(index.read_text(), encoding, newline="\r\n")
    assert same(xt.load(index), state) and same(xt.load(index.parent), state)
    assert same(network().load_state(io.open_arrays(index)).state(), state)


@on_cpu
def test_a_bad_shard_is_named_with_its_entry(shards):
    index, state = shards
    shard, model = index.parent / "model-1.safetensors", network()
    before = {name: x.copy() for name, x in model.state().items()}
    xt.save(shard, {"1.weight": state["1.weight"].T, "1.bias": state["1.bias"]})
    with pytest.raises(ValueError, match=r"(?s)model-1\.safetensors.*1\.weight is \(2, 4\)"):
        model.load_state(io.open_arrays(index))
    assert same(model.state(), before)
    xt.save(shard, {"1.weight": state["1.weight"]})
    with pytest.raises(ValueError, match=r"model-1\.safetensors lacks '1\.bias'"):
        xt.load(index)
    shard.unlink()
    with pytest.raises(FileNotFoundError, match=r"model-1\.safetensors is missing.*'1\.weight'"):
        xt.load(index)
    assert list(xt.load(index, names=["0.bias"])) == ["0.bias"]
    index.write_text('{"weight_map": {"w": "../other.safetensors"}}')
    with pytest.raises(ValueError, match="'w' must name a file in its folder"):
        xt.load(index)


@on_cpu
@pytest.mark.parametrize("name", ["a.safetensors", "a.npz"])
def test_a_choice_of_names(tmp_path, name):
    xt.save(path := tmp_path / name, {"ab": 1, "a": 2, "b": 3})
    assert same(xt.load(path, names=iter(["a", "b"])), {"a": 2, "b": 3})
    assert same(xt.load(path, names="ab"), {"ab": 1})
    with pytest.raises(ValueError, match=f"{name} has no array named 'c'"):
        xt.load(path, names=["a", "c"])


def test_arrays_come_and_go_in_pieces(tmp_path, small_pieces):
    x = np.arange(2 * 7 * 15, dtype=np.float32).reshape(2, 7, 15)
    given = {"x": x, "tall": x.reshape(-1, 2), "none": x[:0], "one": x[0, 0, 0], "z": x * 1j}
    given["turned"] = x.T
    xt.save(tmp_path / "a", {name: xt.asarray(each) for name, each in given.items()})
    assert same(xt.load(tmp_path / "a"), given)
    stored, model = io.open_arrays(tmp_path / "a"), nn.Module()
    model.a, model.b = xt.zeros((15, 2, 7), dtype=xt.bfloat16), xt.zeros((2, 97), dtype=xt.float32)
    model.load_state({"a": stored["x"].transpose((2, 0, 1)), "b": stored["tall"][3:100].T})
    check(model.a.astype(xt.float32), x.transpose(2, 0, 1))
    check(model.b, given["tall"][3:100].T)
    check(xt.asarray(stored["x"].T), x.T)


@on_cpu
def test_open_arrays_outlive_their_file_being_replaced(tmp_path):
    xt.save(path := tmp_path / "a", {"x": np.arange(5)})
    stored = io.open_arrays(path)
    xt.save(path, {"y": stored["x"], "x": np.zeros(5)})
    assert same(stored, {"x": np.arange(5)}) and same(xt.load(path, names="y"), {"y": np.arange(5)})


@on_cpu
def test_no_second_copy_of_a_model_is_made(tmp_path):
    model, path = nn.skip_init(nn.Embedding, 20_000, 1000), tmp_path / "a"
    xt.synchronize()
    for call in [
        lambda: xt.save(path, model.state()),
        lambda: model.load_state(io.open_arrays(path)),
        lambda: io.save_checkpoint(path, model=model),
        lambda: io.load_checkpoint(path, model=model),
    ]:
        tracemalloc.start()
        call()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < 0.25 * model.weight.nbytes


@on_cpu
def test_weights_swap_through_numpy_views():
    model = nn.Module()
    model.a, model.b = nn.Parameter([1.0]), nn.Parameter([2.0])
    model.load_state({"a": np.asarray(model.b), "b": np.asarray(model.a)})
    assert (model.a.item(), model.b.item()) == (2, 1)


def test_dicts_in_a_checkpoint(tmp_path):
    def run(best, epoch):
        model = network()
        model[0].freeze()
        history = {"best": best, "at": [epoch, np.float32(epoch)], "mean": xt.full(2, epoch)}
        return model, {"tuned": model.parameters(trainable=True), "history": history}

    (first, saved), (second, loaded) = run(0.93, 7), run(0, 0)
    io.save_checkpoint(tmp_path / "a", **saved)
    assert not any(name.startswith("tuned.0") for name in io.open_arrays(tmp_path / "a"))
    io.load_checkpoint(tmp_path / "a", **loaded)
    assert same(second[1].state(), first[1].state())
    history = loaded["history"]
    assert (history["best"], history["at"], history["mean"].tolist()) == (0.93, [7, 7], [7, 7])
    assert list(map(type, history["at"])) == [int, np.float32]
    with pytest.raises(TypeError, match=r"notes\.title is a str"):
        io.save_checkpoint(tmp_path / "a", notes={"title": "x"})


@on_cpu
def test_what_a_dict_cannot_take_back_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"two entries with the path 'a\.b'"):
        io.save_checkpoint(tmp_path / "a", notes={"a.b": 1, "a": {"b": 2}})
    io.save_checkpoint(tmp_path / "a", notes={"n": np.array([300])})
    with pytest.raises(ValueError, match=r"notes\.n does not fit int8"):
        io.load_checkpoint(tmp_path / "a", notes={"n": np.int8([0])})
    io.load_checkpoint(tmp_path / "a", notes={"n": (kept := np.int16([0]))})
    assert kept == 300


@on_cpu
def test_open_arrays_share_no_position_and_notice_a_change(tmp_path):
    xt.save(path := tmp_path / "a", {"x": np.arange(5)})
    stored = io.open_arrays(path)["x"]
    before = os.lseek(descriptor := stored._file._file.fileno(), 3, os.SEEK_SET)
    assert np.asarray(stored).tolist() == [0, 1, 2, 3, 4]
    assert os.lseek(descriptor, 0, os.SEEK_CUR) == before  # which forked children have in common
    path.write_bytes(path.read_bytes() + b" ")
    with pytest.raises(ValueError, match="written to after it was opened"):
        np.asarray(stored)
