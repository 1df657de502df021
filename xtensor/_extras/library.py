"""The way to array-api-extra, which has some of these functions for any namespace."""

import importlib
from typing import Any

from xtensor._core.array import Array


def from_library(name: str, *arguments: Any, **options: Any) -> Array:
    """Call array-api-extra's function `name`. The package is slow to import, so that waits."""
    result: Array = getattr(importlib.import_module("array_api_extra"), name)(*arguments, **options)
    return result
