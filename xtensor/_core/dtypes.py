"""The table of data types, and how they promote."""

import builtins
import operator
from typing import Any

import numpy as np


class DType:
    """The type of an array's elements. There is one instance of each, such as `xt.float32`."""

    __slots__ = (
        "_bits",
        "_code",
        "_guise",
        "_is_half",
        "_numpy",
        "_wide",
        "itemsize",
        "kind",
        "name",
    )

    def __init__(self, name: str) -> None:
        self._numpy: np.dtype[Any] = np.dtype(name)
        self.name = name
        self.kind: str = self._numpy.kind
        self.itemsize: int = self._numpy.itemsize
        self._code = f"{self.kind}{8 * self.itemsize}"  # its name in kernel source
        self._is_half = False
        self._bits: DType = self  # what a kernel finds in memory
        self._wide: DType = self  # what its ops compute in
        self._guise = np.dtype if name in np.sctypeDict and self.kind != "V" else type(self)

    @property
    def _finfo(self) -> Any:
        """NumPy's description of a floating dtype."""
        return np.finfo(self._numpy)

    @property
    def dtype(self) -> np.dtype[Any]:
        """NumPy's equivalent, which `numpy.dtype(xt.float32)` looks for under this name."""
        return self._numpy

    # It passes for NumPy's equivalent, without which xarray can't fill in missing values.
    __class__ = property(operator.attrgetter("_guise"))

    def __eq__(self, other: object) -> builtins.bool:
        """As in NumPy, a dtype equals its scalar type and its name."""
        if isinstance(other, DType) or not isinstance(other, (np.dtype, type, str)):
            return self is other
        return builtins.bool(self._numpy == other)

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"xtensor.{self.name}"

    def __str__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        return as_dtype, (self.name,)


# Whoever takes a dtype for NumPy's may ask for these. A `__getattr__` would slow every op.
for _name in (
    *("type", "char", "num", "str", "descr", "byteorder", "isnative", "alignment", "hasobject"),
    *("fields", "names", "metadata", "subdtype", "base", "shape", "ndim", "newbyteorder"),
):
    setattr(DType, _name, property(operator.attrgetter(f"_numpy.{_name}"), doc="As in NumPy."))


class _Half(DType):
    """A format for storing floats: an op computes in float32, and rounds its result once."""

    __slots__ = ("_library",)

    def __init__(self, name: str, code: str, library: str) -> None:
        """`library` has the scalar type. It loads at the first need, which can take a second."""
        self.name, self._code, self._library = name, code, library
        self.kind, self.itemsize, self._is_half = "f", 2, True
        self._bits, self._wide = uint16, float32
        self._guise = np.dtype if library == "numpy" else _Half

    def _scalars(self) -> Any:
        return __import__(self._library)

    def __getattr__(self, name: str) -> Any:
        if name != "_numpy":
            raise AttributeError(f"a dtype has no attribute {name!r}")
        self._numpy = np.dtype(getattr(self._scalars(), self.name))
        return self._numpy

    @property
    def _finfo(self) -> Any:
        return self._scalars().finfo(self._numpy)


class _ByNumpy(dict[Any, DType]):
    """A half dtype is entered when it is first looked up."""

    def __missing__(self, key: Any) -> DType:
        for dtype in HALVES:
            if key.name == dtype.name and key == dtype._numpy:
                return self.setdefault(key, dtype)
        raise KeyError(key)

    def __contains__(self, key: Any) -> builtins.bool:
        return super().__contains__(key) or any(
            key.name == dtype.name and key == dtype._numpy for dtype in HALVES
        )


bool = DType("bool")
int8 = DType("int8")
int16 = DType("int16")
int32 = DType("int32")
int64 = DType("int64")
uint8 = DType("uint8")
uint16 = DType("uint16")
uint32 = DType("uint32")
uint64 = DType("uint64")
float32 = DType("float32")
float64 = DType("float64")
complex64 = DType("complex64")
complex128 = DType("complex128")
float16: DType = _Half("float16", "f16", "numpy")
bfloat16: DType = _Half("bfloat16", "bf16", "ml_dtypes")

STANDARD = (
    *(bool, int8, int16, int32, int64, uint8, uint16, uint32, uint64),
    *(float32, float64, complex64, complex128),
)
HALVES = float16, bfloat16
ALL = (*STANDARD, *HALVES)
FROM_NUMPY = _ByNumpy({dtype._numpy: dtype for dtype in STANDARD})
_BY_NAME = {dtype.name: dtype for dtype in ALL}
REAL_OF = {complex64: float32, complex128: float64}
COMPLEX_OF = {float32: complex64, float64: complex128}
SINGLE_OF = {float64: float32, complex128: complex64}
INTEGER_RANGE = {
    dtype: (int(np.iinfo(dtype._numpy).min), int(np.iinfo(dtype._numpy).max))
    for dtype in ALL
    if dtype.kind in "iu"
}
KINDS = {
    "bool": "b",
    "signed integer": "i",
    "unsigned integer": "u",
    "integral": "iu",
    "real floating": "f",
    "complex floating": "c",
    "numeric": "iufc",
}


def _common(a: DType, b: DType) -> DType:
    """As NumPy's, where a half holds bytes and bools. The two halves meet in float32."""
    if a._is_half != b._is_half and min(a.itemsize, b.itemsize) == 1:
        return a if a._is_half else b
    return a if a is b else FROM_NUMPY[np.promote_types(a._wide._numpy, b._wide._numpy)]


_PROMOTED = {(a, b): _common(a, b) for a in ALL for b in ALL}
_RANK = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
_DEFAULT_OF_KIND = {"b": bool, "i": int64, "f": float64, "c": complex128}


def as_dtype(value: Any) -> DType:
    """The dtype that an xtensor or NumPy dtype, a Python type or a name stands for."""
    if isinstance(value, DType):
        return value
    if isinstance(value, str) and value in _BY_NAME:
        return _BY_NAME[value]
    try:
        if value is not None:
            return FROM_NUMPY[np.dtype(value).newbyteorder("=")]
    except (TypeError, ValueError, KeyError):
        pass
    names = ", ".join(dtype.name for dtype in ALL)
    raise TypeError(f"{value!r} is not a dtype of xtensor; use one of {names}")


def real_of(dtype: DType) -> DType:
    """The dtype of a complex dtype's parts; any other dtype itself."""
    return REAL_OF.get(dtype, dtype)


def promote(a: DType, b: DType) -> DType:
    """The dtype in which arrays of `a` and `b` are combined."""
    return _PROMOTED[a, b]


def promote_all(dtypes: list[DType]) -> DType:
    """The dtype in which arrays of all `dtypes` are combined, whatever their order."""
    if len(dtypes) > 2:  # int16 and uint16 each fit float32, but their common dtype does not
        dtypes = sorted(dtypes, key=is_floating, reverse=True)
    result = dtypes[0]
    for dtype in dtypes[1:]:
        result = _PROMOTED[result, dtype]
    return result


def promote_with_scalar(dtype: DType, kind: str) -> DType:
    """The dtype in which an array meets a Python scalar of `kind`, which has no precision."""
    if _RANK[kind] <= _RANK[dtype.kind]:
        return dtype
    return COMPLEX_OF.get(dtype._wide) or _DEFAULT_OF_KIND[kind]


def default_of_kind(kind: str) -> DType:
    """The dtype that a Python scalar of `kind` gets on its own."""
    return _DEFAULT_OF_KIND[kind]


def floating(dtype: DType) -> DType:
    """The dtype that `exp` and its kin give: a floating one that holds `dtype`."""
    return dtype if dtype._is_half else _PROMOTED[dtype, float32]


def kind_of(dtype: np.dtype[Any]) -> str:
    """The kind of any of NumPy's dtypes. NumPy itself calls an extension's floats opaque."""
    return FROM_NUMPY[dtype].kind if dtype.kind == "V" and dtype in FROM_NUMPY else dtype.kind


def is_floating(dtype: DType) -> builtins.bool:
    """Whether `dtype` is real or complex floating, and so can carry a gradient."""
    return dtype.kind in "fc"
