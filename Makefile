PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

.PHONY: install demo docs test test-sanitized test-arm lint
install: $(INSTALLED)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	@# matbench's own pins have no build for this Python.
	$(BIN)/pip install --quiet --no-deps matbench==0.6
	touch $@

demo: $(INSTALLED)
	$(BIN)/python train.py --multirun fold=0,1,2,3,4 experiment=demo run_dir=runs/demo
	$(BIN)/python evaluate.py task=matbench run_dir=runs/demo
	@# The shipped model ranks the polymorphs: the demo's own was trained on them.
	$(BIN)/python evaluate.py task=ordering modes=[sp] out_dir=results/demo

docs: $(INSTALLED)
	$(BIN)/mkdocs build --strict

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses=2 --dist=loadfile

test-sanitized: $(INSTALLED)
	EFORM_TEST_BUILDS=sanitized ASAN_OPTIONS=detect_leaks=0 \
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
	$(BIN)/pytest --quiet --capture=no tests/native/test_engine.py

test-arm: $(INSTALLED)
	EFORM_TEST_BUILDS=arm $(BIN)/pytest --quiet tests/native/test_engine.py
