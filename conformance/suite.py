"""Runs a checkout of the official suite, data-apis/array-api-tests, and prints the counts."""

import argparse
import collections
import os
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import xtensor as xt

_BUGS = Path(__file__).with_name("suite_bugs.toml")
_OUTCOMES = {"failure": "failed", "error": "failed", "skipped": "skipped"}
_NO_DOUBLES = "without doubles"  # stands beside the kinds of device in the list of bugs
_TESTS_RAN = (0, 1)  # pytest's exit statuses for "all passed" and "some failed"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m conformance",
        description=__doc__,
        epilog="Other options, such as -k NAME, go to pytest. For SciPy and scikit-learn, see "
        "`python -m conformance scipy --help` and `python -m conformance sklearn --help`.",
        allow_abbrev=False,
    )
    parser.add_argument("--suite", type=Path, required=True, help="the checkout, with submodules")
    parser.add_argument("--device", default="cpu", help="xtensor's default device (default: cpu)")
    parser.add_argument("--examples", type=int, default=100, help="for each test (default: 100)")
    parser.add_argument("--workers", type=int, default=1, help="processes (default: 1)")
    parser.add_argument("--module", default="xtensor", help="a peer to run instead, such as numpy")
    return parser


def _run(options: argparse.Namespace, extra: list[str], traits: set[str]) -> dict[str, str] | None:
    """Each test's outcome, or None if pytest could not run them. The checkout stays unchanged."""
    roots = [str(Path(xt.__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {
        "ARRAY_API_TESTS_MODULE": options.module,
        "ARRAY_API_TESTS_VERSION": xt.__array_api_version__,
        "ARRAY_API_STRICT_API_VERSION": xt.__array_api_version__,
        "XTENSOR_DEVICE": options.device,
        "PYTHONPATH": os.pathsep.join(filter(None, roots)),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    if _NO_DOUBLES in traits:
        environment["ARRAY_API_TESTS_SKIP_DTYPES"] = "float64,complex128"
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.xml")
        command = [
            *(sys.executable, "-m", "pytest", str(options.suite.resolve() / "array_api_tests")),
            *(f"--max-examples={options.examples}", "--derandomize", "--disable-deadline"),
            *(f"--junit-xml={report}", "-p", "no:cacheprovider"),
            *("-q", "--tb=short", "-rN", "--disable-warnings"),
            *([f"--numprocesses={options.workers}"] if options.workers > 1 else []),
            *extra,
        ]
        if subprocess.run(command, cwd=scratch, env=environment).returncode not in _TESTS_RAN:
            return None
        return _outcomes(report) if report.exists() else None


def _outcomes(report: Path) -> dict[str, str]:
    outcomes = {}
    for case in ElementTree.parse(report).iter("testcase"):
        name = f"{case.get('classname', '').removeprefix('array_api_tests.')}::{case.get('name')}"
        marks = (_OUTCOMES[child.tag] for child in case if child.tag in _OUTCOMES)
        outcomes[name] = next(marks, "passed")
    return outcomes


def _summarize(outcomes: dict[str, str], title: str, traits: set[str]) -> int:
    """Print the failures and the counts, and give the number of failures that are not excused."""
    bugs = tomllib.loads(_BUGS.read_text(encoding="utf-8"))
    unexplained = 0
    for name in (name for name, outcome in outcomes.items() if outcome == "failed"):
        bug = bugs.get(name.rpartition("::")[2])
        if bug and traits.intersection(bug["devices"]):
            print(f"failed {name}: the suite's own bug. {bug['suite']} {bug['standard']}")
        else:
            print(f"failed {name}")
            unexplained += 1
    counts = collections.Counter(outcomes.values())
    cells = ", ".join(f"{counts[each]} {each}" for each in ("passed", "failed", "skipped"))
    print(f"{title}: {len(outcomes)} tests, {cells}")
    return unexplained


def main(argv: list[str]) -> int:
    """Exit status 0 if nothing failed but the suite's own bugs, 1 otherwise, 2 if it cannot run."""
    parser = _parser()
    options, extra = parser.parse_known_args(argv)
    if not (options.suite / "array_api_tests").is_dir():
        parser.error(f"{options.suite} is not a checkout of data-apis/array-api-tests")
    if not (options.suite / "array-api" / "src").is_dir():
        parser.error(
            f"{options.suite} lacks its submodule; run `git submodule update --init` there"
        )
    if min(options.examples, options.workers) < 1:
        parser.error("--examples and --workers must be at least 1")
    title, traits = options.module, set()
    if options.module == "xtensor":
        try:
            device = xt.Device(options.device)
        except ValueError as error:
            parser.error(str(error))
        title, traits = f"xtensor on {device}, {device.name}", {device.kind}
        if "float64" not in xt.__array_namespace_info__().dtypes(device=device):
            traits.add(_NO_DOUBLES)
    elif options.device != "cpu":
        parser.error("--device is for xtensor; a peer runs on its own default device")
    outcomes = _run(options, extra, traits)
    if outcomes is None:
        print("The suite did not run to its end; pytest's message is above.", file=sys.stderr)
        return 2
    return int(_summarize(outcomes, f"{title}, {options.examples} examples", traits) > 0)
