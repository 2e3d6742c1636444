"""Extractive question answering, as in SQuAD: a question's answer is a span of a passage.

A label has the lists `text` and `answer_start`, with an entry for each true answer. A record's
target has three values: the positions of the answer's first and last token, and whether the
question has no answer at all. Where a window lacks the answer, both positions are 0, at [CLS].
"""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy  # it loads each subpackage on first use

from tfbert.kinds.base import LabelFeature
from tfbert.kinds.label_warnings import LocateRows
from tfbert.kinds.reading import Reading
from tfbert.kinds.span_cells import build_answer_reader
from tfbert.kinds.span_metrics import score_answers
from tfbert.kinds.windowed import Windowed
from tfbert.runtime.arrays import Arrays, make_object_array
from tfbert.runtime.decoder import Encoded
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.layout import Array
from tfbert.runtime.model_config import HeadConfig
from tfbert.runtime.span_decoder import SpanDecoder
from tfbert.runtime.task import Task
from tfbert.runtime.tokenizer import Tokenizer
from tfbert.runtime.windows import Windows, split_by_example
from tfbert.runtime.words import UNSPACED
from tfbert.settings.windows import WINDOW_FLAGS

if TYPE_CHECKING:
    import pandas as pd

_DEFAULTS = {"doc_stride": 128, "max_query_length": 64, "n_best_size": 20, "max_answer_length": 30}

# The words of run_squad.py, except that the script takes a whole Chinese passage for one word.
_WORD = re.compile(f"[{UNSPACED}]|[^ \t\r\n\u202f{UNSPACED}]+")


class Span(SpanDecoder, Windowed):
    """Question answering, trained with cross-entropy on the answer's start and end."""

    metrics = {"f1": "F1", "exact_match": "exact match"}
    objectives = ("f1", "exact_match")
    reading = Reading(
        columns=(
            ("question",),
            ("context", "passage", "paragraph"),
            ("answers", "answer", "label"),
        ),
        side_columns=("answer_start",),
        label=build_answer_reader,
        grouped_by=slice(1, 2),  # the passage
        keys=WINDOW_FLAGS,
        max_seq_length=384,
    )
    per_token = True
    epochs = 3.0
    divergence = "position_kl"

    def find_key_problem(self, keys: Mapping[str, Any]) -> str | None:
        if "text" in keys and (isinstance(keys["text"], str) or len(keys["text"]) != 2):
            return "span reads two text columns: the question, and then the passage"
        if keys.get("clean", "none") != "none" or keys.get("symmetric"):
            return "span has no clean-up and no swapping, as they move the answers. Drop that key"
        return super().find_key_problem(keys)

    def fit_task(self, task: Task, cells: Sequence[str]) -> Task:
        has_unanswerable = any(not json.loads(cell)["text"] for cell in cells)
        if has_unanswerable and task.version_2_with_negative is False:
            raise TfbertError(
                "Some train questions have no answer, so --version_2_with_negative cannot be false."
            )
        return _fill_defaults(task, has_unanswerable)

    def check_labels(self, task: Task, rows: "pd.DataFrame", where: LocateRows) -> list[str]:
        if not any(label["text"] for label in rows["label"]):
            raise TfbertError(f"No question has an answer under {task.label!r}. Check that column.")
        return []

    def describe(self, task: Task) -> str:
        if task.version_2_with_negative:
            return "an answer in a passage, or none"
        return "an answer in a passage"

    def get_label_feature(self, task: Task, max_seq_length: int) -> LabelFeature:
        return LabelFeature(("start_positions", "end_positions", "is_impossible"), np.int32, (3,))

    def build_window_targets(
        self, task: Task, tokenizer: Tokenizer, text: str, windows: Windows, label: Any
    ) -> np.ndarray:
        """Returns the targets of the first answer, of shape [windows, 3]."""
        targets = np.zeros((len(windows.tokens), 3), np.int32)
        if not len(label["text"]):
            targets[:, 2] = 1
            return targets
        first, last = _find_answer_tokens(tokenizer, text, windows, label)
        if first <= last:
            is_at_end = windows.tokens[:, :, None] == [first, last]  # [windows, positions, 2]
            has_both_ends = is_at_end.any(axis=1).all(axis=1, keepdims=True)
            targets[:, :2] = np.where(has_both_ends, is_at_end.argmax(axis=1), 0)
        return targets

    def find_lost_labels(self, encoded: Encoded, targets: np.ndarray) -> dict[int, str]:
        note = "no window holds the whole answer. Lower --doc_stride, or raise --max_seq_length"
        notes = {}
        for example, window_targets in enumerate(split_by_example(encoded.windows, targets)):
            if not window_targets.any():
                notes[example] = note
        return notes

    def infer_task_from_targets(self, task: Task, targets: np.ndarray) -> Task:
        task = replace(task, text=("question", "context"), label="answers")
        return _fill_defaults(task, has_unanswerable=bool(targets[:, 2].any()))

    def get_output_names(self, task: Task) -> Sequence[str]:
        return "start", "end"

    def compute_training_loss(
        self, head: HeadConfig, outputs: Array, targets: Array, ops: Any
    ) -> Array:
        """Returns the mean of the start's and the end's cross-entropy, for each record."""
        logits = ops.transpose(outputs, [0, 2, 1])  # [records, 2, positions]
        losses = ops.sparse_categorical_crossentropy(targets[:, :2], logits, from_logits=True)
        return ops.mean(losses, axis=1)

    def tally(
        self, task: Task, labels: np.ndarray, predictions: np.ndarray
    ) -> "scipy.sparse.csr_array":
        """Returns three columns: 1, the F1, and the exact match."""
        scores = score_answers(labels, predictions)
        return scipy.sparse.csr_array(np.c_[np.ones(len(labels)), scores])

    def compute_metrics(self, sums: np.ndarray) -> Arrays:
        question_counts, f1_sums, exact_matches = sums.T
        return {"f1": f1_sums / question_counts, "exact_match": exact_matches / question_counts}

    def compute_losses(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return np.array(list(map(_compute_question_loss, labels, outputs)))

    def treat_records_as_examples(
        self, task: Task, targets: np.ndarray, outputs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Records hold no text, so this gives them a passage in which each position is a word."""
        passage = _PositionPassage(length=outputs.shape[1])
        labels = make_object_array(
            passage.build_label(first, last) for first, last, _ in targets.tolist()
        )
        return labels, make_object_array(passage.build_output(logits) for logits in outputs)


KIND = Span()


class _PositionPassage:
    """The passage "000000 000001 000002 …", with which the metrics compare tokens' positions."""

    _WORD_WIDTH = 7  # six digits and a space

    def __init__(self, length: int) -> None:
        self._text = "".join(f"{position:06} " for position in range(length))
        starts = self._WORD_WIDTH * np.arange(length)
        ends = starts + self._WORD_WIDTH - 1
        self._offsets = np.c_[starts, ends].ravel()

    def build_label(self, first: int, last: int) -> dict[str, Any]:
        """Returns the label of a record whose answer has these first and last positions."""
        return {"text": self._list_answers(first, last), "answer_start": [first * self._WORD_WIDTH]}

    def build_output(self, logits: np.ndarray) -> dict[str, Any]:
        """Returns what the decoder makes of a question, from one record's logits [positions, 2]."""
        first, last = logits.argmax(axis=0)
        log_probabilities = scipy.special.log_softmax(logits, axis=0)
        return {
            "best": [{"text": text, "score": np.inf} for text in self._list_answers(first, last)],
            "null_logits": logits[0],
            "offsets": self._offsets,
            # The last row stands for no answer.
            "log_probabilities": np.r_[log_probabilities, log_probabilities[:1]].ravel(),
        }

    def _list_answers(self, first: int, last: int) -> list[str]:
        if not 0 < first <= last:
            return []
        return [self._text[first * self._WORD_WIDTH : (last + 1) * self._WORD_WIDTH - 1]]


def _fill_defaults(task: Task, has_unanswerable: bool) -> Task:
    defaults: dict[str, Any] = _DEFAULTS | {"version_2_with_negative": has_unanswerable}
    missing = {key: value for key, value in defaults.items() if getattr(task, key) is None}
    return replace(task, **missing)


def _find_answer_tokens(
    tokenizer: Tokenizer, passage: str, windows: Windows, label: Any
) -> tuple[int, int]:
    """Returns the indices of the first answer's first and last token in the passage.

    As in run_squad.py, these are the answer's own tokens if the words around it contain them, and
    otherwise all tokens of those words.
    """
    answer = label["text"][0]
    start = label["answer_start"][0]
    end = start + len(answer)
    if not tokenizer.vocabulary.rules:
        # With such a tokenizer, a text's tokens depend on what stands before it.
        return _find_covering_tokens(windows.offsets, start, end)

    words = [word for word in _WORD.finditer(passage) if word.end() > start and word.start() < end]
    first, last = _find_covering_tokens(windows.offsets, words[0].start(), words[-1].end())
    answer_ids = tokenizer([answer]).ids
    length = len(answer_ids)
    if length:
        for candidate in range(first, last - length + 2):
            if np.array_equal(windows.ids[candidate : candidate + length], answer_ids):
                return candidate, candidate + length - 1
    return first, last


def _find_covering_tokens(offsets: np.ndarray, start: int, end: int) -> tuple[int, int]:
    """Returns the first and the last token that overlap the characters from `start` to `end`."""
    first = np.searchsorted(offsets[:, 1], start, side="right")
    last = np.searchsorted(offsets[:, 0], end) - 1
    return int(first), int(last)


def _compute_question_loss(label: Any, output: Any) -> float:
    """Returns the loss at the first answer's ends, each in the window with the most context."""
    log_probabilities = np.reshape(output["log_probabilities"], (-1, 2))  # [tokens + 1, 2]
    if len(label["text"]):
        start = label["answer_start"][0]
        offsets = np.reshape(output["offsets"], (-1, 2))
        first, last = _find_covering_tokens(offsets, start, start + len(label["text"][0]))
    else:
        first = last = -1  # the last row stands for no answer
    return -float(log_probabilities[first, 0] + log_probabilities[last, 1]) / 2
