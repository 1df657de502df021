"""Pauses Python's collector of cycles."""

import gc
from collections.abc import Callable
from typing import TypeVar

R = TypeVar("R")


def without_collections(work: Callable[[], R]) -> R:
    """`work()`. A context manager could be left unfinished by Ctrl-C."""
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        return work()
    finally:
        if was_enabled:
            gc.enable()
