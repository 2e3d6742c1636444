import re
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_recall_fscore_support

from tests.toys import reviews, write_table
from tfbert.jobs.report import _learned_baselines, train_sample
from tfbert.kinds import classification
from tfbert.kinds.metrics import bootstrap
from tfbert.reports.findings import Findings, SplitResult, verdict
from tfbert.reports.page import mistakes
from tfbert.runtime.config import Task

pytestmark = pytest.mark.plots

TASK = Task("t", classes=("1", "2", "3"))


def scored(labels, outputs, baseline=None):
    labels, outputs, groups = np.array(labels), np.array(outputs, float), np.arange(len(labels))
    answers = {"BERT": outputs.argmax(1), "TF-IDF": labels if baseline is None else baseline}
    systems = {name: bootstrap(TASK, labels, each, groups) for name, each in answers.items()}
    rows = pd.DataFrame({"row": groups, "text": "tea", "group": groups})
    return SplitResult("test", rows, labels, outputs, systems, leaked=0)


@pytest.mark.parametrize(
    ("right", "words"),
    [
        (120, "is worse than"),
        (150, "is no better than"),
        (151, "is not clearly better than"),
        (180, "beats"),
    ],
)
def test_the_verdict_is_plain(right, words):
    def answers(right):
        return np.repeat([0, 1], [right, 200 - right])

    result = scored([0] * 200, np.eye(3)[answers(right)], baseline=answers(150))
    assert f"BERT {words} the best baseline (TF-IDF)" in verdict(Findings(TASK, {}, [result]))


def test_a_constant_answer_is_pointed_out():
    result = scored([0, 1, 2], np.eye(3)[[2, 2, 2]])
    assert "answers '3' to everything" in verdict(Findings(TASK, {}, [result]))


def test_mistakes_are_ranked_and_supports_are_the_true_counts():
    result = scored([0, 0, 0, 1], [[9, 0, 0], [0, 5, 0], [0, 0, 1], [0, 0, 3]])
    lists = {title: list(map(int, each["row"])) for title, each in mistakes(TASK, result).items()}
    assert lists == {"Most confident mistakes": [1, 3, 2], "Furthest from the truth": [2, 1, 3]}
    names, *columns = classification.KIND.breakdown(TASK, result.labels, result.outputs)[
        "Classes"
    ].values()
    expected = precision_recall_fscore_support(
        result.labels, result.outputs.argmax(axis=1), zero_division=0
    )
    assert tuple(names) == TASK.classes
    np.testing.assert_allclose(columns, expected)


def test_the_baseline_answers_as_scikit_learn_s_usual_solver_does():
    texts, _ = zip(*reviews(400), strict=True)
    labels = np.random.default_rng(0).choice(3, 300, p=[0.6, 0.3, 0.1])
    got = _learned_baselines(TASK, [texts[:300]], labels, [texts[300:]], labels[:0])
    vectorizer = TfidfVectorizer(ngram_range=(1, 2), min_df=2, sublinear_tf=True).fit(texts[:300])
    for name, weights in (("TF-IDF", None), ("TF-IDF, balanced", "balanced")):
        model = LogisticRegression(C=10, max_iter=300, class_weight=weights)
        model.fit(vectorizer.transform(texts[:300]), labels)
        assert np.mean(got[name] == model.predict(vectorizer.transform(texts[300:]))) >= 0.98


def test_a_sample_for_the_baseline_holds_even_a_class_of_one(monkeypatch):
    monkeypatch.setattr("tfbert.jobs.report.MOST_BASELINE_ROWS", 5)
    labels = np.repeat([0, 1, 2], [500, 1, 500])
    assert len(set(sample := train_sample(TASK, labels))) == 5
    assert set(labels[sample]) == {0, 1, 2}


def test_a_baseline_on_a_sample_still_learns_and_is_named(command, toy_run, monkeypatch):
    monkeypatch.setattr("tfbert.jobs.report.MOST_BASELINE_ROWS", 150)
    printed = command("report", "--run", shutil.copytree(toy_run, "run"), "--overwrite")
    assert float(re.search(r"TF-IDF +([\d.]+)", printed)[1]) > 0.9
    assert "only 150 of the 320 train rows" in " ".join(printed.split())


def test_the_page_has_every_part_and_fetches_nothing(toy_run):
    page = (toy_run / "report.html").read_text(encoding="utf-8")
    parts = ["Label histogram", "Curves", "precision", "Confusion matrix", "confident mistakes"]
    assert [part for part in [*parts, "Majority class", "TF-IDF"] if part not in page] == []
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}


def test_markup_in_a_text_or_label_stays_text(command, toy_model, tmp_path):
    rows = [(f"<script>alert({n})</script>", f"<i>$_{n % 2}$") for n in range(40)]
    table = write_table(tmp_path / "t.csv", ["text", "label"], rows)
    command("make_records", "--data", table, "--model", toy_model, "--max_seq_length=5")
    command("finetune", "--model", toy_model, "--num_train_steps=1", "--output_dir=run")
    page = (tmp_path / "run/report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;alert(" in page
    assert not re.search("<script|<i>", page)


def test_of_many_classes_the_worst_and_the_most_confused_come_first():
    task = Task("t", classes=tuple("abcdefghijklmnop"))
    labels = np.repeat(np.arange(15), 4)
    answers = labels.copy()
    answers[labels == 9], answers[0] = 3, 1
    scores, pairs = classification.KIND.breakdown(task, labels, np.eye(16)[answers]).values()
    assert (scores["class"][:2], scores["class"][-1]) == (["j", "d"], "p")
    assert list(zip(*pairs.values(), strict=True)) == [("j", "d", 4), ("a", "b", 1)]
