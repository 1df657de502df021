"""Arrays from Python data and from other libraries' arrays."""

from typing import Any

import numpy as np

from xtensor._core import dtypes, elementwise, exchange, host
from xtensor._core.array import Array
from xtensor._core.device import Device, narrowed, resolve
from xtensor._core.dispatch import LateFloat, current_tracer, quiet
from xtensor._core.dtypes import DType, as_dtype
from xtensor._namespace.data_types import astype
from xtensor._namespace.manipulation import stack

_PYTHON_DATA = (bool, int, float, complex, list, tuple, range)
_PLAIN_SCALARS = {bool, int, float, complex}


def asarray(
    obj: Any,
    /,
    *,
    dtype: DType | None = None,
    device: Device | str | None = None,
    copy: bool | None = None,
) -> Array:
    """An array from a scalar, nested sequences, a buffer, or an array of any library.

    Memory is shared where that is possible, unless `copy` is True; `copy=False` makes it an error
    if it is not. Without `device`, host data goes to the default device, while xtensor arrays
    and other libraries' GPU arrays stay where they are.
    """
    dtype = None if dtype is None else as_dtype(dtype)
    if isinstance(obj, Array):
        return _converted(obj, dtype, device, copy)
    if not isinstance(obj, _PYTHON_DATA) and (foreign := _from_gpu_library(obj)) is not None:
        return _converted(foreign, dtype, device, copy)
    if copy is False and isinstance(obj, (*_PYTHON_DATA, np.generic)):
        raise ValueError(f"asarray: a Python {type(obj).__name__} cannot be used without a copy")
    if isinstance(obj, LateFloat):
        target = resolve(device)
        return elementwise.fill((), obj, dtype or narrowed(dtypes.float64, target), target)
    if isinstance(obj, (list, tuple)) and (inner := _first_array(obj)) is not None:
        # Stacking keeps the data on its device, and keeps its gradient.
        target = inner.device if device is None and isinstance(inner, Array) else resolve(device)
        return _stacked(obj, dtype, target, move=device is not None)
    return _from_host(obj, dtype, resolve(device), copy)


def _converted(
    x: Array, dtype: DType | None, device: Device | str | None, copy: bool | None
) -> Array:
    dtype, target = dtype or x._dtype, x.device if device is None else Device(device)
    if copy is False and (dtype is not x._dtype or target is not x.device):
        raise ValueError(
            f"asarray: {x._dtype} on {x.device} cannot become {dtype} on {target} without a copy"
        )
    return astype(x, dtype, copy=bool(copy), device=target)


def _first_array(items: list[Any] | tuple[Any, ...]) -> Array | LateFloat | None:
    if set(map(type, items)) <= _PLAIN_SCALARS:
        return None
    late = None
    for item in items:
        found = _first_array(item) if isinstance(item, (list, tuple)) else item
        if isinstance(found, Array):
            return found
        if isinstance(found, LateFloat):
            late = found
    return late


def _stacked(items: Any, dtype: DType | None, device: Device, *, move: bool) -> Array:
    parts = []
    for item in items:
        if isinstance(item, (list, tuple)) and _first_array(item) is not None:
            parts.append(_stacked(item, dtype, device, move=move))
        else:
            stays = isinstance(item, Array) and not move
            parts.append(asarray(item, dtype=dtype, device=None if stays else device))
    return stack(parts)


def _from_host(obj: Any, dtype: DType | None, device: Device, copy: bool | None) -> Array:
    is_python = isinstance(obj, _PYTHON_DATA)
    if isinstance(obj, np.ma.MaskedArray) and np.ma.is_masked(obj):
        raise TypeError("asarray: xtensor has no masked arrays; use the array's filled() first")
    if is_python:
        data = quiet.copy().run(np.array, obj, dtype and dtype._numpy)
    else:
        data = np.asarray(memoryview(obj) if isinstance(obj, bytes) else obj)
    if data.dtype.kind not in "biufc" and (dtype is None or obj is None):
        if is_python and data.dtype.kind == "O" and all(type(v) is int for v in data.flat):
            raise OverflowError("asarray: an integer does not fit 64 bits; give a floating dtype")
        raise TypeError(f"asarray: {type(obj).__name__} with {data.dtype} items is not numeric")
    if dtype is None:
        dtype = narrowed(as_dtype(data.dtype), device) if is_python else as_dtype(data.dtype)
    if data.dtype.kind == "c" and dtype.kind in "iuf":
        raise TypeError(f"asarray: {dtype} cannot hold complex numbers; take the real part first")
    can_share = device.kind == "cpu" and data.dtype == dtype._numpy and host.can_share(data)
    if copy is False and not can_share:
        raise ValueError(f"asarray: {data.dtype} data cannot become {dtype} on {device} uncopied")
    if can_share and not (copy or is_python or isinstance(obj, np.generic) or current_tracer()):
        return host.share(data)
    return exchange.upload(quiet.copy().run(np.asarray, data, dtype._numpy), device)


def _from_gpu_library(obj: Any) -> Array | None:
    """An array over another library's GPU memory; None for anything else."""
    if type(obj).__module__.partition(".")[0] == "pyopencl":
        opencl: Any = Device("opencl")._backend
        x: Array = opencl.from_native(obj)
        return x
    if hasattr(obj, "__dlpack_device__"):
        if obj.__dlpack_device__()[0] != exchange.DLDeviceType.cuda:
            return None
        return from_dlpack(obj)
    if hasattr(obj, "__cuda_array_interface__"):
        cuda: Any = Device("cuda")._backend
        imported: Array = cuda.from_native(obj)
        return imported
    return None


def from_dlpack(
    x: Any, /, *, device: Device | str | None = None, copy: bool | None = None
) -> Array:
    """An array over the memory of any library's array, on its device unless one is named."""
    if not hasattr(x, "__dlpack__"):
        raise AttributeError(f"from_dlpack: {type(x).__name__} has no __dlpack__; use xt.asarray")
    if isinstance(x, Array):
        shared = x._view(x._shape, x._strides)
    elif x.__dlpack_device__()[0] == exchange.DLDeviceType.cuda:
        cuda: Any = exchange.device_from_dlpack(x.__dlpack_device__())._backend
        shared = cuda.from_dlpack(x)
    else:
        shared = host.share(np.from_dlpack(x))
    if copy is False and device is not None and Device(device) is not shared.device:
        raise BufferError(f"from_dlpack: {shared.device} to {device} takes a copy")
    return _converted(shared, None, device, copy)
