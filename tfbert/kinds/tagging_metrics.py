"""Entity F1, word accuracy and the loss of tagged texts."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from tfbert.runtime.tags import find_entities, has_entities
from tfbert.runtime.task import Task


def pair_tags(labels: np.ndarray, predictions: np.ndarray) -> Iterator[tuple[list[str], list[str]]]:
    """Yields the true and the predicted tags of each text.

    A prediction of a single tag, as the constant baseline makes, stands for every word.
    """
    for label, prediction in zip(labels, predictions, strict=True):
        true_tags = list(label["tags"])
        predicted_tags = list(prediction)
        if len(predicted_tags) == 1:
            predicted_tags *= len(true_tags)
        yield true_tags, predicted_tags


def tally_text(task: Task, true_tags: list[str], predicted_tags: list[str]) -> list[int]:
    """Returns the numerator and the denominator of accuracy, and then those of any entity F1."""
    pairs = zip(true_tags, predicted_tags, strict=True)
    correct_words = sum(1 for true, predicted in pairs if true == predicted)
    counts = [correct_words, len(true_tags)]
    if has_entities(task.classes):
        true_entities = set(find_entities(task.classes, true_tags))
        predicted_entities = set(find_entities(task.classes, predicted_tags))
        counts.append(2 * len(true_entities & predicted_entities))
        counts.append(len(true_entities) + len(predicted_entities))
    return counts


def compute_word_losses(task: Task, label: Any, output: Any) -> np.ndarray:
    """Returns the cross-entropy of each of a text's words whose true tag the task knows."""
    log_probabilities = np.reshape(output["log_probabilities"], (-1, len(task.classes)))
    is_true_tag = np.array(label["tags"], object)[:, None] == np.array(task.classes, object)
    return -log_probabilities[is_true_tag]
