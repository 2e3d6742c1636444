"""The features of the learned baselines: TF-IDF of words and word pairs."""

from scipy import sparse

from tfbert.tasks import Texts

TFIDF_METHOD = "The TF-IDF baselines are linear models on words and word pairs."


def tfidf(train: Texts, unseen: Texts) -> tuple[sparse.csr_matrix, sparse.csr_matrix] | None:
    """The features of both, or None if no word stands in two train texts."""
    from sklearn.feature_extraction.text import TfidfVectorizer  # slow to import

    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True)
    try:
        vectors = vectorizer.fit_transform([text for column in train for text in column])
    except ValueError:
        return None
    new = vectorizer.transform([text for column in unseen for text in column])
    return _features(vectors, len(train)), _features(new, len(unseen))


def _features(vectors: sparse.csr_matrix, columns: int) -> sparse.csr_matrix:
    """For pairs: what the two texts share, where they differ, and their cosine."""
    if columns == 1:
        return vectors
    a, b = vectors[: vectors.shape[0] // 2], vectors[vectors.shape[0] // 2 :]
    shared = a.multiply(b)
    return sparse.hstack([shared, abs(a - b), shared.sum(axis=1)], format="csr")
