"""The elementwise primitives behind `xtensor.special`.

SciPy computes them on the host. Their C forms are in the templates `functions_special.h`,
`functions_gamma.h` and `functions_incomplete.h`.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from xtensor._core.elementwise_ops import Elementwise


def _from_scipy(name: str) -> Callable[..., Any]:
    def compute(*operands: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(*operands)

    return compute


def _special(name: str, real: str, **other_forms: Any) -> Elementwise:
    return Elementwise(name, _from_scipy(name), costly=True, f=real, **other_forms)


def _times_logarithm(name: str, log: str) -> Elementwise:
    is_zero = "a.re == 0 && a.im == 0 && b.re == b.re && b.im == b.im"
    return _special(
        name,
        f"a == 0 && b == b ? 0 : a * {log}(b)",
        c=f"{is_zero} ? make_$T(0, 0) : cmul_$T(a, c{log}_$T(b))",
    )


def _polygamma(order: Any, x: Any) -> Any:
    if np.ndim(order) == 0 and order == 0:
        return _from_scipy("psi")(x)
    return np.where(order == np.floor(order), _from_scipy("polygamma")(order, x), np.nan)


def _t_quantile(df: Any, p: Any) -> Any:
    """SciPy's goes wrong in the far tails, where the tail's leading term is exact."""
    log_beta = _from_scipy("betaln")(df / 2, 0.5)
    z = np.exp(-(np.log(np.minimum(p, 1 - p)) + np.log(df) + log_beta) / df)
    is_far = (z > 1e8) & (p != 0.5)
    return np.copysign(np.where(is_far, z * np.sqrt(df), _from_scipy("stdtrit")(df, p)), p - 0.5)


def _scaled_bessel(order: float, x: Any) -> Any:
    if order < 2:
        return _from_scipy(f"i{order:.0f}e")(x)
    # SciPy's general routine gives up near 1e9, where two terms of the expansion are exact.
    far = (
        np.sign(x) ** order * (1 - (4 * order**2 - 1) / (8 * abs(x))) / np.sqrt(2 * np.pi * abs(x))
    )
    return np.where(abs(x) > 1e8, far, _from_scipy("ive")(order, x))


def _bessel(order: float, x: Any) -> Any:
    return _from_scipy(f"i{order:.0f}")(x) if order < 2 else _from_scipy("iv")(order, x)


def _bessel_j(order: float, x: Any) -> Any:
    return _from_scipy(f"j{order:.0f}")(x) if order < 2 else _from_scipy("jv")(order, x)


ERF = _special("erf", "erf(a)")
ERFC = _special("erfc", "erfc(a)")
ERFCX = _special("erfcx", "erfcx_$T(a)")
ERFINV = _special("erfinv", "erfinv_$T(a)")
NDTR = _special("ndtr", "ndtr_$T(a)")
LOG_NDTR = _special("log_ndtr", "log_ndtr_$T(a)")
NDTRI = _special("ndtri", "ndtri_$T(a)")

LOGIT = _special("logit", "logit_$T(a)")
LOG_EXPIT = _special("log_expit", "(a < 0 ? a : 0) - log1p(exp(-fabs(a)))")
ENTR = _special("entr", "a == 0 ? 0 : a < 0 ? -INFINITY : -a * log(a)")
REL_ENTR = _special("rel_entr", "rel_entr_$T(a, b)")
XLOGY = _times_logarithm("xlogy", "log")
XLOG1PY = _times_logarithm("xlog1py", "log1p")

GAMMA = _special("gamma", "gamma_$T(a)")
GAMMALN = _special("gammaln", "gammaln_$T(a)")
GAMMASGN = _special("gammasgn", "gammasgn_$T(a)")
BETALN = _special("betaln", "betaln_$T(a, b)")
POLYGAMMA = Elementwise("polygamma", _polygamma, costly=True, f="polygamma_$T(a, b)")

GAMMAINC = _special("gammainc", "gamma_tail_$T(a, b, 0)")
GAMMAINCC = _special("gammaincc", "gamma_tail_$T(a, b, 1)")
BETAINC = _special("betainc", "beta_tail_$T(a, b, c, 1 - c, 0)")
BETAINCC = _special("betaincc", "beta_tail_$T(a, b, c, 1 - c, 1)")
STDTR = _special("stdtr", "stdtr_$T(a, b)")
STDTRIT = Elementwise("stdtrit", _t_quantile, costly=True, f="stdtrit_$T(a, b)")

# (order, x). The order is a Python number; those above 1 arise as derivatives.
BESSEL_I = Elementwise("bessel_i", _bessel, costly=True, f="bessel_$T(a, b, 0)")
BESSEL_IE = Elementwise("bessel_ie", _scaled_bessel, costly=True, f="bessel_$T(a, b, 1)")
BESSEL_J = Elementwise("bessel_j", _bessel_j, costly=True, f="bessel_j_$T(a, b)")

EXP1 = _special("exp1", "exp1_$T(a)")
EXPI = _special("expi", "expi_$T(a)")
