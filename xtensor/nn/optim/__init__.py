"""Optimizers, learning-rate schedules, gradient clipping and loss scaling."""

import typing as _typing

from xtensor.nn import _habits
from xtensor.nn.optim._algorithms import SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop
from xtensor.nn.optim._clipping import clip_grad_norm, clip_grad_value, grad_norm
from xtensor.nn.optim._optimizer import Optimizer
from xtensor.nn.optim._scaling import LossScaler
from xtensor.nn.optim._schedules import CosineDecay, ExponentialDecay, Joined, LinearDecay, Warmup

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "CosineDecay",
    "ExponentialDecay",
    "Joined",
    "LinearDecay",
    "LossScaler",
    "Optimizer",
    "RMSprop",
    "Warmup",
    "clip_grad_norm",
    "clip_grad_value",
    "grad_norm",
]

_habits.explain_classes([SGD, Adadelta, Adagrad, AdamW, RMSprop])

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        raise _habits.missing(f"module {__name__!r}", name, _habits.OPTIMIZERS, __all__)
