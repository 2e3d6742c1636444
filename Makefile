PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DATA ?= ../shared/data/finefoods/Reviews.csv
DATA_FOLDER ?= ../shared/data
TESTS ?= tests/opt_in
PEER := $(VENV)/pytorch
SERVERS := $(VENV)/servers
SPARK := $(VENV)/spark

.PHONY: demo test opt-in node spark floors lint docs benchmark quality

demo: $(VENV)/.installed
	$(BIN)/python scripts/make_records.py
	$(BIN)/python scripts/finetune.py --model=tiny

test: $(VENV)/.installed-dev
	$(BIN)/python -m pytest --numprocesses 2 --dist loadfile

# The tests that compare real models with Transformers, which `make test` skips.
opt-in: $(VENV)/.installed-dev $(PEER)/.installed
	$(BIN)/python -m pytest $(TESTS) -rP --pytorch=$(PEER)/bin/python --data_folder="$(DATA_FOLDER)" $(FLAGS)

# The tests that run ONNX exports from Node.js, which `make test` skips.
node: $(VENV)/.installed-dev
	npm install --prefix tests/node --no-package-lock --ignore-scripts
	TFBERT_NODE_DATA="$(abspath $(DATA_FOLDER))" $(BIN)/python -m pytest tests/node -rP $(FLAGS)

# The tests that run docs/how-to/spark.md with PySpark and MLflow, which `make test` skips. They need Java.
spark: $(VENV)/.installed-dev $(SPARK)/.installed
	TFBERT_SPARK_PYTHON="$(abspath $(SPARK))/bin/python" $(BIN)/python -m pytest tests/spark -rP $(FLAGS)

# The tests again, with the oldest versions that pyproject.toml allows.
floors: $(VENV)/floors/.installed
	$(VENV)/floors/bin/python -m pytest --numprocesses 2 --dist loadfile

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The manual as a site in build/site. A broken link is an error.
docs: $(VENV)/.installed-dev
	$(BIN)/python -m sphinx --conf-dir docs --fresh-env --fail-on-warning --quiet . build/site

benchmark: $(VENV)/.installed $(PEER)/.installed $(SERVERS)/.installed
	$(BIN)/python benchmarks/server.py --data "$(DATA_FOLDER)" --peers $(SERVERS)/bin/python $(FLAGS)
	$(BIN)/python benchmarks/serving.py --data "$(DATA)" --pytorch $(PEER)/bin/python $(FLAGS)
	$(BIN)/python benchmarks/early_exit.py --data "$(DATA_FOLDER)" --pytorch $(PEER)/bin/python $(FLAGS)
	$(BIN)/python benchmarks/speedup.py --data "$(DATA_FOLDER)" --pytorch $(PEER)/bin/python $(FLAGS)
	$(BIN)/python benchmarks/speed.py --data "$(DATA)" --pytorch $(PEER)/bin/python $(FLAGS)
	$(BIN)/python benchmarks/command.py --data "$(DATA_FOLDER)" $(FLAGS)
	$(BIN)/python benchmarks/race.py --data "$(DATA_FOLDER)" --pytorch $(PEER)/bin/python $(FLAGS)
	$(BIN)/python benchmarks/entry_points.py --data "$(DATA_FOLDER)"

quality: $(VENV)/.installed $(PEER)/.installed
	$(BIN)/python benchmarks/few_labels.py --data "$(DATA_FOLDER)"
	$(BIN)/python benchmarks/quality.py --data "$(DATA_FOLDER)" --pytorch $(PEER)/bin/python $(FLAGS)

$(PEER)/.installed: benchmarks/trials/requirements.txt
	$(PYTHON) -m venv $(PEER)
	$(PEER)/bin/python -m pip install --quiet -r $<
	touch $@

$(SERVERS)/.installed: benchmarks/trials/server-requirements.txt
	$(PYTHON) -m venv $(SERVERS)
	$(SERVERS)/bin/python -m pip install --quiet -r $<
	touch $@

$(SPARK)/.installed: tests/spark/requirements.txt
	$(PYTHON) -m venv $(SPARK)
	$(SPARK)/bin/python -m pip install --quiet -r $<
	touch $@

$(VENV)/floors/.installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv --clear $(@D)
	sed -nE 's/^    "([A-Za-z0-9_-]+)>=([0-9.]+).*/\1==\2/p' pyproject.toml > $(@D)/floors.txt
	sed -nE 's/^([^-#][^=]*)==.*/\1/p' requirements-dev.txt >> $(@D)/floors.txt
	$(@D)/bin/python -m pip install --quiet "setuptools<81" -r $(@D)/floors.txt
	touch $@

$(VENV)/.installed: requirements.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet -r requirements.txt
	touch $@

$(VENV)/.installed-dev: requirements-dev.txt $(VENV)/.installed
	$(BIN)/python -m pip install --quiet -r requirements-dev.txt
	touch $@
