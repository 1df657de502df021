"""Derivatives of functions that are written with xtensor's arrays, in-place writes included."""

from xtensor._core import composite as _composite
from xtensor.autograd import _rules as _rules
from xtensor.autograd._anomalies import detect_anomaly
from xtensor.autograd._check import check_grad
from xtensor.autograd._custom import custom_op, custom_vjp
from xtensor.autograd._jacobians import hessian, jacobian
from xtensor.autograd._transforms import grad, jvp, stop_gradient, value_and_grad, vjp

_composite.Composite.vjp = vjp

__all__ = [
    "check_grad",
    "custom_op",
    "custom_vjp",
    "detect_anomaly",
    "grad",
    "hessian",
    "jacobian",
    "jvp",
    "stop_gradient",
    "value_and_grad",
    "vjp",
]
