"""The processes of a job: who they are, how they meet, and how one's end reaches the others."""

import atexit
import contextlib
import functools
import hashlib
import importlib
import os
import struct
import sys
import time
from collections.abc import Callable
from typing import Any

from xtensor._core.device import Device, count_devices, resolve

# What the launchers of MPICH and Intel MPI, Open MPI, MVAPICH and Slurm set.
_SIZES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
_LOCAL_RANKS = (
    "MPI_LOCALRANKID",
    "OMPI_COMM_WORLD_LOCAL_RANK",
    "MV2_COMM_WORLD_LOCAL_RANK",
    "SLURM_LOCALID",
)
_LOCAL_SIZES = ("MPI_LOCALNRANKS", "OMPI_COMM_WORLD_LOCAL_SIZE", "MV2_COMM_WORLD_LOCAL_SIZE")
_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# A rank's own subprocesses inherit the launcher's variables, but are no part of the job.
_OWNER = "XTENSOR_RANK_PID"
_HEADER = struct.Struct("16sd")  # a digest of what a rank is about to exchange, and its weight
_LEAVING = bytes(16)
_SPIN_SECONDS = 0.05


def _from_launcher(names: tuple[str, ...], default: int) -> int:
    return next((int(os.environ[name]) for name in names if name in os.environ), default)


def _is_subprocess() -> bool:
    return os.environ.get(_OWNER, str(os.getpid())) != str(os.getpid())


def mpi() -> Any:
    """The module `mpi4py.MPI` if there are other ranks, else None."""
    if _is_subprocess() or (_LAUNCHED == 1 and "mpi4py.MPI" not in sys.modules):
        return None
    return _connected()


@functools.cache
def _connected() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # RuntimeError: it finds no MPI library
        raise ImportError(
            f"this is one of {_LAUNCHED} processes from an MPI launcher, but mpi4py cannot be "
            f"loaded ({error}); install xtensor[mpi], and mpich if the system has no MPI"
        ) from error
    count = MPI.COMM_WORLD.Get_size()
    if count == 1 < _LAUNCHED:
        raise RuntimeError(
            f"the launcher started {_LAUNCHED} processes, but MPI sees only this one; use the "
            f"mpiexec of the library that mpi4py loads, which is {MPI.get_vendor()[0]}"
        )
    if count == 1:
        return None
    _watch_the_end()
    return MPI


def rank() -> int:
    """This process's number, from 0."""
    return int(library.COMM_WORLD.Get_rank()) if (library := mpi()) else 0


def size() -> int:
    """How many processes the job has."""
    return int(library.COMM_WORLD.Get_size()) if (library := mpi()) else 1


def device(kind: str | None = None) -> Device:
    """This rank's own device of `kind`, by default the default device's kind.

    The ranks of one machine take its GPUs in turn, and share them if there are too few.
    """
    if kind is None and size() == 1:
        return resolve(None)
    kind = resolve(None).kind if kind is None else kind
    if kind not in ("cpu", "cuda", "opencl"):
        raise ValueError(f"distributed.device takes 'cpu', 'cuda' or 'opencl', not {kind!r}")
    count = count_devices(kind)
    if kind == "opencl":
        import pyopencl

        from xtensor._backends.opencl.runtime import list_devices

        # GPUs are listed first. Several CPU devices are the same cores under other drivers.
        count = sum(bool(each.type & pyopencl.device_type.GPU) for each in list_devices()) or 1
    return Device(f"{kind}:{_from_launcher(_LOCAL_RANKS, rank()) % count}")


def wait(request: Any) -> None:
    """MPI's own waiting spins, which starves the other ranks wherever they share cores."""
    start = time.perf_counter()
    while not request.Test():
        if time.perf_counter() - start < _SPIN_SECONDS and hasattr(os, "sched_yield"):
            os.sched_yield()
        else:
            time.sleep(1e-4)


def _headers(digest: bytes, weight: float) -> list[tuple[bytes, float]]:
    mine, everyone = _HEADER.pack(digest, weight), bytearray(_HEADER.size * size())
    wait(mpi().COMM_WORLD.Iallgather(mine, everyone))
    return list(_HEADER.iter_unpack(everyone))


def meet(name: str, contents: dict[str, str], weight: float = 0.0) -> list[float]:
    """Every rank's weight, once all have shown that they are in the same call with like trees.

    Every exchange starts here, with a message of one size, so that no mismatch can deadlock.
    """
    digest = hashlib.blake2b(repr((name, contents)).encode(), digest_size=16).digest()
    digests, weights = zip(*_headers(digest, weight), strict=True)
    if _LEAVING in digests:
        raise RuntimeError(
            f"distributed.{name}: rank {digests.index(_LEAVING)} has already ended. Unless it "
            "reported an error, it took fewer steps; give all ranks as many batches, as "
            "nn.Batches(..., rank=, size=) does"
        )
    if len(set(digests)) == 1:
        return list(weights)
    other = next(n for n, each in enumerate(digests) if each != digests[0])
    calls = mpi().COMM_WORLD.allgather((name, contents))
    (first_name, first), (other_name, second) = calls[0], calls[other]
    if first_name != other_name:
        raise ValueError(
            f"distributed: rank 0 calls {first_name} while rank {other} calls {other_name}; "
            "all ranks must make the same calls in the same order"
        )
    differences = [
        f"{path or 'the tree'} is {first.get(path, 'absent')} on rank 0 and "
        f"{second.get(path, 'absent')} on rank {other}"
        for path in first | second
        if first.get(path) != second.get(path)
    ]
    raise ValueError(f"distributed.{name}: the ranks' trees differ: {'; '.join(differences[:5])}")


@functools.cache
def _watch_the_end() -> None:
    os.environ[_OWNER] = str(os.getpid())
    sys.excepthook = functools.partial(_abort, sys.excepthook)
    atexit.register(_leave)


def _running_library() -> Any:
    with contextlib.suppress(ImportError, RuntimeError):  # reported by any call that needs MPI
        if (library := mpi()) and not library.Is_finalized():
            return library
    return None


def _abort(report: Callable[..., Any], *error: Any) -> None:
    """Report an uncaught exception, then end every rank."""
    try:
        report(*error)
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        if library := _running_library():
            print(f"rank {rank()} failed; ending the job", file=sys.stderr, flush=True)
            time.sleep(0.2)  # the launcher drops the output that it has not yet passed on
            library.COMM_WORLD.Abort(1)


def _leave() -> None:
    """Answer the ranks that still want an exchange, until all have ended."""
    if _running_library():
        sys.stdout.flush()
        while any(digest != _LEAVING for digest, _ in _headers(_LEAVING, 0.0)):
            pass


def _share_the_cores() -> None:
    """BLAS starts a spinning thread on every core in every rank, which slows all of them down."""
    share = max((os.cpu_count() or 1) // _from_launcher(_LOCAL_SIZES, 1), 1)
    if share < len(os.sched_getaffinity(0)) and not any(map(os.environ.get, _THREAD_COUNTS)):
        os.environ["OMP_NUM_THREADS"] = str(share)  # for fused kernels, and libraries yet to load
        with contextlib.suppress(ImportError):  # the lack of the extra is reported with mpi4py's
            importlib.import_module("threadpoolctl").threadpool_limits(share)


_LAUNCHED = _from_launcher(_SIZES, 1)
if _LAUNCHED > 1 and not _is_subprocess():
    _watch_the_end()  # a rank may end before its first call, while the others wait in theirs
    _share_the_cores()
