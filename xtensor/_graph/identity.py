"""What makes two arrays one input of a graph: the same memory, and the same gradient."""

from collections.abc import Iterable, Sequence
from typing import Any

from xtensor._core.dispatch import differentiating, later_derivatives
from xtensor._core.storage import Storage, hidden


def open_recorders() -> list[Any]:
    """The recorders that see this thread's ops, from the outermost on."""
    unseen = hidden.get()
    return [each for each in differentiating.get() if each.is_open and each not in unseen]


def depth(recorders: Iterable[Any]) -> int:
    """How many derivatives they take."""
    return sum(each.order for each in recorders)


def derivatives_ahead() -> int:
    """How many derivatives may be taken of this thread's ops, now or of their graph."""
    return depth(open_recorders()) + later_derivatives()


def identity(storage: Storage, recorders: Sequence[Any]) -> object:
    """The same object for storages that `recorders` cannot tell apart."""
    if slots := storage.slots:
        for recorder in reversed(recorders):
            if recorder in slots:
                return slots[recorder]
    return storage.owner or storage
