import gzip
import re
import struct
import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_digits
from sklearn.linear_model import LinearRegression

import xtensor as xt
from examples import (
    char_transformer,
    fit_predators,
    iris,
    linear_regression,
    lstm_rows,
    train_images,
)
from xtensor import io


@pytest.fixture
def run(device, tmp_path, capsys):
    """Run an example's `main`, check that it drew its plot, and give what it printed."""

    def run(example, *args):
        plot = tmp_path / "loss.png"
        example.main(["--device", str(device), "--plot", str(plot), *map(str, args)])
        assert np.asarray(io.read_image(plot, device="cpu")).std() > 0
        return capsys.readouterr().out

    return run


def number(output, before):
    return float(re.search(rf"{before} ([\d.]+)", output)[1])


@pytest.fixture
def folder(tmp_path):
    """The digits as IDX files: gzipped ones to train on, and plain ones to test on."""
    digits = load_digits()
    for kind, data in (("images-idx3", digits.images * 15), ("labels-idx1", digits.target)):
        for name, part in (("train", data[:1280]), ("t10k", data[1280:1640])):
            header = struct.pack(f">4B{part.ndim}I", 0, 0, 8, part.ndim, *part.shape)
            content, is_packed = header + part.astype(np.uint8).tobytes(), name == "train"
            path = tmp_path / f"{name}-{kind}-ubyte{'.gz' * is_packed}"
            path.write_bytes(gzip.compress(content) if is_packed else content)
    return tmp_path


def test_the_convnet_learns_the_digits(run):
    output = run(train_images)
    assert number(output, "test accuracy") >= 97
    assert "images/s" in output


def test_the_convnet_reads_idx_files_and_saves_its_weights(run, folder):
    output = run(train_images, "--data", folder, "--batch-size", 32, "--save", folder / "weights")
    assert number(output, "test accuracy") >= 80
    train_images.convnet(8, 8).load_state(io.load(folder / "weights"))


@pytest.mark.devices("cpu")
def test_the_script_names_a_damaged_or_missing_file(folder):
    def complaint():
        command = [sys.executable, train_images.__file__, "--data", folder]
        result = subprocess.run(command, capture_output=True, text=True)
        assert result.returncode == 1
        return result.stderr

    labels = folder / "t10k-labels-idx1-ubyte"
    labels.write_bytes(labels.read_bytes()[:-1])
    assert complaint().startswith(f"error: {labels} is cut short")
    labels.unlink()
    assert "must hold one IDX file like *t10k?labels*" in complaint()


def test_the_lstm_learns_the_digits(run):
    assert number(run(lstm_rows, "--epochs", 4), "test accuracy") >= 80


def test_the_rates_of_the_predators_are_found(run):
    rates = run(fit_predators).partition("rates")[2].split()[:4]
    assert list(map(float, rates)) == pytest.approx(fit_predators.RATES, rel=0.05)


def test_iris(run):
    assert number(run(iris), "test accuracy") >= 90


def test_linear_regression_reaches_the_least_squares_fit(run):
    x, y = load_diabetes(return_X_y=True)
    least = np.mean((LinearRegression().fit(x, y).predict(x) - y) ** 2)
    assert number(run(linear_regression), "mean squared error") == pytest.approx(least, rel=1e-3)


def test_the_transformer_learns_a_text_by_heart(run, tmp_path):
    text = "größer als ein Reh, kleiner als ein Wal. "
    (tmp_path / "text").write_text(text * 20, "utf-8-sig")
    options = "--steps", 100, "--context", 8, "--write", 30
    assert text[:38] in run(char_transformer, "--text", tmp_path / "text", *options)


@pytest.mark.devices("cpu")
def test_the_transformer_cannot_see_ahead():
    model = char_transformer.Transformer(5).eval()
    first, second = xt.to_numpy(model(xt.asarray([[1, 2, 3], [1, 2, 4]])))
    np.testing.assert_allclose(first[:2], second[:2], atol=1e-5)
    assert abs(first[2] - second[2]).max() > 0.01
