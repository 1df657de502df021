"""Mesa's llvmpipe, a GPU in software, which silently ends a thread's loops after 65,535 trips.

Plans stay below that where they can. Every kernel checks, so the rest is an error at the next read.
"""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from xtensor._backends.opencl.runtime import OpenCLRuntime
from xtensor._core import dtypes
from xtensor._core.array import Array
from xtensor._core.errors import DeviceError
from xtensor._core.storage import Storage

_TRIPS = 65_535
_KERNEL = re.compile(r"(.*typedef struct \{)( i64 word\[.*? run\()(.*)\}\s*", re.S)
# It compares a widened int with a constant of 64 bits wrongly, so it must not know those.
_WIDE_CONSTANT = re.compile(r"(?<=\(i64\))\d+UL")
# Once the trips are used up, each loop ends after its first. No compiler knows `zero` to be 0.
_CHECK = """
finished:;
    i64 trips = words.zero;
    while (trips < 3) trips++;
    if (trips + words.zero != 3) *was_cut_short = 1;
}"""


class LlvmpipeRuntime(OpenCLRuntime):
    """Kernels take one more array, in front: a flag, whose offset is a word that is zero."""

    def __init__(self, index: int) -> None:
        super().__init__(index)
        # A group's threads are the lanes of its vectors, so it wants a GPU's kernels.
        limits = self.limits._replace(is_gpu=True, trips=_TRIPS, pointers=self.limits.pointers - 1)
        self.limits = limits.with_group_size(limits.group_size)
        nowhere: Any = None  # the device has no back end yet
        flag = Storage(self.allocate(4), 1, dtypes.int32, nowhere)
        self._flag = Array(flag, dtypes.int32, (), ())
        self.write(self._flag, np.zeros((), np.int32))

    def _program(self, text: str) -> Any:
        if found := _KERNEL.fullmatch(text):
            body = found[3].replace("return;", "goto finished;")
            body = _WIDE_CONSTANT.sub(r"(\g<0> + words.zero)", body)
            # Told that a constant is zero, it would drop `x + 0`, which turns -0 into 0.
            for sign, bits in (("", ""), ("-", " | 0x80000000u")):
                body = body.replace(f"= ({sign}0x0.0p+0f);", f"= as_float((u32)words.zero{bits});")
            text = f"{found[1]} i64 zero;{found[2]}GLOBAL i32 *was_cut_short, {body}{_CHECK}"
        return super()._program(text)

    def _arguments(self, words: bytes, arrays: Sequence[Array]) -> list[Any]:
        return super()._arguments(words, [self._flag, *arrays])

    def read(self, source: Array, data: NDArray[np.generic]) -> None:
        super().read(source, data)
        self._refuse_if_cut_short()

    def finish(self) -> None:
        super().finish()
        self._refuse_if_cut_short()

    def _refuse_if_cut_short(self) -> None:
        flag = np.zeros((), np.int32)
        with self._turn:
            super().read(self._flag, flag)
            if flag:
                self.write(self._flag, np.zeros_like(flag))
                raise DeviceError(
                    f"{self.device} ({self.name}) stopped a kernel after {_TRIPS:,} trips of its "
                    "loops, so the results since the last read are wrong; use smaller arrays, or "
                    "another driver such as PoCL"
                )
