"""Quantised, random, attention, sampling and signal operators, beyond ONNX's own small cases."""

import numpy as np
import onnx
import pytest
import torch
from onnx import helper
from onnx.reference import ReferenceEvaluator
from onnx_support import agree, normal, runtime

import xtensor as xt
from xtensor.onnx import load

pytestmark = pytest.mark.usefixtures("shared_kernels")  # of which there are far fewer to build
on_cpu = pytest.mark.devices("cpu")  # ONNX's own cases run these operators on the other devices
not_on_opencl = pytest.mark.devices("cpu", "cuda")  # where building the kernels takes seconds


@pytest.fixture
def node(tmp_path):
    """Gives the file of one node, and its arguments."""

    def node(op, *inputs, opset=21, **attributes):
        names = ["" if x is None else f"x{n}" for n, x in enumerate(inputs)]
        given = {name: np.asarray(x) for name, x in zip(names, inputs, strict=True) if name}
        described = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in given.items()
        ]
        nodes = [helper.make_node(op, names, ["y"], **attributes)]
        graph = helper.make_graph(nodes, "graph", described, [onnx.ValueInfoProto(name="y")])
        model = helper.make_model_gen_version(graph, opset_imports=[helper.make_opsetid("", opset)])
        model = onnx.shape_inference.infer_shapes(model, strict_mode=True)
        model.graph.output[0].type.tensor_type.shape.SetInParent()
        onnx.save(model, tmp_path / "f.onnx")
        return tmp_path / "f.onnx", list(given.values())

    return node


def result(path, args):
    return xt.to_numpy(load(path)(*args))


def as_the_runtime(path, args, tolerance=1e-5):
    agree(result(path, args), runtime(path)(*args), tolerance)


def as_the_evaluator(path, args):
    evaluator = ReferenceEvaluator(str(path))
    agree(
        result(path, args),
        evaluator.run(None, dict(zip(evaluator.input_names, args, strict=True))),
        1e-5,
    )


def bytes_(*shape, low=0, dtype=np.uint8):
    return np.random.default_rng(shape).integers(low, 256, shape).astype(dtype)


@not_on_opencl
def test_long_integer_products_are_exact(node):
    a, b = bytes_(2, 3, 1100, low=240), bytes_(1100, 4, low=240)
    rows, columns = np.uint8([0, 1, 2]), np.uint8([0, 1, 2, 255])
    want = (a.astype("i4") - rows[:, None]) @ (b.astype("i4") - columns)
    assert want.max() > 2**25
    path, args = node("MatMulInteger", a, b, np.tile(rows[:, None], (2, 1, 1)), columns)
    with xt.allow_tf32(), xt.autocast(xt.bfloat16):
        agree(result(path, args), want)
        agree(xt.compile(load(path))(*map(xt.asarray, args)), want)
    agree(result(*node("MatMulInteger", a[0], b, rows, columns)), want[0])


@not_on_opencl
@pytest.mark.parametrize(("channels", "side", "group"), [(70, 3, 2), (2, 20, 1)])
def test_long_integer_convolutions_are_exact(channels, side, group, node):
    x, w = bytes_(2, channels * group, 21, 22, low=240), bytes_(4, channels, side, side, low=240)
    zeros = np.uint8([0, 1, 2, 255])
    factors = x - 1.0, w - np.float64(zeros)[:, None, None, None]
    want = torch.conv2d(*map(torch.from_numpy, factors), None, 2, 1, 1, group).int().numpy()
    assert want.max() > 2**25
    options = {"group": group, "pads": [1] * 4, "strides": [2, 2]}
    path, args = node("ConvInteger", x, w, np.uint8(1), zeros, **options)
    with xt.allow_tf32():
        agree(result(path, args), want)
        agree(xt.compile(load(path))(*map(xt.asarray, args)), want)


@on_cpu
@pytest.mark.parametrize(("sizes", "group"), [((9, 8), 1), ((9, 8), 4), ((30,), 2)])
def test_requantised_results_are_the_runtimes(sizes, group, node):
    x = bytes_(2, 4, *sizes), np.float32(0.02), np.uint8(120)
    scales = abs(normal(8)) / 50
    w = bytes_(8, 4 // group, *[3] * len(sizes)), scales, np.full(8, 130, np.uint8)
    y, bias = (np.float32(0.07), np.uint8(100)), np.int32(normal(8) * 3000)
    as_the_runtime(*node("QLinearConv", *x, *w, *y, bias, group=group, auto_pad="SAME_UPPER"))
    as_the_runtime(*node("QLinearMatMul", *x, bytes_(sizes[-1], 8), scales, bytes_(8), *y))


@not_on_opencl
def test_quantising_rounds_to_even_and_saturates(node):
    x = np.float32([0.25, 0.75, -0.25, -0.75, 1e9, -np.inf])
    got = result(*node("QuantizeLinear", x, np.float32(0.5), np.int8(1)))
    assert got.tolist() == [1, 3, 1, -1, 127, -128]


@on_cpu
def test_scales_of_another_length_are_an_error(node):
    with pytest.raises(ValueError, match=r"DequantizeLinear node 'y'.*\(1,\), not \(3,\)"):
        result(*node("DequantizeLinear", bytes_(3, 1), normal(3)))


MANY = 40_000


@not_on_opencl
@pytest.mark.parametrize(
    ("op", "inputs", "attributes", "mean", "deviation"),
    [
        ("RandomNormal", [], {"shape": [MANY], "mean": 3.0, "scale": 2.0, "seed": 1.0}, 3, 2),
        ("RandomNormalLike", [np.zeros(MANY, "i4")], {"dtype": 1}, 0, 1),
        ("RandomUniform", [], {"shape": [MANY], "low": -1.0, "high": 5.0}, 2, 3**0.5),
        ("RandomUniformLike", [np.zeros(MANY, "f4")], {}, 0.5, 12**-0.5),
        ("Bernoulli", [np.full(MANY, 0.2, "f4")], {}, 0.2, 0.4),
        ("Multinomial", [np.log(np.float32([[8, 2]]))], {"sample_size": MANY}, 0.2, 0.4),
    ],
)
def test_random_operators_draw_anew_in_each_call(op, inputs, attributes, mean, deviation, node):
    path, args = node(op, *inputs, **attributes)
    model, args = load(path), list(map(xt.asarray, args))
    xt.random.seed(0)
    draws = [xt.to_numpy(f(*args)) for f in [model] * 2 + [xt.compile(model)] * 3]
    for x in draws:
        np.testing.assert_allclose([x.mean(), x.std()], [mean, deviation], atol=deviation / 40)
    assert len({x.tobytes() for x in draws}) == len(draws)
    xt.random.seed(0)
    agree(model(*args), draws[0], 0)


@not_on_opencl
def test_decoding_with_a_cache_gives_the_rows_of_the_whole(node):
    q, k, v = normal(2, 4, 6, 8), normal(2, 2, 6, 8), normal(2, 2, 6, 8, seed=1)
    options = {"opset": 24, "is_causal": 1}
    whole = torch.nn.functional.scaled_dot_product_attention(
        *map(torch.from_numpy, (q, k, v)), is_causal=True, enable_gqa=True
    ).numpy()
    new, past = [x[:, :, 4:] for x in (q, k, v)], [x[:, :, :4] for x in (k, v)]
    agree(result(*node("Attention", *new, None, *past, **options)), whole[:, :, 4:])
    queries, want = (np.stack([x[0, :, 1:3], x[1, :, 4:]]) for x in (q, whole))
    path, args = node("Attention", queries, k, v, None, None, None, np.int64([3, 6]), **options)
    agree(xt.compile(load(path))(*map(xt.asarray, args)), want)


@on_cpu
@pytest.mark.parametrize("place", [-1, 5])
def test_a_position_outside_a_cache_or_table_is_an_error(place, node):
    x, table = normal(1, 2, 1, 4), normal(5, 2)
    with pytest.raises(IndexError, match="TensorScatter node 'y'"):
        result(*node("TensorScatter", normal(1, 2, 5, 4), x, np.int64([place]), opset=24))
    with pytest.raises(IndexError, match="RotaryEmbedding node 'y'"):
        result(*node("RotaryEmbedding", x, table, table, np.int64([[place]]), opset=23))


@on_cpu
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("aligned", [False, True])
def test_grid_sample_and_its_gradients_are_pytorchs(mode, padding, aligned, node):
    args = normal(2, 3, 5, 4), normal(2, 9, 11, 2) * 2
    options = {"padding_mode": padding, "align_corners": aligned}
    model = load(node("GridSample", *args, mode=mode, **options)[0])
    leaves = [torch.from_numpy(x).requires_grad_() for x in args]
    name = mode if mode == "nearest" else f"bi{mode}"
    want = torch.nn.functional.grid_sample(*leaves, mode=name, **options)
    want.sin().sum().backward()
    agree(model(*args), want.detach().numpy())
    grads = xt.grad(lambda *xs: xt.sin(model(*xs)).sum(), (0, 1))(*map(xt.asarray, args))
    agree(grads, [x.grad.numpy() for x in leaves])


@on_cpu
@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("outside", [0, 1])
def test_resizing_with_antialiasing(mode, outside, node):
    x, sizes = normal(1, 2, 17, 9), np.int64([1, 2, 5, 13])
    options = {"mode": mode, "antialias": 1, "exclude_outside": outside}
    as_the_runtime(*node("Resize", x, None, None, sizes, **options))


@on_cpu
@pytest.mark.parametrize("centered", [0, 1])
def test_many_boxes_are_suppressed_as_by_the_runtime(centered, node):
    limits = np.int64([20]), np.float32([0.2]), np.float32([0.5])
    boxes, scores = abs(normal(2, 90, 4)), normal(2, 3, 90)
    as_the_runtime(*node("NonMaxSuppression", boxes, scores, *limits, center_point_box=centered))


@on_cpu
@pytest.mark.parametrize(
    ("parts", "inverse", "onesided"), [(1, 0, 1), (1, 1, 0), (2, 0, 0), (2, 1, 1)]
)
@pytest.mark.parametrize("length", [5, 12])
def test_transforms_of_another_length(parts, inverse, onesided, length, node):
    options = {"inverse": inverse, "onesided": onesided}
    as_the_evaluator(
        *node("DFT", normal(2, 7, 3, parts), np.int64(length), np.int64(-3), **options)
    )


@on_cpu
def test_the_spectrogram_of_a_batch(node):
    path, args = node("STFT", normal(3, 100, 1), np.int64(7), normal(16))
    as_the_runtime(path, args)
    want, model = result(path, args), onnx.load(path)
    model.graph.input[0].type.tensor_type.shape.dim.pop()  # as PyTorch's older exporter has it
    onnx.save(model, path)
    agree(result(path, [args[0][..., 0], *args[1:]]), want)
