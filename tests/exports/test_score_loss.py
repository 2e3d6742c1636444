"""An export for Transformers or KerasHub warns where it scores clearly below its run."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfbert
from tests import toys
from tfbert.models.run.files import ENCODER_COLUMN

WARNING = "scores clearly below the run"


def train(toy_model, folder, rows, **flags):
    table = pd.DataFrame(rows, columns=["text", "label"])
    records = tfbert.MakeRecordsSettings(
        model=toy_model, data=table, dev_share=0.3, max_seq_length=16, output_dir=folder / "records"
    )
    settings = tfbert.FinetuneSettings(
        model=toy_model, records=tfbert.make_records(records), output_dir=folder / "run", **flags
    )
    return tfbert.finetune(settings)


@pytest.fixture(scope="module")
def ngram_run(toy_model, tmp_path_factory):
    """Its n-grams know the cues, and its untrained encoder does not."""
    return train(toy_model, tmp_path_factory.mktemp("ngrams"), toys.reviews(300), num_train_steps=0)


def read_scores(printed):
    """Returns the export's accuracy and the run's, as the warning gives them."""
    match = re.search(r"accuracy is ([\d.]+), and the run's (\d\.\d+)", " ".join(printed.split()))
    return float(match[1]), float(match[2])


def score_on_dev(model, run):
    dev = pd.read_parquet(run / "outputs/label/dev.parquet")
    predictions = tfbert.load_run(model).predict(dev)["prediction"]
    return (predictions == [toys.cue_of(text)[1] for text in dev["text"]]).mean()


def run_advice(command, printed):
    """Runs the advised command, briefly, and returns what the export of its run prints."""
    [advice] = re.findall(r"^    tfbert (.*)", printed, re.MULTILINE)
    brief = [
        "--teacher_texts=300",
        "--num_train_steps=200",
        "--learning_rate=3e-3",
        "--head_learning_rate=3e-3",
        "--eval_steps=0",
    ]
    command(*shlex.split(advice), *brief, "--train_batch_size=16", "--output_dir=student")
    return command("export", "--run=student", "--format=huggingface", "--output_dir=cured")


def test_lost_n_grams_are_warned_of_and_the_advised_command_cures_that(command, ngram_run):
    printed = command("export", "--run", ngram_run, "--format=huggingface", "--output_dir=out")
    assert f"{WARNING}, because it has no n-gram model." in printed
    export_score = score_on_dev("out", ngram_run)
    run_score = score_on_dev(ngram_run, ngram_run)
    assert read_scores(printed) == pytest.approx((export_score, run_score), abs=1e-3)
    for name in ("README.md", "export.json"):
        assert str(ngram_run) not in Path("out", name).read_text()

    assert WARNING not in run_advice(command, printed)
    assert score_on_dev("cured", ngram_run) > export_score + 0.1


def test_a_lost_tail_is_warned_of_and_the_advised_command_keeps_the_head(command, toy_model):
    rows = [
        ("the tea is " * 6 + text + " " + toys.cue_of(text)[0], label)
        for text, label in toys.reviews(300)
    ]
    flags = {"num_train_steps": 200, "learning_rate": 1e-2, "eval_steps": 0, "ngrams": False}
    run = train(toy_model, Path(), rows, **flags)
    printed = command("export", "--run", run, "--format=huggingface", "--output_dir=out")
    assert f"{WARNING}, because it keeps only the head" in printed
    expected = score_on_dev("out", run), score_on_dev(run, run)
    assert read_scores(printed) == pytest.approx(expected, abs=1e-3)
    assert "keeps the head" not in " ".join(run_advice(command, printed).split())


def test_kerashub_s_export_warns_too_and_asks_for_a_table_without_the_records(command, toy_model):
    run = train(toy_model, Path(), toys.reviews(300), num_train_steps=0)
    shutil.rmtree("records")
    printed = command("export", "--run", run, "--format=kerashub")
    assert WARNING in printed
    assert "--ngrams false --data TABLE" in printed


@pytest.mark.parametrize("flags", [["--format=onnx"], ["--format=huggingface", "--encoder_only"]])
def test_an_export_that_loses_no_part_of_a_score_has_no_warning(command, ngram_run, flags):
    assert WARNING not in command("export", "--run", ngram_run, *flags)


def test_an_encoder_that_is_as_good_as_its_run_has_no_warning(command, toy_model):
    flags = {"num_train_steps": 200, "learning_rate": 1e-2, "eval_steps": 0}
    run = train(toy_model, Path(), toys.reviews(300), **flags)
    assert WARNING not in command(
        "export", "--run", run, "--format=huggingface", "--output_dir=out"
    )
    assert score_on_dev("out", run) > score_on_dev(run, run) - 0.03


@pytest.mark.parametrize(("mistakes", "is_clear"), [(1, False), (10, True)])
def test_one_mistake_in_ninety_rows_is_no_clear_loss(command, ngram_run, mistakes, is_clear):
    """Over a third of all resamples miss a single row, so its confidence interval includes zero."""
    shutil.copytree(ngram_run, "run")
    path = Path("run/outputs/label/dev.parquet")
    dev = pd.read_parquet(path)
    predictions = np.stack(dev["output"]).argmax(axis=1)
    dev["label"] = predictions.copy()
    predictions[:mistakes] = (predictions[:mistakes] + 1) % 3
    dev[ENCODER_COLUMN] = predictions
    dev.to_parquet(path)
    printed = command("export", "--run=run", "--format=huggingface", "--output_dir=out")
    assert (WARNING in printed) == is_clear
