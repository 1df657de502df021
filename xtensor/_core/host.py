"""Arrays on the cpu device as NumPy arrays, and the other way round."""

from __future__ import annotations

import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xtensor._core import dispatch, dtypes, pending
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.dtypes import DType
from xtensor._core.layout import LARGE, contiguous_strides, extent, repeats_elements
from xtensor._core.storage import Storage

# The storage for each NumPy allocation that both libraries hold. Two imports of one allocation
# must be views of one storage, or a write through one would escape the other's gradient.
_shared: weakref.WeakValueDictionary[int, Storage] = weakref.WeakValueDictionary()


def view(x: Array) -> NDArray[Any]:
    """The NumPy view of a cpu array's memory."""
    data = x._host
    if data is None:
        itemsize, buffer = x._dtype.itemsize, x._storage.buffer
        if 0 in x._shape:
            data = np.empty(x._shape, x._dtype._numpy)
        else:
            strides = [stride * itemsize for stride in x._strides]
            data = np.ndarray(x._shape, x._dtype._numpy, buffer, x._offset * itemsize, strides)
        x._host = data
    return data


def adopt(data: Any, device: Device) -> Array:
    """Make a cpu array of a NumPy result that nothing else refers to."""
    data = np.asarray(data, order="C")
    dtype, shape = dtypes.FROM_NUMPY[data.dtype], data.shape
    storage = Storage(data, data.size, dtype, device)
    return Array(storage, dtype, shape, contiguous_strides(shape), 0, None, data)


def converted(data: Any, dtype: DType) -> NDArray[Any]:
    """Real numbers in `dtype`. A half is rounded once, also from a double. Call it quietly."""
    data = np.asarray(data)
    if data.dtype == dtype._numpy:
        return data  # type: ignore[no-any-return]
    if dtype._is_half and data.dtype.char not in "fe?":
        # An inexact float32 gets an odd last bit, which keeps a near tie from becoming a tie.
        exact = data.astype(np.float64, copy=False)
        near = exact.astype(np.float32)
        odd = (near.view(np.uint32) - (abs(near) > abs(exact))) | 1
        data = np.where((near == exact) | (exact != exact), near, odd.view(np.float32))
    elif data.itemsize == 2 and dtypes.kind_of(data.dtype) == "f":
        data = data.astype(np.float32)
    return np.asarray(data, dtype._numpy)


def rounded(number: float, dtype: DType) -> float:
    """The nearest number of a real floating dtype."""
    return float(dispatch.quiet.copy().run(converted, float(number), dtype))


def can_share(data: NDArray[Any]) -> bool:
    """Whether an array's layout is one that xtensor can use without a copy."""
    whole_steps = all(stride % data.itemsize == 0 for stride in data.strides)
    return data.dtype in dtypes.FROM_NUMPY and data.flags.aligned and whole_steps


def share(data: NDArray[Any]) -> Array:
    """A cpu array over the memory of `data`, or over a copy if its layout rules that out."""
    cpu, dtype = Device("cpu"), dtypes.as_dtype(data.dtype)
    data = plain(data)
    if not can_share(data) or not data.size:
        return adopt(np.array(data, dtype._numpy, order="C"), cpu)
    strides = tuple(stride // data.itemsize for stride in data.strides)
    allocation = _allocation(data)
    storage, loan = _shared.get(id(allocation)), None
    if storage is None and allocation.flags.forc and allocation.dtype == data.dtype:
        memory = allocation.ravel("K")
        if allocation.size >= LARGE and allocation.flags.owndata:
            loan = memory.view(np.uint8)  # our further views stop at its memoryview
            memory = np.frombuffer(loan.data, data.dtype)
        storage = Storage(memory, allocation.size, dtype, cpu)
        _shared[id(allocation)] = storage
    distance = 0 if storage is None else _address(data) - _address(storage.buffer)
    if storage is None or distance % data.itemsize or not _covers(storage, data):
        low, high = extent(data.shape, strides, 0)
        first = data[(*(slice(-1, None) if step < 0 else slice(1) for step in strides), ...)]
        span = np.lib.stride_tricks.as_strided(first, (high - low,), (data.itemsize,))
        storage, distance = Storage(span, span.size, dtype, cpu), -low * data.itemsize
        loan = None
    x = Array(storage, dtype, data.shape, strides, distance // data.itemsize)
    imported(x, None if data.flags.writeable else "a view of a read-only NumPy array")
    storage.loan = loan
    return x


def imported(x: Array, readonly: str | None = None) -> Array:
    """Finish an array over another library's memory, on any device."""
    mark_shared(x._storage)
    if readonly is None and repeats_elements(x._shape, x._strides):
        readonly = "a view whose elements share memory, which is read-only"
    if readonly is None and dispatch.current_tracer():
        # A replay cannot tell memory that each call makes anew from memory that lasts.
        readonly = "another library's memory that was imported inside a compiled function"
    x._readonly = readonly
    return x


def plain(data: Any) -> NDArray[Any]:
    """`np.asarray`, except that it drops no mask."""
    if isinstance(data, np.ndarray) and type(data) is not np.ndarray and np.ma.is_masked(data):
        raise TypeError("xtensor has no masked arrays; use the array's filled() first")
    return np.asarray(data)


def export(x: Array) -> NDArray[Any]:
    """A NumPy array over the memory of a cpu array, for code outside xtensor."""
    root = x._storage.root
    mark_shared(root)
    _shared.setdefault(id(_allocation(root.buffer)), root)
    data = view(x).view()
    if x._readonly or root.locks:
        data.flags.writeable = False
    return data


def mark_shared(storage: Storage) -> None:
    """Note that another library may write to `storage` from now on, without telling us."""
    storage.root.detach_dependents()
    pending.share(storage.root)


def _allocation(data: NDArray[Any]) -> NDArray[Any]:
    while isinstance(data.base, np.ndarray):
        data = data.base
    return data


def _address(data: NDArray[Any]) -> int:
    return int(data.__array_interface__["data"][0])


def _covers(storage: Storage, data: NDArray[Any]) -> bool:
    start, stop = np.lib.array_utils.byte_bounds(storage.buffer)
    low, high = np.lib.array_utils.byte_bounds(data)
    writable = storage.buffer.flags.writeable or not data.flags.writeable
    return bool(start <= low and high <= stop and writable)
