"""Replays launches on kernel objects of their own, which keep their arguments.

OpenCL has no graphs, so the host's time for each launch sets the pace of small kernels.
"""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

from xtensor._backends.commands import Command, CommandList, Track
from xtensor._backends.kernels.target import KernelTarget
from xtensor._backends.opencl.runtime import OpenCLRuntime
from xtensor._backends.target import Repeater, Replayer
from xtensor._core.array import Array

_FEWEST_LAUNCHES = 4
_FEWEST_STEPS = 8  # below this many, setting the arguments up front saves nothing
_STRETCH = 256  # launches, for which other threads have to wait


class OpenCLTarget(KernelTarget):
    """Replays programs and loops with few calls of the driver."""

    _runtime: OpenCLRuntime

    def replayer(self, commands: CommandList, written: list[bool], outputs: int) -> Replayer:
        if len(commands) < _FEWEST_LAUNCHES:
            return commands.replay
        return _Program(self._runtime, commands).run

    def repeater(self, commands: CommandList, tracks: list[Track], *, stops: bool) -> Repeater:
        if stops or not all(_is_plain(self._runtime, each) for each in commands):
            return super().repeater(commands, tracks, stops=stops)
        return _Steps(self._runtime, commands, tracks).run


def _is_plain(runtime: OpenCLRuntime, command: Command) -> bool:
    """Whether it is one kernel, whose memory is all known when a replay begins."""
    return getattr(command.run, "func", None) == runtime.launch and not command.has_late_memory


class _Kernels:
    """An object for each plain command. None of them keeps any memory alive."""

    def __init__(self, runtime: OpenCLRuntime, commands: CommandList) -> None:
        self._runtime, self._parameters = runtime, commands.parameters
        self._commands = [each for each in commands if _is_plain(runtime, each)]
        self.launches = [runtime.prepare(*run.args) for run, _ in self._commands]
        users: dict[Any, set[int]] = {each: set() for each in self._parameters}
        for number, (_, arrays) in enumerate(self._commands):
            for x in arrays:
                users.get(x._storage, set()).add(number)
        self._users = [users[each] for each in self._parameters]
        self._places: list[Any] = []

    def update(self) -> None:
        """Set the arguments of those whose parameters are bound to other memory than last time."""
        # Another library's buffer has no serial number, and always counts as new.
        places = [
            (getattr(p.buffer, "serial", None) or object(), p.start) for p in self._parameters
        ]
        old, self._places = self._places, []
        moved = itertools.compress(self._users, map(operator.ne, places, old))
        for number in set[int]().union(*moved) if old else range(len(self.launches)):
            run, arrays = self._commands[number]
            self._runtime.set_arguments(self.launches[number].kernel, run.args[3], arrays)
        self._places = places


class _Program:
    """From its second replay on."""

    def __init__(self, runtime: OpenCLRuntime, commands: CommandList) -> None:
        self._runtime, self._commands, self._has_run = runtime, commands, False

    @functools.cached_property
    def _prepared(self) -> tuple[_Kernels, list[Command]]:
        kernels = _Kernels(self._runtime, self._commands)
        return kernels, list(self._joined(iter(kernels.launches)))

    def _joined(self, launches: Iterator[Any]) -> Iterator[Command]:
        """The commands, with one for each stretch of kernels."""
        runtime = self._runtime
        for are_plain, group in itertools.groupby(self._commands, lambda c: _is_plain(runtime, c)):
            if not are_plain:
                yield from group
            while stretch := [next(launches) for _ in itertools.islice(group, _STRETCH)]:
                yield Command(functools.partial(runtime.launch_prepared, stretch), ())

    def run(self, memory: list[Any], starts: list[int]) -> list[Any]:
        """As `CommandList.replay`."""
        is_worthwhile, self._has_run = self._has_run and self._runtime.can_prepare, True
        return self._commands.replay(memory, starts, self._issue if is_worthwhile else None)

    def _issue(self) -> None:
        kernels, commands = self._prepared
        kernels.update()
        for run, arrays in commands:
            run(*arrays)


class _Steps:
    """Even and odd steps have their state in other arrays, so each has a set of kernels."""

    def __init__(self, runtime: OpenCLRuntime, commands: CommandList, tracks: list[Track]) -> None:
        self._runtime, self._commands, self._tracks = runtime, commands, tracks
        strides: dict[Any, int] = dict(
            zip(commands.parameters, (2 * track.stride for track in tracks), strict=True)
        )
        self._strides = [
            [strides.get(x._storage, 0) // x._dtype.itemsize for x in arrays]
            for _, arrays in commands
        ]

    @functools.cached_property
    def _kernels(self) -> list[_Kernels]:
        return [_Kernels(self._runtime, self._commands) for _ in range(2)]

    def run(self, arrays: Sequence[Array], first: int, last: int) -> int:
        """As `CommandList.repeat`."""
        runtime, commands = self._runtime, self._commands
        if last - first < _FEWEST_STEPS or not runtime.can_prepare:
            return commands.repeat(self._tracks, False, arrays, first, last)
        sides: list[Any] = []

        def prepare() -> None:
            kernels = self._kernels[len(sides)]
            kernels.update()
            triples = zip(kernels.launches, commands, self._strides, strict=True)
            sides.append(
                [
                    runtime.moving(launch, run.args[3], used, strides) if any(strides) else launch
                    for launch, (run, used), strides in triples
                ]
            )

        commands.repeat(self._tracks, False, arrays, first, first + 2, prepare)
        for step in range(last - first):
            runtime.launch_prepared(sides[step % 2], step // 2)
        return last
