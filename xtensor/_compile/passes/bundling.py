"""Puts neighbouring kernels that do not depend on each other into one launch.

An optimizer's update of many small arrays is the usual case.
"""

from collections.abc import Mapping

from xtensor._backends.kernels.boxes import Walk, are_disjoint
from xtensor._backends.kernels.ir import Access
from xtensor._backends.kernels.schedule import Limits
from xtensor._compile.tasks import MAX_STEPS, Task
from xtensor._core.device import Device
from xtensor._core.primitives import EMPTY, UPLOAD
from xtensor._graph.dataflow import Value


def bundle(
    tasks: list[Task], owners: Mapping[Value, Value], limits: Mapping[Device, Limits]
) -> list[list[Task]]:
    """Consecutive runs of `tasks`, each of which is one launch."""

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
        pointers = {owners[value] for each in (*run, task) for value in (*each.reads, *each.writes)}
        return (
            len(pointers) < limits[task.device].pointers
            and len(run) < 64
            and sum(len(kernel.steps) for kernel in kernels if kernel) <= 4 * MAX_STEPS
            and not any(clashes(each, task) or clashes(task, each) for each in run)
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
    return constants + runs
