PYTHON ?= python3
UV := .tools/bin/uv
export PATH := $(CURDIR)/.venv/bin:$(PATH)
AVX2_ONLY := CUDA_VISIBLE_DEVICES= ATEN_CPU_CAPABILITY=avx2 ONEDNN_MAX_CPU_ISA=AVX2 \
	MKL_ENABLE_INSTRUCTIONS=AVX2 OPENBLAS_CORETYPE=Haswell

.PHONY: demo test test-slow lint install bench check-gpu expected data pipelines

demo: install  ## Train Energy and FFS on generated scenes and print their rows
	dvc repro headline
	@cat benchmarks/results/demo/headline.md

test: lint  ## Lint, type-check and test
	pytest -n 2 --dist loadgroup --benchmark-disable -m "not slow"

test-slow: install  ## Run the tests that take minutes each, before a release
	pytest -n 2 --benchmark-disable -m slow

lint: install
	ruff check .
	ruff format --check .
	lint-imports
	mypy

bench: install  ## Measure our speed beside Detectron2, MMDetection, pycocotools and our release
	status=0; pytest benchmarks/speed -s || status=1; \
	if grep -qs avx512f /proc/cpuinfo; then $(AVX2_ONLY) pytest benchmarks/speed -s || status=1; fi; \
	exit $$status

check-gpu: install  ## Test and time the CUDA path on one GPU, into work_dirs/gpu-check.md
	python -m benchmarks.gpu_check

expected: install  ## Rewrite the expected demo metrics after an intended change
	python -m benchmarks.regression --update

data: install  ## Fetch and verify the datasets; DATASETS="voc coco" picks some
	python -m benchmarks.fetch $(DATASETS)

pipelines:  ## Copy the root's stages to the other two profiles
	cp dvc.yaml benchmarks/mini/
	cp dvc.yaml benchmarks/paper/

install: $(UV)
	$(UV) sync --locked --quiet --python $(PYTHON)

$(UV):
	$(PYTHON) -m venv .tools
	.tools/bin/pip install --quiet "uv>=0.14,<0.15"
