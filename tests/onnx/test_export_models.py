"""Layers and whole models, the variable batch, and what export refuses."""

import functools
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from onnx_support import agree, normal, operators, round_trip, runtime

import xtensor as xt
from examples import char_transformer, lstm_rows, resnet18, train_images
from xtensor import nn
from xtensor.onnx import export, load
from xtensor.onnx._writing import export as writing

on_cpu = pytest.mark.devices("cpu")  # a trace is the same on every device


@pytest.fixture
def path(tmp_path):
    xt.random.seed(0)
    return tmp_path / "model.onnx"


def unsettled(model):
    """In eval mode, with statistics and scales that are not just zeros and ones."""
    for name, x in model.state().items():
        if x.ndim == 1 and x.dtype.kind == "f":
            noise = normal(len(x), seed=len(name)) * 0.1
            x[...] = x + xt.asarray(abs(noise) if "var" in name else noise, dtype=x.dtype)
    return model.eval()


def tokens(n):
    return [np.random.default_rng(n).integers(0, 53, (n, 16))]


@on_cpu
@pytest.mark.parametrize(
    ("make_model", "make_args", "transposes"),
    [
        (train_images.convnet, lambda n: [normal(n, 28, 28, 1)], 1),
        (lstm_rows.RowReader, lambda n: [normal(n, 28, 28, 1)], 2),  # a Loop has the steps first
        (lambda: char_transformer.Transformer(53), tokens, 8),
        (resnet18.ResNet18, lambda n: [normal(n, 64, 64, 3)], 1),
    ],
    ids=["convnet", "lstm", "transformer", "resnet18"],
)
def test_the_examples(make_model, make_args, transposes, path):
    round_trip(unsettled(make_model()), path, make_args, (1, 4))
    graph = onnx.load(path).graph
    weights = {x.name for x in graph.initializer}  # a runtime transposes a tied one as it loads
    moved = [x for x in graph.node if x.op_type == "Transpose" and x.input[0] not in weights]
    assert len(moved) <= transposes
    for end in (*graph.input, *graph.output):
        assert end.type.tensor_type.shape.dim[0].dim_param == "batch"


IMAGES, ROWS = (7, 8, 4), (9, 4)
LAYERS = [
    ("Conv", IMAGES, lambda: nn.Conv2d(4, 6, (3, 2), stride=2, padding="same", groups=2)),
    ("Conv", IMAGES, lambda: nn.Conv2d(7, 3, 2, dilation=(1, 2), data_format="NCHW")),
    ("Conv", ROWS, lambda: nn.Conv1d(4, 5, 3, padding=(2, 0))),
    (
        "ConvTranspose",
        IMAGES,
        lambda: nn.ConvTranspose2d(4, 6, 3, stride=2, padding="same", groups=2),
    ),
    ("ConvTranspose", IMAGES, lambda: nn.ConvTranspose2d(4, 2, 2, stride=3, output_padding=(2, 1))),
    (
        "ConvTranspose",
        ROWS,
        lambda: nn.ConvTranspose1d(4, 2, 3, dilation=2, padding=1, output_padding=1),
    ),
    ("MaxPool", IMAGES, lambda: nn.MaxPool2d(3, stride=2, padding="same")),
    ("MaxPool", IMAGES, lambda: nn.MaxPool2d(2, data_format="NCHW")),
    ("MaxPool", ROWS, lambda: nn.MaxPool1d(2)),
    ("AveragePool", IMAGES, lambda: nn.AvgPool2d(3, stride=1, padding=((1, 0), (2, 1)))),
    ("AveragePool", ROWS, lambda: nn.AvgPool1d(3, stride=2, padding=1, count_include_pad=False)),
    ("GlobalAveragePool", IMAGES, nn.GlobalAvgPool2d),
    ("GlobalMaxPool", IMAGES, nn.GlobalMaxPool2d),
    ("BatchNormalization", IMAGES, lambda: nn.BatchNorm(4)),
    ("BatchNormalization", (4,), lambda: nn.BatchNorm(4, affine=False)),
    ("BatchNormalization", IMAGES, lambda: nn.BatchNorm(7, axis=1)),
    ("ReduceSum", IMAGES, lambda: nn.BatchNorm(4, track_running_stats=False)),
    ("LayerNormalization", IMAGES, lambda: nn.LayerNorm((8, 4), eps=0.1)),
    ("LayerNormalization", ROWS, lambda: nn.LayerNorm(4, elementwise_affine=False)),
    ("RMSNormalization", ROWS, lambda: nn.RMSNorm(4)),
    ("InstanceNormalization", IMAGES, lambda: nn.GroupNorm(2, 4)),
    ("InstanceNormalization", (4,), lambda: nn.GroupNorm(1, 4, affine=False)),
    ("Relu", ROWS, nn.ReLU),
    ("Relu", ROWS, nn.ReLU6),
    ("LeakyRelu", ROWS, lambda: nn.LeakyReLU(0.3)),
    ("Elu", ROWS, lambda: nn.ELU(2)),
    ("Gelu", ROWS, nn.GELU),
    ("Gelu", ROWS, lambda: nn.GELU("tanh")),
    ("Sigmoid", ROWS, nn.Sigmoid),
    ("Sigmoid", ROWS, nn.SiLU),
    ("Tanh", ROWS, nn.Tanh),
    ("Softplus", ROWS, nn.Softplus),
    ("Softmax", ROWS, lambda: nn.Softmax(0)),
    ("LogSoftmax", ROWS, nn.LogSoftmax),
    ("MatMul", ROWS, lambda: nn.Dense(4, 3)),
    ("Reshape", IMAGES, nn.Flatten),
    ("Identity", ROWS, nn.Dropout),
    ("Loop", ROWS, lambda: nn.RNN(4, 3)),
    ("Loop", ROWS, lambda: nn.GRU(4, 3, num_layers=2, dropout=0.5)),
    ("Loop", ROWS, lambda: nn.LSTM(4, 3, bidirectional=True)),
    ("Softmax", ROWS, lambda: nn.MultiheadAttention(4, 2)),
]


@on_cpu
@pytest.mark.parametrize(("op", "shape", "make"), LAYERS, ids=[row[0] for row in LAYERS])
def test_layers(op, shape, make, path):
    model = unsettled(make())
    round_trip(model, path, lambda n: [normal(n, *shape) * 4], (4, 1, 5))
    assert op in operators(path)

    x = normal(3, *shape, dtype=float)
    export(model.astype(xt.float64), path, x[:2])
    onnx.checker.check_model(path, full_check=True)
    agree(load(path)(x), model(xt.asarray(x)), 1e-11)
    if not {"Conv", "ConvTranspose", "Erf"} & set(operators(path)):  # float32 only in the runtime
        agree(runtime(path)(x), model(xt.asarray(x)), 1e-11)


@on_cpu
@pytest.mark.parametrize("make", [lambda: nn.GroupNorm(2, 4), lambda: nn.LayerNorm((9, 4))])
def test_normalisations_of_values_with_a_large_mean(make, path):
    # The values themselves are only known to 6e-5; a one-pass variance would be off by 0.1.
    round_trip(unsettled(make()), path, lambda n: [normal(n, 9, 4) + 1000], tolerance=1e-3)


@on_cpu
def test_channels_stay_first_through_branches(path):
    a, b, norm = nn.Conv2d(3, 4, 1), nn.Conv2d(8, 2, 3), unsettled(nn.BatchNorm(4))

    def f(x):
        y = a(x)
        gated = y * nn.sigmoid(y.mean((1, 2), keepdims=True))
        joined = xt.concat([gated, norm(y)], axis=-1)[:, 1:, ::2]
        return nn.global_max_pool2d(b(nn.softmax(joined)))

    round_trip(f, path, lambda n: [normal(n, 7, 9, 3)])
    assert operators(path).count("Transpose") == 1


@on_cpu
def test_losses_masks_and_lengths(path):
    lstm, attention = nn.LSTM(4, 4, bidirectional=True), nn.MultiheadAttention(4, 2)

    def f(x, lengths):
        seen = attention(x, key_padding_mask=xt.arange(5) >= lengths[:, None])
        y, _ = lstm(seen, lengths=lengths)
        return y, nn.cross_entropy(y[:, 0], lengths), nn.mse_loss(seen, x), nn.one_hot(lengths, 6)

    round_trip(f, path, lambda n: [normal(n, 5, 4), np.arange(n) % 6], (5, 1, 8))


@on_cpu
@pytest.mark.parametrize("example", [1, 4, 53])
def test_a_batch_that_equals_another_size(example, path):
    model = nn.Dense(example, 59)

    def f(x):
        return model(x).T.reshape(-1), x.T.mean(axis=1), x.reshape(example, -1)

    round_trip(f, path, lambda n: [normal(n, example)], (example, 1, 2, 59, 53))


@on_cpu
def test_arguments_without_a_batch(path):
    def make(n):
        return [normal(n, 4), normal(4, 4), normal(n), normal(4), normal()]

    def f(x, w, scale, bias, shift):
        return x @ w * scale[:, None] + bias + shift

    round_trip(f, path, make, (4, 1, 7))
    round_trip(f, path, make, (4, 1, 7), batch_axes=(0, None, 0, None, None))
    round_trip(
        lambda w, x: w @ x, path, lambda n: [normal(3, 3), normal(3, n)], batch_axes=[None, 1]
    )
    with pytest.raises(ValueError, match="2 entries for 5"):
        export(f, path, *make(2), batch_axes=(0, None))
    with pytest.raises(ValueError, match="differ in size"):
        export(f, path, *make(2), batch_axes=(0, 0, 0, None, None))


@on_cpu
def test_batches_of_whole_groups_and_of_limited_size(path):
    table = xt.asarray(normal(20, 3))
    round_trip(lambda x: x.reshape(-1, 2, 3).sum(1), path, lambda n: [normal(n, 3)], (4, 2, 10))
    round_trip(lambda x: x + table[: len(x)], path, lambda n: [normal(n, 3)], (4, 1, 20))
    round_trip(lambda x: x[:3], path, lambda n: [normal(n, 3)], (4, 1, 20))
    round_trip(lambda x: x.var(axis=(0, 1)), path, lambda n: [normal(n, 17, 2)], (4, 1, 2000))


@on_cpu
@pytest.mark.parametrize(
    "f",
    [
        lambda x: sum(row for row in x),
        lambda x: x[:3].mean(0),
        lambda x: x.squeeze(),
        lambda x: x * 2 if len(x) > 1 else x * 3,
        lambda x: xt.sin(x) if len(x) == 6 else xt.cos(x),
        lambda x: x * (len(x) % 7),
        lambda x: xt.asarray(np.sin(np.arange(len(x)))),
    ],
)
def test_other_dependence_on_the_batch_is_refused(f, path):
    with pytest.raises(ValueError, match=r"depends on the batch size.*batch_axes=None"):
        export(f, path, xt.zeros((6, 2)))
    assert not path.exists()
    round_trip(f, path, lambda n: [normal(n, 2)], (6,), batch_axes=None)


@on_cpu
def test_trees_specs_and_frozen_arguments(path):
    class Result(NamedTuple):
        logits: xt.Array
        extras: list

    def f(model, batch, scale, unused):
        return Result(model(batch["x"]) * scale, [batch["y"][0] + 1, xt.ones(2)])

    model, spec = nn.Dense(3, 2), xt.ArraySpec((2, 3), xt.float32)
    export(xt.compile(f), path, model, {"x": spec, "y": [np.arange(2)]}, 0.5, spec)
    loaded, x = load(path), xt.asarray(normal(5, 3))
    assert loaded.input_names == ("batch.x", "batch.y.0", "unused")
    assert loaded.output_names == ("logits", "extras.0", "extras.1")
    agree(loaded(x, xt.arange(5), x), f(model, {"x": x, "y": [xt.arange(5)]}, 0.5, x))


def test_weights_come_from_any_device_and_stay_frozen(path):
    model, data, x = nn.Dense(3, 2), xt.asarray(normal(1000, 2)), normal(4, 3)
    export(lambda x: model(x) - data[7], path, xt.asarray(x))
    want = x @ xt.to_numpy(model.weight) + xt.to_numpy(model.bias) - xt.to_numpy(data)[7]
    model.bias[...] = 9
    agree(runtime(path)(x), want)
    assert path.stat().st_size < 2000  # one row of the data, and not all of it
    assert {"weight", "bias"} <= {x.name for x in onnx.load(path).graph.initializer}


@on_cpu
@pytest.mark.parametrize("make", [nn.Dropout, functools.partial(nn.BatchNorm, 3)])
def test_training_mode_is_refused_and_changes_nothing(make, path):
    model = nn.Sequential(nn.Dense(3, 3), make())
    before = {name: x.copy() for name, x in model.state().items()}
    for f in (model, lambda x: model(x)):
        with pytest.raises(ValueError, match=r"training mode.*model\.eval\(\)"):
            export(f, path, normal(4, 3))
    assert model.training and not path.exists()
    agree(model.state(), before, 0)


@on_cpu
def test_assignments_in_the_model_are_undone(path):
    class Remembering(nn.Module):
        def __init__(self):
            super().__init__()
            self.calls, self.seen, self.level = 0, [], xt.zeros((), dtype=xt.float32)

        def __call__(self, x, carry=False):
            self.calls += 1
            self.last = x
            self.seen.append(x)
            if carry:
                self.level = self.level + x.sum()
            return x + self.level

    model = Remembering()
    level = model.level
    export(lambda x: model(x), path, normal(2, 3))
    with pytest.raises(ValueError, match="changes level"):
        export(model, path, normal(2, 3), True)
    assert (model.calls, model.seen, hasattr(model, "last")) == (0, [], False)
    assert model.level is level


@on_cpu
def test_every_unsupported_op_is_listed_and_the_old_file_stays(path):
    def f(x):
        return xt.linalg.inv(x), xt.special.gammaln(x), abs(x * 1j)

    path.write_bytes(b"old")
    with pytest.raises(ValueError, match=r"(?s)inv at .*test_export_models.*gammaln.*complex"):
        export(f, path, normal(2, 3, 3))
    with pytest.raises(xt.TraceError, match="shape depends on traced values"):
        export(lambda x: x[x > 0], path, normal(2, 3))
    with pytest.raises(TypeError, match="must give arrays"):
        export(lambda x: (x, 3), path, normal(2, 3))
    with pytest.raises(FileNotFoundError, match="nowhere"):
        export(xt.exp, path.parent / "nowhere" / "f.onnx", normal(2))
    assert [(p.name, p.read_bytes()) for p in path.parent.iterdir()] == [("model.onnx", b"old")]


@on_cpu
def test_weights_beyond_the_size_limit_go_beside_the_file(path, monkeypatch):
    monkeypatch.setattr(writing, "_LARGEST_FILE", 10_000)
    round_trip(nn.Sequential(nn.Dense(64, 64), nn.Dense(64, 9)), path, lambda n: [normal(n, 64)])
    assert path.stat().st_size < 2000 < path.with_name("model.onnx.data").stat().st_size


@on_cpu
def test_damage_to_an_exported_file_is_noticed(path):
    export(nn.Dense(2, 1), path, normal(1, 2))
    whole = path.read_bytes()
    for place in range(len(whole)):
        path.unlink()
        path.write_bytes(
            whole[:place] + bytes([whole[place] ^ 1 << place % 8]) + whole[place + 1 :]
        )
        with pytest.raises(ValueError, match="damaged"):
            load(path)


@on_cpu
def test_an_exported_file_may_be_edited(path):
    export(nn.Dense(2, 1, bias=False), path, normal(1, 2))
    model = onnx.load(path)
    model.graph.initializer[0].raw_data = np.float32([3, 4]).tobytes()
    onnx.save(model, path)
    assert load(path)([[1, 1]]).item() == 7


@on_cpu
def test_the_data_file_has_to_be_the_exported_one(path, monkeypatch):
    monkeypatch.setattr(writing, "_LARGEST_FILE", 1000)
    export(nn.Dense(20, 20), path, normal(1, 20))
    data = path.with_name("model.onnx.data")
    data.write_bytes(data.read_bytes()[::-1])
    with pytest.raises(ValueError, match="checksum"):
        load(path)
    data.write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ValueError, match=r"model\.onnx\.data.*git-lfs pointer"):
        load(path)


@on_cpu
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("channels", [3, 16])
def test_pooled_maxima_keep_nan(channels, dtype, path):
    x = normal(3, 4, 4, channels, dtype=dtype)
    x[0, 0, 0], x[1, 1, 2], x[2, 0, :2, 0] = np.nan, np.nan, (np.inf, -np.inf)

    def f(x):
        return nn.max_pool2d(x, 2), nn.max_pool2d(x, 3, padding=1), nn.global_max_pool2d(x)

    round_trip(f, path, lambda n: [x], (3,), batch_axes=None)


@on_cpu
@pytest.mark.parametrize(
    ("turned", "dtype"),
    [
        (lambda w: w.mT, xt.float32),
        (lambda w: w.mT, xt.float16),
        (lambda w: w.reshape((16, 53)), xt.float32),
        (lambda w: xt.permute_dims(w.reshape((53, 2, 8)), (2, 1, 0)), xt.float32),
    ],
)
def test_a_tied_weight_is_stored_once(turned, dtype, path):
    table = xt.asarray(normal(53, 16), dtype=dtype)

    def embedded(ids):
        return xt.astype(table[ids], xt.float32)

    def scored(x):
        return xt.tensordot(x, xt.astype(turned(table), xt.float32).reshape((16, 53)), axes=1)

    for f in (
        lambda ids: scored(embedded(ids)),
        lambda ids: embedded(scored(xt.astype(ids, xt.float32)).argmax(-1)),
        lambda ids: xt.cond(ids.max() > 51, scored, lambda v: -scored(v), embedded(ids)),
    ):
        round_trip(f, path, tokens, sizes=(3, 1))
        sizes = [np.prod(x.dims) for x in onnx.load(path).graph.initializer]
        assert sizes.count(table.size) == 1


@on_cpu
@pytest.mark.parametrize("is_causal", [False, True])
def test_the_gradient_of_attention_at_any_batch_size(is_causal, path):
    def attended(x):
        heads = x[:, None]
        y = nn.scaled_dot_product_attention(heads, heads, heads, is_causal=is_causal)
        return xt.sin(y).sum()

    round_trip(xt.grad(attended), path, lambda n: [normal(n, 5, 4)])


def adapted():
    layer = nn.LoRA(nn.Dense(8, 6), 2)
    layer.b[...] = xt.asarray(normal(*layer.b.shape))
    return layer


@on_cpu
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    ("make", "call"),
    [
        (lambda: nn.RotaryEmbedding(8), lambda f, x: f(x, 3)),
        (lambda: nn.RotaryEmbedding(4, interleaved=True), lambda f, x: f(x)),
        (lambda: nn.TransformerEncoderLayer(8, 2, 16), lambda f, x: f(x, is_causal=True)),
        (lambda: nn.TransformerDecoderLayer(8, 2, 16), lambda f, x: f(x, -x, is_causal=True)),
        (adapted, lambda f, x: f(x)),
        (lambda: nn.Int8Dense(nn.Dense(8, 12)), lambda f, x: f(x)),
    ],
    ids=["rotary", "interleaved", "encoder", "decoder", "lora", "int8"],
)
def test_transformer_layers_at_any_batch_size_or_length(make, call, axis, path):
    layer = unsettled(make())

    def arguments(n):
        return [normal(2, n, 8) if axis else normal(n, 5, 8)]

    round_trip(lambda x: call(layer, x), path, arguments, sizes=(3, 1, 40), batch_axes=axis)
