"""BertClassifier."""

from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import column_or_1d

from tfbert.estimators.finetuned import FinetunedEstimator
from tfbert.kinds.class_labels import class_key
from tfbert.labels import tidy
from tfbert.tasks import TEXT_COLUMNS, Task


class BertClassifier(ClassifierMixin, FinetunedEstimator):
    """Fine-tunes a BERT to give each text or pair a class or, for a matrix of 0 and 1, labels.

        BertClassifier("tiny").fit(texts, labels).predict(["My favourite tea."])

    Most parameters are the flags of finetune, and None leaves one to the recipe. `settings` holds
    any other flags. With `output_dir`, each fit keeps its run there, and `run_` is its folder.
    """

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def fit(self, X: Any, y: Any) -> Self:
        y = y.toarray() if sparse.issparse(y) else y
        if y is not None and pd.isna(np.asarray(y, object)).any():
            raise ValueError("Input y contains NaN. Give every text its label.")
        check_classification_targets(y)
        if is_multilabel(y):
            marks = np.asarray(y)
            if not np.isin(marks, (0, 1)).all():
                raise ValueError("y has a column for each label, and so must hold only 0 and 1.")
            classes, dtype = np.arange(marks.shape[1]), marks.dtype
            names = _names(y.columns if isinstance(y, pd.DataFrame) else classes, TEXT_COLUMNS)
            ids, task = marks.astype(int), Task("label", kind="multilabel")
            labels = pd.DataFrame(ids, columns=names)
        else:
            classes, ids = np.unique(column_or_1d(y, warn=True), return_inverse=True)
            if len(classes) < 2:
                raise ValueError("y has only one class. Give rows of at least two.")
            names, dtype, task = _names(classes), None, Task("label")
            labels = pd.DataFrame({"label": np.array(names)[ids]})
        self._train(X, labels, task, ids)
        self.classes_, self._names, self._marks_dtype = classes, names, dtype
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The classes as `y` had them or, for several labels, a matrix of 0 and 1."""
        answers = self._answers(X)
        if self._marks_dtype is None:
            return self.classes_[
                pd.Index(self._names).get_indexer(answers["prediction"].astype(str))
            ]
        # Each label has a threshold of its own.
        found = [set(map(str, each)) for each in answers["prediction"]]
        marks = [[name in each for name in self._names] for each in found]
        return np.array(marks, self._marks_dtype).reshape(-1, len(self._names))

    def predict_proba(self, X: Any) -> np.ndarray:
        """A column for each of `classes_`."""
        return self._probabilities(self._answers(X))

    def _probabilities(self, answers: pd.DataFrame) -> np.ndarray:
        return answers[[f"probability_{name}" for name in self._names]].to_numpy(float)


def _names(values: Iterable[Any], taken: Sequence[str] = ()) -> list[str]:
    """For the run. They are the values' own, unless reading a table would change or merge some."""
    names = list(map(str, values))
    keys = {class_key(name) for name in names} - {"", *taken}
    is_safe = len(keys) == len(names) and tidy(names) == names and all(map(str.isprintable, names))
    return names if is_safe else [f"class_{place}" for place in range(len(names))]
