"""Loops and branches go into a file, and come out of one."""

import numpy as np
import onnx
import pytest
from onnx_support import agree, normal, operators, round_trip, runtime

import xtensor as xt
import xtensor.onnx
from xtensor import nn

pytestmark = pytest.mark.devices("cpu")


def backwards(x):
    def step(state, column):
        total, count = state
        total[:, 0] += column
        return (xt.tanh(total), count + 1), {"sum": xt.sum(total, axis=1), "count": count}

    return xt.scan(step, (x[:, :2], 0), x.T, reverse=True)


def halved(x):
    return xt.vmap(lambda row: xt.while_loop(lambda u: xt.max(abs(u)) > 0.1, lambda u: u / 2, row))(
        x
    )


def branches(x):
    def step(u, column):
        index = xt.astype(column[0] * 99, xt.int64)
        return xt.cond(abs(index) < 4, lambda: u + x[:, index], lambda: xt.sin(u)), None

    return xt.scan(step, x[:, 0], x.T)[0]


def gradient(x):
    return xt.grad(lambda x: xt.sum(backwards(x)[1]["sum"] ** 2))(x)


@pytest.mark.parametrize("f", [backwards, halved, branches, gradient])
def test_round_trips(f, tmp_path):
    path = tmp_path / "f.onnx"
    round_trip(f, path, lambda n: [normal(n, 4)])
    assert "Loop" in str(onnx.load(path).graph)
    x = xt.asarray(normal(3, 4))
    agree(xt.compile(xtensor.onnx.load(path))(x), f(x))


def test_a_sequence_of_any_length(tmp_path):
    path, layer = tmp_path / "gru.onnx", nn.GRU(3, 4, bidirectional=True)
    round_trip(layer, path, lambda n: [normal(2, n, 3)], sizes=(5, 1, 40), batch_axes=1)
    assert operators(path).count("Loop") == 2


HEAD = '<ir_version: 8, opset_import: ["" : 18]>'
FILES = {
    "a state that grows, and an early end": """f(float[4] x) => (float[N] all, float[M] sums) {
        go = Constant<value = bool {1}>()
        all, sums = Loop("", go, x) <
          body = b(int64 i, bool c, float[N] s) => (bool d, float[M] t, float y) {
            t = Concat<axis = 0>(s, x)
            y = ReduceSum<keepdims = 0>(t)
            two = Constant<value = int64 {2}>()
            d = Less(i, two)
        }>
    }""",
    "axes and directions": """f(float[4] x) => (float[4] last, float[4, 4] all) {
        shape = Constant<value = int64[2] {4, 4}>()
        table = Expand(x, shape)
        last, all = Scan(x, table) <
            num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = b(float[4] s, float[4] row) => (float[4] t, float[4] y) {
                t = Sub(row, s)
                y = Mul(t, x)
            }>
    }""",
}


@pytest.mark.parametrize("name", FILES)
def test_other_programs_files(name, tmp_path):
    path, x = tmp_path / "f.onnx", normal(4)
    onnx.save(onnx.parser.parse_model(HEAD + FILES[name]), path)
    agree(xtensor.onnx.load(path)(xt.asarray(x)), runtime(path)(x))
    assert np.isfinite(
        xt.to_numpy(xt.grad(lambda x: xt.sum(xtensor.onnx.load(path)(x)[1]))(xt.asarray(x)))
    ).all()
