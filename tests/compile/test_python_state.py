"""Python objects that change in or between calls give what they give eagerly, or an error."""

import collections
import dataclasses
import types

import numpy as np
import pytest
from compile_support import counted
from scipy import stats
from support import arr, check

import xtensor as xt
from xtensor import nn


class Thing:
    def __init__(self, **attributes):
        vars(self).update(attributes)


@dataclasses.dataclass
class Options:
    entries: dict


def scale(x, *, out, by):
    out[...] = x * float(np.sum(by))


scaled = xt.custom_op("scale", shape=lambda x, by: x, cpu=scale, cuda=scale, opencl=scale)


def test_options_of_a_custom_op():
    @xt.compile
    def f(x, p):
        factors = [p, 1]
        y = scaled(x, by=factors)
        factors[1] = 10
        return y + scaled(x, by=factors)

    assert [float(f(xt.ones(1), p)) for p in (1.0, 2.0, 1.0)] == [13, 15, 13]
    with pytest.raises(TypeError, match="arrays by position"):
        scaled(xt.ones(1), by=xt.ones(1))


def test_attributes_of_an_argument_and_of_a_callable_object():
    class Gain(Thing):
        def __call__(self, x):
            return x * self.gain

    options, gain, queue = Thing(), Gain(), collections.deque()
    f, g = xt.compile(lambda x, options: x * options.gain), xt.compile(gain)
    total = xt.compile(lambda queue: sum(queue))
    for number, value in enumerate((2, 3, arr(4.0), arr(5.0)), 2):
        options.gain = gain.gain = value
        queue.append(arr(1.0))
        assert float(f(arr(1.0), options)) == float(g(arr(1.0))) == number == total(queue) + 1


@pytest.mark.parametrize("kind", [Thing, types.SimpleNamespace])
def test_assignment_to_an_option(kind):
    @xt.compile
    def blink(x, options):
        options.on = not options.on
        return x * options.on

    options = kind(on=False)
    assert [float(blink(arr(1.0), options)) for _ in range(5)] == [1, 0, 1, 0, 1]


def test_array_assigned_inside_an_outer_object():
    weights, state = {"layers": [arr(1.0)]}, Thing(x=arr(1.0))

    @counted
    def double(state):
        weights["layers"][0] = weights["layers"][0] * 2
        state.x = state.x * 3

    first = state.x
    for _ in range(6):
        double(state)
    check(xt.stack([weights["layers"][0], state.x, first]), [64, 729, 1])
    assert double.runs.count == 1


def test_closed_over_dropout_does_not_stay_in_eval_mode():
    dropout = nn.Dropout(0.5).eval()
    f = xt.compile(lambda x: dropout(x))
    check(f(xt.ones(3)), [1, 1, 1])
    dropout.train()
    assert set(f(xt.ones(99)).tolist()) == {0, 2}


def test_freezing_reaches_the_caller_and_converting_is_refused():
    model, freeze = nn.Dense(2, 2), xt.compile(lambda model: model.freeze())
    for _ in range(2):
        assert not freeze(model.unfreeze()).parameters(trainable=True)
    with pytest.raises(xt.TraceError, match="astype outside"):
        xt.compile(lambda model: model.astype(xt.float64))(model)


def test_reordered_dict():
    rotate = xt.compile(lambda d: d.move_to_end(next(iter(d))))
    d = collections.OrderedDict(a=arr(1), b=arr(2))
    for first in (2, 1, 2):
        rotate(d)
        assert int(next(iter(d.values()))) == first


def test_results_in_objects_of_other_classes():
    f = xt.compile(lambda x, p: (Thing(y=[x * p], p=p * 2), {1}))
    for p in (1.0, 2.0):
        result, seen = f(arr(3.0), p)
        assert (float(result.y[0]), result.p, seen) == (3 * p, 2 * p, {1})
        seen.add(2)


def test_scipy_results_keep_their_extra_fields():
    test = xt.compile(lambda x, y: stats.pearsonr(x, y))
    for a, b in np.random.default_rng(0).normal(size=(2, 2, 9)):
        got, want = test(arr(a), arr(b)), stats.pearsonr(a, b)
        check(got.pvalue, want.pvalue, rtol=1e-9)
        check(got.correlation, want.statistic, rtol=1e-12)
        check(got.confidence_interval().low, want.confidence_interval().low, rtol=1e-9)


@pytest.mark.devices("cpu")
def test_numpy_memory_that_changes_within_a_call_is_refused():
    def columns(x):
        unit, found = np.zeros(2), []
        for i in range(2):
            unit[i] = 1
            found.append(x * unit)
            unit[i] = 0
        return found

    def afterwards(x):
        a = np.ones(2)
        y = x * a
        a[0] = 5
        return y

    for f in (columns, afterwards):
        with pytest.raises(xt.TraceError, match="changes while the function is traced"):
            xt.compile(f)(xt.ones(2))
    for share in (xt.from_dlpack, lambda a: xt.asarray(a, copy=False)):
        with pytest.raises(ValueError, match="imported inside a compiled function"):
            xt.compile(lambda x, share=share: share(np.zeros(2)).__iadd__(x))(xt.ones(2))


def test_numpy_arguments_that_overlap():
    @xt.compile
    def f(a, b):
        a += 1
        return b * 2

    a = np.zeros(3)
    check(f(a, a[::-1]), [2, 2, 2])
    check(a, [1, 1, 1])


def test_compiled_pullback_keeps_its_values():
    x = xt.asarray([1.0, 2.0])
    pullback = xt.compile(xt.vjp(lambda x: x * x, x)[1])
    for _ in range(2):
        check(pullback(xt.ones(2))[0], [2, 4])
        x += 1

    _, later = xt.vjp(lambda x: x * x, x)
    check(xt.compile(lambda g: (x.__imul__(0), later(g))[1])(xt.ones(2))[0], [6, 8])


def test_what_a_replay_cannot_repeat_is_refused():
    def exact(x):
        with xt.allow_tf32(False):
            return x * 2

    with pytest.raises(xt.TraceError, match="same seed"):
        xt.compile(lambda: xt.random.Generator().uniform((2,)))()
    with xt.allow_tf32(), pytest.raises(xt.TraceError, match="around its call"):
        xt.compile(exact)(xt.ones(2))


def test_equal_dict_keys_of_different_types():
    def by_key(x, table):
        (key,) = getattr(table, "entries", table)
        return x * (key[0] if isinstance(key, tuple) else key)

    x = arr([True])
    for wrap in (lambda k: {k: 0}, lambda k: {(k,): 0}, lambda k: Options({k: 0})):
        f = xt.compile(by_key)
        for key in (1, 1.0, True, 0.0, -0.0):
            assert repr(f(x, wrap(key))) == repr(by_key(x, wrap(key)))


@pytest.mark.filterwarnings("ignore:push runs eagerly")
@pytest.mark.parametrize("first", ["another list", "the same list"])
def test_argument_that_is_changed_and_also_closed_over(first):
    state = {"items": []}

    @xt.compile
    def push(items, x):
        items.append(x * 2)
        return x + sum(state["items"])

    if first == "another list":
        check(push([], arr(1.0)), 1)
    check(push(state["items"], arr(1.0)), 3)
    check(push(state["items"], arr(2.0)), 8)
    check(xt.stack(state["items"]), [2, 4])


def test_argument_that_is_changed_through_a_closure():
    items, table = [arr(1.0)], {"n": 1, "x": arr(1.0)}

    def append(given, x):
        items.append(x * 2)
        return sum(given)

    def count(given, x):
        table["n"] += 1
        return x * given["n"]

    for f, given, want in ((append, items, [3, 5]), (count, table, [2, 3])):
        compiled = counted(f)
        with pytest.warns(UserWarning, match="also reaches it by another name"):
            assert [float(compiled(given, arr(1.0))) for _ in range(2)] == want
        assert compiled.runs.count == 2


def test_self_that_is_changed_and_also_closed_over():
    class Doubler(Thing):
        def step(self):
            self.x = self.x * 2
            return doubler.x + 1

    doubler = Doubler(x=arr(1.0))
    step = xt.compile(doubler.step)
    assert [float(step()) for _ in range(3)] == [3, 5, 9]


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (lambda n: range(0, 1, n), lambda given: given.step),
        (lambda n: collections.deque(maxlen=n), lambda given: given.maxlen),
        (lambda n: collections.defaultdict(lambda: n), lambda given: given["absent"]),
    ],
)
def test_equal_containers_with_other_settings(make, read):
    f = xt.compile(lambda given, x: x * read(given))
    assert [float(f(make(n), arr(1.0))) for n in (2, 3)] == [2, 3]


def test_subclasses_of_dict_keep_their_behaviour():
    class Doubling(dict):
        def __getitem__(self, key):
            return super().__getitem__(key) * 2

    class Forwarding(dict):
        __getattr__ = dict.__getitem__

    class Sharing(dict):
        def __init__(self, **entries):
            super().__init__(entries)
            self.__dict__ = self

    for given, f in (
        (Doubling(w=arr(3.0)), lambda d: d["w"]),
        (Forwarding(w=arr(3.0)), lambda d: d.w * 2),
        (Sharing(w=arr(3.0)), lambda d: d.w * 2),
    ):
        for both in (xt.value_and_grad(f), xt.compile(xt.value_and_grad(f))):
            value, g = both(given)
            assert (float(value), float(g.get("w"))) == (6, 2)


@pytest.mark.devices("cpu")
def test_numpy_may_write_only_to_a_constant_that_is_done_with():
    def f(x, is_used_again):
        mask = xt.ones((2, 2))
        np.fill_diagonal(data := np.asarray(mask), 0)
        return xt.sum(x * (mask if is_used_again else xt.asarray(data)))

    assert float(xt.compile(f)(xt.ones((2, 2)), False)) == 2
    with pytest.raises(xt.TraceError, match="NumPy writes to a traced array"):
        xt.compile(f)(xt.ones((2, 2)), True)


def test_a_long_list_of_floats_is_taken_anew():
    f = xt.compile(lambda x, factors: x * factors[50])
    assert [float(f(xt.ones(()), [n + 0.5] * 100)) for n in range(3)] == [0.5, 1.5, 2.5]
