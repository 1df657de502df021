"""A stream of random numbers whose whole state is two device arrays."""

from __future__ import annotations

import operator
import secrets
from collections.abc import Mapping
from typing import Any, Self

from xtensor._core import dispatch, dtypes, elementwise, state
from xtensor._core.array import Array
from xtensor._core.device import Device, resolve
from xtensor._core.errors import TraceError
from xtensor._core.random_ops import THREEFRY
from xtensor._core.trees import Stateful
from xtensor._namespace.creation import iota
from xtensor.random._distributions import Distributions


def as_key(seed: int | None) -> int:
    """A checked seed; one from the system's entropy for None."""
    if seed is None:
        if dispatch.current_tracer():
            raise TraceError(
                "every call of a compiled function would get the same seed; make or seed the "
                "generator outside the function, or give a seed"
            )
        return secrets.randbits(64)
    try:
        number = operator.index(seed)
    except TypeError:
        raise TypeError(f"a seed must be an integer or None, not {seed!r}") from None
    if not -(2**63) <= number < 2**64:
        raise ValueError(f"the seed {number} does not fit 64 bits; take it modulo 2**64")
    return number % 2**64


def counters(count: int, device: Device, each: int = 1) -> Array:
    """The first `count` multiples of `each`, in a counter's dtype."""
    numbers = elementwise.cast(iota(count, device), dtypes.uint64)
    return numbers if each == 1 else numbers * each


class Generator(Distributions, Stateful):
    """A stream of its own: the n-th word is the encryption of n under the seed.

    It draws on `device`, by default the default device at the time it is made. Its methods
    `uniform`, `normal`, `integers` and so on are the functions of `xt.random` with those names.
    """

    def __init__(self, seed: int | None = None, *, device: Device | str | None = None) -> None:
        self.key = elementwise.fill((), as_key(seed), dtypes.uint64, resolve(device))
        self.counter = elementwise.fill((), 0, dtypes.uint64, resolve(device))

    @property
    def device(self) -> Device:
        """Where the state is."""
        return self.key.device

    def seed(self, seed: int | None = None) -> None:
        """Start the stream of `seed` from its beginning."""
        self.key[...] = as_key(seed)
        self.counter[...] = 0

    def state(self) -> dict[str, Array]:
        """The key and the counter, which go on changing; `xt.save` stores them."""
        return {"key": self.key, "counter": self.counter}

    def load_state(self, values: Mapping[str, Any]) -> None:
        """Continue from a saved `state()`."""
        state.load("Generator", self.state(), values)

    def to_device(self, device: Device | str) -> Self:
        """Move the state, and return the generator. The stream goes on unchanged."""
        state.convert(self, lambda x: x.to_device(device))
        return self

    def __repr__(self) -> str:
        return f"Generator(device='{self.device}')"

    def _home(self) -> Device:
        return self.device

    def _reserve(self, count: int, device: Device, each: int = 1) -> tuple[Array, Array]:
        steps = counters(count, device, each)
        with self.counter._storage.lock():  # or two threads would draw the same numbers
            taken = steps + self.counter.to_device(device)
            self.counter += count * each
        return taken, self.key.to_device(device)

    def _derive(self, *numbers: Array | int) -> None:
        """Change to a key that follows from the present one and `numbers`."""
        key = self.key
        for number in numbers:
            # Under the key itself, the new key would be one of the stream's own words.
            key = elementwise.binary(THREEFRY, number, ~key)
        self.key[...] = key
