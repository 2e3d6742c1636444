import os
import pickle
from dataclasses import replace
from functools import partial
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, f1_score, get_scorer, log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import InputTags, estimator_checks

import tfbert
from tests import toys
from tests.outputs import metrics
from tests.toy_runs import SHORT, make_run
from tfbert import BertClassifier, BertEmbedder, BertRegressor

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TEXTS, LABELS = map(np.array, zip(*toys.reviews(240), strict=True))
NEW_TEXTS, NEW_LABELS = map(np.array, zip(*toys.reviews(60, seed=1), strict=True))
FROZEN = {"pooling": "mean", "max_seq_length": 16, "settings": {"num_train_steps": 0}}


@pytest.fixture(scope="module")
def frozen(toy_run):
    """An encoder that knows the cues, so that a fitted head is enough."""
    folder = toy_run.parent / "encoder"
    settings = {"format": "huggingface", "encoder_only": True, "output_dir": folder}
    return {"model": tfbert.export(tfbert.ExportSettings(run=toy_run, **settings)), **FROZEN}


def test_a_classifier_learns_pickles_and_leaves_no_trace(toy_model, capsys, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    flags = {"pooling": "mean", "learning_rate": 3e-3, "num_train_epochs": 25}
    capsys.readouterr()
    fitted = BertClassifier(toy_model, max_seq_length=16, **flags).fit(list(TEXTS), LABELS)
    assert fitted.score(NEW_TEXTS, NEW_LABELS) > 0.9
    assert capsys.readouterr() == ("", "")
    assert [name for name in os.listdir() if not name.startswith("__autograph")] == []
    assert fitted.run_ is None

    chances = fitted.predict_proba(pd.Series(NEW_TEXTS, range(100, 160)))
    np.testing.assert_allclose(chances.sum(axis=1), 1, atol=1e-5)
    unpickled = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_array_equal(unpickled.predict_proba(NEW_TEXTS), chances)
    assert fitted.predict([]).shape == (0,)

    assert unpickled.export("served") == Path("served")
    served = tfbert.load_run("served").predict(NEW_TEXTS)
    assert served["prediction"].tolist() == fitted.predict(NEW_TEXTS).tolist()
    np.testing.assert_allclose(served.iloc[:, 1:], chances, atol=1e-5)
    assert "accuracy" in unpickled.model_.metrics["dev"]["label"]


@pytest.mark.parametrize(
    ("values", "exported_classes"),
    [
        ((10, 9, -1), [-1, 9, 10]),
        ((2.0, 0.0, 7.0), [0, 2, 7]),
        ((True, False, True), ["False", "True"]),
        (("b", "B", " b"), None),
        (("1", "1.0", "NA"), None),
        (("", "a", "b"), None),
    ],
    ids=str,
)
def test_labels_come_back_as_they_were_given(frozen, values, exported_classes):
    y, expected = (
        np.array([dict(zip(toys.CUES, values, strict=True))[each] for each in own])
        for own in (LABELS, NEW_LABELS)
    )
    fitted = BertClassifier(**frozen).fit(TEXTS, y)
    found = fitted.predict(NEW_TEXTS)
    assert found.dtype == y.dtype
    assert np.mean(found == expected) > 0.9

    if exported_classes is None:
        exported_classes = [f"class_{number}" for number in range(3)]
        with pytest.warns(UserWarning, match=f"class_0 is {min(values)!r}, class_1 is"):
            fitted.export("served")
    else:
        fitted.export("served")
    served = tfbert.load_run("served").predict(NEW_TEXTS)["prediction"]
    class_ids = [exported_classes.index(name) for name in served]
    np.testing.assert_array_equal(fitted.classes_[class_ids], found)


@pytest.mark.parametrize("form", [pd.DataFrame, sparse.csr_array])
def test_several_labels_keep_the_order_of_their_columns(frozen, form):
    def marks(labels):
        never = np.zeros(len(labels), bool)
        return pd.DataFrame({"z": labels == "bad", "7": never, "a": labels != "good"})

    fitted = BertClassifier(**frozen).fit(TEXTS, form(marks(LABELS)))
    found, expected = fitted.predict(NEW_TEXTS), marks(NEW_LABELS).to_numpy()
    assert found.dtype == bool
    assert (np.mean(found == expected, axis=0) > 0.9).all()
    assert (np.mean((fitted.predict_proba(NEW_TEXTS) > 0.5) == expected, axis=0) > 0.9).all()


@pytest.mark.parametrize("is_multilabel", [True, False])
def test_scorers_take_two_labels_and_two_classes(frozen, is_multilabel):
    def encode(labels):
        return np.c_[labels == "bad", labels != "good"] if is_multilabel else labels == "bad"

    fitted = BertClassifier(**frozen).fit(TEXTS, encode(LABELS))
    truth = encode(np.roll(NEW_LABELS, 1))  # mostly wrong, so that the scores tell columns apart
    probabilities = fitted.predict_proba(NEW_TEXTS)
    positive = probabilities if is_multilabel else probabilities[:, 1]
    expected = {
        "f1_macro": f1_score(truth, fitted.predict(NEW_TEXTS), average="macro"),
        "roc_auc": roc_auc_score(truth, positive),
        "average_precision": average_precision_score(truth, positive),
        "neg_log_loss": -log_loss(truth, positive),
    }
    scores = {name: get_scorer(name)(fitted, NEW_TEXTS, truth) for name in expected}
    assert scores == pytest.approx(expected)


def test_two_labels_get_a_column_each_out_of_fold(frozen):
    truth = np.c_[LABELS == "bad", LABELS != "good"]
    classifier = BertClassifier(**frozen)
    probabilities = cross_val_predict(classifier, TEXTS, truth, cv=2, method="predict_proba")
    assert np.mean((probabilities > 0.5) == truth) > 0.9


@pytest.mark.parametrize("folder", ["kept", "memory://estimators/kept"])
def test_a_regressor_of_pairs_keeps_its_run_where_it_is_told_to(frozen, folder):
    def table(texts, labels):
        prices = pd.Series(labels).map({"bad": 100.5, "fair": 130, "good": 145})
        return pd.DataFrame({"review": texts, "label": "tea"}), prices

    fitted = BertRegressor(**frozen, output_dir=folder).fit(*table(TEXTS, LABELS))
    new, prices = table(NEW_TEXTS, NEW_LABELS)
    assert fitted.score(new, prices) > 0.8
    pairs = list(new.itertuples(False))
    stored = tfbert.load_run(fitted.run_).predict(pairs)["prediction"]
    np.testing.assert_array_equal(stored, fitted.predict(pairs))
    exported = tfbert.load_run(fitted.export("served")).predict(pairs)["prediction"]
    np.testing.assert_allclose(exported, stored, rtol=1e-5)
    assert fitted.run_.startswith(f"{folder}/fit-")
    assert fsspec.url_to_fs(folder)[0].exists(f"{fitted.run_}/report.html")
    with pytest.raises(ValueError, match="but fit had"):
        fitted.predict(new[["label", "review"]])
    with pytest.raises(ValueError, match="1 texts a row, but fit had 2"):
        fitted.predict(NEW_TEXTS)


@pytest.mark.parametrize(("rows", "dev"), [(240, 24), (45, 0)])
def test_no_rows_are_held_out_for_test_and_of_a_few_none_for_dev(frozen, rows, dev):
    run = Path(BertClassifier(**frozen, output_dir="kept").fit(TEXTS[:rows], LABELS[:rows]).run_)
    train = pd.read_parquet(run.parent / "records/label/train.parquet")
    assert len(train) == rows - dev
    assert metrics(run)["test"] == {}


def test_it_works_in_a_search_a_pipeline_and_a_calibration(frozen):
    pipeline = make_pipeline(FunctionTransformer(np.char.upper), BertClassifier(**frozen))
    lengths = {"bertclassifier__max_seq_length": [5, 16]}
    search = GridSearchCV(pipeline, lengths, cv=2, scoring="neg_log_loss").fit(TEXTS, LABELS)
    assert search.best_params_ == {"bertclassifier__max_seq_length": 16}
    calibrated = CalibratedClassifierCV(BertClassifier(**frozen), cv=2).fit(list(TEXTS), LABELS)
    assert calibrated.score(list(NEW_TEXTS), NEW_LABELS) > 0.9


def test_an_embedder_gives_the_vectors_of_embed_under_names(frozen):
    embedder = BertEmbedder(frozen["model"], pooling="mean")
    frame = pd.DataFrame({"body": TEXTS, "price": 1.0}, range(5, 245))
    columns = make_column_transformer((embedder, ["body"]), remainder="passthrough")
    found = clone(columns).set_output(transform="pandas").fit_transform(frame)
    expected = tfbert.load_run(frozen["model"]).embed(TEXTS, pooling="mean")
    np.testing.assert_allclose(found.iloc[:, :-1], expected, atol=1e-6)
    assert (found.columns[0], found.index[0]) == ("bertembedder__bertembedder0", 5)
    scores = cross_val_score(make_pipeline(columns, LogisticRegression()), frame, LABELS, cv=2)
    assert scores.min() > 0.9


@pytest.mark.parametrize("options", [{}, {"pooling": "cls"}, {"layers": -1}], ids=str)
def test_an_embedder_s_export_gives_its_vectors(options):
    embedder = BertEmbedder(make_run(), **options).fit(SHORT)
    exported = tfbert.load_run(embedder.export("served"))
    np.testing.assert_allclose(exported.embed(SHORT), embedder.transform(SHORT), atol=1e-4)


def test_an_export_that_could_not_match_the_estimator_is_refused():
    with pytest.raises(NotFittedError):
        BertClassifier().export("served")
    with pytest.raises(tfbert.TfbertError, match="only the last layer"):
        BertEmbedder(make_run(), layers=0).fit(SHORT).export("served")


@pytest.mark.parametrize(
    ("X", "settings", "message"),
    [
        ("one text", {}, "X is one string"),
        (np.ones((240, 1)), {}, "which is no string"),
        (pd.DataFrame(index=range(240)), {}, "X has no columns"),
        (TEXTS[:7], {}, "inconsistent numbers of samples"),
        (TEXTS, {"test_share": 0.1, "lr": 1}, "cannot hold lr, test_share"),
    ],
    ids=range(5),
)
def test_a_mistake_is_named(X, settings, message):
    with pytest.raises(ValueError, match=message):
        BertClassifier(settings=settings).fit(X, LABELS)


def spelled(X):
    """scikit-learn's checks make rows of numbers. This gives each its own text."""
    return [
        " ".join(toys.FILLERS[int(3 * x) % len(toys.FILLERS)] for x in row[:5])
        for row in np.asarray(X, float)
    ]


class Spelling:
    def __sklearn_tags__(self):
        return replace(super().__sklearn_tags__(), input_tags=InputTags())

    def _validate_texts(self, X, *, reset):
        return super()._validate_texts(spelled(X), reset=reset)


class Classifier(Spelling, BertClassifier): ...


class Regressor(Spelling, BertRegressor): ...


class Embedder(Spelling, BertEmbedder): ...


WITHOUT_DATA = (
    *("estimator_cloneable", "estimator_repr", "valid_tag_types", "estimator_tags_renamed"),
    *("no_attributes_set_in_init", "get_params_invariance", "set_params", "mixin_order"),
    *("parameters_default_constructible", "do_not_raise_errors_in_init_or_set_params"),
)
WITH_DATA = (
    *("estimators_fit_returns_self", "estimators_overwrite_params", "dont_overwrite_parameters"),
    *("dict_unchanged", "estimators_unfitted", "fit_idempotent", "fit_check_is_fitted"),
    "fit_score_takes_y",
)
SUPERVISED = ("supervised_y_2d", "supervised_y_no_nan", "requires_y_none")
OWN_CHECKS = {
    Classifier: (
        *(*WITH_DATA, *SUPERVISED, "classifiers_one_label", "classifiers_regression_target"),
        *("classifiers_multilabel_output_format_predict", "methods_sample_order_invariance"),
    ),
    Regressor: (*SUPERVISED, "estimators_unfitted", "regressors_no_decision_function"),
    Embedder: (*WITH_DATA, "transformers_unfitted", "transformer_preserve_dtypes"),
}


@pytest.mark.parametrize("kind", [BertClassifier, BertRegressor, BertEmbedder])
def test_scikit_learn_s_checks_of_the_interface(kind):
    for name in WITHOUT_DATA:
        getattr(estimator_checks, f"check_{name}")(kind.__name__, kind())


@pytest.mark.parametrize(("kind", "name"), [(k, n) for k in OWN_CHECKS for n in OWN_CHECKS[k]])
def test_scikit_learn_s_checks_with_their_numbers_spelled_as_words(toy_model, kind, name):
    make = partial(kind, toy_model, **({} if kind is Embedder else FROZEN))
    getattr(estimator_checks, f"check_{name}")(kind.__name__, make())


def test_each_estimator_says_that_it_cut_texts(frozen):
    long = ["tea " * 20, "jam"]
    with pytest.warns(UserWarning, match="Cut 1 of 242 texts to the 16 tokens"):
        classifier = BertClassifier(**frozen).fit([*TEXTS, *long], [*LABELS, "bad", "bad"])
    embedder = BertEmbedder(frozen["model"], max_seq_length=16).fit(long)
    for answer in (classifier.predict, embedder.transform):
        with pytest.warns(UserWarning, match="Cut 1 of 2 texts to the 16 tokens"):
            answer(long)
