"""What PoCL, the OpenCL driver for CPUs, needs before it can be used."""

import ctypes
import shutil
from pathlib import Path
from typing import Any

from xtensor._core.errors import DeviceError

# The build that pip installs, and where its device keeps the name of the CPU to compile for.
_WHEEL = "PoCL 3.0-rc2  Linux, Release, RELOC, LLVM 14.0.6"
_CPU_NAME_OFFSET = 640


def prepare(device: Any) -> None:
    """Make a device of PoCL's ready to build kernels, or say what it lacks."""
    if not shutil.which("ld"):
        raise DeviceError("PoCL needs the linker `ld`, which is not on PATH; install binutils")
    if _WHEEL in device.platform.version and device.version.endswith(
        "x86_64-unknown-linux-gnu-generic"
    ):
        _name_the_cpu(device)


def _name_the_cpu(device: Any) -> None:
    """That build calls a newer CPU, such as Zen 5, "generic", and then refuses the name.

    It has no setting for this, so the name is overwritten with a shorter one of an older CPU that
    has the same vectors.
    """
    flags = Path("/proc/cpuinfo").read_text().split()
    name = b"skx" if "avx512vl" in flags else b"haswell" if "avx2" in flags else b"x86-64"
    address = ctypes.c_size_t.from_address(device.int_ptr + _CPU_NAME_OFFSET).value
    if ctypes.string_at(address) == b"generic":
        ctypes.memmove(address, name + b"\0", len(name) + 1)
