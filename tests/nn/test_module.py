import copy
import functools
import pickle

import numpy as np
import pytest
from support import arr, check
from torch_support import normal

import xtensor as xt
from xtensor import nn
from xtensor._core import trees


class Tree(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Dense(2, 2)
        self.stack = [nn.BatchNorm(2), {"drop": nn.Dropout(0.5)}]
        self.pair = (nn.Parameter(xt.ones(2, dtype=xt.float32)), xt.ones(2, dtype=xt.float32))
        self.tied = nn.Dense(2, 2, bias=False)
        self.tied.weight = self.first.weight
        self.calls = xt.zeros((), dtype=xt.int64)

    def __call__(self, x):
        self.calls += 1
        x = self.stack[1]["drop"](self.stack[0](self.first(x)))
        return self.tied(x) * self.pair[0] * self.pair[1]


PARAMETERS = ["first.weight", "first.bias", "stack.0.weight", "stack.0.bias", "pair.0"]


def snapshot(owner):
    return {name: xt.to_numpy(x) for name, x in owner.state().items()}


def total(model, x):
    return xt.sum(model(x) ** 2)


def test_children_are_found_in_attributes_lists_tuples_and_dicts():
    model = Tree()
    assert list(model.parameters()) == PARAMETERS
    assert set(model.state()) - set(PARAMETERS) == {
        *("stack.0.running_mean", "stack.0.running_var", "pair.1", "calls"),
        *("stack.1.drop.generator.key", "stack.1.drop.generator.counter"),
    }
    assert list(model.modules()) == ["", "first", "stack.0", "stack.1.drop", "tied"]


def test_train_and_eval_reach_every_layer():
    model = Tree()
    assert model.eval() is model
    assert not any(module.training for module in model.modules().values())
    assert all(module.training for module in model.train().modules().values())


def test_the_gradient_is_like_the_parameters_and_other_state_moves_on():
    model = Tree()
    grads = xt.grad(total)(model, arr(normal(4, 2), np.float32))
    assert list(grads) == PARAMETERS
    assert int(model.calls) == 1
    assert int(model.stack[1]["drop"].generator.counter) == 8
    assert xt.any(model.stack[0].running_mean != 0)


def test_tied_parameters_get_the_sum_and_one_update():
    first, second = (nn.Dense(1, 1, bias=False, weight_init=nn.init.ones) for _ in range(2))
    second.weight = first.weight
    x = arr([[3.0]], np.float32)
    layers = [first, second, first]
    grads = xt.grad(lambda layers: xt.sum(nn.Sequential(*layers)(x)))(layers)
    check(grads[0]["weight"], [[9.0]])
    nn.optim.SGD(layers, lr=0.5).step(layers, grads)
    check(second.weight, [[-3.5]])


def test_a_transposed_tie_survives_conversion_and_is_saved_once(other_device):
    model = nn.Sequential(nn.Embedding(3, 2), nn.Dense(2, 3, bias=False))
    model[1].weight = model[0].weight.T
    model.astype(xt.float64).to_device(other_device)
    table = normal(3, 2)
    model.load_state({"0.weight": table})
    check(model[1].weight, table.T)
    grads = xt.grad(lambda model: xt.sum(model(xt.arange(3, device=other_device))))(model)
    check(grads["0.weight"], np.tile(2 * table.sum(axis=0), (3, 1)), rtol=1e-12)


def test_values_assigned_over_a_parameter_go_on_learning():
    layer = nn.Dense(1, 1, bias=False)
    layer.weight = arr([[3.0]])
    check(xt.grad(total)(layer, arr([[1.0]]))["weight"], [[6.0]])


def test_frozen_parameters_get_no_gradient_and_no_decay():
    model = nn.Sequential(nn.Dense(2, 2).freeze(), nn.Dense(2, 1))
    before = snapshot(model)
    grads = xt.grad(total)(model, xt.ones((1, 2), dtype=xt.float32))
    assert list(grads) == list(model.parameters(trainable=True)) == ["1.weight", "1.bias"]
    nn.optim.AdamW(model, weight_decay=0.5).step(model, grads)
    changed = [name for name, x in snapshot(model).items() if (x != before[name]).any()]
    assert changed == list(grads)
    assert not model.unfreeze().parameters(trainable=False)


def test_astype_and_to_device_keep_ties_and_values(other_device):
    model = Tree()
    before, weight = snapshot(model), model.first.weight
    assert model.astype(xt.float64).to_device(other_device) is model
    assert model.tied.weight is model.first.weight is weight
    for name, x in model.state().items():
        assert x.device is other_device
        is_float = before[name].dtype.kind == "f"
        check(x, before[name], dtype=np.float64 if is_float else before[name].dtype)
    assert model(xt.ones((3, 2), device=other_device)).dtype is xt.float64
    with pytest.raises(TypeError, match="float32 or float64"):
        model.astype(xt.int32)


def test_load_state_copies_and_converts(other_device):
    source, model = Tree().astype(xt.float64).to_device(other_device), Tree()
    model.load_state(source.state())
    wanted = snapshot(source)
    source.first.weight[...] = 0
    for name, x in model.state().items():
        check(x, wanted[name])
    assert model.first.weight.dtype is xt.float32


def test_load_state_of_its_own_arrays_swapped():
    layer = nn.BatchNorm(2)
    layer.load_state(layer.state() | {"weight": layer.bias, "bias": layer.weight})
    check(layer.weight, [0, 0])
    check(layer.bias, [1, 1])


def test_load_state_lists_every_misfit_and_changes_nothing():
    model, values = Tree(), snapshot(Tree())
    before = snapshot(model)
    del values["first.bias"], values["calls"]
    values |= {"ghost": np.ones(1), "pair.0": np.ones(1), "pair.1": np.ones(2, int)}
    with pytest.raises(ValueError, match="nothing was changed") as error:
        model.load_state(values)
    assert str(error.value).splitlines()[1:] == [
        "  missing: first.bias; calls",
        "  extra: ghost",
        "  misshapen: pair.0 is (1,), not (2,)",
        "  of another kind: pair.1 is int64, not float32",
    ]
    np.testing.assert_equal(snapshot(model), before)
    with pytest.raises(TypeError, match=r"xt.load\(path\)"):
        model.load_state("model.safetensors")


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_its_own_arrays_and_the_same_ties(clone):
    model = Tree()
    model.transposed = model.first.weight.T
    other = clone(model)
    own_key = {"stack.1.drop.generator.key": None} if clone is copy.deepcopy else {}
    np.testing.assert_equal(snapshot(other) | own_key, snapshot(model) | own_key)
    assert other.tied.weight is other.first.weight
    other.first.weight[...] = 0
    check(other.transposed, np.zeros((2, 2)))
    assert xt.all(model.first.weight != 0)


def test_a_model_prints_its_layers_and_counts():
    inner = nn.Sequential(nn.ReLU(), nn.Dense(100, 20).freeze())
    assert repr(nn.Sequential(inner, nn.Dense(20, 1, bias=False))).splitlines() == [
        "Sequential()  # 2,040 parameters, 2,020 frozen",
        "  0: Sequential()  # 2,020 parameters, 2,020 frozen",
        "    0: ReLU()",
        "    1: Dense(in_features=100, units=20)  # 2,020 parameters, 2,020 frozen",
        "  1: Dense(in_features=20, units=1)  # 20 parameters",
    ]


def test_sequential_is_a_list_of_layers():
    model = nn.Sequential(*[lambda x: x + 1] * 11).append(nn.Identity())
    model[0] = lambda x: x * 100
    assert len(model) == 12
    assert isinstance(model[-1], nn.Identity)
    check(model(arr(1.0)), 110)
    check(model[:2](arr(1.0)), 101)
    with pytest.raises(TypeError, match=r"write ReLU\(\)"):
        nn.Sequential(nn.ReLU)
    with pytest.raises(TypeError, match="unpack a list"):
        nn.Sequential([nn.ReLU()])


def test_one_seed_gives_the_same_initial_state_on_every_device(other_device):
    states = []
    for device in ("cpu", other_device):
        xt.random.seed(5)
        with xt.default_device(device):
            states.append(snapshot(nn.Sequential(nn.Embedding(9, 4), Tree())))
    np.testing.assert_equal(*states)


@pytest.mark.parametrize(
    ("init", "std", "bound"),
    [
        (nn.init.glorot_uniform, (2 / 900) ** 0.5, (6 / 900) ** 0.5),
        (nn.init.glorot_normal, (2 / 900) ** 0.5, np.inf),
        (nn.init.he_uniform, (2 / 180) ** 0.5, (6 / 180) ** 0.5),
        (nn.init.he_normal, (2 / 180) ** 0.5, np.inf),
        (functools.partial(nn.init.truncated_normal, std=0.1), 0.087963, 0.2),
        (functools.partial(nn.init.uniform, low=-3, high=3), 3**0.5, 3),
        (None, (1 / 540) ** 0.5, 180**-0.5),
    ],
)
def test_initializers(init, std, bound, device):
    xt.random.seed(0)
    layer = nn.Conv2d(20, 80, 3, weight_init=init, bias_init=nn.init.zeros)
    w = xt.to_numpy(layer.weight)
    assert (layer.weight.device, w.dtype) == (device, np.float32)
    assert abs(w.mean()) < 0.04 * std
    assert w.std() == pytest.approx(std, rel=0.03)
    assert min(bound, 3 * std) * 0.98 < abs(w).max() <= bound
    check(layer.bias, np.zeros(80))


def test_constant_initializer():
    layer = nn.Dense(1, 2, weight_init=functools.partial(nn.init.constant, value=0.5))
    check(layer.weight, [[0.5, 0.5]], dtype=np.float32)


def test_dropout():
    layer, x = nn.Dropout(0.25, seed=1), xt.full((200, 100), 3.0)
    y, pullback = xt.vjp(layer, x)
    kept = xt.to_numpy(y) != 0
    assert kept.mean() == pytest.approx(0.75, abs=0.01)
    check(y, kept * 4.0)
    check(pullback(x)[0], kept * 4.0)
    assert ((xt.to_numpy(layer(x)) != 0) == kept).mean() == pytest.approx(0.625, abs=0.01)
    assert layer.eval()(x) is x
    check(nn.dropout(arr([np.inf, 1.0]), 1.0), [0, 0])
    with pytest.raises(ValueError, match="p must be between 0 and 1"):
        nn.Dropout(1.5)


def test_two_dropout_layers_draw_different_masks():
    x = xt.ones(200)
    assert xt.any(nn.Dropout()(x) != nn.Dropout()(x))


def test_a_vocabulary_is_not_walked_item_by_item(monkeypatch):
    model = nn.Dense(3, 1)
    model.vocabulary = {str(number): number for number in range(1000)}
    model.late = [0.0] * 100 + [nn.Parameter(xt.ones(()))]
    sorted_kinds, sort_of = [], trees._sort_of
    monkeypatch.setattr(trees, "_sort_of", lambda kind: sorted_kinds.append(kind) or sort_of(kind))

    def loss(model):
        model.vocabulary["new"] = 1000
        return xt.sum(model(xt.ones((1, 3), dtype=xt.float32))) * model.late[-1]

    assert list(xt.grad(loss)(model)) == ["weight", "bias", "late.100"]
    assert model.vocabulary["new"] == 1000 and len(sorted_kinds) < 1000
