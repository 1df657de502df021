# `make demo` and `make test` set up all they need in .venv.
# With an NVIDIA GPU, add its extra: `make demo EXTRAS=cuda13`.
PYTHON ?= python3
EXTRAS ?=
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
HAS_OPENCL := $(BIN)/python -c "import xtensor; xtensor.Device('opencl')" 2>/dev/null

.PHONY: demo test lint docs clean

demo: .venv/demo$(EXTRAS)
	$(BIN)/python examples/train_images.py

test: .venv/dev$(EXTRAS)
	$(BIN)/python -m pytest -q --numprocesses auto --dist worksteal $(TEST_OPTIONS)

lint: .venv/dev$(EXTRAS)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev$(EXTRAS)
	$(BIN)/pdoc xtensor xtensor.onnx xtensor.distributed --no-show-source -o out/api

clean:
	rm -rf .venv out loss.png

# Where no OpenCL driver is installed, PoCL makes the CPU a device.
.venv/demo$(EXTRAS): pyproject.toml
	$(PYTHON) -m venv .venv
	$(PIP) --editable ".[opencl,examples$(EXTRAS:%=,%)]"
	$(HAS_OPENCL) || $(PIP) --editable ".[pocl]"
	touch $@

# The tests of nn and onnx compare with PyTorch.
.venv/dev$(EXTRAS): .venv/demo$(EXTRAS)
	$(PIP) torch==2.13.0 --editable ".[dev]"
	touch $@
