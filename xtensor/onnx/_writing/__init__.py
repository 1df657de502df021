"""From a function to an ONNX file: trace, translate, free the batch size, serialize."""
