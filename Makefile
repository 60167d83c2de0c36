# Every target sets up .venv and builds first, as far as that is needed.
PYTHON ?= python3
GPU ?= strict
NEWEST ?= 3.14
ON_GPU := cuda core autograd scenarios ops nn optim distributions serialization mxnet complex sparse
REPLAYED ?= core autograd scenarios nn optim distributions mxnet
BIN := $(CURDIR)/.venv/bin
export PATH := $(BIN):$(PATH)
BUILD_WHEEL := rm -rf dist && python -m pip wheel --quiet --no-deps --no-build-isolation --config-settings=build-dir=build/release -w dist .
SOURCES := meson.build meson.options subprojects/ducc.wrap $(shell find src csrc -type f -not -name '*.pyc')

.PHONY: build stubs demo test test-gpu test-replay test-newest lint docs sanitize oracle packages bench sweep bench-packages wheel
.PHONY: test-open-mpi test-arm manylinux

build: .venv/built

stubs: build
	python tools/make_stubs.py

demo: build
	pullback run examples/dcgan.py $(ARGS)

test: build
	python -m pytest -q -n 2 $(ARGS)

test-gpu: build $(if $(filter strict,$(GPU)),.venv/nvrtc)
	PROGRAMS=100 python -m pytest -q -n 2 --gpu=$(GPU) $(addprefix tests/,$(ON_GPU)) $(ARGS)

test-replay: build
	PULLBACK_REPLAY=always python -m pytest -q -n 2 $(addprefix tests/,$(REPLAYED)) $(ARGS)

test-newest:
	tests/newest_python.sh $(NEWEST) $(ARGS)

test-open-mpi: build
	tests/open_mpi.sh -n 2 $(ARGS)

test-arm: .venv/tools
	tests/arm.sh $(ARGS)

lint: .venv/tools
	ruff check
	ruff format --check
	mypy src/pullback

docs: build .venv/docs
	sphinx-build --quiet --fresh-env --fail-on-warning --doctree-dir build/doctrees docs build/site

sanitize: build
	tests/sanitize.sh

oracle: build .venv/pytorch
	python -m pytest -q -n 2 -m oracle $(ARGS)

packages: build .venv/pytorch .venv/packages
	PYTHONPATH=$(CURDIR)/.venv/packages OMP_NUM_THREADS=1 python -m pytest -q -n 2 -m packages tests/packages $(ARGS)

bench-packages: build .venv/pytorch .venv/packages
	PYTHONPATH=$(CURDIR)/.venv/packages python benchmarks/packages.py $(ARGS)

bench: build .venv/pytorch
	python benchmarks/compare.py $(ARGS)

sweep: build .venv/pytorch
	python benchmarks/sweep.py $(ARGS)

wheel: build
	$(BUILD_WHEEL)
	tests/check_wheel.sh

manylinux: .venv/tools
	python -m pip install --quiet --group manylinux
	$(BUILD_WHEEL)
	tests/manylinux.sh

.venv/tools: pyproject.toml
	$(PYTHON) -m venv .venv
	python -m pip install --quiet --upgrade 'pip>=25.1'
	python -m pip install --quiet --group dev
	touch $@

.venv/built: .venv/tools $(SOURCES)
	python -m pip install --quiet --no-build-isolation --config-settings=build-dir=build/release '.[test]'
	touch $@

.venv/pytorch: .venv/tools tests/clients/requirements.txt
	python -m pip install --quiet --group oracle
	python -m pip install --quiet --no-deps -r tests/clients/requirements.txt
	touch $@

# In a folder of their own, since their versions are not those that the other tests use.
.venv/packages: .venv/tools tests/packages/requirements.txt
	rm -rf $@
	python -m pip install --quiet --no-deps --target $@ -r tests/packages/requirements.txt

.venv/docs: .venv/tools
	python -m pip install --quiet --group docs
	touch $@

.venv/nvrtc: .venv/tools
	python -m pip install --quiet --group cuda-checks
	touch $@
