"""Safetensors files. `docs/files.md` describes what xtensor's formats add to them."""

import json
import os
import zlib
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from xtensor._core import dtypes
from xtensor.io import _headers
from xtensor.io._files import PathLike
from xtensor.io._lookalikes import lookalike

_FORMATS = "1", "2"  # a reader of the first would widen half arrays
_FORMAT_KEY = "xtensor.format_version"
_CHECKSUM_KEY = "xtensor.crc32"
_PAIRS_KEY = "xtensor.complex128"
_LONGEST_HEADER = 100_000_000  # the format's own limit
_DTYPES = {
    **{f"{dtype.kind.upper()}{8 * dtype.itemsize}": dtype for dtype in dtypes.INTEGER_RANGE},
    **{"BOOL": dtypes.bool, "F16": dtypes.float16, "BF16": dtypes.bfloat16},
    **{"F32": dtypes.float32, "F64": dtypes.float64, "C64": dtypes.complex64},
}
_NAMES = {dtype: name for name, dtype in _DTYPES.items()}


def write(file: BinaryIO, arrays: dict[str, NDArray[Any]], notes: dict[str, str]) -> None:
    """Write little-endian, C-contiguous arrays."""
    pairs = [name for name, x in arrays.items() if x.dtype == np.complex128]  # it has no such dtype
    data = arrays | {name: arrays[name][..., None].view(np.float64) for name in pairs}
    stored = {name: dtypes.FROM_NUMPY[x.dtype] for name, x in data.items()}
    version = _FORMATS[any(dtype._is_half for dtype in stored.values())]
    own = {_FORMAT_KEY: version, _CHECKSUM_KEY: _checksum(data), _PAIRS_KEY: json.dumps(pairs)}
    entries, end = {}, 0
    for name in sorted(data, key=lambda name: (-data[name].itemsize, name)):  # keeps all aligned
        x = data[name]
        span = end, (end := end + x.nbytes)
        entries[name] = {"dtype": _NAMES[stored[name]], "shape": x.shape, "data_offsets": span}
    header = _headers.encode(notes | own, entries)
    if len(header) > _LONGEST_HEADER:
        raise ValueError("save: safetensors holds at most 100 MB of names and metadata")
    file.write(len(header).to_bytes(8, "little") + header)
    file.writelines(_bytes_of(data[name]) for name in entries)


def _bytes_of(x: NDArray[Any]) -> memoryview:
    return x.reshape(-1).view(np.uint8).data


def _checksum(data: dict[str, NDArray[Any]]) -> str:
    total = 0
    for name in sorted(data):
        total = zlib.crc32(_bytes_of(data[name]), zlib.crc32(name.encode(), total))
    return f"{total:08x}"


def header_end(start: bytes) -> int:
    """Where the header of a file with these first bytes ends, or 0 if it can have none."""
    length = int.from_bytes(start[:8], "little")
    return 8 + length if length <= _LONGEST_HEADER else 0


def _damaged(path: PathLike, start: bytes, cause: object) -> ValueError:
    cause = lookalike(start, besides=("a safetensors",)) or cause
    return ValueError(f"{path} is cut short, damaged or not a safetensors file ({cause})")


def _notes(path: PathLike, start: bytes) -> dict[str, str]:
    header = start[8 : header_end(start)]
    try:
        _headers.check(header)
    except ValueError as error:
        raise _damaged(path, start, error) from None
    return _headers.without_checksum(json.loads(header).get(_headers.METADATA) or {})


def read_notes(path: PathLike, source: PathLike, start: bytes) -> dict[str, str]:
    """The metadata of the file `source`, of which `start` holds the header."""
    import safetensors

    if not os.path.isfile(source):  # opening a pipe again would wait for another writer
        raise ValueError(f"read_metadata: {path} is a pipe or a device; copy it to a file first")
    try:
        with safetensors.safe_open(source, "numpy"):
            return _notes(path, start)
    except safetensors.SafetensorError as error:
        raise _damaged(path, start, error) from None


def read(path: PathLike, content: bytes) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    """The arrays and the metadata."""
    import safetensors

    try:
        entries = dict(safetensors.deserialize(content))  # type: ignore[no-untyped-call]
    except safetensors.SafetensorError as error:
        raise _damaged(path, content, error) from None
    notes = _notes(path, content)
    if notes.get(_FORMAT_KEY, _FORMATS[0]) not in _FORMATS:
        raise ValueError(
            f"{path} has format {notes[_FORMAT_KEY]}, and this xtensor reads formats up to "
            f"{_FORMATS[-1]}; upgrade xtensor"
        )
    data = {}
    for name in sorted(entries):
        entry = entries[name]
        if entry["dtype"] not in _DTYPES:
            raise TypeError(f"{path}: {name!r} has the dtype {entry['dtype']}, which xtensor lacks")
        elements = np.frombuffer(entry["data"], _DTYPES[entry["dtype"]]._numpy)
        data[name] = elements.reshape(entry["shape"])
    if _CHECKSUM_KEY in notes and notes[_CHECKSUM_KEY] != _checksum(data):
        raise _damaged(path, content, f"its arrays do not match the checksum {_CHECKSUM_KEY}")
    try:
        for name in json.loads(notes.get(_PAIRS_KEY, "[]")):
            if data[name].dtype != np.float64 or data[name].shape[-1:] != (2,):
                raise ValueError(name)
            data[name] = data[name].view(np.complex128)[..., 0]
    except (ValueError, KeyError, TypeError):
        cause = f"its metadata {_PAIRS_KEY} does not match its arrays"
        raise _damaged(path, content, cause) from None
    return data, notes
