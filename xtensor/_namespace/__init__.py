"""The standard's functions, one file to a chapter. Each checks, promotes and calls primitives.

Importing it completes the core, with the methods of `Array`, and the ways to the back ends and to
the kernel generator, which load at their first use.
"""

import functools
import importlib

from xtensor._core.composite import Composite
from xtensor._core.device import KINDS, plug_ins
from xtensor._namespace import methods  # noqa: F401

for _kind in KINDS:
    plug_ins[_kind] = functools.partial(importlib.import_module, f"xtensor._backends.{_kind}")
Composite.make_kernel = lambda *a: importlib.import_module("xtensor._graph.single_kernel").make(*a)
