# Each target installs what it needs into .venv. ARGS goes to the server or to pytest.

BIN := .venv/bin
NEW_ENOUGH := import sys; sys.exit(sys.version_info < (3, 11))
PYTHON ?= $(shell for python in python3 python3.14 python3.13 python3.12 python3.11; do \
	$$python -c '$(NEW_ENOUGH)' 2>/dev/null && echo $$python && break; done)
INSTALL := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt --editable
# Four even on two cores, since the tests spend a third of their time waiting for servers.
PYTEST := $(BIN)/pytest --numprocesses 4 --dist loadfile --no-loadscope-reorder

.PHONY: run demo test test-extra test-all lint lint-js constraints redis node-packages
.NOTPARALLEL:

run: $(if $(ALLOCATOR_REDIS_URL)$(findstring --redis-url,$(ARGS)),.venv/installed,redis)
	@$(BIN)/allocator serve $(ARGS)

demo: redis
	@$(BIN)/allocator demo $(ARGS)

test: .venv/dev-installed redis
	$(PYTEST) -m "not extra" $(ARGS)

# These need Chromium, Firefox, Node, nginx or libfaketime, or are slow.
test-extra: .venv/dev-installed redis node-packages
	$(PYTEST) -m extra $(ARGS)

# One run, so that the tests that wait fill the gaps of those that compute. A server lowers the priority of its
# statistics, which a busy browser would then starve: at the lowest priority, all are equal.
test-all: .venv/dev-installed redis node-packages
	nice -n 19 $(PYTEST) $(ARGS)

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# This also fails if /allocator.js is older than its source in clients/js.
lint-js: clients/js/node_modules
	cd clients/js && npm run --silent lint

node-packages: clients/js/node_modules tests/support/oidc_provider/node_modules

%/node_modules: %/package-lock.json
	cd $* && npm ci --no-audit --no-fund --ignore-scripts
	@touch $@

# For every Python and system at once: one version of a package does not always have wheels for them all.
constraints: | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check uv
	$(BIN)/uv pip compile pyproject.toml --all-extras --universal --fork-strategy fewest --python-version 3.11 \
		--upgrade --quiet --no-header --no-annotate --output-file constraints.txt

redis: .venv/installed
	@sh scripts/ensure-redis.sh .venv

$(BIN)/pip:
	$(or $(PYTHON),$(error Allocator needs Python 3.11 or later. Install it, or pass PYTHON=/path/to/python)) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[models]'
	@touch $@

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	@touch $@ .venv/installed
