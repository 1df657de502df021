"""Exception types, and the codes by which a kernel reports a bad value."""

import numpy as np

from xtensor._core.locks import new_lock
from xtensor._core.origin import Origin


class LinAlgError(np.linalg.LinAlgError):
    """A matrix is singular, is not positive definite, or a factorization did not converge."""


class DeviceError(RuntimeError, ValueError):
    """A device is missing or its driver failed."""


class GradientError(TypeError, ValueError, RuntimeError):
    """The program asks for something that cannot be differentiated.

    Array libraries disagree on the built-in type of such errors, so it is each of them.
    """


class TraceError(TypeError, ValueError, RuntimeError):
    """The program asks for something that cannot be traced, such as a traced array's value."""


def shape_depends_on_values(origin: Origin) -> TraceError:
    """The error for a mask or the like in a trace."""
    return TraceError(
        f"a shape depends on traced values at {origin.quoted()}; in place of a mask, nonzero or "
        "unique use xt.where, or do this outside the traced function"
    )


_faults: list[tuple[type[Exception], str]] = []
_codes: dict[tuple[type[Exception], str], int] = {}
_lock = new_lock()


def fault_code(kind: type[Exception], message: str) -> int:
    """A positive number that stands for an error in a kernel.

    Codes are never freed, so `message` should not vary with the data. The fields `{value}`
    and `{limit}` are filled in when the error is raised.
    """
    with _lock:
        if (kind, message) not in _codes:
            _faults.append((kind, message))
            _codes[kind, message] = len(_faults)
        return _codes[kind, message]


def fault(code: int, value: int = 0, limit: int = 0) -> Exception:
    """The exception that `code` stands for."""
    kind, message = _faults[code - 1]
    return kind(message.replace("{value}", str(value)).replace("{limit}", str(limit)))
