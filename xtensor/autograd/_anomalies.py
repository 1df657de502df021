"""Finding the first operation that makes a NaN or an infinity."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from xtensor._core import dispatch
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.origin import Origin, user_line
from xtensor._core.primitives import EMPTY, UPLOAD, Primitive
from xtensor.autograd._cotangents import Cotangents


class Detector(dispatch.Interceptor):
    """Compares each operation's results with its operands, on the host."""

    is_paused, wants_each_op = False, True

    def _worst(self, values: Iterable[Any]) -> int:
        """0 if all are finite, 1 for an infinity, 2 for a NaN."""
        worst = 0
        for value in values:
            data = self.read(value) if isinstance(value, Array) else value
            if data is not None and not np.isfinite(data).all():
                worst = max(worst, 1 + bool(np.isnan(data).any()))
        return worst

    def run(
        self,
        primitive: Primitive,
        device: Device,
        operands: tuple[Any, ...],
        params: dict[str, Any],
    ) -> Any:
        result = super().run(primitive, device, operands, params)
        if not self.is_paused and primitive not in (EMPTY, UPLOAD) and self.tracer is None:
            made = self._worst(result if isinstance(result, (tuple, list)) else [result])
            if made and made > self._worst(operands):
                raise _report(made, primitive.name, user_line())
        return result

    def watched(
        self, step: Callable[[Cotangents], None], name: str, origin: Origin
    ) -> Callable[[Cotangents], None]:
        """A step of the backward pass, checked as a whole: a zero may yet absorb what is inside."""

        def checked(cotangents: Cotangents) -> None:
            was_paused, self.is_paused = self.is_paused, True
            touched: list[Array] = []
            cotangents.touched = touched
            try:
                step(cotangents)
            finally:
                self.is_paused, cotangents.touched = was_paused, None
            if self.tracer is None and (made := self._worst(touched)):
                raise _report(made, f"the gradient of {name}", origin)

        return checked

    def checked(self, push: Callable[[], Any], name: str, origin: Origin) -> Any:
        """The tangents that `push` gives, with a report in place of each that is not finite."""

        def judged(t: Array | None) -> Any:
            made = self._worst([t]) if self.tracer is None else 0
            return _report(made, f"the gradient of {name}", origin) if made else t

        was_paused, self.is_paused = self.is_paused, True
        try:
            found = push()
        finally:
            self.is_paused = was_paused
        return list(map(judged, found)) if isinstance(found, list) else judged(found)


def _report(worst: int, what: str, origin: Origin) -> FloatingPointError:
    value = "a NaN" if worst == 2 else "an infinity"
    return FloatingPointError(f"{what} made {value} at {origin.quoted()}")


@contextlib.contextmanager
def detect_anomaly() -> Iterator[None]:
    """Raise FloatingPointError at the first op that makes a NaN or infinity, forward or backward.

    The message names the op and the line that called it. Every result is read on the host and
    compiled functions run eagerly, so this is for debugging only.
    """
    with dispatch.intercepting(Detector()):
        yield
