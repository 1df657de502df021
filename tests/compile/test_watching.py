"""Whatever Python state a function reads or changes, its compiled form does the same."""

import abc
import argparse
import collections
import contextlib
import contextvars
import copy
import dataclasses
import datetime
import enum
import functools
import gc
import itertools
import logging
import operator
import os
import queue
import random
import sys
import threading
import time
import types
import warnings
import weakref

import numpy as np
import pytest
from compile_support import Runs, counted
from scipy import special, stats
from support import arr, check

import xtensor as xt
from xtensor import nn

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
GAIN, UNREAD = 2.0, 0


class Thing:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Slotted:
    __slots__ = ("gain", "other")


class Computed:
    def __init__(self):
        self._half = 1.0

    @property
    def gain(self):
        return self._half * 2

    @gain.setter
    def gain(self, value):
        self._half = value / 2


class Forwarding:
    def __init__(self):
        object.__setattr__(self, "entries", {})

    def __getattr__(self, name):
        return self.entries[name]

    def __setattr__(self, name, value):
        self.entries[name] = value


class Intercepting:
    def __getattribute__(self, name):
        return super().__getattribute__("_" + name if name == "gain" else name)

    def __setattr__(self, name, value):
        super().__setattr__("_" + name, value)


@dataclasses.dataclass
class Record:
    gain: int = 0
    other: int = 0


def helper(x):
    return x * GAIN


def follows(f, change, *args, values=(2, 3, 3, -1, 2)):
    """Check that `f` compiled follows `change(value)`, with one trace for each value."""
    compiled, x = counted(f), arr([1.0, 2.0])
    for value in values:
        change(value)
        check(compiled(x, *args), xt.to_numpy(f(x, *args)))
    assert len(set(values)) == compiled.runs.count


HOLDERS = [
    *(Thing, Slotted, Computed, Forwarding, Intercepting, Record, nn.Module, threading.local),
    *(types.SimpleNamespace, argparse.Namespace),
    lambda: types.ModuleType("settings"),
    lambda: type("Settings", (), {}),
    lambda: lambda: None,
    lambda: type("Listed", (list,), {})(),
]


@pytest.mark.parametrize("make", HOLDERS)
@pytest.mark.parametrize("way", ["closure", "argument", "nested", "result", "loop", "by name"])
def test_an_attribute_of_any_object(make, way):
    holder = make()
    outer = Thing(table={"all": [holder]})
    f, *args = {
        "closure": (lambda x: x * holder.gain,),
        "argument": (lambda x, given: x * given.gain, holder),
        "nested": (lambda x, given: x * given.table["all"][0].gain, outer),
        "result": (lambda x: x * next(iter(outer.table.values()))[0].gain,),
        "loop": (lambda x: sum(x * each.gain for each in outer.table["all"]),),
        "by name": (lambda x: x * getattr(holder, "".join(["ga", "in"])),),
    }[way]
    follows(f, lambda value: setattr(holder, "gain", value), *args)


READERS = [
    lambda o: vars(o)["gain"],
    lambda o: o.__dict__.get("gain"),
    lambda o: sum(vars(o).values()),
    lambda o: operator.attrgetter("gain")(o),
    lambda o: next(map(operator.attrgetter("gain"), [o])),
    lambda o: next(map(getattr, [o], ["gain"])),
    lambda o: int("{0.gain}".format(o)),  # noqa: UP030, UP032
    lambda o: int(f"{o.gain}"),
    lambda o: copy.copy(o).gain,
    lambda o: copy.deepcopy([o])[0].gain,
    lambda o: (None or o).gain,
    lambda o: (o if o is not None else 1).gain,
    lambda o: functools.partial(lambda *given: given[0].gain, o)(),
    lambda o: functools.reduce(lambda total, each: total + each.gain, [o, o], 0),
    lambda o: eval("o.gain"),
    lambda o: Thing(inner=o).inner.gain,
    lambda o: dataclasses.asdict(o)["gain"] if dataclasses.is_dataclass(o) else o.gain,
    lambda o: len(repr(o)) if type(o) is not Thing else o.gain,
]


@pytest.mark.parametrize("kind", [Thing, Record, types.SimpleNamespace])
@pytest.mark.parametrize("read", READERS)
def test_any_way_to_read_an_attribute(kind, read):
    holder = kind(gain=0)
    change = functools.partial(setattr, holder, "gain")
    follows(lambda x: x * read(holder), change, values=(2, 30, 2))
    follows(lambda x, given: x * read(given), change, holder, values=(2, 30, 2))


def test_a_match_statement():
    record = Record()

    def f(x):
        match [record]:
            case [Record(gain=gain)]:
                return x * gain

    follows(f, lambda value: setattr(record, "gain", value))


@pytest.mark.parametrize(
    ("make", "read"),
    [
        (lambda: [0, 0], lambda c: c[0]),
        (lambda: [0, 0], lambda c: c[-2]),
        (lambda: [0] * 50, sum),
        (lambda: [0, 0], lambda c: xt.asarray(c)),
        (lambda: [0, 0], lambda c: c[:1][0]),
        (lambda: [0, 0], lambda c: max(*c, -5)),
        (dict, lambda c: c[0]),
        (dict, lambda c: c.get(0, 5)),
        (dict, lambda c: {**c}[0]),
        (collections.OrderedDict, lambda c: c[0]),
        (lambda: collections.defaultdict(int), lambda c: c[0]),
        (collections.UserDict, lambda c: c[0]),
        (collections.ChainMap, lambda c: c[0]),
        (collections.Counter, lambda c: c.total()),
        (lambda: collections.deque([0]), lambda c: c[0]),
        (lambda: np.zeros(2), lambda c: float(c[0])),
    ],
)
def test_an_item_of_any_container(make, read):
    holder = Thing(inner=(make(),))
    follows(lambda x: x * read(holder.inner[0]), functools.partial(holder.inner[0].__setitem__, 0))


def test_what_is_absent_counts():
    table, names, items, thing = {}, set(), [], Thing()
    f = lambda x: x * ("a" in table) + 2 * ("a" in names) + 4 * len(items) + 8 * hasattr(thing, "a")  # noqa: E731
    changes = [
        lambda: None,
        lambda: table.update(a=1),
        lambda: names.add("a"),
        lambda: items.append(None),
        lambda: setattr(thing, "a", 1),
    ]
    follows(f, lambda number: changes[number](), values=range(5))


def test_globals_of_helpers_and_of_other_modules(monkeypatch):
    this = sys.modules[helper.__module__]
    for f in (
        lambda x: helper(x),
        lambda x: x * this.GAIN,
        lambda x: x * globals()["GAIN"],
        lambda x: xt.grad(lambda x: xt.sum(helper(x)))(x),
        xt.grad(lambda x: xt.sum(helper(x))),
        xt.compile(helper),
        nn.Sequential(nn.Identity(), helper),
    ):
        follows(f, lambda value: monkeypatch.setattr(this, "GAIN", value))


def test_an_import_inside_the_function(monkeypatch):
    monkeypatch.setitem(sys.modules, "my_settings", settings := types.ModuleType("my_settings"))

    def f(x):
        from my_settings import gain

        return x * gain

    follows(f, lambda value: setattr(settings, "gain", value))


def test_the_environment_and_context_variables(monkeypatch):
    follows(
        lambda x: x * int(os.environ["MY_GAIN"]), lambda n: monkeypatch.setenv("MY_GAIN", str(n))
    )
    variable = contextvars.ContextVar("gain")
    follows(lambda x: x * variable.get(), variable.set)


def test_closures_defaults_and_code_of_helpers():
    def make():
        gain = 1

        def change(value):
            nonlocal gain
            gain = value

        return (lambda x: [x * gain for _ in "a"][0]), change  # noqa: RUF015

    scaled, change = make()
    follows(lambda x: scaled(x), change)

    def with_defaults(x, gain=1, table={"gain": 1}, *, more=1):  # noqa: B006
        return x * gain * table["gain"] * more

    f, table = (lambda x: with_defaults(x)), with_defaults.__defaults__[1]
    follows(f, lambda value: setattr(with_defaults, "__defaults__", (value, table)))
    follows(f, lambda value: table.update(gain=value))
    follows(f, lambda value: with_defaults.__kwdefaults__.update(more=value))
    codes = [(lambda x: x * 2).__code__, (lambda x: x * 3).__code__]
    reloaded = lambda x: x  # noqa: E731
    follows(lambda x: reloaded(x), lambda n: setattr(reloaded, "__code__", codes[n]), values=(0, 1))


def test_methods_and_attributes_of_classes():
    class Base(abc.ABC):  # noqa: B024
        gain = 1

        def __call__(self, x):
            return x * self.gain

        @classmethod
        def shared(cls):
            return cls.gain

    class Derived(Base):
        def __call__(self, x):
            return super().__call__(x) + super().gain

    kept = Derived()
    for f in (kept, lambda x: Derived()(x), lambda x: x * Derived.shared()):
        follows(f, lambda value: setattr(Base, "gain", value))
    methods = {n: lambda self, x, n=n: x * n for n in (2, 3, -1)}
    follows(kept, lambda value: setattr(Base, "__call__", methods[value]))
    follows(kept, lambda value: setattr(Derived, "__call__", methods[value]))


@pytest.mark.parametrize("transform", [lambda f: f, xt.value_and_grad])
def test_settings_deep_inside_a_model(transform):
    class Block(nn.Module):
        def __init__(self):
            super().__init__()
            self.dense, self.config = nn.Dense(2, 1, dtype=xt.float64), Thing(gains=[1])
            self.record, self.table, self.own = Record(1), {"gain": 1}, 1
            self.stored = lambda x: self.dense(x) * self.own

        def __call__(self, x):
            return self.stored(x) * self.config.gains[0] * self.record.gain * self.table["gain"]

    model = nn.Sequential(block := Block())
    run = transform(lambda model, x: xt.sum(model(x)))
    f = lambda x, model: xt.stack([xt.sum(g) for g in xt._core.trees.leaves(run(model, x))])  # noqa: E731
    for change in (
        lambda value: block.config.gains.__setitem__(0, value),
        lambda value: setattr(block.record, "gain", value),
        lambda value: block.table.update(gain=value),
        lambda value: setattr(block, "own", value),
    ):
        compiled = xt.compile(f)
        for value in (2, 3):
            change(value)
            check(compiled(arr([1.0, 2.0]), model), xt.to_numpy(f(arr([1.0, 2.0]), model)), 1e-12)


def test_state_that_is_not_read_causes_no_trace(monkeypatch):
    runs, model = Runs(), nn.Sequential(nn.Dense(2, 2, dtype=xt.float64))
    opt, trainer, table = nn.optim.SGD(model, lr=0.1), Thing(gain=2, debug=False), {"gain": 2}
    space, record, options, items = types.SimpleNamespace(gain=1), Record(1), {"a": 1}, [1, 0]
    model.history, options["step"] = [], 0

    def settings():
        return table

    @xt.compile
    def f(model, x, record, options, fresh):
        runs.log("run")
        gain = trainer.gain * settings()["gain"] * space.gain * record.gain * options["a"]
        gain *= items[0] * fresh.gain * (trainer.step if trainer.debug else 1)
        opt.step(model, xt.grad(lambda model: xt.sum(helper(model(x))) * gain)(model))

    for n in range(6):
        trainer.step = table["step"] = space.step = record.other = options["step"] = items[1] = n
        model.epoch = model[0].note = n
        model.history.append(n)
        monkeypatch.setitem(globals(), "UNREAD", n)
        f(model, xt.ones(2), record, options, Thing(gain=2, step=n))
    assert runs.count == 1


def test_libraries_cause_no_trace_by_their_caches():
    f = counted(lambda x: (stats.zscore(x), special.logsumexp(x), xt.linalg.vector_norm(x)))
    for n in range(3):
        check(f(xt.arange(4.0))[0], stats.zscore(np.arange(4.0)), rtol=1e-12)
        stats.skew(np.arange(n + 3, dtype=("f4", "f8", "i4")[n]))
    assert f.runs.count == 1


def test_other_arrays_and_models_of_the_same_form_share_a_trace():
    @counted
    def f(model, batch):
        return model(batch.x) + shift + 0 * xt.random.uniform()

    for n in range(3):
        model, shift, x = nn.Dense(2, 2, dtype=xt.float64), xt.full(2, float(n)), arr([1.0, n])
        check(f(model, Thing(x=x)), xt.to_numpy(model(x) + shift), rtol=1e-12)
    assert f.runs.count == 1
    gone, model = weakref.ref(model.weight._storage), None
    gc.collect()
    assert gone() is None


def test_rows_of_a_closed_over_array_share_a_trace():
    data = arr(np.arange(12.0).reshape(4, 3))
    f = counted(lambda row: data @ row)
    for n in range(4):
        check(f(data[n]), xt.to_numpy(data @ data[n]))
    assert f.runs.count == 1


def test_identity_counts():
    first, second = Thing(), Thing()
    table, by_id, weak = (
        {first: 2, second: 3},
        {id(first): 2, id(second): 3},
        weakref.WeakKeyDictionary(),
    )
    weak.update(table)
    for read in (
        lambda o: table[o],
        lambda o: by_id[id(o)],
        lambda o: weak[o],
        lambda o: 3 - (o is first),
    ):
        f = xt.compile(lambda x, given, read=read: x * read(given))
        assert [float(f(arr(1.0), each)) for each in (first, second, first)] == [2, 3, 2]


def test_enums_and_objects_behind_a_cache():
    mode = enum.Enum("Mode", {"ONE": 1, "TWO": 2})
    f = xt.compile(lambda x, mode: x * mode.value)
    assert [float(f(arr(1.0), each)) for each in mode] == [1, 2]
    for cache in (functools.cache, functools.lru_cache):
        settings = cache(lambda: Thing(gain=1))
        follows(
            lambda x, get=settings: x * get().gain,
            lambda n, get=settings: setattr(get(), "gain", n),
        )


def test_a_cache_that_the_first_call_fills():
    mask = functools.lru_cache(lambda size: xt.arange(size) * GAIN)

    class Lazy:
        table = None

        @functools.cached_property
        def ones(self):
            return xt.ones(2)

        def __call__(self, x):
            if self.table is None:
                self.table = xt.full(2, 5.0)
            return x * mask(len(x)) + self.table + self.ones

    f = counted(lazy := Lazy())
    for _ in range(5):
        check(f(xt.ones(2)), [6, 8])
    check(mask(2) + lazy.table + lazy.ones, [6, 8])
    assert f.runs.count == 2


def test_assignments_are_repeated(monkeypatch):
    log, table, thing, slotted, last = [], {}, Thing(flag=True, gone=1), Slotted(), None
    monkeypatch.setitem(globals(), "UNREAD", 0)

    @counted
    def f(x, rate):
        global UNREAD
        nonlocal last
        log.append((x * 2, rate + 1))
        table["y"] = thing.y = slotted.gain = last = UNREAD = x + 1
        thing.flag, thing.made, Slotted.seen = True, Thing(items=[]), x
        del thing.gone

    monkeypatch.setattr(Slotted, "seen", None, raising=False)
    for n in range(4):
        f(x := arr(float(n)), n / 2)
        assert table["y"] is thing.y is slotted.gain is last is UNREAD and Slotted.seen is x
        assert (float(last), thing.flag, thing.made.items) == (n + 1, True, [])
        assert not hasattr(thing, "gone")
        thing.flag, thing.gone = False, 1
        thing.made.items.append(n)
    assert [(float(y), rate) for y, rate in log] == [(2 * n, n / 2 + 1) for n in range(4)]
    assert f.runs.count == 1


def test_an_assignment_under_grad_reaches_the_model():
    class Noting(nn.Dense):
        def __call__(self, x):
            self.seen, self.last = True, xt.sum(x)
            return super().__call__(x)

    model, f = Noting(2, 1, dtype=xt.float64), xt.compile(xt.grad(lambda m, x: xt.sum(m(x))))
    model.seen = True
    for n in range(4):
        f(model, xt.full(2, float(n)))
        assert model.seen and float(model.last) == 2 * n
        model.seen = n < 1


@pytest.mark.parametrize("base", [object, nn.Module])
def test_a_counter_that_keeps_changing_goes_eager(base):
    class Layer(base):
        def __init__(self):
            self.keys, self.offset = xt.zeros(9), 0

    @counted
    def decode(cache, key):
        layer = cache.layers[0]
        layer.keys[layer.offset] = key
        layer.offset += 1
        return layer.keys.sum()

    cache = Thing(layers=[Layer()])
    with pytest.warns(UserWarning, match=r"offset`.*py:\d+: `layer.offset \+= 1`.*0-d") as caught:
        assert [decode(cache, xt.ones(())).item() for _ in range(9)] == list(range(1, 10))
    assert (len(caught), decode.runs.count) == (1, 9)


def test_a_counter_in_an_array_stays_compiled():
    @counted
    def decode(cache, key):
        cache.keys[cache.offset] = key
        cache.offset = cache.offset + 1
        return cache.keys.sum()

    for _ in range(2):
        cache = Thing(keys=xt.zeros(6), offset=xt.asarray(0))
        assert [decode(cache, xt.ones(())).item() for _ in range(6)] == [1, 2, 3, 4, 5, 6]
    assert decode.runs.count == 1


def test_a_cache_that_grows_goes_eager():
    def decode(cache, key):
        cache["keys"] = xt.concat([cache["keys"], key])
        return cache["keys"].sum()

    compiled, cache = xt.compile(decode), {"keys": xt.zeros(0)}
    with pytest.warns(UserWarning, match="keeps changing `cache..keys"):
        assert [compiled(cache, xt.ones(1)).item() for _ in range(12)] == list(range(1, 13))


def sources():
    numbers, rng, own = itertools.count(), np.random.default_rng(0), random.Random(0)
    generator, holder = (n for n in range(99)), Thing(all={"rng": np.random.default_rng(1)})
    counts, jobs, window = np.zeros(1), queue.SimpleQueue(), collections.deque(maxlen=9)
    return [
        lambda: next(numbers),
        lambda: next(generator),
        lambda: next(zip(*[numbers], strict=False))[0],
        lambda: rng.normal(),
        lambda: [*holder.all.values()][0].normal(),  # noqa: RUF015
        lambda: own.gauss(0, 1),
        lambda: random.random(),
        lambda: random.randint(0, 2**40),
        lambda: random.Random().random(),
        lambda: np.random.rand(),
        lambda: np.random.default_rng().normal(),
        lambda: float(stats.norm.rvs()),
        lambda: time.perf_counter() % 1,  # or float32 would lose the digits that change
        lambda: datetime.datetime.now().timestamp(),
        lambda: int.from_bytes(os.urandom(4)),
        lambda: float(counts.__iadd__(1)[0]),
        lambda: jobs.put(1) or jobs.qsize(),
        lambda: window.append(1) or len(window),
    ]


@pytest.mark.parametrize("number", range(len(sources())))
def test_what_cannot_be_watched_runs_eagerly_after_one_warning(number):
    source, total = sources()[number], xt.zeros(())

    @counted
    def f(x):
        total[...] += 1
        return x * source()

    with pytest.warns(UserWarning, match=r"runs eagerly.*test_watching.py:\d+") as caught:
        assert len({float(f(arr(1.0))) for _ in range(6)}) == 6
    assert (len(caught), f.runs.count, float(total)) == (1, 6, 6)


def test_only_the_calls_that_use_a_generator_run_eagerly():
    options = Thing(noisy=True, rng=np.random.default_rng(0))
    f = counted(
        lambda x: (
            x + options.rng.normal() if options.noisy else x + np.random.default_rng(1).normal()
        )
    )
    with pytest.warns(UserWarning, match="options.rng"):
        check(f(np.zeros(1)), [np.random.default_rng(0).normal()])
    assert isinstance(f(np.zeros(1)), xt.Array)
    options.noisy = False
    assert len({float(f(np.zeros(1))[0]) for _ in range(3)}) == 1
    assert f.runs.count == 3


def test_a_call_that_cannot_be_replayed_is_finished_as_eagerly():
    warnings.filterwarnings("ignore", "step runs eagerly")

    def make():
        xt.random.seed(0)
        model = nn.Sequential(nn.Dense(2, 4), nn.BatchNorm(4), nn.Dropout(0.5)).astype(xt.float64)
        opt, ticks, kept = nn.optim.SGD(model, lr=0.01), itertools.count(1), collections.deque()

        def step(x, rate, out):
            noise = xt.random.normal(x.shape) * rate * next(ticks)
            value, grads = xt.value_and_grad(lambda m: xt.sum(m(x + noise) ** 3))(model)
            opt.step(model, grads)
            kept.append(xt.vjp(lambda x: x * x, noise)[1])
            noise[...], x[1:], out[0] = 0, x[:-1], 7
            return {"value": value, "rate": rate * 2, "x": x}

        return step, model, kept

    results = []
    for wrap in (lambda f: f, xt.compile):
        (step, model, kept), x, out = make(), arr(np.arange(10.0).reshape(5, 2))[1:], np.zeros(2)
        step = wrap(step)
        outcomes = [step(x, 0.5, out) for _ in range(2)]
        assert outcomes[0]["x"] is x and type(outcomes[0]["rate"]) is float and out[0] == 7
        slopes = [pullback(xt.ones((4, 2)))[0] for pullback in kept]
        results.append([x, *slopes, *(each["value"] for each in outcomes), *model.state().values()])
    for got, want in zip(*results, strict=True):
        check(got, xt.to_numpy(want), rtol=1e-12, atol=1e-12)


def test_results_that_a_replay_cannot_make():
    def rows(x):
        yield from x

    for f, use in (
        (lambda x: xt.vjp(lambda x: x * x, x)[1], lambda back: back(xt.ones(1))[0] / 2),
        (lambda x: lambda: x + 0, lambda later: later()),
        (rows, lambda made: next(made)[None]),
    ):
        compiled = xt.compile(f)
        with pytest.warns(UserWarning, match="gives away"):
            for n in range(3):
                check(use(compiled(arr([float(n)]))), [n])


def test_print_and_logging_happen_while_tracing_and_force_nothing(capsys, caplog):
    @xt.compile
    def f(x):
        print("traced", x.shape, Record())
        print(*["to", "stderr"], file=sys.stderr, flush=True)
        sys.stdout.write("written\n")
        logging.getLogger("model").warning("traced %s", x.shape)
        warnings.warn("once", DeprecationWarning, stacklevel=1)
        return x + 1

    with pytest.warns(DeprecationWarning):
        for _ in range(3):
            check(f(xt.zeros(1)), [1])
    assert capsys.readouterr().out.splitlines() == [
        "traced (1,) Record(gain=0, other=0)",
        "written",
    ]
    assert len(caplog.records) == 1


@pytest.mark.parametrize("totals", [(0.0, 2.0, 0.0, 4.0), (2.0, 0.0, 4.0), (4.0, -4.0, 9.0)])
def test_a_caught_error_in_float_arithmetic(totals):
    def f(x, total):
        try:
            return x * (1 / total) * total**0.5
        except ZeroDivisionError:
            return x * 0

    compiled = xt.compile(f)
    for total in totals:
        check(compiled(xt.ones(1), total), xt.to_numpy(f(xt.ones(1), total)), rtol=1e-14)


def test_a_caught_error_for_a_missing_entry():
    table = {}

    def f(x):
        try:
            return x * table["gain"]
        except KeyError:
            return x

    follows(f, lambda n: table.update(gain=n) if n else table.clear(), values=(0, 2, 0, 3))


def test_a_handler_for_other_errors_does_not_hide_a_trace_error():
    def f(x):
        with contextlib.suppress(TypeError, ValueError):
            x = x / float(x.sum())
        return x

    with pytest.raises(xt.TraceError, match="value of a traced array"):
        xt.compile(f)(xt.ones(2))


def test_what_a_failed_call_leaves():
    state = Thing(x=xt.zeros(1), log=[])

    @xt.compile
    def f(is_branching):
        state.x = state.x + 1
        state.log.append(state.x)
        return bool(state.x) if is_branching else {}["absent"]

    with pytest.raises(xt.TraceError):
        f(True)
    assert (state.x.tolist(), state.log) == ([0], [])
    with pytest.raises(KeyError):
        f(False)
    assert state.x.tolist() == state.log[0].tolist() == [1]


def test_a_warning_names_the_state_that_keeps_changing():
    options = Thing(depth=[0])
    f = xt.compile(lambda x: x * options.depth[0])
    with pytest.warns(UserWarning, match=r"`options.depth\[0\]` went from 8 to 9"):
        for options.depth[0] in range(10):
            f(xt.ones(1))


def test_a_debugger_goes_on_seeing_lines():
    lines, before = [], sys.gettrace()

    def debugger(frame, event, arg):
        lines.extend([event] * (frame.f_code is helper.__code__))
        return debugger

    sys.settrace(debugger)
    try:
        check(xt.compile(helper)(xt.ones(1)), [2])
        assert sys.gettrace() is debugger
    finally:
        sys.settrace(before)
    assert lines == ["call", "line", "return"]


def test_a_graph_refuses_other_python_state():
    options, log = Thing(gain=2), []
    graph = xt.trace(lambda x: log.append(x) or x * options.gain, xt.ones(1))
    assert not log
    check(graph(xt.ones(1)), [2])
    options.gain = 3
    with pytest.raises(ValueError, match=r"options\.gain` went from 2 to 3"):
        graph(xt.ones(1))


def test_a_function_with_many_names():
    names = [f"gain{n}" for n in range(300)]
    scope = dict.fromkeys(names, 0)
    f = eval(f"lambda x: x * ({' + '.join(names)})", scope)
    follows(f, lambda value: scope.update(gain299=value))


def test_an_op_that_fails_in_a_call_without_a_replay_leaves_no_stand_in():
    state = Thing(x=arr([1.0]))

    @xt.compile
    def f(index):
        state.x = state.x[index] + time.time()

    with pytest.raises(IndexError), warnings.catch_warnings(action="ignore"):
        f(arr([3]))
        xt.synchronize()
    assert len(state.x.tolist()) == 1
