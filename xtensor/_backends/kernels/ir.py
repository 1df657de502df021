"""What the generator compiles: scalar steps over a box of indices, some axes of it reduced."""

import math
from typing import Any, Literal, NamedTuple

from xtensor._core import dtypes, elementwise_ops as ops, primitives
from xtensor._core.dtypes import DType
from xtensor._core.layout import Shape, collapse, extent

COMBINERS = {
    primitives.SUM: ops.ADD,
    primitives.PROD: ops.MULTIPLY,
    primitives.MAX: ops.MAXIMUM,
    primitives.MIN: ops.MINIMUM,
}
InLoops = Literal["variable", "assign", "store", "for", "while", "end"]  # see `LoopKernel`


class Access(NamedTuple):
    """An element for each index of the box: `pointer[offset + sum(index * strides)]`."""

    pointer: Any  # its number, once the kernel is complete
    strides: Shape
    offset: int = 0


class Step(NamedTuple):
    """One scalar value. `args` are the numbers of earlier steps.

    load: the element at `access`. It may have `args`: a condition, and the value if that fails.
    position: that element's number, with nothing read.
    constant: `value`. scalar: the launch's scalar from word `value` on. compute: `op(*args)`.
    reduce: `op` over the reduced axes; argmax and argmin take (value, position) and give the best
    value. winner: the position that went with the reduce step `args[0]`.
    """

    kind: Literal["load", "position", "constant", "scalar", "compute", "reduce", "winner"] | InLoops
    dtype: DType
    op: Any = None
    args: tuple[int, ...] = ()
    access: Access | None = None
    value: Any = None


class Store(NamedTuple):
    """Write a step's value."""

    step: int
    access: Access


class Kernel(NamedTuple):
    """Steps and stores over the box `shape`. A store that skips the reduced axes happens once."""

    shape: Shape
    reduced: Shape
    steps: tuple[Step, ...]
    stores: tuple[Store, ...]
    pointers: tuple[DType, ...]

    @property
    def kept(self) -> Shape:
        """The axes that are not reduced."""
        return tuple(axis for axis in range(len(self.shape)) if axis not in self.reduced)

    @property
    def rows(self) -> int:
        """The number of indices along the kept axes."""
        return math.prod(self.shape[axis] for axis in self.kept)

    @property
    def columns(self) -> int:
        """The number of indices along the reduced axes."""
        return math.prod(self.shape[axis] for axis in self.reduced)

    @property
    def raises(self) -> bool:
        """Whether a step may report a fault."""
        return any(step.kind == "compute" and step.op.raises for step in self.steps)

    def accesses(self) -> list[Access]:
        """Those of the steps, then those of the stores."""
        loads = [step.access for step in self.steps if step.access]
        return loads + [store.access for store in self.stores]

    def used_pointers(self) -> list[int]:
        """The numbers of the pointers that it loads from or stores to."""
        loads = {step.access.pointer for step in self.steps if step.kind == "load" and step.access}
        return sorted(loads | {store.access.pointer for store in self.stores})

    def sweeps(self, access: Access) -> bool:
        """Whether `access` moves along the reduced axes."""
        return any(access.strides[axis] for axis in self.reduced)

    def over(self, shape: Shape, reduced: Shape, strides: list[Shape]) -> "Kernel":
        """The same steps over another box, with new `strides` for `accesses()`."""
        new = iter(strides)

        def moved(item: Any) -> Any:
            return (
                item._replace(access=item.access._replace(strides=next(new)))
                if item.access
                else item
            )

        steps = tuple(map(moved, self.steps))
        return Kernel(shape, reduced, steps, tuple(map(moved, self.stores)), self.pointers)

    def main_strides(self) -> Shape:
        """The strides of the memory access that touches the most elements."""
        memory = [step.access for step in self.steps if step.kind == "load" and step.access]
        memory += [store.access for store in self.stores]
        sizes = [
            math.prod(n for n, stride in zip(self.shape, access.strides, strict=True) if stride)
            for access in memory
        ]
        return memory[sizes.index(max(sizes))].strides

    def in_memory_order(self) -> Shape:
        """The reduced axes, from the one with the longest steps on."""
        main = self.main_strides()
        return tuple(sorted(self.reduced, key=lambda axis: -abs(main[axis])))

    def simplified(self, *, keeps_order: bool = False) -> "Kernel":
        """As few axes as possible: the kept ones first, then the reduced ones in memory order."""
        old, groups = [access.strides for access in self.accesses()], []
        for axes in (self.kept, self.reduced if keeps_order else self.in_memory_order()):
            sizes = tuple(self.shape[axis] for axis in axes)
            groups.append(collapse(sizes, [tuple(each[axis] for axis in axes) for each in old]))
        (kept, outer), (reduced, inner) = groups
        if not kept:
            kept, outer = (1,), [(0,)] * len(old)
        if not reduced and any(step.kind == "reduce" for step in self.steps):
            reduced, inner = (1,), [(0,)] * len(old)
        strides = [a + b for a, b in zip(outer, inner, strict=True)]
        return self.over(kept + reduced, tuple(range(len(kept), len(kept + reduced))), strides)

    def runs_along_rows(self) -> bool:
        """For a simplified kernel: whether memory runs along the last kept axis."""
        if not self.reduced:
            return True
        main, axis = self.main_strides(), self.kept[-1]
        if not main[axis] and self.shape[axis] >= 32:  # as in a product, whose other factor decides
            others = (each.strides for each in self.accesses() if each.pointer is not None)
            return any(abs(each[axis]) == 1 < abs(each[-1]) for each in others)
        return self.shape[axis] > 1 and 0 < abs(main[axis]) < (abs(main[-1]) or math.inf)

    def fits_32_bits(self) -> bool:
        """Whether all index arithmetic does, with room for a partly filled last group."""
        ends = [end for a in self.accesses() for end in extent(self.shape, a.strides, a.offset)]
        return max(math.prod(self.shape), *map(abs, ends)) < 2**31 - 2**22

    def phases(self) -> tuple[list[int], list[bool]]:
        """For each step: how many reductions in a row it waits for, and whether it varies along
        the reduced axes."""
        levels: list[int] = []
        varies: list[bool] = []
        for step in self.steps:
            is_reduce = step.kind == "reduce"
            levels.append(max((levels[arg] for arg in step.args), default=0) + is_reduce)
            sweeps = step.access is not None and self.sweeps(step.access)
            varies.append(sweeps or (not is_reduce and any(varies[arg] for arg in step.args)))
        return levels, varies

    def is_splittable(self) -> bool:
        """Whether parts of the reduced axes can be handled apart, and combined afterwards."""
        levels, _ = self.phases()
        late = any(levels[store.step] and self.sweeps(store.access) for store in self.stores)
        return max(levels) == 1 and not late

    def pruned(self) -> "Kernel":
        """Without the steps that no store needs."""
        needed = {store.step for store in self.stores}
        for number in reversed(range(len(self.steps))):
            if number in needed:
                needed.update(self.steps[number].args)
        new = {old: number for number, old in enumerate(sorted(needed))}
        steps = (self.steps[old] for old in new)
        return self._replace(
            steps=tuple(step._replace(args=tuple(new[arg] for arg in step.args)) for step in steps),
            stores=tuple(store._replace(step=new[store.step]) for store in self.stores),
        )

    def split(self, parts: int) -> tuple["Kernel", "Kernel"]:
        """Two kernels: partial results of `parts` stretches of the reduced axes, and the rest.

        The partial results get new pointers, each to an array of (parts, rows).
        """
        kept = len(self.kept)
        row_strides = tuple(math.prod(self.shape[axis + 1 : kept]) for axis in range(kept))
        pointers, partial_steps = list(self.pointers), list(self.steps)
        partial_stores = [store for store in self.stores if self.sweeps(store.access)]
        final_steps: list[Step] = []
        new: dict[int, int] = {}

        def through_memory(number: int) -> int:
            dtype, pointer = partial_steps[number].dtype, len(pointers)
            pointers.append(dtype)
            strides = row_strides + (0,) * len(self.reduced)
            partial_stores.append(Store(number, Access(pointer, strides)))
            final_steps.append(
                Step("load", dtype, access=Access(pointer, (*row_strides, self.rows)))
            )
            return len(final_steps) - 1

        def per_row(access: Access) -> Access:
            return access._replace(strides=(*access.strides[:kept], 0))

        for number, step in enumerate(self.steps):
            if step.kind == "reduce":
                args = [through_memory(number)]
                if step.op.gives_position:
                    partial_steps.append(Step("winner", dtypes.int64, args=(number,)))
                    args.append(through_memory(len(partial_steps) - 1))
            else:
                args = [new[arg] for arg in step.args]
            new[number] = len(final_steps)
            access = step.access and per_row(step.access)
            final_steps.append(step._replace(args=tuple(args), access=access))
        first = Kernel(
            self.shape, self.reduced, tuple(partial_steps), tuple(partial_stores), tuple(pointers)
        )
        stores = tuple(
            Store(new[store.step], per_row(store.access))
            for store in self.stores
            if not self.sweeps(store.access)
        )
        shape = (*self.shape[:kept], parts)
        second = Kernel(shape, (kept,), tuple(final_steps), stores, tuple(pointers))
        return first.pruned(), second.pruned()


def identity(op: primitives.Reduction, dtype: DType) -> Any:
    """The value that a reduction starts from."""
    if op in (primitives.SUM, primitives.PROD):
        return int(op is primitives.PROD)
    low, high = dtypes.INTEGER_RANGE.get(
        dtype, (-math.inf, math.inf) if dtype.kind == "f" else (0, 1)
    )
    return low if op in (primitives.MAX, primitives.ARGMAX) else high
