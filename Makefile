PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint bench wide-bench archives-bench backtests-bench report-bench densities-bench quality-bench fleets-bench decisions-bench cluster-bench gpu-test gpu-bench

demo: .venv/.installed
	$(BIN)/jaxeval run data --label fault --out out/demo

test: .venv/.test
	$(BIN)/pytest -q -n 2 --dist loadfile

lint: .venv/.lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.bench
	$(BIN)/python bench/speed.py $(ARGS)

wide-bench: .venv/.bench
	$(BIN)/python bench/wide.py $(ARGS)

archives-bench: .venv/.bench
	$(BIN)/python bench/real_archives.py $(ARGS)

backtests-bench: .venv/.bench
	JAXEVAL_PUBLIC_DATA=$(DATA) $(BIN)/python bench/backtests.py $(ARGS)

report-bench: .venv/.bench
	$(BIN)/python bench/report.py $(ARGS)

densities-bench: .venv/.bench
	$(BIN)/python bench/densities.py $(ARGS)

quality-bench: .venv/.bench
	$(BIN)/python bench/quality.py $(DATA)

fleets-bench: .venv/.bench
	$(BIN)/python bench/fleets.py $(ARGS)

decisions-bench: .venv/.bench
	$(BIN)/python bench/decisions.py $(ARGS)
	$(BIN)/python bench/interval_coverage.py

cluster-bench: .venv/.bench
	$(BIN)/python bench/cluster.py $(ARGS)

# These two install nothing: they use the Python that already has JAX for this machine's GPU.
gpu-test:
	PYTHONPATH=$(CURDIR):$$PYTHONPATH $(PYTHON) tests/test_gpu.py $(ARGS)

gpu-bench:
	PYTHONPATH=$(CURDIR):$$PYTHONPATH $(PYTHON) bench/gpu.py $(ARGS)

.venv/.installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

# Installs the extra of that name.
.venv/.%: .venv/.installed
	$(BIN)/pip install -q -e '.[$*]'
	touch $@
