"""JPEG files. Pillow gets them without their metadata, which could stop it."""

import io
import re
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xtensor.io import _orientation
from xtensor.io._pillow import check_size, pillow

SIGNATURE = b"\xff\xd8\xff"
_MARKER = re.compile(rb"\xff([\xc0-\xcf\xda-\xfe])")  # those that a length follows
_SCAN, _APP1 = 0xDA, 0xE1
_METADATA = (*range(0xE0, 0xF0), 0xFE)
_COLOUR_SPACE = re.compile(rb"\xff\xe0..JFIF\0.{9}|\xff\xee..Adobe.{7}", re.DOTALL)
_FRAMES = (0xC0, 0xC1, 0xC2, 0xC3, 0xC9, 0xCA)
_OTHER_FRAMES = {0xDE: "hierarchical", 0xCB: "lossless arithmetic", 0xF7: "JPEG-LS"}


def decode(content: bytes) -> NDArray[Any]:
    """The upright image, grey or RGB. Of a file with several, it is the first."""
    kept, exif, xmp, end = [content[:2]], [], [], 2
    while (found := _MARKER.search(content, end)) and (kind := found[1][0]) != _SCAN:
        end = found.end() + max(int.from_bytes(content[found.end() : found.end() + 2], "big"), 2)
        segment = content[found.start() : end]
        if kind in _OTHER_FRAMES:
            raise ValueError(f"its {_OTHER_FRAMES[kind]} coding is not supported")
        if kind in _FRAMES:
            _check_frame(segment)
        if kind not in _METADATA or _COLOUR_SPACE.match(segment):
            kept.append(segment)
        elif kind == _APP1 and segment.startswith(b"Exif\0", 4):
            exif.append(_orientation.from_exif(segment[4:]))
        elif kind == _APP1 and segment.startswith(b"http://ns.adobe.com/xap/", 4):
            xmp.append(_orientation.from_xmp(segment))
    if not found:
        raise ValueError("it ends before its pixels")
    bare = b"".join([*kept, content[found.start() :]])
    image = pillow().JpegImagePlugin.JpegImageFile(io.BytesIO(bare))
    image.decodermaxblock = len(bare)  # libjpeg can't pause within arithmetic coding
    pixels = np.atleast_3d(image.convert("RGB") if image.mode == "CMYK" else image)
    return _orientation.upright(pixels, next(filter(None, exif + xmp), None))


def _check_frame(segment: bytes) -> None:
    bits, height, width = struct.unpack_from(">B2H", segment, 4)
    if bits != 8:
        raise ValueError(f"JPEG with {bits}-bit samples is not supported; convert it to PNG")
    if not height:
        raise ValueError("JPEG that gives its height after its pixels is not supported")
    check_size(width, height)
