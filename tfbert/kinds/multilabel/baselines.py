"""TF-IDF, with a logistic regression for each label against the rest."""

import numpy as np
from scipy import special

from tfbert.kinds.multilabel.thresholds import choose_thresholds
from tfbert.kinds.tfidf import ROW_WEIGHT, tfidf
from tfbert.tasks import Task, Texts

_ROWS_IN_ALL, _LEAST_RIVALS = 5_000_000, 2000  # so that thousands of labels take minutes
_NEVER = 30.0


def constant_baseline(labels: np.ndarray, count: int) -> dict[str, np.ndarray]:
    commonest = np.arange(labels.shape[1]) == labels.sum(axis=0).argmax()
    return {"Commonest label": np.tile(commonest, (count, 1))}


def learned_baselines(
    task: Task, train: Texts, labels: np.ndarray, unseen: Texts, dev: np.ndarray
) -> dict[str, np.ndarray]:
    from sklearn.linear_model import LogisticRegression  # slow to import

    if (features := tfidf(train, unseen)) is None:
        return {}
    (x, new), rng = features, np.random.default_rng(0)
    most = max(_LEAST_RIVALS, _ROWS_IN_ALL // labels.shape[1])

    def logits(has: np.ndarray) -> np.ndarray:
        if has.all() or not has.any():
            return np.full(new.shape[0], _NEVER if has.any() else -_NEVER)
        rivals = rng.permutation(np.flatnonzero(~has))
        rows = np.r_[np.flatnonzero(has), rivals[:most]]
        model = LogisticRegression(solver="newton-cg", tol=1e-5, max_iter=300)
        model.fit(x[rows], has[rows], sample_weight=np.full(len(rows), ROW_WEIGHT))
        return model.decision_function(new) + np.log(min(1, most / len(rivals)))

    found = np.stack([logits(column > 0) for column in labels.T], axis=1)
    thresholds = choose_thresholds(dev, found[: len(dev)], task.metric == "micro_f1")
    return {"TF-IDF": found >= special.logit(thresholds)}
