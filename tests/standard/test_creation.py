"""Functions that create arrays, convert dtypes, and describe them."""

import array
import inspect
import itertools

import array_api_strict
import numpy as np
import pytest
from standard.samples import DTYPES, INTEGERS, REAL, edge_values, equal, same, sample
from support import arr, check

import xtensor as xt


@pytest.mark.parametrize("name", DTYPES)
def test_filled_arrays(name):
    dtype, x = getattr(xt, name), xt.zeros((2, 3), dtype=getattr(xt, name))
    same(x, np.zeros((2, 3), name))
    same(xt.ones(3, dtype=dtype), np.ones(3, name))
    same(xt.ones_like(x.T), np.ones((3, 2), name))
    same(xt.zeros_like(arr([1.5]), dtype=dtype), np.zeros(1, name))
    for value in edge_values(name) if name in REAL else [np.dtype(name).type(-1.5 + 2j)]:
        same(xt.full_like(x, value.item()), np.full((2, 3), value))
    for empty in (xt.empty((2, 3), dtype=dtype), xt.empty_like(x)):
        assert (empty.shape, empty.dtype) == ((2, 3), dtype)


def test_full_takes_the_dtype_of_its_value(device):
    for value in (True, 2, 2.5, 2j, np.float32(2), np.array(2, "int8"), np.array([1.0, 2.0])):
        x = xt.full((3, 2), value)
        same(x, np.full((3, 2), value))
        assert x.device == device
    same(xt.full(2, arr(3, "int8")), np.int8([3, 3]))


@pytest.mark.parametrize(
    "args",
    [
        (5,),
        (0,),
        (-3,),
        (2, 11, 3),
        (10, -3, -4),
        (3, 1),
        (0.5, 4),
        (0, 1, 0.125),
        (2**62, 2**62 + 3),
    ],
    ids=str,
)
def test_arange(args):
    same(xt.arange(*args), np.arange(*args))


def test_arange_dtypes():
    same(xt.arange(2**64 - 3, 2**64, dtype=xt.uint64), np.array([3, 2, 1], "uint64") * (2**64 - 1))
    same(xt.arange(-(2**63), 2**63, 2**63), [-(2**63), 0])
    same(xt.arange(255, -1, -85, dtype=xt.uint8), np.uint8([255, 170, 85, 0]))
    want = (np.arange(100_000) * 0.1).astype("float32")
    same(xt.arange(0, 10_000, 0.1, dtype=xt.float32), want)


@pytest.mark.parametrize("endpoint", [True, False])
@pytest.mark.parametrize(
    "args", [(0, 1, 0), (2, 3, 1), (1, -7.3, 50), (1j, 2, 4), (5, 5, 3)], ids=str
)
def test_linspace(args, endpoint):
    got, want = xt.linspace(*args, endpoint=endpoint), np.linspace(*args, endpoint=endpoint)
    check(got, want, rtol=4e-16, dtype=want.dtype)
    equal(got[:1], want[:1])


def test_linspace_ends():
    same(xt.linspace(0.1, 0.7, 7)[-1], 0.7)
    check(xt.linspace(-1e308, 1e308, 5), [-1e308, -5e307, 0, 5e307, 1e308], rtol=1e-15)
    same(xt.linspace(-1, 1, 4, dtype=xt.int32), np.linspace(-1, 1, 4, dtype="int32"))


def test_eye_and_triangles():
    for rows, columns, k in itertools.product((0, 1, 4), (0, 3, 5), (-9, -1, 0, 2, 9)):
        same(xt.eye(rows, columns, k=k), np.eye(rows, columns, k))
    a = np.full((3, 4), np.nan)
    for k in (-(10**30), -1, 0, 10**30):
        same(xt.tril(arr(a), k=k), np.tril(a, max(min(k, 9), -9)))
        same(xt.triu(arr(a), k=k), np.triu(a, max(min(k, 9), -9)))


@pytest.mark.parametrize("indexing", ["xy", "ij"])
@pytest.mark.parametrize("count", [0, 1, 2, 3])
def test_meshgrid(count, indexing):
    vectors = [sample(n + 2, seed=n) for n in range(count)]
    grids = xt.meshgrid(*(arr(v[::-1])[::-1] for v in vectors), indexing=indexing)
    assert isinstance(grids, tuple)
    for got, want in zip(grids, np.meshgrid(*vectors, indexing=indexing), strict=True):
        same(got, want)


def test_asarray_of_host_data():
    for data in (
        True,
        3,
        2.5,
        1j,
        [],
        [[1, True]],
        [(1, 2.5)],
        range(3),
        np.float32(2),
        [np.ones(2)],
    ):
        same(xt.asarray(data), np.asarray(data))
    same(xt.asarray(array.array("h", [1, 2])), np.int16([1, 2]))
    same(xt.asarray(b"ab"), np.uint8([97, 98]))
    same(xt.asarray(np.array([1, 2], ">i4")), np.int32([1, 2]))
    same(xt.asarray(np.float16([1.5]), dtype=xt.float32), np.float32([1.5]))
    same(xt.asarray([1, 0], dtype=bool), [True, False])
    same(xt.asarray(np.array([(1, 2.5)] * 2, "i1,f8")["f1"]), [2.5, 2.5])


def test_asarray_keeps_large_integers_exact():
    same(xt.asarray([2**63 + 1, 1]), np.array([2**63 + 1, 1], "uint64"))
    same(xt.asarray([2**70, 0.5]), [2.0**70, 0.5])
    for data in (2**64, [2**63, -1], [2**63, np.int8(-1)], [[-(2**63) - 1]]):
        with pytest.raises(OverflowError, match="floating dtype"):
            xt.asarray(data)


def test_asarray_of_arrays():
    x = arr([1.0, 2.0])
    same(xt.asarray([[x[1], 5], x]), [[2.0, 5.0], [1.0, 2.0]])
    assert xt.asarray(x) is xt.asarray(x, copy=False) is xt.astype(x, x.dtype, copy=False) is x
    copies = xt.asarray(x, copy=True), xt.astype(x, x.dtype), +x, x.copy(), x.flatten()
    x += 1
    for copy in copies:
        same(copy, [1.0, 2.0])


@pytest.mark.filterwarnings("ignore::RuntimeWarning:(?!xtensor)")
@pytest.mark.parametrize("old", ["bool", "int8", "int64", "uint64", "float32", "float64"])
def test_astype(old):
    for new in DTYPES:
        a = edge_values(old)
        if a.dtype.kind == "f" and new in INTEGERS:  # only values in range are defined
            info = np.iinfo(new)
            a = np.append(a, a.dtype.type(info.max * 0.75))
            a = a[(np.trunc(a) >= info.min) & (a < info.max)]
        equal(xt.astype(arr(a), getattr(xt, new)), a.astype(new))


def test_astype_of_complex():
    z = np.array([0, 1j, 0.1, complex(np.nan, 0)])
    same(xt.astype(arr(z), xt.bool), z.astype(bool))
    same(xt.astype(arr(z), xt.complex64), z.astype("complex64"))


@pytest.mark.devices("cpu")
def test_dtype_functions():
    for names in itertools.product(DTYPES, repeat=3):
        assert str(xt.result_type(*(getattr(xt, n) for n in names))) == np.result_type(*names).name
    kinds = ["bool", "signed integer", "unsigned integer", "integral", "real floating"]
    for name in DTYPES:
        dtype = getattr(xt, name)
        assert np.dtype(dtype) == name
        for scalar in (True, 1, 1.0, 1j):
            assert str(xt.result_type(scalar, dtype)) == np.result_type(name, scalar).name
        for other in DTYPES:
            assert xt.can_cast(dtype, getattr(xt, other)) == np.can_cast(name, other)
        for kind in (*kinds, "complex floating", "numeric", ("bool", "integral")):
            assert xt.isdtype(dtype, kind) == np.isdtype(np.dtype(name), kind)
    assert xt.finfo(xt.complex64) == xt.finfo(arr(1, "float32"))
    assert (xt.finfo(xt.float32).eps, xt.finfo(xt.float64).bits) == (2.0**-23, 64)
    assert (xt.iinfo(xt.int8).min, xt.iinfo(xt.uint64).max) == (-128, 2**64 - 1)


def test_inspection(device):
    info = xt.__array_namespace_info__()
    assert info.default_device() == device
    assert device in info.devices()
    assert list(info.dtypes()) == DTYPES
    assert list(info.dtypes(kind=("bool", "real floating"))) == ["bool", "float32", "float64"]
    assert info.default_dtypes()["real floating"] == xt.float64
    assert info.capabilities()["boolean indexing"]


@pytest.mark.devices("cpu")
def test_every_function_has_the_standards_parameters_and_a_docstring():
    def parameters(function):
        return [(p.name, p.kind) for p in inspect.signature(function).parameters.values()]

    names = [name for name in array_api_strict.__all__ if "strict" not in name.lower()]
    functions = [name for name in names if inspect.isfunction(getattr(array_api_strict, name))]
    assert len(functions) >= 135
    for name in functions:
        ours, theirs = parameters(getattr(xt, name)), parameters(getattr(array_api_strict, name))
        assert len(ours) == len(theirs), name
        for (our_name, our_kind), (their_name, kind) in zip(ours, theirs, strict=True):
            if kind in (kind.POSITIONAL_OR_KEYWORD, kind.KEYWORD_ONLY):
                assert our_name == their_name, name
                assert our_kind in (kind, kind.POSITIONAL_OR_KEYWORD), name
        assert getattr(xt, name).__doc__, name
