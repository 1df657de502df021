"""The values of a running ONNX graph: arrays, lists of them, and what is known on the host."""

from typing import Any

import numpy as np

from xtensor._core import dispatch, dtypes, host, views
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.elementwise import cast, where
from xtensor._core.elementwise_ops import INDEX_STEP
from xtensor._core.errors import fault_code
from xtensor._core.exchange import upload
from xtensor._namespace import checks


class Known:
    """A value on the host: a constant of the file, or one that follows from the inputs' shapes."""

    def __init__(self, array: Array, *, is_constant: bool) -> None:
        self.array, self.is_constant = array, is_constant
        self._copies = {array.device: array} if is_constant else {}

    def on(self, device: Device) -> Array:
        """The value as an array. A constant is copied to a device once, outside any trace."""
        if device not in self._copies:
            data = host.view(self.array)
            distinct = data[(*(slice(None if step else 1) for step in data.strides), ...)]
            with dispatch.intercepting(None if self.is_constant else dispatch.interceptor.get()):
                x = upload(np.array(distinct, order="C"), device)
            x = x if x.shape == data.shape else views.broadcast(x, data.shape)
            return self._copies.setdefault(device, x) if self.is_constant else x
        return self._copies[device]


def on_host(value: Any) -> Any:
    """A value as a Python number, or as lists of them."""
    return (host.view(value.array) if isinstance(value, Known) else dispatch.read(value)).tolist()


def placed(value: Any, device: Device) -> Any:
    """An array, or a sequence of arrays, on `device`."""
    if isinstance(value, list):
        return [placed(each, device) for each in value]
    return value.on(device) if isinstance(value, Known) else value


def single(value: Any) -> Any:
    """The number in an input that files give as a scalar or as a vector of one."""
    return value[0] if isinstance(value, list) else value


def in_range(index: Array, size: int, label: str, *, wraps: bool = True) -> Array:
    """A checked index. A GPU or compiled code reports a bad one later, so the error has `label`."""
    index = cast(checks.integers("indexing", "indices", index), dtypes.int64)
    index = index if wraps else where(index < 0, size, index)
    which = "index {value} is" if wraps else "an index is negative or"
    code = fault_code(IndexError, f"{label}: {which} out of bounds for an axis with size {{limit}}")
    params = {"shape": index.shape, "dtype": dtypes.int64}
    checked: Array = dispatch.run(INDEX_STEP, index.device, (0, index, size, code), params)
    return checked
