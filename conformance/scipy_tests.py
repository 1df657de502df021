"""Runs the Array API tests that ship with SciPy, apart from the slow ones, on xtensor.

A failure is excused only if scipy_failures.toml gives its cause.
"""

import argparse
import os
import sys
from pathlib import Path

import scipy

import xtensor as xt
from conformance import results
from conformance.results import Result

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
    arguments = [
        *("--pyargs", *(f"scipy.{name}" for name in modules)),
        *("-p", "conformance.scipy_plugin", "-m", "not slow"),
        *("-c", os.devnull, f"--rootdir={Path(scipy.__file__).parents[1]}"),
    ]
    return results.run_pytest([*arguments, *extra], device, SCIPY_ARRAY_API="1")


def cause_of(failure: Result, kind: str) -> str | None:
    """The listed cause of a failure on a kind of device."""
    return results.cause_of(failure, kind, _KNOWN)


def summarize(outcomes: list[Result], device: xt.Device) -> int:
    """Print the counts and the failures, and give the number of those without a listed cause."""
    return results.summarize(f"SciPy {scipy.__version__}", outcomes, device, _KNOWN)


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
    outcomes = _run([name.removeprefix("scipy.") for name in modules], str(device), extra)
    if outcomes is None:
        print("The tests did not run to their end; pytest's message is above.", file=sys.stderr)
        return 2
    return int(summarize(outcomes, device) > 0)
