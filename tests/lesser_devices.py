"""Lets tests that are written in float64 run on a device that has no doubles or no subnormals.

There the doubles that a test asks for become singles, and NumPy's assertions allow for that. Only
the names that tests call are replaced, so a double that xtensor itself asks for is still an error.
"""

import re
import tomllib
import traceback
from pathlib import Path

import numpy as np
import pytest

import xtensor as xt

SINGLE_OF = {"float64": "float32", "complex128": "complex64"}
# Of an element, and of the largest one: sums that cancel keep the rounding of their terms.
RTOL, SHARE = 2e-5, 4e-6
_SINGLE = np.finfo(np.float32)
_NEEDS = tomllib.loads(Path(__file__).with_name("needs_doubles.toml").read_text(encoding="utf-8"))


def has_doubles():
    return xt.empty(0).device._backend.has_doubles


def widest(dtype="float64"):
    """The name of `dtype`, or of its single form if the default device has no doubles."""
    return np.dtype(dtype).name if has_doubles() else SINGLE_OF.get(np.dtype(dtype).name, dtype)


def smallest(dtype):
    """The least size that the default device must tell from zero."""
    device, info = xt.empty(0).device, np.finfo(dtype)
    if device.kind == "opencl" and info.bits == 32:
        import pyopencl

        if (
            not device._backend.runtime.cl_device.single_fp_config
            & pyopencl.device_fp_config.DENORM
        ):
            return info.tiny
    return info.smallest_subnormal


def runs_as_it_is(item):
    """Whether a test has to see the device as its user does."""
    return bool(re.search(r"without_doubles|test_examples\.py|::test_the_example", item.nodeid))


def _is_beyond(value):
    return isinstance(value, float) and (0 < abs(value) < 1e-45 or 1e39 < abs(value) < np.inf)


def _is_among(name, patterns):
    """A pattern is a test's name, and after a space perhaps a part of its case's."""
    test, _, case = name.partition("[")
    return any(test == p.partition(" ")[0] and p.partition(" ")[2] in case for p in patterns)


def _in_single(value):
    """A parameter of a test, with a single's dtype for a double's."""
    for double, single in SINGLE_OF.items():
        if isinstance(value, str) and value == double:
            return single
        for library in (xt, np):
            if value is getattr(library, double):
                return getattr(library, single)
    return value


def skip_what_needs_doubles(items):
    """Those in needs_doubles.toml, and the cases of a test that would repeat its float32 ones."""
    items = [item for item in items if not item.callspec.params["device"]._backend.has_doubles]
    cases = {(item.function, repr(item.callspec.params)) for item in items}
    for item in items:
        name, params = (
            f"{item.path.parent.name}/{item.path.stem}::{item.name}",
            item.callspec.params,
        )
        reasons = [why for why, tests in _NEEDS.items() if _is_among(name, tests)]
        if any(map(_is_beyond, params.values())):
            reasons.append("its numbers are beyond the range of singles")
        changed = {key: _in_single(x) for key, x in params.items() if _in_single(x) is not x}
        params.update(changed)
        if changed and (item.function, repr(params)) in cases:
            reasons.append("it has a case in single precision")
        if reasons:
            item.add_marker(pytest.mark.skip(f"needs doubles: {reasons[0]}"))


def skip_if_its_data_are_doubles(item, error):
    """Those of a file, say. Computing in doubles is xtensor's own fault, and stays a failure."""
    *_, caller, _ = traceback.extract_tb(error.__traceback__)
    if "no double precision" in str(error) and caller.name == "upload" and not runs_as_it_is(item):
        pytest.skip("needs doubles: it hands some to the device")


def _single(a):
    """A NumPy array or scalar of doubles as singles; anything else as it is."""
    if isinstance(a, (np.ndarray, np.generic)) and a.dtype.name in SINGLE_OF:
        with np.errstate(all="ignore"):
            return a.astype(SINGLE_OF[a.dtype.name])
    return a


def _is_single(a):
    return a.dtype.name in SINGLE_OF.values()


def in_single_precision(monkeypatch, device):
    """Make the replacements, until `monkeypatch` is undone."""
    asarray, close, equal = xt.asarray, np.testing.assert_allclose, np.testing.assert_array_equal
    was_narrowed, least = False, smallest("float32")

    def narrowing_asarray(obj, /, **options):
        nonlocal was_narrowed
        if xt.Device(options.get("device") or device) is device and not options.get("dtype"):
            was_narrowed |= _single(obj) is not obj
            obj = _single(obj)
        return asarray(obj, **options)

    def assert_allclose(actual, desired, rtol=1e-7, atol=0, *rest, **options):
        actual, desired = np.asarray(actual), np.asarray(desired)
        if max(rtol, np.max(atol)) < _SINGLE.eps or was_narrowed:
            if _is_single(actual):
                desired = _single(desired)
            largest = np.abs(desired[np.isfinite(desired)]).max(initial=0)
            if np.max(atol) >= 1e-15:  # the test expects terms of about 1 to cancel
                largest = max(largest, 1)
            rtol, atol = max(rtol, RTOL), np.maximum(atol, SHARE * float(largest))
        if _is_single(actual):
            atol = np.maximum(atol, least)
        close(actual, desired, rtol, atol, *rest, **options)

    def assert_array_equal(actual, desired, *rest, **options):
        """Exact still, unless the values that are wanted are none that a single can hold."""
        got, want = np.asarray(actual), np.asarray(desired)
        if not (_is_single(got) and want.dtype.name in SINGLE_OF):
            equal(actual, desired, *rest, **options)
        elif np.array_equal(_single(want), want, equal_nan=True):
            equal(got, _single(want), *rest, **options)
        else:
            assert_allclose(got, _single(want), **options)

    def approx(expected, rel=None, *rest, real=pytest.approx, **options):
        return real(expected, rel and max(rel, RTOL), *rest, **options)

    monkeypatch.setattr(pytest, "approx", approx)
    monkeypatch.setattr(xt, "asarray", narrowing_asarray)
    monkeypatch.setattr(np.testing, "assert_allclose", assert_allclose)
    monkeypatch.setattr(np.testing, "assert_array_equal", assert_array_equal)
    for double, single in SINGLE_OF.items():
        monkeypatch.setattr(xt, double, getattr(xt, single))
