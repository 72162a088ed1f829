# The tests need ONNX Runtime, which has no build for Python 3.15. Everything else runs on 3.15 too.
PYTHON ?= $(or $(shell command -v python$(shell cat .python-version)),python3)
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)

.PHONY: study test test-gpu lab notebooks animation docs

study: $(VENV)/.installed  ## Run the quick profile: every notebook, with real training
	$(BIN)/subens reproduce

lab: $(VENV)/.installed  ## Open notebook 00, with the whole project in the file browser
	$(BIN)/jupyter lab --LabApp.default_url=/lab/tree/notebooks/00_start_here.ipynb

test: $(VENV)/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	OMP_NUM_THREADS=1 $(BIN)/pytest -n 2 --dist loadfile --nbval-lax tests notebooks

test-gpu: $(VENV)/.tools
	$(BIN)/pytest -m gpu

notebooks: $(VENV)/.installed  ## Store each notebook's default outputs, for committing
	$(BIN)/python scripts/refresh_notebooks.py notebooks/*.ipynb

animation: $(VENV)/.tools  ## Record the README's animation of the sliders
	$(BIN)/python -m scripts.record_animation

docs: $(VENV)/.installed  ## Write the tables of docs/parameters.md
	$(BIN)/python scripts/list_parameters.py

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.tools: $(VENV)/.installed
	$(BIN)/pip install --quiet --editable ".[test]"
	touch $@
