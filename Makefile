PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN = $(VENV)/bin
DEMO = build/demo

.PHONY: demo test test-cluster lint bench bench-full

$(VENV)/installed-%: pyproject.toml
	test -x $(BIN)/python || $(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet --editable ".[mpich,$*]"
	touch $@

.PRECIOUS: $(VENV)/installed-%

demo: $(VENV)/installed-plots
	mkdir -p $(DEMO)
	$(BIN)/python examples/write_samples.py $(DEMO)
	$(BIN)/mpiexec -n 2 $(BIN)/psvm-mpi train $(DEMO)/digits-train.csv --y digit --model $(DEMO)/svm.h5
	$(BIN)/mpiexec -n 2 $(BIN)/psvm-mpi evaluate $(DEMO)/svm.h5 $(DEMO)/digits-test.csv
	$(BIN)/mpiexec -n 2 $(BIN)/mf-mpi generate $(DEMO)/ratings.h5 --users 5000 --items 1000 --ratings 300000 --seed 1
	$(BIN)/mpiexec -n 2 $(BIN)/mf-mpi train $(DEMO)/ratings.h5 --model $(DEMO)/mf.h5
	$(BIN)/mpiexec -n 2 $(BIN)/mf-mpi cv $(DEMO)/ratings.h5 --folds 3
	$(BIN)/mpiexec -n 2 $(BIN)/mf-mpi recommend $(DEMO)/mf.h5 --users 1 2 --top 3

test: $(VENV)/installed-test
	$(BIN)/python -m pytest -q -n 2

# Needs root, and Debian's slurm-wlm, munge, iproute2, openmpi-bin and libpmix-dev.
test-cluster: $(VENV)/installed-test
	tests/cluster/two-node-slurm $(BIN)/python -m pytest -q tests/cluster

lint: $(VENV)/installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks $(ARGS)

bench-full: $(VENV)/installed-bench
	$(BIN)/python -m benchmarks --full $(ARGS)
