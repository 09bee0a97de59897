# Each target installs its Python dependencies into .venv. `demo` accepts Python 3.14 or later.
# `test` requires 3.14, as Ray has no later build, and the system packages that `check-system` lists.
PYTHON ?= $(shell command -v python$$(cat .python-version) || echo python3)
VENV ?= .venv
BIN = $(VENV)/bin

.PHONY: demo test lint docs check-system

demo: $(VENV)/.installed
	$(BIN)/pushgrasp demo --out runs/demo

# Three processes keep two cores busy, as the hardware and cluster tests spend much of their time waiting.
test: check-system lint docs
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 3 --dist loadfile

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.installed-dev
	$(BIN)/sphinx-build --quiet --fail-on-warning --jobs auto docs site

# The page tests run in Chromium, pyrealsense2 links to libusb, and PyBullet is compiled on installation.
check-system:
	@missing=; \
	command -v chromium >/dev/null || missing="$$missing chromium"; \
	$(PYTHON) -c 'import ctypes; ctypes.CDLL("libusb-1.0.so.0")' 2>/dev/null || missing="$$missing libusb-1.0-0"; \
	test -e $(VENV)/.installed-dev || command -v c++ >/dev/null || missing="$$missing g++"; \
	if [ -n "$$missing" ]; then \
		echo "The tests need system packages that are not installed. On Debian, run this first:" >&2; \
		echo "    sudo apt-get update && sudo apt-get install$$missing" >&2; \
		exit 1; \
	fi

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e .
	touch $@

# RTAMT, the reference for the STL tests, declares no support for Python 3.14 but runs on it.
$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet -e ".[dev]"
	$(BIN)/python -m pip install --quiet --ignore-requires-python rtamt==0.4.10
	touch $@ $(VENV)/.installed
