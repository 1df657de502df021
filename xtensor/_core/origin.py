"""The line of the user's program that is being run."""

import dis
import functools
import linecache
import sys
import sysconfig
from pathlib import Path
from types import CodeType, FrameType, ModuleType
from typing import Any, NamedTuple

_PACKAGE = Path(__file__).parent.parent
# Found on import: in Python 3.11 sysconfig fails if two threads are the first to use it.
_LIBRARIES = sysconfig.get_path("purelib"), sysconfig.get_path("stdlib")
USER, LIBRARY, OURS = range(3)


class Origin(NamedTuple):
    """A place in a source file."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"

    def quoted(self) -> str:
        """The place and, if the file is at hand, its text."""
        text = linecache.getline(self.file, self.line).strip()
        return f"{self}: `{text}`" if text else str(self)


@functools.cache
def author(file: str) -> int:
    """Whose code a file is: the USER's, an installed LIBRARY's, or OURS."""
    path = Path(file)
    if path.is_relative_to(_PACKAGE):
        return OURS
    is_installed = file.startswith("<frozen ") or "site-packages" in path.parts
    return LIBRARY if is_installed or any(map(path.is_relative_to, _LIBRARIES)) else USER


def author_of(code: Any) -> int:
    """The `author` of a class, a function or a module."""
    is_module = isinstance(code, ModuleType)
    module = code if is_module else sys.modules.get(getattr(code, "__module__", ""))
    if module is None or module.__name__ == "__main__":
        return USER
    file = vars(module).get("__file__")
    return author(file) if file else LIBRARY if module.__spec__ else USER


def user_line() -> Origin:
    """The innermost frame in the user's files; failing that, in another library."""
    frame = best = sys._getframe()
    nearest = OURS
    while nearest != USER and frame.f_back is not None:
        frame = frame.f_back
        if (own := author(frame.f_code.co_filename)) < nearest:
            best, nearest = frame, own
    return Origin(best.f_code.co_filename, best.f_lineno)


def is_formatting(frame: FrameType) -> bool:
    """Whether a frame is at a `%`, which takes an array for a float only in `"%f" % x`."""
    return frame.f_lasti in _percent_signs(frame.f_code)


@functools.lru_cache(256)
def _percent_signs(code: CodeType) -> set[int]:
    steps = dis.get_instructions(code)
    return {each.offset for each in steps if each.argrepr in ("%", "%=") and "OP" in each.opname}
