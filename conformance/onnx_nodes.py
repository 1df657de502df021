"""Runs ONNX's own tests of each operator through `xtensor.onnx.load`.

A case is right if shapes, dtypes and values agree at the case's own tolerance, and refused if an
error says what is not supported. Any other error is a crash. A case is disputed if xtensor misses
its expected values, but ONNX's own evaluator or ONNX Runtime gives xtensor's. Of one that
draws random numbers, only shapes and dtypes can be compared, so it does not count as right.
"""

import argparse
import collections
import re
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx.backend.test.case.node import collect_testcases
from onnx.reference import ReferenceEvaluator
from onnx.reference.ops import op_softmax

import xtensor as xt
import xtensor.onnx
from xtensor._core.dtypes import kind_of

_VERDICTS = ("right", "refused", "disputed", "random", "crashed", "wrong")
_REFUSAL = "not supported|only .* supported|no double precision"
_DRAWS = re.compile("Random|Bernoulli|Multinomial")
_LEAST_RTOL = {"bfloat16": 2**-6}  # as in onnx.backend.test.runner: 1e-3 is less than one step


def _runtime(model):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    content = model.SerializeToString()
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def _with_softmax_rounded_once(model):
    class Softmax(op_softmax.Softmax):
        op_domain = ""

        def _run(self, x, axis=None):
            return (super()._run(x.astype(np.float32), axis)[0].astype(x.dtype),)

    return ReferenceEvaluator(model, new_ops=[Softmax])


class _InDoubles(ReferenceEvaluator):
    def run(self, names, inputs):
        wide = {k: x.astype(np.float64) if x.dtype.kind == "f" else x for k, x in inputs.items()}
        return [y.astype(np.float32) for y in super().run(names, wide)]


# The cases that may be disputed, each with the program that has to bear xtensor out.
_WITNESSES = {
    # The case's graph is a formula that rounds to 0, and its values are the exact operator's.
    "logsoftmax_small_log_probability.*expanded": ReferenceEvaluator,
    # The values come from a Softmax that rounds each of its steps to float16.
    "attention_4d_causal_fp16_expanded": _with_softmax_rounded_once,
    # The values have float32's rounding errors, above the tolerance, where the transform is 0.
    "dft_inverse": _InDoubles,
    # The values divide by cells that lie beyond the padding.
    "averagepool_3d_dilations.*count_include_pad_is_1_ceil_mode_is_True": _runtime,
}


def _plain(value):
    is_proto = isinstance(value, onnx.TensorProto)
    return np.array(onnx.numpy_helper.to_array(value) if is_proto else value)


def _difference(results, expected, case) -> str:
    for got, wanted in zip(results, map(_plain, expected), strict=True):
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            return f"{got.dtype}{got.shape}, not {wanted.dtype}{wanted.shape}"
        differs = got != wanted
        if kind_of(wanted.dtype) == "f":
            rtol = max(case.rtol, _LEAST_RTOL.get(wanted.dtype.name, 0))
            exact = got.astype(np.float64), wanted.astype(np.float64)
            differs = ~np.isclose(*exact, rtol, case.atol, equal_nan=True)
        if differs.any():
            firsts = got[differs][:3], wanted[differs][:3]
            return f"{differs.sum()} of {got.size} differ: {firsts[0]}, not {firsts[1]}"
    return ""


def _is_disputed(case, inputs, results) -> bool:
    return any(
        not _difference(results, witness(case.model).run(None, inputs), case)
        for pattern, witness in _WITNESSES.items()
        if re.search(pattern, case.name)
    )


def judge(case, path: Path, device: xt.Device) -> tuple[str, str]:
    """The verdict on one case, and its reason. The case's model is written to `path`."""
    onnx.save(case.model, path)
    try:
        model = xtensor.onnx.load(path)
        for values, expected in case.data_sets:
            inputs = dict(zip(model.input_names, map(_plain, values), strict=True))
            with xt.default_device(device):
                got = model(*map(xt.asarray, inputs.values()))
            results = list(map(xt.to_numpy, got if isinstance(got, tuple) else [got]))
            if any(_DRAWS.match(node.op_type) for node in case.model.graph.node):
                blank = ([np.zeros_like(_plain(y)) for y in each] for each in (results, expected))
                text = _difference(*blank, case)
                return "wrong" if text else "random", text
            if text := _difference(results, expected, case):
                return "disputed" if _is_disputed(case, inputs, results) else "wrong", text
    except Exception as error:
        if isinstance(error, (TypeError, ValueError)) and re.search(_REFUSAL, str(error)):
            return "refused", str(error)
        return "crashed", repr(error)
    finally:
        path.unlink()
    return "right", ""


def main(argv: list[str]) -> int:
    """Exit status 0 if no case is wrong or crashes, 1 if one does, 2 if it cannot run."""
    parser = argparse.ArgumentParser(prog="python -m conformance onnx", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="of the cases' names (default: all)")
    parser.add_argument("--device", default="cpu", help="where they run (default: cpu)")
    options = parser.parse_args(argv)
    try:
        device, pattern = xt.Device(options.device), re.compile(options.pattern)
    except (ValueError, re.error, xt.DeviceError) as error:
        parser.error(str(error))
    with warnings.catch_warnings(action="ignore"):  # making the cases overflows on purpose
        cases = [case for case in collect_testcases(None) if pattern.search(case.name)]
    if not cases:
        parser.error(f"no case's name matches {options.pattern!r}")
    counts, missing = collections.Counter(), collections.Counter()
    with tempfile.TemporaryDirectory() as folder:
        for case in cases:
            verdict, text = judge(case, Path(folder, "model.onnx"), device)
            counts[verdict] += 1
            if verdict == "refused":
                lines = text.split("\n  ")[1:] or [text]
                missing.update({re.split("=|, at ", line)[0] for line in lines})
            elif verdict != "right":
                print(verdict, case.name, text, flush=True)
    if missing:
        print("Most often refused:", "; ".join(f"{k} ({n})" for k, n in missing.most_common(15)))
    totals = ", ".join(f"{counts[verdict]} {verdict}" for verdict in _VERDICTS)
    print(f"onnx {onnx.__version__} on {device}: {len(cases)} cases, {totals}")
    # A loader that refuses everything has no wrong case either.
    return int(
        bool(counts["crashed"] or counts["wrong"] or not (counts["right"] or options.pattern))
    )
