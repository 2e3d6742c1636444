"""Cutting a long text into overlapping windows, as run_squad.py does, so that no token is lost.

`ops` is NumPy or `keras.ops`, so that records, prediction and exports all follow one rule.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfbert.tasks import Task, Texts
from tfbert.text.features import Array, Features
from tfbert.text.tokenizer import OffsetTokenizer, Tokens
from tfbert.text.vocabulary import Vocabulary


class Windows(NamedTuple):
    """One example: a text, or a passage after its question. Tokens are those of the former."""

    features: Features  # (windows, max_seq_length), like the next
    tokens: Array  # which token stands at each place, or -1
    homes: Array  # (tokens,): among all the places, that where each token has the most context
    ids: Array  # (tokens,)
    offsets: Array  # (tokens, 2): where each starts and ends, in characters


def windows_of(task: Task, tokenizer: OffsetTokenizer, texts: Texts, length: int) -> list[Windows]:
    """Each example's windows. Of two columns of texts, the first has the questions."""
    distinct = list(dict.fromkeys(texts[-1]))  # a passage stands under many questions
    tokens = zip(tokenizer(distinct).to_list(), tokenizer.offsets(distinct), strict=True)
    known = {
        text: (np.array(ids, np.int32), np.array(offsets, np.int32).reshape(-1, 2))
        for text, (ids, offsets) in zip(distinct, tokens, strict=True)
    }
    questions = [np.array(ids, np.int32) for c in texts[:-1] for ids in tokenizer(c).to_list()]
    return [
        cut(task, tokenizer.vocabulary, length, *known[text], questions[n] if texts[1:] else None)
        for n, text in enumerate(texts[-1])
    ]


def cut(
    task: Task,
    vocabulary: Vocabulary,
    length: int,
    ids: Array,
    offsets: Array,
    question: Array | None,
    ops: Any = np,
) -> Windows:
    """Lays out `[CLS] question [SEP] window [SEP]`, or `[CLS] window [SEP]`."""
    cls, sep = (ops.array([each], "int32") for each in (vocabulary.cls_id, vocabulary.sep_id))
    before = cls
    if question is not None:
        between = [sep] * vocabulary.special.separators
        before = ops.concatenate(
            [cls, question[: question_room(task, vocabulary, length)], *between]
        )
    first, total = ops.shape(before)[0], ops.shape(ids)[0]
    room = length - first - 1
    step = ops.minimum(room, task.doc_stride or ops.maximum(room // 2, 1))
    count = 1 + (ops.maximum(total - room, 0) + step - 1) // step

    starts = step * ops.arange(count, dtype="int32")[:, None]
    place = ops.arange(length, dtype="int32")[None]
    last_sep = first + ops.minimum(total - starts, room)
    tokens = ops.where((place >= first) & (place < last_sep), starts + place - first, -1)
    input_ids = ops.take(ops.pad(ids, [(1, 0)]), tokens + 1)
    input_ids += ops.pad(before, [(0, length - first)])[None]
    input_ids = ops.where(place == last_sep, vocabulary.sep_id, input_ids)
    mask = ops.array(place <= last_sep, "int32")
    second = 0 if question is None else vocabulary.special.second_segment
    segments = ops.where(place >= first, second * mask, 0)

    token = ops.arange(total, dtype="int32")
    home = _most_context(token, total, room, step, count, ops)
    homes = home * length + first + token - home * step
    return Windows(Features(input_ids, mask, segments), tokens, homes, ids, offsets)


def question_room(task: Task, vocabulary: Vocabulary, length: int) -> int:
    """The original never ends if a question fills the record, so a quarter is the passage's."""
    most = (length - 2 - vocabulary.special.separators) * 3 // 4
    return min(task.max_query_length or length, most)


def _most_context(
    token: Array, total: Array, room: Array, step: Array, count: Array, ops: Any
) -> Array:
    """The window in which each token is furthest from an end, with a little for a longer one."""
    # Only the windows whose middles are nearest to a token can win.
    nearest = ops.clip((token - room // 2) // step, 0, count - 1)[:, None]
    window = ops.clip(nearest + ops.arange(-1, 3, dtype="int32")[None], 0, count - 1)
    size, left = ops.minimum(total - window * step, room), token[:, None] - window * step
    context = ops.minimum(left, size - 1 - left)
    scores = ops.where(context >= 0, 100 * context + size, -1)
    return ops.take_along_axis(window, ops.argmax(scores, axis=1)[:, None], axis=1)[:, 0]


def all_features(examples: Sequence[Windows]) -> Features:
    """The windows of all, in order."""
    return Features(*map(np.concatenate, zip(*(e.features for e in examples), strict=True)))


def all_tokens(examples: Sequence[Windows]) -> Tokens:
    ids = [each.ids for each in examples]
    return Tokens(np.concatenate(ids), np.fromiter(map(len, ids), np.int32))


def by_example(examples: Sequence[Windows], rows: np.ndarray) -> list[np.ndarray]:
    """Divides an array that has a row for each window."""
    return np.split(rows, np.cumsum([len(each.tokens) for each in examples])[:-1])
