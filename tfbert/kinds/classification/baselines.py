"""What a classifier has to beat: the commonest class, and linear models on TF-IDF."""

import numpy as np

from tfbert.kinds.classification.many_classes import sparse_baselines
from tfbert.kinds.tfidf import ROW_WEIGHT, tfidf
from tfbert.tasks import Task, Texts

# Logistic regression keeps a dozen arrays with a number for each class and each feature or row.
_FEW_CLASSES, _MOST_DENSE_NUMBERS = 10, 2_000_000


def constant_baseline(labels: np.ndarray, count: int) -> dict[str, np.ndarray]:
    return {"Majority class": np.full(count, np.bincount(labels).argmax())}


def learned_baselines(
    task: Task, train: Texts, labels: np.ndarray, unseen: Texts, dev: np.ndarray
) -> dict[str, np.ndarray]:
    from sklearn.linear_model import LogisticRegression  # slow to import

    if (features := tfidf(train, unseen)) is None:
        return {}
    x, new = features
    classes = len(np.unique(labels))
    if classes > _FEW_CLASSES and classes * sum(x.shape) > _MOST_DENSE_NUMBERS:
        return sparse_baselines(x, labels, new)

    # Newton's method in float32 reaches the optimum many times sooner than the default solver.
    model = LogisticRegression(solver="newton-cg", tol=1e-5, max_iter=300, warm_start=True)
    weights = np.full(len(labels), ROW_WEIGHT)

    def logistic(class_weight: str | None) -> np.ndarray:
        model.set_params(class_weight=class_weight)
        return model.fit(x.astype(np.float32), labels, sample_weight=weights).predict(new)

    return {"TF-IDF": logistic(None), "TF-IDF, balanced": logistic("balanced")}
