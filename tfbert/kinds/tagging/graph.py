"""A tagger's answers in TensorFlow ops. Each has a row for each text, padded with "" or -1."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfbert.kinds.tagging.schemes import OUTSIDE, inside_of, is_bio, repaired, transitions, type_of
from tfbert.tasks import Task
from tfbert.text.graph.wordpiece import characters_of, word_offsets

_Answers = dict[str, tf.Tensor]


def signatures(task: Task, read: Callable[..., Any]) -> dict[str, Any]:
    def tag_ids(text: tf.Tensor, words: tf.Tensor) -> tf.Tensor:
        windows, outputs = read(text)
        pieces = tf.searchsorted(windows.offsets[:, 1], words[:, 0], "right")
        has_piece = (
            tf.gather(tf.concat([windows.offsets[:, 0], [2**31 - 1]], 0), pieces) < words[:, 1]
        )
        places = tf.gather(tf.pad(windows.homes, [(0, 1)]), pieces)
        logits = tf.gather(tf.reshape(outputs, [-1, len(task.classes)]), places)
        logits = tf.where(has_piece[:, None], logits, 0.0)
        return tf.argmax(logits, 1, tf.int32) if task.is_imported else _best_tags(task, logits)

    def begins(ids: tf.Tensor) -> tf.Tensor:
        """For each word, and then for the end: whether it continues no entity."""
        joins = tf.gather_nd(inside_of(task.classes), tf.stack([ids[:-1], ids[1:]], axis=1))
        return tf.concat([[True], ~joins, [True]], 0)[: tf.size(ids) + 1]

    def of_text(text: tf.Tensor) -> _Answers:
        ids = tag_ids(text, words := word_offsets(text))
        is_in = tf.gather([tag != OUTSIDE for tag in task.classes], ids)
        parts = begins(ids)
        starts, ends = words[:, 0][is_in & parts[:-1]], words[:, 1][is_in & parts[1:]]
        types = tf.gather([type_of(task.classes, tag) for tag in task.classes], ids)
        return {
            "prediction": characters_of(text, starts, ends),
            "type": types[is_in & parts[:-1]],
            "start": starts,
            "end": ends,
        }

    def of_words(words: tf.Tensor) -> _Answers:
        # The empty strings at the end of a row are padding.
        words = words[: tf.reduce_max(tf.concat([[0], tf.where(words != "")[:, 0] + 1], 0))]
        sizes = tf.strings.length(words, unit="UTF8_CHAR")
        starts = tf.cumsum(sizes + 1, exclusive=True)
        text = tf.strings.reduce_join(words, separator=" ")
        ids = tag_ids(text, tf.stack([starts, starts + sizes], axis=1))
        first = [repaired(task.classes, np.array([n]))[0] for n in range(len(task.classes))]
        inner = [f"I{tag[1:]}" if is_bio(task.classes) else tag for tag in first]
        return {
            "prediction": tf.where(begins(ids)[:-1], tf.gather(first, ids), tf.gather(inner, ids))
        }

    types = {"prediction": tf.string, "type": tf.string, "start": tf.int32, "end": tf.int32}
    return {
        "": _for_each(of_text, tf.TensorSpec([None], tf.string, "text"), types),
        "/words": _for_each(
            of_words, tf.TensorSpec([None, None], tf.string, "words"), {"prediction": tf.string}
        ),
    }


def _for_each(
    answer: Callable[[tf.Tensor], _Answers], spec: tf.TensorSpec, types: dict[str, tf.DType]
) -> Any:
    def serve(examples: tf.Tensor) -> _Answers:
        ragged = {k: tf.RaggedTensorSpec([None], dtype, 0) for k, dtype in types.items()}
        found = tf.map_fn(answer, examples, fn_output_signature=ragged, parallel_iterations=2)
        return {k: v.to_tensor("" if v.dtype == tf.string else -1) for k, v in found.items()}

    return tf.function(serve, autograph=False).get_concrete_function(spec)


def _best_tags(task: Task, logits: tf.Tensor) -> tf.Tensor:
    """`schemes.best_tags`. A word more at the end keeps a text without words from being special."""
    allowed, logits = transitions(task.classes), tf.pad(logits, [(0, 1), (0, 0)])

    def forward(before: tuple[tf.Tensor, tf.Tensor], own: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        options = before[0][:, None] + allowed
        return tf.reduce_max(options, 0) + own, tf.argmax(options, 0, tf.int32)

    start = tf.one_hot(0, len(allowed), 0.0, float("-inf")), tf.zeros(len(allowed), tf.int32)
    _, sources = tf.scan(forward, logits, start)
    # Tag 0 may follow any, so the best way to it at the extra word is the best of all.
    return tf.scan(lambda tag, source: source[tag], sources, tf.constant(0), reverse=True)[1:]
