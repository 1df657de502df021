"""Named arrays in a file, or in the shards that an index names."""

import contextlib
import json
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any, BinaryIO

import numpy as np

from xtensor._core import dispatch, dtypes, state
from xtensor._core.array import Array
from xtensor._core.device import Device, narrowed, resolve
from xtensor._core.dtypes import DType
from xtensor._core.stored import Stored
from xtensor._namespace.creation import empty
from xtensor.io import _numpy_files, _safetensors
from xtensor.io._files import PathLike, expanded, opened, replacing

Notes = dict[str, str]
_ARRAYS = (Array, Stored, np.ndarray, np.generic, int, float, complex)


def save(path: PathLike, arrays: Any, *, metadata: Mapping[str, str] | None = None) -> None:
    """Write a dict of arrays, from any devices, as a safetensors file; `metadata` is text.

    A path that ends in .npz gets NumPy's format, and so does .npy, which takes one bare array.
    The file is replaced in one step, so a save that fails or is killed leaves the old one whole.
    """
    suffix, notes = expanded(path).suffix.lower(), dict(metadata or {})
    if not all(isinstance(text, str) for pair in notes.items() for text in pair):
        raise TypeError("save: the keys and values of metadata must be strings")
    if suffix == ".npy":
        if notes or not isinstance(arrays, _ARRAYS):
            given = "metadata" if isinstance(arrays, _ARRAYS) else f"a {type(arrays).__name__}"
            raise TypeError(
                f"save: a .npy file holds one bare array, and not {given}; for names and "
                f"metadata, let {path} end in .safetensors or .npz"
            )
        x = _checked("the array", arrays)
        _numpy_files.check_dtype("the array", x)
        with replacing(path) as file:
            _numpy_files.write_npy(file, x)
        return
    if not isinstance(arrays, Mapping):
        raise TypeError(
            f"save takes a path and a dict of arrays, not {type(arrays).__name__}; "
            "for a model, pass model.state(), and for one array, a path that ends in .npy"
        )
    data = {name: _checked(name, x) for name, x in arrays.items()}
    with replacing(path) as file:
        (_numpy_files.write_npz if suffix == ".npz" else _safetensors.write)(file, data, notes)


def _checked(name: Any, x: Any) -> Any:
    if not isinstance(name, str) or name == "__metadata__":
        raise TypeError(f"save: {name!r} cannot name an array; use another string")
    if not isinstance(x, _ARRAYS):
        raise TypeError(
            f"save: {name!r} is a {type(x).__name__}, not an array; "
            "xtensor.io.save_checkpoint saves a model and an optimizer together"
        )
    if isinstance(x, np.ma.MaskedArray) and x.mask.any():
        raise TypeError(f"save: {name!r} would lose its mask; save x.filled() and x.mask")
    if isinstance(x, Array):
        dispatch.refuse_if_tracked("save", x)
        return x
    data = np.asarray(x)
    stored = data.dtype.newbyteorder("<")
    if stored not in dtypes.FROM_NUMPY:
        raise TypeError(f"save: {name!r} has the dtype {data.dtype}, which is not one of xtensor's")
    return np.asarray(data, stored)


def read(path: PathLike, names: Collection[str] | None = None) -> tuple[Any, Notes]:
    """The arrays, which may still be in their files, and the metadata. A .npy file has one."""
    path = _model_in(path) if expanded(path).is_dir() else path
    with contextlib.ExitStack() as closing:
        file = closing.enter_context(opened(path))
        start = file.read(1024)
        file.seek(0)
        if _numpy_files.is_npy(start) and names is None:
            return _numpy_files.read_npy(path, file.read()), {}
        found: tuple[dict[str, Any], Notes]
        if _numpy_files.is_npy(start):
            found = {}, {}
        elif _numpy_files.is_zip(start):
            found = _numpy_files.read_npz(path, file, start, names)
        elif shards := _index(path, file, start):
            found = _from_shards(path, shards, names), {}
        else:
            source = _safetensors.File(path, file)
            found = source.arrays(names) if names != () else {}, source.notes
            closing.pop_all()  # it closes with the last of its arrays
    if missing := [name for name in names or () if name not in found[0]]:
        raise ValueError(f"{path} has no array named {', '.join(map(repr, missing))}")
    return found


def _model_in(folder: PathLike) -> Path:
    files = [each for each in sorted(expanded(folder).iterdir()) if each.name[0] != "."]
    indexes = [each for each in files if each.name.endswith(".safetensors.index.json")]
    # As in transformers, a whole file counts before an index that is left over from its shards.
    wholes = [each.with_name(each.name.removesuffix(".index.json")) for each in indexes]
    indexes = [
        whole if whole in files else each for each, whole in zip(indexes, wholes, strict=True)
    ]
    found = indexes or [each for each in files if each.suffix == ".safetensors"]
    if len(found) != 1:
        raise IsADirectoryError(
            f"{folder} is a folder, and must then hold one safetensors file or one index of "
            f"shards; it has {', '.join(each.name for each in found) or 'none'}"
        )
    return found[0]


def _index(path: PathLike, file: BinaryIO, start: bytes) -> dict[str, str] | None:
    """The shard of each array, if the file is a JSON index."""
    if _safetensors.header_end(start) or b"{" not in start[:16]:
        return None
    content = file.read()
    file.seek(0)
    try:
        shards = json.loads(content)["weight_map"]
    except (ValueError, KeyError, TypeError):
        return None
    for name, shard in shards.items() if isinstance(shards, dict) else [("weight_map", None)]:
        if not isinstance(shard, str) or PurePath(shard).anchor or ".." in PurePath(shard).parts:
            raise ValueError(f"{path}: {name!r} must name a file in its folder, not {shard!r}")
    return dict(shards)


def _from_shards(
    path: PathLike, shards: dict[str, str], names: Collection[str] | None
) -> dict[str, Any]:
    wanted: dict[str, list[str]] = {}
    for name in shards if names is None else shards.keys() & names:
        wanted.setdefault(shards[name], []).append(name)
    found: dict[str, Any] = {}
    for shard, own in sorted(wanted.items()):
        place = expanded(path).parent / shard
        if not place.is_file():
            raise FileNotFoundError(f"{place} is missing; {path} says that it holds {own[0]!r}")
        found |= _safetensors.File(place, opened(place)).arrays(set(own))
        if missing := [name for name in own if name not in found]:
            raise ValueError(f"{place} lacks {missing[0]!r}; {path} says that it holds it")
    return dict(sorted(found.items()))


def open_arrays(path: PathLike) -> dict[str, Any]:
    """Like `load`, but a safetensors file's arrays stay in it, until `load_state` reads each.

    They have a `shape`, a `dtype` and a transpose `T`, and `xt.asarray` takes them.
    """
    found = read(path)[0]
    if not isinstance(found, dict):
        raise ValueError(f"{path} is a .npy file, whose array has no name; read it with xt.load")
    return found


def _on_device(x: Any, real: DType | None, device: Device) -> Array:
    stored = dtypes.as_dtype(x.dtype)
    dtype = real if real and stored.kind == "f" else narrowed(stored, device)
    result = empty(x.shape, dtype=dtype, device=device)
    state.write(result, x)
    return result


def load(
    path: PathLike,
    *,
    dtype: DType | None = None,
    device: Device | str | None = None,
    names: Iterable[str] | None = None,
) -> Any:
    """The dict of arrays in a safetensors or .npz file, or the array in a .npy file.

    The contents decide the format, whatever the name. `path` may be the JSON index of a sharded
    model, or a model's folder. The arrays, or those in `names`, are on `device` or the default
    device. The real floating ones are converted to `dtype`, if that is given. Otherwise all keep
    their dtypes, except that a device without doubles gets single precision.
    """
    real = None if dtype is None else dtypes.as_dtype(dtype)
    if real and real.kind != "f":
        raise TypeError(
            f"load: dtype is for the file's real floating arrays, and must be such a dtype, not "
            f"{real}; convert other arrays with astype"
        )
    chosen = None if names is None else dict.fromkeys([names] if isinstance(names, str) else names)
    target, (found, _) = resolve(device), read(path, chosen)
    if not isinstance(found, dict):
        return _on_device(found, real, target)
    return {name: _on_device(found.pop(name), real, target) for name in list(found)}


def read_metadata(path: PathLike) -> Notes:
    """The text stored beside the arrays of a file; .npy has none. No array is read."""
    return read(path, ())[1]
