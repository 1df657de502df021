"""The fields of a DLPack capsule, for what the libraries that make them cannot express."""

import ctypes
from typing import Any

from xtensor._core import dtypes
from xtensor._core.dtypes import DType

_READ_ONLY, _IS_COPIED = 1, 2
# DLPack's codes for the dtypes that pass through NumPy and CuPy as their bits.
_CODES = {dtypes.float16: 2, dtypes.bfloat16: 4}
_UNSIGNED = 1


class Tensor(ctypes.Structure):
    """DLPack's DLTensor, with which an unversioned capsule starts."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.c_void_p),
        ("strides", ctypes.c_void_p),
        ("byte_offset", ctypes.c_uint64),
    )


class Versioned(ctypes.Structure):
    """DLPack's DLManagedTensorVersioned."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def contents(capsule: Any) -> Tensor | Versioned:
    """The structure inside an unused capsule. It is valid while the capsule lives."""
    name = _name(capsule)
    layout = Versioned if name == b"dltensor_versioned" else Tensor
    return layout.from_address(_pointer(capsule, name))


def tensor(capsule: Any) -> Tensor:
    """The description of the memory, in a capsule of either kind."""
    found = contents(capsule)
    return found.tensor if isinstance(found, Versioned) else found


def restore_dtype(capsule: Any, dtype: DType) -> None:
    """Give a capsule of `dtype._bits` the dtype itself."""
    if dtype in _CODES:
        tensor(capsule).code = _CODES[dtype]


def strip_dtype(capsule: Any) -> DType | None:
    """Make a capsule of a half dtype one of its bits, and give that dtype. Others stay."""
    found = tensor(capsule)
    for dtype, code in _CODES.items():
        if (found.code, found.bits, found.lanes) == (code, 8 * dtype.itemsize, 1):
            found.code = _UNSIGNED
            return dtype
    return None


def add_flags(capsule: Any, *, readonly: bool, copied: bool) -> None:
    """Mark a capsule, if it is of the kind that has flags."""
    found = contents(capsule)
    if isinstance(found, Versioned):
        found.flags |= _READ_ONLY * readonly | _IS_COPIED * copied


def flags(capsule: Any) -> tuple[bool, bool]:
    """Whether a capsule says that its memory is read-only, and that it is a copy."""
    found = contents(capsule)
    bits = found.flags if isinstance(found, Versioned) else 0
    return bool(bits & _READ_ONLY), bool(bits & _IS_COPIED)
