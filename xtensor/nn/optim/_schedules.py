"""Learning rates as functions of the number of steps taken, in array ops so that they compile."""

import abc
import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from xtensor._core import dtypes
from xtensor._core.array import Array
from xtensor._core.device import narrowed
from xtensor._core.elementwise import cast, where
from xtensor._namespace.conversion import asarray
from xtensor._namespace.elementwise import cos, exp, maximum, minimum


class _Schedule(abc.ABC):
    def __call__(self, step: int | Array) -> Any:
        """The rate after `step` steps: a float for an integer, an array for an array."""
        if isinstance(step, Array):
            return self._at(step)
        return float(self._at(asarray(step, device="cpu")))

    @abc.abstractmethod
    def _at(self, step: Array) -> Array:
        """The rate for an integer array."""


class _Course(_Schedule):
    """A schedule with one rate and one length."""

    lr: Any
    steps: int

    def __post_init__(self) -> None:
        if not self.steps >= 1 or not (callable(self.lr) or self.lr >= 0):
            raise ValueError(f"{self}: steps must be at least 1, and lr at least 0")


def _real(step: Array) -> Array:
    return cast(step, narrowed(dtypes.float64, step.device))


@dataclasses.dataclass(frozen=True)
class ExponentialDecay(_Course):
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
class CosineDecay(_Course):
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
class LinearDecay(_Course):
    """A straight line from `lr` to `final` over `steps` steps, and `final` afterwards."""

    lr: float
    steps: int
    _: dataclasses.KW_ONLY
    final: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.final >= 0:
            raise ValueError(f"{self}: final must be at least 0")

    def _at(self, step: Array) -> Array:
        left = _real(maximum(self.steps - step, 0)) / self.steps
        return left * (self.lr - self.final) + self.final


@dataclasses.dataclass(frozen=True)
class Joined(_Schedule):
    """Rates or schedules in turn. At each of the `milestones`, the next begins at its step 0."""

    schedules: Sequence[float | Callable[[Array], Any]]
    milestones: Sequence[int]

    def __post_init__(self) -> None:
        for name in ("schedules", "milestones"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        rises = all(a < b for a, b in itertools.pairwise((0, *self.milestones)))
        if not rises or len(self.schedules) != len(self.milestones) + 1:
            raise ValueError(
                f"{self}: the milestones must be positive and rise, with one between each two "
                "schedules"
            )
        if not all(callable(each) or each >= 0 for each in self.schedules):
            raise ValueError(f"{self}: a rate must be at least 0")

    def _at(self, step: Array) -> Array:
        rate = _real(step)
        for start, each in zip((0, *self.milestones), self.schedules, strict=True):
            own = each(maximum(step - start, 0)) if callable(each) else each
            rate = where(step >= start, own, rate)
        return rate


@dataclasses.dataclass(frozen=True)
class Warmup(_Course):
    """A straight rise over `steps` steps to `lr`: a number, or a schedule that starts then.

    The first step has 1 / steps of the full rate.
    """

    lr: float | Callable[[Array], Any]
    steps: int

    def _at(self, step: Array) -> Array:
        full = self.lr(maximum(step - self.steps, 0)) if callable(self.lr) else self.lr
        return minimum(_real(step + 1) / self.steps, 1.0) * full
