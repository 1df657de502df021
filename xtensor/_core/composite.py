"""Functions that are made of primitives, and count as one op."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from xtensor._core.dispatch import interceptor

P = ParamSpec("P")
R = TypeVar("R")


def composite(function: Callable[P, R]) -> Callable[P, R]:
    """Let interceptors see a function that is made of primitives as one step, as ONNX wants."""

    @functools.wraps(function)
    def announced(*args: P.args, **options: P.kwargs) -> R:
        hook = interceptor.get()
        return function(*args, **options) if hook is None else hook.call(function, args, options)

    return announced
