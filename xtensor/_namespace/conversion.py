"""The standard's conversions. They are written in the core, which converts indices and weights."""

from xtensor._core.conversion import asarray as asarray, from_dlpack as from_dlpack
