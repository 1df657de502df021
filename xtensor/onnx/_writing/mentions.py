"""The integers that a function's code may compare with the batch size."""

import dis
import functools
import re
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any

_LIBRARIES = sys.stdlib_module_names | {"xtensor", "numpy", "array_api_compat", "array_api_extra"}
_DEPTH = 3  # as in self.config.sizes[0]
_LONGEST = 32  # a longer collection is data


def mentioned(call: Callable[[], object]) -> set[int]:
    """The constants, variables and named attributes of the code that decides things in `call`."""
    found: set[int] = set()
    variables: dict[CodeType, set[int]] = {}  # of its last call, or a loop would give hundreds

    def on_call(frame: FrameType, event: str, arg: Any) -> Any:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in _LIBRARIES or not _decides(frame.f_code):
            return None
        frame.f_trace_lines = False
        return on_return

    def on_return(frame: FrameType, event: str, arg: Any) -> Any:
        code = frame.f_code
        named = map(frame.f_globals.get, code.co_names)
        values = [*code.co_consts, *frame.f_locals.values(), *named]
        variables[code] = {abs(value) for value in values if isinstance(value, int)}
        for value in values:
            found.update(_inside(value, code.co_names, _DEPTH))
        return on_return

    previous = sys.gettrace()
    sys.settrace(on_call)
    try:
        call()
    finally:
        sys.settrace(previous)
    return found.union(*variables.values())


@functools.lru_cache
def _decides(code: CodeType) -> bool:
    """Whether the code compares, branches, slices, or looks something up in a table."""
    operations = " ".join(each.opname for each in dis.get_instructions(code))
    return "get" in code.co_names or bool(
        re.search("COMPARE|CONTAINS|IF_TRUE|IF_FALSE|SLICE", operations)
    )


def _inside(value: Any, names: tuple[str, ...], depth: int) -> Iterator[int]:
    for part in _parts(value, names):
        if isinstance(part, int):
            yield abs(part)
        elif depth > 1:
            yield from _inside(part, names, depth - 1)


def _parts(value: Any, names: tuple[str, ...]) -> list[Any]:
    if isinstance(value, range):
        return [value.start, value.stop]
    if isinstance(value, (tuple, list, set, frozenset, dict)):
        if len(value) > _LONGEST:
            return []
        return [*value, *value.values()] if isinstance(value, dict) else list(value)
    holders = map(vars, (value, *type(value).__mro__)) if type(value).__dictoffset__ else ()
    return [holder[name] for holder in holders for name in names if name in holder]
