"""The derivative of every primitive, one file for each family. `define` explains the form."""

from xtensor.autograd._rules import (
    calls,
    elementwise,
    fft,
    indexing,
    linalg,
    products,
    reductions,
    special,
)

__all__ = ["calls", "elementwise", "fft", "indexing", "linalg", "products", "reductions", "special"]
