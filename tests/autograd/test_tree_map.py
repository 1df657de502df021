import dataclasses
import operator

import numpy as np
import pytest
from support import arr, check

import xtensor as xt
from xtensor import nn

on_cpu = pytest.mark.devices("cpu")


@dataclasses.dataclass
class Point:
    x: xt.Array
    name: str


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Dense(2, 3), nn.Dense(3, 2)
        self.second.weight = self.first.weight.T
        self.norm, self.dropout = nn.BatchNorm(2).freeze(), nn.Dropout(0.0)
        self.gains = [nn.Parameter(xt.ones(2, dtype=xt.float32))]
        self.head = lambda x: self.norm(x) * self.gains[0]

    def __call__(self, x):
        return self.head(self.dropout(self.second(self.first(x))))


def values(model):
    return {path: xt.to_numpy(x) for path, x in model.state().items()}


def loss(model):
    return xt.sum(model(xt.ones((1, 2), dtype=xt.float32)) ** 2)


@on_cpu
def test_containers_are_matched_by_key():
    first = {"a": [arr(1.0), (2.0, None)], "b": Point(arr(3.0), "p")}
    second = {"b": Point(arr(30.0), "p"), "a": [arr(10.0), (20.0, None)]}
    assert xt.tree_map(operator.sub, second, first) == {"a": [9, (18, None)], "b": Point(27, "p")}
    assert xt.tree_map(abs, -1) == 1


@pytest.mark.parametrize("wrap", [lambda f: f, xt.compile], ids=["eager", "compiled"])
def test_an_average_of_models_is_a_model_with_their_ties(wrap):
    average = wrap(lambda a, b: xt.tree_map(lambda x, y: (x + y) / 2, a, b))
    for _ in range(2):
        a, b = Tied().eval(), Tied().eval()
        del a.head, b.head  # a compiled function gives no closure away
        b.norm.running_mean += 4
        before, mean = values(a), average(a, b)
        assert type(mean) is Tied and not mean.training
        assert mean.parameters(trainable=True).keys() == a.parameters(trainable=True).keys()
        for path, x in before.items():
            check(mean.state()[path], (x + values(b)[path]) / 2 if x.dtype.kind == "f" else x)
        mean.first.weight[...] = 7
        check(mean.second.weight, np.full((3, 2), 7))
        np.testing.assert_equal(values(a), before)


@on_cpu
def test_a_step_by_a_gradient_is_the_optimizers():
    model = Tied().eval()
    grads = xt.grad(loss)(model)
    stepped = xt.tree_map(lambda x, g: x - g * 0.5, model, grads)
    check(loss(xt.tree_map(xt.zeros_like, model.eval()).eval()), 0.0)
    nn.optim.SGD(model, lr=0.5).step(model, grads)
    np.testing.assert_equal(values(stepped), values(model))
    stepped.gains[0] = stepped.gains[0] * 2
    assert "gains.0" in stepped.parameters()
    check(loss(stepped), xt.to_numpy(loss(model)) * 4)


@on_cpu
def test_gradients_pass_through_it():
    model = Tied().eval()

    def scaled(model):
        return xt.tree_map(lambda x: x * 2, model)

    wanted = xt.grad(loss)(scaled(model))
    for path, g in xt.grad(lambda model: loss(scaled(model)))(model).items():
        check(g, xt.to_numpy(wanted[path]) * 2, rtol=1e-6)


@on_cpu
def test_a_weight_that_two_models_share_is_mapped_once():
    pair, seen = [nn.Dense(2, 2, bias=False), nn.Dense(2, 2, bias=False)], []
    pair[1].weight = pair[0].weight
    first, second = xt.tree_map(lambda x: seen.append(x) or x[None], pair)
    assert len(seen) == 1 and first.weight is second.weight and first.weight.shape == (1, 2, 2)
    first.weight[...] = 0
    assert xt.all(pair[0].weight != 0)


@on_cpu
def test_trees_that_do_not_match():
    model = Tied()
    for trees, error, message in (
        (({"a": 1, "b": 2}, {"a": 1}), ValueError, r"a leaf at \['b'\]"),
        (([1], [[1]]), ValueError, r"a leaf at \[0\], \[0\]\[0\]"),
        ((model.parameters(), model), ValueError, "a Module has to come before"),
        ((model, nn.Dense(2, 2)), ValueError, "differ in 'bias'"),
        ((model, {"first.bias": 1}), ValueError, "differ in 'first.weight'"),
        ((model, 1.0), TypeError, "not with a float"),
    ):
        with pytest.raises(error, match=message):
            xt.tree_map(operator.add, *trees)
    with pytest.raises(TypeError, match="has to stay a floating array"):
        xt.tree_map(lambda x: x.shape, model)
    with pytest.raises(ValueError, match=r"'first\.weight' shares memory"):
        xt.tree_map(lambda x: x[None], model)
