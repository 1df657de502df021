"""The one table from NumPy's names to ours.

A row is NumPy's names, its parameters in order, and our function: by default the one of the same
name. Parameters before `/` are passed by position, the others by name. Their marks:

    @   an array, which host data becomes      @@  a sequence of them
    ~   the same, or a Python number           *   all further arguments
    !   with this argument NumPy computes      =   passed on even if it would change nothing else

`out` is always handled, and a parameter that is not listed counts as marked with `!`.
"""

import functools
import sys
from typing import Any

import numpy as np

from xtensor import special
from xtensor._core.array import Array
from xtensor._numpy import algebra, arranging, formulas, reductions
from xtensor._numpy.rows import Row, Target, find

_FOLD = "@a / axis dtype out keepdims ~initial @where"
_EXTREME = "@a / axis out keepdims ~initial @where"
_SPREAD = "@a / axis dtype out ddof keepdims @where ~mean correction"
_LIKE = "/ dtype !order !subok shape"
_JOIN = "@@arrays / axis out dtype casting"
# A module as the target stands for its function of the same name.
_ROWS: list[tuple[str, str] | tuple[str, str, Any]] = [
    # Reductions and statistics
    ("sum prod nansum nanprod", _FOLD, reductions),
    ("max min nanmax nanmin", _EXTREME, reductions),
    ("amax", _EXTREME, reductions.max),
    ("amin", _EXTREME, reductions.min),
    ("all any", "@a / axis out keepdims @where", reductions),
    ("mean nanmean", "@a / axis dtype out keepdims @where", reductions),
    ("var std nanvar nanstd", _SPREAD, reductions),
    ("ptp", "@a / axis out keepdims", reductions),
    ("argmax argmin nanargmax nanargmin", "@a / axis out keepdims"),
    ("count_nonzero", "@a / axis keepdims"),
    ("cumsum cumprod nancumsum nancumprod", "@a / axis dtype out"),
    ("cumulative_sum cumulative_prod", "@x / axis dtype out include_initial"),
    ("median nanmedian", "@a / axis out !overwrite_input keepdims"),
    (
        "quantile nanquantile percentile nanpercentile",
        "@a ~q / axis out !overwrite_input method keepdims",
    ),
    ("average", "@a / axis @weights returned keepdims"),
    ("cov", "@m / @y rowvar bias ddof @fweights @aweights dtype"),
    ("corrcoef", "@x / @y rowvar dtype"),
    ("histogram", "@a / bins range density @weights", arranging),
    ("digitize", "@x @bins / right"),
    ("bincount", "@x / @weights minlength"),
    # Samples
    ("diff", "@a / n axis @prepend @append", arranging),
    ("gradient", "@f *@@varargs / axis edge_order"),
    ("trapezoid", "@y / @x ~dx axis"),
    ("interp", "@x @xp @fp / @left @right period"),
    ("polyval", "@p @x"),
    ("convolve", "@a @v / mode"),
    ("correlate", "@a @v / mode", algebra),
    # Elementwise
    ("real imag", "@val"),
    ("angle", "@z / deg", formulas),
    ("sinc i0", "@x", formulas),
    ("isposinf isneginf", "@x / out", formulas),
    ("round around", "@a / decimals out", formulas.round),
    ("clip", "@a / ~a_min ~a_max out ~min ~max dtype", formulas),
    ("nan_to_num", "@x / copy ~nan ~posinf ~neginf", formulas),
    ("isclose", "~a ~b / ~rtol ~atol equal_nan"),
    ("allclose", "~a ~b / ~rtol ~atol equal_nan", formulas),
    ("array_equal", "@a1 @a2 / equal_nan", formulas),
    ("select", "@@condlist ~~choicelist / ~default", formulas),
    ("where", "@condition ~x ~y", arranging),
    # New arrays; the first ones come here with `like=`
    ("array", "object / dtype copy !order !subok ndmin", arranging),
    ("asarray asanyarray", "a / dtype !order copy", arranging.asarray_like),
    ("zeros ones empty", "shape / dtype !order"),
    ("full", "shape ~fill_value / dtype !order"),
    ("arange", "*bounds / start stop step dtype", arranging),
    ("eye", "N / M k dtype !order", arranging),
    ("identity", "n / dtype", "eye"),
    ("zeros_like ones_like", f"@a {_LIKE}", arranging),
    ("empty_like", f"@prototype {_LIKE}", arranging.zeros_like),
    ("full_like", f"@a ~fill_value {_LIKE}", arranging),
    ("copy", "@a / !order !subok", Array.copy),
    ("astype", "@x dtype / copy"),
    ("linspace", "~start ~stop / num endpoint retstep dtype axis", arranging),
    ("meshgrid", "*@@xi / copy sparse indexing", arranging),
    # Shapes
    ("reshape", "@a shape / =order copy", arranging),
    ("ravel", "@a / =order", arranging),
    ("transpose", "@a / axes"),
    ("matrix_transpose linalg.matrix_transpose", "@x"),
    ("swapaxes", "@a axis1 axis2"),
    ("moveaxis", "@a source destination"),
    ("squeeze expand_dims", "@a / axis"),
    ("atleast_1d atleast_2d atleast_3d broadcast_arrays", "*@@arys"),
    ("broadcast_to", "@array shape / !subok"),
    ("flip", "@m / axis"),
    ("fliplr flipud", "@m", arranging),
    ("rot90", "@m / k axes", arranging),
    ("roll", "@a shift / axis"),
    ("lib.stride_tricks.sliding_window_view", "@x window_shape / axis"),
    # Joining and splitting
    ("concatenate stack", _JOIN, arranging),
    ("hstack vstack", "@@tup / dtype casting", arranging),
    ("dstack column_stack", "@@tup"),
    ("append", "@arr @values / axis", arranging),
    ("delete", "@arr obj / axis", arranging),
    ("split array_split", "@ary indices_or_sections / axis"),
    ("hsplit vsplit", "@ary indices_or_sections", arranging),
    ("unstack", "@x / axis"),
    ("tile", "@A reps"),
    ("repeat", "@a repeats / axis"),
    ("pad", "@array pad_width / mode constant_values", arranging),
    # Picking and writing
    ("take", "@a @indices / axis out mode", arranging),
    ("take_along_axis", "@arr @indices / axis", arranging),
    ("put_along_axis", "arr @indices ~values / axis", arranging),
    ("put", "a @ind v / mode", arranging),
    ("putmask", "a @mask values", arranging),
    ("copyto", "dst ~src / casting @where", arranging),
    ("fill_diagonal", "a val / wrap", arranging),
    ("diag", "@v / k"),
    ("diagonal", "@a / offset axis1 axis2", algebra),
    ("tril triu", "@m / k", arranging),
    # Order and sets
    ("nonzero argwhere", "@a"),
    ("flatnonzero", "@a", arranging),
    ("unravel_index", "@indices shape / =order", arranging),
    ("sort argsort", "@a / axis kind !order stable", arranging),
    ("partition", "@a / kth axis kind", arranging.sort),
    ("argpartition", "@a / kth axis kind", arranging.argsort),
    ("searchsorted", "@a @v / side @sorter"),
    ("isin", "@element @test_elements / assume_unique invert kind", arranging),
    ("unique", "@ar / return_index return_inverse return_counts axis equal_nan sorted", arranging),
    ("unique_all unique_counts unique_inverse unique_values", "@x"),
    # Products
    ("dot outer", "@a @b / out"),
    ("kron", "@a @b"),
    ("inner vdot", "@a @b", algebra),
    ("tensordot", "@a @b / axes"),
    ("cross", "@a @b / axisa axisb axisc axis", algebra),
    ("einsum", "*operands / out dtype casting optimize", algebra),
    ("trace", "@a / offset axis1 axis2 dtype out", algebra),
    # linalg
    ("linalg.inv linalg.det linalg.slogdet", "@a"),
    ("linalg.svdvals", "@x"),
    ("linalg.solve", "@a @b"),
    ("linalg.cholesky", "@a / upper"),
    ("linalg.matrix_power", "@a n"),
    ("linalg.matmul linalg.outer", "@x1 @x2"),
    ("linalg.cross linalg.vecdot", "@x1 @x2 / axis"),
    ("linalg.tensordot", "@x1 @x2 / axes"),
    ("linalg.diagonal", "@x / offset"),
    ("linalg.trace", "@x / offset dtype"),
    ("linalg.vector_norm", "@x / axis keepdims ord"),
    ("linalg.matrix_norm", "@x / keepdims ord"),
    ("linalg.norm", "@x / ord axis keepdims"),
    ("linalg.cond", "@x / p"),
    ("linalg.eig linalg.eigvals", "@a", algebra),
    ("linalg.eigh linalg.eigvalsh", "@a / UPLO", algebra),
    ("linalg.qr", "@a / mode", algebra),
    ("linalg.svd", "@a / full_matrices compute_uv hermitian", algebra),
    ("linalg.pinv", "@a / ~rcond hermitian ~rtol", algebra),
    ("linalg.matrix_rank", "@A / @tol hermitian ~rtol", algebra),
    ("linalg.lstsq", "@a @b / rcond", algebra),
    # fft
    ("fft.fft fft.ifft fft.rfft fft.irfft fft.hfft fft.ihfft", "@a / n axis norm out"),
    ("fft.fftn fft.ifftn fft.rfftn fft.irfftn", "@a / s axes norm out"),
    ("fft.fft2 fft.ifft2 fft.rfft2 fft.irfft2", "@a / s axes norm out"),
    ("fft.fftshift fft.ifftshift", "@x / axes"),
]
_OPERATORS = """
    add subtract multiply divide floor_divide remainder pow matmul bitwise_and bitwise_or
    bitwise_xor bitwise_left_shift bitwise_right_shift equal not_equal less less_equal greater
    greater_equal"""
_STANDARD = """
    abs acos acosh asin asinh atan atan2 atanh bitwise_invert ceil conj copysign cos cosh exp expm1
    floor hypot isfinite isinf isnan log log10 log1p log2 logaddexp logical_and logical_not
    logical_or logical_xor maximum minimum negative nextafter positive reciprocal sign signbit sin
    sinh sqrt square tan tanh trunc vecdot"""
_FORMULAS = (
    "cbrt deg2rad divmod exp2 fmax fmin fmod heaviside logaddexp2 matvec modf rad2deg vecmat"
)
_UFUNCS: dict[str, Target] = {
    **{name: name for name in (_OPERATORS + _STANDARD).split()},
    **{name: getattr(formulas, name) for name in _FORMULAS.split()},
    **{"rint": "round", "fabs": "abs", "float_power": "pow"},
    **{"radians": formulas.deg2rad, "degrees": formulas.rad2deg},
}
# These ask only about shapes, dtypes and memory.
_DESCRIBING = """
    shape ndim size result_type can_cast common_type iscomplexobj isrealobj shares_memory
    may_share_memory diag_indices_from tril_indices_from triu_indices_from einsum_path"""


def _numpys(name: str) -> Any:
    return functools.reduce(getattr, name.split("."), np)


def _row(name: str, parameters: str, target: Any = None) -> Row:
    if isinstance(target, type(np)):
        target = getattr(target, name.rpartition(".")[2])
    return Row(name, parameters, target or name)


UFUNCS = {_numpys(name): target for name, target in _UFUNCS.items()}
OPERATORS = set(map(_numpys, _OPERATORS.split()))
DESCRIBING = set(map(_numpys, _DESCRIBING.split()))
FUNCTIONS = {_numpys(name): _row(name, *rest) for names, *rest in _ROWS for name in names.split()}


@functools.cache
def row_of(function: Any) -> Row | None:
    """The row for one of NumPy's functions, if xtensor has what it names."""
    try:
        find(FUNCTIONS[function].target)
    except (KeyError, AttributeError):
        return None
    return FUNCTIONS[function]


def target_of(ufunc: np.ufunc) -> Target:
    """Our function for a ufunc of NumPy's or of `scipy.special`; empty if there is none."""
    name, scipys = ufunc.__name__, sys.modules.get("scipy.special._ufuncs")
    is_special = name in special.__all__ and getattr(scipys, name, None) is ufunc
    return f"special.{name}" if is_special else UFUNCS.get(ufunc, "")


def name_of(function: Any) -> str:
    """What to call a function in an error."""
    module = getattr(function, "__module__", None)
    return f"{module}.{function.__name__}" if module else str(function.__name__)
