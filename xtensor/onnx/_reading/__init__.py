"""From an ONNX file to a function made of ordinary xtensor ops."""
