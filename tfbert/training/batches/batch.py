"""What one replica gets in one step: arrays on the way in, and tensors inside the step."""

from typing import Any, NamedTuple

import tensorflow as tf

from tfbert.text.packing import Packed


class Targets(NamedTuple):
    """One head's part of a batch."""

    examples: Any  # which of the packed examples are the head's; in pretraining, which places
    labels: Any
    loss_weights: Any  # one over the task's count of labels on all replicas, or 0 for filler
    class_weights: Any  # that of each example's class


class Batch(NamedTuple):
    """All tasks' examples share the packed rows."""

    packed: Packed
    targets: dict[str, Targets]
    dropout_seed: Any
    noise_seeds: Any  # one for each example, for SMART
    soft_labels: dict[str, Any] = {}  # noqa: RUF012  (by task, where a teacher gave them)


class MaskedBatch(NamedTuple):
    """For pretraining, whose heads are `mlm` and `nsp`."""

    packed: Packed
    targets: dict[str, Targets]
    dropout_seed: Any
    places: Any  # (rows, n): where in each row the last layer runs


AnyBatch = Batch | MaskedBatch


def batch_spec(batch: AnyBatch, any_length: bool = False) -> AnyBatch:
    """Leaves open the sizes that differ between batches, so that a step is traced only once."""

    def spec(array: Any, is_open: bool = False) -> tf.TensorSpec:
        return tf.TensorSpec([None] * array.ndim if is_open else array.shape, array.dtype)

    length = None if any_length else batch.packed.input_ids.shape[1]
    packed = _packed_spec(length, len(batch.packed.rows))
    fixed = tf.nest.map_structure(spec, batch)._replace(packed=packed)
    if isinstance(batch, Batch):
        return fixed
    mlm = Targets(*(spec(each, is_open=True) for each in batch.targets["mlm"]))
    return fixed._replace(
        targets=fixed.targets | {"mlm": mlm}, places=spec(batch.places, is_open=True)
    )


def _packed_spec(length: int | None, examples: int) -> Packed:
    """The row count is always left open, and so is a length of None."""
    tokens = tf.TensorSpec([None, length], tf.int32)
    places = tf.TensorSpec([examples], tf.int32)
    return Packed(tokens, tokens, tokens, tokens, places, places)
