"""Images as (height, width, channels) arrays, through Pillow.

One channel is grey, two are grey and alpha, three are RGB and four RGBA.
"""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xtensor._core import dtypes, exchange, host
from xtensor._core.array import Array
from xtensor._core.device import Device, resolve
from xtensor._core.dtypes import DType
from xtensor.io import _jpeg, _png
from xtensor.io._files import PathLike, expanded, write_whole
from xtensor.io._lookalikes import lookalike
from xtensor.io._pillow import TooLarge, pillow

_FORMATS = {".png": "PNG", ".jpg": "JPEG", ".jpeg": "JPEG"}
_LONGEST_JPEG_SIDE = 65_500
_LUMA = (19595, 38470, 7471)  # ITU-R 601's weights of red, green and blue, times 2**16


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
    if wanted and wanted.kind != "f" and wanted not in (dtypes.uint8, dtypes.uint16):
        raise TypeError(f"read_image: dtype must be uint8, uint16 or floating, not {wanted}")
    pixels = _read(path)
    if channels is not None:
        pixels = _with_channels(pixels, channels)
    if wanted is not None and wanted._numpy != pixels.dtype:
        shares = pixels / np.iinfo(pixels.dtype).max
        scaled = shares if wanted.kind == "f" else np.rint(shares * np.iinfo(wanted._numpy).max)
        pixels = host.converted(scaled, wanted)
    return exchange.upload(np.ascontiguousarray(pixels), resolve(device))


def _read(path: PathLike) -> NDArray[Any]:
    unidentified, content = pillow().UnidentifiedImageError, expanded(path).read_bytes()
    try:
        if content.startswith(_png.SIGNATURE):
            return _png.decode(content)
        return _jpeg.decode(content) if content.startswith(_jpeg.SIGNATURE) else _other(content)
    except MemoryError:
        raise
    except TooLarge as error:
        raise ValueError(f"{path} {error}") from None
    except unidentified:
        cause = lookalike(content) or "or its start is damaged"
        raise ValueError(f"{path} is not a PNG or JPEG image ({cause})") from None
    except Exception as error:  # each decoder has its own
        raise ValueError(f"{path} is cut short, damaged or unreadable ({error})") from None


def _other(content: bytes) -> NDArray[Any]:
    """What is named .jpg on the web is often WebP, GIF or BMP."""
    image = pillow().ImageOps.exif_transpose(pillow().Image.open(io.BytesIO(content)))
    if image.mode.startswith("I;16"):
        return np.atleast_3d(image).astype(np.uint16)
    if image.mode in ("I", "F"):
        raise ValueError("it has 32-bit samples")
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    return np.atleast_3d(image.convert(f"{mode}A" if image.has_transparency_data else mode))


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
    kind, pixels = _FORMATS.get(expanded(path).suffix.lower()), exchange.to_numpy(image)
    if kind is None:
        raise ValueError(f"write_image: {path} must end in {', '.join(_FORMATS)}")
    if pixels.ndim not in (2, 3) or not pixels.size or pixels.shape[2:] > (4,):
        raise ValueError(
            f"write_image: shape {pixels.shape} is not (height, width) or (height, width, 1 to 4)"
        )
    if dtypes.kind_of(pixels.dtype) in "bf":
        pixels = np.rint(pixels.astype(np.promote_types(pixels.dtype, np.float32)) * 255)
        if not ((pixels >= 0) & (pixels <= 255)).all():
            raise ValueError("write_image: floats must be in [0, 1]; rescale them, or use xt.clip")
        pixels = pixels.astype(np.uint8)
    if pixels.dtype not in (np.uint8, np.uint16):
        raise TypeError(f"write_image: {pixels.dtype} has no white; use xt.astype(image, xt.uint8)")
    pixels = np.atleast_3d(pixels)
    if kind == "JPEG" and (pixels.dtype != np.uint8 or pixels.shape[2] % 2 == 0):
        raise ValueError(f"write_image: JPEG has no alpha and only 8 bits; write {path} as PNG")
    if kind == "JPEG" and max(pixels.shape) > _LONGEST_JPEG_SIDE:
        raise ValueError(
            f"write_image: JPEG has at most {_LONGEST_JPEG_SIDE:,} pixels a side; use PNG"
        )
    if kind == "JPEG" and quality not in range(101):
        raise ValueError(f"write_image: quality must be an integer from 0 to 100, not {quality!r}")
    if pixels.dtype == np.uint16:
        write_whole(path, _png.encode_sixteen_bits(pixels))
        return
    content = io.BytesIO()
    picture = pillow().Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    picture.save(content, kind, quality=int(quality))
    write_whole(path, content.getvalue())
