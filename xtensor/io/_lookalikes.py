"""Says what a file is, once a reader has found that it is not what it should be."""

import re

_START = 1024
_TEXT = rb"(?:\xef\xbb\xbf)?\s*"
_UNPACK = "unpack it first"
# Patterns for a file's first bytes. First, what a checkout or a download leaves in its place.
_STAND_INS = {
    _TEXT + rb"version https://(git-lfs|hawser)\.": (
        "a git-lfs pointer, which stands for the real file; fetch that with `git lfs pull`"
    ),
    rb"(/|(\.\./)*\.git/)annex/objects/": (
        "a git-annex pointer, which stands for the real file; fetch that with `git annex get`"
    ),
    _TEXT + rb"(?i:<(!doctype html|html|head|body))": (
        "a web page, as a failed download leaves; download the raw file"
    ),
}
_KINDS = _STAND_INS | {
    # It starts with a length, which can look like any of the short signatures below.
    rb'.{4}\0{4}\{\s*["}]': "a safetensors file, which xt.load reads",
    rb"\Z": "empty",
    _TEXT + rb"(?i:(<[?!][^>]*>\s*)*<svg)": "an SVG drawing",
    _TEXT + rb"<(\?xml|!--)": "XML or a web page, as a failed download leaves",
    _TEXT
    + rb'\{.*"weight_map"': "the JSON index of a sharded model, which xt.load reads if it is whole",
    rb"\x93NUMPY": "a .npy file, which xt.load reads",
    rb"PK\x03\x04.{26}[^\0]*data\.pkl": (
        "a zip archive, like .pt, with a pickle, which is never run; convert it to safetensors"
    ),
    rb"PK\x03\x04.{26}[^\0]*\.npy": "a .npz file, which xt.load reads",
    rb"PK\x03\x04": f"a zip archive; {_UNPACK}",
    rb"\x80[\x02-\x05]": "a pickle, which is never run; convert it to safetensors",
    rb"\x1f\x8b\x08": f"compressed with gzip; {_UNPACK}",
    rb"BZh[1-9]": f"compressed with bzip2; {_UNPACK}",
    rb"\xfd7zXZ\0": f"compressed with xz; {_UNPACK}",
    rb"\x28\xb5\x2f\xfd": f"compressed with zstd; {_UNPACK}",
    rb".{257}ustar": f"a tar archive; {_UNPACK}",
    rb"\x89HDF\r\n": "an HDF5 file",
    rb"GGUF": "a GGUF file",
    rb"%PDF-": "a PDF document",
    rb"\x89PNG\r\n\x1a\n": "a PNG image, which io.read_image reads",
    rb"\x89PNG(\n|\r\r?\n\x1a\r)|\xef\xbf\xbdPNG": "a PNG image that was spoiled by a copy as text",
    rb"\xff\xd8\xff": "a JPEG image, which io.read_image reads",
    rb"\xff\x0a|\0\0\0\x0cJXL ": "a JPEG XL image",
    rb".{4}ftyp(hei[cx]|mif1|avif)": "a HEIF or AVIF image",
    rb"\0\x05\x16\x07": "the `._` file in which macOS keeps another file's attributes",
    rb"\x08[\x03-\x1f]\x12.[ -~]{3}": "an ONNX model, which xtensor.onnx.load reads",
    rb"\0{16,}\Z": "blank at its start, as an unfinished download or copy leaves it",
}


def stand_in(content: bytes) -> str | None:
    """The same clause as from `lookalike`, for a file of raw data, which may start in any way."""
    return lookalike(content) if any(re.match(each, content) for each in _STAND_INS) else None


def lookalike(content: bytes, *, besides: tuple[str, ...] = ()) -> str | None:
    """A clause such as "it is empty". The kinds that start as one of `besides` are passed over."""
    start = content[:_START]
    for pattern, kind in _KINDS.items():
        if re.match(pattern, start, re.DOTALL):
            return None if kind.startswith(besides) else f"it is {kind}"
    if re.fullmatch(rb"[\t\r\n -~]+", start):
        return f"it is text that starts with {start[:60].decode()!r}"
    return None
