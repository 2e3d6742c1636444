"""A question's answer in TensorFlow ops. No answer is an empty string, at -1."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf
from keras import ops

from tfbert.kinds.span.candidates import candidates
from tfbert.tasks import TEXT_COLUMNS, Task
from tfbert.text.graph.wordpiece import characters_of


def signatures(task: Task, read: Callable[..., Any]) -> dict[str, Any]:
    def answer(texts: tf.Tensor) -> dict[str, tf.Tensor]:
        windows, outputs = read(texts[0], texts[1])
        found = candidates(task, windows, outputs, ops)
        best = tf.argmax(found.scores)
        has_answer = tf.math.is_finite(found.scores[best])
        if task.version_2_with_negative:
            gap = tf.reduce_min(tf.reduce_sum(outputs[:, 0], axis=1)) - found.scores[best]
            has_answer &= gap <= (task.null_score_diff_threshold or 0)
        offsets = tf.pad(windows.offsets, [(1, 0), (0, 0)], constant_values=-1)
        start = offsets[tf.where(has_answer, found.first[best] + 1, 0), 0]
        end = offsets[tf.where(has_answer, found.last[best] + 1, 0), 1]
        text = characters_of(texts[1], start[None], end[None])[0]
        return {"prediction": text, "start": start, "end": end}

    def serve(questions: tf.Tensor, passages: tf.Tensor) -> dict[str, tf.Tensor]:
        types = {"prediction": tf.string, "start": tf.int32, "end": tf.int32}
        pairs = tf.stack([questions, passages], axis=1)
        return tf.map_fn(answer, pairs, fn_output_signature=types, parallel_iterations=2)

    specs = (tf.TensorSpec([None], tf.string, name) for name in TEXT_COLUMNS)
    return {"": tf.function(serve, autograph=False).get_concrete_function(*specs)}
