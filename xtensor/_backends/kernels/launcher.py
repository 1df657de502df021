"""Allocation, transfers and launches: the part of a GPU back end that has no algorithms."""

import functools
import math
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xtensor._backends.kernels import render_gpu, source
from xtensor._backends.kernels.ir import Access, Kernel, Step, Store
from xtensor._backends.kernels.recipes import Recipe
from xtensor._backends.kernels.render_gpu import Plan
from xtensor._backends.kernels.runtime import GroupTooLargeError, Launch, Runtime
from xtensor._backends.kernels.schedule import VECTOR, Limits, ceil_div
from xtensor._backends.kernels.specialization import EARLY_LAYOUTS, Specializer
from xtensor._core import dtypes, elementwise_ops as ops
from xtensor._core.array import Array
from xtensor._core.backend import Backend
from xtensor._core.device import Device
from xtensor._core.dtypes import DType
from xtensor._core.elementwise_ops import Elementwise
from xtensor._core.errors import fault
from xtensor._core.layout import (
    Shape,
    broadcast_strides,
    contiguous_strides,
    is_contiguous,
    reduced_shape,
    with_size,
)
from xtensor._core.primitives import Reduction
from xtensor._core.storage import Storage

_SHORTCUTS = 2048


class Faults:
    """The buffer in which kernels report bad values: a code, a value and a limit."""

    def __init__(self, buffer: Array) -> None:
        self.buffer = buffer
        self.lock = threading.Lock()
        self.may_be_set = False


class Launcher(Backend):
    """Everything that reaches the queue goes through `submit`, so that it can be recorded."""

    is_compiling = False  # the launches will be replayed, so they are worth tuning
    specializer = Specializer()  # a twin that takes notes has one of its own

    def __init__(self, device: Device, runtime: Runtime) -> None:
        self.device, self.runtime = device, runtime
        self.name, self.has_doubles = runtime.name, runtime.has_doubles
        # For calls like earlier ones. A twin that only takes notes of the launches has None.
        self.shortcuts: dict[tuple[Any, ...], Any] | None = {}
        self.faults = Faults(self.upload(data=np.zeros(3, np.int64)))

    def submit(self, launch: Launch, *arrays: Array) -> None:
        """Queue `launch(*arrays)`."""
        launch(*arrays)

    def empty(self, *, shape: Shape, dtype: DType) -> Array:
        if not self.has_doubles and dtype in dtypes.SINGLE_OF:
            raise TypeError(
                f"{self.device} ({self.name}) has no double precision, so no {dtype}; "
                f"use {dtypes.SINGLE_OF[dtype]}"
            )
        size = math.prod(shape)
        storage = Storage(
            self.runtime.allocate(size * dtype.itemsize or 1), size, dtype, self.device
        )
        return Array(storage, dtype, shape, contiguous_strides(shape))

    def upload(self, *, data: NDArray[Any]) -> Array:
        out = self.empty(shape=data.shape, dtype=dtypes.FROM_NUMPY[data.dtype])
        if data.size:
            self.runtime.write(out, np.ascontiguousarray(data))
        return out

    def download(self, x: Array) -> NDArray[Any]:
        self.runtime.refuse_if_forked()
        data = np.empty(x._shape, x._dtype._numpy)
        if data.size:
            self.runtime.read(self.contiguous(x), data)
        self._raise_fault()
        return data

    def synchronize(self) -> None:
        self.runtime.refuse_if_forked()
        self.runtime.finish()
        self._raise_fault()

    def _raise_fault(self) -> None:
        faults = self.faults
        if not faults.may_be_set:
            return
        with faults.lock:
            faults.may_be_set = False
            report = np.empty(3, np.int64)
            self.runtime.read(faults.buffer, report)
            if report[0]:
                self.runtime.write(faults.buffer, np.zeros(3, np.int64))
                raise fault(*report.tolist())

    def copy(self, x: Array, dtype: DType | None = None) -> Array:
        """A C-contiguous copy, in `dtype` if given."""
        return self.map(ops.CAST, (x,), x._shape, dtype or x._dtype)

    def contiguous(self, x: Array) -> Array:
        """`x` itself if it is C-contiguous, else a copy."""
        return x if is_contiguous(x._shape, x._strides) else self.copy(x)

    def zeros(self, shape: Shape, dtype: DType) -> Array:
        """A new array of zeros."""
        return self.map(ops.CAST, (0,), shape, dtype)

    def run_template(
        self,
        name: str,
        threads: int,
        arrays: dict[str, Array],
        numbers: dict[str, int],
        *,
        exact: bool = False,
        group_size: int | None = None,
        **settings: Any,
    ) -> None:
        """Launch the kernel in the template file `name` with at least `threads` threads.

        It sees `arrays` as pointers and `numbers` as constants, which may be written into its
        source if `exact`. `$T` is the first array's dtype; `settings` fill the other placeholders.
        Whoever gives a `group_size` has to plan again after a GroupTooLargeError.
        """
        if not threads:
            return
        limits = self.runtime.limits
        pointers = tuple((key, x._dtype) for key, x in arrays.items())
        while True:
            size = group_size or limits.group_size
            text = source.from_template(
                limits.dialect, name, pointers, tuple(numbers), tuple(settings.items()), size
            )
            words = struct.pack(f"{len(numbers)}q", *numbers.values())
            if exact:
                text, words = self.specializer.form(text, words, len(arrays), limits)
            try:
                launch = self._built(text, ceil_div(threads, size), size, words)
            except GroupTooLargeError as error:
                if group_size:
                    raise
                limits = error.within(limits)
            else:
                return self.submit(launch, *arrays.values())

    def _built(self, text: str, groups: int, size: int, words: bytes) -> Launch:
        runtime = self.runtime
        return functools.partial(runtime.launch, runtime.program(text), groups, size, words)

    def run_plan(self, plan: Plan, arrays: Sequence[Array], scalars: bytes = b"") -> Launch:
        """Launch a generated kernel, and give its last launch."""
        limits, launches = plan.limits, []
        try:
            for each in plan.passes:  # all are built first, since one may write to its operands
                text, words = each.source, scalars + each.words
                if each.exact:
                    pointers = len(each.pointers) + each.raises
                    text, words = self.specializer.form(text, words, pointers, limits)
                launches.append((self._built(text, each.groups, limits.group_size, words), each))
        except GroupTooLargeError as error:
            return self.run_plan(plan.again(error.within(limits)), arrays, scalars)
        if plan.scratch:
            arrays = [*arrays, *(self.empty(shape=(n,), dtype=dtype) for n, dtype in plan.scratch)]
        for launch, each in launches:
            used = [arrays[pointer] for pointer in each.pointers]
            if each.raises:
                self.submit(launch, *used, self.faults.buffer)
                self.faults.may_be_set = True
            else:
                self.submit(launch, *used)
        return launch

    def map(
        self,
        op: Elementwise,
        operands: tuple[Any, ...],
        shape: Shape,
        dtype: DType,
        out: Array | None = None,
    ) -> Array:
        key: tuple[Any, ...] | None = None
        if out is None:
            if self.shortcuts is not None:
                key, used = (op, dtype, shape), []
                for x in operands:
                    if isinstance(x, Array):
                        key += (x._dtype, x._shape, x._strides, x._offset % VECTOR)
                        used.append(x)
                    else:
                        key += (repr(x),)  # which tells -0.0 from 0.0
                if shortcut := self.shortcuts.get(key):
                    launch, size, nbytes, strides = shortcut
                    storage = Storage(self.runtime.allocate(nbytes), size, dtype, self.device)
                    out = Array(storage, dtype, shape, strides)
                    launch(out, *used)
                    return out
            out = self.empty(shape=shape, dtype=dtype)
        if 0 in shape:
            return out
        arrays, layouts, scalars, offsets = [out], [], b"", out._offset
        for position, x in enumerate(operands):
            if isinstance(x, Array):
                arrays.append(x)
                layouts.append((x._dtype, x._shape, x._strides))
                offsets |= x._offset
            else:
                scalar_dtype = op.operand_dtypes(operands, dtype)[position]
                layouts.append((scalar_dtype, (), (-1,)))
                scalars += source.scalar_words(x, scalar_dtype)
        aligned, limits = offsets % VECTOR == 0, self.runtime.limits
        plan = _map_plan(op, tuple(layouts), dtype, shape, out._strides, aligned, limits)
        launch = self.run_plan(plan, arrays, scalars)  # a map has only one
        if key is not None and not op.raises:
            self.remember(key, (launch, out.size, out.nbytes, out._strides))
        return out

    def remember(self, key: tuple[Any, ...], shortcut: Any) -> None:
        """Keep `shortcut` for calls like this one."""
        if self.shortcuts is not None:
            if len(self.shortcuts) >= _SHORTCUTS:
                self.shortcuts.clear()
            self.shortcuts[key] = shortcut

    def by_recipe(
        self, key: tuple[Any, ...], operation: Callable[..., Array], *operands: Array
    ) -> Array:
        """`operation(self, *operands)`, whose launches depend only on `key` and the layouts."""
        if self.shortcuts is None:
            return operation(self, *operands)
        for x in operands:
            key += (x._dtype, x._shape, x._strides, x._offset % VECTOR)
        recipe: Recipe | None = self.shortcuts.get(key)
        if recipe is None or recipe.specializer.turns_hot():
            specializer = Specializer(EARLY_LAYOUTS) if recipe is None else Specializer()
            self.remember(key, recipe := Recipe(self, operation, operands, specializer))
        return recipe(*operands)

    def write(self, target: Array, source: Any) -> None:
        self.map(ops.CAST, (source,), target._shape, target._dtype, target)

    def reduce(self, op: Reduction, x: Array, *, axes: Shape, keepdims: bool) -> Array:
        return self.by_recipe(
            (op, axes, keepdims), lambda backend, x: backend._reduce(op, x, axes, keepdims), x
        )

    def _reduce(self, op: Reduction, x: Array, axes: Shape, keepdims: bool) -> Array:
        shape = reduced_shape(x._shape, axes, keepdims)
        if 0 in x._shape:
            dtype = dtypes.int64 if op.gives_position else x._dtype
            return self.map(ops.CAST, (int(op.name == "prod"),), shape, dtype)
        out = self.empty(shape=shape, dtype=dtypes.int64 if op.gives_position else x._dtype)
        aligned, limits = x._offset % VECTOR == 0, self.runtime.limits
        self.run_plan(
            _reduce_plan(op, x._dtype, x._shape, x._strides, axes, aligned, limits), (out, x)
        )
        return out


@functools.lru_cache(maxsize=2048)
def _map_plan(
    op: Elementwise,
    operands: tuple[tuple[DType, Shape, Shape], ...],
    dtype: DType,
    shape: Shape,
    strides: Shape,
    aligned: bool,
    limits: Limits,
) -> Plan:
    """Each operand is (dtype, shape, strides); a Python scalar has strides but no shape."""
    steps, pointers, words = [], [dtype], 0
    for operand_dtype, own_shape, own_strides in operands:
        if len(own_shape) != len(own_strides):
            steps.append(Step("scalar", operand_dtype, value=words))
            words += 2 if operand_dtype.kind == "c" else 1
        else:
            access = Access(len(pointers), broadcast_strides(own_shape, own_strides, shape))
            steps.append(Step("load", operand_dtype, access=access))
            pointers.append(operand_dtype)
    steps.append(Step("compute", dtype, op, tuple(range(len(operands)))))
    stores = (Store(len(operands), Access(0, strides)),)
    kernel = Kernel(shape, (), tuple(steps), stores, tuple(pointers))
    return render_gpu.plan(kernel, limits, aligned=aligned, exact=False, scalar_words=words)


@functools.lru_cache(maxsize=1024)
def _reduce_plan(
    op: Reduction,
    dtype: DType,
    shape: Shape,
    strides: Shape,
    axes: Shape,
    aligned: bool,
    limits: Limits,
) -> Plan:
    steps = [Step("load", dtype, access=Access(1, strides))]
    if op.gives_position:
        along = Access(0, with_size((0,) * len(shape), axes[0], 1))
        steps.append(Step("position", dtypes.int64, access=along))
        steps += [Step("reduce", dtype, op, (0, 1)), Step("winner", dtypes.int64, args=(2,))]
    else:
        steps.append(Step("reduce", dtype, op, (0,)))
    kept = contiguous_strides(reduced_shape(shape, axes, True))
    result = Access(0, tuple(0 if axis in axes else step for axis, step in enumerate(kept)))
    stores = (Store(len(steps) - 1, result),)
    kernel = Kernel(shape, axes, tuple(steps), stores, (steps[-1].dtype, dtype))
    return render_gpu.plan(kernel, limits, aligned=aligned, exact=False, scalar_words=0)
