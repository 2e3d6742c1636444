"""Baselines for many classes, whose weights are sparse. Dense ones would fill the memory."""

import numpy as np
from scipy import sparse

_MOST_MACHINES = 2000  # each takes some milliseconds
_QUERY_WORDS, _ROWS_A_WORD, _CLASSES_A_WORD, _WEIGHTS_A_CLASS = 200, 100, 1000, 2000
_LEAST_RIVALS, _RIVALS_A_ROW = 100, 5
_SCORES_AT_ONCE = 5_000_000


def sparse_baselines(
    x: sparse.csr_matrix, labels: np.ndarray, new: sparse.csr_matrix
) -> dict[str, np.ndarray]:
    """The nearest centroid wins where classes have few rows, and the machines where many."""
    from sklearn.preprocessing import normalize  # slow to import

    classes, ids = np.unique(labels, return_inverse=True)
    members = sparse.csr_matrix((np.ones(len(ids)), (ids, np.arange(len(ids)))))
    centroids = normalize(members @ x)
    nearest = _best(new, _largest(centroids.T, _CLASSES_A_WORD), np.zeros(len(classes)))
    found = {"TF-IDF, centroids": classes[nearest]}
    if len(classes) > _MOST_MACHINES:
        return found
    return {"TF-IDF": classes[_best(new, *_machines(x, members, centroids))], **found}


def _machines(
    x: sparse.csr_matrix, members: sparse.csr_matrix, centroids: sparse.csr_matrix
) -> tuple[sparse.csr_matrix, np.ndarray]:
    """A linear SVM for each class, against the rows most like its own and some at random."""
    from sklearn.svm import LinearSVC

    queries, rows_by_word = _largest(centroids, _QUERY_WORDS), _largest(x.T, _ROWS_A_WORD)
    rng, weights, biases = np.random.default_rng(0), [], []
    for member, query in zip(members, queries, strict=True):
        own, likeness = member.indices, query @ rows_by_word
        count = max(_LEAST_RIVALS, _RIVALS_A_ROW * len(own))
        alike = likeness.indices[np.argsort(-likeness.data)[: count + len(own)]]
        others = np.setdiff1d(np.arange(x.shape[0]), own, assume_unique=True)
        rows = np.unique(np.r_[own, alike, rng.choice(others, count // 2)])
        some = x[rows]
        words, columns = np.unique(some.indices, return_inverse=True)
        shape = len(rows), max(len(words), 1)
        some = sparse.csr_matrix((some.data, columns, some.indptr), shape)
        machine = LinearSVC(tol=0.01, random_state=0).fit(some, np.isin(rows, own))
        most = max(_WEIGHTS_A_CLASS, 20 * len(own))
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


def _best(new: sparse.csr_matrix, weights: sparse.csr_matrix, biases: np.ndarray) -> np.ndarray:
    size = max(1, _SCORES_AT_ONCE // len(biases))
    parts = (new[start : start + size] @ weights for start in range(0, new.shape[0], size))
    return np.concatenate([(part.toarray() + biases).argmax(axis=1) for part in parts])
