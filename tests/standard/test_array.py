"""The array object: its attributes, conversions and methods."""

import copy
import operator
import pickle

import numpy as np
import pytest
from standard.samples import DTYPES, both, equal, same, sample
from support import arr, check

import xtensor as xt


def test_attributes(device):
    x = xt.zeros((2, 3, 4), dtype=xt.int16)
    assert (x.shape, x.ndim, x.size, x.nbytes, len(x)) == ((2, 3, 4), 3, 24, 48, 2)
    assert (x.T.shape, x.mT.shape, x.device, x.dtype) == ((4, 3, 2), (2, 4, 3), device, xt.int16)
    assert x.__array_namespace__(api_version="2023.12") is xt
    with pytest.raises(ValueError, match="api_version"):
        x.__array_namespace__(api_version="1999.12")


def test_python_scalars():
    assert int(arr(2**64 - 1, "uint64")) == 2**64 - 1
    assert int(arr(-2.9)) == -2
    assert (round(arr(2.5)), round(arr(0.126), 2)) == (2, 0.13)
    assert float(arr(True)) == 1.0
    assert complex(arr(1 - 2j, "complex64")) == 1 - 2j
    assert [bool(arr(value)) for value in (np.nan, -0.0, 1j)] == [True, False, True]
    assert operator.index(arr(3, "int8")) == 3
    assert f"{arr(0.126):.2f}" == "0.13"
    assert arr([[1, 2]]).T.tolist() == [[1], [2]]
    for convert, value in ((operator.index, 1.0), (operator.index, True), (float, 1j)):
        with pytest.raises(TypeError):
            convert(arr(value))


def test_iteration_gives_views():
    x = xt.zeros((3, 2))
    for number, row in enumerate(x):
        row += number
    same(x[:, 0], [0.0, 1.0, 2.0])
    assert 2 in x
    assert 5 not in x


def test_numpys_methods():
    x, a = both(sample((3, 4), high=3))
    for name in ("sum", "prod", "mean", "std", "var", "max", "min", "argmax", "any", "all"):
        check(getattr(x, name)(0), getattr(a, name)(0), rtol=1e-14)
        check(getattr(np, name)(x, axis=1), getattr(np, name)(a, axis=1), rtol=1e-14)
    same(x.reshape(2, -1), a.reshape(2, -1))
    same(x.T.ravel(), a.T.ravel())
    same(x[:1].squeeze(), a[0])
    same(x.view(xt.uint8), a.view("uint8"))
    equal(x.view(xt.complex128).conj(), a.view("complex128").conj())


def test_numpy_operands_defer_to_ours():
    x = arr([1.0, 2.0], "float32")
    same(np.float64(2) * x, np.float32([2, 4]))
    same(np.int64(1) < x, [False, True])
    assert operator.eq(x, None) is False


def test_other_ufuncs_are_ours_unless_they_write_to_numpys_arrays():
    x, total = arr([1.0, -4.0]), np.ones(2)
    total += x
    np.testing.assert_array_equal(total, [2.0, -3.0])
    assert type(total) is np.ndarray
    same(np.abs(x), [1.0, 4.0])
    assert np.add.reduce(np.abs(x), where=x < 0) == 4
    assert xt.grad(np.exp)(arr(0.0)) == 1


def test_in_place_matmul_and_narrowing():
    x, a = both(sample((3, 3), "float32"))
    view = x[0]
    x @= x
    x += xt.ones(3, dtype=xt.float64)
    equal(view, (a @ a)[0] + 1)


@pytest.mark.parametrize("dtype", DTYPES)
def test_pickle_and_copies(dtype, device, other_device):
    x, a = both(sample((2, 3), dtype), "transposed")
    with xt.default_device(other_device):
        copies = pickle.loads(pickle.dumps(x)), copy.copy(x), copy.deepcopy({"x": x})["x"]
    x[...] = 0
    for each in copies:
        equal(each, a)
        assert each.device is device
        assert each.dtype is x.dtype is pickle.loads(pickle.dumps(x.dtype))
        each[0] = 1
    assert {x.dtype: 1, device: 2}[copy.deepcopy(x.dtype)] == 1


def test_repr(device):
    assert repr(arr([1, 2], "int8")) == f"Array([1, 2], dtype=int8, device='{device}')"
    assert repr(xt.zeros((0, 2))) == f"Array([], shape=(0, 2), dtype=float64, device='{device}')"
    for shape in ((2000,), (7, 8, 50)):
        x, a = both(sample(shape))
        values = np.array2string(a, separator=", ", prefix="Array(")
        assert repr(x) == f"Array({values}, shape={shape}, dtype=float64, device='{device}')"
