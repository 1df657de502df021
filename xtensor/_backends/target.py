"""All that the compiler knows of a device."""

import abc
from collections.abc import Callable, Collection
from typing import Any

from xtensor._backends.commands import CommandList
from xtensor._backends.kernels.ir import Kernel
from xtensor._backends.kernels.schedule import Limits
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.primitives import Primitive
from xtensor._core.storage import Storage

# `CommandList.replay`, or something that has its effect: it takes the memory and the starts.
Replayer = Callable[[list[Any], list[int]], list[Any]]


class Target(abc.ABC):
    """Records a program's launches, gives it memory, and replays it. Each back end has one."""

    vector: int  # kernels differ for arrays that don't start at a multiple of this many elements
    has_two_forms = False  # a function's vector form may round differently from its scalar form
    tuned: Collection[Primitive] = ()  # recording these first times the ways to compute them

    def __init__(self) -> None:
        self._idle: dict[str, Storage] = {}  # at most one, which threads take and return atomically

    @property
    @abc.abstractmethod
    def limits(self) -> Limits | None:
        """What fused kernels depend on; None if there can be none."""

    @abc.abstractmethod
    def record_kernels(
        self,
        commands: CommandList,
        kernels: list[Kernel],
        arrays: list[Array],
    ) -> None:
        """Add a simplified kernel, or several that share a launch. They point to `arrays`."""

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
        """The fastest way to replay commands that this target has recorded.

        Their parameters are the inputs, each `written` or not, then the outputs, then the rest.
        """
        return commands.replay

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
