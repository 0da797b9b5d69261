# tasks.py does the work, so that it can be done without make too.
PYTHON ?= python3
PEERS := .venv-peers/ready .venv-rl-games/ready .venv-jax/ready

.PHONY: demo quick test ranges oldest newest install bench bench-long bench-first-run

demo quick test ranges oldest newest install:
	$(PYTHON) tasks.py $@

# ONLY="pong cartpole_race" picks benchmarks by name.
bench: install $(PEERS)
	.venv/bin/python -m benchmarks $(or $(ONLY),short)

bench-long: install $(PEERS)
	.venv/bin/python -m benchmarks long

# DeepMind Control is quickest on a MuJoCo that breaks the tests' Fetch tasks.
bench-first-run:
	$(PYTHON) -m venv .venv-problems
	.venv-problems/bin/pip install --quiet -r requirements-demo.txt -r benchmarks/problems/requirements.txt
	.venv-problems/bin/pip install --quiet --no-deps --no-build-isolation --editable .
	MUJOCO_GL=disable .venv-problems/bin/python -m benchmarks first_run

.venv-peers/ready: benchmarks/peers/requirements.txt
.venv-rl-games/ready: benchmarks/peers/rl-games.txt
.venv-jax/ready: benchmarks/peers/jax.txt
$(PEERS):
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet -r $^
	touch $@
