"""Graphs of primitives: the tracer that records them, and the interpreter that runs them."""
