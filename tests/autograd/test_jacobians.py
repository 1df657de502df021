"""Jacobians take one batched pass, in whichever direction is shorter."""

import numpy as np
import pytest
from control_support import same, sample

import xtensor as xt


def by_rows(f, x):
    y, pullback = xt.vjp(f, x)
    rows = [pullback(xt.reshape(row, y.shape))[0] for row in xt.eye(y.size, dtype=y.dtype)]
    return xt.reshape(xt.stack(rows), y.shape + x.shape)


def trajectory(x):
    return xt.scan(lambda u, _: (xt.sin(u * x), u), xt.cos(x), length=9)[1]


def branching(x):
    y = xt.exp(xt.tile(x, (8,)))
    y[y > 1] = xt.log(y[y > 1]) * x[0]
    return y if x[0] > 0 else -y


@pytest.mark.parametrize(
    "f", [trajectory, branching, lambda x: xt.sort(x)[1:] ** 2, xt.compile(trajectory)]
)
def test_either_direction_in_chunks(f, monkeypatch):
    x = sample(3)
    same(xt.jacobian(f)(x), by_rows(f, x))
    monkeypatch.setattr("xtensor.autograd._jacobians._CHUNK_BYTES", 50)
    same(xt.hessian(f)(x), by_rows(lambda x: by_rows(f, x), x))


@pytest.mark.parametrize("shapes", [(3, 300), (300, 300)])
def test_the_ops_do_not_grow_with_the_rows(shapes):
    w = sample(*shapes)
    graph = xt.trace(xt.jacobian(xt.checkpoint(lambda x: xt.tanh(x @ w))), w[:, 0])
    assert len(graph.nodes) < 50 and max(np.prod(node.shape) for node in graph.nodes) <= w.size


def test_a_rule_that_needs_values():
    rounded = xt.custom_vjp(xt.round)
    rounded.defvjp(lambda x: (rounded(x), None), lambda _, g: (xt.asarray(xt.to_numpy(g) * 2),))
    same(xt.jacobian(lambda x: rounded(xt.tile(x, (5,))))(xt.ones(1)), xt.full((5, 1), 2.0))


def test_the_vectors_of_repeated_values_are_refused():
    with pytest.raises(xt.GradientError):
        xt.jacobian(lambda t: xt.linalg.eigh(xt.eye(3) + t)[1])(xt.zeros(())).tolist()
