"""What every kind of task must do, from a table to the exports. A new kind adds its case."""

import html
import json
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, get_args

import keras_hub
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from safetensors.numpy import load_file
from scipy import special, stats
from sklearn import metrics as sk

import tfbert
from tests import toys
from tests.outputs import curves, metrics
from tfbert.kinds import KINDS
from tfbert.settings.choices import KindName, Metric
from tfbert.training.losses.tasks import LOSSES


class Case(NamedTuple):
    label: Callable  # from a toy review's class
    scores: Callable  # of labels and predictions, by other code than ours
    numbers: Callable  # from a head's outputs to the numbers that `predict` writes
    bad_label: str


CASES = {
    "classification": Case(
        str,
        lambda y, p: {
            "accuracy": sk.accuracy_score(y, p),
            "macro_f1": sk.f1_score(y, p, average="macro"),
        },
        lambda outputs: special.softmax(outputs, axis=1),
        "odd",
    ),
    "regression": Case(
        {"bad": 10.5, "fair": 30, "good": 45}.get,
        lambda y, p: {
            "pearson": stats.pearsonr(y, p).statistic,
            "rmse": sk.root_mean_squared_error(y, p),
        },
        np.asarray,
        "a lot",
    ),
}


class Trained(NamedTuple):
    kind: str
    records: Path
    run: Path
    test: pd.DataFrame
    answers: pd.DataFrame  # on those rows

    @property
    def numbers(self):
        return self.answers.select_dtypes("float")


@pytest.fixture(scope="module", params=KINDS)
def trained(request, tmp_path_factory, toy_model):
    kind, folder = request.param, tmp_path_factory.mktemp(request.param)
    # One label in ten is drawn anew, so that there are mistakes to score and to show.
    pairs = enumerate(zip(toys.reviews(600), toys.reviews(600, seed=1), strict=True))
    rows = [(text, CASES[kind].label(y if n % 10 else z)) for n, ((text, y), (_, z)) in pairs]
    table = toys.write_table(folder / "t.csv", ["text", "label"], rows)
    records = tfbert.make_records(
        tfbert.MakeRecordsSettings(
            data=table, kind=kind, model=toy_model, max_seq_length=16, output_dir=folder / "records"
        )
    )
    flags = {"learning_rate": 3e-3, "num_train_steps": 400, "train_batch_size": 16, "dropout": 0}
    run = tfbert.finetune(
        tfbert.FinetuneSettings(
            model=toy_model, records=records, output_dir=folder / "run", **flags
        )
    )
    test = pd.read_parquet(records / "label/test.parquet")
    return Trained(kind, records, run, test, tfbert.load_run(run).predict(test))


def test_the_flags_the_losses_and_these_tests_know_every_kind():
    assert set(KINDS) == set(get_args(KindName)) == set(CASES)
    assert {m for kind in KINDS.values() for m in kind.OBJECTIVES} == set(get_args(Metric))
    assert {kind.LOSS for kind in KINDS.values()} <= set(LOSSES)


def test_it_learns_and_its_stored_scores_are_those_of_its_answers(trained):
    expected = CASES[trained.kind].scores(trained.test["label"], trained.answers["prediction"])
    stored = metrics(trained.run)["test"]
    assert stored["label"] == pytest.approx(expected | {"loss": stored["label"]["loss"]}, abs=1e-4)
    assert 0.8 < stored["overall"] < 1
    for split in ("train", "dev"):
        assert {f"label/{name}" for name in stored["label"]} <= curves(trained.run, split).keys()


def test_evaluate_and_predict_agree_with_the_run(command, trained):
    flags = ("--run", trained.run, "--data", trained.records / "label/test.parquet")
    command("evaluate", *flags, "--output_file=scores.json")
    command("predict", *flags, "--output_file=out.csv")
    scores = json.loads(Path("scores.json").read_text())
    assert scores["label"] == pytest.approx(metrics(trained.run)["test"]["label"], abs=1e-4)
    pd.testing.assert_frame_equal(pd.read_csv("out.csv")[trained.answers.columns], trained.answers)


def test_a_wrong_label_is_given_with_its_line(refused, trained):
    bad = CASES[trained.kind].bad_label
    rows = [("tea", CASES[trained.kind].label("good")), ("jam", bad)]
    table = toys.write_table(Path("t.csv"), ["text", "label"], rows)
    assert f"line 3: the label {bad!r}" in refused(
        "evaluate", "--run", trained.run, "--data", table
    )


def test_its_report_has_baselines_intervals_plots_and_mistakes(trained):
    page, kind = html.unescape((trained.run / "report.html").read_text()), KINDS[trained.kind]
    titles = [f"test {title}" for title in kind.METRICS.values()]
    assert [each for each in [*titles, "<td>TF-IDF", kind.ANSWERS_PLOT] if each not in page] == []
    assert sum(f"<div>{text}</div>" in page for text in trained.test["text"]) >= 2
    resamples = json.loads((trained.run / "details.json").read_text())["dev_resamples"]
    low, high = np.percentile(resamples["overall"], [2.5, 97.5])
    assert low < metrics(trained.run)["dev"]["overall"] < high


def test_its_records_train_without_their_manifest(command, trained):
    [shard] = trained.records.glob("label/train-*")
    flags = ("--num_train_steps=1", "--train_batch_size=1", "--smart=random", "--output_dir=run")
    balance = ("--class_weights=balanced", "--class_temperature=2")
    command("finetune", "--model", trained.run, "--records", shard, *flags, *balance)
    assert json.loads(Path("run/run.json").read_text())["tasks"][0]["kind"] == trained.kind


def test_its_savedmodel_gives_its_answers(command, trained):
    command("export", "--run", trained.run, "--format=savedmodel", "--output_dir=out")
    served = tf.saved_model.load("out").signatures["label"](text=tf.constant(trained.test["text"]))
    numbers = [each for each in served.values() if each.dtype.is_floating]
    np.testing.assert_allclose(np.column_stack(numbers), trained.numbers, rtol=5e-5, atol=1e-4)


def test_its_kerashub_preset_gives_its_answers(command, trained):
    command("export", "--run", trained.run, "--format=kerashub", "--output_dir=out")
    outputs = keras_hub.models.TextClassifier.from_preset("out").predict(
        trained.test["text"].tolist()
    )
    np.testing.assert_allclose(
        CASES[trained.kind].numbers(outputs), trained.numbers, rtol=5e-5, atol=1e-4
    )


def test_its_transformers_folder_gives_its_answers(command, trained):
    command("export", "--run", trained.run, "--format=huggingface", "--output_dir=out")
    vectors = tfbert.load_run("out").embed(trained.test["text"], pooling="pooler")
    tensors = load_file("out/model.safetensors")
    outputs = vectors @ tensors["classifier.weight"].T + tensors["classifier.bias"]
    np.testing.assert_allclose(
        CASES[trained.kind].numbers(outputs), trained.numbers, rtol=5e-5, atol=1e-4
    )
    assert len(json.loads(Path("out/config.json").read_text())["id2label"]) == outputs.shape[1]
