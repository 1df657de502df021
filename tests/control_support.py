"""What the loops, the branch and vmap mean in plain Python, and a check of two trees."""

import types

import numpy as np
from support import arr

import xtensor as xt
from xtensor._core import trees
from xtensor.testing import assert_close


def sample(*shape, seed=0):
    return arr(np.random.default_rng(seed).normal(size=shape))


def copied(tree):
    return trees.map_leaves(lambda x: x.copy() if isinstance(x, xt.Array) else x, tree)


def stacked(rows, axis=0):
    columns = zip(*map(trees.leaves, rows), strict=True)
    leaves = [
        None if c[0] is None else xt.stack(list(map(xt.asarray, c)), axis=axis) for c in columns
    ]
    return trees.unflatten(trees.flatten(rows[0])[1], leaves)


def scan(f, init, xs=None, *, length=None, reverse=False):
    state, ys = copied(init), {}
    steps = range(len(trees.leaves(xs)[0]) if length is None else length)
    for n in reversed(steps) if reverse else steps:
        state, y = f(state, trees.map_leaves(lambda x, n=n: x if x is None else x[n, ...], xs))
        ys[n] = copied(y)
    return state, stacked([ys[n] for n in steps])


def while_loop(cond, body, init):
    state = copied(init)
    while cond(state):
        state = body(state)
    return state


def cond(pred, if_true, if_false, *operands):
    return (if_true if pred else if_false)(*operands)


def vmap(f, in_axes=0, out_axes=0):
    def mapped(*args):
        axes = in_axes if isinstance(in_axes, tuple) else [in_axes] * len(args)
        pairs = list(zip(args, axes, strict=True))
        size = next(trees.leaves(x)[0].shape[axis] for x, axis in pairs if axis is not None)

        def row(tree, axis, n):
            if axis is None:
                return tree
            return trees.map_leaves(lambda x: xt.moveaxis(x, axis, 0)[n, ...], tree)

        return stacked([f(*(row(*pair, n) for pair in pairs)) for n in range(size)], out_axes)

    return mapped


PLAIN = types.SimpleNamespace(scan=scan, while_loop=while_loop, cond=cond, vmap=vmap)


def same(got, want, atol=1e-12):
    assert trees.flatten(got)[1].paths == trees.flatten(want)[1].paths
    for a, b in zip(trees.leaves(got), trees.leaves(want), strict=True):
        if b is None:
            assert a is None
        else:
            assert not isinstance(b, xt.Array) or (a.dtype, a.shape) == (b.dtype, b.shape)
            assert_close(a, b, atol=atol)


def total(tree):
    """A scalar that depends on every floating leaf."""
    arrays = [x for x in trees.leaves(tree) if isinstance(x, xt.Array) and x.dtype.kind == "f"]
    return sum(xt.sum(xt.sin(x + n)) for n, x in enumerate(arrays))


def gradient(f):
    return lambda *args: xt.grad(lambda args: total(f(*args)))(args)


def as_arrays(tree):
    return trees.map_leaves(lambda x: x if x is None else xt.asarray(x), tree)


def tangent(f):
    return lambda *args: xt.jvp(lambda *args: as_arrays(f(*args)), args, tuple(map(xt.cos, args)))


# Each is a transform for our functions, and the one that it is to equal for the plain ones.
MODES = {
    "eager": (lambda f: f, lambda f: f),
    "compile": (xt.compile, lambda f: f),
    "grad": (gradient, gradient),
    "compile of grad": (lambda f: xt.compile(gradient(f)), gradient),
    "grad of compile": (lambda f: gradient(xt.compile(f)), gradient),
    "jvp": (tangent, tangent),
    "grad of grad": (lambda f: gradient(gradient(f)),) * 2,
    "jvp of grad": (lambda f: tangent(gradient(f)),) * 2,
}


def agree(mode, program, *args):
    """`program(xt, *args)` is `program(PLAIN, *args)`, under a transform."""
    ours, plain = MODES[mode]
    got = ours(lambda *args: program(xt, *args))(*copied(args))
    same(got, plain(lambda *args: program(PLAIN, *args))(*copied(args)))
