"""The line of the user's program that is being run."""

import functools
import linecache
import sys
import sysconfig
from pathlib import Path
from types import FrameType
from typing import NamedTuple

_PACKAGE = Path(__file__).parent.parent
# Found on import: in Python 3.11 sysconfig fails if two threads are the first to use it.
_LIBRARIES = sysconfig.get_path("purelib"), sysconfig.get_path("stdlib")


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
def _distance(file: str) -> int:
    """0 for the user's files, 1 for installed libraries, 2 for our own."""
    path = Path(file)
    if path.is_relative_to(_PACKAGE):
        return 2
    return int(any(map(path.is_relative_to, _LIBRARIES)))


def user_line() -> Origin:
    """The innermost frame in the user's files; failing that, in another library."""
    best = sys._getframe()
    frame: FrameType | None = best
    while frame is not None and _distance(best.f_code.co_filename):
        if _distance(frame.f_code.co_filename) < _distance(best.f_code.co_filename):
            best = frame
        frame = frame.f_back
    return Origin(best.f_code.co_filename, best.f_lineno)
