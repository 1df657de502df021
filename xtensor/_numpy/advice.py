"""What to use in place of a name of NumPy's that `xtensor` lacks."""

import numpy as np

from xtensor._numpy import table

_OURS = {
    **{"array": "asarray", "asanyarray": "asarray", "ascontiguousarray": "asarray"},
    **{"ndarray": "Array", "dtype": "DType", "issubdtype": "isdtype", "identity": "eye"},
    **{"concatenate": "concat", "append": "concat", "amax": "max", "amin": "min"},
    **{"around": "round", "fix": "trunc", "unique": "unique_values", "in1d": "isin"},
    **{"ravel": "reshape", "copy": "asarray", "trapz": "trapezoid", "row_stack": "vstack"},
    **{"fliplr": "flip", "flipud": "flip", "hsplit": "split", "vsplit": "split"},
    **{"diagonal": "linalg.diagonal", "inner": "tensordot", "vdot": "vecdot", "i0": "special.i0"},
    **{"flatnonzero": "nonzero", "partition": "top_k", "argpartition": "top_k"},
    **{"promote_types": "result_type", "savez": "save", "asnumpy": "to_numpy"},
    **{"cross": "linalg.cross"},
    **{"bool_": "bool", "int_": "int64", "intp": "int64", "intc": "int32", "half": "float16"},
    **{"single": "float32", "double": "float64", "csingle": "complex64", "cdouble": "complex128"},
    **dict.fromkeys(("scatter_add", "index_add", "segment_sum"), "add.at"),
}


def advice(name: str) -> str:
    """The end of the AttributeError's message."""
    theirs = None if name.startswith("_") else vars(np).get(name)
    ours = _OURS.get(name) or (table.UFUNCS.get(theirs) if callable(theirs) else None)
    if isinstance(ours, str):
        return f"; use xt.{ours}"
    if not callable(theirs) or isinstance(theirs, type):
        return ""
    if ours or table.row_of(theirs) or theirs in table.DESCRIBING:
        return f"; np.{name} takes xtensor arrays, and leaves them on their device"
    return f"; np.{name} computes on the host"
