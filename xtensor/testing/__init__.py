"""Assertions for tests of code that uses xtensor. They copy their operands to the host."""

from xtensor.testing._assertions import assert_close, assert_equal

__all__ = ["assert_close", "assert_equal"]
