"""Times unmodified scikit-learn and SciPy on xtensor, on NumPy, and on PyTorch's CUDA tensors.

The data is float32 and already on the device. Every result must agree with NumPy's.
"""

import argparse
import functools
import importlib.util
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads it once, on import

import numpy as np
import sklearn
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.linear_model import Ridge

import xtensor as xt

COMPONENTS = 8
TOLERANCE = 5e-3  # of the largest expected value
SECONDS_EACH = 0.3


class Library(NamedTuple):
    """How to move data to a library and back, and how to wait for its device."""

    name: str
    upload: Callable[[Any], Any]
    download: Callable[[Any], Any]
    wait: Callable[[], None]


def _pca(x, y):
    return PCA(COMPONENTS, svd_solver="covariance_eigh").fit(x).transform(x)


def _ridge(x, y):
    return Ridge(solver="svd").fit(x, y).predict(x)


WORKLOADS = {
    "PCA fit, transform": _pca,
    "Ridge fit, predict": _ridge,
    "stats.zscore": lambda x, y: stats.zscore(x, axis=0),
}


def _libraries(device):
    yield Library("NumPy", np.asarray, np.asarray, lambda: None)
    upload = functools.partial(xt.asarray, device=device)
    yield Library(f"xtensor {device}", upload, xt.to_numpy, lambda: xt.synchronize(device))
    if device.kind != "cpu" and importlib.util.find_spec("torch"):
        import torch

        if torch.cuda.is_available():
            upload = functools.partial(torch.asarray, device="cuda")
            yield Library("PyTorch cuda", upload, lambda x: x.cpu().numpy(), torch.cuda.synchronize)


def _data(rows, columns):
    """Features whose leading components are well apart, so that PCA has one right answer."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows, columns), np.float32)
    x[:, :COMPONENTS] *= np.linspace(10, 3, COMPONENTS, dtype=np.float32)
    weights = rng.standard_normal(columns, np.float32)
    return x, x @ weights + rng.standard_normal(rows, np.float32)


def _measure(library, workload, data):
    """The result, and the median seconds of the calls after the first."""

    def call():
        start = time.perf_counter()
        result = workload(*data)
        library.wait()
        return result, time.perf_counter() - start

    with sklearn.config_context(array_api_dispatch=library.name != "NumPy"):
        result, _ = call()
        times = []
        while sum(times) < SECONDS_EACH and len(times) < 20:
            times.append(call()[1])
    return library.download(result), statistics.median(times)


def main(argv=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ecosystem", description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--columns", type=int, default=128)
    options = parser.parse_args(argv)
    if not COMPONENTS <= options.columns < options.rows:
        parser.error(f"there must be at least {COMPONENTS} columns, and more rows than columns")
    device = xt.Device(options.device)
    data = _data(options.rows, options.columns)

    print(f"{options.rows} x {options.columns} float32; ms a call; {device.name}")
    print(f"{'':20}", *(f"{name:>20}" for name in WORKLOADS))
    expected, disagreements = {}, []
    for library in _libraries(device):
        moved, cells = [library.upload(part) for part in data], []
        for name, workload in WORKLOADS.items():
            result, seconds = _measure(library, workload, moved)
            want = expected.setdefault(name, result)
            error = np.max(np.abs(result - want)) / np.max(np.abs(want))
            if not error <= TOLERANCE:
                disagreements.append(f"{library.name}: {name} is off by {error:.1e}")
            cells.append(f"{1e3 * seconds:20.2f}")
        print(f"{library.name:20}", *cells, flush=True)
    print("\n".join(disagreements) or "All results agree with NumPy's.")
    return int(bool(disagreements))


if __name__ == "__main__":
    sys.exit(main())
