"""Data-parallel training over MPI. In one process, without MPI, the same script still runs."""

from xtensor.distributed._collectives import average, broadcast
from xtensor.distributed._world import device, rank, size

__all__ = ["average", "broadcast", "device", "rank", "size"]
