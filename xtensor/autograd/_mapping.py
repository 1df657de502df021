"""A function applied to the leaves of trees, and to the arrays of the Modules in them."""

from collections.abc import Callable
from typing import Any

from xtensor._core import dtypes, elementwise, parameter, state, trees, views
from xtensor._core.array import Array
from xtensor._core.parameter import Parameter
from xtensor._core.trees import Keys, Stateful
from xtensor.autograd._rebinding import LastingCopy


def tree_map(f: Callable[..., Any], tree: Any, /, *rest: Any) -> Any:
    """A new tree like `tree`, with `f(leaf, *the same leaf of each other tree)` for each leaf.

    A leaf that is None in all the trees stays None. Of a Module it makes a copy, with `f` of each
    floating array, once for a tied weight. Another tree may have a gradient in a Module's place:
    the arrays that a gradient lacks are then only copied.
    """
    leaves, spec = trees.flatten(tree)
    models = {keys for keys, x in zip(spec.paths, leaves, strict=True) if isinstance(x, Stateful)}
    columns = [_aligned(spec.paths, models, other) for other in rest]
    results: dict[int, Array] = {}  # by the id of a Module's array
    mapped: list[Any] = []
    for leaf, *others in zip(leaves, *columns, strict=True):
        if isinstance(leaf, Stateful):
            _map_arrays(f, leaf, others, results)
            mapped.append(leaf)
        else:
            is_void = leaf is None and all(other is None for other in others)
            mapped.append(None if is_void else f(leaf, *others))
    places = [n for n, leaf in enumerate(leaves) if isinstance(leaf, Stateful)]
    for n, twin in zip(places, _copies([leaves[n] for n in places], results), strict=True):
        mapped[n] = twin
    return trees.unflatten(spec, mapped)


def _aligned(paths: list[Keys], models: set[Keys], other: Any) -> list[Any]:
    """What `other` has at these paths. It may go deeper only where they lead to `models`."""
    entries, wanted = trees.traverse(other), set(paths)
    found = {
        keys: node
        for keys, node, role in entries
        if keys in models
        or (role == trees.LEAF and not any(keys[:n] in models for n in range(len(keys))))
    }
    if differing := wanted ^ found.keys():
        names = sorted("".join(f"[{key!r}]" for key in keys) or "the root" for keys in differing)
        has_model = any(isinstance(found.get(keys), Stateful) for keys in differing)
        raise ValueError(
            f"tree_map: not all the trees have a leaf at {', '.join(names)}"
            + "; a Module has to come before its gradient" * has_model
        )
    return [found[keys] for keys in paths]


def _map_arrays(
    f: Callable[..., Any], model: Stateful, others: list[Any], results: dict[int, Array]
) -> None:
    name, own = type(model).__name__, trees.owned(model)
    due = {p: x for p, x in own.items() if dtypes.is_floating(x.dtype) and id(x) not in results}
    tables = []
    for other in others:
        if not isinstance(other, (dict, Stateful)):
            raise TypeError(
                f"tree_map: a {name} goes with another like it, or with a dict of its arrays, "
                f"not with a {type(other).__name__}"
            )
        is_partial = isinstance(other, dict)
        table = other if isinstance(other, dict) else trees.owned(other)
        needed = trees.parameters(model).keys() & due.keys() if is_partial else own.keys()
        if differing := (needed - table.keys()) | (table.keys() - own.keys()):
            names = ", ".join(sorted(map(repr, differing)))
            raise ValueError(f"tree_map: a {name} and what goes with it differ in {names}")
        tables.append(table)
    for path, x in due.items():
        if all(path in table for table in tables):
            results[id(x)] = new = f(x, *(table[path] for table in tables))
            if not isinstance(new, Array) or not dtypes.is_floating(new.dtype):
                kind = new.dtype if isinstance(new, Array) else type(new).__name__
                raise TypeError(
                    f"tree_map: {path!r} of a {name} has to stay a floating array, but the "
                    f"function gave {kind}; map over model.parameters() or model.state() instead"
                )


def _copies(models: list[Stateful], results: dict[int, Array]) -> list[Stateful]:
    """Copies around memory of their own, which has the `results` and is shared as theirs is."""
    paths = {id(x): path for model in models for path, x in trees.arrays(model).items()}
    news: dict[int, Array] = {}
    for group in state.sharing_memory(trees.arrays(models).values()):
        members = [x for x in group if id(x) in paths]
        if len(members) == 1:
            copies = [elementwise.copy(results.get(id(members[0]), members[0]))]
        else:
            memory = elementwise.copy(views.whole(members[0]._storage))._storage
            copies = [x._over(memory) for x in members]
            for x, copy in zip(members, copies, strict=True):
                if (new := results.get(id(x))) is not None:
                    _write_tied(paths[id(x)], copy, new)
        for x, copy in zip(members, copies, strict=True):
            news[id(x)] = (
                parameter.over(copy, x.trainable, x._is_guest) if isinstance(x, Parameter) else copy
            )
    twins: list[Stateful] = LastingCopy(lambda x: news.get(id(x), x)).copy(models)
    for _, node in trees.walk(twins):
        if isinstance(node, Stateful):
            node._watch()
    return twins


def _write_tied(path: str, target: Array, new: Array) -> None:
    if (new.shape, new.dtype, new.device) != (target.shape, target.dtype, target.device):
        raise ValueError(
            f"tree_map: {path!r} shares memory with another array, so it has to stay "
            f"{target.dtype} {target.shape} on {target.device}, not {new.dtype} {new.shape} on "
            f"{new.device}; convert a model with its astype or to_device"
        )
    layout = target._shape, target._strides, target._offset
    elementwise.write(Array(target._storage, target._dtype, *layout), new)
