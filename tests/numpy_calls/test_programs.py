"""Programs written for NumPy alone give the same on the device, and download only scalars."""

import os

import numpy as np
import pytest

import xtensor as xt
from conformance.results import downloads


def heat(u):
    u = np.copy(u)
    for _ in range(5):
        edged = np.pad(u, 1, mode="edge")
        u += 0.2 * (np.diff(edged[1:-1], 2) + np.diff(edged[:, 1:-1], 2, axis=0))
    return u, np.trapezoid(np.trapezoid(np.hypot(*np.gradient(u))))


def k_means(points):
    centers = points[:3].copy()
    while True:
        labels = np.argmin(np.sum((points[:, None] - centers) ** 2, axis=-1), axis=1)
        sums = np.zeros_like(centers)
        np.add.at(sums, labels, points)
        centers, old = sums / np.bincount(labels, minlength=3)[:, None], centers
        if np.allclose(centers, old):
            return centers, labels


def bootstrap(sample):
    picks = np.random.default_rng(1).integers(len(sample), size=(50, len(sample)))
    means = sample[picks].mean(axis=1)
    return np.percentile(means, [2.5, 97.5]), np.std(means, ddof=1), np.histogram(means, 5)[0]


def kalman(readings):
    step, seen = np.array([[1.0, 1.0], [0.0, 1.0]]), np.array([[1.0, 0.0]])
    state, spread, track = np.zeros_like(readings, shape=2), np.eye(2, like=readings), []
    for reading in readings:
        state, spread = step @ state, step @ spread @ step.T + 0.01 * np.eye(2)
        gain = np.dot(spread, seen.T) @ np.linalg.inv(seen @ spread @ seen.T + 0.5)
        state = state + gain.dot(reading - seen @ state)
        spread = (np.eye(2) - gain @ seen) @ spread
        track.append(state)
    return np.vstack(track), spread


def n_body(places):
    masses = np.linspace(1, 2, len(places))
    gaps = places[np.newaxis] - places[:, np.newaxis]
    distances = np.sqrt(np.einsum("ijk,ijk->ij", gaps, gaps))
    np.fill_diagonal(distances, np.inf)
    speeds = 0.1 * np.sum(gaps * (masses / distances**3)[..., None], axis=1)
    return places + 0.1 * speeds, np.sum(np.triu(np.outer(masses, masses) / distances))


PROGRAMS = {heat: (6, 6), k_means: (30, 2), bootstrap: 20, kalman: 4, n_body: (5, 3)}


# OpenCL would build many kernels for the others.
WIDE = () if os.environ.get("XTENSOR_WIDE_TESTS") else pytest.mark.devices("cpu", "cuda")
CASES = [pytest.param(each, marks=() if each is kalman else WIDE) for each in PROGRAMS]


@pytest.mark.parametrize("program", CASES, ids=lambda f: f.__name__)
def test_only_the_input_changes(program, device):
    data = np.random.default_rng(0).normal(size=PROGRAMS[program])
    x = xt.asarray(data, copy=True)
    with xt.default_device("cpu"), downloads(device) as sizes:
        results = program(x)
    assert max(sizes, default=1) == 1
    for got, want in zip(results, program(data), strict=True):
        assert got.device is device
        np.testing.assert_allclose(got, want, rtol=1e-10, strict=True)
