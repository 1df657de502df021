"""xarray, dask, pint, einops and opt_einsum keep our arrays on their device."""

import runpy
from pathlib import Path

import dask.array as da
import numpy as np
import opt_einsum
import pint
import pytest
from einops.array_api import rearrange, reduce

import xtensor as xt
from conformance import xarray_operations
from conformance.results import cause_of, downloads

DATA = np.random.default_rng(0).normal(size=(8, 6))
CALLS = {
    "std": lambda x, d: d.std(1, ddof=1),
    "mean": lambda x, d: da.nanmean(da.exp(d) + x, 0),
    "argmax": lambda x, d: d.argmax(1) + d.argmin(),
    "products": lambda x, d: d @ d.T + d.dot(x.T),
    "mask": lambda x, d: d[d > 0],
    "rechunk": lambda x, d: d.rechunk((3, 2)).cumsum(0),
    "overlap": lambda x, d: d.map_overlap(lambda b: np.roll(b, 1, 0), depth=1, boundary="reflect"),
    "histogram": lambda x, d: da.histogram(d, 4, (-1, 1))[0],
    "opt_einsum": lambda x, d: opt_einsum.contract("ij,kj,kl->li", x, x, x),
    "einops": lambda x, d: reduce(rearrange(x, "(a b) c -> c b a", a=2), "c b a -> c a", "max"),
    "pint": lambda x, d: np.sqrt(pint.Quantity(abs(x), "m") * 2).to("cm**0.5").magnitude,
}
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def few_on_opencl(cases, step):
    wide = pytest.mark.devices("cpu", "cuda")
    return [pytest.param(c, marks=wide if n % step else ()) for n, c in enumerate(cases)]


@pytest.mark.parametrize("operation", few_on_opencl(xarray_operations.OPERATIONS, 12))
def test_xarray(operation, device):
    result, _ = xarray_operations.check(operation, device)
    assert result.outcome == "passed" or cause_of(result, device.kind, xarray_operations.KNOWN)


@pytest.mark.parametrize("name", few_on_opencl(CALLS, 8))
def test_others(name, device):
    def run(x):
        result = CALLS[name](x, da.from_array(x, chunks=(4, 3)))
        return result.compute() if isinstance(result, da.Array) else result

    with downloads(device) as sizes:
        got = run(xt.asarray(DATA))
    assert got.device is device and max(sizes, default=1) == 1
    np.testing.assert_allclose(got, run(DATA), rtol=1e-10, strict=True)


@pytest.mark.devices("cpu", "cuda")
def test_a_local_cluster(device):
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with LocalCluster(n_workers=1, threads_per_worker=2, **options) as cluster, Client(cluster):
        got = da.from_array(xt.asarray(DATA), chunks=(4, 3)).std(1, ddof=1).compute()
    assert got.device is device
    np.testing.assert_allclose(got, DATA.std(1, ddof=1), rtol=1e-10)


@pytest.mark.devices("cpu", "cuda")
def test_the_example_keeps_below_its_cap(device, capsys):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "larger_than_memory.py"))
    example["main"](["--device", str(device), "--size", "32", "--cap", "8"])
    assert "agree" in capsys.readouterr().out
