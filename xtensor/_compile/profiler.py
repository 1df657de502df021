"""`xt.profile`: where the device's time goes."""

import contextlib
import dataclasses
import json
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from xtensor._backends.target import target_of
from xtensor._compile.lowering import Operation
from xtensor._compile.tasks import describe
from xtensor._core import dispatch, pending, trees
from xtensor._core.array import Array
from xtensor._core.device import Device
from xtensor._core.dtypes import DType
from xtensor._core.layout import Shape
from xtensor._core.primitives import Primitive


@dataclasses.dataclass(frozen=True)
class Event:
    """One eager op, or one fused kernel or library call of a compiled function."""

    name: str
    device: Device
    shapes: tuple[Shape, ...]  # of the operands
    dtype: DType | None  # of the result
    is_compiled: bool
    start: float  # in seconds since the profile began
    seconds: float


class Profile:
    """What ran inside `with xt.profile()`. Print it for a table."""

    def __init__(self) -> None:
        self.events: list[Event] = []

    def table(self) -> str:
        """Calls and device time for each op, shapes and dtype, the most expensive first."""
        groups: dict[tuple[str, ...], list[float]] = {}
        for event in self.events:
            name = f"{event.name} (compiled)" if event.is_compiled else event.name
            key = (
                name,
                str(event.device),
                str(event.dtype or ""),
                " ".join(map(str, event.shapes[:4])),
            )
            groups.setdefault(key, []).append(event.seconds)
        rows = [("op", "calls", "total ms", "each µs", "device", "dtype", "shapes")]
        for (name, *details), times in sorted(groups.items(), key=lambda item: -sum(item[1])):
            figures = (
                str(len(times)),
                f"{sum(times) * 1e3:.3f}",
                f"{sum(times) / len(times) * 1e6:.1f}",
            )
            rows.append((name, *figures, *details))  # type: ignore[arg-type]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join(
            "  ".join(
                f"{cell:{align}{width}}"
                for cell, align, width in zip(row, "<>>><<<", widths, strict=True)
            ).rstrip()
            for row in rows
        )

    __str__ = table

    def save_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the events as JSON that chrome://tracing and Perfetto open."""
        events = [
            {
                "name": event.name,
                "cat": "compiled" if event.is_compiled else "eager",
                "ph": "X",
                "ts": event.start * 1e6,
                "dur": event.seconds * 1e6,
                "pid": 0,
                "tid": str(event.device),
                "args": {"shapes": event.shapes, "dtype": str(event.dtype)},
            }
            for event in self.events
        ]
        Path(path).write_text(json.dumps({"traceEvents": events}), encoding="utf-8")


class Profiler(dispatch.Interceptor):
    """Times each primitive, and each operation of a replay."""

    def __init__(self, profile: Profile) -> None:
        super().__init__()
        self._events, self._began = profile.events, time.perf_counter()

    def _time(self, device: Device, work: Callable[[], Any]) -> tuple[float, float]:
        device._backend.synchronize()
        return time.perf_counter() - self._began, target_of(device).time(work)

    def run(
        self,
        primitive: Primitive,
        device: Device,
        operands: tuple[Any, ...],
        params: dict[str, Any],
    ) -> Any:
        compute, results = super().run, []
        if primitive.is_program:
            return compute(primitive, device, operands, params)
        times = self._time(
            device, lambda: results.append(compute(primitive, device, operands, params))
        )
        if self.tracer is None:
            arrays = [x for x in (*trees.leaves(results), *operands) if isinstance(x, Array)]
            shapes = tuple(x._shape for x in operands if isinstance(x, Array)) or (
                arrays[0]._shape,
            )
            self._events.append(
                Event(primitive.name, device, shapes, arrays[0]._dtype, False, *times)
            )
        return results[0]

    def observe(self, operation: Operation, work: Callable[[], None]) -> None:
        """Run and time one operation of a replay."""
        made = {value for node in operation.nodes for value in node.results}
        views = [view for node in operation.nodes for view in node.views if view.value not in made]
        shapes, last = (
            tuple({v.value: v.shape for v in views}.values()),
            operation.nodes[-1].results[0],
        )
        times = self._time(last.device, work)
        self._events.append(
            Event(describe(operation.nodes), last.device, shapes, last.dtype, True, *times)
        )


@contextlib.contextmanager
def profile() -> Iterator[Profile]:
    """Time the ops that this thread runs inside the `with` block, eager or compiled.

    Each op is waited for, so the block runs slower than it would. Run the code once beforehand,
    or the times may include building kernels.
    """
    result = Profile()
    pending.compute_all()  # or the first op would be charged with earlier ones
    with dispatch.intercepting(Profiler(result)):
        yield result
