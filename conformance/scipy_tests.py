"""Runs the Array API tests that ship with SciPy, apart from the slow ones, on xtensor.

A failure is excused only if scipy_failures.toml gives its cause.
"""

import argparse
import collections
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

import scipy

import xtensor as xt

PACKAGES = (
    *("_lib", "cluster", "constants", "differentiate", "fft", "integrate", "interpolate", "linalg"),
    *("ndimage", "optimize", "signal", "spatial", "special", "stats"),
)
QUICK = (
    *("special.tests.test_logsumexp", "fft.tests.test_basic", "fft.tests.test_helper"),
    *("stats.tests.test_entropy", "stats.tests.test_variation", "stats.tests.test_rank"),
    *("integrate.tests.test_quadrature", "signal.tests.test_windows"),
    "linalg.tests.test_procrustes",
    "cluster.tests.test_vq" if scipy.__version__.startswith("1.17") else "cluster.vq.tests.test_vq",
)
_KNOWN = Path(__file__).with_name("scipy_failures.toml")
_OUTCOMES = {"failure": "failed", "error": "failed", "skipped": "skipped"}
_TESTS_RAN = (0, 1)  # pytest's exit statuses for "all passed" and "some failed"


class Result(NamedTuple):
    """How one test ended."""

    test: str
    outcome: str
    message: str = ""


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m conformance scipy",
        description=__doc__,
        epilog="Other options, such as -k NAME, go to pytest. Off the cpu, the tests of SciPy's "
        "compiled parts are skipped, as SciPy does for any GPU; --host-code runs them too.",
        allow_abbrev=False,
    )
    parser.add_argument("--device", default="cpu", help="xtensor's default device (default: cpu)")
    parser.add_argument("--workers", type=int, default=1, help="processes (default: 1)")
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--quick", action="store_true", help="only ten modules of tests")
    choice.add_argument(
        "--only", nargs="+", metavar="MODULE", help="such as fft or stats.tests.test_rank"
    )
    return parser


def _run(modules: list[str], device: str, extra: list[str]) -> list[Result] | None:
    """The results, or None if pytest could not run the tests."""
    roots = [str(Path(file).parents[1]) for file in (xt.__file__, __file__)]
    environment = os.environ | {
        "SCIPY_ARRAY_API": "1",
        "XTENSOR_DEVICE": device,
        "PYTHONPATH": os.pathsep.join(filter(None, [*roots, os.environ.get("PYTHONPATH")])),
    }
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.xml")
        command = [
            *(sys.executable, "-m", "pytest", "--pyargs", *(f"scipy.{name}" for name in modules)),
            *("-p", "conformance.scipy_plugin", "-p", "no:cacheprovider", "-m", "not slow"),
            *(f"--junit-xml={report}",),
            *("-c", os.devnull, f"--rootdir={Path(scipy.__file__).parents[1]}"),
            *("-q", "--tb=no", "-rN", "--disable-warnings", *extra),
        ]
        status = subprocess.run(command, cwd=scratch, env=environment).returncode
        return _results(report) if status in _TESTS_RAN and report.exists() else None


def _results(report: Path) -> list[Result]:
    results = []
    for case in ElementTree.parse(report).iter("testcase"):
        name = "::".join(filter(None, (case.get("classname"), case.get("name"))))
        ends = (
            Result(name, _OUTCOMES[c.tag], c.get("message", "")) for c in case if c.tag in _OUTCOMES
        )
        results.append(next(ends, Result(name, "passed")))
    return results


def cause_of(failure: Result, kind: str) -> str | None:
    """The listed cause of a failure on a kind of device: both its test and its error must match."""
    for entry in tomllib.loads(_KNOWN.read_text(encoding="utf-8"))["failure"]:
        if (
            kind in entry["devices"]
            and any(re.search(pattern, failure.test) for pattern in entry["tests"])
            and re.search(entry["error"], failure.message)
        ):
            return " ".join(entry["cause"].split())
    return None


def summarize(results: list[Result], device: xt.Device) -> int:
    """Print the counts and the failures, and give the number of those without a listed cause."""
    causes = collections.defaultdict(list)
    counts = collections.defaultdict(collections.Counter)
    for result in results:
        counts[".".join(result.test.split(".")[:2])][result.outcome] += 1
        if result.outcome == "failed":
            causes[cause_of(result, device.kind)].append(result)
    unexplained = causes.pop(None, [])
    for cause, failures in causes.items():
        print(f"{len(failures)} known to fail: {cause}")
    for failure in unexplained:
        print(f"failed {failure.test}: {' '.join(failure.message.split())[:200]}")
    total = sum(counts.values(), collections.Counter())
    title = f"SciPy {scipy.__version__} on {device}"
    for name, count in [*sorted(counts.items()), (title, total)]:
        cells = (f"{count[each]:6} {each}" for each in ("passed", "failed", "skipped"))
        print(f"{name:24}", *cells)
    ran = total["passed"] + total["failed"]
    print(f"{total['passed'] / max(ran, 1):.2%} of the {ran} tests that ran passed")
    return len(unexplained)


def main(argv: list[str]) -> int:
    """Exit status 0 if every failure has a listed cause, 1 otherwise, 2 if it cannot run."""
    parser = _parser()
    options, extra = parser.parse_known_args(argv)
    if options.workers < 1:
        parser.error("--workers must be at least 1")
    try:
        device = xt.Device(options.device)
    except (ValueError, xt.DeviceError) as error:
        parser.error(str(error))
    if options.workers > 1:
        extra.append(f"--numprocesses={options.workers}")
    modules = options.only or (QUICK if options.quick else PACKAGES)
    results = _run([name.removeprefix("scipy.") for name in modules], str(device), extra)
    if results is None:
        print("The tests did not run to their end; pytest's message is above.", file=sys.stderr)
        return 2
    return int(summarize(results, device) > 0)
