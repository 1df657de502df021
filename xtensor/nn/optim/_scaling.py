"""Loss scaling, which keeps the small gradients of float16 from vanishing."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

from xtensor._core import dtypes, elementwise, state, trees
from xtensor._core.array import Array
from xtensor._core.composite import composite
from xtensor._core.device import Device, resolve
from xtensor._core.elementwise import where
from xtensor._core.precision import widened
from xtensor._core.trees import Stateful
from xtensor._namespace.elementwise import isfinite
from xtensor.nn import _checks, _habits
from xtensor.nn.optim._optimizer import Optimizer

_SMALLEST = 2.0**-24


class LossScaler(Stateful):
    """Differentiate `scaler.scale(loss)`, and call `scaler.step(opt, model, grads)`.

    A step whose gradients have overflowed is skipped, and the scale is multiplied by
    `backoff_factor`; after `growth_interval` good steps in a row, by `growth_factor`. All of that
    is decided on the device.
    """

    def __init__(
        self,
        init_scale: float = 2.0**16,
        *,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        device: Device | str | None = None,
    ) -> None:
        if not (0 < init_scale < math.inf and growth_factor >= 1 and 0 < backoff_factor <= 1):
            raise ValueError(
                "LossScaler needs a positive init_scale, growth_factor >= 1 and 0 < backoff_factor "
                f"<= 1, not {init_scale}, {growth_factor} and {backoff_factor}"
            )
        self.growth_factor, self.backoff_factor = float(growth_factor), float(backoff_factor)
        self.growth_interval = _checks.size("LossScaler", "growth_interval", growth_interval)
        self._scale = elementwise.fill((), init_scale, dtypes.float32, resolve(device))
        self._good_steps = elementwise.fill((), 0, dtypes.int64, resolve(device))
        # What `scale` last multiplied by, if anything: one optimizer's step may change the factor
        # before another has had its share of the same gradients.
        self._applied = elementwise.fill((), 0, dtypes.float32, resolve(device))

    def get_scale(self) -> Array:
        """The present factor, as a new 0-d array."""
        self._applied[...] = 0  # the caller may be about to apply it
        return self._scale.copy()

    def scale(self, loss: Array) -> Array:
        """`loss` times the factor, in float32 at least."""
        loss = widened(_checks.real("LossScaler.scale", loss))
        self._applied[...] = self._scale
        return loss * self._scale.to_device(loss.device)

    def step(
        self,
        optimizer: Optimizer,
        tree: Any,
        grads: Any,
        *,
        transform: Callable[[Any], Any] | None = None,
    ) -> Array:
        """`optimizer.step` with the true gradients, if they are finite. The result says whether.

        `grads` are those of the scaled loss. `transform` gets the true ones, in float32 at least,
        and gives what the optimizer is to get: clip them there.
        """
        if not isinstance(optimizer, Optimizer):
            raise TypeError(
                "LossScaler.step takes (optimizer, model, grads), not a "
                f"{type(optimizer).__name__} first"
            )
        devices = [g.device for g in trees.leaves(grads) if isinstance(g, Array)]
        if devices and self._scale.device not in devices:
            self.to_device(devices[0])  # as the optimizer's state follows the model
        applied = where(self._applied > 0, self._applied, self._scale)
        grads = trees.map_leaves(
            lambda g: g / applied.to_device(g.device) if isinstance(g, Array) else g, grads
        )
        arrays = [g for g in trees.leaves(grads) if isinstance(g, Array) and g.size]
        flags = (_is_finite(g).reshape(()).to_device(applied.device) for g in arrays)
        goes = functools.reduce(operator.and_, flags, applied > 0)
        optimizer._step_if(goes, tree, grads if transform is None else transform(grads))

        streak = where(goes, self._good_steps + 1, 0)
        grows = streak >= self.growth_interval
        factor = where(
            goes,
            where(grows, self._scale * self.growth_factor, self._scale),
            self._scale * self.backoff_factor,
        )
        # From zero or infinity there would be no way back.
        is_usable = isfinite(factor) & (factor >= _SMALLEST)
        self._scale[...] = where(is_usable, factor, self._scale)
        self._good_steps[...] = where(grows, 0, streak)
        return goes

    def state(self) -> dict[str, Array]:
        """Its arrays, which go on changing: "scale" and "good_steps"."""
        return {"scale": self._scale, "good_steps": self._good_steps}

    def load_state(self, values: Mapping[str, Any]) -> Self:
        """Continue from a saved `state()`."""
        state.load("LossScaler", self.state(), values)
        self._applied[...] = 0
        return self

    def to_device(self, device: Device | str) -> Self:
        """Move the state, and return the scaler."""
        state.convert(self, lambda x: x.to_device(device))
        return self

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            raise _habits.missing("'LossScaler' object", name, _habits.SCALER_METHODS, ())

    def __repr__(self) -> str:
        options = (f"{name}={value!r}" for name, value in vars(self).items() if name[0] != "_")
        return f"LossScaler({', '.join(options)})"


@composite("is finite")
def _is_finite(g: Array) -> Array:
    return isfinite(g).min(keepdims=True)
