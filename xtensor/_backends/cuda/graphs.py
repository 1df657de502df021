"""Replays launches on cuda as one CUDA graph, which has the addresses of its memory built in."""

import functools
from collections.abc import Callable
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


class Graphs:
    """Keeps a graph for each of the latest sets of addresses, if it comes again."""

    def __init__(self, runtime: "CudaRuntime", most: int) -> None:
        self._runtime, self._most = runtime, most
        self._graphs: dict[tuple[int, ...], Any] = {}  # None for addresses seen once

    def run(self, addresses: tuple[int, ...], issue: Callable[..., Any], *args: Any) -> bool:
        """Queue what `issue(*args)` would, and say whether that was as a graph."""
        graphs = self._graphs
        if (graph := graphs.get(addresses)) is None:
            if addresses not in graphs:
                issue(*args)
                graphs[addresses] = None
                if len(graphs) > self._most:
                    graphs.pop(next(iter(graphs.copy())), None)  # other threads may be here too
                return False
            graph = graphs[addresses] = self._runtime.capture(functools.partial(issue, *args))
        self._runtime.replay(graph)
        return True


class GraphReplay:
    """Replays a program.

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
        self._graphs = Graphs(runtime, _MOST_GRAPHS)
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
        was_graph = self._graphs.run(key, self._issue, memory, starts)
        for number, stage in self._stages.items():
            if number >= self._inputs:
                runtime.copy(addresses[number], stage.ptr, self._buffers[number].nbytes)
        if not was_graph:
            self._note_miss(key)
        return memory

    def _note_miss(self, key: tuple[int, ...]) -> None:
        self._misses += 1
        if self._misses > 4:  # the pool takes a few calls to settle into a cycle
            for number in self._stageable:
                if number not in self._stages and key[number] != self._previous[number]:
                    self._stages[number] = self._runtime.allocate(self._buffers[number].nbytes)
        self._previous = list(key)
