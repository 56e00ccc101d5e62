# Each target sets up .venv first. To use an environment that has everything: make gpu RUN=python3
PYTHON ?= python3
RUN ?= .venv/bin/python
export DATA PLAY

# The pinned torch may not be the one that your GPU needs: make demo CONSTRAINTS=
CONSTRAINTS ?= -c constraints.txt
ifeq ($(RUN),.venv/bin/python)
BASE := .venv/base.stamp
DEV := .venv/dev.stamp
PEERS := .venv/bench.stamp
endif

.PHONY: demo test test-slow test-lowest test-all lint accuracy closed-loop bench chaos overload gpu paper

# Without DATA it simulates two days. Reading options go in READ:
#   make demo DATA=day1.mat READ='--behavior force'
# With PLAY=1 it then keeps a stream playing on the dashboard, until Ctrl-C.
demo: $(BASE)
	$(RUN) scripts/demo.py "$$DATA" $(READ)

PYTEST = $(RUN) -m pytest -q -n 2 --dist loadfile --no-loadscope-reorder

# The tests start hundreds of processes, which PYTHONDONTWRITEBYTECODE would make compile each time.
# The short fit compiles the kernels, so that no test's service is slow to start.
test: $(DEV)
	$(RUN) -m compileall -q refh training service clients benchmarks
	mkdir -p build
	$(RUN) -m training.fit sim:oscillator --model wiener --out build/first.safetensors > /dev/null
	$(PYTEST) -m 'not slow'

test-slow: $(DEV)
	$(PYTEST) -m slow

SERVING = fastapi|httptools|httpx|orjson|prometheus-client|pydantic|redis|uvicorn|uvloop|websockets
LOWEST = $(CURDIR)/build/lowest

# The tests of the routes and the sockets, on the lowest versions that pyproject.toml allows.
test-lowest: $(DEV)
	rm -rf "$(LOWEST)"
	$(RUN) -m pip install -q --target "$(LOWEST)" \
	  $$(sed -nE 's/^ +"($(SERVING))>=([0-9.]+).*/\1==\2/p' pyproject.toml)
	PYTHONPATH="$(LOWEST):$$PYTHONPATH" $(PYTEST) \
	  $(patsubst %,tests/integration/test_%.py,access connections service sockets_and_bulk)

test-all: test test-slow test-lowest

lint: $(DEV)
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy
	$(dir $(RUN))lint-imports

# The tables and the plot of docs/results.md. REFH_DATA names the folder that holds recordings/.
accuracy: $(DEV)
	$(RUN) -m benchmarks.accuracy "$$REFH_DATA/recordings" --out runs/accuracy
	$(RUN) -m benchmarks.suite "$$REFH_DATA/recordings" --out runs/accuracy
	$(RUN) -m benchmarks.reliability "$$REFH_DATA/recordings" --out runs/accuracy
	$(RUN) -m benchmarks.days "$$REFH_DATA/recordings" --out runs/accuracy
	$(RUN) -m benchmarks.faults "$$REFH_DATA/recordings" --out runs/accuracy
	$(RUN) -m benchmarks.live "$$REFH_DATA/recordings" --out runs/accuracy
	$(RUN) -m benchmarks.features "$$REFH_DATA/recordings" --out runs/accuracy

# The figures of docs/closed-loop.md. It needs REFH_DATA too.
closed-loop: $(DEV)
	$(RUN) -m benchmarks.closed_loop "$$REFH_DATA/recordings" --out runs/closed-loop

# The tables of docs/speed.md. With REFH_DATA it also times whole fits.
bench: $(PEERS)
	$(RUN) -m benchmarks.serving
	$(RUN) -m benchmarks.paced
	$(RUN) -m benchmarks.bulk
	$(RUN) -m benchmarks.options_cost
	$(RUN) -m benchmarks.deadline
	$(RUN) -m benchmarks.speed $${REFH_DATA:+--fit "$$REFH_DATA/recordings/m1_reach.npz"}

# A hundred kills of one service, and of replicas and Redis. It needs redis-server and nginx.
chaos: $(DEV)
	$(RUN) -m training.fit sim:oscillator --updates 500 --out runs/chaos.safetensors
	$(RUN) -m benchmarks.chaos runs/chaos.safetensors

# Floods beside a 50 Hz stream, and a store after 100,000 streams and 200 models. It needs Linux.
overload: $(DEV)
	$(RUN) -m benchmarks.overload
	$(RUN) -m benchmarks.churn

# The GPU tests and benchmark. Without a GPU they skip, and say so.
gpu: $(DEV)
	$(RUN) -m pytest -q -m gpu
	$(RUN) -m benchmarks.speed --parts gpu
	$(RUN) -m benchmarks.bulk

# Those, then the paper's full experiments, which need a GPU.
paper: gpu
	$(RUN) -m training.reproduce balls --preset full --device cuda --out runs/balls
	$(RUN) -m training.reproduce oscillator --preset full --device cuda --out runs/oscillator

.venv/base.stamp: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install -q $(CONSTRAINTS) -e .
	touch $@

# The dev extra has what FALCON's loader and evaluator need, without its tools for downloads.
.venv/dev.stamp: .venv/base.stamp
	.venv/bin/python -m pip install -q $(CONSTRAINTS) -e '.[dev,lsl,onnx,ray,tables,vendors]'
	.venv/bin/python -m pip install -q $(CONSTRAINTS) --no-deps falcon-challenge
	touch $@

.venv/bench.stamp: .venv/base.stamp
	.venv/bin/python -m pip install -q $(CONSTRAINTS) -e '.[bench,onnx]'
	touch $@
