"""How reports and `evaluate` show the metrics of ordered classes."""

import json
import re
import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score, mean_absolute_error

import tfbert
from tests import toys
from tests.toy_runs import TEA, make_run

STARS = {"bad": 8, "fair": 9, "good": 10}


def make_table(count, seed):
    table = pd.DataFrame(toys.reviews(count, seed), columns=["text", "label"])
    return table.assign(label=table["label"].map(STARS))


@pytest.fixture(scope="module")
def run(tmp_path_factory, toy_model):
    folder = tmp_path_factory.mktemp("stars")
    make_table(400, seed=0).to_csv(folder / "t.csv", index=False)
    return tfbert.finetune(
        model=toy_model, data=folder / "t.csv", output_dir=folder / "run", num_train_steps=20
    )


def test_the_lowest_error_is_bold_and_wins_the_verdict(run):
    page = (run / "report.html").read_text()
    table = page.split("<th>test mean absolute error</th>")[1].split("</table>")[0]
    first_cells = re.findall(r'</td>\s*<td( class="strong")?>([\d.]+)', table)[::4]
    errors = [float(error) for _, error in first_cells]
    assert min(errors) < max(errors)
    assert [bool(bold) for bold, _ in first_cells] == [error == min(errors) for error in errors]
    stored = json.loads((run / "metrics.json").read_text())["test"]["label"]
    assert errors[0] == pytest.approx(stored["mae"], abs=5e-4)
    assert re.search(r"lower is better, [^.]* the best baseline \((?!Majority)", page)


def test_evaluate_scores_the_values_and_a_lower_error_beats_a_higher_one(run, command):
    table = make_table(150, seed=9)
    table.loc[:9, "label"] = 7  # a class that the models lack is still on the scale
    table.to_csv("t.csv", index=False)
    untrained = make_run(tasks=(replace(TEA, classes=("8", "9", "10")),))
    said = command("evaluate", "--run", untrained, run, "--data=t.csv", "--output_file=s.json")
    assert re.search(r"lower is better, it beats run: -0\.\d+ \(-", " ".join(said.split()))

    scores = json.loads(Path("s.json").read_text())["other runs"][str(run)]["label"]
    predicted = tfbert.load_run(run).predict(table)["prediction"].astype(int)
    assert scores["mae"] == pytest.approx(mean_absolute_error(table["label"], predicted))
    kappa = cohen_kappa_score(table["label"], predicted, weights="quadratic")
    assert scores["qwk"] == pytest.approx(kappa)


def test_a_run_whose_stored_scores_lack_them_gets_them_in_its_report(run):
    older = Path(shutil.copytree(run, "older"))
    stored = json.loads((older / "metrics.json").read_text())
    for scores in stored.values():
        del scores["label"]["mae"], scores["label"]["qwk"]
    (older / "metrics.json").write_text(json.dumps(stored))
    (older / "report.html").unlink()
    assert "test quadratic weighted kappa" in tfbert.report(run=older).read_text()
