"""Which way up an image is stored. Only that tag is read, since the others are often untidy."""

import contextlib
import re
import struct
from typing import Any

from numpy.typing import NDArray

_TAG = 0x0112
_INTEGER_TYPES = {1: "B", 3: "H", 4: "I", 6: "b", 8: "h", 9: "i"}


def from_exif(exif: bytes) -> int | None:
    """The orientation in the first directory of EXIF data."""
    tiff = re.sub(rb"\A(Exif\0.)+", b"", exif, flags=re.DOTALL)
    order = "<" if tiff.startswith(b"II") else ">"
    with contextlib.suppress(struct.error):  # it ends early
        (start,) = struct.unpack_from(f"{order}I", tiff, 4)
        (count,) = struct.unpack_from(f"{order}H", tiff, start)
        for place in range(start + 2, start + 2 + 12 * count, 12):
            tag, kind = struct.unpack_from(f"{order}2H", tiff, place)
            if tag == _TAG and kind in _INTEGER_TYPES:
                return int(struct.unpack_from(order + _INTEGER_TYPES[kind], tiff, place + 8)[0])
    return None


def from_xmp(xmp: bytes) -> int | None:
    """The copy of that tag which editors keep in XMP data."""
    found = re.search(rb"""tiff:Orientation(?:=["']|>)(\d)""", xmp)
    return int(found[1]) if found else None


def upright(pixels: NDArray[Any], orientation: int | None) -> NDArray[Any]:
    """The (height, width, channels) image as it is meant to be seen."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    return pixels[::-1] if orientation in (3, 4, 7, 8) else pixels
