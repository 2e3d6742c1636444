"""BertEmbedder: a frozen encoder's vectors as a step of a pipeline."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from tfbert.estimators.leakage import make_guard_for_embedder
from tfbert.estimators.text_estimator import TextEstimator
from tfbert.io.console import quietly
from tfbert.io.remote import local_copies, localize_model
from tfbert.jobs.api import has_signature_of
from tfbert.jobs.load.signatures import ExportSignature
from tfbert.jobs.load.trained_model import copy_with_embedding, load_run
from tfbert.runtime.choices import Pooling


class BertEmbedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, TextEstimator):
    """A scikit-learn transformer that turns each text or pair into an encoder's embedding.

    The parameters are those of `load_run` and of `TrainedModel.embed`.

    Example:
        >>> make_pipeline(BertEmbedder("tiny"), LogisticRegression()).fit(texts, labels)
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
        """Loads the model. It learns nothing from `X` but its columns."""
        if str(self.pooling) == "none":
            raise ValueError("A transformer gives one vector a text. For tokens, use load_run.")
        texts = self._validate_texts(X, reset=True)
        with quietly(not self.verbose), local_copies():
            model = localize_model(self.model)
            self.model_ = load_run(model, max_seq_length=self.max_seq_length)
            self._leakage_guard = make_guard_for_embedder(model, column_count=texts.shape[1])
        no_rows = texts[:0]
        self._n_features_out = self._embed(no_rows).shape[1]
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Returns a float32 vector for each row."""
        check_is_fitted(self, "model_")
        texts = self._validate_texts(X, reset=False)
        with quietly(not self.verbose):
            self._leakage_guard.check_before_predicting(texts)
        return self._embed(texts)

    def fit_transform(self, X: Any, y: Any = None) -> np.ndarray:
        """Loads the model and embeds a pipeline's train rows, which a run may have trained on."""
        self.fit(X)
        return self._embed(self._validate_texts(X, reset=False))

    @has_signature_of(ExportSignature)
    def export(self, output_dir: str | Path | None = None, **keywords: Any) -> Path:
        """Exports the encoder alone, with this pooling, and returns the export's folder.

        It takes the keywords of `tfbert.export`, except `run`. The default format is ONNX.
        """
        check_is_fitted(self, "model_")
        keywords.setdefault("encoder_only", True)
        model = copy_with_embedding(self.model_, self.pooling, self.layers)
        return model.export(output_dir, **keywords)

    def _embed(self, texts: pd.DataFrame) -> np.ndarray:
        with quietly(not self.verbose):
            return self.model_.embed(
                texts, text=list(texts.columns), pooling=self.pooling, layers=self.layers
            )
