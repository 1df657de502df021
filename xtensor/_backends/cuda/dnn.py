"""cuDNN's handle, and its graphs as launches."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from typing import Any

import cudnn

from xtensor._backends.cuda.runtime import CudaRuntime
from xtensor._core.dtypes import DType

_TYPES = {"float32": "FLOAT", "float16": "HALF", "bfloat16": "BFLOAT16"}


def data_type(dtype: DType) -> Any:
    """cuDNN's name for it."""
    return getattr(cudnn.data_type, _TYPES[dtype.name])


class Cudnn:
    """One handle, which one thread at a time may use."""

    def __init__(self, runtime: CudaRuntime) -> None:
        self._runtime, self._lock = runtime, threading.RLock()
        self._handle = runtime.call(cudnn.create_handle)

    @contextlib.contextmanager
    def planning(self) -> Iterator[None]:
        """The turn to make graphs, and to build their plans."""
        with self._lock, self._runtime.current():
            yield

    def graph(self, dtype: DType) -> Any:
        """An empty one for arrays of `dtype`, which computes in float32."""
        wide = data_type(dtype._wide)
        return cudnn.pygraph("graph", data_type(dtype), wide, wide, handle=self._handle)

    def execute(self, graph: Any, plan: int, addresses: list[int], workspace: int) -> None:
        """Queue a plan. The graph's tensors are numbered from 1, in the order of the addresses."""
        with self._lock:
            cudnn.set_stream(self._handle, self._runtime.stream.ptr)
            pointers = dict(enumerate(addresses, 1))
            self._runtime.call(graph.execute_plan_at_index, pointers, workspace, plan, self._handle)


def plans(graph: Any, room: int, choose: Callable[[], Any] = lambda: None) -> Iterator[int]:
    """The indices of the plans that need at most `room` bytes, each built when it is asked for.

    `choose` may first rule some out.
    """
    try:
        graph.validate()
        graph.build_operation_graph()
        graph.create_execution_plans([cudnn.heur_mode.A, cudnn.heur_mode.FALLBACK])
    except (cudnn.cudnnGraphNotSupportedError, RuntimeError):
        return
    choose()
    for index in range(graph.get_execution_plan_count()):
        with contextlib.suppress(cudnn.cudnnGraphNotSupportedError, RuntimeError):
            graph.build_plan_at_index(index)
            if graph.get_workspace_size_plan_at_index(index) <= room:
                yield index
