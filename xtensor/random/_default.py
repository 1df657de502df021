"""The stream behind the functions of `xt.random`, which follows the draws from device to device."""

import copy
import threading
import weakref
from collections.abc import Mapping
from typing import Any

from xtensor._core import dispatch, elementwise, elementwise_ops as ops
from xtensor._core.array import Array
from xtensor._core.device import Device, resolve
from xtensor.random._distributions import Distributions
from xtensor.random._generator import Generator, as_key


class DefaultGenerator(Distributions):
    """One stream, so that a program's numbers don't depend on where each of them is drawn.

    Its state is on the device of the last draw. A device whose state a compiled function has
    captured keeps a copy for good, since each replay advances that copy without telling us.
    """

    def __init__(self) -> None:
        self._copies: dict[Device, Generator] = {}
        self._captured: set[Device] = set()
        # A trace keeps to the first copy that it uses: two would give the same numbers twice.
        self._traces = weakref.WeakKeyDictionary[dispatch.Interceptor, Device]()
        self._lock = threading.RLock()

    def seed(self, seed: int | None = None) -> None:
        """Restart the default stream, which also gives layers their initial weights."""
        key = as_key(seed)
        with self._lock:
            if not self._copies or dispatch.current_tracer():
                self._on(resolve(None))
            for generator in self._copies.values():
                generator.seed(key)

    def state(self) -> dict[str, Array]:
        """A copy of the default stream's key and counter; `xt.save` stores them."""
        with self._lock:
            return {name: x.copy() for name, x in self._on(resolve(None)).state().items()}

    def load_state(self, values: Mapping[str, Any]) -> None:
        """Continue the default stream from a saved `state()`."""
        with self._lock:
            self._on(resolve(None))
            for generator in self._copies.values():
                generator.load_state(values)

    def _home(self) -> Device:
        return resolve(None)

    def _reserve(self, count: int, device: Device) -> tuple[Array, Array]:
        with self._lock:
            generator = self._on(device)
            reserved = generator._reserve(count, device)
            if not dispatch.current_tracer():
                for other in self._copies.keys() - {device}:
                    self._copies[other].counter[...] = generator.counter.to_device(other)
            return reserved

    def _on(self, device: Device) -> Generator:
        """The copy on `device`, brought level with the one that is furthest ahead."""
        if tracer := dispatch.current_tracer():
            device = self._traces.setdefault(tracer, device)
            self._captured.add(device)
        if self._copies.keys() == {device}:
            return self._copies[device]
        with dispatch.intercepting(None):
            if device not in self._copies:
                source = next(iter(self._copies.values()), None) or Generator(device=device)
                self._copies[device] = copy.copy(source).to_device(device)
            counter = self._copies[device].counter
            for other in self._copies.keys() - {device}:
                theirs = self._copies[other].counter.to_device(device)
                counter[...] = elementwise.binary(ops.MAXIMUM, counter, theirs)
                if other not in self._captured:
                    del self._copies[other]
        return self._copies[device]
