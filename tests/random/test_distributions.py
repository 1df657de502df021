"""The distributions that reject draws or take weights, against SciPy's."""

import numpy as np
import pytest
from scipy import stats
from support import arr, check

import xtensor as xt

COUNT = 50_000
on_few = pytest.mark.devices("cpu", "cuda")


@pytest.fixture
def rng():
    return xt.random.Generator(0)


@pytest.mark.parametrize("a", [0.05, 1.0, 3.5, 1e4])
def test_continuous(rng, a):
    for draws, law in (
        (rng.exponential(COUNT, scale=a), stats.expon(scale=a)),
        (rng.gamma(a, COUNT, scale=2.0), stats.gamma(a, scale=2)),
        (rng.beta(a, 2.0, COUNT), stats.beta(a, 2)),
    ):
        assert stats.kstest(xt.to_numpy(draws), law.cdf).pvalue > 1e-3


def fits(draws, law):
    assert draws.dtype is xt.int64
    edges = np.unique(law.ppf(np.linspace(0.001, 0.999, 40)))
    edges = edges[law.sf(edges) > 0]
    seen = np.bincount(np.searchsorted(edges, xt.to_numpy(draws)), minlength=len(edges) + 1)
    return stats.chisquare(seen, np.diff([0, *law.cdf(edges), 1]) * draws.size).pvalue > 1e-3


@pytest.mark.parametrize("mean", [0.01, 0.7, 1.0, 4.2, 30.0, 1e6])
def test_poisson(rng, mean):
    assert fits(rng.poisson(mean, COUNT), stats.poisson(mean))


@pytest.mark.parametrize(("n", "p"), [(1, 0.5), (3, 0.33), (10, 0.9), (50, 0.4), (10**6, 1e-6)])
def test_binomial(rng, n, p):
    assert fits(rng.binomial(n, p, COUNT), stats.binom(n, p))


@on_few
def test_the_ends_of_the_parameters(rng):
    check(rng.binomial(arr([0, 7, 7]), np.array([0.5, 0.0, 1.0])), [0, 0, 7])
    check(rng.poisson(0, 2), [0, 0])
    assert not xt.isnan(rng.beta(1e-5, 1e-5, 100)).any()
    assert rng.gamma(arr([1.0], "float32")).dtype is xt.float32
    for call in (
        lambda: rng.gamma(0.0),
        lambda: rng.poisson(-1.0),
        lambda: rng.binomial(2.5, 0.5),
        lambda: rng.choice(3, 4, replace=False),
        lambda: rng.choice(3, 2, replace=False, p=[1, 0, 0]),
        lambda: rng.choice(3, p=[1, -1, 1]),
        lambda: rng.multivariate_normal([0, 0], [[1, 2], [2, 1]]),
    ):
        with pytest.raises(ValueError):
            call().tolist()


@on_few
def test_multivariate_normal(rng):
    mean, cov = [1.0, -2.0, 0.0], [[2.0, 2.0, 0.5], [2.0, 2.0, 0.5], [0.5, 0.5, 1.0]]
    draws = rng.multivariate_normal(arr(mean), cov, COUNT)
    check(draws.mean(0), mean, atol=0.03)
    check(xt.cov(draws.T), cov, atol=0.05)
    assert stats.kstest(xt.to_numpy(draws[:, 2]), stats.norm.cdf).pvalue > 1e-3
    assert rng.multivariate_normal(xt.zeros((4, 2)), np.eye(2)).shape == (4, 2)


@on_few
@pytest.mark.devices("cpu")
def test_multivariate_normal_keeps_a_small_variance_among_many(rng):
    cov = arr(np.ones((600, 600)) + 2e-4 * np.eye(600), "float32")
    draws = rng.multivariate_normal(xt.zeros(600, dtype=xt.float32), cov, 2000)
    check(xt.var(draws[:, -1] - draws[:, -2]), 4e-4, rtol=0.15)


def test_choice(rng):
    p = np.array([0.5, 0.0, 0.2, 0.3])
    assert fits(rng.choice(4, COUNT, p=p), stats.rv_discrete(values=(range(4), p)))
    pairs = xt.vmap(lambda _: rng.choice(4, 2, replace=False, p=p))(xt.zeros(COUNT))
    chances = np.outer(p / (1 - p), p) * (1 - np.eye(4))
    assert fits(
        pairs[:, 0] * 4 + pairs[:, 1], stats.rv_discrete(values=(range(16), chances.ravel()))
    )
    assert sorted(rng.choice([5, 6, 7], 3, replace=False).tolist()) == [5, 6, 7]
    assert rng.choice(xt.ones((2, 3)), (4, 5), axis=1).shape == (2, 4, 5)


def test_compiled_draws_are_those_of_the_cpu():
    def draw(rng):
        return rng.gamma(2.0, 8), rng.binomial(20, 0.3, 8), rng.choice(3, 8, p=[0.2, 0.3, 0.5])

    compiled, rng, reference = (
        xt.compile(draw),
        xt.random.Generator(0),
        xt.random.Generator(0, device="cpu"),
    )
    for _ in range(2):
        for got, want in zip(compiled(rng), draw(reference), strict=True):
            check(got, xt.to_numpy(want), rtol=1e-5)


@on_few
def test_gradients_of_means(rng):
    check(xt.grad(lambda a: rng.gamma(a, 5000, scale=2.0).mean())(arr(0.7)), 2, rtol=0.05)
    check(xt.grad(lambda a: rng.beta(a, 2.0, 5000).mean())(arr(3.0)), 2 / 25, rtol=0.05)
    spread = xt.grad(lambda s: rng.multivariate_normal(xt.zeros(2), s * xt.eye(2), 5000).var())
    check(spread(arr(2.0)), 1, rtol=0.05)
