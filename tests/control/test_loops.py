"""scan, while_loop and cond do what `for`, `while` and `if` do."""

import concurrent.futures
import dataclasses
import gc
import itertools
import random
import weakref

import numpy as np
import pytest
from compile_support import Runs
from control_support import MODES, PLAIN, agree, same, sample, total

import xtensor as xt
from xtensor import nn
from xtensor.testing import assert_close


@pytest.fixture(autouse=True)
def always_built(device, monkeypatch):
    """Short loops take the way that long ones do."""
    monkeypatch.setattr(device._backend.target, "eager_ops", 0)
    monkeypatch.setattr("xtensor._control.scan._UNROLLED_NODES", 0)


def few_numbers(on, x, w):
    def step(state, row):
        u, unused, count = state
        new = xt.stack([u[1] * w[0, 0], xt.sin(u[0] + row[0]), u[2] - 0.1 * u[0] * u[1]])
        return (new, xt.sqrt(unused - 2), count + 1), {"size": xt.sum(new * new), "none": None}

    (u, _, count), ys = on.scan(step, (x[0, :3], x[1, 0], 0), x, reverse=True)
    return u, count, ys


def stencil(on, x, w):
    def step(state, _):
        u, v = state
        v = v + 0.1 * xt.exp(w[0, 0]) * (xt.roll(u, 1, axis=0) + xt.roll(u, -1, axis=1) - 2 * u)
        return (u + 0.1 * v, v), xt.sum(u * u)

    u = xt.tile(x, (7, 9))
    return on.scan(step, (u, xt.zeros_like(u)), length=5)


def recurrence(on, x, w):
    wide = xt.tile(w, (10, 10)) / 10

    def step(h, row):
        h = xt.tanh(h @ xt.sin(wide) + xt.tile(row, (10,)))
        return h, h[:, :3]

    return on.scan(step, xt.ones((12, 40)), x)


def writes(on, x, w):
    outer = w * 1

    def step(state, row):
        n, memory = state
        memory[n] = row * memory[n - 1] + x[n] * outer[n % 4, 1]
        memory[0, :2] *= 0.5
        outer[n % 4] += xt.sin(row)
        return (n + 1, memory), memory[0]

    return on.scan(step, (0, xt.tile(xt.cos(x), (30, 1))), x), outer


def branching(on, x, w):
    def step(h, row):
        return on.cond(
            row[0] > 0, lambda: (xt.tanh(h @ w) * xt.sqrt(row[0]), row), lambda: (h * row, -h)
        )

    return on.scan(step, w[0], x)


def nested(on, x, w):
    def outer(u, row):
        u, sizes = on.scan(lambda u, _: (xt.sin(u * row + w[1]), xt.sum(u)), u, length=3)
        return u, sizes

    return on.scan(outer, w[0], x)


def newton(on, x, w):
    target = 2 + x * x
    return on.while_loop(
        lambda s: xt.max(abs(s[0] ** 2 - target)) > 1e-3,
        lambda s: ((s[0] + target / s[0]) / 2, s[1] * xt.cos(w[0, 0]), s[2] + 1),
        (target, w[0, 1], 0),
    )


def long_while(on, x, w):
    def body(state):
        n, rows = state["n"], state["rows"]
        rows[n + 1] = xt.tanh(rows[n] @ w) + x[n % 5]
        return {"rows": rows, "n": n + 1}

    start = {"n": 0, "rows": xt.zeros((100, 4))}
    return on.while_loop(lambda state: state["n"] < 99, body, start)["rows"]


def while_in_scan(on, x, w):
    def step(u, row):
        u = on.while_loop(lambda u: xt.sum(u * u) > 0.5, lambda u: xt.tanh(u @ w) / 4, u + row)
        return u, u

    return on.scan(step, w[0], x)


def heavy_branch(on, x, w):
    def solved(a, log):
        log[0] += a[0, 0]
        return xt.linalg.solve(a, x.T)

    log = xt.zeros(2)
    taken = on.cond(w[0, 0] < 9, solved, lambda a, log: x.T * 2, w, log)
    skipped = on.cond(w[0, 0] > 9, solved, lambda a, log: x.T * 2, w * 0, log)
    return taken, skipped, log


def ruled(on, x, w):
    double = xt.custom_vjp(lambda x: xt.sin(x))
    double.defvjp(lambda x: (double(x), xt.cos(x)), lambda slope, g: (2 * g * slope,))
    inner = xt.checkpoint(lambda u: xt.tanh(u @ w))
    return on.scan(lambda u, row: (double(inner(u)) * xt.stop_gradient(row) + row, u), w[0], x)


PROGRAMS = [few_numbers, stencil, recurrence, writes, branching, nested]
PROGRAMS += [newton, long_while, while_in_scan, heavy_branch, ruled]
ALWAYS = ["eager", "compile of grad"]


@pytest.mark.parametrize("mode", ALWAYS)
@pytest.mark.parametrize("program", PROGRAMS)
def test_the_plain_meaning(program, mode):
    agree(mode, program, sample(5, 4), sample(4, 4, seed=1))


@pytest.mark.devices("cpu", "cuda")
@pytest.mark.parametrize("mode", [mode for mode in MODES if mode not in ALWAYS])
@pytest.mark.parametrize("program", PROGRAMS)
def test_the_plain_meaning_under_each_transform(program, mode, device, monkeypatch):
    if mode.endswith("of grad"):
        monkeypatch.undo()  # which saves building most of the kernels
    agree(mode, program, sample(5, 4), sample(4, 4, seed=1))


@pytest.mark.parametrize("transform", [lambda f: f, xt.compile])
def test_zero_steps(transform):
    def f(x, w):
        state, ys = xt.scan(lambda u, row: (u @ (w * xt.inf), row), x, xt.zeros((0, 3)))
        return xt.while_loop(lambda u: u[0] > 9, lambda u: u @ (w * xt.inf), state), ys

    x, w = sample(4), sample(4, 4)
    same(transform(f)(x, w), (x, xt.zeros((0, 3))))
    gradient = transform(xt.grad(lambda x, w: xt.sum(f(x, w)[0]), (0, 1)))
    same(gradient(x, w), (xt.ones(4), xt.zeros((4, 4))))


@pytest.mark.parametrize("transform", [lambda f: f, xt.compile])
def test_the_branch_not_taken_leaves_nothing(transform):
    def f(x, i):
        return xt.cond(
            i < 3, lambda: xt.sum(xt.log(x)[None] @ xt.sqrt(x)) * x[i], lambda: xt.sum(x)
        )

    same(
        transform(xt.value_and_grad(f))(-xt.ones(3), xt.asarray(7)), (xt.asarray(-3.0), xt.ones(3))
    )
    with pytest.raises(IndexError):
        transform(f)(xt.ones(3), xt.asarray(-7)).item()


def test_a_bad_index_in_a_loop_is_raised():
    table = xt.arange(5.0)
    for size in (1, 500):
        with pytest.raises(IndexError):
            xt.scan(lambda u, i: (xt.flip(u) + table[i], None), xt.zeros(size), xt.arange(9))[
                0
            ].tolist()


def test_long_loops_go_in_parts(monkeypatch, device):
    monkeypatch.setattr("xtensor._compile.stepping._RUN", 3500)
    monkeypatch.setattr("xtensor._control.scan._MOST_LAUNCHES", 7)
    monkeypatch.setattr(device._backend.target, "has_graphs", True)
    for size, reverse in itertools.product((2, 301), (False, True)):

        def program(on, u, xs, reverse=reverse):
            step = lambda s, x: ((xt.roll(s[0], 1) * 0.99 + x * s[1], s[1] * 0.99), s[0][:2])  # noqa: E731
            return on.scan(step, (u, 1.0), xs, reverse=reverse)

        agree("compile", program, sample(size), sample(401))


def test_lanes_share_a_clock():
    def program(on, u):
        return on.scan(lambda s, _: ((s[0] * xt.cos(s[1]), s[1] + 0.1), s[1]), (u, 0.0), length=9)

    agree("compile of grad", program, sample(70, 9))


def test_init_stays_and_rows_are_written():
    def step(u, row):
        u += row
        row[0] = u[1]
        return u, u

    init, ours, plain = sample(3), sample(4, 3), sample(4, 3)
    same(xt.scan(step, init, ours), PLAIN.scan(step, init, plain))
    same((init, ours), (sample(3), plain))


def test_python_numbers_take_the_dtype_beside_them():
    xs, half = xt.ones(3, dtype=xt.float32), xt.asarray(0.5, dtype=xt.float32)
    same(xt.scan(lambda s, x: (s + x, 1), 0.0, xs), (xt.sum(xs), xt.ones(3, dtype=xt.int64)))
    same(xt.scan(lambda s, x: (s + x, None), 0, xs)[0], xt.sum(xs))
    same(xt.while_loop(lambda s: s < 2, lambda s: s + 0.5, 0), xt.asarray(2.0))
    same(xt.cond(half > 1, lambda: half, lambda: 0), 0 * half)
    same(
        xt.cond(True, lambda x: {"a": x, "b": 2}, lambda x: {"b": 3, "a": -x}, half),
        {"a": half, "b": 2},
    )


@pytest.mark.parametrize("transform", [lambda f: f, xt.compile])
def test_draws_are_those_of_the_plain_loop(transform):
    def run(on, transform):
        xt.random.seed(1)
        own = xt.random.Generator(2)
        f = transform(
            lambda: on.scan(
                lambda s, _: (s, (xt.random.uniform(2), own.uniform(2))), None, length=3
            )
        )
        return f(), f(), xt.random.uniform(), own.uniform()

    same(run(xt, transform), run(PLAIN, lambda f: f))


def test_comparisons_of_python_numbers_count_as_they_do():
    def stage(n):
        return (n > 0) + (n >= 2) - (n == 3), (n > 0) & (n != 2)

    counts, flags = xt.scan(lambda n, _: (n + 1, stage(n)), 0, length=4)[1]
    assert list(zip(counts.tolist(), flags.tolist(), strict=True)) == [*map(stage, range(4))]
    assert flags.dtype == xt.bool


def test_a_python_number_beside_arrays_and_float_arguments():
    byte, w = xt.asarray(200, dtype=xt.uint8), xt.ones((), dtype=xt.float32)

    def uses(n, dt):
        return (
            byte < n,
            +n * dt * w,
            xt.asarray(n > 0) + xt.asarray(n > 1),
            np.isfinite(n) + np.isfinite(n),
        )

    run = xt.compile(lambda dt: xt.scan(lambda n, _: (n, uses(n, dt)), 300, length=1)[1])
    for got, want in zip(run(0.5), map(xt.asarray, uses(300, 0.5)), strict=True):
        assert (got.dtype, got.item()) == (want.dtype, want.item())


def test_python_numbers_in_the_state_promote_as_they_do():
    def program(on, x):
        def step(state, row):
            time, count, u = state
            time += 0.1
            u = u * on.cond(row > 0, lambda: 0.5, lambda: count) / (count + 1) + xt.maximum(u, time)
            return (time, -count + 1, u), row * time

        clock = on.while_loop(lambda s: s[0] < 1.05, lambda s: (s[0] + 0.1, s[1] + 1), (0.0, x))
        return on.scan(step, (0, 0, x), x), clock

    agree("eager", program, xt.astype(sample(4), xt.float32))


def flag_cleared(on, x, w):
    def step(state, row):
        def begin():
            state["first"][...] = False
            return row

        return {
            "u": on.cond(state["first"], begin, lambda: state["u"] * row),
            "first": state["first"],
        }, None

    return on.scan(step, {"u": w[0], "first": xt.asarray(True)}, x)


def operands_assigned(on, x, w):
    def reset(state):
        state["n"], state["u"] = 0, state["u"] * 2

    def step(state, row):
        state["n"] += 1
        on.cond(row[0] > 0, reset, lambda state: None, state)
        return state, state["n"]

    return on.scan(step, {"n": 0, "u": w[0]}, x)


def condition_writes(on, x, w):
    def goes(u):
        u[1] += 1
        return u[1] < 4

    return on.while_loop(goes, lambda u: u * 1.1, w[0]), w


@pytest.mark.parametrize("mode", ["eager", "compile", "grad"])
@pytest.mark.parametrize("program", [flag_cleared, operands_assigned, condition_writes])
def test_writes_around_a_condition(program, mode):
    agree(mode, program, sample(5, 4), sample(4, 4, seed=1))


def test_a_branch_may_not_assign():
    settings = {"gain": 1}
    with pytest.raises(xt.TraceError, match="both branches are traced"):
        xt.cond(xt.asarray(False), lambda: settings.update(gain=2), lambda: None)
    assert settings == {"gain": 1}


def test_draws_differ_from_trip_to_trip_and_call_to_call():
    def body(state):
        state[1][state[0]] = xt.random.uniform()
        return state[0] + 1, state[1]

    f = xt.compile(lambda: xt.while_loop(lambda s: s[0] < 20, body, (0, xt.zeros(20)))[1])
    assert len({*f().tolist(), *f().tolist(), *xt.random.uniform(20).tolist()}) == 60


@pytest.mark.parametrize("transform", [lambda f: f, xt.compile])
def test_a_model_trains_within_a_scan(transform):
    def run(on, transform):
        xt.random.seed(0)
        model = nn.Sequential(nn.Dense(3, 4), nn.BatchNorm(4), nn.Dropout(0.25), nn.Dense(4, 1))
        opt = nn.optim.SGD(model, lr=0.1, momentum=0.5)

        def step(_, x):
            loss, grads = xt.value_and_grad(lambda model: xt.mean(model(x) ** 2))(model)
            opt.step(model, grads)
            return None, loss

        batches = xt.astype(sample(4, 8, 3), xt.float32)
        return transform(lambda: on.scan(step, None, batches)[1])(), model.state()

    same(run(xt, transform), run(PLAIN, lambda f: f), atol=1e-5)


def test_a_body_is_traced_once_and_sees_changes():
    runs, settings = Runs(), {"gain": 2.0, "shift": xt.ones(())}

    def step(u, _):
        runs.log("run")
        return u * settings["gain"] + settings["shift"], None

    for length, shift in ((3, 1.0), (5, 0.0), (4, 2.0)):
        settings["shift"] = xt.asarray(shift)
        want = 2.0**length + shift * (2**length - 1)
        assert xt.scan(step, xt.ones(()), length=length)[0] == want
    assert runs.count == 1
    settings["gain"] = 0.0
    assert xt.scan(step, xt.ones(()), length=2)[0] == 2 and runs.count == 2


def test_a_trace_keeps_nothing_alive():
    def run():
        big = xt.ones(100)
        xt.scan(lambda u, _: (u + big, None), big, length=3)
        return weakref.ref(big._storage)

    memory = run()
    gc.collect()
    assert memory() is None


def test_threads_share_a_body(device):
    def run(seed):
        with xt.default_device(device):
            return xt.grad(lambda x: total(stencil(xt, x, x)))(sample(5, 4, seed=seed))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        same(list(pool.map(run, range(8))), list(map(run, range(8))))


def test_a_graph_with_loops_runs_on_another_device(other_device):
    x, w = (xt.astype(each, xt.float32) for each in (sample(5, 4), sample(4, 4)))
    graph = xt.trace(lambda x, w: branching(xt, x, w), x, w)
    assert sum(node.op == "scan" for node in graph.nodes) == 2
    got = graph(x.to_device(other_device), w.to_device(other_device))
    same([y.to_device(x.device) for y in got], list(branching(PLAIN, x, w)))


def test_anomalies_are_found_inside():
    with pytest.raises(FloatingPointError, match="log"), xt.autograd.detect_anomaly():
        xt.while_loop(lambda u: u < 9, lambda u: xt.log(u), xt.asarray(2.0))


@dataclasses.dataclass
class Point:
    position: xt.Array
    name: str = "first"


def scan_with(step, init):
    return xt.scan(lambda state, _: (step(state), None), init, length=2)


BAD = {
    r"`state\['u'\]` goes from \w+ \(3,\) to \w+ \(2,\)": lambda x: scan_with(
        lambda s: {"u": s["u"][1:]}, {"u": x}
    ),
    r"`state\[1\]` goes from \w+ \(3,\) to bool": lambda x: scan_with(lambda s: (x, x > 0), (x, x)),
    r"`state\['v'\]` is absent": lambda x: scan_with(lambda s: {"u": x, "v": x}, {"u": x}),
    "`state` is a tuple of 2 in one tree and a list": lambda x: scan_with(list, (x, x)),
    r"`state\['name'\]` is 'first'": lambda x: scan_with(lambda s: Point(x, "second"), Point(x)),
    r"3 by `xs\[0\]`, 2 by `xs\[1\]`": lambda x: xt.scan(lambda s, _: (s, None), x, (x, x[1:])),
    "not given": lambda x: xt.scan(lambda s, _: (s, None), x),
    "a pair": lambda x: xt.scan(lambda s, _: s, x, length=1),
    r"one bool, not bool \(3,\)": lambda x: xt.while_loop(lambda s: s > 0, lambda s: s, x),
    "one bool, not float": lambda x: xt.cond(x[0], lambda: x, lambda: x),
    r"`result\[0\]` is \w+ \(3,\) .* \(2,\)": lambda x: xt.cond(
        x[0] > 0, lambda: [x], lambda: [x[1:]]
    ),
}


@pytest.mark.parametrize("message", BAD)
def test_bad_structures_are_named(message):
    with pytest.raises(ValueError, match=f"{message}.*test_loops.py:"):
        BAD[message](xt.ones(3))


@pytest.mark.parametrize("transform", [lambda f: f, xt.compile])
def test_python_that_would_differ_by_step_is_refused(transform):
    kept = []

    def counting(x):
        count = 0

        def step(u):
            nonlocal count
            count += 1
            return u * count

        return scan_with(step, x)

    def seeded(x):
        dice = np.random.default_rng(0)
        return scan_with(lambda u: u * dice.normal(), x)

    causes = {
        "xt.cond": lambda x: scan_with(lambda u: u if u[0] > 0 else -u, x),
        "changes `count`": counting,
        "traced once": seeded,
        "use xt.random": lambda x: scan_with(lambda u: u * random.random(), x),
        "keeps an array in `kept`": lambda x: scan_with(lambda u: kept.append(u) or u, x),
    }
    for message, f in causes.items():
        with pytest.raises(xt.TraceError, match=message):
            transform(f)(xt.ones(3))
    assert not kept


def test_a_counter_that_changes_no_op_counts_traces():
    count = [0]

    def step(u):
        count[0] += 1
        return u + 1

    with pytest.warns(UserWarning, match="only once"):
        assert_close(scan_with(step, xt.zeros(()))[0], 2)
    assert count == [1]


@pytest.mark.devices("opencl", "cuda")
def test_large_rows_that_start_amid_a_vector(gpu_shapes):
    def program(on, u, xs, table):
        def step(u, row):
            new = xt.flip(u) * table[1:-1] + row[:-2]
            return new, xt.concat([new, row[:1]])

        return on.scan(step, u[1:], xs[1:])

    size = 1 << 16
    shapes = (size + 1,), (4, size + 2), (size + 2,)
    agree("compile", program, *(xt.astype(sample(*shape), xt.float32) for shape in shapes))


@pytest.mark.parametrize("is_built", [False, True])
@pytest.mark.parametrize("shape", [(), (2, 3)])
@pytest.mark.parametrize("mode", ["grad", "compile of grad", "jvp of grad"])
def test_a_body_that_overwrites_a_differentiated_outer_array(mode, shape, is_built, monkeypatch):
    def program(on, x):
        outer = x.copy()

        def step(size):
            size = size + xt.sum(outer * outer)
            outer[...] = outer / 2
            return size

        size = on.cond(xt.sum(x * x) > 0, step, xt.sin, xt.sum(x))
        size, _ = on.scan(lambda size, _: (step(size), None), size, length=2)
        return on.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, step(s[1])), (0, size))[1]

    if not is_built:
        monkeypatch.undo()
    agree(mode, program, sample(*shape))
