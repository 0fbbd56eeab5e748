PYTHON ?= python3
MAKEFLAGS += --no-print-directory
BIN := .venv/bin
INSTALLED := .venv/installed
ENGINE := build/engine/installed
ENGINE_SOURCES := $(shell find src/engine -type f -not -path '*/lammps/*')
ENGINE_TESTS := $(BIN)/pytest --quiet tests/native/test_engine.py
# pip leaves the bytecode to the first import. If none were kept, each process that a test starts
# would compile PyTorch's and Lightning's sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo docs lint test
.PHONY: test-install test-sanitized test-emulated test-arm test-windows test-slurm
install: $(ENGINE)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable ".[dev]" \
		--config-settings=wheel.cmake=false
	@# The editable install's import hook would outrank PYTHONPATH, which benchmarks use to time
	@# another checkout. A plain path does not.
	echo "$(CURDIR)/src" | tee .venv/lib/python*/site-packages/_editable_skbc_eform.pth >/dev/null
	@# matbench's own pins have no build for this Python.
	$(BIN)/pip install --quiet --no-deps matbench==0.6
	touch $@

# The library goes beside the package's sources, and is built again when the C++ changes.
$(ENGINE): $(INSTALLED) $(ENGINE_SOURCES)
ifeq ($(shell command -v $(firstword $(CXX))),)
	@echo "There is no C++ compiler ($(CXX)), so PyTorch will do the native engine's work."
else
	$(BIN)/cmake -S src/engine -B build/engine -DEFORM_PACKAGE=eform --log-level=WARNING
	$(BIN)/cmake --build build/engine --parallel 3
	$(BIN)/cmake --install build/engine --prefix src
	touch $@
endif

demo: install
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

test: $(INSTALLED)
	$(MAKE) --jobs=2 install lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --quiet --numprocesses=2 --dist=loadfile

# The rest are outside CI. docs/reference/engine.md lists the programs that they need.
test-install: install
	$(BIN)/pytest --quiet tests/native/installs.py

test-sanitized: install
	EFORM_TEST_BUILDS=sanitized ASAN_OPTIONS=detect_leaks=0 \
	LD_PRELOAD="$$(g++ -print-file-name=libasan.so) $$(g++ -print-file-name=libstdc++.so)" \
	$(ENGINE_TESTS) tests/native/test_model_file.py --capture=no

test-emulated: install
	EFORM_TEST_BUILDS="nehalem haswell sixteen-lanes" $(ENGINE_TESTS)

test-arm: install
	EFORM_TEST_BUILDS=arm $(ENGINE_TESTS)

test-windows: install
	EFORM_TEST_BUILDS=windows $(ENGINE_TESTS)

# docs/how-to/clusters.md lists the programs that it needs.
test-slurm: install
	$(BIN)/pytest --quiet tests/slurm/jobs.py
