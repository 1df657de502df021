"""Comparisons of arrays that raise AssertionError."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xtensor._core import dispatch, dtypes, exchange
from xtensor._core.array import Array


def _on_host(actual: Any, desired: Any, check_dtype: bool, note: str) -> list[NDArray[Any]]:
    """The values of both, once their shapes and dtypes are seen to agree."""
    __tracebackhide__ = True
    got, want = (
        dispatch.read(x) if isinstance(x, Array) else exchange.host_data(x)
        for x in (actual, desired)
    )
    if got.shape != want.shape and not isinstance(desired, (int, float, complex)):
        raise AssertionError(f"shapes differ: {got.shape}, but {want.shape} is desired\n{note}")
    if check_dtype and isinstance(desired, Array) and got.dtype != want.dtype:
        raise AssertionError(f"dtypes differ: {got.dtype}, but {want.dtype} is desired\n{note}")
    return [got, want]


def _is_half(x: NDArray[Any]) -> bool:
    return x.dtype in dtypes.FROM_NUMPY and dtypes.FROM_NUMPY[x.dtype]._is_half


def _widened(x: NDArray[Any]) -> NDArray[Any]:
    """In a half, the differences and their bounds would round, and overflow."""
    return x.astype(np.float32) if _is_half(x) else x


def _default_rtol(x: NDArray[Any]) -> float:
    if _is_half(x):
        return 2 * float(dtypes.FROM_NUMPY[x.dtype]._finfo.eps)
    return 1e-5 if x.real.dtype == np.float32 else 1e-7


def assert_equal(
    actual: Any, desired: Any, /, *, check_dtype: bool = True, err_msg: str = ""
) -> None:
    """Raise AssertionError unless shapes and values are the same; NaN equals NaN.

    `desired` is an array on any device, a NumPy array, nested lists, or a Python scalar that
    stands for every element. If it is an xtensor array, the dtypes must be the same too.
    """
    __tracebackhide__ = True
    got, want = _on_host(actual, desired, check_dtype, err_msg)
    np.testing.assert_array_equal(_widened(got), _widened(want), err_msg=err_msg)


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

    `rtol` defaults to 0 if both sides hold integers. Otherwise the less precise side decides: twice
    the `eps` of a half dtype, 1e-5 for single precision, and else 1e-7.
    """
    __tracebackhide__ = True
    got, want = _on_host(actual, desired, check_dtype, err_msg)
    if not (rtol or atol) and got.dtype.kind in "biu" and want.dtype.kind in "biu":
        np.testing.assert_array_equal(got, want, err_msg=err_msg)  # floats would round large ones
        return
    if rtol is None:
        rtol = max(_default_rtol(got), _default_rtol(want))
    np.testing.assert_allclose(_widened(got), _widened(want), rtol, atol, equal_nan, err_msg)
