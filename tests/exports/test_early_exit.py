"""An ONNX export whose n-gram model predicts the easy texts alone."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfbert
from tests import toys
from tests.toy_runs import NAMES, make_run
from tfbert.runtime.export_names import name_encoder_output
from tfbert.runtime.onnx_engine import OnnxEngine
from tfbert.runtime.serving import ServedModel


def reviews(count, seed):
    """Half have one cue. The others have two, of which the first counts, as n-grams cannot see."""
    rows, others = toys.reviews(count, seed), toys.reviews(count, seed + 1)
    hard = [(f"{a} {b}", label) for (a, label), (b, _) in zip(rows, others, strict=True)]
    return pd.DataFrame([*rows[::2], *hard[1::2]], columns=["text", "label"])


@pytest.fixture(scope="module")
def run(toy_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("early")
    flags = {"data": reviews(1500, 0), "dev_share": 0.3, "max_seq_length": 24}
    records = tfbert.MakeRecordsSettings(model=toy_model, output_dir=folder / "records", **flags)
    flags = {"num_train_steps": 300, "learning_rate": 1e-2, "pooling": "mean", "eval_steps": 0}
    flags |= {"records": tfbert.make_records(records), "output_dir": folder / "run"}
    return tfbert.finetune(tfbert.FinetuneSettings(model=toy_model, **flags))


def test_easy_texts_skip_the_encoder_and_the_answers_stay_as_good(command, run, encoded_rows):
    flags = "--format=onnx", "--quantize=int8", "--early_exit", "--output_dir=out"
    assert "of the texts early" in " ".join(command("export", "--run", run, *flags).split())
    rows = reviews(1000, 7)
    encoded_rows.clear()
    early = tfbert.load_run("out").predict(rows)
    assert 200 < sum(encoded_rows) < 850
    whole = tfbert.load_run(run).predict(rows)
    is_right = early["prediction"] == rows["label"]
    assert is_right.mean() > np.mean(whole["prediction"] == rows["label"]) - 0.01
    confidence = early.filter(like="probability").max(axis=1)
    assert confidence[:500].mean() == pytest.approx(is_right[:500].mean(), abs=0.03)

    model, texts = ServedModel(Path("out")), list(rows["text"][::25])
    ways = [model([text])[0] for text in texts], model(texts), model(texts, unfamiliar=True)
    for answers in ways:
        found = [list(each["probabilities"].values()) for each in answers]
        np.testing.assert_allclose(found, early.filter(like="probability")[::25], atol=1e-5)
    marked = tfbert.load_run("out").predict(rows, unfamiliar=True)["unfamiliar"]
    assert list(marked[::25]) == [each["unfamiliar"] for each in ways[-1]]
    scores = tfbert.evaluate(tfbert.EvaluateSettings(run="out", data=rows, output_file="a.html"))
    assert scores["label"]["accuracy"] == pytest.approx(is_right.mean())


@pytest.fixture(scope="module")
def export(run):
    settings = tfbert.ExportSettings(
        run=run, format="onnx", early_exit=True, output_dir=run.parent / "export"
    )
    return tfbert.export(settings)


@pytest.fixture
def encoded_rows(monkeypatch):
    """Counts the rows that the encoder reads in each call. A skipped row's logits are zeros."""
    counts = []
    run_graph = OnnxEngine._run

    def run_and_count(engine, *arguments, tasks, output_names, **options):
        [task] = tasks
        output_names = [name_encoder_output(task), *output_names]
        logits, *outputs = run_graph(
            engine, *arguments, tasks=tasks, output_names=output_names, **options
        )
        counts.append(logits.any(axis=1).sum())
        return outputs

    monkeypatch.setattr(OnnxEngine, "_run", run_and_count)
    return counts


def test_an_early_exit_marks_the_same_rows_unfamiliar_as_its_run(run, export):
    rows = reviews(1000, 7)
    expected = tfbert.load_run(run).predict(rows, unfamiliar=True)["unfamiliar"]
    assert expected.mean() == pytest.approx(0.05, abs=0.03)
    loaded = tfbert.load_run(export).predict(rows, unfamiliar=True)
    served = pd.DataFrame(ServedModel(export)(rows["text"], unfamiliar=True))
    assert loaded["unfamiliar"].tolist() == expected.tolist()
    assert served["unfamiliar"].tolist() == expected.tolist()


def test_an_early_exit_warns_of_drift_only_where_there_is_some(export, capsys):
    model = tfbert.load_run(export)
    model.predict(reviews(1000, 7))
    assert "unlike all" not in capsys.readouterr().err
    model.predict(["qwx zykv"] * 400)
    assert "40 of 40 sampled rows (100%) are out-of-distribution" in capsys.readouterr().err
    # The mix of predictions needs no encoder, so a few rows are enough for it.
    model.predict(["the tea was great"] * 40)
    assert "100% of the rows get 'good'" in capsys.readouterr().err


def test_a_few_easy_texts_never_run_the_encoder(export, encoded_rows):
    served = ServedModel(export)
    easy_texts = []
    for text in reviews(100, 7)["text"]:
        encoded_rows.clear()
        served([text])
        if not any(encoded_rows):
            easy_texts.append(text)
    assert len(easy_texts) > 20

    model = tfbert.load_run(export)
    encoded_rows.clear()
    model.predict(easy_texts[:1])
    model.predict(easy_texts)
    assert encoded_rows == [0, 0]


def test_no_row_runs_the_encoder_twice(export, encoded_rows):
    tfbert.load_run(export).predict(reviews(100, 7), unfamiliar=True)
    assert sum(encoded_rows) == 100


def test_a_run_that_left_its_n_grams_out_gets_them_again(command, run, toy_model, monkeypatch):
    monkeypatch.setattr("tfbert.heads.calibration.ensemble._MIN_NGRAM_WEIGHT", 100)
    flags = "--model", run, "--records", run.parent / "records", "--num_train_steps=0"
    assert "Left out the n-gram model" in command("finetune", *flags, "--output_dir=plain")
    command("export", "--run=plain", "--format=onnx", "--early_exit", "--output_dir=out")
    early, whole = (tfbert.load_run(each).predict(reviews(200, 7)) for each in ("out", "plain"))
    is_same = np.isclose(early["probability_good"], whole["probability_good"], 1e-4, 0)
    assert 0.2 < is_same.mean() < 0.8
    assert np.mean(early["prediction"] == whole["prediction"]) > 0.97


def test_what_cannot_exit_early_is_refused_with_the_cause(refused, toy_run):
    flags = "export", "--format=onnx", "--early_exit", "--run"
    assert "names is tagging" in refused(*flags, make_run(tasks=(NAMES,)))
    assert "needs 100 dev rows" in refused(*flags, toy_run)
    assert "--format onnx" in refused(*flags, toy_run, "--format=savedmodel")


@pytest.mark.parametrize("flag", ["--early_exit", "--quantize=int8"])
def test_a_model_without_tasks_is_refused_before_any_tuning(refused, toy_model, flag):
    flags = "export", "--format=onnx", flag, "--run"
    pretraining_run = make_run(tasks=(), mlm="tied")
    assert "is a pretraining run, which has no task" in refused(*flags, pretraining_run)
    assert "is a pretrained model, which has no task" in refused(*flags, toy_model)
