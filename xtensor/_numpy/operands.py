"""The arguments of NumPy's calls as xtensor's, and the way to the host for other calls."""

import inspect
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from xtensor._core import dispatch, dtypes, elementwise, exchange
from xtensor._core.array import Array
from xtensor._core.conversion import asarray
from xtensor._core.device import Device, narrowed
from xtensor._core.dispatch import LateFloat
from xtensor._core.dtypes import DType
from xtensor._core.errors import GradientError, TraceError
from xtensor._core.origin import user_line
from xtensor._core.storage import is_tracked

NUMBERS = (bool, int, float, complex)
# These write to their first argument.
_WRITERS = {"copyto", "fill_diagonal", "place", "put", "put_along_axis", "putmask", "at"}


class Unsupported(Exception):
    """Only NumPy can make this call. The message is the argument that says why."""


def arrays_in(value: Any) -> Iterator[Array]:
    """Our arrays in nested lists and tuples."""
    if isinstance(value, Array):
        yield value
    elif isinstance(value, (list, tuple)) and not set(map(type, value)).issubset(NUMBERS):
        for item in value:
            yield from arrays_in(item)


def replaced(value: Any, change: Callable[[Array], Any]) -> Any:
    """`value` with something else for each of its `arrays_in`."""
    if isinstance(value, Array):
        return change(value)
    if next(arrays_in(value), None) is None:
        return value
    items = [replaced(item, change) for item in value]
    return items if isinstance(value, list) else tuple(items)


def as_array(value: Any, device: Device) -> Array:
    """An operand as an array; host data goes to `device`."""
    if isinstance(value, Array):
        return value
    if isinstance(value, LateFloat) or next(arrays_in(value), None) is not None:
        return asarray(value, device=device)
    data = np.asanyarray(value)
    if type(data) not in (np.ndarray, np.memmap):  # a mask or a unit would be lost
        raise Unsupported(f"a {type(data).__name__}")
    if data.dtype.kind in "OSUT" or data.dtype.newbyteorder("=") not in dtypes.FROM_NUMPY:
        raise Unsupported(f"data of {data.dtype}")
    return asarray(data, dtype=narrowed(dtypes.as_dtype(data.dtype), device), device=device)


def as_weak(value: Any, device: Device) -> Any:
    """`as_array`, but a Python number stays one, to take the other operands' dtype."""
    is_number = type(value) in NUMBERS or isinstance(value, LateFloat)
    return value if is_number else as_array(value, device)


def as_values(value: Any, dtype: DType, device: Device) -> Array:
    """What is to be stored in `dtype`. As in NumPy, a Python number has to fit an integer."""
    if dtype.kind in "iu" and isinstance(value, (*NUMBERS, list, tuple)):
        value = value if next(arrays_in(value), None) is not None else np.array(value, dtype._numpy)
    return converted(as_array(value, device), dtype)


def check_dtype(dtype: Any) -> None:
    """Leave the dtypes that xtensor lacks to NumPy."""
    try:
        dtypes.as_dtype(dtype)
    except TypeError:
        raise Unsupported(f"dtype={dtype!r}") from None


def dtype_on(device: Device, dtype: Any) -> DType:
    """A `dtype=` argument. Python's `float` and `complex` are the device's widest."""
    check_dtype(dtype)
    ours = dtypes.as_dtype(dtype)
    return narrowed(ours, device) if dtype is float or dtype is complex else ours


def converted(x: Array, dtype: Any, casting: Any = "unsafe", name: str = "") -> Array:
    """`x` in `dtype`, if NumPy's rule `casting` allows that."""
    dtype = dtypes.as_dtype(dtype)
    if dtype is x.dtype:
        return x
    # NumPy does not know that bfloat16 is of the floats' kind.
    old, new = (each._wide if casting == "same_kind" else each for each in (x.dtype, dtype))
    if not np.can_cast(old._numpy, new._numpy, casting):
        raise TypeError(f"{name}: cannot cast {x.dtype} to {dtype} with casting={casting!r}")
    if x.dtype.kind == "c" and dtype.kind in "iuf":
        message = f"{x.dtype} to {dtype} drops the imaginary part at {user_line()}"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=2)
        x = x.real
    return elementwise.cast(x, dtype)


def must_stay(x: Array) -> bool:
    """Whether the host would lose a gradient of `x`, or cannot have its values."""
    tracer = dispatch.current_tracer()
    return is_tracked(x) or (tracer is not None and not tracer.knows(x))


def has_no_order_or_width(error: TypeError, arguments: Any) -> bool:
    """Whether `error` may be xtensor's refusal of complex numbers or halves, which NumPy takes."""
    is_special = (x.dtype.kind == "c" or x.dtype._is_half for x in arrays_in(arguments))
    return type(error) is TypeError and any(is_special)


def _targets(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> list[Array]:
    """Our arrays that NumPy's call writes to."""
    try:
        signature = inspect.signature(function)
        named = signature.bind(*args, **options).arguments | options
        first = next(iter(named.values()), None)
    except (TypeError, ValueError):  # some of NumPy's C functions show no signature
        named, first = options, next(iter(args), None)
    name = function.__name__
    writes = name in _WRITERS or (name == "nan_to_num" and not named.get("copy", True))
    return list(arrays_in([named.get("out"), first if writes else None]))


def on_host(
    name: str,
    function: Any,
    args: tuple[Any, ...],
    options: dict[str, Any],
    cause: str = "",
    *,
    locks_views: bool = False,
) -> Any:
    """NumPy's own result, from our arrays' values. What it writes to them goes back.

    If it `locks_views`, those of downloaded arrays are read-only, since a write would be lost.
    """
    arrays = list(arrays_in([*args, *options.values()]))
    if any(map(must_stay, arrays)):
        what = f"{name}{f' with {cause}' if cause else ''} at {user_line().quoted()}"
        if any(map(is_tracked, arrays)):
            raise GradientError(
                f"{what} computes on the host, where the gradient would be lost; use xtensor's "
                "functions, or xt.stop_gradient(x) if no gradient is wanted"
            )
        raise TraceError(
            f"{what} computes on the host, where a traced array has no values; use xtensor's "
            "functions, or call it outside the traced function"
        )
    targets = {id(x): x for x in _targets(function, args, options)}
    data = {id(x): exchange.to_ndarray(x, None, id(x) in targets or None) for x in arrays}
    for x in arrays if locks_views else ():
        if x.device.kind != "cpu" and id(x) not in targets:
            data[id(x)].flags.writeable = False

    def values(value: Any) -> Any:
        return replaced(value, lambda x: data[id(x)])

    def ours(result: Any) -> Any:
        return next((x for key, x in targets.items() if result is data[key]), result)

    result = function(*values(args), **{key: values(each) for key, each in options.items()})
    for key, x in targets.items():
        x[...] = data[key]
    return tuple(map(ours, result)) if type(result) is tuple else ours(result)
