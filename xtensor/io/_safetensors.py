"""Safetensors files. `docs/files.md` describes what xtensor's formats add to them."""

import contextlib
import io
import json
import os
import zlib
from collections.abc import Container, Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from xtensor._core import dispatch, dtypes
from xtensor._core.array import Array
from xtensor._core.stored import PIECE, Stored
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


def write(file: BinaryIO, arrays: dict[str, Any], notes: dict[str, str]) -> None:
    """Write arrays of any device, a piece at a time, to a file that can seek."""
    kinds = {name: dtypes.as_dtype(x.dtype) for name, x in arrays.items()}
    pairs = [name for name in arrays if kinds[name] is dtypes.complex128]  # it has no such dtype
    kinds |= dict.fromkeys(pairs, dtypes.float64)
    entries: dict[str, Any] = {}
    end = 0
    for name in sorted(arrays, key=lambda name: (-kinds[name].itemsize, name)):  # keeps all aligned
        span = end, (end := end + arrays[name].nbytes)
        shape = arrays[name].shape + (2,) * (name in pairs)
        entries[name] = {"dtype": _NAMES[kinds[name]], "shape": shape, "data_offsets": span}
    version = _FORMATS[any(dtype._is_half for dtype in kinds.values())]

    def header(checksum: int) -> bytes:
        own = {_FORMAT_KEY: version, _CHECKSUM_KEY: f"{checksum:08x}"}
        text = _headers.encode(notes | own | {_PAIRS_KEY: json.dumps(pairs)}, entries)
        if len(text) > _LONGEST_HEADER:
            raise ValueError("save: safetensors holds at most 100 MB of names and metadata")
        return len(text).to_bytes(8, "little") + text

    start, total = len(header(0)), 0
    for name in sorted(arrays):
        file.seek(start + entries[name]["data_offsets"][0])
        total = zlib.crc32(name.encode(), total)
        for piece in _pieces(arrays[name]):
            total = zlib.crc32(piece, total)
            file.write(piece)
    file.seek(0)
    file.write(header(total))


def _pieces(x: Any) -> Iterator[bytes]:
    """Copies, so that the checksum is of what is written, whatever another thread does."""
    if x.nbytes <= PIECE:
        yield (dispatch.read(x) if isinstance(x, Array) else x).tobytes()
        return
    step = PIECE * len(x) // x.nbytes
    for first in range(0, len(x), step or 1):
        yield from _pieces(x[first : first + step] if step else x[first])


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


def _version(file: BinaryIO) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


class File:
    """An open file, whose header has been checked against its size."""

    def __init__(self, path: PathLike, file: BinaryIO) -> None:
        import safetensors

        self.path, self._file = os.fspath(path), file
        self._version = None if isinstance(file, io.BytesIO) else _version(file)
        start = file.read(8)
        start += file.read(max(header_end(start), 1024) - len(start))
        try:
            if isinstance(file, io.BytesIO):
                safetensors.deserialize(file.getvalue())  # type: ignore[no-untyped-call]
            else:
                with safetensors.safe_open(file.name, "numpy"):
                    pass
        except safetensors.SafetensorError as error:
            raise _damaged(path, start, error) from None
        self._start, self.notes = start, _notes(path, start)
        self._entries = json.loads(start[8 : header_end(start)])
        self._entries.pop(_headers.METADATA, None)

    def arrays(self, names: Container[str] | None = None) -> dict[str, Stored]:
        """All or some, once their checksum has been found right."""
        version = self.notes.get(_FORMAT_KEY, _FORMATS[0])
        if version not in _FORMATS:
            raise ValueError(
                f"{self.path} has format {version}, and this xtensor reads formats up to "
                f"{_FORMATS[-1]}; upgrade xtensor"
            )
        pairs, chosen = self._pairs(), (n for n in self._entries if names is None or n in names)
        found = {name: self._array(name, name in pairs) for name in sorted(chosen)}
        if _CHECKSUM_KEY in self.notes and self.notes[_CHECKSUM_KEY] != self._checksum():
            cause = f"its arrays do not match the checksum {_CHECKSUM_KEY}"
            raise _damaged(self.path, self._start, cause)
        return found

    def _array(self, name: str, is_pair: bool) -> Stored:
        entry = self._entries[name]
        if entry["dtype"] not in _DTYPES:
            raise TypeError(
                f"{self.path}: {name!r} has the dtype {entry['dtype']}, which xtensor lacks"
            )
        dtype = dtypes.complex128 if is_pair else _DTYPES[entry["dtype"]]
        shape = tuple(entry["shape"][:-1] if is_pair else entry["shape"])
        return Stored(self, entry["data_offsets"][0], shape, dtype._numpy)

    def _pairs(self) -> set[str]:
        with contextlib.suppress(ValueError, KeyError, TypeError):
            pairs = set(json.loads(self.notes.get(_PAIRS_KEY, "[]")))
            entries = [self._entries[name] for name in pairs]
            if all(each["dtype"] == "F64" and each["shape"][-1:] == [2] for each in entries):
                return pairs
        cause = f"its metadata {_PAIRS_KEY} does not match its arrays"
        raise _damaged(self.path, self._start, cause)

    def _checksum(self) -> str:
        total = 0
        for name in sorted(self._entries):
            total, (start, end) = (
                zlib.crc32(name.encode(), total),
                self._entries[name]["data_offsets"],
            )
            for first in range(start, end, PIECE):
                total = zlib.crc32(self.read(first, min(PIECE, end - first)).data, total)
        return f"{total:08x}"

    def read(self, offset: int, count: int) -> NDArray[np.uint8]:
        """Some of the bytes that follow the header."""
        data, start, done = np.empty(count, np.uint8), header_end(self._start) + offset, 0
        if isinstance(self._file, io.BytesIO):
            data.data[:] = self._file.getbuffer()[start : start + count]
            return data
        # Threads and forked children share the file's position, so it isn't used.
        while done < count and (
            more := os.preadv(self._file.fileno(), [data[done:].data], start + done)
        ):
            done += more
        if done < count or _version(self._file) != self._version:
            raise ValueError(f"{self.path} was written to after it was opened; open it again")
        return data

    def __del__(self) -> None:
        self._file.close()
