PYTHON ?= python3
VENV ?= .venv
# The tests mostly wait, so there are more workers than cores.
WORKERS ?= 5

.PHONY: demo test lint

demo: $(VENV)/.installed
	$(VENV)/bin/jetgauge lab --demo

test: $(VENV)/.installed-dev
	$(VENV)/bin/pytest -n $(WORKERS) $(ARGS)

lint: $(VENV)/.installed-dev
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

$(VENV)/.installed: pyproject.toml
	@$(PYTHON) scripts/_environment.py
	$(PYTHON) -m venv $(VENV)
	$(VENV)/bin/pip install --quiet --upgrade pip
	$(VENV)/bin/pip install --quiet --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(VENV)/bin/pip install --quiet --editable '.[dev]'
	touch $@
