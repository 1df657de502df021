"""A scheduled kernel as CUDA C or OpenCL C."""

import struct
from typing import NamedTuple

from xtensor._backends.kernels import source
from xtensor._backends.kernels.ir import Access, Kernel, identity
from xtensor._backends.kernels.render import NO_POSITION, Renderer, combine
from xtensor._backends.kernels.schedule import Limits, Schedule, ceil_div, choose, is_vector
from xtensor._core import dtypes
from xtensor._core.dtypes import DType
from xtensor._core.layout import Shape

# A row that is read more than once stays in registers if it takes no more than this many.
_HELD_VALUES = 64


class Pass(NamedTuple):
    """One launch: its words are the caller's scalars and then `words`."""

    source: str
    groups: int
    words: bytes
    pointers: tuple[int, ...]
    raises: bool  # if so, it takes the fault buffer last


class Plan(NamedTuple):
    """The launches of a kernel. Scratch arrays follow the kernel's own pointers."""

    passes: tuple[Pass, ...]
    scratch: tuple[tuple[int, DType], ...]


def plan(kernel: Kernel, limits: Limits, *, aligned: bool, exact: bool, scalar_words: int) -> Plan:
    """Generate a kernel. If `exact`, its sizes and strides are written into the source."""
    passes: list[Pass] = []
    scratch: list[tuple[int, DType]] = []
    while True:
        kernel = kernel.simplified()
        schedule = choose(kernel, limits, aligned=aligned, exact=exact)
        if schedule.parts == 1:
            passes.append(_GpuRenderer(kernel, schedule, limits, exact, scalar_words).render())
            return Plan(tuple(passes), tuple(scratch))
        known = len(kernel.pointers)
        partial, kernel = kernel.split(schedule.parts)
        scratch += [(schedule.parts * kernel.rows, dtype) for dtype in kernel.pointers[known:]]
        passes.append(_GpuRenderer(partial, schedule, limits, exact, scalar_words).render())


def _general(kernel: Kernel) -> Kernel:
    """`kernel` with axes of size 1 added up to a standard rank, so that sources repeat."""
    kept = len(kernel.kept)
    more_kept = max((2 if kernel.reduced else 4) - kept, 0)
    more_reduced = int(len(kernel.reduced) == 1)

    def padded(values: Shape, fill: int) -> Shape:
        return (fill,) * more_kept + values[:kept] + (fill,) * more_reduced + values[kept:]

    shape = padded(kernel.shape, 1)
    strides = [padded(access.strides, 0) for access in kernel.accesses()]
    return kernel.over(shape, tuple(range(kept + more_kept, len(shape))), strides)


class _GpuRenderer(Renderer):
    """Step n is the array `vn`, with one entry for each element of a thread's vector."""

    def __init__(
        self, kernel: Kernel, schedule: Schedule, limits: Limits, exact: bool, scalar_words: int
    ) -> None:
        super().__init__(_general(kernel) if schedule.is_general else kernel)
        self.schedule, self.limits, self.exact = schedule, limits, exact
        self.first_word = scalar_words
        self.words: list[int] = []
        self.width = schedule.width
        self.row_width = self.width if schedule.along_rows else 1
        self.axis = self.kernel.kept[-1] if schedule.along_rows else len(self.kernel.shape) - 1
        self.rows = kernel.rows // self.row_width
        self.columns = kernel.columns * self.row_width // self.width
        self.turns = ceil_div(self.columns, schedule.lanes)
        self.held: frozenset[int] = frozenset()

    def number(self, value: int) -> str:
        """A size or stride: a literal, or a word that the launch supplies."""
        if self.exact:
            return f"({value})"
        self.words.append(value)
        return f"(INDEX)WORD({self.first_word + len(self.words) - 1})"

    def render(self) -> Pass:
        kernel, size = self.kernel, self.limits.group_size
        self.emit(f"typedef {'i32' if kernel.fits_32_bits() else 'i64'} INDEX;")
        self._declare_shared()
        self._find_row()
        self._compute(self.row_steps(0))
        sweeping = [store for store in kernel.stores if kernel.sweeps(store.access)]
        loops = [
            [arg for number in self.reductions(level) for arg in kernel.steps[number].args]
            for level in range(1, max(self.levels) + 1)
        ]
        self._hold_rereads([*loops, [store.step for store in sweeping]])
        for level, roots in enumerate(loops, 1):
            self._reduce(self.reductions(level), roots)
            self._compute(self.row_steps(level))
        if sweeping:
            self.emit("if (is_live) {")
            self._open_loop([store.step for store in sweeping])
            for store in sweeping:
                self._store(store.step, store.access, self.width)
            self.emit("}", "}", "}")
        self.emit("if (is_live && lane == 0) {")
        for store in kernel.stores:
            if store not in sweeping:
                self._store(store.step, store.access, self.row_width)
        self.emit("}", "}")

        loads = [step.access for step in kernel.steps if step.kind == "load" and step.access]
        used = sorted({a.pointer for a in (*loads, *(store.access for store in kernel.stores))})
        pointers = {f"p{pointer}": kernel.pointers[pointer] for pointer in used}
        if kernel.raises:
            pointers["faults"] = dtypes.int64
        head = source.opening(
            self.limits.dialect, pointers, self.first_word + len(self.words), size
        )
        return Pass(
            source.complete(self.limits.dialect, "\n".join((head, *self.lines))),
            ceil_div(self.rows * self.schedule.parts, size // self.schedule.lanes),
            struct.pack(f"{len(self.words)}q", *self.words),
            tuple(used),
            kernel.raises,
        )

    def _declare_shared(self) -> None:
        if self.schedule.lanes == 1:
            return
        totals = [step for step in self.kernel.steps if step.kind == "reduce"]
        cells = f"[{self.row_width}][GROUP_SIZE];"
        for code in sorted({step.dtype._code for step in totals}):
            self.emit(f"SHARED {code} shared_{code}{cells}")
        if any(step.op.gives_position for step in totals):
            self.emit(f"SHARED i64 shared_positions{cells}")

    def _find_row(self) -> None:
        schedule = self.schedule
        self.emit("const int thread = LOCAL_ID;")
        if schedule.lanes == 1:
            self.emit("const int lanes = 1, lane = 0, slots = GROUP_SIZE, slot = thread;")
        else:
            self.emit(
                f"const int lanes = {self.number(schedule.lanes)}, slots = GROUP_SIZE / lanes;"
            )
            # The distance between two threads that are neighbours in one row.
            spacing = self.number(
                self.limits.group_size // schedule.lanes if schedule.along_rows else 1
            )
            self.emit(
                f"const int spacing = {spacing}, lane = thread / spacing % lanes;",
                "const int slot = spacing == 1 ? thread / lanes : thread % slots;",
            )
        self.emit(
            f"const INDEX rows = {self.number(self.rows)};",
            "INDEX job = (INDEX)GROUP_ID * slots + slot;",
            f"const int is_live = job < {self.number(self.rows * schedule.parts)};",
            # Spare threads have to reach the barriers, so they repeat the first job.
            "if (!is_live) job = 0;" if schedule.lanes > 1 else "if (!is_live) return;",
        )
        if self.kernel.reduced:
            self.emit(f"const INDEX columns = {self.number(self.columns)};")
        if schedule.parts > 1:
            stretch = ceil_div(self.turns, schedule.parts) * schedule.lanes
            self.emit(f"const INDEX part = job / rows, stretch = {self.number(stretch)};")
        self._unravel("job % rows" if schedule.parts > 1 else "job", self.kernel.kept)

    def _unravel(self, flat: str, axes: Shape) -> None:
        """Define the index `in` along each axis n of `axes`, from a flat count of vectors."""
        rest = f"rest{axes[0]}"
        self.emit(f"INDEX {rest} = {flat};")
        for axis in reversed(axes):
            scale = self.width if axis == self.axis else 1
            if axis == axes[0]:
                self.emit(f"const INDEX i{axis} = {rest} * {scale};")
            else:
                size = self.number(self.kernel.shape[axis] // scale)
                self.emit(f"const INDEX i{axis} = {rest} % {size} * {scale}; {rest} /= {size};")

    def _stride(self, stride: int) -> str:
        is_special = stride in (0, 1) and not self.schedule.is_general
        return str(stride) if is_special else self.number(stride)

    def _address(self, access: Access) -> str:
        axes = range(len(access.strides)) if self.kernel.sweeps(access) else self.kernel.kept
        terms = [f"i{axis} * {self._stride(access.strides[axis])}" for axis in axes]
        return " + ".join([*terms, f"({access.offset})"])

    def _width_of(self, number: int) -> int:
        return self.width if self.varies[number] else self.row_width

    def _name(self, number: int) -> str:
        turn = "[turn]" if number in self.held else ""
        return f"v{number}{turn}[{'k' if self._width_of(number) > 1 else 0}]"

    def _each(self, width: int, statement: str) -> None:
        if width == 1:
            self.emit(f"{{ const int k = 0; {statement} }}")
        else:
            self.emit(f"UNROLL for (int k = 0; k < {width}; k++) {{ {statement} }}")

    def _compute(self, numbers: list[int]) -> None:
        for number in numbers:
            step, width = self.kernel.steps[number], self._width_of(number)
            code, access, name = step.dtype._code, step.access, self._name(number)
            if number not in self.held:
                self.emit(f"{code} v{number}[{width}];")
            if access is None:
                names = [self._name(arg) for arg in step.args]
                winner = step.kind == "winner"
                value = f"at{step.args[0]}[k]" if winner else self.formula(step, names)
            elif step.kind == "load" and width > 1 and is_vector(access, self.axis):
                place = f"p{access.pointer} + {self._address(access)}"
                self.emit(f"const {code}x4 four{number} = *(GLOBAL const {code}x4 *)({place});")
                for k, field in enumerate("xyzw"):
                    self.emit(f"{name.replace('[k]', f'[{k}]')} = four{number}.{field};")
                continue
            else:
                value = self._address(access)
                if width > 1:
                    value += f" + k * {self._stride(access.strides[self.axis])}"
                if step.kind == "load":
                    value = f"p{access.pointer}[{value}]"
            self._each(width, f"{name} = {value};")

    def _store(self, number: int, access: Access, width: int) -> None:
        code, name = self.kernel.steps[number].dtype._code, self._name(number)
        place = f"p{access.pointer} + {self._address(access)}"
        if self.schedule.parts > 1:
            place += f" + part * rows * {self.row_width}"
        if width > 1 and is_vector(access, self.axis):
            parts = (f"four.{f} = {name.replace('[k]', f'[{k}]')};" for k, f in enumerate("xyzw"))
            self.emit(
                f"{{ {code}x4 four; {' '.join(parts)} *(GLOBAL {code}x4 *)({place}) = four; }}"
            )
        else:
            step = self._stride(access.strides[self.axis]) if width > 1 else "0"
            self._each(width, f"({place})[k * {step}] = {name};")

    def _hold_rereads(self, loops: list[list[int]]) -> None:
        """Read into registers what several loops would read from memory."""
        if not self.exact or not self.limits.is_gpu or self.schedule.parts > 1:
            return
        needs = [number for roots in loops for number in self.column_steps(roots)]
        loads = [n for n, step in enumerate(self.kernel.steps) if step.kind == "load"]
        room = _HELD_VALUES // (self.turns * self.width)
        held = [number for number in loads if needs.count(number) > 1][:room]
        if not held:
            return
        for number in held:
            code = self.kernel.steps[number].dtype._code
            self.emit(f"{code} v{number}[{self.turns}][{self.width}];")
        self.held = frozenset(held)
        self._open_loop([])
        self._compute(held)
        self.emit("}", "}")

    def _open_loop(self, roots: list[int]) -> None:
        """Open two blocks that run over this thread's columns, and compute `roots` there."""
        if self.held:
            self.emit(
                f"UNROLL for (int turn = 0; turn < {self.turns}; turn++) {{",
                "const INDEX column = lane + turn * lanes;",
                "if (column < columns) {",
            )
        else:
            split = self.schedule.parts > 1
            start = "part * stretch" if split else "0"
            stop = "LESSER((part + 1) * stretch, columns)" if split else "columns"
            unroll = '_Pragma("unroll 4") ' if self.limits.is_gpu and self.turns > 4 else ""
            self.emit(
                f"{unroll}for (INDEX column = {start} + lane; column < {stop}; column += lanes) {{",
                "{",
            )
        self._unravel("column", self.kernel.reduced)
        self._compute(self.column_steps(roots, self.held))

    def _reduce(self, numbers: list[int], roots: list[int]) -> None:
        steps = self.kernel.steps

        def total(number: int, k: str) -> list[str]:
            return [f"v{number}[{k}]", f"at{number}[{k}]"][: len(steps[number].args)]

        for number in numbers:
            step = steps[number]
            self.emit(f"{step.dtype._code} v{number}[{self.width}];")
            start = source.literal(identity(step.op, step.dtype), step.dtype)
            self._each(self.width, f"v{number}[k] = {start};")
            if step.op.gives_position:
                self.emit(f"i64 at{number}[{self.width}];")
                self._each(self.width, f"at{number}[k] = {NO_POSITION};")
        self._open_loop(roots)
        for number in numbers:
            term = [self._name(arg) for arg in steps[number].args]
            self._each(self.width, combine(steps[number], total(number, "k"), term))
        self.emit("}", "}")
        for number in numbers:
            if self.width > self.row_width:
                fold = combine(steps[number], total(number, "0"), total(number, "k"))
                self.emit(f"UNROLL for (int k = 1; k < {self.width}; k++) {{ {fold} }}")
            if self.schedule.lanes > 1:
                self._combine_lanes(number, total(number, "k"))

    def _combine_lanes(self, number: int, total: list[str]) -> None:
        """Halve the lanes of each row until one is left, and give every lane its result."""
        step = self.kernel.steps[number]

        def cells(thread: str) -> list[str]:
            names = [f"shared_{step.dtype._code}", "shared_positions"][: len(total)]
            return [f"{name}[k][{thread}]" for name in names]

        def assign(targets: list[str], values: list[str]) -> str:
            return " ".join(f"{a} = {b};" for a, b in zip(targets, values, strict=True))

        self._each(self.row_width, assign(cells("thread"), total))
        self.emit("LOCAL_BARRIER;", "for (int gap = lanes / 2; gap > 0; gap /= 2) {")
        self.emit("if (lane < gap) {")
        merge = combine(step, total, cells("thread + gap * spacing"))
        self._each(self.row_width, f"{merge} {assign(cells('thread'), total)}")
        self.emit("}", "LOCAL_BARRIER;", "}")
        self._each(self.row_width, assign(total, cells("thread - lane * spacing")))
        self.emit("LOCAL_BARRIER;")
