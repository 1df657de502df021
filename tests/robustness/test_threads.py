"""Eight threads share the devices, and each gets what it would get alone."""

import functools
import logging
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from robustness.helpers import THREADS, batch, in_threads, learner, loss, losses, step
from support import arr, check

import xtensor as xt


def test_one_kernel_with_each_threads_arrays(other_device):
    def work(number):
        x = arr(np.arange(50) + number)
        for turn in range(100):
            y = (x * number + turn).to_device(other_device)
            check(y, (np.arange(50) + number) * number + turn)

    in_threads(work)


def test_deep_products_whose_sums_are_split(is_real_gpu):
    depth = 1 << 16 if is_real_gpu else 1 << 9

    def work(number):
        a = xt.full((64, depth), number + 1, dtype=xt.float32)
        product = xt.compile(xt.matmul) if number % 2 else xt.matmul
        products = [product(a, a.T) for _ in range(200 if is_real_gpu else 5)]
        check(xt.stack(products), np.full((len(products), 64, 64), depth * (number + 1) ** 2, "f"))

    in_threads(work)


def test_kernels_that_are_built_at_the_same_time(tmp_path, monkeypatch):
    monkeypatch.setenv("XTENSOR_CACHE", str(tmp_path))
    data, filters = np.arange(90, dtype="int16").reshape(9, 10), list(warnings.filters)

    def work(number):
        name = ("bitwise_xor", "bitwise_or")[number % 2]
        check(getattr(xt, name)(arr(data).T, number), getattr(np, name)(data.T, number))

    in_threads(work)
    assert warnings.filters == filters


@pytest.mark.devices("opencl")
def test_kernel_objects_are_made_without_a_warning(device, monkeypatch, recwarn):
    monkeypatch.setattr("pyopencl._PYOPENCL_NO_CACHE", True)  # as on a new machine
    build, text = device._backend.runtime._build, "__kernel void run(__global int *x) { *x = 1; }"
    build(text)
    in_threads(lambda _: [build(text) for _ in range(20)])
    assert not recwarn.list


def test_gradients_of_one_model():
    (model, opt), batches = learner(), [batch(number) for number in range(THREADS)]
    wanted = [xt.grad(loss)(model, *each) for each in batches]

    def work(number):
        for _ in range(10):
            for name, g in xt.grad(loss)(model, *batches[number]).items():
                check(g, wanted[number][name])

    in_threads(work)
    opt.step(model, wanted[0])  # no thread has left the weights locked


def test_second_derivatives_through_one_array():
    shared = arr([1, 2, 3], "float32")

    def work(number):
        slope = xt.grad(lambda x: xt.sum(shared * x * x * x))
        for _ in range(20):
            check(xt.grad(slope)(arr(number, "float32")), 36 * number)

    in_threads(work)


def test_one_compiled_step_from_its_first_call():
    compiled = xt.compile(step)
    got = in_threads(lambda number: losses(compiled, number, steps=20))
    wanted = [losses(step, number, steps=20) for number in range(THREADS)]
    np.testing.assert_allclose(got, wanted, rtol=1e-3)


def test_programs_share_the_workspace_beside_eager_calls():
    def chain(x, scale):
        for _ in range(3):
            x = xt.cumulative_sum(x @ x * scale, axis=0) % 7
        return x

    programs = [xt.compile(chain), xt.compile(chain), chain]

    def work(number):
        data = np.random.default_rng(number).integers(0, 7, (8 + 4 * (number % 2),) * 2)
        x, wanted = arr(data, "float32"), data
        for _ in range(3):
            wanted = np.cumsum(wanted @ wanted * (number + 1), axis=0) % 7
        for turn in range(30):
            check(programs[(number + turn) % 3](x, number + 1.0), wanted)
            if turn % 10 == number:
                xt.release_memory()

    in_threads(work)


@pytest.mark.devices("cuda", "opencl")
def test_kernels_are_unloaded_while_they_and_others_run(device, monkeypatch):
    runtime = device._backend.runtime
    monkeypatch.setattr(runtime, "_programs", runtime._build)  # so nothing keeps a kernel

    def chain(x):
        for _ in range(4):
            x = xt.cumulative_sum(x) % 7
        return x

    data = np.arange(20)
    wanted = functools.reduce(lambda x, _: np.cumsum(x) % 7, range(4), data)
    check(chain(arr(data)), wanted)

    def work(number):
        x = arr(data)
        for _ in range(2):
            run = xt.compile(chain) if number % 2 else chain
            for _ in range(4):  # enough to record a CUDA graph
                x[...] = run(arr(data))
            del run
            check(x, wanted)

    in_threads(work)


def test_a_fused_kernel_that_has_threads_of_its_own():
    compiled = xt.compile(lambda x: x * x + 1)

    def work(number):
        x = xt.full(1 << 20, number, dtype=xt.float32)
        for _ in range(5):
            check(compiled(x), np.full(1 << 20, number * number + 1))

    in_threads(work)


@pytest.mark.devices("opencl")
def test_one_thread_at_a_time_is_in_the_opencl_queue(monkeypatch):
    import pyopencl

    from xtensor._backends.opencl import runtime

    inside, crowds = [], []

    def watched(call, *args, **options):
        inside.append(call)
        try:
            time.sleep(1e-4)
            crowds.append(len(inside))
            return call(*args, **options)
        finally:
            inside.pop()

    for module, name in ((pyopencl, "enqueue_copy"), (runtime, "_enqueue")):
        monkeypatch.setattr(module, name, functools.partial(watched, getattr(module, name)))
    totals = in_threads(lambda n: [float(xt.sum(xt.asarray([n, 1.0]) * 2)) for _ in range(5)])
    assert totals == [[2 * n + 2] * 5 for n in range(8)]
    assert set(crowds) == {1}


def test_no_random_number_is_drawn_twice():
    for source in (xt.random, xt.random.Generator()):

        def draw(_=None, source=source):
            return [xt.to_numpy(source.uniform(4, dtype=xt.float32)) for _ in range(20)]

        source.seed(0)
        together = in_threads(draw)
        source.seed(0)
        alone = [draw() for _ in range(THREADS)]
        np.testing.assert_array_equal(np.sort(together, axis=None), np.sort(alone, axis=None))


def test_one_compiled_function_draws_no_number_twice():
    compiled = xt.compile(lambda: xt.random.uniform(1 << 12, dtype=xt.float32))
    xt.random.seed(0)
    drawn = in_threads(lambda _: [xt.to_numpy(compiled()).tobytes() for _ in range(10)])
    assert len({each for draws in drawn for each in draws}) == 10 * THREADS


def test_the_traces_of_one_function_draw_no_number_twice(other_device):
    with xt.default_device(other_device):  # so each trace has to catch up with a second counter
        xt.compile(lambda: xt.random.uniform(3))()

    def draws(compiled, number):
        return [xt.to_numpy(compiled(4096 << number % 4))[:8].tobytes() for _ in range(30)]

    for _ in range(10):
        drawn = in_threads(functools.partial(draws, xt.compile(lambda n: xt.random.uniform(n))))
        assert len({each for some in drawn for each in some}) == 30 * THREADS


@pytest.mark.devices("cpu")
def test_different_shapes_of_one_function_run_at_once():
    together = threading.Barrier(THREADS, timeout=60)

    def meet(x, *, out):
        together.wait()
        out[...] = x

    compiled = xt.compile(xt.custom_op("meet", shape=lambda x: x, cpu=meet))
    in_threads(lambda number: check(compiled(xt.arange(number + 1)), np.arange(number + 1)))


@pytest.mark.devices("cpu")
def test_a_custom_op_may_call_its_caller_with_another_shape():
    def halved(x, *, out):
        out[...] = x if len(x) == 1 else np.repeat(xt.to_numpy(cycle(arr(x[::2]))), 2)

    coarse = xt.custom_op("coarse", shape=lambda x: x, cpu=halved)

    @xt.compile
    def cycle(x):
        x += 1
        return coarse(x)

    check(cycle(xt.zeros(4)), [3, 3, 3, 3])


def test_a_trace_follows_a_function_that_another_thread_runs_meanwhile():
    settings = {"gain": 1.0}
    x = xt.ones(2)

    def f(x, logger):
        logger.warning("half way")
        return x * settings["gain"]

    class Interrupting(logging.Handler):
        def emit(self, record):
            with ThreadPoolExecutor(1) as pool:
                pool.submit(f, x, logging.Logger("silent", logging.ERROR)).result()

    logger = logging.Logger("race")
    logger.addHandler(Interrupting())
    compiled = xt.compile(lambda x: f(x, logger))
    assert float(compiled(x)[0]) == 1
    settings["gain"] = 2.0
    assert float(compiled(x)[0]) == 2
