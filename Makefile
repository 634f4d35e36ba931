PYTHON ?= python3
DURATION ?= 20m
BIN := .venv/bin
LOG := .venv/build.log
NATIVE := $(shell find fastpath toolkits -name '*.pyx' -o -name '*.pxd' -o -name '*.h')

.PHONY: demo test sanitize fuzz lint bench soak docs clean

demo: .venv/built
	$(BIN)/fastpath demo

test: .venv/built .venv/dev
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder -m 'not packaging'

sanitize: .venv/built .venv/dev
	$(BIN)/python -m pytest -m packaging tests/test_packaging.py

fuzz: .venv/built .venv/fuzz
	$(BIN)/python -m fuzz $(FUZZ)

lint: .venv/built .venv/dev
	! grep 'performance hint' $(LOG)  # It means that a kernel takes the GIL.
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	@PATH="$(CURDIR)/$(BIN):$$PATH" cython-lint $(filter-out %.h,$(NATIVE)) fuzz/*.pyx
	$(BIN)/mypy
	@$(BIN)/python -m mypy.stubtest --ignore-missing-stub --mypy-config-file pyproject.toml $(subst /,.,$(basename $(filter %.pyx,$(NATIVE))))
	$(BIN)/lint-imports

bench: .venv/built .venv/dev
	$(BIN)/python -m pytest bench --benchmark-columns=min,median,rounds $(BENCH)

soak: .venv/built .venv/dev
	$(BIN)/python -m bench.soak --duration $(DURATION)

docs: .venv/built
	$(BIN)/python docs/columns.py > docs/columns.md

clean:
	rm -rf build dist .venv/installed
	find fastpath toolkits -name '*.so' -delete

# Only what has changed is compiled again.
.venv/built: setup.py $(NATIVE) | .venv/installed
	@[ -z "$$(find $^ -newer $@)" ] || $(BIN)/python setup.py -q build_ext --inplace
	$(BIN)/python -m compileall -q fastpath fastpath_command.py pyops toolkits
	touch $@

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q 'pip>=25.1' 'setuptools>=77' 'Cython>=3.3.1'
	@echo "Compiling fastpath, which takes a few minutes."
	$(BIN)/pip install -v --no-build-isolation -e . > $(LOG) 2>&1 || { tail -n 40 $(LOG); exit 1; }
	touch $@ .venv/built

.venv/dev: .venv/installed
	$(BIN)/pip install -q --group dev
	touch $@

.venv/fuzz: .venv/dev
	$(BIN)/pip install -q --group fuzz
	touch $@
