"""Models to and from ONNX files. Both functions need the extra `xtensor[onnx]`."""

from xtensor.onnx._reading.model import load
from xtensor.onnx._writing.export import export

__all__ = ["export", "load"]
