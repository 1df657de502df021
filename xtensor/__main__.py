"""`python -m xtensor` lists the devices, and says why any kind is missing."""

import argparse
import platform
import sys
from collections.abc import Sequence

import xtensor
from xtensor import _check
from xtensor._core.device import KINDS, Device, count_devices
from xtensor._core.errors import DeviceError


def _passes(device: Device) -> bool:
    """Print a line for each family of kernels."""
    if runtime := getattr(device._backend, "runtime", None):
        print(f"{'':10}{runtime.identity}\n{'':10}{runtime.limits}")
    faults = []
    for name in _check.FAMILIES:
        print(f"{'':10}{name:20}", end="", flush=True)  # first, since a driver may crash
        faults.append(_check.fault(name, device))
        print(faults[-1] or "ok", flush=True)
    return not any(faults)


def main(argv: Sequence[str] = ()) -> int:
    """Print each device, or each kind that has none. The status is 1 if one fails its check."""
    parser = argparse.ArgumentParser(prog="python -m xtensor", description=__doc__)
    parser.add_argument(
        "--check", action="store_true", help="compare each device's kernels with NumPy"
    )
    checks, failed = parser.parse_args(argv).check, []
    print(f"xtensor {xtensor.__version__}, Array API {xtensor.__array_api_version__}")
    if checks:
        print(f"Python {platform.python_version()} on {platform.platform()}")
    for kind in KINDS:
        try:
            count = count_devices(kind)
        except DeviceError as error:
            print(f"{kind:10}missing: {error}")
            continue
        for name in (f"{kind}:{index}" for index in range(count)):
            try:
                device = Device(name)
            except DeviceError as error:
                print(f"{name:10}unusable: {error}")
                failed.append(name)
                continue
            precision = "" if device._backend.has_doubles else ", no float64"
            print(f"{device!s:10}{device.name}{precision}")
            if checks and not _passes(device):
                failed.append(str(device))
    if checks:
        print(f"Do not use {', '.join(failed)}." if failed else "Every device agrees with NumPy.")
    return int(checks and bool(failed))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
