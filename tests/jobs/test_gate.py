"""evaluate --fail_if_worse, and the keys of evaluate's result that a program reads."""

import json
import pickle
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import precision_recall_fscore_support

import tfbert
from tests import toys
from tests.toy_runs import NAMES, PRICE, TEA, make_run
from tfbert.cli import main

TASTE = replace(TEA, label="taste", clean="none")
COST = replace(PRICE, label="cost")


@pytest.fixture
def texts():
    return pd.DataFrame(toys.reviews(200), columns=["text", "label"]).drop_duplicates("text")


@pytest.fixture
def runs(texts):
    """Writes t.csv with the labels that the run `good` predicts, so that it makes no mistake."""
    make_run("good", (TASTE, COST))
    make_run("bad", (TASTE, COST), scale=0.02)
    model = tfbert.load_run("good")
    table = texts[["text"]].copy()
    table["taste"] = model.predict(texts, task="tea")["prediction"].to_numpy()
    table["cost"] = model.predict(texts, task="price")["prediction"].to_numpy()
    table.to_csv("t.csv", index=False)
    return table


def gate(capsys, *words):
    capsys.readouterr()
    status = main(["evaluate", "--data=t.csv", "--fail_if_worse", "--json", "--run", *words])
    document = json.loads(capsys.readouterr().out)
    assert document["exit_status"] == status
    return status, document


def test_a_worse_run_fails_after_its_file_is_written_and_a_better_one_passes(runs, capsys):
    status, document = gate(capsys, "good", "bad", "--output_file=scores.json")
    result = document["result"]
    assert status == 3
    assert json.loads(Path("scores.json").read_text()) == result
    failed = {(each["run"], each["task"]) for each in result["gate verdict"]["failures"]}
    assert ("bad", "price") in failed
    other = result["each task"]["price"]["other runs"]["bad"]
    assert other["paired verdict"] == "worse"
    assert other["paired difference"]["high"] < 0

    assert gate(capsys, "good", "bad", "--output_file=scores.json") == (
        3,
        document | {"up_to_date": True},
    )
    status, document = gate(capsys, "bad", "good")
    assert (status, document["result"]["gate verdict"]) == (0, {"passed": True, "failures": []})
    assert main(["evaluate", "--data=t.csv", "--run", "good", "bad"]) == 0


def test_any_later_run_can_fail_the_gate(runs, capsys):
    make_run("twin", (TASTE, COST))
    assert gate(capsys, "good", "twin")[0] == 0
    _, document = gate(capsys, "good", "twin", "bad")
    assert {each["run"] for each in document["result"]["gate verdict"]["failures"]} == {"bad"}


def test_python_gets_an_error_that_carries_the_result(runs):
    expected = tfbert.evaluate(run=("good", "bad"), data=runs)
    with pytest.raises(tfbert.WorseRunError, match="bad is worse than good") as raised:
        tfbert.evaluate(run=("good", "bad"), data=runs, fail_if_worse=True)
    error = pickle.loads(pickle.dumps(raised.value))
    assert isinstance(error, tfbert.TfbertError)
    assert not error.result.pop("gate verdict")["passed"]
    assert error.result == expected


def test_a_lost_task_fails_and_a_new_task_does_not(runs, capsys):
    make_run("fewer", (TASTE,))
    status, document = gate(capsys, "bad", "fewer")
    failures = document["result"]["gate verdict"]["failures"]
    assert status == 3
    assert ("price", "missing task") in [(each["task"], each["reason"]) for each in failures]
    assert gate(capsys, "fewer", "good")[0] == 0


def test_the_gate_never_passes_for_lack_of_evidence(runs, refused):
    make_run("twin", (TASTE, COST))
    words = "evaluate", "--data=t.csv", "--fail_if_worse", "--output_file=out.json", "--run"
    assert "compares runs" in refused(*words, "good")
    pd.concat([runs.head(29)] * 3).to_csv("t.csv")
    assert "29 distinct texts" in refused(*words, "good", "bad")
    runs.drop(columns="cost").to_csv("t.csv")
    assert "The task price was skipped" in refused(*words, "good", "twin")
    assert not Path("out.json").exists()


def test_rows_that_were_trained_on_are_no_evidence(toy_run, toy_records, refused):
    trained = pd.read_parquet(toy_records / "label/train.parquet")
    table = pd.DataFrame(toys.reviews(400), columns=["text", "label"])
    table[table["text"].isin(trained.select_dtypes(exclude="number").stack())].to_csv("t.csv")
    words = "evaluate", "--data=t.csv", "--fail_if_worse", "--run", make_run(), toy_run
    assert "every row was trained on" in refused(*words)


def test_the_scores_by_class_are_those_of_scikit_learn(texts):
    run = make_run()
    predicted = tfbert.load_run(run).predict(texts)["prediction"]
    result = tfbert.evaluate(run=run, data=texts)
    scores = precision_recall_fscore_support(
        texts["label"], predicted, labels=TEA.classes, zero_division=0
    )
    for name, *expected in zip(TEA.classes, *scores, strict=True):
        assert list(result["scores by class"][name].values()) == pytest.approx(expected)

    accuracy = result["confidence intervals"]["accuracy"]
    share = (texts["label"].to_numpy() == predicted.to_numpy()).mean()
    radius = 1.96 * (share * (1 - share) / len(texts)) ** 0.5
    assert list(accuracy.values()) == pytest.approx(
        [share, share - radius, share + radius], abs=0.015
    )
    assert result["scored rows"] == len(texts)


def test_entities_are_counted_by_type_without_a_page():
    table = pd.DataFrame(
        {"text": [["tea", "jam", "bread"]], "label": [["B-LOC", "I-LOC", "B-PER"]]}
    )
    by_type = tfbert.evaluate(run=make_run(tasks=(NAMES,)), data=table)["scores by class"]
    assert {name: each["support"] for name, each in by_type.items()} == {"LOC": 1, "PER": 1}


def test_drift_is_given_in_numbers_that_agree_with_its_warning(toy_run):
    table = pd.DataFrame(toys.reviews(600), columns=["text", "label"])
    table = table[table["label"] == "good"]
    predicted = tfbert.load_run(toy_run).predict(table)["prediction"]
    result = tfbert.evaluate(run=toy_run, data=table)
    drift = result["drift from dev"]
    assert drift["rows"] == len(table)
    assert drift["predictions"]["means"]["good"] == pytest.approx((predicted == "good").mean())
    assert drift["predictions"]["most_shifted"] == "good"
    assert drift["predictions"]["has_drifted"]
    assert any("has shifted" in message for message in result["warning messages"])
