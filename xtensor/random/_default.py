"""The stream behind the functions of `xt.random`, which all devices and threads share."""

import hashlib
import os
import secrets
import struct
import weakref
from collections.abc import Mapping
from typing import Any

from xtensor._core import dispatch, dtypes, elementwise, state
from xtensor._core.array import Array
from xtensor._core.device import Device, resolve
from xtensor._core.locks import new_lock
from xtensor.random._distributions import Distributions
from xtensor.random._generator import Generator, as_key, counters


class _Share:
    """The part of the stream that each call of a compiled function takes, in one piece."""

    def __init__(self, stream: "DefaultGenerator", tracer: dispatch.Interceptor) -> None:
        self.count = 0
        self.source = tracer.on_each_call(lambda: stream.advance(self.count))


class DefaultGenerator(Distributions):
    """One stream, so that a program's numbers don't depend on where each of them is drawn.

    Its key and counter are on the host, where handing out a part waits for no device.
    """

    _depends_on = ()  # no attribute of it is a reason for a new trace
    _holds = ()  # nor a place for `grad` to look for weights

    def __init__(self) -> None:
        self._key, self._counter = secrets.randbits(64), 0
        self._forks = 0  # since the key or the counter last changed, so that `state` is all of it
        self._lock = new_lock()
        self._shares = weakref.WeakKeyDictionary[dispatch.Interceptor, _Share]()
        os.register_at_fork(before=self._count_fork, after_in_child=self._branch_off)

    def __reduce__(self) -> str:
        """There is only one, so a model that holds `xt.random.normal` goes on sharing it."""
        return "stream"

    def seed(self, seed: int | None = None) -> None:
        """Restart the default stream, which also gives layers their initial weights."""
        self._restart(as_key(seed), 0)

    def state(self) -> dict[str, Array]:
        """A copy of the default stream's key and counter; `xt.save` stores them."""
        key, counter = map(state.snapshot, self.share(0, resolve(None)))
        return {"key": key, "counter": counter}

    def load_state(self, values: Mapping[str, Any]) -> None:
        """Continue the default stream from a saved `state()`."""
        pairs = state.check("random.load_state", Generator(0, device="cpu").state(), values)
        key, counter = (x.item() % 2**64 for _, x in pairs)
        self._restart(key, counter)

    def advance(self, count: int) -> tuple[int, int]:
        """The key, and the first of `count` counters that nothing else gets."""
        with self._lock:
            start = self._counter
            if count:
                self._counter, self._forks = (start + count) % 2**64, 0
            return self._key, start

    def share(self, count: int, device: Device) -> list[Array]:
        """`advance`, as arrays."""
        return [elementwise.fill((), n, dtypes.uint64, device) for n in self._next(count, device)]

    def taken_by(self, tracer: dispatch.Interceptor) -> int | None:
        """How many counters a trace takes on each call; None if it has not asked for any."""
        return self._shares[tracer].count if tracer in self._shares else None

    def _restart(self, key: int, counter: int) -> None:
        def restart() -> None:
            with self._lock:
                self._key, self._counter, self._forks = key, counter, 0

        if tracer := dispatch.current_tracer():
            tracer.on_each_call(restart)
            self._shares.pop(tracer, None)
        else:
            restart()

    def _count_fork(self) -> None:
        self._forks += 1  # without the lock, for which a fork must not wait

    def _branch_off(self) -> None:
        """Give a forked child a stream of its own, which its parent's seed still fixes."""
        origin = struct.pack("<3Q", self._key, self._counter, self._forks)
        (self._key,) = struct.unpack("<Q", hashlib.blake2b(origin, digest_size=8).digest())
        self._counter = self._forks = 0

    def _home(self) -> Device:
        return resolve(None)

    def _next(self, count: int, device: Device) -> tuple[Array | int, Array | int]:
        """`advance`, or in a trace arrays that get its numbers on each call."""
        tracer = dispatch.current_tracer()
        if tracer is None:
            return self.advance(count)
        with self._lock:
            share = self._shares.get(tracer) or self._shares.setdefault(
                tracer, _Share(self, tracer)
            )
        key, start = (tracer.number(share.source, n, dtypes.uint64, device) for n in (0, 1))
        taken, share.count = share.count, share.count + count
        return key, start + taken

    def _reserve(self, count: int, device: Device, each: int = 1) -> tuple[Array, Array | int]:
        key, start = self._next(count * each, device)
        return counters(count, device, each) + start, key


stream = DefaultGenerator()
