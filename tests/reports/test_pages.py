"""What the HTML pages hold."""

import re

import pandas as pd
import pytest

from tests.toys import write_table

pytestmark = pytest.mark.plots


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
