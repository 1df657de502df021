"""A compiled function does what the function does."""

import dataclasses
import functools
import logging
import math
import pickle
import warnings

import numpy as np
import pytest
from compile_support import counted
from support import arr, check

import xtensor as xt
from xtensor import nn
from xtensor._compile import function

GAIN = 2.0


@xt.compile
def doubled(x):
    return x * 2


def test_changed_scalars_and_shapes():
    def f(xp, x, gain):
        return xp.sum(x * gain + 1, axis=0) / x.shape[0]

    compiled = counted(lambda x, gain: f(xt, x, gain))
    rng = np.random.default_rng(10)
    calls = [((4, 3), 2.0)] * 3 + [((4, 3), 0.25), ((3, 4), 0.25), ((1, 3), 7.0), ((4, 3), 2.0)]
    for dtype in (np.float64, np.float32):
        for shape, gain in calls:
            a = rng.uniform(1, 2, shape).astype(dtype)
            check(compiled(arr(a), gain), f(np, a, gain), rtol=1e-5, dtype=dtype)
    assert compiled.runs.count == 6


def test_arguments_that_share_memory():
    def f(p, q):
        p += 10
        return p * q

    compiled = xt.compile(f)
    for start in (5, 5, 5, 0, 2, 5):
        a = np.arange(10.0)
        x = arr(a)
        check(compiled(x[:5], x[start : start + 5]), f(a[:5], a[start : start + 5]))
        check(x, a)
    x = xt.ones(5)
    check(compiled(x, x), np.full(5, 121.0))


def test_slices_at_any_offset_share_one_trace():
    a = np.arange(70_000.0)
    x, compiled = arr(a), counted(lambda x: x * x)
    for start in (0, 4, 1, 7, 8):
        check(compiled(x[start : start + 65_536]), a[start : start + 65_536] ** 2)
    assert compiled.runs.count == 1
    check(compiled(x[::-7]), a[::-7] ** 2)


def test_closed_over_arrays_are_live_and_may_overlap_arguments():
    total = xt.zeros(4)

    @xt.compile
    def add(x):
        total[...] += 1
        return x + total

    check(add(xt.ones(4)), [2] * 4)
    total[0] = 10
    check(add(xt.ones(4)), [12, 3, 3, 3])
    check(add(total[::-1]), [15, 6, 6, 15])
    check(total, [12, 3, 3, 3])


def test_results_alias_as_they_do_eagerly_and_are_never_overwritten():
    @xt.compile
    def f(x):
        y = x + 1
        return x, x[1:], y, y[::-1], x + 1, x.copy(), xt.zeros(3)

    x = xt.arange(5.0)[2:]
    same, tail, y, flipped, again, copy, zeros = f(x)
    assert same is x
    tail[0], y[0], zeros[0] = -1, 9, 7
    for _ in range(8):
        later = f(xt.ones(3))
    check(x, [2, -1, 4])
    check(flipped, [5, 4, 9])
    check(again, [3, 4, 5])
    check(copy, [2, 3, 4])
    check(later[-1], [0, 0, 0])


def test_swap_and_complex_parts():
    @xt.compile
    def swap(a, b):
        old = a.copy()
        a[...] = b
        b[...] = old

    z = xt.asarray([1 + 2j, 3 + 4j])
    swap(z.real, z.imag)
    check(z, [2 + 1j, 4 + 3j])
    a, b = xt.zeros(3), xt.ones(3)
    swap(a, b)
    check(xt.stack([a, b]), [[1] * 3, [0] * 3])
    swap(z.imag[1:], a[:1])
    check(z, [2 + 1j, 4 + 1j])


def test_floats_stay_open_until_python_looks():
    def f(x, p):
        assert isinstance(p, float)
        return x * (1 - p) / 2**p + xt.full(2, -p), p + 1

    compiled, x = counted(f), xt.ones(2)
    for p in (0.5, 0.25, np.float64(3.0).item()):
        y, more = compiled(x, p)
        check(y, [(1 - p) / 2**p - p] * 2, rtol=1e-14)
        assert type(more) is float and more == p + 1
    assert compiled.runs.count == 1

    branching = counted(lambda x, p, q: x * q if p > 0 else x * math.sqrt(-p))
    for p, q, want in [(1.0, 2.0, 2), (1.0, 3.0, 3), (-4.0, 3.0, 2), (-9.0, 3.0, 3), (1.0, 5.0, 5)]:
        check(branching(x, p, q), [want] * 2)
    assert branching.runs.count == 3


def test_python_values_of_equal_hash_are_told_apart():
    compiled, x = xt.compile(lambda x, v: x * v), xt.asarray([True])
    assert [compiled(x, v).dtype for v in (True, 1, 1.0)] == [xt.bool, xt.int64, xt.float64]
    signs = [math.copysign(1, float(compiled(xt.ones(()), v))) for v in (0.0, -0.0)]
    assert signs == [1, -1]


def test_closure_variables_and_globals_are_in_the_key(monkeypatch):
    shift, table = 1, np.ones(2)
    compiled = xt.compile(lambda x: x * GAIN + shift + xt.asarray(table))
    check(compiled(xt.ones(2)), [4, 4])
    monkeypatch.setitem(globals(), "GAIN", 3.0)
    check(compiled(xt.ones(2)), [5, 5])
    shift = xt.asarray([0.0, 1.0])
    check(compiled(xt.ones(2)), [4, 5])
    table[0] = 7
    check(compiled(xt.ones(2)), [10, 5])


def test_assignment_to_an_outer_variable():
    count, state = 0, xt.zeros(2)

    @xt.compile
    def counting(x):
        nonlocal count
        count = (count + 1) % 2
        return x * count

    @xt.compile
    def adding(x):
        nonlocal state
        state = state + x

    assert [float(counting(xt.ones(()))) for _ in range(4)] == [1, 0, 1, 0]
    for _ in range(3):
        adding(xt.ones(2))
    check(state, [3, 3])


def test_trees_options_and_changes_to_containers():
    @dataclasses.dataclass
    class Options:
        power: int

    @xt.compile
    def f(state, history, *, options):
        state["x"] = state["x"] ** options.power
        history.append(xt.sum(state["x"]))
        return Options(state["x"] + 1)

    state, options = {"x": arr([2.0])}, Options(2)
    for power, want in ((2, 4), (2, 16), (1, 16)):
        options.power, history = power, []
        check(f(state, history, options=options).power, [want + 1])
        check(history[0], want)
    check(state["x"], [16])


def test_numpy_arguments():
    @xt.compile
    def f(a):
        a += 1
        return xt.sum(a)

    a = np.zeros(3)
    assert [float(f(a)) for _ in range(2)] == [3, 6]
    assert a.tolist() == [2, 2, 2]


def network():
    xt.random.seed(0)
    layers = nn.Dense(5, 8), nn.BatchNorm(8), nn.ReLU(), nn.Dropout(0.25), nn.Dense(8, 3)
    model = nn.Sequential(*layers).astype(xt.float64)
    return model, nn.optim.Adam(model, lr=0.01)


def step(model, opt, x, y):
    value, grads = xt.value_and_grad(lambda m: nn.cross_entropy(m(x), y))(model)
    opt.step(model, grads)
    return value


def batch(seed):
    rng = np.random.default_rng(seed)
    return arr(rng.normal(size=(16, 5))), arr(rng.integers(0, 3, 16))


def test_training_steps_follow_eager_without_recompiling():
    (model, opt), (twin, twin_opt), compiled = network(), network(), counted(step)
    losses = []
    for number in range(12):
        opt.lr = twin_opt.lr = 0.01 / (number + 1)
        losses.append((compiled(model, opt, *batch(number)), step(twin, twin_opt, *batch(number))))
    assert compiled.runs.count == 1
    for got, want in losses:
        check(got, xt.to_numpy(want), rtol=1e-7)
    for name, value in twin.state().items():
        check(model.state()[name], xt.to_numpy(value), rtol=1e-5, atol=1e-7)


def test_compiled_module_and_methods_follow_train_and_eval():
    class Trainer:
        def __init__(self):
            self.model, self.opt = network()

        @xt.compile
        def step(self, x, y):
            self.loss = step(self.model, self.opt, x, y)

    trainer, (x, y) = Trainer(), batch(0)
    model, predict = trainer.model, xt.compile(trainer.model)
    assert not np.array_equal(xt.to_numpy(predict(x)), xt.to_numpy(predict(x)))
    model.eval()
    for _ in range(2):
        trainer.step(x, y)
        check(predict(x), xt.to_numpy(model(x)), atol=1e-12)
    check(xt.compile(functools.partial(model.__call__, x))(), xt.to_numpy(model(x)), atol=1e-12)
    assert float(trainer.loss) > 0


def test_models_in_a_closure_train_as_they_do_eagerly():
    (model, opt), (twin, twin_opt) = network(), network()
    compiled = counted(lambda x, y: step(model, opt, x, y))
    for number in range(4):
        want = xt.to_numpy(step(twin, twin_opt, *batch(number)))
        check(compiled(*batch(number)), want, rtol=1e-7)
    assert compiled.runs.count == 1


def test_fresh_random_numbers():
    draw = xt.compile(lambda: xt.random.uniform((4,)))
    xt.random.seed(5)
    got = [xt.to_numpy(draw()) for _ in range(3)]
    xt.random.seed(5)
    check(np.stack(got), [xt.to_numpy(xt.random.uniform((4,))) for _ in range(3)])


def test_grad_of_and_through_compiled_functions():
    x = arr([1.0, 2.0])
    check(doubled(x), [2, 4])
    check(xt.grad(lambda x: xt.sum(doubled(x) ** 2))(x), [8, 16])
    check(xt.grad(lambda x: xt.compile(lambda: xt.sum(x * x))())(x), [2, 4])
    check(xt.compile(lambda x: doubled(doubled(x)))(x), [4, 8])
    check(xt.compile(xt.hessian(lambda x: xt.sum(x**3)))(x), [[6, 0], [0, 12]])


def test_compiled_write_preserves_values_saved_for_a_pullback():
    x = xt.asarray([1.0, 2.0])
    _, pullback = xt.vjp(lambda x: x * x, x)
    xt.compile(lambda x: x.__imul__(0))(x)
    check(x, [0, 0])
    check(pullback(xt.ones(2))[0], [2, 4])


def test_values_are_refused_with_the_line_and_the_trace_stays_usable():
    def branching(x):
        return x if xt.any(x > 0) else -x

    def probing(x):
        capabilities = xt.__array_namespace_info__().capabilities()
        assert not capabilities["boolean indexing"] and not capabilities["data-dependent shapes"]
        with pytest.raises(xt.TraceError):
            bool(x[0])
        x[x < 0] = int(xt.sum(xt.arange(4)))  # made from Python data, so its value is known
        return x[np.array([True, False])]

    with pytest.raises(xt.TraceError, match=r"test_semantics.py:\d+: `return x if.*xt.where"):
        xt.compile(branching)(xt.ones(2))
    with pytest.raises(xt.TraceError, match=r"shape depends.*x\[x > 0\].*xt.where"):
        xt.compile(lambda x: x[x > 0])(xt.ones(2))
    check(xt.compile(probing)(arr([-1.0, 2.0])), [6])


def test_array_that_escapes_unseen_is_refused():
    class Hidden(logging.Handler):
        def emit(self, record):
            self.kept = record.msg

    logger, hidden = logging.Logger("hidden"), Hidden()
    logger.addHandler(hidden)
    xt.compile(lambda x: logger.info(x + 1))(xt.ones(2))
    with pytest.raises(xt.TraceError, match="return it from the function"):
        xt.to_numpy(hidden.kept * 2)


def test_index_and_label_errors_surface():
    pick = xt.compile(lambda x, i: xt.sum(x[i] * 2))
    unused = xt.compile(lambda z, y: (nn.cross_entropy(z, y), z * 2)[1])
    for _ in range(4):
        with pytest.raises(IndexError, match="index 3 is out of bounds"):
            xt.to_numpy(pick(xt.ones(3), arr([0, 3])))
        with pytest.raises(IndexError):
            xt.to_numpy(unused(xt.ones((1, 3)), arr([5])))
        check(pick(xt.ones(3), arr([0, 2])), 4.0)
    with pytest.raises(xt.linalg.LinAlgError):
        xt.to_numpy(xt.compile(xt.linalg.inv)(xt.zeros((2, 2))))


def test_library_calls_custom_ops_and_transfers(other_device):
    def triple(x, *, out):
        out[...] = x * 3

    op = xt.custom_op("triple", shape=lambda x: x, cpu=triple, cuda=triple, opencl=triple)

    def f(x):
        values, vectors = xt.linalg.eigh(x @ x.T + xt.eye(3))
        spectrum = xt.fft.rfft(xt.sort(op(x + 1), axis=0)).to_device(other_device)
        return xt.abs(spectrum) + 1, (vectors * values) @ vectors.T, xt.argmax(x, axis=1), x[:0] * 2

    compiled = xt.compile(f)
    for seed in range(2):
        x = arr(np.random.default_rng(seed).normal(size=(3, 6)))
        for got, want in zip(compiled(x), f(x), strict=True):
            assert got.device == want.device
            check(got, xt.to_numpy(want), atol=1e-12)


def test_cache_is_bounded_and_recompiles_warn(monkeypatch):
    monkeypatch.setattr(function, "MOST_TRACES", 3)
    compiled, x = counted(lambda x, size: x[:size]), xt.ones(12)
    with pytest.warns(UserWarning, match="size went from 8 to 9"):
        for size in range(10):
            compiled(x, size)
    for size in (9, 7, 0):
        compiled(x, size)
    assert compiled.runs.count == 11


@pytest.mark.devices("cpu")
def test_without_a_c_compiler(monkeypatch):
    from xtensor._backends.cpu import native

    monkeypatch.setenv("CC", "no-such-compiler")
    for name in ("_target", "_threads", "limits"):
        monkeypatch.setattr(native, name, functools.cache(getattr(native, name).__wrapped__))
    (model, opt), (twin, twin_opt), compiled = network(), network(), xt.compile(step)
    with pytest.warns(UserWarning, match="install gcc"):
        check(xt.compile(lambda x: xt.sum(x * x))(xt.ones(9)), 9.0)
    with warnings.catch_warnings(action="error"):
        for number in range(3):
            want = xt.to_numpy(step(twin, twin_opt, *batch(number)))
            check(compiled(model, opt, *batch(number)), want, rtol=1e-7)


def test_pickle():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    check(pickle.loads(pickle.dumps(xt.compile(xt.exp)))(xt.zeros(1)), [1])
