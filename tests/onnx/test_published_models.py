"""Models from the hub, as they are, against ONNX Runtime."""

import numpy as np
import onnx
import pytest
from hub_support import download
from onnx_support import agree, runtime

import xtensor as xt
from xtensor.onnx import load

pytestmark = pytest.mark.usefixtures("shared_kernels")  # of which there are far fewer to build
MINILM = "Xenova/all-MiniLM-L6-v2"
TOKENS = np.int64(
    [[101, 2023, 2003, 2019, 2742, 6251, 1012, 102], [101, 7592, 2088, 102, 0, 0, 0, 0]]
)
SENTENCES = TOKENS, np.int64(TOKENS > 0), np.zeros_like(TOKENS)


def test_minilm():
    path = download(MINILM, "onnx/model.onnx")
    agree(load(path)(*SENTENCES), runtime(path)(*SENTENCES))


def test_quantised_minilm():
    """A float's last bit can tip a rounding to 8 bits, and later layers then differ a little."""
    path = download(MINILM, "onnx/model_quantized.onnx")
    got, (want,) = xt.to_numpy(load(path)(*SENTENCES)), runtime(path)(*SENTENCES)
    cosines = (got * want).sum(-1) / np.linalg.norm(got, axis=-1) / np.linalg.norm(want, axis=-1)
    assert cosines.min() > 0.999


def test_quantised_minilm_from_rounding_to_rounding(tmp_path):
    """Where both round the same floats, every integer agrees."""
    model, path = onnx.load(download(MINILM, "onnx/model_quantized.onnx")), tmp_path / "open.onnx"
    graph = model.graph
    roundings = [node for node in graph.node if node.op_type == "DynamicQuantizeLinear"]
    sums = [node.output[0] for node in graph.node if node.op_type == "MatMulInteger"]

    def described(names, element):
        return [onnx.helper.make_tensor_value_info(x, element, [None] * 3) for x in names]

    graph.output.extend(described((x.input[0] for x in roundings), onnx.TensorProto.FLOAT))
    graph.output.extend(described(sums, onnx.TensorProto.INT32))
    onnx.save(model, path)
    want = runtime(path)(*SENTENCES)
    for number, node in enumerate(roundings):
        node.input[0] = f"given{number}"
    graph.input.extend(described((x.input[0] for x in roundings), onnx.TensorProto.FLOAT))
    onnx.save(model, path)
    agree(load(path)(*SENTENCES, *want[1 : 1 + len(roundings)]), want)


def test_piper_without_its_noise():
    path = download("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx")
    phonemes = np.int64([[1, 0, 20, 0, 59, 0, 24, 0, 120, 0, 27, 0, 100, 0, 2]])  # "hello"
    inputs = phonemes, np.int64([phonemes.size]), np.float32([0, 1, 0])
    want = runtime(path)(*inputs)
    assert abs(want[0]).max() > 0.1
    agree(load(path)(*inputs), want)
