"""Runs another project's tests, counts downloads, and holds failures against a list of causes."""

import collections
import contextlib
import os
import re
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unittest import mock
from xml.etree import ElementTree

import xtensor as xt

_OUTCOMES = {"failure": "failed", "error": "failed", "skipped": "skipped"}
_TESTS_RAN = (0, 1)  # pytest's exit statuses for "all passed" and "some failed"


class Result(NamedTuple):
    """How one test ended."""

    test: str
    outcome: str
    message: str = ""


@contextlib.contextmanager
def downloads(device: xt.Device) -> Iterator[list[int]]:
    """The sizes of the arrays whose values the host reads, so far."""
    sizes, download = [], device._backend.download

    def counted(x: xt.Array):
        sizes.append(x.size)
        return download(x)

    with mock.patch.object(device._backend, "download", counted):
        yield sizes


def run_pytest(arguments: list[str], device: str, **variables: str) -> list[Result] | None:
    """The results with `device` as the default one, or None if pytest could not run the tests."""
    roots = [str(Path(file).parents[1]) for file in (xt.__file__, __file__)]
    environment = (
        os.environ
        | variables
        | {
            "XTENSOR_DEVICE": device,
            "PYTHONPATH": os.pathsep.join(filter(None, [*roots, os.environ.get("PYTHONPATH")])),
        }
    )
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.xml")
        command = [
            *(sys.executable, "-m", "pytest", "-p", "no:cacheprovider", f"--junit-xml={report}"),
            *("-q", "--tb=no", "-rN", "--disable-warnings", *arguments),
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


def cause_of(failure: Result, kind: str, known: Path) -> str | None:
    """The listed cause of a failure on a kind of device: both its test and its error must match."""
    for entry in tomllib.loads(known.read_text(encoding="utf-8"))["failure"]:
        if (
            kind in entry["devices"]
            and any(re.search(pattern, failure.test) for pattern in entry["tests"])
            and re.search(entry["error"], failure.message)
        ):
            return " ".join(entry["cause"].split())
    return None


def summarize(suite: str, results: list[Result], device: xt.Device, known: Path) -> int:
    """Print the counts and the failures, and give the number of those without a listed cause."""
    causes = collections.defaultdict(list)
    counts = collections.defaultdict(collections.Counter)
    for result in results:
        counts[re.match(r"(scipy\.)?\w*", result.test)[0]][result.outcome] += 1
        if result.outcome == "failed":
            causes[cause_of(result, device.kind, known)].append(result)
    unexplained = causes.pop(None, [])
    for cause, failures in causes.items():
        print(f"{len(failures)} known to fail: {cause}")
    for failure in unexplained:
        print(f"failed {failure.test}: {' '.join(failure.message.split())[:200]}")
    total = sum(counts.values(), collections.Counter())
    title = f"{suite} on {device}"
    for name, count in [*sorted(counts.items()), (title, total)]:
        cells = (f"{count[each]:6} {each}" for each in ("passed", "failed", "skipped"))
        print(f"{name:24}", *cells)
    ran = total["passed"] + total["failed"]
    print(f"{total['passed'] / max(ran, 1):.2%} of the {ran} tests that ran passed")
    return len(unexplained)
