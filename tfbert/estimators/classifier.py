"""BertClassifier: one class for each text, or any number of labels."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import column_or_1d

from tfbert.estimators.finetuned_estimator import FinetunedEstimator, refuse_missing_labels
from tfbert.estimators.sample_weights import WEIGHT_COLUMN, FitRows
from tfbert.io.console import quietly, warn
from tfbert.kinds.label_spelling import make_class_key, normalize_labels
from tfbert.runtime.cells import to_python_value
from tfbert.runtime.errors import listing
from tfbert.runtime.task import Task
from tfbert.runtime.texts import name_text_columns

_MAX_TEXT_COLUMNS = 256  # as many as 512 tokens have room for


class BertClassifier(ClassifierMixin, FinetunedEstimator):
    """A scikit-learn classifier that fine-tunes a BERT on texts or pairs.

    The labels are a class for each row or, for multi-label data, a matrix of 0 and 1. Most
    parameters are keywords of `finetune`, and None leaves one to the recipe. `settings` holds any
    other keywords. With `output_dir`, each fit keeps its run there, and `run_` is the run's folder.

    Example:
        >>> BertClassifier("tiny").fit(texts, labels).predict(["My favourite tea."])
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fine-tunes the model on a class for each text, or on a column for each label.

        Each row counts by its `sample_weight`, whose scale does not matter. At 0, it is left out.
        """
        if sparse.issparse(y):
            y = y.toarray()
        rows = self._select_rows(X, y, sample_weight)
        refuse_missing_labels(rows.y)
        check_classification_targets(rows.y)
        if is_multilabel(rows.y):
            self._fit_multilabel(rows)
        else:
            self._fit_single_label(rows)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Returns the classes as `y` had them or, for multi-label data, a matrix of 0 and 1."""
        predictions = self._predict_frame(X)["prediction"]
        if self._indicator_dtype is None:
            class_ids = pd.Index(self._class_names).get_indexer(predictions.astype(str))
            return self.classes_[class_ids]

        # Each label has a threshold of its own, which the predicted lists have applied.
        indicators = []
        for labels in predictions:
            predicted_names = set(map(str, labels))
            indicators.append([name in predicted_names for name in self._class_names])
        return np.array(indicators, self._indicator_dtype).reshape(-1, len(self._class_names))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Returns the probabilities, with a column for each of `classes_` or for each label."""
        predictions = self._predict_frame(X)
        return predictions[[f"probability_{name}" for name in self._class_names]].to_numpy(float)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Returns the accuracy, without any rows that a starting run has trained on."""
        X, y, sample_weight = self._drop_trained_rows(X, y, sample_weight)
        return float(super().score(X, y, sample_weight=sample_weight))

    def _fit_single_label(self, rows: FitRows) -> None:
        classes, class_ids = np.unique(column_or_1d(rows.y, warn=True), return_inverse=True)
        if len(classes) < 2:
            raise ValueError("y has only one class. Give rows of at least two.")
        names = _name_classes(classes)
        labels = pd.DataFrame({"label": np.array(names)[class_ids]})
        self._finetune(rows, labels, Task("label"), class_ids)

        self.classes_ = classes
        self._class_values = list(classes)
        self._class_names = names
        self._indicator_dtype: np.dtype[Any] | None = None

    def _fit_multilabel(self, rows: FitRows) -> None:
        y = rows.y
        indicators = np.asarray(y)  # [rows, labels]
        if not np.isin(indicators, (0, 1)).all():
            raise ValueError("y has a column for each label, and so must hold only 0 and 1.")
        column_numbers = np.arange(indicators.shape[1])
        columns = y.columns if isinstance(y, pd.DataFrame) else column_numbers
        # The labels' columns will stand in one table with those of the texts and the weights.
        reserved = (*name_text_columns(_MAX_TEXT_COLUMNS), WEIGHT_COLUMN)
        names = _name_classes(columns, reserved=reserved)
        label_ids = indicators.astype(int)
        labels = pd.DataFrame(label_ids, columns=names)
        self._finetune(rows, labels, Task("label", kind="multilabel"), label_ids)

        self.classes_ = column_numbers
        if len(column_numbers) == 2:
            # From `classes_` of [0, 1], scorers would infer a binary task and keep only one
            # column of probabilities. So each label lists its values, as in a random forest.
            self.classes_ = np.array([[0, 1], [0, 1]])
        self._class_values = list(columns)
        self._class_names = names
        self._indicator_dtype = indicators.dtype

    def _warn_of_renamed_classes(self) -> None:
        if self._class_names == _spell_classes(self._class_values):
            return
        meanings = listing(
            f"{name} is {to_python_value(value)!r}"
            for name, value in zip(self._class_names, self._class_values, strict=True)
        )
        with quietly(not self.verbose):
            warn(
                "As names, some classes of y would be changed or merged, so the export numbers "
                f"them all: {meanings}."
            )


def _name_classes(values: Iterable[Any], reserved: Sequence[str] = ()) -> list[str]:
    """Returns the names that the run has for the classes.

    They are the values as text, unless reading them from a table would change or merge some.
    """
    names = _spell_classes(values)
    usable_keys = {make_class_key(name) for name in names} - {"", *reserved}
    are_distinct = len(usable_keys) == len(names)
    are_read_unchanged = normalize_labels(names) == names
    are_printable = all(name.isprintable() for name in names)
    if are_distinct and are_read_unchanged and are_printable:
        return names
    return [f"class_{class_id}" for class_id in range(len(names))]


def _spell_classes(values: Iterable[Any]) -> list[str]:
    """Returns each value as text. The number 2.0 is "2", as it is when a table is read."""
    names = []
    for value in values:
        is_whole_float = isinstance(value, float | np.floating) and float(value).is_integer()
        names.append(str(int(value)) if is_whole_float else str(value))
    return names
