# Each target sets up .venv first, from the versions pinned in requirements.txt.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
PEERS := .venv-peers/ready .venv-rl-games/ready
NOW := $(shell date +%Y%m%d-%H%M%S)
DEMO_OUT ?= runs/demo-$(NOW)

.PHONY: demo test bench bench-long install

demo: $(READY)
	$(BIN)/briskrl train PongDeterministic-v4 --target 19.7 --out $(DEMO_OUT)
	$(BIN)/briskrl eval $(DEMO_OUT) --episodes 1 --video $(DEMO_OUT)/video.mp4
	$(BIN)/briskrl report $(DEMO_OUT) --out $(DEMO_OUT)/report.html

test: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2

# ONLY="pong cartpole_race" picks benchmarks by name.
bench: $(READY) $(PEERS)
	$(BIN)/python -m benchmarks $(or $(ONLY),short)

bench-long: $(READY) $(PEERS)
	$(BIN)/python -m benchmarks long

install: $(READY)

$(READY): requirements.txt pyproject.toml
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "briskrl needs Python 3.11 or newer: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -r requirements.txt
	$(BIN)/pip install --quiet --no-deps --no-build-isolation --editable .
	touch $@

.venv-peers/ready: benchmarks/peers/requirements.txt
.venv-rl-games/ready: benchmarks/peers/rl-games.txt
$(PEERS):
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet -r $^
	touch $@
