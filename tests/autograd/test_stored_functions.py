"""Parameters that a Module reaches through a function in one of its attributes."""

import copy
import functools

import pytest
from support import check

import xtensor as xt
from xtensor import nn
from xtensor.autograd import check_grad


def recursive(self):
    def apply(x, depth=2):
        return apply(x, depth - 1) if depth else self.dense(x)

    return apply


def over(layers):
    return lambda x: layers[0](x)


WAYS = {
    "self": lambda self: lambda x: self.dense(x),
    "list": lambda self: over([self.dense]),
    "nested": lambda self: over([over([self.dense.__call__])]),
    "default": lambda self: lambda x, layer=self.dense: layer(x),
    "partial": lambda self: functools.partial(nn.dense, w=self.dense.weight),
    "view": lambda self: functools.partial(nn.dense, w=self.dense.weight[:]),
    "recursive": recursive,
}


class Model(nn.Module):
    def __init__(self, way):
        super().__init__()
        self.dense = nn.Dense(2, 1, dtype=xt.float64)
        self.stored = way(self)


def loss(model):
    return xt.sum(model.stored(xt.asarray([[2.0, 3.0]])))


@pytest.mark.parametrize("way", WAYS)
def test_stored_function_follows_the_differentiated_model(way):
    model = Model(WAYS[way])
    stored = model.stored
    check(xt.grad(loss)(model)["dense.weight"], [[2], [3]])
    check(xt.grad(lambda m: loss(xt.stop_gradient(m)))(model)["dense.weight"], [[0], [0]])
    assert model.stored is stored
    compiled = xt.compile(xt.grad(loss))
    for each in (model, copy.deepcopy(model)):
        check(compiled(each)["dense.weight"], [[2], [3]])


def test_a_layer_that_only_a_stored_function_holds_is_refused():
    model = Model(lambda self: over([nn.Dense(2, 1, dtype=xt.float64)]))
    with pytest.raises(xt.GradientError, match="through a function"):
        xt.grad(loss)(model)


def test_second_derivatives_and_other_variables_of_the_closure():
    calls = 0

    def counting(self):
        def apply(x):
            nonlocal calls
            calls += 1
            return xt.sin(self.dense(x))

        return apply

    xt.grad(loss)(Model(counting))
    assert calls == 1
    check_grad(loss, Model(counting), order=2)


def test_a_compiled_method_inside_a_model_is_refused():
    with pytest.raises(TypeError, match="store the Module itself"):
        Model(lambda self: [xt.compile(self.dense.__call__)])


def test_differentiated_option_is_refused():
    with pytest.raises(xt.GradientError, match="correction"):
        xt.grad(lambda x: xt.var(x, correction=x[0]))(xt.ones(3))
