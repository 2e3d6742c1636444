"""The records that `make_records` makes from a task file, and its messages about one."""

from pathlib import Path

import pandas as pd
import pytest

from tests import toys


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("weight = 2", "wieght = 2", "[tasks.tea]: unknown key `wieght`"),
        ("weight = 2", "weight = -2", "[tasks.tea]: `weight` is -2"),
        ("weight = 2", "weight = inf", "[tasks.tea]: `weight` is inf"),
        ("weight = 2", "dev_share = 1", "`dev_share` is 1, and must be at least 0 and below 1"),
        ("weight = 2", 'prefix = " "', "[tasks.tea]: `prefix` is ' '"),
        ("weight = 2", "text = []", "a column's name, or a list of names"),
        ("batch_size = 8", "batch_size = true", "`batch_size` is True, and must be a whole number"),
        ("weight = 2", "symmetric = true", "[tasks.tea]: only a pair"),
        ("weight = 2", "weight = ", "is not valid TOML: Invalid value (at line 6"),
        ('"regression"', '"ranking"', "[tasks.score]: `kind` is 'ranking'"),
        ('"macro_f1"', '"pearson"', "[tasks.tea]: classification has no pearson"),
        ('"tea.csv"', '"t.csv"', "[tasks.tea]: the train file t.csv does not exist"),
        ('label = "same"', 'label = "y"', "[tasks.same]: pairs.csv has no column 'y'"),
        ('"length"', '"same"', "[tasks.score]: train.csv, line 2: the label 'no' is not a plain"),
        ("weight = 2", 'dev = "odd.csv"', "[tasks.tea]: odd.csv, line 2: the label 'odd' is not"),
    ],
)
def test_a_mistake_in_a_task_file_is_given_with_its_place(refused, old, new, message):
    path = toys.write_tasks(Path())
    toys.write_table(Path("odd.csv"), ["text", "label"], [("tea", "odd")])
    path.write_text(path.read_text().replace(old, new))
    printed = refused("make_records", "--dataset", path)
    assert printed.startswith("error: tasks.toml")
    assert message in printed


def test_tasks_that_read_one_table_share_its_split(command, toy_model):
    rows = [(f"text {n}", n % 2, "" if n % 10 == 0 else n % 3) for n in range(200)]
    toys.write_table(Path("t.csv"), ["text", "a", "b"], rows)
    Path("t.toml").write_text("".join(f'[tasks.{t}]\ntrain="t.csv"\nlabel="{t}"\n' for t in "ba"))
    command("make_records", "--dataset=t.toml", "--model", toy_model)
    for split, count in (("train", 160), ("dev", 20), ("test", 20)):
        a, b = (set(pd.read_parquet(f"records/t/{t}/{split}.parquet")["row"]) for t in "ab")
        assert a > b
        assert len(a) == count


def test_cs224n_reads_the_course_s_layout(command, refused, toy_model):
    files = {
        "ids-sst": (["sentence", "sentiment"], [("tea", "0"), ('"jam"', "4")]),
        "quora": (
            ["sentence1", "sentence2", "is_duplicate"],
            [("a", "b", "0.0"), ("c", "d", "1.0")],
        ),
        "sts": (["sentence1", "sentence2", "similarity"], [("a", "b", "0.5"), ("c", "d", "4.2")]),
    }
    for name, (header, rows) in files.items():
        for split in ("train", "dev"):
            numbered = [(n, "f00", *row) for n, row in enumerate(rows)]
            toys.write_table(
                Path(f"{name}-{split}.csv"), ["", "id", *header], numbered, delimiter="\t"
            )
    assert "Give --data the folder" in refused("make_records", "--dataset=cs224n")
    printed = command("make_records", "--dataset=cs224n", "--data=.", "--model", toy_model)
    for task in (
        "sentiment (classes 0, 4)",
        "paraphrase (classes 0, 1)",
        "similarity (regression)",
    ):
        assert f"{task}: 2 train, 2 dev, 0 test records" in printed
