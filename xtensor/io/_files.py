"""Writing a file so that it is always whole."""

import os
import secrets
import shutil
from pathlib import Path

PathLike = str | os.PathLike[str]


def write_whole(path: PathLike, content: bytes) -> None:
    """Replace the file in one step: after a failure or a kill it has its old contents."""
    target = Path(path).resolve()  # a link keeps pointing to the file
    partial = target.with_name(f".{target.name[:50]}.{secrets.token_hex(4)}.partial")
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(target)
    except OSError as error:  # the user knows nothing of the partial file
        raise OSError(error.errno, error.strerror or str(error), os.fspath(path)) from None
    finally:
        if partial.exists():
            partial.unlink()
