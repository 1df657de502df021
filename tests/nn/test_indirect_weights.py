"""Weights that a model reaches by a detour get their gradient, or are refused."""

import functools
import pickle
import threading
import weakref
from dataclasses import dataclass, field

import pytest

import xtensor as xt
from xtensor import nn


def ones(*shape):
    return xt.ones(shape or (2,), dtype=xt.float32)


def learns_or_is_refused(tree, loss, pick):
    try:
        grads = xt.grad(loss)(tree)
    except xt.GradientError:
        return
    assert xt.any(pick(grads) != 0)


class Solver:
    def __init__(self, model):
        self.model = model

    def __call__(self, x):
        return self.model.dense(x)


class Residual:
    def __init__(self, f):
        self.f = f

    def __call__(self, x):
        return x + self.f(x)


class Scaled:
    def __init__(self, layer):
        self.vocabulary = [[n] for n in range(300)]
        self.layers = [layer]

    def __call__(self, x):
        return self.layers[0](x)


class Head(nn.Module):
    def __init__(self, parent):
        super().__init__()
        self.parent = weakref.ref(parent)

    def __call__(self, x):
        return self.parent().dense(x)


HELPERS = {
    "holds_the_model": Solver,
    "holds_a_lambda": lambda m: Residual(lambda x: m.dense(x)),
    "compiled_lambda": lambda m: xt.compile(lambda x: m.dense(x)),
    "weak_parent": Head,
    "beside_a_long_list": lambda m: Scaled(m.dense),
}


@pytest.mark.parametrize("helper", HELPERS)
def test_a_weight_used_through_a_helper_learns_or_is_refused(helper):
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.dense = nn.Dense(2, 2)
            self.helper = HELPERS[helper](self)

    learns_or_is_refused(Net(), lambda m: xt.sum(m.helper(ones(1, 2))), lambda g: g["dense.bias"])


def test_a_function_in_a_dataclass_argument_uses_the_followed_layers():
    @dataclass
    class Model:
        dense: nn.Dense

        def __post_init__(self):
            self.forward = lambda x: self.dense(x)

    model = Model(nn.Dense(2, 2))
    learns_or_is_refused(model, lambda m: xt.sum(m.forward(ones(1, 2))), lambda g: g.dense["bias"])


def test_a_cached_property_of_a_dataclass_does_not_cut_the_gradient():
    @dataclass
    class Params:
        log_scale: object

        @functools.cached_property
        def scale(self):
            return xt.exp(self.log_scale)

    params = Params(ones())
    assert params.scale.shape == (2,)
    learns_or_is_refused(params, lambda p: xt.sum(p.scale), lambda g: g.log_scale)


def test_a_view_in_a_stored_function_learns_or_is_refused_after_astype():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.dense = nn.Dense(2, 2)
            transposed = self.dense.weight.T
            self.decode = lambda x: x @ transposed

    model = Net().astype(xt.float64)
    learns_or_is_refused(model, lambda m: xt.sum(m.decode(ones(1, 2))), lambda g: g["dense.weight"])


def test_a_trainable_part_of_a_frozen_weight_learns_or_is_refused():
    model = nn.Module()
    model.table, model.scale = nn.Parameter(ones(3, 2), trainable=False), nn.Parameter(ones())
    model.new_rows = model.table[2:]
    model.new_rows.trainable = True

    def loss(m):
        return xt.sum(m.new_rows * m.scale)

    learns_or_is_refused(model, loss, lambda g: g.get("new_rows", g.get("table", ones() * 0)))


def test_a_weight_replaced_in_a_list_of_a_dataclass_module():
    @dataclass
    class Net(nn.Module):
        depth: int

        def __post_init__(self):
            self.weights = []
            for _ in range(self.depth):
                self.weights.append(nn.Parameter(ones()))

    model = Net(2)
    model.weights[0] = ones() * 2
    assert list(model.parameters()) == ["weights.0", "weights.1"]


def test_layers_in_slots_are_saved_or_refused():
    try:

        @dataclass(slots=True)
        class Net(nn.Module):
            dense: nn.Dense

        state = Net(nn.Dense(2, 2)).state()
    except TypeError:
        return
    assert list(state) == ["dense.weight", "dense.bias"]


def test_a_layer_in_a_class_attribute_learns_or_is_refused():
    class Net(nn.Module):
        shared = nn.Dense(2, 2)

        def __init__(self):
            super().__init__()
            self.head = nn.Dense(2, 2)

    def loss(m):
        return xt.sum(m.head(m.shared(ones(1, 2))))

    learns_or_is_refused(Net(), loss, lambda g: g.get("shared.bias", ones() * 0))


class Locked(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense, self.lock = nn.Dense(2, 2), threading.Lock()

    def __getstate__(self):
        return {name: x for name, x in vars(self).items() if name != "lock"}


def test_a_module_with_the_usual_getstate():
    assert list(pickle.loads(pickle.dumps(Locked())).state()) == ["dense.weight", "dense.bias"]


def test_aux_may_be_a_dataclass_that_refers_to_its_parent():
    @dataclass
    class Node:
        parent: object = None
        children: list = field(default_factory=list)

    root = Node()
    root.children.append(Node(root))
    _, aux = xt.grad(lambda x: (xt.sum(x), root), has_aux=True)(ones())
    assert len(aux.children) == 1


def test_what_a_custom_method_assigns_under_grad_reaches_the_model():
    class Quantize(nn.Module):
        largest = None

        @xt.custom_vjp
        def __call__(self, x):
            self.largest = xt.max(x)
            return xt.round(x)

        __call__.defvjp(lambda self, x: (self(x), None), lambda _, g: (None, g))

    layer = Quantize()
    xt.grad(lambda x: xt.sum(layer(x)))(ones())
    assert layer.largest is not None


def test_a_residual_without_arrays_keeps_its_identity():
    class Mode:
        pass

    exact = Mode()
    square = xt.custom_vjp(lambda x: x * x)
    square.defvjp(lambda x: (x * x, (x, exact)), lambda r, g: (2 * g * r[0] * (r[1] is exact),))
    assert xt.grad(lambda x: xt.sum(square(x)))(ones()).tolist() == [2, 2]
