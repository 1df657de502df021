"""The kernel of a chain of pending results, which gives the bits that its ops would one by one."""

import functools
import os
import threading
import types
from typing import Any

from xtensor._backends.kernels import gpu_passes, halves, plans, source
from xtensor._backends.kernels.boxes import Walk, compose, refined
from xtensor._backends.kernels.ir import Access, Kernel, Step, Store
from xtensor._backends.kernels.launcher import Launcher
from xtensor._backends.kernels.schedule import OrderError, Schedule, choose, vector_of
from xtensor._core import dtypes
from xtensor._core.array import Array
from xtensor._core.dtypes import DType
from xtensor._core.errors import DeviceError
from xtensor._core.layout import Shape, broadcast_strides, contiguous_strides
from xtensor._core.storage import Storage
from xtensor._core.terms import Edge, Outline

PATIENCE = 16  # a chain that has run so often will run on, and waits for its kernel
_MOST_STEPS = 400
_BUILDER = "xtensor builder"


class UnfitError(Exception):
    """No one kernel can do a chain."""


class _FinerError(Exception):
    """A view needs the box with an axis split."""


class _Steps:
    """The steps of links, over a box. A scalar step's value is the number of its scalar."""

    def __init__(self, outline: Outline, box: Shape) -> None:
        self._links, self._box = outline.links, box
        self.steps: list[Step] = []
        self._known: dict[Any, int] = {}

    def add(self, step: Step) -> int:
        if (number := self._known.setdefault(step, len(self.steps))) == len(self.steps):
            self.steps.append(step)
        if number > _MOST_STEPS:
            raise UnfitError
        return number

    def of(self, link: int, walk: Walk) -> int:
        """The step for the elements of a link's result along `walk`."""
        if (link, walk) in self._known:
            return self._known[link, walk]
        op, shape, dtype, operands = self._links[link]
        edges = [x if isinstance(x, int) else Edge(*x) for x in operands]
        like = tuple(
            0 if isinstance(x, int) else types.SimpleNamespace(_dtype=x.dtype) for x in edges
        )
        args = tuple(
            self.add(Step("scalar", kind, value=x))
            if isinstance(x, int)
            else self._read(x, shape, walk)
            for x, kind in zip(edges, op.operand_dtypes(like, dtype), strict=True)
        )
        self._known[link, walk] = number = self.add(Step("compute", dtype, op, args))
        return number

    def _read(self, x: Edge, shape: Shape, walk: Walk) -> int:
        own = Walk(broadcast_strides(x.shape, x.strides, shape), x.offset)
        if (found := compose(self._box, walk, shape, [own])) is None:
            raise UnfitError
        box, (walk,) = found
        if box != self._box:
            raise _FinerError(box)
        if x.source >= 0:
            return self.of(x.source, walk)
        return self.add(Step("load", x.dtype, access=Access(~x.source, *walk)))


def kernel_of(outline: Outline, order: Shape | None = None) -> Kernel:
    """It takes the arrays that `Outline` describes. Its axes are in `order`, some of them split."""
    axes = [a for a in order or range(len(outline.box)) if outline.box[a] > 1]
    box = coarse = tuple(outline.box[axis] for axis in axes)

    def along(strides: Shape) -> Shape:
        return refined(tuple(strides[axis] for axis in axes), coarse, box)

    while True:
        try:
            return _over(outline, box, along)
        except _FinerError as finer:
            (box,) = finer.args


def _over(outline: Outline, box: Shape, along: Any) -> Kernel:
    body, whole = _Steps(outline, box), Walk(along(contiguous_strides(outline.box)), 0)
    first, reduced = len(outline.inputs), ()
    stores = [
        Store(body.of(link, whole), Access(first + number, *whole))
        for number, link in enumerate(outline.stored)
    ]
    if outline.end:
        kind, *details = outline.end
        last, pointer = body.of(len(outline.links) - 1, whole), first + len(stores)
        if kind == "write":
            stores.append(Store(last, Access(pointer, along(details[0]), details[1])))
        else:
            op, axes = details
            marks = along(tuple(int(axis in axes) for axis in range(len(outline.box))))
            reduced = tuple(axis for axis, mark in enumerate(marks) if mark)  # type: ignore[assignment]
            place = plans.add_reduction(body.steps, op, last, marks)
            strides = along(plans.kept_strides(outline.box, axes))
            stores.append(Store(place, Access(pointer, strides)))
    pointers = (*outline.inputs, *(body.steps[store.step].dtype for store in stores))
    return Kernel(box, reduced, tuple(body.steps), tuple(stores), pointers)


class Fused:
    """The launch of one outline on a GPU. From its second run on, another thread builds it."""

    def __init__(self, launcher: Launcher, outline: Outline) -> None:
        self._launcher, self._outline = launcher, outline
        self._runs, self._thread = 0, None
        self._scalars: list[tuple[int, DType]] = []
        self._scratch: tuple[tuple[int, DType], ...] = ()
        self._passes: list[Any] | None = None  # empty if there can be none

    def if_ready(self) -> Any:
        """The launch; None while it is not built, and False if there can be none."""
        if self._passes is None:
            self._runs += 1
            if self._runs >= PATIENCE:
                if self._thread is not None:
                    self._thread.join()
                if self._passes is None:
                    self._build()
            elif self._runs > 1 and self._thread is None and _has_idle_core():
                self._thread = threading.Thread(target=self._build, name=_BUILDER, daemon=False)  # type: ignore[assignment]
                try:
                    self._thread.start()  # type: ignore[attr-defined]
                except RuntimeError:  # the interpreter is ending
                    self._thread = None
        return None if self._passes is None else bool(self._passes) and self._launch

    def _launch(self, arrays: list[Array], scalars: list[Any]) -> None:
        words = b"".join([source.scalar_words(scalars[n], dtype) for n, dtype in self._scalars])
        runtime, device = self._launcher.runtime, self._launcher.device
        for size, dtype in self._scratch:
            memory = Storage(runtime.allocate(size * dtype.itemsize), size, dtype, device)
            arrays.append(Array(memory, dtype, (), ()))
        for launch, own, pointers in self._passes or ():
            launch(words + own, *map(arrays.__getitem__, pointers))

    def _build(self) -> None:
        runtime, order, schedule = self._launcher.runtime, None, None
        try:
            if self._outline.end and self._outline.end[0] == "reduce":
                order, schedule = self._unfused_reduction()
            kernel, words = self._with_words(kernel_of(self._outline, order))
            plan = gpu_passes.plan(
                kernel, runtime.limits, aligned=True, exact=False, scalar_words=words, like=schedule
            )
            passes, threads = [], runtime.limits.group_size
            for each in plan.passes:
                if not runtime.limits.takes(len(each.pointers), bytes(8 * words) + each.words):
                    raise UnfitError
                program = runtime.program(each.source)
                launch = functools.partial(runtime.launch, program, each.groups, threads)
                passes.append((launch, each.words, each.pointers))
            self._scratch, self._passes = plan.scratch, passes
        except (UnfitError, OrderError, DeviceError):  # the ops still run one by one
            self._passes = []

    def _unfused_reduction(self) -> tuple[Shape, Schedule]:
        """The order of the axes and the schedule, which fix the order of a sum's terms."""
        (_, op, axes), x = self._outline.end or (), Edge(*self._outline.links[-1][3][0])
        dtype = dtypes.int64 if op.gives_position else x.dtype
        plain = halves.widened(plans.reducing(op, dtype, x.dtype, x.shape, x.strides, axes))
        aligned, limits = x.offset % vector_of(x.dtype) == 0, self._launcher.runtime.limits
        schedule = choose(plain.simplified(), limits, aligned=aligned, exact=False)
        return (*plain.kept, *plain.in_memory_order()), schedule

    def _with_words(self, kernel: Kernel) -> tuple[Kernel, int]:
        steps, words, self._scalars = [*kernel.steps], 0, []
        for number, step in enumerate(steps):
            if step.kind == "scalar":
                self._scalars.append((step.value, step.dtype))
                steps[number] = step._replace(value=words)
                words += 1 + (step.dtype.kind == "c")
        return kernel._replace(steps=tuple(steps)), words


def _has_idle_core() -> bool:
    busy = sum(each.name == _BUILDER for each in threading.enumerate())
    return busy < max(len(os.sched_getaffinity(0)) // 2, 1)
