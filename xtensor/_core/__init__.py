"""Arrays, dtypes, devices and the primitives that everything else is written in."""

# The array's methods call into modules that need its class, so it has to load first.
from xtensor._core import array  # noqa: F401
