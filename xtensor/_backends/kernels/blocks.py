"""The steps that blocked factorizations are made of, on views of (count, rows, columns).

Sizes and strides reach the kernels as launch words, so each is built once for a dtype.
"""

import functools
from typing import Any

from xtensor._backends.kernels import products, source
from xtensor._backends.kernels.backend import KernelBackend
from xtensor._backends.kernels.runtime import planned
from xtensor._backends.kernels.schedule import SERIAL_TERMS, Limits, ceil_div, power_of_two
from xtensor._core import elementwise_ops as ops, views
from xtensor._core.array import Array
from xtensor._core.dtypes import DType
from xtensor._core.layout import Shape, extent
from xtensor._core.primitives import SUM

BLOCK = 32  # the columns of a panel
WARP = 32
_STRIP_BYTES = 512  # of a thread's registers
_STACKED_ROWS = 1024  # for which a CPU's thread always has room
_COPIED_ROWS = 8
_TILED_WORK = 1 << 22
_LEAST_DEPTH = 16  # of a part of a product; along it the rounding of equal terms adds up


def strides(**arrays: Array) -> dict[str, int]:
    """Each array's strides, as the numbers `<name>_batch`, `<name>_row` and `<name>_column`."""
    return {
        f"{name}_{axis}": stride
        for name, x in arrays.items()
        for axis, stride in zip(("batch", "row", "column"), x._strides, strict=False)
    }


def sizes(x: Array) -> dict[str, int]:
    """The shape as the numbers `count`, `rows` and `columns`."""
    return dict(zip(("count", "rows", "columns"), x._shape, strict=True))


def cut(x: Array, rows: range, columns: range | None = None) -> Array:
    """A view of some rows and columns; the latter are all by default."""
    x = views.narrow(x, 1, rows.start, len(rows))
    return x if columns is None else views.narrow(x, 2, columns.start, len(columns))


def panels(size: int) -> list[range]:
    """The numbers up to `size`, a block at a time."""
    return [range(first, min(first + BLOCK, size)) for first in range(0, size, BLOCK)]


def diagonal(x: Array) -> Array:
    """A view of the diagonals."""
    batch, down, across = x._strides
    return x._view((x._shape[0], min(x._shape[1:])), (batch, down + across))


def identity(backend: KernelBackend, shape: Shape, dtype: DType) -> Array:
    """New matrices with ones on the diagonal."""
    out = backend.zeros(shape, dtype)
    backend.write(diagonal(out), 1)
    return out


def triangle(backend: KernelBackend, x: Array, *, lower: bool) -> Array:
    """A copy of one triangle, with zeros for the rest."""
    out = backend.empty(shape=x._shape, dtype=x._dtype)
    (count, rows, columns), arrays = x._shape, {"x": x, "out": out}
    steps = ceil_div(rows, _COPIED_ROWS)
    numbers = sizes(x) | strides(x=x) | {"lower": lower, "steps": steps}
    threads = count * steps * columns
    backend.launcher.run_template("matrix_triangle.c", threads, arrays, numbers, STEP=_COPIED_ROWS)
    return out


@functools.cache
def _arithmetic(kind: str) -> str:
    return "".join(map(source.template, (f"matrix_{kind}.h", "matrix_teams.h")))


def run(
    backend: KernelBackend,
    name: str | tuple[str, ...],
    threads: int,
    arrays: dict[str, Array],
    numbers: dict[str, int],
    **settings: Any,
) -> None:
    """Launch a template that computes in the first array's dtype, real or complex.

    If it has the number `code`, it may report that fault.
    """
    kind = "complex" if next(iter(arrays.values()))._dtype.kind == "c" else "real"
    arithmetic = _arithmetic(kind)
    if "code" in numbers:
        arrays = arrays | {"faults": backend.faults.buffer}
    backend.launcher.run_template(name, threads, arrays, numbers, ARITHMETIC=arithmetic, **settings)
    if numbers.get("code"):
        backend.launcher.expect_fault()


def team_size(limits: Limits) -> int:
    """The most threads that work on one matrix."""
    return limits.group_size if limits.is_gpu else 1


def launch_teams(
    backend: KernelBackend,
    limits: Limits,
    name: str | tuple[str, ...],
    count: int,
    lanes: int,
    arrays: dict[str, Array],
    numbers: dict[str, int],
    settings: dict[str, Any],
) -> None:
    """Launch a template with `count` teams of `lanes` threads, which `limits` allow."""
    numbers = numbers | {"count": count, "lanes": lanes}
    run(backend, name, count * lanes, arrays, numbers, group_size=team_size(limits), **settings)


def run_teams(
    backend: KernelBackend,
    name: str | tuple[str, ...],
    count: int,
    rows: int,
    arrays: dict[str, Array],
    numbers: dict[str, int],
    *,
    holds: bool = False,
) -> None:
    """Launch a template with `count` teams: a thread to each of the `rows`, if a group can.

    One that `holds` its rows in registers is told how many a thread has, as `$OWN`.
    """

    def launch(limits: Limits) -> None:
        lanes = min(power_of_two(rows), team_size(limits))
        settings = {"OWN": ceil_div(rows, lanes)} if holds else {}
        launch_teams(backend, limits, name, count, lanes, arrays, numbers, settings)

    planned(launch, backend.runtime.limits)


def run_strips(
    backend: KernelBackend,
    name: str,
    panel: Array,
    arrays: dict[str, Array],
    numbers: dict[str, int],
    *,
    sums_columns: bool = False,
) -> None:
    """Launch a team for each matrix of `panel`, as `matrix_strips.h` describes.

    If it `sums_columns`, each thread needs a cell of local memory for each column of a strip.
    """
    (count, rows, width), itemsize = panel._shape, panel._dtype.itemsize
    reach = max(*numbers.values(), count, *extent(panel._shape[1:], panel._strides[1:], 0))

    def launch(limits: Limits) -> None:
        size = team_size(limits)
        own = power_of_two(ceil_div(rows, size))
        if own > 1:  # with fewer kernels to build
            own = max(own, 4 if limits.is_gpu else _STACKED_ROWS)
        room = min(_STRIP_BYTES // own, limits.local_bytes // (2 * size) if sums_columns else 1024)
        strip = min(
            8 if width <= 8 else BLOCK, size, max(power_of_two(room // itemsize + 1) // 2, 1)
        )
        lanes = max(min(power_of_two(rows), size), strip)
        is_unrolled = limits.is_gpu and not limits.trips and own * itemsize <= _STRIP_BYTES
        settings: dict[str, Any] = {"OWN": own, "STRIP": strip, "IS_UNROLLED": int(is_unrolled)}
        settings["INDEX"] = "i32" if reach < 2**30 else "i64"
        names = "registers.h", "matrix_strips.h", name
        launch_teams(backend, limits, names, count, lanes, arrays, numbers, settings)

    planned(launch, backend.runtime.limits)


def _suits_tiles(backend: KernelBackend, a: Array, b: Array) -> bool:
    """Whether the tiled product pays for its build, and fills its tiles."""
    (count, rows, depth), columns, limits = a._shape, b._shape[2], backend.runtime.limits
    is_large = count * rows * columns * depth >= _TILED_WORK
    return limits.is_gpu and not limits.trips and is_large and min(rows, columns, depth) >= BLOCK


def _conjugate_if(backend: KernelBackend, is_wanted: bool, x: Array) -> Array:
    is_complex = x._dtype.kind == "c"
    return backend.map(ops.CONJ, (x,), x._shape, x._dtype) if is_wanted and is_complex else x


def _multiply(
    backend: KernelBackend, c: Array, a: Array, b: Array, parts: int = 1, **flags: bool
) -> None:
    limits, itemsize = backend.runtime.limits, c._dtype.itemsize
    (count, rows, depth), columns = a._shape, b._shape[2]
    if limits.is_gpu:
        own_m, own_n = (8 if itemsize <= 8 else 4), 4
        lanes = min(power_of_two(ceil_div(columns, own_n)), WARP)
    else:
        own_m, own_n, lanes = 4, 64 // itemsize, 1
    threads_m, threads_n = ceil_div(rows, own_m), ceil_div(columns, own_n * lanes) * lanes
    numbers = {"count": count, "rows": rows, "columns": columns, "depth": depth, "lanes": lanes}
    numbers |= {"threads_m": threads_m, "threads_n": threads_n, **strides(a=a, b=b, c=c)}
    numbers["part_depth"] = ceil_div(depth, parts)
    for flag in ("conjugate_a", "conjugate_b", "upper_only", "is_product"):
        numbers[flag] = flags.get(flag, False)
    threads, arrays = parts * count * threads_m * threads_n, {"c": c, "a": a, "b": b}
    settings = {"OWN_M": own_m, "OWN_N": own_n, "HAS_VECTORS": int(not limits.is_gpu)}
    run(backend, "matrix_update.c", threads, arrays, numbers, **settings)


def subtract_product(
    backend: KernelBackend,
    c: Array,
    a: Array,
    b: Array,
    *,
    conjugate_a: bool = False,
    upper_only: bool = False,
) -> None:
    """`c -= a @ b`. With `upper_only`, what lies below the diagonal may be left out."""
    is_turned = not upper_only and abs(c._strides[1]) == 1  # the kernels want row-major results
    if _suits_tiles(backend, a, b):
        a = _conjugate_if(backend, conjugate_a, a)
        c, a, b = (c.mT, b.mT, a.mT) if is_turned else (c, a, b)
        products.for_any_shape(backend, a, b, minuend=c, upper_only=upper_only)
    elif is_turned:
        _multiply(backend, c.mT, b.mT, a.mT, conjugate_b=conjugate_a)
    else:
        _multiply(backend, c, a, b, conjugate_a=conjugate_a, upper_only=upper_only)


def product(backend: KernelBackend, a: Array, b: Array, *, conjugate_a: bool = False) -> Array:
    """`a @ b`, summed in parts if it is deep: to fill the device, and for accuracy."""
    if _suits_tiles(backend, a, b):
        return products.for_any_shape(backend, _conjugate_if(backend, conjugate_a, a), b)
    (count, rows, depth), columns = a._shape, b._shape[2]
    to_fill = 32 * backend.runtime.limits.threads // (count * rows * columns)
    parts = max(min(to_fill, depth // _LEAST_DEPTH), ceil_div(depth, SERIAL_TERMS))
    parts = ceil_div(depth, ceil_div(depth, parts))
    out = backend.empty(shape=(parts * count, rows, columns), dtype=a._dtype)
    _multiply(backend, out, a, b, parts, conjugate_a=conjugate_a, is_product=True)
    if parts == 1:
        return out
    pieces = views.reshape(out, (parts, count, rows, columns))
    return backend.reduce(SUM, pieces, axes=(0,), keepdims=False)


def substitute(
    backend: KernelBackend,
    a: Array,
    divisors: Array | None,
    b: Array,
    *,
    lower: bool,
    conjugate: bool = False,
    code: int = 0,
) -> None:
    """Solve a triangle of one block in place. Its diagonal is `divisors`, or ones for None.

    `conjugate` applies to both, and a zero divisor is reported under `code`, if one is given.
    """
    d = divisors if divisors is not None else diagonal(a)
    if not lower:  # reversed, an upper triangle is a lower one
        a, d, b = views.flip(views.flip(a, 1), 2), views.flip(d, 1), views.flip(b, 1)
    count, size, columns = b._shape
    numbers = {"count": count, "size": size, "columns": columns, **strides(a=a, d=d, b=b)}
    numbers |= {"is_unit": divisors is None, "conjugate": conjugate, "code": code}
    arrays = {"a": a, "d": d, "b": b}
    run(backend, ("registers.h", "matrix_substitute.c"), count * columns, arrays, numbers)
