"""Built kernels and tuning results on disk. A cache that fails only costs time."""

import atexit
import contextlib
import fcntl
import hashlib
import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import platformdirs

MAX_BYTES = 512 << 20
LOADED_KERNELS = 512  # that a device keeps in memory, besides those that something still uses
_PATIENCE = 60.0  # seconds to wait for another builder, which may be a stopped process
_DIGEST_BYTES = hashlib.sha256().digest_size


def directory() -> Path:
    """`XTENSOR_CACHE`, or the user's cache folder."""
    return Path(os.environ.get("XTENSOR_CACHE") or platformdirs.user_cache_dir("xtensor")) / "built"


def _is_private(status: os.stat_result) -> bool:
    """Entries are run as code, so nobody else may be able to write them."""
    return status.st_uid == os.getuid() and not status.st_mode & 0o022


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """The result of `build`, from an earlier call with the same `key` if there was one."""
    path = directory() / hashlib.sha256(key.encode()).hexdigest()
    if (content := _read(path)) is not None:
        return content
    with contextlib.ExitStack() as turn:
        with contextlib.suppress(OSError):
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            if _is_private(path.parent.stat()):
                turn.enter_context(_sole_builder(path))
        if (content := _read(path)) is None:
            content = build()
            with contextlib.suppress(OSError):
                _store(path, content)
    return content


@contextlib.contextmanager
def _sole_builder(path: Path) -> Iterator[None]:
    """Wait for a thread or process that is building this entry, and keep others waiting.

    Ranks want the same kernels at once, and PoCL's builds of one source delete each other's files.
    """
    claim, deadline = path.with_suffix(".claim"), time.monotonic() + _PATIENCE
    with claim.open("ab") as file:
        while time.monotonic() < deadline:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                time.sleep(0.005)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough after a fork
                claim.unlink()


def _digest(path: Path, content: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + content).digest()


def _read(path: Path) -> bytes | None:
    """An entry's content, unless it is missing, exposed or damaged."""
    try:
        if not _is_private(path.parent.stat()):
            return None
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            digest, content = file.read(_DIGEST_BYTES), file.read()
    except OSError:
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # for `trim`: many disks keep no time of access
    return content if digest == _digest(path, content) else None


def _store(path: Path, content: bytes) -> None:
    if _is_private(path.parent.stat()):
        _write(path, content)
        if path.name.startswith("0"):  # now and then: listing the folder takes a while
            trim(path.parent, MAX_BYTES)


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
