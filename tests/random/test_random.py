import numpy as np
import pytest
from scipy import special, stats
from support import arr, check

import xtensor as xt
from xtensor._backends.cuda import nvrtc
from xtensor._backends.kernels import source
from xtensor.random import Generator

N = 40_000
FLOATS = [xt.float32, xt.float64]


def fits(samples, distribution):
    return stats.kstest(xt.to_numpy(samples).astype(float), distribution.cdf).pvalue > 1e-3


def has_shares(samples, shares):
    counts = np.bincount(np.ravel(samples), minlength=len(shares))
    return stats.chisquare(counts, np.multiply(shares, counts.sum())).pvalue > 1e-3


@pytest.mark.parametrize(
    ("counter", "key", "words"),
    [  # Random123's known answers for threefry2x32 with 20 rounds
        ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
        ((0xFFFFFFFF, 0xFFFFFFFF), (0xFFFFFFFF, 0xFFFFFFFF), (0x1CB996FC, 0xBB002BE7)),
        ((0x243F6A88, 0x85A308D3), (0x13198A2E, 0x03707344), (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_known_answers(counter, key, words):
    generator = Generator(key[0] | key[1] << 32)
    generator.counter[...] = counter[0] | counter[1] << 32
    assert int(generator.integers(2**64, dtype=xt.uint64)) == words[0] | words[1] << 32


def test_one_seed_gives_one_stream_on_every_device():
    ours, host = Generator(7), Generator(7, device="cpu")
    for draw in (
        lambda g: g.uniform(N, low=-2.5, high=7.1),
        lambda g: g.uniform(N, low=-2.5, high=7.1, dtype=xt.float32),
        lambda g: g.integers(-(2**62), 2**62 + 12345, N),  # which rejects nearly half of its bits
        lambda g: g.bernoulli(0.3, N),
        lambda g: g.permutation(1000),
        lambda g: g.categorical(xt.zeros(5, device=g.device), 1000),
    ):
        check(draw(ours), xt.to_numpy(draw(host)))
    for dtype, atol in ((xt.float32, 1e-5), (xt.float64, 1e-13)):
        for name in ("normal", "truncated_normal"):
            got, want = (getattr(g, name)(N, dtype=dtype) for g in (ours, host))
            check(got, xt.to_numpy(want), atol=atol)


def test_the_default_stream_goes_on_wherever_it_is_drawn(other_device):
    xt.random.seed(3)
    parts = [xt.random.uniform(4, device=each) for each in (None, other_device, None, "cpu")]
    assert parts[1].device is other_device
    check(Generator(3).uniform(16), np.concatenate([xt.to_numpy(part) for part in parts]))


def test_a_compiled_function_draws_on_from_the_default_stream(other_device):
    compiled = xt.compile(lambda: xt.random.uniform(2))
    for seed in (3, 4):
        xt.random.seed(seed)
        parts = [compiled(), compiled(), xt.random.uniform(2, device=other_device), compiled()]
        check(Generator(seed).uniform(8), np.concatenate([xt.to_numpy(part) for part in parts]))


def test_a_compiled_function_draws_one_stream_on_two_devices(other_device):
    def draws(seed):
        if seed is not None:
            xt.random.seed(seed)
        return [xt.random.uniform((2,), device=each) for each in (other_device, None, other_device)]

    found = []
    for f in (draws, xt.compile(draws)):
        xt.random.seed(3)
        found.append([x.tolist() for seed in (None, None, 5, 5) for x in f(seed)])
    assert found[0] == found[1]


def test_every_distribution_compiles_with_changing_parameters():
    def draw(generator, p):
        return [
            generator.uniform(5, high=p),
            generator.normal(5, std=p, dtype=xt.float32),
            generator.truncated_normal(5, low=p),
            generator.integers(-3, 9, 5),
            generator.bernoulli(p, 5),
            generator.categorical(xt.zeros((5, 3))),
            generator.permutation(5),
        ]

    compiled, ours, theirs = xt.compile(draw), Generator(0), Generator(0)
    for p in (0.2, 0.9, 0.5):
        for got, want in zip(compiled(ours, p), draw(theirs, p), strict=True):
            check(got, xt.to_numpy(want), atol=1e-6)


@pytest.mark.parametrize("make", [lambda: Generator(1), lambda: xt.random])
def test_state_and_seed_repeat_the_stream(make, other_device):
    generator = make()
    generator.seed(9)
    first = xt.to_numpy(generator.normal(5))
    saved = {name: x.to_device(other_device).copy() for name, x in generator.state().items()}
    second = xt.to_numpy(generator.normal(5))
    assert (first != second).all()
    generator.load_state(saved)
    check(generator.normal(5), second)
    generator.seed(9)
    check(generator.normal(5), first)


def test_a_generator_moves_and_draws_elsewhere(other_device):
    generator, want = Generator(4), xt.to_numpy(Generator(4).uniform(4))
    check(generator.uniform(2, device=other_device), want[:2])
    assert generator.to_device(other_device).device is other_device
    check(generator.uniform(2), want[2:])


@pytest.mark.parametrize("dtype", FLOATS)
def test_uniform(dtype):
    x = Generator(0).uniform(N, low=-1, high=3, dtype=dtype)
    assert x.dtype is dtype
    assert fits(x, stats.uniform(-1, 4))
    narrow = Generator(0).uniform(100, low=1, high=1 + xt.finfo(dtype).eps, dtype=dtype)
    check(narrow, np.ones(100))  # rounding must not reach `high`


@pytest.mark.parametrize("dtype", FLOATS)
def test_normal(dtype):
    x = Generator(0).normal(10 * N, mean=2, std=3, dtype=dtype)
    assert x.dtype is dtype
    assert fits(x, stats.norm(2, 3))
    beyond = (abs(xt.to_numpy(x) - 2) > 9).astype(int)
    assert has_shares(beyond, [1 - 2 * special.ndtr(-3), 2 * special.ndtr(-3)])


def test_neighbouring_draws_and_seeds_are_independent():
    first, second = (xt.to_numpy(Generator(seed).integers(0, 8, N)) for seed in (0, 1))
    assert has_shares(first[::2] * 8 + first[1::2], [1 / 64] * 64)
    assert has_shares(first * 8 + second, [1 / 64] * 64)
    assert Generator().uniform() != Generator().uniform()


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    "bounds", [(-2, 2), (0, np.inf), (-np.inf, np.inf), (-9, -8), (12.3, 13), (50, np.inf)]
)
def test_truncated_normal(bounds, dtype):
    low, high = bounds
    x = Generator(0).truncated_normal(N, low=low, high=high, mean=1, std=0.5, dtype=dtype)
    assert fits(x, stats.truncnorm(low, high, 1, 0.5))
    assert xt.all(xt.isfinite(x) & (x >= 1 + low / 2 - 1e-6) & (x <= 1 + high / 2))


def test_integers():
    x = Generator(0).integers(-3, 4, N, dtype=xt.int8)
    assert x.dtype is xt.int8
    assert has_shares(xt.to_numpy(x) + 3, [1 / 7] * 7)
    # A remainder alone would make the first third twice as likely as each of the others.
    large = xt.to_numpy(Generator(0).integers(0, 3 * 2**62, N, dtype=xt.uint64))
    assert has_shares((large >> 62).astype(int), [1 / 3] * 3)


def test_bernoulli():
    generator = Generator(0)
    assert has_shares(xt.to_numpy(generator.bernoulli(0.2, N)), [0.8, 0.2])
    draws = xt.to_numpy(generator.bernoulli(arr([0.0, 0.7, 1.0], np.float32), (N, 3)))
    assert draws.sum(axis=0)[::2].tolist() == [0, N]
    assert has_shares(draws[:, 1], [0.3, 0.7])


@pytest.mark.parametrize("dtype", FLOATS)
def test_categorical(dtype):
    logits = np.array([[0.0, 1.0, 2.0, -np.inf], [2.0, 0.0, 0.5, -np.inf]])
    draws = xt.to_numpy(Generator(0).categorical(arr(logits.T + 1e6, dtype), (N, 2), axis=0))
    for row, column in zip(logits, draws.T, strict=True):
        assert has_shares(column, special.softmax(row[:3]))
    assert Generator(0).categorical(arr(logits, dtype)).shape == (2,)


def test_permutation():
    generator = Generator(0)
    order = xt.to_numpy(generator.permutation(N))
    assert (np.sort(order) == np.arange(N)).all()
    triples = order[: N - 1].reshape(-1, 3).argsort(axis=1)
    assert has_shares(np.unique(triples, axis=0, return_inverse=True)[1], [1 / 6] * 6)
    columns = xt.to_numpy(generator.permutation(arr([range(9), range(9)]), axis=1))
    assert sorted(columns[0]) == list(range(9)) != list(columns[0]) == list(columns[1])


def test_shapes_and_array_parameters():
    generator = Generator(0)
    assert generator.normal().shape == ()
    assert generator.uniform((3, 0)).shape == generator.integers(0, 5, (3, 0)).shape == (3, 0)
    assert generator.permutation(0).shape == (0,)
    x = generator.normal(mean=arr([0, 100], np.float32), std=0)
    check(x, [0, 100], dtype=np.float32)
    slope = xt.grad(lambda std: xt.sum(Generator(1).normal(3, std=std)))(arr(2.0))
    check(slope, float(xt.sum(Generator(1).normal(3))), rtol=1e-12)


@pytest.mark.parametrize(
    ("draw", "error", "message"),
    [
        (lambda g: g.uniform(2, low=1, high=0), ValueError, "uniform: low"),
        (lambda g: g.uniform(2, high=np.inf), ValueError, "uniform: low"),
        (lambda g: g.uniform(2, dtype=xt.int32), TypeError, "uniform: dtype"),
        (lambda g: g.normal(2, std=-1), ValueError, "normal: std"),
        (lambda g: g.normal(2, mean=xt.ones((3, 2))), ValueError, "do not fit the shape"),
        (lambda g: g.truncated_normal(low=3), ValueError, "low must be below high"),
        (lambda g: g.integers(5, 5), ValueError, "is empty"),
        (lambda g: g.integers(257, dtype=xt.uint8), ValueError, "does not fit uint8"),
        (lambda g: g.bernoulli(arr([0.5, 1.5])), ValueError, "between 0 and 1"),
        (lambda g: g.categorical(arr([-np.inf, -np.inf])), ValueError, "every class"),
        (lambda g: g.seed(1.5), TypeError, "a seed must be an integer"),
        (lambda g: g.seed(2**64), ValueError, "64 bits"),
    ],
)
def test_bad_arguments(draw, error, message):
    with pytest.raises(error, match=message):
        xt.to_numpy(draw(Generator(0)))


@pytest.mark.devices("cpu")
def test_the_cipher_builds_as_cuda():
    kernel = 'extern "C" __global__ void run(u64 *x) { *x = threefry_below_u64(x[1], x[2], x[3]); }'
    assert nvrtc.build(source.complete("cuda", kernel), "90")
