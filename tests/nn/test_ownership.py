"""Every weight that a model uses is in `parameters()` once, learns, and survives a save."""

import collections
import copy
import dataclasses
import pickle
import random
import types

import numpy as np
import pytest
from support import arr, check

import xtensor as xt
from xtensor import io, nn

TABLE = np.arange(12, dtype=np.float32).reshape(4, 3)
CLONES = [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]


@dataclasses.dataclass
class Heads:
    mean: object
    spread: object = None
    name: str = "heads"


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    weight: object
    size: int

    def __post_init__(self):
        assert self.weight is not None


class Listed(nn.Module):
    def __init__(self):
        super().__init__()
        self.weights = []
        self.weights += [nn.Parameter(TABLE), nn.Parameter(TABLE)]


def tied_model():
    model = nn.Module()
    model.source, model.target = nn.Embedding(4, 3), nn.Embedding(4, 3)
    model.target.weight = model.source.weight
    model.head = nn.Dense(3, 4, bias=False)
    model.head.weight, model.again = model.source.weight.T, model.source
    return model


@pytest.mark.parametrize("wrap", [lambda f: f, xt.compile])
def test_a_weight_that_is_cut_down_goes_on_learning(wrap):
    layer = nn.Dense(3, 4, weight_init=nn.init.ones, bias_init=nn.init.zeros)
    layer.weight, layer.bias = layer.weight[:, 1:3], layer.bias[:2]
    assert list(layer.parameters()) == ["weight", "bias"]

    @wrap
    def step(layer, opt, x):
        opt.step(layer, xt.grad(lambda m: xt.sum(x @ m.weight + m.bias))(layer))

    step(layer, nn.optim.SGD(layer, lr=1), arr([1, 2, 3], np.float32))
    check(layer.weight, [[0, 0], [-1, -1], [-2, -2]])
    for clone in CLONES:
        assert clone(layer).weight._storage.size == 6
        check(clone(layer).weight, xt.to_numpy(layer.weight))


@pytest.mark.parametrize("convert", [arr, np.array])
def test_a_weight_assigned_from_an_array_that_the_model_also_keeps(convert):
    model = nn.Module()
    model.table = nn.Embedding(4, 3)
    model.initial = model.table.weight = convert(TABLE)
    grads = xt.grad(lambda m: xt.sum(m.table(xt.asarray([2, 2, 0]))))(model)
    assert list(grads) == ["table.weight"]
    check(grads["table.weight"][:, 0], [1, 0, 2, 0])


def test_a_weight_that_is_replaced_inside_a_container():
    model = Listed()
    model.weights[0] = arr(TABLE) * 2
    model.heads, model.table = (
        Heads(nn.Parameter(TABLE)),
        {"w": nn.Parameter(TABLE, trainable=False)},
    )
    model.heads.mean, model.table["w"] = model.heads.mean[:2], arr(TABLE)
    model.pair = (nn.Parameter(TABLE), arr(TABLE))
    model.pair = tuple(x + 1 for x in model.pair)
    assert list(model.parameters()) == ["weights.0", "weights.1", "heads.mean", "table.w", "pair.0"]
    assert list(model.parameters(trainable=False)) == ["table.w"]
    check(model.weights[0], TABLE * 2)


def test_state_that_moves_into_a_weights_place_stays_state():
    model = Listed()
    model.weights.insert(0, arr(TABLE))
    assert list(model.parameters()) == ["weights.1", "weights.2"]
    model.weights.reverse()
    del model.weights[1]
    assert list(model.parameters()) == ["weights.0"]


@pytest.mark.parametrize("wrap", [lambda f: f, xt.compile])
@pytest.mark.parametrize("start", [lambda h: h[None], lambda h: xt.broadcast_to(h, (2, 3))])
def test_state_that_starts_as_a_view_of_a_weight_stays_state(wrap, start):
    model = nn.Module()
    model.initial, model.h = nn.Parameter(TABLE[1]), None

    def loss(model):
        model.h = start(model.initial)
        model.h = model.h * 2
        return xt.sum(model.h[0])

    gradient = wrap(xt.grad(loss))
    for _ in range(3):
        check(gradient(model)["initial"], [2, 2, 2])
        assert list(model.parameters()) == ["initial"]


def test_parts_of_one_weight_learn_apart_and_together():
    fused, model = nn.Parameter(TABLE), nn.Module()
    model.left, model.right = fused[:, :1], fused[:, 1:]
    loss = lambda m: xt.sum(m.left) + 2 * xt.sum(m.right)  # noqa: E731
    nn.optim.SGD(model, lr=1).step(model, xt.grad(loss)(model))
    check(fused, TABLE - [1, 2, 2])
    model.fused = fused
    assert list(model.parameters()) == ["fused"]
    check(xt.grad(loss)(model)["fused"], np.tile([1, 2, 2], (4, 1)))


@pytest.mark.parametrize("how", ["astype", "to_device", *CLONES])
@pytest.mark.parametrize("is_listed", [False, True])
def test_a_view_ties_two_models(how, is_listed, other_device):
    encoder, decoder = nn.Dense(3, 4, bias=False), Listed()
    decoder.weights.pop()
    if is_listed:
        decoder.weights[0] = encoder.weight.T
    else:
        decoder.weights = [encoder.weight.T]
    if how == "astype":
        encoder.astype(xt.float64), decoder.astype(xt.float64)
    elif how == "to_device":
        encoder.to_device(other_device), decoder.to_device(other_device)
    else:
        encoder, decoder = how((encoder, decoder))
    encoder.weight[0, 1] = 7
    assert decoder.weights[0][1, 0].item() == 7
    assert list(decoder.parameters()) == ["weights.0"]
    both = encoder, decoder
    grads = xt.grad(lambda both: xt.sum(both[0].weight) + 2 * both[1].weights[0][1, 0])(both)
    nn.optim.SGD(both, lr=1).step(both, grads)
    assert encoder.weight[0, 1].item() == 4
    decoder.freeze()
    assert not encoder.parameters(trainable=True)


@pytest.mark.parametrize("how", [lambda m: m.astype(xt.float64), *CLONES])
def test_views_of_other_state_stay_views(how):
    model = nn.Module()
    model.history = xt.zeros((3, 2), dtype=xt.float32)
    model.latest = [model.history[-1]]
    model = how(model)
    model.latest[0] += 1
    check(model.history, [[0, 0], [0, 0], [1, 1]])


@pytest.mark.parametrize(
    "names",
    [
        ["target.weight"],
        ["head.weight"],
        ["again.weight"],
        ["source.weight", "target.weight", "head.weight", "again.weight"],
    ],
)
def test_a_tied_weight_loads_under_any_of_its_names(names, tmp_path):
    values = {name: TABLE.T if name.startswith("head") else TABLE for name in names}
    xt.save(tmp_path / "run", {f"model.{name}": x for name, x in values.items()})
    first, second = tied_model().load_state(values), tied_model()
    io.load_checkpoint(tmp_path / "run", model=second)
    for model in (first, second):
        check(model.target.weight, TABLE)
        check(model.head.weight, TABLE.T)
        assert list(model.state()) == ["source.weight"]


def test_two_values_for_a_tied_weight_are_refused():
    model = tied_model().load_state({"source.weight": TABLE})
    with pytest.raises(ValueError, match=r"different values: head\.weight and source"):
        model.load_state({"source.weight": TABLE + 1, "head.weight": TABLE.T})
    check(model.source.weight, TABLE)


@pytest.mark.parametrize("values", [{}, {"base_model.weight": TABLE}])
def test_a_lenient_load_that_matches_nothing_says_so(values):
    with pytest.raises(ValueError, match="no entry has a name that fits"):
        nn.Dense(4, 3).load_state(values, strict=False)
    check(nn.Dense(4, 3).load_state(values | {"weight": TABLE}, strict=False).weight, TABLE)


@pytest.mark.parametrize("wrap", [lambda f: f, xt.compile])
def test_layers_in_a_dataclass_are_learned_moved_and_saved(wrap):
    model = nn.Module()
    model.heads = Heads(nn.Dense(2, 1), Frozen(nn.Dense(2, 1), 3))
    model.heads.owner = model
    assert len(model.astype(xt.float64).eval().parameters()) == len(model.state()) == 4
    assert not model.heads.spread.weight.training
    x = arr([1.0, 2.0])
    loss = lambda m: xt.sum(m.heads.mean(x) + m.heads.spread.weight(x) * m.heads.spread.size)  # noqa: E731
    check(wrap(xt.grad(loss))(model)["heads.spread.weight.weight"], [[3], [6]])


@pytest.mark.parametrize("wrap", [lambda f: f, xt.compile])
def test_a_dataclass_is_a_tree(wrap):
    def loss(p):
        return xt.sum(p.mean**2) * p.spread.weight * p.spread.size * len(p.name)

    weights = Heads(arr([1.0, 2.0]), Frozen(arr(0.5), 2), "ab")
    grads = wrap(xt.grad(loss))(weights)
    assert (type(grads), grads.name, grads.spread.size) == (Heads, "ab", 2)
    check(grads.mean, [4, 8])
    check(xt.jvp(loss, (weights,), (grads,))[1], 16 + 64 + 400)
    xt.autograd.check_grad(loss, weights)
    nn.optim.SGD(weights, lr=0.25).step(weights, nn.optim.clip_grad_value(grads, 4))
    check(weights.mean, [0, 1])
    check(xt.stop_gradient(weights).spread.weight, -0.5)


class Scaled(dict):
    def __init__(self, scale, **entries):
        super().__init__(entries)
        self.scale = scale

    def __getitem__(self, key):
        return super().__getitem__(key) * self.scale


class Weighted(list):
    __slots__ = ("weight",)


class Mirrored(collections.OrderedDict):
    def __setitem__(self, key, value):
        super().__setitem__(key, value)
        setattr(self, key, value)


class Pair(tuple):
    def __new__(cls, first, weight):
        pair = super().__new__(cls, (first,))
        pair.weight = weight
        return pair


@pytest.mark.parametrize("wrap", [lambda f: f, xt.compile])
def test_a_container_subclass_keeps_its_class_and_attributes(wrap):
    weighted = Weighted([xt.ones(3)])
    weighted.weight = 10.0
    for tree, f in (
        (Scaled(10.0, x=xt.ones(3)), lambda d: xt.sum(d["x"])),
        (weighted, lambda d: xt.sum(d[0] * d.weight)),
        (Mirrored(x=xt.ones(3)), lambda d: xt.sum(d.x * 10)),
        (Pair(xt.ones(3), 10.0), lambda d: xt.sum(d[0] * d.weight)),
    ):
        value, grads = wrap(xt.value_and_grad(f))(tree)
        assert (value.item(), type(grads)) == (30, type(tree))
        check(next(iter(grads.values() if isinstance(grads, dict) else grads)), [10, 10, 10])


class Residual:
    def __init__(self, layer):
        self.layer = layer

    def __call__(self, x):
        return x + self.layer(x)


@pytest.mark.parametrize("wrap", [lambda f: f, xt.compile])
def test_a_weight_in_another_object_is_refused_if_the_result_needs_it(wrap):
    model, x = nn.Sequential(nn.Dense(2, 2)), xt.ones(2, dtype=xt.float32)
    gradient = wrap(xt.grad(lambda m: xt.sum(m(x))))
    model.unused = types.SimpleNamespace(layers=collections.deque([nn.Dense(2, 2)]))
    gradient(model)
    model.append(Residual(nn.Dense(2, 2)))
    with pytest.raises(xt.GradientError, match="through a Residual object"):
        gradient(model)
    model[1].layer.freeze()
    assert list(gradient(model)) == ["0.weight", "0.bias"]
    model[1] = Residual(model[0])
    with pytest.raises(xt.GradientError, match="through a Residual object"):
        gradient(model)


def test_a_checkpoint_of_a_scheduled_run_has_a_learning_rate():
    weights = {"w": xt.ones(2)}

    def resumed(state):
        return nn.optim.SGD(weights, lr=0.01).load_state(state).lr

    opt = nn.optim.SGD(weights, lr=nn.optim.CosineDecay(0.1, 2))
    for want in (0.1, 0.05, 0.01):  # a schedule that has ended leaves the loader's own rate
        assert resumed(opt.state()) == pytest.approx(want, rel=1e-6)
        opt.step(weights, weights)
    opt.lr = 0
    assert resumed(opt.state()) == 0


class Many(nn.Module):
    """Square weights in each kind of place."""

    def __init__(self, rng):
        super().__init__()
        a, b, c, d, e = (
            nn.Parameter(np.float32(rng.sample(range(99), 9)).reshape(3, 3)) for _ in range(5)
        )
        self.own, self.inner = a, nn.Module()
        self.inner.weight, self.listed, self.table, self.heads = b, [c], {"w": d}, Heads(e)


PLACES = (".own", ".inner.weight", ".listed[0]", ".table['w']", ".heads.mean")
EDITS = (
    "m{a} = m{b}",
    "m{a} = m{b}.T",
    "m{a} = other{b}.T",
    "other{a} = m{b}[::-1]",
    "m{a} = m{a}[:2]",
    "m{a} = m{b}[:, -2:]",
    "m{a} = m{b} * 2",
    "m.kept = m{a} = xt.ones_like(m{b})",
    "m.listed = [w + 1 for w in m.listed]",
    "m.astype(xt.float64), other.astype(xt.float64)",
    "other.to_device(device), m.to_device(device)",
    "m, other = copy.deepcopy((m, other))",
    "other, m = pickle.loads(pickle.dumps((other, m)))",
    "m.parameters()",
)


@pytest.mark.parametrize("seed", range(40))
def test_random_edits(seed, tmp_path, other_device):
    rng = random.Random(seed)
    scope = {"m": Many(rng), "other": Many(rng), "device": other_device}
    scope |= {"xt": xt, "copy": copy, "pickle": pickle}

    def weights(model):
        return [eval(f"model{place}", {"model": model}) for place in PLACES]

    def ties():
        """Which places have the same memory."""
        arrays = [*weights(scope["m"]), *weights(scope["other"])]
        return [[a._storage.root is b._storage.root for a in arrays] for b in arrays]

    for _ in range(6):
        edit = rng.choice(EDITS)
        if "{" not in edit and "listed" not in edit:
            scope["m"].parameters(), scope["other"].parameters()
        before = ties()
        exec(edit.format(a=rng.choice(PLACES), b=rng.choice(PLACES)), scope)
        assert "{" in edit or "listed" in edit or ties() == before

    model = scope["m"]
    listed = model.parameters()
    for x in weights(model):
        assert sum(xt._core.parameter.covers(each, x) for each in listed.values()) >= 1
    for a in listed.values():
        assert sum(xt._core.parameter.covers(each, a) for each in listed.values()) == 1

    def loss(model):
        return sum(xt.sum(x * x) for x in weights(model))

    # A step of this size on this loss takes each element to (1 - its uses) times its value.
    twin = copy.deepcopy(model)
    xt.save(tmp_path / "model", twin.state())
    start = [xt.to_numpy(x) for x in weights(twin)]
    for x in twin.parameters().values():
        x[...] = 0
    for x in weights(twin):
        x += 1
    uses = [xt.to_numpy(x) for x in weights(twin)]
    twin.load_state(xt.load(tmp_path / "model"))
    nn.optim.SGD(twin, lr=0.5).step(twin, xt.grad(loss)(twin))
    for x, value, count in zip(weights(twin), start, uses, strict=True):
        check(x, value * (1 - count))


@pytest.mark.parametrize("replacement", [lambda w: w - 0.5, lambda w: xt.zeros(7)])
@pytest.mark.parametrize("key", [0, "w"])
def test_a_parameter_that_is_added_and_replaced_unseen_is_refused(key, replacement):
    model = nn.Module()
    model.ws = {} if key else [None]
    model.ws[key] = nn.Parameter(xt.ones(7))
    model.ws[key] = replacement(model.ws[key])
    nn.Dense(1, 1).astype(xt.float32)  # another model is not held up
    gradient = xt.grad(lambda m: xt.sum(m.ws[key]))
    for use in (nn.Module.parameters, nn.optim.SGD, gradient):
        with pytest.raises(xt.GradientError, match=rf"plain array at 'ws\.{key}'"):
            use(model)
    model.ws[key] = nn.Parameter(model.ws[key])
    check(gradient(model)[f"ws.{key}"], np.ones(7))


def test_state_that_is_added_to_a_container_stays_state():
    nn.Parameter(xt.ones(7))  # dropped before the model was made
    model = nn.Module()
    model.w, model.history = nn.Parameter(xt.ones(7)), []
    for _ in range(2):
        model.w = model.w * 2
        xt.grad(xt.sum)(nn.Parameter(xt.ones(7)))
        model.history.append(model.w * 2)
    assert list(model.parameters()) == ["w"]
    model.history.append(nn.Parameter(xt.ones(7)) * 2)
    model.history = model.history  # the error's remedy
    assert list(model.parameters()) == ["w"] and len(model.state()) == 4


def test_a_weight_in_a_list_that_is_frozen_and_then_replaced_stays_frozen():
    model = nn.Module()
    model.ws = [nn.Parameter(xt.ones(2))]
    model.freeze()
    model.ws[0] = model.ws[0] * 2
    assert list(model.parameters(trainable=False)) == ["ws.0"]


def test_a_weight_that_is_used_through_batches_is_refused():
    model = nn.Module()
    model.layer = nn.Dense(2, 2)
    rows = xt.ones((2, 2), dtype=xt.float32)
    model.batches = nn.Batches(rows, batch_size=2, shuffle=False, transform=model.layer)
    with pytest.raises(xt.GradientError, match="uses a weight through a Batches"):
        xt.grad(lambda model: next(iter(model.batches)).sum())(model)
