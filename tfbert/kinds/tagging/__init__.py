"""A tag for each word. A label has the words' `tags`, `starts` and `ends`."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from tfbert.configs.model import HeadConfig
from tfbert.errors import TfbertError, listing
from tfbert.kinds import class_labels, classification, regression
from tfbert.kinds.checks import of_one_class
from tfbert.kinds.decoding import Columns
from tfbert.kinds.interface import LabelFeature, Reading, TransformersModel
from tfbert.kinds.linear import Linear, fit_softmax
from tfbert.kinds.plots import scores_by_name
from tfbert.kinds.tagging import decoding, schemes
from tfbert.kinds.tagging import windowing as windowing
from tfbert.kinds.tagging.cells import read_tags
from tfbert.kinds.tagging.decoding import words_of
from tfbert.kinds.tagging.schemes import OUTSIDE, entities, has_entities, type_of
from tfbert.labels import LabelError, Where, are_numbers
from tfbert.limits import MOST_TAGS
from tfbert.settings.choices import Metric
from tfbert.tables.arrays import objects
from tfbert.tasks import Task, Texts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

LOSS = "token_cross_entropy"
METRICS = {"entity_f1": "entity F1", "accuracy": "accuracy"}
OBJECTIVES: tuple[Metric, ...] = ("entity_f1", "accuracy")
ANSWERS_PLOT = classification.ANSWERS_PLOT
ACTIVATION = "softmax"
READING = Reading(
    columns=(
        ("text", "tokens", "words", "sentence", "word", "token"),
        ("label", "tags", "ner_tags", "labels", "entities", "spans", "tag"),
    ),
    label=read_tags,
    has_words=True,
    keys=("doc_stride",),
)
BASELINES = "The baseline of tagging gives each word the tag that it had most often in training."
RECIPE = {"epochs": 3.0, "steps": 2.5}
OWN_FILES: dict[str, Any] = {}
SOFT_LABELS = prior_shift = balanced = output_factor = probabilities = ranked = served = None

# A published dev file may have a rare tag that its train file lacks. It counts as a mistake.
_MOST_UNKNOWN = 0.01


# Labels and records


def check(keys: Mapping[str, Any]) -> str | None:
    if not isinstance(text := keys.get("text", ""), str) and len(text) > 1:
        return "tagging reads one text column"
    if keys.get("clean", "none") != "none":
        return "tagging has no clean-up, which would move the words. Drop `clean`"
    return of_one_class("tagging", keys)


def fitted(task: Task, cells: Sequence[str]) -> Task:
    tags = Counter(tag for cell in cells for tag in json.loads(cell)["tags"])
    class_labels.check_count(task, len(tags), MOST_TAGS, "tags")
    if not schemes.has_prefixes(tags):
        classes = class_labels.distinct_classes(tags.elements())
        classes = tuple(sorted(classes, key=lambda tag: tag != OUTSIDE))
        metric = task.metric if has_entities(classes) else "accuracy"
        return replace(task, classes=classes, metric=metric)
    parts = filter(None, map(schemes.parted, tags.elements()))
    types = class_labels.distinct_classes(type_ for prefix, type_ in parts if prefix != OUTSIDE)
    return replace(task, classes=(OUTSIDE, *(schemes.bio_tag(p, t) for t in types for p in "BI")))


def review(task: Task, rows: pd.DataFrame, where: Where) -> list[str]:
    if len(task.classes) < 2:
        raise TfbertError(f"Every word has the same tag under {task.label!r}. Check that column.")
    if max(len(label["tags"]) for label in rows["label"]) == 1:
        raise TfbertError(
            "Every row is a single word, and tagging needs whole sentences. Save them as CoNLL, "
            "with an empty line after each, or as lists of words and of tags."
        )
    if are_numbers(task.classes):
        return [
            "The tags are numbers, so each word is scored by itself. Entities need names: B-PER."
        ]
    types = ({type_of(task.classes, tag) for tag in label["tags"]} for label in rows["label"])
    return class_labels.review_names(rows, types, where, "type")


def parse(task: Task, cells: Sequence[str]) -> np.ndarray:
    labels, is_bio = objects(map(json.loads, cells)), schemes.is_bio(task.classes)
    tags = {tag for label in labels for tag in label["tags"]}
    parts = {tag: schemes.parted(tag) if is_bio else ("", tag) for tag in tags}
    types = _types(task)
    ids = class_labels.class_indices(types, (part[1] for part in parts.values() if part))
    known = {name: types[index] for name, index in ids.items() if index is not None}
    unknown, tagged = [], 0
    for row, label in enumerate(labels):
        own = []
        for tag in label["tags"]:
            if (part := parts[tag]) is None:
                raise LabelError(row, "lacks a prefix such as B- or I-, which the others have", tag)
            if OUTSIDE not in part:
                tagged += 1
                unknown += [] if part[1] in known else [(row, tag)]
            own.append((part[0], known.get(part[1], part[1])))
        label["tags"] = schemes.as_bio(own) if is_bio else [name for _, name in own]
    if len(unknown) > _MOST_UNKNOWN * tagged:
        problem = f"is not among those of the training rows ({listing(task.classes)})"
        raise LabelError(unknown[0][0], f"{problem}. Correct it, or train with it", unknown[0][1])
    return labels


def _types(task: Task) -> tuple[str, ...]:
    return tuple(dict.fromkeys(type_of(task.classes, tag) for tag in task.classes))


spell = regression.spell


def strata(labels: np.ndarray) -> np.ndarray:
    members = defaultdict(list)
    for row, label in enumerate(labels):
        for tag in set(label["tags"]):
            members[tag].append(row)
    return class_labels.rarest_first([np.array(members[t]) for t in sorted(members)], len(labels))


def label_feature(task: Task, max_seq_length: int) -> LabelFeature:
    return LabelFeature("tag_ids", np.int16, (max_seq_length,))


def from_records(task: Task, labels: np.ndarray) -> Task:
    raise TfbertError("Records for tagging hold no tag names. Give --records their whole folder.")


def describe(task: Task) -> str:
    types = class_labels.short_names(name for name in _types(task) if name != OUTSIDE)
    return f"entities {types}, as BIO" if schemes.is_bio(task.classes) else f"tags {types}"


# Training


def head(task: Task, labels: np.ndarray) -> HeadConfig:
    return HeadConfig(task.name, len(task.classes), per_token=True)


def fit_head(
    head: HeadConfig, vectors: np.ndarray, labels: np.ndarray, start: Linear, free: np.ndarray
) -> Linear:
    return fit_softmax(vectors, labels[:, 0] - 1, start, free)


shared_outputs, tuned = classification.shared_outputs, classification.tuned
class_ids = regression.class_ids


def divergence(task: Task) -> str:
    return "token_kl"


# Answers and scores


decide, answers = decoding.decide, decoding.answers


def _pairs(labels: np.ndarray, predictions: np.ndarray) -> Iterator[tuple[list[str], list[str]]]:
    """A prediction of one tag stands for every word."""
    for label, tags in zip(labels, predictions, strict=True):
        yield list(label["tags"]), list(tags) * (len(label["tags"]) if len(tags) == 1 else 1)


def tally(task: Task, labels: np.ndarray, predictions: np.ndarray) -> sparse.csr_array:
    rows = []
    for true, tags in _pairs(labels, predictions):
        rows.append([sum(a == b for a, b in zip(true, tags, strict=True)), len(true)])
        if has_entities(task.classes):
            actual, predicted = (set(entities(task.classes, each)) for each in (true, tags))
            rows[-1] += [2 * len(actual & predicted), len(actual) + len(predicted)]
    return sparse.csr_array(np.array(rows, float))


def from_sums(sums: np.ndarray) -> dict[str, np.ndarray]:
    accuracy, *f1 = (sums[:, ::2] / np.maximum(sums[:, 1::2], 1)).T
    return {"entity_f1": f1[0], "accuracy": accuracy} if f1 else {"accuracy": accuracy}


def _losses(task: Task, label: Any, output: Any) -> np.ndarray:
    """Of each word whose tag the task knows."""
    logs = np.reshape(output["log_probabilities"], (-1, len(task.classes)))
    return -logs[np.array(label["tags"], object)[:, None] == np.array(task.classes, object)]


def losses(task: Task, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    by_word = (_losses(task, *pair) for pair in zip(labels, outputs, strict=True))
    return np.array([(each.sum(dtype=np.float64), len(each)) for each in by_word])


normalized = classification.normalized


# The report


def _commonest(labels: np.ndarray) -> str:
    return Counter(tag for label in labels for tag in label["tags"]).most_common(1)[0][0]


def constant_baseline(labels: np.ndarray, count: int) -> dict[str, np.ndarray]:
    return {"Commonest tag": objects([[_commonest(labels)]] * count)}


def learned_baselines(
    task: Task, train: Texts, labels: np.ndarray, unseen: Texts, dev: np.ndarray
) -> dict[str, np.ndarray]:
    seen: dict[str, Counter[str]] = defaultdict(Counter)
    for text, label in zip(train[0], labels, strict=True):
        for (start, end), tag in zip(words_of(text), label["tags"], strict=True):
            seen[text[start:end]][tag] += 1
    best, usual = {word: own.most_common(1)[0][0] for word, own in seen.items()}, _commonest(labels)
    tags = ([best.get(text[a:b], usual) for a, b in words_of(text)] for text in unseen[0])
    return {"Each word's commonest tag": objects(tags)}


def remarks(task: Task, outputs: np.ndarray) -> list[str]:
    if len(given := {tag for output in outputs for tag in output["tags"]}) != 1:
        return []
    return [f"It tags every word {given.pop()!r}, so try more steps or another --learning_rate."]


def breakdown(task: Task, labels: np.ndarray, outputs: np.ndarray) -> dict[str, Columns]:
    counts: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(3))
    for pair in _pairs(labels, decide(task, outputs)):
        actual, predicted = (set(entities(task.classes, each)) for each in pair)
        for n, found in enumerate((actual & predicted, actual, predicted)):
            for entity in found:
                counts[entity.type][n] += 1
    names = sorted(counts)
    table = scores_by_name("type", names, np.reshape([counts[n] for n in names], (-1, 3)).T)
    return {"Entities" if has_entities(task.classes) else "Tags": dict(table)}


doubts = regression.doubts


def mistakes(task: Task, labels: np.ndarray, outputs: np.ndarray) -> dict[str, np.ndarray]:
    worst = [
        (list(label["tags"]) != list(output["tags"]))
        * _losses(task, label, output).max(initial=1e-9)
        for label, output in zip(labels, outputs, strict=True)
    ]
    return {"Most confident mistakes": np.array(worst)}


def show(task: Task, labels: np.ndarray, outputs: np.ndarray) -> Columns:
    return {}


def draw_labels(axes: "Axes", task: Task, by_split: Mapping[str, np.ndarray]) -> None:
    ids = {name: n for n, name in enumerate(name for name in _types(task) if name != OUTSIDE)}
    found = {
        split: [ids.get(e.type) for label in labels for e in entities(task.classes, label["tags"])]
        for split, labels in by_split.items()
    }
    known = {
        split: np.array([n for n in own if n is not None], int) for split, own in found.items()
    }
    classification.draw_labels(axes, replace(task, classes=tuple(ids)), known)
    axes.set(ylabel=f"% of the split's {'entities' if has_entities(task.classes) else 'words'}")


def draw_answers(axes: "Axes", task: Task, labels: np.ndarray, outputs: np.ndarray) -> None:
    """Of each word's type."""
    types = _types(task)
    ids = {tag: types.index(type_of(task.classes, tag)) for tag in task.classes}
    pairs = (zip(*pair, strict=True) for pair in _pairs(labels, decide(task, outputs)))
    found = np.reshape([(ids[a], ids[b]) for own in pairs for a, b in own if a in ids], (-1, 2))
    true, predicted = found.astype(int).T
    one_hot = predicted[:, None] == np.arange(len(types))
    classification.draw_answers(axes, replace(task, classes=types), true, one_hot)


# Exports

output_names = classification.output_names


def transformers_model(task: Task) -> TransformersModel:
    code = """\
from transformers import pipeline
tag = pipeline("token-classification", folder, aggregation_strategy="first")
tag("A text.")"""
    note = (
        "Its pipeline takes each word's likeliest tag, where the run takes the likeliest valid "
        "sequence, and it cuts a long text short unless it is given a `stride`."
    )
    return TransformersModel(
        "TokenClassification", "classifier", "token-classification", {}, code, [note]
    )


def answer_in_words(task: Task, quote: Callable[[str], str]) -> str:
    return f"one of {', '.join(map(quote, task.classes))} for each word"
