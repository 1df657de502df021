"""`__array_function__` and `__array_ufunc__`: which calls stay on the device, and their way."""

import functools
import sys
import uuid
from collections.abc import Callable, Sequence
from types import FrameType
from typing import Any

import numpy as np

from xtensor._core import elementwise
from xtensor._core.array import Array
from xtensor._core.device import default_device, resolve
from xtensor._numpy import operands, rows, table, ufuncs
from xtensor._numpy.operands import Unsupported, arrays_in, must_stay, on_host

# These hand what NumPy's functions give them to compiled code, or use all of an ndarray. Where
# they mean to stay on a device, they go through the standard's namespace.
_NEED_NDARRAYS = {
    *("numpy", "scipy", "sklearn", "skimage", "statsmodels", "pandas"),
    *("matplotlib", "mpl_toolkits", "contourpy", "seaborn", "PIL"),
}
_OURS = (Array, np.ndarray, np.generic)


def _package(module: Any) -> str:
    return str(module).partition(".")[0]


def _wants_ndarrays(caller: FrameType | None, arguments: Sequence[Any]) -> bool:
    if caller is None or _package(caller.f_globals.get("__name__")) not in _NEED_NDARRAYS:
        return False
    return not any(map(must_stay, arrays_in(arguments)))


def _introduce_to_dask() -> None:
    """Have dask take our arrays as chunks beside its own, if it is in use."""
    dask: Any = sys.modules.get("dask.array")
    if dask is not None and not dask.chunk_types.is_valid_chunk_type(Array):
        percentiles = dask.dispatch.percentile_lookup
        percentiles.register(Array, percentiles.dispatch(np.ndarray))
        dask.register_chunk_type(Array)


def dask_token() -> str:
    """A new name each time, since an array can change. Dask would download it for a hash."""
    _introduce_to_dask()
    return uuid.uuid4().hex


def _wraps_arrays(kind: type, protocol: str) -> bool:
    """Whether a class, such as dask's or xarray's, takes the call, and ours as its data."""
    if issubclass(kind, _OURS) or getattr(kind, protocol, None) is None:
        return False
    _introduce_to_dask()
    return _package(kind.__module__) not in _NEED_NDARRAYS


def _attempt(
    name: str,
    ours: Callable[[], Any],
    function: Any,
    x: Array,
    args: tuple[Any, ...],
    options: dict[str, Any],
) -> Any:
    """Our result, with `x`'s device for what the call creates; failing that, NumPy's."""
    try:
        if resolve(None) is x.device:
            return ours()
        with default_device(x.device):
            return ours()
    except Unsupported as refusal:
        cause = str(refusal)
    except TypeError as error:
        if not operands.has_no_order_or_width(error, args):
            raise
        cause = f"these dtypes ({error})"
    return on_host(name, function, args, options, cause, locks_views=True)


def call_function(function: Any, x: Array, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """NumPy's `function(*args, **options)`, on the device of `x` if the table has it."""
    name, row = table.name_of(function), table.row_of(function)
    if row is None:
        return on_host(name, function, args, options, locks_views=True)
    return _attempt(name, lambda: row.call(x.device, args, options), function, x, args, options)


def array_function(
    x: Array,
    function: Any,
    types: Any,
    args: tuple[Any, ...],
    options: dict[str, Any],
    caller: FrameType | None,
) -> Any:
    """The protocol of NumPy's functions other than ufuncs."""
    if any(_wraps_arrays(kind, "__array_function__") for kind in types):
        return NotImplemented
    if function is np.empty_like and isinstance(options.get("dtype"), list):
        raise TypeError("xtensor has no structured dtypes")  # dask then keeps the fields apart
    if function in table.DESCRIBING:
        return _described(function, args, options)
    if not hasattr(function, "_implementation"):  # it makes an array, and `x` is its `like=`
        return operands.as_array(call_function(function, x, args, options), x.device)
    arguments = [*args, *options.values()]
    if next(arrays_in(arguments), None) is None:  # they lie in some other kind of sequence
        args = tuple(list(each) if _is_other_sequence(each) else each for each in args)
        if next(arrays_in(args), None) is None:
            return function._implementation(*args, **options)
    if _wants_ndarrays(caller, arguments):
        return on_host(table.name_of(function), function, args, options)
    return call_function(function, x, args, options)


def _is_other_sequence(value: Any) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, (str, list, tuple, *_OURS))


def _described(function: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """NumPy's answer about shapes, dtypes or overlap, for which it needs no values."""
    blocks: dict[Any, Any] = {}

    def stand_in(x: Array) -> Any:
        dtype, root = x.dtype._numpy, x._storage.root
        if function not in (np.shares_memory, np.may_share_memory) or not x.size:
            return np.broadcast_to(np.zeros((), dtype), x.shape)
        if root.is_shared and x.device.kind == "cpu":
            return np.asarray(x._over(x._storage.alias()))
        # Memory that is never touched takes no room.
        block = blocks.setdefault(root, np.empty(root.size * root.dtype.itemsize, np.uint8))
        steps = [stride * dtype.itemsize for stride in x._strides]
        return np.ndarray(x.shape, dtype, block, x._offset * dtype.itemsize, steps)

    named = {key: operands.replaced(value, stand_in) for key, value in options.items()}
    return function._implementation(*operands.replaced(args, stand_in), **named)


def array_ufunc(
    x: Array,
    ufunc: np.ufunc,
    method: str,
    inputs: tuple[Any, ...],
    options: dict[str, Any],
    caller: FrameType | None,
) -> Any:
    """The protocol of NumPy's ufuncs and their methods."""
    is_plain = method == "__call__" and not options
    if is_plain and ufunc in table.OPERATORS and all(map(_is_operand, inputs)):
        # `np.float64(2) * x` and `a + x` come this way, and mean what `x * 2` and `x + a` do.
        return rows.find(table.UFUNCS[ufunc])(*inputs)
    is_alike = is_plain and all(type(each) is Array and each._dtype is x._dtype for each in inputs)
    direct = is_alike and ufuncs.as_it_is(ufunc, x._dtype)
    if direct and not _wants_ndarrays(caller, inputs):  # the commonest call, at half the cost
        return direct(*inputs)
    given = [*inputs, *options.get("out", ())]
    if any(_wraps_arrays(type(each), "__array_ufunc__") for each in given):
        return NotImplemented
    name = table.name_of(ufunc) + ("" if method == "__call__" else f".{method}")
    function = ufunc if method == "__call__" else getattr(ufunc, method)
    has_labels = any(hasattr(v, "__array_ufunc__") and not isinstance(v, _OURS) for v in given)
    if has_labels or not table.target_of(ufunc) or _wants_ndarrays(caller, given):
        return on_host(name, function, inputs, options)
    ours = functools.partial(ufuncs.call, name, ufunc, method, x.device, inputs, options)
    return _attempt(name, ours, function, x, inputs, options)


def _is_operand(value: Any) -> bool:
    if isinstance(value, (np.ndarray, np.generic)):
        return value.dtype.kind in "biufc" and not isinstance(value, np.ma.MaskedArray)
    return isinstance(value, elementwise.OPERAND_TYPES)
