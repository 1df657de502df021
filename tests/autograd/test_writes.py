"""Gradients through views and in-place writes."""

import gc
import weakref

import numpy as np
import pytest
from programs import Program
from support import arr, check, numeric_grad

import xtensor as xt


def total(xp, program, x):
    return sum(xp.sum(xp.sin(y + n)) for n, y in enumerate(program(xp, x)))


def check_program(seed):
    program, a = Program(seed), np.random.default_rng(seed).normal(size=(3, 4))
    value, g = xt.value_and_grad(lambda x: total(xt, program, x))(arr(a))
    check(value, total(np, program, a), rtol=1e-10)
    check(g, numeric_grad(lambda x: total(np, program, x), a), rtol=1e-5, atol=1e-5)
    xt.autograd.check_grad(lambda x: total(xt, program, x), arr(a), order=2, step=1e-6, rtol=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_random_programs(seed):
    check_program(seed)


@pytest.mark.devices("cpu")
def test_more_random_programs():
    for seed in range(8, 80):
        check_program(seed)


def test_table_filled_in_place():
    def f(xp, x):
        table = xp.ones((4, 3))
        last = table[3]  # a view taken before the writes
        for t in range(1, 4):
            table[t] = xp.tanh(table[t - 1] * x[t - 1]) + x[0]
        table[1, 1:] = 0.0
        table[2] *= table[1]
        return xp.sum(table * table) + xp.sum(last)

    a = np.random.default_rng(7).normal(size=(3, 3))
    value, g = xt.value_and_grad(lambda x: f(xt, x))(arr(a))
    check(value, f(np, a), rtol=1e-12)
    check(g, numeric_grad(lambda x: f(np, x), a), atol=1e-7)


def test_constants_and_indices_overwritten_after_use():
    def f(x):
        scale, index, mask = arr([2.0, 3.0]), arr([1, 1]), arr([True, False])
        y = xt.where(mask, x[index] * scale, x)
        scale[...], index[...], mask[...] = 0, 0, False
        return xt.sum(y)

    check(xt.grad(f)(arr([1.0, 1.0])), [0, 3])


@pytest.mark.devices("cpu")
def test_memory_that_numpy_changes_after_use():
    before, during = np.array([2.0, 3.0]), xt.full(2, 5.0)

    def f(x):
        y = xt.sum(x * xt.asarray(before) * during)
        before[:] = 0
        np.asarray(during)[:] = 0
        return y

    check(xt.grad(f)(xt.ones(2)), [10, 15])


def test_pullback_outlives_writes_to_inputs_and_outputs():
    x = xt.asarray([1.0, 2.0])
    y, pullback = xt.vjp(lambda x: xt.exp(x * x), x)
    want = 2 * np.array([1, 2]) * np.exp([1, 4])
    x[...], y[...] = 0, 0
    for _ in range(2):
        check(pullback(xt.ones(2))[0], want, rtol=1e-14)


def test_write_to_a_differentiated_argument_is_refused():
    x = xt.ones(4)

    def through_closure(y):
        x[1] = 5
        return xt.sum(y)

    def directly(y):
        y[::-1] += 1
        return xt.sum(y)

    for f in (through_closure, directly):
        for argument in (x, x[:2]):
            with pytest.raises(xt.GradientError, match="write to a copy"):
                xt.grad(f)(argument)
    check(x, np.ones(4))
    check(xt.grad(through_closure)(x[2:]), [1, 1])
    check(x, [1, 5, 1, 1])


def test_outer_gradient_through_a_write_in_the_inner_function():
    def f(x):
        work = x * 1

        def inner(y):
            work[0] = y[0] * work[1]
            return xt.sum(work * work)

        return xt.sum(xt.grad(inner)(x * 2) * work)

    xt.autograd.check_grad(f, arr([0.3, 0.8]), order=2)


def test_bits_of_a_tracked_array_are_refused():
    def f(x):
        work = xt.zeros(2)
        bits = work.view(xt.int64)
        work[...] = x
        bits[0] = 0
        return xt.sum(work)

    with pytest.raises(xt.GradientError, match="bits"):
        xt.grad(f)(xt.ones(2))


def test_saved_values_are_freed_during_the_backward_pass_without_the_collector():
    watched, alive = [], []
    probe = xt.custom_vjp(lambda x: x)
    probe.defvjp(lambda x: (x, None), lambda _, g: (alive.append(watched[0]() is not None) or g,))

    def f(x):
        y = xt.exp(probe(x))
        watched.append(weakref.ref(y._storage))
        return xt.sum(y * y)

    gc.disable()
    try:
        xt.grad(f)(xt.ones(3))
        y, pullback = xt.vjp(f, xt.ones(3))
        assert watched[1]() is not None
        del pullback
        assert watched[1]() is None
    finally:
        gc.enable()
    assert alive == [False]
    check(y, 3 * np.exp(2), rtol=1e-14)


@pytest.mark.devices("cpu")
def test_long_chain_needs_no_recursion():
    def f(x):
        for _ in range(5000):
            x = x * 1.0001
        return x

    check(xt.grad(f)(1.0), 1.0001**5000, rtol=1e-11)


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("writes_to", ["the original", "the escaped view"])
def test_argument_that_escapes_an_inner_gradient(writes_to, compiled):
    def f(x):
        y, escaped = xt.ones(3), []
        xt.grad(lambda z: escaped.append(z[:]) or xt.sum(z))(y)
        written, read = (y, escaped[0]) if writes_to == "the original" else (escaped[0], y)
        written[:2] = x * 3
        return xt.sum(read**2) + xt.sum(xt.grad(lambda z: xt.sum(z**3))(read))

    both = xt.value_and_grad(f)
    value, g = (xt.compile(both) if compiled else both)(arr([1.0, 2.0]))
    check(value, 4 * 46)
    check(g, [72, 144])


@pytest.mark.devices("cpu")
def test_cycles_are_collected_while_a_function_is_differentiated():
    def f(x):
        assert gc.isenabled()
        return x * x

    check(xt.grad(f)(arr(3.0)), 6.0)
