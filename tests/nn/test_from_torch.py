"""PyTorch's weights in our layers, and its habits on our Modules."""

import numpy as np
import pytest
import torch
from half_support import distance
from torch import nn as theirs

import xtensor as xt
from xtensor import io, nn

pytestmark = pytest.mark.devices("cpu")
BLOCK = {"d_model": 4, "nhead": 2, "dim_feedforward": 4}
# Every weight is square, so that only the type of its layer tells which way round it is.
LAYERS = {
    "dense": (lambda: theirs.Linear(4, 4), lambda: nn.Dense(4, 4)),
    "conv1d": (lambda: theirs.Conv1d(4, 4, 4), lambda: nn.Conv1d(4, 4, 4)),
    "conv2d": (lambda: theirs.Conv2d(4, 4, 4), lambda: nn.Conv2d(4, 4, 4)),
    "up1d": (lambda: theirs.ConvTranspose1d(4, 4, 4), lambda: nn.ConvTranspose1d(4, 4, 4)),
    "up2d": (
        lambda: theirs.ConvTranspose2d(4, 4, 2, groups=2),
        lambda: nn.ConvTranspose2d(4, 4, 2, groups=2),
    ),
    "rnn": (lambda: theirs.RNN(4, 4, batch_first=True), lambda: nn.RNN(4, 4)),
    "lstm": (
        lambda: theirs.LSTM(4, 1, 2, batch_first=True, bidirectional=True),
        lambda: nn.LSTM(4, 1, num_layers=2, bidirectional=True),
    ),
    "encoder": (
        lambda: theirs.TransformerEncoderLayer(**BLOCK, batch_first=True),
        lambda: nn.TransformerEncoderLayer(**BLOCK),
    ),
    "decoder": (
        lambda: theirs.TransformerDecoderLayer(**BLOCK, batch_first=True, norm_first=True),
        lambda: nn.TransformerDecoderLayer(**BLOCK, norm_first=True),
    ),
}


def shaken(model):
    torch.manual_seed(0)
    for x in model.state_dict().values():
        x.uniform_(0.1, 1) if x.is_floating_point() else None
    return model.eval()


def agree(ours, reference, *inputs, has_images=False):
    want = reference(*(x.movedim(-1, 1) if has_images else x for x in inputs))
    got = ours.eval()(*map(xt.asarray, inputs))
    got, want = (y[0] if isinstance(y, tuple) else y for y in (got, want))
    return distance(got, (want.movedim(1, -1) if has_images else want).detach().numpy()) < 1e-5


@pytest.mark.parametrize("source", ["tensors", "parameters", "file", "arrays"])
@pytest.mark.parametrize("kind", LAYERS)
def test_layers_give_what_pytorchs_do(kind, source, tmp_path):
    reference, ours = shaken(LAYERS[kind][0]()), nn.skip_init(LAYERS[kind][1])
    values = reference.state_dict(keep_vars=source == "parameters")
    if source in ("file", "arrays"):
        xt.save(tmp_path / "a", {name: x.numpy() for name, x in values.items()})
        values = (io.open_arrays if source == "file" else xt.load)(tmp_path / "a")
    assert ours.load_torch_state(values) == []
    x = torch.randn((2, 5, 6, 4) if "2d" in kind else (2, 5, 4))
    assert agree(ours, reference, *[x, -x][: 1 + (kind == "decoder")], has_images=kind[-1] == "d")


def test_attention_with_projections_of_its_own():
    reference = shaken(theirs.MultiheadAttention(4, 2, kdim=3, vdim=4, batch_first=True))
    ours = nn.MultiheadAttention(4, 2, kdim=3, vdim=4)
    ours.load_torch_state(reference.state_dict())
    assert agree(ours, reference, torch.randn(2, 5, 4), torch.randn(2, 6, 3), torch.randn(2, 6, 4))


def test_a_dense_layer_after_flattened_images():
    steps = theirs.Conv2d(2, 3, 2), theirs.BatchNorm2d(3), theirs.Flatten(), theirs.BatchNorm1d(18)
    reference, x = shaken(theirs.Sequential(*steps, theirs.Linear(18, 2))), torch.randn(2, 3, 4, 2)

    def ported(flatten):
        first = nn.Conv2d(2, 3, 2), nn.BatchNorm(3)
        return nn.Sequential(*first, flatten, nn.BatchNorm(18), nn.Dense(18, 2))

    unused = (ours := ported(nn.Flatten())).load_torch_state(reference.state_dict())
    assert unused == ["1.num_batches_tracked", "3.num_batches_tracked"]
    assert agree(ours, reference, x, has_images=True)
    for flattened, axis in [({"3": 3, "4": 3}, -1), ({}, 1)]:
        ours = ported(lambda x, axis=axis: xt.moveaxis(x, -1, axis).reshape(2, -1))
        with pytest.raises(ValueError, match="flattened="):
            ours.load_torch_state(reference.state_dict())
        ours.load_torch_state(reference.state_dict(), flattened=flattened)
        assert agree(ours, reference, x, has_images=True)


def test_a_norm_after_flattened_images():
    steps = theirs.Conv1d(2, 3, 3), theirs.Flatten(), theirs.LayerNorm(12), theirs.Linear(12, 12)
    reference = shaken(theirs.Sequential(*steps, theirs.Linear(12, 2)))
    steps = nn.Conv1d(2, 3, 3), nn.Flatten(), nn.LayerNorm(12), nn.Dense(12, 12)
    (ours := nn.Sequential(*steps, nn.Dense(12, 2))).load_torch_state(reference.state_dict())
    assert agree(ours, reference, torch.randn(2, 6, 2), has_images=True)


@pytest.mark.parametrize("order", [("conv", "mean", "spread"), ("mean", "conv", "spread")])
def test_two_heads_on_flattened_images_in_any_order(order):
    sizes = {"conv": (2, 3, 3), "mean": (12, 2), "spread": (12, 2)}
    reference, ours, x = theirs.Module(), nn.Module(), torch.randn(2, 6, 2)
    for name in order:
        kinds = (theirs.Conv1d, nn.Conv1d) if name == "conv" else (theirs.Linear, nn.Dense)
        for model, kind in zip((reference, ours), kinds, strict=True):
            setattr(model, name, kind(*sizes[name]))
    with pytest.raises(ValueError, match="flattened="):
        ours.load_torch_state(reference.state_dict())
    ours.load_torch_state(reference.state_dict(), flattened={"mean": 3, "spread": 3})
    for head in ("mean", "spread"):
        want = getattr(reference, head)(reference.conv(x.mT).flatten(1)).detach()
        got = getattr(ours, head)(
            ours.conv(xt.asarray(x.numpy(), device=ours.conv.weight.device)).reshape(2, -1)
        )
        np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize(
    ("convolutions", "sizes"),
    [
        ((2, 1), [(72, 3), (36, 3)]),
        ((2, 3), [(80, 3)]),
        ((2,), [(8, 3), (32, 8)]),
        ((3,), [(12, 12)]),
    ],
)
def test_sizes_that_leave_a_doubt_are_refused(convolutions, sizes):
    model = nn.Module()
    model.first = [nn.Conv2d(4, channels, 1) for channels in convolutions]
    model.then = [nn.Dense(*each) for each in sizes]
    with pytest.raises(ValueError, match=rf"then\.{len(sizes) - 1} may get flattened"):
        model.load_torch_state({})
    with pytest.raises(ValueError, match="can't take images of 7"):
        model.load_torch_state({}, flattened={"then.0": 7})


@pytest.mark.parametrize(
    ("steps", "flattened"),
    [
        (lambda of, norm, dense: [norm(4), of.MaxPool2d(2), of.Flatten(), dense(36, 2)], None),
        (
            lambda of, _, dense: [
                of.Conv2d(4, 2, 3),
                of.ReLU(),
                of.Flatten(),
                of.GroupNorm(1, 32),
                dense(32, 2),
            ],
            None,
        ),
        (lambda of, _, dense: [of.MaxPool2d(2), of.Flatten(), dense(36, 2)], {"2": 4}),
        (lambda of, _, dense: [of.Flatten(), dense(144, 2)], {"1": 4}),
    ],
)
def test_other_ways_to_flattened_images(steps, flattened):
    reference = shaken(theirs.Sequential(*steps(theirs, theirs.BatchNorm2d, theirs.Linear)))
    ours = nn.Sequential(*steps(nn, nn.BatchNorm, nn.Dense))
    ours.load_torch_state(reference.state_dict(), flattened=flattened)
    assert agree(ours, reference, torch.randn(2, 6, 6, 4), has_images=True)


def test_tied_weights_load_under_both_names():
    model, table = nn.Module(), torch.randn(4, 4)
    model.embed, model.head = nn.Embedding(4, 4), nn.Dense(4, 4, bias=False)
    model.head.weight = model.embed.weight.T
    for names in (["embed.weight", "head.weight"], ["head.weight"]):
        model.load_torch_state(dict.fromkeys(names, table := table + 1))
        assert np.array_equal(model.embed.weight, table)


def test_missing_weights_change_nothing():
    model = nn.Sequential(nn.Dense(2, 2), nn.BatchNorm(2))
    before, values = model[0].weight.copy(), {"0.weight": torch.ones(2, 2)}
    with pytest.raises(ValueError, match=r"missing: 0\.bias.*1\.running_var"):
        model.load_torch_state(values)
    assert np.array_equal(model[0].weight, before)
    assert model.load_torch_state(values | {"head": 1}, strict=False) == ["head"]


@pytest.mark.parametrize("kind", ["dense", "conv2d", "rnn"])
def test_load_state_refuses_tensors_that_may_be_in_pytorchs_layout(kind):
    values, ours = LAYERS[kind][0]().state_dict(), LAYERS[kind][1]()
    with pytest.raises(ValueError, match="load_torch_state"):
        ours.load_state(values)
    ours.load_state({name: xt.asarray(x) for name, x in values.items()})
    assert all(np.array_equal(x, values[name]) for name, x in ours.state().items())


def test_layers_are_replaced_by_their_paths():
    model = nn.Module()
    model.parts = {"a": (nn.Identity(), [nn.Dense(2, 2)]), "b": nn.Sequential(nn.relu)}
    for path in ("parts.a.0", "parts.a.1.0", "parts.b.0", "parts.b"):
        new = nn.Dense(2, 3)
        assert model.set_submodule(path, new).get_submodule(path) is new
        assert model.parameters()[f"{path}.weight"] is new.weight
    with pytest.raises(AttributeError, match=r"did you mean 'parts\.b'"):
        model.set_submodule("part.b", new)


def test_pytorchs_habits_get_our_names():
    class Net(nn.Module):
        def forward(self, x):
            return x

    with pytest.raises(TypeError, match="name it `__call__`"):
        Net()(1)
    with pytest.raises(AttributeError, match=r"state\(\)"):
        Net().state_dict()
    model = Net()
    model.children = [nn.Dense(1, 1)]
    assert model.forward(1) == 1 and not hasattr(model, "cuda") and model.parameters()
