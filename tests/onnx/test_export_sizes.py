"""Functions that change at some size of the variable axis."""

import sys
import tracemalloc
from types import SimpleNamespace

import numpy as np
import onnx
import pytest
from onnx_support import agree, normal, operators, round_trip, runtime

import xtensor as xt
from xtensor import nn
from xtensor.onnx import export, load
from xtensor.onnx._writing import pieces

pytestmark = pytest.mark.devices("cpu")  # a trace is the same on every device
OPTIONS = SimpleNamespace(special={"rows": 4100})


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def rows(n):
    return [normal(n, 2)]


THRESHOLDS = {
    "last": lambda x, k: x[-k:].sum(0),
    "first": lambda x, k: x[:k].mean(0),
    "rest": lambda x, k: (x[k:] * 2, x[:-k].sum(0)),
    "band": lambda x, k: x[k : 3 * k],
    "min": lambda x, k: x / min(len(x), k),
    "max": lambda x, k: x * max(len(x), k) ** -0.5,
    "branch": lambda x, k: xt.sin(x) if x.size > 2 * k else xt.cos(x),
    "padding": lambda x, k: xt.pad(x, ((0, max(k - len(x), 0)), (0, 0))),
    "write": lambda x, k: (x[k:].__imul__(2), x)[1],
}


@pytest.mark.parametrize("k", [8, 60, 2048, 70_000])
@pytest.mark.parametrize("name", THRESHOLDS)
def test_a_threshold_at_any_size(name, k, path):
    sizes = (16, 1, 2, 5, k - 1, k, k + 1, k + 2, 2 * k + 1, 3 * k, 3 * k + 1, 5 * k)
    round_trip(lambda x: THRESHOLDS[name](x, k), path, rows, sizes, 1e-3, 1e-2)


def test_the_pieces_share_their_weights_and_can_be_compiled(path):
    model = nn.Dense(64, 64)

    def f(x):
        return model(x[:, -2048:]).mean(1)

    export(f, path, normal(1, 16, 64), batch_axes=1)
    assert path.stat().st_size < 1.2 * model.weight.nbytes
    for x in map(xt.asarray, (normal(1, 9, 64), normal(1, 5000, 64))):
        agree(xt.compile(load(path))(x), f(x))
        agree(*(xt.grad(lambda x, g=g: g(x).sum())(x) for g in (load(path), f)), 1e-6)


def test_a_threshold_beyond_memory_is_in_the_file(path):
    export(lambda x: x[-(10**9) :], path, normal(4))
    assert 10**9 in [onnx.numpy_helper.to_array(x).max() for x in onnx.load(path).graph.initializer]


def test_a_threshold_among_whole_groups(path):
    round_trip(lambda x: x.reshape(-1, 4)[-1000:], path, rows, (6, 2, 1998, 2000, 2002, 2004, 9000))


def test_a_threshold_below_a_long_example_with_a_stride(path):
    round_trip(lambda x: x[-4096:][::8], path, rows, (16_000, 7, 3000, 4096, 4104, 5001))


def test_a_diagonal_that_starts_beyond_small_matrices(path):
    round_trip(lambda x: xt.linalg.diagonal(x @ x.T, offset=100), path, rows, (4, 100, 101, 102))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: sum(x[start : start + 2048].max(0) for start in range(0, len(x), 2048)),
        lambda x: x * (len(x) // 5000),
        lambda x: xt.roll(x, 3000, axis=0),
        lambda x: -x if len(x) == 4096 else x,
        lambda x: -x if len(x) % 512 == 0 else x,
        lambda x: -x if 3000 < len(x) < 3100 else x,
        lambda x: -x if len(x) in (700, 900) else x,
        lambda x: -x if len(x) == OPTIONS.special["rows"] else x,
        lambda x: x if len(x) < 5000 else (x, x),
        lambda x: x if len(x) < 5000 else x > 0,
        lambda x: nn.relu(x) if len(x) == 1 else x,
    ],
)
def test_changes_without_a_last_range_are_refused(f, path):
    with pytest.raises(ValueError, match="depends on the batch size"):
        export(f, path, xt.ones((6, 2)))


def test_integers_are_compared_on_more_than_zeros(path):
    with pytest.raises(ValueError, match="at batch size 1 "):
        export(lambda x: x * 2 if len(x) > 1 else x * 3, path, xt.ArraySpec((6, 2), xt.int32))


def test_what_cannot_be_exported_at_a_large_size_is_refused(path):
    with pytest.raises(xt.TraceError):
        export(lambda x: x if len(x) < 5000 else x / x.max().item(), path, normal(4))
    with pytest.raises(ValueError, match="gammaln"):
        export(lambda x: x if len(x) < 5000 else xt.special.gammaln(x), path, normal(4))


def check_limit(path, size, name):
    for run in (runtime(path), load(path)):
        with pytest.raises(Exception, match=name):
            run(np.zeros((size, 2), np.float32))


def test_the_file_fails_above_the_last_size_that_works(path):
    round_trip(lambda x: x if len(x) <= 3000 else -x.reshape(-1, 4096), path, rows, (4, 3000))
    check_limit(path, 4096, "batch_size_must_be_at_most_3000")


def test_the_file_fails_above_the_sizes_that_could_be_traced(path):
    def f(x):
        return x + xt.asarray(np.ones((len(x), len(x)), np.float32).sum(1))[:, None]

    round_trip(f, path, rows, (4, 2000))
    check_limit(path, 100_000, "batch_size_must_be_at_most")


@pytest.mark.parametrize("most", [2**28, 1000])
def test_a_table_of_positions_and_a_shorter_window(most, path, monkeypatch):
    monkeypatch.setattr(pieces, "_MOST_TO_RUN", most)
    table = xt.asarray(normal(2100, 2))

    def f(x):
        return (x + table[: len(x)])[-len(table) * 9 // 10 :].max(0)

    round_trip(f, path, rows, (16, 1, 1890, 1891, 2099, 2100))


def test_an_ordinary_model_has_one_graph_and_no_limit(path):
    hook = sys.gettrace()
    export(nn.Sequential(nn.Dense(5, 137), nn.ReLU()), path, normal(3, 5))
    assert operators(path) == ["MatMul", "Add", "Relu"]
    assert sys.gettrace() is hook and not tracemalloc.is_tracing()
