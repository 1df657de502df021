"""The one switch that trades accuracy for speed."""

import contextlib
import contextvars
from collections.abc import Iterator

_tf32 = contextvars.ContextVar("tf32", default=False)
tf32_is_allowed = _tf32.get


@contextlib.contextmanager
def allow_tf32(allowed: bool = True, /) -> Iterator[None]:
    """Let float32 products and convolutions on cuda use tensor cores, inside the `with` block.

    They then round their factors to 10 bits, for a relative error of about 1e-3.
    """
    token = _tf32.set(bool(allowed))
    try:
        yield
    finally:
        _tf32.reset(token)
