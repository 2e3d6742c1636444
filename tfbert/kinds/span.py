"""A question's answer in a passage, as in SQuAD. A label has answers' `text` and `answer_start`.

A record's target is the place of the answer's first and last token, or twice that of [CLS], and
then whether the question has no answer at all.
"""

import json
import math
import re
import string
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse, special

from tfbert.kinds import base
from tfbert.kinds.base import LabelCell, LabelFeature, Ranked, Reading, TransformersModel, Windowed
from tfbert.kinds.labels import NO_VALUE, Where, as_number
from tfbert.kinds.plots import Marked, histogram, marked_text
from tfbert.runtime import decoding
from tfbert.runtime.cells import Arrays, CellError, as_text, objects, plain, structured
from tfbert.runtime.config import HeadConfig, Task, Texts
from tfbert.runtime.decoding import Columns, Encoded, SpanDecoder
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.features import Array, Windows, by_example
from tfbert.runtime.tokenizer import UNSPACED, Tokenizer, sentences
from tfbert.settings import WINDOW_FLAGS

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_DEFAULTS = {"doc_stride": 128, "max_query_length": 64, "n_best_size": 20, "max_answer_length": 30}
_SIZES = {"no answer": 0, "1 word": 1, "2 or 3 words": 3, "4 to 7 words": 7, "more": np.inf}
_LONGEST_DRAWN = 15

# The original's words, except that it takes a whole Chinese passage for one.
_SPACED_WORD = re.compile(f"[{UNSPACED}]|[^ \t\r\n\u202f{UNSPACED}]+")

_MOVED = "an answer is not at its offset, and was taken from the nearest place that has it"
_ABSENT = "the answer is not in the passage, so the question was left out"

# As in SQuAD's script. Where words have no spaces, each character is one, as in MLQA's.
_PUNCTUATION = re.compile(
    f"[{re.escape(string.punctuation)}\u3001-\u3003\u3008-\u301f\u30fb\uff01-\uff0f\uff1a-\uff20]"
)
_SCORED_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]+")

_PLAIN_WORD = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+")
_NEARNESS = 8  # words, over which a shared word's pull falls to 1/e


def _read_answers(task: Task, texts: Sequence[str], cells: Sequence[Any]) -> LabelCell:
    """`cells` are the answer's, and that of its offset."""
    given = _given(texts[1], *cells)
    if plain(cells[0]) is None or (given is None and not task.version_2_with_negative):
        return LabelCell("")
    found, note = [], ""
    for text, offset in given or ():
        if (place := _place(texts[1], text, offset)) is None:
            note = "one of several answers is not in the passage, and was left out"
            continue
        found.append(place)
        if offset is not None and place[0] != offset + len(text) - len(text.lstrip()):
            note = _MOVED
    if given and not found:
        return LabelCell("", _ABSENT)
    label = {"text": [texts[1][a:b] for a, b in found], "answer_start": [a for a, _ in found]}
    return LabelCell(json.dumps(label), note)


def _given(passage: str, cell: Any, offset: Any) -> list[tuple[str, int | None]] | None:
    """Each answer and its offset. An empty list says that there is none, and None says nothing."""
    # An answer such as "[1]" is text, though it looks like a list.
    value = cell if isinstance(cell, str) and cell != "[]" and cell in passage else structured(cell)
    if isinstance(value, dict) and isinstance(texts := structured(value.get("text")), list):
        starts = structured(value.get("answer_start")) or [None] * len(texts)
        value = [{"text": t, "answer_start": n} for t, n in zip(texts, starts, strict=False)]
    if not isinstance(value, list | dict):
        return [(text, _offset(offset))] if (text := as_text(cell)).strip() else None
    answers = [
        structured(each) if isinstance(each, dict) else {"text": each}
        for each in (value if isinstance(value, list) else [value])
    ]
    if any("text" not in each for each in answers):
        raise CellError("holds an object without `text`. Give each answer its `text`")
    found = [
        (as_text(each["text"]), _offset(each.get("answer_start", each.get("start"))))
        for each in answers
    ]
    return [each for each in found if each[0].strip()]


def _offset(cell: Any) -> int | None:
    if (text := as_text(cell).strip()).casefold() in {"", *NO_VALUE}:
        return None
    if (number := as_number(text)) is None:
        raise CellError(f"has the `answer_start` {text[:40]!r}, which must be a number")
    return int(number)


def _place(passage: str, answer: str, offset: int | None) -> tuple[int, int] | None:
    """Where the answer stands. Without an offset, it is rather a whole word than a part of one."""
    if offset is not None and offset >= 0 and passage.startswith(answer, offset):
        start = offset + len(answer) - len(answer.lstrip())
        return start, start + len(answer.strip())
    pattern = r"\s+".join(map(re.escape, answer.split()))
    whole = [rf"(?<!\w){pattern}(?!\w)"] if offset is None else []
    for each in (case + form for form in (*whole, pattern) for case in ("", "(?i)")):
        if places := [match.span() for match in re.finditer(each, passage)]:
            return min(places, key=lambda place: abs(place[0] - (offset or 0)))
    return None


class Span(SpanDecoder, Windowed):
    metrics = {"f1": "F1", "exact_match": "exact match"}
    objectives = ("f1", "exact_match")
    reading = Reading(
        (("question",), ("context", "passage", "paragraph"), ("answers", "answer", "label")),
        side_columns=("answer_start",),
        label=lambda _: _read_answers,
        grouped_by=slice(1, 2),
        keys=WINDOW_FLAGS,
        max_seq_length=384,
    )
    per_token = True
    can_probe = False  # an encoder that is only pretrained does not match a passage to its question
    epochs = 3.0
    divergence = "position_kl"
    answers_plot = "F1 of each question"
    baseline_method = (
        "Word overlap finds the sentence that shares the most with a question, and answers with "
        "rare words near the shared ones."
    )
    why_no_confidence = "has thresholds of its own"
    json_files = {
        "nbest_predictions.json": decoding.n_best,
        "predictions.json": decoding.answer_text,
        "null_odds.json": lambda task, output: min(decoding.null_gap(task, output), 1e6),
    }

    # --- Labels and records

    def check(self, keys: Mapping[str, Any]) -> str | None:
        if isinstance(text := keys.get("text", ["", ""]), str) or len(text) != 2:
            return "span reads two text columns: the question, and then the passage"
        if keys.get("clean", "none") != "none" or keys.get("symmetric"):
            return "span has no clean-up and no swapping, as they move the answers. Drop that key"
        return super().check(keys)

    def fitted(self, task: Task, cells: Sequence[str]) -> Task:
        has_none = any(not json.loads(cell)["text"] for cell in cells)
        if has_none and task.version_2_with_negative is False:
            raise TfbertError(
                "Some train questions have no answer, so --version_2_with_negative cannot be false."
            )
        return _with_defaults(task, has_none)

    def review(self, task: Task, rows: pd.DataFrame, where: Where) -> list[str]:
        if not any(label["text"] for label in rows["label"]):
            raise TfbertError(f"No question has an answer under {task.label!r}. Check that column.")
        return []

    def describe(self, task: Task) -> str:
        return "an answer in a passage" + (", or none" if task.version_2_with_negative else "")

    def label_feature(self, task: Task, max_seq_length: int) -> LabelFeature:
        return LabelFeature(("start_positions", "end_positions", "is_impossible"), np.int32, (3,))

    def window_targets(
        self, task: Task, tokenizer: Tokenizer, text: str, windows: Windows, label: Any
    ) -> np.ndarray:
        """Of the first answer: its own tokens, if its words have them, or else all of those."""
        result = np.zeros((len(windows.tokens), 3), np.int32)
        if not len(label["text"]):
            result[:, 2] = 1
            return result
        answer, start = label["text"][0], label["answer_start"][0]
        end = start + len(answer)
        words = [w for w in _SPACED_WORD.finditer(text) if w.end() > start and w.start() < end]
        first, last = _covering(windows.offsets, words[0].start(), words[-1].end())
        if not tokenizer.vocabulary.rules:  # there, a text's tokens depend on what stands before it
            first, last = _covering(windows.offsets, start, end)
        ids = tokenizer([answer]).ids if tokenizer.vocabulary.rules else ()
        for n in range(first, last + 2 - len(ids)) if len(ids) else ():
            if np.array_equal(windows.ids[n : n + len(ids)], ids):
                first, last = n, n + len(ids) - 1
                break
        if first <= last:
            found = windows.tokens[:, :, None] == [first, last]
            result[:, :2] = found.argmax(axis=1) * found.any(axis=1).all(axis=1, keepdims=True)
        return result

    def lost_labels(self, encoded: Encoded, targets: np.ndarray) -> dict[int, str]:
        note = "no window holds the whole answer. Lower --doc_stride, or raise --max_seq_length"
        parts = enumerate(by_example(encoded.windows, targets))
        return {example: note for example, part in parts if not part.any()}

    def from_records(self, task: Task, targets: np.ndarray) -> Task:
        task = replace(task, text=("question", "context"), label="answers")
        return _with_defaults(task, has_none=bool(targets[:, 2].any()))

    # --- Training

    def output_names(self, task: Task) -> Sequence[str]:
        return "start", "end"

    def training_loss(self, head: HeadConfig, outputs: Array, targets: Array, ops: Any) -> Array:
        """The mean of the start's and the end's."""
        logits = ops.transpose(outputs, [0, 2, 1])
        each = ops.sparse_categorical_crossentropy(targets[:, :2], logits, from_logits=True)
        return ops.mean(each, axis=1)

    def probed(self, vectors: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return vectors[:0, 0], targets[:0]  # the records are read only to time the encoder

    def tuned(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> Task:
        """Unless one is given, the threshold for no answer that scores best."""
        if not task.version_2_with_negative or task.null_score_diff_threshold is not None:
            return task
        gaps = np.array([decoding.null_gap(task, each) for each in outputs])
        forced = (replace(task, null_score_diff_threshold=each) for each in (np.inf, -np.inf))
        with_answer, without = (self.tally(task, labels, self.decide(t, outputs)) for t in forced)
        gains = (with_answer - without).toarray()[:, 1 + self.objectives.index(task.metric)]
        levels, at = np.unique(gaps[np.isfinite(gaps)], return_inverse=True)
        if not len(levels):
            return task
        totals = np.r_[0, np.cumsum(np.bincount(at, gains[np.isfinite(gaps)]))]
        between = np.r_[levels[0] - 1, (levels[:-1] + levels[1:]) / 2, levels[-1] + 1]
        best = (totals - 1e-9 * abs(between)).argmax()
        return replace(task, null_score_diff_threshold=float(between[best]))

    def consensus(self, text: str, answers: Sequence[tuple[Task, Any]]) -> dict[str, Any]:
        """Of the answers that the teachers give, that with the highest mean probability."""
        chances = Counter[str]()
        for task, output in answers:
            chances.update({e["text"]: e["probability"] for e in decoding.n_best(task, output)})
        given = (decoding.chosen_answer(task, output) or {"text": ""} for task, output in answers)
        best = max(given, key=lambda each: chances[each["text"]])
        found = [best] if best["text"] else []
        return {"text": [e["text"] for e in found], "answer_start": [e["start"] for e in found]}

    # --- Answers and scores

    def ranked(self, task: Task, outputs: np.ndarray, count: int) -> Ranked:
        nothing = [{"text": None, "probability": 0.0}] * count
        lists = [decoding.n_best(task, each) + nothing for each in outputs]
        return [
            ([best[n]["text"] for best in lists], [best[n]["probability"] for best in lists])
            for n in range(min(count, task.n_best_size or count))
        ]

    def tally(self, task: Task, labels: np.ndarray, predictions: np.ndarray) -> sparse.csr_array:
        return sparse.csr_array(np.c_[np.ones(len(labels)), _scores(labels, predictions)])

    def from_sums(self, sums: np.ndarray) -> Arrays:
        return dict(zip(self.metrics, (sums[:, 1:] / sums[:, :1]).T, strict=True))

    def losses(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return np.array(list(map(_loss, labels, outputs)))

    def as_examples(
        self, task: Task, targets: np.ndarray, outputs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each place is a word of six digits, so the scores compare places."""
        width, length = 7, outputs.shape[1]
        text, starts = "".join(f"{n:06} " for n in range(length)), width * np.arange(length)
        offsets = np.c_[starts, starts + width - 1].ravel()

        def spelled(first: int, last: int) -> list[str]:
            return [text[first * width : last * width + width - 1]] if 0 < first <= last else []

        def output(logits: np.ndarray) -> dict[str, Any]:
            logs = special.log_softmax(logits, axis=0)
            best = [{"text": each, "score": np.inf} for each in spelled(*logits.argmax(axis=0))]
            found = {"best": best, "null_logits": logits[0], "offsets": offsets}
            return found | {"log_probabilities": np.r_[logs, logs[:1]].ravel()}

        places = targets[:, :2].tolist()
        labels = ({"text": spelled(a, b), "answer_start": [a * width]} for a, b in places)
        return objects(labels), objects(map(output, outputs))

    # --- The report

    def constant_baseline(self, labels: np.ndarray, count: int) -> Arrays:
        return {"No answer": objects([""] * count)}

    def learned_baselines(
        self,
        task: Task,
        tokenizer: Tokenizer,
        train: Texts,
        labels: np.ndarray,
        unseen: Texts,
        dev: np.ndarray,
    ) -> Arrays:
        known = [each for passage in set(train[1]) for each in sentences(passage)]
        counts = Counter(word for each in known for word in _word_set(each))
        sizes = [len(_PLAIN_WORD.findall(y["text"][0])) for y in labels if len(y["text"])]
        size = max(1, math.ceil(np.median(sizes or [1])))

        def rarity(word: str) -> float:
            return math.log((len(known) + 2) / (counts[word] + 1))

        def answer(question: str, passage: str) -> str:
            """In the sentence most like the question: the rarest new words near the shared ones."""
            asked = _word_set(question)
            likeness = {s: math.fsum(map(rarity, asked & _word_set(s))) for s in sentences(passage)}
            sentence = max(likeness, key=likeness.__getitem__, default="")
            if not (words := list(_PLAIN_WORD.finditer(sentence))):
                return ""
            weights = np.array([rarity(word[0].lower()) for word in words])
            is_asked = np.array([word[0].lower() in asked for word in words])
            places = np.arange(len(words))
            pull = np.exp(-abs(places[:, None] - places[is_asked]) / _NEARNESS) @ weights[is_asked]
            run = np.ones(min(size, len(words)))
            first = int(np.convolve(weights * ~is_asked * (1 + pull), run, "valid").argmax())
            return sentence[words[first].start() : words[first + len(run) - 1].end()]

        return {"Word overlap": objects(map(answer, *unseen))}

    def remarks(self, task: Task, outputs: np.ndarray) -> list[str]:
        if any(self.decide(task, outputs)):
            return []
        return [f"It answers no question{base.TRY_MORE}"]

    def breakdown(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> dict[str, Columns]:
        scores = _scores(labels, self.decide(task, outputs))
        groups = np.searchsorted(list(_SIZES.values()), _sizes(labels))
        by_size = {name: scores[groups == n] for n, name in enumerate(_SIZES) if n in groups}
        table: Columns = {"true answer": list(by_size)}
        table["questions"] = list(map(len, by_size.values()))
        for n, title in enumerate(self.metrics.values()):
            table[title] = [float(each[:, n].mean()) for each in by_size.values()]
        return {"By the answer's length": table}

    def mistakes(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> Arrays:
        is_wrong = _scores(labels, self.decide(task, outputs))[:, 0] == 0
        chances = np.array(self.answers(task, outputs)["probability"])
        return {"Most confident mistakes": is_wrong * chances}

    def show(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> Columns:
        return {
            "true": [label["text"][0] if len(label["text"]) else "(none)" for label in labels],
            "predicted": [each or "(none)" for each in self.decide(task, outputs)],
        }

    def marked(self, task: Task, texts: Sequence[str], label: Any, output: Any) -> list[Marked]:
        shown = [marked_text("question", texts[0], ())]
        true = list(zip(label["answer_start"], label["text"], strict=True))
        given = [(each["start"], each["text"]) for each in output["best"]]
        name, answers = ("true", true) if true else ("best", given)
        for start, answer in answers[:1]:
            span = start, start + len(answer), name
            shown.append(marked_text("passage", texts[1], [span], start))
        return shown

    def draw_labels(self, axes: "Axes", task: Task, by_split: Mapping[str, np.ndarray]) -> None:
        sizes = {split: np.minimum(_sizes(y), _LONGEST_DRAWN) for split, y in by_split.items()}
        histogram(axes, sizes, [n - 0.5 for n in range(_LONGEST_DRAWN + 2)])
        axes.set(xlabel=f"words in the answer, up to {_LONGEST_DRAWN} or more")

    def draw_answers(self, axes: "Axes", task: Task, labels: np.ndarray, outputs: Any) -> None:
        scores = _scores(labels, self.decide(task, outputs))[:, 0]
        axes.hist(scores, bins=10, range=(0, 1), color="#1f6fb2")
        axes.set(title=self.answers_plot, xlabel="F1", ylabel="questions")

    # --- Exports

    def transformers_model(self, task: Task) -> TransformersModel:
        code = """\
from transformers import AutoModelForQuestionAnswering, AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained(folder)
features = tokenizer("A question?", "A passage.", truncation="only_second", return_tensors="pt")
AutoModelForQuestionAnswering.from_pretrained(folder)(**features)  # start_logits, end_logits"""
        options = {name: getattr(task, name) for name in WINDOW_FLAGS}
        note = (
            "It gives the logits of one window. The run's settings for cutting a long passage and "
            "for choosing the answer are under `task_specific_params` in config.json."
        )
        config = {"task_specific_params": {"question-answering": options}}
        names = "QuestionAnswering", "qa_outputs", "question-answering"
        return TransformersModel(*names, config, code, [note])

    def answer_in_words(self, task: Task, quote: Callable[[str], str]) -> str:
        return "with a part of the latter" + ", or with none" * bool(task.version_2_with_negative)


KIND = Span()


def _with_defaults(task: Task, has_none: bool) -> Task:
    defaults: dict[str, Any] = _DEFAULTS | {"version_2_with_negative": has_none}
    return replace(task, **{k: v for k, v in defaults.items() if getattr(task, k) is None})


def _scores(labels: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    return np.array([answer_scores(y["text"], p) for y, p in zip(labels, predictions, strict=True)])


def _loss(label: Any, output: Any) -> float:
    """At the first answer's ends, each in the window where it has the most context."""
    logs, first, last = np.reshape(output["log_probabilities"], (-1, 2)), -1, -1
    if len(label["text"]):
        start, offsets = label["answer_start"][0], np.reshape(output["offsets"], (-1, 2))
        first, last = _covering(offsets, start, start + len(label["text"][0]))
    return -float(logs[first, 0] + logs[last, 1]) / 2


def _word_set(text: str) -> set[str]:
    return set(_PLAIN_WORD.findall(text.lower()))


def _sizes(labels: np.ndarray) -> np.ndarray:
    return np.array(
        [len(_SCORED_WORD.findall(y["text"][0])) if len(y["text"]) else 0 for y in labels]
    )


def _covering(offsets: np.ndarray, start: int, end: int) -> tuple[int, int]:
    """The first and the last token that have any of these characters."""
    first = np.searchsorted(offsets[:, 1], start, side="right")
    return int(first), int(np.searchsorted(offsets[:, 0], end)) - 1


def _scored_words(text: str) -> list[str]:
    return _SCORED_WORD.findall(re.sub(r"\b(an?|the)\b", " ", _PUNCTUATION.sub("", text.lower())))


def answer_scores(answers: Iterable[str], prediction: str) -> tuple[float, float]:
    """F1 and exact match, each against the answer that suits best. No answer is the empty one."""
    given = _scored_words(prediction)
    known = [words for words in map(_scored_words, answers) if words] or [[]]

    def f1(words: list[str]) -> float:
        shared = (Counter(words) & Counter(given)).total()
        return 2 * shared / (len(words) + len(given)) if words or given else 1.0

    return max(map(f1, known)), float(given in known)
