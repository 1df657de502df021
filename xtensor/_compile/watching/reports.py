"""Has Python report each instruction of a frame that `sys.settrace` follows.

From Python 3.12 on, `f_trace_opcodes` is not safe beside other threads. In 3.12 it crashes a
thread that is not being traced, and in 3.13 such a thread turns the reports off for all who run the
same function. So these versions report through `sys.monitoring`.
"""

import sys
from collections import Counter
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any

from xtensor._core.locks import new_lock

Tracing = Callable[[FrameType, str, Any], Any]

if sys.version_info < (3, 12):

    def start(frame: FrameType, listener: Tracing) -> None:
        """Call `listener`, which has to be among the frame's trace functions, at each step."""
        frame.f_trace_opcodes = True

    def stop(frame: FrameType) -> None:
        """End all reports about `frame`."""
        frame.f_trace_opcodes = False

else:
    _TOOL = 4  # one of the two numbers that Python keeps for no kind of tool
    _INSTRUCTION = sys.monitoring.events.INSTRUCTION
    _listeners: dict[FrameType, list[Tracing]] = {}
    _running: Counter[int] = Counter()  # frames with listeners, by the identity of their code
    _lock = new_lock()

    def _report(code: CodeType, offset: int) -> None:
        frame = sys._getframe(1)
        for listener in _listeners.get(frame, ()):
            listener(frame, "opcode", None)

    def start(frame: FrameType, listener: Tracing) -> None:
        """Call `listener`, which has to be among the frame's trace functions, at each step."""
        with _lock:
            if sys.monitoring.get_tool(_TOOL) != "xtensor":
                sys.monitoring.use_tool_id(_TOOL, "xtensor")
                sys.monitoring.register_callback(_TOOL, _INSTRUCTION, _report)
            _running[id(frame.f_code)] += frame not in _listeners
            _listeners.setdefault(frame, []).append(listener)
            sys.monitoring.set_local_events(_TOOL, frame.f_code, _INSTRUCTION)

    def stop(frame: FrameType) -> None:
        """End all reports about `frame`."""
        with _lock:
            if _listeners.pop(frame, None):
                _running[id(frame.f_code)] -= 1
                if not _running[id(frame.f_code)]:
                    del _running[id(frame.f_code)]
                    sys.monitoring.set_local_events(_TOOL, frame.f_code, 0)
