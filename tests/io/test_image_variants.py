"""PNG and JPEG files in every form that their standards allow, and with untidy metadata."""

import io as memory
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps
from support import check

from xtensor import io

pytestmark = [pytest.mark.devices("cpu"), pytest.mark.filterwarnings("error")]
PASSES = "0,0,8,8 4,0,8,8 0,4,4,8 2,0,4,4 0,2,2,4 1,0,2,2 0,1,1,2"
GREYS = np.array([[[0], [90], [255]], [[1], [2], [3]]])
BLOCKS = np.kron(np.uint8([[0, 60, 120], [180, 220, 250]]), np.ones((8, 8), np.uint8))


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "image").write_bytes(content)
        return io.read_image(tmp_path / "image")

    return read


def png(samples, *before, after=(), bits=8, colour=0, interlaced=False, height=None):
    data = b""
    for place in PASSES.split() if interlaced else ["0,0,1,1"]:
        x, y, dx, dy = map(int, place.split(","))
        for row in samples[y::dy, x::dx]:
            digits = np.unpackbits(row.astype(">u2").reshape(-1, 1).view(np.uint8), axis=1)
            data += b"\0" + np.packbits(digits[:, -bits:]).tobytes() if row.size else b""
    size = samples.shape[1], height or len(samples)
    header, data = struct.pack(">2I5B", *size, bits, colour, 0, 0, interlaced), zlib.compress(data)
    parts = (b"IDAT", b"IDAT" + data[:5], b"IDAT" + data[5:])
    chunks = (b"IHDR" + header, *before, *parts, *after, b"IEND")
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def jpeg(*segments, image=None, **options):
    file = memory.BytesIO()
    (image or Image.fromarray(BLOCKS)).save(file, "JPEG", quality=95, **options)
    framed = (b"\xff" + s[:1] + struct.pack(">H", len(s) + 1) + s[1:] for s in segments)
    return b"\xff\xd8" + b"".join(framed) + file.getvalue()[2:]


def exif(orientation, *others, order="<", kind=(3, "H2x")):
    entry = struct.pack(f"{order}2HI{kind[1]}", 274, kind[0], 1, orientation)
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, 1 + len(others))
    return start + b"".join(others) + entry + bytes(4)


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize("shape", [(1, 1), (9, 11)])
@pytest.mark.parametrize(
    ("colour", "channels", "bits"),
    [(0, 1, bits) for bits in (1, 2, 4, 8, 16)]
    + [(colour, n, bits) for colour, n in ((2, 3), (4, 2), (6, 4)) for bits in (8, 16)],
)
def test_every_depth_with_and_without_a_clear_colour(
    colour, channels, bits, shape, interlaced, read
):
    samples = np.random.default_rng(bits).integers(0, 2**bits, (*shape, channels))
    options = {"bits": bits, "colour": colour, "interlaced": interlaced}
    dtype = np.uint16 if bits == 16 else np.uint8
    white = np.iinfo(dtype).max
    want = samples * (white // (2**bits - 1))
    check(read(png(samples, **options)), want, dtype=dtype)
    if channels % 2:
        clear = b"tRNS" + samples[0, 0].astype(">u2").tobytes()
        alpha = (samples != samples[0, 0]).any(axis=2) * white
        check(read(png(samples, clear, **options)), np.dstack([want, alpha]), dtype=dtype)


@pytest.mark.parametrize("bits", [1, 2, 4, 8])
@pytest.mark.parametrize("alphas", [[0], [255, 7], [0, 10], [255, 255]])
def test_palettes_of_every_depth(bits, alphas, read):
    indices, colours = np.array([[[1], [0], [1]]]), np.uint8([[9, 8, 7], [1, 2, 3]])
    chunks = b"PLTE" + colours.tobytes(), b"tRNS" + bytes(alphas)
    want = np.column_stack([colours, [*alphas, 255][:2]])[indices[..., 0]]
    check(read(png(indices, *chunks, bits=bits, colour=3)), want, dtype=np.uint8)
    check(read(png(indices, chunks[0], bits=bits, colour=3)), want[..., :3])


NOTES = {
    "long_text": b"zTXtNotes\0\0" + zlib.compress(b"step " * 240_000),
    "long_profile": b"iCCPScanner\0\0" + zlib.compress(bytes(2_000_000)),
    **{key: b"tEXt%s\0yes" % key.encode() for key in ("transparency", "interlace", "bbox", "exif")},
    "odd_packing": b"zTXtNotes\0\7abc",
    "odd_exif": b"eXIfnothing",
    "odd_exif_text": b"tEXtRaw profile type exif\0\nexif\n3\nxyz",
    "short_resolution": b"pHYs\0",
    "private": b"prVt123",
    "short_clear_colour": b"tRNS\0",
    "animation": b"acTL" + bytes(8),
}


@pytest.mark.parametrize("name", NOTES)
def test_metadata_does_not_touch_the_pixels_of_a_png(name, read):
    check(read(png(GREYS, NOTES[name])), GREYS)
    check(read(png(GREYS, after=[NOTES[name]]) + b"trailer"), GREYS)


@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_wherever_it_is_kept(orientation, read):
    tag = exif(orientation)
    want = np.asarray(
        ImageOps.exif_transpose(Image.open(memory.BytesIO(png(GREYS, b"eXIf" + tag))))
    )
    digits = b"\nexif\n%d\n%s\n" % (len(tag), (b"Exif\0\0" + tag).hex("\n", 8).encode())
    xmp = b'<x tiff:Orientation="%d"/>' % orientation
    for chunk in (
        b"eXIf" + tag,
        b"eXIfExif\0\0" + exif(orientation, order=">", kind=(4, "I")),
        b"zTXtRaw profile type exif\0\0" + zlib.compress(digits),
        b"iTXtXML:com.adobe.xmp\0\0\0\0\0" + xmp,
        b"iTXtXML:com.adobe.xmp\0\1\0en\0\0" + zlib.compress(xmp),
    ):
        check(read(png(GREYS, after=[chunk]))[..., 0], want)


SEGMENTS = {
    "resolution_as_text": exif(6, struct.pack("<2HI4s", 282, 2, 3, b"72")),
    "negative_unit": exif(6, struct.pack("<2HIi", 296, 9, 1, -1)),
    "software_as_number": exif(6, struct.pack("<2HIf", 305, 11, 1, 1.5)),
    "pointer_to_nowhere": exif(6, struct.pack("<2H2I", 270, 2, 100, 9999)),
    "cut": exif(6)[:-6],
}


@pytest.mark.parametrize("name", SEGMENTS)
def test_a_jpeg_with_untidy_metadata_is_read_and_turned(name, read):
    others = (b"\xe2MPF\0junk", b"\xe2ICC_PROFILE\0", b"\xe0JFIF", b"\xeeAdobe", b"\xfe" + jpeg())
    image = read(jpeg(b"\xe1Exif\0\0" + SEGMENTS[name], *others) + b"a video")
    check(image[..., 0], np.rot90(BLOCKS, -1), atol=2)


@pytest.mark.parametrize("options", [{"progressive": True}, {"keep_rgb": True}, {"subsampling": 0}])
def test_the_codings_of_a_colour_jpeg(options, read):
    content = jpeg(image=Image.new("RGB", (9, 5), (200, 30, 90)), **options)
    padded = content.replace(b"\xff\xdb", b"\xff\xff\xff\xdb", 1)
    check(read(padded), np.broadcast_to([200, 30, 90], (5, 9, 3)), atol=2)


@pytest.mark.parametrize("kind", ["WEBP", "GIF", "BMP"])
def test_another_format_under_the_name_of_a_jpeg(kind, tmp_path):
    Image.fromarray(BLOCKS).save(tmp_path / "a.jpg", kind, lossless=True)
    check(io.read_image(tmp_path / "a.jpg", channels=1)[..., 0], BLOCKS)


def test_a_photo_above_pillows_limit_is_read_but_no_bomb(read, monkeypatch):
    with pytest.raises(ValueError, match=r"3 by 1,000,000,000 pixels.*MAX_IMAGE_PIXELS"):
        read(png(GREYS, height=10**9))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", BLOCKS.size // 3)
    check(read(jpeg())[..., 0], BLOCKS, atol=2)
    check(read(png(BLOCKS[..., None]))[..., 0], BLOCKS)


def test_what_cannot_be_read_says_why(read):
    for content, cause in (
        (png(GREYS, height=3), "its pixels take 12 bytes, and it has 8"),
        (png(GREYS, colour=3), "no palette"),
        (png(GREYS, b"CgBI1234"), "Xcode"),
        (png(GREYS).replace(b"\r\n", b"\n"), "spoiled by a copy as text"),
        (jpeg().replace(b"\xff\xc0\0\x0b\x08", b"\xff\xc1\0\x0b\x0c"), "12-bit samples"),
    ):
        with pytest.raises(ValueError, match=cause):
            read(content)
