"""Losses. `reduction` is "mean", "sum", or "none" for one loss per example."""

import functools
import math
from collections.abc import Callable
from typing import Any, ParamSpec

from xtensor._core import dispatch, dtypes, elementwise, elementwise_ops as ops
from xtensor._core.array import Array
from xtensor._core.composite import Derivative, composite
from xtensor._core.elementwise import binary, cast, unary, where
from xtensor._core.layout import broadcast_shapes
from xtensor._core.precision import autocast_dtype, widened
from xtensor._namespace import checks
from xtensor._namespace.creation import iota
from xtensor._namespace.indexing import take_along_axis
from xtensor._namespace.moments import is_at_hand, total
from xtensor.nn import _checks, _habits
from xtensor.nn._activations import log_softmax, shifted, softplus
from xtensor.nn._linear import require_below

P = ParamSpec("P")
_FEW = 1 << 15  # logits


def _loss(function: Callable[P, Array]) -> Callable[P, Array]:
    """Give a loss, which is computed in float32 at least, the outputs' dtype outside autocast."""

    @functools.wraps(function)
    def rounded(*args: P.args, **options: P.kwargs) -> Array:
        loss = function(*args, **options)
        outputs = args[0] if args else options.get("logits", options.get("outputs"))
        if isinstance(outputs, Array) and outputs._dtype._is_half and not autocast_dtype():
            return cast(loss, outputs._dtype)
        return loss

    return _habits.explained(rounded)


def _reduced(
    name: str,
    losses: Array,
    reduction: str,
    shares: Array | None = None,
    counts: Array | None = None,
) -> Array:
    """`shares` says how much each loss counts in a mean, and `counts` whether it counts at all."""
    _checks.choice(name, "reduction", reduction, "mean", "sum", "none")
    if counts is not None:
        losses = where(counts, losses, 0)
        shares = counts.astype(losses.dtype) if shares is None else where(counts, shares, 0)
    if reduction == "none":
        return losses
    if reduction == "sum":
        return losses.sum()
    return losses.mean() if shares is None else losses.sum() / shares.sum()


def _pair(name: str, outputs: Array, targets: Array) -> tuple[Array, Array]:
    """Outputs and targets in the outputs' dtype. Broadcasting would hide a missing axis."""
    outputs, targets = widened(_checks.real(name, outputs)), checks.ordered(name, targets)
    dispatch.common_device(name, outputs, targets)
    if outputs.shape != targets.shape:
        raise ValueError(
            f"{name}: outputs {outputs.shape} and targets {targets.shape} must have one shape; "
            "add or drop an axis with xt.reshape"
        )
    return outputs, elementwise.cast(targets, outputs.dtype)


def _weighted(weights: Array, values: Array) -> Array:
    """A product in which 0 * inf counts as 0."""
    return weights * where((weights == 0) & (abs(values) == math.inf), 0, values)


@_loss
def cross_entropy(
    logits: Array,
    labels: Array,
    *,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    weight: Array | None = None,
    ignore_index: int | None = None,
) -> Array:
    """-sum(p * log_softmax(logits)) over the last axis of logits (..., classes).

    `labels` are class indices (...), or the probabilities p (..., classes). `label_smoothing`
    spreads that share of p over all classes, and `weight` (classes,) scales each class's term.
    Examples whose label is `ignore_index` have no loss, and don't count in the mean.
    """
    name = "cross_entropy"
    logits, labels, weight = _classified(name, logits, labels, weight, may_be_soft=True)
    _checks.fraction(name, "label_smoothing", label_smoothing)
    classes, dtype = logits.shape[-1], logits.dtype._wide
    if labels.shape == logits.shape:
        if ignore_index is not None:
            raise ValueError(f"{name}: ignore_index needs class indices, not probabilities")
        p = elementwise.cast(labels, dtype)
        return _reduced(name, _soft_losses(logits, p, label_smoothing, weight), reduction)

    (labels, counts), shares = _counted(name, labels, classes, ignore_index), None
    if label_smoothing or weight is not None:
        chosen = labels == iota(classes, labels.device)
        shares = None if weight is None else where(chosen, weight, 0).sum(-1)
        losses = _soft_losses(logits, chosen.astype(dtype), label_smoothing, weight)
    else:
        losses = _hard_losses(logits, labels)[..., 0]
    return _reduced(name, losses, reduction, shares, counts)


@_loss
def nll_loss(
    outputs: Array,
    labels: Array,
    *,
    reduction: str = "mean",
    weight: Array | None = None,
    ignore_index: int | None = None,
) -> Array:
    """`cross_entropy` for outputs (..., classes) that are log-probabilities, and class indices."""
    name = "nll_loss"
    outputs, labels, weight = _classified(name, outputs, labels, weight, may_be_soft=False)
    labels, counts = _counted(name, labels, outputs.shape[-1], ignore_index)
    chosen = labels == iota(outputs.shape[-1], labels.device)
    losses, shares = -where(chosen, widened(outputs), 0).sum(-1), None
    if weight is not None:
        shares = where(chosen, weight, 0).sum(-1)
        losses = _weighted(shares, losses)
    return _reduced(name, losses, reduction, shares, counts)


def _classified(
    name: str, scores: Array, labels: Array, weight: Array | None, *, may_be_soft: bool
) -> tuple[Array, Array, Array | None]:
    """The scores of the classes, and labels and weights that fit them."""
    scores, labels = _checks.real(name, scores), checks.ordered(name, labels)
    dispatch.common_device(name, scores, labels)
    shape = scores.shape
    are_indices = labels.dtype.kind in "iu" and labels.shape == shape[:-1]
    if not shape or not shape[-1] or not (are_indices or (may_be_soft and labels.shape == shape)):
        kind = TypeError if shape and labels.shape == shape[:-1] else ValueError
        are_second = labels.shape == shape[:1] + shape[2:] != shape[:-1]
        raise kind(
            f"{name}: {labels.dtype} labels of shape {labels.shape} do not fit "
            f"{'logits' if may_be_soft else 'outputs'} of shape {shape}; give integer classes "
            f"{shape[:-1]}"
            + f" or probabilities {shape}" * may_be_soft
            + "; classes come last, and xt.moveaxis(x, 1, -1) converts PyTorch's order" * are_second
        )
    if weight is not None:
        _checks.alike(name, scores, weight, mixes=True)
        if weight.shape != shape[-1:]:
            raise ValueError(f"{name}: weight must have shape {shape[-1:]}, not {weight.shape}")
    return scores, labels, widened(weight)


def _counted(
    name: str, labels: Array, classes: int, ignore_index: int | None
) -> tuple[Array, Array | None]:
    """The checked labels, with a last axis of size 1, and which of them count."""
    counts = None if ignore_index is None else labels != ignore_index
    labels = labels if counts is None else where(counts, labels, 0)
    hint = ". To leave out labels of -100, pass ignore_index=-100" * (counts is None)
    require_below(name, "a label", labels, classes, hint)
    return elementwise.cast(labels, dtypes.int64)[..., None], counts


@composite("cross_entropy")
def _hard_losses(logits: Array, labels: Array) -> Array:
    """The labels and the losses have a last axis of size 1."""
    return _of_shifted(shifted(widened(logits), (-1,)), labels)


def _forward(x: Array, labels: Array) -> tuple[Array, tuple[Array | None, ...]]:
    # Beside 64-bit integers, a CPU's compiler makes no vectors of floats.
    narrow = dtypes.int32 if x.shape[-1] < 2**31 else dtypes.int64
    chosen = cast(labels, narrow) == cast(iota(x.shape[-1], labels.device), narrow)
    powers = None
    if is_at_hand(x) and x.size > _FEW:  # then picking is quicker than two passes
        powers = unary(ops.EXP, x)
        own, others = take_along_axis(x, labels), total(where(chosen, 0, powers), (x.ndim - 1,))
    else:
        own, others = _own_and_others(x, chosen)
    return _from_sums(own, others), (x, powers, chosen, own, others)


def _pullback(kept: Any, gs: Any, wanted: Any) -> Any:
    return _slopes(gs[0], *kept), None


@composite("loss of shifted logits", derivative=Derivative(_forward, _pullback), fuses=False)
def _of_shifted(x: Array, labels: Array) -> Array:
    return _forward(x, labels)[0]


@composite("slopes by label")
def _slopes(
    g: Array, x: Array, powers: Array | None, chosen: Array, own: Array, others: Array
) -> Array:
    factor = binary(ops.CHAIN, g, 1 / (others + unary(ops.EXP, own)))
    powers = _other_powers(x, chosen) if powers is None else powers
    return binary(ops.CHAIN, factor, where(chosen, -others, powers))


def _other_powers(x: Array, chosen: Array) -> Array:
    return unary(ops.EXP, where(chosen, -math.inf, x))  # choosing after exp would be a branch


@composite("sums by label")
def _own_and_others(x: Array, chosen: Array) -> tuple[Array, Array]:
    last = (x.ndim - 1,)
    return total(where(chosen, x, 0), last), total(_other_powers(x, chosen), last)


@composite("loss from sums")
def _from_sums(own: Array, others: Array) -> Array:
    """`log(exp(own) + others) - own`, which is tiny only if `own` is the peak, and so is 0."""
    if dispatch.derivative_order(own):  # there `own` moves into `others`, so no gradient cancels
        is_peak = own == 0
        own, others = where(is_peak, 0, own), others / unary(ops.EXP, where(is_peak, own, 0))
    return unary(ops.LOG1P, others + unary(ops.EXPM1, own)) - own


def _soft_losses(logits: Array, p: Array, smoothing: float, weight: Array | None) -> Array:
    if smoothing:
        p = p * (1 - smoothing) + smoothing / p.shape[-1]
    return _weighted(p if weight is None else p * weight, -log_softmax(widened(logits))).sum(-1)


@_loss
def binary_cross_entropy_with_logits(
    logits: Array,
    targets: Array,
    *,
    reduction: str = "mean",
    weight: Array | None = None,
    pos_weight: Array | float | None = None,
) -> Array:
    """-t log(sigmoid(x)) - (1 - t) log(1 - sigmoid(x)), for targets t of the logits' shape.

    `pos_weight` scales the first term and `weight` both; they broadcast to the logits.
    """
    name = "binary_cross_entropy_with_logits"
    x, t = _pair(name, logits, targets)
    for factor in (weight, pos_weight):
        if isinstance(factor, Array):
            _checks.alike(name, x, factor, mixes=True)
            if broadcast_shapes(name, x.shape, factor.shape) != x.shape:
                raise ValueError(f"{name}: weights {factor.shape} do not fit logits {x.shape}")
    positive = t if pos_weight is None else t * pos_weight
    losses = _weighted(positive, softplus(-x)) + _weighted(1 - t, softplus(x))
    return _reduced(name, losses if weight is None else losses * weight, reduction)


@_loss
def kl_div(
    outputs: Array, targets: Array, *, reduction: str = "mean", log_target: bool = False
) -> Array:
    """t * (log(t) - outputs), for outputs that are log-probabilities and probabilities t.

    With `log_target`, the targets are log(t). The divergence of a batch is the reduction
    "batchmean", which divides the sum by the length of the first axis; "mean" is over all elements.
    """
    name = "kl_div"
    _checks.choice(name, "reduction", reduction, "batchmean", "mean", "sum", "none")
    x, t = _pair(name, outputs, targets)
    p, log_p = (unary(ops.EXP, t), t) if log_target else (t, unary(ops.LOG, t))
    # A class that cannot occur adds nothing.
    log_p, x = (where((p == 0) & (each == -math.inf), 0, each) for each in (log_p, x))
    losses = p * (log_p - x)
    if reduction == "batchmean":
        return losses.sum() / (len(x) if x.ndim else 1)
    return _reduced(name, losses, reduction)


@_loss
def mse_loss(outputs: Array, targets: Array, *, reduction: str = "mean") -> Array:
    """The squared error (outputs - targets)²."""
    x, y = _pair("mse_loss", outputs, targets)
    return _reduced("mse_loss", (x - y) ** 2, reduction)


@_loss
def l1_loss(outputs: Array, targets: Array, *, reduction: str = "mean") -> Array:
    """The absolute error |outputs - targets|."""
    x, y = _pair("l1_loss", outputs, targets)
    return _reduced("l1_loss", abs(x - y), reduction)


@_loss
def huber_loss(
    outputs: Array, targets: Array, *, reduction: str = "mean", delta: float = 1.0
) -> Array:
    """e² / 2 for errors e up to `delta`, and delta * (|e| - delta / 2) beyond."""
    x, y = _pair("huber_loss", outputs, targets)
    if not delta > 0:
        raise ValueError(f"huber_loss: delta must be positive, not {delta}")
    error = x - y
    size = abs(error)
    losses = where(size <= delta, 0.5 * error**2, (size - 0.5 * delta) * delta)
    return _reduced("huber_loss", losses, reduction)
