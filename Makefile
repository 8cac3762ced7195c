PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

# The tests start hundreds of processes, and each would compile the sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow test-gpu test-gpu-full lint gate report setup benchmark

run: $(READY)
	$(BIN)/weightcheck audit torch/renorm ref-numpy/renorm --dtype float32 --order 0 --json build/report.json --html build/report.html

PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 4 --dist worksteal

test: $(READY)
	$(PYTEST) -m "not slow"

# The detection sets, the kernels, and whatever else takes long. EVERY=4 runs a sample of each.
test-slow: $(READY)
	$(PYTEST) -m slow --every $(or $(EVERY),1)

# These two install nothing: they use the packages that $(PYTHON) has. DEVICE=cpu rehearses them.
DEVICE ?= cuda
ON_A_GPU = PYTHONPATH="$(CURDIR):$(CURDIR)/tests$${PYTHONPATH:+:$$PYTHONPATH}" $(PYTHON) -m gpu \
	--device $(DEVICE) $(if $(JOBS),--jobs $(JOBS)) $(if $(REPORTS),--reports "$(REPORTS)")

test-gpu:
	$(ON_A_GPU) --deadline $(or $(DEADLINE),480)

test-gpu-full:
	$(ON_A_GPU) --full $(if $(DEADLINE),--deadline $(DEADLINE))

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p weightcheck
	$(BIN)/lint-imports --no-cache

# The references against the published baseline.
gate: $(READY)
	$(BIN)/weightcheck audit 'ref-*' --dtype float32 --profile quick --timeout 300 --baseline reports/baseline.json

# The audit exits 1, since the libraries have faults.
report: $(READY)
	cd reports && $(abspath $(BIN))/weightcheck audit --json ../build/survey.json \
		--html survey.html --markdown survey.md > /dev/null || test $$? = 1

benchmark: $(READY)
	$(BIN)/python benchmarks/audit_cost.py
	$(BIN)/python benchmarks/relative_cost.py
	$(BIN)/python benchmarks/interpreted_cost.py
	$(BIN)/python benchmarks/second_run.py
	$(BIN)/python benchmarks/speed.py

setup: $(READY)

# The libraries under audit come without their dependencies, which pin another torch or NumPy.
$(READY): pyproject.toml requirements-dev.txt Makefile
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q $$(grep '^torch==' requirements-dev.txt)
	$(BIN)/pip install -q -r requirements-dev.txt -e .
	$(BIN)/pip install -q --no-deps timm==1.0.32 liger-kernel==0.8.7 flag-gems==5.0.2
	touch $@
