"""Exporting a function, and comparing it with what ONNX Runtime and the loader make of the file."""

import numpy as np
import onnx
import onnxruntime

import xtensor as xt
import xtensor.onnx
from xtensor._core import trees


def normal(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape).astype(dtype)


def runtime(path):
    """The file as ONNX Runtime's function of NumPy arrays."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [x.name for x in session.get_inputs()]
    return lambda *args: session.run(None, dict(zip(names, args, strict=True)))


def operators(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def agree(got, want, tolerance=1e-4, absolute=None):
    got, want = ([xt.to_numpy(x) for x in trees.leaves(tree)] for tree in (got, want))
    assert [(x.shape, x.dtype) for x in got] == [(x.shape, x.dtype) for x in want]
    for number, (ours, theirs) in enumerate(zip(got, want, strict=True)):
        if ours.dtype.kind == "f":
            atol = tolerance if absolute is None else absolute
            np.testing.assert_allclose(ours, theirs, tolerance, atol, err_msg=f"output {number}")
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=f"output {number}")


def round_trip(f, path, make, sizes=(3, 1, 2, 8), tolerance=1e-4, absolute=None, **options):
    """Export `f` at the first size, and check the file at all. `make(n)` gives the arguments."""
    xtensor.onnx.export(f, path, *map(xt.asarray, make(sizes[0])), **options)
    onnx.checker.check_model(path, full_check=True)
    run, loaded = runtime(path), xtensor.onnx.load(path)
    for size in sizes:
        args = make(size)
        want = f(*(xt.asarray(x, copy=True) for x in args))
        agree(run(*args), want, tolerance, absolute)
        agree(loaded(*map(xt.asarray, args)), want, tolerance, absolute)
