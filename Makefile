PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
PYTEST := $(BIN)/pytest -q -n 2 --dist worksteal

unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test quick long exhaustive golden lint bench docs pins

run: $(READY)  ## Train the penguins example.
	$(BIN)/prefect-tf run examples/penguins/penguins.yaml

test: $(READY)  ## All tests but the long ones.
	$(PYTEST) -m "not long and not exhaustive"

quick: $(READY)  ## The tests that train no model and start no server.
	$(PYTEST) -m "not slow and not long and not exhaustive"

long: $(READY)  ## The fault suite, and the other long tests.
	$(PYTEST) -m "long and not exhaustive"

exhaustive: $(READY)  ## The remaining faults, examples and combinations, which CI has no time for.
	$(PYTEST) -m exhaustive

golden: $(READY)  ## Record the golden results of new cases and of raised revisions. It changes no others.
	RECORD_GOLDEN=1 $(BIN)/pytest -q tests/golden

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)  ## DATA is the folder of public data sets: see docs/benchmarks.md.
	for name in speed interfaces input_pipelines preprocessing memory quality problems_flights related_quality related_speed forecasts table_suite default_model decisions pretrained serving logged_serving scheduled_scoring monitoring sequences widths shared_search; do $(BIN)/python benchmarks/$$name.py $(DATA) || exit; done
	$(BIN)/python benchmarks/endpoint_load.py

docs: $(READY)  ## Write the spec's reference from its models.
	$(BIN)/python docs/write_reference.py > docs/spec.md

# TensorFlow wants another h5py on Python 3.14, and apache-beam[gcp] an older cachetools, so those two stay free.
pins: $(READY)  ## Pin the newest versions that pyproject.toml allows.
	$(BIN)/uv pip compile -q pyproject.toml $(EXTRAS) --universal --python-version 3.11 --upgrade \
		--no-header --no-annotate --no-emit-package h5py --no-emit-package cachetools -o constraints.txt

EXTRAS := --extra s3 --extra azure --extra http --extra dask --extra delta --extra postgres --extra hub --extra mlflow --group dev

# Compiled ahead, because importing TensorFlow from source takes three times as long.
$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -c constraints.txt uv
	$(BIN)/uv pip install -q --python $(BIN)/python --compile-bytecode -c constraints.txt -r pyproject.toml $(EXTRAS) -e .
	touch $@
