"""The loss and accuracy of MLM and NSP on dev and test."""

from collections import defaultdict

import numpy as np
import tensorflow as tf

from tfbert.model.config import Model
from tfbert.model.layers import Layers, Tensor
from tfbert.model.weights import Weights
from tfbert.records.masking import Masks
from tfbert.records.packing import pad_examples
from tfbert.records.reader import Records
from tfbert.records.record_set import RecordSet
from tfbert.runs.memory import if_out_of_memory
from tfbert.scoring.masked import Tallies, masked_scores
from tfbert.text.features import Features
from tfbert.threads import ahead
from tfbert.training.batch import MaskedBatch, batch_spec
from tfbert.training.losses import masked_loss
from tfbert.training.masked_feed import masked_batch
from tfbert.training.selection import Mark, diverged


class MaskedScorer:
    def __init__(self, model: Model, records: RecordSet, batch_size: int) -> None:
        self._model, self._records, self._size = model, records, batch_size
        self._compiled = tf.function(self._outputs, jit_compile=True, autograph=False)

    @if_out_of_memory("Scoring", "Lower --eval_batch_size.")
    def tallies(self, weights: Weights, split: str) -> dict[str, Tallies]:
        """By head. A split without records has none."""
        tensors, by_head = tf.nest.map_structure(tf.constant, weights), defaultdict(list)
        for part in filter(len, self._records.splits[split].values()):
            for head, sums in self._tally(tensors, part).items():
                if not np.isfinite(sums).all():
                    raise diverged(f"an output on {split} is NaN or infinite")
                by_head[head].append(sums)
        return dict(by_head)

    def judge(self, weights: Weights) -> Mark:
        tallies = self.tallies(weights, "dev")
        scores = {head: masked_scores(each) for head, each in tallies.items()}
        loss = sum(len(tallies[head]) * each["loss"] for head, each in scores.items())
        words = (
            f"{head.upper()} loss {each['loss']:.3f} and accuracy {each['accuracy']:.3f}"
            for head, each in scores.items()
        )
        return Mark(scores, {"loss": loss}, (-loss,), f"dev {', '.join(words)}")

    def _tally(self, weights: dict[str, Tensor], records: Records) -> dict[str, np.ndarray]:
        def make_batch(indices: np.ndarray) -> MaskedBatch:
            features, masks = records.read_masked(indices)
            nsp = records.labels[indices], np.ones(len(indices), np.float32)
            full = pad_examples((*features, *masks, *nsp), self._size)
            labels = (full[6], full[7]) if self._model.nsp else None
            features, masks = Features(*full[:3]), Masks(*full[3:6])
            return masked_batch(features, masks, labels, records.masked_share, np.int32(0))

        parts, function = defaultdict(list), None
        for batch in ahead(make_batch, records.batches(self._size)):
            function = function or self._compiled.get_concrete_function(weights, batch_spec(batch))
            owners = np.take_along_axis(batch.packed.example_ids, batch.places, axis=1).ravel()
            for head, outputs in function(
                weights, tf.nest.map_structure(tf.constant, batch)
            ).items():
                chosen, _, shares, _ = batch.targets[head]
                sums = np.zeros((self._size, 3))
                np.add.at(sums, owners[chosen], shares[:, None] * np.c_[outputs, shares > 0])
                parts[head].append(sums)
        return {head: np.concatenate(each)[: len(records)] for head, each in parts.items()}

    def _outputs(self, weights: dict[str, Tensor], batch: MaskedBatch) -> dict[str, Tensor]:
        return masked_loss(self._model, Layers(self._model.encoder, weights), batch).outputs
