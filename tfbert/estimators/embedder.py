"""BertEmbedder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tfbert.console import quietly
from tfbert.estimators.texts import TextEstimator
from tfbert.jobs.load_run import load_run
from tfbert.settings.choices import Pooling


class BertEmbedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, TextEstimator):
    """Turns each text or pair into an encoder's vector. `fit` only loads the model.

        make_pipeline(BertEmbedder("tiny"), LogisticRegression()).fit(texts, labels)

    The parameters are those of `load_run` and of `TrainedModel.embed`.
    """

    def __init__(
        self,
        model: str | Path = "tiny",
        *,
        pooling: Pooling | None = None,
        layers: int | Sequence[int] | None = None,
        max_seq_length: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.model = model
        self.pooling = pooling
        self.layers = layers
        self.max_seq_length = max_seq_length
        self.verbose = verbose

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        if str(self.pooling) == "none":
            raise ValueError("A transformer gives one vector a text. For tokens, use load_run.")
        texts = self._texts(X, reset=True)
        with quietly(not self.verbose):
            self.model_ = load_run(self.model, max_seq_length=self.max_seq_length)
        self._n_features_out = self._vectors(texts[:0]).shape[1]
        return self

    def transform(self, X: Any) -> np.ndarray:
        check_is_fitted(self, "model_")
        return self._vectors(self._texts(X, reset=False))

    def _vectors(self, texts: pd.DataFrame) -> np.ndarray:
        with quietly(not self.verbose):
            return self.model_.embed(
                texts, text=list(texts), pooling=self.pooling, layers=self.layers
            )
