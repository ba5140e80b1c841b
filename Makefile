PYTHON ?= python3
BIN := .venv/bin
# Without cached bytecode, each of the many processes that start would compile what it imports late.
unexport PYTHONDONTWRITEBYTECODE
# uv compiles no bytecode, and compiling every module takes five times as long as these.
COMPILE_WHAT_IS_USED := import chdb, pandas, redis, rich.console, filelock, gesa.cli.main, gesa.demo.play, \
	gesa.client.kafka.admin, gesa.agents.join, gesa.agents.query, gesa.agents.conversations, onnxruntime, \
	huggingface_hub.file_download, faust.web.drivers.aiohttp, faust.tables

QUICK_TESTS := $(addprefix tests/,cli client/test_contract.py conversations/test_replay.py decoding files mcp messages \
	sources/test_translator.py stores/test_stores.py web/test_http.py test_settings.py)

.PHONY: demo test test-slow test-engines test-lowest lint check-release soak bench bench-learning bench-conversations weights install schemas lock clean

demo: install
	@$(BIN)/gesa demo

# OpenBLAS's threads spin for a while in every process that imports numpy.
test: .venv/dev.installed
	OPENBLAS_NUM_THREADS=1 TESTS_QUICK=1 $(BIN)/pytest -m 'not slow' -n 5

test-slow: .venv/dev.installed
	OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -m slow

# One scenario on each supported release of ClickHouse. Older wheels of chDB hold the older engines.
ENGINES ?= 24.8 25.8 26.3
WHEEL_24.8 := chdb==3.2.0
WHEEL_25.8 := chdb==3.7.2
WHEEL_26.3 := chdb-core==26.3.0

test-engines: .venv/dev.installed $(ENGINES:%=.venv/engines/%/chdb)
	OPENBLAS_NUM_THREADS=1 GESA_TEST_ENGINES='$(ENGINES)' $(BIN)/pytest tests/engines -n 0

.venv/engines/%/chdb: | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --target $(@D) '$(WHEEL_$*)' \
		|| $(BIN)/pip install --quiet --no-deps --target $(@D) '$(WHEEL_$*)'

# With the lowest version that pyproject.toml allows of each dependency, in an environment of its own.
# An older msgspec orders a schema's alternatives differently.
test-lowest: $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/lowest
	$(BIN)/uv pip install --quiet --python .venv/lowest/bin/python --resolution lowest-direct \
		--editable '.[local,embeddings,files,sources,mcp,dev]'
	OPENBLAS_NUM_THREADS=1 .venv/lowest/bin/pytest $(QUICK_TESTS) -k 'not schemas_are_current'

lint: .venv/dev.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

check-release: .venv/dev.installed
	$(BIN)/pytest tests/release -n 0

soak: .venv/dev.installed
	$(BIN)/python -m tests.faults.soak
	$(BIN)/python -m tests.faults.soak --cluster --faults 8 --events 50000

bench: .venv/dev.installed .venv/bench.installed
	$(BIN)/python -m benchmarks

bench-learning: .venv/dev.installed .venv/bench.installed
	$(BIN)/python -m benchmarks.learning

bench-conversations: .venv/dev.installed .venv/bench.installed
	$(BIN)/python -m benchmarks.conversations

weights: .venv/dev.installed .venv/bench.installed
	$(BIN)/python -m training.relations

install: .venv/local.installed

schemas: install
	$(BIN)/python -m gesa.messages.schemas schemas

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --no-header --no-annotate \
		pyproject.toml --output-file constraints.txt

clean:
	rm -rf .venv

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "gesa needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

# uv is several times faster; pip is the fallback, as only it reads pip.conf's mirrors and certificates.
.venv/%.installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python --constraint constraints.txt --editable '.[local,embeddings,files,sources,mcp,$*]' \
		|| $(BIN)/pip install --quiet --constraint constraints.txt --editable '.[local,embeddings,files,sources,mcp,$*]'
	@$(BIN)/python -c '$(COMPILE_WHAT_IS_USED)'
	@touch $@
