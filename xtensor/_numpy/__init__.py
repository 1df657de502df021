"""NumPy's own functions on xtensor arrays: `table` maps the names, `protocols` takes the calls."""
