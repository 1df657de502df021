"""Optimizers, learning-rate schedules and gradient clipping."""

from xtensor.nn.optim._algorithms import SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop
from xtensor.nn.optim._optimizer import Optimizer

__all__ = ["SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop"]
