"""Results stay on their operands' device, nothing goes through the host, and doubles may lack."""

import inspect

import array_api_strict
import numpy as np
import pytest
from standard.samples import same
from support import arr

import xtensor as xt


def assign(x, key, value):
    x = x.copy()
    x[key] = value
    return x


# Each call gets a float32 matrix `x` of shape (4, 4) and an int64 one `i` of indices into it.
CALLS = {
    "arange": lambda x, i: xt.arange(0.5, 9, device=x.device),
    "asarray": lambda x, i: xt.asarray([x[0], x[1]]),
    "astype": lambda x, i: xt.astype(x, xt.int8),
    "broadcast_to": lambda x, i: xt.broadcast_to(x, (2, 4, 4)),
    "clip": lambda x, i: xt.clip(x, 1, x[0]),
    "concat": lambda x, i: xt.concat([x, i]),
    "cumulative_prod": lambda x, i: xt.cumulative_prod(x, axis=0, include_initial=True),
    "cumulative_sum": lambda x, i: xt.cumulative_sum(x, axis=1, include_initial=True),
    "diff": lambda x, i: xt.diff(x, prepend=0),
    "empty": lambda x, i: xt.empty(0, device=x.device),
    "empty_like": lambda x, i: xt.empty_like(x[:0]),
    "eye": lambda x, i: xt.eye(3, device=x.device),
    "full": lambda x, i: xt.full(3, x[0, 0]),
    "full_like": lambda x, i: xt.full_like(x, 2),
    "getitem": lambda x, i: (x[i, i.T], x[1:, i[0, 0]]),
    "isin": lambda x, i: (xt.isin(i, i[0]), xt.isin(1, i)),
    "linspace": lambda x, i: xt.linspace(x[0, 0], 1, 5),
    "matmul": lambda x, i: x @ x,
    "moveaxis": lambda x, i: xt.moveaxis(x, 0, 1),
    "ones": lambda x, i: xt.ones(3, device=x.device),
    "permute_dims": lambda x, i: xt.permute_dims(x, (1, 0)),
    "pow": lambda x, i: (x**x, i**i, 2**i),
    "repeat": lambda x, i: xt.repeat(x, 2),
    "reshape": lambda x, i: xt.reshape(x.T, (-1,)),
    "roll": lambda x, i: xt.roll(x, 1),
    "searchsorted": lambda x, i: (xt.searchsorted(x[0], x, sorter=i[0]), xt.searchsorted(i[0], 2)),
    "setitem": lambda x, i: (assign(x, (i, i), x), assign(x, x > 1, 0), assign(x, i, 2)),
    "stack": lambda x, i: xt.stack([x, x]),
    "take": lambda x, i: xt.take(x, i[0], axis=1),
    "take_along_axis": lambda x, i: xt.take_along_axis(x, i),
    "tile": lambda x, i: xt.tile(x, (2, 2)),
    "where": lambda x, i: xt.where(x > 1, 0, 1.5),
    "zeros": lambda x, i: xt.zeros(3, device=x.device),
}
# The size of these results depends on the data, and is the one number that comes to the host.
SIZED_BY_DATA = {
    "getitem_mask": lambda x, i: x[x > 1],
    "setitem_mask": lambda x, i: assign(x, x[:, 0] > 0, x),
    "repeat_each": lambda x, i: xt.repeat(x, i[0], axis=0),
    **{
        name: lambda x, i, name=name: getattr(xt, name)(x)
        for name in ("nonzero", "unique_all", "unique_counts", "unique_inverse", "unique_values")
    },
}
NO_ARRAYS = {"broadcast_shapes", "can_cast", "finfo", "iinfo", "isdtype", "result_type"}


def plain_call(name):
    function = getattr(xt, name)
    count = sum(p.default is p.empty for p in inspect.signature(function).parameters.values())
    return lambda x, i: function(*[i if name.startswith("bitwise") else x] * count)


for name in array_api_strict.__all__:
    is_function = inspect.isfunction(getattr(array_api_strict, name))
    is_listed = name in (*CALLS, *SIZED_BY_DATA, *NO_ARRAYS)
    if is_function and not is_listed and "strict" not in name and not name.startswith("_"):
        CALLS[name] = plain_call(name)
EVERYTHING = CALLS | SIZED_BY_DATA


def operands(device):
    x = np.arange(1, 17, dtype="float32").reshape(4, 4) / 4
    i = np.arange(16).reshape(4, 4) % 4
    return xt.asarray(x, device=device), xt.asarray(i, device=device)


def results(name, x, i):
    result = EVERYTHING[name](x, i)
    return result if isinstance(result, tuple) else (result,)


@pytest.mark.devices("cuda", "opencl")
@pytest.mark.parametrize("name", EVERYTHING)
def test_nothing_goes_through_the_host(name, device, monkeypatch):
    x, i = operands(device)
    runtime, moved = device._backend.runtime, []

    def counting(copy):
        def counted(array, data):
            if array is not device._backend.faults.buffer:
                moved.append(data.nbytes)
            copy(array, data)

        return counted

    monkeypatch.setattr(runtime, "read", counting(runtime.read))
    monkeypatch.setattr(runtime, "write", counting(runtime.write))
    results(name, x, i)
    assert moved == ([8] if name in SIZED_BY_DATA else [])


@pytest.mark.parametrize("name", EVERYTHING)
def test_a_device_that_is_not_the_default(name, device, other_device):
    here, there = (results(name, *operands(each)) for each in (device, other_device))
    for want, got in zip(here, there, strict=True):
        assert (want.device, got.device) == (device, other_device)
        np.testing.assert_allclose(xt.to_numpy(got), xt.to_numpy(want), rtol=1e-5, strict=True)


@pytest.fixture
def no_doubles(device, monkeypatch):
    """The sources of the kernels that are launched while the device pretends to lack doubles."""
    backend, sources = device._backend, []
    program = backend.runtime.program
    monkeypatch.setattr(backend, "has_doubles", False)
    monkeypatch.setattr(backend, "shortcuts", {})
    monkeypatch.setattr(backend.runtime, "program", lambda s: sources.append(s) or program(s))
    return sources


@pytest.mark.devices("opencl")
@pytest.mark.parametrize("name", EVERYTHING)
def test_everything_works_without_doubles(name, device, no_doubles):
    for result in results(name, *operands(device)):
        assert result.dtype not in (xt.float64, xt.complex128)
    for source in no_doubles:
        assert "f64" not in source.partition("#define GROUP_SIZE")[2]


@pytest.mark.devices("opencl")
def test_a_device_without_doubles_says_so(no_doubles):
    info = xt.__array_namespace_info__()
    assert list(info.dtypes(kind=("real floating", "complex floating"))) == ["float32", "complex64"]
    assert info.default_dtypes()["real floating"] == xt.float32
    assert "float64" in info.dtypes(device="cpu")
    i = xt.arange(4)
    for x in (xt.asarray([0.5]), i / 2, i * 0.5, xt.exp(i), xt.std(i), i + xt.ones(4)):
        assert x.dtype == xt.float32
    assert (i * 1j).dtype == xt.complex64
    same(xt.astype(i, xt.float64, device="cpu"), np.arange(4.0))
    same(xt.asarray(np.ones(2), dtype=xt.float32), np.ones(2, "float32"))
    for refused in (
        lambda: xt.ones(2, dtype=xt.float64),
        lambda: xt.asarray(np.ones(2)),
        lambda: xt.astype(i, xt.complex128),
        lambda: i.view(xt.float64),
        lambda: xt.ones(2, device="cpu").to_device(i.device),
    ):
        with pytest.raises(TypeError, match="no double precision"):
            refused()


@pytest.mark.devices("cuda", "opencl")
def test_operands_on_two_devices(device):
    (x, i), (y, j) = operands(device), operands("cpu")
    for call in (
        lambda: x + y,
        lambda: y[0, 0] * x,
        lambda: x @ y,
        lambda: x[j],
        lambda: assign(x, ..., y),
        lambda: x.__iadd__(y),
        lambda: xt.where(y > 0, x, 0),
        lambda: xt.concat([x, y]),
        lambda: xt.asarray([x, y]),
        lambda: xt.take(x, j[0], axis=0),
        lambda: xt.repeat(x, j[0], axis=0),
        lambda: xt.searchsorted(x[0], y),
        lambda: xt.isin(i, j),
        lambda: xt.clip(x, y),
    ):
        with pytest.raises(ValueError, match="two devices") as caught:
            call()
        assert str(device) in str(caught.value)
        assert "cpu" in str(caught.value)


def test_moving(device, other_device):
    x = arr([[1, 2], [3, 4]]).T
    for y in (
        x.to_device(other_device),
        xt.asarray(x, device=other_device),
        xt.asarray([x[0], x[1]], device=other_device),
        xt.astype(x, xt.int64, device=other_device),
        xt.from_dlpack(x, device=other_device),
    ):
        assert y.device == xt.asarray(y).device == other_device
        same(y, [[1, 3], [2, 4]])
    assert x.to_device(device) is x


@pytest.mark.devices("cpu")
@pytest.mark.parametrize("name", CALLS)
def test_no_value_is_read_unless_a_size_depends_on_it(name, device):
    xt.trace(CALLS[name], *operands(device))  # reading a traced value raises
