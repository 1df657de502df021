"""The leaves of the trees that loops, branches and `vmap` take, and errors that name them."""

from typing import Any

import numpy as np

from xtensor._core import dispatch, trees
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.dispatch import LateFloat
from xtensor._core.origin import user_line
from xtensor._core.weak import Weak, weak
from xtensor._graph.inner import InnerTracer
from xtensor._namespace.conversion import asarray


class StructureError(TypeError, ValueError):
    """Trees, shapes or dtypes that do not fit together."""


def refusal(name: str, cause: str, remedy: str) -> StructureError:
    """An error that names the user's line."""
    return StructureError(f"{name}: {cause}, at {user_line().quoted()}; {remedy}")


def leaf_name(root: str, keys: trees.Keys) -> str:
    """A leaf as the user would reach it."""
    return f"`{root}{''.join(f'[{key!r}]' for key in keys)}`"


def is_number(leaf: Any) -> bool:
    """Whether it is a Python number, or stands for one."""
    is_python = isinstance(leaf, (int, float, complex, LateFloat)) and not isinstance(
        leaf, np.generic
    )
    return is_python or type(leaf) is Weak


def as_leaf(leaf: Any, device: Device | None = None) -> Any:
    """An array for a number or for NumPy's data, and anything else as it is."""
    if type(leaf) is Weak:
        return leaf._over(leaf._storage)
    is_data = is_number(leaf) or isinstance(leaf, (np.ndarray, np.number, np.bool_))
    return asarray(leaf, device=device) if is_data else leaf


def as_number(x: Array) -> Array:
    """A result that in plain Python is a number. Only within a body does it promote as one."""
    return weak(x) if isinstance(dispatch.current_tracer(), InnerTracer) else x


def stackable(name: str, root: str, tree: Any, device: Device) -> Any:
    """A tree of results, which may have only arrays, numbers and None, with arrays for numbers."""
    leaves, spec = trees.flatten(tree)
    leaves = [as_leaf(y, device) for y in leaves]
    for path, y in zip(spec.paths, leaves, strict=True):
        if y is not None and not isinstance(y, Array):
            cause = f"{leaf_name(root, path)} is a {type(y).__name__}, which cannot be stacked"
            raise refusal(name, cause, "return arrays, numbers or None")
    return trees.unflatten(spec, leaves)


def in_order(
    name: str, root: str, wanted: trees.TreeSpec, spec: trees.TreeSpec, leaves: list[Any]
) -> list[Any]:
    """The `leaves` of a tree like `wanted`, whose dicts may have their keys in another order."""
    if spec == wanted:
        return leaves
    first, second = ({node[0]: node[1:] for node in each.outline} for each in (wanted, spec))
    nodes = [{keys: node for keys, node, _ in each.entries} for each in (wanted, spec)]
    differing = [keys for keys in first | second if first.get(keys) != second.get(keys)]
    if differing:
        missing = [keys for keys in differing if (keys in first) != (keys in second)]
        keys = differing[0]
        if missing and type(nodes[0].get(keys)) is type(nodes[1].get(keys)):
            keys = missing[0]
        forms = [_described(each, keys) for each in (wanted, spec)]
        cause = f"{leaf_name(root, keys)} is {forms[0]} in one tree and {forms[1]} in the other"
        raise refusal(name, cause, f"the {root} must keep its structure")
    found = dict(zip(spec.paths, leaves, strict=True))
    return [found[keys] for keys in wanted.paths]


def _described(spec: trees.TreeSpec, keys: trees.Keys) -> str:
    for path, node, role in spec.entries:
        if path == keys:
            if role < 0:
                return "a leaf" if role == trees.LEAF else repr(node)
            return f"a {type(node).__name__} of {role}"
    return "absent"
