"""A pytest plugin that gives array-api-extra's own tests xtensor, and no other namespace."""

import pytest
from array_api_extra.testing import _testing

import xtensor as xt
from conformance.results import downloads

_DEVICE = xt.empty(0).device
_own_reads: list[int] = []  # those of the functions and tests, and not of their assertions


class _Library:
    """Stands for a member of their list of back ends, and is like none of those."""

    name = modname = value = "xtensor"

    def like(self, *others):
        return False


def pytest_configure(config):
    for marker in ("skip_xp_backend", "xfail_xp_backend", "thread_unsafe"):
        config.addinivalue_line("markers", f"{marker}: for other libraries")


@pytest.fixture
def library():
    return _Library()


@pytest.fixture
def xp(monkeypatch):
    # Their assertions know how to fetch only the CUDA arrays of the libraries that they list.
    fetch = _testing._as_numpy_array

    def uncounted(x, *, xp):
        before = len(sizes)
        data = xt.to_numpy(x) if _DEVICE.kind == "cuda" else fetch(x, xp=xp)
        del sizes[before:]
        return data

    monkeypatch.setattr(_testing, "_as_numpy_array", uncounted)
    with downloads(_DEVICE) as sizes:
        yield xt
    _own_reads.extend(sizes)


@pytest.fixture
def device():
    return _DEVICE


@pytest.fixture
def infinity():
    return xt.finfo(xt.empty(0).dtype).max


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if "xp" in getattr(item, "fixturenames", ())]


def pytest_terminal_summary(terminalreporter):
    arrays = sum(size > 1 for size in _own_reads)
    terminalreporter.write_line(
        f"downloads outside assertions: {arrays} arrays, {len(_own_reads) - arrays} single values"
    )
