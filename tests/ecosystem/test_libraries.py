"""scikit-learn, SciPy's transfers, and the commands and the example that are built on them."""

import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy import special, stats
from support import arr, check

import xtensor as xt
from benchmarks import ecosystem as benchmark
from conformance import scipy_tests, scipy_transfers, sklearn_checks
from conformance.scipy_tests import Result

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("name", ["PCA", "Ridge", "StandardScaler"])
def test_estimators_off_the_default_device(name, other_device):
    sklearn_checks.check(
        name, other_device, "float64" if other_device._backend.has_doubles else "float32"
    )


@pytest.mark.devices("cpu")
def test_the_sklearn_command(capsys, monkeypatch):
    assert sklearn_checks.main([]) == 0
    assert re.search(r"(\d\d) of \1 estimators agree", capsys.readouterr().out)
    right = xt.mean
    monkeypatch.setattr(xt, "mean", lambda *args, **options: right(*args, **options) + 1)
    assert sklearn_checks.main(["PCA"]) == 1
    assert "is off by" in capsys.readouterr().out


@pytest.mark.devices("cpu")
def test_the_scipy_command(capfd):
    assert scipy_tests.main(["--only", "_lib.tests.test__util", "-k", "TestContainsNaN"]) == 0
    assert "1 known to fail: The test is for lazy libraries" in capfd.readouterr().out


@pytest.mark.devices("cpu")
def test_a_listed_test_is_excused_only_for_its_listed_error(device):
    name = "scipy._lib.tests.test__util::TestContainsNaN::test_array_api_lazy[xtensor]"
    known = Result(name, "failed", "DID NOT RAISE")
    assert scipy_tests.summarize([known, Result("scipy.fft.other", "passed")], device) == 0
    assert scipy_tests.summarize([Result(name, "failed", "Not equal to tolerance")], device) == 1


@pytest.mark.devices("cuda", "opencl")
def test_what_stays_on_the_device(device):
    for name in ("special.erf", "special.softmax", "stats.zscore", "fft.fft"):
        assert scipy_transfers.count(name, device).arrays == 0
    assert scipy_transfers.count("special.j0", device).arrays == 0
    assert scipy_transfers.count("special.betaincinv", device).largest == 64 * 6


def test_results_stay_with_their_data(other_device):
    x = np.linspace(0.1, 0.9, 5)
    for f in (special.ndtri, lambda x: special.stdtrit(3, x), stats.entropy):
        result = f(xt.asarray(x, device=other_device))
        assert result.device == other_device
        check(result, f(x), rtol=1e-10, atol=1e-15)


def test_chi_squared_below_zero_is_scipys_nan():
    check(special.chdtrc(arr([2.0, 2]), arr([-1.0, 2])), [np.nan, np.exp(-1)], rtol=1e-14)


def test_the_example_finds_the_parameters(device, tmp_path, capsys):
    example = runpy.run_path(str(ROOT / "examples" / "fit_distribution.py"))
    example["main"](["--device", str(device), "--plot", str(tmp_path / "fit.png")])
    found = re.search(r"shape (\S+) .* scale (\S+) ", capsys.readouterr().out).groups()
    np.testing.assert_allclose(list(map(float, found)), [2.5, 4], rtol=0.02)
    with Image.open(tmp_path / "fit.png") as plot:
        assert plot.size == (640, 400)


@pytest.mark.devices("cpu")
def test_the_benchmark_runs(capsys):
    assert benchmark.main(["--rows", "500", "--columns", "10"]) == 0
    assert "All results agree" in capsys.readouterr().out
