"""Loading and converting the arrays of a Module, an optimizer or a generator."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from xtensor._core import dispatch, dtypes, elementwise, exchange, host, trees, views
from xtensor._core.array import Array
from xtensor._core.errors import TraceError
from xtensor._core.layout import extent
from xtensor._core.parameter import Parameter, covers
from xtensor._core.storage import Storage
from xtensor._core.stored import Stored


def targets_of(owner: Any, names: Iterable[Any]) -> dict[str, Array]:
    """`owner.state()`, but with a tied weight under whichever of its paths `names` has."""
    if hasattr(type(owner), "_targets"):  # an optimizer makes the arrays that it is given
        return dict(owner._targets(names))
    targets: dict[str, Array] = owner.state()
    if not isinstance(owner, trees.Stateful):
        return targets
    given = {name for name in names if isinstance(name, str)}
    found = {name: trees.find(owner, name) for name in sorted(given - targets.keys())}
    others = {
        name: x
        for name, x in found.items()
        if isinstance(x, Array) and any(_within(x, targets.values()))
    }
    return others | {
        path: x
        for path, x in targets.items()
        if path in given or not any(_within(x, others.values()))
    }


def snapshot(x: Array) -> Array:
    """Mark a new array in a `state()` as one whose owner would not see a write."""
    x._storage.is_snapshot = True
    return x


def _within(x: Array, others: Iterable[Array]) -> Iterator[bool]:
    return (each is x or (isinstance(x, Parameter) and covers(each, x)) for each in others)


def check(
    name: str, targets: dict[str, Array], values: Mapping[str, Any], *, strict: bool = True
) -> list[tuple[Array, Any]]:
    """Each target with its value, or an error that lists every entry that does not fit.

    Unless `strict`, missing and extra entries are passed over, as long as some entry is left.
    """
    if not isinstance(values, Mapping):
        raise TypeError(
            f"{name} takes a dict of arrays, not {type(values).__name__}; "
            "read a file with xt.load(path)"
        )
    sources = {path: as_source(values[path]) for path in targets if path in values}
    pairs = [(path, targets[path], source) for path, source in sources.items()]
    has_weights = any(isinstance(x, Parameter) for x in targets.values())
    strict = strict or (not pairs and (bool(values) or has_weights))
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
            if _kind(x) != _kind(target)
        ],
    }
    if not any(problems.values()):
        problems["out of range"] = [
            f"{path} does not fit {target.dtype}"
            for path, target, x in pairs
            if _overflows(target, x)
        ]
        problems["tied, but with different values"] = list(_disagreements(pairs))
    if any(problems.values()):
        lines = "".join(f"\n  {kind}: {'; '.join(p)}" for kind, p in problems.items() if p)
        cause = "the entries do not fit" if pairs else "no entry has a name that fits"
        files = sorted({x._file.path for x in values.values() if isinstance(x, Stored)})
        name += f" of {', '.join(files)}" if files and files[0] not in name else ""
        raise ValueError(f"{name}: {cause}; nothing was changed{lines}")
    return [(target, x) for _, target, x in pairs]


def as_source(x: Any) -> Any:
    """An array of ours, one in a file, or NumPy's."""
    return x if isinstance(x, (Array, Stored)) else exchange.host_data(x)


def _kind(x: Any) -> str:
    kind = x.dtype.kind if isinstance(x, Array) else dtypes.kind_of(x.dtype)
    return kind.replace("u", "i")


def _overflows(target: Array, x: Any) -> bool:
    """Whether integers of a wider dtype would wrap around in `target`."""
    if target.dtype.kind not in "iu" or dispatch.current_tracer() or not target.size:
        return False
    if np.can_cast(dtypes.as_dtype(x.dtype)._numpy, target.dtype._numpy):
        return False
    (low, high), data = dtypes.INTEGER_RANGE[target.dtype], exchange.to_numpy(x)
    return not low <= int(data.min()) <= int(data.max()) <= high


def _disagreements(pairs: list[tuple[str, Array, Any]]) -> Iterator[str]:
    """The paths of entries that give one element two values."""
    groups: dict[Storage, list[tuple[str, Array, Any]]] = {}
    for pair in pairs:
        groups.setdefault(pair[1]._storage.root, []).append(pair)
    for root, group in groups.items():
        if not _any_overlap([target for _, target, _ in group]) or dispatch.current_tracer():
            continue
        scratch = elementwise.copy(views.whole(root))._storage
        staged = [(target._over(scratch), _copy_like(target, x)) for _, target, x in group]
        for target, x in staged:
            if not target._readonly:
                elementwise.write(target, x)
        if not all(((a == b) | ((a != a) & (b != b))).all() for a, b in staged):
            yield " and ".join(path for path, *_ in group)


def _any_overlap(arrays: list[Array]) -> bool:
    """Whether two of some arrays in one storage may have memory in common."""
    in_order = sorted(arrays, key=lambda x: extent(x._shape, x._strides, x._offset))
    return any(itertools.starmap(dispatch.may_overlap, itertools.pairwise(in_order)))


def load(
    owner: str, targets: dict[str, Array], values: Mapping[str, Any], *, strict: bool = True
) -> None:
    """Copy `values` into `targets`: all of them or none."""
    pairs = check(owner if "." in owner else f"{owner}.load_state", targets, values, strict=strict)
    writable = [target for target, _ in pairs if not target._readonly]
    roots = {target._storage.root for target in writable}
    is_exposed = any(root.is_shared for root in roots)

    def may_change(x: Any) -> bool:
        """Whether it may be one of the targets, as when two weights are swapped."""
        if isinstance(x, Array):
            return x._storage.root in roots or (is_exposed and x._storage.root.is_shared)
        return is_exposed and not isinstance(x, Stored)

    staged = [
        (target, _copy_like(target, x) if may_change(x) else x)
        for target, x in pairs
        if not (target._readonly and any(_within(target, writable)))
    ]
    for target, _ in staged:
        dispatch.prepare_write(target)
    for target, x in staged:
        write(target, x)


def write(target: Array, x: Any) -> None:
    """Fill `target` from a source of its shape. One in a file is never whole in memory."""
    if not isinstance(x, Stored):
        is_ready = isinstance(x, Array) and (x.dtype, x.device) == (target.dtype, target.device)
        return elementwise.write(target, x if is_ready else _copy_like(target, x))
    for index, piece in x.pieces():
        order = tuple(map(int, np.argsort(piece.strides)[::-1]))  # the device transposes faster
        write(views.permute(target[index], order), piece.transpose(order))


def _copy_like(target: Array, x: Any) -> Array:
    if not isinstance(x, Array):
        data = dispatch.quiet.copy().run(host.converted, x, target.dtype)
        return exchange.upload(data, target.device)
    if x.dtype in dtypes.SINGLE_OF:  # narrow first: the target's device may have no doubles
        return elementwise.copy(x, target.dtype).to_device(target.device)
    return elementwise.copy(x.to_device(target.device), target.dtype)


def sharing_memory(arrays: Iterable[Array]) -> list[list[Array]]:
    """The arrays in groups that a copy has to keep together, with all Parameters tied to them."""
    by_root: dict[Storage, dict[int, Array]] = {}
    groups = []
    for x in arrays:
        root = x._storage.root
        if x._dtype is root.dtype or views.holds_its_numbers(x):
            by_root.setdefault(root, dict(root.ties.members) if root.ties else {})[id(x)] = x
        else:
            groups.append([x])
    for root, found in by_root.items():
        members = list(found.values())
        groups += [members] if root.ties or _any_overlap(members) else [[x] for x in members]
    return groups


def convert(owner: trees.Stateful, function: Callable[[Array], Array]) -> None:
    """Replace each array in `owner` by `function` of it. What shared memory goes on sharing it.

    Parameters keep their identity, so those that are tied to them in other models follow.
    """
    results: dict[int, tuple[Array, Array]] = {}
    for group in sharing_memory(trees.arrays(owner).values()):
        old = group[0] if len(group) == 1 else views.whole(group[0]._storage)
        if (new := function(old)) is old:
            continue
        for x in group:
            dtype = _converted_dtype(x, old, new)
            layout = x._shape, x._strides, x._offset, x._readonly
            results[id(x)] = x, new if x is old else Array(new._storage, dtype, *layout)
    learned = [(old, new) for old, new in results.values() if isinstance(old, Parameter)]
    if learned and dispatch.current_tracer():
        raise TraceError(
            "the compiled function moves or converts a model; call its to_device or astype "
            "outside the function"
        )
    for parameter, new in learned:
        if ties := parameter._storage.root.ties:
            ties.members.pop(id(parameter), None)
        parameter._become(new, parameter._switch)
        del results[id(parameter)]
    for _, node in trees.walk(owner):
        for keys, x in trees.contents(vars(node)) if isinstance(node, trees.Stateful) else ():
            if id(x) in results:
                trees.put(node, keys, results[id(x)][1])


def _converted_dtype(x: Array, old: Array, new: Array) -> dtypes.DType:
    """That of the view `x` of `old`, which may be of its parts or pairs, once `old` is `new`."""
    if x._dtype is old._dtype:
        return new._dtype
    real = dtypes.real_of(new._dtype)
    return dtypes.COMPLEX_OF[real] if x._dtype.kind == "c" else real
