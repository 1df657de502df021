"""The one switch that trades accuracy for speed."""

import contextlib
import contextvars
from collections.abc import Iterator

from xtensor._core.dispatch import current_tracer
from xtensor._core.errors import TraceError

_tf32 = contextvars.ContextVar("tf32", default=False)
tf32_is_allowed = _tf32.get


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
