"""Compares a file's graph with the function's trace on made-up inputs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from xtensor._core import dispatch, dtypes, host
from xtensor._core.device import Device
from xtensor._core.exchange import to_numpy
from xtensor._core.layout import Shape
from xtensor._core.precision import without_autocast
from xtensor._core.spec import ArraySpec
from xtensor.onnx._reading.model import LoadedModel
from xtensor.onnx._writing.batch import Mismatch
from xtensor.onnx._writing.tracing import Input, Trace

_TRIALS = 4
_FEW_ELEMENTS = 1024  # among so few, two different functions can agree by chance


@without_autocast
def agrees(
    loaded: LoadedModel, trace: Trace, inputs: list[tuple[Input, int | None]], size: int
) -> bool:
    """Whether both give the same at this batch size. Each input comes with its batch axis."""
    generator = np.random.default_rng(0)
    is_small = any(value.size <= _FEW_ELEMENTS for value in trace.inputs)
    # The last bit of a float32 can tip a rounding to a half, which shows in all that follows.
    halves = {y.dtype for node in trace.nodes for y in node.results if y.dtype._is_half}
    tolerance = max((2 * float(dtype._finfo.eps) for dtype in halves), default=1e-4)
    for trial in range(_TRIALS if is_small else 2):
        data = [_sample(x, x.shape(axis, size), axis, generator, trial) for x, axis in inputs]
        try:
            wanted = trace.run(data)
        except (IndexError, ValueError) as error:
            if trial:  # only the first stays within the example's range
                continue
            raise Mismatch(f"checking it at batch size {size} fails with {error!r}") from None
        try:
            got = loaded.run([host.share(x) for x in data], Device("cpu"))
        except (IndexError, ValueError):
            return False
        pairs = zip(map(to_numpy, got), wanted, strict=False)
        if len(got) != len(wanted) or not all(_close(*pair, tolerance) for pair in pairs):
            return False
    return True


def _sample(x: Input, shape: Shape, axis: int | None, generator: Any, trial: int) -> NDArray[Any]:
    """Values like the example's, in which the rows differ."""
    if isinstance(x.example, ArraySpec) or 0 in x.example.shape:
        data = np.zeros(shape, x.dtype._numpy)
    elif axis is None:
        data = to_numpy(x.example)
    else:
        data = to_numpy(x.example).take(np.arange(shape[axis]), axis, mode="wrap")
    if x.dtype.kind == "f":
        scales = generator.uniform(-2, 2, shape) if trial else generator.uniform(0.75, 1, shape)
        data = data * scales if data.any() else generator.uniform(-1, 1, shape) * (1 + trial)
    elif trial:  # 0 and 1 are fit for an index, a length or a mask
        data = np.where(generator.random(shape) < 0.5, data, data == 0)
    return np.array(dispatch.quiet.copy().run(host.converted, data, x.dtype), order="C")


def _close(got: NDArray[Any], wanted: NDArray[Any], tolerance: float) -> bool:
    if got.shape != wanted.shape or got.dtype != wanted.dtype:
        return False
    if dtypes.kind_of(got.dtype) != "f":
        return np.array_equal(got, wanted)
    got, wanted = got.astype(np.float64), wanted.astype(np.float64)
    scale = float(np.abs(wanted[np.isfinite(wanted)]).max(initial=0))
    return np.allclose(got, wanted, rtol=tolerance, atol=tolerance * scale + 1e-6, equal_nan=True)
