"""Optimizers, learning-rate schedules, gradient clipping and loss scaling."""

from xtensor.nn.optim._algorithms import SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop
from xtensor.nn.optim._clipping import clip_grad_norm, clip_grad_value, grad_norm
from xtensor.nn.optim._optimizer import Optimizer
from xtensor.nn.optim._scaling import LossScaler
from xtensor.nn.optim._schedules import CosineDecay, ExponentialDecay, Warmup

__all__ = [
    "SGD",
    "Adadelta",
    "Adagrad",
    "Adam",
    "AdamW",
    "CosineDecay",
    "ExponentialDecay",
    "LossScaler",
    "Optimizer",
    "RMSprop",
    "Warmup",
    "clip_grad_norm",
    "clip_grad_value",
    "grad_norm",
]
