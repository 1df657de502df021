"""The copy of a model is whole, and its own, whatever transforms the model stores."""

import copy
import dataclasses
import functools
import pickle

import pytest

import xtensor as xt
from xtensor import nn

COPIES = {
    "deepcopy": copy.deepcopy,
    "pickle": lambda model: pickle.loads(pickle.dumps(model)),
    "tree_map": lambda model: xt.tree_map(lambda w: w, model),
}


class Expert(nn.Module):
    def __init__(self):
        super().__init__()
        self.weights, self.penalty = [nn.Parameter(xt.asarray(3.0))], xt.asarray(0.0)
        self.run = self.penalised

    def penalised(self, x):
        self.penalty = self.weights[0] ** 2
        return x * self.weights[0] * (2 if self.training else 1)

    def __call__(self, x):
        return self.run(x)


class Holder(nn.Module):
    def __init__(self, wrap):
        super().__init__()
        self.plain = Expert()
        self.wrapped = wrap(self.plain)

    def __call__(self, x):
        return self.wrapped(x) + self.plain.penalty


@pytest.mark.parametrize("wrap", [xt.compile, xt.checkpoint])
def test_a_transformed_layer_and_its_original_stay_one_under_grad(wrap):
    value, grads = xt.value_and_grad(lambda m: m(1.0) + m.penalty)(wrap(Expert()))
    assert (float(value), float(grads["weights.0"])) == (15, 8)
    value, grads = xt.value_and_grad(lambda m: m(1.0))(Holder(wrap))
    assert (float(value), float(grads["plain.weights.0"])) == (15, 8)


@pytest.mark.parametrize("way", COPIES)
@pytest.mark.parametrize("wrap", [xt.compile, xt.checkpoint])
def test_they_stay_one_in_a_copy(wrap, way):
    original = wrap(Expert())
    twin = COPIES[way](original).eval()
    assert (float(twin(1.0)), float(original(1.0))) == (3, 6)
    twin.weights[0] = xt.asarray(5.0)
    assert float(xt.grad(lambda m: m(1.0))(twin)["weights.0"]) == 1
    assert float(COPIES[way](Holder(wrap))(1.0)) == 15


@pytest.mark.parametrize("wrap", [lambda m: m, xt.compile])
def test_a_shallow_copy_has_attributes_of_its_own(wrap):
    layer = wrap(nn.Dense(2, 2))
    twin = copy.copy(layer)
    by_hand = object.__new__(nn.Dense)
    by_hand.__setstate__(layer.__getstate__())
    twin.bias = by_hand.bias = None
    assert twin.weight is layer.weight and layer.bias is not None


@pytest.mark.parametrize("way", [copy.deepcopy, COPIES["tree_map"], xt.stop_gradient])
def test_a_stored_compiled_function_uses_the_copys_weights(way):
    model = nn.Module()
    model.w = nn.Parameter(xt.asarray(1.0))
    scaled = xt.compile(lambda x: x * model.w)
    model.direct, model.within = scaled, lambda x: scaled(x)
    twin = way(model)
    model.w[...] = 5.0
    assert [float(f(1.0)) for f in (twin.direct, twin.within, model.direct)] == [1, 1, 5]


@xt.custom_vjp
def rounded(x):
    return xt.round(x)


def test_decorated_functions_pickle_by_name():
    assert COPIES["pickle"](nn.Sequential(rounded))[0] is rounded


def test_the_copy_of_a_rule_keeps_its_class():
    class Tenfold(xt.custom_vjp):
        def __call__(self, x):
            return 10 * super().__call__(x)

    assert float(copy.deepcopy(Tenfold(xt.abs))(xt.ones(()))) == 10


def test_a_compiled_partial_gets_the_copys_buffers():
    model = nn.Module()
    model.mean = xt.zeros(())
    model.centred = xt.compile(functools.partial(xt.subtract, model.mean))
    twin = copy.deepcopy(model)
    twin.mean[...], model.mean[...] = 1, 100
    assert float(twin.centred(0.0)) == 1


def test_a_frozen_dataclass_can_be_transformed():
    @dataclasses.dataclass(frozen=True)
    class Scaled(nn.Module):
        factors: list

        def __call__(self, x):
            return x * self.factors[0]

    assert float(xt.compile(Scaled([nn.Parameter(xt.asarray(2.0))]))(3.0)) == 6
