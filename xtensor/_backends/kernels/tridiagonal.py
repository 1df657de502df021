"""Eigenvalues and vectors of Hermitian stacks whose largest elements are near 1, or all zero.

Reflections make each matrix real and tridiagonal, and Cuppen's divide and conquer solves that.
No step depends on the values, so the host never waits, and nothing can fail to converge.
"""

import functools

from xtensor._backends.kernels import blocks
from xtensor._backends.kernels.backend import KernelBackend
from xtensor._backends.kernels.blocks import cut, panels
from xtensor._backends.kernels.factorizations import Reflectors
from xtensor._backends.kernels.runtime import planned
from xtensor._backends.kernels.schedule import Limits, ceil_div, power_of_two
from xtensor._core import dtypes, elementwise_ops as ops, views
from xtensor._core.array import Array

_TERMS = 16  # of a long sum, for each thread of its team
_ROOTS = ("poles", "weights", "beside", "origins", "offsets")


def _reduce(backend: KernelBackend, a: Array) -> tuple[Array, ...]:
    """The diagonal, the elements below it and a zero, and the reflectors. It overwrites `a`."""
    (count, size, _), dtype = a._shape, a._dtype
    diagonal, beside = (
        backend.empty(shape=(count, size), dtype=dtypes.real_of(dtype)) for _ in "ab"
    )
    vectors, divisors = (
        backend.zeros(a._shape, dtype),
        backend.empty(shape=(count, size), dtype=dtype),
    )
    w, products = (backend.zeros((count, size), dtype) for _ in "ab")
    results = {"diagonal": diagonal, "beside": beside, "divisors": divisors}

    def finish(j: int, limits: Limits) -> bool:
        """Launch all the steps from `j` on at once, if a GPU's group can do them."""
        has_room = 8 * dtype.itemsize * limits.group_size <= limits.local_bytes
        if size - j > limits.group_size or not (has_room and limits.is_gpu) or limits.trips:
            return False
        used, numbers = {"a": a, "w": w, "vectors": vectors} | results, {"size": size, "first": j}
        teams = count, power_of_two(size - j)
        blocks.launch_teams(backend, limits, "tridiagonal_finish.c", *teams, used, numbers, {})
        return True

    for j in range(size):
        if planned(functools.partial(finish, j), backend.runtime.limits):
            break
        arrays, numbers = {"a": a, "w": w, "vectors": vectors}, {"size": size, "j": j}
        blocks.run_teams(
            backend, "tridiagonal_reflect.c", count, size - j, arrays | results, numbers
        )
        rest, arrays["products"] = size - j - 1, products
        lanes = max(ceil_div(rest, _TERMS), min(ceil_div(rest, 4), blocks.WARP))
        blocks.run_teams(backend, "tridiagonal_update.c", count * rest, lanes, arrays, numbers)
        w, products = products, w
    return diagonal, beside, vectors, divisors


def _divide_and_conquer(backend: KernelBackend, values: Array, beside: Array) -> Array:
    """The eigenvectors. `values` has the diagonal, and gets the eigenvalues."""
    (count, size), dtype = values._shape, values._dtype
    links = backend.map(ops.ABS, (beside,), beside._shape, dtype)
    for ends, link in ((values, links), (values[:, 1:], links[:, :-1])):  # tear it into numbers
        backend.map(ops.SUBTRACT, (ends, link), ends._shape, dtype, ends)
    arrays = {"values": values, "beside": beside}
    for name in ("poles", "weights", "exact", "origins", "offsets", "cosines", "sines"):
        arrays[name] = backend.empty(shape=values._shape, dtype=dtype)
    for name in ("sources", "following", "places"):
        arrays[name] = backend.empty(shape=values._shape, dtype=dtypes.int32)

    def using(*names: str) -> dict[str, Array]:
        return {name: arrays[name] for name in names}

    levels = (size - 1).bit_length()
    halves = backend.map(ops.CAST, (1,), (count << levels, 1, 1), dtype)
    for depth in reversed(range(levels)):
        merges, width, half = count << depth, ceil_div(size, 1 << depth), halves._shape[1]
        numbers = {"size": size, "depth": depth, "width": width}
        mix = backend.zeros((merges, 2 * half, width), dtype)
        used = using(
            "values", "beside", "poles", "weights", "cosines", "sines", "sources", "following"
        )
        steps = numbers | blocks.strides(halves=halves)
        blocks.run_teams(
            backend, _merge("deflate"), merges, width, used | {"halves": halves}, steps
        )
        teams = merges * width, ceil_div(width, _TERMS)
        blocks.run_teams(backend, _merge("roots"), *teams, using(*_ROOTS, "following"), numbers)
        used = using(*_ROOTS, "exact", "places", "values")
        blocks.run_teams(backend, _merge("weights"), *teams, used, numbers)
        used = using(
            "poles", "exact", "origins", "offsets", "cosines", "sines", "sources", "places"
        )
        numbers |= {"count": merges, "out_batch": mix._strides[0]}
        blocks.run(backend, _merge("vectors"), merges * width, used | {"out": mix}, numbers)
        both = blocks.product(backend, halves, views.reshape(mix, (2 * merges, half, width)))
        halves = cut(views.reshape(both, mix._shape), range(width))
    return halves


def _merge(step: str) -> tuple[str, ...]:
    return "merge_blocks.h", f"merge_{step}.c"


def solve(backend: KernelBackend, a: Array, wanted: int) -> list[Array]:
    """All the values, ascending, and the vectors of the last `wanted`. It overwrites `a`."""
    size = a._shape[1]
    values, beside, vectors, divisors = _reduce(backend, a)
    basis = _divide_and_conquer(backend, values, beside)
    if not wanted:
        return [values]
    basis = backend.copy(cut(basis, range(size), range(size - wanted, size)), a._dtype)
    for panel in reversed(panels(size - 1)):
        down = range(panel.start, size)
        own = cut(vectors, panel, down), divisors[:, panel.start : panel.stop]
        Reflectors.of(backend, *own).apply(backend, cut(basis, down), adjoint=False)
    return [values, basis]
