"""All that the compiler knows of a device."""

import abc
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from xtensor._backends.commands import CommandList, Track
from xtensor._backends.kernels.ir import Kernel
from xtensor._backends.kernels.loops import LoopKernel
from xtensor._backends.kernels.runtime import Launch
from xtensor._backends.kernels.schedule import Limits
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.dtypes import DType
from xtensor._core.primitives import Primitive
from xtensor._core.storage import Storage

# `CommandList.replay`, or something that has its effect: it takes the memory and the starts.
Replayer = Callable[[list[Any], list[int]], list[Any]]
# `CommandList.repeat`, or the like: it takes the arrays, the first step and the one after the last.
Repeater = Callable[[Sequence[Array], int, int], int]


class Target(abc.ABC):
    """Records a program's launches, gives it memory, and replays it. Each back end has one."""

    has_two_forms = False  # a function's vector form may round differently from its scalar form
    tuned: Collection[Primitive] = ()  # recording these first times the ways to compute them
    is_queued = False  # a launch returns before it has run, so a look at a result means a wait
    has_graphs = False  # its replayer keeps something for each launch, also within a loop
    idle_work: int  # so many operations on numbers cost less than a branch that leaves them out
    eager_ops = 0  # a loop of so many ops in all is quicker than the building of its kernels

    def __init__(self) -> None:
        self._idle: dict[str, Storage] = {}  # at most one, which threads take and return atomically

    @property
    @abc.abstractmethod
    def limits(self) -> Limits | None:
        """What fused kernels depend on; None if there can be none."""

    def vector(self, dtype: DType) -> int:
        """Kernels differ for arrays that don't start at a multiple of this many elements."""
        return 1

    @abc.abstractmethod
    def record_kernels(
        self,
        commands: CommandList,
        kernels: list[Kernel],
        arrays: list[Array],
        *,
        in_turn: bool,
    ) -> None:
        """Add a simplified kernel, or several that share a launch. They point to `arrays`.

        Only a GPU gets kernels that have to run `in_turn`.
        """

    @abc.abstractmethod
    def record(
        self,
        commands: CommandList,
        op: Primitive,
        operands: tuple[Any, ...],
        params: dict[str, Any],
    ) -> list[Array] | None:
        """Add a primitive, and give its results over new Buffers. None if each replay has to call
        the back end for it."""

    def replayer(self, commands: CommandList, written: list[bool], outputs: int) -> Replayer:
        """The fastest way to replay commands. If it `has_graphs`, it has recorded them all.

        Their parameters are the inputs, each `written` or not, then the outputs, then the rest.
        """
        return commands.replay

    def repeater(self, commands: CommandList, tracks: list[Track], *, stops: bool) -> Repeater:
        """The fastest way to replay commands as the steps of a loop."""
        return functools.partial(commands.repeat, tracks, stops)

    @abc.abstractmethod
    def loop_launch(self, commands: CommandList, kernel: LoopKernel) -> Launch:
        """A function for one of `commands` to call, with the first trip, their count, 1 or -1, and
        the kernel's arrays."""

    @abc.abstractmethod
    def time(self, work: Callable[[], Any]) -> float:
        """The seconds that the device spends on `work`."""

    @abc.abstractmethod
    def overlap(self, a: Storage, b: Storage) -> bool:
        """Whether two imports from other libraries may have memory in common."""

    @abc.abstractmethod
    def allocate(self, like: Storage) -> Storage:
        """New memory of the same size and dtype."""

    def borrow_workspace(self, like: Storage) -> Storage:
        """Memory for a call's temporaries. All programs share it, so its address seldom changes."""
        idle = self._idle.pop("workspace", None)
        if idle is not None and idle.size >= like.size:
            return idle
        del idle
        return self.allocate(like)

    def return_workspace(self, workspace: Storage) -> None:
        """Offer it to the next call, whose launches will queue behind this one's."""
        if self._idle.setdefault("workspace", workspace).size < workspace.size:
            self._idle["workspace"] = workspace

    def pool_bytes(self) -> tuple[int, int]:
        """The bytes that the device's pool has handed out, and those that it holds in all."""
        return 0, 0

    def release_memory(self) -> None:
        """Give back the memory that is kept only to save time."""
        self._idle.clear()


def target_of(device: Device) -> Target:
    """The target of the device's back end."""
    target: Target = device._backend.target
    return target
