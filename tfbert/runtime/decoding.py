"""How each kind of task gets from texts to records, and from a head's outputs to answers.

The classes in `kinds/` extend these with all that only training and scoring need.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cache, partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from .arrays import make_object_array
from .choices import KindName
from .features import build_features
from .layout import Array, Features, Layout
from .model_config import PADDING_LOGIT
from .tags import build_within_token_scores, decode_tag_ids, find_best_tags, find_entities
from .task import Task
from .texts import Texts
from .tokenizer import Tokenizer, Tokens
from .truncation import compute_full_lengths
from .vocabulary import Vocabulary
from .windows import (
    Windows,
    build_windows,
    compute_question_limit,
    concatenate_windows,
    split_by_example,
)
from .words import Words, find_word_offsets

Columns = dict[str, Sequence[Any]]  # a table, by its headings
PROBABILITY_OF = "probability_"  # how the heading of a class's column starts
_EXAMPLES_AT_ONCE = 256  # whose outputs for every token are in memory


# An engine's `logits`: from features and a task's name to the outputs of each record.
Forward = Callable[[Features, str], np.ndarray]


class Encoded(NamedTuple):
    """Some examples, as a model reads them."""

    features: Features  # a row for each record
    lengths: np.ndarray  # that the records would have, if nothing were cut
    texts: Texts = ()  # those that were read whole, or truncated
    tokens: Sequence[Tokens] = ()  # of those
    cut: tuple[int, int] = (0, 0)  # how many texts lost tokens, and of how many
    windows: Sequence[Windows] = ()  # of each example, where it has several records


class Decoder:
    """An example is one record, and its answer is the head's one output."""

    def encode(self, task: Task, tokenizer: Tokenizer, texts: Texts, layout: Layout) -> Encoded:
        tokens = list(map(tokenizer, texts))
        features, is_cut = build_features(tokens, tokenizer.vocabulary, layout)
        cut = int(is_cut.sum()), len(is_cut)
        return Encoded(features, compute_full_lengths(tokens, layout), texts, tokens, cut)

    def cut_limit(self, task: Task, vocabulary: Vocabulary, layout: Layout) -> tuple[str, int]:
        """What `encode` may cut, and to how many tokens."""
        return "texts", layout.max_seq_length

    def outputs(self, task: Task, forward: Forward, encoded: Encoded) -> np.ndarray:
        """One for each example."""
        return forward(encoded.features, task.name)

    def decide(self, task: Task, outputs: np.ndarray) -> np.ndarray:
        """The predictions, as they are scored."""
        if task.label_range:
            # In float64, since the nearest float32 to an end of the range may lie outside it.
            lowest, highest = task.label_range
            return outputs[:, 0].astype(np.float64).clip(lowest, highest)
        return outputs[:, 0]

    def answers(self, task: Task, outputs: np.ndarray) -> Columns:
        """What `predict` gives."""
        return {"prediction": self.decide(task, outputs).tolist()}

    def support(self, task: Task, outputs: np.ndarray, given: np.ndarray, usual: float) -> Any:
        """How strongly these back the answers of the `given` outputs. `usual` is a mean label."""
        return outputs[:, 0] * np.sign(given[:, 0] - usual)


class ClassDecoder(Decoder):
    def decide(self, task: Task, outputs: np.ndarray) -> np.ndarray:
        """The class with the highest probability, once each is divided by any threshold."""
        return (outputs - np.log(task.thresholds) if task.thresholds else outputs).argmax(axis=1)

    def answers(self, task: Task, outputs: np.ndarray) -> Columns:
        values = class_values(task)
        names = [values[index] for index in self.decide(task, outputs)]
        return {"prediction": names, **_probability_columns(task, softmax(outputs))}

    def support(self, task: Task, outputs: np.ndarray, given: np.ndarray, usual: float) -> Any:
        """The log odds, which still move where a probability is nearly 1."""
        is_answer = self.decide(task, given)[:, None] == np.arange(outputs.shape[1])
        others = np.logaddexp.reduce(np.where(is_answer, PADDING_LOGIT, outputs), axis=1)
        return outputs[is_answer] - others


class MultilabelDecoder(Decoder):
    def decide(self, task: Task, outputs: np.ndarray) -> np.ndarray:
        return sigmoid(outputs) >= label_thresholds(task)

    def answers(self, task: Task, outputs: np.ndarray) -> Columns:
        names = listed_labels(class_values(task), self.decide(task, outputs)).tolist()
        return {"prediction": names, **_probability_columns(task, sigmoid(outputs))}

    def support(self, task: Task, outputs: np.ndarray, given: np.ndarray, usual: float) -> Any:
        return (outputs * self.decide(task, given)).sum(axis=1)


class WindowDecoder(Decoder, ABC):
    """An example is several records, the windows of its last text. Any first is a question."""

    @abstractmethod
    def merge(self, task: Task, text: str, windows: Windows, outputs: np.ndarray) -> Any:
        """An example's output, from the head's for its windows. Parquet must be able to hold it."""

    def encode(self, task: Task, tokenizer: Tokenizer, texts: Texts, layout: Layout) -> Encoded:
        windows = build_windows(task, tokenizer, texts, layout.max_seq_length)
        features, ids = concatenate_windows(windows), [each.ids for each in windows]
        tokens = Tokens(np.concatenate(ids), np.fromiter(map(len, ids), np.int32))
        room = compute_question_limit(task, tokenizer.vocabulary, layout.max_seq_length)
        is_cut = tokenizer(texts[0] if texts[1:] else []).lengths > room
        lengths, cut = features.input_mask.sum(axis=1), (int(is_cut.sum()), len(is_cut))
        return Encoded(features, lengths, texts[-1:], [tokens], cut, windows)

    def cut_limit(self, task: Task, vocabulary: Vocabulary, layout: Layout) -> tuple[str, int]:
        return "questions", compute_question_limit(task, vocabulary, layout.max_seq_length)

    def outputs(self, task: Task, forward: Forward, encoded: Encoded) -> np.ndarray:
        merged: list[Any] = []
        for start in range(0, len(encoded.windows), _EXAMPLES_AT_ONCE):
            some = encoded.windows[start : start + _EXAMPLES_AT_ONCE]
            outputs = split_by_example(some, forward(concatenate_windows(some), task.name))
            merged += map(partial(self.merge, task), encoded.texts[0][start:], some, outputs)
        return make_object_array(merged)


class TagDecoder(WindowDecoder):
    """A word is tagged at its first piece, in the window where that has the most context."""

    def merge(self, task: Task, text: str, windows: Windows, outputs: np.ndarray) -> Any:
        """A word that the tokenizer drops, such as a control character, favours no tag."""
        has_piece, places, is_inner = first_pieces(text, windows)
        logits = np.zeros((len(has_piece), len(task.classes)), np.float32)
        own = outputs.reshape(-1, len(task.classes))[places]
        own[is_inner] = (own[is_inner, :, None] + build_within_token_scores(task.classes)).max(
            axis=1
        )
        logits[has_piece] = own
        output = decoded_tags(task, logits)
        if isinstance(text, Words):
            return output
        spans = entity_spans(task, output["tags"], words_of(text))
        found = [{"text": text[a:b], "type": type_, "start": a, "end": b} for a, b, type_ in spans]
        return output | {"entities": found}

    def decide(self, task: Task, outputs: np.ndarray) -> np.ndarray:
        return make_object_array(list(output["tags"]) for output in outputs)

    def answers(self, task: Task, outputs: np.ndarray) -> Columns:
        values = dict(zip(task.classes, class_values(task), strict=True))
        found = [each.get("entities", [values.get(t, t) for t in each["tags"]]) for each in outputs]
        return {"prediction": found}


class SpanDecoder(WindowDecoder):
    """As in run_squad.py."""

    def merge(self, task: Task, text: str, windows: Windows, outputs: np.ndarray) -> Any:
        """The `best` distinct answers, the logits of none, and each token's log-probabilities."""
        found, best = candidates(task, windows, outputs), dict[str, dict[str, Any]]()
        for n in np.argsort(-found.scores, kind="stable")[: np.isfinite(found.scores).sum()]:
            start, end = windows.offsets[[found.first[n], found.last[n]], [0, 1]].tolist()
            logits = {"score": float(found.scores[n]), "start_logit": float(found.start_logits[n])}
            if part := text[start:end].rstrip():  # a token may be only a space
                start, part = start + len(part) - len(part.lstrip()), part.lstrip()
                best.setdefault(part, {"text": part, "start": start, **logits})
            if len(best) == task.n_best_size:
                break
        surest = outputs[:, 0].sum(axis=1).argmin()  # the window that most believes in an answer
        logs = log_softmax(outputs, axis=1)
        by_token = np.r_[logs.reshape(-1, 2)[windows.homes], logs[[surest], 0]]
        return {
            "best": list(best.values()),
            "null_logits": outputs[surest, 0],
            "offsets": windows.offsets.ravel(),
            "log_probabilities": by_token.ravel(),
        }

    def decide(self, task: Task, outputs: np.ndarray) -> np.ndarray:
        return make_object_array(answer_text(task, each) for each in outputs)

    def answers(self, task: Task, outputs: np.ndarray) -> Columns:
        given = [chosen_answer(task, each) or {"text": "", "start": -1} for each in outputs]
        chances = [{e["text"]: e["probability"] for e in n_best(task, each)} for each in outputs]
        return {
            "prediction": [each["text"] for each in given],
            "start": [each["start"] for each in given],
            "end": [each["start"] + len(each["text"]) for each in given],
            "probability": [p.get(e["text"], 0.0) for e, p in zip(given, chances, strict=True)],
        }


DECODERS: dict[KindName, Decoder] = {
    "classification": ClassDecoder(),
    "regression": Decoder(),
    "multilabel": MultilabelDecoder(),
    "tagging": TagDecoder(),
    "span": SpanDecoder(),
}


# --- Classes and labels


def class_values(task: Task) -> list[Any]:
    """The classes, as pandas would read them from a file."""
    return list(_values(task.classes))


@cache
def _values(classes: tuple[str, ...]) -> tuple[Any, ...]:
    are_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", name) for name in classes)
    return tuple(map(int if are_whole else str, classes))


def _probability_columns(task: Task, chances: np.ndarray) -> Columns:
    columns = zip(task.classes, chances.T.tolist(), strict=True)
    return {PROBABILITY_OF + name: each for name, each in columns}


def log_softmax(logits: np.ndarray, axis: int) -> np.ndarray:
    shifted = logits - logits.max(axis, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


def softmax(outputs: np.ndarray) -> np.ndarray:
    return np.exp(log_softmax(outputs.astype(np.float64), axis=1))


def sigmoid(outputs: np.ndarray) -> np.ndarray:
    """The sigmoid, in a form that cannot overflow."""
    return np.exp(-np.logaddexp(0, -outputs.astype(np.float64)))


def label_thresholds(task: Task) -> np.ndarray:
    return np.array(task.thresholds or [0.5] * len(task.classes))


def listed_labels(values: Sequence[Any], labels: np.ndarray) -> np.ndarray:
    return make_object_array([values[index] for index in row.nonzero()[0]] for row in labels)


# --- Tags


def words_of(text: str) -> Sequence[tuple[int, int]]:
    return text.offsets if isinstance(text, Words) else find_word_offsets(text)


def first_pieces(text: str, windows: Windows) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Which words have a piece at all, and where the first piece of each of those stands.

    Last, which of those share it with the word before, as characters of Japanese may.
    """
    starts, ends = np.array(words_of(text), np.int64).reshape(-1, 2).T
    pieces = np.searchsorted(windows.offsets[:, 1], starts, side="right")
    has_piece = np.r_[windows.offsets[:, 0], len(text)][pieces] < ends
    return has_piece, windows.homes[pieces[has_piece]], np.diff(pieces[has_piece], prepend=-1) == 0


def decoded_tags(task: Task, logits: np.ndarray) -> dict[str, Any]:
    # A hub's tagger may have learned IOB1 or BIOES, so each of its words takes its likeliest tag.
    ids = logits.argmax(axis=1) if task.is_imported else find_best_tags(task.classes, logits)
    tags = decode_tag_ids(task.classes, ids)
    return {"tags": tags, "log_probabilities": log_softmax(logits, axis=1).ravel()}


def entity_spans(
    task: Task, tags: Sequence[str], words: Sequence[tuple[int, int]]
) -> list[tuple[int, int, str]]:
    return [
        (words[a][0], words[b - 1][1], type_) for type_, a, b in find_entities(task.classes, tags)
    ]


# --- Answers in passages


class Candidates(NamedTuple):
    """Every pair of a likely start and a likely end, in every window."""

    scores: Array  # minus infinity for a pair that is no answer
    start_logits: Array
    first: Array  # token of the passage
    last: Array


def candidates(task: Task, windows: Windows, outputs: Array, ops: Any = np) -> Candidates:
    """`outputs` has a start and an end logit for each place of each window."""
    best = ops.argsort(-outputs, axis=1)[:, : task.n_best_size]
    logits = ops.take_along_axis(outputs, best, axis=1)
    first, last = (ops.take_along_axis(windows.tokens, best[..., n], axis=1) for n in (0, 1))
    count, length = ops.shape(windows.tokens)
    places = ops.arange(count, dtype="int32")[:, None] * length + best[..., 0]
    # An answer counts only in the window where its start has the most context.
    is_home = ops.take(ops.pad(windows.homes + 1, [(1, 0)]), first + 1) == places + 1
    first, last = first[:, :, None], last[:, None, :]
    is_valid = is_home[:, :, None] & (first <= last) & (last - first < task.max_answer_length)
    starts, ends = logits[:, :, None, 0], logits[:, None, :, 1]
    scores = ops.where(is_valid, starts + ends, -np.inf)
    parts = scores, starts + 0 * ends, first + 0 * last, last + 0 * first
    return Candidates(*(ops.reshape(each, [-1]) for each in parts))


def null_gap(task: Task, output: Any) -> float:
    """By how much no answer beats the best one."""
    best = output["best"][0]["score"] if len(output["best"]) else -np.inf
    return float(sum(output["null_logits"]) - best)


def chosen_answer(task: Task, output: Any) -> dict[str, Any] | None:
    is_null = null_gap(task, output) > (task.null_score_diff_threshold or 0)
    has_none = not len(output["best"]) or (task.version_2_with_negative and is_null)
    return None if has_none else output["best"][0]


def answer_text(task: Task, output: Any) -> str:
    return (chosen_answer(task, output) or {"text": ""})["text"]


def n_best(task: Task, output: Any) -> list[dict[str, Any]]:
    """As in nbest_predictions.json. The probabilities are among these answers alone."""
    entries = list(output["best"])
    if task.version_2_with_negative or not entries:
        start, end = map(float, output["null_logits"])
        null = {"text": "", "score": start + end, "start_logit": start}
        ranked = sorted([*entries, null], key=itemgetter("score"), reverse=True)
        entries = ranked[: task.n_best_size]
        entries += [] if null in entries else [null]
    chances = np.exp(log_softmax(np.array([each["score"] for each in entries]), 0)).tolist()
    return [
        {
            "text": each["text"],
            "probability": chance,
            "start_logit": each["start_logit"],
            "end_logit": each["score"] - each["start_logit"],
        }
        for each, chance in zip(entries, chances, strict=True)
    ]
