"""Runs everyday xarray operations on xtensor arrays and on NumPy's, and counts the downloads.

An operation passes if its result is NumPy's, lies on the device, and took no array to the host.
A failure is excused only if xarray_failures.toml gives its cause. The operations for which xarray
itself asks for NumPy's data are in docs/numpy.md, and not here.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import xarray as xr

import xtensor as xt
from conformance.results import Result, downloads, summarize

KNOWN = Path(__file__).with_name("xarray_failures.toml")
# `a` and `b` have the dimensions (time, x); `n` has NaN, `i` integers, and `w` only x.
OPERATIONS = """
    a + b * 2
    a - a.mean("time")
    a * w
    a * a.x
    a > b
    abs(-a) ** 0.5
    np.exp(a)
    np.maximum(a, b)
    a.round(1)
    a.clip(-0.5, 0.5)
    a.astype("float32")
    a.sum()
    n.sum("time", min_count=12)
    n.mean()
    n.mean("x", skipna=False)
    i.mean("time")
    n.std("time", ddof=1)
    i.var("x")
    n.min("x")
    n.max("time")
    a.prod("x")
    n.median("time")
    n.quantile([0.25, 0.75], "time")
    n.count("time")
    (a > 0).any("x")
    (a > 0).all("x")
    n.argmax("x")
    n.cumsum("time")
    i.cumprod("x")
    a.isel(time=0)
    a.isel(x=[3, 0], time=slice(2, 8))
    a.sel(x=2.2, method="nearest")
    a.sel(time="2020-02")
    a.drop_sel(x=[1.0])
    a.sortby("x", ascending=False)
    a.reindex(x=[0.0, 2.0, 9.0])
    a + b.isel(x=slice(1, 3))
    a.transpose()
    a.expand_dims(member=2)
    a.stack(point=("time", "x"))
    a.stack(point=("time", "x")).unstack()
    w.broadcast_like(a)
    a.shift(time=2)
    a.roll(x=1)
    a.pad(x=1)
    a.diff("time")
    a.differentiate("x")
    a.integrate("x")
    a.cumulative_integrate("x")
    a.where(a > 0)
    i.where(a.x > 1, 0)
    xr.where(a > 0, a, b)
    n.fillna(0)
    n.isnull()
    n.combine_first(a)
    i.isin(i.isel(time=0))
    xr.concat([a, b], "member")
    xr.merge([a.rename("a"), b.rename("b")]).mean("x").to_dataarray()
    xr.zeros_like(a)
    a.copy()
    xr.dot(a, w)
    a @ b
    xr.cov(a, b, "time")
    xr.corr(a, b, "time")
    a.weighted(w).mean("x")
    a.groupby("time.month").mean()
    a.groupby_bins("x", 2).sum()
    a.groupby("time.month") - a.groupby("time.month").mean()
    a.resample(time="MS").max()
    a.rolling(time=3).mean()
    n.rolling(time=3, center=True, min_periods=1).std()
    a.idxmax("x")
    a.isel(time=xr.DataArray([0, 1], dims="p"), x=xr.DataArray([3, 2], dims="p"))
    a.assign_coords(x=a.x * 2).rename(x="y")
    a.cumulative("time").sum()
    a.rolling(time=2).construct("w")
    a.to_dataset(name="q").map(np.sin).q
    a.isin([1, 2])
    a.conj().real
    a.argsort()
    a.groupby("time.month").std()
    a.weighted(w).std("x")
    a.sel(x=xr.DataArray([0.0, 2.0], dims="p"))
    a.pad(x=1, mode="edge")
    a.shift(time=1, fill_value=0)
    i.shift(time=1)
    i.where(i > 2)
    a.quantile(0.5)
    a.sum("x", skipna=False)
    a.cumsum("x", skipna=False)
    xr.full_like(a, 2)
    a.head(time=2).squeeze()
    a.chunk(time=4).mean("time").compute()
    a.chunk(time=4).std("time").compute()
    a.chunk(time=4).rolling(time=2).mean().compute()
    a.coarsen(time=3).mean()
    xr.apply_ufunc(np.linalg.vector_norm, a, input_core_dims=[["x"]], kwargs={"axis": -1})
"""
OPERATIONS = [line.strip() for line in OPERATIONS.strip().splitlines()]


def _evaluate(operation: str, asarray) -> xr.DataArray:
    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 12, 4))
    data = {"a": a, "b": b, "n": np.where(b > 1, np.nan, a), "i": rng.integers(1, 9, (12, 4))}
    x = np.array([0.0, 1.0, 2.0, 4.0])
    axes = {"time": xr.date_range("2020-01-01", periods=12, freq="7D"), "x": x}
    names = {name: xr.DataArray(asarray(each), axes, tuple(axes)) for name, each in data.items()}
    names["w"] = xr.DataArray(asarray(x + 1), {"x": x}, "x")
    return eval(operation, {"np": np, "xr": xr, **names})


def check(operation: str, device: xt.Device) -> tuple[Result, list[int]]:
    """How one operation ends, and the sizes of its downloads."""
    want = _evaluate(operation, np.asarray)
    has_doubles = "float64" in xt.__array_namespace_info__().dtypes(device=device)
    rtol, atol = (1e-9, 1e-12) if has_doubles else (1e-4, 1e-5)

    def held(data):
        return data if has_doubles or data.dtype != np.float64 else data.astype(np.float32)

    with xt.default_device(device), downloads(device) as sizes, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            got = _evaluate(operation, lambda data: xt.asarray(held(data)))
            read = sizes.copy()
            assert max(read, default=0) <= 1, f"it downloads an array of {max(read)} elements"
            assert getattr(got.data, "device", None) is device, f"it gives {type(got.data)}"
            assert got.dtype == held(want).dtype, f"it gives {got.dtype}, not {want.dtype}"
            xr.testing.assert_allclose(got.as_numpy(), want, rtol=rtol, atol=atol)
        except Exception as error:
            message = f"{type(error).__name__}: {error}"
            return Result(f"operations: {operation}", "failed", message), sizes
    return Result(f"operations: {operation}", "passed"), read


def main(argv: list[str]) -> int:
    """Exit status 0 if every failure has a listed cause, and 1 otherwise."""
    parser = argparse.ArgumentParser(prog="python -m conformance xarray", description=__doc__)
    parser.add_argument("--device", default="cpu", help="where the data is (default: cpu)")
    parser.add_argument("--quick", action="store_true", help="only every tenth operation")
    options = parser.parse_args(argv)
    try:
        device = xt.Device(options.device)
    except (ValueError, xt.DeviceError) as error:
        parser.error(str(error))
    outcomes = [check(each, device) for each in OPERATIONS[:: 10 if options.quick else 1]]
    sizes = [size for _, each in outcomes for size in each]
    results = [result for result, _ in outcomes]
    unexplained = summarize(f"xarray {xr.__version__}", results, device, KNOWN)
    print(
        f"downloads: {sum(n > 1 for n in sizes)} arrays, {sum(n <= 1 for n in sizes)} single values"
    )
    return int(unexplained > 0)
