"""The switches that trade accuracy for speed, and functions that keep it for half dtypes."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any, ParamSpec, TypeVar

from xtensor._core import dtypes
from xtensor._core.array import Array
from xtensor._core.dispatch import current_tracer
from xtensor._core.dtypes import DType
from xtensor._core.elementwise import cast
from xtensor._core.errors import TraceError

P = ParamSpec("P")
R = TypeVar("R")
_tf32 = contextvars.ContextVar("tf32", default=False)
_autocast = contextvars.ContextVar[DType | None]("autocast", default=None)
tf32_is_allowed, autocast_dtype = _tf32.get, _autocast.get


@contextlib.contextmanager
def allow_tf32(allowed: bool = True, /) -> Iterator[None]:
    """Let float32 products and convolutions on cuda use tensor cores, inside the `with` block.

    They then round their factors to 10 bits, for a relative error of about 1e-3.
    """
    if bool(allowed) != _tf32.get() and current_tracer():
        raise TraceError("a compiled function has one precision; put allow_tf32 around its call")
    token = _tf32.set(bool(allowed))
    try:
        yield
    finally:
        _tf32.reset(token)


@contextlib.contextmanager
def autocast(dtype: DType | None, /) -> Iterator[None]:
    """Compute matrix products, convolutions and attention in `dtype`, inside the `with` block.

    They take float32 or half operands, and losses give float32. It holds for this thread, and not
    for float64, derivative rules, optimizers or `linalg`. `None` switches it off for a while.
    """
    wanted = None if dtype is None else dtypes.as_dtype(dtype)
    if wanted is not None and wanted._wide is not dtypes.float32:
        names = ", ".join(f"xt.{each}" for each in dtypes.HALVES)
        raise TypeError(f"autocast takes {names}, xt.float32 or None, not {wanted}")
    token = _autocast.set(wanted)
    try:
        yield
    finally:
        _autocast.reset(token)


def are_single_or_half(*operands: Any) -> bool:
    """Whether all the arrays among them compute in float32."""
    for x in operands:
        if isinstance(x, Array) and x._dtype._wide is not dtypes.float32:
            return False
    return True


def autocasted(*operands: Any) -> tuple[Array, ...]:
    """The operands of a product, as `autocast` wants them."""
    if (dtype := _autocast.get()) is None or not are_single_or_half(*operands):
        return operands
    return tuple([cast(x, dtype) if isinstance(x, Array) else x for x in operands])


def without_autocast(function: Callable[P, R]) -> Callable[P, R]:
    """`function`, whose products are in the dtypes of their operands wherever it is called."""

    @functools.wraps(function)
    def exact(*args: P.args, **options: P.kwargs) -> R:
        if _autocast.get() is None:
            return function(*args, **options)
        with autocast(None):
            return function(*args, **options)

    return exact


def widened(x: R) -> R:
    """A half array in the dtype that it computes in, and anything else as it is."""
    return cast(x, x._dtype._wide) if isinstance(x, Array) else x  # type: ignore[return-value]


def rounded_once(function: Callable[P, R]) -> Callable[P, R]:
    """Make a function of several ops compute as one op does: in float32, if it gets halves."""

    @functools.wraps(function)
    def once(*args: P.args, **options: P.kwargs) -> Any:
        given = (*args, *options.values()) if options else args
        for x in given:
            if isinstance(x, Array) and x._dtype._is_half:
                break
        else:
            return function(*args, **options)
        floating = [x._dtype for x in given if isinstance(x, Array) and x._dtype.kind in "fc"]
        dtype, wide_options = dtypes.promote_all(floating), map(widened, options.values())
        call: Any = function
        result = call(*map(widened, args), **dict(zip(options, wide_options, strict=True)))

        def rounded(y: Any) -> Any:
            return cast(y, dtype) if isinstance(y, Array) and y._dtype is dtype._wide else y

        return tuple(map(rounded, result)) if type(result) is tuple else rounded(result)

    return once
