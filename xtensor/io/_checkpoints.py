"""The states of models, optimizers and the like, together in one file."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from xtensor._core import state, trees
from xtensor._core.array import Array
from xtensor._core.trees import Stateful
from xtensor._namespace.conversion import asarray
from xtensor.io import _arrays
from xtensor.io._files import PathLike


class HasState(Protocol):
    """A Module, an optimizer, a generator, `xt.random` itself, or `nn.Batches`."""

    def state(self) -> dict[str, Array]:
        """The arrays to save."""

    def load_state(self, values: Mapping[str, Any], /) -> Any:
        """Take saved arrays back."""


class _Tree:
    """A dict as a part. Its arrays are loaded in place, and its Python numbers are replaced."""

    def __init__(self, name: str, tree: dict[Any, Any]) -> None:
        self._name, self._tree = name, tree
        self._others: dict[str, tuple[trees.Keys, Any]] = {}
        arrays = trees.arrays(tree)
        for keys, leaf, role in trees.traverse(tree):
            if role not in (trees.LEAF, trees.STATIC):  # a dataclass's ints are static
                continue
            path = ".".join(map(str, keys))
            if isinstance(leaf, (int, float, complex, np.generic, np.ndarray)):
                if path in self._others or path in arrays:
                    raise ValueError(f"{name} has two entries with the path {path!r}; rename a key")
                self._others[path] = keys, leaf
            elif not (leaf is None or isinstance(leaf, (Array, Stateful))):
                raise TypeError(
                    f"{name}.{path} is a {type(leaf).__name__}; a dict in a checkpoint holds "
                    "arrays, numbers and models, and text goes into the metadata"
                )
        self._copies: dict[str, Array] = {}
        for path, (_, leaf) in self._others.items():
            try:
                self._copies[path] = asarray(leaf, copy=True, device="cpu")
            except OverflowError:
                raise OverflowError(f"{name}.{path} has more than 64 bits") from None

    def state(self) -> dict[str, Array]:
        return trees.owned(self._tree) | self._copies

    def expect(self, values: Mapping[str, Any]) -> None:
        """Refuse what can't be loaded, and give a Python number the kind that it has in the file.

        So `best = 0` becomes 0.93.
        """
        if any(x._storage.is_snapshot for x in trees.arrays(self._tree).values()):
            raise TypeError(
                f"{self._name} holds a copy that `state()` has made, so loading it would change "
                "nothing; pass the optimizer, the batches or xt.random itself"
            )
        for path, (_, leaf) in self._others.items():
            if isinstance(leaf, np.ndarray) and not leaf.flags.writeable:
                raise ValueError(f"{self._name}.{path} is read-only; nothing was changed")
            if path in values and not isinstance(leaf, (np.generic, np.ndarray)):
                self._copies[path] = asarray(np.zeros((), values[path].dtype), device="cpu")

    def load_state(self, values: Mapping[str, Any]) -> None:
        state.load("dict", self.state(), values)
        for path, (keys, leaf) in self._others.items():
            data = np.array(self._copies[path])
            if isinstance(leaf, np.ndarray):
                leaf[...] = data
                continue
            number = data[()] if isinstance(leaf, np.generic) else data.item()
            trees.put(self._tree, keys, number)


def _as_parts(name: str, parts: dict[str, Any]) -> dict[str, HasState]:
    for key, part in parts.items():
        if not (hasattr(part, "load_state") or isinstance(part, dict)) or "." in key:
            raise TypeError(
                f"{name}: {key}={type(part).__name__} must be a dict, or have state() and "
                "load_state(), as a model or optimizer has, and a name without a dot"
            )
    return {
        key: part if hasattr(part, "load_state") else _Tree(f"{name}: {key}", part)
        for key, part in parts.items()
    }


def _joined(states: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return {f"{key}.{path}": x for key, each in states.items() for path, x in each.items()}


def save_checkpoint(
    path: PathLike,
    /,
    *,
    metadata: Mapping[str, str] | None = None,
    **parts: HasState | dict[Any, Any],
) -> None:
    """`save` the states of several things: `save_checkpoint(path, model=model, opt=opt)`.

    An array's name is its part's keyword, a dot, and its name in that part's `state()`. A part may
    be a dict of arrays and numbers, such as `model.parameters(trainable=True)`.
    """
    states = {key: part.state() for key, part in _as_parts("save_checkpoint", parts).items()}
    _arrays.save(path, _joined(states), metadata=metadata)


def load_checkpoint(path: PathLike, /, **given: HasState | dict[Any, Any]) -> dict[str, str]:
    """Restore the named parts in place from a `save_checkpoint` file, and give its metadata.

    The file may have further parts. If any entry does not fit, no part is changed.
    """
    parts, (data, notes) = _as_parts("load_checkpoint", given), _arrays.read(path)
    if not isinstance(data, dict):
        raise ValueError(f"{path} is no checkpoint: it is a .npy file, which xt.load reads")
    values = {
        key: {name[len(key) + 1 :]: x for name, x in data.items() if name.startswith(f"{key}.")}
        for key in parts
    }
    for key, part in parts.items():
        if isinstance(part, _Tree):
            part.expect(values[key])
        elif not isinstance(part, Stateful):  # a user's own class expects arrays
            values[key] = {name: np.asarray(x) for name, x in values[key].items()}
    targets = {key: state.targets_of(part, values[key]) for key, part in parts.items()}
    state.check(f"load_checkpoint of {path}", _joined(targets), _joined(values))
    # Our own parts' loads can't fail after that check, so the others go first.
    for key in sorted(parts, key=lambda key: isinstance(parts[key], (Stateful, _Tree))):
        parts[key].load_state(values[key])
    return notes
