"""Fit a gamma distribution to lifetimes, some of which are only known to exceed a limit.

SciPy's optimizer gets exact gradients, taken through `scipy.stats` and `scipy.special` on any
device:

    python examples/fit_distribution.py --device opencl --plot fit.png
"""

import argparse
import os

os.environ["SCIPY_ARRAY_API"] = "1"  # before SciPy is imported

import numpy as np
from matplotlib.figure import Figure
from scipy import optimize, special, stats

import xtensor as xt

SHAPE, SCALE, LIMIT = 2.5, 4.0, 18.0
BINS = 24


def bin_probabilities(log_parameters, edges):
    """The model's probability for each bin, and last for outliving the limit."""
    shape, scale = xt.exp(log_parameters)
    surviving = special.gammaincc(shape, edges / scale)
    return xt.concat([-xt.diff(surviving), surviving[-1:]])


def divergence(log_parameters, edges, counts):
    """The Kullback-Leibler divergence from the data, whose minimum is the likeliest fit."""
    return stats.entropy(counts, bin_probabilities(log_parameters, edges))


def fit(edges, counts, device):
    """The logarithms of the shape and the scale."""
    dtype = xt.__array_namespace_info__().default_dtypes(device=device)["real floating"]
    data = [xt.asarray(each, dtype=dtype, device=device) for each in (edges, counts)]

    def objective(point):  # the optimizer itself works in NumPy
        point = xt.asarray(point, dtype=dtype, device=device)
        value, gradient = xt.value_and_grad(divergence)(point, *data)
        return float(value), xt.to_numpy(gradient).astype(float)

    slope = 1e-5 if dtype.name == "float64" else 1e-3  # below which rounding hides any progress
    result = optimize.minimize(objective, np.log([1.0, 10.0]), jac=True, tol=slope)
    if not result.success:
        raise SystemExit(f"The fit did not converge: {result.message}")
    return result.x


def plot(path, edges, counts, shape, scale):
    axes = Figure(figsize=(6.4, 4), layout="constrained").subplots()
    density = counts[:-1] / counts.sum() / np.diff(edges)
    label = f"data; {counts[-1] / counts.sum():.0%} outlived the limit"
    axes.stairs(density, edges, fill=True, alpha=0.4, label=label)
    times = np.linspace(0, 1.6 * LIMIT, 300)
    label = f"gamma fit: shape {shape:.2f}, scale {scale:.2f}"
    axes.plot(times, stats.gamma.pdf(times, shape, scale=scale), label=label)
    axes.axvline(LIMIT, color="gray", linestyle=":")
    axes.set(xlabel="lifetime", ylabel="probability density", xlim=(0, times[-1]))
    axes.legend()
    axes.figure.savefig(path)


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", help="cpu, cuda or opencl (default: XTENSOR_DEVICE, or cpu)")
    parser.add_argument("--plot", default="fit.png", help="the file to write (default: fit.png)")
    options = parser.parse_args(argv)

    lifetimes = np.random.default_rng(0).gamma(SHAPE, SCALE, 20_000)
    edges = np.linspace(0, LIMIT, BINS + 1)
    counts, _ = np.histogram(lifetimes, [*edges, np.inf])
    shape, scale = np.exp(fit(edges, counts, options.device))
    print(f"shape {shape:.3f} (drawn with {SHAPE}), scale {scale:.3f} (drawn with {SCALE})")
    plot(options.plot, edges, counts, shape, scale)
    print(f"wrote {options.plot}")


if __name__ == "__main__":
    main()
