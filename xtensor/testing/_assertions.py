"""Comparisons of arrays that raise AssertionError."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xtensor._core import dispatch
from xtensor._core.array import Array


def _on_host(actual: Any, desired: Any, check_dtype: bool, note: str) -> list[NDArray[Any]]:
    """The values of both, once their shapes and dtypes are seen to agree."""
    __tracebackhide__ = True
    got, want = (
        dispatch.read(x) if isinstance(x, Array) else np.asarray(x) for x in (actual, desired)
    )
    if got.shape != want.shape and not isinstance(desired, (int, float, complex)):
        raise AssertionError(f"shapes differ: {got.shape}, but {want.shape} is desired\n{note}")
    if check_dtype and isinstance(desired, Array) and got.dtype != want.dtype:
        raise AssertionError(f"dtypes differ: {got.dtype}, but {want.dtype} is desired\n{note}")
    return [got, want]


def assert_equal(
    actual: Any, desired: Any, /, *, check_dtype: bool = True, err_msg: str = ""
) -> None:
    """Raise AssertionError unless shapes and values are the same; NaN equals NaN.

    `desired` is an array on any device, a NumPy array, nested lists, or a Python scalar that
    stands for every element. If it is an xtensor array, the dtypes must be the same too.
    """
    __tracebackhide__ = True
    got, want = _on_host(actual, desired, check_dtype, err_msg)
    np.testing.assert_array_equal(got, want, err_msg=err_msg)


def assert_close(
    actual: Any,
    desired: Any,
    /,
    *,
    rtol: float | None = None,
    atol: float = 0.0,
    equal_nan: bool = True,
    check_dtype: bool = True,
    err_msg: str = "",
) -> None:
    """Like `assert_equal`, but values may differ by `atol + rtol * abs(desired)`.

    `rtol` defaults to 1e-5 if either side has single precision, to 0 if both hold integers, and
    to 1e-7 otherwise.
    """
    __tracebackhide__ = True
    got, want = _on_host(actual, desired, check_dtype, err_msg)
    if not (rtol or atol) and got.dtype.kind in "biu" and want.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want, err_msg=err_msg)  # floats would round large ones
        return
    if rtol is None:
        rtol = 1e-5 if np.float32 in (got.real.dtype, want.real.dtype) else 1e-7
    np.testing.assert_allclose(got, want, rtol, atol, equal_nan, err_msg)
