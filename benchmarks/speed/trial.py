"""One measurement: what a contender is given, and what it reports. Needs only NumPy."""

import json
import resource
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

BATCH, LENGTH, CLASSES = 64, 128, 5
OUTPUTS = {"stars": CLASSES, "liked": 2, "score": 1}  # by task
_GROUP = 50 * BATCH  # examples that are sorted by length together, as in Transformers' sampler

Arrays = dict[str, np.ndarray]
Timing = tuple[int, float]  # examples and seconds, without start-up and compilation


@dataclass(frozen=True)
class Trial:
    folder: Path
    work: str  # finetune, multitask, mlm or predict
    size: str
    steps: int
    precision: str

    @property
    def model(self) -> Path:
        return self.folder / self.size

    @property
    def texts_file(self) -> Path:
        return self.folder / f"texts-{self.steps}.csv"

    def batches(self, multiple: int = 1) -> list[dict[str, Arrays]]:
        """Each step's batch by task, grouped by length and cut to a multiple of `multiple`."""
        files = sorted((self.folder / self.work).glob("*.npz"))
        by_task = {file.stem: list(self._grouped(dict(np.load(file)), multiple)) for file in files}
        return [{task: each[n] for task, each in by_task.items()} for n in range(self.steps)]

    def _grouped(self, arrays: Arrays, multiple: int) -> Iterable[Arrays]:
        rng, lengths = np.random.default_rng(0), arrays["input_mask"].sum(axis=1)
        chosen = rng.permutation(len(lengths))[: self.steps * BATCH]
        groups = (chosen[n : n + _GROUP] for n in range(0, len(chosen), _GROUP))
        order = np.concatenate([group[np.argsort(lengths[group])] for group in groups])
        for batch in rng.permutation(order.reshape(-1, BATCH)):
            length = -(-lengths[batch].max() // multiple) * multiple
            yield {
                name: values[batch, :length] if values.shape[1] == LENGTH else values[batch]
                for name, values in arrays.items()
            }


def timed(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def matmul_gflops(multiply: Callable[[], object], size: int) -> float:
    return 2 * size**3 / min(timed(multiply) for _ in range(8)) / 1e9


def run(measure: Callable[[Trial], Timing]) -> None:
    """Measures the trial in the arguments, and prints the result as the last line."""
    folder, work, size, steps, precision = sys.argv[1:]
    examples, seconds = measure(Trial(Path(folder), work, size, int(steps), precision))
    unit = 1 if sys.platform == "darwin" else 1024
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
    print(json.dumps({"speed": examples / seconds, "megabytes": megabytes}))
