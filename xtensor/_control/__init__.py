"""Transforms that decide how a function's ops are run."""
