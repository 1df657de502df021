# `make demo` and `make test` set up all they need in .venv.
# With an NVIDIA GPU, add its extra: `make demo EXTRAS=cuda13`.
PYTHON ?= python3
EXTRAS ?=
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet --disable-pip-version-check
HAS_OPENCL := $(BIN)/python -c "import xtensor as xt; assert xt.ones(1, device='opencl')" 2>/dev/null
# PyOpenCL's wheel finds the drivers that are named in this folder.
DRIVERS = $$($(BIN)/python -c "import pyopencl; print(pyopencl.__path__[0])")/.libs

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

# Where no OpenCL driver is installed, PoCL makes the CPU a device. Where pip's PoCL cannot, as on
# Zen 5, Intel's runtime does, which is larger and under Intel's own licence.
.venv/demo$(EXTRAS): pyproject.toml
	$(PYTHON) -m venv .venv
	$(PIP) --editable ".[opencl,examples$(EXTRAS:%=,%)]"
	$(HAS_OPENCL) || $(PIP) --editable ".[pocl]"
	$(HAS_OPENCL) || { $(BIN)/python -m pip uninstall --quiet --yes pocl-binary-distribution && \
		$(PIP) intel-opencl-rt intel-cmplr-lib-rt && \
		echo "$(CURDIR)/.venv/lib/libintelocl.so" >"$(DRIVERS)/intel.icd"; }
	$(HAS_OPENCL) || { $(BIN)/python -m xtensor --check; false; }
	touch $@

# The tests of nn and onnx compare with PyTorch.
.venv/dev$(EXTRAS): .venv/demo$(EXTRAS)
	$(PIP) torch==2.13.0 --editable ".[dev]"
	touch $@
