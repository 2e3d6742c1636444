"""Cuts a long text into overlapping windows, as Google's run_squad.py does, so no token is lost.

Tagging and question answering read texts in this way. `ops` is NumPy or `keras.ops`.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .layout import Array, Features
from .task import Task
from .texts import Texts
from .tokenizer import Tokenizer
from .vocabulary import Vocabulary


class Windows(NamedTuple):
    """The windows of one example, which is a text or a passage with its question.

    "Tokens" are those of the text or the passage, and never those of the question.
    """

    features: Features  # (windows, max_seq_length)
    tokens: Array  # (windows, max_seq_length): the index of the token at each position, or -1
    # (tokens,): where each token has the most context, as window * max_seq_length + position
    homes: Array
    ids: Array  # (tokens,)
    offsets: Array  # (tokens, 2): where each token starts and ends, in characters


class _Spacing(NamedTuple):
    """How windows lie over a text. Each field is a scalar."""

    text_length: Array  # in tokens, like the next two
    window_size: Array
    stride: Array
    window_count: Array


def build_windows(task: Task, tokenizer: Tokenizer, texts: Texts, length: int) -> list[Windows]:
    """Tokenizes texts, and returns each example's windows of `length` positions.

    With two columns, the first holds the questions and the second the passages.
    """
    passages = texts[-1]
    tokenized = _tokenize_distinct(tokenizer, passages)
    questions: Sequence[np.ndarray | None] = [None] * len(passages)
    if len(texts) > 1:
        questions = [np.array(ids, np.int32) for ids in tokenizer(texts[0]).to_list()]

    examples = []
    for passage, question in zip(passages, questions, strict=True):
        ids, offsets = tokenized[passage]
        windows = cut_windows(
            task, tokenizer.vocabulary, length, ids=ids, offsets=offsets, question=question
        )
        examples.append(windows)
    return examples


def _tokenize_distinct(
    tokenizer: Tokenizer, passages: Sequence[str]
) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Returns each passage's ids and offsets. A passage with many questions is tokenized once."""
    distinct = list(dict.fromkeys(passages))
    all_ids = tokenizer(distinct).to_list()
    all_offsets = tokenizer.offsets(distinct)
    return {
        passage: (np.array(ids, np.int32), np.array(offsets, np.int32).reshape(-1, 2))
        for passage, ids, offsets in zip(distinct, all_ids, all_offsets, strict=True)
    }


def cut_windows(
    task: Task,
    vocabulary: Vocabulary,
    length: int,
    ids: Array,
    offsets: Array,
    question: Array | None,
    ops: Any = np,
) -> Windows:
    """Cuts one text's tokens into windows of `length` positions.

    Each is `[CLS] question [SEP] window [SEP]`, or `[CLS] window [SEP]` without a question.
    """
    # The lead is all that stands before the text's tokens, and is the same in every window.
    lead = ops.array([vocabulary.cls_id], "int32")
    text_segment = 0
    if question is not None:
        kept_question = question[: compute_question_limit(task, vocabulary, length)]
        separators = ops.array([vocabulary.sep_id] * vocabulary.special.separators, "int32")
        lead = ops.concatenate([lead, kept_question, separators])
        text_segment = vocabulary.special.second_segment
    lead_length = ops.shape(lead)[0]
    spacing = _space_windows(task, ops.shape(ids)[0], window_size=length - lead_length - 1, ops=ops)

    # `position` is (1, length), and the next two are (windows, 1).
    position = ops.arange(length, dtype="int32")[None]
    first_token = spacing.stride * ops.arange(spacing.window_count, dtype="int32")[:, None]
    last_sep = lead_length + ops.minimum(spacing.text_length - first_token, spacing.window_size)
    is_in_text = (position >= lead_length) & (position < last_sep)
    token_at_position = ops.where(is_in_text, first_token + position - lead_length, -1)

    zero_and_ids = ops.pad(ids, [(1, 0)])  # so that the token -1 has the id 0
    input_ids = ops.take(zero_and_ids, token_at_position + 1)
    input_ids += ops.pad(lead, [(0, length - lead_length)])[None]
    input_ids = ops.where(position == last_sep, vocabulary.sep_id, input_ids)
    mask = ops.array(position <= last_sep, "int32")
    segment_ids = ops.where(position >= lead_length, text_segment * mask, 0)

    token = ops.arange(spacing.text_length, dtype="int32")
    best_window = _find_max_context_windows(token, spacing, ops)
    position_in_window = lead_length + token - best_window * spacing.stride
    return Windows(
        features=Features(input_ids, mask, segment_ids),
        tokens=token_at_position,
        homes=best_window * length + position_in_window,
        ids=ids,
        offsets=offsets,
    )


def compute_question_limit(task: Task, vocabulary: Vocabulary, length: int) -> int:
    """Returns how many of a question's tokens are kept.

    Google's code never ends if a question fills the record, so a quarter is left to the passage.
    """
    room = length - 2 - vocabulary.special.separators
    return min(task.max_query_length or length, room * 3 // 4)


def _space_windows(task: Task, text_length: Array, window_size: Array, ops: Any) -> _Spacing:
    """Chooses the stride, which is half a window by default, and counts the windows."""
    wanted_stride = task.doc_stride or ops.maximum(window_size // 2, 1)
    stride = ops.minimum(window_size, wanted_stride)
    after_first_window = ops.maximum(text_length - window_size, 0)
    later_windows = (after_first_window + stride - 1) // stride
    return _Spacing(text_length, window_size, stride, window_count=1 + later_windows)


def _find_max_context_windows(token: Array, spacing: _Spacing, ops: Any) -> Array:
    """Returns, for each token, the window in which it is furthest from an end.

    The score is Google's, times 100: the shorter of the token's two contexts, and a little for the
    window's length.
    """
    # Only the windows whose middles are nearest to a token can win, so four are scored.
    last_window = spacing.window_count - 1
    nearest = ops.clip((token - spacing.window_size // 2) // spacing.stride, 0, last_window)
    neighbours = ops.arange(-1, 3, dtype="int32")
    candidates = ops.clip(nearest[:, None] + neighbours[None], 0, last_window)  # (tokens, 4)

    first_token = candidates * spacing.stride
    size = ops.minimum(spacing.text_length - first_token, spacing.window_size)
    left_context = token[:, None] - first_token
    right_context = size - 1 - left_context
    context = ops.minimum(left_context, right_context)  # negative if the window lacks the token
    scores = ops.where(context >= 0, 100 * context + size, -1)
    best = ops.argmax(scores, axis=1)
    return ops.take_along_axis(candidates, best[:, None], axis=1)[:, 0]


def concatenate_windows(examples: Sequence[Windows]) -> Features:
    """Returns the features of all the examples' windows, in order."""
    parts_by_feature = zip(*(example.features for example in examples), strict=True)
    return Features(*(np.concatenate(parts) for parts in parts_by_feature))


def split_by_example(examples: Sequence[Windows], rows: np.ndarray) -> list[np.ndarray]:
    """Splits an array that has a row for each window into one array for each example."""
    window_counts = [len(example.tokens) for example in examples]
    return np.split(rows, np.cumsum(window_counts)[:-1])
