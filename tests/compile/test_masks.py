"""Updates through a traced mask, and picks by a traced index."""

import functools

import numpy as np
import pytest
from control_support import agree, sample
from support import arr

import xtensor as xt
from xtensor._compile.stepping import Stepper
from xtensor._graph.masking import work_of


def updated(_, x, y):
    x, y, rows = x * 1, y * 1, x[:, 0] > 0
    x[x > 0] += 1
    x[rows] *= y[0, 0]
    y[:, y[0] < 0] /= 2
    mask = y > 0
    x[mask] = 2 - x[mask] / y[mask] ** 0.5
    return x, y


@pytest.mark.parametrize("mode", ["compile", "compile of grad"])
def test_updates_by_scalars(mode):
    agree(mode, updated, sample(3, 4), sample(3, 4, seed=1))


def other_mask(x):
    x[x > 0] = x[x < 0]


def changed_mask(x):
    mask = x > 0
    picked = x[mask]
    mask[0] = True
    x[mask] = picked


@pytest.mark.parametrize(
    "f",
    [other_mask, changed_mask, lambda x: x[x > 0], lambda x: x[x > 0] + x, lambda x: len(x[x > 0])],
)
def test_anything_else_has_no_shape(f):
    with pytest.raises(xt.TraceError, match="a shape depends on traced values"):
        xt.compile(f)(sample(3))


def test_what_is_not_picked_raises_nothing():
    def f(x):
        mask = x > 0
        x[mask] = 2 ** (x[mask] - 2)
        return x

    assert xt.compile(f)(xt.asarray([4, 0, -3])).tolist() == [4, 0, -3]


def by_plain_steps(on, table, memory, i):
    memory[i + xt.arange(2)] = xt.sin(table[i] * memory[i - 1])
    return memory, xt.sum(table[i + xt.arange(3)])


def by_branches(on, table, memory, i):
    def put(memory):
        memory[i] = xt.sin(table[i] * memory[i - 1])
        return memory, xt.sum(table[i + 1])

    return on.cond(table[i, 0] > 0, put, lambda memory: (memory, table[i, 1] ** 2), memory)


def by_inner_loops(on, table, memory, i):
    return memory, on.scan(lambda s, j: (xt.sin(s + table[i + j, 0]), None), 0.0, xt.arange(30))[0]


def steppers_of_gradient(step, monkeypatch):
    def f(on, table):
        memory, sums = on.scan(functools.partial(step, on, table), table, xt.arange(30) * 7)
        return xt.sum(memory * memory) + xt.sum(sums)

    steppers, record = [], Stepper.record
    monkeypatch.setattr(
        Stepper, "record", lambda self, *args: steppers.append(self) or record(self, *args)
    )
    agree("compile of grad", f, sample(5000, 4) / 50)
    return steppers


@pytest.mark.parametrize("step", [by_plain_steps, by_branches])
def test_a_few_rows_cost_only_those_in_a_loops_gradient(step, monkeypatch):
    steppers = steppers_of_gradient(step, monkeypatch)
    assert len(steppers) == 2
    assert all(work_of(each._step) < 1000 and not each._alternating for each in steppers)


def test_a_few_rows_cost_only_those_in_an_inner_loops_gradient(monkeypatch):
    steppers = steppers_of_gradient(by_inner_loops, monkeypatch)
    assert len(steppers) >= 2
    for each in steppers:
        assert work_of(each._step) < 2000
        assert all(each._graph.inputs[number].size < 10 for number in each._alternating)


@pytest.mark.parametrize("dtype", ["int8", "float32", "complex64"])
@pytest.mark.parametrize("axis", range(3))
def test_rows_are_picked_from_any_layout(axis, dtype):
    def f(x, rows):
        view, at = x[::-1, 1::2].mT, (slice(None),) * axis + (rows[::2],)
        picked = view[at]
        view[at] = picked[::-1] * 2 + 1
        return picked

    data, rows = np.arange(4 * 7 * 5).reshape(4, 7, 5) % 50, np.array([2, 9, -1, 9, 0, 9, 2])
    data = data.astype(dtype)
    x, view, at = arr(data), data[::-1, 1::2].mT, (slice(None),) * axis + (rows[::2],)
    np.testing.assert_array_equal(xt.compile(f)(x, arr(rows)), picked := view[at])
    view[at] = picked[::-1] * 2 + 1
    np.testing.assert_array_equal(x, data)


@pytest.mark.devices("cpu")
def test_a_loop_that_picks_rows_stays_in_c(monkeypatch):
    def step(table, row):
        table[row[None]] = table[(row[None] + 1) % 500] + 1
        return table, None

    f = xt.compile(lambda table, rows: xt.scan(step, table, rows)[0])
    monkeypatch.setattr("xtensor._backends.commands.CommandList.repeat", None)
    assert f(xt.zeros((500, 40)), xt.arange(499, -1, -1))[:, 0].tolist() == [*range(500, 0, -1)]
