PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-lowest

demo: .venv/installed
	$(BIN)/marginratio compare iris --standardize --solvers admm,ipm,clarabel,scs

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q --numprocesses 2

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
	$(BIN)/python -m pip install --quiet --editable ".[plot,parquet,distributed,test]"
	touch $@
