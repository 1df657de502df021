"""An array's description without its data."""

import dataclasses

from xtensor._core.dtypes import DType, as_dtype
from xtensor._core.layout import Shape, as_shape


@dataclasses.dataclass(frozen=True)
class ArraySpec:
    """A shape and a dtype, in place of an array: for `xt.trace`, and for a custom op's results."""

    shape: Shape
    dtype: DType

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", as_shape("ArraySpec", self.shape))
        object.__setattr__(self, "dtype", as_dtype(self.dtype))
