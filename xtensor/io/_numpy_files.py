"""NumPy's .npy and .npz files, without their pickles."""

import contextlib
import io
import json
import math
import zipfile
from collections.abc import Container, Iterator
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from xtensor._core import dispatch, dtypes
from xtensor._core.array import Array
from xtensor.io import _headers
from xtensor.io._files import PathLike
from xtensor.io._lookalikes import lookalike

_LONGEST_COMMENT = 65535
_LAST_RECORD = 22  # bytes


class _Unsupported(TypeError):
    """A sound file whose elements xtensor has no dtype for."""


def is_npy(start: bytes) -> bool:
    """Whether a file with these first bytes is a .npy file."""
    return start.startswith(npy.MAGIC_PREFIX)


def is_zip(start: bytes) -> bool:
    """Whether it is a zip archive, and not safetensors with a header whose length reads as one."""
    return start.startswith((b"PK\3\4", b"PK\5\6")) and start[4:9] != b"\0\0\0\0{"


def check_dtype(name: str, x: Any) -> None:
    """The format has no name for an extension's dtype, which would come back as opaque bytes."""
    if dtypes.as_dtype(x.dtype)._numpy.kind == "V":
        raise TypeError(
            f"save: {name} is {x.dtype}, which .npy and .npz files can't hold; let the path end "
            "in .safetensors, or convert it with astype(xt.float32), which loses nothing"
        )


def write_npy(file: Any, x: Any) -> None:
    """Write an array of any device."""
    data = dispatch.read(x) if isinstance(x, Array) else x
    npy.write_array(file, np.asarray(data, order="C"), allow_pickle=False)


def write_npz(file: BinaryIO, arrays: dict[str, Any], notes: dict[str, str]) -> None:
    """The metadata goes into the archive's comment, so that NumPy finds only the arrays."""
    comment = _headers.encode(notes, {"arrays": len(arrays)})
    if len(comment) > _LONGEST_COMMENT:
        raise ValueError("save: a .npz file holds at most 64 KB of metadata; use .safetensors")
    members = {name: zipfile.ZipInfo(f"{name}.npy") for name in arrays}
    for name, member in members.items():
        check_dtype(repr(name), arrays[name])
        # zipfile cuts a name at a NUL, and NumPy looks "a.npy" up as the member of "a".
        if member.filename != f"{name}.npy" or member.filename in arrays:
            raise ValueError(f"save: a .npz file can't keep the name {name!r}; use .safetensors")
    with zipfile.ZipFile(file, "w") as archive:
        archive.comment = comment
        for name, member in members.items():
            with archive.open(member, "w", force_zip64=True) as target:
                write_npy(target, arrays[name])


@contextlib.contextmanager
def _reading(path: PathLike, kind: str, start: bytes) -> Iterator[None]:
    try:
        yield
    except _Unsupported as error:
        raise TypeError(f"{path}: {error}") from None
    except MemoryError:
        raise
    except Exception as error:  # zipfile, each decompressor and NumPy's parser have their own
        cause = lookalike(start, besides=("a .np", "a zip archive;")) or error
        raise ValueError(f"{path} is cut short, damaged or not a {kind} file ({cause})") from None


def _array(content: bytes, name: str) -> NDArray[Any]:
    file = io.BytesIO(content)
    version = npy.read_magic(file)
    if version not in ((1, 0), (2, 0), (3, 0)):
        raise ValueError(f"{name} has the unknown version {version}")
    read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if dtype.hasobject:
        raise _Unsupported(f"{name} holds Python objects as a pickle, which is never run")
    native = dtype.newbyteorder("=")
    if native not in dtypes.FROM_NUMPY:
        raise _Unsupported(f"{name} has the dtype {dtype}, which xtensor lacks")
    start = file.tell()
    end = start + math.prod(shape) * dtype.itemsize
    if is_npy(content[end : end + 8]):
        raise ValueError("it holds several arrays in a row; save them as one .npz file")
    if len(content) != end:
        raise ValueError(f"{name} of shape {shape} takes {end:,} bytes, and has {len(content):,}")
    data = np.frombuffer(content, dtype, offset=start)
    return np.asarray(data.reshape(shape, order="F" if is_fortran else "C"), native, order="C")


def read_npy(path: PathLike, content: bytes) -> NDArray[Any]:
    """The array, in C order and the host's byte order."""
    with _reading(path, ".npy", content):
        return _array(content, "its array")


def _comment(file: BinaryIO) -> bytes:
    """All that follows the archive's last record: no checksum covers the length that it states."""
    file.seek(max(0, file.seek(0, io.SEEK_END) - _LONGEST_COMMENT - _LAST_RECORD))
    tail = file.read()
    start = tail.rfind(b"PK\5\6") + _LAST_RECORD
    if int.from_bytes(tail[start - 2 : start], "little") > len(tail) - start:
        raise ValueError("its comment, which holds any metadata, is cut off")
    return tail[start:]


def _contents(
    archive: zipfile.ZipFile, comment: bytes
) -> tuple[dict[str, zipfile.ZipInfo], dict[str, str]]:
    """The members by the names of their arrays, and the metadata."""
    members = {}
    for member in archive.infolist():
        if member.filename.endswith(".npy") and not member.filename.startswith("__MACOSX/"):
            members[member.filename.removesuffix(".npy")] = member
        elif not member.filename.endswith(("/", ".DS_Store", ".npy")):
            raise ValueError(f"it is a zip archive with {member.filename!r}, which is no array")
    if not _headers.has_checksum(comment):
        return members, {}
    _headers.check(comment)
    header = json.loads(comment)
    if len(members) < header["arrays"]:  # zip has no checksum for its list of members
        raise ValueError(f"it lists {len(members)} of its {header['arrays']} arrays")
    return members, _headers.without_checksum(header[_headers.METADATA])


def read_npz(
    path: PathLike, file: BinaryIO, start: bytes, names: Container[str] | None
) -> tuple[dict[str, NDArray[Any]], dict[str, str]]:
    """All the arrays or some, and the metadata."""
    with _reading(path, ".npz", start), zipfile.ZipFile(file) as archive:
        members, notes = _contents(archive, _comment(file))
        chosen = [name for name in members if names is None or name in names]
        return {name: _array(archive.read(members[name]), repr(name)) for name in chosen}, notes
