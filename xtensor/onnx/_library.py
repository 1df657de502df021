"""The `onnx` package, which is imported on first use."""

from typing import Any


def onnx_library() -> Any:
    """The package, or an error that says how to get it."""
    try:
        import onnx
    except ImportError as error:
        raise ImportError("ONNX files need the onnx package; install xtensor[onnx]") from error
    return onnx
