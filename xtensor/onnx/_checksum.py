"""A checksum for exported files, for which ONNX has no place of its own.

It is a last entry of the metadata, followed by the IR version once more. Protobuf allows that,
but never writes it: so a program that edits the model leaves no stale checksum in force.
"""

import itertools
import operator
import zlib
from collections.abc import Iterable
from typing import Any

from xtensor.onnx._library import onnx_library

_MOST_DAMAGE = 1  # in bytes outside the digits, up to which the ending is still known
_DIGITS = slice(-10, -2)  # the IR version takes two bytes


def _ending(checksum: int, ir_version: int) -> bytes:
    onnx = onnx_library()
    entry = onnx.ModelProto()
    entry.metadata_props.add(key="xtensor.crc32", value=f"{checksum:08x}")
    return bytes(
        entry.SerializeToString() + onnx.ModelProto(ir_version=ir_version).SerializeToString()
    )


def _total(parts: Iterable[bytes | memoryview]) -> int:
    total = 0
    for part in parts:
        total = zlib.crc32(part, total)
    return total


def signed(model: Any, external: bytes | bytearray) -> bytes:
    """The bytes of the model's file. The checksum covers its external data too."""
    content: bytes = model.SerializeToString()
    return content + _ending(_total([content, memoryview(external)]), model.ir_version)


def check(content: bytes, external: Iterable[bytes]) -> None:
    """Raise if `signed` made this file, and it or its tensors' external data have changed."""
    blank = _ending(0, 0)
    ending, body = content[-len(blank) :], memoryview(content)[: -len(blank)]
    known = (ending[: _DIGITS.start] + ending[-2:-1], blank[: _DIGITS.start] + blank[-2:-1])
    if len(ending) < len(blank) or sum(map(operator.ne, *known)) > _MOST_DAMAGE:
        return
    version = content[1]  # the file's first field
    if ending != _ending(_total(itertools.chain([body], external)), version):
        raise ValueError("it, or its data file, does not match the checksum xtensor.crc32")
