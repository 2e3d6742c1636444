"""An export that abstains below the threshold that --target_precision has chosen."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import tfbert
from tests import toys
from tests.toy_runs import NAMES, PRICE, SAME, TEA, make_run
from tfbert.models.run.results import read_outputs
from tfbert.runtime.serving import ServedModel


def reviews(count, seed):
    """A third have two cues, of which either may count. No model can be sure of those."""
    rng = np.random.default_rng(seed)
    rows = []
    for first, second in zip(toys.reviews(count, seed), toys.reviews(count, seed + 1), strict=True):
        mixed = (f"{first[0]} {second[0]}", rng.choice([first[1], second[1]]))
        rows.append(mixed if rng.random() < 1 / 3 else first)
    return pd.DataFrame(rows, columns=["text", "label"])


def read_fields(export):
    return json.loads(Path(export, "export.json").read_text())


def bounded(successes, trials):
    low, high = stats.binomtest(successes, trials).proportion_ci()
    return {"value": successes / trials, "low": low, "high": high}


@pytest.fixture(scope="module")
def run(toy_model, tmp_path_factory):
    return tfbert.finetune(
        model=toy_model,
        data=reviews(2000, 0),
        dev_share=0.3,
        max_seq_length=24,
        num_train_steps=0,
        pooling="mean",
        output_dir=tmp_path_factory.mktemp("threshold") / "run",
    )


@pytest.fixture(scope="module")
def export(run):
    model = tfbert.load_run(run)
    return model.export(run.parent / "out", quantize="int8", early_exit=True, target_precision=0.93)


@pytest.fixture(scope="module")
def threshold(export):
    return read_fields(export)["tasks"][0]["min_confidence"]


def test_the_notes_have_the_scores_of_the_export_itself(run, export, threshold):
    assert 0.4 < threshold < 1
    note = read_fields(export)["notes"][-1]
    counts = {}
    for split in ("dev", "test"):
        rows = read_outputs(run, "label", split)
        found = tfbert.load_run(export).predict(rows["text"].tolist()).dropna()
        labels = np.array(["bad", "fair", "good"])[rows["label"]][found.index]
        counts[split] = int(sum(found["prediction"] == labels)), len(found)
        assert f"{len(rows)} {split} rows" in note
    assert stats.binomtest(*counts["dev"], 0.93, alternative="greater").pvalue < 0.05
    assert (
        "precision is {value:.3f} ({low:.3f} to {high:.3f})".format(**bounded(*counts["test"]))
        in note
    )


def test_every_route_abstains_alike_without_a_flag(command, export, threshold):
    rows = reviews(60, 5)
    model = tfbert.load_run(export)
    expected = model.predict(rows)
    is_unsure = (expected.filter(like="probability").max(axis=1) < threshold).tolist()
    assert 0 < sum(is_unsure) < 60

    rows.to_csv("new.csv", index=False)
    printed = command("predict", "--run", export, "--data=new.csv", "--output_file=out.csv")
    assert f"Abstained on {sum(is_unsure)} " in printed
    script = [sys.executable, export / "predict.py", "--top_k=2", *rows["text"]]
    lines = subprocess.run(script, capture_output=True, text=True, check=True).stdout.splitlines()
    from_script = pd.DataFrame(map(json.loads, lines))
    served = ServedModel(export)
    for found in (
        expected,
        pd.read_csv("out.csv"),
        pd.DataFrame(served(rows["text"])),
        from_script,
    ):
        assert found["abstained"].tolist() == found["prediction"].isna().tolist() == is_unsure
        np.testing.assert_allclose(found["confidence"], expected["confidence"], atol=1e-5)
    assert from_script["top_2"].tolist() == model.predict(rows, top_k=2)["top_2"].tolist()

    assert not model.predict(rows, min_confidence=0)["abstained"].any()
    assert not any(each["abstained"] for each in served(rows["text"], min_confidence=0))


@pytest.mark.plots
def test_evaluate_scores_the_threshold_or_another(command, run, export, threshold):
    rows = reviews(400, 9)
    rows = rows[rows["text"].str.count(" ") > 4].reset_index(drop=True)
    rows.loc[0, "label"] = "a new class"
    rows.to_csv("new.csv", index=False)
    found = tfbert.load_run(export).predict(rows).dropna()
    correct_rows = int(sum(found["prediction"] == rows["label"][found.index]))
    scores = tfbert.evaluate(run=export, data=rows)["at min confidence"]
    assert scores["min_confidence"] == threshold
    assert scores["precision"] == pytest.approx(bounded(correct_rows, len(found)))
    assert scores["coverage"] == pytest.approx(bounded(len(found), len(rows)))

    printed = command("evaluate", "--run", export, "--data=new.csv", "--output_file=page.html")
    sentence = f"of {threshold:g}, the precision is {correct_rows / len(found):.3f}"
    assert sentence in " ".join(printed.split())
    assert sentence in Path("page.html").read_text()

    both = tfbert.evaluate(run=[run, export], data=rows, min_confidence=1)
    assert both["at min confidence"]["precision"] is None
    assert both["other runs"][str(export)]["at min confidence"]["coverage"]["value"] == 0
    assert "at min confidence" not in tfbert.evaluate(run=run, data=rows)


def test_a_target_beyond_dev_is_refused_with_the_rows_that_would_do(refused, run):
    flags = "--run", run, "--format=onnx", "--output_dir=out"
    assert "too few" in refused("export", *flags, "--target_precision=0.999")
    assert not Path("out").exists()


def test_a_weak_model_is_told_so_and_other_tasks_get_no_threshold(command, refused, run):
    """The run has random weights, and borrows the dev rows of another."""
    folder = make_run("weak", tasks=(TEA, PRICE))
    dev = next(Path(run).rglob("*dev*.parquet"))
    copy = folder / str(dev.relative_to(run)).replace("label", "tea")
    copy.parent.mkdir(parents=True)
    shutil.copy(dev, copy)
    flags = "export", "--run=weak", "--format=onnx", "--output_dir=out"
    assert "at any threshold" in refused(*flags, "--target_precision=0.9")

    printed = " ".join(command(*flags, "--target_precision=0.1").split())
    assert "no test split" in printed
    assert "the task price is regression" in printed
    assert [task["min_confidence"] for task in read_fields("out")["tasks"]] == [0, None]


@pytest.mark.parametrize(
    ("tasks", "flags", "message"),
    [
        ([PRICE], ["--format=onnx"], "is regression"),
        ([NAMES], ["--format=savedmodel"], "is tagging"),
        ([TEA, SAME], ["--format=onnx"], "needs dev rows of the task tea"),
        ([TEA], ["--format=huggingface"], "needs --format onnx or savedmodel"),
        ([TEA], ["--format=onnx", "--encoder_only"], "needs --encoder_only false"),
        ([TEA], ["--format=onnx", "--target_precision=97"], "below 1"),
    ],
)
def test_what_cannot_have_a_threshold_is_refused(refused, tasks, flags, message):
    run = make_run(tasks=tasks)
    assert message in refused("export", "--run", run, "--target_precision=0.9", *flags)


def test_a_model_without_its_folder_is_refused():
    model = tfbert.load_run(make_run())
    shutil.rmtree("run")
    with pytest.raises(tfbert.TfbertError, match="was not kept"):
        model.export("out", target_precision=0.9)


@pytest.mark.parametrize(
    "keywords", [{"top_k": 0}, {"top_k": 1.5}, {"min_confidence": 2}, {"min_confidence": "0.5"}]
)
def test_the_served_model_refuses_bad_numbers(export, keywords):
    with pytest.raises(tfbert.TfbertError, match="must be a"):
        ServedModel(export)(["great tea"], **keywords)
