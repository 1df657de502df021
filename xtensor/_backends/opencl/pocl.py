"""What PoCL, the OpenCL driver for CPUs, needs before it can be used."""

import shutil
from typing import Any

from xtensor._core.errors import DeviceError

PLATFORM = "Portable Computing Language"
_WHEEL = "PoCL 3.0-rc2  Linux, Release, RELOC, LLVM 14.0.6"  # the build that pip installs


def is_lost(platform: Any, device: Any) -> bool:
    """That build calls a newer CPU, such as Zen 5, "generic", and then refuses the name."""
    return _WHEEL in platform.version and device.version.endswith("linux-gnu-generic")


def check(platform: Any, device: Any) -> None:
    """Say what a device of PoCL's lacks to build kernels."""
    if is_lost(platform, device):
        raise DeviceError(
            "the PoCL of xtensor[pocl] is older than this CPU, and cannot build for it; install "
            "the system's PoCL (`apt install pocl-opencl-icd`) or Intel's OpenCL runtime for CPUs"
        )
    if platform.name == PLATFORM and not shutil.which("ld"):
        raise DeviceError("PoCL needs the linker `ld`, which is not on PATH; install binutils")
