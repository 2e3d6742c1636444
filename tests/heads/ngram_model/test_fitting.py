"""The n-gram model by itself, beside scikit-learn's models and sums that are worked separately."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize
from sklearn.svm import LinearSVC

from tests import toys
from tfbert.heads.ngram_model import fitting, selection, svm
from tfbert.heads.ngram_model.fitting import compute_ngram_outputs, fit_ngram_model
from tfbert.heads.ngram_model.svm import OutputModel
from tfbert.reports.baselines import BaselineData, predict_learned_baselines
from tfbert.runtime.arrays import decode_npz, encode_npz
from tfbert.runtime.ngram_model import NgramModel
from tfbert.runtime.task import Task
from tfbert.runtime.tokenizer import WordPiece
from tfbert.runtime.vocabulary import Vocabulary

TOKENIZER = WordPiece(Vocabulary(("[UNK]", "[CLS]", "[SEP]", *map(str, range(3, 9000))), True))
NUMBER = Task("t", kind="regression")


@pytest.fixture(autouse=True)
def _no_identifiers(monkeypatch):
    """Every word here is a number, so that its id is plain to see. A text is no identifier."""
    monkeypatch.setattr(selection, "remove_rare_identifiers", lambda texts, row_ids: {})


def classes(count, **keys):
    return Task("t", classes=tuple(map(str, range(count))), **keys)


def fitted(task, texts, labels):
    return fit_ngram_model(task, TOKENIZER, texts, labels)


def noise(count, rng, words=20, most=9):
    """Each word is a number, and is its own id. Some texts are empty."""
    return [
        " ".join(map(str, rng.integers(3, 3 + words, rng.integers(most)))) for _ in range(count)
    ]


def with_cues(labels, rng, **options):
    """Each class has three words of its own."""
    texts = zip(labels, noise(len(labels), rng, 60, **options), strict=True)
    return [[f"{100 + 3 * label + rng.integers(3)} {text}" for label, text in texts]]


def grams(text):
    words = text.split()
    return [*words, *map(" ".join, pairwise(["<", *words, ">"] if words else []))]


def test_a_number_s_head_is_ridge_on_tokens_and_pairs():
    rng = np.random.default_rng(0)
    train, new = list(dict.fromkeys(noise(400, rng))), [*noise(50, rng, words=30), ""]
    prices = np.array([9000 + 500 * text.split().count("7") for text in train], float)
    counter = CountVectorizer(analyzer=grams, min_df=2).fit(train)
    idf = TfidfVectorizer(analyzer=grams, min_df=2).fit(train).idf_

    def features(texts):
        return normalize(np.log1p(counter.transform(texts).toarray()) * idf)

    expected = Ridge().fit(features(train), prices).predict(features(new))
    head = fitted(NUMBER, [train], prices)
    np.testing.assert_allclose(
        compute_ngram_outputs(head, TOKENIZER, [new])[:, 0], expected, atol=1
    )


@pytest.mark.parametrize("columns", [1, 2])
def test_an_answer_is_the_same_alone_among_others_and_from_the_file(columns):
    rng = np.random.default_rng(1)
    head = fitted(
        classes(40), [noise(300, rng) for _ in range(columns)], rng.integers(40, size=300)
    )
    new = [noise(1100, rng, words=25) for _ in range(columns)]
    together = compute_ngram_outputs(head, TOKENIZER, new)
    stored = decode_npz(encode_npz({"a/b": head}), NgramModel)["a/b"]
    for row in range(0, 1100, 37):
        [alone] = compute_ngram_outputs(
            stored, TOKENIZER, [column[row : row + 1] for column in new]
        )
        np.testing.assert_equal(alone, together[row])
    assert len(np.unique(together[:, 0])) > 500


def test_the_table_holds_nothing_of_only_one_text():
    first = ["10 11 12", "10 11 13", "50 51", "50  51", "60 61 60 61", "70 71", "70 71"]
    second = ["20", "21", "22", "23", "24", "25", "50 51"]
    head = fitted(classes(2), [first, second], np.arange(7) % 2)
    digits = [divmod(key, 2**21) for key in head.keys[:-1].tolist()]
    assert digits == [(0, 10 + 2), (0, 11 + 2), (1, 10 + 2), (10 + 2, 11 + 2)]
    assert fitted(classes(2), [["10", "11", "11"]], np.array([0, 1, 1])) is None


def test_a_pair_s_head_sees_what_its_texts_share_even_in_words_that_it_never_met():
    rng = np.random.default_rng(2)

    def pairs(count, low):
        first, other = (rng.integers(low, low + 4000, (count, 6)) for _ in range(2))
        labels = np.arange(count) % 2
        second = np.where(labels[:, None] & (np.arange(6) < 3), first, other)
        return [[" ".join(map(str, row)) for row in each] for each in (first, second)], labels

    (train, labels), (new, truth) = pairs(300, 3), pairs(100, 4500)
    for symmetric in (True, False):
        head = fitted(classes(2, symmetric=symmetric), train, labels)
        assert (compute_ngram_outputs(head, TOKENIZER, new).argmax(axis=1) == truth).mean() > 0.95
        ahead, swapped = (
            compute_ngram_outputs(head, TOKENIZER, each) for each in (train, train[::-1])
        )
        assert np.allclose(ahead, swapped, atol=1e-5) == symmetric


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", ["classification", "regression", "multilabel"])
def test_the_baseline_learns_each_kind_without_a_warning(kind):
    texts, ids = [["10 30", "10 31", "20 30", "20 31"] * 3], np.array([0, 0, 1, 1] * 3)
    labels = {"classification": ids, "regression": ids / 1, "multilabel": np.eye(2)[ids]}[kind]
    task = NUMBER if kind == "regression" else classes(2, kind=kind)
    found = predict_learned_baselines(task, TOKENIZER, BaselineData(texts, labels, texts, labels))
    assert np.array_equal(np.round(found["N-grams alone"] * 1.0), labels)


def test_a_class_without_rows_is_never_the_answer():
    labels = np.array([0, 2] * 20)
    texts = with_cues(labels, np.random.default_rng(3))
    outputs = compute_ngram_outputs(
        fitted(classes(3), texts, labels), TOKENIZER, [[*texts[0], "", "8000"]]
    )
    assert set(outputs.argmax(axis=1)) == {0, 2}


def test_many_classes_learn_from_some_rivals_as_well_as_from_all(monkeypatch):
    rng, labels = np.random.default_rng(4), np.repeat(np.arange(100), 12)
    train, new = with_cues(labels, rng), with_cues(labels, rng)
    words = TfidfVectorizer(analyzer=grams, min_df=2).fit(train[0])
    theirs = (
        LinearSVC().fit(words.transform(train[0]), labels).score(words.transform(new[0]), labels)
    )
    monkeypatch.setattr(svm, "_MAX_ENTRIES_READ", 1000)
    outputs = compute_ngram_outputs(fitted(classes(100), train, labels), TOKENIZER, new)
    assert (outputs.argmax(axis=1) == labels).mean() >= theirs - 0.02 > 0.9


def test_a_full_head_of_77_classes_leaves_tiny_s_int8_folder_under_8_mb(monkeypatch):
    """The rest of that folder takes 5.2 MB. Random weights pack the worst."""
    rng = np.random.default_rng(5)

    def dense(task, x, labels, row_weights):
        columns = np.arange(x.shape[1])
        return (OutputModel(columns, rng.normal(size=len(columns)), 0) for _ in task.classes)

    monkeypatch.setattr(fitting, "fit_output_models", dense)
    texts = [noise(6000, rng, words=450, most=300)]
    head = fit_ngram_model(classes(77), TOKENIZER, texts, np.arange(6000) % 77)
    assert len(head.keys) > 100_000
    assert len(encode_npz({"t": head})) < 2.7e6


def test_pruning_and_int8_keep_each_output_s_largest_weights(monkeypatch):
    for name, value in (("_WEIGHT_BUDGET", 0), ("_MIN_WEIGHTS_PER_OUTPUT", 2)):
        monkeypatch.setattr(fitting, name, value)
    weights = np.array([[5, 0.01, -3, 0.02], [0.01, 2, 1.3, 0]])

    def given(task, x, labels, row_weights):
        return (OutputModel(np.arange(4), each, 0) for each in weights)

    monkeypatch.setattr(fitting, "fit_output_models", given)
    head = fit_ngram_model(classes(2), TOKENIZER, [["3 4 5 6", "6 5 4 3"]], np.arange(2))
    kept = (
        sparse.csr_array((head.weights, head.outputs, head.starts)).toarray() * head.scales[:, None]
    )
    np.testing.assert_allclose(kept[:4].T, [[5, 0, -3, 0], [0, 2, 1.3, 0]], atol=3 / 254)


def test_it_is_as_good_as_tuned_tfidf_on_real_questions(shared):
    train, test = (pd.read_csv(shared / f"data/suite/trec/{s}.csv.xz") for s in ("train", "test"))
    labels, names = pd.factorize(train["label"])
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True).fit(train["text"])
    x, new = (words.transform(each["text"]) for each in (train, test))
    best = max(LinearSVC(C=c).fit(x, train["label"]).score(new, test["label"]) for c in (0.3, 1, 3))
    tokenizer = WordPiece(toys.loaded("tiny").vocabulary)
    head = fit_ngram_model(classes(6), tokenizer, [list(train["text"])], labels)
    answers = names[compute_ngram_outputs(head, tokenizer, [list(test["text"])]).argmax(axis=1)]
    assert (answers == test["label"]).mean() > best - 0.01
