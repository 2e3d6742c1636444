"""The loss and accuracy of MLM and NSP on dev and test."""

from collections import defaultdict
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfbert.configs.model import ModelConfig
from tfbert.configs.weights import Weights
from tfbert.model.pretraining import PretrainingModel
from tfbert.model.randomness import Tensor
from tfbert.model.variables import from_weights, set_weights
from tfbert.records.masking import Masks
from tfbert.records.reader import Records
from tfbert.records.record_set import RecordSet
from tfbert.runs.memory import if_out_of_memory
from tfbert.runs.results import Outputs
from tfbert.scoring.masked import Tallies, masked_scores
from tfbert.text.features import Features
from tfbert.text.packing import pad_examples
from tfbert.threads import prefetch
from tfbert.training.batches.batch import MaskedBatch, batch_spec
from tfbert.training.batches.pretraining import masked_batch
from tfbert.training.evaluation.selection import Evaluation, diverged
from tfbert.training.losses.pretraining import masked_loss


class PretrainingEvaluator:
    def __init__(
        self, model: ModelConfig, weights: Weights, records: RecordSet, batch_size: int
    ) -> None:
        self._model = from_weights(weights, PretrainingModel, model, dtype="float32")
        self._records, self._size = records, batch_size
        self._compiled = tf.function(self._outputs, jit_compile=True, autograph=False)

    @if_out_of_memory("Scoring", "Lower --eval_batch_size.")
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
            columns = {f"{head} {when}": own[head] for when, own in both.items() for head in own}
            tasks = (task for task, part in self._records.splits[split].items() if len(part))
            for n, task in enumerate(tasks):
                tables[task][split] = pd.DataFrame({k: list(v[n]) for k, v in columns.items()})
            scores = {head: masked_scores(each) for head, each in both["after"].items()}
            metrics[split] = scores | {"overall": fmean(s["accuracy"] for s in scores.values())}
        return tables, metrics

    def _tally(self, records: Records) -> dict[str, np.ndarray]:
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
                np.add.at(
                    sums, owners[chosen], loss_weights[:, None] * np.c_[outputs, loss_weights > 0]
                )
                parts[head].append(sums)
        return {head: np.concatenate(each)[: len(records)] for head, each in parts.items()}

    def _outputs(self, batch: MaskedBatch) -> dict[str, Tensor]:
        return masked_loss(self._model, batch, seed=None).outputs
