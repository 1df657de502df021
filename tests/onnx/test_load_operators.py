"""Single operators, on operands that ONNX's own tests leave out."""

from fractions import Fraction

import numpy as np
import onnx
import pytest
from onnx import helper
from onnx_support import agree, normal

import xtensor as xt
from xtensor.onnx import load

LARGE = 2**62 + 1  # no float holds it


@pytest.fixture
def run(tmp_path):
    def run(op, *inputs, opset=21, **attributes):
        names = ["" if x is None else f"x{n}" for n, x in enumerate(inputs)]
        given = {name: x for name, x in zip(names, inputs, strict=True) if name}

        def described(name, x):
            kind = helper.np_dtype_to_tensor_dtype(x.dtype)
            return helper.make_tensor_value_info(name, kind, [None] * x.ndim)

        nodes, ins = [helper.make_node(op, names, ["y"], **attributes)], given.items()
        graph = helper.make_graph(
            nodes, "graph", [described(*pair) for pair in ins], [described("y", inputs[0])]
        )
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)])
        onnx.save(model, tmp_path / "f.onnx")
        y = xt.to_numpy(load(tmp_path / "f.onnx")(*given.values()))
        assert y.dtype == inputs[0].dtype
        return y

    return run


def needs_doubles():
    if "float64" not in xt.__array_namespace_info__().dtypes():
        pytest.skip("the device has no doubles")


def test_an_opset_from_the_future_is_refused(run):
    with pytest.raises(ValueError, match="opset 99: the newest that can be read is"):
        run("Relu", normal(2), opset=99)


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resized_integers_are_rounded_once_and_stay_in_range(dtype, mode, run):
    info = np.iinfo(dtype)
    x = np.array([[info.min, info.max, info.min], [info.max, 3, info.max]], dtype)
    exact = run("Resize", x.astype("f4"), None, np.float32([2, 3]), mode=mode)
    got = run("Resize", x, None, np.float32([2, 3]), mode=mode)
    np.testing.assert_array_equal(got, np.rint(exact).clip(info.min, info.max))


def test_interpolating_int64_is_refused(run):
    x = np.int64([LARGE, 1])
    assert run("Resize", x, None, np.float32([2])).tolist() == [LARGE, LARGE, 1, 1]
    with pytest.raises(TypeError, match="int64 is not supported"):
        run("Resize", x, None, np.float32([2]), mode="linear")


@pytest.mark.parametrize("length", [1, 2])
@pytest.mark.parametrize("seen", [True, np.float32(0), np.int32(0)])
def test_a_short_attention_mask_hides_the_other_keys(length, seen, run):
    query, keys = normal(1, 2, 4, 2), normal(1, 1, 3, 2)
    first = keys[:, :, :length]
    got = run("Attention", query, keys, keys, np.full((4, length), seen), opset=24)
    agree(got, run("Attention", query, first, first, opset=24))


def test_an_attention_mask_broadcasts_before_opset_24(run):
    inputs = normal(1, 1, 4, 2), normal(1, 1, 3, 2), normal(1, 1, 3, 5)
    got = run("Attention", *inputs, np.ones((4, 1), bool), opset=23)
    agree(got, run("Attention", *inputs, opset=23))


@pytest.mark.parametrize(
    "rows",
    [
        np.int64([[LARGE, LARGE, LARGE + 3], [-LARGE, -LARGE, 1], [-3, 3, 0], [-1, 0, 0]]),
        np.uint64([[2**64 - 1, 2**64 - 2]]),
        np.int32([[2**31 - 1, 2**31 - 4], [-7, 0]]),
    ],
)
def test_the_mean_of_integers_is_exact(rows, run):
    want = [int(Fraction(sum(row), len(row))) for row in rows.tolist()]
    assert run("ReduceMean", rows, np.int64([-1]), keepdims=0).tolist() == want


@pytest.mark.parametrize("kind", ["int8", "int64", "uint64", "float32"])
def test_whole_powers_of_integers_are_exact(kind, run):
    if kind == "float32":
        needs_doubles()
    bases, exponents = np.int64([3, -7, LARGE, 0]), np.array([39, 21, 1, 0], kind)
    assert run("Pow", bases, exponents).tolist() == [3**39, (-7) ** 21, LARGE, 1]


def test_other_powers(run):
    bases, exponents = np.int32([1, -1, -1, 2]), np.int32([-3, -3, -2, -1])
    assert run("Pow", bases, exponents).tolist() == [1, -1, 1, 0]
    assert run("Pow", np.float32([-1, -1, -2]), np.int64([LARGE, 2**62, -1])).tolist() == [
        -1,
        1,
        -0.5,
    ]
    needs_doubles()
    assert run("Pow", np.int32([10, 2]), np.float32([0.5, -1])).tolist() == [3, 0]
    agree(run("Pow", np.float32([1e-3]), np.float64([-12.1])), np.float32([1.9952612e36]), 2e-7)


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_gemm_of_integers_is_exact(dtype, run):
    a, one = np.array([[2**60 + 1]], dtype), np.ones((1, 1), dtype)
    assert run("Gemm", a, one, one, alpha=3.0, beta=-2.0).item() == 3 * 2**60 + 1


def test_integers_stay_whole_elsewhere(run):
    x = np.int64([LARGE, -LARGE])
    assert run("Relu", x).tolist() == run("Clip", x, np.array(0)).tolist() == [LARGE, 0]
    assert run("PRelu", x, np.int64([-1])).tolist() == [LARGE, LARGE]
    assert run("Div", x, np.int64([3])).tolist() == [LARGE // 3, -(LARGE // 3)]
    assert run("MatMul", x, np.int64([1, 0])).item() == LARGE
    assert run("Einsum", x, np.int64([1, 0]), equation="i,i").item() == LARGE
    assert run("Pad", x, np.int64([1, -1]), np.array(LARGE + 1)).tolist() == [LARGE + 1, LARGE]
    assert run("Range", *map(np.array, (LARGE, LARGE + 3, 2))).tolist() == [LARGE, LARGE + 2]
    assert run("ScatterND", x, np.int64([[0]]), np.int64([2]), reduction="add")[0] == LARGE + 2
    needs_doubles()
    assert run("ReduceL2", np.int32([3 * 10**8, 4 * 10**8])).item() == 5 * 10**8
    assert run("Erf", np.int32([0, -9]), opset=9).tolist() == [0, -1]


def test_gemm_does_not_transpose_a_vector(run):
    a, b = normal(3), normal(3, 2)
    agree(run("Gemm", a, b, transA=1, opset=29), a @ b)


def test_log_softmax_keeps_small_values(run):
    y = run("LogSoftmax", np.float32([0, -18, -18]))
    np.testing.assert_allclose(y[0], -2 * np.exp(-18), rtol=1e-3)
