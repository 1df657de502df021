"""Copies, devices, threads and processes draw different numbers, which the seed fixes."""

import copy
import pickle
import threading

import numpy as np
import pytest
from robustness.helpers import python
from support import check

import xtensor as xt
from xtensor import io, nn


def mask(layer):
    return tuple((layer(xt.ones(64)) != 0).tolist())


def test_deep_copies_of_dropout_differ_and_advance_no_stream():
    def masks():
        xt.random.seed(0)
        block = nn.Sequential(nn.Dropout(0.5))
        before = int(xt.random.state()["counter"])
        copies = [copy.deepcopy(block) for _ in range(3)]
        copies += [copy.deepcopy(each) for each in copies]
        assert int(xt.random.state()["counter"]) == before
        assert int(block[0].generator.counter) == 0
        found = [mask(each) for each in (block, *copies)]
        return [*found, mask(copy.deepcopy(block)), mask(block)]

    assert masks() == masks()
    assert len(set(masks())) == 9


def test_other_copies_are_exact():
    layer = nn.Dropout(0.5)
    pickled, loaded = pickle.loads(pickle.dumps(layer)), nn.Dropout(0.5).load_state(layer.state())
    assert mask(layer) == mask(pickled) == mask(loaded)
    generator = xt.random.Generator(1)
    check(copy.deepcopy(generator).uniform(3), xt.to_numpy(generator.uniform(3)))


def test_a_resumed_run_makes_the_same_copies(tmp_path):
    layer, resumed = nn.Dropout(0.5), nn.Dropout(0.5)
    mask(copy.deepcopy(layer)), mask(copy.deepcopy(resumed)), mask(layer)
    io.save_checkpoint(tmp_path / "run", layer=layer)
    io.load_checkpoint(tmp_path / "run", layer=resumed)
    assert mask(copy.deepcopy(layer)) == mask(copy.deepcopy(resumed))


def test_compiled_functions_on_two_devices_share_the_stream(device, other_device):
    draws = [lambda d=d: xt.random.uniform(4, device=d) for d in (device, other_device)]
    draws.append(lambda: xt.stack([draws[0](), draws[1]().to_device(device)]))

    def run(wrap):
        functions = list(map(wrap, draws))
        xt.random.seed(3)
        return np.concatenate([xt.to_numpy(f()).ravel() for f in functions * 3])

    np.testing.assert_array_equal(run(xt.compile), run(lambda f: f))
    assert len(set(run(xt.compile))) == 48


def test_seeding_and_state_inside_a_compiled_function():
    def f():
        before, first = xt.random.state()["counter"], xt.random.uniform(2)
        xt.random.seed(5)
        return before, first, xt.random.uniform(3), xt.random.state()["counter"]

    results = []
    for each in (f, xt.compile(f)):
        xt.random.seed(1)
        results.append([x.tolist() for _ in range(3) for x in (*each(), xt.random.uniform(1))])
    assert results[0] == results[1]


@pytest.mark.parametrize("make", [lambda: xt.random, lambda: xt.random.Generator(0)])
def test_threads_and_compiled_functions_draw_different_numbers(make):
    source, drawn = make(), []

    def draw():
        return source.integers(0, 2**62, 64)

    def keep_drawing(f):
        drawn.extend([f()[0].item() for _ in range(300)])

    functions = draw, xt.compile(draw), xt.compile(draw)
    threads = [threading.Thread(target=keep_drawing, args=(f,)) for f in functions]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(set(drawn)) == 900


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_model_may_hold_a_function_of_random(clone):
    model = nn.Identity()
    model.noise = xt.random.normal
    assert clone(model).noise == xt.random.normal


def test_forked_children_draw_their_own_numbers():
    code = """
import os, signal, threading
from xtensor import nn

def forked(child):
    if not (process := os.fork()):
        signal.alarm(120)
        with xt.default_device("cpu"):
            print(child(), flush=True)
        os._exit(0)
    assert os.waitpid(process, 0)[1] == 0

def mask(f):
    return (f(xt.ones(64, device="cpu")) != 0).tolist()

xt.random.seed(0)
xt.random.normal(3)
layer, own = nn.Dropout(device="cpu"), xt.random.Generator(0, device="cpu")
compiled, draw = xt.compile(layer), xt.compile(lambda: xt.random.uniform(device="cpu"))
with xt.default_device("cpu"):
    mask(compiled), draw()

def hold_the_locks():
    writing = type(compiled).__call__._writing
    with xt.random._stream._lock, own.counter._storage.lock(), draw._tracing, writing:
        held.set(), done.wait()

held, done = threading.Event(), threading.Event()
threading.Thread(target=hold_the_locks, daemon=True).start()
held.wait()
for _ in range(2):
    forked(lambda: (xt.random.uniform().item(), own.uniform().item()))
    forked(lambda: draw().item())
    forked(lambda: mask(layer))
    forked(lambda: mask(compiled))
done.set()
print(xt.random.uniform().item(), mask(layer), sep="\\n", flush=True)
for _ in range(2):
    forked(lambda: (xt.random.seed(1), xt.random.uniform().item()))
    forked(lambda: (layer.generator.seed(1), mask(layer)))
    forked(lambda: layer.state()["generator.key"].item())
"""
    lines = python(code).stdout.splitlines()
    assert lines == python(code).stdout.splitlines()
    assert len(set(lines[:10])) == 10
    assert lines[10:13] == lines[13:]
