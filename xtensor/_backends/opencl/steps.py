"""Runs the steps of a loop on kernel objects of their own, which keep their arguments."""

import functools
from collections.abc import Sequence
from typing import Any

from xtensor._backends.commands import CommandList, Track
from xtensor._backends.kernels.target import KernelTarget
from xtensor._backends.opencl.runtime import OpenCLRuntime, Prepared
from xtensor._backends.target import Repeater
from xtensor._core.array import Array

_FEWEST_STEPS = 8  # below this many, setting the arguments up front saves nothing


class OpenCLTarget(KernelTarget):
    """OpenCL has no graphs, so the host's time for each launch sets the pace of a loop."""

    _runtime: OpenCLRuntime

    def repeater(self, commands: CommandList, tracks: list[Track], *, stops: bool) -> Repeater:
        launch = self._runtime.launch
        if stops or any(getattr(run, "func", None) != launch for run, _ in commands):
            return super().repeater(commands, tracks, stops=stops)
        return _Steps(self._runtime, commands, tracks).run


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
    def _kernels(self) -> list[list[Any]]:
        return [[self._runtime.twin(run.args[0]) for run, _ in self._commands] for _ in range(2)]

    def run(self, arrays: Sequence[Array], first: int, last: int) -> int:
        """As `CommandList.repeat`."""
        runtime, commands = self._runtime, self._commands
        if last - first < _FEWEST_STEPS or not runtime.can_prepare:
            return commands.repeat(self._tracks, False, arrays, first, last)
        sides: list[list[Prepared]] = []

        def prepare() -> None:
            triples = zip(self._kernels[len(sides)], commands, self._strides, strict=True)
            sides.append(
                [
                    runtime.prepare(kernel, used, strides, *run.args[1:])
                    for kernel, (run, used), strides in triples
                ]
            )

        commands.repeat(self._tracks, False, arrays, first, first + 2, prepare)
        for step in range(last - first):
            runtime.launch_prepared(sides[step % 2], step // 2)
        return last
