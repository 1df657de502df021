"""Named arrays in safetensors files. `docs/nn.md` describes what format 1 adds to them."""

import json
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from xtensor._core import dtypes, exchange, state
from xtensor._core.array import Array
from xtensor._core.device import Device, narrowed, resolve
from xtensor._core.trees import Stateful
from xtensor.io._files import PathLike, write_whole

_FORMAT = "1"
_FORMAT_KEY = "xtensor.format_version"
_CHECKSUM_KEY = "xtensor.crc32"
_PAIRS_KEY = "xtensor.complex128"
# How each of safetensors' dtypes is read; bfloat16 as its bits.
_STORED = {
    **{f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)},
    **{"BOOL": "?", "BF16": "<u2", "F16": "<f2", "F32": "<f4", "F64": "<f8", "C64": "<c8"},
}


class HasState(Protocol):
    """A Module, an optimizer, a generator, `xt.random` itself, or `nn.Batches`."""

    def state(self) -> dict[str, Array]:
        """The arrays to save."""

    def load_state(self, values: Mapping[str, Any], /) -> Any:
        """Take saved arrays back."""


def save(
    path: PathLike, arrays: Mapping[str, Any], *, metadata: Mapping[str, str] | None = None
) -> None:
    """Write a dict of arrays, from any devices, as a safetensors file; `metadata` is text.

    The file is replaced in one step, so a save that fails or is killed leaves the old one whole.
    """
    import safetensors.numpy

    if not isinstance(arrays, Mapping):
        raise TypeError(
            f"save takes a path and a dict of arrays, not {type(arrays).__name__}; "
            "for a model, pass model.state()"
        )
    notes = dict(metadata or {})
    if not all(isinstance(text, str) for pair in notes.items() for text in pair):
        raise TypeError("save: the keys and values of metadata must be strings")
    data = {name: _on_host(name, x) for name, x in arrays.items()}
    pairs = [name for name, x in data.items() if x.dtype == np.complex128]
    for name in pairs:  # safetensors has no such dtype
        data[name] = data[name][..., None].view(np.float64)
    notes |= {_FORMAT_KEY: _FORMAT, _CHECKSUM_KEY: _checksum(data), _PAIRS_KEY: json.dumps(pairs)}
    write_whole(path, safetensors.numpy.save(data, notes))


def _on_host(name: Any, x: Any) -> NDArray[Any]:
    if not isinstance(name, str) or name == "__metadata__":
        raise TypeError(f"save: {name!r} cannot name an array; use another string")
    if not isinstance(x, (Array, np.ndarray, np.generic, int, float, complex)):
        raise TypeError(
            f"save: {name!r} is a {type(x).__name__}, not an array; "
            "xtensor.io.save_checkpoint saves a model and an optimizer together"
        )
    data = exchange.to_numpy(x) if isinstance(x, Array) else np.asarray(x)
    stored = data.dtype.newbyteorder("<")
    if stored not in dtypes.FROM_NUMPY and stored != np.float16:
        raise TypeError(f"save: {name!r} has the dtype {data.dtype}, which is not one of xtensor's")
    return np.asarray(data, stored, order="C")


def _checksum(data: dict[str, NDArray[Any]]) -> str:
    total = 0
    for name in sorted(data):
        total = zlib.crc32(
            data[name].reshape(-1).view(np.uint8).data, zlib.crc32(name.encode(), total)
        )
    return f"{total:08x}"


def _damaged(path: PathLike, cause: object) -> ValueError:
    return ValueError(f"{path} is cut short, damaged or not a safetensors file ({cause})")


def _read(path: PathLike) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    """The file's arrays in xtensor's dtypes, and its metadata."""
    import safetensors

    content = Path(path).read_bytes()
    try:
        entries = dict(safetensors.deserialize(content))  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        is_zip = content.startswith(b"PK")
        raise _damaged(path, "it is a zip archive, like .pt or .npz" if is_zip else error) from None
    header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
    notes = header.get("__metadata__") or {}
    if notes.get(_FORMAT_KEY, _FORMAT) != _FORMAT:
        raise ValueError(
            f"{path} has format {notes[_FORMAT_KEY]}, and this xtensor reads format {_FORMAT}; "
            "upgrade xtensor"
        )
    data = {}
    for name in sorted(entries):
        entry = entries[name]
        if entry["dtype"] not in _STORED:
            raise TypeError(f"{path}: {name!r} has the dtype {entry['dtype']}, which xtensor lacks")
        data[name] = np.frombuffer(entry["data"], _STORED[entry["dtype"]]).reshape(entry["shape"])
    if _CHECKSUM_KEY in notes and notes[_CHECKSUM_KEY] != _checksum(data):
        raise _damaged(path, f"its arrays do not match the checksum {_CHECKSUM_KEY}")
    for name, x in data.items():
        if entries[name]["dtype"] == "BF16":  # the upper half of a float32
            data[name] = np.asarray(x.astype(np.uint32) << 16).view(np.float32)
        elif x.dtype == np.float16:
            data[name] = x.astype(np.float32)
    try:
        for name in json.loads(notes.get(_PAIRS_KEY, "[]")):
            data[name] = data[name].view(np.complex128)[..., 0]
    except (ValueError, KeyError, TypeError):
        raise _damaged(path, f"its metadata {_PAIRS_KEY} does not match its arrays") from None
    return data, notes


def load(path: PathLike, *, device: Device | str | None = None) -> dict[str, Array]:
    """The arrays of a safetensors file, whoever wrote it, on `device` or the default device.

    float16 and bfloat16 become float32, and so does float64 on a device without doubles.
    """
    target, (data, _) = resolve(device), _read(path)
    arrays = {}
    for name in list(data):
        x = data.pop(name)  # lets each host copy go as soon as it is on the device
        dtype = narrowed(dtypes.as_dtype(x.dtype), target)
        arrays[name] = exchange.upload(x.astype(dtype._numpy, copy=False), target)
    return arrays


def read_metadata(path: PathLike) -> dict[str, str]:
    """The text stored beside the arrays of a safetensors file. No array is read."""
    import safetensors

    try:
        with safetensors.safe_open(path, "numpy") as file:
            return dict(file.metadata() or {})
    except safetensors.SafetensorError as error:
        raise _damaged(path, error) from None


def _joined(name: str, parts: dict[str, HasState]) -> dict[str, Array]:
    for key, part in parts.items():
        if not hasattr(part, "load_state") or "." in key:
            raise TypeError(
                f"{name}: {key}={type(part).__name__} must have state() and load_state(), as a "
                "model or optimizer has, and a name without a dot"
            )
    return {f"{key}.{path}": x for key, part in parts.items() for path, x in part.state().items()}


def save_checkpoint(
    path: PathLike, /, *, metadata: Mapping[str, str] | None = None, **parts: HasState
) -> None:
    """`save` the states of several things: `save_checkpoint(path, model=model, opt=opt)`.

    An array's name is its part's keyword, a dot, and its name in that part's `state()`.
    """
    save(path, _joined("save_checkpoint", parts), metadata=metadata)


def load_checkpoint(path: PathLike, /, **parts: HasState) -> dict[str, str]:
    """Restore the named parts in place from a `save_checkpoint` file, and give its metadata.

    The file may have further parts. If any entry does not fit, no part is changed.
    """
    targets, (data, notes) = _joined("load_checkpoint", parts), _read(path)
    values = {name: x for name, x in data.items() if name.partition(".")[0] in parts}
    state.check(f"load_checkpoint of {path}", targets, values)
    # A Module's or optimizer's load can't fail after that check, so the others go first.
    for key, part in sorted(parts.items(), key=lambda item: isinstance(item[1], Stateful)):
        own = (name for name in values if name.startswith(f"{key}."))
        part.load_state({name.removeprefix(f"{key}."): values[name] for name in own})
    return notes
