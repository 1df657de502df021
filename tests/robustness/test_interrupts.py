"""Ctrl-C, wherever it falls, leaves the library and the interrupted objects usable."""

import contextvars
import inspect
import random
import sys
from pathlib import Path

import numpy as np
from robustness.helpers import batch, learner, losses, python, step
from support import arr, check

import xtensor as xt

PACKAGE = str(Path(xt.__file__).parent)


def interrupted(work, moment=None):
    """Interrupts `work` at the `moment`-th place where Python would notice a signal.

    Those are the start of a function, the return from a built-in one, and a loop's jump back.
    Gives the places that were passed, and the exception, whose frames a notebook would keep alive.
    """
    places = []

    def reach(frame):
        places.append((frame.f_code, frame.f_lasti))
        if len(places) - 1 == moment:
            raise KeyboardInterrupt

    def after_builtin(frame, event, _):
        if event == "c_return" and frame.f_code.co_filename.startswith(PACKAGE):
            reach(frame)

    def enter(frame, *_):
        is_ours, previous = frame.f_code.co_filename.startswith(PACKAGE), frame.f_lasti
        is_resumed = frame.f_code.co_flags & inspect.CO_GENERATOR  # perhaps only to be closed
        is_called = is_ours or frame.f_back.f_code.co_filename.startswith(PACKAGE)
        if is_called and not is_resumed and "weakref" not in frame.f_code.co_filename:
            reach(frame)

        def follow(frame, event, _):
            nonlocal previous
            if event == "line" and frame.f_lasti < previous:
                reach(frame)
            previous = frame.f_lasti
            return follow

        return follow if is_ours else None

    before = sys.gettrace(), sys.getprofile()
    try:
        sys.settrace(enter)
        sys.setprofile(after_builtin)
        work()
    except KeyboardInterrupt as error:
        return places, error
    finally:
        sys.setprofile(before[1])
        sys.settrace(before[0])
    return places, None


def moments(work):
    """The first and the last time that `work` passes each place."""
    places = list(enumerate(interrupted(work)[0]))
    first, last = ({place: n for n, place in order} for order in (places[::-1], places))
    return sorted({*first.values(), *last.values()})


def survives(work, recover, most):
    for _ in range(3):
        work()
    chosen = moments(work)
    # Tidying up is where an interrupt does harm, and it comes last.
    chosen = chosen[-most // 4 :] + random.Random(0).sample(chosen, min(most, len(chosen)))

    def once(moment):
        _, error = interrupted(work, moment)
        recover()
        return error is not None

    stopped = [contextvars.copy_context().run(once, moment) for moment in chosen]
    assert sum(stopped) > len(chosen) / 2


def training(train):
    """A step, and a check that its model and optimizer can be restored and go on."""
    (model, opt), data = learner(), batch()
    saved = [{name: x.copy() for name, x in each.state().items()} for each in (model, opt)]
    wanted = losses(step, steps=2)

    def recover():
        model.load_state(saved[0])
        opt.load_state(saved[1])
        got = [float(train(model, opt, *data)) for _ in wanted]
        np.testing.assert_allclose(got, wanted, rtol=1e-5)

    return lambda: train(model, opt, *data), recover


def test_an_eager_step():
    survives(*training(step), most=60)


def test_the_end_of_a_gradient():
    x = arr([1, 2], "float32")

    def recover():
        x[...] = 3
        check(xt.grad(xt.sum)(x), [1, 1])

    survives(lambda: xt.grad(xt.sum)(x), recover, most=1000)


def test_a_replay():
    survives(*training(xt.compile(step)), most=200)


def test_a_replay_on_slices_that_move():
    data = np.arange(64, dtype="float32").reshape(8, 8)
    x, compiled = arr(data), xt.compile(lambda row: xt.cumulative_sum(row * 2) + row)

    def recover():
        for row in (3, 0):
            check(compiled(x[row]), np.cumsum(data[row] * 2) + data[row])

    survives(lambda: [compiled(x[row]) for row in (1, 5)], recover, most=1000)


def test_a_trace():
    x, compiled = arr([1, 2], "float32"), []

    def work():
        compiled[:] = [xt.compile(xt.grad(lambda x: xt.sum(x * x)))]
        compiled[0](x)

    def recover():
        check(x + 1, [2, 3])
        check(compiled[0](x), [2, 4])

    survives(work, recover, most=100)


def test_the_real_signal():
    code = """
    import os, signal, threading
    from robustness.helpers import batch, learner, losses, step

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    for train in (step, xt.compile(step)):
        wanted, state = losses(train), (*learner(), *batch())
        try:
            threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
            for _ in range(10**5):
                train(*state)
        except KeyboardInterrupt:
            print(float(train(*state)) < 2 * wanted[0], losses(train) == wanted)
    """
    assert python(code).stdout.split() == ["True"] * 4


def test_an_endless_loop_ends():
    code = """
    import os, signal, threading

    signal.signal(signal.SIGINT, signal.default_int_handler)

    @xt.compile
    def single(u, end):
        return xt.while_loop(lambda u: u[0] < end, lambda u: xt.flip(u) + 1, u)

    def nested(u, end):
        return xt.scan(lambda u, _: (single(u, end), None), u, length=1000)[0]

    for size, loop in (2, single), (999, single), (2, xt.compile(nested)):
        loop(xt.zeros(size), xt.asarray(3.0))
        try:
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            loop(xt.zeros(size), xt.asarray(xt.inf)).tolist()
        except KeyboardInterrupt:
            print(loop(xt.zeros(size), xt.asarray(3.0))[0].item())
    """
    assert python(code).stdout.split() == ["3.0"] * 3
