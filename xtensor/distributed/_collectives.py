"""`average` and `broadcast`: trees packed into one flat array for each dtype."""

import math
import numbers
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from xtensor._core import dispatch, elementwise, trees, views
from xtensor._core.array import Array
from xtensor._core.errors import TraceError
from xtensor._namespace import checks
from xtensor._namespace.conversion import asarray
from xtensor._namespace.manipulation import concat
from xtensor.distributed import _transport, _world

_NUMBERS = numbers.Number, np.generic  # NumPy's bfloat16 is no Number
Group = dict[str, Array]
Pack = tuple[Group, Array]  # arrays of one dtype, and their flat copy


def average(tree: Any, /, *, weight: float = 1.0) -> Any:
    """A new tree with each array's mean over the ranks, the same to the bit on all of them.

    Where shards differ in size, give each rank's number of examples as its `weight`: the average
    of means is then the mean over all examples. A rank of weight 0 adds nothing, not even NaN.
    Python numbers give Python numbers, and integers give floats.
    """
    weight = float(weight)
    if not 0 <= weight < math.inf:
        raise ValueError(
            f"distributed.average: the weight must be finite and not negative: {weight}"
        )
    leaves = _leaves(tree)
    arrays = {path: _floating(path, x) for path, x in leaves.items() if x is not None}
    is_alone = _world.size() == 1
    packs, weights = ([], [weight]) if is_alone else _meet("average", arrays, weight)
    if not any(weights):
        raise ValueError("distributed.average: every rank has the weight 0")
    means = {path: elementwise.copy(x) for path, x in arrays.items()} if is_alone else {}
    for group, flat in packs:
        _transport.mix(flat, [each / sum(weights) for each in weights])
        means.update(_unpacked(flat, group))
    results = (
        means[path].item() if isinstance(x, _NUMBERS) else means.get(path)
        for path, x in leaves.items()
    )
    return trees.map_leaves(lambda _: next(results), tree)


def broadcast(tree: Any, /, *, root: int = 0) -> None:
    """Give the arrays of a tree, a Module or an optimizer the values of rank `root`, in place.

    Each other rank's Dropout layers then get keys that follow from the root's and the rank.
    """
    if not 0 <= operator.index(root) < _world.size():
        raise ValueError(f"distributed.broadcast: there is no rank {root} among {_world.size()}")
    for path, leaf in _leaves(tree).items():
        if leaf is not None and not isinstance(leaf, (Array, np.ndarray, trees.Stateful)):
            raise TypeError(
                "distributed.broadcast writes into arrays, Modules and optimizers, but "
                f"{path or 'the tree'} is of type {type(leaf).__name__}; wrap a number with "
                "xt.asarray"
            )
    for _, node in trees.walk(tree) if _world.size() > 1 else ():
        if isinstance(node, trees.Stateful):
            node._conform(lambda x: broadcast(x, root=root))
    arrays = trees.owned(tree)
    for path, leaf in trees.walk(tree):
        if isinstance(leaf, np.ndarray):
            arrays[path] = asarray(leaf, device="cpu", copy=False)
    if _world.size() == 1:
        return
    packs, _ = _meet(f"broadcast(root={root})", arrays)
    for group, flat in packs:
        _transport.send_from(root, flat)
        if _world.rank() != root:
            for path, values in _unpacked(flat, group):
                elementwise.write(group[path], values)
    for _, node in trees.walk(tree) if _world.rank() != root else ():
        if isinstance(node, trees.Stateful):
            node._diverge(_world.rank())


def _leaves(tree: Any) -> dict[str, Any]:
    """What `trees.map_leaves` visits, under paths such as ['layer'][0]."""
    return {"".join(f"[{key!r}]" for key in keys): x for keys, x in trees.keyed_leaves(tree)}


def _floating(path: str, leaf: Any) -> Array:
    if isinstance(leaf, _NUMBERS):
        leaf = asarray(leaf, device="cpu")
    elif isinstance(leaf, (np.ndarray, dispatch.LateFloat)):
        leaf = asarray(leaf)
    if not isinstance(leaf, Array):
        raise TypeError(
            f"distributed.average takes arrays and numbers in dicts, lists and tuples, but "
            f"{path or 'the tree'} is a {type(leaf).__name__}; of a model, pass parameters()"
        )
    return checks.floating("distributed.average", leaf)


def _meet(name: str, arrays: Group, weight: float = 0.0) -> tuple[list[Pack], list[float]]:
    """This rank's packed arrays, and every rank's weight.

    Packing comes first: it may raise a device's error, and after the meeting the others would wait.
    """
    if dispatch.current_tracer():
        raise TraceError(
            f"distributed.{name} cannot be part of a compiled function; compile the gradient and "
            "the update separately, and exchange between the two"
        )
    for x in arrays.values():
        dispatch.refuse_if_tracked(f"distributed.{name}", x)
    contents = {path: f"{arrays[path].dtype} {arrays[path].shape}" for path in sorted(arrays)}
    packs = [(group, _packed(group)) for group in _by_dtype(arrays)]
    return packs, _world.meet(name, contents, weight)


def _by_dtype(arrays: Group) -> list[Group]:
    """In the order of their paths, since the ranks' dicts may have been filled in other orders."""
    groups: dict[Any, Group] = {}
    for path in sorted(arrays):
        groups.setdefault(arrays[path].dtype, {})[path] = arrays[path]
    return list(groups.values())


def _packed(group: Group) -> Array:
    """A staged copy of the arrays in a row, padded to equal parts. A GPU is read only once."""
    largest = max(group.values(), key=lambda x: x.size)
    parts = [views.flatten(x).to_device(largest.device) for x in group.values()]
    if missing := -sum(x.size for x in parts) % _world.size():
        parts.append(elementwise.fill((missing,), 0, largest.dtype, largest.device))
    return _transport.staged(concat(parts))


def _unpacked(flat: Array, group: Group) -> Iterator[tuple[str, Array]]:
    """Views of `flat` with the shapes and on the devices of the arrays in `group`."""
    copies = {device: flat.to_device(device) for device in {x.device for x in group.values()}}
    start = 0
    for path, x in group.items():
        yield path, views.reshape(views.narrow(copies[x.device], 0, start, x.size), x.shape)
        start += x.size
