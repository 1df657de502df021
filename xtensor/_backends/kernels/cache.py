"""Built kernels and tuning results on disk. A cache that fails only costs time."""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

MAX_BYTES = 512 << 20
_DIGEST_BYTES = hashlib.sha256().digest_size


def directory() -> Path:
    """`XTENSOR_CACHE`, or the user's cache folder."""
    return Path(os.environ.get("XTENSOR_CACHE") or platformdirs.user_cache_dir("xtensor")) / "built"


def _is_private(folder: Path) -> bool:
    """Entries are run as code, so nobody else may be able to write them."""
    status = folder.stat()
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """The result of `build`, from an earlier call with the same `key` if there was one."""
    folder = directory()
    path = folder / hashlib.sha256(key.encode()).hexdigest()
    with contextlib.suppress(OSError):
        if _is_private(folder):
            entry = path.read_bytes()
            digest, content = entry[:_DIGEST_BYTES], entry[_DIGEST_BYTES:]
            if hashlib.sha256(content).digest() == digest:
                return content
    content = build()
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(folder):
            _write(path, hashlib.sha256(content).digest() + content)
            if path.name.startswith("0"):  # now and then: listing the folder takes a while
                trim(folder, MAX_BYTES)
    return content


def _write(path: Path, content: bytes) -> None:
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        draft = Path(scratch, "entry")
        draft.write_bytes(content)
        draft.replace(path)


def trim(folder: Path, limit: int) -> None:
    """Delete the entries that were used longest ago, until `limit` bytes are left."""
    entries = [(path.stat(), path) for path in folder.iterdir() if path.is_file()]
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_atime):
        limit -= status.st_size
        if limit < 0:
            path.unlink(missing_ok=True)
