"""The table of elementwise primitives: their dtypes, their NumPy form and their C form.

A C form is an expression in `a`, `b`, `c` and `d`. `$T` is the type that it computes in, `$R`
that type's real part and `$U` an unsigned type at least as wide; `$F` ends a floating literal.
Functions whose names end in a type are in the kernel generator's templates.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from xtensor._core import dtypes, numpy_repairs, pending
from xtensor._core.dtypes import DType
from xtensor._core.primitives import Primitive

if TYPE_CHECKING:
    from xtensor._core.backend import Backend


class Elementwise(Primitive):
    """A function of scalars, applied across broadcast operands.

    Each keyword in `c_forms` is a string of dtype kinds, such as `iu`, and gives the C form for
    them. Other kinds are refused, except that integers convert if only floats are listed.
    """

    def __init__(
        self,
        name: str,
        numpy: Callable[..., Any],
        *,
        result: Literal["same", "bool", "real"] = "same",
        costly: bool = False,
        raises: bool = False,
        register: bool = True,
        **c_forms: str,
    ) -> None:
        super().__init__(name, lambda *_, shape, dtype: (shape, dtype), register=register)
        self.numpy = numpy
        self.is_ufunc = isinstance(numpy, np.ufunc)
        # What takes `out=`, and gives the same for operands that are not complex.
        self.real_ufunc: Any = numpy if self.is_ufunc else numpy_repairs.ON_REALS.get(numpy)
        self.costly = costly  # too slow to compute twice for the sake of fusion
        self.raises = raises
        self.c_forms = {kind: form for kinds, form in c_forms.items() for kind in kinds}
        self.converts_integers = "f" in self.c_forms and "i" not in self.c_forms
        # The result's dtype, for each dtype that the function computes in.
        self.results: dict[DType, DType] = {
            dtype: {"same": dtype, "bool": dtypes.bool, "real": dtypes.real_of(dtype)}[result]
            for dtype in dtypes.ALL
            if dtype.kind in self.c_forms
        }

    def execute(self, backend: Backend, operands: tuple[Any, ...], params: dict[str, Any]) -> Any:
        return backend.map(self, operands, params["shape"], params["dtype"])

    def start(self, backend: Backend, operands: tuple[Any, ...], params: dict[str, Any]) -> Any:
        shape = params["shape"]
        if math.prod(shape) < pending.LEAST and not (
            pending.waiting and pending.waits(operands[0])
        ):
            return backend.map(self, operands, shape, params["dtype"])
        return pending.start(backend, self, operands, shape, params["dtype"])

    def operand_dtypes(self, operands: tuple[Any, ...], result: DType) -> list[DType]:
        """The dtype of each operand, Python scalars included. The last is the one computed in."""
        if self is REQUIRE:
            return [dtypes.bool, dtypes.int64]
        if self is WHERE:
            return [dtypes.bool, result, result]
        common = next((x._dtype for x in operands if hasattr(x, "_dtype")), result)
        if common._is_half and result._is_half and self is not CAST:
            # `x / 1e5` has to work. A comparison rounds its scalar, so that `x == 0.1` can hold.
            return [getattr(x, "_dtype", common._wide) for x in operands]
        return [common] * len(operands)


def _function(name: str, numpy: Callable[..., Any], real: str | None = None) -> Elementwise:
    """A function of one floating argument that C has under the same name."""
    return Elementwise(name, numpy, costly=True, f=real or f"{name}(a)", c=f"c{name}_$T(a)")


def _rounding(name: str, numpy: Callable[..., Any]) -> Elementwise:
    return Elementwise(name, numpy, biu="a", f=f"{name}(a)")


def _comparison(name: str, numpy: Callable[..., Any], symbol: str) -> Elementwise:
    return Elementwise(name, numpy, result="bool", biuf=f"a {symbol} b")


# Signed overflow is undefined in C, so integers wrap in unsigned arithmetic.
ADD = Elementwise("add", np.add, b="a | b", iu="($U)a + ($U)b", f="a + b", c="cadd_$T(a, b)")
SUBTRACT = Elementwise("subtract", np.subtract, iu="($U)a - ($U)b", f="a - b", c="csub_$T(a, b)")
MULTIPLY = Elementwise(
    "multiply", np.multiply, b="a & b", iu="($U)a * ($U)b", f="a * b", c="cmul_$T(a, b)"
)
DIVIDE = Elementwise("divide", numpy_repairs.divide, f="a / b", c="cdiv_$T(a, b)")
FLOOR_DIVIDE = Elementwise(
    "floor_divide",
    numpy_repairs.floor_divide,
    i="ifloordiv_$T(a, b)",
    u="b ? a / b : 0",
    f="floordiv_$T(a, b)",
)
REMAINDER = Elementwise(
    "remainder", np.remainder, i="imod_$T(a, b)", u="b ? a % b : 0", f="mod_$T(a, b)"
)
POW = Elementwise(
    "pow", numpy_repairs.power, costly=True, iu="ipow_$T(a, b)", f="pow(a, b)", c="cpow_$T(a, b)"
)
NEGATIVE = Elementwise("negative", np.negative, iu="-($U)a", f="-a", c="make_$T(-a.re, -a.im)")
ABS = Elementwise(
    "abs",
    np.abs,
    result="real",
    bu="a",
    i="a < 0 ? -($U)a : ($U)a",
    f="fabs(a)",
    c="hypot_$R(a.re, a.im)",
)
SIGN = Elementwise(
    "sign",
    numpy_repairs.sign,
    iu="(a > 0) - (a < 0)",
    f="a != a ? a : ($T)((a > 0) - (a < 0))",
    c="csign_$T(a)",
)
SQUARE = Elementwise("square", np.square, iu="($U)a * ($U)a", f="a * a", c="cmul_$T(a, a)")
RECIPROCAL = Elementwise(
    "reciprocal", numpy_repairs.reciprocal, f="1 / a", c="cdiv_$T(make_$T(1, 0), a)"
)
CONJ = Elementwise("conj", np.conjugate, iuf="a", c="make_$T(a.re, -a.im)")
MAXIMUM = Elementwise("maximum", np.maximum, biu="a > b ? a : b", f="a > b || a != a ? a : b")
MINIMUM = Elementwise("minimum", np.minimum, biu="a < b ? a : b", f="a < b || a != a ? a : b")

SQRT = _function("sqrt", np.sqrt)
EXP = _function("exp", np.exp)
EXPM1 = _function("expm1", numpy_repairs.expm1)
LOG = _function("log", np.log)
LOG1P = _function("log1p", numpy_repairs.log1p, "copysign(log1p(a), a)")  # PoCL drops a sign
LOG2 = _function("log2", np.log2)
LOG10 = _function("log10", np.log10)
SIN = _function("sin", np.sin)
COS = _function("cos", np.cos)
TAN = _function("tan", np.tan)
ASIN = _function("asin", np.arcsin)
ACOS = _function("acos", np.arccos)
ATAN = _function("atan", np.arctan)
SINH = _function("sinh", np.sinh)
COSH = _function("cosh", np.cosh)
TANH = _function("tanh", numpy_repairs.tanh)
ASINH = _function("asinh", np.arcsinh)
ACOSH = _function("acosh", np.arccosh)
ATANH = _function("atanh", np.arctanh)
ATAN2 = Elementwise("atan2", np.arctan2, costly=True, f="atan2(a, b)")
HYPOT = Elementwise("hypot", np.hypot, costly=True, f="hypot_$T(a, b)")
LOGADDEXP = Elementwise("logaddexp", np.logaddexp, costly=True, f="logaddexp_$T(a, b)")
COPYSIGN = Elementwise("copysign", np.copysign, f="copysign(a, b)")
# Between two zeros, Mesa's gives the first.
NEXTAFTER = Elementwise("nextafter", np.nextafter, f="a == b ? b : nextafter(a, b)")
SIGMOID = Elementwise("sigmoid", numpy_repairs.sigmoid, costly=True, f="sigmoid_$T(a)")

CEIL = _rounding("ceil", np.ceil)
FLOOR = _rounding("floor", np.floor)
TRUNC = _rounding("trunc", np.trunc)
ROUND = Elementwise(
    "round",
    lambda x: np.rint(x) if x.dtype.kind in "fc" else x.copy(),
    biu="a",
    f="rint(a)",
    c="make_$T(rint(a.re), rint(a.im))",
)

EQUAL = Elementwise(
    "equal", np.equal, result="bool", biuf="a == b", c="a.re == b.re && a.im == b.im"
)
NOT_EQUAL = Elementwise(
    "not_equal", np.not_equal, result="bool", biuf="a != b", c="a.re != b.re || a.im != b.im"
)
LESS = _comparison("less", np.less, "<")
LESS_EQUAL = _comparison("less_equal", np.less_equal, "<=")
GREATER = _comparison("greater", np.greater, ">")
GREATER_EQUAL = _comparison("greater_equal", np.greater_equal, ">=")
ISNAN = Elementwise(
    "isnan", np.isnan, result="bool", biu="0", f="a != a", c="a.re != a.re || a.im != a.im"
)
ISINF = Elementwise(
    "isinf", np.isinf, result="bool", biu="0", f="IS_INF(a)", c="IS_INF(a.re) || IS_INF(a.im)"
)
ISFINITE = Elementwise(
    "isfinite",
    np.isfinite,
    result="bool",
    biu="1",
    f="IS_FINITE(a)",
    c="IS_FINITE(a.re) && IS_FINITE(a.im)",
)
SIGNBIT = Elementwise("signbit", np.signbit, result="bool", f="copysign(1.0$F, a) < 0")

BITWISE_AND = Elementwise("bitwise_and", np.bitwise_and, biu="a & b")
BITWISE_OR = Elementwise("bitwise_or", np.bitwise_or, biu="a | b")
BITWISE_XOR = Elementwise("bitwise_xor", np.bitwise_xor, biu="a ^ b")
BITWISE_INVERT = Elementwise("bitwise_invert", np.invert, b="!a", iu="~a")
LEFT_SHIFT = Elementwise(
    "bitwise_left_shift", np.left_shift, iu="(u64)b < 8 * sizeof(a) ? ($U)a << b : 0"
)
RIGHT_SHIFT = Elementwise(
    "bitwise_right_shift", np.right_shift, iu="(u64)b < 8 * sizeof(a) ? a >> b : -(a < 0)"
)

WHERE = Elementwise("where", np.where, biufc="a ? b : c")
# A copy in the result's dtype, or a fill if the operand is a scalar. Back ends convert.
CAST = Elementwise("cast", np.asarray, biufc="a")
STOP_GRADIENT = Elementwise("stop_gradient", np.positive, fc="a")
# (x, token): x, which in a graph also depends on a 0-d token. A recomputation starts from it, so
# that the compiler neither merges it with the first pass nor runs it early. A scalar token
# only keeps the two apart.
AFTER = Elementwise("after", lambda x, token: np.array(x, order="C"), register=False, biufc="a")
# The chain rule's product: where the cotangent `a` is zero, so is the result.
CHAIN = Elementwise(
    "chain",
    numpy_repairs.chain,
    f="a == 0 ? 0 : a * b",
    c="a.re == 0 && a.im == 0 ? make_$T(0, 0) : cmul_$T(a, b)",
)
# (flat, index, size, fault code): flat * size + index, or -1 after reporting a bad index.
INDEX_STEP = Elementwise(
    "index_step", numpy_repairs.index_step, raises=True, i="index_step_$T(a, b, c, d, faults)"
)
# (condition, fault code): reports the fault where the condition is false.
REQUIRE = Elementwise(
    "require", numpy_repairs.require, raises=True, i="a || report_$T(b, 0, 0, faults)"
)
