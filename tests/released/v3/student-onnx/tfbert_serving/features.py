"""From tokens to what a model reads: one truncated record for each example, or several windows.

`ops` is NumPy or `keras.ops`, so that records, models and exports all follow one rule.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .config import ModelConfig, Task, Texts, Truncation
from .errors import TfbertError
from .tokenizer import Tokenizer, Tokens
from .vocabulary import Vocabulary

Array = Any  # of whichever library `ops` is


@dataclass(frozen=True)
class Layout:
    """How long a record is, and which tokens of a longer text stay."""

    max_seq_length: int
    truncation: Truncation
    head_length: int | None = None  # for head+tail; None is half of the tokens that a text keeps
    # These two are the tokenizer's. The id is there only where no segment id marks a second text.
    separators: int = 1  # between the texts of a pair
    sep_id: int | None = None

    def of(self, vocabulary: Vocabulary) -> "Layout":
        special = vocabulary.special
        sep_id = None if special.second_segment else special.sep
        return replace(self, separators=special.separators, sep_id=sep_id)


class Features(NamedTuple):
    """The official features, each of shape (examples, max_seq_length)."""

    input_ids: Array
    input_mask: Array
    segment_ids: Array


def featurize(tokenizer: Tokenizer, texts: Texts, layout: Layout) -> tuple[Features, np.ndarray]:
    """The one way from texts to features. Also returns whether each example was truncated."""
    return lay_out(list(map(tokenizer, texts)), tokenizer.vocabulary, layout)


def lay_out(
    texts: Sequence[Tokens], vocabulary: Vocabulary, layout: Layout, ops: Any = np
) -> tuple[Features, Array]:
    """Joins token ids. As in the original, a second text without tokens makes a single text."""
    if texts[2:]:
        return _lay_out_columns(texts, vocabulary, layout, ops)
    length_a = texts[0].lengths
    length_b = texts[1].lengths if texts[1:] else 0 * length_a
    keep_a, keep_b = kept_lengths(length_a, length_b, layout, ops)
    place = ops.arange(layout.max_seq_length, dtype="int32")[None]
    first_sep = keep_a[:, None] + 1
    second = first_sep + layout.separators  # where the second text starts
    last_sep = ops.where(keep_b[:, None] > 0, second + keep_b[:, None], first_sep)

    ids = _kept_ids(texts[0], keep_a, place - 1, layout, ops)
    if texts[1:]:
        ids += _kept_ids(texts[1], keep_b, place - second, layout, ops)
    is_sep = (place >= first_sep) & (place <= last_sep) & ((place < second) | (place == last_sep))
    ids = ops.where(is_sep, vocabulary.sep_id, ids)
    ids = ops.where(place == 0, vocabulary.cls_id, ids)
    mask = ops.array(place <= last_sep, "int32")
    segments = ops.where(place > first_sep, vocabulary.special.second_segment * mask, 0)
    features = Features(ids, mask, segments)
    return features, keep_a + keep_b < length_a + length_b


def _lay_out_columns(
    texts: Sequence[Tokens], vocabulary: Vocabulary, layout: Layout, ops: Any
) -> tuple[Features, Array]:
    """Three or more are one segment. Even an empty column has its [SEP], so each has its place."""
    if (room := layout.max_seq_length - 1 - len(texts)) < len(texts):
        raise TfbertError(
            f"{len(texts)} text columns need a --max_seq_length of at least {2 * len(texts) + 1}."
        )
    lengths = ops.stack([column.lengths for column in texts], axis=1)
    keep = fair_shares(lengths, len(texts), room, ops)
    seps = ops.cumsum(keep + 1, axis=1, dtype="int32")
    place = ops.arange(layout.max_seq_length, dtype="int32")[None]
    ids = ops.array(place == 0, "int32") * vocabulary.cls_id
    for n, column in enumerate(texts):
        sep = seps[:, n, None]
        ids = ids + _kept_ids(column, keep[:, n], place - sep + keep[:, n, None], layout, ops)
        ids = ops.where(place == sep, vocabulary.sep_id, ids)
    mask = ops.array(place <= seps[:, -1:], "int32")
    return Features(ids, mask, 0 * mask), ops.any(keep < lengths, axis=1)


def fair_shares(lengths: Array, count: int, room: int, ops: Any = np) -> Array:
    """Where it ends if the longest of `count` columns loses a token until all fit."""
    ascending = ops.sort(lengths, axis=1)
    shorter = ops.cumsum(ascending, axis=1, dtype="int32") - ascending
    level = ops.max((room - shorter) // (count - ops.arange(count, dtype="int32")), axis=1)
    keep = ops.minimum(lengths, level[:, None])
    is_cut, spare = ops.array(keep < lengths, "int32"), room - ops.sum(keep, axis=1)
    return keep + ops.where(ops.cumsum(is_cut, axis=1, dtype="int32") <= spare[:, None], is_cut, 0)


def full_lengths(texts: Sequence[Tokens], layout: Layout) -> np.ndarray:
    """How long each record would be, if nothing were cut."""
    if texts[2:]:
        return np.sum([column.lengths + 1 for column in texts], axis=0) + 1
    second = texts[1].lengths if texts[1:] else 0
    return texts[0].lengths + 2 + second + layout.separators * np.minimum(second, 1)


def kept_lengths(a: Array, b: Array, layout: Layout, ops: Any = np) -> tuple[Array, Array]:
    """Where the official loop ends. It takes from the longer text, and the second on a tie."""
    room = layout.max_seq_length - 2 - layout.separators * ops.minimum(b, 1)
    keep_a = ops.minimum(a, ops.maximum(room - b, (room + 1) // 2))
    return keep_a, ops.minimum(b, room - keep_a)


def head_lengths(keep: Array, layout: Layout, ops: Any = np) -> Array:
    """How many of the tokens that a text keeps come from its start. The rest come from its end."""
    if layout.truncation in ("head", "tail"):
        return keep if layout.truncation == "head" else 0 * keep
    return keep // 2 if layout.head_length is None else ops.minimum(keep, layout.head_length)


def _kept_ids(tokens: Tokens, keep: Array, index: Array, layout: Layout, ops: Any) -> Array:
    """The kept token at each `index` of its text, or 0 where the text has none."""
    ends = ops.cumsum(tokens.lengths, dtype="int32")
    in_head = index < head_lengths(keep, layout, ops)[:, None]
    source = index + ops.where(in_head, (ends - tokens.lengths)[:, None], (ends - keep)[:, None])
    after_a_zero = ops.concatenate([ops.zeros(1, "int32"), tokens.ids])
    return ops.take(after_a_zero, ops.where((index >= 0) & (index < keep[:, None]), source + 1, 0))


def text_lengths(features: Features, layout: Layout, ops: Any = np) -> tuple[Array, Array]:
    """Each example's tokens in its first and second text, without [CLS] and [SEP]."""
    ids, mask, is_second = features
    if layout.sep_id is not None:  # all that follows the first
        is_sep = ops.array(ids == layout.sep_id, "int32")
        is_second = mask * ops.minimum(ops.cumsum(is_sep, axis=1, dtype="int32") - is_sep, 1)
    total, second = (ops.sum(each, axis=1, keepdims=True) for each in (mask, is_second))
    return total - second - 2, ops.maximum(second - layout.separators, 0)


def for_head(features: Features, model: ModelConfig, task: object, layout: Layout) -> Features:
    """What the model reads for this task: the features, with any prefix from its training."""
    return prefixed(features, model.prefix_id(task), layout)


def prefixed(features: Features, prefix_id: int | None, layout: Layout, ops: Any = np) -> Features:
    """Puts a token after [CLS]. A full record loses the token that truncation would take next.

    Any other record must end in padding. `ops` is NumPy or `keras.ops`.
    """
    if prefix_id is None:
        return features
    a, b = text_lengths(features, layout, ops)
    total = ops.sum(features.input_mask, axis=1, keepdims=True)
    longer_start = ops.where(a > b, 1, a + 1 + layout.separators)
    next_cut = longer_start + head_lengths(ops.maximum(a, b) - 1, layout, ops)
    lost = ops.where(total == layout.max_seq_length, next_cut, total)

    place = ops.arange(ops.shape(features.input_ids)[1])[None]
    source = ops.where((place > 0) & (place <= lost), place - 1, place)
    ids, mask, segments = (ops.take_along_axis(each, source, axis=1) for each in features)
    return Features(ops.where(place == 1, prefix_id, ids), mask, segments)


# --- Overlapping windows of a long text, as run_squad.py cuts them, so that no token is lost


class Windows(NamedTuple):
    """One example: a text, or a passage after its question. Tokens are those of the former."""

    features: Features  # (windows, max_seq_length), like the next
    tokens: Array  # which token stands at each place, or -1
    homes: Array  # (tokens,): among all the places, that where each token has the most context
    ids: Array  # (tokens,)
    offsets: Array  # (tokens, 2): where each starts and ends, in characters


def windows_of(task: Task, tokenizer: Tokenizer, texts: Texts, length: int) -> list[Windows]:
    """Each example's windows. Of two columns of texts, the first has the questions."""
    distinct = list(dict.fromkeys(texts[-1]))  # a passage stands under many questions
    tokens = zip(tokenizer(distinct).to_list(), tokenizer.offsets(distinct), strict=True)
    known = {
        text: (np.array(ids, np.int32), np.array(offsets, np.int32).reshape(-1, 2))
        for text, (ids, offsets) in zip(distinct, tokens, strict=True)
    }
    questions = [np.array(ids, np.int32) for c in texts[:-1] for ids in tokenizer(c).to_list()]
    cut = partial(cut_windows, task, tokenizer.vocabulary, length)
    return [cut(*known[t], questions[n] if texts[1:] else None) for n, t in enumerate(texts[-1])]


def cut_windows(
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
        asked = question[: question_room(task, vocabulary, length)]
        before = ops.concatenate([cls, asked, *between])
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


def by_example(examples: Sequence[Windows], rows: np.ndarray) -> list[np.ndarray]:
    """Divides an array that has a row for each window."""
    return np.split(rows, np.cumsum([len(each.tokens) for each in examples])[:-1])
