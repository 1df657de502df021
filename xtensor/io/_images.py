"""Images as (height, width, channels) arrays, through Pillow.

One channel is grey, two are grey and alpha, three are RGB and four RGBA.
"""

import io
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xtensor._core import dtypes, exchange
from xtensor._core.array import Array
from xtensor._core.device import Device, resolve
from xtensor._core.dtypes import DType
from xtensor.io._files import PathLike, write_whole

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_LUMA = (19595, 38470, 7471)  # ITU-R 601's weights of red, green and blue, times 2**16


def _pillow() -> Any:
    try:
        import PIL.Image
        import PIL.ImageOps
    except ImportError as error:
        raise ImportError(
            "reading and writing images needs Pillow; install xtensor[images]"
        ) from error
    return PIL


def read_image(
    path: PathLike,
    *,
    channels: int | None = None,
    dtype: DType | None = None,
    device: Device | str | None = None,
) -> Array:
    """A PNG or JPEG file as (height, width, channels), turned upright as its EXIF data says.

    Without `channels` it has the file's own, and a palette gives RGB or RGBA. Without `dtype` it
    is uint8, or uint16 for a 16-bit file. Values are rescaled to `dtype`; floats to [0, 1].
    """
    if channels not in (None, 1, 2, 3, 4):
        raise ValueError(f"read_image: channels must be 1, 2, 3, 4 or None, not {channels!r}")
    wanted = None if dtype is None else dtypes.as_dtype(dtype)
    if wanted not in (None, dtypes.uint8, dtypes.uint16, dtypes.float32, dtypes.float64):
        raise TypeError(f"read_image: dtype must be uint8, uint16 or floating, not {wanted}")
    pillow, content = _pillow(), Path(path).read_bytes()
    try:
        pixels = _decode(content)
    except pillow.UnidentifiedImageError:
        raise ValueError(f"{path} is not a PNG or JPEG image, or its start is damaged") from None
    except (OSError, SyntaxError, ValueError, pillow.Image.DecompressionBombError) as error:
        raise ValueError(f"{path} is cut short, damaged or unreadable ({error})") from None
    if channels is not None:
        pixels = _with_channels(pixels, channels)
    if wanted is not None and wanted._numpy != pixels.dtype:
        shares = pixels / np.iinfo(pixels.dtype).max
        scaled = shares if wanted.kind == "f" else np.rint(shares * np.iinfo(wanted._numpy).max)
        pixels = scaled.astype(wanted._numpy)
    return exchange.upload(pixels, resolve(device))


def _open(content: bytes) -> Any:
    return _pillow().Image.open(io.BytesIO(content))


def _upright(image: Any) -> NDArray[Any]:
    return np.atleast_3d(np.asarray(_pillow().ImageOps.exif_transpose(image)))


def _decode(content: bytes) -> NDArray[Any]:
    _open(content).verify()  # decoding alone passes over a PNG's checksums
    image = _open(content)
    layout = image.tile[0][3] if image.format == "PNG" else ""
    if layout.endswith(";16B") or image.mode.startswith("I;16"):
        pixels = _sixteen_bits(content, layout)
        if (clear := image.info.get("transparency")) is None:
            return pixels
        alpha = (pixels != clear).any(axis=2, keepdims=True) * np.uint16(65535)
        return np.concatenate([pixels, alpha], axis=2)
    if image.mode in ("I", "F"):
        raise ValueError("it has 32-bit samples")
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    return _upright(image.convert(f"{mode}A" if image.has_transparency_data else mode))


def _sixteen_bits(content: bytes, layout: str) -> NDArray[np.uint16]:
    """Pillow keeps only the high bytes of colour images, so the low ones take a second pass."""

    def read_as(other_layout: str) -> NDArray[np.uint16]:
        image = _open(content)
        image.tile = [tile._replace(args=other_layout) for tile in image.tile]
        return _upright(image).astype(np.uint16)

    if layout == "LA;16B":
        both = read_as("RGBA")
        high, low = both[..., 0::2], both[..., 1::2]
    elif layout.startswith("RGB"):
        high, low = read_as(layout), read_as(layout.replace("16B", "16L"))
    else:
        return _upright(_open(content)).astype(np.uint16)
    return (high << 8 | low).astype(np.uint16)


def _with_channels(pixels: NDArray[Any], channels: int) -> NDArray[Any]:
    has_alpha = pixels.shape[2] % 2 == 0
    colour = pixels[..., :-1] if has_alpha else pixels
    if channels < 3 and colour.shape[2] == 3:
        colour = ((colour @ np.array(_LUMA) + 2**15) >> 16).astype(pixels.dtype)[..., None]
    elif channels >= 3 and colour.shape[2] == 1:
        colour = colour.repeat(3, axis=2)
    if channels % 2:
        return colour
    opaque = np.full_like(pixels[..., :1], np.iinfo(pixels.dtype).max)
    return np.concatenate([colour, pixels[..., -1:] if has_alpha else opaque], axis=2)


def write_image(path: PathLike, image: Array, *, quality: int = 95) -> None:
    """Write (height, width) or (height, width, channels) as PNG or JPEG, by the path's ending.

    The image is uint8, uint16 (PNG only), or bools or floats in [0, 1], which get 8 bits.
    `quality` is JPEG's. The file is replaced in one step.
    """
    kind, pixels = _FORMATS.get(Path(path).suffix.lower()), exchange.to_numpy(image)
    if kind is None:
        raise ValueError(f"write_image: {path} must end in {', '.join(_FORMATS)}")
    if pixels.ndim not in (2, 3) or not pixels.size or pixels.shape[2:] > (4,):
        raise ValueError(
            f"write_image: shape {pixels.shape} is not (height, width) or (height, width, 1 to 4)"
        )
    if pixels.dtype.kind in "bf":
        pixels = np.rint(pixels * 255.0)
        if not ((pixels >= 0) & (pixels <= 255)).all():
            raise ValueError("write_image: floats must be in [0, 1]; rescale them, or use xt.clip")
        pixels = pixels.astype(np.uint8)
    if pixels.dtype not in (np.uint8, np.uint16):
        raise TypeError(f"write_image: {pixels.dtype} has no white; use xt.astype(image, xt.uint8)")
    pixels = np.atleast_3d(pixels)
    if kind == "JPEG" and (pixels.dtype != np.uint8 or pixels.shape[2] % 2 == 0):
        raise ValueError(f"write_image: JPEG has no alpha and only 8 bits; write {path} as PNG")
    if pixels.dtype == np.uint16:
        write_whole(path, _png_of_sixteen_bits(pixels))
        return
    content = io.BytesIO()
    picture = _pillow().Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    picture.save(content, kind, quality=quality)
    write_whole(path, content.getvalue())


def _png_of_sixteen_bits(pixels: NDArray[Any]) -> bytes:
    """Pillow writes 16 bits only for grey images."""
    height, width, channels = pixels.shape
    colour_type = (0, 4, 2, 6)[channels - 1]
    rows = b"".join(b"\0" + row.tobytes() for row in pixels.astype(">u2"))  # 0: not filtered
    chunks = (
        b"IHDR" + struct.pack(">2I5B", width, height, 16, colour_type, 0, 0, 0),
        b"IDAT" + zlib.compress(rows),
        b"IEND",
    )
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
