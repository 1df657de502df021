"""Files from PyTorch and from ONNX's own examples, and files that cannot be used."""

import re
import warnings
from itertools import pairwise

import numpy as np
import onnx
import pytest
import torch
from onnx import TensorProto, helper
from onnx_support import agree, normal, runtime
from torch import nn as tn
from torch.nn import functional as tf

import xtensor as xt
from xtensor.onnx import load

on_cpu = pytest.mark.devices("cpu")


class Applying(tn.Module):
    def __init__(self, function, *layers):
        super().__init__()
        self.function, self.layers = function, tn.ModuleList(layers)

    def forward(self, x):
        return self.function(x, *self.layers)


def resnet18(width=8):
    def convolution(inputs, outputs, size, stride=1):
        conv = tn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        return tn.Sequential(conv, tn.BatchNorm2d(outputs))

    def block(inputs, outputs, stride):
        first, second = convolution(inputs, outputs, 3, stride), convolution(outputs, outputs, 3)
        shortcut = convolution(inputs, outputs, 1, stride) if stride > 1 else tn.Identity()
        return Applying(lambda x, a, b, c: (b(a(x).relu()) + c(x)).relu(), first, second, shortcut)

    sizes = [width * n for n in (1, 1, 1, 2, 2, 4, 4, 8, 8)]
    blocks = [block(a, b, b // a) for a, b in pairwise(sizes)]
    stem = (convolution(3, width, 7, 2), tn.ReLU(), tn.MaxPool2d(3, 2, 1))
    return tn.Sequential(
        *stem, *blocks, tn.AdaptiveAvgPool2d(1), tn.Flatten(), tn.Linear(8 * width, 9)
    )


def mlp():
    activations = [
        tn.ReLU6(),
        tn.GELU(),
        tn.GELU("tanh"),
        tn.SiLU(),
        tn.ELU(),
        tn.SELU(),
        tn.CELU(2),
    ]
    activations += [tn.LeakyReLU(), tn.PReLU(), tn.Mish(), tn.Hardswish(), tn.Softplus(), tn.Tanh()]
    activations += [
        tn.Hardsigmoid(),
        tn.Softsign(),
        tn.BatchNorm1d(6),
        tn.LayerNorm(6),
        tn.Dropout(),
    ]
    activations += [tn.LogSoftmax(1), tn.Softmax(0), tn.LogSigmoid(), tf.normalize]
    return Applying(
        lambda x, first, *_: tuple(f(first(x) * 3) for f in activations),
        tn.Linear(6, 6),
        *(f for f in activations if isinstance(f, tn.Module)),
    )


def image_layers():
    layers = [
        tn.Conv2d(4, 8, (3, 2), (2, 1), (1, 2), groups=2),
        tn.Conv2d(4, 2, 4, padding="same"),
        tn.Conv2d(4, 2, 3, padding=2, dilation=2, padding_mode="reflect"),
        tn.ConvTranspose2d(4, 6, 3, 2, 1, 1, groups=2),
        tn.MaxPool2d(3, 2, ceil_mode=True),
        tn.MaxPool2d(2, 1, 1, dilation=2),
        tn.AvgPool2d(3, 2, 1, count_include_pad=False),
        tn.AvgPool2d(3, 2, 1),
        tn.AdaptiveAvgPool2d(2),
        tn.GroupNorm(2, 4),
        tn.InstanceNorm2d(4, affine=True),
        tn.Upsample(scale_factor=2),
        tn.Upsample(size=(5, 13), mode="bilinear"),
        tn.Upsample(scale_factor=1.5, mode="bicubic", align_corners=True),
        tn.PixelShuffle(2),
        tn.Sequential(
            tn.Flatten(2), tn.Conv1d(4, 3, 3, 2), tn.MaxPool1d(2), tn.ConvTranspose1d(3, 2, 2)
        ),
    ]
    return Applying(lambda x, *layers: tuple(layer(x) for layer in layers), *layers)


def recurrent():
    options = {"batch_first": True, "bidirectional": True}
    layers = (tn.LSTM(8, 3, 2, **options), tn.GRU(8, 3, **options), tn.RNN(8, 3, batch_first=True))

    def run(x, lstm, gru, rnn):
        y, (h, c) = lstm(x)
        return y, h, c, *gru(x), rnn(x)[0][:, -1]

    return Applying(run, *layers)


def transformer():
    def run(x, embedding, layer, qkv):
        x = embedding(x.argmax(-1)) + x + torch.arange(x.shape[1])[:, None] / 9
        x = layer(x, src_mask=torch.full((5, 5), -torch.inf).triu(1))
        q, k, v = (t.view(x.shape[0], -1, 2, 4).transpose(1, 2) for t in qkv(x).split(8, dim=2))
        y = tf.scaled_dot_product_attention(q, k, v, is_causal=True)
        return y.transpose(1, 2).reshape(x.shape)

    layer = tn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
    return Applying(run, tn.Embedding(8, 8), layer, tn.Linear(8, 24))


def tensor_functions():
    def run(x):
        y = x.clone()
        y[:, 1] = 2 * x[:, 0]
        statistics = (x.std(1), x.logsumexp(2), x.cumsum(1), x.amax((1, 2)), x.norm(dim=-1))
        picks = (x.gather(2, x.argsort(2)), *x.topk(2), x[:, [0, -1]], x.masked_fill(x > 0, 1.0))
        moves = (x.flip(1), x.repeat(2, 1, 1), x.roll(1, 2), *x.chunk(3, 2), x[:, :1].squeeze(1))
        product = torch.einsum("bij,bkj->bik", x, x) / x.shape[0]
        return y, product, x % 0.7, x.clamp(-0.5, 1) ** 2, *statistics, *picks, *moves

    return Applying(run)


def losses():
    def run(x):
        labels, weight = x.argmax(1).flip(1), torch.arange(1.0, 6)
        return tuple(
            loss(x, labels, reduction=reduction, **options)
            for loss in (tf.cross_entropy, tf.nll_loss)
            for reduction in ("none", "sum", "mean")
            for options in ({}, {"weight": weight, "ignore_index": 2})
        )

    return Applying(run)


def mobile_block():
    expand = (tn.Conv2d(4, 12, 1), tn.ReLU6(), tn.Conv2d(12, 12, 5, 1, 2, groups=12), tn.SiLU())
    gate = (tn.AdaptiveAvgPool2d(1), tn.Conv2d(12, 12, 1), tn.Hardsigmoid())
    return Applying(
        lambda x, expand, gate, project: x + project(expand(x) * gate(expand(x))),
        tn.Sequential(*expand),
        tn.Sequential(*gate),
        tn.Sequential(tn.Conv2d(12, 4, 1), tn.BatchNorm2d(4)),
    )


MODELS = {
    losses: (5, 8),
    mobile_block: (4, 8, 10),
    mlp: (6,),
    image_layers: (4, 8, 10),
    resnet18: (3, 40, 40),
    recurrent: (5, 8),
    transformer: (5, 8),
    tensor_functions: (5, 8),
}


def from_torch(make, path, **options):
    torch.manual_seed(0)
    model, example = make(), torch.from_numpy(normal(3, *MODELS[make]))
    model(example)  # moves the running statistics
    if options.setdefault("dynamo", False):
        options |= {"dynamic_shapes": ({0: torch.export.Dim.DYNAMIC},), "verbose": False}
    else:
        options |= {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model.eval(), (example,), path, **options)
    return model


def torch_results(model, x):
    results = model(torch.from_numpy(x))
    return [y.detach().numpy() for y in (results if isinstance(results, tuple) else [results])]


@on_cpu
@pytest.mark.parametrize(
    ("make", "options"),
    [(make, {"opset_version": opset}) for make in MODELS for opset in (14, 17, 20)]
    + [(make, {"opset_version": 9}) for make in (resnet18, recurrent)]
    + [(make, {"opset_version": opset}) for make, opset in ((mlp, 12), (image_layers, 11))]
    + [(make, {"dynamo": True}) for make in (resnet18, transformer)],
)
def test_pytorch_models(make, options, tmp_path):
    model = from_torch(make, tmp_path / "model.onnx", **options)
    loaded = load(tmp_path / "model.onnx")
    for batch in (1, 4):
        x = normal(batch, *MODELS[make])
        agree(loaded(xt.asarray(x)), torch_results(model, x))


@pytest.mark.parametrize("make", [resnet18, transformer])
def test_compiled_and_differentiated_on_the_arguments_device(make, tmp_path, device):
    model = from_torch(make, tmp_path / "model.onnx")
    loaded, data = load(tmp_path / "model.onnx"), normal(2, *MODELS[make])
    leaf = torch.from_numpy(data).requires_grad_()
    model(leaf).sin().sum().backward()
    x, gradient = xt.asarray(data), xt.grad(lambda x: xt.sin(loaded(x)).sum())
    with xt.default_device("cpu"):
        compiled = xt.compile(loaded)
        for y in (compiled(x), compiled(x), loaded(x)):  # the weights first move inside a trace
            assert y.device == device
            agree(y, torch_results(model, data))
        agree(gradient(x), leaf.grad.numpy())


def saved(path, nodes, initializers=(), opset=18, shape=("n", 2), element=TensorProto.FLOAT):
    x, y = (helper.make_tensor_value_info(name, element, shape) for name in "xy")
    graph = helper.make_graph(nodes, "graph", [x], [y], initializers)
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("vendor", 1)]
    path.write_bytes(
        helper.make_model(graph, opset_imports=imports, ir_version=9).SerializeToString()
    )
    return path


def shifting(path):
    weight = onnx.numpy_helper.from_array(np.float32([1, 2]), "w")
    return saved(path, [helper.make_node("Add", ["x", "w"], ["y"])], [weight])


@on_cpu
def test_the_old_softmax_flattens(tmp_path):
    nodes, x = [helper.make_node("Softmax", ["x"], ["y"])], normal(2, 3, 4)
    path = saved(tmp_path / "f.onnx", nodes, opset=11, shape=x.shape)
    agree(load(path)(x), runtime(path)(x))


@on_cpu
@pytest.mark.parametrize(
    ("before", "after", "want"), [(-1, 1, [2, 0]), (-3, 2, [0]), (3, -3, [0, 0]), (1, -1, [0, 1])]
)
def test_negative_pads_cut(before, after, want, tmp_path):
    pads = onnx.numpy_helper.from_array(np.int64([before, after]), "pads")
    nodes = [helper.make_node("Pad", ["x", "pads"], ["y"])]
    assert load(saved(tmp_path / "f.onnx", nodes, [pads], shape=[None]))([1, 2]).tolist() == want


@on_cpu
def test_everything_unsupported_is_listed(tmp_path):
    nodes = [
        helper.make_node("Det", ["x"], ["a"]),
        helper.make_node("Magic", ["a"], ["b"], "trick", domain="vendor"),
        helper.make_node("Relu", ["b"], ["c"], slope=2),
        helper.make_node("Resize", ["c", "", "b"], ["d"], mode="area"),
        helper.make_node("MaxPool", ["d"], ["e", "y"], kernel_shape=[2]),
    ]
    with pytest.raises(ValueError, match=r"odd\.onnx uses") as caught:
        load(saved(tmp_path / "odd.onnx", nodes, element=TensorProto.FLOAT8E5M2))
    assert str(caught.value).split("\n  ")[1:] == [
        "Det, at node 'a'",
        "vendor.Magic, at node 'trick'",
        "Relu with slope=2, at node 'c'",
        "Resize with mode='area', at node 'd'",
        "MaxPool with 2 outputs, at node 'e'",
        "tensors of float8e5m2, at 'x' and 1 more",
    ]


@on_cpu
def test_damaged_files_are_named(tmp_path):
    path = tmp_path / "broken.onnx"
    whole = shifting(path).read_bytes()
    dangling = saved(path, [helper.make_node("Add", ["x", "nothing"], ["y"])]).read_bytes()
    for content in (b"<html>", dangling, *(whole[:n] for n in range(len(whole) - 12))):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=re.escape(f"{path} is damaged")):
            load(path)
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx"):
        load(tmp_path / "absent.onnx")


@on_cpu
def test_external_data_stays_in_the_folder(tmp_path):
    (folder := tmp_path / "model").mkdir()
    model, path = onnx.load(shifting(folder / "f.onnx")), folder / "f.onnx"
    for place in (folder, tmp_path):
        (place / "w.bin").write_bytes(np.float32([0, 5, 6]).tobytes())
    (folder / "link.bin").symlink_to(tmp_path / "w.bin")

    def pointing(location, offset=4):
        (weight,) = model.graph.initializer
        weight.raw_data = b""
        onnx.external_data_helper.set_external_data(weight, location, offset, 8)
        weight.ClearField("raw_data")
        path.write_bytes(model.SerializeToString())
        return path

    agree(load(pointing("w.bin"))([[1, 1]]), np.float32([[6, 7]]))
    for location in ("../w.bin", str(tmp_path / "w.bin"), "link.bin"):
        with pytest.raises(ValueError, match=r"f\.onnx.*outside its folder"):
            load(pointing(location))
    with pytest.raises(ValueError, match=r"f\.onnx.*'gone\.bin' is missing"):
        load(pointing("gone.bin"))
    with pytest.raises(ValueError, match="too short"):
        load(pointing("w.bin", 8))


@pytest.mark.parametrize("transform", [lambda f: f, xt.compile])
@pytest.mark.parametrize("op", ["Gather", "GatherElements", "GatherND"])
def test_a_bad_index_names_its_node(op, transform, tmp_path):
    table = onnx.numpy_helper.from_array(np.int64([[1, 2], [3, 4]]), "table")
    nodes = [
        helper.make_node(op, ["table", "x"], ["a"], "lookup"),
        helper.make_node("Neg", ["a"], ["y"]),
    ]
    f = transform(load(saved(tmp_path / "f.onnx", nodes, [table], element=TensorProto.INT64)))
    assert f(xt.asarray([[-1, -1]])).min() == -4
    with pytest.raises(IndexError, match=f"^{op} node 'lookup': index 7 is out of bounds"):
        f(xt.asarray([[0, 7]])).tolist()


@on_cpu
def test_other_errors_name_their_node(tmp_path):
    def model(*nodes, **options):
        return load(saved(tmp_path / "f.onnx", nodes, **options))

    def branch(op):
        result = helper.make_tensor_value_info("z", TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(op, ["x", "x"], ["z"])], op, [], [result])

    x = xt.asarray(normal(3, 2))
    with pytest.raises(xt.TraceError, match=r"^NonZero node 'y': a shape depends"):
        xt.compile(model(helper.make_node("NonZero", ["x"], ["y"])))(x)
    with pytest.raises(ZeroDivisionError, match=r"^SpaceToDepth node 'y'"):
        node = helper.make_node("SpaceToDepth", ["x"], ["y"], blocksize=0)
        model(node, shape=(1, 1, 3, 2))(x[None, None])
    sides = {"then_branch": branch("MatMul"), "else_branch": branch("Add")}
    with pytest.raises(ValueError, match=r"^If node 'y'"):
        model(helper.make_node("If", ["x"], ["y"], **sides))(x)
    yes = onnx.numpy_helper.from_array(np.array(True), "yes")
    with pytest.raises(ValueError, match=r"^MatMul node 'z'"):
        model(helper.make_node("If", ["yes"], ["y"], **sides), initializers=[yes])(x)
    with pytest.raises(ValueError, match=r"f\.onnx.*Transpose node 'y'"):
        model(helper.make_node("Transpose", ["yes"], ["y"], perm=[1, 0]), initializers=[yes])


def test_arguments_are_checked(tmp_path):
    loaded, x = load(shifting(tmp_path / "f.onnx")), xt.asarray(normal(3, 2))
    agree(loaded(x=x), xt.to_numpy(x) + np.float32([1, 2]))
    with pytest.raises(TypeError, match=r"takes the inputs \('x',\)"):
        loaded(x, x)
    with pytest.raises(TypeError, match="must be float32, not int64"):
        loaded(np.ones((3, 2), int))
    with pytest.raises(ValueError, match=r"must have shape \(n, 2\), not \(3, 1\)"):
        loaded(x[:, :1])


def test_writing_to_a_result_leaves_the_model_alone(tmp_path):
    weight = onnx.numpy_helper.from_array(np.float32([[1, 2]]), "w")
    loaded = load(
        saved(tmp_path / "f.onnx", [helper.make_node("Identity", ["w"], ["y"])], [weight])
    )
    loaded([[0, 0]])[...] = 9
    agree(loaded([[0, 0]]), np.float32([[1, 2]]))
