PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/uv pip install --quiet --python $(BIN)/python --constraint requirements.lock

.PHONY: demo test soak lint bench lock

demo: .venv/installed
	@$(BIN)/zsupervisor demo

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 4 --dist worksteal -q

soak: .venv/installed-dev
	SOAK=1 $(BIN)/pytest -q --capture=no tests/guarantees

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The peers get an environment of their own. Put pueue on PATH yourself, or it is skipped.
bench: .venv/installed-dev .venv/installed-peers
	@PATH="$$PATH:$(CURDIR)/.venv/peers/bin" $(BIN)/python -m tests.bench $(PARTS)

.venv/installed-peers: | $(BIN)/uv
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .venv/peers
	$(BIN)/uv pip install --quiet --python .venv/peers/bin/python supervisor==4.3.0 zcode-acp==0.9.1
	@touch $@

lock: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --group dev \
		--no-annotate --custom-compile-command "make lock" pyproject.toml -o requirements.lock

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint requirements.lock uv

.venv/installed: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) --editable .
	@touch $@

.venv/installed-dev: pyproject.toml requirements.lock | $(BIN)/uv
	$(INSTALL) --editable '.[browser]' --group dev
	@touch $@
