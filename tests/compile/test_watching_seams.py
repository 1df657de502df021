"""Watched state where it meets threads, libraries, identity and other transforms."""

import argparse
import collections
import contextlib
import copy
import ctypes
import gc
import importlib
import logging
import random
import sys
import threading
import time
import types
import warnings
from dataclasses import dataclass, field

import numpy as np
import pytest
import torch

import xtensor as xt
import xtensor.onnx
from xtensor import nn

pytestmark = pytest.mark.filterwarnings("ignore:.* runs eagerly")


def ones(*shape):
    return xt.ones(shape or (2,), dtype=xt.float32)


def another_thread_while_tracing(work):
    """A logger whose first record lets another thread do `work`: a race, made repeatable."""
    pending = [work]

    class Handler(logging.Handler):
        def emit(self, record):
            if pending:
                thread = threading.Thread(target=pending.pop())
                thread.start()
                thread.join()

    logger = logging.Logger("race")
    logger.addHandler(Handler())
    return logger


def runs(capsys):
    return capsys.readouterr().out.count("ran")


def test_what_another_thread_appends_during_a_trace_is_not_replayed():
    log = []
    logger = another_thread_while_tracing(lambda: log.append("other"))

    @xt.compile
    def f(x):
        log.append("f")
        logger.warning("tracing")
        return x * 2

    for _ in range(3):
        f(ones())
    assert sorted(log) == ["f", "f", "f", "other"]


def test_what_another_thread_assigns_during_a_trace_is_not_replayed():
    settings = {"gain": 1.0}
    logger = another_thread_while_tracing(lambda: settings.update(gain=2.0))

    @xt.compile
    def f(x):
        y = x * settings["gain"]
        logger.warning("tracing")
        return y

    f(ones())
    settings["gain"] = 1.0
    f(ones())
    assert settings == {"gain": 1.0}  # f assigns nothing


def test_deep_copies_of_dropout_inside_a_compiled_function_differ():
    def masks(wrap):
        layer, f = nn.Dropout(seed=0), wrap(lambda m, x: copy.deepcopy(m)(x))  # as in MAML
        return {str(f(layer, ones(64)).tolist()) for _ in range(3)}

    assert len(masks(xt.compile)) == len(masks(lambda f: f)) == 3


def test_torchs_random_numbers_do_not_repeat():
    f = xt.compile(lambda x: x + xt.asarray(torch.randn(2).numpy()))
    assert f(ones()).tolist() != f(ones()).tolist()


def test_a_file_that_numpy_reads_in_c(tmp_path):
    path = str(tmp_path / "data.bin")
    f = xt.compile(lambda x: x * xt.asarray(np.fromfile(path, np.float32)))
    for n in (1, 2):
        np.full(2, n, np.float32).tofile(path)
        assert f(ones()).tolist() == [n, n]


def test_a_ctypes_value():
    gain = ctypes.c_double(1.0)  # what multiprocessing.Value holds
    f = xt.compile(lambda x: x * gain.value)
    f(ones())
    gain.value = 2.0
    assert f(ones()).tolist() == [2, 2]


def test_the_current_thread():
    results = {}

    @xt.compile
    def f(x):
        results[threading.current_thread().name] = x * 2

    for name in "ab":
        thread = threading.Thread(target=f, args=(ones(),), name=name)
        thread.start()
        thread.join()
    assert list(results) == ["a", "b"]


def test_settings_of_an_installed_package(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "my_installed.py").write_text(
        "_config = {'gain': 1.0}\n"
        "def set_gain(g): _config['gain'] = g\n"
        "def apply(x): return x * _config['gain']\n"
    )
    monkeypatch.syspath_prepend(folder)
    package = importlib.import_module("my_installed")
    f = xt.compile(lambda x: package.apply(x))
    f(ones())
    package.set_gain(2.0)
    assert f(ones()).tolist() == [2, 2]


def test_state_by_the_id_of_a_parameter():
    a, b = nn.Dense(1, 1), nn.Dense(1, 1)
    moments = {id(m.bias): xt.zeros(()) for m in (a, b)}

    @xt.compile
    def step(model):
        moments[id(model.bias)] += 1

    step(a), step(b), step(b)
    assert [x.item() for x in moments.values()] == [1, 2]


def test_a_librarys_object_in_the_result_is_new_on_each_call():
    f = xt.compile(lambda x: (x * 2, argparse.Namespace(count=0)))
    f(ones())[1].count += 1
    assert f(ones())[1].count == 0


def test_attributes_of_a_dict_subclass_in_a_call_that_goes_eager():
    class Batch(dict):
        pass

    @xt.compile
    def f(batch):
        batch.uses += 1
        return batch["x"] * random.random()

    batch = Batch(x=ones())
    batch.uses = 0
    f(batch)
    assert batch.uses == 1


def test_a_dataclass_argument_with_a_float_keeps_its_identity():
    @dataclass(frozen=True)
    class Config:
        rate: float = 0.5

    default = Config()
    f = xt.compile(lambda config, x: x * (2 if config is default else 3))
    assert f(default, ones()).tolist() == [2, 2]


def test_a_dataclass_argument_with_a_float_as_a_key():
    @dataclass(eq=False)
    class Material:
        density: float = 0.5

    steel = Material()
    gains = {steel: 2.0}
    assert xt.compile(lambda m, x: x * gains[m])(steel, ones()).tolist() == [2, 2]


@pytest.mark.parametrize("how", ["defaultdict", "setdefault", "extend"])
def test_the_usual_ways_to_keep_a_history_stay_compiled(how, capsys):
    by_name, plain, flat = collections.defaultdict(list), {}, []
    note = {
        "defaultdict": lambda v: by_name["loss"].append(v),
        "setdefault": lambda v: plain.setdefault("loss", []).append(v),
        "extend": lambda *values: flat.extend(values),
    }[how]

    @xt.compile
    def f(x):
        print("ran")
        note(xt.sum(x))

    for _ in range(8):
        f(ones())
    assert runs(capsys) <= 2


class AttrDict(dict):
    __getattr__ = dict.__getitem__


@pytest.mark.parametrize("kind", [AttrDict, collections.OrderedDict])
def test_an_unread_entry_of_a_dict_subclass(kind, capsys):
    config = kind(gain=2.0, step=0)
    f = xt.compile(lambda x: print("ran") or x * config["gain"])
    for config["step"] in range(5):
        f(ones())
    assert runs(capsys) == 1


def test_an_unread_list_of_a_dataclass_trainer(capsys):
    @dataclass
    class Trainer:
        model: nn.Module
        losses: list = field(default_factory=list)

        @xt.compile
        def step(self, x):
            print("ran")
            return xt.sum(self.model(x))

    trainer = Trainer(nn.Dense(2, 1))
    for _ in range(5):
        trainer.losses.append(trainer.step(ones(1, 2)).item())
    assert runs(capsys) == 1


def test_a_seeded_random_state_stays_compiled():
    f = xt.compile(lambda x: x * xt.asarray(np.random.RandomState(0).rand(2)))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        f(ones())
    assert not [each for each in caught if "eagerly" in str(each.message)]


def test_the_identity_of_an_array_argument_is_right_or_refused():
    memory, moments = ones(), {}
    f = xt.compile(lambda query: query * (2 if query is memory else 3))
    assert f(ones()).tolist() == [3, 3]
    for refused in (f, xt.compile(lambda p: moments.setdefault(id(p), p * 0))):
        with pytest.raises(xt.TraceError, match="identity of an argument"):
            refused(memory)
    assert not moments


def test_switching_a_mode_inside_is_repeated():
    class Bare(nn.Module):
        def __init__(self):
            self.dropout = nn.Dropout()

    f = xt.compile(lambda model: model.eval())
    for model in (Bare(), Bare(), Bare().train()):
        assert not (f(model).training or model.dropout.training)


@pytest.mark.devices("cpu")
def test_what_the_collector_runs_is_no_part_of_a_trace():
    def f(x):
        for _ in range(1000):
            x = x + 1
        return x

    def stopwatch(phase, _):
        times[phase] = time.perf_counter()

    times = {}
    gc.callbacks.append(stopwatch)
    try:
        with warnings.catch_warnings(action="error"):
            assert xt.compile(f)(xt.zeros(())) == 1000
    finally:
        gc.callbacks.remove(stopwatch)
    assert gc.isenabled()


@pytest.mark.parametrize("transform", [xt.compile, lambda f: xt.vmap(f, (None, 0))])
def test_a_model_that_is_loaded_again_from_one_path(transform, tmp_path):
    predict, path = transform(lambda model, x: model(x.reshape(-1)[:1])), tmp_path / "model.onnx"
    for gain in (2, 3):
        xtensor.onnx.export(lambda x, gain=gain: x * gain, path, ones(1))
        assert predict(xtensor.onnx.load(path), ones(1)).item() == gain


def test_arrays_that_are_still_in_their_files(tmp_path):
    scaled = xt.compile(lambda x, weights: x * xt.asarray(weights["w"]))
    for gain in (1, 5):
        xt.save(path := tmp_path / f"{gain}.safetensors", {"w": ones(1) * gain})
        assert scaled(ones(1), xt.io.open_arrays(path)).item() == gain


def test_files_are_read_and_written_at_each_call(tmp_path):
    source, mark = str(tmp_path / "w.npy"), tmp_path / "mark.npy"
    read = xt.compile(lambda x: x * xt.load(source))
    write = xt.compile(lambda path: xt.save(path, np.ones(1)))
    for gain in (1, 5):
        xt.save(source, ones(1) * gain)
        assert read(ones(1)).item() == gain
        write(str(mark))
        mark.unlink()


@pytest.mark.parametrize("shuffle", [False, True])
def test_batches_within_a_compiled_function(shuffle):
    @xt.compile
    def total(data):
        batches = nn.Batches(data, 2 * data, batch_size=2, shuffle=shuffle, seed=0)
        return sum(xt.sum(a + b) for a, b in batches)

    assert [total(ones(5) * gain).item() for gain in (1, 10)] == [15, 150]


def test_each_call_takes_the_next_epoch_of_outer_batches():
    batches, twin = (nn.Batches(xt.arange(20), batch_size=20, seed=0) for _ in range(2))
    first = xt.compile(lambda: next(iter(batches)) + 0)
    for _ in range(3):
        assert first().tolist() == next(iter(twin)).tolist()


def test_the_stored_methods_of_a_dict_and_a_list():
    config, history = {"gain": 1.0, "shift": 0.0}, []
    setting, or_default, log = config.get, config.setdefault, history.append

    @xt.compile
    def f(x):
        log(x.sum())
        return x * setting("gain") + or_default("shift", 0.0)

    for name, value in [("gain", 1.0), ("gain", 1.0), ("gain", 2.0), ("shift", 3.0)]:
        config[name] = value
        assert f(ones(1)).item() == config["gain"] + config["shift"]
    assert [x.item() for x in history] == [1] * 4


def test_modules_found_by_name_and_a_row_of_a_record_array(monkeypatch):
    settings, row = types.ModuleType("settings"), np.ones(1, [("gain", float)])[0]
    monkeypatch.setitem(sys.modules, "settings", settings)
    compiled = [
        xt.compile(lambda x: x * sys.modules["settings"].gain),
        xt.compile(lambda x: x * importlib.import_module("settings").gain),
        xt.compile(lambda x: x * row["gain"]),
    ]
    for gain in (1, 2):
        settings.gain = row["gain"] = gain
        assert [f(ones(1)).item() for f in compiled] == [gain] * 3


def test_a_module_that_cannot_be_imported_costs_no_trace(capsys):
    @xt.compile
    def f(x):
        print("ran")
        with contextlib.suppress(ImportError):
            importlib.import_module("no_such_module")
        return x * 2

    assert [f(ones(1)).item() for _ in range(3)] == [2] * 3
    assert runs(capsys) == 1


def test_the_length_of_batches_costs_no_trace(capsys):
    class Loader(nn.Batches):
        pass

    share = xt.compile(lambda x, batches: print("ran") or x / len(batches))
    for size in (2, 5):
        batches = Loader(np.ones(10), batch_size=size)
        assert sum(share(ones(1), batches) for _ in batches).item() == pytest.approx(1)
    assert runs(capsys) == 2


def test_a_transform_that_raises_stop_iteration_does_not_end_the_epoch():
    batches = nn.Batches(
        np.ones(4), batch_size=2, shuffle=False, transform=lambda _: next(iter(()))
    )
    with pytest.raises(RuntimeError, match="StopIteration"):
        xt.compile(lambda: list(batches))()


def test_what_a_layer_finds_in_its_subclass():
    class Leaky(nn.LeakyReLU):
        def __init__(self):
            nn.Module.__init__(self)

    layer = Leaky()
    f = xt.compile(lambda x: layer(x))
    for Leaky.negative_slope in (0.5, 0.25):
        assert f(-ones(1)).item() == -Leaky.negative_slope
    Leaky.__call__ = lambda self, x: 7 * x
    assert f(-ones(1)).item() == -7


def test_a_numpy_array_in_a_schedule():
    rate = np.array(0.5)
    opt = nn.optim.SGD(nn.Dense(1, 1), lr=nn.optim.Warmup(rate, 1))
    f = xt.compile(lambda: opt.lr)
    for rate[...] in (0.5, 0.25):
        assert f().item() == opt.lr


def test_a_trace_under_skip_init_is_not_replayed():
    make = xt.compile(lambda: nn.Dense(2, 2).weight * 1)
    assert xt.isnan(nn.skip_init(make)).all()
    assert xt.isfinite(make()).all()
