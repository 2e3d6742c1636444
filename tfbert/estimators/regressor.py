"""BertRegressor: a number for each text."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils.validation import assert_all_finite, column_or_1d

from tfbert.estimators.finetuned_estimator import FinetunedEstimator, refuse_missing_labels
from tfbert.runtime.task import Task


class BertRegressor(RegressorMixin, FinetunedEstimator):
    """A scikit-learn regressor that fine-tunes a BERT on texts or pairs.

    It has the parameters of `BertClassifier`.

    Example:
        >>> BertRegressor("tiny").fit(texts, prices).predict(["My favourite tea."])
    """

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fine-tunes the model on a number for each text.

        Each row counts by its `sample_weight`, whose scale does not matter. At 0, it is left out.
        """
        rows = self._select_rows(X, y, sample_weight)
        refuse_missing_labels(rows.y)
        targets = column_or_1d(rows.y, dtype=float, warn=True)
        assert_all_finite(targets, input_name="y")
        labels = pd.DataFrame({"label": targets})
        self._finetune(rows, labels, Task("label", kind="regression"), targets)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Returns a number for each row."""
        return self._predict_frame(X)["prediction"].to_numpy(float)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Returns R squared, without any rows that a starting run has trained on."""
        X, y, sample_weight = self._drop_trained_rows(X, y, sample_weight)
        return float(super().score(X, y, sample_weight=sample_weight))
