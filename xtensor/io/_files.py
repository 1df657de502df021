"""Paths, and writing a file so that it is always whole."""

import contextlib
import io
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from xtensor._core import dispatch

PathLike = str | os.PathLike[str]


def expanded(path: PathLike) -> Path:
    """The path, with a leading `~` as the home folder. Every use of a file begins here."""
    dispatch.rule_out_replay("it uses a file")
    return Path(os.path.expanduser(path))  # Path's method raises for a name like ~draft.png


def opened(path: PathLike) -> BinaryIO:
    """A file to read, which can seek. The caller closes it."""
    given = expanded(path)
    return given.open("rb") if given.is_file() else io.BytesIO(given.read_bytes())


@contextlib.contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` in one step: a failure or a kill leaves the old one.

    A pipe or a device has no contents to keep. It gets the new ones at the end, as it can't seek.
    """
    given = expanded(path)
    target = Path(os.path.realpath(given))  # a link keeps pointing to the file
    partial = target.parent / f".{target.name[:50]}.{secrets.token_hex(4)}.partial"
    try:
        if (given.exists() or target.is_symlink()) and not target.is_file():
            with given.open("wb") as stream, tempfile.TemporaryFile() as file:
                yield file
                file.seek(0)
                shutil.copyfileobj(file, stream)
            return
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:  # the user knows nothing of the partial file
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None
    finally:
        if os.path.exists(partial):
            partial.unlink()


def write_whole(path: PathLike, content: bytes | bytearray) -> None:
    """Replace the file's contents in one step."""
    with replacing(path) as file:
        file.write(content)
