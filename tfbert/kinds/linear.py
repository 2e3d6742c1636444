"""Linear models: on an encoder's vectors, to start a head, and on TF-IDF, as baselines."""

import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse, special
from threadpoolctl import threadpool_limits

from tfbert.runtime.cells import Arrays
from tfbert.runtime.config import Texts

# Both are for vectors that are centred and have a mean length of 1.
_SOFTMAX_PENALTY, _RIDGE_PENALTY = 0.1, 1.0
_MOST_ITERATIONS = 100

# From logits, which it may overwrite: their summed loss, and its gradient.
_Loss = Callable[[np.ndarray], tuple[float, np.ndarray]]
# Of each row in a logistic regression. It acts as C = 10, which scikit-learn 1.10 deprecates.
ROW_WEIGHT = 10.0

# Logistic regression keeps a dozen arrays with a number for each class and each feature or row.
_FEW_CLASSES, _MOST_DENSE_NUMBERS = 10, 2_000_000

_MOST_MACHINES = 2000  # each takes some milliseconds
_QUERY_WORDS, _ROWS_A_WORD, _CLASSES_A_WORD, _WEIGHTS_A_CLASS = 200, 100, 1000, 2000
_LEAST_RIVALS, _RIVALS_A_ROW = 100, 5
_SCORES_AT_ONCE = 5_000_000


class Linear(NamedTuple):
    kernel: np.ndarray
    bias: np.ndarray

    def __call__(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.kernel + self.bias


def fit_softmax(
    vectors: np.ndarray, labels: np.ndarray, offsets: Linear, free: np.ndarray
) -> Linear:
    """Logistic regression, added to `offsets`. Only the `free` classes change."""
    rows = np.arange(len(labels))

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        logits -= logits.max(axis=1, keepdims=True)
        true = logits[rows, labels]
        errors = np.exp(logits, out=logits)
        errors /= (sums := errors.sum(axis=1))[:, None]
        errors[rows, labels] -= 1
        return (np.log(sums) - true).sum(dtype=np.float64), errors

    return _fit(vectors, loss, offsets, free)


def fit_sigmoids(
    vectors: np.ndarray, labels: np.ndarray, offsets: Linear, free: np.ndarray, center: float
) -> Linear:
    """The same for each column of 0 and 1, where `center` is added to every logit."""

    def loss(logits: np.ndarray) -> tuple[float, np.ndarray]:
        logits = logits + np.float32(center)
        value = (np.logaddexp(0, logits) - labels * logits).sum(dtype=np.float64)
        return value, special.expit(logits) - labels

    return _fit(vectors, loss, offsets, free)


def _fit(vectors: np.ndarray, loss: _Loss, offsets: Linear, free: np.ndarray) -> Linear:
    x, center, length = _standardized(vectors)
    x, fixed = np.c_[x, np.ones(len(x), np.float32)], offsets(vectors)
    # A class without a row would push its bias down without end.
    penalties = _SOFTMAX_PENALTY * np.r_[np.ones(vectors.shape[1]), 0.01][:, None]

    def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights = flat.reshape(x.shape[1], -1)
        whole = np.zeros((x.shape[1], fixed.shape[1]), np.float32)
        whole[:, free] = weights
        value, errors = loss(x @ whole + fixed)
        value += (penalties * weights**2).sum() / 2
        return value / len(x), ((x.T @ errors)[:, free] + penalties * weights).ravel() / len(x)

    options = {"maxiter": _MOST_ITERATIONS, "ftol": 1e-7}
    start = np.zeros(x.shape[1] * len(free))
    # NumPy and SciPy each bring threads for products, which would spin in each other's way.
    with threadpool_limits(1, "blas"):
        best = optimize.minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x
    weights = best.reshape(x.shape[1], -1)
    change = _folded(weights[:-1], weights[-1], center, length)
    kernel, bias = offsets.kernel.copy(), offsets.bias.copy()
    kernel[:, free] += change.kernel
    bias[free] += change.bias
    return Linear(kernel, bias)


def fit_ridge(vectors: np.ndarray, targets: np.ndarray) -> Linear:
    x, center, length = _standardized(vectors)
    x, y = x.astype(np.float64), targets.reshape(len(x), -1)
    kernel = np.linalg.solve(x.T @ x + _RIDGE_PENALTY * np.eye(x.shape[1]), x.T @ y)
    return _folded(kernel, y.mean(axis=0), center, length)


def _standardized(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    centred = vectors - (center := vectors.mean(axis=0))
    # Vectors that hardly differ must not have their rounding errors blown up.
    length = max(np.linalg.norm(centred, axis=1).mean(), 1e-3 * np.linalg.norm(center), 1e-6)
    return centred / np.float32(length), center, float(length)


def _folded(kernel: np.ndarray, bias: np.ndarray, center: np.ndarray, length: float) -> Linear:
    """The same function of the vectors as they come."""
    kernel = kernel / length
    return Linear(kernel.astype(np.float32), (bias - center @ kernel).astype(np.float32))


# --- TF-IDF of words and word pairs


# TF-IDF holds all its texts in memory, and on far more it would take as long as BERT.
MOST_BASELINE_ROWS = 100_000


def tfidf(train: Texts, unseen: Texts) -> tuple[sparse.csr_matrix, sparse.csr_matrix] | None:
    """The features of both, or None if no word stands in two train texts."""
    if (fitted := _fitted_tfidf(train)) is None:
        return None
    return _pair_features(fitted[1], len(train)), _transformed(fitted[0], unseen)


def _fitted_tfidf(train: Texts) -> tuple[Any, sparse.csr_matrix] | None:
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    try:
        return vectorizer, vectorizer.fit_transform([text for column in train for text in column])
    except ValueError:
        return None


def _transformed(vectorizer: Any, texts: Texts) -> sparse.csr_matrix:
    return _pair_features(vectorizer.transform([t for column in texts for t in column]), len(texts))


def _pair_features(vectors: sparse.csr_matrix, columns: int) -> sparse.csr_matrix:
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
    if (fitted := _fitted_tfidf(train)) is None:
        return None
    vectorizer, vectors = fitted
    weights = np.ones((_pair_features(vectors, len(train)).shape[1], outputs), np.float32)
    began = time.perf_counter()
    _transformed(vectorizer, unseen).astype(np.float32) @ weights
    speed = len(unseen[0]) / (time.perf_counter() - began)
    terms = sum(len(term.encode()) + 1 + 4 for term in vectorizer.vocabulary_)  # each with its IDF
    return terms + weights.nbytes, speed


def tfidf_ridge(train: Texts, labels: np.ndarray, unseen: Texts) -> Arrays:
    from sklearn.linear_model import Ridge  # slow to import

    if (features := tfidf(train, unseen)) is None:
        return {}
    return {"TF-IDF": Ridge().fit(features[0], labels).predict(features[1])}


def tfidf_classifiers(train: Texts, labels: np.ndarray, unseen: Texts) -> Arrays:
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


def sparse_baselines(x: sparse.csr_matrix, labels: np.ndarray, new: sparse.csr_matrix) -> Arrays:
    """For many classes, whose dense weights would fill the memory.

    The nearest centroid wins where classes have few rows, and the machines where many.
    """
    from sklearn.preprocessing import normalize  # slow to import

    classes, ids = np.unique(labels, return_inverse=True)
    members = sparse.csr_matrix((np.ones(len(ids)), (ids, np.arange(len(ids)))))
    centroids = normalize(members @ x)
    nearest = _best_classes(new, _largest(centroids.T, _CLASSES_A_WORD), np.zeros(len(classes)))
    found = {"TF-IDF, centroids": classes[nearest]}
    if len(classes) > _MOST_MACHINES:
        return found
    return {"TF-IDF": classes[_best_classes(new, *_machines(x, members, centroids))], **found}


def _machines(
    x: sparse.csr_matrix, members: sparse.csr_matrix, centroids: sparse.csr_matrix
) -> tuple[sparse.csr_matrix, np.ndarray]:
    """A linear SVM for each class, against the rows most like its own and some at random."""
    from sklearn.svm import LinearSVC

    queries, rows_by_word = _largest(centroids, _QUERY_WORDS), _largest(x.T, _ROWS_A_WORD)
    rng, weights, biases = np.random.default_rng(0), [], []
    for member, query in zip(members, queries, strict=True):
        positives, likeness = member.indices, query @ rows_by_word
        count = max(_LEAST_RIVALS, _RIVALS_A_ROW * len(positives))
        alike = likeness.indices[np.argsort(-likeness.data)[: count + len(positives)]]
        others = np.setdiff1d(np.arange(x.shape[0]), positives, assume_unique=True)
        rows = np.unique(np.r_[positives, alike, rng.choice(others, count // 2)])
        some = x[rows]
        words, columns = np.unique(some.indices, return_inverse=True)
        shape = len(rows), max(len(words), 1)
        some = sparse.csr_matrix((some.data, columns, some.indptr), shape)
        machine = LinearSVC(tol=0.01, random_state=0).fit(some, np.isin(rows, positives))
        most = max(_WEIGHTS_A_CLASS, 20 * len(positives))
        kept = np.argsort(-abs(machine.coef_[0, : len(words)]))[:most]
        row = machine.coef_[0, kept], words[kept], [0, len(kept)]
        weights.append(sparse.csr_matrix(row, (1, x.shape[1])))
        biases.append(machine.intercept_[0])
    return sparse.vstack(weights).T.tocsr(), np.array(biases)


def _largest(matrix: sparse.spmatrix, count: int) -> sparse.csr_matrix:
    """The matrix with only the largest values of each row."""
    matrix = matrix.tocsr(copy=True)
    for row in np.flatnonzero(np.diff(matrix.indptr) > count):
        values = matrix.data[matrix.indptr[row] : matrix.indptr[row + 1]]
        values[np.argpartition(values, -count)[:-count]] = 0
    matrix.eliminate_zeros()
    return matrix


def _best_classes(
    new: sparse.csr_matrix, weights: sparse.csr_matrix, biases: np.ndarray
) -> np.ndarray:
    size = max(1, _SCORES_AT_ONCE // len(biases))
    parts = (new[start : start + size] @ weights for start in range(0, new.shape[0], size))
    return np.concatenate([(part.toarray() + biases).argmax(axis=1) for part in parts])
