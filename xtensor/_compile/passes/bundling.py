"""Puts neighbouring kernels that do not depend on each other into one launch.

An optimizer's update of many small arrays is the usual case. On a GPU, a kernel that ends in a
few totals also goes with the next, whose launch can finish them.
"""

from collections.abc import Mapping
from typing import NamedTuple

from xtensor._backends.kernels.boxes import Walk, are_disjoint
from xtensor._backends.kernels.ir import Access
from xtensor._backends.kernels.schedule import Limits
from xtensor._compile.tasks import MAX_STEPS, Task
from xtensor._core.device import Device
from xtensor._core.primitives import EMPTY, UPLOAD
from xtensor._graph.dataflow import Value

_FEW_TOTALS = 4
_SMALL = 1 << 20  # elements, beside whose work a launch counts


class Bundle(NamedTuple):
    """Tasks that run `in_turn`, or else side by side."""

    tasks: list[Task]
    in_turn: bool


def bundle(
    tasks: list[Task], owners: Mapping[Value, Value], limits: Mapping[Device, Limits]
) -> list[Bundle]:
    """Consecutive runs of `tasks`, each of which is planned as a whole."""

    def clashes(writer: Task, other: Task) -> bool:
        assert writer.kernel and other.kernel
        boxes = writer.kernel.shape, other.kernel.shape

        def meet(a: Access, b: Access) -> bool:
            return owners[a.pointer[0]] is owners[b.pointer[0]] and not (
                a.pointer[1] is b.pointer[1]
                and are_disjoint(boxes[0], Walk(*a[1:]), boxes[1], Walk(*b[1:]))
            )

        touched = [*other.loads, *(store.access for store in other.kernel.stores)]
        return any(
            meet(store.access, access) for store in writer.kernel.stores for access in touched
        )

    def fits(run: list[Task], task: Task) -> bool:
        kernels = [each.kernel for each in (*run, task)]
        if (
            not all(kernel and not kernel.reduced for kernel in kernels)
            or task.device is not run[0].device
        ):
            return False
        return has_room([*run, task]) and not any(
            clashes(each, task) or clashes(task, each) for each in run
        )

    def has_room(run: list[Task], spare: int = 0) -> bool:
        pointers = {owners[value] for each in run for value in (*each.reads, *each.writes)}
        return (
            len(pointers) + spare < limits[run[0].device].pointers
            and len(run) <= 64
            and sum(len(each.kernel.steps) for each in run if each.kernel) <= 4 * MAX_STEPS
        )

    runs: list[list[Task]] = []
    constants: list[list[Task]] = []
    for task in tasks:
        if task.kernel is None and task.nodes[0].primitive is EMPTY:
            continue  # it needs no launch
        if task.kernel is None and task.nodes[0].primitive is UPLOAD:
            constants.append([task])  # these need none either, and must not part a run
        elif runs and fits(runs[-1], task):
            runs[-1].append(task)
        else:
            runs.append([task])

    def follows(earlier: list[Task], task: Task) -> bool:
        totals, kernel = earlier[-1].kernel, task.kernel
        if not (totals and kernel and totals.reduced) or task.device is not earlier[-1].device:
            return False
        is_small = totals.rows <= _FEW_TOTALS and kernel.rows * kernel.columns <= _SMALL
        pointers = [a.pointer for each in (totals, kernel) for a in each.accesses() if a.pointer]
        if any(value.dtype is not dtype for value, dtype in pointers):
            return False  # two pointers could be to one memory
        return is_small and limits[task.device].is_gpu and has_room([*earlier, task], spare=16)

    bundles: list[Bundle] = []
    for run in constants + runs:
        if bundles and len(run) == 1 and follows(bundles[-1].tasks, *run):
            bundles[-1] = Bundle(bundles[-1].tasks + run, in_turn=True)
        else:
            bundles.append(Bundle(run, in_turn=False))
    return bundles
