"""The values of a running ONNX graph: arrays, lists of them, and what is known on the host."""

from typing import Any

import numpy as np

from xtensor._core import dispatch, host, views
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.exchange import upload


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
