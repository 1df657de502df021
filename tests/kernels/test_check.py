"""`python -m xtensor --check` passes a sound device, and names what is wrong with another."""

import pytest

import xtensor as xt
from xtensor import _check
from xtensor.__main__ import main


@pytest.mark.parametrize("family", _check.FAMILIES)
def test_each_family_agrees_with_numpy(family, device):
    assert _check.fault(family, device) is None


@pytest.mark.devices("cpu")
def test_the_report(monkeypatch, capsys):
    def refuse(*_):
        raise xt.DeviceError("the driver gave up")

    kept = {name: _check.FAMILIES[name] for name in ("reductions", "products")}
    monkeypatch.setattr(_check, "FAMILIES", kept)
    monkeypatch.setattr("xtensor.__main__.KINDS", ["cpu"])
    assert main(["--check"]) == 0
    assert capsys.readouterr().out.endswith("ok\nEvery device agrees with NumPy.\n")
    monkeypatch.setattr(xt, "max", lambda x: x[0, 0] * float("nan"))
    monkeypatch.setattr(xt.Array, "__matmul__", refuse)
    assert main(["--check"]) == 1
    *_, wrong, failed, verdict = capsys.readouterr().out.splitlines()
    assert "WRONG: case 3 differs in 1 of 1 values; at 0 it has nan" in wrong
    assert failed.split(None, 1) == ["products", "FAILED: DeviceError: the driver gave up"]
    assert verdict == "Do not use cpu."
