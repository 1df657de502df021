"""The arguments of one call, taken apart into a cache key and the memory that a program reads."""

import collections
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from xtensor._compile.watching.natures import fingerprint, is_plain
from xtensor._core import dtypes, host, trees
from xtensor._core.array import Array
from xtensor._core.layout import extent
from xtensor._core.parameter import Parameter
from xtensor._core.storage import Storage
from xtensor._graph.identity import identity, open_recorders
from xtensor._namespace.conversion import asarray

_PLAIN = {int, bool, str, type(None)}
_WIDEST_ITEM = 16


class Region(NamedTuple):
    """A stretch of a storage, in its own elements, and the arrays that lie in it."""

    storage: Storage
    start: int
    size: int
    members: tuple[int, ...]  # positions in `Arguments.arrays`


class Arguments:
    """One walk over the arguments. This runs on every call, so it is written for speed.

    Calls with equal keys have the same containers, the same layouts, and the same overlaps. The
    rest is for a trace's guard, if the function reads it: Modules, Parameters and other objects,
    and the ints and strings in dicts and dataclasses.
    """

    __slots__ = ("_seen", "arrays", "floats", "key", "objects", "uploads")

    def __init__(self, tree: tuple[tuple[Any, ...], dict[str, Any]]) -> None:
        args, options = tree
        self.key: list[Hashable] = [len(args), *options]
        self.objects: list[Any] = []  # every distinct array, branch or other object, in order
        self.arrays: list[Array] = []
        self.floats: list[float] = []
        self.uploads: dict[int, Array] = {}  # by the id of the NumPy array
        self._seen: dict[int, int] = {}
        self._visit((*args, *options.values()) if options else args, True)
        if len(self.uploads) > 1:
            self._join_uploads()
        if len({x._storage.owner or x._storage for x in self.arrays}) < len(self.arrays):
            for region in self.regions():
                if len(region.members) > 1:
                    offsets = [offset_in(region, self.arrays[n]) for n in region.members]
                    self.key += (region.members, *offsets)

    def _visit(self, children: Any, has_keyed_scalars: bool) -> None:
        key, seen, objects = self.key, self._seen, self.objects
        for node in children:
            kind: Any = type(node)
            if kind in _PLAIN:
                key += (kind, node) if has_keyed_scalars else (None,)
            elif kind is tuple:
                key += (kind, len(node))
                self._visit(node, True)
            elif kind is float or (kind is not Array and isinstance(node, float)):
                key.append(kind)
                self.floats.append(node)
            elif (position := seen.setdefault(id(node), len(objects))) < len(objects) and (
                not isinstance(node, tuple)
            ):
                key += (Ellipsis, position)
            else:
                if position == len(objects):
                    objects.append(node)
                if kind is Array:
                    self._add(node)
                elif kind is Parameter or isinstance(node, trees.Stateful):
                    key.append(kind)
                elif kind is list:
                    key += (kind, len(node))
                    self._visit(node, True)
                else:
                    self._visit_other(node, kind)

    def _visit_other(self, node: Any, kind: type) -> None:
        key = self.key
        if is_numeric(node):
            self._add(self.uploads.setdefault(id(node), asarray(node)))
        elif isinstance(node, (list, tuple)):
            key += (kind, len(node))
            self._visit([x for _, x in trees.children(node)], True)
        elif is_taken_apart(node):
            entries = node if kind is dict else dict(trees.children(node))
            key += (kind, len(entries), *map(_name, entries))
            if isinstance(node, collections.defaultdict):
                key.append(node.default_factory)
            self._visit(entries.values(), False)
        else:
            key.append(fingerprint(node) if is_plain(node) else kind)

    def _join_uploads(self) -> None:
        """Make NumPy arrays that overlap views of one copy, so that they share their writes."""
        given = [x for x in self.objects if id(x) in self.uploads]
        copied = [x for x in given if not self.uploads[id(x)]._storage.is_shared]
        joined = [a for a in copied if any(a is not b and np.may_share_memory(a, b) for b in given)]
        groups: dict[Storage, list[tuple[int, Array]]] = {}
        for data in joined:
            x = host.share(data)
            groups.setdefault(x._storage, []).append((id(data), x))
        for storage, members in groups.items():
            ends = [end for _, x in members for end in extent(x._shape, x._strides, x._offset)]
            low, device = min(ends), self.uploads[members[0][0]].device
            span = Array(storage, storage.dtype, (max(ends) - low,), (1,), low).to_device(device)
            for number, x in members if span._storage is not storage else ():
                view = Array(
                    span._storage, x._dtype, x._shape, x._strides, x._offset - low, x._readonly
                )
                position = next(n for n, y in enumerate(self.arrays) if y is self.uploads[number])
                self.uploads[number] = self.arrays[position] = view
                self.key.append((position, x._strides, x._readonly))

    def _add(self, x: Array) -> None:
        storage, dtype = x._storage, x._dtype
        self.key.append((x._shape, dtype, x._strides, id(storage.device), x._readonly))
        if dtype is not storage.dtype:
            self.key += (storage.dtype, x._offset * dtype.itemsize % _WIDEST_ITEM)
        self.arrays.append(x)

    def regions(self) -> list[Region]:
        """The memory of the arrays. Those that may overlap, and share a gradient, are one."""
        spans: dict[object, list[tuple[int, int, int]]] = {}
        recorders = open_recorders()
        for position, x in enumerate(self.arrays):
            root, itemsize = x._storage.root, x._dtype.itemsize
            low, high = (n * itemsize for n in extent(x._shape, x._strides, x._offset))
            if x._dtype is not root.dtype:
                low -= low % max(itemsize, root.dtype.itemsize)
                high += -high % root.dtype.itemsize
            spans.setdefault(identity(x._storage, recorders), []).append((low, high, position))
        regions = []
        for parts in spans.values():
            root = self.arrays[parts[0][2]]._storage.root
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


def is_taken_apart(node: Any) -> bool:
    """Whether `node` is a container whose arrays and floats are arguments.

    A dataclass stays itself if it holds a model, as a trainer does, or is hashable settings.
    """
    if not trees.is_container(node) or isinstance(node, (dict, list, tuple)):
        return isinstance(node, (dict, list, tuple))
    if any(isinstance(child, trees.Stateful) for _, child in trees.children(node)):
        return False
    leaves = (leaf for _, leaf in trees.contents(node))
    return type(node).__hash__ is None or any(type(x) is Array or is_numeric(x) for x in leaves)


def is_numeric(node: Any) -> bool:
    """Whether `node` is a NumPy array that the function gets as an xtensor array."""
    return isinstance(node, np.ndarray) and node.dtype.newbyteorder("=") in dtypes.FROM_NUMPY


def _name(key: Hashable) -> Hashable:
    """For a dict's key. 1, 1.0 and True are equal, but a function can tell them apart."""
    if isinstance(key, (tuple, frozenset)):
        return type(key), *map(_name, key)
    return key if type(key) is str else (type(key), fingerprint(key) if is_plain(key) else key)


def offset_in(region: Region, x: Array) -> int:
    """The offset of `x` from the start of its region."""
    return x._offset - region.start * region.storage.dtype.itemsize // x._dtype.itemsize
