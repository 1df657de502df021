"""Loops of a few numbers within such loops are one kernel."""

import pytest
from control_support import MODES, agree, sample

import xtensor as xt
from xtensor._compile.stepping import Stepper


@pytest.fixture(autouse=True)
def never_unrolled(device, monkeypatch):
    monkeypatch.setattr(device._backend.target, "eager_ops", 0)
    monkeypatch.setattr("xtensor._control.scan._UNROLLED_NODES", 0)


@pytest.fixture
def in_kernels_alone(monkeypatch):
    def refuse(*args):
        raise AssertionError("a loop takes a program for each step")

    monkeypatch.setattr(Stepper, "_program", refuse)


def substeps(on, u, xs):
    """The inner state swaps its parts. Its gradient stacks more than registers would hold."""

    def interval(state, x):
        def step(s, _):
            return (s[1], s[0] + 0.01 * xt.sin(s[1] * x * u)), None

        state, _ = on.scan(step, state, length=150)
        return state, state[0]

    return on.scan(interval, (u, u * 2), xs)


def rows_of_rows(on, u, xs):
    def outer(s, row):
        return on.scan(lambda s, x: (xt.sin(s * x[0] + x[1]), s), s, row, reverse=True)

    return on.scan(outer, u, xt.reshape(xt.cos(xs[:, None] * xt.arange(6)), (-1, 3, 2)))


def three_deep(on, u, xs):
    def middle(s, x):
        return on.scan(lambda s, _: (xt.sin(s + x), None), s, length=2)[0], None

    return on.scan(lambda s, x: (on.scan(middle, s * x, xs)[0], s), u, xs)


def stacked_and_used(on, u, xs):
    def outer(s, x):
        last, ys = on.scan(lambda a, b: (xt.sin(a + b), a * b), x, s, reverse=True)
        return ys + last, ys[0]

    return on.scan(outer, u, xs)


def reshaped_rows(on, u, xs):
    square = u[:, None] * u

    def inner(s, _):
        return xt.sin(s), (xt.reshape(s, (2, 2)), xt.reshape(square, (4,)), square)

    return on.scan(lambda s, x: on.scan(inner, s + x, length=40), xt.tile(u, (2,)), xs)


def implicit_steps(on, u, xs):
    def step(y, x):
        def residual(z):
            return z - y - x + z**3

        def newton(s):
            return s[0] - residual(s[0]) / (1 + 3 * s[0] ** 2), s[1] + 1

        y, trips = on.while_loop(lambda s: xt.max(abs(residual(s[0]))) > 1e-6, newton, (y, 0))
        return y, trips

    return on.scan(step, u, xs, reverse=True)


def while_in_while(on, u, xs):
    def shrink(s):
        smaller = on.while_loop(lambda v: xt.max(abs(v)) > 0.1, lambda v: v * 0.9, s[0] * 9 + xs[0])
        return smaller, s[1] + 1

    return on.while_loop(lambda s: s[1] < 4, shrink, (u, 0))


def while_in_branch(on, u, xs):
    def halved(s):
        return on.while_loop(lambda v: xt.max(abs(v)) > 0.3, lambda v: v / 2, s)

    return on.scan(lambda s, x: (on.cond(x > 0, halved, xt.cos, s + x), s), u, xs)


SCANS = [substeps, rows_of_rows, three_deep, stacked_and_used, reshaped_rows]
WHILES = [implicit_steps, while_in_while, while_in_branch]


def mapped(program):
    return lambda on, us, xs: on.vmap(lambda u: program(on, u, xs))(us)


@pytest.mark.parametrize("program", SCANS + WHILES)
def test_values(program, in_kernels_alone):
    agree("compile", program, sample(2), sample(5, seed=1))


@pytest.mark.parametrize("program", SCANS)
def test_gradients(program, in_kernels_alone):
    agree("compile of grad", program, sample(2), sample(3, seed=1))


@pytest.mark.parametrize("program", [substeps, implicit_steps])
def test_rows_in_lanes(program, in_kernels_alone):
    agree("compile", mapped(program), sample(70, 2), sample(3, seed=1))


def test_gradients_in_lanes(in_kernels_alone):
    def slopes(on, u, xs):
        return xt.grad(lambda u: xt.sum(substeps(on, u, xs)[1]))(u)

    us, xs = sample(5, 2), sample(2, seed=1)
    agree("compile", mapped(slopes), us, xs)
    agree("compile of grad", lambda on, us: mapped(substeps)(on, us, xs), us)


@pytest.mark.devices("cpu", "cuda")
@pytest.mark.parametrize("mode", [mode for mode in MODES if not mode.endswith("of grad")])
@pytest.mark.parametrize("program", SCANS[1:] + WHILES)
def test_rows_under_each_transform(program, mode):
    agree(mode, mapped(program), sample(3, 2), sample(4, seed=1))


@pytest.mark.parametrize("is_scan", [True, False])
def test_a_kernel_gives_up_on_long_inner_loops(is_scan, monkeypatch, device):
    """Some steps are too long to share a launch, and three to have one each."""
    is_gpu = device._backend.target.limits.is_gpu
    monkeypatch.setattr("xtensor._compile.stepping._RUN", 10_000 * (16 if is_gpu else 1))
    alone, one_step = [], Stepper._one_step
    monkeypatch.setattr(Stepper, "_one_step", lambda *a: (alone.append(a[1]), one_step(*a)))
    counts = xt.asarray([3, 0, 2, 1, 5, 90, 90, 90, 90, 900, 900, 900, 2])

    def program(on, u):
        def step(u, count):
            u, _ = on.while_loop(lambda s: s[1] < count, lambda s: (s[0] + 0.5, s[1] + 1), (u, 0))
            return u, u

        if is_scan:
            return on.scan(step, u, counts, reverse=True)
        return on.while_loop(
            lambda s: s[1] < len(counts), lambda s: (step(s[0], counts[s[1]])[0], s[1] + 1), (u, 0)
        )

    agree("compile", program, sample())
    assert {9, 10, 11} <= set(alone) and len(alone) < 6


def test_a_bad_index_in_an_inner_loop_is_raised():
    def outer(n, _):
        return xt.while_loop(lambda n: x[n] > 0, lambda n: n + 1, n), None

    x = xt.ones(300)
    with pytest.raises(IndexError, match="300"):
        int(xt.scan(outer, 0, length=3)[0])


def test_long_chains_of_choices_build():
    def insertion_sort(on, x):
        def swap(state):
            j, a = state
            a[j], a[j - 1] = a[j - 1], a[j]
            return j - 1, a

        def is_misplaced(state):
            j, a = state
            return (j > 0) & (a[j - 1] > a[j])

        return on.scan(
            lambda a, i: (on.while_loop(is_misplaced, swap, (i, a))[1], None), x, xt.arange(6)
        )[0]

    def slopes(on, x):
        return xt.grad(lambda x: xt.sum(insertion_sort(on, x) * xt.arange(6)))(x)

    agree("compile", lambda on, xs: on.vmap(lambda x: slopes(on, x))(xs), sample(3, 6))
