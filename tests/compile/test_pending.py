"""Results that wait to be fused change nothing but the time."""

import concurrent.futures
import contextlib
import math
import threading

import numpy as np
import pytest
from half_support import draw
from programs import Program

import xtensor as xt
from xtensor._backends.kernels import chains
from xtensor._core import pending, terms

pytestmark = pytest.mark.usefixtures("gpu_shapes", "all_pending")
on_gpu = pytest.mark.devices("opencl", "cuda")
f32 = xt.float32


@contextlib.contextmanager
def setting(module, name, value):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(module, name, value)
        yield


def bits(results):
    """A NaN is any NaN."""
    data = [xt.to_numpy(x) for x in results]
    return [
        (x.dtype, x.shape, np.where(x == x, x, np.zeros_like(x)).tobytes(), (x != x).tobytes())
        for x in data
    ]


def same_either_way(f):
    """Without pending results, with their kernels, and before those are built."""
    with setting(pending, "LEAST", math.inf):
        wanted = bits(f())
    with setting(chains, "PATIENCE", math.inf):
        assert bits(f()) == wanted
    assert bits(f()) == wanted


@pytest.fixture
def launches(device, monkeypatch):
    """For each kernel that is launched, the sizes of its arrays' memory."""
    runtime, log = device._backend.runtime, []
    launch = runtime.launch

    def noting(program, groups, size, words, *arrays):
        launch(program, groups, size, words, *arrays)
        log.append([x._storage.size for x in arrays])

    monkeypatch.setattr(runtime, "launch", noting)
    monkeypatch.setattr(device._backend, "shortcuts", {})
    return log


def run_program(seed, shape):
    program = Program(seed, steps=10, mixed=True, writes_arguments=True)
    memory = np.random.default_rng(seed).normal(size=(2, *shape))
    # On cpu the second argument is NumPy's memory, which changes behind our back.
    results = program(xt, xt.asarray(memory[0], copy=True), xt.asarray(memory[1]))
    memory[1] = 7
    return results[-1 :: -(1 + seed % 4)]


def seeds(device):
    is_quick = device.kind != "opencl" or device._backend.runtime.cl_device.type & 4  # a GPU
    return range(40 if is_quick else 3)


@pytest.mark.parametrize("shape", [(6, 8), (16, 40, 128)], ids=str)
def test_random_programs(shape, device):
    for seed in seeds(device):
        same_either_way(lambda seed=seed: run_program(seed + len(shape) * 100, shape))


def test_random_programs_in_threads(device):
    def in_threads():
        with concurrent.futures.ThreadPoolExecutor(4) as threads:
            made = list(threads.map(work, [*seeds(device)] * 2))
        return [x for each in made for x in each]

    def work(seed):
        with xt.default_device(device):
            results = run_program(seed + 200, (6, 8))
            xt.synchronize() if seed % 2 else None
            return results

    same_either_way(in_threads)


def test_gradients_of_random_programs(device):
    for seed in seeds(device)[::3]:
        program, x = Program(seed, steps=8), draw(f32, 4, 6)
        gradient = xt.grad(lambda x, p=program: sum(xt.sum(xt.sin(y)) for y in p(xt, x)))
        same_either_way(lambda gradient=gradient, x=x: [gradient(x)])


@pytest.mark.parametrize(
    ("dtype", "shape"), [(f32, (3000, 64)), (xt.bfloat16, (64, 5000)), (f32, (90000, 3))], ids=str
)
def test_a_sum_keeps_its_order(dtype, shape):
    x, row = draw(dtype, *shape), draw(dtype, shape[1])

    def sums():
        views = [(lambda y: y, 0), (lambda y: y, 1), (lambda y: y.T, None), (lambda y: y[1:], None)]
        totals = [xt.sum(view(xt.tanh(x - row)), axis=axis) for view, axis in views]
        return [*totals, xt.argmax(x * row, axis=0)]

    same_either_way(sums)


def test_views_of_pending_results():
    x, column = draw(f32, 12, 8), draw(f32, 12, 1)

    def views():
        y = x * column + 1
        shifted = (y * 2)[1:] - (y * 3)[-2::-1]
        return [
            shifted,
            (y - x).reshape(4, 24)[:, ::2] * 2,
            (y + y).reshape(8, 12) + y.T,
            -y.view(xt.int32),
        ]

    same_either_way(views)


def test_a_result_has_the_values_of_its_call():
    step = xt.compile(lambda x: x.__iadd__(1))
    for change in [
        lambda x: x.__setitem__(0, 9),
        lambda x: x.__setitem__(xt.asarray([1]), 9),
        lambda x: x.__imul__(x),
        step,
        lambda x: np.asarray(x).fill(5),
    ]:
        for is_stored in (True, False):
            x = xt.arange(4.0) + 1
            xt.synchronize() if is_stored else None
            y = x * 2
            change(x)
            assert (y + 1).tolist() == [3, 5, 7, 9]


@pytest.mark.devices("cpu")
def test_numpys_memory_is_read_at_once_until_numpy_lets_go():
    data = np.ones(1 << 20, np.float32)
    x, part = xt.asarray(data), data[:5]
    del data
    y = x * 2
    part[...] = 3
    assert y[0] == 2 and not pending.waits(x * 2)
    del part
    assert pending.waits(y := x * 2)
    exported = np.asarray(x)
    z = x * 2
    exported[...] = 4
    assert y[0] == z[0] == 6


def test_errors_come_from_the_call():
    x = xt.arange(6) * 2
    with pytest.raises(ValueError, match="broadcast"):
        x + xt.arange(5)
    with xt.autograd.detect_anomaly(), pytest.raises(FloatingPointError, match="divide"):
        (x * 1.0) / 0


@on_gpu
def test_a_chain_is_one_kernel_that_stores_no_temporaries(launches):
    x, row = draw(f32, 50, 8), draw(f32, 8)
    y = xt.exp((x - row) * 0.5)[::2].T + 1
    y *= y
    assert not launches
    xt.synchronize()
    assert launches == [[400, 8, 200]]
    total = xt.sum((x * row) ** 2, axis=1)
    assert launches[1:] == [[400, 8, 50]] and total.shape == (50,)


@on_gpu
def test_a_result_that_is_held_is_soon_stored(launches):
    a, b = draw(f32, 64), draw(f32, 64, seed=1)
    y = a * b
    for _ in range(5):
        y.sum()
    assert list(map(len, launches)) == [3, 3, 4, 2, 2]


@on_gpu
def test_other_scalars_and_sizes_need_no_build(device, monkeypatch):
    runtime, sources = device._backend.runtime, set()
    program = runtime.program
    arrays = [draw(f32, size) for size in (100, 101, 777)]
    monkeypatch.setattr(runtime, "program", lambda text: sources.add(text) or program(text))
    for number, x in enumerate(arrays):
        assert bits([x * (number + 0.5) + 2]) == bits(
            [xt.to_numpy(x) * np.float32(number + 0.5) + 2]
        )
    assert len(sources) == 1


@on_gpu
def test_a_chain_that_runs_once_builds_nothing(launches, monkeypatch):
    monkeypatch.setattr(chains, "PATIENCE", 16)
    x, counts = draw(f32, 64), []
    for _ in range(3):
        launches.clear()
        (xt.sin(x) * 3 - x).tolist()
        builders = [each for each in threading.enumerate() if each.name == chains._BUILDER]
        assert not builders or counts
        counts.append(len(launches))
        for each in builders:
            each.join()
    assert counts[0] == 3 and counts[2] == 1


@on_gpu
def test_waiting_results_keep_little_memory_alive(device):
    def used():
        return device._backend.target.pool_bytes()[0] / (4 << 12)

    before, masks, total = used(), [], 0
    for seed in range(12):
        masks.append(draw(f32, 1 << 12, seed=seed) > draw(f32, 1 << 12))
        total = total + draw(f32, 1 << 12)
        assert used() - before <= len(masks) / 4 + 6


def test_a_long_chain_is_cut():
    x = xt.zeros(8)
    for _ in range(2000):
        x = x + 1
    assert x.tolist() == [2000] * 8


def test_a_profile_has_each_op_and_no_earlier_one():
    x = draw(f32, 8) * 2 + 1
    with xt.profile() as profile:
        assert not pending.waits(x)
        xt.exp(x) - x
    assert len(profile.events) == 2


@pytest.mark.devices("cpu")
def test_numpys_functions_of_reversed_arrays():
    x = draw(xt.float64, 64, 64, low=0.1, high=3)
    same_either_way(lambda: [xt.exp((x * 2)[::-1, ::-1]), xt.atan2(x[::-1, ::-1], x * 2) + 1])


@on_gpu
def test_one_element_needs_no_others(launches, monkeypatch):
    monkeypatch.setattr(pending, "LEAST", 8)
    x = draw(f32, 4000)
    y = x * 2 + 1
    assert y[5].item() == np.float32(x[5].item()) * 2 + 1
    assert pending.waits(y) and launches[0] == [4000, 1]


@on_gpu
def test_a_sum_across_the_rows_of_its_operands_is_a_kernel_of_its_own(launches):
    x = draw(f32, 64, 32)
    total = xt.sum(xt.abs(x.T) * 2, axis=1)
    assert launches == [[2048, 2048], [32, 2048]]
    assert bits([total]) == bits([xt.sum(xt.asarray(abs(xt.to_numpy(x).T) * 2).copy(), axis=1)])


def test_a_ctrl_c_while_a_result_is_handed_over(monkeypatch):
    x = xt.asarray([1.0, 1.0], copy=True)
    y, forget = x * 2, terms.Term.forget_formula
    for when in (lambda term: None, forget):
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(terms.Term, "forget_formula", lambda t, when=when: interrupt(when(t)))
            xt.synchronize()
    x += 10
    assert (y + 1).tolist() == [3, 3]
    y[0] = 50
    assert (y + 1).tolist() == [51, 3]


def test_a_gradient_at_a_result_that_is_half_handed_over(monkeypatch):
    y = xt.ones(8, dtype=f32) * 2 + 1
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(terms.Term, "forget_formula", lambda term: term.is_held and interrupt(term))
        xt.to_numpy(y)
    assert xt.grad(lambda y: xt.sum(y * y))(y).tolist() == [6] * 8


def interrupt(_):
    raise KeyboardInterrupt
