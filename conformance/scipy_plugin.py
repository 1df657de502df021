"""A pytest plugin that gives SciPy's own Array API tests xtensor, and no other namespace.

The tests run on xtensor's default device. `scipy_tests.py` sets the environment and starts pytest.
"""

import importlib
import sys
from unittest import mock

import pytest
import scipy._lib._array_api as helpers

import xtensor as xt

_NAME = "xtensor"
_ON_HOST = xt.empty(0).device.kind == "cpu"


def _scipy_conftest():
    """SciPy's conftest, kept from importing every library that it knows, which takes long."""
    peers = {"torch", "jax", "cupy", "dask"} - set(sys.modules)
    sys.modules.update(dict.fromkeys(peers))
    try:
        return importlib.import_module("scipy.conftest")
    finally:
        for name in peers:
            del sys.modules[name]


_conftest = _scipy_conftest()


def pytest_addoption(parser):
    parser.addoption("--host-code", action="store_true", help="run SciPy's cpu_only tests too")


def pytest_configure(config):
    _conftest.xp_known_backends.add(_NAME)  # so that the tests for NumPy alone are skipped
    if _ON_HOST:
        return
    if not config.getoption("--host-code"):
        _conftest.xp_skip_cpu_only_backends.add(_NAME)
    check = helpers._strict_check

    def check_then_copy(*args, **options):
        actual, desired, _ = check(*args, **options)
        return xt.to_numpy(actual), xt.to_numpy(desired), helpers.np_compat

    # SciPy's assertions know how to fetch only the GPU arrays of the libraries that it lists.
    patch = mock.patch.multiple(
        helpers, _strict_check=check_then_copy, _xp_copy_to_numpy=xt.to_numpy
    )
    patch.start()
    config.add_cleanup(patch.stop)


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc):
    if "xp" in metafunc.fixturenames:
        mark = pytest.mark.parametrize("xp", [xt], ids=[_NAME], indirect=True)
        metafunc.definition.add_marker(mark)
    if "devices" in metafunc.fixturenames:
        # SciPy's fixture adds a list to devices(), which is a tuple since the standard of 2025.
        metafunc.parametrize("devices", [[*xt.devices(), None]], ids=["devices"])


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if "xp" in getattr(item, "fixturenames", ())]
