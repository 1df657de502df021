"""What xarray looks for under NumPy's path `lib`."""

from xtensor.lib import stride_tricks

__all__ = ["stride_tricks"]
