"""Errors that give our way to whoever types PyTorch's."""

import difflib
import functools
import inspect
import re
from collections.abc import Callable, Collection, Iterable
from typing import Any, ParamSpec, TypeVar

from xtensor._core.layout import Shape

P = ParamSpec("P")
R = TypeVar("R")

# By a pattern of PyTorch's names.
LAYERS = {
    "(Lazy)?Linear|linear": "use nn.Dense or nn.dense, whose weight is (in, units)",
    "functional|F": "the functions are in nn itself, as in nn.relu",
    "(Module|Parameter)(List|Dict)": "keep a plain list or dict in an attribute",
    "Buffer": "keep a plain array in an attribute",
    "BatchNorm[123]d": "use nn.BatchNorm, which takes any rank with the channels last",
    "InstanceNorm[123]d|instance_norm": "use nn.GroupNorm with a group for each channel",
    "Upsampl.*|upsample.*": "use nn.interpolate; a Sequential takes functions too",
    "CrossEntropyLoss": "use the function nn.cross_entropy",
    "NLLLoss": "use the function nn.nll_loss",
    "KLDivLoss": "use the function nn.kl_div",
    "MSELoss": "use the function nn.mse_loss",
    "L1Loss": "use the function nn.l1_loss",
    "HuberLoss|SmoothL1Loss|smooth_l1_loss": "use the function nn.huber_loss",
    "BCE.*Loss|binary_cross_entropy": "use nn.binary_cross_entropy_with_logits, before the sigmoid",
    "CosineSimilarity": "use the function nn.cosine_similarity",
    "Transformer(Encoder|Decoder)?": (
        "stack nn.TransformerEncoderLayer or nn.TransformerDecoderLayer in a list"
    ),
    "(Zero|Constant|Reflection|Replication)Pad[123]d|pad": "use xt.pad",
    "tanh": "use xt.tanh",
    "DataLoader|(Tensor)?Dataset|pad_sequence": "use nn.Batches",
    "(Distributed)?DataParallel|parallel": "use xtensor.distributed",
    "utils": "nn.optim has clip_grad_norm and clip_grad_value, and nn.Batches pads sequences",
}
OPTIMIZERS = {
    "lr_scheduler|LambdaLR": "pass a schedule as lr, such as nn.optim.CosineDecay or a function",
    "StepLR|ExponentialLR": "pass nn.optim.ExponentialDecay as lr",
    "CosineAnnealingLR": "pass nn.optim.CosineDecay as lr",
    "LinearLR": "pass nn.optim.LinearDecay or nn.optim.Warmup as lr",
    "SequentialLR|MultiStepLR": "pass nn.optim.Joined as lr",
    "GradScaler": "use nn.optim.LossScaler",
    "swa_utils": "average weights with xt.tree_map",
}
OPTIMIZER_METHODS = {
    "zero_grad": "no gradients are stored; write opt.step(model, xt.grad(loss)(model, ...))",
    "state_dict": "use state()",
    "load_state_dict": "use load_state()",
    "(add_)?param_groups?": "read or set opt.lr, and give each group an optimizer of its own",
}
SCALER_METHODS = {
    "unscale_?": "step does that, and gives the true gradients to its `transform`, which may clip",
    "update": "step adapts the factor",
    "state_dict": "use state()",
    "load_state_dict": "use load_state()",
}
# PyTorch's keywords, each with ours in one function or another.
_RENAMED = {
    "dim": ["axis"],
    "start_dim": ["start_axis"],
    "kernel_size": ["window"],
    "out_features": ["units"],
    "embedding_dim": ["features"],
    "normalized_shape": ["num_features", "num_axes"],
    "input": ["x", "logits", "outputs"],
    "target": ["labels", "targets"],
    "weight": ["w"],
    "params": ["tree"],
    "requires_grad": ["trainable"],
    "collate_fn": ["collate"],
    "generator": ["seed"],
    "size_average": ["reduction"],
    "reduce": ["reduction"],
}
_ABSENT = {
    "inplace": "leave it out, and let xt.compile reuse the memory",
    "batch_first": "the batch always comes first",
    "bias": "add a bias with nn.bias_add",
    "ceil_mode": "pad the end instead: padding=((0, 1), (0, 1))",
    "padding_mode": "pad the input with xt.pad",
    "num_workers": "a thread always prepares the next batch",
    "pin_memory": "a thread always copies the next batch to the device",
    "foreach": "put the step in xt.compile",
    "fused": "put the step in xt.compile",
}
CHANNELS_LAST = "channels come last, and xt.moveaxis(x, 1, -1) converts PyTorch's order"


def missing(owner: str, name: str, ways: dict[str, str], ours: Iterable[str]) -> AttributeError:
    """The error for a name that `owner` lacks."""
    message = f"{owner} has no attribute {name!r}"
    for pattern, way in ways.items():
        if re.fullmatch(pattern, name):
            return AttributeError(f"{message}; {way}")
    close = difflib.get_close_matches(name, list(ours), cutoff=0.8)
    return AttributeError(message + f"; there is {', '.join(close)}" * bool(close))


def if_channels_first(shape: Shape, channels: int) -> str:
    """An ending for an error, if the input has its `channels` where PyTorch has them."""
    is_first = len(shape) > 2 and shape[1] == channels != shape[-1]
    return f"; {CHANNELS_LAST}" * is_first


def explained(function: Callable[P, R]) -> Callable[P, R]:
    """`function`, with a remedy in the errors for PyTorch's keywords and positional options."""
    parameters = inspect.signature(function).parameters
    kinds = [each.kind for each in parameters.values()]
    if inspect.Parameter.VAR_KEYWORD in kinds:
        return function
    names = frozenset(parameters)
    keywords = [name for name, each in parameters.items() if each.kind == each.KEYWORD_ONLY]
    is_bounded = keywords and inspect.Parameter.VAR_POSITIONAL not in kinds

    @functools.wraps(function)
    def checked(*args: P.args, **options: P.kwargs) -> R:
        has_surplus = is_bounded and len(args) > len(names) - len(keywords)
        if has_surplus or not names.issuperset(options):
            name = type(args[0]).__name__ if "self" in names else function.__name__
            for keyword in options.keys() - names:
                if way := _instead(keyword, names):
                    raise TypeError(f"{name} takes no argument {keyword!r}; {way}")
            if has_surplus:
                raise TypeError(
                    f"{name} got too many positional arguments; these go by keyword: "
                    f"{', '.join(keywords)}"
                )
        return function(*args, **options)

    return checked


def _instead(keyword: str, names: Collection[str]) -> str | None:
    ours = [name for name in _RENAMED.get(keyword, ()) if name in names]
    return f"use {ours[0]!r}" if ours else _ABSENT.get(keyword)


def explain_classes(classes: Iterable[Any]) -> None:
    """Make the constructors of the classes among them `explained`, inherited ones too."""
    bases = {base for each in classes if isinstance(each, type) for base in each.__mro__}
    for base in bases:
        if "__init__" in vars(base) and base.__module__.startswith("xtensor.nn."):
            base.__init__ = explained(base.__init__)  # type: ignore[misc]
