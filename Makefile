PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
MINIO := .tools/minio/bin/minio

.PHONY: install demo test test-unit lint lock

install: $(INSTALLED)

$(INSTALLED): requirements.lock pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-deps --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --editable .
	$(BIN)/python -m compileall -q src components pipelines
	touch $@

# Without MinIO the S3 tests are skipped, or fail when CI=true.
$(MINIO):
	-command -v micromamba > /dev/null && micromamba create --yes --quiet \
		--prefix $(CURDIR)/.tools/minio --channel conda-forge minio-server

demo: install
	$(BIN)/slidegate demo

test: install $(MINIO)
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --durations 10

test-unit: install $(MINIO)
	$(BIN)/pytest tests/unit

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

lock:
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-annotate --custom-compile-command "make lock" --quiet --output-file requirements.lock
