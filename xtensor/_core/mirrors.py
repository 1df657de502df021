"""Views whose offset only the device knows, as that of `m[i]` for a 0-d array `i`.

Such a view is a copy that is kept level with its source: a write to the copy is scattered back,
and a write to the source is gathered again. Tapes and tracers see both as ordinary ops.
"""

from __future__ import annotations

import weakref

from xtensor._core import dispatch, elementwise, picking
from xtensor._core.array import Array
from xtensor._core.storage import Storage


class Mirror:
    """Ties `picked` to the position `flat` along `count` axes of `source`, from `axis` on."""

    def __init__(self, picked: Array, source: Array, axis: int, count: int, flat: Array) -> None:
        self.source, self.axis, self.count, self.flat = source, axis, count, flat
        self._tracer, self.is_writing = dispatch.current_tracer(), False
        self._copy = weakref.ref(picked._storage)
        self._layout = picked._dtype, picked._shape, picked._strides
        picked._storage.mirror, picked._readonly = self, source._readonly
        for root in (picked._storage, source._storage.root):
            known = vars(root).setdefault("mirrors", weakref.WeakValueDictionary())
            known[id(self)] = self

    @property
    def picked(self) -> Array | None:
        """The copy, unless it is gone."""
        storage = self._copy()
        return None if storage is None else Array(storage, *self._layout)

    def follow(self, written: Storage) -> None:
        """Bring the other side level with the one that has been written."""
        picked = self.picked
        if picked is None or self.is_writing or not dispatch.is_current(self._tracer):
            return
        selection = picking.Selection(self.source, self.axis, [self.flat] * self.count)
        try:
            self.is_writing = True
            if written is picked._storage:
                picking.scatter(selection, self.flat, picked)
            else:
                elementwise.write(picked, picking.gather(selection, self.flat))
        finally:
            self.is_writing = False
