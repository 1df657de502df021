"""Gradients through unmodified SciPy, against central differences of its NumPy results."""

import numpy as np
import pytest
from scipy import cluster, fft, integrate, signal, special, stats
from scipy.spatial.transform import Rotation
from support import arr, check, numeric_grad

import xtensor as xt

CASES = {
    "special.logsumexp": lambda xp, x: special.logsumexp(x, axis=1),
    "special.softmax": lambda xp, x: special.softmax(x, axis=1),
    "special.log_softmax": lambda xp, x: special.log_softmax(x, axis=1),
    "special.xlogy": lambda xp, x: special.xlogy(x[:2, :], x[2:, :]),
    "stats.zscore": lambda xp, x: stats.zscore(x, axis=1),
    "stats.skew": lambda xp, x: stats.skew(x, axis=1, bias=False),
    "stats.kurtosis": lambda xp, x: stats.kurtosis(x, axis=1),
    "stats.gmean": lambda xp, x: stats.gmean(x, axis=1),
    "stats.variation": lambda xp, x: stats.variation(x, axis=1),
    "stats.circmean": lambda xp, x: stats.circmean(x, axis=1),
    "stats.quantile": lambda xp, x: stats.quantile(x, 0.3, axis=1),
    "integrate.trapezoid": lambda xp, x: integrate.trapezoid(x[0, :], xp.cumulative_sum(x[1, :])),
    "integrate.cumulative_simpson": lambda xp, x: integrate.cumulative_simpson(x, dx=0.5),
    "fft.rfft": lambda xp, x: xp.abs(fft.rfft(x)),
    "signal.fftconvolve": lambda xp, x: signal.fftconvolve(x[0, :], x[1, :]),
    "cluster.vq.whiten": lambda xp, x: cluster.vq.whiten(x),
    "Rotation.apply": lambda xp, x: Rotation.from_rotvec(x[:, :3]).apply(x[:, 3:]),
    "Rotation.as_euler": lambda xp, x: Rotation.from_quat(x[:, :4]).as_euler("xyz"),
    "stats.entropy": lambda xp, x: stats.entropy(x, axis=1),
    "special.erf": lambda xp, x: special.erf(x),
}


@pytest.mark.parametrize("name", CASES)
def test_gradient(name):
    def weighted_sum(xp, x):  # a plain sum of softmax or zscore would have the gradient zero
        y = xp.reshape(CASES[name](xp, x), (-1,))
        return xp.sum(y * xp.asarray(np.cos(1 + np.arange(y.shape[0]))))

    x = np.random.default_rng(0).uniform(0.5, 1.5, (4, 6))
    want = numeric_grad(lambda x: weighted_sum(np, x), x)
    check(xt.grad(lambda x: weighted_sum(xt, x))(arr(x)), want, atol=1e-6 * abs(want).max())


def test_logsumexp_of_large_numbers():
    want = [1 / (1 + np.e), np.e / (1 + np.e)]
    check(xt.grad(special.logsumexp)(arr([1000.0, 1001.0])), want, rtol=1e-12)


def test_scipy_cannot_drop_a_gradient_on_the_host():
    with pytest.raises(xt.GradientError, match="would be lost"):
        xt.grad(special.y0)(arr(1.0))
