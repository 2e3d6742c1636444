"""Runs the encoder and the n-gram model in a SavedModel's graph.

Both take a request's examples in batches, so that a request of any size fits in memory.
"""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import NamedTuple

import tensorflow as tf
from keras import ops

from tfbert.exports.savedmodel.tokenizer import GraphWordPiece
from tfbert.models.multitask_model import MultitaskModel
from tfbert.models.packing import pack_one_per_row
from tfbert.models.tensors import Tensor
from tfbert.runtime.layout import Features
from tfbert.runtime.model_config import PADDING_LOGIT
from tfbert.runtime.ngram_model import NgramModel
from tfbert.runtime.task import Task
from tfbert.runtime.tokenizer import Tokens
from tfbert.runtime.vocabulary import Vocabulary
from tfbert.runtime.windows import Windows, cut_windows

_ENCODER_BATCH_SIZE = 32

# NumPy's functions, as far as the n-gram model uses them. Those of `keras.ops` lack some.
_NUMPY_IN_TENSORFLOW = SimpleNamespace(
    arange=lambda count: tf.range(count, dtype=tf.int64),
    array=tf.cast,
    bincount=lambda indices, values, count: tf.math.unsorted_segment_sum(values, indices, count),
    concatenate=lambda parts: tf.concat(list(parts), 0),
    cumsum=tf.cumsum,
    log1p=tf.math.log1p,
    minimum=tf.minimum,
    ones_like=tf.ones_like,
    repeat=lambda values, counts: tf.repeat(values, counts, axis=0),
    reshape=tf.reshape,
    searchsorted=lambda keys, wanted: tf.searchsorted(keys, wanted, out_type=tf.int64),
    size=lambda values: tf.size(values, tf.int64),
    sqrt=tf.sqrt,
    take=tf.gather,
    unique=lambda values, return_inverse: tf.unique(values, tf.int64),
    where=lambda mask, a, b: tf.where(mask, tf.cast(a, tf.int64), tf.cast(b, tf.int64)),
)


class WindowOutputs(NamedTuple):
    """One example's windows, and the head's outputs for them."""

    windows: Windows
    outputs: Tensor  # (windows, max_seq_length, head outputs)


class WindowReader:
    """Runs a head that reads every token on all the windows of one example."""

    def __init__(self, task: Task, keras_model: MultitaskModel, vocabulary: Vocabulary) -> None:
        self._task = task
        self._keras_model = keras_model
        self._tokenizer = GraphWordPiece(vocabulary)

    def read(self, text: Tensor, question: Tensor | None = None) -> WindowOutputs:
        """Cuts a text into windows, each after any question, and runs the model. Takes scalars."""
        question_ids = None if question is None else self._tokenizer(question[None]).ids
        ids, offsets = self._tokenizer.tokenize_with_offsets(text)
        windows = cut_windows(
            self._task,
            self._tokenizer.vocabulary,
            self._keras_model.layout.max_seq_length,
            ids=ids,
            offsets=offsets,
            question=question_ids,
            ops=ops,
        )
        outputs = _compute_token_outputs(self._keras_model, self._task, windows.features)
        return WindowOutputs(windows, outputs)


def compute_text_outputs(
    keras_model: MultitaskModel, tasks: Sequence[str], features: Features
) -> dict[str, Tensor]:
    """Returns the outputs of heads that read a whole text, by task, from one encoder pass."""
    widths = [keras_model.config.head(task).outputs for task in tasks]

    def run_batch(batch: Features) -> Tensor:
        outputs = keras_model(batch, examples=dict.fromkeys(tasks))
        return tf.concat([outputs[task] for task in tasks], axis=1)

    columns = _run_by_length(run_batch, features, record_shape=[sum(widths)])
    return dict(zip(tasks, tf.split(columns, widths, axis=1), strict=True))


def _compute_token_outputs(keras_model: MultitaskModel, task: Task, features: Features) -> Tensor:
    """Returns the outputs of a task's head, for each position of each record."""
    max_length = keras_model.layout.max_seq_length

    def run_batch(batch: Features) -> Tensor:
        outputs = keras_model(batch, examples={task.name: None})[task.name]
        missing_length = max_length - tf.shape(batch.input_ids)[1]
        return tf.pad(outputs, [(0, 0), (0, missing_length), (0, 0)], constant_values=PADDING_LOGIT)

    record_shape = [max_length, keras_model.config.head(task.name).outputs]
    return _run_by_length(run_batch, features, record_shape)


def compute_embeddings(keras_model: MultitaskModel, features: Features) -> Tensor:
    """Returns a vector for each record, by the pooling in the model's config."""
    encoder = keras_model.encoder

    def run_batch(batch: Features) -> Tensor:
        block_input = encoder.run_lower_blocks(pack_one_per_row(batch, ops))
        return encoder.pool(block_input, keras_model.config.pooling)

    return _run_by_length(run_batch, features, record_shape=[encoder.config.hidden_size])


def compute_ngram_outputs_in_graph(ngram_model: NgramModel, texts: Sequence[Tokens]) -> Tensor:
    """Returns the n-gram model's own outputs, from the tokens of each text column."""
    columns = [tf.RaggedTensor.from_row_lengths(text.ids, text.lengths) for text in texts]

    def run_batch(start: Tensor, end: Tensor) -> tuple[Tensor, Tensor]:
        batch_columns = [column[start:end] for column in columns]
        batch = [Tokens(column.values, column.row_lengths()) for column in batch_columns]
        outputs = ngram_model.compute_batch_outputs(batch, _NUMPY_IN_TENSORFLOW)
        return start + tf.range(tf.shape(outputs)[0]), outputs

    return _fill_in_batches(
        run_batch,
        row_count=tf.size(texts[0].lengths),
        row_shape=[len(ngram_model.bias)],
        batch_size=ngram_model.batch_size,
    )


def _run_by_length(
    run: Callable[[Features], Tensor], features: Features, record_shape: list[int]
) -> Tensor:
    """Runs records of similar length together, cut to their longest, so that padding is cheap."""
    lengths = tf.reduce_sum(features.input_mask, axis=1)
    shortest_first = tf.argsort(lengths)

    def run_batch(start: Tensor, end: Tensor) -> tuple[Tensor, Tensor]:
        rows = shortest_first[start:end]
        longest = lengths[rows[-1]]
        batch = Features._make(tf.gather(array, rows)[:, :longest] for array in features)
        return rows, run(batch)

    return _fill_in_batches(
        run_batch,
        row_count=tf.size(lengths),
        row_shape=record_shape,
        batch_size=_ENCODER_BATCH_SIZE,
    )


def _fill_in_batches(
    run_batch: Callable[[Tensor, Tensor], tuple[Tensor, Tensor]],
    *,
    row_count: Tensor,
    row_shape: list[int],
    batch_size: int,
) -> Tensor:
    """Fills a tensor by a loop in the graph, one batch after another.

    `run_batch` takes a batch's start and end, and returns the indices of its rows and their values.
    """

    def has_more(start: Tensor, _: Tensor) -> Tensor:
        return start < row_count

    def fill_batch(start: Tensor, result: Tensor) -> tuple[Tensor, Tensor]:
        end = start + batch_size
        rows, values = run_batch(start, end)
        return end, tf.tensor_scatter_nd_update(result, rows[:, None], values)

    zeros = tf.zeros([row_count, *row_shape])
    _, result = tf.while_loop(has_more, fill_batch, (0, zeros), parallel_iterations=1)
    return result
