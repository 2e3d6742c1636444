"""What a contender is given, and how it takes its turns. Needs only NumPy."""

import contextlib
import csv
import json
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

BATCH, LENGTH = 64, 128
OUTPUTS = {"stars": 5, "liked": 2, "score": 1}  # by task
SHAPES = {"tiny": (2, 128), "mini": (4, 256), "small": (4, 512)}  # layers and width
VOCABULARY = 30_522
_GROUP = 50  # batches that are sorted by length together, as in Transformers' sampler

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Trial:
    folder: Path
    work: str  # finetune, multitask, mlm or predict
    size: str
    precision: str
    steps: int  # in each round

    @property
    def model(self) -> Path:
        return self.folder / self.size

    @property
    def texts_file(self) -> Path:
        return self.folder / f"texts-{self.steps}.csv"

    @property
    def examples(self) -> int:
        return self.steps * BATCH * (len(OUTPUTS) if self.work == "multitask" else 1)

    def texts(self) -> list[str]:
        with self.texts_file.open(encoding="utf-8", newline="") as file:
            return [row["Text"] for row in csv.DictReader(file)]

    def arrays(self) -> dict[str, Arrays]:
        """The records' features, by task."""
        records = self.folder / ("finetune" if self.work == "predict" else self.work)
        return {file.stem: dict(np.load(file)) for file in sorted(records.glob("*.npz"))}

    def batches(self, multiple: int = 1) -> list[dict[str, Arrays]]:
        """Each step's batch by task, grouped by length and cut to a multiple of `multiple`."""
        by_task = {t: list(self._grouped(each, multiple)) for t, each in self.arrays().items()}
        return [{task: each[n] for task, each in by_task.items()} for n in range(self.steps)]

    def _grouped(self, arrays: Arrays, multiple: int) -> Iterator[Arrays]:
        lengths = arrays["input_mask"].sum(axis=1)
        chosen = np.random.default_rng(0).permutation(len(lengths))[: _GROUP * BATCH]
        group = chosen[np.argsort(lengths[chosen])].reshape(_GROUP, BATCH)
        # Even a round of a few steps spans the group, from its short batches to its long ones.
        for n in range(self.steps):
            batch = group[int((n + 0.5) / self.steps * _GROUP)]
            length = -(-lengths[batch].max() // multiple) * multiple
            yield {
                name: values[batch, :length] if values.shape[1] == LENGTH else values[batch]
                for name, values in arrays.items()
            }


def timed(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def end_turn(seconds: float, began: float, compiling: float) -> None:
    """Reports a round, and sleeps until the next. The end of the input ends the process."""
    print(json.dumps([seconds, began, compiling]), file=sys.__stdout__, flush=True)
    if not sys.stdin.readline():
        sys.exit()


def take_turns(work: Callable[[], object]) -> None:
    """Does the work once to compile it, and then once in each round."""
    began, first = time.time(), timed(work)
    compiling = max(0, first - (seconds := timed(work)))
    while True:
        end_turn(seconds, began, compiling)
        seconds = timed(work)


def run(train: Callable[[Trial], None], predict: Callable[[Trial], None]) -> None:
    folder, work, size, precision, steps = sys.argv[1:]
    trial = Trial(Path(folder), work, size, precision, int(steps))
    with contextlib.redirect_stdout(sys.stderr):
        (predict if work == "predict" else train)(trial)
