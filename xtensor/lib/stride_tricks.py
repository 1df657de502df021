"""Views whose elements overlap."""

from xtensor.lib._windows import sliding_window_view

__all__ = ["sliding_window_view"]
