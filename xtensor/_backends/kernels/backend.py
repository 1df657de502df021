"""The primitives on any GPU runtime, from generated kernels and templates."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from xtensor._backends.commands import CommandList
from xtensor._backends.kernels import picking, plans, sorting, source
from xtensor._backends.kernels.chains import Fused
from xtensor._backends.kernels.gpu_passes import Plan
from xtensor._backends.kernels.launcher import Launcher, eager_specializer
from xtensor._backends.kernels.products import Products
from xtensor._backends.kernels.schedule import ALIGNMENT, ceil_div
from xtensor._backends.kernels.shortcuts import Shortcut, joined, stand_in
from xtensor._backends.kernels.tuning import best_way
from xtensor._core import dtypes, elementwise_ops as ops, pending, views
from xtensor._core.array import Array
from xtensor._core.attention import Form, Operands, Outcome
from xtensor._core.backend import Backend, widening
from xtensor._core.dtypes import DType
from xtensor._core.elementwise_ops import Elementwise
from xtensor._core.layout import Shape, is_contiguous, reduced_shape
from xtensor._core.precision import tf32_is_allowed
from xtensor._core.primitives import (
    CONV,
    CONV_FILTER_GRAD,
    CONV_IMAGE_GRAD,
    SUM,
    Convolution,
    Primitive,
    Reduction,
)
from xtensor._core.storage import Storage
from xtensor._core.terms import Outline

R = TypeVar("R")
_SHORTCUTS = 2048
_SCAN_CHUNK = 32
_SHORT_SORT = 1 << 22  # elements, whose passes take less time than their launches


class KernelBackend(Backend):
    """A device's package adds the parts `matrices` and `target`, and exchange with its library."""

    joins_reductions = True

    def __init__(self, launcher: Launcher, products: Products) -> None:
        self.launcher, self.products = launcher, products
        self.device, self.runtime, self.faults = launcher.device, launcher.runtime, launcher.faults
        self.name, self.has_doubles = self.runtime.name, self.runtime.has_doubles
        self.breadth = max(self.runtime.limits.compute_units // 16, 1)
        # The launches of earlier eager calls, by op and layouts.
        self.shortcuts: dict[tuple[Any, ...], Any] = {}

    def onto(self, commands: CommandList) -> "KernelBackend":
        """A back end that allocates nothing, and adds its launches to `commands`."""
        return KernelBackend(Launcher(self.runtime, self.faults, commands), self.products)

    @property
    def eager(self) -> "KernelBackend":
        """The device's own back end, which launches at once."""
        return cast(KernelBackend, self.device._backend)

    def record(self, work: Callable[..., R], operands: Sequence[Array], commands: CommandList) -> R:
        """What `work(backend, *operands)` gives. Its launches, built, fill the empty `commands`."""
        while True:
            result = work(self.onto(commands), *operands)
            if commands.build():
                return result
            commands.clear()

    def shortcut(
        self,
        work: Callable[..., Any],
        operands: Sequence[Array],
        *,
        is_hot: bool = False,
        at_once: bool = False,
    ) -> Shortcut:
        """`work(backend, *operands)` as a function of other operands with the same layouts.

        Short launches had better be made `at_once`, if the same addresses are likely to come again.
        """
        commands = CommandList(eager_specializer(is_hot=is_hot), tunes=False)
        given = [stand_in(x) for x in operands]
        result = self.record(work, given, commands)
        if at_once and len(commands) > 1:
            commands = joined(self.launcher, commands, given, result)
        return Shortcut(self.launcher, commands, given, result)

    def remember(self, key: tuple[Any, ...], shortcut: Any) -> None:
        """Keep `shortcut` for calls like this one."""
        if len(self.shortcuts) >= _SHORTCUTS:
            self.shortcuts.clear()
        self.shortcuts[key] = shortcut

    def _cached(
        self, key: tuple[Any, ...], work: Callable[..., R], *operands: Array, at_once: bool = False
    ) -> R:
        """`work(self, *operands)`, whose launches depend only on `key` and the layouts."""
        if self.launcher.commands is not None:
            return work(self, *operands)
        for x in operands:
            key += (x._dtype, x._shape, x._strides, x._offset % ALIGNMENT)
        shortcut: Shortcut | None = self.shortcuts.get(key)
        if shortcut is None or shortcut.specializer.turns_hot():
            shortcut = self.shortcut(work, operands, is_hot=shortcut is not None, at_once=at_once)
            self.remember(key, shortcut)
        result: R = shortcut(*operands)
        return result

    def run_plan(self, plan: Plan, arrays: Sequence[Array], scalars: bytes = b"") -> Plan:
        """Launch a generated kernel."""
        return self.launcher.run_plan(plan, arrays, scalars)

    def empty(self, *, shape: Shape, dtype: DType) -> Array:
        if not self.has_doubles and dtype in dtypes.SINGLE_OF:
            raise TypeError(
                f"{self.device} ({self.name}) has no double precision, so no {dtype}; "
                f"use {dtypes.SINGLE_OF[dtype]}"
            )
        return self.launcher.empty(shape=shape, dtype=dtype)

    def upload(self, *, data: NDArray[Any]) -> Array:
        out = self.empty(shape=data.shape, dtype=dtypes.FROM_NUMPY[data.dtype])
        if data.size:
            self.runtime.write(out, np.ascontiguousarray(data))
        return out

    def download(self, x: Array) -> NDArray[Any]:
        self.runtime.refuse_if_forked()
        data = np.empty(x._shape, x._dtype._numpy)
        if data.size:
            self.runtime.read(x if data.size == 1 else self.contiguous(x), data)
        self.faults.check()
        return data

    def synchronize(self) -> None:
        self.runtime.refuse_if_forked()
        pending.compute_all(self.device)
        self.runtime.finish()
        self.faults.check()

    def copy(self, x: Array, dtype: DType | None = None) -> Array:
        """A C-contiguous copy, in `dtype` if given."""
        return self.map(ops.CAST, (x,), x._shape, dtype or x._dtype)

    def contiguous(self, x: Array) -> Array:
        """`x` itself if it is C-contiguous, else a copy."""
        return x if is_contiguous(x._shape, x._strides) else self.copy(x)

    def zeros(self, shape: Shape, dtype: DType) -> Array:
        """A new array of zeros."""
        return self.map(ops.CAST, (0,), shape, dtype)

    def map(
        self,
        op: Elementwise,
        operands: tuple[Any, ...],
        shape: Shape,
        dtype: DType,
        out: Array | None = None,
    ) -> Array:
        # The commonest op is one kernel, so it launches that itself. Scalars are not in the key.
        key: tuple[Any, ...] = (op, dtype, shape)
        arrays = []
        for x in operands:
            if isinstance(x, Array):
                key += (x._dtype, x._shape, x._strides, x._offset % ALIGNMENT)
                arrays.append(x)
            else:
                key += (None,)
        if out is not None:
            key += (out._strides, out._offset % ALIGNMENT)
        if (known := self.shortcuts.get(key)) is None:
            out = self.empty(shape=shape, dtype=dtype) if out is None else out
            return self._first_map(key, op, out, operands) if out.size else out
        launch, words, scalars, size, strides = known
        if out is None:
            buffer = self.runtime.allocate(size * dtype.itemsize)
            out = Array(Storage(buffer, size, dtype, self.device), dtype, shape, strides)
        for position, scalar_dtype in scalars:
            words = source.scalar_words(operands[position], scalar_dtype) + words
        if op.raises:
            launch(words, out, *arrays, self.faults.buffer)
            self.faults.may_be_set = True
        else:
            launch(words, out, *arrays)
        return out

    def _first_map(
        self,
        key: tuple[Any, ...],
        op: Elementwise,
        out: Array,
        operands: tuple[Any, ...],
    ) -> Array:
        runtime, kinds = self.runtime, enumerate(op.operand_dtypes(operands, out._dtype))
        scalars = [(n, dtype) for n, dtype in kinds if not isinstance(operands[n], Array)]
        words = b"".join(source.scalar_words(operands[n], dtype) for n, dtype in scalars)
        plan = plans.elementwise(op, out, operands, runtime.limits)
        arrays = [x for x in (out, *operands) if isinstance(x, Array)]
        plan = self.launcher.run_plan(plan, arrays, words)
        if self.launcher.commands is None:
            (only,) = plan.passes
            program, threads = runtime.program(only.source), plan.limits.group_size
            launch = functools.partial(runtime.launch, program, only.groups, threads)
            self.remember(key, (launch, only.words, scalars[::-1], out.size, out._strides))
        return out

    def defers(
        self, op: Elementwise, operands: tuple[Any, ...], shape: Shape, dtype: DType
    ) -> bool:
        # A CPU's driver has vector forms of its functions, with other last bits.
        is_steady = not op.costly or self.runtime.limits.is_gpu
        fits = math.prod(shape) * dtype.itemsize <= self.runtime.capacity
        is_usable = not self.runtime.was_forked and (
            self.has_doubles or dtype not in dtypes.SINGLE_OF
        )
        return is_steady and fits and is_usable

    def fused(self, outline: Outline) -> Any:
        if (known := self.shortcuts.get(outline)) is None:
            self.remember(outline, known := Fused(self.launcher, outline))
        return known.if_ready()

    def write(self, target: Array, source: Any) -> None:
        self.map(ops.CAST, (source,), target._shape, target._dtype, target)

    def reduce(self, op: Reduction, x: Array, *, axes: Shape, keepdims: bool) -> Array:
        def work(backend: KernelBackend, x: Array) -> Array:
            return backend._reduce(op, x, axes, keepdims)

        return self._cached((op, axes, keepdims), work, x)

    def _reduce(self, op: Reduction, x: Array, axes: Shape, keepdims: bool) -> Array:
        shape = reduced_shape(x._shape, axes, keepdims)
        if 0 in x._shape:
            dtype = dtypes.int64 if op.gives_position else x._dtype
            return self.map(ops.CAST, (int(op.name == "prod"),), shape, dtype)
        out = self.empty(shape=shape, dtype=dtypes.int64 if op.gives_position else x._dtype)
        self.launcher.run_plan(plans.reduction(op, out, x, axes, self.runtime.limits), (out, x))
        return out

    def sum_of_parts(self, parts: Array, dtype: DType) -> Array:
        """The sum along the first axis, rounded to `dtype`."""
        out = self.empty(shape=parts._shape[1:], dtype=dtype)
        plan = plans.reduction(SUM, out, parts, (0,), self.runtime.limits)
        self.launcher.run_plan(plan, (out, parts))
        return out

    def iota(self, *, size: int) -> Array:
        out = self.empty(shape=(size,), dtype=dtypes.int64)
        self.launcher.run_template("iota.c", size, {"out": out}, {"size": size})
        return out

    @widening
    def cumulative_sum(self, x: Array, *, axis: int) -> Array:
        return self._scan(ops.ADD, x, axis)

    @widening
    def cumulative_prod(self, x: Array, *, axis: int) -> Array:
        return self._scan(ops.MULTIPLY, x, axis)

    def _scan(self, op: Elementwise, x: Array, axis: int) -> Array:
        out = self.empty(shape=x._shape, dtype=x._dtype)
        outer, size, inner = picking.around(x._shape, axis)
        chunks = ceil_div(size, _SCAN_CHUNK)
        arrays = {"x": self.contiguous(x), "out": out, "totals": out}
        numbers = {"outer": outer, "size": size, "inner": inner}
        numbers |= {"chunks": chunks, "chunk_size": _SCAN_CHUNK}
        threads, combine = outer * chunks * inner, source.expression(op, "ab", x._dtype, x._dtype)
        if chunks > 1:
            arrays["totals"] = self.empty(shape=(outer, chunks, inner), dtype=x._dtype)
            self.launcher.run_template(
                "scan.c", threads, arrays, numbers | {"totals_only": 1}, COMBINE=combine
            )
            arrays["totals"] = self._scan(op, arrays["totals"], 1)
        self.launcher.run_template(
            "scan.c", threads, arrays, numbers | {"totals_only": 0}, COMBINE=combine
        )
        return out

    def take(self, x: Array, index: Array, *, axis: int) -> Array:
        return picking.take(self, x, index, axis)

    def put(self, target: Array, values: Array, index: Array, *, axis: int) -> None:
        picking.put(self, target, values, index, axis)

    @widening
    def index_add(self, x: Array, index: Array, *, axis: int, size: int) -> Array:
        return picking.index_add(self, x, index, axis, size)

    def nonzero(self, mask: Array) -> Array:
        mask, chunks = self.contiguous(mask), ceil_div(mask.size, _SCAN_CHUNK)
        counts = self.empty(shape=(chunks,), dtype=dtypes.int64)
        numbers = {"size": mask.size, "chunk_size": _SCAN_CHUNK}
        arrays = {"mask": mask, "ends": counts, "out": counts}
        self.launcher.run_template("compact.c", chunks, arrays, numbers | {"counts_only": 1})
        ends = self._scan(ops.ADD, counts, 0)
        # The result's size is the one number that has to come to the host.
        count = int(self.download(ends[-1])) if chunks else 0
        out = self.empty(shape=(count,), dtype=dtypes.int64)
        arrays = {"mask": mask, "ends": ends, "out": out}
        self.launcher.run_template("compact.c", chunks, arrays, numbers | {"counts_only": 0})
        return out

    @widening
    def sort(self, x: Array, *, descending: bool) -> Array:
        return self._sort(x, descending=descending, with_order=False)[0]

    @widening
    def argsort(self, x: Array, *, descending: bool) -> Array:
        return self._sort(x, descending=descending, with_order=True)[1]

    @widening
    def argselect(self, x: Array, *, descending: bool, count: int) -> Array:
        return self._sort(x, descending=descending, with_order=True, count=count)[1]

    @widening
    def ranked(self, x: Array, ranks: Array) -> Array:
        if not ranks.size:
            return self.empty(shape=ranks._shape, dtype=x._dtype)
        return self._cached(("ranked",), sorting.ranked, x, ranks)

    def _sort(
        self, x: Array, *, descending: bool, with_order: bool, count: int | None = None
    ) -> tuple[Array, Array]:
        if not x.size or count == 0:
            shape = x._shape if count is None else (*x._shape[:-1], count)
            return self.zeros(shape, x._dtype), self.zeros(shape, dtypes.int64)
        options = descending, with_order, count

        def work(backend: KernelBackend, x: Array) -> tuple[Array, Array]:
            return sorting.sort(backend, x, *options)

        return self._cached(("sort", options), work, x, at_once=x.size <= _SHORT_SORT)

    @widening
    def searchsorted(self, x: Array, values: Array, *, right: bool) -> Array:
        out = self.empty(shape=values._shape, dtype=dtypes.int64)
        arrays = {"x": x, "values": self.contiguous(values), "out": out}
        numbers = {"size": x.size, "step": x._strides[0], "count": out.size, "right": right}
        self.launcher.run_template("searchsorted.c", out.size, arrays, numbers)
        return out

    def matmul(self, a: Array, b: Array) -> Array:
        if 0 in a._shape or 0 in b._shape:
            return self.zeros((*a._shape[:-1], b._shape[-1]), a._dtype)

        def multiply(backend: KernelBackend, a: Array, b: Array) -> Array:
            return best_way(backend, "matmul", self.products.matmul_ways(backend, a, b), a, b)

        return self._cached(("matmul", tf32_is_allowed()), multiply, a, b)

    def _convolve(
        self, op: Primitive, a: Array, b: Array, geometry: Convolution, shape: Shape
    ) -> Array:
        if 0 in (*a._shape, *b._shape, *shape):
            return self.zeros(shape, a._dtype)
        if geometry.is_pointwise and a._dtype._is_half:  # a vendor's product needs no planning
            return self._pointwise(op, a, b, shape)

        def convolve(backend: KernelBackend, a: Array, b: Array) -> Array:
            ways = self.products.conv_ways(backend, op, geometry, a._dtype)
            return best_way(backend, f"{op} {geometry}", ways, a, b)

        return self._cached((op, geometry, tf32_is_allowed()), convolve, a, b)

    def _pointwise(self, op: Primitive, a: Array, b: Array, shape: Shape) -> Array:
        a, b = (
            views.reshape(self.contiguous(x), (x.size // x._shape[3], x._shape[3])) for x in (a, b)
        )
        pair = {CONV: (a, b), CONV_IMAGE_GRAD: (a, b.mT), CONV_FILTER_GRAD: (a.mT, b)}[op]
        return views.reshape(self.matmul(*pair), shape)

    def conv(self, x: Array, w: Array, *, geometry: Convolution) -> Array:
        return self._convolve(CONV, x, w, geometry, geometry.output)

    def conv_image_grad(self, g: Array, w: Array, *, geometry: Convolution) -> Array:
        return self._convolve(CONV_IMAGE_GRAD, g, w, geometry, geometry.image)

    def conv_filter_grad(self, x: Array, g: Array, *, geometry: Convolution) -> Array:
        return self._convolve(CONV_FILTER_GRAD, x, g, geometry, geometry.filter)

    def attends(self, given: Operands, *, is_backward: bool) -> bool:
        if given.are_few:  # then the weights are no burden to a gradient
            return not is_backward and given.counters is None
        return self.runtime.limits.is_gpu and not self.runtime.limits.trips

    def attention(self, form: Form, given: Operands) -> tuple[Array, ...]:
        """An `Outcome`."""

        def attend(backend: KernelBackend, *arrays: Array) -> tuple[Array, ...]:
            return self.products.attention(backend, form, form.operands(arrays))

        return self._cached(("attention", form), attend, *given.arrays, at_once=True)

    def attention_gradient(
        self, form: Form, given: Operands, outcome: Outcome, g: Array
    ) -> tuple[Array, ...]:
        """As `Products.attention_gradient`."""

        def attend(backend: KernelBackend, *arrays: Array) -> tuple[Array, ...]:
            given, outcome = form.operands(arrays), Outcome(*arrays[-4:-1])
            return self.products.attention_gradient(backend, form, given, outcome, arrays[-1])

        arrays = *given.arrays, *outcome, g
        return self._cached(("attention gradient", form), attend, *arrays, at_once=True)
