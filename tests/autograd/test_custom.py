"""Derivatives and operations that users define."""

import numpy as np
import pytest
from support import arr, check

import xtensor as xt
from xtensor.autograd import check_grad


def with_rules(f, forward, backward):
    f = xt.custom_vjp(f)
    f.defvjp(forward, backward)
    return f


def test_custom_rule_replaces_the_derivative():
    clipped = with_rules(lambda x: x, lambda x: (x, None), lambda _, g: (xt.clip(g, -1, 1),))
    check(xt.grad(lambda x: xt.sum(clipped(x) * arr([0.5, 9.0])))(xt.ones(2)), [0.5, 1])


def test_custom_rule_nests_and_takes_trees():
    def opaque(pair, power):
        return {"y": xt.asarray(xt.to_numpy(pair[0]) ** power * xt.to_numpy(pair[1]))}

    def backward(kept, g):
        (a, b), power = kept
        return [g["y"] * power * a ** (power - 1) * b, g["y"] * a**power], None

    f = with_rules(opaque, lambda pair, power: (f(pair, power), (pair, power)), backward)
    check_grad(lambda a, b: f([a, b], 3), arr([0.4, 0.9]), arr([1.5, -2.0]), order=3)


def test_residuals_survive_later_writes():
    square = with_rules(xt.square, lambda x: (x * x, x), lambda x, g: (2 * x * g,))

    def f(x):
        work = x * 1
        y = square(work)
        work[...] = 0
        return xt.sum(y)

    check(xt.grad(f)(arr([3.0])), [6])


def test_check_grad_finds_a_wrong_rule():
    wrong = with_rules(xt.sin, lambda x: (xt.sin(x), x), lambda x, g: (g * xt.cos(x) * 1.001,))
    with pytest.raises(AssertionError, match="finite differences"):
        check_grad(wrong, arr([0.3, 0.5]))
    frozen = with_rules(
        xt.sin, lambda x: (xt.sin(x), x), lambda x, g: (g * xt.cos(xt.stop_gradient(x)),)
    )
    check_grad(frozen, arr([0.3, 0.5]))
    with pytest.raises(AssertionError, match="order 2"):
        check_grad(frozen, arr([0.3, 0.5]), order=2)


def test_bad_rules_are_errors():
    def closes_over(x):
        return with_rules(lambda y: y * x, lambda y: (y * x, None), lambda _, g: (g,))(x)

    with pytest.raises(xt.GradientError, match="pass the array in"):
        xt.grad(closes_over)(2.0)
    with pytest.raises(xt.GradientError, match="defvjp"):
        xt.grad(xt.custom_vjp(xt.sin))(2.0)
    with pytest.raises(xt.GradientError, match="tuple of 1"):
        xt.grad(with_rules(xt.sin, lambda x: (xt.sin(x), None), lambda _, g: g))(2.0)
    with pytest.raises(ValueError, match="shape"):
        xt.grad(with_rules(xt.sum, lambda x: (xt.sum(x), None), lambda _, g: (g,)))(xt.ones(2))


def scale(x, *, out, by):
    out[...] = x * by


def scaling(**options):
    return xt.custom_op(
        "scale", shape=lambda x, by: x, cpu=scale, cuda=scale, opencl=scale, **options
    )


def test_custom_op_gets_contiguous_native_arrays():
    op = scaling(gradient=lambda g, out, x, by: (op(g, by=by),))
    a = np.arange(12.0).reshape(3, 4)
    check(op(arr(a).T[::-1, 1:], by=2.0), a.T[::-1, 1:] * 2)
    check_grad(lambda x: op(x * x, by=3.0), arr(a), order=2)


def test_custom_op_errors(device):
    with pytest.raises(xt.GradientError, match="scale has no derivative"):
        xt.grad(lambda x: xt.sum(scaling()(x, by=2.0)))(xt.ones(2))
    with pytest.raises(TypeError, match=f"no forward function for {device.kind}"):
        xt.custom_op("nowhere", shape=lambda x: x)(xt.ones(2))
    with pytest.raises(TypeError, match="fill `out`"):
        xt.custom_op("pure", shape=lambda x: x, **{device.kind: lambda x, out: x * 2})(xt.ones(2))
    with pytest.raises(TypeError, match="ArraySpec"):
        xt.custom_op("bare", shape=lambda x: x.shape, **{device.kind: scale})(xt.ones(2))
