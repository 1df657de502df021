"""What CUDA and OpenCL each have to supply in order to run generated kernels."""

import abc
import ctypes
import gc
import os
import threading
import types
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from xtensor._backends.kernels.schedule import Limits
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.dtypes import int64
from xtensor._core.errors import DeviceError, fault
from xtensor._core.storage import Storage

R = TypeVar("R")
# Something that queues work on arrays, of which it uses only the dtypes and where they start.
Launch = Callable[..., Any]
# A pool is looked at after it has handed out at least this many bytes, and may always keep as many.
_POOL_SLACK = 64 << 20


class GroupTooLargeError(DeviceError):
    """A built kernel allows only `most` threads to a group. Whoever planned it plans again."""

    def __init__(self, runtime: "Runtime", most: int) -> None:
        super().__init__(
            f"{runtime.device} ({runtime.name}) has too few registers or too little local memory "
            "for a kernel; update the driver, or choose another device"
        )
        self.most = most


def planned(work: Callable[[Limits], R], limits: Limits) -> R:
    """`work(limits)`, and again with fewer threads to a group if one of its kernels needs that."""
    while True:
        try:
            return work(limits)
        except GroupTooLargeError as error:
            if not 0 < error.most < limits.group_size:
                raise
            limits = limits.with_group_size(error.most)


class Runtime(abc.ABC):
    """Memory and one in-order queue on a device."""

    device: str  # as a user writes it
    name: str
    identity: str  # of the device and its driver, for the cache
    has_doubles: bool
    limits: Limits
    was_forked = False
    # For the hash of a source, the threads that it allows. The mapping is replaced, never changed.
    too_large: Mapping[int, int] = types.MappingProxyType({})
    capacity: int  # no buffer can have more bytes
    advice = "delete arrays or use smaller ones"  # for when there is no room

    def __init__(self) -> None:
        self._until_trim, self._pool_allowance = _POOL_SLACK, 0
        # When the device is full, each lets go of what it keeps only to save time.
        self.releasers: list[Callable[[], None]] = []
        os.register_at_fork(after_in_child=self._abandon)

    def _abandon(self) -> None:
        """Never free the parent's queue and memory: that too would wait for the driver."""
        self.was_forked = True
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))

    def refuse_if_forked(self) -> None:
        """A driver's threads do not survive a fork, and using it then would hang."""
        if self.was_forked:
            raise DeviceError(
                f"{self.device} was in use before this process was forked, and cannot be "
                "used in the child; start processes with multiprocessing.get_context('spawn')"
            )

    def refuse_if_too_large(self, source: str) -> None:
        """Raise what `program` raised for `source` before, without another build."""
        if (most := self.too_large.get(hash(source))) is not None:
            raise GroupTooLargeError(self, most)

    def allocate(self, nbytes: int) -> Any:
        """A pooled buffer, aligned for vectors. MemoryError if freeing the pool is no help."""
        buffer = self.take(nbytes) if nbytes <= self.capacity else None
        if buffer is None:
            buffer = self._take_after_freeing(nbytes)
        self._until_trim -= nbytes
        if self._until_trim < 0:
            self._trim_pool()
        return buffer

    def _take_after_freeing(self, nbytes: int) -> Any:
        if nbytes <= self.capacity:
            gc.collect()
            for release in self.releasers:
                release()
            self.release_pool()
            if (buffer := self.take(nbytes)) is not None:
                return buffer
        raise MemoryError(
            f"{self.device} ({self.name}) has no room for {nbytes:,} bytes, with "
            f"{self.pool_bytes()[0]:,} in use; {self.advice}"
        )

    def _trim_pool(self) -> None:
        """Shapes that keep changing leave idle blocks of every size, which would fill a device."""
        used, held = self.pool_bytes()
        self._pool_allowance = max(self._pool_allowance, 3 * used)
        self._until_trim = max(_POOL_SLACK, used // 4)  # a look takes time for each block
        if held > self._pool_allowance + _POOL_SLACK:
            self.release_pool()
            # A block that is partly in use stays, and trying again at once would only cost time.
            self._pool_allowance = max(self._pool_allowance, 2 * self.pool_bytes()[1])

    @abc.abstractmethod
    def take(self, nbytes: int) -> Any:
        """A buffer from the pool, or None if the driver has no room for it."""

    @abc.abstractmethod
    def pool_bytes(self) -> tuple[int, int]:
        """The bytes that the pool has handed out, and those that it holds in all."""

    @abc.abstractmethod
    def release_pool(self) -> None:
        """Give the pool's idle memory back to the driver."""

    @abc.abstractmethod
    def overlap(self, a: Storage, b: Storage) -> bool:
        """Whether two imports from other libraries may have memory in common."""

    @abc.abstractmethod
    def write(self, target: Array, data: NDArray[np.generic]) -> None:
        """Fill a contiguous array from contiguous host data, which may change afterwards."""

    @abc.abstractmethod
    def read(self, source: Array, data: NDArray[np.generic]) -> None:
        """Wait for a contiguous array, and copy it into `data`."""

    @abc.abstractmethod
    def program(self, source: str) -> Any:
        """The built kernel `run` of `source`, or a GroupTooLargeError.

        Several threads may build at once.
        """

    @abc.abstractmethod
    def launch(self, program: Any, groups: int, size: int, words: bytes, *arrays: Array) -> None:
        """Queue `groups` groups of `size` threads, with a pointer to each array's first element."""

    def as_one(self, launches: Launch) -> Launch:
        """The quickest way to repeat a function that makes launches, and allocates nothing."""
        return launches

    @abc.abstractmethod
    def time(self, work: Callable[[], Any]) -> float:
        """The seconds that the device spends on what `work` queues."""

    def best_time(self, work: Callable[[], Any]) -> float:
        """The least seconds that the launches of `work` take when they are made repeatedly."""
        return min(self.time(work) for _ in range(4))

    @abc.abstractmethod
    def finish(self) -> None:
        """Wait for the queue."""


class Faults:
    """The buffer in which kernels report bad values: a code, a value and a limit."""

    def __init__(self, device: Device, runtime: Runtime) -> None:
        self.buffer = Array(Storage(runtime.allocate(24), 3, int64, device), int64, (3,), (1,))
        self.may_be_set, self._runtime, self._lock = False, runtime, threading.Lock()
        runtime.write(self.buffer, np.zeros(3, np.int64))

    def check(self) -> None:
        """Raise what a kernel has reported, if anything."""
        if not self.may_be_set:
            return
        with self._lock:
            self.may_be_set = False
            report = np.empty(3, np.int64)
            self._runtime.read(self.buffer, report)
            if report[0]:
                self._runtime.write(self.buffer, np.zeros(3, np.int64))
                raise fault(*report.tolist())
