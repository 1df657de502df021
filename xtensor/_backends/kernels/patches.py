"""Loads that hold only in a part of the box, as `roll` and `pad` give them.

A GPU's thread just tests its own index. A CPU's compiler would lose its vectors over such a test,
so there a stretch of elements is read from its patch in place, or else first gathered on the stack.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xtensor._backends.kernels import source
from xtensor._backends.kernels.ir import Access, Step
from xtensor._core.elementwise_ops import Elementwise

# `c if a else b`, where `c` is in memory and is read only if `a`: elsewhere it is out of bounds.
PATCH = Elementwise("patch", NotImplemented, register=False)
# Whether `a` holds, and the position `b` lies from `c` on and below `d`.
INSIDE = Elementwise("inside", NotImplemented, register=False, i="a & (b >= c) & (b < d)")


def is_patch(step: Step) -> bool:
    """Whether it is a load with a condition, and a value for where that fails."""
    return step.kind == "load" and bool(step.args)


class _Patch(NamedTuple):
    """A load, and the positions that have to lie within their bounds."""

    load: Access
    tests: list[tuple[Access, int, int]]


def _patches(steps: Sequence[Step], number: int, axis: int) -> tuple[list[_Patch], Step] | None:
    """Those of a step from the top down, and the constant under them, if that is all there is."""
    found, step = [], steps[number]
    while is_patch(step) and step.access:
        found.append(_Patch(step.access, []))
        test, step = (steps[arg] for arg in step.args)
        while test.op is INSIDE:
            test, place, low, high = (steps[arg] for arg in test.args)
            if (place.kind, low.kind, high.kind) != ("position", "constant", "constant"):
                return None
            if place.access is None or place.access.strides[axis] not in (0, 1):
                return None
            found[-1].tests.append((place.access, low.value, high.value))
        if test.kind != "constant":
            return None
    return (found, step) if found and step.kind == "constant" else None


def gathering(
    steps: Sequence[Step], number: int, axis: int, width: int, address: Callable[[Access], str]
) -> list[str] | None:
    """C that points `patched<number>` at a step's `count` values from `base` on along `axis`."""
    if (known := _patches(steps, number, axis)) is None:
        return None
    (patches, under), name, code = known, f"patched{number}", steps[number].dtype._code
    lines = [f"{code} room{number}[{width}];", f"const {code} *{name} = room{number};", "{"]
    lines.append(f"const i64 i{axis} = base;")
    choices, copies, is_bare = [], list[str](), "1"
    for n, (load, tests) in enumerate(patches):
        lines.append(f"i64 from{n} = 0, to{n} = count;")
        for place, low, high in tests:
            at = f"({address(place)})"
            if place.strides[axis]:
                lines.append(f"from{n} = GREATER(from{n}, {low} - {at});")
                lines.append(f"to{n} = LESSER(to{n}, {high} - {at});")
            else:
                lines.append(f"if ({at} < {low} || {at} >= {high}) to{n} = 0;")
        start, stride = f"p{load.pointer} + ({address(load)})", load.strides[axis]
        if stride == 1:
            choices.append(f"if ({is_bare} && to{n} - from{n} == count) {name} = {start}; else")
        each = f"for (i64 k = from{n}; k < to{n}; k++)"
        copies.insert(0, f"{each} room{number}[k] = ({start})[k * {stride}];")
        is_bare += f" && from{n} >= to{n}"
    constant = source.literal(under.value, under.dtype)
    fill = f"for (int k = 0; k < {width}; k++) room{number}[k] = {constant};"
    return [*lines, *choices, "{", fill, *copies, "}", "}"]
