"""What `__array_namespace_info__()` tells about the library."""

from typing import Any

from xtensor._core import device as devices, dtypes
from xtensor._core.device import Device, narrowed, resolve
from xtensor._core.dispatch import current_tracer
from xtensor._core.dtypes import DType
from xtensor._core.layout import MAX_DIMENSIONS
from xtensor._namespace.data_types import isdtype


class Info:
    """The standard's inspection functions."""

    def capabilities(self) -> dict[str, Any]:
        """The optional features. While tracing, no shape may depend on data."""
        eager = current_tracer() is None
        return {
            "boolean indexing": eager,
            "data-dependent shapes": eager,
            "max dimensions": MAX_DIMENSIONS,
        }

    def default_device(self) -> Device:
        """Where arrays are created when no device is named."""
        return resolve(None)

    def default_dtypes(self, *, device: Device | str | None = None) -> dict[str, DType]:
        """The dtypes that arrays get on `device` when none is named."""
        return {
            "real floating": narrowed(dtypes.float64, resolve(device)),
            "complex floating": narrowed(dtypes.complex128, resolve(device)),
            "integral": dtypes.int64,
            "indexing": dtypes.int64,
        }

    def devices(self) -> tuple[Device, ...]:
        """Every device present."""
        return devices.devices()

    def dtypes(
        self, *, device: Device | str | None = None, kind: str | tuple[str, ...] | None = None
    ) -> dict[str, DType]:
        """The dtypes that `device` supports, by name; only those of `kind` if it is given."""
        return {
            dtype.name: dtype
            for dtype in dtypes.STANDARD
            if narrowed(dtype, resolve(device)) is dtype and (kind is None or isdtype(dtype, kind))
        }


def __array_namespace_info__() -> Info:
    """An object that describes xtensor's capabilities, devices and dtypes."""
    return Info()
