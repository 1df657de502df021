"""The second half of fusion: kernels that run over the same indices become one.

That joins a row's reductions with what follows them, and several results that share their inputs.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping

from xtensor._backends.kernels import render_cpu
from xtensor._backends.kernels.ir import Access, Kernel
from xtensor._backends.kernels.schedule import Limits, is_worth_one_kernel
from xtensor._compile.boxes import common_refinement, refined
from xtensor._compile.dataflow import Value
from xtensor._compile.passes.inlining import has_two_forms
from xtensor._compile.passes.unrolling import unroll
from xtensor._compile.tasks import MAX_POINTERS, MAX_STEPS, Steps, Task
from xtensor._core.device import Device
from xtensor._core.layout import Shape

# How far back a partner is looked for, which keeps the pass linear.
_WINDOW = 48


def _axes(kernel: Kernel, access: Access) -> tuple[list[int], list[int]]:
    """The axes along which `access` moves, in memory order, and those along which it stays."""
    main = kernel.main_strides()
    axes = sorted(range(len(kernel.shape)), key=lambda a: (-abs(access.strides[a]), -abs(main[a])))
    return [a for a in axes if access.strides[a]], [a for a in axes if not access.strides[a]]


def _rearranged(kernel: Kernel, order: list[int], box: Shape, added: Shape) -> Kernel:
    """`kernel` with its axes in `order` and split into `box`, and repeated along `added` axes."""
    old = tuple(kernel.shape[axis] for axis in order)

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


def _joined(first: Kernel, second: Kernel) -> Kernel | None:
    """The steps of both, if the second reads the first's results just where they are made."""
    steps = Steps()
    made: dict[Access, int] = {}
    stores = []
    for kernel in (first, second):
        values, new = {access.pointer[0] for access in made}, list[int]()
        for step in kernel.steps:
            if step.kind == "load" and step.access and step.access.pointer[0] in values:
                if step.access not in made:
                    return None
                new.append(made[step.access])
            else:
                new.append(steps.add(step._replace(args=tuple(new[arg] for arg in step.args))))
        stores += [store._replace(step=new[store.step]) for store in kernel.stores]
        made = {store.access: store.step for store in stores}
    return first._replace(steps=tuple(steps.steps), stores=tuple(stores))


def _meeting_points(first: Task, second: Task) -> Iterator[tuple[Access, Access]]:
    """Pairs of accesses by which two kernels might be aligned, the largest first."""
    assert first.kernel and second.kernel
    shape = second.kernel.shape

    def size(access: Access) -> int:
        return math.prod(n for n, stride in zip(shape, access.strides, strict=True) if stride)

    loads = sorted(second.loads, key=size, reverse=True)
    stores = [store.access for store in first.kernel.stores]
    for own, wanted in (
        (stores, loads),
        (first.loads, [b for b in loads if size(b) == math.prod(shape)]),
    ):
        yield from [(a, b) for b in wanted for a in own if a.pointer == b.pointer][:2]


class _Merger:
    def __init__(
        self, tasks: list[Task], results: list[Value], limits: Mapping[Device, Limits]
    ) -> None:
        self._limits, self.done = limits, list[Task]()
        self._readers = Counter(value for task in tasks for value in task.reads)
        self._readers.update(results)
        self._readers.update(
            n.results[0] for task in tasks for n in task.nodes if n.primitive.raises
        )

    def add(self, task: Task) -> None:
        """Append `task`, after merging it with whichever earlier ones it can."""
        done, position = self.done, len(self.done)
        done.append(task)
        while task.kernel is not None:
            needed = set(task.reads)  # by the task, or by something between that it waits for
            blocked: set[Value] = set()  # a partner must not make these
            overwritten: set[Value] = set()  # nor read these, or their writes could not go in place
            for earlier in reversed(range(max(position - _WINDOW, 0), position)):
                other = done[earlier]
                is_free = blocked.isdisjoint(other.writes) and overwritten.isdisjoint(other.reads)
                if is_free and (merged := self._merged(other, task)):
                    position, task = self._replace(earlier, position, merged), merged
                    break
                if not other.reads.keys().isdisjoint(task.bases.values()):
                    return
                overwritten.update(other.bases.values())
                if not needed.isdisjoint(other.writes):
                    needed.update(other.reads)
                    blocked.update(other.reads)
            else:
                return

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
        for a, b in _meeting_points(first, second):
            aligned = _aligned(first.kernel, a, second.kernel, b)
            kernel = aligned and _joined(*aligned)
            if kernel is None or len(kernel.steps) > MAX_STEPS:
                continue
            unread = {v for v in first.writes if v in second.reads and self._readers[v] == 1}
            stores = tuple(s for s in kernel.stores if s.access.pointer[0] not in unread)
            kernel = kernel._replace(stores=stores).pruned()
            is_risky = kernel.reduced and any(
                has_two_forms(s.op, first.device) for s in kernel.steps
            )
            if is_risky and render_cpu.recomputes(unroll(kernel)):
                continue
            if is_worth_one_kernel(kernel, self._limits[first.device]):
                merged = Task(first.nodes + second.nodes, kernel, first.bases | second.bases)
                self._readers.subtract([*first.reads, *second.reads])
                self._readers.update(list(merged.reads))
                return merged
        return None


def merge(tasks: list[Task], results: list[Value], limits: Mapping[Device, Limits]) -> list[Task]:
    """Fewer tasks that give the same `results`."""
    merger = _Merger(tasks, results, limits)
    for task in tasks:
        merger.add(task)
    return merger.done
