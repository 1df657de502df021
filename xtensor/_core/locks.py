"""Locks that a forked child finds open: the threads that held them do not survive the fork."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

_locks = weakref.WeakSet[Any]()


def new_lock(kind: Callable[[], Any] = threading.RLock) -> Any:
    """A lock, by default a re-entrant one."""
    lock = kind()
    _locks.add(lock)
    return lock


def _open_all() -> None:
    for lock in _locks:
        if lock.acquire(blocking=False):  # it is free, or held by the thread that forked
            lock.release()
        else:
            lock._at_fork_reinit()


os.register_at_fork(after_in_child=_open_all)
