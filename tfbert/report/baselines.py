"""What BERT has to beat: a constant answer, and a linear model on TF-IDF."""

import os
from collections.abc import Sequence

import joblib
import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression, Ridge

from tfbert.datasets.tasks import Task

Texts = Sequence[Sequence[str]]  # one column of texts, or two

# TF-IDF holds all its texts in memory, and on far more it would take as long as BERT.
MOST_ROWS = 100_000
# A grid names a scratch folder in this variable, so that its runs share one fit of TF-IDF.
CACHE_VARIABLE = "_TFBERT_BASELINES"


def tfidf_sample(task: Task, labels: np.ndarray) -> np.ndarray:
    """Which train rows TF-IDF learns from: all or, of too many, a sample with every class."""
    order = np.random.default_rng(0).permutation(len(labels))
    if task.classes:
        order = pd.unique(np.r_[np.unique(labels, return_index=True)[1], order])
    return np.sort(order[:MOST_ROWS])


def constant_baseline(task: Task, labels: np.ndarray, count: int) -> dict[str, np.ndarray]:
    if task.kind == "regression":
        return {"Mean label": np.full(count, labels.mean(dtype=np.float64))}
    return {"Majority class": np.full(count, np.bincount(labels).argmax())}


@joblib.Memory(os.environ.get(CACHE_VARIABLE), verbose=0).cache
def tfidf_baselines(
    task: Task, train: Texts, labels: np.ndarray, unseen: Texts
) -> dict[str, np.ndarray]:
    """Predictions for `unseen`, from words and word pairs. Empty if the texts share no word."""
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    try:
        vectors = vectorizer.fit_transform([text for column in train for text in column])
    except ValueError:
        return {}
    x = _features(vectors, len(train))
    new = _features(vectorizer.transform([t for column in unseen for t in column]), len(unseen))
    if task.kind == "regression":
        return {"TF-IDF": Ridge().fit(x, labels).predict(new)}

    def logistic(class_weight: str | None) -> np.ndarray:
        # Newton's method reaches the optimum several times sooner than the default solver.
        model = LogisticRegression(
            C=10, class_weight=class_weight, solver="newton-cg", tol=1e-5, max_iter=300
        )
        return model.fit(x, labels).predict(new)

    return {"TF-IDF": logistic(None), "TF-IDF, balanced": logistic("balanced")}


def _features(vectors: sparse.csr_matrix, columns: int) -> sparse.csr_matrix:
    """For pairs: what the two texts share, where they differ, and their cosine."""
    if columns == 1:
        return vectors
    a, b = vectors[: vectors.shape[0] // 2], vectors[vectors.shape[0] // 2 :]
    shared = a.multiply(b)
    return sparse.hstack([shared, abs(a - b), shared.sum(axis=1)], format="csr")
