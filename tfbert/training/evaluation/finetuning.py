"""A fine-tuned model's outputs and scores on dev and test."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfbert.configs.weights import Weights
from tfbert.model.variables import set_weights
from tfbert.records.record_set import RecordSet
from tfbert.runs.folder import Run
from tfbert.runs.inference import Predictor
from tfbert.runs.models import inference_model
from tfbert.scoring.metrics import Scores, overall, score
from tfbert.tables.arrays import as_column
from tfbert.training.evaluation.selection import Evaluation, diverged


class _Best(NamedTuple):
    sort_key: tuple[float, ...]
    weights: Weights
    outputs: dict[str, np.ndarray]


class TaskEvaluator:
    def __init__(self, run: Run, weights: Weights, records: RecordSet, batch_size: int) -> None:
        self._records, self._predict = records, Predictor(inference_model(run, weights), batch_size)
        self._best: _Best | None = None  # the run stores these dev outputs

    def outputs(self, weights: Weights, split: str) -> dict[str, np.ndarray]:
        """Those of each task that has records in the split."""
        if split == "dev" and self._best and self._best.weights is weights:
            return self._best.outputs
        set_weights(self._predict.model, weights)
        size = self._predict.batch_size
        outputs = {
            task: self._predict(map(part.read, part.batches(size)), task)
            for task, part in self._records.splits[split].items()
            if len(part)
        }
        if not all(np.isfinite(each).all() for each in outputs.values()):
            raise diverged(f"an output on {split} is NaN or infinite")
        return outputs

    def train_outputs(self, weights: Weights, task: str, indices: np.ndarray) -> np.ndarray:
        set_weights(self._predict.model, weights)
        train, size = self._records.splits["train"][task], self._predict.batch_size
        batches = (indices[start : start + size] for start in range(0, len(indices), size))
        return self._predict(map(train.read, batches), task)

    def scores(self, outputs: dict[str, np.ndarray], split: str) -> dict[str, Scores]:
        parts, tasks = self._records.splits[split], self._records.tasks
        scored = (task for task in tasks if task.name in outputs)
        return {t.name: score(t, parts[t.name].labels, outputs[t.name]) for t in scored}

    def evaluate(self, weights: Weights) -> Evaluation:
        outputs = self.outputs(weights, "dev")
        scores = self.scores(outputs, "dev")
        tasks = [task for task in self._records.tasks if task.name in scores]
        total, loss = overall(tasks, scores), math.fsum(each["loss"] for each in scores.values())
        words = [f"dev loss {loss:.3f}"]
        words += [f"{t.name} {t.metric} {scores[t.name][t.metric]:.3f}" for t in tasks]
        words += [f"overall {total:.3f}"] if len(tasks) > 1 else []
        # A small dev set often ties, and then the lower loss wins.
        result = Evaluation(scores, {"overall": total}, (total, -loss), ", ".join(words))
        if self._best is None or result.sort_key > self._best.sort_key:
            self._best = _Best(result.sort_key, weights, outputs)
        return result


def with_rows(
    records: RecordSet, outputs: Mapping[str, Mapping[str, np.ndarray]]
) -> dict[str, dict[str, pd.DataFrame]]:
    """Outputs by split and task, as the run stores them: with all that its report shows."""
    tables = {}
    for task in records.tasks:
        labels = {
            split: as_column(parts[task.name].labels) for split, parts in records.splits.items()
        }
        tables[task.name] = {"train": pd.DataFrame({"label": labels["train"]})}
        splits = [split for split, own in outputs.items() if task.name in own]
        train_groups = records.train_groups(task) if splits else ()
        for split in splits:
            rows = records.rows(split, task)
            tables[task.name][split] = rows.assign(
                leaked=rows["group"].isin(train_groups),
                label=labels[split],
                output=as_column(outputs[split][task.name]),
            )
    return tables
