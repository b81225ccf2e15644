PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: install quickstart lint test test-slow test-gpu

install: $(VENV)/installed

$(VENV)/installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@

quickstart: install
	$(BIN)/fairtrial run examples/quickstart.yaml --out runs/quickstart

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: install
	$(BIN)/pytest -m "not slow"

test-slow: install
	$(BIN)/pytest -m slow

# Nothing is installed if GPU_PYTHON names a Python that has the packages. It needs no Ray, Optuna or MLflow.
# FAIRTRIAL_TEST_DEVICE=cpu runs the same on the CPU.
TEST_PYTHON = PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}" HF_HUB_OFFLINE=1 $(or $(GPU_PYTHON),$(BIN)/python)
TEST_DEVICE = $(or $(FAIRTRIAL_TEST_DEVICE),cuda)

test-gpu: $(if $(GPU_PYTHON),,install)
	$(TEST_PYTHON) -m pytest tests/gpu --durations=5
	@usable=$$($(TEST_PYTHON) -c "import torch; print(torch.$(TEST_DEVICE).is_available())") && \
	if [ "$$usable" = False ]; then echo "There is no GPU, so the benchmarks are skipped."; else \
		$(TEST_PYTHON) -m benchmarks steps --device $(TEST_DEVICE) --seconds 2 && \
		$(TEST_PYTHON) -m benchmarks compiling --device $(TEST_DEVICE) --seconds 2; \
	fi
