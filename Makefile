PYTHON ?= python3
PORT ?= 8080
WORKERS ?= --numprocesses auto --maxprocesses 4 --dist loadfile
BIN := .venv/bin
MODEL := HuggingFaceTB/SmolVLM-256M-Instruct
DEMO_MODEL := models/SmolVLM-256M-Instruct

# onnxruntime-node would download CUDA libraries, which nothing here uses.
export ONNXRUNTIME_NODE_INSTALL := skip
export ORT_DISABLE_TELEMETRY := 1

.PHONY: install build site demo lint test test-python test-slow parity bench graphs gpu-check

install: .venv/installed node_modules/.installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --upgrade "pip>=25.1"
	$(BIN)/pip install --quiet --editable ".[all]" --group dev
	touch $@

node_modules/.installed: package-lock.json
	npm ci --ignore-scripts
	touch $@

# torch is large, so the targets that compare with it have an environment of their own.
.cache/torch/installed: pyproject.toml
	$(PYTHON) -m venv .cache/torch
	.cache/torch/bin/pip install --quiet --upgrade "pip>=25.1"
	.cache/torch/bin/pip install --quiet --editable ".[all]" --group dev --group torch
	touch $@

# These clients of the server pin libraries that Inlaid uses too.
.cache/clients/installed: pyproject.toml
	$(PYTHON) -m venv .cache/clients
	.cache/clients/bin/pip install --quiet --upgrade "pip>=25.1"
	.cache/clients/bin/pip install --quiet --group clients
	touch $@

.cache/transformers.js/installed: node_modules/.installed
	npm install --prefix $(@D) --ignore-scripts --no-audit --no-fund \
		@huggingface/transformers@$$(node -p "require('./node_modules/@huggingface/transformers/package.json').version")
	touch $@

$(DEMO_MODEL)/inlaid.json: | .venv/installed
	$(BIN)/inlaid export $(MODEL) $(DEMO_MODEL) --dtype int8 q8 fp32

build: install
	node build/package.mjs

site: build
	node build/site.mjs

demo: site $(DEMO_MODEL)/inlaid.json
	$(BIN)/python build/demo.py $(DEMO_MODEL) --port $(PORT)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	npx biome ci
	npx tsc

test: lint site
	$(BIN)/pytest -q $(WORKERS)

test-python: .venv/installed
	$(BIN)/pytest -q $(WORKERS) -m "not (javascript or parity or slow)"

test-slow: site .cache/clients/installed
	$(BIN)/pytest -q -m slow

parity: .cache/torch/installed
	.cache/torch/bin/pytest -q -m parity tests/parity

bench: site .cache/torch/installed .cache/transformers.js/installed
	PYTHONPATH=tests $(BIN)/python -m bench $(ARGS)

graphs: install
	$(BIN)/python build/graphs.py py/inlaid/core/graphs

gpu-check: site .cache/transformers.js/installed
	PYTHONPATH=tests $(BIN)/python -m bench gpu serving webgpu --device cuda --clients 32 --replies 320 $(ARGS)
