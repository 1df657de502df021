"""Kernels as C for the host, with inner loops that the compiler vectorises.

The function `run(pointers, first, last)` does a range of independent units of work.
"""

import math
from typing import NamedTuple

from xtensor._backends.kernels import halves, patches, source
from xtensor._backends.kernels.ir import Access, Kernel, Step, Store, identity
from xtensor._backends.kernels.render import NO_POSITION, Renderer, combine
from xtensor._backends.kernels.schedule import (
    SERIAL_TERMS,
    Limits,
    ceil_div,
    in_patches,
    power_of_two,
)
from xtensor._core import dtypes
from xtensor._core.dtypes import DType
from xtensor._core.primitives import SUM

_LANES = 64  # running totals along a row: enough to hide the latency of an addition
_BLOCK = 512  # neighbouring rows that are done together, where vectors go along them
_WIDE_BLOCK = 2048  # so many are not cut up, so that a product reads its matrix in one stream
_SHORT_ROW = 31  # up to here, a row's scalar tail and folding cost more than strided vectors
_AHEAD = 1 << 13  # bytes: the processor's own prefetching stops at each page
_LINE = 64  # bytes
_STRETCH = 32  # the most terms that a running total takes in its own precision
_PART = 1 << 15  # the least elements that are worth a part of their own
_KEPT_VALUES = 1 << 14  # the most values of a costly step that stay on the stack between loops
_DOUBLE_OF = {single: double for double, single in dtypes.SINGLE_OF.items()}


class Pass(NamedTuple):
    """One call. If it `raises`, its last pointer is to three words for a fault."""

    source: str
    units: int
    work: int  # in rough units of an addition
    pointers: tuple[int, ...]
    raises: bool


def plan(kernels: list[Kernel], limits: Limits) -> tuple[list[Pass], list[tuple[int, DType]]]:
    """The calls for simplified kernels with the same pointers, and their scratch arrays."""
    kernels = [in_patches(halves.widened(each)) for each in kernels]
    kernel = kernels[0]
    parts = _parts(kernel, limits)
    if parts == 1:
        return [_pass([_CpuRenderer(each, 1) for each in kernels])], []
    partial, final = kernel.split(parts)
    scratch = [(parts * kernel.rows, dtype) for dtype in final.pointers[len(kernel.pointers) :]]
    renderers = _CpuRenderer(partial, parts, kernel), _CpuRenderer(final.simplified(), 1)
    return [_pass([renderer]) for renderer in renderers], scratch


def recomputes(kernel: Kernel) -> bool:
    """Whether two loops of a simplified kernel would each compute one costly step."""
    renderer = _CpuRenderer(kernel, 1)
    return any(renderer.is_costly(n) and n not in renderer.kept for n in renderer.repeated_steps())


def _along_rows(kernel: Kernel) -> bool:
    """Whether vectors go along neighbouring rows: as memory does, or as one row is too short."""
    is_short = kernel.columns <= _SHORT_ROW < kernel.shape[kernel.kept[-1]]
    return is_short or kernel.runs_along_rows()


def _block(kernel: Kernel) -> int:
    """How many neighbouring rows make a unit, where vectors go along them."""
    size = kernel.shape[kernel.kept[-1]]
    is_streamed = kernel.columns > _SHORT_ROW and kernel.is_splittable()
    is_light = len(kernel.steps) <= 64  # each may keep a block of values on the stack
    return min(size, _WIDE_BLOCK if is_streamed and is_light else _BLOCK)


def _parts(kernel: Kernel, limits: Limits) -> int:
    """Into how many stretches to cut the first reduced axis, so that every core has work."""
    if not kernel.reduced or not kernel.is_splittable():
        return 1
    units = ceil_div(kernel.rows, _block(kernel)) if _along_rows(kernel) else kernel.rows
    wanted = min(8 * limits.compute_units // units, kernel.rows * kernel.columns // _PART)
    if units == 1 and wanted > (cores := limits.compute_units):
        wanted = min(wanted // cores, 2 if _along_rows(kernel) else 8) * cores  # equal shares
    if not _along_rows(kernel):  # long rows are shared among the cores
        wanted = max(wanted, ceil_div(kernel.columns, _LANES * SERIAL_TERMS))
    size = kernel.shape[kernel.reduced[0]]
    return ceil_div(size, ceil_div(size, max(wanted, 1)))


def _pass(renderers: list["_CpuRenderer"]) -> Pass:
    kernels = [renderer.kernel for renderer in renderers]
    used = sorted({pointer for kernel in kernels for pointer in kernel.used_pointers()})
    pointers = {f"p{pointer}": kernels[0].pointers[pointer] for pointer in used}
    if raises := any(kernel.raises for kernel in kernels):
        pointers["faults"] = dtypes.int64
    parameters = ", ".join(f"{dtype._code} *restrict {name}" for name, dtype in pointers.items())
    lines, units = [f"static void work({parameters}, i64 first, i64 last) {{"], 0
    for renderer in renderers:
        bounds = f"GREATER(first - {units}, 0); unit < LESSER(last - {units}, {renderer.units})"
        lines += [f"for (i64 unit = {bounds}; unit++) {{", *renderer.render(), "}"]
        units += renderer.units
    arguments = ", ".join(f"pointers[{number}]" for number in range(len(pointers)))
    lines += [
        "}",
        f"void run(void **pointers, i64 first, i64 last) {{ work({arguments}, first, last); }}",
    ]
    work = sum(renderer.work for renderer in renderers)
    return Pass(source.complete("c", "\n".join(lines)), units, work, tuple(used), raises)


class _CpuRenderer(Renderer):
    """A unit is one row, or a block of rows if vectors go along them. `k` counts along vectors."""

    def __init__(self, kernel: Kernel, parts: int, whole: Kernel | None = None) -> None:
        super().__init__(kernel)
        self.parts = parts
        self.along_rows = _along_rows(whole or kernel)
        self.axis = kernel.kept[-1] if self.along_rows else kernel.reduced[-1]
        size = kernel.shape[self.axis]
        self.width = _block(whole or kernel) if self.along_rows else min(power_of_two(size), _LANES)
        self.row_units = (
            kernel.rows // size * ceil_div(size, self.width) if self.along_rows else kernel.rows
        )
        self.units = self.row_units * parts
        costs = (10 if self.is_costly(number) else 1 for number in range(len(kernel.steps)))
        self.work = math.prod(kernel.shape) * (sum(costs) + len(kernel.stores))
        self.simd = "" if kernel.raises else "SIMD "
        self.kept_size = kernel.columns * (self.width if self.along_rows else 1)
        can_keep = len(kernel.reduced) == 1 and self.kept_size <= _KEPT_VALUES
        self.kept = frozenset(list(filter(self.is_costly, self.repeated_steps()))[: 8 * can_keep])
        self.known: frozenset[int] = frozenset()
        self.gathered: set[int] = set()  # patched loads, for the vector loop that is open
        self.streamed: set[int] = set()  # by an earlier loop, so they are in the cache

    def render(self) -> list[str]:
        kernel = self.kernel
        self._find_row()
        for number in self.kept:
            self.emit(f"{kernel.steps[number].dtype._code} v{number}[{self.kept_size}];")
        row_stores = [store for store in kernel.stores if store not in self.sweeping]
        for level, roots in enumerate(self.loops, 1):
            self._for_rows(self.row_steps(level - 1), [])
            left = len(self.loops) - level
            # The loop before the last only computes, so it can hide the wait for the stores' lines.
            coming = self.sweeping * (left == 1 and self.kept_size <= _KEPT_VALUES)
            self._loop(self.reductions(level), roots, self.sweeping * (left == 0), coming)
        self._for_rows(self.row_steps(len(self.loops)), row_stores)
        return self.lines

    def _find_row(self) -> None:
        self.emit(
            f"const i64 part = unit / {self.row_units};", f"i64 rest = unit % {self.row_units};"
        )
        for axis in reversed(self.kernel.kept):
            size = self.kernel.shape[axis]
            if axis == self.axis:
                blocks = ceil_div(size, self.width)
                self.emit(f"const i64 base = rest % {blocks} * {self.width}; rest /= {blocks};")
                self._count(size if size % self.width else None)
            else:
                self.emit(f"const i64 i{axis} = rest % {size}; rest /= {size};")

    def _count(self, stop: int | str | None) -> None:
        count = self.width if stop is None else f"LESSER({stop} - base, {self.width})"
        self.emit(f"const int count = {count};")

    def is_costly(self, number: int) -> bool:
        return super().is_costly(number) or patches.is_patch(self.kernel.steps[number])

    def _gather(self, numbers: list[int]) -> None:
        """Prepare the patched loads among the steps of a vector loop."""
        steps, self.gathered = self.kernel.steps, set()
        used = {store.step for store in self.kernel.stores}
        used.update(arg for step in steps if not patches.is_patch(step) for arg in step.args)
        for number in sorted(used.intersection(numbers)):
            if lines := patches.gathering(steps, number, self.axis, self.width, self._address):
                self.emit(*lines)
                self.gathered.add(number)

    def _open_vector(self, start: str = "0", stop: str = "count") -> None:
        self.emit(f"{self.simd}for (int k = {start}; k < {stop}; k++) {{")
        self.emit(f"const i64 i{self.axis} = base + k;")

    def _is_stream(self, access: Access) -> bool:
        """Whether vectors go along the memory of an array that is too large for the cache."""
        sizes = (n for n, s in zip(self.kernel.shape, access.strides, strict=True) if s)
        return access.strides[self.axis] == 1 and math.prod(sizes) >= 2 * _PART

    def _prefetches(self, numbers: list[int], stores: list[Store], first: str) -> list[str]:
        """For `_LANES` from `first`: what these steps will stream next, and the stores' places."""
        kernel, wanted = self.kernel, [(access, 0) for _, access in stores]
        for step in (kernel.steps[number] for number in numbers):
            if step.kind == "load" and not step.args and step.access:
                ahead = _AHEAD // step.dtype.itemsize
                if self.along_rows:
                    ahead = ceil_div(ahead, self.width) * step.access.strides[kernel.reduced[-1]]
                wanted.append((step.access, ahead))
        lines = [
            f"__builtin_prefetch(p{access.pointer} + {self._address(access)} + {ahead + n});"
            for access, ahead in wanted
            if self._is_stream(access)
            for n in range(0, _LANES, _LINE // kernel.pointers[access.pointer].itemsize)
        ]
        return lines and ["{", f"const i64 i{self.axis} = {first};", *lines, "}"]

    def _is_row_array(self, number: int) -> bool:
        return self.along_rows and bool(self.loops) and not self.varies[number]

    def _name(self, number: int) -> str:
        if number in self.kept:
            column = f"i{self.kernel.reduced[0]}"
            return (
                f"v{number}[{column} * {self.width} + k]"
                if self.along_rows
                else f"v{number}[{column}]"
            )
        return f"v{number}[k]" if self._is_row_array(number) else f"v{number}"

    def _address(self, access: Access) -> str:
        terms = [f"i{axis} * {stride}" for axis, stride in enumerate(access.strides) if stride]
        return " + ".join([*terms, str(access.offset)])

    def _compute(self, numbers: list[int]) -> None:
        for number in numbers:
            step, name = self.kernel.steps[number], self._name(number)
            names = [self._name(arg) for arg in step.args]
            if number in self.gathered:
                value = f"patched{number}[k]"
            elif step.access is not None:
                value = self._address(step.access)
                value = self.load(step, value, names) if step.kind == "load" else value
            elif step.kind == "winner":
                value = f"at{step.args[0]}[{'k' if self.along_rows else 0}]"
            else:
                value = self.formula(step, names)
            self.emit(f"{'' if '[' in name else f'{step.dtype._code} '}{name} = {value};")

    def _store(self, stores: list[Store]) -> None:
        for number, access in stores:
            place = self._address(access)
            if self.parts > 1 and not self.kernel.sweeps(access):
                place += f" + part * {self.kernel.rows}"
            self.emit(f"p{access.pointer}[{place}] = {self._name(number)};")

    def _for_rows(self, numbers: list[int], stores: list[Store]) -> None:
        """Compute steps with one value to a row, and store some."""
        for number in filter(self._is_row_array, numbers):
            self.emit(f"{self.kernel.steps[number].dtype._code} v{number}[{self.width}];")
        self._gather(numbers if self.along_rows else [])
        if self.along_rows:
            self._open_vector()
        self._compute(numbers)
        self._store(stores)
        if self.along_rows:
            self.emit("}")

    def _open_columns(self) -> None:
        """Open the loops over the reduced axes."""
        reduced = self.kernel.reduced
        for axis in reduced:
            size = self.kernel.shape[axis]
            start, stop = "0", str(size)
            if self.parts > 1 and axis == reduced[0]:
                stretch = ceil_div(size, self.parts)
                start, stop = f"part * {stretch}", f"LESSER((part + 1) * {stretch}, {size})"
            if axis == self.axis:
                self.emit(f"for (i64 base = {start}; base < {stop}; base += {self.width}) {{")
                self._count(None if start == "0" and size % self.width == 0 else stop)
            else:
                self.emit(f"for (i64 i{axis} = {start}; i{axis} < {stop}; i{axis}++) {{")

    def _open_lanes(self, streamed: list[int], coming: list[Store]) -> int:
        """Open the innermost loop of a reduction, and say how many blocks that takes."""
        if not self.along_rows:
            self.emit(*self._prefetches(streamed, coming, "base") * (self.width == _LANES))
        elif self.kernel.shape[self.axis] % _LANES == 0 and (
            lines := self._prefetches(streamed, coming, "base + some")
        ):
            self.emit(f"for (int some = 0; some < count; some += {_LANES}) {{", *lines)
            self._open_vector("some", f"some + {_LANES}")
            return 2
        self._open_vector()
        return 1

    def _loop(
        self, numbers: list[int], roots: list[int], stores: list[Store], coming: list[Store]
    ) -> None:
        """Complete the reductions `numbers`, make `stores` on the way, and prepare for `coming`."""
        steps, width = self.kernel.steps, self.width
        lanes = 1 if self.along_rows else min(width, self.kernel.shape[self.axis])
        is_long = self.kernel.columns // self.parts // lanes > _STRETCH
        totals = {n: steps[n] for n in numbers}
        # Every so often, a long sum moves what it has gathered into totals of double precision.
        wide = {
            number: step._replace(dtype=_DOUBLE_OF.get(step.dtype, step.dtype))
            for number, step in totals.items()
            if is_long and step.op is SUM and step.dtype.kind in "fc"
        }
        for number, step in totals.items():
            start = (
                f"total{number}[k] = {source.literal(identity(step.op, step.dtype), step.dtype)};"
            )
            self.emit(f"{step.dtype._code} total{number}[{width}];")
            if number in wide:
                dtype = wide[number].dtype
                self.emit(f"{dtype._code} wide{number}[{width}];")
                start += f" wide{number}[k] = {source.literal(0, dtype)};"
            if step.op.gives_position:
                self.emit(f"i64 at{number}[{width}];")
                start += f" at{number}[k] = {NO_POSITION};"
            self.emit(f"for (int k = 0; k < {width}; k++) {{ {start} }}")

        if wide:
            self.emit(f"int turn{numbers[0]} = 0;")
        self._open_columns()
        needed = self.column_steps(roots, self.known)
        self._gather(needed)
        blocks = self._open_lanes([n for n in needed if n not in self.streamed], coming)
        self.streamed.update(needed)
        self._compute(needed)
        self.known |= self.kept.intersection(needed)
        for number, step in totals.items():
            total = [f"total{number}[k]", f"at{number}[k]"][: len(step.args)]
            self.emit(combine(step, total, [self._name(arg) for arg in step.args]))
        self._store(stores)
        self.emit(*["}"] * blocks)
        if wide:
            self.emit(f"if (++turn{numbers[0]} == {_STRETCH}) {{", f"turn{numbers[0]} = 0;")
            self._carry(wide)
            self.emit("}")
        self.emit(*["}"] * len(self.kernel.reduced))
        self._carry(wide)
        for number, step in (totals | wide).items():
            self._finish(number, step, "wide" if number in wide else "total")

    def _carry(self, wide: dict[int, Step]) -> None:
        for number, step in wide.items():
            dtype, own = self.kernel.steps[number].dtype, f"total{number}[k]"
            add = combine(step, [f"wide{number}[k]"], [source.conversion(own, dtype, step.dtype)])
            clear = f"{own} = {source.literal(0, dtype)};"
            self.emit(f"SIMD for (int k = 0; k < {self.width}; k++) {{ {add} {clear} }}")

    def _finish(self, number: int, step: Step, name: str) -> None:
        """Make a reduction's value of its running totals, which have the dtype of `step`."""
        dtype, width = self.kernel.steps[number].dtype, self.width

        def total(k: str) -> list[str]:
            return [f"{name}{number}[{k}]", f"at{number}[{k}]"][: len(step.args)]

        if self.along_rows:
            value = source.conversion(total("k")[0], step.dtype, dtype)
            self.emit(f"{dtype._code} v{number}[{width}];")
            self.emit(f"for (int k = 0; k < count; k++) v{number}[k] = {value};")
        else:
            fold = combine(step, total("k"), total("k + gap"))
            self.emit(f'_Pragma("GCC unroll 8") for (int gap = {width // 2}; gap; gap /= 2) {{')
            self.emit(f"SIMD for (int k = 0; k < gap; k++) {{ {fold} }}", "}")
            value = source.conversion(total("0")[0], step.dtype, dtype)
            self.emit(f"{dtype._code} v{number} = {value};")
