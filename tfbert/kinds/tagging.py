"""Tagging: a tag for each word, such as a named entity's or a part of speech.

A label has the lists `tags`, `starts` and `ends`, with an entry for each word. A record's target
has a value for each token: 0 where no word begins, and otherwise one more than the tag's index.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy  # it loads each subpackage on first use

from tfbert.kinds.base import LabelFeature, NewLabels
from tfbert.kinds.label_spelling import are_numbers, list_class_names
from tfbert.kinds.label_warnings import LocateRows, list_name_warnings
from tfbert.kinds.labels import (
    LabelError,
    check_class_count,
    find_distinct_classes,
    map_names_to_classes,
    stratify_by_rarest_class,
)
from tfbert.kinds.reading import Reading
from tfbert.kinds.tagging_cells import build_tag_reader
from tfbert.kinds.tagging_metrics import compute_word_losses, pair_tags, tally_text
from tfbert.kinds.windowed import Windowed
from tfbert.runtime.arrays import Arrays, make_object_array
from tfbert.runtime.errors import TfbertError, listing
from tfbert.runtime.layout import Array
from tfbert.runtime.limits import MAX_TAGS
from tfbert.runtime.model_config import HeadConfig
from tfbert.runtime.tag_decoder import TagDecoder, decode_word_tags, find_first_tokens
from tfbert.runtime.tags import (
    OUTSIDE,
    convert_to_bio,
    get_entity_type,
    has_entities,
    has_prefixes,
    is_bio,
    join_tag,
    map_suffixed_tags,
    split_tag,
)
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts
from tfbert.runtime.tokenizer import Tokenizer
from tfbert.runtime.windows import Windows
from tfbert.runtime.words import attach_word_offsets

if TYPE_CHECKING:
    import pandas as pd

# A published dev file may have a rare tag that its train file lacks. Up to this share of the tagged
# words, such tags are accepted, and count as mistakes.
_MAX_UNKNOWN_SHARE = 0.01


class Tagging(TagDecoder, Windowed):
    """Token classification, trained with cross-entropy at each word's first token."""

    metrics = {"entity_f1": "entity F1", "accuracy": "accuracy"}
    objectives = ("entity_f1", "accuracy")
    reading = Reading(
        columns=(
            ("text", "tokens", "words", "sentence", "word", "token"),
            ("label", "tags", "ner_tags", "labels", "entities", "spans", "tag"),
        ),
        label=build_tag_reader,
        has_words=True,
        keys=("doc_stride",),
    )
    per_token = True
    epochs = 3.0
    steps_factor = 2.5
    divergence = "token_kl"
    activation = "softmax"

    def find_key_problem(self, keys: Mapping[str, Any]) -> str | None:
        text_columns = keys.get("text", "")
        if not isinstance(text_columns, str) and len(text_columns) > 1:
            return "tagging reads one text column"
        if keys.get("clean", "none") != "none":
            return "tagging has no clean-up, which would move the words. Drop `clean`"
        return super().find_key_problem(keys)

    def fit_task(self, task: Task, cells: Sequence[str]) -> Task:
        """Returns the task with its classes. Tags with prefixes of any scheme become BIO tags."""
        given_counts = Counter(tag for cell in cells for tag in json.loads(cell)["tags"])
        check_class_count(task, len(given_counts), MAX_TAGS, "tags")
        prefixed_forms = map_suffixed_tags(given_counts)
        tag_counts = Counter(prefixed_forms.get(tag, tag) for tag in given_counts.elements())
        if has_prefixes(tag_counts):
            return replace(task, classes=_list_bio_classes(tag_counts))

        names = find_distinct_classes(tag_counts.elements())
        outside_first = tuple(sorted(names, key=lambda tag: tag != OUTSIDE))
        metric = task.metric if has_entities(outside_first) else "accuracy"
        return replace(task, classes=outside_first, metric=metric)

    def parse_labels(self, task: Task, cells: Sequence[str]) -> np.ndarray:
        _, labels, unknown_by_row = self.parse_new_labels(task, cells)
        tagged_count = sum(len(label["tags"]) - label["tags"].count(OUTSIDE) for label in labels)
        unknown_count = sum(len(tags) for tags in unknown_by_row.values())
        if unknown_count > _MAX_UNKNOWN_SHARE * tagged_count:
            row = min(unknown_by_row)
            raise LabelError(
                row,
                f"is not among those of the training rows ({listing(task.classes)}). "
                "Correct it, or train with it",
                unknown_by_row[row][0],
            )
        return labels

    def parse_new_labels(self, task: Task, cells: Sequence[str]) -> NewLabels:
        """Parses labels, and rewrites their tags in the task's scheme and spelling."""
        labels = super().parse_labels(task, cells)
        uses_bio = is_bio(task.classes)
        given_tags = {tag for label in labels for tag in label["tags"]}
        parts_by_tag = _split_tags(given_tags, uses_bio)
        known_types = _match_types(task, [parts[1] for parts in parts_by_tag.values() if parts])

        unknown_by_row: dict[int, list[str]] = {}
        for row, label in enumerate(labels):
            respelled = []
            for tag in label["tags"]:
                parts = parts_by_tag[tag]
                if parts is None:
                    problem = "lacks a prefix such as B- or I-, which the others have"
                    raise LabelError(row, problem, tag)
                prefix, tag_type = parts
                if OUTSIDE not in parts and tag_type not in known_types:
                    unknown_by_row.setdefault(row, []).append(tag)
                respelled.append((prefix, known_types.get(tag_type, tag_type)))
            if uses_bio:
                label["tags"] = convert_to_bio(respelled)
            else:
                label["tags"] = [tag_type for _, tag_type in respelled]
        return NewLabels(task, labels, unknown_by_row)

    def check_labels(self, task: Task, rows: "pd.DataFrame", where: LocateRows) -> list[str]:
        if len(task.classes) < 2:
            raise TfbertError(f"Every word has the same tag under {task.label!r}. Check it.")
        if max(len(label["tags"]) for label in rows["label"]) == 1:
            raise TfbertError(
                "Every row is a single word, and nothing shows where a sentence ends. Add a column "
                "with each sentence's number, or an empty row after each."
            )
        if are_numbers(task.classes):
            return [
                "The tags are numbers, so each word is scored by itself. "
                "Entities need names: B-PER."
            ]
        types_by_row = (
            {get_entity_type(task.classes, tag) for tag in label["tags"]} for label in rows["label"]
        )
        return list_name_warnings(rows, types_by_row, where, "type")

    def assign_strata(self, labels: np.ndarray) -> np.ndarray:
        rows_by_tag = defaultdict(list)
        for row, label in enumerate(labels):
            for tag in set(label["tags"]):
                rows_by_tag[tag].append(row)
        members = [np.array(rows_by_tag[tag]) for tag in sorted(rows_by_tag)]
        return stratify_by_rarest_class(members, len(labels))

    def describe(self, task: Task) -> str:
        names = list_class_names(name for name in list_tag_types(task) if name != OUTSIDE)
        return f"entities {names}, as BIO" if is_bio(task.classes) else f"tags {names}"

    def get_label_feature(self, task: Task, max_seq_length: int) -> LabelFeature:
        return LabelFeature("tag_ids", np.int16, (max_seq_length,))

    def align_texts(self, texts: Texts, labels: np.ndarray) -> Texts:
        divided_texts = []
        for text, label in zip(texts[0], labels, strict=True):
            word_offsets = zip(label["starts"], label["ends"], strict=True)
            divided_texts.append(attach_word_offsets(text, word_offsets))
        return [divided_texts]

    def build_window_targets(
        self, task: Task, tokenizer: Tokenizer, text: str, windows: Windows, label: Any
    ) -> np.ndarray:
        """Returns targets of shape [windows, positions]. An unknown tag is not trained on."""
        has_token, positions, shares_token = find_first_tokens(text, windows)
        target_of_tag = {tag: index + 1 for index, tag in enumerate(task.classes)}
        word_targets = np.array([target_of_tag.get(tag, 0) for tag in label["tags"]], int)
        word_targets = word_targets[has_token]
        targets = np.zeros(windows.tokens.shape, np.int16)
        # A token that holds several words gets the tag of the first.
        targets.flat[positions[~shares_token]] = word_targets[~shares_token]
        return targets

    def infer_task_from_targets(self, task: Task, targets: np.ndarray) -> Task:
        raise TfbertError("Records for tagging hold no tag names. Give --records their folder.")

    def compute_training_loss(
        self, head: HeadConfig, outputs: Array, targets: Array, ops: Any
    ) -> Array:
        # A token without a target gets the id -1, which `one_hot` turns into zeros.
        tag_ids = ops.cast(targets, "int32") - 1
        true_tags = ops.one_hot(tag_ids, head.outputs)  # [records, positions, tags]
        return -ops.sum(true_tags * ops.log_softmax(outputs), axis=(1, 2))

    def count_labels(self, targets: np.ndarray) -> int:
        return max(int(np.count_nonzero(targets)), 1)

    def tally(
        self, task: Task, labels: np.ndarray, predictions: np.ndarray
    ) -> "scipy.sparse.csr_array":
        rows = [
            tally_text(task, true_tags, predicted_tags)
            for true_tags, predicted_tags in pair_tags(labels, predictions)
        ]
        return scipy.sparse.csr_array(np.array(rows, float))

    def compute_metrics(self, sums: np.ndarray) -> Arrays:
        accuracy = sums[:, 0] / np.maximum(sums[:, 1], 1)
        if sums.shape[1] == 2:  # the tags form no entities
            return {"accuracy": accuracy}
        entity_f1 = sums[:, 2] / np.maximum(sums[:, 3], 1)
        return {"entity_f1": entity_f1, "accuracy": accuracy}

    def compute_losses(self, task: Task, labels: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """Returns each text's summed loss and its count of words, of shape [texts, 2]."""
        rows = []
        for label, output in zip(labels, outputs, strict=True):
            word_losses = compute_word_losses(task, label, output)
            rows.append((word_losses.sum(dtype=np.float64), len(word_losses)))
        return np.array(rows)

    def treat_records_as_examples(
        self, task: Task, targets: np.ndarray, outputs: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        logits = outputs.reshape(*targets.shape, -1)  # [records, positions, tags]
        labels = []
        decoded = []
        for record_targets, record_logits in zip(targets, logits, strict=True):
            starts_word = record_targets > 0
            tags = [task.classes[target - 1] for target in record_targets[starts_word]]
            labels.append({"tags": tags})
            decoded.append(decode_word_tags(task, record_logits[starts_word]))
        return make_object_array(labels), make_object_array(decoded)


KIND = Tagging()


def list_tag_types(task: Task) -> tuple[str, ...]:
    """Returns the task's tags without their prefixes, each once. Any O is among them."""
    return tuple(dict.fromkeys(get_entity_type(task.classes, tag) for tag in task.classes))


def _list_bio_classes(tag_counts: Counter[str]) -> tuple[str, ...]:
    """Returns O, and then a B- and an I- tag for each type of entity."""
    entity_types = []
    for tag in tag_counts.elements():
        parts = split_tag(tag)
        if parts is not None and parts[0] != OUTSIDE:
            entity_types.append(parts[1])
    classes = [OUTSIDE]
    for entity_type in find_distinct_classes(entity_types):
        classes += [join_tag("B", entity_type), join_tag("I", entity_type)]
    return tuple(classes)


def _split_tags(tags: set[str], uses_bio: bool) -> Mapping[str, tuple[str, str] | None]:
    """Returns each tag's prefix and type, or None for a tag that lacks a required prefix."""
    if not uses_bio:
        return {tag: ("", tag) for tag in tags}
    prefixed_forms = map_suffixed_tags(tags)
    return {tag: split_tag(prefixed_forms.get(tag, tag)) for tag in tags}


def _match_types(task: Task, names: Sequence[str]) -> dict[str, str]:
    """Maps each of the names that is a type of the task to the task's spelling of it."""
    task_types = list_tag_types(task)
    indices = map_names_to_classes(task_types, names)
    return {name: task_types[index] for name, index in indices.items() if index is not None}
