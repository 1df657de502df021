"""Making one batch of several examples."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from xtensor._core import exchange, trees
from xtensor._core.array import Array
from xtensor._namespace.manipulation import stack


def _fields(example: Any) -> dict[Any, Any] | None:
    """The parts of a dict, a tuple or a dataclass. A list has none: it is a sequence of numbers."""
    if isinstance(example, Mapping):
        return dict(example)
    has_fields = trees.is_container(example) and not isinstance(example, list)
    return dict(trees.children(example)) if has_fields else None


def collated(examples: list[Any], padding: Any, multiple: int, path: str = "example") -> Any:
    """A tree like each example, with a further first axis in each array.

    `padding` is None, the number that fills short sequences, or a tree of these.
    """
    parts, fillers = list(map(_fields, examples)), _fields(padding)
    first = parts[0]
    forms = [None if each is None else set(each) for each in parts]
    if any(form != forms[0] for form in forms):
        raise ValueError(f"Batches: {path} does not have the same fields in all the examples")
    if fillers is not None and (first is None or fillers.keys() - first.keys()):
        raise ValueError(
            f"Batches: padding_value has the fields {list(fillers)}, and {path} has "
            f"{list(first or ())}"
        )
    if first is None:
        return _stacked(examples, padding, multiple, path)
    batch = {
        key: collated(
            [each[key] for each in parts if each],
            padding if fillers is None else fillers.get(key),
            multiple,
            f"{path}[{key!r}]",
        )
        for key in first
    }
    if isinstance(examples[0], Mapping):
        return batch
    return trees.rebuild(examples[0], list(batch.values()))


def _stacked(items: list[Any], padding: Any, multiple: int, path: str) -> Any:
    """A NumPy array, or an xtensor array if the items are such."""
    are_ours = all(isinstance(x, Array) for x in items)
    arrays: list[Any] = items if are_ours else list(map(exchange.host_data, items))
    if not are_ours and any(x.dtype.kind in "OSU" for x in arrays):
        raise TypeError(
            f"Batches: {path} is not numeric; convert it in `transform`, or give a `collate`"
        )
    pads = padding is not None and all(x.ndim for x in arrays)
    if len({x.shape[pads:] for x in arrays}) > 1:
        shapes = " and ".join(map(str, sorted({x.shape for x in arrays})[:4]))
        remedy = "only the first axis is padded" if pads else "give a padding_value or a `collate`"
        raise ValueError(f"Batches: {path} has the shapes {shapes} in one batch; {remedy}")
    if not pads:
        return stack(arrays) if are_ours else np.stack(arrays)
    length = -(-max(map(len, arrays)) // multiple) * multiple
    shape = (len(arrays), length, *arrays[0].shape[1:])
    # An empty list says nothing about the dtype.
    kinds = [x.dtype._numpy if are_ours else x.dtype for x in arrays if x.size]
    dtype = np.result_type(*kinds or [np.asarray(padding).dtype])
    if dtype.kind in "biu" and np.asarray(padding).astype(dtype) != padding:
        raise ValueError(f"Batches: {path} is {dtype}, which cannot hold the padding {padding}")
    batch: Any = np.full(shape, padding, dtype)
    if are_ours:
        batch = exchange.upload(batch, arrays[0].device)
    for row, x in enumerate(arrays):
        batch[row, : len(x)] = x
    return batch
