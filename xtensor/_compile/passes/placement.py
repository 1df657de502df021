"""Decides which values share memory: a write goes in place if nothing needs the old contents."""

from xtensor._backends.kernels.boxes import Walk, are_disjoint
from xtensor._backends.kernels.ir import Access, Kernel, Step, Store
from xtensor._compile.tasks import HEAVY, Task
from xtensor._core.device import Device
from xtensor._core.origin import Origin
from xtensor._core.primitives import EMPTY, UPLOAD, WRITE
from xtensor._graph.dataflow import Dataflow, Node, Value


def _can_overwrite(task: Task, old: Value, new: Value) -> bool:
    """Whether `task` may store `new` over `old`: no thread reads what another one writes."""
    if task.kernel is None:
        uses = [view.value for view in task.nodes[0].views].count(old)
        return uses == 1 if new in task.bases else task.nodes[0].primitive is EMPTY
    box = task.kernel.shape
    stores = [store.access for store in task.kernel.stores if store.access.pointer[0] is new]
    return all(
        load.pointer[1] is store.pointer[1]
        and (load[1:] == store[1:] or are_disjoint(box, Walk(*load[1:]), box, Walk(*store[1:])))
        for load in task.loads
        for store in stores
        if load.pointer[0] is old
    )


def _copy_task(source: Value, target: Value, origin: Origin, fusing: set[Device]) -> Task:
    flat = source.whole()._replace(shape=(source.size,), strides=(1,))
    node = Node(WRITE, (flat._replace(value=target), flat), {}, (target,), origin)
    if source.device not in fusing or not source.size:
        return Task([node])
    load = Step("load", source.dtype, access=Access((source, source.dtype), (1,)))
    store = Store(0, Access((target, source.dtype), (1,)))
    return Task([node], Kernel((source.size,), (), (load,), (store,), ()))


def _with_updates_last(tasks: list[Task], graph: Dataflow) -> list[Task]:
    """Tasks that only renew inputs move to the end, when the old contents are done with.

    One that would keep a large temporary alive moves no further than the old contents' last reader.
    """
    last_read = {value: position for position, task in enumerate(tasks) for value in task.reads}
    renewed = {new: old for old, new in graph.written.items() if new not in last_read}
    lasting = {*graph.inputs, *graph.results}

    def turn(position: int) -> tuple[int, bool]:
        task = tasks[position]
        if task.bases or not task.writes.keys() <= renewed.keys():
            return position, False
        held = sum(value.nbytes for value in task.reads.keys() - lasting)
        if held < HEAVY:
            return len(tasks), True
        return max(position, *(last_read.get(renewed[new], 0) for new in task.writes)), True

    return [tasks[position] for position in sorted(range(len(tasks)), key=turn)]


def place(
    tasks: list[Task], graph: Dataflow, fusing: set[Device]
) -> tuple[list[Task], dict[Value, Value]]:
    """The tasks with the copies that they need, and for each value the one whose memory it has."""
    tasks = _with_updates_last(tasks, graph)
    last_read = {value: position for position, task in enumerate(tasks) for value in task.reads}
    last_read |= dict.fromkeys(graph.results, len(tasks))
    lasting = {
        *graph.inputs,
        *(v for t in tasks if t.nodes[0].primitive is UPLOAD for v in t.writes),
    }
    # The input in whose memory a value has to end up, directly or after further writes.
    homes = {new: old for old, new in graph.written.items()}
    for task in reversed(tasks):
        for new, old in task.bases.items():
            if new in homes and last_read[old] < len(tasks):
                homes.setdefault(old, homes[new])

    owners = {value: value for value in graph.inputs}
    tenants = dict(owners)  # the value that an input's memory holds at present
    placed: list[Task] = []
    for position, task in enumerate(tasks):

        def is_free(old: Value, new: Value, task: Task = task, position: int = position) -> bool:
            return last_read.get(old, -1) <= position and _can_overwrite(task, old, new)

        for new in task.writes:
            base, home = task.bases.get(new), homes.get(new)
            owners[new] = new
            if base is None:
                if (
                    home
                    and tenants[home] not in task.bases.values()
                    and is_free(tenants[home], new)
                ):
                    owners[new] = home
            elif is_free(base, new) and (owners[base] is home or owners[base] not in lasting):
                owners[new] = owners[base]
            else:
                placed.append(_copy_task(base, new, task.nodes[0].origin, fusing))
            if owners[new] in tenants:
                tenants[owners[new]] = new
        placed.append(task)
    for old, new in graph.written.items():
        if owners[new] is not old:
            placed.append(_copy_task(new, old, placed[-1].nodes[0].origin, fusing))
    return placed, owners
