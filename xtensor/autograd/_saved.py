"""Values kept for the backward pass, which later writes must not change."""

import weakref
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

import numpy as np

from xtensor._core import elementwise, host, views
from xtensor._core.array import Array
from xtensor._core.dispatch import current_tracer, intercepting, interceptor, is_current
from xtensor._core.storage import hidden
from xtensor._graph.tracer import Tracer

_LARGE = 1 << 16  # bytes
_copies = weakref.WeakValueDictionary[tuple[Any, ...], Array]()


class Saved:
    """Shares an array's memory until something is about to write there, and then copies it."""

    __slots__ = ("__weakref__", "array", "is_detached", "recall", "tracer")

    def __init__(self, array: Array) -> None:
        self.array: Array | None = array
        self.tracer, self.is_detached = interceptor.get() and current_tracer(), False

    def forget(self, recall: Callable[[], Array]) -> None:
        """Let go of the memory, since `recall` can give the array again."""
        self.recall, self.array = recall, None

    def detach(self) -> bool:
        if not is_current(self.tracer):
            return False  # a write that is only traced changes nothing yet
        x = self.recall() if self.array is None else self.array
        copy = _copy(views.distinct(x))
        self.array = copy if copy._shape == x._shape else views.broadcast(copy, x._shape)
        self.is_detached = True
        copy._storage.add_dependent(self)  # where a checkpoint looks for it
        return True


def _copy(x: Array) -> Array:
    """A loop saves a constant of NumPy's at each step, and can use one copy while that is equal."""
    storage = x._storage
    is_numpys = storage.device.kind == "cpu" and storage.root.is_shared and not storage.open_tapes()
    if not is_numpys or x.nbytes < _LARGE or x._dtype.itemsize > 8 or current_tracer():
        return elementwise.copy(x)
    data, bits = host.view(x), f"u{x._dtype.itemsize}"
    key = data.ctypes.data, x._dtype, x._shape, x._strides
    copy = _copies.get(key)
    if copy is None or not np.array_equal(data.view(bits), host.view(copy).view(bits)):
        with intercepting(None):  # or a checkpoint would take it for a value of its own
            copy = _copies[key] = elementwise.copy(x)
    return copy


def save(value: Any, kind: type[Saved] = Saved) -> Any:
    """A `Saved` for an array, a tuple of them for several, and anything else as it is."""
    if not isinstance(value, Array):
        return tuple(map(save, value)) if type(value) in (tuple, list) else value
    root = value._storage.owner or value._storage
    if root.dependents:
        latest = root.dependents[-1]()
        if (
            isinstance(latest, Saved)
            and latest.array is value
            and latest.tracer is current_tracer()
        ):
            return latest
    saved = kind(value)
    if root.is_shared and saved.tracer is None:
        saved.detach()  # another library's writes give no warning
    else:
        root.add_dependent(saved)
    return saved


def restore(value: Any) -> Any:
    """The reverse of `save`."""
    if isinstance(value, Saved):
        tracer = current_tracer() if interceptor.get() and not value.is_detached else None
        if isinstance(tracer, Tracer) and tracer.is_replayed and not is_current(value.tracer):
            # A pullback is being compiled. Its replays would read whatever is written there later.
            context = copy_context()
            context.run(interceptor.set, None)
            context.run(hidden.set, ())  # the copy has the gradient that the value has
            context.run(value.detach)
        return value.recall() if value.array is None else value.array
    return tuple(map(restore, value)) if type(value) is tuple else value
