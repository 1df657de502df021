"""Functions that the standard lacks, with NumPy's meaning."""

from xtensor._extras.arrangement import array_split, diag, logspace, pad, put_along_axis, split
from xtensor._extras.contraction import convolve, einsum
from xtensor._extras.missing import (
    allclose,
    isclose,
    nan_to_num,
    nanargmax,
    nanargmin,
    nanmax,
    nanmean,
    nanmin,
    nanprod,
    nanstd,
    nansum,
    nanvar,
)
from xtensor._extras.order_statistics import (
    bincount,
    median,
    nanmedian,
    nanquantile,
    quantile,
    top_k,
)

__all__ = [
    "allclose",
    "array_split",
    "bincount",
    "convolve",
    "diag",
    "einsum",
    "isclose",
    "logspace",
    "median",
    "nan_to_num",
    "nanargmax",
    "nanargmin",
    "nanmax",
    "nanmean",
    "nanmedian",
    "nanmin",
    "nanprod",
    "nanquantile",
    "nanstd",
    "nansum",
    "nanvar",
    "pad",
    "put_along_axis",
    "quantile",
    "split",
    "top_k",
]
