"""A ufunc's call and its methods, with NumPy's dtypes and options."""

import functools
import math
from typing import Any

import numpy as np

from xtensor._core import dtypes, elementwise, views
from xtensor._core.array import Array
from xtensor._core.device import Device, narrowed
from xtensor._core.dtypes import DType
from xtensor._core.layout import as_axes, as_axis, broadcast_shapes, reduced_shape
from xtensor._core.precision import without_autocast
from xtensor._core.weak import Weak, weak
from xtensor._extras import scattering
from xtensor._namespace.manipulation import concat
from xtensor._numpy import reductions, table
from xtensor._numpy.operands import (
    Unsupported,
    as_array,
    as_values,
    as_weak,
    check_dtype,
    converted,
    dtype_on,
)
from xtensor._numpy.rows import deliver, find, is_neutral

_PYTHON_TYPES = {"b": np.dtype(bool), "i": int, "u": int, "f": float, "c": complex}
_FOLDS: dict[Any, reductions.Reduction] = {np.add: reductions.sum, np.multiply: reductions.prod}
_FOLDS |= {np.maximum: reductions.max, np.minimum: reductions.min}
_FOLDS |= {np.logical_and: reductions.all, np.logical_or: reductions.any}
_SCANS = {np.add: "cumsum", np.multiply: "cumprod"}
_ASSOCIATIVE = {*_FOLDS, np.fmax, np.fmin, np.logaddexp, np.logaddexp2, np.hypot, np.logical_xor}
_ASSOCIATIVE |= {np.bitwise_and, np.bitwise_or, np.bitwise_xor}


def call(
    name: str,
    ufunc: np.ufunc,
    method: str,
    device: Device,
    inputs: tuple[Any, ...],
    given: dict[str, Any],
) -> Any:
    """`getattr(ufunc, method)(*inputs, **given)` on `device`."""
    options = {key: value for key, value in given.items() if not is_neutral(key, value)}
    options.pop("array", None)  # NumPy also leaves it among the inputs
    targets = options.pop("out", (None,) * ufunc.nout)
    if not all(out is None or isinstance(out, Array) for out in targets):
        raise Unsupported("a NumPy array as out=")
    if "dtype" in options:
        options["dtype"] = dtype_on(device, options["dtype"])
    if "where" in options:
        options["where"] = converted(as_array(options["where"], device), bool, "safe", name)
    if method == "at":
        return _at(name, ufunc, device, *inputs)
    if method in ("reduce", "accumulate") and ufunc in _ASSOCIATIVE:
        x, (out,) = as_array(inputs[0], device), targets
        if out is not None and (ufunc in _SCANS or out.dtype.kind == "f") and "logical" not in name:
            options.setdefault("dtype", dtypes.promote(x.dtype, out.dtype))
        result = (_reduce if method == "reduce" else _accumulate)(ufunc, x, **options)
        return result if out is None else deliver(name, result, out, "unsafe")
    if method == "outer":
        a, b = (as_array(each, device) for each in inputs)
        inputs = a[(..., *(None,) * b.ndim)], b
    elif method != "__call__":
        raise Unsupported("")
    mask, casting = options.pop("where", None), options.get("casting", "same_kind")
    values = [as_weak(each, device) for each in inputs]
    if mask is not None and ufunc is np.power and isinstance(values[1], Array):
        values[1] = elementwise.where(mask, values[1], True)  # a negative one might be an error
    results = _apply(name, ufunc, values, device, **options)
    for n, (result, out) in enumerate(zip(results, targets, strict=True)):
        if out is None:
            results[n] = result if mask is None else elementwise.where(mask, result, False)
            continue
        result = converted(result, out.dtype, casting, name)
        result = result if mask is None else elementwise.where(mask, result, out)
        if not ufunc.signature and broadcast_shapes(name, result.shape, out.shape) == out.shape:
            result = views.broadcast(result, out.shape)
        results[n] = deliver(name, result, out, casting)
    return results[0] if ufunc.nout == 1 else tuple(results)


@functools.lru_cache(4096)
def _loop(ufunc: np.ufunc, kinds: tuple[Any, ...], dtype: Any, casting: Any) -> list[DType]:
    """The dtypes in which NumPy takes the operands, and gives the results."""
    signature = (None,) * ufunc.nin + (dtype and dtype._numpy,) * ufunc.nout
    given = tuple(each._numpy if isinstance(each, DType) else each for each in kinds)
    loop = ufunc.resolve_dtypes(given + (None,) * ufunc.nout, signature=signature, casting=casting)
    for each in loop:
        check_dtype(each)
    return [dtypes.as_dtype(each) for each in loop]


@functools.lru_cache(1024)
def as_it_is(ufunc: np.ufunc, dtype: DType) -> Any:
    """Our function, if operands that all have `dtype` need no conversion for it; else None."""
    code = dtype._numpy.char
    is_plain = code in "fd" and f"{code * ufunc.nin}->{code}" in ufunc.types
    return find(table.UFUNCS[ufunc]) if is_plain and ufunc in table.UFUNCS else None


def _apply(
    name: str,
    ufunc: np.ufunc,
    values: list[Any],
    device: Device,
    dtype: Any = None,
    casting: Any = "same_kind",
    **options: Any,
) -> list[Array]:
    if unknown := options.keys() - ({"axis"} if ufunc is np.vecdot else set()):
        raise Unsupported(f"{min(unknown)}=")
    function = find(table.target_of(ufunc))
    dtype = None if dtype is None else dtypes.as_dtype(dtype)
    kinds = tuple(
        x._dtype
        if isinstance(x, Array) and type(x) is not Weak
        else _PYTHON_TYPES[elementwise.scalar_kind(x)]
        for x in values
    )
    if dtype is None and any(kind is dtypes.bfloat16 for kind in kinds):  # NumPy has no rules
        result = function(*values, **options)
        return list(result) if ufunc.nout > 1 else [result]
    loop = [narrowed(each, device) for each in _loop(ufunc, kinds, dtype, casting)]
    if are_numbers := not any(isinstance(kind, DType) for kind in kinds):
        values, kinds = [as_array(x, device) for x in values], tuple(loop)
    values = [
        converted(as_array(x, device), wanted) if _needs_cast(kind, wanted) else x
        for x, kind, wanted in zip(values, kinds, loop, strict=False)
    ]
    result = (function if dtype is None else without_autocast(function))(*values, **options)
    results = result if ufunc.nout > 1 else [result]
    results = [converted(x, dtype or d) for x, d in zip(results, loop[ufunc.nin :], strict=True)]
    # Of the numbers in a loop's state NumPy would make its scalars: weak too, but for bools.
    is_weak = are_numbers and dtype is None
    return [weak(x) if is_weak and x._dtype.kind != "b" else x for x in results]


def _needs_cast(kind: Any, wanted: DType) -> bool:
    """A Python number stays one, unless an unsafe cast takes it to a lower kind."""
    if isinstance(kind, DType):
        return True
    return wanted.kind in {int: "b", float: "biu", complex: "biuf"}.get(kind, "")


def _combiner(ufunc: np.ufunc, device: Device) -> scattering.Combine:
    return lambda a, b: _apply(ufunc.__name__, ufunc, [a, b], device)[0]


def _in_own_dtype(ufunc: np.ufunc, x: Array, dtype: Any) -> Array:
    """`x` in the dtype that the ufunc both takes and gives."""
    own = dtype or narrowed(_loop(ufunc, (x.dtype, x.dtype), None, "same_kind")[-1], x.device)
    return converted(x, own)


def _reduce(
    ufunc: np.ufunc,
    x: Array,
    axis: Any = 0,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Any = None,
    where: Array | None = None,
) -> Array:
    axis = None if axis in (0, -1) and not x.ndim else axis
    if initial is not None:
        initial = as_weak(initial, x.device)
    if ufunc in _SCANS:
        return _FOLDS[ufunc](x, axis, dtype, keepdims, initial, where)
    x = _in_own_dtype(ufunc, x, dtype)
    if ufunc in _FOLDS:
        return _FOLDS[ufunc](x, axis, None, keepdims, initial, where)
    axes = as_axes(ufunc.__name__, axis, x.ndim)
    identity = math.nan if ufunc in (np.fmax, np.fmin) and x.dtype.kind == "f" else ufunc.identity
    if where is not None and (identity is None or (ufunc.identity is None and initial is None)):
        raise Unsupported("where=")
    if where is not None:
        x = reductions.masked(x, where, converted(as_array(identity, x.device), x.dtype))
    shape, count = reduced_shape(x.shape, axes, keepdims), math.prod(x.shape[a] for a in axes)
    rows = views.permute(x, (*axes, *(a for a in range(x.ndim) if a not in axes)))
    rows, combine = views.reshape(rows, (count, *shape)), _combiner(ufunc, x.device)
    if (first := ufunc.identity if initial is None else initial) is not None:
        own = as_array(first, x.device) if initial is None else first  # an identity may wrap round
        start = as_values(own, x.dtype, x.device)
        rows = concat((views.broadcast(start, (1, *shape)), rows))
    if not len(rows):
        raise ValueError(f"{ufunc.__name__}.reduce: no elements, and no identity; give initial=")
    while (half := len(rows) // 2) > 0:
        rows = concat((combine(rows[:half], rows[half : 2 * half]), rows[2 * half :]))
    return rows[0, ...].copy()


def _accumulate(ufunc: np.ufunc, x: Array, axis: Any = 0, dtype: Any = None) -> Array:
    if not x.ndim or (axis is None and x.ndim > 1):
        raise ValueError(f"{ufunc.__name__}.accumulate needs one axis of shape {x.shape}")
    axis = as_axis(ufunc.__name__, axis or 0, x.ndim)
    if ufunc in _SCANS:
        total: Array = find(_SCANS[ufunc])(x, axis, dtype)
        return total
    rows = views.move_axis(_in_own_dtype(ufunc, x, dtype), axis, 0)
    return views.move_axis(scattering.running(_combiner(ufunc, x.device), rows), 0, axis).copy()


def _at(name: str, ufunc: np.ufunc, device: Device, x: Any, key: Any, values: Any = None) -> None:
    if not isinstance(x, Array):
        raise Unsupported("a NumPy array as the target")
    if ufunc not in (*_ASSOCIATIVE, np.subtract):
        raise Unsupported("")
    values = as_weak(values, device)
    kind = elementwise.unify(name, (x, values))[2].kind
    if kind != x.dtype.kind or _in_own_dtype(ufunc, x[None][:0], None).dtype.kind != kind:
        raise Unsupported(f"a result that {x.dtype} cannot hold")  # NumPy truncates at each step
    if ufunc in (np.add, np.subtract):
        terms = values if ufunc is np.add else -converted(as_array(values, device), x.dtype)
        scattering.add_at(x, key, terms)
    else:
        scattering.combine_at(name, _combiner(ufunc, device), x, key, values)
