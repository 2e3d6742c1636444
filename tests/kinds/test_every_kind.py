"""What every kind of task must do, from a table to the exports. A new kind adds its case."""

import html
import json
import re
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple, get_args

import keras_hub
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from safetensors.numpy import load_file
from scipy import special, stats
from seqeval import metrics as seqeval
from sklearn import metrics as sk
from sklearn.preprocessing import MultiLabelBinarizer

import tfbert
from tests import toys
from tests.outputs import curves, metrics
from tfbert.kinds import KINDS
from tfbert.reports.task_types import VIEWS
from tfbert.runtime.choices import KindName, Metric
from tfbert.runtime.decoder_registry import DECODERS

pytestmark = [pytest.mark.plots, pytest.mark.usefixtures("keras_predicts")]


class Case(NamedTuple):
    row: Callable  # from a toy review and its class
    scores: Callable  # of labels and predictions, by other code than ours
    bad_label: object
    complaint: str
    baseline: str = "N-grams alone"
    numbers: Callable | None = None  # from a head's outputs to the numbers that `predict` writes


def multilabel_scores(labels, predictions):
    binary = MultiLabelBinarizer().fit(labels).transform
    y, p = binary(labels), binary(predictions)
    return {f"{each}_f1": sk.f1_score(y, p, average=each) for each in ("macro", "micro")}


def tagging_scores(labels, predictions):
    y, p = [list(label["tags"]) for label in labels], list(predictions)
    return {"entity_f1": seqeval.f1_score(y, p), "accuracy": seqeval.accuracy_score(y, p)}


def span_scores(labels, predictions):
    """Each true answer is one word, and "the" counts as none."""
    true = [set(label["text"]) - {"the"} for label in labels]
    pairs = list(
        zip(true, ([w for w in each.split() if w != "the"] for each in predictions), strict=False)
    )
    return {
        "f1": np.mean([2 * len(y & set(p)) / (len(y) + len(p)) if y else not p for y, p in pairs]),
        "exact_match": np.mean([list(y) == p for y, p in pairs]),
    }


CASES = {
    "classification": Case(
        lambda text, label: {"text": text, "label": label},
        lambda y, p: {
            "accuracy": sk.accuracy_score(y, p),
            "macro_f1": sk.f1_score(y, p, average="macro"),
        },
        *("odd", "line 2: the label 'odd'"),
        numbers=lambda outputs: special.softmax(outputs, axis=1),
    ),
    "regression": Case(
        lambda text, label: {"text": text, "label": {"bad": 10.5, "fair": 30, "good": 45}[label]},
        lambda y, p: {
            "pearson": stats.pearsonr(y, p).statistic,
            "rmse": sk.root_mean_squared_error(y, p),
        },
        *("a lot", "line 2: the label 'a lot'"),
        numbers=np.asarray,
    ),
    "multilabel": Case(
        *(toys.with_labels, multilabel_scores, ["odd"], "line 2: the label 'odd'"),
        numbers=special.expit,
    ),
    "tagging": Case(
        *(toys.with_tags, tagging_scores, ["O", "B-odd"], "line 2: the label 'B-odd'"),
        baseline="Each word's commonest tag",
    ),
    "span": Case(
        *(toys.with_answer, span_scores, [{"start": 0}], "line 2: 'answers' holds an object"),
        baseline="Word overlap",
    ),
}
WHOLE_TEXTS = [kind for kind, case in CASES.items() if case.numbers]


class Trained(NamedTuple):
    kind: str
    records: Path
    run: Path
    test: pd.DataFrame  # as a user would have those rows
    labels: pd.Series
    answers: pd.DataFrame

    @property
    def numbers(self):
        return self.answers.select_dtypes("float")

    def of_the_encoder(self):
        """What `numbers` would be without the n-grams."""
        features = tfbert.load_tokenizer(self.run)(self.test["text"])
        return CASES[self.kind].numbers(tfbert.load_run(self.run).keras_model(features)["label"])

    @property
    def tolerance(self):
        """Rounding grows with the size of a regression's labels."""
        return max(1e-4, 2e-5 * self.numbers.abs().max(axis=None))


@pytest.fixture(scope="module")
def train(tmp_path_factory, toy_model):
    @cache
    def trained(kind):
        folder = tmp_path_factory.mktemp(kind)
        # One label in ten is drawn anew, so that there are mistakes to score and to show.
        pairs = enumerate(zip(toys.reviews(600), toys.reviews(600, seed=1), strict=True))
        rows = [CASES[kind].row(text, y if n % 10 else z) for n, ((text, y), (_, z)) in pairs]
        table = toys.write_lines(folder / "t.jsonl", rows)
        given = {"data": table, "kind": kind, "model": toy_model, "output_dir": folder / "records"}
        # These are short enough for some texts to need two windows.
        given |= (
            {"max_seq_length": 16}
            if kind in WHOLE_TEXTS
            else {"max_seq_length": 10, "doc_stride": 3}
        )
        records = tfbert.make_records(tfbert.MakeRecordsSettings(**given))
        flags = {
            "learning_rate": 3e-3,
            "num_train_steps": 400,
            "train_batch_size": 16,
            "dropout": 0,
        }
        run = tfbert.finetune(
            tfbert.FinetuneSettings(
                model=toy_model, records=records, output_dir=folder / "run", **flags
            )
        )
        stored = pd.read_parquet(records / "label/test.parquet")
        test = pd.DataFrame([rows[line - 1] for line in stored["row"]])
        return Trained(
            kind, records, run, test, stored["label"], tfbert.load_run(run).predict(test)
        )

    return trained


@pytest.fixture(params=KINDS)
def trained(request, train):
    return train(request.param)


@pytest.fixture(params=WHOLE_TEXTS)
def classifier(request, train):
    """The exports of the other kinds are in test_token_exports.py."""
    return train(request.param)


def test_the_flags_the_runtime_and_these_tests_know_every_kind():
    assert set(KINDS) == set(get_args(KindName)) == set(CASES) == set(VIEWS)
    assert {m for kind in KINDS.values() for m in kind.objectives} == set(get_args(Metric))
    assert all(isinstance(KINDS[name], type(DECODERS[name])) for name in KINDS)


def test_it_learns_and_its_stored_scores_are_those_of_its_answers(trained):
    expected = CASES[trained.kind].scores(trained.labels, trained.answers["prediction"])
    stored = metrics(trained.run)["test"]
    assert stored["label"] == pytest.approx(expected | {"loss": stored["label"]["loss"]}, abs=1e-4)
    assert 0.8 < stored["overall"] < 1
    for split in ("train", "dev"):
        assert {f"label/{name}" for name in stored["label"]} <= curves(trained.run, split).keys()


def test_evaluate_and_predict_agree_with_the_run(command, trained):
    table = toys.write_lines(Path("t.jsonl"), trained.test.to_dict("records"))
    flags = ("--run", trained.run, "--data", table)
    command("evaluate", *flags, "--output_file=scores.json")
    command("predict", *flags, "--output_file=out.jsonl")
    scores = json.loads(Path("scores.json").read_text())
    assert scores["label"] == pytest.approx(metrics(trained.run)["test"]["label"], abs=1e-4)
    written = pd.read_json("out.jsonl", lines=True)[trained.answers.columns]
    pd.testing.assert_frame_equal(written, trained.answers)


def test_a_wrong_label_is_given_with_its_line(refused, trained):
    case = CASES[trained.kind]
    row = case.row("great tea", "good")
    bad = row | {list(row)[-1]: case.bad_label}
    # A new class among known ones only gets a warning.
    rows = [row | {"label": None}, bad] if trained.kind in WHOLE_TEXTS else [row, bad]
    table = toys.write_lines(Path("t.jsonl"), rows)
    good = toys.write_lines(Path("train.jsonl"), [row, case.row("stale tea jam", "bad")])
    flags = "--model", trained.run, "--data", good, "--dev_data", table, "--kind", trained.kind
    assert case.complaint in refused("make_records", *flags)


def test_its_report_has_baselines_intervals_plots_and_mistakes(trained):
    page, kind = html.unescape((trained.run / "report.html").read_text()), KINDS[trained.kind]
    titles = [f"test {title}" for title in kind.metrics.values()]
    assert [
        each
        for each in [
            *titles,
            f"<td>{CASES[trained.kind].baseline}",
            VIEWS[trained.kind].predictions_plot_title,
        ]
        if each not in page
    ] == []
    rows = pd.read_parquet(trained.records / "label/test.parquet")
    plain = re.sub(r"</?mark>| <small>.*?</small>", "", page)
    assert sum(f">{text}</div>" in plain for text in rows.get("text_b", rows["text"])) >= 2
    assert "<mark>" in page
    assert ("strongest words" in page) == (trained.kind in WHOLE_TEXTS)
    resamples = json.loads((trained.run / "details.json").read_text())["dev_resamples"]
    low, high = np.percentile(resamples["overall"], [2.5, 97.5])
    assert low < metrics(trained.run)["dev"]["overall"] < high


def test_its_records_train_without_their_manifest(command, refused, trained):
    [shard] = trained.records.glob("label/train-*")
    flags = ("--num_train_steps=1", "--train_batch_size=1", "--smart=random", "--output_dir=run")
    balance = ("--class_weights=balanced", "--class_temperature=2")
    if trained.kind == "tagging":
        assert "no tag names" in refused("finetune", "--model", trained.run, "--records", shard)
        return
    command("finetune", "--model", trained.run, "--records", shard, *flags, *balance)
    assert json.loads(Path("run/run.json").read_text())["tasks"][0]["kind"] == trained.kind


def test_its_savedmodel_gives_its_answers(command, classifier):
    command("export", "--run", classifier.run, "--format=savedmodel", "--output_dir=out")
    served = tf.saved_model.load("out").signatures["label"](
        text=tf.constant(classifier.test["text"])
    )
    numbers = [each for each in served.values() if each.dtype.is_floating]
    np.testing.assert_allclose(
        np.column_stack(numbers), classifier.numbers, atol=classifier.tolerance
    )


def test_its_kerashub_preset_gives_its_encoder_s_answers(command, classifier):
    command("export", "--run", classifier.run, "--format=kerashub", "--output_dir=out")
    outputs = keras_hub.models.TextClassifier.from_preset("out").predict(
        classifier.test["text"].tolist()
    )
    np.testing.assert_allclose(
        CASES[classifier.kind].numbers(outputs),
        classifier.of_the_encoder(),
        atol=classifier.tolerance,
    )


def test_its_transformers_folder_gives_its_encoder_s_answers(command, classifier):
    command("export", "--run", classifier.run, "--format=huggingface", "--output_dir=out")
    vectors = tfbert.load_run("out").embed(classifier.test["text"], pooling="pooler")
    tensors = load_file("out/model.safetensors")
    outputs = vectors @ tensors["classifier.weight"].T + tensors["classifier.bias"]
    np.testing.assert_allclose(
        CASES[classifier.kind].numbers(outputs),
        classifier.of_the_encoder(),
        atol=classifier.tolerance,
    )
    assert len(json.loads(Path("out/config.json").read_text())["id2label"]) == outputs.shape[1]


def test_the_thresholds_of_several_labels_are_stored_and_reach_the_exports(command, train):
    trained = train("multilabel")
    [task] = json.loads((trained.run / "run.json").read_text())["tasks"]
    assert set(task["thresholds"]) != {0.5}
    expected = [
        list(np.array(task["classes"])[row])
        for row in trained.numbers.to_numpy() >= task["thresholds"]
    ]
    assert trained.answers["prediction"].tolist() == expected
    for name in ("savedmodel", "huggingface"):
        command("export", "--run", trained.run, "--format", name, "--output_dir", name)
    served = tf.saved_model.load("savedmodel").signatures["label"](
        tf.constant(trained.test["text"])
    )
    assert [[n.decode() for n in row if n] for row in served["prediction"].numpy()] == expected
    config = json.loads(Path("huggingface/config.json").read_text())
    own = json.loads((trained.run / "run.json").read_text())["encoder_parts"]["label"]["thresholds"]
    assert config["thresholds"] == dict(zip(task["classes"], own, strict=True))
    assert config["problem_type"] == "multi_label_classification"


@pytest.mark.xla
def test_one_run_learns_every_kind_and_teaches_a_new_student_and_a_pruned_one(command, toy_model):
    for kind, case in CASES.items():
        toys.write_lines(Path(f"{kind}.jsonl"), [case.row(*each) for each in toys.reviews(300)])
    tasks = (f'[tasks.{kind}]\nkind = "{kind}"\ntrain = "{kind}.jsonl"\n' for kind in CASES)
    Path("tasks.toml").write_text("".join(tasks))
    command(
        *("finetune", "--dataset=tasks.toml", "--model", toy_model, "--output_dir=run"),
        *("--max_seq_length=24", "--doc_stride=4", "--train_batch_size=4", "--pooling=mean"),
        *("--learning_rate=4e-3", "--num_train_steps=500", "--eval_steps=0", "--task_prefix=token"),
        *("--token_dropout=0.05", "--baselines=false"),
    )
    scores = metrics("run")["test"]
    assert min(next(iter(scores[kind].values())) for kind in CASES) > 0.85, scores
    model = tfbert.load_run("run")
    [[entity]] = model.predict(["This jam is STALE."], task="tagging")["prediction"]
    assert entity.pop("confidence") > 0.5
    assert entity == {"text": "STALE", "type": "bad", "start": 12, "end": 17}

    # Its ids differ, and it spells three of the words letter by letter.
    tokens = [each for each in reversed(toys.TOKENS) if each not in ("was", "and", "jam")]
    config = replace(toys.CONFIG, num_hidden_layers=1)
    toys.save_huggingface(Path("other"), toys.huggingface_tensors(config, 0.1), config, tokens)

    schedule = "--learning_rate=5e-3", "--num_train_steps=400", "--pooling=mean", "--eval_steps=0"
    flags = (
        "--teacher_texts=4000",
        "--label_weight=0",
        "--train_batch_size=8",
        "--output_dir=student",
    )
    printed = command("distill", "--teacher=run", "--model=other", *schedule, *flags)
    assert "Making it again, with the same splits" in printed
    assert "warning" not in printed
    assert Path("student/vocab.txt").read_text().split() == tokens
    found, scores = (
        json.loads(Path("student/comparison.json").read_text()),
        metrics("student")["test"],
    )
    for task in json.loads(Path("student/run.json").read_text())["tasks"]:
        name, metric = task["name"], task["metric"]
        teacher, student, int8 = (
            each["scores"][metric]["value"] for each in found["systems"][name]
        )
        assert teacher == pytest.approx(metrics("run")["test"][name][metric])
        assert student == pytest.approx(scores[name][metric])
        assert min(student, int8) > 0.85, name
        assert found["texts"][name]["new"] > 200
    assert "classification/accuracy" in curves("student", "dev")

    assert "Student, int8" in printed
    assert Path("student/report.html").read_text().count("Score against throughput") == 5
    command("export", "--run=student", "--format=onnx", "--output_dir=out")
    assert (
        tfbert.load_run("out").predict(["great tea"], task="classification")["prediction"][0]
        == "good"
    )

    # A pruned student keeps the teacher's heads and task prefixes, so it needs few steps.
    schedule = "--learning_rate=2e-3", "--num_train_steps=100", "--eval_steps=0", "--xla=false"
    flags = "--teacher_texts=2000", "--train_batch_size=8", "--output_dir=pruned"
    printed = command("distill", "--teacher=run", "--speedup=4", *schedule, *flags)
    assert printed.count("In int8, the student has") == len(CASES)
    scores = metrics("pruned")["test"]
    assert min(next(iter(scores[kind].values())) for kind in CASES) > 0.85, scores
