"""The Python Array API standard on NumPy, CUDA and OpenCL, with gradients and a compiler."""

from math import e as e, inf as inf, nan as nan, pi as pi

from xtensor import (
    autograd as autograd,
    fft as fft,
    io as io,
    linalg as linalg,
    nn as nn,
    random as random,
    special as special,
    testing as testing,
)
from xtensor._compile.function import compile as compile
from xtensor._compile.graph import Graph as Graph, trace as trace
from xtensor._compile.memory import memory_info as memory_info, release_memory as release_memory
from xtensor._compile.profiler import profile as profile
from xtensor._core.array import Array as Array
from xtensor._core.device import (
    Device as Device,
    default_device as default_device,
    devices as devices,
    synchronize as synchronize,
)
from xtensor._core.dtypes import (
    DType as DType,
    bool as bool,
    complex64 as complex64,
    complex128 as complex128,
    float32 as float32,
    float64 as float64,
    int8 as int8,
    int16 as int16,
    int32 as int32,
    int64 as int64,
    uint8 as uint8,
    uint16 as uint16,
    uint32 as uint32,
    uint64 as uint64,
)
from xtensor._core.errors import (
    DeviceError as DeviceError,
    GradientError as GradientError,
    TraceError as TraceError,
)
from xtensor._core.exchange import to_numpy as to_numpy
from xtensor._core.precision import allow_tf32 as allow_tf32
from xtensor._core.spec import ArraySpec as ArraySpec
from xtensor._extras import *  # noqa: F403
from xtensor._namespace.conversion import asarray as asarray, from_dlpack as from_dlpack
from xtensor._namespace.creation import (
    arange as arange,
    empty as empty,
    empty_like as empty_like,
    eye as eye,
    full as full,
    full_like as full_like,
    linspace as linspace,
    meshgrid as meshgrid,
    ones as ones,
    ones_like as ones_like,
    tril as tril,
    triu as triu,
    zeros as zeros,
    zeros_like as zeros_like,
)
from xtensor._namespace.data_types import (
    astype as astype,
    can_cast as can_cast,
    finfo as finfo,
    iinfo as iinfo,
    isdtype as isdtype,
    result_type as result_type,
)
from xtensor._namespace.elementwise import (
    abs as abs,
    acos as acos,
    acosh as acosh,
    add as add,
    asin as asin,
    asinh as asinh,
    atan as atan,
    atan2 as atan2,
    atanh as atanh,
    bitwise_and as bitwise_and,
    bitwise_invert as bitwise_invert,
    bitwise_left_shift as bitwise_left_shift,
    bitwise_or as bitwise_or,
    bitwise_right_shift as bitwise_right_shift,
    bitwise_xor as bitwise_xor,
    ceil as ceil,
    clip as clip,
    conj as conj,
    copysign as copysign,
    cos as cos,
    cosh as cosh,
    divide as divide,
    equal as equal,
    exp as exp,
    expm1 as expm1,
    floor as floor,
    floor_divide as floor_divide,
    greater as greater,
    greater_equal as greater_equal,
    hypot as hypot,
    imag as imag,
    isfinite as isfinite,
    isinf as isinf,
    isnan as isnan,
    less as less,
    less_equal as less_equal,
    log as log,
    log1p as log1p,
    log2 as log2,
    log10 as log10,
    logaddexp as logaddexp,
    logical_and as logical_and,
    logical_not as logical_not,
    logical_or as logical_or,
    logical_xor as logical_xor,
    maximum as maximum,
    minimum as minimum,
    multiply as multiply,
    negative as negative,
    nextafter as nextafter,
    not_equal as not_equal,
    positive as positive,
    pow as pow,
    real as real,
    reciprocal as reciprocal,
    remainder as remainder,
    round as round,
    sign as sign,
    signbit as signbit,
    sin as sin,
    sinh as sinh,
    sqrt as sqrt,
    square as square,
    subtract as subtract,
    tan as tan,
    tanh as tanh,
    trunc as trunc,
)
from xtensor._namespace.indexing import take as take, take_along_axis as take_along_axis
from xtensor._namespace.inspection import __array_namespace_info__ as __array_namespace_info__
from xtensor._namespace.linear_algebra import (
    matmul as matmul,
    matrix_transpose as matrix_transpose,
    tensordot as tensordot,
    vecdot as vecdot,
)
from xtensor._namespace.manipulation import (
    broadcast_arrays as broadcast_arrays,
    broadcast_shapes as broadcast_shapes,
    broadcast_to as broadcast_to,
    concat as concat,
    expand_dims as expand_dims,
    flip as flip,
    moveaxis as moveaxis,
    permute_dims as permute_dims,
    repeat as repeat,
    reshape as reshape,
    roll as roll,
    squeeze as squeeze,
    stack as stack,
    tile as tile,
    unstack as unstack,
)
from xtensor._namespace.searching import (
    argmax as argmax,
    argmin as argmin,
    count_nonzero as count_nonzero,
    nonzero as nonzero,
    searchsorted as searchsorted,
    where as where,
)
from xtensor._namespace.sets import (
    isin as isin,
    unique_all as unique_all,
    unique_counts as unique_counts,
    unique_inverse as unique_inverse,
    unique_values as unique_values,
)
from xtensor._namespace.sorting import argsort as argsort, sort as sort
from xtensor._namespace.statistics import (
    cumulative_prod as cumulative_prod,
    cumulative_sum as cumulative_sum,
    max as max,
    mean as mean,
    min as min,
    prod as prod,
    std as std,
    sum as sum,
    var as var,
)
from xtensor._namespace.utility import all as all, any as any, diff as diff
from xtensor.autograd import (
    custom_op as custom_op,
    custom_vjp as custom_vjp,
    grad as grad,
    hessian as hessian,
    jacobian as jacobian,
    jvp as jvp,
    stop_gradient as stop_gradient,
    value_and_grad as value_and_grad,
    vjp as vjp,
)
from xtensor.io import load as load, save as save

__version__ = "0.1.0"
__array_api_version__ = "2025.12"
newaxis = None
