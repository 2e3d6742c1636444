"""A fine-tuned model's outputs and scores on dev and test."""

import math
from typing import NamedTuple

import numpy as np

from tfbert.model.weights import Weights
from tfbert.records.record_set import RecordSet
from tfbert.runs.folder import Run
from tfbert.runs.inference import Predictor
from tfbert.scoring.metrics import Scores, overall, score
from tfbert.training.selection import Mark, diverged


class _Judged(NamedTuple):
    merit: tuple[float, ...]
    weights: Weights
    outputs: dict[str, np.ndarray]


class TaskScorer:
    def __init__(self, run: Run, records: RecordSet, batch_size: int) -> None:
        self._records, self._predict = records, Predictor(run, batch_size)
        self._best: _Judged | None = None  # the report needs these dev outputs again

    def outputs(self, weights: Weights, split: str) -> dict[str, np.ndarray]:
        """Those of each task that has records in the split."""
        if split == "dev" and self._best and self._best.weights is weights:
            return self._best.outputs
        size = self._predict.batch_size
        outputs = {
            task: self._predict(weights, task, map(part.read, part.batches(size)))
            for task, part in self._records.splits[split].items()
            if len(part)
        }
        if not all(np.isfinite(each).all() for each in outputs.values()):
            raise diverged(f"an output on {split} is NaN or infinite")
        return outputs

    def scores(self, outputs: dict[str, np.ndarray], split: str) -> dict[str, Scores]:
        return {
            task.name: score(
                task, self._records.splits[split][task.name].labels, outputs[task.name]
            )
            for task in self._records.tasks
            if task.name in outputs
        }

    def judge(self, weights: Weights) -> Mark:
        outputs = self.outputs(weights, "dev")
        scores = self.scores(outputs, "dev")
        tasks = [task for task in self._records.tasks if task.name in scores]
        total, loss = overall(tasks, scores), math.fsum(each["loss"] for each in scores.values())
        words = [
            f"{task.name} {task.metric} {scores[task.name][task.metric]:.3f}" for task in tasks
        ]
        words += [f"overall {total:.3f}"] if len(tasks) > 1 else []
        # A small dev set often ties, and then the lower loss wins.
        merit = total, -loss
        if self._best is None or merit > self._best.merit:
            self._best = _Judged(merit, weights, outputs)
        return Mark(scores, {"overall": total}, merit, f"dev loss {loss:.3f}, {', '.join(words)}")
