import functools

import numpy as np
import pytest
import scipy.special
import torch
from support import arr, check
from torch.nn import functional as F
from torch_support import agree, nchw, normal

import xtensor as xt
from xtensor import nn

LABELS = np.array([3, 0, 1, 3, 2])
REDUCTIONS = ["mean", "sum", "none"]


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
@pytest.mark.parametrize("weight", [None, [0.5, 2.0, 0.0, 1.5]])
@pytest.mark.parametrize("ignored", [None, 3, -100])
def test_cross_entropy_of_indices(reduction, smoothing, weight, ignored):
    labels = np.where(LABELS == 0, -100, LABELS) if ignored == -100 else LABELS
    options = {"reduction": reduction, "label_smoothing": smoothing}
    ours, theirs = (weight and make(np.array(weight)) for make in (arr, torch.tensor))
    agree(
        lambda x: nn.cross_entropy(x, arr(labels), weight=ours, ignore_index=ignored, **options),
        lambda x: F.cross_entropy(
            x, torch.tensor(labels), theirs, ignore_index=ignored or -100, **options
        ),
        normal(5, 4) * 3,
    )


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize("smoothing", [0.0, 0.2])
def test_cross_entropy_of_probabilities_that_need_not_sum_to_one(reduction, smoothing):
    options = {"reduction": reduction, "label_smoothing": smoothing}
    agree(
        lambda x, p: nn.cross_entropy(x, p, **options),
        lambda x, p: F.cross_entropy(x, p, **options),
        normal(5, 4),
        np.maximum(normal(5, 4, seed=1), 0),
    )


def test_cross_entropy_of_one_example_and_of_sequences():
    agree(
        lambda x: nn.cross_entropy(x, arr(2)),
        lambda x: F.cross_entropy(x, torch.tensor(2)),
        normal(4),
    )
    labels = np.array([[0, 3, 1], [2, 2, 0]])
    agree(
        lambda x: nn.cross_entropy(x, arr(labels, np.uint8)),
        lambda x: F.cross_entropy(nchw(x), torch.tensor(labels)),
        normal(2, 3, 4),
    )


def test_cross_entropy_with_masked_classes_and_a_scaled_loss():
    z = np.array([[0.3, -np.inf, 1.7, -0.4], [-np.inf, 2.0, -np.inf, 0.5]])
    logp = scipy.special.log_softmax(z, axis=1)
    soft = np.array([[0.25, 0.0, 0.5, 0.25], [0.0, 0.9, 0.0, 0.1]])
    for labels, p in ((arr([2, 3]), np.eye(4)[[2, 3]]), (arr(soft), soft)):
        value, g = xt.value_and_grad(lambda x, y: -3.5 * nn.cross_entropy(x, y))(arr(z), labels)
        check(value, 3.5 * (p[p > 0] * logp[p > 0]).sum() / 2, rtol=1e-12)
        check(g, -3.5 * (np.exp(logp) - p) / 2, atol=1e-12)


def test_cross_entropy_at_a_large_offset():
    z = np.array([[0.0, 1.0, -200.0]])
    got = nn.cross_entropy(arr(z + 1e6, np.float32), arr([0]))
    check(got, np.log1p(np.e), rtol=1e-6, dtype=np.float32)


@pytest.mark.parametrize("label", [-1, 4, -100])
def test_a_label_out_of_range(label):
    with pytest.raises(IndexError, match=r"cross_entropy: a label is out of range.*less than 4"):
        float(nn.cross_entropy(xt.zeros((2, 4)), arr([0, label])))


def test_labels_that_do_not_fit():
    logits = xt.zeros((2, 4))
    for labels in ([0, 1, 2], [[0], [1]], [[0.5] * 3] * 2):
        with pytest.raises(ValueError, match=r"do not fit logits of shape \(2, 4\)"):
            nn.cross_entropy(logits, arr(labels))
    with pytest.raises(TypeError, match="give integer classes"):
        nn.cross_entropy(logits, arr([0.0, 1.0]))
    with pytest.raises(ValueError, match="reduction must be"):
        nn.cross_entropy(logits, arr([0, 1]), reduction="average")


@pytest.mark.parametrize("reduction", REDUCTIONS)
@pytest.mark.parametrize(
    ("name", "options"), [("mse_loss", {}), ("l1_loss", {}), ("huber_loss", {"delta": 0.7})]
)
def test_regression_losses(name, options, reduction):
    x, y = normal(5, 4), normal(5, 4, seed=1)
    x[0] = y[0]
    agree(
        lambda x, y: getattr(nn, name)(x, y, reduction=reduction, **options),
        lambda x, y: getattr(F, name)(x, y, reduction=reduction, **options),
        x,
        y,
    )
    with pytest.raises(ValueError, match="must have one shape"):
        getattr(nn, name)(xt.ones((5, 1)), xt.ones(5))


@pytest.mark.parametrize("weighted", [False, True])
def test_binary_cross_entropy(weighted):
    x, targets = normal(5, 4) * 3, scipy.special.expit(normal(5, 4, seed=1))
    x[0], targets[0] = [0, 800, -800, 800], [1, 1, 0, 0]
    weights = {"weight": normal(5, 1) ** 2, "pos_weight": normal(4) ** 2} if weighted else {}
    ours, theirs = ({k: make(w) for k, w in weights.items()} for make in (arr, torch.tensor))
    agree(
        lambda x, t: nn.binary_cross_entropy_with_logits(x, t, **ours),
        lambda x, t: F.binary_cross_entropy_with_logits(x, t, **theirs),
        x,
        targets,
    )


def test_binary_cross_entropy_of_certain_answers():
    logits, targets = arr([np.inf, -np.inf, 40.0]), arr([True, False, True])
    got = nn.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    check(got, [0, 0, np.exp(-40)], rtol=1e-12)


@pytest.mark.parametrize("mode", [lambda f: f, xt.compile], ids=["eager", "compiled"])
@pytest.mark.parametrize("classes", [3, 40_000])
def test_cross_entropy_keeps_tiny_losses_and_their_gradients(mode, classes):
    z, labels = np.full((5, classes), -np.inf), np.array([0, 1, 0, 2, -100])
    z[:, :3] = [[0, -18, -18], [-55, 5, -75], [1, 1, -20], [200, 0, 0], [0, 0, 0]]
    chosen = labels[:, None] == np.arange(classes)
    odds = np.where(chosen, 0, np.exp(z - z[np.arange(5), labels.clip(0)][:, None]))
    odds[4], total = 0, odds.sum(1, keepdims=True) * (labels >= 0)[:, None]

    @mode
    def losses(x, labels):
        options = {"reduction": "none", "ignore_index": -100}
        y, pullback = xt.vjp(lambda x: nn.cross_entropy(x, labels, **options), x)
        soft = (labels[:, None] == xt.arange(classes)).astype(x.dtype)
        return y, nn.cross_entropy(x, soft, reduction="none"), *pullback(xt.ones_like(y))

    hard, soft, gradient = losses(arr(z, np.float32), arr(labels))
    check(hard, np.log1p(total[:, 0]), rtol=1e-6)
    check(soft, np.log1p(total[:, 0]), rtol=1e-6)
    check(gradient, np.where(chosen, -total, odds) / (1 + total), rtol=1e-6, atol=1e-37)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_nll_loss(reduction):
    labels, weight = np.array([2, -100, 0, 3, 2]), np.array([0.5, 1.0, 2.0, 0.0])
    for w in (None, weight):
        agree(
            lambda x, w=w: nn.nll_loss(
                x,
                arr(labels),
                reduction=reduction,
                weight=w if w is None else arr(w),
                ignore_index=-100,
            ),
            lambda x, w=w: F.nll_loss(
                x, torch.tensor(labels), w if w is None else torch.tensor(w), reduction=reduction
            ),
            normal(5, 4),
        )
    with pytest.raises(ValueError, match="give integer classes"):
        nn.nll_loss(arr(normal(5, 4)), arr(normal(5, 4)))


@pytest.mark.filterwarnings("ignore:reduction. 'mean' divides")
@pytest.mark.parametrize("reduction", ["batchmean", "mean", "none"])
@pytest.mark.parametrize("log_target", [False, True])
def test_kl_div(reduction, log_target):
    options = {"reduction": reduction, "log_target": log_target}
    agree(
        lambda x, t: nn.kl_div(x, t, **options),
        lambda x, t: F.kl_div(x, t, **options),
        normal(5, 4),
        abs(normal(5, 4, seed=1)),
    )


@pytest.mark.devices("cpu")
def test_a_class_that_cannot_occur_adds_no_divergence():
    x = arr([-np.inf, -1.0, -2.0])
    for t, log_target in (([0.0, 1.0, 0.0], False), ([-np.inf, 0.0, -np.inf], True)):
        loss = functools.partial(nn.kl_div, reduction="sum", log_target=log_target)
        value, (slopes, by_target) = xt.value_and_grad(loss, (0, 1))(x, arr(t))
        check(value, 1.0)
        check(slopes, [0, -1, 0])
        assert xt.all(xt.isfinite(by_target))
