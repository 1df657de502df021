"""The primitives in terms of NumPy."""

import functools
import math
import os
import platform
import sys
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xtensor._backends.cpu import convolution, parallel, products, sorting
from xtensor._backends.cpu.matrices import CpuMatrices
from xtensor._core import elementwise_ops as ops, host, pending
from xtensor._core.array import Array
from xtensor._core.backend import Backend, widening
from xtensor._core.device import Device
from xtensor._core.dispatch import quiet
from xtensor._core.dtypes import DType
from xtensor._core.elementwise_ops import Elementwise
from xtensor._core.layout import LARGE, Shape, contiguous_strides, reduced_shape, with_size
from xtensor._core.primitives import PROD, SUM, Convolution, Reduction
from xtensor._core.storage import Storage
from xtensor._core.terms import Outline

_UFUNCS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
_DOUBLE_OF = {
    np.dtype("float32"): np.dtype("float64"),
    np.dtype("complex64"): np.dtype("complex128"),
}
# The most single-precision terms that may be added one after another.
_SERIAL_TERMS = 1024
_SHORT_SUM = 64
_MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
_BRANCH_FREE_SIZE = 4096
_PIECE = 1 << 14  # of one long row


class CpuBackend(Backend):
    """A storage's buffer is a C-contiguous NumPy array of any shape."""

    has_doubles = True

    def __init__(self, device: Device) -> None:
        self.device, self.matrices = device, CpuMatrices(device)
        self.name = f"{platform.machine()} with NumPy {np.__version__}"

    @functools.cached_property
    def target(self) -> Any:
        """Eager code never needs the C compiler's modules."""
        from xtensor._backends.cpu.target import CpuTarget

        return CpuTarget()

    def _compute(self, function: Any, *args: Any, **options: Any) -> Array:
        """The result of a NumPy function, without its floating-point warnings."""
        return host.adopt(quiet.copy().run(function, *args, **options), self.device)

    def empty(self, *, shape: Shape, dtype: DType) -> Array:
        return host.adopt(np.empty(shape, dtype._numpy), self.device)

    def upload(self, *, data: NDArray[Any]) -> Array:
        return host.adopt(np.array(data, order="C"), self.device)

    def download(self, x: Array) -> NDArray[Any]:
        return host.view(x)

    def transfer(self, x: Array) -> Array:
        return host.adopt(x.device._backend.download(x), self.device)

    def synchronize(self) -> None:
        pending.compute_all(self.device)

    def defers(
        self, op: Elementwise, operands: tuple[Any, ...], shape: Shape, dtype: DType
    ) -> bool:
        if op is ops.POW or math.prod(shape) * dtype.itemsize > _MEMORY:
            return False
        for x in operands:
            if isinstance(x, Array) and x._storage.root.loan is not None:
                _claim(x._storage.root)
            if op.costly and isinstance(x, Array) and min(x._strides, default=0) < 0:
                return False  # NumPy has other loops for these, with other last bits
        # NumPy's powers and complex products round by how its loops happen to cut the arrays.
        return not any(x._dtype.kind == "c" for x in operands if isinstance(x, Array))

    def fused(self, outline: Outline) -> Any:
        from xtensor._backends.cpu import chains  # small programs never need it

        return chains.launch_of(outline, _apply)

    def map(
        self,
        op: Elementwise,
        operands: tuple[Any, ...],
        shape: Shape,
        dtype: DType,
        out: Array | None = None,
    ) -> Array:
        values = [host.view(x) if isinstance(x, Array) else x for x in operands]
        run = quiet.copy().run
        if op.is_ufunc and not (dtype._is_half or _is_half(operands[0]) or _is_half(operands[-1])):
            if math.prod(shape) >= LARGE:
                return self._map_in_slices(op, values, out, shape, dtype)
            if out is not None:
                run(op.numpy, *values, out=host.view(out))
                return out
            data = run(op.numpy, *values, order="C")
        else:
            data = run(_apply, op, operands, values, shape, dtype)
        if out is not None:
            host.view(out)[...] = data
            return out
        data = np.asarray(data, dtype._numpy, order="C")
        storage = Storage(data, data.size, dtype, self.device)
        return Array(storage, dtype, shape, contiguous_strides(shape), 0, None, data)

    def _map_in_slices(
        self, op: Elementwise, values: list[Any], out: Array | None, shape: Shape, dtype: DType
    ) -> Array:
        out = self.empty(shape=shape, dtype=dtype) if out is None else out
        target, axis = host.view(out), _long_axis(shape)
        values = [np.broadcast_to(x, shape) if isinstance(x, np.ndarray) else x for x in values]

        def work(part: slice) -> None:
            at = (slice(None),) * axis + (part,)
            op.numpy(*[x[at] if isinstance(x, np.ndarray) else x for x in values], out=target[at])

        parallel.in_slices(work, shape[axis], target.size)
        return out

    def iota(self, *, size: int) -> Array:
        return host.adopt(np.arange(size, dtype=np.int64), self.device)

    def write(self, target: Array, source: Any) -> None:
        value = host.view(source) if isinstance(source, Array) else source
        if target._dtype._is_half:
            value = quiet.copy().run(host.converted, value, target._dtype)
        quiet.copy().run(np.copyto, host.view(target), value, "unsafe")

    @widening
    def reduce(self, op: Reduction, x: Array, *, axes: Shape, keepdims: bool) -> Array:
        data = host.view(x)
        if op.gives_position:
            return self._compute(getattr(data, op.name), axes[0], keepdims=keepdims)
        if op is SUM and data.dtype in _DOUBLE_OF and _serial_terms(x, axes) > _SERIAL_TERMS:
            return self._compute(_long_sum, data, axes, keepdims)
        ufunc = _UFUNCS[op.name]
        if data.size >= 2 * LARGE and data.flags.c_contiguous and op is not PROD:
            total = quiet.copy().run(_reduce_in_slices, ufunc, data, axes)
            if total is not None:
                return host.adopt(
                    total.reshape(reduced_shape(x._shape, axes, keepdims)), self.device
                )
        return self._compute(ufunc.reduce, data, axes, data.dtype, keepdims=keepdims)

    @widening
    def cumulative_sum(self, x: Array, *, axis: int) -> Array:
        data = host.view(x)
        if data.dtype in _DOUBLE_OF and x._shape[axis] > _SERIAL_TERMS:
            return self._compute(_in_double, np.cumsum, data, axis=axis)
        return self._compute(np.cumsum, data, axis, data.dtype)

    @widening
    def cumulative_prod(self, x: Array, *, axis: int) -> Array:
        return self._compute(np.cumprod, host.view(x), axis, x._dtype._numpy)

    def take(self, x: Array, index: Array, *, axis: int) -> Array:
        data = host.view(x)
        if data.flags.c_contiguous:  # np.take would first copy any other layout
            return host.adopt(np.take(data, host.view(index), axis), self.device)
        return host.adopt(data[(slice(None),) * axis + (host.view(index),)], self.device)

    def put(self, target: Array, values: Array, index: Array, *, axis: int) -> None:
        # NumPy follows a contiguous index from first to last, so the last value stays.
        positions = np.ascontiguousarray(host.view(index))
        host.view(target)[(slice(None),) * axis + (positions,)] = host.view(values)

    @widening
    def index_add(self, x: Array, index: Array, *, axis: int, size: int) -> Array:
        data = np.moveaxis(host.view(x), axis, 0)
        width = math.prod(data.shape[1:])
        # add.at is fast only in one dimension.
        positions = (host.view(index)[:, None] * width + np.arange(width)).ravel()
        wide = _DOUBLE_OF.get(data.dtype, data.dtype) if len(data) > _SERIAL_TERMS else data.dtype
        totals = np.zeros(size * width, wide)
        quiet.copy().run(np.add.at, totals, positions, data.astype(wide, order="C").ravel())
        result = np.moveaxis(totals.reshape(with_size(data.shape, 0, size)), 0, axis)
        return self._compute(np.asarray, result, data.dtype, order="C")

    def nonzero(self, mask: Array) -> Array:
        return host.adopt(np.flatnonzero(host.view(mask)).astype(np.int64), self.device)

    @widening
    def sort(self, x: Array, *, descending: bool) -> Array:
        data = host.view(x)[..., ::-1] if descending else host.view(x)
        result = np.sort(data)
        if data.dtype.kind == "f":  # zeros and NaNs are the only equal values that differ
            for is_special in (np.isnan, np.logical_not):
                if (found := is_special(data)).any():
                    result[is_special(result)] = data[found]
        return host.adopt(result[..., ::-1] if descending else result, self.device)

    @widening
    def argsort(self, x: Array, *, descending: bool) -> Array:
        return host.adopt(sorting.order(host.view(x), descending), self.device)

    @widening
    def argselect(self, x: Array, *, descending: bool, count: int) -> Array:
        return host.adopt(sorting.select(host.view(x), descending, count), self.device)

    @widening
    def ranked(self, x: Array, ranks: Array) -> Array:
        return host.adopt(sorting.ranked(host.view(x), host.view(ranks)), self.device)

    @widening
    def searchsorted(self, x: Array, values: Array, *, right: bool) -> Array:
        side = "right" if right else "left"
        return self._compute(_searchsorted, host.view(x), host.view(values), side)

    @widening
    def matmul(self, a: Array, b: Array) -> Array:
        return self._compute(products.matmul, host.view(a), host.view(b))

    @widening
    def conv(self, x: Array, w: Array, *, geometry: Convolution) -> Array:
        return self._compute(convolution.forward, host.view(x), host.view(w), geometry)

    @widening
    def conv_image_grad(self, g: Array, w: Array, *, geometry: Convolution) -> Array:
        return self._compute(convolution.image_grad, host.view(g), host.view(w), geometry)

    @widening
    def conv_filter_grad(self, x: Array, g: Array, *, geometry: Convolution) -> Array:
        return self._compute(convolution.filter_grad, host.view(x), host.view(g), geometry)


def _long_axis(shape: Shape) -> int:
    """The first axis that threads can share evenly, or else the longest."""
    return max(range(len(shape)), key=lambda axis: min(shape[axis], 16))


def _claim(root: Storage) -> None:
    """Take imported memory for our own once the program has dropped NumPy's array."""
    loan = root.loan  # the two references are its own and the argument
    if loan is not None and sys.getrefcount(loan.base) == 2 and not weakref.getweakrefs(loan.base):
        root.is_shared, root.loan = False, None


def _is_half(x: Any) -> bool:
    return hasattr(x, "_dtype") and x._dtype._is_half


def _apply(
    op: Elementwise, operands: tuple[Any, ...], values: list[Any], shape: Shape, dtype: DType
) -> NDArray[Any]:
    """`op` of NumPy's `values`, in the dtypes of `operands`."""
    if dtype._is_half or _is_half(operands[0]) or _is_half(operands[-1]):
        data = _map_halves(op, operands, values, shape, dtype)
    elif op is ops.CAST:
        data = _cast(values[0], shape, dtype._numpy)
    elif op is ops.WHERE:
        data = _where(values, dtype._numpy, math.prod(shape))
    else:
        data = op.numpy(*values)
    return np.asarray(data, dtype._numpy, order="C")


def _map_halves(
    op: Elementwise, operands: tuple[Any, ...], values: list[Any], shape: Shape, dtype: DType
) -> Any:
    """NumPy's own arithmetic on halves would round scalars, and some steps on the way."""
    if op is ops.CAST:
        return _cast(host.converted(values[0], dtype), shape, dtype._numpy)
    pairs = zip(values, op.operand_dtypes(operands, dtype), strict=True)
    typed = [(host.converted(x, each), each) for x, each in pairs]
    if op is ops.WHERE:
        return np.where(*(x for x, _ in typed))
    return host.converted(op.numpy(*(host.converted(x, each._wide) for x, each in typed)), dtype)


def _cast(value: Any, shape: Shape, dtype: np.dtype[Any]) -> NDArray[Any]:
    result = np.empty(shape, dtype)
    if dtype.kind in "iuf" and np.iscomplexobj(value):
        value = value.real
    np.copyto(result, value, "unsafe")
    return result


def _where(operands: list[Any], dtype: np.dtype[Any], size: int) -> Any:
    condition, a, b = operands[0], np.asarray(operands[1], dtype), np.asarray(operands[2], dtype)
    if size >= _BRANCH_FREE_SIZE and dtype.kind in "iuf":
        # np.where mispredicts its branches. Against a zero, as in ReLU and in most gradients, a
        # product of the bits has none, and is exact for NaN and infinities too.
        a_bits, b_bits = a.view(f"u{dtype.itemsize}"), b.view(f"u{dtype.itemsize}")
        if not b.ndim and not b_bits:
            return np.multiply(a_bits, condition, order="C").view(dtype)
        if not a.ndim and not a_bits:
            return np.multiply(b_bits, ~condition, order="C").view(dtype)
    return np.where(condition, a, b)


def _searchsorted(x: NDArray[Any], values: NDArray[Any], side: Any) -> Any:
    if min(x.size, values.size) < LARGE // 4:
        return np.searchsorted(x, values, side)
    # In their own order, values would miss the cache at nearly every step of their searches.
    flat, places = values.ravel(), np.empty(values.size, np.intp)
    order = np.argsort(flat)
    places[order] = np.searchsorted(x, flat[order], side)
    return places.reshape(values.shape)


def _reduce_in_slices(ufunc: np.ufunc, data: NDArray[Any], axes: Shape) -> NDArray[Any] | None:
    """Reduce all or the last axes by threads, in an order that their number doesn't change."""
    kept = data.ndim - len(axes)
    if sorted(axes) != list(range(kept, data.ndim)):
        return None
    rows = data.reshape(math.prod(data.shape[:kept]), -1)
    if len(rows) > 1:
        totals = np.empty(len(rows), data.dtype)

        def work(part: slice) -> None:
            ufunc.reduce(rows[part], 1, data.dtype, totals[part])

        parallel.in_slices(work, len(rows), data.size)
        return totals
    body, rest = np.split(rows[0], [data.size - data.size % _PIECE])
    partials = _reduce_in_slices(ufunc, body.reshape(-1, _PIECE), (1,))
    return np.asarray(ufunc.reduce(np.concatenate([partials, rest]), 0, data.dtype))


def _in_double(function: Any, data: NDArray[Any], **options: Any) -> Any:
    return function(data, dtype=_DOUBLE_OF[data.dtype], **options).astype(data.dtype)


def _long_sum(data: NDArray[Any], axes: Shape, keepdims: bool) -> Any:
    """Only what short sums leave is added in double precision, where the layout allows."""
    if not data.flags.c_contiguous or sorted(axes) != list(range(len(axes))) or not data.size:
        return _in_double(np.add.reduce, data, axis=axes, keepdims=keepdims)
    rows = data.reshape(-1, *data.shape[len(axes) :])
    body, rest = np.split(rows, [len(rows) - len(rows) % _SHORT_SUM])
    partials = np.add.reduce(body.reshape(_SHORT_SUM, -1, *rows.shape[1:]), 0)
    total = _in_double(np.add.reduce, np.concatenate([partials, rest]), axis=0)
    return total.reshape(reduced_shape(data.shape, axes, keepdims))


def _serial_terms(x: Array, axes: Shape) -> int:
    """How many terms NumPy adds serially: it sums pairwise only along a contiguous run."""
    terms, run = math.prod(x._shape[axis] for axis in axes), 1
    if 0 not in x._strides:
        for axis in sorted(axes, key=lambda axis: abs(x._strides[axis])):
            if x._strides[axis] == run:
                run *= x._shape[axis]
    return terms // max(run, 1)
