"""Counts what SciPy's and scikit-learn's functions copy from a device to the host.

python -m conformance.scipy_transfers --device opencl
"""

import argparse
import os
from typing import NamedTuple
from unittest import mock

os.environ["SCIPY_ARRAY_API"] = "1"  # SciPy reads it once, on import

import numpy as np
import sklearn
from scipy import (
    cluster,
    differentiate,
    fft,
    integrate,
    interpolate,
    linalg,
    ndimage,
    signal,
    special,
    stats,
)
from scipy.optimize import elementwise
from scipy.spatial.transform import Rotation
from sklearn import decomposition, discriminant_analysis, linear_model, mixture, preprocessing

import xtensor as xt

# Each call gets a (64, 6) array of numbers between 0.1 and 0.9.
CALLS = {
    "special.erf": special.erf,
    "special.gammainc": lambda x: special.gammainc(x, x),
    "special.logsumexp": special.logsumexp,
    "special.softmax": special.softmax,
    "special.j0": special.j0,
    "special.betaincinv": lambda x: special.betaincinv(x, x, x),
    "stats.zscore": stats.zscore,
    "stats.describe": stats.describe,
    "stats.entropy": stats.entropy,
    "stats.quantile": lambda x: stats.quantile(x, 0.3),
    "stats.rankdata": stats.rankdata,
    "stats.ttest_ind": lambda x: stats.ttest_ind(x, x * x),
    "stats.pearsonr": lambda x: stats.pearsonr(x, x * x),
    "stats.normaltest": stats.normaltest,
    "stats.f_oneway": lambda x: stats.f_oneway(x, x * x),
    "stats.norm.cdf": stats.norm.cdf,
    "fft.fft": fft.fft,
    "fft.rfftn": fft.rfftn,
    "fft.dct": fft.dct,
    "integrate.simpson": integrate.simpson,
    "integrate.cumulative_trapezoid": integrate.cumulative_trapezoid,
    "integrate.tanhsinh": lambda x: integrate.tanhsinh(xt.exp, 0 * x, x),
    "differentiate.derivative": lambda x: differentiate.derivative(xt.exp, x),
    "optimize.elementwise.find_root": lambda x: elementwise.find_root(xt.log, (x, x + 1)),
    "signal.fftconvolve": lambda x: signal.fftconvolve(x, x),
    "signal.hilbert": signal.hilbert,
    "signal.resample": lambda x: signal.resample(x, 32),
    "signal.lfilter": lambda x: signal.lfilter(x[0], x[1], x),
    "signal.welch": lambda x: signal.welch(x[:, 0], nperseg=16),
    "spatial.transform.Rotation": lambda x: Rotation.from_rotvec(x[:, :3]).apply(x[:, 3:]),
    "cluster.vq.whiten": cluster.vq.whiten,
    "cluster.vq.kmeans": lambda x: cluster.vq.kmeans(x, 2, iter=1, rng=0),
    "cluster.hierarchy.linkage": cluster.hierarchy.linkage,
    "interpolate.RBFInterpolator": lambda x: interpolate.RBFInterpolator(x, x[:, 0])(x),
    "interpolate.CubicSpline": lambda x: interpolate.CubicSpline(xt.sort(x[:, 0]), x)(x),
    "linalg.orthogonal_procrustes": lambda x: linalg.orthogonal_procrustes(x, x * x),
    "linalg.svd": linalg.svd,
    "ndimage.gaussian_filter": lambda x: ndimage.gaussian_filter(x, 1),
    "StandardScaler": lambda x: preprocessing.StandardScaler().fit_transform(x),
    "PCA": lambda x: decomposition.PCA(2, svd_solver="full").fit_transform(x),
    "Ridge": lambda x: linear_model.Ridge(solver="svd").fit(x, x[:, 0]).predict(x),
    "LinearDiscriminantAnalysis": lambda x: (
        discriminant_analysis.LinearDiscriminantAnalysis().fit(x, 1 * (x[:, 0] > 0.5)).predict(x)
    ),
    "GaussianMixture": lambda x: (
        mixture.GaussianMixture(2, init_params="random", random_state=0).fit(x).predict(x)
    ),
    "LogisticRegression": lambda x: (
        linear_model.LogisticRegression().fit(x, 1 * (x[:, 0] > 0.5)).predict(x)
    ),
}


class Transfers(NamedTuple):
    """The reads of one call: of single values, of larger arrays, and the largest one's size."""

    scalars: int
    arrays: int
    largest: int


def count(name: str, device: xt.Device) -> Transfers:
    """Make the call `name` on `device`, and count its downloads."""
    x = xt.asarray(np.random.default_rng(0).uniform(0.1, 0.9, (64, 6)), device=device)
    backend = device._backend
    with (
        xt.default_device(device),
        sklearn.config_context(array_api_dispatch=True),
        mock.patch.object(backend, "download", wraps=backend.download) as download,
    ):
        CALLS[name](x)
    sizes = [call.args[0].size for call in download.call_args_list]
    return Transfers(sizes.count(1), sum(size > 1 for size in sizes), max(sizes, default=0))


def main() -> None:
    """Print a line for each call."""
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="opencl")
    device = xt.Device(parser.parse_args().device)
    print(f"{'':32}", *(f"{field:>8}" for field in Transfers._fields))
    for name in CALLS:
        print(f"{name:32}", *(f"{number:8}" for number in count(name, device)), flush=True)


if __name__ == "__main__":
    main()
