"""Lets kernels that differ only in their constants share one build, by reading those from a table.

A loop whose steps use the time, or their number, is the usual case.
"""

from collections import defaultdict
from collections.abc import Hashable

import numpy as np

from xtensor._backends.kernels.ir import Access, Kernel, Step
from xtensor._backends.kernels.schedule import vector_of
from xtensor._compile.tasks import Task, form
from xtensor._core import host
from xtensor._core.dtypes import DType
from xtensor._core.primitives import UPLOAD
from xtensor._graph.dataflow import Node, Value

# Up to this many variants of a kernel keep their constants, which a compiler can make use of.
_MOST_VARIANTS = 8


def _tabulated(group: dict[Task, Kernel]) -> tuple[list[Task], dict[Task, Task]]:
    """The uploads of tables for some alike kernels, and for each task one that reads them."""
    tasks, kernels = list(group), list(group.values())
    columns = {
        number: tuple(repr(kernel.steps[number].value) for kernel in kernels)
        for number, step in enumerate(kernels[0].steps)
        if step.kind == "constant"
    }
    if len(set(zip(*columns.values(), strict=True))) <= _MOST_VARIANTS:
        return [], {}
    varying: dict[DType, list[int]] = defaultdict(list)
    for number, column in columns.items():
        if len(set(column)) > 1:
            varying[kernels[0].steps[number].dtype].append(number)
    uploads, steps, still = [], [list(each.steps) for each in kernels], (0,) * len(kernels[0].shape)
    for dtype, numbers in varying.items():
        width = len(numbers) + -len(numbers) % vector_of(
            dtype
        )  # so that all rows are aligned alike
        data = np.zeros((len(tasks), width), dtype._numpy)
        table = Value(data.shape, dtype, tasks[0].device)
        with np.errstate(over="ignore"):
            data[:, : len(numbers)] = host.converted(
                np.array([[own[n].value for n in numbers] for own in steps], object), dtype
            )
        for row, own in enumerate(steps):
            for offset, number in enumerate(numbers, row * width):
                own[number] = Step("load", dtype, access=Access((table, dtype), still, offset))
        origin = tasks[0].nodes[0].origin
        uploads.append(Task([Node(UPLOAD, (), {"data": data}, (table,), origin)]))
    return uploads, {
        task: Task(task.nodes, kernel._replace(steps=tuple(own)), task.bases)
        for task, kernel, own in zip(tasks, kernels, steps, strict=True)
    }


def tabulate_constants(tasks: list[Task]) -> list[Task]:
    """The same work in the same order, after the uploads of any tables."""
    alike: dict[Hashable, dict[Task, Kernel]] = defaultdict(dict)
    for task in tasks:
        if task.kernel is not None:
            alike[task.device, form(task.kernel)][task] = task.kernel
    uploads, changed = list[Task](), dict[Task, Task]()
    for group in alike.values():
        tables, readers = _tabulated(group)
        uploads += tables
        changed |= readers
    return uploads + [changed.get(task, task) for task in tasks]
