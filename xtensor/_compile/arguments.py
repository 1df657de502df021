"""The arguments of one call, taken apart into a cache key and the memory that a program reads."""

import types
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from xtensor._compile.fingerprints import (
    argument_fingerprint,
    container_settings,
    key_fingerprint,
    object_fingerprint,
)
from xtensor._core.array import Array
from xtensor._core.layout import extent
from xtensor._core.storage import Storage
from xtensor._core.trees import Parameter, Stateful
from xtensor._namespace.conversion import asarray

_PLAIN = {int, bool, str, type(None)}
_WIDEST_ITEM = 16
_constants: dict[int, tuple[str, Any]] = {}


class Region(NamedTuple):
    """A stretch of a storage, in its own elements, and the arrays that lie in it."""

    storage: Storage
    start: int
    size: int
    members: tuple[int, ...]  # positions in `Arguments.arrays`


class Arguments:
    """One walk over the arguments. This runs on every call, so it is written for speed.

    Calls with equal keys have the same tree, the same layouts, and the same overlaps.
    """

    __slots__ = ("_seen", "arrays", "floats", "key", "objects", "uploads")

    def __init__(self, tree: Any) -> None:
        self.key: list[Hashable] = []
        self.objects: list[Any] = []  # every distinct array and mutable branch, in order
        self.arrays: list[Array] = []
        self.floats: list[float] = []
        self.uploads: dict[int, Array] = {}  # by the id of the NumPy array
        self._seen: dict[int, int] = {}
        self._visit(tree, False)
        if len({x._storage.owner or x._storage for x in self.arrays}) < len(self.arrays):
            for region in self.regions():
                if len(region.members) > 1:
                    offsets = [offset_in(region, self.arrays[n]) for n in region.members]
                    self.key += (region.members, *offsets)

    def _visit(self, children: Any, in_state: bool) -> None:
        """Floats in a stateful object are its settings, and so part of the key."""
        key, seen, objects = self.key, self._seen, self.objects
        for node in children:
            kind: Any = type(node)
            if kind in _PLAIN:
                key += (kind, node)
            elif kind is Array or kind is Parameter or isinstance(node, (Array, np.ndarray)):
                if (position := seen.setdefault(id(node), len(objects))) < len(objects):
                    key += (Ellipsis, position)
                    continue
                objects.append(node)
                if kind is not Array and kind is not Parameter and isinstance(node, np.ndarray):
                    if in_state:
                        key.append(argument_fingerprint(node))
                        continue
                    node = self.uploads.setdefault(id(node), asarray(node))
                storage, dtype = node._storage, node._dtype
                role = node.trainable if kind is Parameter else node._readonly
                key.append((node._shape, dtype, node._strides, id(storage.device), role))
                if dtype is not storage.dtype:
                    key += (storage.dtype, node._offset * dtype.itemsize % _WIDEST_ITEM)
                self.arrays.append(node)
            elif isinstance(node, (dict, Stateful, list)):
                if (position := seen.setdefault(id(node), len(objects))) < len(objects):
                    key += (Ellipsis, position)
                    continue
                objects.append(node)
                if isinstance(node, list):
                    key += (kind, len(node))
                    self._visit(node, in_state)
                elif isinstance(node, dict):
                    key += (kind, len(node), kind is dict or container_settings(node))
                    for name in node:
                        key.append(name if type(name) is str else key_fingerprint(name))
                    self._visit(node.values(), in_state)
                else:
                    fields = vars(node)
                    key += (kind, len(fields), *fields)
                    self._visit(fields.values(), True)
            elif isinstance(node, float):
                key.append(node.hex() if in_state else kind)
                if not in_state:
                    self.floats.append(node)
            elif isinstance(node, tuple):
                if in_state and (text := _constants.get(id(node)) or _as_constant(node)):
                    key.append(text[0])
                else:
                    key += (kind, len(node))
                    self._visit(node, in_state)
            elif kind is types.MethodType and isinstance(node.__self__, Stateful):
                key.append(node.__func__)
                self._visit((node.__self__,), True)
            else:
                key.append(argument_fingerprint(node) if in_state else object_fingerprint(node))

    def regions(self) -> list[Region]:
        """The memory that the arrays cover. Those that may overlap share one region."""
        spans: dict[Storage, list[tuple[int, int, int]]] = {}
        for position, x in enumerate(self.arrays):
            root, itemsize = x._storage.root, x._dtype.itemsize
            low, high = (n * itemsize for n in extent(x._shape, x._strides, x._offset))
            if x._dtype is not root.dtype:
                low -= low % max(itemsize, root.dtype.itemsize)
                high += -high % root.dtype.itemsize
            spans.setdefault(root, []).append((low, high, position))
        regions = []
        for root, parts in spans.items():
            groups: list[list[tuple[int, int, int]]] = []
            for part in sorted(parts):
                if not groups or part[0] >= max(high for _, high, _ in groups[-1]):
                    groups.append([])
                groups[-1].append(part)
            for group in groups:
                members = tuple(sorted(position for _, _, position in group))
                widest = max(self.arrays[position]._dtype.itemsize for position in members)
                low = group[0][0] - group[0][0] % widest
                start, stop = (n // root.dtype.itemsize for n in (low, max(g[1] for g in group)))
                regions.append(Region(root, start, stop - start, members))
        return sorted(regions, key=lambda region: region.members)


def _as_constant(values: tuple[Any, ...]) -> tuple[str, Any] | None:
    """The text of nested tuples of numbers and strings, which is then remembered by identity."""

    def is_plain(value: Any) -> bool:
        kind = type(value)
        return all(map(is_plain, value)) if kind is tuple else kind in _PLAIN or kind is float

    if not is_plain(values):
        return None
    if len(_constants) > 1024:
        _constants.clear()
    entry = _constants[id(values)] = repr(values), values  # alive, so that its id stays unique
    return entry


def offset_in(region: Region, x: Array) -> int:
    """The offset of `x` from the start of its region."""
    return x._offset - region.start * region.storage.dtype.itemsize // x._dtype.itemsize
