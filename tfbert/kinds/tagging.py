"""A tag for each word. A label has the words' `tags`, `starts` and `ends`.

A record's target is 0 where no word begins, and otherwise one more than the tag's index.
"""

import json
import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from tfbert.kinds import base
from tfbert.kinds.base import (
    LabelCell,
    LabelFeature,
    LabelReader,
    NewLabels,
    Reading,
    TransformersModel,
    Windowed,
)
from tfbert.kinds.labels import (
    LabelError,
    Where,
    are_numbers,
    check_count,
    class_indices,
    distinct_classes,
    rarest_first,
    review_names,
    short_names,
)
from tfbert.kinds.linear import Linear, fit_softmax
from tfbert.kinds.plots import Confusion, Marked, draw_classes, marked_text, scores_by_name
from tfbert.runtime.cells import (
    MOST_TAGS,
    Arrays,
    CellError,
    Words,
    as_text,
    divided,
    objects,
    structured,
)
from tfbert.runtime.config import HeadConfig, Task, Texts
from tfbert.runtime.decoding import (
    Columns,
    TagDecoder,
    decoded_tags,
    entity_spans,
    first_pieces,
    words_of,
)
from tfbert.runtime.errors import TfbertError, counted, listing
from tfbert.runtime.features import Array, Windows
from tfbert.runtime.tags import (
    OUTSIDE,
    as_bio,
    bio_tag,
    entities,
    has_entities,
    has_prefixes,
    is_bio,
    parted,
    type_of,
    with_prefixes,
)
from tfbert.runtime.tokenizer import Tokenizer

if TYPE_CHECKING:
    from matplotlib.axes import Axes


# A published dev file may have a rare tag that its train file lacks. It counts as a mistake.
_MOST_UNKNOWN = 0.01

# What annotation tools call the parts of a span.
SPAN_START, _END = ("start", "start_offset", "begin"), ("end", "end_offset")
SPAN_ENDS = ("span", "offsets")
_TYPE = ("type", "label", "labels", "entity_group", "entity", "tag")
_TWO_UNITS = re.compile("[\U00010000-\U0010ffff]")
_IN_UTF16 = "offsets in UTF-16, which counts an emoji twice, were moved to the words that they mean"
_MOVED = "a span is not at its offsets, and was moved to the nearest words that it quotes"

Offsets = Sequence[tuple[int, int]]


class _Given(NamedTuple):
    """A span as a file has it."""

    start: int
    end: int
    type: str
    quoted: str | None  # its own copy of its words


def _reader(rows: Iterable[tuple[str, Any]]) -> LabelReader:
    """A browser counts an emoji as two characters. The whole file shows whether its offsets do."""
    votes = 0
    for text, cell in (row for row in rows if _TWO_UNITS.search(row[0])):
        with suppress(CellError):  # reading the row names the fault
            for span in _spans(_items(cell)) or ():
                votes += _fits(text, _from_utf16(text, span)) - _fits(text, span)
    return partial(_read_tags, in_utf16=votes > 0)


def _read_tags(task: Task, texts: Sequence[str], cells: Sequence[Any], in_utf16: bool) -> LabelCell:
    [text], value = texts, structured(cells[0])
    if isinstance(value, dict) and value.keys() == {"tags", "starts", "ends"}:  # a record set's own
        return _cell(list(value["tags"]), list(zip(value["starts"], value["ends"], strict=True)))
    if (value := _items(value)) is None or (not value and isinstance(text, Words)):
        return LabelCell("")
    if (spans := _spans(value)) is not None:
        placed = [_placed(text, span, in_utf16) for span in spans]
        note = next((note for _, note in placed if note), "")
        return _from_spans(text, [span[:3] for span, _ in placed], note)
    tags = [as_text(each).strip() for each in value]
    spaced = (match.span() for match in re.finditer(r"\S+", text))
    words = text.offsets if isinstance(text, Words) else list(spaced)
    if len(tags) != len(words) or not all(tags):
        raise CellError(
            f"has {counted(sum(map(bool, tags)), 'tag')} for {counted(len(words), 'word')}. "
            "Give each word one tag"
        )
    return _cell(tags, words)


def _items(cell: Any) -> list[Any] | None:
    """Its tags or its spans."""
    if isinstance(value := structured(cell), dict):
        return structured(value["entities"]) if "entities" in value else _transposed(value)
    return value if isinstance(value, list) else as_text(value).split() or None


def _spans(items: list[Any] | None) -> list[_Given] | None:
    if items is None or not all(isinstance(structured(each), list | dict) for each in items):
        return None
    return [_span(structured(each)) for each in items]


def _cell(tags: list[str], words: Offsets, note: str = "") -> LabelCell:
    starts, ends = ([int(word[n]) for word in words] for n in (0, 1))
    return LabelCell(json.dumps({"tags": tags, "starts": starts, "ends": ends}), note)


def _transposed(columns: Mapping[str, Any]) -> list[Any]:
    """A list for each part of the spans, as Hugging Face's data sets have them, or one span."""
    if not all(isinstance(structured(each), list) for each in columns.values()):
        return [columns]
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=False)]


def _span(given: Any) -> _Given:
    parts, quoted = given, None
    with suppress(ValueError, TypeError, IndexError):
        if isinstance(given, dict):
            keys = given | (given["value"] if isinstance(given.get("value"), dict) else {})
            first, last, both, name = (
                next((keys[k] for k in ks if keys.get(k) is not None), None)
                for ks in (SPAN_START, _END, SPAN_ENDS, _TYPE)
            )
            first, last = structured(both) if first is None else (first, last)
            parts, quoted = [first, last, name], keys.get("text")
        start, end, name = int(parts[0]), int(parts[1]), structured(parts[2])
        [name] = name if isinstance(name, list) else [name]
        if type_ := as_text(name).strip():
            return _Given(start, end, type_, None if quoted is None else str(quoted).strip())
    raise CellError(f"has the span {str(given)[:80]}. Each needs a start, an end and a type")


def _from_utf16(text: str, span: _Given) -> _Given:
    ends = [match.end() + n for n, match in enumerate(_TWO_UNITS.finditer(text), 1)]
    start, end = (offset - bisect_right(ends, offset) for offset in span[:2])
    return span._replace(start=start, end=end)


def _is_there(text: str, span: _Given) -> bool:
    found = text[span.start : span.end].strip()
    return 0 <= span.start < span.end <= len(text) and bool(found) and span.quoted in (None, found)


def _fits(text: str, span: _Given) -> int:
    """How likely it is that a person chose it: it is there, and it has a word's start and end."""
    starts, ends = ({word[n] for word in words_of(text)} for n in (0, 1))
    return _is_there(text, span) * (1 + (span.start in starts) + (span.end in ends))


def _placed(text: str, span: _Given, in_utf16: bool) -> tuple[_Given, str]:
    """In characters, with a note if it has moved."""
    meant = _from_utf16(text, span) if in_utf16 else span
    if _is_there(text, meant):
        return meant, "" if meant == span else _IN_UTF16
    if span.quoted and (found := list(re.finditer(re.escape(span.quoted), text))):
        start, end = min(found, key=lambda match: abs(match.start() - meant.start)).span()
        return span._replace(start=start, end=end), _MOVED
    raise CellError(
        f"has the span {[each for each in span if each is not None]}, but its text has "
        f"{text[meant.start : meant.end][:40]!r} there. Count characters from 0, and end a span "
        "after its last"
    )


def _from_spans(text: str, spans: list[tuple[int, int, str]], note: str) -> LabelCell:
    words = words_of(text)
    starts, ends = ([word[n] for word in words] for n in (0, 1))
    tags = [OUTSIDE] * len(words)
    for start, end, type_ in sorted(set(spans), key=lambda span: (span[0] - span[1], span)):
        first, stop = bisect_right(ends, start), bisect_left(starts, end)
        if set(tags[first:stop]) != {OUTSIDE}:
            note = "spans overlap, and only the longest was kept"
            continue
        if starts[first] < start or ends[stop - 1] > end:
            note = note or "a span starts or ends within a word, and now holds all of it"
        tags[first:stop] = [bio_tag("B", type_), *[bio_tag("I", type_)] * (stop - first - 1)]
    return _cell(tags, words, note)


class Tagging(TagDecoder, Windowed):
    metrics = {"entity_f1": "entity F1", "accuracy": "accuracy"}
    objectives = ("entity_f1", "accuracy")
    reading = Reading(
        columns=(
            ("text", "tokens", "words", "sentence", "word", "token"),
            ("label", "tags", "ner_tags", "labels", "entities", "spans", "tag"),
        ),
        label=_reader,
        has_words=True,
        keys=("doc_stride",),
    )
    per_token = True
    epochs, steps_factor = 3.0, 2.5
    divergence = "token_kl"
    activation = "softmax"
    answers_plot = "Confusion matrix"
    baseline_method = "The baseline of tagging gives each word its commonest tag in training."

    # --- Labels and records

    def check(self, keys: Mapping[str, Any]) -> str | None:
        if not isinstance(text := keys.get("text", ""), str) and len(text) > 1:
            return "tagging reads one text column"
        if keys.get("clean", "none") != "none":
            return "tagging has no clean-up, which would move the words. Drop `clean`"
        return super().check(keys)

    def fitted(self, task: Task, cells: Sequence[str]) -> Task:
        tags = Counter(tag for cell in cells for tag in json.loads(cell)["tags"])
        check_count(task, len(tags), MOST_TAGS, "tags")
        usual = with_prefixes(tags)
        tags = Counter(usual.get(tag, tag) for tag in tags.elements())
        if not has_prefixes(tags):
            classes = distinct_classes(tags.elements())
            classes = tuple(sorted(classes, key=lambda tag: tag != OUTSIDE))
            metric = task.metric if has_entities(classes) else "accuracy"
            return replace(task, classes=classes, metric=metric)
        parts = filter(None, map(parted, tags.elements()))
        types = distinct_classes(type_ for prefix, type_ in parts if prefix != OUTSIDE)
        return replace(task, classes=(OUTSIDE, *(bio_tag(p, t) for t in types for p in "BI")))

    def parse(self, task: Task, cells: Sequence[str]) -> np.ndarray:
        _, labels, unknown = self.parse_new(task, cells)
        tagged = sum(tag != OUTSIDE for label in labels for tag in label["tags"])
        if sum(map(len, unknown.values())) > _MOST_UNKNOWN * tagged:
            problem = f"is not among those of the training rows ({listing(task.classes)})"
            row = min(unknown)
            raise LabelError(row, f"{problem}. Correct it, or train with it", unknown[row][0])
        return labels

    def parse_new(self, task: Task, cells: Sequence[str]) -> NewLabels:
        labels, has_bio = super().parse(task, cells), is_bio(task.classes)
        tags = {tag for label in labels for tag in label["tags"]}
        usual = with_prefixes(tags)
        parts = {tag: parted(usual.get(tag, tag)) if has_bio else ("", tag) for tag in tags}
        types = _types(task)
        ids = class_indices(types, (part[1] for part in parts.values() if part))
        known = {name: types[index] for name, index in ids.items() if index is not None}
        unknown: dict[int, list[str]] = {}
        for row, label in enumerate(labels):
            named = []
            for tag in label["tags"]:
                if (part := parts[tag]) is None:
                    problem = "lacks a prefix such as B- or I-, which the others have"
                    raise LabelError(row, problem, tag)
                if OUTSIDE not in part and part[1] not in known:
                    unknown.setdefault(row, []).append(tag)
                named.append((part[0], known.get(part[1], part[1])))
            label["tags"] = as_bio(named) if has_bio else [name for _, name in named]
        return NewLabels(task, labels, unknown)

    def review(self, task: Task, rows: pd.DataFrame, where: Where) -> list[str]:
        if len(task.classes) < 2:
            raise TfbertError(f"Every word has the same tag under {task.label!r}. Check it.")
        if max(len(label["tags"]) for label in rows["label"]) == 1:
            raise TfbertError(
                "Every row is a single word, and nothing shows where a sentence ends. Add a column "
                "with each sentence's number, or an empty row after each."
            )
        if are_numbers(task.classes):
            cure = "Entities need names: B-PER."

            return [f"The tags are numbers, so each word is scored by itself. {cure}"]
        types = ({type_of(task.classes, tag) for tag in label["tags"]} for label in rows["label"])
        return review_names(rows, types, where, "type")

    def strata(self, labels: np.ndarray) -> np.ndarray:
        members = defaultdict(list)
        for row, label in enumerate(labels):
            for tag in set(label["tags"]):
                members[tag].append(row)
        return rarest_first([np.array(members[t]) for t in sorted(members)], len(labels))

    def describe(self, task: Task) -> str:
        types = short_names(name for name in _types(task) if name != OUTSIDE)
        return f"entities {types}, as BIO" if is_bio(task.classes) else f"tags {types}"

    def label_feature(self, task: Task, max_seq_length: int) -> LabelFeature:
        return LabelFeature("tag_ids", np.int16, (max_seq_length,))

    def as_labelled(self, texts: Texts, labels: np.ndarray) -> Texts:
        pairs = zip(texts[0], labels, strict=True)
        return [[divided(text, zip(y["starts"], y["ends"], strict=True)) for text, y in pairs]]

    def window_targets(
        self, task: Task, tokenizer: Tokenizer, text: str, windows: Windows, label: Any
    ) -> np.ndarray:
        has_piece, places, is_inner = first_pieces(text, windows)
        ids = {tag: index for index, tag in enumerate(task.classes, 1)}
        result = np.zeros(windows.tokens.shape, np.int16)
        targets = np.array([ids.get(tag, 0) for tag in label["tags"]], int)[has_piece]
        result.flat[places[~is_inner]] = targets[~is_inner]
        return result

    def from_records(self, task: Task, targets: np.ndarray) -> Task:
        raise TfbertError("Records for tagging hold no tag names. Give --records their folder.")

    # --- Training

    def training_loss(self, head: HeadConfig, outputs: Array, targets: Array, ops: Any) -> Array:
        """A target of 0 is none, which `one_hot` turns into zeros."""
        true = ops.one_hot(ops.cast(targets, "int32") - 1, head.outputs)
        return -ops.sum(true * ops.log_softmax(outputs), axis=(1, 2))

    def label_count(self, targets: np.ndarray) -> int:
        return max(int(np.count_nonzero(targets)), 1)

    def probed(self, vectors: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return vectors[targets > 0], targets[targets > 0][:, None]

    def fit_head(
        self, head: HeadConfig, vectors: np.ndarray, targets: np.ndarray, start: Linear, free: Any
    ) -> Linear:
        return fit_softmax(vectors, targets[:, 0] - 1, start, free)

    def consensus(self, text: str, answers: Sequence[tuple[Task, Any]]) -> dict[str, Any]:
        """The best tags by the mean of the probabilities."""
        task, logs = answers[0][0], [output["log_probabilities"] for _, output in answers]
        summed = np.logaddexp.reduce(logs).reshape(-1, len(task.classes))
        starts, ends = np.array(words_of(text), int).reshape(-1, 2).T.tolist()
        return {"tags": decoded_tags(task, summed)["tags"], "starts": starts, "ends": ends}

    # --- Scores

    def tally(self, task: Task, labels: np.ndarray, predictions: np.ndarray) -> sparse.csr_array:
        rows = []
        for true, tags in _pairs(labels, predictions):
            rows.append([sum(a == b for a, b in zip(true, tags, strict=True)), len(true)])
            if has_entities(task.classes):
                actual, predicted = (set(entities(task.classes, each)) for each in (true, tags))
                rows[-1] += [2 * len(actual & predicted), len(actual) + len(predicted)]
        return sparse.csr_array(np.array(rows, float))

    def from_sums(self, sums: np.ndarray) -> Arrays:
        accuracy, *f1 = (sums[:, ::2] / np.maximum(sums[:, 1::2], 1)).T
        return {"entity_f1": f1[0], "accuracy": accuracy} if f1 else {"accuracy": accuracy}

    def losses(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        by_word = (_losses(task, *pair) for pair in zip(labels, outputs, strict=True))
        return np.array([(each.sum(dtype=np.float64), len(each)) for each in by_word])

    def as_examples(
        self, task: Task, targets: np.ndarray, outputs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        labels = objects({"tags": [task.classes[n - 1] for n in row[row > 0]]} for row in targets)
        pairs = zip(targets, outputs.reshape(*targets.shape, -1), strict=True)
        return labels, objects(decoded_tags(task, logits[row > 0]) for row, logits in pairs)

    # --- The report

    def constant_baseline(self, labels: np.ndarray, count: int) -> Arrays:
        return {"Commonest tag": objects([[_commonest(labels)]] * count)}

    def learned_baselines(
        self,
        task: Task,
        tokenizer: Tokenizer,
        train: Texts,
        labels: np.ndarray,
        unseen: Texts,
        dev: np.ndarray,
    ) -> Arrays:
        seen: dict[str, Counter[str]] = defaultdict(Counter)
        for text, label in zip(train[0], labels, strict=True):
            for (start, end), tag in zip(words_of(text), label["tags"], strict=True):
                seen[text[start:end]][tag] += 1
        best = {word: counts.most_common(1)[0][0] for word, counts in seen.items()}
        usual = _commonest(labels)
        tags = ([best.get(text[a:b], usual) for a, b in words_of(text)] for text in unseen[0])
        return {"Each word's commonest tag": objects(tags)}

    def remarks(self, task: Task, outputs: np.ndarray) -> list[str]:
        if len(given := {tag for output in outputs for tag in output["tags"]}) != 1:
            return []
        return [f"It tags every word {given.pop()!r}{base.TRY_MORE}"]

    def breakdown(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> dict[str, Columns]:
        counts: Arrays = defaultdict(lambda: np.zeros(3))
        for pair in _pairs(labels, self.decide(task, outputs)):
            actual, predicted = (set(entities(task.classes, each)) for each in pair)
            for n, found in enumerate((actual & predicted, actual, predicted)):
                for entity in found:
                    counts[entity.type][n] += 1
        names = sorted(counts)
        table = scores_by_name("type", names, np.reshape([counts[n] for n in names], (-1, 3)).T)
        return {"Entities" if has_entities(task.classes) else "Tags": table}

    def mistakes(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> Arrays:
        worst = [
            (list(label["tags"]) != list(output["tags"]))
            * _losses(task, label, output).max(initial=1e-9)
            for label, output in zip(labels, outputs, strict=True)
        ]
        return {"Most confident mistakes": np.array(worst)}

    def marked(self, task: Task, texts: Sequence[str], label: Any, output: Any) -> list[Marked]:
        words = list(zip(label["starts"], label["ends"], strict=True))
        sides = {"true": label["tags"], "predicted": output["tags"]}
        pairs = zip(words, *sides.values(), strict=True)
        focus = next((start for (start, _), a, b in pairs if a != b), 0)
        spans = {side: entity_spans(task, tags, words) for side, tags in sides.items()}
        return [marked_text(side, texts[0], found, focus) for side, found in spans.items()]

    def draw_labels(self, axes: "Axes", task: Task, by_split: Mapping[str, np.ndarray]) -> None:
        ids = {name: n for n, name in enumerate(name for name in _types(task) if name != OUTSIDE)}
        known = {}
        for split, labels in by_split.items():
            found = (each for label in labels for each in entities(task.classes, label["tags"]))
            known[split] = np.array([ids[each.type] for each in found if each.type in ids], int)
        draw_classes(axes, list(ids), known)
        axes.set(ylabel=f"% of the split's {'entities' if has_entities(task.classes) else 'words'}")

    def confusion(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> Confusion:
        """Of each word's type."""
        types = _types(task)
        ids = {tag: types.index(type_of(task.classes, tag)) for tag in task.classes}
        pairs = (zip(*pair, strict=True) for pair in _pairs(labels, self.decide(task, outputs)))
        found = np.reshape([(ids[a], ids[b]) for row in pairs for a, b in row if a in ids], (-1, 2))
        return types, found[:, 0].astype(int), found[:, 1].astype(int)

    # --- Exports

    def transformers_model(self, task: Task) -> TransformersModel:
        code = """\
from transformers import pipeline
tag = pipeline("token-classification", folder, aggregation_strategy="first")
tag("A text.")"""
        note = (
            "Its pipeline takes each word's likeliest tag, where the run takes the likeliest valid "
            "sequence, and it cuts a long text short unless it is given a `stride`."
        )
        names = "TokenClassification", "classifier", "token-classification"
        return TransformersModel(*names, {}, code, [note])

    def answer_in_words(self, task: Task, quote: Callable[[str], str]) -> str:
        return f"one of {', '.join(map(quote, task.classes))} for each word"


KIND = Tagging()


def _types(task: Task) -> tuple[str, ...]:
    return tuple(dict.fromkeys(type_of(task.classes, tag) for tag in task.classes))


def _pairs(labels: np.ndarray, predictions: np.ndarray) -> Iterator[tuple[list[str], list[str]]]:
    """A prediction of one tag stands for every word."""
    for label, tags in zip(labels, predictions, strict=True):
        yield list(label["tags"]), list(tags) * (len(label["tags"]) if len(tags) == 1 else 1)


def _losses(task: Task, label: Any, output: Any) -> np.ndarray:
    """Of each word whose tag the task knows."""
    logs = np.reshape(output["log_probabilities"], (-1, len(task.classes)))
    return -logs[np.array(label["tags"], object)[:, None] == np.array(task.classes, object)]


def _commonest(labels: np.ndarray) -> str:
    return Counter(tag for label in labels for tag in label["tags"]).most_common(1)[0][0]
