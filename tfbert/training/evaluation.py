"""A model's outputs and scores on dev and test, in fine-tuning and in pretraining."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import tensorflow as tf

from tfbert.data.record_set import RecordSet
from tfbert.data.tables.table import CHUNK_ROWS
from tfbert.data.tfrecords import Masks, Records
from tfbert.kinds import kind_of
from tfbert.kinds.class_balance import balance_strength, balancing_weights
from tfbert.kinds.metrics import Scores, Tallies, masked_scores, overall, score, weighted_score
from tfbert.models.heads import PretrainingModel
from tfbert.models.inference import OnnxPredictor, SpreadPredictor, if_out_of_memory, without_tf32
from tfbert.models.layers import Tensor, from_weights, set_weights
from tfbert.models.packing import pad_examples
from tfbert.models.results import Outputs
from tfbert.pretrained.weights import Weights
from tfbert.runtime.cells import Arrays, as_column
from tfbert.runtime.config import ModelConfig, Task
from tfbert.runtime.decoding import Encoded, WithVectors
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.features import Features
from tfbert.runtime.pipeline import prefetch
from tfbert.settings.training import FinetuneSettings
from tfbert.training.batches import masked_batch
from tfbert.training.losses import MaskedBatch, masked_loss
from tfbert.training.plan import Plan
from tfbert.training.step import batch_spec
from tfbert.training.tensorboard import pictures

_MOST_VECTORS = 8192


class Evaluation(NamedTuple):
    """How good some weights are on dev."""

    scores: dict[str, Scores]  # by head
    totals: Scores
    sort_key: tuple[float, ...]  # higher is better
    summary: str
    pictures: Iterable[Any] = ()  # for TensorBoard, and drawn only when they are read


Evaluate = Callable[[Weights], Evaluation]


def diverged(cause: str) -> TfbertError:
    return TfbertError(
        f"Training diverged: {cause}. Any checkpoint in the run's folder is from before that. "
        "Start again with a lower --learning_rate, or with --precision float32."
    )


class _Best(NamedTuple):
    sort_key: tuple[float, ...]
    weights: Weights
    outputs: Arrays
    vectors: Arrays


class TaskEvaluator:
    def __init__(
        self,
        records: RecordSet,
        predict: SpreadPredictor | OnnxPredictor,
        settings: FinetuneSettings,
    ) -> None:
        self._records, self._predict = records, predict
        self._balance = {task.name: balance_strength(task, settings) for task in records.tasks}
        self._best: _Best | None = None  # the run stores these dev outputs
        self._labels = cache(records.labels)

    def outputs(self, weights: Weights, split: str) -> tuple[Arrays, Arrays]:
        """Those of each task that has records in the split, and its vectors."""
        if split == "dev" and self._best and self._best.weights is weights:
            return self._best.outputs, self._best.vectors
        self._predict.set_weights(weights)
        outputs, vectors = {}, {}
        for task in (t for t in self._records.tasks if self._records.has(split, t)):
            parts = (self._read(task, each) for each in self._records.encoded(split, task))
            outputs[task.name], vectors[task.name] = _gathered(parts)
            with np.errstate(invalid="ignore"):
                losses = kind_of(task).losses(task, self._labels(split, task), outputs[task.name])
            if not np.isfinite(losses).all():
                raise diverged(f"an output on {split} is NaN or infinite")
        return outputs, vectors

    def _read(self, task: Task, encoded: Encoded) -> Sequence[np.ndarray]:
        if not (kind := kind_of(task)).answers_once:
            return kind.outputs(task, self._predict, encoded), np.zeros((0, 0))
        both = self._predict(encoded.features, WithVectors(task.name))
        return np.split(both, [len(kind.output_names(task))], axis=1)

    def train_outputs(
        self, weights: Weights, task: Task, indices: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        read = self._records.train(task).read
        chunks = (read(indices[n : n + CHUNK_ROWS]) for n in range(0, len(indices), CHUNK_ROWS))
        return self.outputs_of(weights, task, chunks)

    def outputs_of(
        self, weights: Weights, task: Task, chunks: Iterable[Features]
    ) -> tuple[np.ndarray, np.ndarray]:
        self._predict.set_weights(weights)
        return _gathered(self._read(task, Encoded(f, f.input_mask.sum(axis=1))) for f in chunks)

    def evaluate(self, weights: Weights) -> Evaluation:
        """Scores the weights on dev, where each task has the thresholds that suit its outputs."""
        outputs, vectors = self.outputs(weights, "dev")
        tasks = [task for task in self._records.tasks if task.name in outputs]
        labels = {task.name: self._labels("dev", task) for task in tasks}
        tasks = [kind_of(t).tuned(t, labels[t.name], outputs[t.name]) for t in tasks]
        scores = {t.name: score(t, labels[t.name], outputs[t.name]) for t in tasks}

        # The scores that choose the checkpoint weigh the classes as training does.
        deciding = dict(scores)
        for task in tasks:
            if self._balance[task.name]:
                row_weights = balancing_weights(labels[task.name], self._balance[task.name])
                deciding[task.name] = weighted_score(
                    task, labels[task.name], outputs[task.name], row_weights
                )
        total = overall(tasks, deciding)
        loss = math.fsum(each["loss"] for each in deciding.values())

        words = [f"dev loss {loss:.3f}"]
        for task in tasks:
            name = f"{task.name} " if len(tasks) > 1 else ""
            balanced = "balanced " if self._balance[task.name] else ""
            words.append(f"{name}{balanced}{task.metric} {deciding[task.name][task.metric]:.3f}")
        if len(tasks) > 1:
            words.append(f"overall {total:.3f}")
        drawn = (p for t in tasks for p in pictures(t, labels[t.name], outputs[t.name]))
        # A small dev set often ties, and then the lower loss wins.
        result = Evaluation(scores, {"overall": total}, (total, -loss), ", ".join(words), drawn)
        if self._best is None or result.sort_key > self._best.sort_key:
            self._best = _Best(result.sort_key, weights, outputs, vectors)
        return result


def _gathered(parts: Iterable[Sequence[np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    """All outputs, and the vectors of the first rows."""
    outputs, vectors = [], list[np.ndarray]()
    for some, theirs in parts:
        outputs.append(some.copy())
        vectors += [theirs] if sum(map(len, vectors)) < _MOST_VECTORS else []
    return np.concatenate(outputs), np.concatenate(vectors)


def scored_rows(records: RecordSet, split: str, task: Task) -> pd.DataFrame:
    """Those of dev or test, as a run stores them beside their outputs."""
    rows = records.rows(split, task)
    is_leaked = rows["group"].isin(records.train_groups(task))
    return rows.assign(leaked=is_leaked, label=as_column(records.labels(split, task)))


class PretrainingEvaluator:
    def __init__(
        self, model: ModelConfig, weights: Weights, records: RecordSet, plan: Plan
    ) -> None:
        self._model = from_weights(weights, PretrainingModel, model, dtype="float32")
        self._records, self._size = records, plan.settings.eval_batch_size
        self._compiled = tf.function(self._outputs, jit_compile=plan.compiles, autograph=False)

    @if_out_of_memory("Scoring", "Lower --eval_batch_size.")
    @without_tf32()
    def tallies(self, weights: Weights, split: str) -> dict[str, Tallies]:
        """By head. A split without records has none."""
        set_weights(self._model, weights)
        by_head = defaultdict(list)
        for part in filter(len, self._records.splits[split].values()):
            for head, sums in self._tally(part).items():
                if not np.isfinite(sums).all():
                    raise diverged(f"an output on {split} is NaN or infinite")
                by_head[head].append(sums)
        return dict(by_head)

    def evaluate(self, weights: Weights) -> Evaluation:
        tallies = self.tallies(weights, "dev")
        scores = {head: masked_scores(each) for head, each in tallies.items()}
        loss = sum(len(tallies[head]) * each["loss"] for head, each in scores.items())
        words = (
            f"{head.upper()} loss {each['loss']:.3f} and accuracy {each['accuracy']:.3f}"
            for head, each in scores.items()
        )
        return Evaluation(scores, {"loss": loss}, (-loss,), f"dev {', '.join(words)}")

    def results(self, before: Weights, after: Weights) -> tuple[Outputs, dict[str, Any]]:
        """Each record's tallies, in columns such as `mlm before`, and the scores `after`."""
        tables: dict[str, dict[str, pd.DataFrame]] = {task.name: {} for task in self._records.tasks}
        metrics: dict[str, Any] = {"dev": {}, "test": {}}
        for split in filter(self._records.has, metrics):
            both = {"before": self.tallies(before, split), "after": self.tallies(after, split)}
            columns = {f"{h} {when}": v for when, heads in both.items() for h, v in heads.items()}
            tasks = (task for task, part in self._records.splits[split].items() if len(part))
            for n, task in enumerate(tasks):
                tables[task][split] = pd.DataFrame({k: list(v[n]) for k, v in columns.items()})
            scores = {head: masked_scores(each) for head, each in both["after"].items()}
            metrics[split] = scores | {"overall": fmean(s["accuracy"] for s in scores.values())}
        return tables, metrics

    def _tally(self, records: Records) -> Arrays:
        def make_batch(indices: np.ndarray) -> MaskedBatch:
            features, masks = records.read_masked(indices)
            nsp = records.labels[indices], np.ones(len(indices), np.float32)
            full = pad_examples((*features, *masks, *nsp), self._size)
            labels = (full[6], full[7]) if self._model.config.nsp else None
            features, masks = Features(*full[:3]), Masks(*full[3:6])
            return masked_batch(features, masks, labels, records.masked_share, np.int32(0))

        parts, function = defaultdict(list), None
        for batch in prefetch(make_batch, records.batches(self._size)):
            function = function or self._compiled.get_concrete_function(batch_spec(batch))
            owners = np.take_along_axis(batch.packed.example_ids, batch.places, axis=1).ravel()
            for head, outputs in function(tf.nest.map_structure(tf.constant, batch)).items():
                chosen, _, loss_weights, _ = batch.targets[head]
                sums = np.zeros((self._size, 3))
                values = loss_weights[:, None] * np.c_[outputs, loss_weights > 0]
                np.add.at(sums, owners[chosen], values)
                parts[head].append(sums)
        return {head: np.concatenate(each)[: len(records)] for head, each in parts.items()}

    def _outputs(self, batch: MaskedBatch) -> dict[str, Tensor]:
        return masked_loss(self._model, batch, seed=None).outputs
