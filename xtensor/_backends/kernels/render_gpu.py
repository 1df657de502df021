"""A scheduled kernel as CUDA C or OpenCL C."""

import math
import struct

from xtensor._backends.kernels import source
from xtensor._backends.kernels.ir import Access, Kernel, Step, Store, identity
from xtensor._backends.kernels.render import NO_POSITION, Renderer, combine
from xtensor._backends.kernels.schedule import (
    VECTOR,
    Limits,
    Schedule,
    ceil_div,
    is_vector,
    power_of_two,
    vector_of,
)
from xtensor._core.layout import Shape
from xtensor._core.primitives import SUM

# A row that is read more than once stays in registers if it takes no more than this many.
_HELD_VALUES = 64
_STRETCH = 32


def _is_special(constant: Step) -> bool:
    value = constant.value
    return constant.dtype.kind == "c" or abs(value) in (0, 1, math.inf) or value != value


def _literals(kernel: Kernel) -> set[Step]:
    """The constants whose folding by a compiler could change a rounding or a sign."""
    steps, fixed, folded = kernel.steps, set[int](), set[int]()
    for number, step in enumerate(steps):
        if step.kind == "constant" or (step.kind == "compute" and fixed.issuperset(step.args)):
            fixed.add(number)
    for number, step in reversed(list(enumerate(steps))):
        is_costly = step.kind == "compute" and step.op.costly
        if number in folded or (is_costly and steps[step.args[-1]].dtype.kind in "fc"):
            folded.update(fixed.intersection(step.args))
        if step.kind == "constant" and step.dtype.kind in "fc" and _is_special(step):
            folded.add(number)
    return {steps[number] for number in folded}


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


class GpuRenderer(Renderer):
    """Step n is the array `vn`, with one entry for each element of a thread's vector."""

    def __init__(
        self, kernel: Kernel, schedule: Schedule, limits: Limits, exact: bool, scalar_words: int
    ) -> None:
        super().__init__(_general(kernel) if schedule.is_general else kernel)
        self.schedule, self.limits, self.exact = schedule, limits, exact
        self.first_word, self.words = scalar_words, b""
        self.literals = _literals(kernel)
        self.width = schedule.width
        self.row_width = self.width if schedule.along_rows else 1
        self.axis = self.kernel.kept[-1] if schedule.along_rows else len(self.kernel.shape) - 1
        self.rows = kernel.rows // self.row_width
        self.columns = kernel.columns * self.row_width // self.width
        self.turns = ceil_div(self.columns, schedule.lanes)
        self.groups = ceil_div(self.rows * schedule.parts, limits.group_size // schedule.lanes)
        self.held: frozenset[int] = frozenset()  # steps with a register for each turn
        self.known: frozenset[int] = frozenset()  # those of them that have been computed

    @property
    def next_word(self) -> int:
        return self.first_word + len(self.words) // 8

    def word(self, value: int) -> str:
        """C for an integer that the launch supplies."""
        self.words += struct.pack("q", value)
        return f"WORD({self.next_word - 1})"

    def number(self, value: int) -> str:
        """C for a size, stride or offset."""
        return f"(INDEX){self.word(value)}"

    def formula(self, step: Step, names: list[str]) -> str:
        """Constants are words too, since some of them follow the shape, as a mean's does."""
        if step.kind != "constant" or step in self.literals:
            return super().formula(step, names)
        text = source.from_words(self.next_word, step.dtype)
        self.words += source.scalar_words(step.value, step.dtype)
        return text

    def render(self) -> list[str]:
        kernel = self.kernel
        self.emit(f"typedef {'i32' if kernel.fits_32_bits() else 'i64'} INDEX;")
        self._find_row()
        self._compute(self.row_steps(0))
        self._hold_repeated()
        for level, roots in enumerate(self.loops, 1):
            self._loop(self.reductions(level), roots, self.sweeping * (level == len(self.loops)))
            self._compute(self.row_steps(level))
        self.emit("if (is_live && lane == 0) {")
        for store in kernel.stores:
            if store not in self.sweeping:
                self._store(store.step, store.access, self.row_width)
        self.emit("}")
        return self.lines

    def shared(self) -> list[str]:
        """The type and name of each local array, which has a cell for each thread and row."""
        totals = [step for step in self.kernel.steps if step.kind == "reduce"]
        names = [f"{step.dtype._code} shared_{step.dtype._code}" for step in totals]
        names += ["i64 shared_positions" for step in totals if step.op.gives_position]
        return names * (self.schedule.lanes > 1)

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
            "INDEX job = (INDEX)group * slots + slot;",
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
        return " + ".join([*terms, self.number(access.offset)] if access.offset else terms)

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
            names = [self._name(arg) for arg in step.args]
            if access is None:
                winner = step.kind == "winner"
                value = f"at{step.args[0]}[k]" if winner else self.formula(step, names)
            elif step.kind == "load" and not names and width > 1 and is_vector(access, self.axis):
                place = f"p{access.pointer} + {self._address(access)}"
                for kind, part, fields in self._vectors(number, access):
                    four = f"four{number}_{part}"
                    self.emit(f"const {kind} {four} = ((GLOBAL const {kind} *)({place}))[{part}];")
                    for field, names in fields.items():
                        self.emit(f"{names[0]} = {four}.{field};")
                        self.emit(*(f"{upper} = {four}.{field} >> 16;" for upper in names[1:]))
                continue
            else:
                value = self._address(access)
                if width > 1:
                    value += f" + k * {self._stride(access.strides[self.axis])}"
                if step.kind == "load":
                    value = self.load(step, value, names)
            self._each(width, f"{name} = {value};")

    def _vectors(self, number: int, access: Access) -> list[tuple[str, int, dict[str, list[str]]]]:
        """How a step's elements lie in memory: each vector's type, number and fields' contents."""
        dtype, name = self.kernel.steps[number].dtype, self._name(number)
        names = [name.replace("[k]", f"[{k}]") for k in range(self.width)]
        if self.width == vector_of(dtype) > VECTOR and is_vector(access, self.axis, self.width):
            return [("u32x4", 0, {f: names[2 * n : 2 * n + 2] for n, f in enumerate("xyzw")})]
        return [
            (f"{dtype._code}x4", part, {f: [names[4 * part + n]] for n, f in enumerate("xyzw")})
            for part in range(self.width // VECTOR)
        ]

    def _store(self, number: int, access: Access, width: int) -> None:
        name, place = self._name(number), f"p{access.pointer} + {self._address(access)}"
        if self.schedule.parts > 1 and not self.kernel.sweeps(access):
            place += f" + part * rows * {self.row_width}"
        if width > 1 and is_vector(access, self.axis):
            for kind, part, fields in self._vectors(number, access):
                self.emit("{", f"{kind} four;")
                for field, (lower, *upper) in fields.items():
                    value = f"(u16){lower} | (u32){upper[0]} << 16" if upper else lower
                    self.emit(f"four.{field} = {value};")
                self.emit(f"((GLOBAL {kind} *)({place}))[{part}] = four;", "}")
        else:
            step = self._stride(access.strides[self.axis]) if width > 1 else "0"
            self._each(width, f"({place})[k * {step}] = {name};")

    def _hold_repeated(self) -> None:
        """Keep in registers what several loops would read from memory, or work hard for."""
        if not self.exact or not self.limits.is_gpu or self.schedule.parts > 1:
            return
        steps, repeated = self.kernel.steps, self.repeated_steps()
        held = [number for number in repeated if steps[number].kind == "load"]
        held += filter(self.is_costly, repeated)
        if held and self.groups < self.limits.compute_units:  # no other group hides a late load
            late = self.column_steps(self.loops[-1], frozenset(repeated))
            held += (n for n in late if steps[n].kind == "load" and not steps[n].args)
        held = held[: _HELD_VALUES // (self.turns * self.width)]
        for number in held:
            code = self.kernel.steps[number].dtype._code
            self.emit(f"{code} v{number}[{power_of_two(self.turns)}][{self.width}];")
        self.held = frozenset(held)
        if held:  # in a loop of their own, all the loads are under way at once
            self._open_loop([number for number in held if steps[number].kind == "load"])
            self.emit("}", "}")

    def _open_loop(self, roots: list[int], *, in_stretches: bool = False) -> None:
        """Open two blocks that run over this thread's columns, and compute `roots` there."""
        if self.held:  # rounded up, so that rows of similar lengths share a source
            self.emit(
                f"UNROLL for (int turn = 0; turn < {power_of_two(self.turns)}; turn++) {{",
                "const INDEX column = lane + turn * lanes;",
                f"if (turn < {self.number(self.turns)} && column < columns) {{",
            )
        else:
            split = self.schedule.parts > 1
            start = "part * stretch" if split else "0"
            stop = "LESSER((part + 1) * stretch, columns)" if split else "columns"
            is_sum_of_parts = self.schedule.along_rows and self.width == 1 and self.turns <= 16
            count = 8 if is_sum_of_parts else 4
            unroll = f'_Pragma("unroll {count}") ' if self.limits.is_gpu and self.turns > 4 else ""
            outer = "{"
            if in_stretches:
                step = f"{_STRETCH} * lanes"
                outer = f"for (INDEX from = {start}; from < {stop}; from += {step}) {{"
                start, stop = "from", f"LESSER(from + {step}, {stop})"
            self.emit(
                outer,
                f"{unroll}for (INDEX column = {start} + lane; column < {stop}; column += lanes) {{",
            )
        self._unravel("column", self.kernel.reduced)
        numbers = self.column_steps(roots, self.known)
        self._compute(numbers)
        self.known |= self.held.intersection(numbers)

    def _loop(self, numbers: list[int], roots: list[int], stores: list[Store]) -> None:
        """Complete the reductions `numbers`, and make `stores` on the way."""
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
        # A thread that adds many terms sets their sum aside after each stretch, and goes on with
        # only the rounding error of that. Costly steps would lose their vectors by it on a CPU.
        longest = max(_STRETCH, _HELD_VALUES * self.limits.is_gpu)
        is_long = self.turns > longest * self.schedule.parts
        is_long &= self.schedule.is_given or not any(map(self.is_costly, self.column_steps(roots)))
        sums = [n for n in numbers if is_long and steps[n].op is SUM and steps[n].dtype.kind == "f"]
        self.emit(*(f"{steps[n].dtype._code} aside{n}[{self.width}] = {{0}};" for n in sums))
        self._open_loop(roots, in_stretches=bool(sums))
        for number in numbers:
            term = [self._name(arg) for arg in steps[number].args]
            self._each(self.width, combine(steps[number], total(number, "k"), term))
        if stores:
            self.emit("if (is_live) {")
            for store in stores:
                self._store(store.step, store.access, self.width)
            self.emit("}")
        self.emit("}")
        for n in sums:
            own, aside = f"v{n}[k]", f"aside{n}[k]"
            both = f"const {steps[n].dtype._code} both = {aside} + {own};"
            error = f"IS_FINITE(both) ? {own} - (both - {aside}) : 0"
            self._each(self.width, f"{both} {own} = {error}; {aside} = both;")
        self.emit("}")
        for n in sums:
            self._each(self.width, f"v{n}[k] += aside{n}[k];")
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
