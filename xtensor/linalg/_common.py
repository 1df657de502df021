"""Argument checks and small steps that the functions of `linalg` share."""

from typing import Any

from xtensor._core import dispatch
from xtensor._core.array import Array
from xtensor._core.primitives import Primitive
from xtensor._namespace import checks


def stack(name: str, x: Any) -> Array:
    """`x`, which has to be a stack of matrices."""
    result = checks.array(name, x)
    if result.ndim < 2:
        raise ValueError(
            f"{name} needs a matrix or a stack of them, with at least 2 axes, not shape "
            f"{result._shape}"
        )
    return result


def square(name: str, x: Any) -> Array:
    """`x`, which has to be a stack of square matrices."""
    result = stack(name, x)
    if result._shape[-1] != result._shape[-2]:
        raise ValueError(
            f"{name} needs square matrices, but the last two sizes of shape {result._shape} differ"
        )
    return result


def floating_stack(name: str, x: Any) -> Array:
    """`stack`, with integers converted."""
    return checks.standard_floating(name, stack(name, x))


def floating_square(name: str, x: Any) -> Array:
    """`square`, with integers converted."""
    return checks.standard_floating(name, square(name, x))


def system(name: str, a: Array, b: Any) -> tuple[Array, Array, bool]:
    """`a` and `b` in one floating dtype, and whether `b` was a vector, which is now a column."""
    a, right = (checks.standard_floating(name, x) for x in checks.promoted(name, a, b))
    is_vector = right.ndim == 1
    if not right.ndim or right._shape[0 if is_vector else -2] != a._shape[-2]:
        rows = a._shape[-2]
        raise ValueError(
            f"{name}: for matrices of shape {a._shape} the right side must have shape ({rows},) or "
            f"(..., {rows}, K), not {right._shape}; for a stack of vectors, pass b[..., None]"
        )
    return a, right[:, None] if is_vector else right, is_vector


def decompose(primitive: Primitive, x: Array, **params: Any) -> list[Array]:
    """The results of a primitive that has several."""
    return list(dispatch.run(primitive, x.device, (x,), params))


def conjugate(x: Array) -> Array:
    """The complex conjugate; a real array itself."""
    return x.conj() if x._dtype.kind == "c" else x


def adjoint(x: Array) -> Array:
    """The conjugate transpose; a view if `x` is real."""
    return conjugate(x).mT


def raised_now(result: Array) -> Array:
    """`result`, once the device has had its chance to raise LinAlgError.

    SciPy and scikit-learn fall back to another method by `try` around the call itself.
    """
    if dispatch.current_tracer() is None:
        result.device._backend.synchronize()
    return result
