"""Trains one peer on the splits in a folder, and prints its test accuracy, throughput and seconds.

Each is set up as a careful user would, chooses its settings without the test rows, and may take as
long as tfbert. Each `train_` function returns a function from a list of texts to their classes, and
imports only its own libraries. See ../peers.py.
"""

import contextlib
import itertools
import json
import re
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

_BUDGET_SECONDS = 180  # which --model auto gets


def compute_accuracy(predict, rows):
    """Returns the share of the rows whose label `predict` gives."""
    predictions = np.array(predict(rows["text"].tolist()))
    return float(np.mean(predictions == rows["label"]))


def load_export(export):
    """Loads tfbert's own export, which is trained already."""
    sys.path.insert(0, str(export))
    import predict

    model = predict.load(export)
    return lambda texts: [row["prediction"] for row in model(texts)]


def train_tfidf(train):
    """Tunes a linear SVM on words, word pairs and runs of letters."""
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.svm import LinearSVC

    features = make_union(
        TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True),
        TfidfVectorizer(ngram_range=(2, 5), sublinear_tf=True, analyzer="char_wb"),
    )
    search = GridSearchCV(LinearSVC(), {"C": [0.1, 0.3, 1, 3]}, cv=3, n_jobs=-1)
    return make_pipeline(features, search).fit(train["text"], train["label"]).predict


def train_fasttext(folder, train, dev):
    """Tries as many settings as the time allows, and keeps the best on dev."""
    train = train.sample(frac=1, random_state=0)  # fastText reads its file in order
    deadline = time.monotonic() + _BUDGET_SECONDS
    best_accuracy = -1.0
    best_predict = None
    grid = itertools.product((False, True), (25, 100), (1, 2), (0.2, 0.6))
    for has_subwords, epochs, word_ngrams, learning_rate in grid:
        began = time.monotonic()
        settings = {"epoch": epochs, "wordNgrams": word_ngrams, "lr": learning_rate}
        if has_subwords:
            settings |= {"minn": 3, "maxn": 5}
        predict = _fit_fasttext(folder / "fasttext.txt", train, settings)
        accuracy = compute_accuracy(predict, dev)
        if accuracy > best_accuracy:
            best_accuracy = accuracy
            best_predict = predict

        now = time.monotonic()
        if deadline - now < 4 * (now - began):  # the next settings may be that much slower
            break
    return best_predict


def _fit_fasttext(path, train, settings):
    import fasttext

    labels, classes = pd.factorize(train["label"])  # its labels cannot hold a space
    with path.open("w", encoding="utf-8") as file:
        for label, text in zip(labels, train["text"], strict=True):
            file.write(f"__label__{label} {_space_out_words(text)}\n")
    # Each thread fills a tenth of the first weights, so fewer than 11 leave some unset.
    model = fasttext.train_supervised(str(path), bucket=200_000, thread=11, verbose=0, **settings)

    def predict(texts):
        top_labels, _ = model.predict([_space_out_words(text) for text in texts])
        return [classes[int(label.removeprefix("__label__"))] for [label] in top_labels]

    return predict


def _space_out_words(text):
    """Returns the text in lower case, with a space between any two words or punctuation marks."""
    return " ".join(re.findall(r"\w+|[^\w\s]", text.lower()))


def train_peer(name, folder, train, dev):
    """Trains the peer of this name."""
    if name == "export":
        return load_export(folder / "served")
    if name == "tfidf":
        return train_tfidf(train)
    if name == "fasttext":
        return train_fasttext(folder, train, dev)

    from peer_encoders import train_pytorch, train_setfit

    if name == "setfit":
        return train_setfit(folder, train, _BUDGET_SECONDS)
    if name == "pytorch":
        return train_pytorch(folder, train, dev, _BUDGET_SECONDS)
    raise ValueError(f"There is no peer {name}.")


def measure_peer(name, folder):
    """Returns the test accuracy, the texts per second, and the seconds of training."""
    train, dev, test = (
        pd.read_csv(folder / f"{split}.split.csv", dtype=str, na_filter=False)
        for split in ("train", "dev", "test")
    )
    began = time.perf_counter()
    predict = train_peer(name, folder, train, dev)
    training_seconds = time.perf_counter() - began

    compute_accuracy(predict, dev)  # a warm-up, on other texts than those that are timed
    began = time.perf_counter()
    accuracy = compute_accuracy(predict, test)
    throughput = len(test) / (time.perf_counter() - began)
    return [accuracy, throughput, training_seconds]


if __name__ == "__main__":
    with contextlib.redirect_stdout(sys.stderr):
        result = measure_peer(sys.argv[1], Path(sys.argv[2]))
    print(json.dumps(result))
