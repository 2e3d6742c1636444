"""Hands batches to a graph: their specs, and the batches of many steps as one set of arrays.

TensorFlow spends 0.1 ms on each array that it is given, which would leave a GPU waiting. So Python
stacks each field of many batches into one array, and the graph cuts the batches out again.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfbert.models.packing import Packed
from tfbert.runtime.layout import Array
from tfbert.training.batches.batch import AnyBatch, Batch, Targets

_MAX_OPEN_AXES = 2  # only an array's first two sizes can differ between batches


class StackedBatches(NamedTuple):
    """Many batches of one structure, whose fields are in the order of `tf.nest.flatten`."""

    arrays: list[Array]  # for each field, (batches, ...), padded with zeros to the largest shape
    sizes: Array  # (fields, batches, 2): each array's first two sizes before the padding


def build_batch_spec(batch: AnyBatch, any_length: bool = False) -> AnyBatch:
    """Returns a batch of `tf.TensorSpec`s that all batches like this one fit.

    The sizes that differ between batches are left open, so that a step is traced only once. With
    `any_length`, the length of the rows is one of those.
    """
    length = None if any_length else batch.packed.input_ids.shape[1]
    tokens = tf.TensorSpec([None, length], tf.int32)
    packed = Packed(
        input_ids=tokens,
        segment_ids=tokens,
        position_ids=tokens,
        example_ids=tokens,
        rows=_build_exact_spec(batch.packed.rows),
        starts=_build_exact_spec(batch.packed.starts),
    )
    spec = tf.nest.map_structure(_build_exact_spec, batch)._replace(packed=packed)
    if isinstance(batch, Batch):
        return spec

    # In pretraining, the count of masked tokens differs too.
    mlm = Targets._make(_build_open_spec(array) for array in batch.targets["mlm"])
    return spec._replace(targets=spec.targets | {"mlm": mlm}, places=_build_open_spec(batch.places))


def build_stacked_spec(batch_spec: AnyBatch) -> StackedBatches:
    """Returns the specs of what `stack_batches` makes of any number of such batches."""
    fields = tf.nest.flatten(batch_spec)
    arrays = [tf.TensorSpec([None, *field.shape], field.dtype) for field in fields]
    return StackedBatches(arrays, sizes=tf.TensorSpec([None, None, None], tf.int32))


def stack_batches(batches: Sequence[AnyBatch]) -> StackedBatches:
    """Stacks each field of all the batches into one NumPy array."""
    fields = list(zip(*map(tf.nest.flatten, batches), strict=True))
    arrays = []
    sizes = np.zeros((len(fields), len(batches), _MAX_OPEN_AXES), np.int32)
    for field, field_sizes in zip(fields, sizes, strict=True):
        shapes = [array.shape for array in field]
        rank = len(shapes[0])
        field_sizes[:, :rank] = [shape[:_MAX_OPEN_AXES] for shape in shapes]
        if len(set(shapes)) == 1:
            arrays.append(np.array(field))
        else:
            arrays.append(_stack_with_padding(field, largest_shape=np.max(shapes, axis=0)))
    return StackedBatches(arrays, sizes)


def unstack_batch(stacked: StackedBatches, index: tf.Tensor, batch_spec: AnyBatch) -> AnyBatch:
    """Returns one of the stacked batches as it was, without the padding. This runs in the graph."""
    tensors = []
    for field, spec in enumerate(tf.nest.flatten(batch_spec)):
        slices = []
        for axis, fixed_size in enumerate(spec.shape):
            end = stacked.sizes[field, index, axis] if fixed_size is None else None
            slices.append(slice(end))
        tensor = stacked.arrays[field][index, *slices]
        tensors.append(tf.ensure_shape(tensor, spec.shape))
    return tf.nest.pack_sequence_as(batch_spec, tensors)


def _build_exact_spec(array: np.ndarray) -> tf.TensorSpec:
    return tf.TensorSpec(array.shape, array.dtype)


def _build_open_spec(array: np.ndarray) -> tf.TensorSpec:
    return tf.TensorSpec([None] * array.ndim, array.dtype)


def _stack_with_padding(arrays: Sequence[np.ndarray], largest_shape: np.ndarray) -> np.ndarray:
    stacked = np.zeros((len(arrays), *largest_shape), arrays[0].dtype)
    for padded, array in zip(stacked, arrays, strict=True):
        leading_part = tuple(map(slice, array.shape))
        padded[leading_part] = array
    return stacked
