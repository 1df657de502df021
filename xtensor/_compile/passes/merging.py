"""The second half of fusion: kernels that run over the same indices become one.

That joins a row's reductions with what follows them, and several results that share their inputs.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping

from xtensor._backends.kernels import render_cpu
from xtensor._backends.kernels.boxes import common_refinement, refined
from xtensor._backends.kernels.ir import Access, Kernel, Step, Store
from xtensor._backends.kernels.patches import is_patch
from xtensor._backends.kernels.schedule import Limits, is_worth_one_kernel
from xtensor._compile.passes.inlining import has_two_forms
from xtensor._compile.passes.tabulation import tabulate_constants
from xtensor._compile.passes.unrolling import unroll
from xtensor._compile.tasks import HEAVY, MAX_POINTERS, MAX_STEPS, Steps, Task, form
from xtensor._core.device import Device
from xtensor._core.layout import Shape
from xtensor._graph.dataflow import Value

# How far back a partner is looked for, which keeps the pass linear.
_WINDOW = 48


def _axes(kernel: Kernel, access: Access) -> tuple[list[int], list[int]]:
    """The axes along which `access` moves, in memory order, and those along which it stays."""
    main = kernel.main_strides() if len(kernel.shape) > 1 else access.strides
    axes = sorted(range(len(kernel.shape)), key=lambda a: (-abs(access.strides[a]), -abs(main[a])))
    return [a for a in axes if access.strides[a]], [a for a in axes if not access.strides[a]]


def _rearranged(kernel: Kernel, order: list[int], box: Shape, added: Shape) -> Kernel:
    """`kernel` with its axes in `order` and split into `box`, and repeated along `added` axes."""
    old = tuple(kernel.shape[axis] for axis in order)
    if box == old and not added and order == sorted(order):
        return kernel

    def moved(strides: Shape) -> Shape:
        return refined(tuple(strides[axis] for axis in order), old, box) + (0,) * len(added)

    marks = moved(tuple(int(axis in kernel.reduced) for axis in range(len(order))))
    reduced = tuple(axis for axis, mark in enumerate(marks) if mark)
    return kernel.over(box + added, reduced, [moved(a.strides) for a in kernel.accesses()])


def _aligned(first: Kernel, a: Access, second: Kernel, b: Access) -> tuple[Kernel, Kernel] | None:
    """Both kernels over one box, such that the accesses `a` and `b` go together."""
    pairs = [(first, *_axes(first, a)), (second, *_axes(second, b))]
    moving, still = (
        [tuple(kernel.shape[axis] for axis in parts[n]) for kernel, *parts in pairs] for n in (0, 1)
    )
    outer = common_refinement(*moving)
    inner = common_refinement(*still) if all(still) else still[0] or still[1]
    if outer is None or inner is None:
        return None
    first, second = (
        _rearranged(kernel, along + across, outer + inner, ())
        if across
        else _rearranged(kernel, along, outer, inner)
        for kernel, along, across in pairs
    )
    reduced = first.reduced or second.reduced
    if second.reduced not in ((), reduced):
        return None
    if inner and not all(still):
        # The smaller kernel must be one value to a row, or it would be repeated.
        smaller = second if still[0] else first
        if smaller.reduced or reduced != tuple(range(len(outer), len(outer + inner))):
            return None
    return first._replace(reduced=reduced), second._replace(reduced=reduced)


def _at_row_start(access: Access, reduced: Shape) -> Access:
    strides = tuple(0 if axis in reduced else step for axis, step in enumerate(access.strides))
    return access._replace(strides=strides)


def _for_row_start(steps: Steps, number: int, reduced: Shape, device: Device) -> int | None:
    """A step that computes what step `number` does for the first element of each row."""
    wanted, new = {number}, dict[int, int]()
    for each in reversed(range(number + 1)):
        if each in wanted and steps.steps[each].kind in ("compute", "load"):
            wanted.update(steps.steps[each].args)
    for each in sorted(wanted):
        step = steps.steps[each]
        if step.kind in ("compute", "load"):
            step = step._replace(args=tuple(new[arg] for arg in step.args))
        new[each] = steps.add(
            step._replace(access=step.access and _at_row_start(step.access, reduced))
        )
        if new[each] != each and has_two_forms(step.op, device):
            return None
    return new[number]


def _joined(first: Kernel, second: Kernel, device: Device) -> Kernel | None:
    """The steps of both, if the second reads the first's results just where they are made.

    It may also read the start of their row, as a variance does: that one element is made again.
    """
    steps, new = Steps(first.steps), list[int]()
    made = {store.access: store.step for store in first.stores}
    starts = (
        {_at_row_start(access, first.reduced): n for access, n in made.items()}
        if first.reduced
        else {}
    )
    values = {access.pointer[0] for access in made}
    for step in second.steps:
        kind, dtype, op, args, access, _ = step
        number: int | None
        if not (kind == "load" and access and access.pointer[0] in values):
            renamed = tuple([new[arg] for arg in args])
            number = steps.add(Step(kind, dtype, op, renamed, access) if args else step)
        elif args:
            return None
        elif access in made:
            number = made[access]
        elif access in starts:
            number = _for_row_start(steps, starts[access], first.reduced, device)
        else:
            return None
        if number is None or len(steps.steps) > MAX_STEPS:
            return None
        new.append(number)
    stores = [Store(new[number], access) for number, access in second.stores]
    return first._replace(steps=tuple(steps.steps), stores=(*first.stores, *stores))


def _without_stores(kernel: Kernel, unread: set[Value]) -> Kernel:
    stores = tuple(store for store in kernel.stores if store.access.pointer[0] not in unread)
    used = {store.step for store in stores}.union(*[step.args for step in kernel.steps])
    kernel = kernel._replace(stores=stores)
    return kernel if len(used) == len(kernel.steps) else kernel.pruned()


def _meeting_points(first: Task, second: Task) -> Iterator[tuple[Access, Access]]:
    """Pairs of accesses by which two kernels might be aligned, the largest first."""
    assert first.kernel and second.kernel
    shape = second.kernel.shape

    def size(access: Access) -> int:
        return math.prod(n for n, stride in zip(shape, access.strides, strict=True) if stride)

    loads = sorted(second.loads, key=size, reverse=True)
    stores = [store.access for store in first.kernel.stores]
    # Sums of one shape, such as one row times several matrices, save two launches.
    are_alike = (first.kernel.rows, first.kernel.columns) == (
        second.kernel.rows,
        second.kernel.columns,
    )
    least = second.kernel.columns if are_alike and second.kernel.reduced else math.prod(shape)
    for own, wanted in (
        (stores, loads),
        (first.loads, [b for b in loads if size(b) >= least]),
    ):
        yield from [(a, b) for b in wanted for a in own if a.pointer == b.pointer][:2]


class _Merger:
    def __init__(
        self, tasks: list[Task], results: list[Value], limits: Mapping[Device, Limits]
    ) -> None:
        self._limits, self.done = limits, list[Task]()
        self._verdicts: dict[Hashable, bool] = {}  # a loop asks about the same kernels again
        self._readers = Counter(value for task in tasks for value in task.reads)
        self._readers.update(results)
        self._readers.update(
            n.results[0] for task in tasks for n in task.nodes if n.primitive.raises
        )

    def add(self, task: Task) -> None:
        """Append `task`, after merging it with whichever earlier ones it can."""
        position: int | None = len(self.done)
        self.done.append(task)
        while position is not None and (kernel := self.done[position].kernel) is not None:
            # What follows from a row's totals goes with them, rather than with their other
            # readers: only then can the rest of the row follow too.
            moved = None if kernel.reduced else self._merge_back(position, only_totals=True)
            position = self._merge_back(position, only_totals=False) if moved is None else moved

    def _merge_back(self, position: int, *, only_totals: bool) -> int | None:
        """Merge a task with the nearest earlier one that will do, and give their place."""
        task = self.done[position]
        needed = set(task.reads)  # by the task, or by something between that it waits for
        blocked: set[Value] = set()  # a partner must not make these
        overwritten: set[Value] = set()  # nor read these, or their writes could not go in place
        heavy = {value for value in task.reads if value.nbytes >= HEAVY}
        is_fed = False  # by one of those, which is made on the way
        window = range(max(position - _WINDOW, 0), position)
        partners = [at for at in window if self._feeds(at, task)] if only_totals else window
        for earlier in reversed(range(partners[0] if partners else position, position)):
            other = self.done[earlier]
            is_free = blocked.isdisjoint(other.writes) and overwritten.isdisjoint(other.reads)
            if is_fed:  # just to share a read, the large inputs of both would be alive at once
                is_free &= not task.reads.keys().isdisjoint(other.writes)
            if is_free and earlier in partners and (merged := self._merged(other, task)):
                return self._replace(earlier, position, merged)
            if not other.reads.keys().isdisjoint(task.bases.values()):
                return None
            overwritten.update(other.bases.values())
            if not needed.isdisjoint(other.writes):
                is_fed |= not heavy.isdisjoint(other.writes)
                needed.update(other.reads)
                blocked.update(other.reads)
        return None

    def _feeds(self, position: int, task: Task) -> bool:
        """Whether the task at `position` makes totals, and `task` reads from it."""
        other = self.done[position]
        has_totals = other.kernel is not None and bool(other.kernel.reduced)
        return has_totals and not task.reads.keys().isdisjoint(other.writes)

    def _replace(self, first: int, second: int, merged: Task) -> int:
        """Replace two tasks by `merged`, ahead of those between that need it; give its place."""
        before, after, tainted = [], [], set(self.done[first].writes)
        for task in self.done[first + 1 : second]:
            if tainted.isdisjoint(task.reads):
                before.append(task)
            else:
                after.append(task)
                tainted.update(task.writes)
        self.done[first : second + 1] = [*before, merged, *after]
        return first + len(before)

    def _merged(self, first: Task, second: Task) -> Task | None:
        if first.kernel is None or second.kernel is None or first.device is not second.device:
            return None
        if second.reads.keys().isdisjoint([*first.reads, *first.writes]):
            return None
        # Partial writes go in place, so nothing else in their kernel may use that memory.
        for one, other in ((first, second), (second, first)):
            if not {*one.bases, *one.bases.values()}.isdisjoint([*other.reads, *other.writes]):
                return None
        if len({*first.reads, *first.writes, *second.reads, *second.writes}) > MAX_POINTERS:
            return None
        if len(first.kernel.steps) + len(second.computed - first.computed) > MAX_STEPS:
            return None
        for a, b in _meeting_points(first, second):
            aligned = _aligned(first.kernel, a, second.kernel, b)
            kernel = aligned and _joined(*aligned, first.device)
            if kernel is None:
                continue
            unread = {v for v in first.writes if v in second.reads and self._readers[v] == 1}
            kernel = _without_stores(kernel, unread)
            if self._is_sound(kernel, first.device):
                merged = Task(first.nodes + second.nodes, kernel, first.bases | second.bases)
                self._readers.subtract([*first.reads, *second.reads])
                self._readers.update(list(merged.reads))
                return merged
        return None

    def _is_sound(self, kernel: Kernel, device: Device) -> bool:
        """Whether a joined kernel is fast, and computes once what has two forms or is gathered."""
        if not any(step.kind == "reduce" for step in kernel.steps) and not kernel.reduced:
            return True
        if (key := (device, form(kernel))) not in self._verdicts:
            is_host = self._limits[device].dialect == "c"
            is_risky = kernel.reduced and any(
                has_two_forms(step.op, device) or (is_host and is_patch(step))
                for step in kernel.steps
            )
            self._verdicts[key] = is_worth_one_kernel(kernel, self._limits[device]) and not (
                is_risky and render_cpu.recomputes(unroll(kernel))
            )
        return self._verdicts[key]


def merge(tasks: list[Task], results: list[Value], limits: Mapping[Device, Limits]) -> list[Task]:
    """Fewer tasks, of fewer kinds, that give the same `results`."""
    merger = _Merger(tasks, results, limits)
    for task in tasks:
        merger.add(task)
    return tabulate_constants(merger.done)
