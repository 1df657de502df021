"""Learning rates as functions of the number of steps taken, in array ops so that they compile."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Any

from xtensor._core import dtypes
from xtensor._core.array import Array
from xtensor._core.device import narrowed
from xtensor._core.elementwise import cast, where
from xtensor._namespace.conversion import asarray
from xtensor._namespace.elementwise import cos, exp, maximum, minimum


class _Schedule(abc.ABC):
    lr: Any
    steps: int

    def __post_init__(self) -> None:
        if not self.steps >= 1 or not (callable(self.lr) or self.lr >= 0):
            raise ValueError(f"{self}: steps must be at least 1, and lr at least 0")

    def __call__(self, step: int | Array) -> Any:
        """The rate after `step` steps: a float for an integer, an array for an array."""
        if isinstance(step, Array):
            return self._at(step)
        return float(self._at(asarray(step, device="cpu")))

    @abc.abstractmethod
    def _at(self, step: Array) -> Array:
        """The rate for an integer array."""


def _real(step: Array) -> Array:
    return cast(step, narrowed(dtypes.float64, step.device))


@dataclasses.dataclass(frozen=True)
class ExponentialDecay(_Schedule):
    """lr * gamma ** (step / steps). With `staircase` the exponent is rounded down."""

    lr: float
    gamma: float
    _: dataclasses.KW_ONLY
    steps: int = 1
    staircase: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.gamma > 0:
            raise ValueError(f"{self}: gamma must be positive")

    def _at(self, step: Array) -> Array:
        periods = _real(step // self.steps) if self.staircase else _real(step) / self.steps
        # Not a power: float32 can't tell a gamma like 0.999999 from its neighbours well enough.
        return exp(periods * math.log(self.gamma)) * self.lr


@dataclasses.dataclass(frozen=True)
class CosineDecay(_Schedule):
    """Half a cosine wave from `lr` down to `final` over `steps` steps, and `final` afterwards."""

    lr: float
    steps: int
    _: dataclasses.KW_ONLY
    final: float = 0.0

    def _at(self, step: Array) -> Array:
        angle = _real(minimum(step, self.steps)) * (math.pi / self.steps)
        wave = where(step < self.steps, 1 + cos(angle), 0)  # a device's cos(pi) need not be -1
        return wave * ((self.lr - self.final) / 2) + self.final


@dataclasses.dataclass(frozen=True)
class Warmup(_Schedule):
    """A straight rise over `steps` steps to `lr`: a number, or a schedule that starts then.

    The first step has 1 / steps of the full rate.
    """

    lr: float | Callable[[Array], Any]
    steps: int

    def _at(self, step: Array) -> Array:
        full = self.lr(maximum(step - self.steps, 0)) if callable(self.lr) else self.lr
        return minimum(_real(step + 1) / self.steps, 1.0) * full
