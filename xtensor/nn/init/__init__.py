"""Initial weights. A layer's `weight_init` and `bias_init` take any `f(shape, dtype=, device=)`.

The last axis of a shape counts the outputs, the one before it the inputs, and any others the taps
of a filter. Values come from the default stream of `xt.random`. They are drawn on the host, so
that one seed gives the very same bits on every device.
"""

from xtensor.nn.init._initializers import (
    constant,
    glorot_normal,
    glorot_uniform,
    he_normal,
    he_uniform,
    normal,
    ones,
    truncated_normal,
    uniform,
    zeros,
)

__all__ = [
    "constant",
    "glorot_normal",
    "glorot_uniform",
    "he_normal",
    "he_uniform",
    "normal",
    "ones",
    "truncated_normal",
    "uniform",
    "zeros",
]
