"""One table, as people save it, through each command that reads tables."""

import gzip
import json
from pathlib import Path

import pandas as pd
import pytest

from tests.toys import reviews, write_table

AWKWARD = ["NA", "null", "None", "", 'two\nlines, "quoted"; tea', "=tea"]
ROWS = [*reviews(14), *zip(AWKWARD, ["good", "bad"] * 3, strict=True)]


def clean(folder):
    return write_table(folder / "clean.csv", ["text", "label"], ROWS)


def from_a_european_spreadsheet(folder):
    rows = [[" TEXT ", "Label"], *ROWS[:5], [], ["", ""], *((t, f" {y}") for t, y in ROWS[5:])]
    path = write_table(folder / "t.csv", ["Tea reviews", ""], [[], *rows], delimiter=";")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes())
    return path


def with_tabs_in_gzip(folder):
    path = write_table(folder / "t.csv.gz", ["text", "label"], ROWS, delimiter="\t")
    path.write_bytes(gzip.compress(path.read_bytes()))
    return path


def as_a_workbook(folder):
    with pd.ExcelWriter(folder / "t.xlsx") as writer:
        pd.DataFrame(ROWS, columns=["Text", "Label"]).to_excel(writer, index=False, startrow=2)
        for cell in writer.book.active["A"]:
            cell.data_type = "s"  # or =tea would be stored as a formula
    return folder / "t.xlsx"


def test_each_command_gives_the_clean_file_s_result(command, toy_model, toy_run, tmp_path):
    def results(write):
        data, out = ("--data", write(tmp_path)), tmp_path / write.__name__
        command("make_records", *data, "--model", toy_model, "--output_dir", out)
        command("evaluate", *data, "--run", toy_run, "--output_file", out / "scores.json")
        command("predict", *data, "--run", toy_run, "--output_file", out / "answers.csv")
        answers = pd.read_csv(out / "answers.csv", na_filter=False)
        scores = json.loads((out / "scores.json").read_text())
        del scores["warning messages"]  # they name the file and its lines
        return (
            {shard.name: shard.read_bytes() for shard in out.glob("*/*.tfrecord")},
            scores,
            answers.drop(columns=answers.columns[1]).to_numpy().tolist(),
        )

    expected = results(clean)
    assert len(expected[0]) == 3
    assert [row[0] for row in expected[2]][-6:] == [*AWKWARD[:-1], "'=tea"]
    for write in (from_a_european_spreadsheet, with_tabs_in_gzip, as_a_workbook):
        assert results(write) == expected, write.__name__


@pytest.mark.parametrize(
    ("place", "row", "message"),
    [
        (0, ("-", "(stars)"), "line 2, with the label '(stars)', looks like units"),
        (3, ("Text", "Label"), "line 5, with the label 'Label', looks like a second header"),
        (6, ("Total", 12), "line 8, with the label '12', looks like a total"),
    ],
)
def test_a_row_that_is_no_example_is_named(refused, toy_model, tmp_path, place, row, message):
    rows = [(text, n % 3 + 1) for n, (text, _) in enumerate(reviews(6))]
    table = write_table(tmp_path / "t.csv", ["text", "label"], [*rows[:place], row, *rows[place:]])
    assert message in refused("make_records", "--data", table, "--model", toy_model)


def test_scores_count_each_row_once_at_any_batch_size(command, toy_run, tmp_path):
    flags = ("evaluate", "--run", toy_run, "--data", clean(tmp_path))
    for size in (1, 7, 64):
        command(*flags, f"--eval_batch_size={size}", f"--output_file={size}.json")
    one, *others = (json.loads(Path(f"{size}.json").read_text())["label"] for size in (1, 7, 64))
    assert others == [pytest.approx(one, abs=1e-5)] * 2
