"""Derivatives of matrix products and convolutions, each of which is linear in both operands."""

from xtensor._core.dispatch import apply
from xtensor._core.primitives import CONV, CONV_FILTER_GRAD, CONV_IMAGE_GRAD, MATMUL
from xtensor.autograd._rules.define import bilinear, conj, derivative

derivative(
    MATMUL,
    lambda g, y: apply(MATMUL, g, conj(y).mT),
    lambda g, x: apply(MATMUL, conj(x).mT, g),
)
derivative(
    CONV,
    lambda g, y, geometry: apply(CONV_IMAGE_GRAD, g, conj(y), geometry=geometry),
    lambda g, x, geometry: apply(CONV_FILTER_GRAD, conj(x), g, geometry=geometry),
)
derivative(
    CONV_IMAGE_GRAD,
    lambda g, y, geometry: apply(CONV, g, conj(y), geometry=geometry),
    lambda g, x, geometry: apply(CONV_FILTER_GRAD, g, conj(x), geometry=geometry),
)
derivative(
    CONV_FILTER_GRAD,
    lambda g, y, geometry: apply(CONV_IMAGE_GRAD, conj(y), g, geometry=geometry),
    lambda g, x, geometry: apply(CONV, conj(x), g, geometry=geometry),
)
for product in (MATMUL, CONV, CONV_IMAGE_GRAD, CONV_FILTER_GRAD):
    bilinear(product)
