"""Arrays, dtypes, devices and the primitives that everything else is written in."""
