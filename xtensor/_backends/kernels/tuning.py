"""Times the ways to compute something, once for each device and shape, and remembers the best."""

from __future__ import annotations

import concurrent.futures
import functools
import os
import threading
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, cast

from xtensor._backends.commands import CommandList
from xtensor._backends.kernels import cache
from xtensor._backends.kernels.schedule import ALIGNMENT
from xtensor._backends.kernels.specialization import Specializer
from xtensor._core.array import Array
from xtensor._core.layout import extent

if TYPE_CHECKING:
    from xtensor._backends.kernels.backend import KernelBackend

# Queues a computation on a back end, or gives None if it cannot handle the operands.
Way = Callable[..., Array | None]
_winners: dict[str, str] = {}
_timing = threading.Lock()
_SAMPLE_BYTES = 32 << 20


def best_way(backend: KernelBackend, what: str, ways: Mapping[str, Way], *operands: Array) -> Array:
    """The result by the first of `ways` that works; for a compiled function, by the fastest."""
    names = list(ways)
    if backend.launcher.tunes and len(names) > 1:
        real = cast("KernelBackend", backend.device._backend)  # which does not record
        layouts = [(x._dtype, x._shape, x._strides, x._offset % ALIGNMENT) for x in operands]
        key = f"tuning {real.runtime.identity} {what} {layouts} {names}"
        if key not in _winners:
            _winners[key] = cache.cached(key, lambda: _winner(real, ways, operands)).decode()
        names.insert(0, _winners[key])
    for name in names:
        if (result := ways[name](backend, *operands)) is not None:
            return result
    raise AssertionError(f"no way to compute {what}")


def _winner(backend: KernelBackend, ways: Mapping[str, Way], operands: tuple[Array, ...]) -> bytes:
    held = backend.runtime.pool_bytes()[1]
    name = _race(backend, ways, operands)
    if backend.runtime.pool_bytes()[1] > held + _SAMPLE_BYTES:
        with _timing:  # the samples have sizes that nothing else will ask for
            backend.runtime.release_pool()
    return name.encode()


def _race(backend: KernelBackend, ways: Mapping[str, Way], operands: tuple[Array, ...]) -> str:
    samples = [_sample(backend, x) for x in operands]
    with concurrent.futures.ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        entries = list(threads.map(functools.partial(_entry, backend, samples), ways.values()))
    with _timing:
        times = {
            name: backend.runtime.best_time(entry)
            for name, entry in zip(ways, entries, strict=True)
            if entry is not None
        }
    return min(times, key=times.__getitem__)


def _sample(backend: KernelBackend, x: Array) -> Array:
    """An array with the layout of `x`, which has no memory yet."""
    low, high = extent(x._shape, x._strides, 0)
    offset = -low + (x._offset + low) % ALIGNMENT
    storage = backend.zeros((offset + high,), x._dtype)._storage
    return Array(storage, x._dtype, x._shape, x._strides, offset)


def _entry(backend: KernelBackend, samples: list[Array], way: Way) -> Callable[[], Any] | None:
    """A function that makes the launches of `way`, and does nothing else."""
    commands = CommandList(Specializer())
    try:
        result = backend.record(way, samples, commands)
        commands.parameters = commands.buffers()
        memory = [backend.runtime.allocate(each.nbytes or 1) for each in commands.parameters]
    except MemoryError:
        return None
    return None if result is None else functools.partial(commands.replay, memory, [0] * len(memory))
