"""Scores the heads of MLM and NSP on the dev and test records."""

from collections import defaultdict
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf

from tfbert.data.records.record_set import RecordSet
from tfbert.data.records.tfrecords import Masks, Records
from tfbert.kinds.pretraining_metrics import PretrainingTallies, score_pretraining, tally_targets
from tfbert.models.model import Model
from tfbert.models.packing import pad_examples
from tfbert.models.pretraining_model import PretrainingModel
from tfbert.models.tensorflow_backend import if_out_of_memory, if_weights_do_not_fit, without_tf32
from tfbert.models.tensors import Tensor
from tfbert.models.variables import build_from_weights, set_weights
from tfbert.pretrained.weights import Weights
from tfbert.runtime.arrays import Arrays
from tfbert.runtime.layout import Features
from tfbert.runtime.threads import prefetch
from tfbert.training.batches.batch import MaskedBatch
from tfbert.training.batches.pretraining import build_masked_batch
from tfbert.training.batches.stacking import build_batch_spec
from tfbert.training.evaluation import DevEvaluation, ScoredModel, make_divergence_error
from tfbert.training.losses import compute_pretraining_loss
from tfbert.training.plan import Plan


class PretrainingEvaluator:
    """Scores MLM and NSP, for any weights that training gives it.

    A record's tally is its summed loss, and its counts of correct predictions and of all.
    """

    def __init__(self, model: Model, records: RecordSet, plan: Plan) -> None:
        with if_weights_do_not_fit():
            self._model = build_from_weights(
                model.weights, PretrainingModel, model.config, dtype="float32"
            )
        self._records = records
        self._batch_size = plan.settings.eval_batch_size
        self._compiled = tf.function(self._run_heads, jit_compile=plan.uses_xla, autograph=False)

    def evaluate(self, weights: Weights) -> DevEvaluation:
        """Scores the weights on dev. The lowest loss is the best."""
        tallies = self._tally_split(weights, "dev")
        scores = {head: score_pretraining(by_task) for head, by_task in tallies.items()}
        # As in training, the loss is summed over the tasks.
        loss = sum(len(tallies[head]) * scores[head]["loss"] for head in scores)
        phrases = [
            f"{head.upper()} loss {values['loss']:.3f} and accuracy {values['accuracy']:.3f}"
            for head, values in scores.items()
        ]
        return DevEvaluation(
            scores, totals={"loss": loss}, sort_key=(-loss,), summary=f"dev {', '.join(phrases)}"
        )

    def compare(self, *, before: Weights, after: Weights) -> ScoredModel:
        """Returns the scores `after`, and each record's tallies in columns such as `mlm before`."""
        tables: dict[str, dict[str, pd.DataFrame]] = {task.name: {} for task in self._records.tasks}
        metrics: dict[str, Any] = {"dev": {}, "test": {}}
        for split in metrics:
            if not self._records.has(split):
                continue
            tallies_before = self._tally_split(before, split)
            tallies_after = self._tally_split(after, split)
            columns = {f"{head} before": by_task for head, by_task in tallies_before.items()}
            columns |= {f"{head} after": by_task for head, by_task in tallies_after.items()}
            tasks = [task for task, part in self._records.splits[split].items() if len(part)]
            for index, task in enumerate(tasks):
                cells = {name: list(by_task[index]) for name, by_task in columns.items()}
                tables[task][split] = pd.DataFrame(cells)

            scores = {head: score_pretraining(by_task) for head, by_task in tallies_after.items()}
            overall = fmean(head_scores["accuracy"] for head_scores in scores.values())
            metrics[split] = {**scores, "overall": overall}
        return ScoredModel(tables, metrics)

    @if_out_of_memory("Scoring", "Lower --eval_batch_size.")
    @without_tf32()
    def _tally_split(self, weights: Weights, split: str) -> dict[str, PretrainingTallies]:
        """Returns, by head, the tallies of each task that has records in the split."""
        set_weights(self._model, weights)
        by_head = defaultdict(list)
        for records in self._records.splits[split].values():
            if not len(records):
                continue
            for head, tallies in self._tally_records(records).items():
                if not np.isfinite(tallies).all():
                    raise make_divergence_error(f"an output on {split} is NaN or infinite")
                by_head[head].append(tallies)
        return dict(by_head)

    def _tally_records(self, records: Records) -> Arrays:
        """Returns each head's tallies, as [records, 3]."""
        parts = defaultdict(list)
        function = None
        batches = prefetch(partial(self._make_batch, records), records.batches(self._batch_size))
        for batch in batches:
            if function is None:
                function = self._compiled.get_concrete_function(build_batch_spec(batch))
            outputs_by_head = function(tf.nest.map_structure(tf.constant, batch))
            # The record that each predicted position belongs to.
            owners = np.take_along_axis(batch.packed.example_ids, batch.places, axis=1).ravel()
            for head, outputs in outputs_by_head.items():
                targets = batch.targets[head]
                target_tallies = tally_targets(outputs, targets.loss_weights)
                tallies = np.zeros((self._batch_size, 3))
                np.add.at(tallies, owners[targets.examples], target_tallies)
                parts[head].append(tallies)
        return {head: np.concatenate(tallies)[: len(records)] for head, tallies in parts.items()}

    def _make_batch(self, records: Records, indices: np.ndarray) -> MaskedBatch:
        """Reads some records, and pads them to a full batch so that all batches have one shape."""
        features, masks = records.read_masked(indices)
        nsp_targets = None
        if self._model.config.nsp:
            loss_weights = np.ones(len(indices), np.float32)
            labels, loss_weights = pad_examples(
                (records.labels[indices], loss_weights), self._batch_size
            )
            nsp_targets = (labels, loss_weights)
        return build_masked_batch(
            features=Features(*pad_examples(features, self._batch_size)),
            masks=Masks(*pad_examples(masks, self._batch_size)),
            nsp=nsp_targets,
            masked_share=records.masked_share,
            dropout_seed=np.int32(0),  # scoring has no dropout
        )

    def _run_heads(self, batch: MaskedBatch) -> dict[str, Tensor]:
        return compute_pretraining_loss(self._model, batch, seed=None).outputs
