"""Where NumPy's calls compute, and what crosses between the two libraries."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import arr, check

import xtensor as xt

on_few = pytest.mark.devices("cpu", "cuda")


def test_other_functions_compute_on_the_host():
    x = arr([3.0, 1.0, 2.0])
    for result in (np.ediff1d(x), np.pad(x, 1, "median"), np.add.reduceat(x, [0]), np.spacing(x)):
        assert type(result) is np.ndarray
    check(np.block([[x], [x]]), [[3, 1, 2]] * 2)
    assert np.shape(x) == (3,) and np.result_type(x, np.float32) == np.float64
    assert np.shares_memory(x, x[1:]) and not np.shares_memory(x[::2], x[1::2])


def test_the_hosts_writes_come_back():
    x, total = arr([3.0, 1.0, 2.0]), np.ones(3)
    np.place(x, [True, False, False], 7)
    np.negative.at(x, [1])
    assert np.ldexp(x, 1, out=x) is x
    check(x, [14, -2, 4])
    total += x
    assert total.tolist() == [15, -1, 5]


@on_few
@pytest.mark.parametrize(
    ("call", "name"),
    [
        (np.ediff1d, "numpy.ediff1d"),
        (np.spacing, "spacing"),
        (lambda x: np.pad(x, 1, "median"), "numpy.pad with mode='median'"),
        (lambda x: np.quantile(x, 0.5, method="inverted_cdf", weights=[1, 2]), "with weights="),
        (lambda x: np.exp(x, out=np.ones(2)), "exp with a NumPy array as out="),
    ],
)
def test_the_host_is_an_error_in_a_transform(call, name):
    with pytest.raises(xt.GradientError, match=name):
        xt.grad(lambda x: call(x).sum())(arr([1.0, 2.0]))
    for transformed, x in (xt.compile(call), [1.0, 2.0]), (xt.vmap(call), [[1.0, 2.0]]):
        with pytest.raises(xt.TraceError, match=name):
            transformed(arr(x))


@on_few
def test_bad_arguments():
    x = arr([1.0, 2.0])
    for kind, call in [
        (TypeError, lambda: np.exp(x, out=xt.zeros(2, dtype=xt.int64))),
        (ValueError, lambda: np.exp(x, out=xt.zeros(1))),
        (ValueError, lambda: np.cumsum(x, out=xt.zeros((2, 2)))),
        (TypeError, lambda: np.add(x, x, dtype=np.float32, casting="safe")),
        (ValueError, lambda: np.max(x, where=x > 1)),
        (TypeError, lambda: np.sum(x, where=x)),
        (TypeError, lambda: x.sum(unknown=1)),
        (ValueError, lambda: xt.std(x, ddof=1, correction=1)),
        (ValueError, lambda: np.percentile(x, 101)),
        (ValueError, lambda: np.histogram(x * xt.nan)[0].tolist()),
        (ZeroDivisionError, lambda: np.average(x, weights=[1, -1]).item()),
        (IndexError, lambda: xt.add.at(x, [2], 1) or x.tolist()),
    ]:
        with pytest.raises(kind):
            call()


@on_few
@pytest.mark.parametrize("dtype", [xt.float16, xt.bfloat16])
def test_halves(dtype):
    x = xt.full(3000, 0.5, dtype=dtype)
    for result in (
        np.exp(x),
        np.maximum(x, 0.1),
        np.gradient(x),
        np.average(x),
        np.var(x, where=x > 0),
    ):
        assert result.dtype is dtype
    assert float(np.sum(x, dtype=np.float32)) == 1500
    assert float(np.mean(x, where=x > 0)) == float(xt.nanmean(x, dtype=xt.float32)) == 0.5
    assert np.add(x, 1, out=x) is x and float(x[0]) == 1.5


def test_numpy_operands_are_uploaded(device):
    data, mask = np.array([1.0, 2.0]), np.array([True, False])
    x, i = arr(data), arr([1, 0])
    with xt.default_device("cpu"):
        x[:] = data
        x += data
        results = [data + x, xt.where(mask, x, data), xt.concat([data, x]), xt.take(data, i)]
        results += [xt.searchsorted(data, x), xt.clip(data, x), xt.logical_and(mask, x)]
        results += [*xt.broadcast_arrays(data, x), xt.linalg.solve(np.eye(2), x)]
    assert all(each.device is device for each in results)
    check(results[0], [3, 6])


def test_a_compiled_function_sees_a_numpy_operand_change():
    data = np.ones(2)
    compiled = xt.compile(lambda x: np.maximum(x, data) + data)
    for _ in range(3):
        check(compiled(xt.zeros(2)), 2 * data)
        data += 1


@on_few
def test_a_float_argument_stays_open():
    traces = []
    compiled = xt.compile(lambda x, limit: print(end="") or np.minimum(np.hypot(x, limit), limit))
    for limit in (0.5, 1.5):
        traces.append(compiled(arr([1.0], "float32"), limit))
        check(traces[-1], [limit], dtype=np.float32)


def test_threads_keep_the_device(device):
    x = arr([1.0, 2.0])
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(lambda n: np.append(x, np.ones(n, like=x)), [1, 1, 1]))
    assert all(each.device is device for each in results)


@pytest.mark.devices("cpu")
def test_dtypes_pass_for_numpys():
    assert np.dtype(xt.float32) == np.float32 == xt.float32 == "float32"
    assert xt.float32 != np.float64 and xt.float32 != xt.float64 and xt.float32 != "other"
    assert isinstance(xt.int8, np.dtype) and xt.int8.type is np.int8
    assert np.issubdtype(xt.float16, np.floating) and np.finfo(xt.float32).bits == 32
    assert pickle.loads(pickle.dumps(xt.float32)) is xt.float32
    assert xt.zeros(1, dtype=np.int8).astype(np.dtype("f4")).dtype is xt.float32


@pytest.mark.devices("cpu")
def test_a_missing_name_leads_to_ours():
    advice = {"concatenate": "xt.concat", "arctan2": "xt.atan2", "ptp": "np.ptp takes xtensor"}
    for name, text in advice.items():
        with pytest.raises(AttributeError, match=text):
            getattr(xt, name)


@pytest.mark.devices("cpu")
def test_reductions_convert_when_numpys_do():
    x = xt.asarray([3, np.nan, 2.0])
    assert (np.nansum(x, dtype=int), np.nanprod(x, dtype=int)) == (5, 6)
    assert np.prod(xt.asarray([2**40, 2**40]), out=xt.zeros(())) == 2.0**80
    with pytest.raises(OverflowError):
        np.max(xt.ones(2, dtype=xt.uint8), initial=-1)
