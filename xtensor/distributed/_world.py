"""The processes of a job: who they are, how they meet, and how one's end reaches the others."""

import atexit
import contextlib
import functools
import hashlib
import importlib
import os
import re
import struct
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from xtensor._core.device import Device, count_devices, resolve

_THREAD_COUNTS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
# A rank's own subprocesses inherit the launcher's variables, but are no part of the job.
_OWNER = "XTENSOR_RANK_PID"
_HEADER = struct.Struct("16sd")  # a digest of what a rank is about to exchange, and its weight
_LEAVING = bytes(16)
_SPIN_SECONDS = 0.05


class _Launch(NamedTuple):
    """What a launcher has told this process."""

    size: int | None  # None if only MPI can tell
    rank: int
    local_rank: int | None
    local_size: int

    @property
    def least_size(self) -> int:
        return self.size or max(self.rank + 1, self.local_size)


def _launch() -> _Launch:
    """The innermost launcher's word. An mpiexec may run in a Slurm step, and inherit its names."""
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        names = [f"OMPI_COMM_WORLD_{name}" for name in ("SIZE", "RANK", "LOCAL_RANK", "LOCAL_SIZE")]
    elif "MV2_COMM_WORLD_SIZE" in os.environ:
        names = [f"MV2_COMM_WORLD_{name}" for name in ("SIZE", "RANK", "LOCAL_RANK", "LOCAL_SIZE")]
    elif "PMI_PORT" in os.environ:  # MPICH's -pmi-port, which gives the size only over that port
        names = ["", "PMI_ID", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"]
    elif "MPI_LOCALRANKID" in os.environ:  # MPICH and Intel MPI
        names = ["PMI_SIZE", "PMI_RANK", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"]
    elif not os.environ.get("PMIX_NAMESPACE", "slurm").startswith("slurm"):  # as from prterun
        names = ["", "PMIX_RANK", "", ""]
    elif "SLURM_STEP_NUM_TASKS" in os.environ:  # from srun; a batch script itself is no step
        size = _number("PMI_SIZE") or _number("SLURM_STEP_NUM_TASKS")
        return _Launch(size, _number("SLURM_PROCID") or 0, _number("SLURM_LOCALID"), _slurm_tasks())
    elif "PMI_SIZE" in os.environ or "PMI_RANK" in os.environ:
        names = ["PMI_SIZE", "PMI_RANK", "PMI_LOCAL_RANK", "PMI_LOCAL_SIZE"]
    elif "PMIX_RANK" in os.environ:
        names = ["", "PMIX_RANK", "", ""]
    else:
        return _Launch(1, 0, None, 1)
    size, rank, local_rank, local_size = map(_number, names)
    return _Launch(size, rank or 0, local_rank, local_size or 1)


def _number(name: str) -> int | None:
    return int(os.environ[name]) if os.environ.get(name) else None


def _slurm_tasks() -> int:
    """The step's tasks on this node, from a list for all nodes such as "2(x3),1"."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    return dict(enumerate(counts)).get(_number("SLURM_NODEID") or 0, 1)


def _is_subprocess() -> bool:
    return os.environ.get(_OWNER, str(os.getpid())) != str(os.getpid())


def mpi() -> Any:
    """The module `mpi4py.MPI` if there are other ranks, else None."""
    if _is_subprocess() or (_LAUNCH.size == 1 and "mpi4py.MPI" not in sys.modules):
        return None
    return _connected()


@functools.cache
def _connected() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:  # RuntimeError: it finds no MPI library
        raise ImportError(
            "this process is a rank of a job from an MPI launcher, but mpi4py cannot be "
            f"loaded ({error}); install xtensor[mpi], and mpich if the system has no MPI"
        ) from error
    count = MPI.COMM_WORLD.Get_size()
    if count == 1 < _LAUNCH.least_size:
        raise RuntimeError(
            f"the launcher started {_LAUNCH.size or 'several'} processes, but MPI sees only this "
            f"one; use the mpiexec of the library that mpi4py loads, which is "
            f"{MPI.get_vendor()[0]}, or give srun the --mpi option that it needs"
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
    local_rank = _launch().local_rank
    return Device(f"{kind}:{(rank() if local_rank is None else local_rank) % count}")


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
    share = max((os.cpu_count() or 1) // _LAUNCH.local_size, 1)
    if share < len(os.sched_getaffinity(0)) and not any(map(os.environ.get, _THREAD_COUNTS)):
        os.environ["OMP_NUM_THREADS"] = str(share)  # for fused kernels, and libraries yet to load
        with contextlib.suppress(ImportError):  # the lack of the extra is reported with mpi4py's
            importlib.import_module("threadpoolctl").threadpool_limits(share)


_LAUNCH = _launch()
if _LAUNCH.size != 1 and not _is_subprocess():
    _watch_the_end()  # a rank may end before its first call, while the others wait in theirs
    _share_the_cores()
