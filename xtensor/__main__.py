"""`python -m xtensor` lists the devices, and says why any kind is missing."""

import xtensor
from xtensor._core.device import KINDS, Device, count_devices
from xtensor._core.errors import DeviceError


def main() -> None:
    """Print one line for each device, or for each kind that has none."""
    print(f"xtensor {xtensor.__version__}, Array API {xtensor.__array_api_version__}")
    for kind in KINDS:
        try:
            count = count_devices(kind)
        except DeviceError as error:
            print(f"{kind:10}missing: {error}")
            continue
        for name in (f"{kind}:{index}" for index in range(count)):
            try:
                device = Device(name)
                precision = "" if device._backend.has_doubles else ", no float64"
                print(f"{device!s:10}{device.name}{precision}")
            except DeviceError as error:
                print(f"{name:10}unusable: {error}")


if __name__ == "__main__":
    main()
