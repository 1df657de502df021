"""Spells out a kernel's short axes where the indices along them share work.

The three components of a force, say, then share one distance.
"""

from xtensor._backends.kernels.ir import COMBINERS, Access, Kernel, Step, Store
from xtensor._compile.passes.inlining import UNROLLED, weight
from xtensor._compile.tasks import MAX_STEPS, Steps


def _shared_work(kernel: Kernel, axis: int) -> int:
    """The weight of the steps that change along other axes, but not along `axis`."""
    moves: list[set[int]] = []
    for step in kernel.steps:
        own = (
            {a for a, stride in enumerate(step.access.strides) if stride} if step.access else set()
        )
        moves.append(own.union(*(moves[arg] for arg in step.args)))
    _, varies = kernel.phases()
    return sum(
        weight(step.op)
        for number, step in enumerate(kernel.steps)
        if step.kind == "compute"
        and moves[number]
        and axis not in moves[number]
        and (varies[number] or not kernel.reduced)
    )


def _unrolled(kernel: Kernel, axis: int) -> Kernel:
    indices, steps = range(kernel.shape[axis]), Steps()
    reduced = tuple(a - (a > axis) for a in kernel.reduced if a != axis)

    def at(access: Access, index: int) -> Access:
        strides = access.strides[:axis] + access.strides[axis + 1 :]
        return Access(access.pointer, strides, access.offset + index * access.strides[axis])

    copies: list[list[int]] = []
    for step in kernel.steps:
        if step.kind == "reduce" and axis in kernel.reduced:
            total, *terms = copies[step.args[0]]
            for term in terms:
                total = steps.add(Step("compute", step.dtype, COMBINERS[step.op], (total, term)))
            total = steps.add(step._replace(args=(total,))) if reduced else total
            copies.append([total for _ in indices])
            continue
        copies.append([])
        for index in indices:
            args = tuple(copies[arg][index] for arg in step.args)
            access = step.access and at(step.access, index)
            copies[-1].append(steps.add(step._replace(args=args, access=access)))
    stores = dict.fromkeys(
        Store(copies[store.step][index], at(store.access, index))
        for store in kernel.stores
        for index in indices
    )
    shape = kernel.shape[:axis] + kernel.shape[axis + 1 :]
    return Kernel(shape, reduced, tuple(steps.steps), tuple(stores), kernel.pointers)


def unroll(kernel: Kernel) -> Kernel:
    """`kernel`, simplified, and without the short axes that are worth spelling out."""
    kernel, room = kernel.simplified(), UNROLLED
    has_positions = any(step.kind == "winner" for step in kernel.steps)
    for axis in reversed(range(len(kernel.shape))):
        size = kernel.shape[axis]
        fits = 1 < size <= room and size * len(kernel.steps) <= 2 * MAX_STEPS
        if (
            fits
            and not (has_positions and axis in kernel.reduced)
            and _shared_work(kernel, axis) > 2
        ):
            kernel, room = _unrolled(kernel, axis), room // size
    return kernel.simplified()
