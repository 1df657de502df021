"""Elementwise calls and writes: promotion, broadcasting and Python scalars."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xtensor._core import dispatch, dtypes, elementwise_ops as ops, host, pending
from xtensor._core.array import Array
from xtensor._core.device import Device, narrowed, resolve
from xtensor._core.dispatch import LateFloat, interceptor, quiet, record, run
from xtensor._core.dtypes import DType
from xtensor._core.elementwise_ops import Elementwise
from xtensor._core.errors import fault_code
from xtensor._core.layout import Shape, broadcast_shapes, contiguous_strides
from xtensor._core.primitives import UPLOAD, WRITE
from xtensor._core.storage import Storage
from xtensor._core.weak import Weak, typed

_SCALAR_KINDS: dict[type, str] = {bool: "b", int: "i", float: "f", complex: "c"}
_PYTHON_TYPES: dict[str, type] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}
_PLAIN = {Array, *_SCALAR_KINDS}
_COMPARISONS = {ops.EQUAL, ops.NOT_EQUAL, ops.LESS, ops.LESS_EQUAL, ops.GREATER, ops.GREATER_EQUAL}
OPERAND_TYPES = (Array, int, float, complex, np.number, np.bool_, np.ndarray, LateFloat)


def unary(op: Elementwise, x: Any) -> Array:
    """`op(x)`."""
    if isinstance(x, Array) and (dtype := op.results.get(x._dtype)):
        if _is_small_on_host(op, x):
            return _on_host(op, x, dtype, (x,), (x._host,))
        out: Array = run(op, x._storage.device, (x,), {"shape": x._shape, "dtype": dtype})
        return out
    return call(op, x)


def binary(op: Elementwise, a: Any, b: Any) -> Array:
    """`op(a, b)`, with a short way for operands that need no conversion."""
    if not isinstance(a, Array):
        return _with_scalar(op, b, a, first=True) if isinstance(b, Array) else call(op, a, b)
    if not isinstance(b, Array):
        return _with_scalar(op, a, b, first=False)
    storage, shape, dtype = a._storage, a._shape, op.results.get(a._dtype)
    if dtype is None or b._storage.device is not storage.device:
        return call(op, a, b)
    if b._dtype is not a._dtype:
        if type(a) is Weak or type(b) is Weak or (a._dtype.kind, b._dtype.kind) != ("f", "f"):
            return call(op, a, b)
        broadcast_shapes(op.name, shape, b._shape)
        common = dtypes.promote(a._dtype, b._dtype)
        return binary(op, cast(a, common), cast(b, common))
    if b._shape != shape:
        shape = broadcast_shapes(op.name, shape, b._shape)
    elif _is_small_on_host(op, a) and b._host is not None:
        return _on_host(op, a, dtype, (a, b), (a._host, b._host))
    out: Array = run(op, storage.device, (a, b), {"shape": shape, "dtype": dtype})
    return out


def _with_scalar(op: Elementwise, x: Array, other: Any, *, first: bool) -> Array:
    """`op(other, x)` if `first`, else `op(x, other)`."""
    scalar, dtype = _plain_scalar(other, x._dtype), op.results.get(x._dtype)
    if scalar is None or dtype is None:
        return call(op, other, x) if first else call(op, x, other)
    operands = (scalar, x) if first else (x, scalar)
    if _is_small_on_host(op, x):
        return _on_host(op, x, dtype, operands, (scalar, x._host) if first else (x._host, scalar))
    out: Array = run(op, x._storage.device, operands, {"shape": x._shape, "dtype": dtype})
    return out


def _is_small_on_host(op: Elementwise, x: Array) -> bool:
    is_small = x._host is not None and x._host.size < pending.SMALL and not x._dtype._is_half
    return is_small and op.is_ufunc and not interceptor.get()


def _on_host(op: Elementwise, x: Array, dtype: DType, operands: Any, values: Any) -> Array:
    """What the cpu back end would give, without the dispatch that small arrays would wait for."""
    data = np.asarray(quiet.copy().run(op.numpy, *values, order="C"), dtype._numpy)
    storage = Storage(data, data.size, dtype, x._storage.device)
    result = Array(storage, dtype, x._shape, contiguous_strides(x._shape), 0, None, data)
    if x._storage.slots or (isinstance(last := operands[-1], Array) and last._storage.slots):
        record(op, operands, {"shape": x._shape, "dtype": dtype}, result)
    return result


def _plain_scalar(value: Any, dtype: DType) -> int | float | None:
    """A Python int or float as an operand in a real `dtype`; None if it takes more thought."""
    if dtype.kind == "f":
        return float(value) if type(value) is float or type(value) is int else None
    if type(value) is int and dtype.kind in "iu":
        low, high = dtypes.INTEGER_RANGE[dtype]
        return value if low <= value <= high else None
    return None


def call(op: Elementwise, *operands: Any) -> Array:
    """`op(*operands)` for any mix of arrays and scalars."""
    values, device, dtype = unify(op.name, operands)
    if op in _COMPARISONS and dtype.kind in "iu" and Weak in map(type, values):
        return call(op, *map(typed, values))  # the number may be beyond the other's dtype
    if dtype not in op.results:
        if op.converts_integers and dtype.kind in "biu":
            wide = op is ops.DIVIDE  # as in NumPy, small integers divide in double precision
            dtype = narrowed(dtypes.float64 if wide else dtypes.floating(dtype), device)
        elif dtype.kind == "b" and op not in (ops.SUBTRACT, ops.NEGATIVE):
            dtype = dtypes.int8
        else:
            given = " and ".join(_describe(value) for value in values)
            raise TypeError(f"{op.name} is not defined for {given}; convert with xt.astype")
    if op in _COMPARISONS and (exact := _compare_integers(op, values, dtype)) is not None:
        return exact
    if op.results[dtype]._is_half and any(isinstance(x, (LateFloat, Weak)) for x in values):
        # As a Python number does, it keeps the digits and the range of the wider dtype.
        return copy(call(op, *(convert(op.name, x, dtype._wide, device) for x in values)), dtype)
    shape = broadcast_shapes(op.name, *(x._shape for x in values if isinstance(x, Array)))
    converted = tuple(convert(op.name, value, dtype, device) for value in values)
    out: Array = run(op, device, converted, {"shape": shape, "dtype": op.results[dtype]})
    return out


def _describe(value: Any) -> str:
    return value._dtype.name if isinstance(value, Array) else f"Python {type(value).__name__}"


def _compare_integers(op: Elementwise, values: list[Any], dtype: DType) -> Array | None:
    """Compare integers that no one dtype holds; None for any other operands."""
    a, b = values
    if isinstance(a, Array) and isinstance(b, Array):
        if dtype.kind != "f" or a._dtype.kind not in "iu" or b._dtype.kind not in "iu":
            return None
        signed, if_negative = (a, op.numpy(-1, 0)) if a._dtype.kind == "i" else (b, op.numpy(0, -1))
        unsigned = binary(op, cast(a, dtypes.uint64), cast(b, dtypes.uint64))
        return where(signed < 0, bool(if_negative), unsigned)
    x, scalar = (a, b) if isinstance(a, Array) else (b, a)
    low, high = dtypes.INTEGER_RANGE.get(dtype, (None, None))
    if low is None or low <= scalar <= high:
        return None
    side = 1 if scalar > high else -1
    answer = op.numpy(0, side) if x is a else op.numpy(side, 0)
    return fill(x._shape, bool(answer), dtypes.bool, x._storage.device)


def as_operand(name: str, value: Any) -> Any:
    """An Array, a Python scalar or a late float."""
    if isinstance(value, (Array, LateFloat)) or type(value) in _SCALAR_KINDS:
        return value
    if isinstance(value, np.ndarray) and value.ndim:
        return host.share(value)
    if isinstance(value, (np.generic, np.ndarray)) and dtypes.kind_of(value.dtype) in "biufcO":
        return value.item()
    for python_type in _SCALAR_KINDS:
        if isinstance(value, python_type):
            return python_type(value)
    raise TypeError(
        f"{name} takes xtensor arrays and Python scalars, not {type(value).__name__}; "
        "convert with xt.asarray"
    )


def beside(*operands: Any) -> tuple[Any, ...]:
    """The operands, with NumPy's arrays among them on the device of the first of ours."""
    if not any(isinstance(x, np.ndarray) for x in operands):
        return operands
    device = next((x._storage.device for x in operands if isinstance(x, Array)), None)
    if device is None or device.kind == "cpu":
        return operands
    return tuple(
        _uploaded(x, device) if isinstance(x, np.ndarray) and x.ndim else x for x in operands
    )


def _uploaded(data: Any, device: Device) -> Array:
    dtype = narrowed(dtypes.as_dtype(data.dtype), device)
    data = quiet.copy().run(host.converted, host.plain(data), dtype)
    result: Array = run(UPLOAD, device, (), {"data": data})
    return result


def scalar_kind(value: Any) -> str:
    """The dtype kind of a Python scalar, or of what stands for one."""
    if type(value) is Weak:
        return value._dtype.kind
    return _SCALAR_KINDS.get(type(value), "f")


def unify(name: str, operands: tuple[Any, ...]) -> tuple[list[Any], Device, DType]:
    """The operands as arrays and scalars, their device, and the dtype they promote to."""
    values = list(operands)
    if not _PLAIN.issuperset(map(type, values)):
        values = [as_operand(name, value) for value in beside(*operands)]
    arrays = [value for value in values if isinstance(value, Array)]
    if not arrays:
        device = resolve(None)
        dtype = narrowed(dtypes.default_of_kind(scalar_kind(values[0])), device)
        values[0] = fill((), convert(name, values[0], dtype, device), dtype, device)
        arrays = values[:1]
    device = dispatch.common_device(name, *arrays)
    firm = [x._dtype for x in arrays if type(x) is not Weak]
    dtype = dtypes.promote_all(firm or [x._dtype for x in arrays])
    for value in values:
        if not isinstance(value, Array) or type(value) is Weak:
            dtype = dtypes.promote_with_scalar(dtype, scalar_kind(value))
    return values, device, narrowed(dtype, device)


def convert(name: str, value: Any, dtype: DType, device: Device) -> Any:
    """An array or scalar, as an operand in `dtype`."""
    if isinstance(value, Array):
        return cast(value, dtype)
    if isinstance(value, LateFloat):
        return value.as_array(dtype, device)
    if type(value) is complex and dtype.kind in "iuf":
        raise TypeError(f"{name}: {dtype} cannot hold the complex number {value}")
    if type(value) is float and dtype.kind in "iu" and not math.isfinite(value):
        raise ValueError(f"{name}: {dtype} cannot hold {value}; use a floating dtype")
    value = _PYTHON_TYPES[dtype.kind](value)
    if dtype.kind in "iu":
        low, high = dtypes.INTEGER_RANGE[dtype]
        if not low <= value <= high:
            raise OverflowError(f"{name}: {value} is out of bounds for {dtype}; use a wider dtype")
    return value


def constant(x: Array) -> Array:
    """`x` as every derivative's constant: the same memory, unless a graph has to keep the fact."""
    if dispatch.later_derivatives() and x._dtype.kind in "fc":
        return unary(ops.STOP_GRADIENT, x)
    return x._over(x._storage.alias())


def copy(x: Array, dtype: DType | None = None) -> Array:
    """A C-contiguous copy of `x`, in `dtype` if given."""
    params = {"shape": x._shape, "dtype": dtype or x._dtype}
    out: Array = run(ops.CAST, x._storage.device, (x,), params)
    return out


def cast(x: Array, dtype: DType) -> Array:
    """`x` in `dtype`, copied only if it has another."""
    return x if x._dtype is dtype else copy(x, dtype)


def fill(shape: Shape, value: Any, dtype: DType, device: Device) -> Array:
    """A new array of one value, which is a scalar or a 0-d array."""
    operand = convert("full", value, dtype, device)
    out: Array = run(ops.CAST, device, (operand,), {"shape": shape, "dtype": dtype})
    return out


def where(condition: Array, a: Any, b: Any) -> Array:
    """`a` where `condition` holds, else `b`."""
    condition = cast(condition, dtypes.bool)
    x, other = (a, b) if isinstance(a, Array) else (b, a)
    device, shape = condition._storage.device, condition._shape
    is_here = isinstance(x, Array) and x._storage.device is device
    operands: tuple[Any, ...]
    if is_here and (scalar := _plain_scalar(other, x._dtype)) is not None:  # as in masking
        operands, dtype = (condition, x, scalar) if x is a else (condition, scalar, x), x._dtype
        shape = broadcast_shapes("where", shape, x._shape)
    elif (
        is_here
        and type(a) is type(b) is Array
        and a._dtype is b._dtype
        and b._storage.device is device
    ):
        operands, dtype = (condition, a, b), a._dtype
        shape = broadcast_shapes("where", shape, a._shape, b._shape)
    else:
        (_, *values), device, dtype = unify("where", (condition, a, b))
        operands = (condition, *(convert("where", value, dtype, device) for value in values))
        shape = broadcast_shapes("where", *(x._shape for x in operands if isinstance(x, Array)))
    out: Array = run(ops.WHERE, device, operands, {"shape": shape, "dtype": dtype})
    return out


def power(a: Any, b: Any) -> Array:
    """`a ** b`; small whole exponents are products, which are faster and no less exact."""
    if isinstance(a, Array) and type(b) in (int, float) and a._dtype.kind in "fc":
        if b == 2:
            return unary(ops.SQUARE, a)
        if b == 3 and a._dtype.kind == "f":
            return unary(ops.SQUARE, a) * a
        return binary(ops.POW, a, b)
    (a, b), _, dtype = unify("pow", (a, b))
    if dtype.kind == "i":
        message = "pow: integers to negative integer powers are not allowed; convert to a float"
        if isinstance(b, Array):
            require(b >= 0, ValueError, message)
        elif b < 0:
            raise ValueError(message)
    return binary(ops.POW, a, b)


def require(condition: Array, kind: type[Exception], message: str) -> None:
    """Raise unless all of `condition` holds: on cpu at once, on a GPU at the next read."""
    params = {"shape": condition._shape, "dtype": dtypes.bool}
    run(ops.REQUIRE, condition._storage.device, (condition, fault_code(kind, message)), params)


def as_source(name: str, target: Array, value: Any) -> Any:
    """`value` as a scalar, or as an array that can be written to `target` without overlap."""
    device = target._storage.device
    if not isinstance(value, Array):
        if (scalar := _plain_scalar(value, target._dtype)) is not None:
            return scalar
        value = as_operand(name, beside(target, value)[1])
        if not isinstance(value, Array):
            return convert(name, value, target._dtype, device)
    if value._storage.device is not device:
        dispatch.common_device(name, target, value)
    if value._dtype.kind == "c" and target._dtype.kind in "iuf":
        raise TypeError(f"{name}: {target._dtype} cannot hold {value._dtype}; take xt.real first")
    if value._dtype is not target._dtype or dispatch.may_overlap(target, value):
        return copy(value, target._dtype)
    return value


def fit_to_shape(name: str, value: Array, shape: Shape) -> Array:
    """`value` without surplus leading axes of size 1, checked to broadcast to `shape`."""
    extra = max(value.ndim - len(shape), 0)
    padded = (1,) * extra + shape
    if any(n not in (1, m) for n, m in zip(value._shape[::-1], padded[::-1], strict=False)):
        raise ValueError(f"{name}: cannot write shape {value._shape} into shape {shape}")
    return value._view(value._shape[extra:], value._strides[extra:]) if extra else value


def write(target: Array, value: Any) -> None:
    """`target[...] = value`, as if `value` had been copied first."""
    if isinstance(value, Array) and dispatch.same_view(target, value) and not target._readonly:
        return  # the second half of `x[i] += y`
    source = as_source("assignment", target, value)
    if isinstance(source, Array) and source._shape != target._shape:
        source = fit_to_shape("assignment", source, target._shape)
    dispatch.prepare_write(target)
    run(WRITE, target._storage.device, (target, source), {})
    dispatch.finish_write(target._storage)


def update(op: Elementwise, target: Array, value: Any) -> None:
    """`target = op(target, value)` in place."""
    operand = value if isinstance(value, Array) else _plain_scalar(value, target._dtype)
    if op is not ops.POW and operand is not None and _can_compute_in_place(op, target, operand):
        dispatch.prepare_write(target)
        if not pending.write(op, (target, operand), target):
            backend = target._storage.device._backend
            backend.map(op, (target, operand), target._shape, target._dtype, target)
        dispatch.finish_write(target._storage)
    else:
        result = power(target, value) if op is ops.POW else binary(op, target, value)
        write_result(op.name, target, result)


def write_result(name: str, target: Array, result: Array) -> None:
    """Finish an in-place operator, which may change neither the shape nor the kind of dtype."""
    if result._shape != target._shape:
        raise ValueError(
            f"in-place {name}: the result has shape {result._shape}, "
            f"which does not fit the target's {target._shape}"
        )
    if not np.can_cast(result._dtype._wide._numpy, target._dtype._wide._numpy, "same_kind"):
        raise TypeError(
            f"in-place {name}: the result is {result._dtype}, which the target's dtype "
            f"{target._dtype} cannot hold; write x = x op y, or convert with xt.astype"
        )
    write(target, result)


def _can_compute_in_place(op: Elementwise, target: Array, value: Any) -> bool:
    if op.results.get(target._dtype) is not target._dtype:
        return False
    if target._storage.slots is not None or interceptor.get() is not None:
        return False
    return not isinstance(value, Array) or (
        value._dtype is target._dtype
        and value._shape == target._shape[max(target.ndim - value.ndim, 0) :]
        and value._storage.device is target._storage.device
        and value._storage.slots is None
        and not dispatch.may_overlap(target, value)
    )
