"""Flat arrays between the ranks, one bucket at a time."""

import ctypes
import functools
from collections.abc import Iterator
from typing import Any

from xtensor._core import host
from xtensor._core.array import Array
from xtensor._core.device import synchronize
from xtensor._core.precision import widened
from xtensor._namespace.creation import empty
from xtensor.distributed import _world

BUCKET_BYTES = 1 << 22


@functools.cache
def _reads_cuda_memory() -> bool:
    query = getattr(ctypes.CDLL(_world.mpi().__file__), "MPIX_Query_cuda_support", None)
    return bool(query and query())


def staged(x: Array) -> Array:
    """`x` where MPI can read it: on its own device if possible, else on the host."""
    return x if x.device.kind == "cuda" and _reads_cuda_memory() else x.to_device("cpu")


def _memory(x: Array) -> Any:
    """The bytes of a contiguous, staged array, once the work queued on it is done."""
    library = _world.mpi()
    if x.device.kind == "cpu":
        start = host.view(x).ctypes.data
    else:
        synchronize(x.device)
        start = x.__cuda_array_interface__["data"][0]
    return library.buffer.fromaddress(start, x.size * x.dtype.itemsize), library.BYTE


def _buckets(flat: Array, multiple: int) -> Iterator[Array]:
    length = max(BUCKET_BYTES // flat.dtype.itemsize // multiple, 1) * multiple
    return (flat[start : start + length] for start in range(0, flat.size, length))


def send_from(root: int, flat: Array) -> None:
    """Give `flat` the contents that it has on the rank `root`."""
    for bucket in _buckets(flat, 1):
        _world.wait(_world.mpi().COMM_WORLD.Ibcast(_memory(bucket), root))


def mix(flat: Array, shares: list[float]) -> None:
    """Replace `flat`, whose length the number of ranks divides, by its sum times `shares`.

    Each rank adds up one part of a bucket, in the order of the ranks, and hands it to the others.
    That moves as little as a ring does, and unlike MPI's Allreduce it promises the same bits on
    every rank and in every run. Halves travel as they are, and their sum is rounded once.
    """
    library, count, own = _world.mpi(), len(shares), _world.rank()
    room = None
    for bucket in _buckets(flat, count):
        room = empty(bucket.shape, dtype=flat.dtype, device=flat.device) if room is None else room
        parts = room[: bucket.size].reshape((count, -1))
        _world.wait(library.COMM_WORLD.Ialltoall(_memory(bucket), _memory(parts)))
        # A rank without a share may hold NaN, the mean of no examples.
        total, *others = terms = [widened(parts[n]) for n, share in enumerate(shares) if share]
        for term, share in zip(terms, filter(None, shares), strict=True):
            term *= share
        for term in others:
            total += term
        bucket.reshape((count, -1))[own] = total
        _world.wait(library.COMM_WORLD.Iallgather(library.IN_PLACE, _memory(bucket)))
