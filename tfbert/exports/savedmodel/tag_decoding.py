"""Decodes tagging in a SavedModel's graph, as `runtime/tag_decoder.py` does in NumPy.

A signature gives a row for each example, padded with empty strings and with -1.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf
from keras import ops

from tfbert.exports.savedmodel.inference import WindowReader
from tfbert.exports.savedmodel.strings import (
    count_characters,
    find_graph_word_offsets,
    slice_characters,
)
from tfbert.exports.savedmodel.tracing import NamedOutputs, Predict
from tfbert.models.tensors import Tensor
from tfbert.runtime.decisions import take_confidence
from tfbert.runtime.tags import (
    OUTSIDE,
    build_continuation_mask,
    build_transition_scores,
    build_within_token_scores,
    decode_tag_ids,
    get_entity_type,
    is_bio,
)
from tfbert.runtime.task import Task


def build_entity_predictor(task: Task, reader: WindowReader) -> Predict:
    """Returns the function from raw texts to entities, with their types, places and confidences."""
    is_entity_tag = [tag != OUTSIDE for tag in task.classes]
    entity_types = [get_entity_type(task.classes, tag) for tag in task.classes]

    def find_entities(text: Tensor) -> NamedOutputs:
        word_offsets = find_graph_word_offsets(text)
        logits = _compute_word_logits(task, reader, text, word_offsets)
        tag_ids = _choose_tag_ids(task, logits)
        is_in_entity = tf.gather(is_entity_tag, tag_ids)
        is_boundary = _find_boundaries(task, tag_ids)
        is_first_word = is_in_entity & is_boundary[:-1]
        is_last_word = is_in_entity & is_boundary[1:]
        starts = word_offsets[:, 0][is_first_word]
        ends = word_offsets[:, 1][is_last_word]

        # An entity is as sure as the least sure of its words.
        word_confidences = take_confidence(tf.nn.softmax(logits), tag_ids, ops)
        entity_indices = tf.cumsum(tf.cast(is_first_word, tf.int32)) - 1
        confidences = tf.math.unsorted_segment_min(
            word_confidences[is_in_entity], entity_indices[is_in_entity], tf.size(starts)
        )
        return {
            "prediction": slice_characters(text, starts, ends),
            "start": starts,
            "end": ends,
            "type": tf.gather(entity_types, tag_ids)[is_first_word],
            "confidence": confidences,
        }

    dtypes = {
        "prediction": tf.string,
        "type": tf.string,
        "start": tf.int32,
        "end": tf.int32,
        "confidence": tf.float32,
    }
    return _map_and_pad(find_entities, dtypes)


def build_word_predictor(task: Task, reader: WindowReader) -> Predict:
    """Returns the function from rows of words to a tag for each word."""
    # By id: how a tag is spelled at a boundary, where I-X becomes B-X, and within an entity.
    opening_tags = [
        decode_tag_ids(task.classes, np.array([tag_id]))[0] for tag_id in range(len(task.classes))
    ]
    inner_tags = opening_tags
    if is_bio(task.classes):
        inner_tags = [f"I{tag[1:]}" for tag in opening_tags]

    def tag_words(padded_words: Tensor) -> NamedOutputs:
        words = _drop_padding(padded_words)
        text = tf.strings.reduce_join(words, separator=" ")
        lengths = count_characters(words)
        starts = tf.cumsum(lengths + 1, exclusive=True)
        word_offsets = tf.stack([starts, starts + lengths], axis=1)

        logits = _compute_word_logits(task, reader, text, word_offsets)
        tag_ids = _choose_tag_ids(task, logits)
        opens = _find_boundaries(task, tag_ids)[:-1]
        tags = tf.where(opens, tf.gather(opening_tags, tag_ids), tf.gather(inner_tags, tag_ids))
        return {"prediction": tags}

    return _map_and_pad(tag_words, {"prediction": tf.string})


def _choose_tag_ids(task: Task, logits: Tensor) -> Tensor:
    if task.is_imported:  # its scheme of tags may not be BIO
        return tf.argmax(logits, axis=1, output_type=tf.int32)
    return _find_best_tags(task, logits)


def _compute_word_logits(
    task: Task, reader: WindowReader, text: Tensor, word_offsets: Tensor
) -> Tensor:
    """Returns the logits of each word's first token. A word without a token favours no tag."""
    windows, outputs = reader.read(text)
    # The first token that ends after a word's start is the word's, unless it starts after the word.
    # Behind the last token there is none, so both lookups get one entry more.
    next_tokens = tf.searchsorted(windows.offsets[:, 1], word_offsets[:, 0], side="right")
    token_starts = tf.concat([windows.offsets[:, 0], [tf.int32.max]], 0)
    has_token = tf.gather(token_starts, next_tokens) < word_offsets[:, 1]
    positions = tf.gather(tf.pad(windows.homes, [(0, 1)]), next_tokens)
    logits = tf.gather(tf.reshape(outputs, [-1, len(task.classes)]), positions)  # (words, tags)

    # A later word of the same token continues the tag of the first.
    tokens_of_words_before = tf.concat([[-1], tf.where(has_token, next_tokens, -1)], 0)[:-1]
    sharing_words = tf.where(has_token & (next_tokens == tokens_of_words_before))
    shared_logits = tf.gather_nd(logits, sharing_words)
    continued = shared_logits[:, :, None] + build_within_token_scores(task.classes)
    logits = tf.tensor_scatter_nd_update(logits, sharing_words, tf.reduce_max(continued, axis=1))
    return tf.where(has_token[:, None], logits, 0.0)


def _find_best_tags(task: Task, logits: Tensor) -> Tensor:
    """Returns the valid sequence of tag ids with the highest score, by Viterbi's algorithm."""
    transitions = build_transition_scores(task.classes)
    tag_count = len(transitions)
    # With one word more at the end, a text without words is no special case.
    logits = tf.pad(logits, [(0, 1), (0, 0)])

    def advance(state: tuple[Tensor, Tensor], word_logits: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the best score of a path to each tag, and the tag before it on that path."""
        path_scores, _ = state
        extended = path_scores[:, None] + transitions  # (tag before, tag)
        best_tags_before = tf.argmax(extended, axis=0, output_type=tf.int32)
        return tf.reduce_max(extended, axis=0) + word_logits, best_tags_before

    def step_back(tag: Tensor, best_tags_before: Tensor) -> Tensor:
        return best_tags_before[tag]

    first_scores = tf.one_hot(0, tag_count, on_value=0.0, off_value=float("-inf"))
    _, backpointers = tf.scan(advance, logits, (first_scores, tf.zeros(tag_count, tf.int32)))
    # Tag 0 may follow any, so the best path to it at the extra word is the best of all.
    tags_before = tf.scan(step_back, backpointers, tf.constant(0), reverse=True)
    return tags_before[1:]


def _find_boundaries(task: Task, tag_ids: Tensor) -> Tensor:
    """Returns, for each word and then for the text's end, whether it continues no entity."""
    neighbours = tf.stack([tag_ids[:-1], tag_ids[1:]], axis=1)
    continues = tf.gather_nd(build_continuation_mask(task.classes), neighbours)
    is_boundary = tf.concat([[True], ~continues, [True]], 0)
    return is_boundary[: tf.size(tag_ids) + 1]  # a text without words has only its end


def _drop_padding(words: Tensor) -> Tensor:
    """Drops the empty strings at the end of a row."""
    ends_of_words = tf.where(words != "")[:, 0] + 1
    return words[: tf.reduce_max(tf.concat([[0], ends_of_words], 0))]


def _map_and_pad(
    predict: Callable[[Tensor], NamedOutputs], dtypes: dict[str, tf.DType]
) -> Callable[[Tensor], NamedOutputs]:
    """Turns a function of one example, with outputs of any length, into one of a batch."""
    specs = {
        name: tf.RaggedTensorSpec([None], dtype, ragged_rank=0) for name, dtype in dtypes.items()
    }

    def serve(examples: Tensor) -> NamedOutputs:
        ragged = tf.map_fn(predict, examples, fn_output_signature=specs, parallel_iterations=2)
        padded = {}
        for name, rows in ragged.items():
            padded[name] = rows.to_tensor(default_value="" if rows.dtype == tf.string else -1)
        return padded

    return serve
