"""What a function leaves behind is in its file, or the export is refused."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest
from onnx_support import agree, normal, runtime

import xtensor as xt
from xtensor import nn
from xtensor.onnx import export, load

pytestmark = pytest.mark.devices("cpu")  # a trace is the same on every device


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


@pytest.mark.parametrize("batch_axes", [None, "auto"])
def test_a_written_argument_is_a_further_output(batch_axes, path):
    def f(cache, key):
        cache[:, 0] = key
        return cache.sum()

    example, cache, key = xt.zeros((3, 4), dtype=xt.float32), normal(3, 4), normal(3)
    export(f, path, example, key, batch_axes=batch_axes)
    assert load(path).output_names == ("output", "cache.new")
    got = runtime(path)(cache, key)
    assert not example.any()
    agree(got, [f(cache, key), cache])


def test_a_written_argument_that_is_returned_comes_once(path):
    def f(x):
        x *= 2
        return x

    export(f, path, normal(3))
    assert load(path).output_names == ("output",)


def test_arrays_that_are_stored_in_an_argument_are_further_outputs(path):
    def f(state, x):
        state["keys"] = xt.concat([state["keys"], x], axis=1)
        state["seen"].append(-x)
        return state.pop("bias") + x

    keys, bias, x = normal(2, 3), normal(2, 1), normal(2, 1, seed=1)
    state = {"keys": keys, "bias": bias, "seen": []}
    export(f, path, state, x)
    assert state["keys"] is keys and state["seen"] == []
    assert load(path).output_names == ("output", "state.keys.new", "state.seen.0.new")
    agree(runtime(path)(keys, bias, x), [bias + x, np.concatenate([keys, x], axis=1), -x])


def test_a_changed_number_in_an_argument_is_refused(path):
    def f(state, x):
        state["offset"] += 1
        return x * state["offset"]

    with pytest.raises(ValueError, match=r"changes its argument state\.offset"):
        export(f, path, {"offset": 0}, normal(2))


@pytest.mark.parametrize("name", ["keys", "new"])
def test_an_assignment_to_an_object_is_refused_and_undone(name, path):
    def f(cache, x):
        setattr(cache.layers[0], name, x)
        return -x

    layer = SimpleNamespace(keys=None)
    with pytest.raises(ValueError, match=f"assigns '{name}'"):
        export(f, path, SimpleNamespace(layers=[layer]), normal(2), batch_axes=None)
    assert vars(layer) == {"keys": None}


class Decoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.past = None

    def __call__(self, x):
        self.past = x if self.past is None else self.past + x
        return self.past * 2


class Counting(nn.Module):
    offset = 0

    def __call__(self, x):
        self.offset += 1
        return x + self.offset


def noisy():
    generator = np.random.default_rng(0)
    return lambda x: x + xt.asarray(generator.normal(size=2), dtype=x.dtype)


def ticking():
    ticks = itertools.count()
    return lambda x: x * next(ticks)


@pytest.mark.parametrize("make", [Decoder, Counting, noisy, ticking])
def test_python_state_that_reaches_the_next_call_is_refused(make, path):
    with pytest.raises(ValueError, match=r"second call .* differs.*test_export_effects"):
        export(make(), path, normal(2), batch_axes=None)


def test_a_table_that_is_made_at_the_first_call_is_no_state(path):
    class Lazy(nn.Module):
        table = None

        def __call__(self, x):
            if self.table is None:
                self.table = xt.sin(xt.arange(3, dtype=x.dtype))
            return x * self.table

    export(Lazy(), path, normal(2, 3))
    agree(runtime(path)(normal(4, 3)), Lazy()(xt.asarray(normal(4, 3))))


def test_a_numpy_buffer_that_is_used_again_is_refused(path):
    buffer = np.zeros(2, np.float32)
    shared = xt.asarray(buffer)

    def f(x):
        for step in (1, 2):
            buffer[...] = step
            x = x + shared
        return x

    with pytest.raises(xt.TraceError, match=r"NumPy array .* changes"):
        export(f, path, normal(2), batch_axes=None)
