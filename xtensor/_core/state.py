"""Loading and converting the arrays of a Module, an optimizer or a generator."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from xtensor._core import dispatch, dtypes, elementwise, exchange, trees
from xtensor._core.array import Array


def check(
    name: str, targets: dict[str, Array], values: Mapping[str, Any], *, strict: bool = True
) -> list[tuple[Array, Any]]:
    """Each target with its value, or an error that lists every entry that does not fit.

    Unless `strict`, missing and extra entries are passed over.
    """
    if not isinstance(values, Mapping):
        raise TypeError(
            f"{name} takes a dict of arrays, not {type(values).__name__}; "
            "read a file with xt.load(path)"
        )
    sources = {
        path: values[path] if isinstance(values[path], Array) else np.asarray(values[path])
        for path in targets
        if path in values
    }
    pairs = [(path, targets[path], source) for path, source in sources.items()]
    problems = {
        "missing": [path for path in targets if strict and path not in values],
        "extra": [str(path) for path in values if strict and path not in targets],
        "misshapen": [
            f"{path} is {x.shape}, not {target.shape}"
            for path, target, x in pairs
            if x.shape != target.shape
        ],
        "of another kind": [
            f"{path} is {x.dtype}, not {target.dtype}"
            for path, target, x in pairs
            if x.dtype.kind.replace("u", "i") != target.dtype.kind.replace("u", "i")
        ],
    }
    if any(problems.values()):
        lines = "".join(f"\n  {kind}: {'; '.join(p)}" for kind, p in problems.items() if p)
        raise ValueError(f"{name}: the entries do not fit; nothing was changed{lines}")
    return [(target, x) for _, target, x in pairs]


def load(
    owner: str, targets: dict[str, Array], values: Mapping[str, Any], *, strict: bool = True
) -> None:
    """Copy `values` into `targets`: all of them or none."""
    pairs = check(f"{owner}.load_state", targets, values, strict=strict)
    # A source may be another of the targets, and a copy may fail: so copy all, then write.
    staged = [(target, _copy_like(target, x)) for target, x in pairs]
    for target, _ in staged:
        dispatch.prepare_write(target)
    for target, x in staged:
        elementwise.write(target, x)


def _copy_like(target: Array, x: Any) -> Array:
    if not isinstance(x, Array):
        return exchange.upload(x.astype(target.dtype._numpy), target.device)
    if x.dtype in dtypes.SINGLE_OF:  # narrow first: the target's device may have no doubles
        return elementwise.copy(x, target.dtype).to_device(target.device)
    return elementwise.copy(x.to_device(target.device), target.dtype)


def views_of_parameters(arrays: dict[str, Array]) -> dict[str, trees.Parameter]:
    """For each path whose array is only another layout of a Parameter, that Parameter."""
    owners = {x._storage: x for x in arrays.values() if isinstance(x, trees.Parameter)}
    return {
        path: owners[x._storage]
        for path, x in arrays.items()
        if x._storage in owners and not isinstance(x, trees.Parameter)
    }


def convert(owner: trees.Stateful, function: Callable[[Array], Array]) -> None:
    """Replace each array in `owner` by `function` of it.

    Parameters keep their identity, and a view of one, such as a tied transpose, stays its view.
    """
    found = trees.arrays(owner)
    tied = views_of_parameters(found)
    results = {id(x): (x, function(x)) for path, x in found.items() if path not in tied}
    for path, parameter in tied.items():
        x, (_, base) = found[path], results[id(parameter)]
        dtype = base.dtype if x.dtype is parameter.dtype else dtypes.real_of(base.dtype)
        results[id(x)] = x, Array(base._storage, dtype, x.shape, x._strides, x._offset, x._readonly)

    def replaced(node: Any) -> Any:
        if isinstance(node, tuple):
            items = [replaced(child) for child in node]
            same = all(new is old for new, old in zip(items, node, strict=True))
            return node if same else trees.rebuild(node, items)
        if not isinstance(node, Array) or isinstance(node, trees.Parameter):
            return node
        return results[id(node)][1] if id(node) in results else node

    for old, new in results.values():
        new._storage.is_state = old._storage.is_state
        if isinstance(old, trees.Parameter) and new is not old:
            old._become(new)
    for _, node in list(trees.walk(owner)):
        if isinstance(node, (dict, list, trees.Stateful)):
            holder = vars(node) if isinstance(node, trees.Stateful) else node
            for key, child in list(trees.children(node)):
                holder[key] = replaced(child)
