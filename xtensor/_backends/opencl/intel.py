"""Intel's compiler for CPUs, some of whose optimizations change results."""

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
# Beyond a barrier it takes a negated float for the same in all threads, unless that is in memory.
_FLOAT_STEP = re.compile(r"^ +(?=f(32|64) v\d)", re.M)
# Templates multiply instead, by a -1 that it cannot know: launches have one dimension.
_NEGATION = re.compile(r"([(,?:=] ?)-(?!INFINITY)(?=[A-Za-z_(]|1\))")
_MINUS_ONE = "((int)get_work_dim() - 2)"
# Where it makes vectors of threads, it does the same with a sum that leaves a loop.
_HAS_LOOP = re.compile(r"for \((INDEX column|i64 done)|LOCAL_BARRIER;")
# Where it makes vectors of a loop's trips, it adds the terms in another order.
_IN_ORDER = '_Pragma("clang loop vectorize(disable)") '


class IntelCpuRuntime(OpenCLRuntime):
    """Rewrites the kernels that those optimizations would reach."""

    def _program(self, text: str) -> Any:
        if _CALLS_SINE.search(text):
            text = _ONE_SINE + text
        if "LOCAL_BARRIER;" in text:
            text = _FLOAT_STEP.sub(r"\g<0>volatile ", text)
            text = _NEGATION.sub(rf"\1{_MINUS_ONE} * ", text)
        if _HAS_LOOP.search(text):
            text = text.replace("__kernel ", "__kernel __attribute__((intel_vec_len_hint(1))) ")
        return super()._program(text.replace("for (INDEX column", f"{_IN_ORDER}for (INDEX column"))
