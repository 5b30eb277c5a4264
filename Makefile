PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
MINIO := .tools/minio/bin/minio
CLUSTER_TOOLS := .tools/cluster/bin/kube-apiserver
IMAGE ?= slidegate:0.2.0
BUILDER ?= docker build

.PHONY: install demo test test-unit test-cluster test-long bench image lint docs lock

install: $(INSTALLED)

$(INSTALLED): requirements.lock pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-deps --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --editable .
	$(BIN)/python -m compileall -q src components pipelines
	touch $@

# The tests that lack one of these programs are skipped, or fail when CI=true.
$(MINIO): PACKAGES := minio-server
$(CLUSTER_TOOLS): PACKAGES := docker-compose etcd kubernetes-client kubernetes-server kustomize postgresql
$(MINIO) $(CLUSTER_TOOLS):
	-command -v micromamba > /dev/null && micromamba create --yes --quiet \
		--prefix $(abspath $(@D)/..) --channel conda-forge $(PACKAGES)

demo: install
	$(BIN)/slidegate demo

test: install $(MINIO)
	$(BIN)/pytest --numprocesses 2 --dist loadgroup --no-loadscope-reorder --durations 10 \
		-m "not long" --ignore tests/cluster

test-unit: install $(MINIO)
	$(BIN)/pytest tests/unit

# One at a time, since these fill both cores.
test-long: install $(MINIO)
	$(BIN)/pytest --durations 10 -m long --ignore tests/cluster

test-cluster: install $(MINIO) $(CLUSTER_TOOLS)
	$(BIN)/pytest --numprocesses 2 --dist loadfile --durations 10 tests/cluster

bench: install
	$(BIN)/pip install --quiet --requirement benchmarks/requirements.txt
	$(BIN)/python -m benchmarks.all $(BENCH)

image:
	$(BUILDER) $(BUILD_OPTIONS) --file infra/Dockerfile --tag $(IMAGE) .

lint: install
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/python tools/study_reference.py > docs/study.md
	$(BIN)/python tools/dvc_stages.py > src/slidegate/study/stages.yaml

lock:
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-annotate --custom-compile-command "make lock" --quiet --output-file requirements.lock
