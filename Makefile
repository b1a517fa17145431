PYTHON ?= python3
BIN := .venv/bin

.PHONY: claims test test-slow install lint bench docs

claims: install  ## Judge the claims on the quick panel. More options go in ARGS.
	$(BIN)/pytest claims/ $(ARGS)

test: install  ## Test the harness, the plugin and the data.
	$(BIN)/pytest tests/ -m "not slow" $(ARGS)

test-slow: install  ## The long tests: killed runs, large files, and the whole suite on the article's architectures.
	$(BIN)/pytest tests/ -m slow $(ARGS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=.imports $(BIN)/lint-imports --no-cache --no-logo

bench: install .peers/installed  ## Time it beside other tools. Name benchmarks in ARGS.
	$(BIN)/python -m benchmarks $(ARGS)

docs: install  ## Rewrite the parts of the docs that come from the claims and their snapshots.
	$(BIN)/python -m scripts.generate_docs

install: .venv/installed

# The egg-info that the build leaves would hide the installed package's metadata, by which Inspect names the scorer.
# The link lets mypy and editors follow the package mapping in pyproject.toml.
.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	rm -rf probeclaims.egg-info
	mkdir -p .imports && ln -sfn .. .imports/probeclaims
	touch $@

.peers/installed: benchmarks/peers.txt constraints.txt
	$(PYTHON) -m venv .peers
	.peers/bin/pip install --quiet --constraint constraints.txt --requirement benchmarks/peers.txt
	touch $@
