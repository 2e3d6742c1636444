import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import precision_recall_fscore_support

from tests.toys import VOCABULARY, write_table
from tfbert.data.records.opening import open_record_set
from tfbert.kinds import classification
from tfbert.kinds.confidence_intervals import bootstrap
from tfbert.models.run.description import read_run
from tfbert.models.run.results import Kept, Results, read_results
from tfbert.reports.findings import Findings, SplitResult, advise, opening, verdict
from tfbert.reports.page import mistakes
from tfbert.runtime.task import Task

pytestmark = pytest.mark.plots

TASK = Task("t", classes=("1", "2", "3"))


def scored(labels, outputs, baseline=None):
    labels, outputs, groups = np.array(labels), np.array(outputs, float), np.arange(len(labels))
    answers = {"BERT": outputs.argmax(1), "TF-IDF": labels if baseline is None else baseline}
    systems = {name: bootstrap(TASK, labels, each, groups) for name, each in answers.items()}
    rows = pd.DataFrame({"row": groups, "text": "tea", "group": groups})
    rows.attrs["unit"] = "row"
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
    assert f"BERT {words} the best baseline (TF-IDF)" in opening([Findings(TASK, {}, [result])])


@pytest.mark.parametrize(
    ("right", "width", "words", "command"),
    [
        (120, 128, "A baseline wins.", "--model=auto"),
        (149, 128, "not clearly ahead", "--model=auto"),
        (149, 384, "more labelled rows", ""),
        (180, 128, None, None),
    ],
)
def test_advice_follows_the_evidence(toy_run, right, width, words, command):
    answers = [np.repeat([0, 1], [count, 200 - count]) for count in (right, 150)]
    result = scored([0] * 200, np.eye(3)[answers[0]], baseline=answers[1])
    run = read_run(toy_run)
    encoder = replace(run.model.encoder, hidden_size=width)
    run = replace(run, model=replace(run.model, encoder=encoder))
    advice = advise(
        run, Results("", "", Kept(0, False, True), [], {}), [Findings(TASK, {}, [result])]
    )
    assert len(advice) == bool(words)
    for each in advice:
        assert words in each.reason
        assert "".join(re.findall(r"--model\S*", each.command)) == command


def test_the_page_opens_with_the_verdict_and_has_the_best_scores_in_bold(toy_run):
    page = (toy_run / "report.html").read_text(encoding="utf-8")
    tone, sentence = re.search(r'</h1>\s*<p class="verdict opening (\w+)">(.*?)</p>', page).groups()
    assert (tone == "good") == (" beats " in sentence)
    assert ". " not in sentence
    rows = re.findall(r"<tr>(.*?)</tr>", page.split("<table>")[1].split("</table>")[0], re.DOTALL)
    cells = [re.findall(r'<td( class="strong")?>([\d.]+)', row) for row in rows[1:]]
    assert len(cells) >= 3
    for column in zip(*cells, strict=True):
        best = max(value for _, value in column)
        assert [bool(bold) for bold, _ in column] == [value == best for _, value in column]


@pytest.mark.parametrize(("name", "unit"), [("t.csv", "line"), ("t.parquet", "row")])
def test_a_place_in_the_file_says_what_it_counts(command, toy_model, tmp_path, name, unit):
    frame = pd.DataFrame({"text": [f"tea\nno {n}" for n in range(400)], "label": ["a", "b"] * 200})
    getattr(frame, f"to_{name[2:]}")(name, index=False)
    command(
        "finetune", "--model", toy_model, "--data", name, "--num_train_steps=0", "--output_dir=r"
    )
    command("evaluate", "--run=r", "--data", name, "--output_file=page.html")
    for page in ("r/report.html", "page.html"):
        assert set(
            re.findall(r"<tr><th>([a-z ]+)</th><th>(?:true|split)", (tmp_path / page).read_text())
        ) == {unit}


def test_the_advice_of_a_stronger_encoder_keeps_the_class_weights(toy_run):
    answers = np.repeat([0, 1], [120, 80])
    result = scored([0] * 200, np.eye(3)[answers], baseline=np.zeros(200, int))
    run = read_run(toy_run)
    run = replace(run, settings=run.settings | {"class_weights": "balanced"})
    results = replace(read_results(run), history=[])
    [advice] = advise(run, results, [Findings(TASK, {}, [result])])
    assert "--model=auto" in advice.command
    assert "--class_weights=balanced" in advice.command


def test_a_constant_answer_is_pointed_out():
    result = scored([0, 1, 2], np.eye(3)[[2, 2, 2]])
    assert "predicts '3' for every row" in verdict(Findings(TASK, {}, [result]))[1]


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


def test_a_sample_for_the_ngrams_holds_even_a_class_of_one(
    command, toy_model, tmp_path, monkeypatch
):
    monkeypatch.setattr("tfbert.data.records.record_set._MAX_SAMPLE_BYTES", 45)
    rows = [(f"text {n:03}", "rare" if n == 500 else n % 2) for n in range(1000)]
    flags = "--data", write_table(tmp_path / "t.csv", ["text", "label"], rows), "--output_dir=r"
    command("make_records", *flags, "--model", toy_model, "--dev_share=0", "--test_share=0")
    records = open_record_set(tmp_path / "r", VOCABULARY)
    sample, withheld = records.train_sample(task := records.tasks[0])
    assert (len(set(sample)), withheld) == (5, 995)
    assert set(records.labels("train", task)[sample]) == {0, 1, 2}


@pytest.mark.parametrize("ngrams", [True, False])
def test_ngrams_on_a_sample_still_learn_and_are_named(
    command, toy_model, toy_records, monkeypatch, ngrams
):
    monkeypatch.setattr("tfbert.data.records.record_set._MAX_SAMPLE_BYTES", 5000)
    flags = "--model", toy_model, "--records", toy_records, "--num_train_steps=0"
    printed = command("finetune", *flags, f"--ngrams={ngrams}")
    assert float(re.search(r"N-grams alone +([\d.]+)", printed)[1]) > 0.9
    assert re.search(r"only 1\d\d of the 320 train rows", " ".join(printed.split()))


def test_the_page_has_every_part_and_fetches_nothing(toy_run):
    page = (toy_run / "report.html").read_text(encoding="utf-8")
    parts = ["Label histogram", "Curves", "precision", "Confusion matrix", "confident mistakes"]
    assert [part for part in [*parts, "Majority class", "N-grams"] if part not in page] == []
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
