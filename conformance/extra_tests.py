"""Runs the tests that ship with array-api-extra on xtensor, and counts the downloads.

A failure is excused only if extra_failures.toml gives its cause.
"""

import argparse
import os
import sys
from pathlib import Path

import array_api_extra

import xtensor as xt
from conformance.results import run_pytest, summarize

QUICK = ("test_linalg.py", "test_indexing.py")
_KNOWN = Path(__file__).with_name("extra_failures.toml")
_TESTS = Path(array_api_extra.__file__).parent / "tests" / "main"


def main(argv: list[str]) -> int:
    """Exit status 0 if every failure has a listed cause, 1 otherwise, 2 if it cannot run."""
    parser = argparse.ArgumentParser(
        prog="python -m conformance extra",
        description=__doc__,
        epilog="Other options, such as -k NAME, go to pytest.",
        allow_abbrev=False,
    )
    parser.add_argument("--device", default="cpu", help="xtensor's default device (default: cpu)")
    parser.add_argument("--quick", action="store_true", help="only two modules of tests")
    options, extra = parser.parse_known_args(argv)
    try:
        device = xt.Device(options.device)
    except (ValueError, xt.DeviceError) as error:
        parser.error(str(error))
    arguments = [
        *(str(_TESTS / name) for name in (QUICK if options.quick else [""])),
        *("-p", "conformance.extra_plugin", "--noconftest", "-W", "error"),
        *("-c", os.devnull, f"--rootdir={_TESTS}"),
    ]
    results = run_pytest([*arguments, *extra], str(device))
    if results is None:
        print("The tests did not run to their end; pytest's message is above.", file=sys.stderr)
        return 2
    return int(
        summarize(f"array-api-extra {array_api_extra.__version__}", results, device, _KNOWN) > 0
    )
