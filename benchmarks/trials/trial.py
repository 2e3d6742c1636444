"""What a contender is given, and how it takes its turns. Needs only NumPy."""

import contextlib
import csv
import json
import math
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

BATCH_SIZE = 64
LENGTH = 128
OUTPUTS_BY_TASK = {"stars": 5, "liked": 2, "score": 1}
SHAPES = {"tiny": (2, 128), "mini": (4, 256), "small": (4, 512)}  # layers and width
VOCABULARY_SIZE = 30_522
_BATCHES_PER_GROUP = 50  # that are sorted by length together, as in Transformers' sampler


@dataclass(frozen=True)
class Trial:
    """One row of ../speed.py. Its fields, in this order, are a contender's arguments."""

    folder: Path  # which prepare.py has filled
    work: str  # finetune, multitask, mlm or predict
    size: str
    precision: str
    steps: int  # in each round

    @property
    def title(self):
        title = f"{self.work}, {self.size}"
        return title if self.precision == "float32" else f"{title}, {self.precision}"

    @property
    def model(self):
        return self.folder / self.size

    @property
    def texts_file(self):
        return self.folder / f"texts-{self.steps}.csv"

    @property
    def examples(self):
        """The number of examples in a round."""
        tasks = len(OUTPUTS_BY_TASK) if self.work == "multitask" else 1
        return self.steps * BATCH_SIZE * tasks

    def read_texts(self):
        """Returns the texts to predict in each round."""
        with self.texts_file.open(encoding="utf-8", newline="") as file:
            return [row["Text"] for row in csv.DictReader(file)]

    def load_arrays(self):
        """Returns the records' features, by task and then by name."""
        records = self.folder / ("finetune" if self.work == "predict" else self.work)
        return {file.stem: dict(np.load(file)) for file in sorted(records.glob("*.npz"))}

    def make_steps(self, length_multiple=1):
        """Returns each step's batch by task. Batches are grouped by length, and cut to it."""
        steps = [{} for _ in range(self.steps)]
        for task, arrays in self.load_arrays().items():
            lengths = arrays["input_mask"].sum(axis=1)
            shuffled = np.random.default_rng(0).permutation(len(lengths))
            chosen = shuffled[: _BATCHES_PER_GROUP * BATCH_SIZE]
            group = chosen[np.argsort(lengths[chosen])].reshape(_BATCHES_PER_GROUP, BATCH_SIZE)
            for number, step in enumerate(steps):
                # Even a round of a few steps spans the group, from short batches to long ones.
                rows = group[int((number + 0.5) / self.steps * _BATCHES_PER_GROUP)]
                length = math.ceil(lengths[rows].max() / length_multiple) * length_multiple
                step[task] = _cut_batch(arrays, rows, length)
        return steps


def _cut_batch(arrays, rows, length):
    batch = {}
    for name, values in arrays.items():
        is_per_token = values.shape[1] == LENGTH
        batch[name] = values[rows, :length] if is_per_token else values[rows]
    return batch


def time_call(function, *arguments):
    """Calls the function, and returns the seconds that it took."""
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


def end_turn(seconds, work_began, compile_seconds):
    """Reports a round to ../turns.py, and sleeps until the next. With no next, the process ends."""
    print(json.dumps([seconds, work_began, compile_seconds]), file=sys.__stdout__, flush=True)
    if not sys.stdin.readline():
        sys.exit()


def take_turns(work):
    """Calls `work` once to compile it, and then once in each round."""
    work_began = time.time()
    first_seconds = time_call(work)
    seconds = time_call(work)
    compile_seconds = max(0, first_seconds - seconds)
    while True:
        end_turn(seconds, work_began, compile_seconds)
        seconds = time_call(work)


def run_contender(time_training, time_prediction):
    """Calls the one of the two functions that the process's arguments ask for, with the Trial."""
    folder, work, size, precision, steps = sys.argv[1:]
    trial = Trial(Path(folder), work, size, precision, int(steps))
    with contextlib.redirect_stdout(sys.stderr):  # stdout is for the reports of rounds
        if work == "predict":
            time_prediction(trial)
        else:
            time_training(trial)
