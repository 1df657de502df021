"""Command lists, the cache of eager launches, and CUDA's graphs on a runtime that imitates them."""

import numpy as np
import pytest
from support import arr, check

import xtensor as xt
from xtensor._backends.commands import CommandList, placeholder
from xtensor._backends.cuda.graphs import GraphReplay, Graphs
from xtensor._backends.kernels.specialization import Specializer
from xtensor._core.storage import Storage

on_kernels = pytest.mark.devices("cuda", "opencl")


@on_kernels
def test_scalars_that_change_share_one_shortcut(device, monkeypatch):
    x, i = arr([1, 2], "float32"), arr([1, 2], "int8")
    monkeypatch.setattr(device._backend, "shortcuts", {})
    counts = set()
    for n in (3, -3, 0):
        check(xt.where(x > 1, n / 2, 7.0 - n), [7 - n, n / 2])
        check(n - i, [n - 1, n - 2])
        counts.add(len(device._backend.shortcuts))
    assert len(counts) == 1
    assert [bool(xt.signbit(x * zero)[0]) for zero in (0.0, -0.0)] == [False, True]


@on_kernels
def test_a_shortcut_follows_its_operands(device):
    def halves(backend, x):
        doubled = backend.map(xt._core.elementwise_ops.ADD, (x[4:], x[4:]), (4,), x.dtype)
        return backend.copy(doubled[1:]), backend.copy(x[::-1])

    data = np.arange(24, dtype="float32")
    x = arr(data)
    shortcut = device._backend.shortcut(halves, [x[1:9]])
    for start in (1, 13):
        doubled, backwards = shortcut(x[start : start + 8])
        check(doubled, 2 * data[start + 5 : start + 8])
        check(backwards, data[start : start + 8][::-1])


class Memory:
    def __init__(self, gpu, value):
        self.ptr = 256 * (len(gpu.cells) + 1)
        gpu.cells[self.ptr] = value


class Gpu:
    """Memory of one number to an address. Like CUDA's, its graphs have their addresses built in."""

    def __init__(self):
        self.cells, self.capturing, self.captures, self.replays = {}, None, 0, 0

    def allocate(self, nbytes):
        return Memory(self, None)

    def copy(self, target, source, nbytes):
        self.cells[target] = self.cells[source]

    def add(self, *arrays):
        addresses = [x._storage.buffer.ptr + x._offset * x.dtype.itemsize for x in arrays]
        if self.capturing is None:
            self._add(*addresses)
        else:
            self.capturing.append(addresses)

    def _add(self, out, a, b):
        self.cells[out] = self.cells[a] + self.cells[b]

    def capture(self, work):
        self.capturing = graph = []
        work()
        self.capturing, self.captures = None, self.captures + 1
        return graph

    def replay(self, graph):
        self.replays += 1
        for addresses in graph:
            self._add(*addresses)


@pytest.fixture
def gpu():
    return Gpu()


@pytest.fixture
def step(gpu, device):
    """`total += x; out = total + x`, on the memory of x, total and out."""
    x, total, out = arrays = [placeholder((), xt.float32, device) for _ in range(3)]
    commands = CommandList(Specializer())
    commands.add(gpu.add, total, total, x)
    commands.add(gpu.add, out, total, x)
    commands.parameters = [each._storage for each in arrays]
    replay = GraphReplay(gpu, commands, [False, True], 1)
    yield lambda *memory, start=0: replay.run(list(memory), [start, 0, 0])
    assert all(each.buffer is None for each in commands.parameters)


@pytest.mark.devices("cpu")
def test_addresses_that_come_again_get_one_graph(gpu, step):
    x, total, out = (Memory(gpu, value) for value in (1, 0, None))
    for number in range(1, 6):
        step(x, total, out)
        assert (gpu.cells[total.ptr], gpu.cells[out.ptr]) == (number, number + 1)
    assert (gpu.captures, gpu.replays) == (1, 4)


@pytest.mark.devices("cpu")
def test_a_batch_and_a_result_that_keep_moving_are_staged(gpu, step):
    data, total, outs = Memory(gpu, 0), Memory(gpu, 0), []
    for number in range(20):
        gpu.cells[data.ptr + 4 * number] = number
        outs.append(Memory(gpu, None))
        step(data, total, outs[-1], start=4 * number)
    assert [gpu.cells[out.ptr] for out in outs] == [n * (n + 1) // 2 + n for n in range(20)]
    assert (gpu.captures, gpu.replays) == (1, 14)


@pytest.mark.devices("cpu")
def test_a_written_input_is_never_staged(gpu, step):
    x, out, totals = Memory(gpu, 1), Memory(gpu, None), [Memory(gpu, n) for n in range(20)]
    for total in totals * 2:
        step(x, total, out)
    assert [gpu.cells[total.ptr] for total in totals] == list(range(2, 22))
    assert gpu.captures == 0  # each address has been forgotten before it comes again


@pytest.mark.devices("cpu")
def test_layers_that_take_turns_each_get_a_graph(gpu):
    graphs, x = Graphs(gpu, 4), Memory(gpu, 1)
    totals = [Memory(gpu, n) for n in range(3)]

    def over(memory):
        return xt.Array(Storage(memory, 1, xt.float32, None), xt.float32, (), ())

    for total in totals * 4:
        graphs.run((total.ptr, x.ptr), gpu.add, over(total), over(total), over(x))
    assert [gpu.cells[total.ptr] for total in totals] == [4, 5, 6]
    assert (gpu.captures, gpu.replays) == (3, 9)


def test_replays_follow_their_arguments_from_memory_to_memory():
    def f(xp, x, w):
        y = xp.cumulative_sum(x, axis=0) @ w
        return xp.sort(y, axis=1) + x, y.sum(axis=0)

    compiled, rng = xt.compile(lambda x, w: f(xt, x, w)), np.random.default_rng(0)
    rows = rng.integers(-9, 9, (5, 8, 8)).astype("float32")
    stack, w = xt.asarray(rows, copy=True), xt.asarray(rows[0], copy=True)
    for turn, number in enumerate((0, 0, 1, 1, 4, 0, 2, 2, 3)):
        x = stack[number] if turn % 3 else stack[number].copy()
        for got, wanted in zip(compiled(x, w), f(np, rows[number], rows[0]), strict=True):
            np.testing.assert_array_equal(xt.to_numpy(got), wanted)
        del x, got
        if turn % 2:
            xt.release_memory()
