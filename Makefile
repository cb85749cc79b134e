PYTHON ?= python3
BIN := .venv/bin

# Installing compiles no bytecode, as most of it is never imported. Each run keeps what it compiles.
unexport PYTHONDONTWRITEBYTECODE
COMPILING := tests/marginratio/cli/test_cli_compile.py

.PHONY: demo test test-lowest types kernels

demo: .venv/installed
	$(BIN)/marginratio compare iris --standardize --solvers admm,ipm,clarabel,scs

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(MAKE) --jobs 2 types kernels
	OMP_NUM_THREADS=1 $(BIN)/pytest -q --numprocesses 2 --dist worksteal --ignore $(COMPILING)

types: .venv/installed
	$(BIN)/mypy

# These tests fill the kernel cache, which each of pytest's processes would otherwise do again.
kernels: .venv/installed
	$(BIN)/pytest -q $(COMPILING)

# Every dependency at the lowest version that setup.cfg allows. TESTS can name a subset.
test-lowest: build/lowest/installed
	build/lowest/bin/pytest -q $(or $(TESTS),--numprocesses 2)

build/lowest/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv --clear build/lowest
	sed -n 's/^  *\([a-z][a-z-]*\)[][a-z]*>=/\1==/p' setup.cfg > build/lowest/versions.txt
	echo 'pyparsing<3.3  # Later ones warn inside the oldest matplotlib' >> build/lowest/versions.txt
	build/lowest/bin/python -m pip install --quiet --constraint build/lowest/versions.txt \
		--editable ".[plot,parquet,distributed,test]"
	touch $@

.venv/installed: setup.cfg pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[plot,parquet,distributed,test]"
	touch $@
