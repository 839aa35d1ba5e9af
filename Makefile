PYTHON ?= python3
BIN := .venv/bin
MIXED_TEXT := $(if $(wildcard ../shared/tools/mixed-text),.venv/mixed.jsonl)

.PHONY: demo test lint bench

demo: .venv/has-seqfeed
	$(BIN)/python train.py fit --config configs/char_rnn.yaml

test: .venv/has-test
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

# mypy can't see that this folder installs as seqfeed, so it looks through a link of that name.
lint: .venv/has-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	scratch=$$(mktemp -d) && trap 'rm -r "$$scratch"' EXIT && ln -s "$(CURDIR)" "$$scratch/seqfeed" && cd "$$scratch" && \
	"$(CURDIR)/$(BIN)/mypy" --config-file seqfeed/pyproject.toml --cache-dir "$(CURDIR)/.mypy_cache" \
		--explicit-package-bases seqfeed/train.py seqfeed/datamodules seqfeed/models seqfeed/cli seqfeed/benchmarks

bench: export SEQFEED_CORPORA ?= $(abspath $(wildcard ../shared/corpora))
bench: export SEQFEED_BENCH_TEXT ?= $(MIXED_TEXT)
bench: .venv/has-litdata $(MIXED_TEXT)
	$(BIN)/python -m benchmarks $(JOBS)

.venv/mixed.jsonl: | $(BIN)/python
	../shared/tools/mixed-text $@

# It asks for torchvision, which it doesn't use here, and which could replace the installed torch.
.venv/has-litdata: .venv/has-bench
	$(BIN)/python -m pip install --no-deps litdata
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-seqfeed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable .
	touch $@

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable '.[$*]'
	touch $@
