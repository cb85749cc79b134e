PYTHON ?= python3
BIN := .venv/bin
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest -q

# Installing compiles no bytecode, as most of it is never imported. Each run keeps what it compiles.
unexport PYTHONDONTWRITEBYTECODE
# The first tests fill the kernel cache, which each of pytest's processes would otherwise do again.
# The second need none of those kernels, and so run meanwhile.
COMPILING := tests/marginratio/cli/test_cli_compile.py tests/test_design.py tests/test_typing.py
MEANWHILE := tests/test_package.py tests/problems/support/test_kernel_cache.py \
	tests/marginratio/estimators/nonconvex

.PHONY: demo test test-compiling test-meanwhile test-lowest

demo: .venv/installed
	$(BIN)/marginratio compare iris --standardize --solvers admm,ipm,clarabel,scs

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(MAKE) --jobs 2 test-compiling test-meanwhile
	$(PYTEST) --numprocesses 2 --dist worksteal $(addprefix --ignore=,$(COMPILING) $(MEANWHILE))

test-compiling: .venv/installed
	$(PYTEST) $(COMPILING)

test-meanwhile: .venv/installed
	$(BIN)/mypy
	$(PYTEST) $(MEANWHILE)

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
