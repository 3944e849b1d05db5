PYTHON ?= python3
PEERS_PYTHON ?= python3.12
BIN := .venv/bin
# With worksteal, neighbouring tests stay on one worker and share the models that they fit.
PYTEST := -m pytest -q -n auto --maxprocesses 8 --dist worksteal
EXTRAS := hf,lightning,ray,slurm,tables,vision
INSTALL := $(BIN)/uv pip install --quiet

# Compiling every installed module takes minutes, so each is compiled and kept when first imported.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo test quick lint format docs lowest benchmarks

help: ## List the targets. Each installs what it needs
	@awk -F ':.*## ' '/^[a-z]+:.*## / {printf "make %-11s %s\n", $$1, $$2}' Makefile

demo: .venv/package ## Fit, score and plot a model on real data
	$(BIN)/errorbar demo

test: .venv/installed ## Run every test
	$(BIN)/python $(PYTEST)

quick: .venv/installed ## Run the tests that are not marked slow
	$(BIN)/python $(PYTEST) -m "not slow"

lint: .venv/installed ## Check style, types and layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: .venv/installed ## Apply ruff's fixes and formatting
	$(BIN)/ruff check --fix .
	$(BIN)/ruff format .

docs: .venv/installed ## Build the manual into site/
	$(BIN)/mkdocs build --strict

lowest: .venv-lowest/installed ## Run every test on the oldest supported dependencies (Python 3.11)
	.venv-lowest/bin/python $(PYTEST)

benchmarks: .venv-peers/installed ## Rerun the comparisons with peers, or ONLY="speed uci" (Python 3.12)
	.venv-peers/bin/python benchmarks/run.py $(ONLY)

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt uv

.venv/package: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --python .venv --constraint constraints.txt --editable .
	touch $@

.venv/installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(INSTALL) --python .venv --constraint constraints.txt --editable ".[$(EXTRAS)]" \
		--group docs --group lint --group tensorflow --group test
	touch $@

# Each ">=" becomes "==". A resolver asked for the lowest versions may silently settle for newer ones.
.venv-lowest/installed: pyproject.toml | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python 3.11 $(@D)
	sed -n '/^dependencies/,/^\[project.scripts/p' $< | grep -oE '[a-z0-9-]+>=[0-9.]+' \
		| sed 's/>=/==/' > $(@D)/bounds.txt
	$(INSTALL) --python $(@D) --constraint $(@D)/bounds.txt --editable ".[$(EXTRAS),keras,tfds]" \
		--group test
	touch $@

# The peers' pins conflict with ours. OODEEL asks for NumPy 1, but runs on NumPy 2.
.venv-peers/installed: pyproject.toml benchmarks/requirements.txt
	$(PEERS_PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --no-compile -r benchmarks/requirements.txt -e .
	$(@D)/bin/python -m pip install --quiet --no-deps oodeel==0.4.0
	touch $@
