"""A gradient is right or refused: no conversion drops a path, and no write spoils a residual."""

import collections
import dataclasses
import functools
import logging
import math
import types

import numpy as np
import pytest
from scipy import integrate, stats
from support import arr, check

import xtensor as xt
from xtensor import nn

both_ways = pytest.mark.parametrize("wrap", [lambda f: f, xt.compile], ids=["eager", "compiled"])


@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * float(x),
        lambda x: x * complex(x).real,
        lambda x: x * math.sin(x),
        lambda x: x * math.fsum([x, x]),
        lambda x: x * integrate.quad(lambda t: xt.exp(-x * t), 0, 1)[0],
        lambda x: stats.boxcox_llf(x, xt.linspace(0.5, 4.0, 12)),
    ],
)
def test_a_conversion_is_refused_with_its_line(f):
    for transform in (xt.grad(f), lambda x: xt.jvp(f, (x,), (x,)), xt.hessian(f)):
        with pytest.raises(
            xt.GradientError, match=r"test_lost_gradients.py:\d+: `lambda x.*item\(\)"
        ):
            transform(arr(0.7))


def test_printing_and_explicit_stops_work(caplog):
    def f(x):
        logging.getLogger("model").warning("%.1f", x)
        assert f"{x:.1f}" == "%.1f" % x == format(x, ".1f") == "2.5" and "2.5" in str(x)  # noqa: UP031
        return x * x.item() * float(xt.stop_gradient(x)) * int(x) * bool(x)

    value, slope = xt.value_and_grad(f)(arr(2.5))
    assert (float(value), float(slope), caplog.messages) == (31.25, 12.5, ["2.5"])


class Context:
    __slots__ = ("x",)

    def __init__(self, x):
        self.x = x

    def get(self):
        return self.x


@dataclasses.dataclass
class Record:
    x: object


def in_a_module(x):
    module = nn.Module()
    module.x = x
    return module


HOLDERS = [
    (lambda x: x, lambda kept: kept),
    (lambda x: types.SimpleNamespace(x=[x]), lambda kept: kept.x[0]),
    (lambda x: collections.deque([x]), lambda kept: kept[0]),
    (lambda x: collections.UserDict(x=x), lambda kept: kept["x"]),
    (Context, Context.get),
    (Record, lambda kept: kept.x),
    (in_a_module, lambda kept: kept.x),
    (lambda x: lambda: x, lambda kept: kept()),
    (lambda x: Context(x).get, lambda kept: kept()),
    (lambda x: functools.partial(xt.positive, x), lambda kept: kept()),
    (lambda x: lambda inner=Context(x): inner.x, lambda kept: kept()),  # noqa: B008
]


@both_ways
@pytest.mark.parametrize(("keep", "fetch"), HOLDERS)
def test_residuals_survive_later_writes_and_the_rule_itself(wrap, keep, fetch):
    def backward(kept, g):
        x = fetch(kept)
        x *= 2
        x *= g
        return (x,)

    square = xt.custom_vjp(lambda x: x * x)
    square.defvjp(lambda x: (square(x), keep(x)), backward)

    def overwriting(x):
        work = x.copy()
        result = square(work)
        work[...] = 0
        return result

    def twice(f, x):
        pullback = xt.vjp(f, x)[1]
        return xt.stack([pullback(xt.ones(2))[0] for _ in range(2)])

    for f in (square, overwriting):
        check(wrap(functools.partial(twice, f))(x := arr([1.0, 2.0])), [[2, 4]] * 2)
        check(x, [1, 2])


def test_python_and_numpy_residuals_are_those_of_their_call():
    context, buffer = types.SimpleNamespace(), np.zeros(())

    def forward(x, gain):
        context.gain, buffer[...] = gain, gain
        return scaled(x, gain), (context, buffer)

    scaled = xt.custom_vjp(lambda x, gain: x * gain**2)
    scaled.defvjp(forward, lambda kept, g: (g * kept[0].gain * float(kept[1]), None))
    check(xt.grad(lambda x: scaled(x, 2) + scaled(x, 3))(arr(1.0)), 13)


@both_ways
def test_custom_vjp_decorates_a_method(wrap):
    class Rounding(nn.Module):
        def __init__(self):
            super().__init__()
            self.scale = nn.Parameter(arr(2.0))

        @xt.custom_vjp
        def __call__(self, x):
            return xt.round(x) * self.scale

        __call__.defvjp(
            lambda self, x: (self(x), (self, x)),
            lambda kept, g: ({"scale": g * kept[1]}, g * kept[0].scale),
        )

    check(Rounding()(arr(1.25)), 2)
    of_model, of_x = wrap(xt.grad(lambda m, x: m(x), (0, 1)))(Rounding(), arr(1.25))
    check(xt.stack([of_model["scale"], of_x]), [1.25, 2])
