"""Built kernels and tuning results on disk. A cache that fails only costs time."""

import atexit
import contextlib
import hashlib
import os
import secrets
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

import platformdirs

MAX_BYTES = 512 << 20
LOADED_KERNELS = 512  # that a device keeps in memory, besides those that something still uses
_DIGEST_BYTES = hashlib.sha256().digest_size


def directory() -> Path:
    """`XTENSOR_CACHE`, or the user's cache folder."""
    return Path(os.environ.get("XTENSOR_CACHE") or platformdirs.user_cache_dir("xtensor")) / "built"


def _is_private(status: os.stat_result) -> bool:
    """Entries are run as code, so nobody else may be able to write them."""
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """The result of `build`, from an earlier call with the same `key` if there was one."""
    folder = directory()
    path = folder / hashlib.sha256(key.encode()).hexdigest()
    with contextlib.suppress(OSError):
        if _is_private(folder.stat()) and (content := _read(path)) is not None:
            return content
    content = build()
    with contextlib.suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(folder.stat()):
            _write(path, content)
            if path.name.startswith("0"):  # now and then: listing the folder takes a while
                trim(folder, MAX_BYTES)
    return content


def _digest(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _read(path: Path) -> bytes | None:
    """An entry's content, unless it is damaged."""
    with path.open("rb") as file:
        digest, content = file.read(_DIGEST_BYTES), file.read()
        if not _is_private(os.fstat(file.fileno())) or digest != _digest(path, content):
            return None
    with contextlib.suppress(OSError):
        os.utime(path)  # for `trim`: many disks keep no time of access
    return content


def _write(path: Path, content: bytes) -> None:
    """All at once. The draft of a process that is killed meanwhile is trimmed like an entry."""
    draft = path.with_suffix(f".{secrets.token_hex(8)}")
    try:
        draft.touch(0o600)
        draft.write_bytes(_digest(path, content) + content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def trim(folder: Path, limit: int) -> None:
    """Delete the entries that were used longest ago, until `limit` bytes are left."""
    entries = []
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):  # another process was quicker
            entries.append((path.stat(), path))
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        limit -= status.st_size
        if limit < 0:
            with contextlib.suppress(OSError):
                path.unlink()


def redirect_if_unwritable(folder: Path, variable: str) -> bool:
    """Drivers have caches of their own, and fail if that disk is read-only or full.

    If `folder` is, point the environment variable at a temporary one, and say so.
    """
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(1 << 16))
    except OSError:
        temporary, owner = tempfile.mkdtemp(), os.getpid()
        os.environ.setdefault(variable, temporary)

        @atexit.register
        def remove() -> None:
            if os.getpid() == owner:  # and not a forked child
                shutil.rmtree(temporary, ignore_errors=True)

        return True
    return False
