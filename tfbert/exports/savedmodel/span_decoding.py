"""Decodes question answering in a SavedModel's graph, as `runtime/span_decoder.py` does in NumPy.

No answer is an empty string, which starts and ends at -1.
"""

import tensorflow as tf
from keras import ops

from tfbert.exports.savedmodel.inference import WindowReader
from tfbert.exports.savedmodel.strings import slice_characters
from tfbert.exports.savedmodel.tracing import NamedOutputs, Predict
from tfbert.models.tensors import Tensor
from tfbert.runtime.span_decoder import score_span_candidates
from tfbert.runtime.task import Task


def build_span_predictor(task: Task, reader: WindowReader) -> Predict:
    """Returns the function from questions and passages to the answers and their places."""

    def answer_pair(pair: Tensor) -> NamedOutputs:
        return _answer_question(task, reader, question=pair[0], passage=pair[1])

    def predict(questions: Tensor, passages: Tensor) -> NamedOutputs:
        pairs = tf.stack([questions, passages], axis=1)
        dtypes = {"prediction": tf.string, "start": tf.int32, "end": tf.int32}
        return tf.map_fn(answer_pair, pairs, fn_output_signature=dtypes, parallel_iterations=2)

    return predict


def _answer_question(
    task: Task, reader: WindowReader, *, question: Tensor, passage: Tensor
) -> NamedOutputs:
    windows, outputs = reader.read(passage, question)
    candidates = score_span_candidates(task, windows, outputs, ops)
    best = tf.argmax(candidates.scores)
    best_score = candidates.scores[best]
    has_answer = tf.math.is_finite(best_score)
    if task.version_2_with_negative:
        null_score = tf.reduce_min(tf.reduce_sum(outputs[:, 0], axis=1))
        has_answer &= null_score - best_score <= (task.null_score_diff_threshold or 0)

    # Row 0 stands for no answer, and each token's offsets are one row later.
    offsets = tf.pad(windows.offsets, [(1, 0), (0, 0)], constant_values=-1)
    start = offsets[tf.where(has_answer, candidates.first_tokens[best] + 1, 0), 0]
    end = offsets[tf.where(has_answer, candidates.last_tokens[best] + 1, 0), 1]
    text = slice_characters(passage, start[None], end[None])[0]
    return {"prediction": text, "start": start, "end": end}
