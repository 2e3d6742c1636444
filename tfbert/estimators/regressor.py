"""BertRegressor."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import RegressorMixin
from sklearn.utils.validation import assert_all_finite, column_or_1d

from tfbert.estimators.finetuned import FinetunedEstimator
from tfbert.tasks import Task


class BertRegressor(RegressorMixin, FinetunedEstimator):
    """Fine-tunes a BERT to give each text or pair a number. It has BertClassifier's parameters.

    BertRegressor("tiny").fit(texts, prices).predict(["My favourite tea."])
    """

    def fit(self, X: Any, y: Any) -> Self:
        assert_all_finite(values := column_or_1d(y, dtype=float, warn=True), input_name="y")
        self._train(X, pd.DataFrame({"label": values}), Task("label", kind="regression"), values)
        return self

    def predict(self, X: Any) -> np.ndarray:
        return self._answers(X)["prediction"].to_numpy(float)
