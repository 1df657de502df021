"""Pauses Python's search for cycles, during work that makes many objects and no cycles."""

import gc
from collections.abc import Callable
from typing import Any, TypeVar

R = TypeVar("R")


def without_collections(work: Callable[..., R], *args: Any) -> R:
    """`work(*args)`. Any cycles that it leaves are found soon afterwards."""
    if not gc.isenabled():
        return work(*args)
    try:
        gc.disable()
        return work(*args)
    finally:
        gc.enable()
