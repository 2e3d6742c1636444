"""Row weights in what is fitted without training the encoder."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.svm import LinearSVC
from sklearn.utils.class_weight import compute_sample_weight

import tfbert
from tests import toys
from tests.heads.test_linear_models import LABELS, STANDARD, VECTORS
from tfbert.data.records.opening import open_record_set
from tfbert.heads.calibration.calibrator import CalibrationOptions, Calibrator
from tfbert.heads.linear_probe.cross_validation import make_fitter, predict_out_of_fold
from tfbert.heads.linear_probe.fitting import ProbeRows
from tfbert.heads.ngram_model.fitting import fit_output_models
from tfbert.heads.self_training import SelfTraining
from tfbert.reports.baseline_fitting import fit_baselines
from tfbert.runtime.model_config import HeadConfig
from tfbert.runtime.task import Task

WEIGHTS = np.random.default_rng(1).exponential(size=300).astype(np.float32) * (1 + LABELS) / 2
CLASSES = Task("t", classes=("a", "b", "c"))
HEAD = HeadConfig("t", 3)


def fit_logistic(labels, weights, rows=slice(None)):
    model = LogisticRegression(C=10, tol=1e-8)
    return model.fit(STANDARD[rows], labels[rows], sample_weight=weights[rows])


@pytest.mark.parametrize("balance", [0, 1])
def test_a_classifier_s_probe_is_scikit_learn_s(balance):
    labels = np.where(np.arange(300) < 200, LABELS, 0)
    weights = WEIGHTS * compute_sample_weight("balanced" if balance else None, labels)
    expected = fit_logistic(labels, weights).predict_proba(STANDARD)
    self_training = SelfTraining(3, [], VECTORS[:0], VECTORS[:0], balance)
    for fit in (make_fitter(CLASSES, HEAD, balance=balance), self_training.fit):
        found = softmax(fit(VECTORS, labels, WEIGHTS)(VECTORS), axis=1)
        np.testing.assert_allclose(found, expected, atol=3e-3)


def test_the_probes_of_labels_and_numbers_are_scikit_learn_s():
    fit = make_fitter(Task("t", kind="multilabel"), HEAD)
    logits = fit(VECTORS, np.eye(3, dtype=np.int8)[LABELS], WEIGHTS)(VECTORS)
    expected = fit_logistic(LABELS == 2, WEIGHTS).decision_function(STANDARD)
    np.testing.assert_allclose(logits[:, 2], expected, atol=0.02)

    fit = make_fitter(Task("t", kind="regression"), HeadConfig("t", 1))
    expected = Ridge().fit(STANDARD, LABELS, sample_weight=WEIGHTS).predict(STANDARD)
    np.testing.assert_allclose(fit(VECTORS, LABELS, WEIGHTS)(VECTORS)[:, 0], expected, atol=1e-3)


def test_each_fold_is_fitted_with_its_rows_weights():
    folds = np.arange(300) % 2
    rows = ProbeRows(VECTORS, LABELS, WEIGHTS)
    outputs = predict_out_of_fold(make_fitter(CLASSES, HEAD), HEAD, rows, folds)
    expected = fit_logistic(LABELS, WEIGHTS, rows=folds == 0).predict_proba(STANDARD[folds == 1])
    np.testing.assert_allclose(softmax(outputs[folds == 1], axis=1), expected, atol=0.01)


def test_the_ngram_svm_is_scikit_learn_s_on_repeated_rows():
    rng = np.random.default_rng(0)
    labels = np.arange(200) % 2
    features = (rng.random((200, 12)) < 0.2 + 0.3 * np.outer(labels, np.arange(12) < 4)) * 1.0
    repeats = np.where(labels == 1, rng.integers(1, 6, 200), 1)
    task = Task("t", classes=("a", "b"))
    _, model = fit_output_models(task, sparse.csr_array(features), labels, repeats * 1.0)

    # NBSVM, as the manual has it, on a table in which each row stands `repeats` times.
    x = np.repeat(features, repeats, axis=0)
    y = np.repeat(labels, repeats)
    share = x[y == 1].sum() / x.sum()
    ratios = (x[y == 1].sum(axis=0) / share + 2) / (x[y == 0].sum(axis=0) / (1 - share) + 2)
    scales = (0.1 + abs(np.log(ratios))) ** 0.75
    scales /= np.sqrt(((features * scales) ** 2).sum(axis=1).mean())
    svm = LinearSVC(C=0.5, tol=1e-8).fit(x * scales, y)
    found = (features @ model.weights + model.bias) / 4
    np.testing.assert_allclose(found, svm.decision_function(features * scales), atol=0.03)


def test_calibration_fits_its_line_to_the_weighted_dev_rows(toy_model):
    rng = np.random.default_rng(0)
    texts = list(dict(toys.reviews(300)))
    weights = rng.choice([1, 9], len(texts))
    table = pd.DataFrame({"text": texts, "label": weights + rng.normal(size=len(texts))})
    folder = tfbert.make_records(
        data=table.assign(w=weights),
        kind="regression",
        weight_column="w",
        dev_share=0.5,
        model=toy_model,
    )
    records = open_record_set(folder, toys.VOCABULARY)
    [task] = records.tasks
    dev = records.rows("dev", task)
    outputs = dev[["label"]].to_numpy() + rng.normal(0, 4, (len(dev), 1))
    options = CalibrationOptions(
        calibrate=None,
        correct_priors=None,
        clips_to_label_range=False,
        balance=0,
        has_small_dev=False,
    )
    line = Calibrator(task, records, None, options).fit_scaling({"dev": outputs})
    expected = np.polyfit(outputs[:, 0], dev["label"], 1, w=np.sqrt(dev["weight"]))
    np.testing.assert_allclose([line.factor, line.shift], expected, atol=0.02)


def write_contradicting_rows(shape):
    """Writes true labels of weight 1, and twice as many wrong ones of almost none."""
    wrong = {"bad": "fair", "fair": "good", "good": "bad"}
    rows = []
    for index, (text, label) in enumerate(dict(toys.reviews(450)).items()):
        is_true = index % 3 == 0
        row = shape(text, label if is_true else wrong[label])
        rows.append(row | {"weight": 1 if is_true else 0.001})
    return toys.write_lines(Path("train.jsonl"), rows)


def with_class(text, label):
    return {"text": text, "label": label}


@pytest.mark.parametrize("shape", [with_class, toys.with_tags])
def test_the_probe_and_the_baselines_follow_the_heavier_rows(toy_model, shape):
    clean = [shape(*row) for row in toys.reviews(60, seed=1)]
    kind = "classification" if shape is with_class else "tagging"
    flags = {"kind": kind, "model": toy_model, "max_seq_length": 16}
    flags |= {"data": write_contradicting_rows(shape), "dev_share": 0}
    flags["test_data"] = toys.write_lines(Path("test.jsonl"), clean)
    folder = tfbert.make_records(weight_column="weight", **flags)
    records = open_record_set(folder, toys.VOCABULARY)
    [task] = records.tasks
    [predictions] = fit_baselines(task, records).predictions.to_dict("list").values()
    labels = records.labels("test", task)
    if kind == "tagging":
        assert [*map(list, predictions)] == [label["tags"] for label in labels]
    else:
        assert np.mean(predictions == labels) > 0.9

    scores = {}
    for column in (None, "weight"):
        run = tfbert.finetune(weight_column=column, num_train_steps=0, pooling="mean", **flags)
        scores[column] = tfbert.load_run(run).metrics["test"][task.name][task.metric]
    assert scores[None] < 0.3
    assert scores["weight"] > 0.8


def test_equal_weights_give_exactly_the_unweighted_run(toy_model):
    rows = toys.reviews(150)
    table = pd.DataFrame([*rows, *rows[:30]], columns=["text", "label"]).assign(weight=0.3)
    flags = {"data": table, "model": toy_model, "max_seq_length": 16, "num_train_steps": 5}
    texts = [text for text, _ in toys.reviews(20, seed=1)]
    plain = tfbert.load_run(tfbert.finetune(**flags))
    weighted = tfbert.load_run(tfbert.finetune(weight_column="weight", **flags))
    pd.testing.assert_frame_equal(weighted.predict(texts), plain.predict(texts), check_exact=True)
