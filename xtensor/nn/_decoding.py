"""What a model needs to write a token at a time: a memory of its keys, and a way to choose."""

import math
import operator
from typing import Any

from xtensor import random
from xtensor._core import dispatch, elementwise
from xtensor._core.array import Array
from xtensor._core.device import resolve
from xtensor._core.dtypes import DType, as_dtype, float32, int64
from xtensor._core.elementwise import fill, where
from xtensor._core.precision import widened
from xtensor._namespace import checks
from xtensor._namespace.creation import iota
from xtensor._namespace.searching import argmax
from xtensor._namespace.sorting import sort
from xtensor._namespace.statistics import cumulative_sum
from xtensor.nn import _checks
from xtensor.nn._activations import softmax
from xtensor.nn._module import Module
from xtensor.nn.init._initializers import Where


class KVCache(Module):
    """The `keys` and `values` (batch, heads, room, features) of one attention layer.

    The 0-d array `position` counts the rows that are filled, so one compiled step serves them all.
    Write a smaller number to it to forget the latest.
    """

    def __init__(
        self,
        batch: int,
        heads: int,
        room: int,
        features: int,
        *,
        dtype: DType = float32,
        device: Where = None,
    ) -> None:
        super().__init__()
        sizes = {"batch": batch, "heads": heads, "room": room, "features": features}
        shape = tuple(_checks.size("KVCache", *pair) for pair in sizes.items())
        self.room, target = shape[2], resolve(device)
        self.keys, self.values = (fill(shape, 0, as_dtype(dtype), target) for _ in range(2))
        self.position = fill((), 0, int64, target)

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "position" and not isinstance(value, Array):
            self.position[...] = operator.index(value)
        else:
            super().__setattr__(name, value)

    def append(self, keys: Array, values: Array) -> Array:
        """Add rows (batch, heads, n, features), and give the position of the first.

        If they don't fit, nothing changes and it is an IndexError; on a GPU, at the next read.
        """
        name, (batch, heads, room, features) = "KVCache.append", self.keys.shape
        for x in (checks.array(name, keys), checks.array(name, values)):
            dispatch.common_device(name, self.keys, x)
            if x.shape != keys.shape or x.shape[:2] + x.shape[3:] != (batch, heads, features):
                raise ValueError(
                    f"{name}: keys {keys.shape} and values {values.shape} must both be "
                    f"({batch}, {heads}, n, {features})"
                )
        start, count = self.position.copy(), keys.shape[2]
        message = f"the KVCache is full: it has room for {room} positions; make a larger one"
        if count > room:
            raise IndexError(message)
        fits = (start >= 0) & (start + count <= room)
        elementwise.require(fits, IndexError, message)
        # A row past the end is written nowhere.
        rows = where(fits, start + iota(count, start.device), room)
        self.keys[:, :, rows], self.values[:, :, rows] = keys, values
        self.position += where(fits, count, 0)
        return start

    def reset(self) -> None:
        """Forget all the rows."""
        self.position[...] = 0


def sample(
    logits: Array,
    *,
    temperature: float = 1.0,
    top_k: int | None = None,
    top_p: float | None = None,
    generator: random.Generator | None = None,
) -> Array:
    """A class for each row of logits (..., classes), drawn from softmax(logits / temperature).

    Only the `top_k` likeliest can come, and of those the fewest whose probabilities reach `top_p`;
    so can any that tie with the last. A temperature of 0 gives the likeliest.
    """
    logits = widened(_checks.real("sample", logits))
    if not logits.ndim or not logits.shape[-1]:
        raise ValueError(f"sample: logits must be (..., classes), not {logits.shape}")
    if not 0 <= temperature < math.inf or not (top_p is None or 0 < top_p <= 1):
        raise ValueError(
            f"sample needs 0 <= temperature < inf and 0 < top_p <= 1, not {temperature}, {top_p}"
        )
    most = logits.shape[-1] if top_k is None else _checks.size("sample", "top_k", top_k)
    if temperature < 1e-30:  # which float32 can't tell from none
        return argmax(logits, axis=-1)
    # From the peak, so that a tiny temperature makes no infinity.
    logits = (logits - logits.max(-1, keepdims=True)) / temperature
    top_p = None if top_p == 1 else top_p  # which rounded sums can reach too early
    if most < logits.shape[-1] or top_p is not None:
        best = sort(logits, descending=True)[..., :most]
        if top_p is not None:
            before = cumulative_sum(softmax(best), axis=-1, include_initial=True)[..., :-1]
            best = where(before < top_p, best, math.inf)
        logits = where(logits < best.min(-1, keepdims=True), -math.inf, logits)
    return (generator or random).categorical(logits)
