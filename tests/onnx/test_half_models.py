"""float16, bfloat16 and autocast in ONNX files."""

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from half_support import HALVES, distance, draw, halves, single
from onnx import helper
from onnx_support import normal, operators, round_trip

import xtensor as xt
from xtensor import nn
from xtensor.onnx import export, load

on_cpu = pytest.mark.devices("cpu")


def run(path, *args):
    """ONNX Runtime's results. It takes and gives bfloat16 only through DLPack and pointers."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    wrap = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type
    data = [xt.to_numpy(x) for x in args]
    given = {
        each.name: wrap(x.view(f"u{x.itemsize}"), helper.np_dtype_to_tensor_dtype(x.dtype))
        for each, x in zip(session.get_inputs(), data, strict=True)
    }
    results = session.run_with_ort_values(None, given)
    return [xt.from_dlpack(y, copy=True) for y in results]


def check(f, path, make, steps=0.0, sizes=(3, 1, 6), half=None):
    """Both readers of the file give `f`'s dtypes, and its values within `steps` of the half's."""
    export(f, path, *make(sizes[0]))
    onnx.checker.check_model(path, full_check=True)
    for size in sizes:
        args = make(size)
        want, ours = f(*args), load(path)(*args)
        want, ours = (y if isinstance(y, tuple) else (y,) for y in (want, ours))
        for results in (run(path, *args), ours):
            for number, (got, y) in enumerate(zip(results, want, strict=True)):
                assert (got.dtype, got.shape) == (y.dtype, y.shape)
                if steps:
                    assert distance(got, y) <= steps * xt.finfo(half or y.dtype).eps, number
                else:
                    np.testing.assert_array_equal(single(got), single(y), f"output {number}")


@halves
@on_cpu
def test_each_op_rounds_as_it_does_here(half, tmp_path):
    table = draw(half, 9, 40)

    def f(x, y):
        z = x.copy()
        z[:, ::2] = 0.1
        return (
            (x * y + 0.1) / 3 - x,
            (x * 6e4 * 4) / 8,
            xt.where(x > 0.1, x, -y).T,
            xt.concat([z, table[2] + y], axis=1),
            x.astype(xt.float32) * 1.1,
            (x.astype(xt.float32) * 1.1).astype(half).astype(xt.float32),
            (x * 9).astype(xt.int32).astype(half),
            x.astype(HALVES[half is HALVES[0]]),
            xt.sort(x, axis=1),
            xt.max(x, axis=1),
            table[xt.argmax(x[:, :9], axis=1)],
            xt.sum(xt.round(abs(x) * 99), axis=1),
            xt.cumulative_sum(xt.round(x * 99), axis=1),
            xt.round(x * 30) @ xt.round(table * 30).T,
            xt.full_like(x, 0.3),
            x[:, :0],
            x,
        )

    check(f, tmp_path / "f.onnx", lambda n: (draw(half, n, 40), draw(half, n, 40, seed=1)))


@halves
@on_cpu
def test_loops_and_branches(half, tmp_path):
    weight = draw(half, 4)

    def f(x):
        last, rows = xt.scan(lambda state, row: (state * weight + row, state), weight, x)
        grown = xt.while_loop(lambda y: xt.max(y) < 50, lambda y: y * 1.7, abs(last) + 1)
        return rows, grown, xt.cond(last[0] > 0, lambda: weight, lambda: last / 3)

    check(f, tmp_path / "f.onnx", lambda n: (draw(half, n, 4),))


def convnet():
    layers = nn.Conv2d(3, 8, 3), nn.BatchNorm(8), nn.ReLU(), nn.MaxPool2d(2), nn.GroupNorm(2, 8)
    head = nn.GlobalAvgPool2d(), nn.Dense(8, 64), nn.GELU(), nn.LayerNorm(64), nn.Dense(64, 64)
    return nn.Sequential(*layers, *head, nn.RMSNorm(64)).eval()


@halves
@on_cpu
def test_a_half_model_keeps_its_weights_and_operators(half, tmp_path):
    xt.random.seed(0)
    path, model = tmp_path / "f.onnx", convnet().astype(half)
    check(model, path, lambda n: (draw(half, n, 8, 8, 3),), steps=2)
    assert {"Conv", "BatchNormalization", "MaxPool", "Gelu"} <= set(operators(path))
    weights = [onnx.numpy_helper.to_array(x) for x in onnx.load(path).graph.initializer]
    assert {x.dtype for x in weights if x.size >= 64} == {half.dtype}


@halves
@on_cpu
def test_autocast_inside_or_around_the_export(half, tmp_path):
    xt.random.seed(0)
    path, model = tmp_path / "f.onnx", convnet()

    def make(n):
        return (draw(xt.float32, n, 8, 8, 3),)

    check(xt.autocast(half)(model), path, make, steps=2)
    inside = load(path)(*make(2))
    with xt.autocast(half):
        export(model, path, *make(3))
        around = load(path)(*make(2))
    assert inside.dtype is half and around.tolist() == inside.tolist()


@halves
@on_cpu
def test_gradients_through_checkpoints(half, tmp_path):
    weight = draw(half, 5, 5)
    block = xt.checkpoint(lambda x: nn.gelu(nn.layer_norm(x @ weight)))
    slope = xt.grad(lambda x: block(block(x)).sum())
    check(slope, tmp_path / "f.onnx", lambda n: (draw(half, n, 5),), steps=4)


@on_cpu
@pytest.mark.parametrize("dtype", [xt.float32, *HALVES], ids=str)
@pytest.mark.parametrize("queries", [2, 20])
def test_attention_with_an_offset_and_shared_heads(dtype, queries, tmp_path):
    def f(q, k, v, offset):
        return tuple(
            nn.scaled_dot_product_attention(nn.rms_norm(q), k, v, is_causal=True, offset=n)
            for n in (3, offset)
        )

    def make(n):
        keys = (draw(dtype, n, 2, 24, 8, seed=seed) for seed in (1, 2))
        return draw(dtype, n, 4, queries, 8), *keys, xt.asarray(n % 4)

    check(f, tmp_path / "f.onnx", make, steps=8 if dtype is xt.float32 else 1)


@on_cpu
def test_norms_of_any_batch_size(tmp_path):
    weight, bias = xt.asarray(normal(6)), xt.asarray(normal(6, seed=1))

    def norms(x):
        by_batch = nn.batch_norm(x, None, None, weight, bias, training=True)
        others = nn.layer_norm(x, weight, bias), nn.rms_norm(x, weight), nn.group_norm(x, 2, weight)
        return by_batch, *others

    def f(x):
        return *norms(x), xt.grad(lambda x: sum(xt.sum(xt.sin(y)) for y in norms(x)))(x)

    round_trip(f, tmp_path / "f.onnx", lambda n: (normal(n, 5, 6),))


@halves
@pytest.mark.filterwarnings("ignore")
def test_a_half_model_from_pytorch(half, tmp_path):
    torch.manual_seed(0)
    dtype, tn, path = getattr(torch, half.name), torch.nn, tmp_path / "f.onnx"
    model = tn.Sequential(tn.Linear(6, 16), tn.LayerNorm(16), tn.GELU(), tn.Linear(16, 8)).to(dtype)
    x = torch.randn(5, 6).to(dtype)
    torch.onnx.export(model, (x,), path, dynamo=False)
    got = load(path)(xt.asarray(x))
    want = model.float()(x.float()).detach().numpy()
    assert got.dtype is half and distance(got, want) < 2 * xt.finfo(half).eps


@on_cpu
@pytest.mark.parametrize(
    ("op", "count", "attributes", "want"),
    [
        ("ReduceL2", 1, {}, 1200),
        ("Mean", 200, {}, 600),
        ("LpNormalization", 1, {}, 600 / np.sqrt(2 * 600**2)),
        ("Gemm", 2, {"alpha": 2.0**-10}, 2 * 600**2 / 1024),
    ],
)
def test_the_steps_inside_an_operator_do_not_overflow(op, count, attributes, want, tmp_path):
    x, y = (helper.make_tensor_value_info(name, 10, [None, None]) for name in "xy")
    graph = helper.make_graph(
        [helper.make_node(op, ["x"] * count, ["y"], **attributes)], "f", [x], [y]
    )
    onnx.save(helper.make_model(graph), tmp_path / "f.onnx")
    got = load(tmp_path / "f.onnx")(xt.full((2, 2), 600, dtype=xt.float16))
    assert got.dtype is xt.float16 and got[0, 0].item() == np.float16(want)
