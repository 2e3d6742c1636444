"""The features of the learned baselines: TF-IDF of words and word pairs."""

import time
from typing import Any

import numpy as np
from scipy import sparse

from tfbert.tasks import Texts

TFIDF_METHOD = "The TF-IDF baselines are linear models on words and word pairs."
# TF-IDF holds all its texts in memory, and on far more it would take as long as BERT.
MOST_ROWS = 100_000
# Of each row in a logistic regression. It acts as C = 10, which scikit-learn 1.10 deprecates.
ROW_WEIGHT = 10.0


def tfidf(train: Texts, unseen: Texts) -> tuple[sparse.csr_matrix, sparse.csr_matrix] | None:
    """The features of both, or None if no word stands in two train texts."""
    if (fitted := _fitted(train)) is None:
        return None
    return _features(fitted[1], len(train)), _transformed(fitted[0], unseen)


def _fitted(train: Texts) -> tuple[Any, sparse.csr_matrix] | None:
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    try:
        return vectorizer, vectorizer.fit_transform([text for column in train for text in column])
    except ValueError:
        return None


def _transformed(vectorizer: Any, texts: Texts) -> sparse.csr_matrix:
    return _features(vectorizer.transform([t for column in texts for t in column]), len(texts))


def _features(vectors: sparse.csr_matrix, columns: int) -> sparse.csr_matrix:
    """For pairs: what the two texts share, where they differ, and their cosine."""
    if columns == 1:
        return vectors
    a, b = vectors[: vectors.shape[0] // 2], vectors[vectors.shape[0] // 2 :]
    shared = a.multiply(b)
    return sparse.hstack([shared, abs(a - b), shared.sum(axis=1)], format="csr")


def tfidf_cost(train: Texts, unseen: Texts, outputs: int) -> tuple[int, float] | None:
    """The bytes and the texts a second of a linear model with so many outputs, on these features.

    Neither depends on the weights' values, so none are fitted.
    """
    if (fitted := _fitted(train)) is None:
        return None
    vectorizer, vectors = fitted
    weights = np.ones((_features(vectors, len(train)).shape[1], outputs), np.float32)
    began = time.perf_counter()
    _transformed(vectorizer, unseen).astype(np.float32) @ weights
    speed = len(unseen[0]) / (time.perf_counter() - began)
    terms = sum(len(term.encode()) + 1 + 4 for term in vectorizer.vocabulary_)  # each with its IDF
    return terms + weights.nbytes, speed
