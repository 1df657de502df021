"""PNG, JPEG and IDX files."""

import gzip
import struct
import zlib

import numpy as np
import pytest
from PIL import Image
from support import arr, check

import xtensor as xt
from xtensor import io

pytestmark = pytest.mark.devices("cpu")


def pixels(channels, dtype=np.uint8):
    return np.random.default_rng(channels).integers(0, np.iinfo(dtype).max, (5, 7, channels), dtype)


def png(image, *chunks):
    """A 16-bit file whose rows are stored as differences from the pixel to the left."""
    height, width, channels = image.shape
    raw = image.astype(">u2").view(np.uint8)
    rows = np.diff(raw, axis=1, prepend=np.uint8(0))
    parts = [
        b"IHDR" + struct.pack(">2I5B", width, height, 16, (0, 4, 2, 6)[channels - 1], 0, 0, 0),
        *chunks,
        b"IDAT" + zlib.compress(b"".join(b"\1" + row.tobytes() for row in rows)),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(p) - 4) + p + struct.pack(">I", zlib.crc32(p)) for p in parts)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


@pytest.mark.devices("cpu", "cuda", "opencl")
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_png_is_lossless(tmp_path, channels, dtype, device):
    io.write_image(tmp_path / "a.PNG", arr(pixels(channels, dtype)))
    image = io.read_image(tmp_path / "a.PNG")
    assert image.device is device
    check(image, pixels(channels, dtype), dtype=dtype)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_sixteen_bits_from_another_writer(tmp_path, channels):
    want, path = pixels(channels, np.uint16), tmp_path / "a.png"
    path.write_bytes(png(want))
    check(io.read_image(path), want, dtype=np.uint16)
    check(io.read_image(path, dtype=xt.uint8), np.rint(want / 257), dtype=np.uint8)
    check(io.read_image(path, dtype=xt.float32), want / 65535, rtol=1e-7, dtype=np.float32)


def test_a_transparent_colour_becomes_alpha(tmp_path):
    path, image = tmp_path / "a.png", np.array([[[300], [301]]], np.uint16)
    path.write_bytes(png(image, b"tRNS" + struct.pack(">H", 300)))
    check(io.read_image(path), [[[300, 0], [301, 65535]]])
    Image.fromarray(np.array([[3, 4]], np.uint8)).save(path, transparency=4)
    check(io.read_image(path), [[[3, 255], [4, 0]]])


def test_palettes_give_their_colours(tmp_path):
    image, path = Image.fromarray(np.array([[1, 0]], np.uint8)), tmp_path / "a.png"
    image.putpalette([10, 20, 30, 200, 100, 0])
    image.save(path)
    check(io.read_image(path), [[[200, 100, 0], [10, 20, 30]]])
    image.save(path, transparency=bytes([255, 128]))
    check(io.read_image(path), [[[200, 100, 0, 128], [10, 20, 30, 255]]])
    Image.fromarray(np.array([[True, False]])).save(path)
    check(io.read_image(path), [[[255], [0]]])


@pytest.mark.parametrize("stored", [1, 2, 3, 4])
@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA"])
def test_channels_convert_as_in_pillow(tmp_path, stored, mode):
    path = tmp_path / "a.png"
    io.write_image(path, arr(pixels(stored)))
    with Image.open(path) as image:
        check(io.read_image(path, channels=len(mode)), np.atleast_3d(image.convert(mode)))


def test_jpeg_and_floats(tmp_path):
    ramp = np.linspace(0, 1, 32)[:, None, None] * np.ones((32, 24, 1)) * [1.0, 0.8, 0.6]
    io.write_image(tmp_path / "a.jpg", arr(ramp))
    check(io.read_image(tmp_path / "a.jpg", dtype=xt.float64), ramp, atol=0.03)
    Image.new("CMYK", (4, 4), (0, 255, 255, 0)).save(tmp_path / "b.jpg")
    check(io.read_image(tmp_path / "b.jpg")[0, 0], [255, 0, 0], atol=2)


def test_a_photo_is_turned_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # the camera was on its side
    halves = np.repeat(np.array([[0, 255]], np.uint8), 8, axis=1).repeat(8, axis=0)
    Image.fromarray(halves).save(tmp_path / "a.jpg", exif=exif)
    check(io.read_image(tmp_path / "a.jpg")[..., 0], np.rot90(halves, -1), atol=2)


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_a_cut_or_damaged_image_is_named(tmp_path, name):
    path = tmp_path / name
    io.write_image(path, arr(np.tile(pixels(3), (9, 9, 1))))
    whole = path.read_bytes()
    damaged = [whole[:60] + bytes([whole[60] ^ 1]) + whole[61:]] if name == "a.png" else []
    for content in (b"", b"<html>", whole[:20], whole[: len(whole) * 3 // 4], *damaged):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=name):
            io.read_image(path)


@pytest.mark.parametrize(
    ("name", "image", "error", "message"),
    [
        ("a.gif", pixels(3), ValueError, "must end in"),
        ("a.jpg", pixels(4), ValueError, "JPEG has no alpha"),
        ("a.png", pixels(5), ValueError, r"shape \(5, 7, 5\)"),
        ("a.png", pixels(3) * 1.0, ValueError, r"in \[0, 1\]"),
        ("a.png", np.full((2, 2), np.nan), ValueError, r"in \[0, 1\]"),
        ("a.png", np.ones((2, 2), int), TypeError, "int64"),
    ],
)
def test_images_that_cannot_be_written(tmp_path, name, image, error, message):
    with pytest.raises(error, match=message):
        io.write_image(tmp_path / name, arr(image))
    assert not list(tmp_path.iterdir())


@pytest.mark.devices("cpu", "cuda", "opencl")
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("code", "dtype"), [(8, "u1"), (9, "i1"), (11, "i2"), (12, "i4"), (13, "f4"), (14, "f8")]
)
def test_idx(tmp_path, code, dtype, pack):
    values = (np.arange(6).reshape(2, 3) - 2).astype(dtype)
    content = struct.pack(">4B2I", 0, 0, code, 2, 2, 3) + values.astype(f">{dtype}").tobytes()
    (tmp_path / "data.gz").write_bytes(pack(content))
    check(io.read_idx(tmp_path / "data.gz"), values, dtype=dtype)


def test_a_cut_or_damaged_idx_file_is_named(tmp_path):
    whole = struct.pack(">4B2I", 0, 0, 8, 2, 2, 3) + bytes(6)
    huge = struct.pack(">4B2I", 0, 0, 8, 2, 2**31, 2**31)
    for content in (
        b"",
        b"a,b\n",
        whole[:6],
        whole[:-1],
        whole * 2,
        huge,
        gzip.compress(whole)[:-4],
    ):
        (tmp_path / "labels").write_bytes(content)
        with pytest.raises(ValueError, match="labels is "):
            io.read_idx(tmp_path / "labels")
