"""Turns the teachers' outputs into the labels that a student learns from.

A soft label can be averaged: it is a probability for each class, or a number. Tags and answers
cannot be averaged, so there the teachers agree on one ordinary label, which is kept as JSON.
"""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfbert.kinds import kind_of
from tfbert.kinds.probabilities import expand_labels, mark_known_labels
from tfbert.kinds.tagging_cells import build_tag_label
from tfbert.runtime.arrays import make_object_array
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.probabilities import compute_probabilities, has_class_probabilities
from tfbert.runtime.span_decoder import choose_answer, list_n_best
from tfbert.runtime.tag_decoder import decode_word_tags, locate_words
from tfbert.runtime.task import Task
from tfbert.runtime.texts import Texts

# For each teacher, its task and its outputs: those for many texts, or the output for one.
TeacherOutputs = Sequence[tuple[Task, Any]]


class SoftenedLabels(NamedTuple):
    """Soft labels, and the temperature at which the student must be compared with them."""

    labels: np.ndarray
    temperature: float


def combine_teachers(task: Task, texts: Texts, teachers: TeacherOutputs) -> np.ndarray:
    """Returns one label for each text, from the outputs of all teachers."""
    if not kind_of(task).has_windows:
        soft_labels = [_convert_to_soft_labels(task, outputs) for _, outputs in teachers]
        return np.array(soft_labels, np.float32).mean(axis=0)

    if task.kind not in _AGREE_ON_LABEL:
        raise TfbertError(f"The {task.title} is {task.kind}, which cannot be distilled.")
    agree_on_label = _AGREE_ON_LABEL[task.kind]
    labels = []
    for row, text in enumerate(texts[-1]):
        row_outputs = [(teacher_task, outputs[row]) for teacher_task, outputs in teachers]
        labels.append(json.dumps(agree_on_label(text, row_outputs)))
    return make_object_array(labels)


def soften_labels(task: Task, teacher_labels: np.ndarray, temperature: float) -> SoftenedLabels:
    """Applies a temperature to a classifier's probabilities. Other labels stay as they are."""
    if task.kind != "classification":
        return SoftenedLabels(teacher_labels, temperature=1.0)
    powers = teacher_labels ** (1 / temperature)
    return SoftenedLabels(powers / powers.sum(axis=1, keepdims=True), temperature)


def build_student_labels(
    task: Task,
    labels: np.ndarray,
    teacher_labels: np.ndarray,
    teacher_rows: np.ndarray,
    label_weight: float,
) -> np.ndarray:
    """Returns the labels of the labelled rows, followed by those of the teachers' other texts.

    `teacher_rows` has each labelled row's index in `teacher_labels`, or -1 if the teachers had no
    time for it. A row with both labels gets a mix, in which the true one has `label_weight`.
    """
    is_taught = teacher_rows >= 0
    taught_rows = teacher_rows[is_taught]
    if kind_of(task).has_windows:  # such labels cannot be mixed, so a labelled row keeps its own
        other_labels = map(json.loads, np.delete(teacher_labels, taught_rows))
        return make_object_array([*labels, *other_labels])

    soft_labels = expand_labels(task, labels).astype(np.float32)
    teacher_labels = teacher_labels.reshape(-1, *soft_labels.shape[1:])
    taught = teacher_labels[taught_rows]
    mixed = label_weight * soft_labels[is_taught] + (1 - label_weight) * taught
    is_known = mark_known_labels(task, labels[is_taught])
    soft_labels[is_taught] = np.where(is_known, mixed, taught)
    unlabelled_rows = np.delete(teacher_labels, taught_rows, axis=0)
    return np.r_[soft_labels, unlabelled_rows].astype(np.float32)


def harden_labels(task: Task, soft_labels: np.ndarray) -> np.ndarray:
    """Returns the ordinary targets that are nearest to the soft labels."""
    if task.kind == "classification":
        return soft_labels.argmax(axis=1)
    if task.kind == "multilabel":
        return np.round(soft_labels)
    return soft_labels


def _convert_to_soft_labels(task: Task, outputs: np.ndarray) -> np.ndarray:
    if has_class_probabilities(task):
        return compute_probabilities(task, outputs)
    return outputs[:, 0]


def _agree_on_tags(text: str, teachers: TeacherOutputs) -> dict[str, Any]:
    """Returns the best sequence of tags by the mean of the teachers' probabilities."""
    task, _ = teachers[0]
    log_probabilities = [output["log_probabilities"] for _, output in teachers]
    log_sums = np.logaddexp.reduce(log_probabilities).reshape(-1, len(task.classes))
    tags = decode_word_tags(task, log_sums)["tags"]
    return build_tag_label(tags, locate_words(text))


def _agree_on_answer(text: str, teachers: TeacherOutputs) -> dict[str, Any]:
    """Returns, of the answers that the teachers give, the one with the highest mean probability."""
    summed_probabilities = Counter[str]()
    answers = []
    for task, output in teachers:
        probabilities = {entry["text"]: entry["probability"] for entry in list_n_best(task, output)}
        summed_probabilities.update(probabilities)
        answers.append(choose_answer(task, output) or {"text": ""})
    best = max(answers, key=lambda answer: summed_probabilities[answer["text"]])
    if not best["text"]:
        return {"text": [], "answer_start": []}
    return {"text": [best["text"]], "answer_start": [best["start"]]}


_AGREE_ON_LABEL: dict[str, Callable[[str, TeacherOutputs], dict[str, Any]]] = {
    "tagging": _agree_on_tags,
    "span": _agree_on_answer,
}
