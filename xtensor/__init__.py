"""The Python Array API standard on NumPy, CUDA and OpenCL, with gradients and a compiler."""

import importlib as _importlib
import typing as _typing
from math import e, inf, nan, pi

from xtensor import autograd, fft, lib, linalg, random, special, testing
from xtensor._compile.memory import memory_info, release_memory
from xtensor._core.array import Array
from xtensor._core.device import Device, default_device, devices, synchronize
from xtensor._core.dtypes import (
    DType,
    bfloat16,
    bool,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from xtensor._core.errors import DeviceError, GradientError, TraceError
from xtensor._core.exchange import to_numpy
from xtensor._core.precision import allow_tf32, autocast
from xtensor._core.spec import ArraySpec
from xtensor._extras import (
    allclose,
    argwhere,
    array_split,
    atleast_1d,
    atleast_2d,
    atleast_3d,
    atleast_nd,
    average,
    bincount,
    column_stack,
    convolve,
    corrcoef,
    cov,
    cumprod,
    cumsum,
    diag,
    digitize,
    dot,
    dstack,
    einsum,
    gradient,
    histogram,
    hstack,
    interp,
    isclose,
    kron,
    logspace,
    median,
    nan_to_num,
    nanargmax,
    nanargmin,
    nancumprod,
    nancumsum,
    nanmax,
    nanmean,
    nanmedian,
    nanmin,
    nanpercentile,
    nanprod,
    nanquantile,
    nanstd,
    nansum,
    nanvar,
    outer,
    pad,
    percentile,
    polyval,
    put_along_axis,
    quantile,
    split,
    swapaxes,
    top_k,
    transpose,
    trapezoid,
    vstack,
)
from xtensor._namespace.conversion import asarray, from_dlpack
from xtensor._namespace.creation import (
    arange,
    empty,
    empty_like,
    eye,
    full,
    full_like,
    linspace,
    meshgrid,
    ones,
    ones_like,
    tril,
    triu,
    zeros,
    zeros_like,
)
from xtensor._namespace.data_types import astype, can_cast, finfo, iinfo, isdtype, result_type
from xtensor._namespace.elementwise import (
    abs,
    acos,
    acosh,
    add,
    asin,
    asinh,
    atan,
    atan2,
    atanh,
    bitwise_and,
    bitwise_invert,
    bitwise_left_shift,
    bitwise_or,
    bitwise_right_shift,
    bitwise_xor,
    ceil,
    clip,
    conj,
    copysign,
    cos,
    cosh,
    divide,
    equal,
    exp,
    expm1,
    floor,
    floor_divide,
    greater,
    greater_equal,
    hypot,
    imag,
    isfinite,
    isinf,
    isnan,
    less,
    less_equal,
    log,
    log1p,
    log2,
    log10,
    logaddexp,
    logical_and,
    logical_not,
    logical_or,
    logical_xor,
    maximum,
    minimum,
    multiply,
    negative,
    nextafter,
    not_equal,
    positive,
    pow,
    real,
    reciprocal,
    remainder,
    round,
    sign,
    signbit,
    sin,
    sinh,
    sqrt,
    square,
    subtract,
    tan,
    tanh,
    trunc,
)
from xtensor._namespace.indexing import take, take_along_axis
from xtensor._namespace.inspection import __array_namespace_info__
from xtensor._namespace.linear_algebra import matmul, matrix_transpose, tensordot, vecdot
from xtensor._namespace.manipulation import (
    broadcast_arrays,
    broadcast_shapes,
    broadcast_to,
    concat,
    expand_dims,
    flip,
    moveaxis,
    permute_dims,
    repeat,
    reshape,
    roll,
    squeeze,
    stack,
    tile,
    unstack,
)
from xtensor._namespace.searching import argmax, argmin, count_nonzero, nonzero, searchsorted, where
from xtensor._namespace.sets import isin, unique_all, unique_counts, unique_inverse, unique_values
from xtensor._namespace.sorting import argsort, sort
from xtensor._namespace.statistics import (
    cumulative_prod,
    cumulative_sum,
    max,
    mean,
    min,
    prod,
    std,
    sum,
    var,
)
from xtensor._namespace.utility import all, any, diff
from xtensor.autograd import (
    custom_op,
    custom_vjp,
    grad,
    hessian,
    jacobian,
    jvp,
    stop_gradient,
    value_and_grad,
    vjp,
)
from xtensor.autograd._mapping import tree_map

# Loaded at their first use, since they would double the time of `import xtensor`.
if _typing.TYPE_CHECKING:
    from xtensor import io, nn
    from xtensor._compile.function import compile
    from xtensor._compile.graph import Graph, trace
    from xtensor._compile.profiler import profile
    from xtensor._control.branch import cond
    from xtensor._control.checkpoint import checkpoint
    from xtensor._control.loops import scan, while_loop
    from xtensor._control.mapping import vmap
    from xtensor.io import load, save
else:
    _HOMES = {
        "checkpoint": "_control.checkpoint",
        "cond": "_control.branch",
        "scan": "_control.loops",
        "while_loop": "_control.loops",
        "vmap": "_control.mapping",
        "compile": "_compile.function",
        "Graph": "_compile.graph",
        "trace": "_compile.graph",
        "profile": "_compile.profiler",
        "load": "io",
        "save": "io",
    }

    def __getattr__(name: str) -> object:
        if name in ("io", "nn"):
            return _importlib.import_module(f"xtensor.{name}")
        if name not in _HOMES:
            advice = _importlib.import_module("xtensor._numpy.advice").advice(name)
            raise AttributeError(f"module 'xtensor' has no attribute {name!r}{advice}")
        globals()[name] = getattr(_importlib.import_module(f"xtensor.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__version__ = "0.1.0"
__array_api_version__ = "2025.12"
newaxis = None

__all__ = [
    "Array", "ArraySpec", "DType", "Device", "DeviceError", "GradientError", "Graph", "TraceError",
    "__array_api_version__", "__array_namespace_info__", "abs", "acos", "acosh", "add", "all",
    "allclose", "allow_tf32", "any", "arange", "argmax", "argmin", "argsort", "argwhere",
    "array_split", "asarray", "asin", "asinh", "astype", "atan", "atan2", "atanh", "atleast_1d",
    "atleast_2d", "atleast_3d", "atleast_nd", "autocast", "autograd", "average", "bfloat16",
    "bincount", "bitwise_and", "bitwise_invert", "bitwise_left_shift", "bitwise_or",
    "bitwise_right_shift", "bitwise_xor", "bool", "broadcast_arrays", "broadcast_shapes",
    "broadcast_to", "can_cast", "ceil", "checkpoint", "clip", "column_stack", "compile",
    "complex64", "complex128", "concat", "cond", "conj", "convolve", "copysign", "corrcoef", "cos",
    "cosh", "count_nonzero", "cov", "cumprod", "cumsum", "cumulative_prod",
    "cumulative_sum", "custom_op", "custom_vjp", "default_device", "devices", "diag", "diff",
    "digitize", "divide", "dot", "dstack", "e", "einsum", "empty", "empty_like", "equal", "exp",
    "expand_dims", "expm1", "eye", "fft", "finfo", "flip", "float16", "float32", "float64", "floor",
    "floor_divide", "from_dlpack", "full", "full_like", "grad", "gradient", "greater",
    "greater_equal", "hessian", "histogram", "hstack", "hypot", "iinfo", "imag", "inf", "int8",
    "int16", "int32", "int64", "interp", "io", "isclose", "isdtype", "isfinite", "isin", "isinf",
    "isnan", "jacobian", "jvp", "kron", "less", "less_equal", "lib", "linalg", "linspace", "load",
    "log", "log1p", "log2", "log10", "logaddexp", "logical_and", "logical_not", "logical_or",
    "logical_xor", "logspace", "matmul", "matrix_transpose", "max", "maximum", "mean", "median",
    "memory_info", "meshgrid", "min", "minimum", "moveaxis", "multiply", "nan", "nan_to_num",
    "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmedian", "nanmin",
    "nanpercentile", "nanprod", "nanquantile", "nanstd", "nansum", "nanvar", "negative", "newaxis",
    "nextafter", "nn", "nonzero", "not_equal", "ones", "ones_like", "outer", "pad", "percentile",
    "permute_dims", "pi", "polyval", "positive", "pow", "prod", "profile", "put_along_axis",
    "quantile", "random", "real", "reciprocal", "release_memory", "remainder", "repeat", "reshape",
    "result_type", "roll", "round", "save", "scan", "searchsorted", "sign", "signbit", "sin",
    "sinh", "sort", "special", "split", "sqrt", "square", "squeeze", "stack", "std",
    "stop_gradient", "subtract", "sum", "swapaxes", "synchronize", "take", "take_along_axis", "tan",
    "tanh", "tensordot", "testing", "tile", "to_numpy", "top_k", "trace", "transpose", "trapezoid",
    "tree_map", "tril", "triu", "trunc", "uint8", "uint16", "uint32", "uint64", "unique_all",
    "unique_counts", "unique_inverse", "unique_values", "unstack", "value_and_grad", "var",
    "vecdot", "vjp", "vmap", "vstack", "where", "while_loop", "zeros", "zeros_like",
]  # fmt: skip
