PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DATA ?= ../shared/data/finefoods/Reviews.csv
DATA_FOLDER ?= ../shared/data
PEER := $(VENV)/pytorch

.PHONY: demo test lint benchmark quality

demo: $(VENV)/.installed
	$(BIN)/python scripts/make_records.py
	$(BIN)/python scripts/finetune.py --model=tiny

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(VENV)/.installed $(PEER)/.installed
	$(BIN)/python benchmarks/serving.py --data "$(DATA)" --pytorch $(PEER)/bin/python $(FLAGS)
	$(BIN)/python benchmarks/speed.py --data "$(DATA)" --pytorch $(PEER)/bin/python $(FLAGS)
	$(BIN)/python benchmarks/command.py --data "$(DATA_FOLDER)" --pytorch $(PEER)/bin/python $(FLAGS)

quality: $(VENV)/.installed
	$(BIN)/python benchmarks/quality.py --data "$(DATA_FOLDER)" $(FLAGS)

$(PEER)/.installed: benchmarks/trials/requirements.txt
	$(PYTHON) -m venv $(PEER)
	$(PEER)/bin/python -m pip install --quiet -r $<
	touch $@

$(VENV)/.installed: requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -r requirements.txt
	touch $@

$(VENV)/.installed-dev: requirements-dev.txt $(VENV)/.installed
	$(BIN)/python -m pip install --quiet -r requirements-dev.txt
	touch $@
