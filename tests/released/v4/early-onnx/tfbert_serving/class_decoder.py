"""Decodes classification, where a text has one class, and multi-label classification."""

import re
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np

from .activations import sigmoid
from .arrays import make_object_array
from .decisions import choose_classes, get_label_thresholds
from .decoder import Columns, Decoder
from .model_config import PADDING_LOGIT
from .task import Task

_INTEGER = r"0|-?[1-9][0-9]{0,17}"  # without leading zeros, and small enough for int64


class ClassDecoder(Decoder):
    """Predicts one class for each example."""

    def decide(self, task: Task, outputs: np.ndarray) -> np.ndarray:
        """Returns the class with the highest probability, once each is divided by any threshold."""
        return choose_classes(task, outputs)

    def decode_columns(self, task: Task, outputs: np.ndarray) -> Columns:
        values = _parse_classes(task.classes)
        return {"prediction": [values[index] for index in self.decide(task, outputs)]}

    def measure_support(
        self, task: Task, outputs: np.ndarray, original: np.ndarray, mean_label: float
    ) -> np.ndarray:
        """Returns the predicted class's log odds, which still move near a probability of 1."""
        is_predicted = self.decide(task, original)[:, None] == np.arange(outputs.shape[1])
        other_logits = np.where(is_predicted, PADDING_LOGIT, outputs)
        return outputs[is_predicted] - np.logaddexp.reduce(other_logits, axis=1)


class MultilabelDecoder(Decoder):
    """Predicts any number of labels for each example."""

    def decide(self, task: Task, outputs: np.ndarray) -> np.ndarray:
        """Returns a mask of shape (examples, labels): those that reach their thresholds."""
        return sigmoid(outputs) >= get_label_thresholds(task)

    def decode_columns(self, task: Task, outputs: np.ndarray) -> Columns:
        predictions = list_labels(parse_class_values(task), self.decide(task, outputs)).tolist()
        return {"prediction": predictions}

    def measure_support(
        self, task: Task, outputs: np.ndarray, original: np.ndarray, mean_label: float
    ) -> np.ndarray:
        """Returns the sum of the predicted labels' logits."""
        is_predicted = self.decide(task, original)
        return (outputs * is_predicted).sum(axis=1)


def parse_class_values(task: Task) -> list[Any]:
    """Returns the classes as pandas would read them from a file: all integers, or all strings."""
    return list(_parse_classes(task.classes))


def list_labels(values: Sequence[Any], has_label: np.ndarray) -> np.ndarray:
    """Turns a mask of shape (examples, labels) into a list of label values for each example."""
    return make_object_array([values[index] for index in row.nonzero()[0]] for row in has_label)


@cache
def _parse_classes(classes: tuple[str, ...]) -> tuple[Any, ...]:
    are_integers = all(re.fullmatch(_INTEGER, name) for name in classes)
    return tuple(map(int if are_integers else str, classes))
