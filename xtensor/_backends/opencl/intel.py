"""Intel's compiler for CPUs, two of whose optimizations change results."""

import re
from typing import Any

from xtensor._backends.opencl.runtime import OpenCLRuntime

_CALLS_SINE = re.compile(r"\b(sin|cos)\(")
# It merges a sine and a cosine into `sincos`, whose last bit differs. A value must be the same in
# every kernel, or `y == max(y)` could be false everywhere; so all of them call `sincos`.
_ONE_SINE = """
#define BY_SINCOS(T) \\
    static inline __attribute__((overloadable)) T sine_of(T x) { T c; return sincos(x, &c); } \\
    static inline __attribute__((overloadable)) T cosine_of(T x) { T c; sincos(x, &c); return c; }
BY_SINCOS(float)
BY_SINCOS(double)
#define sin(x) sine_of(x)
#define cos(x) cosine_of(x)
"""
# Where it makes vectors of threads, it loses track of which values are the same in all of them:
# of a sum that leaves a loop, or of a negated float beyond a barrier.
_HAS_LOOP = re.compile(r"for \((INDEX column|i64 done)|LOCAL_BARRIER;")


class IntelCpuRuntime(OpenCLRuntime):
    """Rewrites the kernels that those optimizations would reach."""

    def _program(self, text: str) -> Any:
        if _CALLS_SINE.search(text):
            text = _ONE_SINE + text
        if _HAS_LOOP.search(text):
            text = text.replace("__kernel ", "__kernel __attribute__((intel_vec_len_hint(1))) ")
        return super()._program(text)
