"""Named arrays, and the states of models and optimizers, in files."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from xtensor._core import dispatch, dtypes, exchange, host, state
from xtensor._core.array import Array
from xtensor._core.device import Device, narrowed, resolve
from xtensor._core.dtypes import DType
from xtensor._core.trees import Stateful
from xtensor.io import _numpy_files, _safetensors
from xtensor.io._files import PathLike, expanded, replacing

_ARRAYS = (Array, np.ndarray, np.generic, int, float, complex)


class HasState(Protocol):
    """A Module, an optimizer, a generator, `xt.random` itself, or `nn.Batches`."""

    def state(self) -> dict[str, Array]:
        """The arrays to save."""

    def load_state(self, values: Mapping[str, Any], /) -> Any:
        """Take saved arrays back."""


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
        x = _on_host("the array", arrays)
        _numpy_files.check_dtype("the array", x)
        with replacing(path) as file:
            _numpy_files.write_npy(file, x)
        return
    if not isinstance(arrays, Mapping):
        raise TypeError(
            f"save takes a path and a dict of arrays, not {type(arrays).__name__}; "
            "for a model, pass model.state(), and for one array, a path that ends in .npy"
        )
    data = {name: _on_host(name, x) for name, x in arrays.items()}
    with replacing(path) as file:
        (_numpy_files.write_npz if suffix == ".npz" else _safetensors.write)(file, data, notes)


def _on_host(name: Any, x: Any) -> NDArray[Any]:
    if not isinstance(name, str) or name == "__metadata__":
        raise TypeError(f"save: {name!r} cannot name an array; use another string")
    if not isinstance(x, _ARRAYS):
        raise TypeError(
            f"save: {name!r} is a {type(x).__name__}, not an array; "
            "xtensor.io.save_checkpoint saves a model and an optimizer together"
        )
    if isinstance(x, np.ma.MaskedArray) and x.mask.any():
        raise TypeError(f"save: {name!r} would lose its mask; save x.filled() and x.mask")
    data = exchange.to_numpy(x) if isinstance(x, Array) else np.asarray(x)
    stored = data.dtype.newbyteorder("<")
    if stored not in dtypes.FROM_NUMPY:
        raise TypeError(f"save: {name!r} has the dtype {data.dtype}, which is not one of xtensor's")
    return np.asarray(data, stored, order="C")


def _named(path: PathLike, content: bytes) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    """The arrays in xtensor's dtypes, and the metadata. The contents decide the format."""
    read = _numpy_files.read_npz if _numpy_files.is_zip(content) else _safetensors.read
    return read(path, content)


def _read(path: PathLike) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    return _named(path, expanded(path).read_bytes())


def _on_device(x: NDArray[Any], real: DType | None, device: Device) -> Array:
    stored = dtypes.as_dtype(x.dtype)
    dtype = real if real and stored.kind == "f" else narrowed(stored, device)
    return exchange.upload(dispatch.quiet.copy().run(host.converted, x, dtype), device)


def load(path: PathLike, *, dtype: DType | None = None, device: Device | str | None = None) -> Any:
    """The dict of arrays in a safetensors or .npz file, or the array in a .npy file.

    The contents decide the format, whatever the name. The arrays are on `device` or the default
    device. The real floating ones are converted to `dtype`, if that is given. Otherwise all keep
    their dtypes, except that a device without doubles gets single precision.
    """
    real = None if dtype is None else dtypes.as_dtype(dtype)
    if real and real.kind != "f":
        raise TypeError(
            f"load: dtype is for the file's real floating arrays, and must be such a dtype, not "
            f"{real}; convert other arrays with astype"
        )
    target, content = resolve(device), expanded(path).read_bytes()
    if _numpy_files.is_npy(content):
        return _on_device(_numpy_files.read_npy(path, content), real, target)
    data, _ = _named(path, content)
    del content  # each host copy goes as soon as it is no longer needed
    return {name: _on_device(data.pop(name), real, target) for name in list(data)}


def read_metadata(path: PathLike) -> dict[str, str]:
    """The text stored beside the arrays of a file; .npy has none. No array is read."""
    with expanded(path).open("rb") as file:
        start = file.read(1024)
        if _numpy_files.is_npy(start):
            return {}
        if _numpy_files.is_zip(start):
            return _numpy_files.read_notes(path, file, start)
        start += file.read(_safetensors.header_end(start))
        return _safetensors.read_notes(path, file.name, start)


def _check_parts(name: str, parts: dict[str, HasState]) -> None:
    for key, part in parts.items():
        if not hasattr(part, "load_state") or "." in key:
            raise TypeError(
                f"{name}: {key}={type(part).__name__} must have state() and load_state(), as a "
                "model or optimizer has, and a name without a dot"
            )


def _joined(states: dict[str, dict[str, Any]]) -> dict[str, Any]:
    return {f"{key}.{path}": x for key, each in states.items() for path, x in each.items()}


def save_checkpoint(
    path: PathLike, /, *, metadata: Mapping[str, str] | None = None, **parts: HasState
) -> None:
    """`save` the states of several things: `save_checkpoint(path, model=model, opt=opt)`.

    An array's name is its part's keyword, a dot, and its name in that part's `state()`.
    """
    _check_parts("save_checkpoint", parts)
    save(path, _joined({key: part.state() for key, part in parts.items()}), metadata=metadata)


def load_checkpoint(path: PathLike, /, **parts: HasState) -> dict[str, str]:
    """Restore the named parts in place from a `save_checkpoint` file, and give its metadata.

    The file may have further parts. If any entry does not fit, no part is changed.
    """
    _check_parts("load_checkpoint", parts)
    data, notes = _read(path)
    values = {
        key: {name[len(key) + 1 :]: x for name, x in data.items() if name.startswith(f"{key}.")}
        for key in parts
    }
    targets = {key: state.targets_of(part, values[key]) for key, part in parts.items()}
    state.check(f"load_checkpoint of {path}", _joined(targets), _joined(values))
    # A Module's or optimizer's load can't fail after that check, so the others go first.
    for key, part in sorted(parts.items(), key=lambda item: isinstance(item[1], Stateful)):
        part.load_state(values[key])
    return notes
