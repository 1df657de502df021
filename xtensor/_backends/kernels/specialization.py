"""Decides which kernels are built with their sizes written in, and which serve many shapes.

Sizes in the source make a kernel faster, but each shape then costs a build and the memory of a
loaded kernel, which PoCL never gives back. Both forms do the same arithmetic in the same order.
"""

import functools

from xtensor._backends.kernels import source
from xtensor._backends.kernels.schedule import Limits
from xtensor._core.locks import new_lock

# This many get their own form of one kernel at once. An eager model has a layout for each layer.
EARLY_PROGRAMS, EARLY_LAYOUTS = 8, 24
HOT_CALLS = 200  # a later one gets it after this many calls
_deciding = new_lock()


@functools.lru_cache(maxsize=4096)
def _early_forms(kernel: int) -> dict[bytes, "Specializer"]:
    """For the hash of a source: the words that were written into it, each with who asked."""
    return {}


class Specializer:
    """Chooses the kernels of one compiled program, or of one eager op on one layout."""

    def __init__(self, early: int | None = None) -> None:
        """It shares a kernel that `early` others have their own forms of; never, if None."""
        self._early, self._shares, self._calls = early, False, 0

    def form(self, text: str, words: bytes, pointers: int, limits: Limits) -> tuple[str, bytes]:
        """The source to build for a launch of `text` with `words`, and the words that it takes."""
        if limits.takes(pointers, words) and self._is_late(text, words):
            self._shares = True
            return text, words
        return source.with_words(text, words), b""

    def _is_late(self, text: str, words: bytes) -> bool:
        if self._early is None:
            return False
        with _deciding:
            forms = _early_forms(hash(text))
            askers = set(forms.values())
            if self in askers or len(askers) < self._early:
                forms.setdefault(words, self)
            return words not in forms

    def turns_hot(self) -> bool:
        """Count a call, and say whether the shared kernels are now worth replacing."""
        self._calls += 1
        return self._shares and self._calls % HOT_CALLS == 0  # a build that fails is put off
