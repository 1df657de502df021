"""The IDX format of MNIST and its relatives."""

import gzip
import math
import zlib

import numpy as np

from xtensor._core import exchange
from xtensor._core.array import Array
from xtensor._core.device import Device, resolve
from xtensor.io._files import PathLike, expanded
from xtensor.io._lookalikes import lookalike

_DTYPES = {0x08: ">u1", 0x09: ">i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_idx(path: PathLike, *, device: Device | str | None = None) -> Array:
    """The array in an IDX file, gzipped or not, on `device` or the default device."""
    content = expanded(path).read_bytes()
    if content.startswith(b"\x1f\x8b"):  # browsers unpack such files and keep the name
        try:
            content = gzip.decompress(content)
        except (OSError, EOFError, zlib.error) as error:
            raise ValueError(f"{path} is cut short or damaged ({error})") from None
    if len(content) < 4 or content[:2] != b"\0\0" or content[2] not in _DTYPES:
        cause = lookalike(content) or f"it starts with {content[:16]!r}"
        raise ValueError(f"{path} is not an IDX file: {cause}")
    dtype, start = np.dtype(_DTYPES[content[2]]), 4 + 4 * content[3]
    shape = tuple(int.from_bytes(content[at : at + 4], "big") for at in range(4, start, 4))
    if len(content) != (wanted := start + math.prod(shape) * dtype.itemsize):
        raise ValueError(
            f"{path} is cut short or damaged: an array of shape {shape} takes {wanted:,} bytes, "
            f"and it has {len(content):,}"
        )
    data = np.frombuffer(content, dtype, offset=start).reshape(shape)
    return exchange.upload(data.astype(dtype.newbyteorder("="), copy=False), resolve(device))
