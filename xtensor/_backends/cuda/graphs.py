"""Replays a program on cuda as one CUDA graph, which has the addresses of its memory built in."""

from typing import TYPE_CHECKING, Any

from xtensor._backends.commands import CommandList
from xtensor._backends.kernels.target import KernelTarget
from xtensor._backends.target import Replayer

if TYPE_CHECKING:
    from xtensor._backends.cuda.runtime import CudaRuntime

_FEWEST_LAUNCHES = 4  # below this many, a graph saves nothing
_MOST_GRAPHS = 8
_LARGEST_STAGED = 16 << 20  # next to a larger array's copy, the launches cost nothing


class CudaTarget(KernelTarget):
    """Replays by graphs."""

    _runtime: "CudaRuntime"
    has_graphs = True

    def replayer(self, commands: CommandList, written: list[bool], outputs: int) -> Replayer:
        if commands.launches < _FEWEST_LAUNCHES:
            return commands.replay
        return GraphReplay(self._runtime, commands, written, outputs).run


class GraphReplay:
    """Keeps a graph for each set of addresses that comes again.

    Small inputs and outputs that keep moving, such as a batch and a loss, get a fixed place
    instead, and are copied to or from it around each replay.
    """

    def __init__(
        self, runtime: "CudaRuntime", commands: CommandList, written: list[bool], outputs: int
    ) -> None:
        buffers = commands.parameters
        self._runtime, self._buffers, self._issue = runtime, buffers, commands.replay
        self._inputs = len(written)
        movable = [not each for each in written] + [True] * outputs
        self._stageable = [
            number
            for number, can_move in enumerate(movable)
            if can_move and 0 < buffers[number].nbytes <= _LARGEST_STAGED
        ]
        self._stages: dict[int, Any] = {}
        self._graphs: dict[tuple[int, ...], Any] = {}  # None for addresses seen once
        self._previous: list[int] = []
        self._misses = 0

    def run(self, memory: list[Any], starts: list[int]) -> list[Any]:
        """Queue the program's launches on `memory`."""
        runtime = self._runtime
        addresses = [buffer.ptr + start for buffer, start in zip(memory, starts, strict=True)]
        fixed = list(addresses)
        for number, stage in self._stages.items():
            fixed[number], memory[number], starts[number] = stage.ptr, stage, 0
            if number < self._inputs:
                runtime.copy(stage.ptr, addresses[number], self._buffers[number].nbytes)
        key = tuple(fixed)
        graph = self._graphs.get(key)
        if graph is None and key in self._graphs:
            graph = self._graphs[key] = runtime.capture(lambda: self._issue(memory, starts))
        if graph is None:
            self._issue(memory, starts)
        else:
            runtime.replay(graph)
        for number, stage in self._stages.items():
            if number >= self._inputs:
                runtime.copy(addresses[number], stage.ptr, self._buffers[number].nbytes)
        if graph is None:
            self._note_miss(key)
        return memory

    def _note_miss(self, key: tuple[int, ...]) -> None:
        self._misses += 1
        self._graphs[key] = None
        if self._misses > 4:  # the pool takes a few calls to settle into a cycle
            for number in self._stageable:
                if number not in self._stages and key[number] != self._previous[number]:
                    self._stages[number] = self._runtime.allocate(self._buffers[number].nbytes)
        if len(self._graphs) > _MOST_GRAPHS:
            del self._graphs[next(iter(self._graphs))]
        self._previous = list(key)
