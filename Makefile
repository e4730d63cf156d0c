PYTHON ?= python3
OLDEST_PYTHON ?= python3.10
VENV ?= .venv
BIN := $(VENV)/bin
ONNXTEXT := $(BIN)/onnxtext
BENCHMARKS ?= patch_speed api_speed computing_speed text_speed diff_speed editor_speed scaling

# Tests start hundreds of processes, and each would compile all that it imports.
unexport PYTHONDONTWRITEBYTECODE

# The benchmarks share the tests' helpers.
bench: export PYTHONPATH := tests/helpers

.PHONY: demo test test-oldest test-windows lint bench docs

demo: $(VENV)/.has-base
	@mkdir -p out
	$(ONNXTEXT) decode fixtures/classifier.onnx -o out/classifier.txtpb
	$(ONNXTEXT) patch out/classifier.txtpb fixtures/deploy.onnxpatch --dry-run
	$(ONNXTEXT) patch out/classifier.txtpb fixtures/deploy.onnxpatch -o out/deployed.txtpb
	$(ONNXTEXT) check out/deployed.txtpb
	$(ONNXTEXT) encode out/deployed.txtpb -o out/deployed.onnx
	$(ONNXTEXT) info out/deployed.onnx

test: $(VENV)/.has-test
	$(BIN)/pytest -q -n auto

test-oldest: .venv-oldest/.has-test
	env -u ONNXTEXT_CORPUS -u ONNXTEXT_REAL_MODELS .venv-oldest/bin/pytest -q -n auto

test-windows:
	tests/on_windows.sh -q

lint: $(VENV)/.has-test $(VENV)/.has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.has-bench
	@set -e; for name in $(BENCHMARKS); do $(BIN)/python benchmarks/$$name.py; done

docs: $(VENV)/.has-base
	$(ONNXTEXT) schema > onnx.proto
	$(BIN)/python -m onnxtext.ops.runtime.listing
	$(BIN)/python docs/generate.py
	$(BIN)/python docs/picture.py

$(VENV)/.has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install -q -e '.$(if $(filter base,$*),,[$*])'
	@touch $@

.venv-oldest/.has-test: pyproject.toml tests/oldest_versions.txt
	$(OLDEST_PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/python -m pip install -q -c tests/oldest_versions.txt -e '.[test]'
	@touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
