"""How the special functions call their primitives."""

from typing import Any

from xtensor._core import dtypes, elementwise
from xtensor._core.array import Array
from xtensor._core.device import narrowed
from xtensor._core.dtypes import DType
from xtensor._core.elementwise_ops import Elementwise
from xtensor._namespace import checks

Operand = Array | int | float


def _refuse_complex(name: str, dtype: DType) -> None:
    if dtype.kind == "c":
        raise TypeError(
            f"{name} takes real numbers, not {dtype}; for those, call SciPy on xt.to_numpy(x)"
        )


def real(name: str, x: Any) -> Array:
    """`x`, which has to be an array of real numbers."""
    result = checks.array(name, x)
    _refuse_complex(name, result.dtype)
    return result


def widened(name: str, *operands: Any) -> tuple[list[Any], DType]:
    """The operands in the device's widest real dtype, and the dtype that their result gets."""
    values, device, dtype = elementwise.unify(name, operands)
    _refuse_complex(name, dtype)
    wide = narrowed(dtypes.float64, device)
    converted = [elementwise.convert(name, value, wide, device) for value in values]
    return converted, narrowed(dtypes.floating(dtype), device)


def in_double(op: Elementwise, *operands: Any) -> Array:
    """`op(*operands)`, computed in float64 as SciPy does, since its terms cancel in float32."""
    values, dtype = widened(op.name, *operands)
    return elementwise.cast(elementwise.call(op, *values), dtype)
