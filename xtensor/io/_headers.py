"""JSON headers that carry a checksum of their own bytes.

The checksum is the first entry of the metadata, with spaces that JSON writers don't put there. A
program that copies the metadata into a header of its own thus leaves no stale checksum in force.
"""

import json
import operator
import zlib
from typing import Any

METADATA = "__metadata__"
_KEY = "xtensor.header_crc32"
_OPENING = f'{{"{METADATA}":{{  "{_KEY}" : "'.encode()
_DIGITS = 8
_MOST_DAMAGE = 4  # in bytes, up to which the opening is still known


def encode(notes: dict[str, str], entries: dict[str, Any]) -> bytes:
    """The header with this metadata and these other entries, padded to a multiple of 8 bytes."""
    header = {METADATA: {_KEY: ""} | without_checksum(notes), **entries}
    text = json.dumps(header, ensure_ascii=False, separators=(",", ":")).encode()
    rest = text.partition(f'"{_KEY}":"'.encode())[2]
    rest += b" " * (-(len(_OPENING) + _DIGITS + len(rest)) % 8)
    return _signed(rest)


def _signed(rest: bytes) -> bytes:
    return _OPENING + b"%08x" % zlib.crc32(rest) + rest


def has_checksum(header: bytes) -> bool:
    """Whether `encode` made this header, whatever has happened to it since."""
    return sum(map(operator.eq, header, _OPENING)) >= len(_OPENING) - _MOST_DAMAGE


def check(header: bytes) -> None:
    """Raise if the header has a checksum, and is not as it was written."""
    if has_checksum(header) and header != _signed(header[len(_OPENING) + _DIGITS :]):
        raise ValueError(f"its header does not match the checksum {_KEY}")


def without_checksum(notes: dict[str, str]) -> dict[str, str]:
    """The metadata apart from the checksum, which holds for one header only."""
    return {key: text for key, text in notes.items() if key != _KEY}
