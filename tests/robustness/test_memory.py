"""A full device is a MemoryError from which work goes on, and memory does not creep.

No test fills a device, which others may share: a pool is given a small limit instead.
"""

import gc
import tracemalloc

import pytest
from robustness.helpers import losses, step

import xtensor as xt
from benchmarks import memory

MIB = 1 << 20
HUGE = 1 << 50
pooled = pytest.mark.devices("cuda", "opencl")


def mebibytes(count):
    x = xt.zeros(count * MIB, dtype=xt.uint8)
    xt.synchronize()
    return x


@pytest.fixture
def small_device(device, monkeypatch):
    """Leaves the pool room for 40 MiB more."""
    losses(step)  # cuBLAS takes its workspace at the first product
    xt.release_memory()
    runtime = device._backend.runtime
    if device.kind == "cuda":  # a new pool, since an old one has room in its partly used blocks
        monkeypatch.setattr(runtime, "pool", type(runtime.pool)())
        runtime.pool.set_limit(size=40 * MIB)
    else:
        monkeypatch.setattr(runtime, "capacity", xt.memory_info().used + 40 * MIB)
    gc.disable()
    yield
    gc.enable()
    xt.release_memory()


@pooled
def test_the_error_names_size_and_device_and_work_goes_on(device, small_device):
    wanted, kept = losses(step), mebibytes(24)
    for grow in (xt.bitwise_invert, xt.compile(xt.bitwise_invert)):
        with pytest.raises(MemoryError, match=rf"{device} .* {24 * MIB:,} bytes"):
            int(grow(kept)[0])
    assert losses(step) == wanted
    del kept
    assert not xt.any(mebibytes(28)[-5:])


@pooled
def test_what_no_one_uses_is_freed_first(small_device):
    mebibytes(24)  # idle in the pool
    cycle = [mebibytes(28)]
    cycle.append(cycle)
    del cycle
    mebibytes(32)
    xt.release_memory()
    before = xt.memory_info().used
    xt.compile(lambda x: xt.cumulative_sum(x ^ 1)[-1] + 1)(xt.arange(MIB))
    assert xt.memory_info().used >= before + 16 * MIB  # its workspace
    mebibytes(32)


@pooled
def test_reading_and_releasing_the_pool():
    xt.release_memory()
    before = xt.memory_info()
    x = mebibytes(32)
    assert 32 * MIB <= xt.memory_info().used - before.used <= 36 * MIB
    del x
    assert xt.memory_info().used == before.used
    assert xt.memory_info().reserved >= before.used + 32 * MIB
    xt.release_memory()
    assert xt.memory_info() == before


@pooled
def test_growing_shapes_do_not_fill_the_pool(device, monkeypatch):
    xt.release_memory()
    monkeypatch.setattr(device._backend.runtime, "_pool_allowance", 0)
    before, most = xt.memory_info(), 0
    for size in range(MIB, 32 * MIB, MIB // 4):
        xt.empty(size, dtype=xt.uint8)
        most = max(most, xt.memory_info().reserved)
    assert most <= 3 * before.reserved + 256 * MIB


def wide(*shape):
    return xt.broadcast_to(xt.ones((), dtype=xt.float32), shape)


ABSURD = {
    "empty": lambda: xt.empty(HUGE),
    "zeros": lambda: xt.zeros((HUGE, HUGE)),
    "arange": lambda: xt.arange(HUGE),
    "linspace": lambda: xt.linspace(0, 1, HUGE),
    "eye": lambda: xt.eye(1 << 25),
    "normal": lambda: xt.random.normal(HUGE),
    "broadcast": lambda: wide(1 << 25, 1) + wide(1 << 25),
    "matmul": lambda: wide(1 << 25, 2) @ wide(2, 1 << 25),
    "repeat": lambda: xt.repeat(xt.ones(2), HUGE),
    "concat": lambda: xt.concat([wide(HUGE), wide(HUGE)]),
    "sort": lambda: xt.sort(wide(HUGE)),
    "fft": lambda: xt.fft.rfft(xt.ones(2), n=HUGE),
    "to_numpy": lambda: xt.to_numpy(wide(HUGE)).copy(),
    "layer": lambda: xt.nn.Dense(1 << 25, 1 << 25),
    "compiled": lambda: xt.compile(lambda x: x + 1)(wide(HUGE)),
}


@pytest.mark.parametrize("name", ABSURD)
def test_an_absurd_shape_is_refused(name):
    with pytest.raises(MemoryError):
        ABSURD[name]()
    assert xt.sum(xt.arange(4)) == 6


def test_a_size_beyond_64_bits_does_not_wrap_around(device):
    with pytest.raises(ValueError if device.kind == "cpu" else MemoryError):  # NumPy's own
        wide(1 << 32, 1) + wide(1 << 32)


@pytest.mark.parametrize("name", ["eager steps", "compiled steps"])
def test_steps_leave_nothing_behind(name):
    """Counts of objects and of the pool's bytes are exact, unlike the resident size."""
    _, early, late = memory.measure(memory.WORKLOADS[name](), [20, 40, 140])
    assert late.arrays == early.arrays
    assert late.used - early.used < 16 << 10  # a CUDA graph may yet give the batch a fixed place
    assert late.objects - early.objects < 50  # one for each step would be 100


def test_shapes_leave_no_array_behind():
    early, late = memory.measure(memory.WORKLOADS["eager shapes"](), [5, 30])
    assert late.used == early.used
    assert late.arrays == early.arrays


def test_a_new_shape_keeps_no_kernel_source_of_its_own():
    def work(sizes):
        for size in sizes:
            xt.sum(xt.ones((size, 7), dtype=xt.int16) * 3, axis=1)

    work(range(301, 311))
    tracemalloc.start()
    try:
        work(range(311, 411))
        gc.collect()
        kept = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/source.py")])
    finally:
        tracemalloc.stop()
    assert sum(each.size for each in kept.traces) < 30 << 10  # 300 sources have 800 KiB


@pooled
def test_a_slightly_larger_array_takes_the_same_block():
    xt.release_memory()
    xt.empty(8 * MIB + 1024, dtype=xt.uint8)
    before = xt.memory_info().reserved
    for more in range(2, 100):
        xt.empty(8 * MIB + 1024 * more, dtype=xt.uint8)
    assert xt.memory_info().reserved <= before
