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
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import IO

import platformdirs

MAX_BYTES = 512 << 20
LOADED_KERNELS = 512  # that a device keeps in memory, besides those that something still uses
_PATIENCE = 60.0  # seconds to wait for another builder, which may be a stopped process
_DIGEST_BYTES = hashlib.sha256().digest_size
_claims = weakref.WeakSet[IO[bytes]]()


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
    if (claim := _open_claim(path)) is None:
        return build()
    with claim:
        try:
            _wait_for(claim)
            if (content := _read(path)) is None:
                _store(path, content := build())
        finally:
            with contextlib.suppress(OSError):
                fcntl.flock(claim, fcntl.LOCK_UN)  # a forked child may not have closed it yet
                Path(claim.name).unlink()
    return content


def _open_claim(path: Path) -> IO[bytes] | None:
    """The file that the builder of an entry locks; None if the cache cannot take the entry."""
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _is_private(path.parent.stat()):
            _claims.add(claim := path.with_suffix(".claim").open("ab", buffering=0))
            return claim
    return None


def _wait_for(claim: IO[bytes]) -> None:
    """Ranks want one kernel at once, and PoCL's builds of one source delete each other's files."""
    deadline = time.monotonic() + _PATIENCE
    with contextlib.suppress(OSError):  # some file systems have no locks
        while time.monotonic() < deadline:
            with contextlib.suppress(BlockingIOError):
                return fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            time.sleep(0.005)


def _drop_claims() -> None:
    """A forked child would keep them locked if its parent ended amid a build."""
    for claim in [*_claims]:
        claim.close()


os.register_at_fork(after_in_child=_drop_claims)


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
    with contextlib.suppress(OSError):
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
