"""The launches that a GPU makes of generated kernels."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from xtensor._backends.kernels import halves, source
from xtensor._backends.kernels.ir import Kernel
from xtensor._backends.kernels.render_gpu import GpuRenderer
from xtensor._backends.kernels.schedule import Limits, Schedule, choose, following, in_patches
from xtensor._core import dtypes
from xtensor._core.dtypes import DType

# A pass of so few turns is quicker to repeat, in so many groups to a compute unit, than to launch.
_FEW_TURNS, _FEW_GROUPS = 4, 8


class Pass(NamedTuple):
    """One launch: its words are the caller's scalars and then `words`."""

    source: str
    groups: int
    words: bytes
    pointers: tuple[int, ...]
    raises: bool  # if so, it takes the fault buffer last
    exact: bool  # its words are worth writing into the source


class Plan(NamedTuple):
    """The launches of a kernel. Scratch arrays follow the kernel's own pointers."""

    passes: tuple[Pass, ...]
    scratch: tuple[tuple[int, DType], ...]
    limits: Limits
    again: Callable[[Limits], "Plan"]  # the same work within other limits


def plan(
    kernel: Kernel,
    limits: Limits,
    *,
    aligned: bool,
    exact: bool,
    scalar_words: int,
    like: Schedule | None = None,
) -> Plan:
    """Generate a kernel.

    If `exact`, it is laid out for these very sizes and strides, and no two of its pointers may
    reach the same memory. With `like`, it reduces in the order of that schedule.
    """
    again = functools.partial(plan, kernel, aligned=aligned, exact=exact, scalar_words=scalar_words)
    renderers, scratch = _renderers(kernel, limits, aligned, exact, scalar_words, like)
    passes = tuple(_pass([each]) for each in renderers)
    return Plan(passes, tuple(scratch), limits, functools.cache(again))


def _renderers(
    kernel: Kernel,
    limits: Limits,
    aligned: bool,
    exact: bool = True,
    scalar_words: int = 0,
    like: Schedule | None = None,
) -> tuple[list[GpuRenderer], list[tuple[int, DType]]]:
    """One for each pass over the reduced axes, and their scratch arrays."""
    renderers: list[GpuRenderer] = []
    scratch: list[tuple[int, DType]] = []
    while True:
        kernel = in_patches(halves.widened(kernel).simplified(keeps_order=like is not None))
        schedule = (
            following(kernel, like)
            if like
            else choose(kernel, limits, aligned=aligned, exact=exact)
        )
        like = None
        if schedule.parts == 1:
            return [*renderers, GpuRenderer(kernel, schedule, limits, exact, scalar_words)], scratch
        known = len(kernel.pointers)
        partial, kernel = kernel.split(schedule.parts)
        scratch += [(schedule.parts * kernel.rows, dtype) for dtype in kernel.pointers[known:]]
        renderers.append(GpuRenderer(partial, schedule, limits, exact, scalar_words))


def plan_together(kernels: list[Kernel], aligned: list[bool], limits: Limits) -> Plan:
    """One launch for several simplified kernels with the same pointers and no reductions."""
    kernels = list(map(halves.widened, kernels))
    renderers = [
        GpuRenderer(kernel, choose(kernel, limits, aligned=each, exact=True), limits, True, 0)
        for kernel, each in zip(kernels, aligned, strict=True)
    ]
    return Plan((_pass(renderers),), (), limits, functools.partial(plan_together, kernels, aligned))


def plan_in_turn(kernels: list[Kernel], aligned: list[bool], limits: Limits) -> Plan:
    """For kernels with the same pointers, in order. A small pass becomes the start of the next."""
    renderers: list[GpuRenderer] = []
    scratch: list[tuple[int, DType]] = []
    for kernel, each in zip(kernels, aligned, strict=True):
        pointers = (*kernel.pointers, *(dtype for _, dtype in scratch))
        own, more = _renderers(kernel._replace(pointers=pointers), limits, each)
        renderers, scratch = renderers + own, scratch + more
    passes: list[Pass] = []
    while renderers:
        prologue = renderers.pop(0) if renderers[1:] and _can_repeat(*renderers[:2]) else None
        passes.append(_pass([renderers.pop(0)], prologue))
    again = functools.partial(plan_in_turn, kernels, aligned)
    return Plan(tuple(passes), tuple(scratch), limits, again)


def _can_repeat(first: GpuRenderer, second: GpuRenderer) -> bool:
    """Whether each group of `second` may do all of `first` for itself, storing the same values."""
    stored = [{store.access.pointer for store in each.kernel.stores} for each in (first, second)]
    read = {step.access.pointer for step in first.kernel.steps if step.access}
    is_small = first.groups == 1 and first.turns <= _FEW_TURNS and not first.kernel.raises
    is_steady = read.isdisjoint(stored[0]) and stored[1].isdisjoint(read | stored[0])
    return is_small and is_steady and second.groups <= _FEW_GROUPS * first.limits.compute_units


def _pass(renderers: list[GpuRenderer], prologue: GpuRenderer | None = None) -> Pass:
    """A launch in which each renderer's kernel gets a range of the groups."""
    lines: list[str] = []
    groups, last, words = 0, renderers[-1], b""
    if prologue:
        body = [line.replace("return;", "break;") for line in prologue.render()]
        lines += ["do {", "    const i64 group = 0;", *body, "} while (0);", "BARRIER;"]
        words = prologue.words
    for renderer in renderers:
        renderer.words = words
        start = renderer.word(groups) if groups else "0"
        body = [f"    const i64 group = (i64)GROUP_ID - {start};", *renderer.render()]
        groups += renderer.groups
        if len(renderers) > 1:
            body = [f"if (GROUP_ID < {renderer.word(groups)}) {{", *body, "return; }"]
        lines += body
        words = renderer.words
    everyone = [prologue, *renderers] if prologue else renderers
    used = sorted({pointer for each in everyone for pointer in each.kernel.used_pointers()})
    pointers = {f"p{pointer}": last.kernel.pointers[pointer] for pointer in used}
    if raises := any(each.kernel.raises for each in renderers):
        pointers["faults"] = dtypes.int64
    widths = dict(sorted((name, each.row_width) for each in everyone for name in each.shared()))
    shared = [f"    SHARED {name}[{width}][GROUP_SIZE];" for name, width in widths.items()]
    dialect, size, count = last.limits.dialect, last.limits.group_size, last.next_word
    head = source.opening(dialect, pointers, count, size, restrict=last.exact and not prologue)
    text = source.complete(dialect, "\n".join((head, *shared, *lines, "}")))
    return Pass(text, groups, words, tuple(used), raises, last.exact)
