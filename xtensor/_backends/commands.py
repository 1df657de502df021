"""Launches that are recorded once, over arrays without memory, and replayed on any memory."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from xtensor._backends.kernels.runtime import Faults, GroupTooLargeError, Launch
from xtensor._backends.kernels.specialization import Specializer
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.dtypes import DType
from xtensor._core.layout import Shape, contiguous_strides
from xtensor._core.storage import Storage


class Buffer(Storage):
    """Launches are made once, with arrays over these, and `bind` then points them at memory."""

    def __init__(self, size: int, dtype: DType, device: Device) -> None:
        super().__init__(None, size, dtype, device)
        self.views: dict[int, Array] = {}
        self.start = 0  # the bytes that the views' offsets include at present
        self.is_adopted = False  # it takes over the result of a primitive that allocates its own
        self.address = 0  # of memory on the host
        self._unmoved: tuple[int, list[tuple[Array, int]]] | None = None  # `start` and the offsets

    @property
    def nbytes(self) -> int:
        """The size of its elements."""
        return self.size * self.dtype.itemsize

    def bind(self, buffer: Any, start: int = 0) -> None:
        """Let the elements be those from byte `start` of a back end's `buffer`."""
        self.buffer = buffer
        if isinstance(buffer, np.ndarray):
            self.address = buffer.ctypes.data
        if start != self.start:
            if self._unmoved is None:
                self._unmoved = self.start, [(view, view._offset) for view in self.views.values()]
            first, offsets = self._unmoved
            self.start = -1  # so that the next call does it all again if Ctrl-C falls in the loop
            for view, offset in offsets:
                view._offset = offset + (start - first) // view._dtype.itemsize
            self.start = start


def placeholder(shape: Shape, dtype: DType, device: Device) -> Array:
    """A contiguous array over a new Buffer."""
    return Array(Buffer(math.prod(shape), dtype, device), dtype, shape, contiguous_strides(shape))


class Unbuilt(NamedTuple):
    """A launch of generated code: `bind(build(source))` gives the function."""

    build: Callable[[str], Any]
    source: str
    bind: Callable[[Any], Launch]


class Command(NamedTuple):
    """One call of a replay: `run(*arrays)`."""

    run: Any
    arrays: tuple[Array, ...]

    @property
    def has_late_memory(self) -> bool:
        """Whether one of its arrays gets memory only during a replay."""
        return any(getattr(x._storage, "is_adopted", False) for x in self.arrays)


class Track(NamedTuple):
    """Where a parameter lies at each step of a loop, in the arrays of the whole loop."""

    even: int  # the number of its array at the first step, and at every second
    odd: int
    start: int  # in bytes
    stride: int


def is_any(x: Array) -> bool:
    """Whether a bool array over any memory is true anywhere. It waits for the device."""
    return bool(x.device._backend.download(x._view(x._shape, x._strides)).any())


class CommandList(list[Command]):
    """Add launches, `build` them, and name the `parameters`; then `replay` them at will."""

    def __init__(self, specializer: Specializer, *, tunes: bool = True) -> None:
        """If it `tunes`, the ways to compute a product are timed as it is recorded."""
        self.specializer, self.tunes = specializer, tunes
        self.faults: set[Faults] = set()  # which whoever replays has to mark as perhaps set
        self.parameters: list[Buffer] = []  # each replay brings their memory
        self.adopted: list[Buffer] = []  # these get theirs from a command
        self.builds: list[tuple[Callable[[str], Any], str]] = []  # which a loop's command will need
        self._repeated = 0

    @property
    def launches(self) -> int:
        """How many a replay makes."""
        return len(self) + self._repeated

    def add(self, run: Launch | Unbuilt, *arrays: Array, launches: int = 1) -> None:
        """Note `run(*arrays)`, which makes one launch unless it is a loop."""
        self._repeated += launches - 1
        for x in arrays:
            if isinstance(x._storage, Buffer):
                x._storage.views[id(x)] = x
        self.append(Command(run, arrays))

    def buffers(self) -> list[Buffer]:
        """Those that the commands use, in the order of their first use."""
        storages = dict.fromkeys(x._storage for _, arrays in self for x in arrays)
        return [each for each in storages if isinstance(each, Buffer)]

    def build(self, each: Callable[..., Iterable[Any]] = map) -> bool:
        """Build the generated code. `each` may be a parallel `map`.

        False if a kernel allows fewer threads than planned. Its runtime remembers that, so another
        recording plans it anew.
        """

        def attempt(job: tuple[Callable[[str], Any], str]) -> Any:
            try:
                return job[0](job[1])
            except GroupTooLargeError as error:
                return error

        own = dict.fromkeys(run[:2] for run, _ in self if isinstance(run, Unbuilt))
        jobs = sorted([*self.builds, *own], key=lambda job: -len(job[1]))  # the longest first
        built = dict(zip(jobs, each(attempt, jobs), strict=True))
        if any(isinstance(program, GroupTooLargeError) for program in built.values()):
            return False
        self[:] = [
            Command(run.bind(built[run[:2]]) if isinstance(run, Unbuilt) else run, arrays)
            for run, arrays in self
        ]
        return True

    def replay(
        self, memory: list[Any], starts: list[int], issue: Callable[[], None] | None = None
    ) -> list[Any]:
        """Make the launches, or let `issue` do so, with each parameter from `starts` of `memory`.

        An adopted parameter gets None, and has its memory in the result. One replay runs at a time.
        """
        try:
            for buffer, contents, start in zip(self.parameters, memory, starts, strict=True):
                if contents is not None:
                    buffer.bind(contents, start)
            (issue or self.issue)()
            return [buffer.buffer for buffer in self.parameters] if self.adopted else memory
        finally:
            for buffer in (*self.parameters, *self.adopted):
                buffer.buffer = None

    def repeat(
        self,
        tracks: list[Track],
        stops: bool,
        arrays: Sequence[Array],
        first: int,
        last: int,
        issue: Callable[[], None] | None = None,
    ) -> int:
        """Replay for the steps from `first` up to `last`, and give the step that comes next.

        If it `stops`, that is as soon as the first parameter is false all over.
        """
        sides = [[arrays[track[side]] for track in tracks] for side in (0, 1)]
        memory = [[x._storage.buffer for x in side] for side in sides]
        starts = [[x._offset * x._dtype.itemsize for x in side] for side in sides]
        for step in range(first, last):
            if stops and not is_any(sides[step % 2][0]):
                return step
            pairs = zip(starts[step % 2], tracks, strict=True)
            self.replay(memory[step % 2], [n + t.start + step * t.stride for n, t in pairs], issue)
        return last

    def issue(self, part: slice | None = None) -> None:
        """Make the launches, or a part of them, on the memory that is bound."""
        for run, arrays in self[part] if part else self:
            run(*arrays)
