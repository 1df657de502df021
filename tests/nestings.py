"""Random nestings of the transforms around random programs, and what they mean in plain Python.

Each transform here takes a function of two arrays of one shape, and gives another such function.
"""

import random

from control_support import PLAIN
from programs import Program

import xtensor as xt


def gradient(f):
    return lambda x, y: xt.grad(lambda x: xt.sum(xt.sin(f(x, y))))(x)


def tangent(f):
    return lambda x, y: xt.jvp(f, (x, y), (xt.cos(y), x))[1]


def tangent_by_pullbacks(f):
    def pushed(x, y):
        out, pullback = xt.vjp(f, x, y)
        return xt.vjp(pullback, out)[1]((xt.cos(y), x))[0]

    return pushed


def closing_over(transform):
    return lambda f: lambda x, y: transform(lambda x: f(x, y))(x)


def doubled_by_rule(f):
    ruled = xt.custom_vjp(f)
    ruled.defvjp(lambda *args: (ruled(*args), args), lambda args, g: xt.vjp(f, *args)[1](2 * g))
    return ruled


def doubled(f):
    def by_formula(x, y):
        out = f(x, y)
        return 2 * out - xt.stop_gradient(out)

    return by_formula


def scanned(on):
    def transform(f):
        def step(state, row):
            return xt.tanh(f(state, row)), xt.sum(state)

        def loop(x, y):
            state, sums = on.scan(step, x, xt.stack([y, x * y]), reverse=True)
            return state * xt.cos(sums[0])

        return loop

    return transform


def repeated(on):
    def transform(f):
        def loop(x, y):
            trips = 1 + xt.astype(x[0, 0] > 0, xt.int64)
            return on.while_loop(
                lambda s: s[1] < trips, lambda s: (xt.tanh(f(s[0], y)), s[1] + 1), (x, 0)
            )[0]

        return loop

    return transform


def branched(on):
    return lambda f: lambda x, y: on.cond(xt.sum(y * x) > 0, f, lambda x, y: x * y, x, y)


def overwriting(on):
    """A loop and a branch that leave their results in an outer array, which they read too."""

    def transform(f):
        def program(x, y):
            outer = x * y

            def step(size):
                size = size + xt.mean(outer * y)
                outer[...] = xt.tanh(f(outer, y * size))
                return size

            def shrink(size):
                outer.reshape(-1)[...] *= size
                return size

            size, _ = on.scan(lambda size, _: (step(size), None), xt.mean(y), length=2)
            return on.cond(size > 0, shrink, xt.cos, size) * outer

        return program

    return transform


def mapped(on):
    return lambda f: (
        lambda x, y: xt.sum(on.vmap(f, (2, None))(xt.stack([x, -y], axis=2), y), axis=0)
    )


def unchanged(f):
    return f


DERIVATIVES = {"grad": (gradient, gradient), "jvp": (tangent, tangent_by_pullbacks)}
OTHERS = {
    "compile": (xt.compile, unchanged),
    "compile of a closure": (closing_over(xt.compile), unchanged),
    "checkpoint": (xt.checkpoint, unchanged),
    "checkpoint of a closure": (closing_over(xt.checkpoint), unchanged),
    "custom_vjp": (doubled_by_rule, doubled),
    **{
        each.__name__: (each(xt), each(PLAIN))
        for each in (scanned, repeated, branched, overwriting, mapped)
    },
}


def around(f, seed, steps):
    """A random program that calls `f` on views, and then writes to its argument and its result."""
    program = Program(seed, steps=steps)

    def outer(x, y):
        scale = sum(xt.mean(xt.sin(each)) for each in program(xt, x, y)[-3:])
        first = xt.tanh(x * scale)
        out = f(xt.flip(first, axis=0), y) * 1
        first[0] *= 0.5
        out[1:] += first[:-1]
        return out * xt.cos(y)

    return outer


def draw(seed, depth=4, steps=3):
    """The names of some transforms from the inside out, the function, and its plain twin."""
    dice = random.Random(seed)
    names = dice.choices(list(OTHERS), k=depth - 1 - seed % 2)
    for _ in range(1 + seed % 2):
        names.insert(dice.randint(0, len(names)), dice.choice(list(DERIVATIVES)))
    pair = [lambda x, y: xt.sin(x) * y] * 2
    for level, name in enumerate(names):
        transforms = (DERIVATIVES | OTHERS)[name]
        if level == 0 or dice.random() < 0.5:
            pair = [around(f, 10 * seed + level, steps) for f in pair]
        pair = [transform(f) for transform, f in zip(transforms, pair, strict=True)]
    return names, *pair
