"""evaluate's slices, comparisons, unknown classes and page."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest
from sklearn.metrics import f1_score

import tfbert
from tests import toys
from tests.toy_runs import ANSWER, NAMES, PRICE, TEA, TOPICS, make_run
from tfbert.jobs.evaluate import evaluate_models
from tfbert.models.load import open_model

WORST = "<script>worst</script>"


def evaluate(run, data, **flags):
    return tfbert.evaluate(tfbert.EvaluateSettings(run=run, data=data, **flags))


@pytest.fixture
def table(toy_table):
    """New reviews from four shops. One has every other label wrong, and one has just four rows."""
    old = set(pd.read_csv(toy_table)["text"])
    rows = [row for row in dict(toys.reviews(150, seed=7)).items() if row[0] not in old][:124]
    frame = pd.DataFrame(rows, columns=["text", "label"])
    frame["shop"] = [WORST, "Corner", "b"] * 40 + ["tiny"] * 4
    frame.loc[1, "shop"] = " corner"
    frame.loc[:119:6, "label"] = frame["label"].map({"bad": "good", "fair": "bad", "good": "fair"})
    frame["sold"] = pd.date_range("2024-01-01", periods=124).strftime("%d.%m.%Y")[::-1]
    return frame


def test_slices_have_their_own_scores_and_the_worst_comes_first(toy_run, table):
    found = evaluate(toy_run, table, by=["Shop", "sold"])
    is_right = tfbert.load_run(toy_run).predict(table)["prediction"] == table["label"]
    expected = is_right.groupby(table["shop"].replace(" corner", "Corner")).mean()
    shops = {each["slice"]: each for each in found["by Shop"]}
    assert {name: each["value"] for name, each in shops.items()} == pytest.approx(dict(expected))
    assert next(iter(shops)) == WORST
    assert shops["tiny"]["low"] == pytest.approx(
        binomtest(4, 4).proportion_ci(method="wilson").low, abs=1e-4
    )
    quarters = is_right.groupby(
        pd.to_datetime(table["sold"], dayfirst=True).dt.to_period("Q")
    ).mean()
    assert [(each["slice"], each["value"]) for each in found["by sold"]] == [
        (str(quarter), pytest.approx(value)) for quarter, value in quarters.items()
    ]


def test_very_many_small_slices_are_one(toy_run, table):
    table["shop"] = ["large"] * 24 + list(range(100))
    found = evaluate(toy_run, table, by="shop")["by shop"]
    assert {each["slice"]: each["rows"] for each in found} == {"large": 24, "(100 small ones)": 100}


def test_a_class_that_the_model_lacks_is_a_mistake_and_is_named(toy_run, table, command):
    table.loc[[2, 5], "label"] = "Spicy", "spicy"
    table.to_csv("t.csv", index=False)
    said = command("evaluate", "--run", toy_run, "--data=t.csv", "--output_file=s.json")
    assert "does not know 'Spicy' (2), which counts as a mistake in 2 rows (line 4, 7)" in said
    answers, scores = (
        tfbert.load_run(toy_run).predict(table),
        json.loads(Path("s.json").read_text()),
    )
    labels = table["label"].str.lower()
    known = [answers[f"probability_{y}"][n] for n, y in labels.items() if y != "spicy"]
    assert scores["label"] == pytest.approx(
        {
            "accuracy": np.mean(labels == answers["prediction"]),
            "macro_f1": f1_score(labels, answers["prediction"], average="macro"),
            "loss": -np.log(known).mean(),
        },
        rel=1e-4,
    )


def test_unknown_labels_and_tags_are_missed_ones(capsys):
    frame = pd.DataFrame(
        {"text": ["tea", "jam bread", "soup"], "label": [["a", "z"], ["b"], ["z"]]}
    )
    given = tfbert.load_run(run := make_run("topics", (TOPICS,))).predict(frame)["prediction"]
    marks = ([[name in row for name in "abz"] for row in rows] for rows in (frame["label"], given))
    found = evaluate(run, frame, output_file="topics.html")["topics"]["micro_f1"]
    assert found == pytest.approx(f1_score(*marks, average="micro"))
    tagged = pd.DataFrame({"text": [["tea", "jam"]], "label": [["B-FOOD", "I-FOOD"]]})
    assert evaluate(make_run("names", (NAMES,)), tagged)["overall"] == 0
    said = capsys.readouterr().err
    assert "does not know 'z' (2)" in said
    assert "does not know 'B-FOOD' (1)" in said


def test_two_runs_that_find_answers_are_compared():
    rows = pd.DataFrame([toys.with_answer(*row) for row in toys.reviews(20)])
    runs = make_run("a", (ANSWER,)), make_run("b", (ANSWER,), scale=0.1)
    first, second = (evaluate(run, rows)["answer"]["f1"] for run in runs)
    gap = evaluate(runs, rows)["other runs"]["b"]["paired difference"]
    assert gap["value"] == pytest.approx(second - first)


@pytest.mark.plots
def test_runs_stand_side_by_side_on_the_rows_that_none_trained_on(
    toy_run, toy_records, table, command
):
    other = make_run("random", (replace(TEA, text=("body",)),))
    trained = pd.read_parquet(toy_records / "label/train.parquet")[:9]
    pd.concat([table, trained]).assign(body=lambda rows: rows["text"]).to_csv("t.csv")
    flags = "--run", toy_run, other, "--data=t.csv", "--by", "shop", "sold"
    said = " ".join(command("evaluate", *flags, "--output_file=page.html").split())
    first, second = (
        tfbert.load_run(run).predict(table, text="text")["prediction"] for run in (toy_run, other)
    )
    gains = (second == table["label"]).astype(int) - (first == table["label"])
    assert f"random is worse than {toy_run}: its accuracy differs by {gains.mean():+.3f}" in said
    assert f"better in {sum(gains > 0)} rows, and worse in {sum(gains < 0)}." in said
    assert "They leave out the 9 that were trained on" in said
    gap = evaluate([toy_run, other], "t.csv")["other runs"]["random"]["paired difference"]
    assert gap["high"] - gap["low"] == pytest.approx(2 * 1.96 * gains.sem(), rel=0.15)

    page = Path("page.html").read_text()
    before, after = (f1_score(table["label"], each, average=None) for each in (first, second))
    assert all(f"<td>{change:+.3f}</td>" in page for change in after - before)
    assert "Rows that random gets worse" in page
    assert "The score and the rows of each period" in page
    assert "<script>" not in page
    assert "&lt;script&gt;worst" in page


def test_an_export_has_its_runs_scores_and_a_page(toy_run, table, command):
    command("export", "--run", toy_run, "--format=onnx", "--output_dir=onnx")
    table.to_csv("t.csv")
    said = [
        command("evaluate", "--run", run, "--data=t.csv", "--output_file=p.html", "--overwrite")
        for run in (toy_run, "onnx")
    ]
    assert said[0].splitlines()[:5] == said[1].splitlines()[:5]
    assert re.search(
        "<mark>(great|fresh|awful|stale|plain|okay)</mark>", Path("p.html").read_text()
    )


def test_a_model_in_memory_is_evaluated_after_its_folder_is_gone(toy_run, table):
    expected = evaluate(toy_run, table, by="shop")
    model = open_model(shutil.copytree(toy_run, Path("copy"))).load()
    shutil.rmtree("copy")
    settings = tfbert.EvaluateSettings(run="unread", data=table, by="shop", output_file="p.html")
    assert evaluate_models([model], settings) == expected
    assert "Most confident mistakes" in Path("p.html").read_text()
    with pytest.raises(tfbert.TfbertError, match=r"p\.html exists"):
        evaluate_models([model], settings)


def test_a_model_in_memory_does_not_overwrite_its_own_files(table):
    model = open_model(make_run()).load()
    output = model.folder / "run.json"
    settings = tfbert.EvaluateSettings(run="unread", data=table, output_file=output, overwrite=True)
    with pytest.raises(tfbert.TfbertError, match="never replaces an input"):
        evaluate_models([model], settings)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--by=town"], "no column 'town', for --by"),
        (["--run=price"], "different task types"),
        (["--run=stars"], "learned the columns 'label' and 'stars'"),
        (["--run=run"], "several that differ"),
    ],
)
def test_what_cannot_be_judged_is_refused(refused, table, flags, cause):
    make_run("price", (PRICE,)), make_run("stars", (replace(TEA, label="stars"),))
    table.to_csv("t.csv")
    assert cause in refused("evaluate", "--run", make_run(), "--data=t.csv", *flags)
