"""evaluate on a multitask run, without --task."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import pearsonr

import tfbert
from tests import toys
from tests.toy_runs import NAMES, PRICE, SAME, TEA, make_run
from tfbert.runtime.errors import TfbertError
from tfbert.runtime.pipeline import Pipeline
from tfbert.runtime.task import Parent

TASKS = (
    replace(TEA, label="taste", clean="none"),
    replace(PRICE, label="cost"),
    replace(SAME, label="alike"),
)


@pytest.fixture
def run():
    return make_run("a", TASKS)


@pytest.fixture
def table():
    """60 rows. The first ten have no taste, and the rows 5 to 24 no cost."""
    frame = pd.DataFrame(toys.reviews(60), columns=["text", "taste"])
    frame["cost"] = frame["text"].str.len().astype(float)
    frame["shop"] = ["x", "y", "z"] * 20
    frame.loc[:9, "taste"] = None
    frame.loc[5:24, "cost"] = None
    return frame


def test_each_task_is_scored_on_the_rows_that_have_its_label(run, table, capsys):
    model = tfbert.load_run(run)
    result = model.evaluate(table)
    said = capsys.readouterr()

    tasted = table.dropna(subset="taste")
    priced = table.dropna(subset="cost")
    accuracy = np.mean(
        model.predict(tasted, task="tea")["prediction"].to_numpy() == tasted["taste"]
    )
    pearson = pearsonr(model.predict(priced, task="price")["prediction"], priced["cost"]).statistic
    assert list(result) == [
        "tea",
        "price",
        "overall",
        "each task",
        "skipped tasks",
        "warning messages",
    ]
    assert result["tea"]["accuracy"] == pytest.approx(accuracy)
    assert result["price"]["pearson"] == pytest.approx(pearson, abs=1e-4)
    assert result["overall"] == pytest.approx((accuracy + (pearson + 1) / 2) / 2, abs=1e-4)
    assert result["skipped tasks"] == {"same": "the table has no column 'a' or 'b' or 'alike'"}
    for phrase in ("tea: left out 10 rows", "price: left out 20 rows", "Skipped the task same"):
        assert phrase in said.out + said.err


def test_tasks_that_read_the_same_text_share_a_pass(run, table, monkeypatch):
    passes = []
    predict_tasks = Pipeline.predict_tasks

    def count_rows(pipeline, chunks):
        chunks = list(chunks)
        passes.append((list(pipeline.trained_tasks), sum(len(texts[0]) for _, texts in chunks)))
        return predict_tasks(pipeline, chunks)

    monkeypatch.setattr(Pipeline, "predict_tasks", count_rows)
    tfbert.evaluate(run=run, data=table.assign(a="tea", b=table["text"], alike=[0, 1] * 30))
    assert passes == [(["tea", "price"], 55), (["same"], 60)]


def flatten(result):
    if isinstance(result, list):
        result = dict(enumerate(result))
    if not isinstance(result, dict):
        return {(): result}
    return {(key, *path): leaf for key in result for path, leaf in flatten(result[key]).items()}


def test_comparisons_slices_and_thresholds_are_those_of_each_task_alone(run, table):
    runs = [run, make_run("b", TASKS[:2], scale=0.2)]
    flags = {"run": runs, "data": table, "by": "shop"}
    result = tfbert.evaluate(**flags, min_confidence=0.4, output_file="scores.json")
    assert json.loads(Path("scores.json").read_text()) == result
    assert result["skipped tasks"] == {"same": "it is no task of b"}
    alone = {
        "tea": tfbert.evaluate(**flags, task="tea", min_confidence=0.4),
        "price": tfbert.evaluate(**flags, task="price"),
    }
    for task_result in alone.values():
        del task_result["warning messages"]  # a result has those only once, for all its tasks
    assert flatten(result["each task"]) == pytest.approx(flatten(alone), abs=1e-3)
    second = tfbert.evaluate(run=runs[1], data=table)
    assert result["other runs"]["b"]["overall"] == pytest.approx(second["overall"])


def test_the_page_has_a_part_for_each_task_and_names_a_hierarchy(table):
    finer = replace(TASKS[0], parents=(Parent("same", (0, 1, 1), 0.5),))
    coarser = replace(SAME, text=("text",), label="fine")
    run = make_run("a", (finer, coarser, replace(NAMES, label="tags")))
    table["fine"] = [0, 1] * 30
    table["tags"] = [["O"] * len(text.split()) for text in table["text"]]
    tfbert.evaluate(run=run, data=table, by="shop", output_file="page.html")
    opening, tea, same, names = Path("page.html").read_text().split('<h1 class="task"')
    assert "The overall score of a on tea, same, names" in opening
    assert "of 50 rows" in tea
    assert "of 60 rows" in names
    assert "follow from" not in tea
    assert "the labels of same follow from those of tea" in same


def test_an_empty_label_column_is_skipped_and_text_goes_to_the_tasks_it_fits(run, table):
    table = table.rename(columns={"text": "body"}).assign(cost=None, a="x", b="y", alike=1)
    result = tfbert.evaluate(run=run, data=table, text="body")
    assert list(result["each task"]) == ["tea", "same"]
    assert result["skipped tasks"] == {"price": "no row has a label under 'cost'"}


def test_tasks_with_one_label_column_get_a_warning(table, capsys):
    run = make_run("a", (replace(TEA, label="cost"), TASKS[1]))
    tfbert.evaluate(run=run, data=table)
    assert "tea, price are all scored against the column 'cost'" in capsys.readouterr().err


def test_what_cannot_be_scored_is_refused(run, table):
    def refuse(data=table, run=run, **flags):
        with pytest.raises(TfbertError) as caught:
            tfbert.evaluate(run=run, data=data, output_file="scores.json", **flags)
        assert not Path("scores.json").exists()
        return str(caught.value)

    assert "one of: tea, price, same" in refuse(label="taste")
    assert "takes one text column" in refuse(text=["a", "b", "c"])
    assert "For price, the table has no column 'cost'" in refuse(table[["text", "shop"]])
    assert "gives no probabilities" in refuse(table[["text", "cost"]], min_confidence=0.5)
    assert "For the task price" in refuse(table.assign(cost="dear"))
    assert "no task in common" in refuse(run=[run, make_run("b", (NAMES,))])
