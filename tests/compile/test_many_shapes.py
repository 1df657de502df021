"""After the first few shapes a GPU's kernels are shared, and give the bits of a shape's own."""

import itertools

import numpy as np
import pytest
from programs import Program
from robustness.helpers import THREADS, in_threads
from support import arr, check

import xtensor as xt
from xtensor import nn
from xtensor._backends.kernels import specialization
from xtensor._backends.kernels.specialization import EARLY_LAYOUTS, EARLY_PROGRAMS

pytestmark = [
    pytest.mark.devices("cuda", "opencl"),
    pytest.mark.filterwarnings("ignore:.* has been compiled"),
]
HOT_CALLS = 24


@pytest.fixture(autouse=True)
def _hot_sooner(monkeypatch):
    monkeypatch.setattr(specialization, "HOT_CALLS", HOT_CALLS)


@pytest.fixture
def sources(device, own_kernels, monkeypatch):
    """The kernels that are asked for during the test, as in a new process."""
    runtime, asked = device._backend.runtime, set()
    program = runtime.program
    monkeypatch.setattr(runtime, "program", lambda text: asked.add(text) or program(text))
    monkeypatch.setattr(device._backend, "shortcuts", {})
    return asked


def sample(*shape, dtype="float32"):
    return np.random.default_rng(shape).normal(size=shape).astype(dtype)


def standardized(xp, x):
    """Its sizes reach the kernel as lengths, strides, an offset and a divisor."""
    x = x[:, x.shape[1] // 4 * 2 + 1 :]
    return (x - xp.mean(x, axis=1, keepdims=True)) / xp.std(x, axis=1, keepdims=True)


def test_later_shapes_of_a_compiled_function_build_nothing(sources, schedules):
    compiled, counts = xt.compile(lambda x: standardized(xt, x)), []
    for width in range(132, 132 + 4 * (EARLY_PROGRAMS + 12), 4):
        data = sample(5, width)
        check(compiled(arr(data)), standardized(np, data), atol=1e-5)
        counts.append(len(sources))
    assert counts[0] < counts[1]
    assert counts[-1] == counts[EARLY_PROGRAMS]


@pytest.mark.devices("opencl")  # on cuda it is cuBLAS
def test_later_shapes_of_an_eager_product_build_nothing(sources):
    b, counts = np.round(sample(64, 256)), []
    for rows in range(1100, 1100 + EARLY_LAYOUTS + 8):
        a = np.round(sample(rows, 64))
        check(arr(a) @ arr(b), a @ b)
        counts.append(len(sources))
    assert counts[0] < counts[1]
    assert counts[-1] == counts[EARLY_LAYOUTS]


def test_one_program_has_its_own_kernels_for_any_number_of_sizes(sources):
    compiled = xt.compile(lambda arrays: [xt.sum(x, axis=1) for x in arrays])
    arrays = [arr(sample(3, width)) for width in range(70, 72 + EARLY_PROGRAMS)]
    compiled(arrays)
    assert len(sources) == len(arrays)
    for _ in range(HOT_CALLS):
        compiled(arrays)
    assert len(sources) == len(arrays)


def until_hot(sources, f, *args):
    """The results with shared kernels, and with those that many calls bring."""
    first = f(*args)
    shared = len(sources)
    for _ in range(HOT_CALLS - 1):
        f(*args)
    assert len(sources) == shared
    last = f(*args)
    assert len(sources) > shared
    return first, last


def same_bits(first, last):
    for a, b in zip(first, last, strict=True):
        assert xt.to_numpy(a).tobytes() == xt.to_numpy(b).tobytes()


def test_an_eager_convolution_turns_hot(sources, shared_kernels):
    x, w = arr(sample(2, 34, 34, 32)), arr(sample(3, 3, 32, 32))
    same_bits(*until_hot(sources, lambda: [nn.conv2d(x, w)]))


def layer_gradients(x, w):
    def loss(x, w):
        hidden = nn.gelu(x @ w / 7)
        return xt.mean(nn.softmax(standardized(xt, hidden)) ** 1.7)

    return xt.grad(loss, argnums=(0, 1))(x, w)


def folded_constants(x, w):
    filled = xt.full((50, 1, 1), 0.3, dtype=x.dtype) * xt.full(x.shape, 1.9, dtype=x.dtype)
    return xt.tanh(filled) + x, 2.0**x, xt.abs(w) ** 0.5, xt.exp(xt.where(w > 0, 0.7, -1.3))


def other_dtypes(x, w):
    whole, turned = xt.astype(x * 50, xt.int8), xt.astype(w, xt.complex64) * (0.3 - 2j)
    return whole // -7, xt.astype(whole, xt.uint64) + (2**64 - 3), (whole > 3) ^ True, turned / 3


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("f", [layer_gradients, folded_constants, other_dtypes])
def test_a_hot_program_has_the_same_bits(f, dtype, sources, shared_kernels, schedules):
    x, w = arr(sample(131, 64, dtype=dtype)), arr(sample(64, 132, dtype=dtype))
    first, last = until_hot(sources, xt.compile(f), x, w)
    same_bits(first, last)
    for got, wanted in zip(first, f(x, w), strict=True):
        check(got, xt.to_numpy(wanted), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_signs_of_zeros_and_nans_stay(dtype, sources, shared_kernels):
    def f(x):
        signed = xt.minimum(-0.0, x), xt.maximum(x, 0.0), x * -1, x / -1, x // -1, -0.0 - x, x * -3
        return [xt.signbit(each) for each in signed]

    x = arr([0.0, -0.0, np.nan, -np.nan, np.inf, 2], dtype)
    same_bits(*until_hot(sources, xt.compile(f), x))


def test_a_random_index_shares_its_kernel(sources, shared_kernels):
    draw, counts = xt.compile(lambda size: xt.random.integers(0, size, 500)), set()
    for size in (5, 6, 7):
        assert set(xt.to_numpy(draw(size))) == set(range(size))
        counts.add(len(sources))
    assert len(counts) == 1


def test_a_program_goes_on_if_its_own_kernels_cannot_be_built(device, shared_kernels, monkeypatch):
    def refuse(text):
        raise MemoryError

    compiled, x = xt.compile(lambda x: x * 3), arr([1, 2])
    for _ in range(HOT_CALLS):
        compiled(x)
    monkeypatch.setattr(device._backend.runtime, "program", refuse)
    with pytest.raises(MemoryError):
        compiled(x)
    assert xt.to_numpy(compiled(x)).tolist() == [3, 6]


@pytest.mark.parametrize("seed", range(300, 306))
def test_random_programs(seed, sources, shared_kernels, gpu_shapes):
    program, x = Program(seed, steps=10, mixed=True), arr(sample(40, 36, dtype="float64"))
    same_bits(*until_hot(sources, xt.compile(lambda x: program(xt, x)[-2:]), x))


def test_more_sizes_than_a_launch_can_take(shared_kernels):
    data = [sample(2, 2 + n, 3) for n in range(100)]
    results = xt.compile(lambda arrays: [x.mT * (2 + x.size) for x in arrays])(list(map(arr, data)))
    for got, x in zip(results, data, strict=True):
        check(got, x.mT * (2 + x.size))


def test_threads_go_on_drawing_while_a_program_turns_hot(shared_kernels):
    compiled, calls = xt.compile(lambda: xt.random.uniform(8)), 2 * HOT_CALLS // THREADS
    drawn = in_threads(lambda _: [xt.to_numpy(compiled()).tobytes() for _ in range(calls)])
    assert len(set(itertools.chain(*drawn))) == calls * THREADS
