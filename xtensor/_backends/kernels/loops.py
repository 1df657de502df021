"""A whole loop as one kernel. Each lane keeps a few numbers in registers, and needs no other."""

import itertools
from typing import NamedTuple

from xtensor._backends.kernels import halves, source
from xtensor._backends.kernels.ir import Access, Step, Store
from xtensor._backends.kernels.render import formula
from xtensor._backends.kernels.schedule import Limits, ceil_div
from xtensor._core import dtypes
from xtensor._core.dtypes import DType

GPU_GROUP = 32  # small, so that a few lanes spread over many compute units
_CPU_LANES = 32  # enough to hide the latency of each step
# Without `fma`, `sin` and its kin are long routines. With dozens, Mesa builds a kernel for minutes.
_MOST_ROUTINES = 8
_BRACES = "for", "while", "end"


class LoopKernel(NamedTuple):
    """An access has two strides: for the lane and for the trip.

    A load with an argument reads `value` elements further for each of that, or 0 if it is negative.

    The body may have loops of its own, each up to an "end". A "for" counts up to its argument,
    which is at most `value`, and a "while" runs as long as any of its arguments is true. A
    "variable" starts as its argument, and "assign" gives its first argument the second. A "store"
    writes its second argument where a load would read.
    """

    lanes: int
    steps: tuple[Step, ...]
    state: dict[int, Store]  # by a load: what replaces it after each trip, and is stored at last
    stores: tuple[Store, ...]  # made on each trip
    flags: tuple[int, ...]  # loads of the state. If there are any, a lane ends once all are false
    pointers: tuple[DType, ...]
    fuel: int = 0  # after so many trips of its "while"s it sets the last pointer's bool, and ends

    def has(self, kind: str) -> bool:
        """Whether a step is of this kind."""
        return any(step.kind == kind for step in self.steps)

    @property
    def work(self) -> int:
        """The steps of one trip, if each "while" makes one."""
        total, repeats = 1, [1]
        for step in self.steps:
            if step.kind == "end":
                repeats.pop()
            elif step.kind in _BRACES:
                repeats.append(repeats[-1] * (step.value or 1))
            total += repeats[-1]
        return total

    @property
    def raises(self) -> bool:
        """Whether a step may report a fault."""
        return any(step.kind == "compute" and step.op.raises for step in self.steps)

    def suits(self, limits: Limits) -> bool:
        """Whether a device can launch it, and builds it in good time."""
        routines = sum(step.kind == "compute" and step.op.costly for step in self.steps)
        is_short = limits.has_fma or routines <= _MOST_ROUTINES
        is_short &= not (limits.trips and self.has("end"))
        return is_short and limits.takes(len(self.pointers) + 1, bytes(24))


def for_gpu(kernel: LoopKernel, dialect: str, group_size: int) -> str:
    """It takes the pointers and any faults, and as words the first trip, their count and step."""
    head = source.opening(dialect, _pointers(kernel), 3, group_size, restrict=True)
    lines = [head, "const i64 start = WORD(0), length = WORD(1), direction = WORD(2);"]
    lines += ["const i64 lane = THREAD_ID;", f"if (lane >= {kernel.lanes}) return;"]
    lines += _body(kernel, 1, "{ const int k = 0;", "")
    return source.complete(dialect, "\n".join([*lines, "}"]))


def for_cpu(kernel: LoopKernel) -> tuple[str, int]:
    """The source and its units of work. A last pointer is to the three numbers of the trips."""
    width = min(kernel.lanes, _CPU_LANES)
    pointers = _pointers(kernel) | {"range": dtypes.int64}
    parameters = ", ".join(f"{dtype._code} *restrict {name}" for name, dtype in pointers.items())
    count = f"LESSER({kernel.lanes} - base, {width})" if kernel.lanes % width else width
    each = "for (int k = 0; k < count; k++) { const i64 lane = base + k;"
    arguments = ", ".join(f"pointers[{number}]" for number in range(len(pointers)))
    lines = [
        f"static void work({parameters}, const i64 base) {{",
        "const i64 start = range[0], length = range[1], direction = range[2];",
        f"const int count = {count};",
        *_body(kernel, width, each, "" if kernel.raises or width == 1 else "SIMD "),
        "}",
        "void run(void **pointers, i64 first, i64 last) {",
        f"for (i64 unit = first; unit < last; unit++) work({arguments}, unit * {width});",
        "}",
    ]
    return source.complete("c", "\n".join(lines)), ceil_div(kernel.lanes, width)


def _pointers(kernel: LoopKernel) -> dict[str, DType]:
    pointers = {f"p{number}": dtype._bits for number, dtype in enumerate(kernel.pointers)}
    return pointers | {"faults": dtypes.int64} if kernel.raises else pointers


def _widened(kernel: LoopKernel) -> LoopKernel:
    new = halves.Widening(kernel.steps)
    return kernel._replace(
        steps=tuple(new.steps),
        state={new.stored[old]: new.store(item) for old, item in kernel.state.items()},
        stores=tuple(map(new.store, kernel.stores)),
        flags=tuple(new.values[number] for number in kernel.flags),
    )


def _stretches(steps: tuple[Step, ...]) -> list[int]:
    """For each step, how many braces of inner loops there have been."""
    return list(itertools.accumulate(int(step.kind in _BRACES) for step in steps))


def _lasting(kernel: LoopKernel) -> set[int]:
    """The steps that are needed beyond their own stretch, and so are kept for each lane."""
    steps, stretches = kernel.steps, _stretches(kernel.steps)
    uses = [(arg, stretches[number]) for number, step in enumerate(steps) for arg in step.args]
    uses += [(new, stretches[-1]) for new, _ in (*kernel.stores, *kernel.state.values())]
    return {n for n, stretch in uses if stretch != stretches[n] and steps[n].kind != "for"}


def _body(kernel: LoopKernel, width: int, each: str, simd: str) -> list[str]:
    """`each` opens a block for every `lane`, which is number `k` of `width`.

    All loops are around such blocks, so that a CPU has vectors of lanes.
    """
    kernel = _widened(kernel)
    steps = kernel.steps
    fixed = [n for n, s in enumerate(steps) if s.access and not (s.access.strides[1] or s.args)]
    kept = _lasting(kernel).union(fixed)
    names = [f"v{number}{'[k]' * (number in kept)}" for number in range(len(steps))]

    def address(access: Access) -> str:
        terms = [f"{a} * {n}" for a, n in zip(("lane", "trip"), access.strides, strict=True) if n]
        return " + ".join([*terms, str(access.offset)])

    def value(step: Step) -> str:
        args = [names[arg] for arg in step.args]
        if step.access is None:
            return args[0] if step.kind == "variable" else formula(step, args, steps)
        if step.kind == "position":
            return address(step.access)
        if not args:
            return f"p{step.access.pointer}[{address(step.access)}]"
        element = f"p{step.access.pointer}[{address(step.access)} + {args[0]} * {step.value}]"
        return f"{args[0]} < 0 ? {source.literal(0, step.dtype)} : {element}"

    def store(number: int, access: Access, shift: str = "") -> str:
        only = "if (lane == 0) " if kernel.lanes > 1 and not access.strides[0] else ""
        return f"{only}p{access.pointer}[{address(access)}{shift}] = {names[number]};"

    def unless(flags: tuple[int, ...]) -> list[str]:
        goes = " | ".join(names[number] for number in flags)
        return ["int goes = 0;", each, f"goes |= {goes};", "}", "if (!goes) break;"]

    def brace(number: int, step: Step) -> list[str]:
        if step.kind == "for":
            return [f"for (i64 v{number} = 0; v{number} < v{step.args[0]}[0]; v{number}++) {{"]
        if step.kind == "end":
            return ["}"]
        give_up = f"if (--fuel < 0) {{ p{len(kernel.pointers) - 1}[0] = 1; return; }}"
        return ["for (;;) {", *unless(step.args), give_up]

    def statements(number: int, step: Step) -> list[str]:
        if step.kind in _BRACES:
            return ["}", *brace(number, step), simd + each]
        if step.kind == "assign":
            return [f"{names[step.args[0]]} = {names[step.args[1]]};"]
        if step.kind == "store" and step.access:
            return [store(step.args[1], step.access, f" + {names[step.args[0]]} * {step.value}")]
        # With `const`, clang tries to evaluate chains of choices, which takes exponential time.
        return [f"{f'{step.dtype._code} ' * (number not in kept)}{names[number]} = {value(step)};"]

    lines = [f"{steps[n].dtype._code} v{n}[{width}];" for n in sorted(kept)]
    lines += [f"i64 fuel = {kernel.fuel};"] * bool(kernel.fuel)
    lines += [each, *(f"{names[n]} = {value(steps[n])};" for n in fixed), "}"]
    lines.append("for (i64 done = 0, trip = start; done < length; done++, trip += direction) {")
    lines += [*(unless(kernel.flags) if kernel.flags else ()), simd + each]
    for number in sorted(set(range(len(steps))).difference(fixed)):
        lines += statements(number, steps[number])
    lines += [store(*item) for item in kernel.stores]
    for old, (new, _) in kernel.state.items():
        lines.append(f"{steps[old].dtype._code} next{old} = {names[new]};")
    lines += [*(f"{names[old]} = next{old};" for old in kernel.state), "}", "}"]
    return [*lines, each, *(store(old, item.access) for old, item in kernel.state.items()), "}"]
