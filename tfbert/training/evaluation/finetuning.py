"""A fine-tuned model's outputs and scores on dev and test."""

import math
from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from tfbert.configs.weights import Weights
from tfbert.datasets.examples import texts_of
from tfbert.kinds import kind_of
from tfbert.records.reader import Records
from tfbert.records.record_set import RecordSet
from tfbert.scoring.metrics import Scores, overall, score
from tfbert.serving.pipeline import merged
from tfbert.tables.arrays import as_column
from tfbert.tables.table import CHUNK_ROWS
from tfbert.tasks import Task, Texts
from tfbert.text.subwords import plain_tokenizer
from tfbert.text.windows import Windows, windows_of
from tfbert.training.evaluation.selection import Evaluation, diverged
from tfbert.training.evaluation.spread import SpreadPredictor


class _Best(NamedTuple):
    sort_key: tuple[float, ...]
    weights: Weights
    outputs: dict[str, np.ndarray]


class TaskEvaluator:
    def __init__(self, records: RecordSet, predict: SpreadPredictor) -> None:
        self._records, self._predict = records, predict
        self._best: _Best | None = None  # the run stores these dev outputs
        self._labels, self._windows = cache(records.labels), cache(partial(_windows, records))

    def outputs(self, weights: Weights, split: str) -> dict[str, np.ndarray]:
        """Those of each task that has records in the split."""
        if split == "dev" and self._best and self._best.weights is weights:
            return self._best.outputs
        self._predict.set_weights(weights)
        parts = self._records.splits[split]
        return {t.name: self._outputs(t, split) for t in self._records.tasks if len(parts[t.name])}

    def _outputs(self, task: Task, split: str) -> np.ndarray:
        part = self._records.splits[split][task.name]
        if windowing := kind_of(task).windowing:
            outputs = merged(self._predict, windowing.merge, task, *self._windows(split, task))
        else:
            outputs = self._of_records(part, task.name, np.arange(len(part)))
        with np.errstate(invalid="ignore"):
            losses = kind_of(task).losses(task, self._labels(split, task), outputs)
        if not np.isfinite(losses).all():
            raise diverged(f"an output on {split} is NaN or infinite")
        return outputs

    def train_outputs(self, weights: Weights, task: str, indices: np.ndarray) -> np.ndarray:
        self._predict.set_weights(weights)
        return self._of_records(self._records.splits["train"][task], task, indices)

    def _of_records(self, part: Records, task: str, indices: np.ndarray) -> np.ndarray:
        chunks = (indices[n : n + CHUNK_ROWS] for n in range(0, len(indices), CHUNK_ROWS))
        return np.concatenate([self._predict(part.read(each), task) for each in chunks])

    def tuned(self, task: Task, dev: Mapping[str, np.ndarray]) -> Task:
        """With the thresholds that suit these dev outputs, if it has any."""
        if task.name not in dev:
            return task
        return kind_of(task).tuned(task, self._labels("dev", task), dev[task.name])

    def scores(
        self, tasks: Sequence[Task], outputs: Mapping[str, np.ndarray], split: str
    ) -> dict[str, Scores]:
        """`tasks` are the records' own, with any thresholds."""
        return {
            own.name: score(task, self._labels(split, own), outputs[own.name])
            for own, task in zip(self._records.tasks, tasks, strict=True)
            if own.name in outputs
        }

    def evaluate(self, weights: Weights) -> Evaluation:
        outputs = self.outputs(weights, "dev")
        scores = self.scores([self.tuned(t, outputs) for t in self._records.tasks], outputs, "dev")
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


def _windows(records: RecordSet, split: str, task: Task) -> tuple[Texts, list[Windows]]:
    """The records again, with what they lack: each token's place in its text."""
    windowing, texts = kind_of(task).windowing, texts_of(records.rows(split, task))
    divided = windowing.as_labelled(texts, records.labels(split, task)) if windowing else texts
    length = records.layout.max_seq_length
    return divided, windows_of(task, plain_tokenizer(records.vocabulary), divided, length)


def with_rows(
    records: RecordSet, outputs: Mapping[str, Mapping[str, np.ndarray]]
) -> dict[str, dict[str, pd.DataFrame]]:
    """Outputs by split and task, as the run stores them: with all that its report shows."""
    tables = {}
    for task in records.tasks:
        labels = {split: as_column(records.labels(split, task)) for split in records.splits}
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
