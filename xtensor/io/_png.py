"""PNG files. Pillow gets the bare samples, so that no metadata can stop or mislead it."""

import contextlib
import io
import struct
import zlib
from collections import defaultdict
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xtensor.io import _orientation
from xtensor.io._pillow import check_size, pillow

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER = struct.Struct(">2I5B")
_GREY, _RGB, _PALETTE, _GREY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_SAMPLES = {_GREY: 1, _RGB: 3, _PALETTE: 1, _GREY_ALPHA: 2, _RGBA: 4}
# The first pixel, and the step across and down, of each pass over an interlaced image.
_PASSES = [(0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2)]
_PASSES.append((0, 1, 1, 2))
_LONGEST_TEXT = 2**24

Chunks = dict[bytes, list[bytes]]


def decode(content: bytes) -> NDArray[Any]:
    """The upright image. Of an animation, it is the one for programs that show no animations."""
    chunks = _chunks(content)
    header = chunks[b"IHDR"][0]
    width, height, bits, colour, _, _, is_interlaced = _HEADER.unpack(header)
    if colour not in _SAMPLES:
        raise ValueError(f"it has the unknown colour type {colour}")
    check_size(width, height)
    size = _stored_size(width, height, bits * _SAMPLES[colour], is_interlaced)
    rows = zlib.decompressobj().decompress(b"".join(chunks[b"IDAT"]), max(size, 1))
    if len(rows) < size:  # Pillow would leave the rest black
        raise ValueError(f"its pixels take {size:,} bytes, and it has {len(rows):,}")
    pixels = _samples(_file(header, zlib.compress(rows, 0)), bits, colour)
    clear = next(iter(chunks[b"tRNS"]), None)
    if colour == _PALETTE:
        pixels = _palette(chunks, clear)[pixels[..., 0]]
    elif clear is not None and len(clear) == 2 * _SAMPLES[colour] and colour in (_GREY, _RGB):
        white, most = np.iinfo(pixels.dtype).max, 2**bits - 1
        shade = (np.frombuffer(clear, ">u2") & most) * (white // most)
        alpha = (pixels != shade).any(axis=2, keepdims=True) * pixels.dtype.type(white)
        pixels = np.concatenate([pixels, alpha], axis=2)
    return _orientation.upright(pixels, _stored_orientation(chunks))


def _chunks(content: bytes) -> Chunks:
    chunks: Chunks = defaultdict(list)
    start = len(SIGNATURE)
    while b"IEND" not in chunks:
        end = start + 8 + int.from_bytes(content[start : start + 4], "big")
        kind, data = content[start + 4 : start + 8], content[start + 8 : end]
        name = repr(kind.decode("latin-1"))
        if len(content) < end + 4:
            raise ValueError("it ends before its last chunk")
        if zlib.crc32(data, zlib.crc32(kind)) != int.from_bytes(content[end : end + 4], "big"):
            raise ValueError(f"its chunk {name} does not match its checksum")
        if kind == b"CgBI":
            raise ValueError("it is in the variant of PNG that Xcode makes; save it as plain PNG")
        chunks[kind].append(data)
        start = end + 4
    if b"IHDR" not in chunks:
        raise ValueError("it has no header")
    return chunks


def _stored_size(width: int, height: int, bits: int, is_interlaced: bool) -> int:
    """Each row is whole bytes, after one that names its filter."""
    passes = _PASSES if is_interlaced else [(0, 0, 1, 1)]
    sizes = ((len(range(x, width, dx)), len(range(y, height, dy))) for x, y, dx, dy in passes)
    return sum(rows * (1 + (columns * bits + 7) // 8) for columns, rows in sizes if columns)


def _samples(content: bytes, bits: int, colour: int) -> NDArray[Any]:
    """Pillow keeps only the high bytes of 16-bit colours, so the low ones take a second pass."""

    def read(layout: str | None = None) -> NDArray[Any]:
        image = pillow().PngImagePlugin.PngImageFile(io.BytesIO(content))
        image.tile = [tile._replace(args=layout or tile.args) for tile in image.tile]
        return np.atleast_3d(image.convert("L") if image.mode == "1" else image)

    if bits < 16 or colour == _GREY:
        return read().astype(np.uint16 if bits == 16 else np.uint8, copy=False)
    if colour == _GREY_ALPHA:
        both = read("RGBA")
        high, low = both[..., 0::2], both[..., 1::2]
    else:
        high, low = read(), read("RGB;16L" if colour == _RGB else "RGBA;16L")
    return np.asarray(high.astype(np.uint16) << 8 | low)


def _palette(chunks: Chunks, alphas: bytes | None) -> NDArray[np.uint8]:
    """All 256 colours; those that the file leaves out are opaque black."""
    if not chunks[b"PLTE"]:
        raise ValueError("it has no palette")
    colours = np.frombuffer(chunks[b"PLTE"][0].ljust(768, b"\0"), np.uint8, 768).reshape(256, 3)
    if alphas is None:
        return colours
    return np.column_stack([colours, np.frombuffer(alphas.ljust(256, b"\xff"), np.uint8, 256)])


def _stored_orientation(chunks: Chunks) -> int | None:
    found = list(map(_orientation.from_exif, chunks[b"eXIf"]))
    with contextlib.suppress(ValueError, zlib.error):
        # ImageMagick keeps EXIF data as text: a name, a length, and lines of hex digits.
        for text in _texts(chunks, (b"Raw profile type exif", b"Raw profile type APP1")):
            digits = b"".join(text.split()[2:])
            found.append(_orientation.from_exif(bytes.fromhex(digits.decode())))
        found += map(_orientation.from_xmp, _texts(chunks, (b"XML:com.adobe.xmp",)))
    return next(filter(None, found), None)


def _texts(chunks: Chunks, keys: tuple[bytes, ...]) -> list[bytes]:
    texts = []
    for kind in (b"tEXt", b"zTXt", b"iTXt"):
        for key, _, text in (chunk.partition(b"\0") for chunk in chunks[kind]):
            if key in keys:
                is_packed = kind == b"zTXt" or (kind == b"iTXt" and text.startswith(b"\1"))
                text = text[2:].split(b"\0", 2)[-1] if kind == b"iTXt" else text[is_packed:]
                unpack = zlib.decompressobj().decompress
                texts.append(unpack(text, _LONGEST_TEXT) if is_packed else text)
    return texts


def encode_sixteen_bits(pixels: NDArray[Any]) -> bytes:
    """Pillow writes 16 bits only for grey images."""
    height, width, channels = pixels.shape
    colour = (_GREY, _GREY_ALPHA, _RGB, _RGBA)[channels - 1]
    rows = b"".join(b"\0" + row.tobytes() for row in pixels.astype(">u2"))  # 0: not filtered
    return _file(_HEADER.pack(width, height, 16, colour, 0, 0, 0), zlib.compress(rows))


def _file(header: bytes, data: bytes) -> bytes:
    parts = (data[start : start + 2**30] for start in range(0, len(data), 2**30))
    chunks = (b"IHDR" + header, *(b"IDAT" + part for part in parts), b"IEND")
    return SIGNATURE + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
