"""The units that a fused graph is made of: generated kernels, and calls of single primitives."""

import dataclasses
import functools
from collections.abc import Hashable, Iterable

from xtensor._backends.kernels.ir import Access, Kernel, Step
from xtensor._core.device import Device
from xtensor._core.elementwise_ops import CAST
from xtensor._core.primitives import WRITE
from xtensor._graph.dataflow import Node, Value

# No kernel grows past these: drivers limit parameters, and build time grows faster than size.
MAX_STEPS = 384
MAX_POINTERS = 32
# Work is not put off if that keeps this many more bytes alive.
HEAVY = 1 << 20
_COPIES = CAST, WRITE


@dataclasses.dataclass(eq=False)
class Task:
    """A kernel, whose pointers are (value, dtype) pairs for now; without one, its only node."""

    nodes: list[Node]
    kernel: Kernel | None = None
    bases: dict[Value, Value] = dataclasses.field(default_factory=dict)  # of what it partly writes

    @property
    def device(self) -> Device:
        """Where it runs."""
        return self.nodes[0].results[0].device

    @functools.cached_property
    def loads(self) -> list[Access]:
        """The kernel's reads of memory."""
        steps = self.kernel.steps if self.kernel else ()
        return [step.access for step in steps if step.kind == "load" and step.access]

    @functools.cached_property
    def computed(self) -> frozenset[Value]:
        """The results of its nodes that are steps of its kernel, as a copy is not."""
        return frozenset(node.results[0] for node in self.nodes if node.primitive not in _COPIES)

    @functools.cached_property
    def reads(self) -> dict[Value, None]:
        """The values that it needs, as an ordered set."""
        if self.kernel is None:
            return dict.fromkeys(view.value for view in self.nodes[0].views)
        return dict.fromkeys([*(access.pointer[0] for access in self.loads), *self.bases.values()])

    @functools.cached_property
    def writes(self) -> dict[Value, None]:
        """The values that it makes, as an ordered set."""
        if self.kernel is None:
            return dict.fromkeys(self.nodes[0].results)
        return dict.fromkeys(store.access.pointer[0] for store in self.kernel.stores)


def describe(nodes: Iterable[Node]) -> str:
    """A name for some nodes that run as one."""
    names = list(dict.fromkeys(node.primitive.name for node in nodes))
    return "+".join(names[:6]) + ("+..." if len(names) > 6 else "")


def form(kernel: Kernel) -> Hashable:
    """What the kernels of a loop's steps have in common: all but their memory and constants."""
    pointers: dict[Hashable, tuple[int, int]] = {}

    def relative(access: Access) -> Hashable:
        number, start = pointers.setdefault(access.pointer, (len(pointers), access.offset))
        return number, access.strides, access.offset - start

    steps = [(*step[:4], step.access and relative(step.access)) for step in kernel.steps]
    stores = [(number, relative(access)) for number, access in kernel.stores]
    return kernel.shape, kernel.reduced, tuple(steps), tuple(stores)


def _key(step: Step) -> Hashable:
    return step if step.value is None else (*step[:-1], repr(step.value))  # -0 is not 0


class Steps:
    """The steps of a kernel, in which an equal step is never added twice."""

    def __init__(self, distinct: Iterable[Step] = ()) -> None:
        self.steps = list(distinct)
        self._numbers = {_key(step): number for number, step in enumerate(self.steps)}

    def add(self, step: Step) -> int:
        """The number of `step`."""
        number = self._numbers.setdefault(_key(step), len(self.steps))
        if number == len(self.steps):
            self.steps.append(step)
        return number

    def append(self, step: Step) -> int:
        """The number of a step that has an effect, and so is never taken for another."""
        self.steps.append(step)
        return len(self.steps) - 1

    def forget(self, first: int) -> None:
        """Let no later step be one of those from `first` on, whose scope has ended."""
        self._numbers = {key: number for key, number in self._numbers.items() if number < first}
