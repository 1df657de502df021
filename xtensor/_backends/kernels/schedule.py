"""How the indices of a kernel are dealt out to the threads of a GPU."""

import math
import operator
from typing import NamedTuple

from xtensor._backends.kernels.ir import Access, Kernel
from xtensor._core.array import Array
from xtensor._core.dtypes import DType, int8
from xtensor._core.terms import ALIGNMENT as ALIGNMENT

VECTOR = 4
# No thread adds more terms than this in a row, which keeps float32 sums accurate.
SERIAL_TERMS = 1024
# Below this size an eager kernel takes the most general form, since building is the main cost.
SMALL = 1 << 14
SMALLEST_TEAM = 16  # a GPU's smallest product needs these threads
_FEW_PARTS = 128
_FEW_STEPS = 32  # take a thread less time than a second launch would


class Limits(NamedTuple):
    """What a schedule depends on."""

    dialect: str
    is_gpu: bool
    group_size: int  # a power of two
    compute_units: int
    local_bytes: int
    pointers: int = 240  # how many a kernel may take
    trips: int | None = None  # that all the loops of one thread may make
    has_fma: bool = True  # otherwise `fma` is a long routine

    @property
    def threads(self) -> int:
        """How many threads it takes to keep the device busy."""
        return self.compute_units * (2048 if self.is_gpu else 4 * self.group_size)

    @property
    def multiply_add(self) -> str:
        """The quickest function for `a * b + c`."""
        return "fma" if self.has_fma else "mad"

    def with_group_size(self, most: int) -> "Limits":
        """The limits for a kernel whose groups can have only `most` threads."""
        size = 1 << (min(most, self.group_size).bit_length() - 1)
        return self._replace(group_size=size, is_gpu=self.is_gpu and size >= SMALLEST_TEAM)

    def takes(self, pointers: int, words: bytes) -> bool:
        """Whether one launch can have all these arguments. A pointer counts as two words."""
        return pointers + len(words) // 16 < self.pointers


class Schedule(NamedTuple):
    """A group takes `group_size / lanes` rows, and `lanes` threads share each row's columns."""

    along_rows: bool  # neighbouring threads, and vectors, go along the rows
    width: int  # elements to a thread and step
    lanes: int
    parts: int  # stretches of the columns that go to different groups
    is_general: bool  # the source is to serve other strides too
    is_given: bool = False  # it is another kernel's, whose sums these have to match bit for bit


def ceil_div(a: int, b: int) -> int:
    """`a / b`, rounded up."""
    return -(-a // b)


def power_of_two(n: int) -> int:
    """The smallest one that is at least `n`."""
    return 1 << max(n - 1, 0).bit_length()


def vector_of(dtype: DType) -> int:
    """The most elements that a thread moves at once."""
    return ALIGNMENT if dtype.itemsize == 2 else VECTOR


def is_aligned(x: Array) -> bool:
    """Whether `x` starts where a vector may."""
    return x._offset % vector_of(x._dtype) == 0


def is_vector(access: Access, axis: int, width: int = VECTOR) -> bool:
    """Whether `access` meets whole aligned vectors along `axis`, given an aligned pointer."""
    others = (*access.strides[:axis], *access.strides[axis + 1 :], access.offset)
    return access.strides[axis] == 1 and all(n % width == 0 for n in others)


def in_patches(kernel: Kernel) -> Kernel:
    """A simplified map that has a transposed operand, patch by patch: whole lines both ways."""
    if kernel.reduced or kernel.rows < 16 * SMALL:
        return kernel
    last = len(kernel.shape) - 1
    walks = [tuple(map(abs, access.strides)) for access in kernel.accesses()]
    across = next((walk.index(1) for walk in walks if walk[last] > 8 and 1 in walk), None)
    if across is None:
        return kernel
    height, width = (math.gcd(kernel.shape[axis], 32) for axis in (across, last))
    if min(height, width) < VECTOR:
        return kernel
    sides = [{across: height, last: width}.get(axis, 1) for axis in range(last + 1)]
    shape = (*map(operator.floordiv, kernel.shape, sides), height, width)
    strides = [
        (*map(operator.mul, access.strides, sides), access.strides[across], access.strides[last])
        for access in kernel.accesses()
    ]
    return kernel.over(shape, (), strides)


def _shared_bytes(kernel: Kernel) -> int:
    """The local memory through which a thread shares one row: a cell for each dtype of total."""
    totals = [step for step in kernel.steps if step.kind == "reduce"]
    positions = 8 * any(step.op.gives_position for step in totals)
    return positions + sum(dtype.itemsize for dtype in {step.dtype for step in totals})


def _takes_long_vectors(kernel: Kernel, axis: int, limits: Limits) -> bool:
    """With four small elements to a thread, too few bytes are under way to keep the memory busy."""
    memory = [(each.dtype, each.access) for each in kernel.steps if each.kind == "load"]
    memory += [(kernel.steps[number].dtype, access) for number, access in kernel.stores]
    shared = ALIGNMENT * limits.group_size * _shared_bytes(kernel)
    return (
        limits.is_gpu
        and kernel.shape[axis] % ALIGNMENT == 0
        and 2 * shared < limits.local_bytes
        and any(
            access and (dtype.itemsize == 2 or dtype is int8) and is_vector(access, axis, ALIGNMENT)
            for dtype, access in memory
        )
    )


def _streams(kernel: Kernel) -> int:
    """How many of its loads move along every axis."""
    loads = (step.access for step in kernel.steps if step.kind == "load" and step.access)
    return max(sum(all(access.strides) for access in loads), 1)


def choose(kernel: Kernel, limits: Limits, *, aligned: bool, exact: bool) -> Schedule:
    """The schedule for a simplified kernel. `aligned` says that all its pointers are."""
    size, rows, columns = kernel.rows * kernel.columns, kernel.rows, kernel.columns
    along_rows = kernel.runs_along_rows()
    axis = kernel.kept[-1] if along_rows else kernel.reduced[-1]
    width = 1
    # A CPU's compiler makes its own vectors, except along a row, where that would reorder a sum.
    has_long_rows = not along_rows and columns >= 64
    is_worthwhile = size >= 4 * SMALL if limits.is_gpu else has_long_rows and size >= SMALL
    if limits.is_gpu and along_rows:  # a vector is then several rows
        is_worthwhile &= VECTOR * limits.group_size * _shared_bytes(kernel) < limits.local_bytes
        # The sum of a few parts would have too few groups.
        is_worthwhile &= not (4 < columns <= _FEW_PARTS and rows <= SMALL)
    if is_worthwhile and aligned and kernel.shape[axis] % VECTOR == 0:
        has_vectors = any(is_vector(access, axis) for access in kernel.accesses())
        if has_vectors and all(dtype.kind != "c" for dtype in kernel.pointers):
            width = ALIGNMENT if _takes_long_vectors(kernel, axis, limits) else VECTOR
    rows, columns = (rows // width, columns) if along_rows else (rows, columns // width)

    lanes = min(power_of_two(columns), limits.group_size) if limits.is_gpu else 1
    streams = _streams(kernel) if limits.is_gpu and along_rows and width > VECTOR else 1
    if along_rows:
        side_by_side = min(power_of_two(rows), 32 if streams == 1 else 16)
        lanes = min(lanes, max(limits.group_size // side_by_side, 1))
    # Sharing a row costs barriers: with rows to spare, give each thread more to do.
    fewest = 1 if along_rows or columns <= 16 else 8
    enough = SERIAL_TERMS if along_rows else 8
    while lanes > fewest and columns < enough * lanes and rows * lanes >= 2 * limits.threads:
        lanes //= 2
    if columns <= 4:
        lanes = 1

    parts, steps = 1, ceil_div(columns, lanes)
    if kernel.is_splittable():
        most = steps // (8 if limits.is_gpu else 512)
        if limits.is_gpu:  # short parts are better than idle compute units
            most = max(most, min(steps, limits.compute_units * limits.group_size // (rows * lanes)))
        # A thread that reads several arrays has more registers, so fewer run at once.
        threads = limits.threads * max(8 // streams, 3) // 8
        to_fill = min(threads // (rows * lanes), most)
        worthwhile = steps > _FEW_STEPS
        parts = max(ceil_div(steps, SERIAL_TERMS), to_fill if worthwhile else 1, 1)
    return Schedule(along_rows, width, lanes, parts, not exact and size < SMALL)


class OrderError(Exception):
    """A kernel cannot follow the schedule of another."""


def following(kernel: Kernel, like: Schedule) -> Schedule:
    """The schedule in which a simplified kernel adds its terms up as `like` does."""
    axis, size = kernel.kept[-1] if like.along_rows else -1, kernel.rows * kernel.columns
    for access in kernel.accesses():
        moves = [n for n, step in zip(kernel.shape, access.strides, strict=True) if step]
        if (
            abs(access.strides[axis]) > ALIGNMENT
            and 1 in access.strides
            and math.prod(moves) == size
        ):
            raise OrderError  # it would read across the rows of memory
    if like.along_rows:  # then a vector is several rows, and no matter to their sums
        width = math.gcd(like.width, kernel.shape[kernel.kept[-1]])
        like = like._replace(width=width if width >= VECTOR else 1)
    elif kernel.shape[-1] % like.width:
        raise OrderError
    return like._replace(is_given=True)


def is_worth_one_kernel(kernel: Kernel, limits: Limits) -> bool:
    """Whether a kernel is fast and accurate even if its rows cannot be summed in parts."""
    if not any(step.kind == "reduce" for step in kernel.steps) or kernel.is_splittable():
        return True
    kernel = kernel.simplified()
    if limits.dialect == "c":
        rows = kernel.rows // (64 if kernel.runs_along_rows() else 1)
        return kernel.rows * kernel.columns <= 16 * SMALL or rows >= 2 * limits.compute_units
    schedule = choose(kernel, limits, aligned=True, exact=True)
    steps = kernel.columns // schedule.lanes // (1 if schedule.along_rows else schedule.width)
    is_busy = not limits.is_gpu or 8 * kernel.rows * schedule.lanes >= limits.threads
    return steps <= _FEW_STEPS or (is_busy and steps <= 4 * SERIAL_TERMS)
