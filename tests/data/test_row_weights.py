"""--weight_column, from a table to the weights of the records."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfbert
from tests import toys
from tfbert.data.records.opening import open_record_set
from tfbert.data.records.row_files import get_texts
from tfbert.runtime.errors import TfbertError

HEADER = ["text", "label", "weight"]
ROWS = list(dict(toys.reviews(120)).items())  # without duplicates
WEIGHTED = [(text, label, 1 + index % 4) for index, (text, label) in enumerate(ROWS)]
ALL_IN_TRAIN = {"dev_share": 0, "test_share": 0}


@pytest.fixture
def make(toy_model):
    def make_and_open(name, rows, **flags):
        if "data" not in flags:
            flags["data"] = toys.write_table(Path(f"{name}.csv"), HEADER, rows)
            flags.setdefault("weight_column", "weight")
        flags.setdefault("max_seq_length", 16)
        folder = tfbert.make_records(model=toy_model, output_dir=name, **flags)
        records = open_record_set(folder, toys.VOCABULARY)
        return records, records.tasks[0]

    return make_and_open


def test_rows_of_weight_0_decide_no_class_split_or_unlabelled_text(make, capsys):
    kept = [*WEIGHTED[:40], *((text, "", "") for text, _ in ROWS[40:100])]
    weightless = [("plain jam", "rare", 0), ("fresh jam jam", "", "0.0"), (ROWS[0][0], "good", 0)]
    with_zeros, task = make("with", [*weightless[:2], *kept, weightless[2]])
    assert "left out 3 rows with the weight 0 (line 2, 3, 104)" in capsys.readouterr().out
    without, other_task = make("without", kept)

    assert task == other_task
    assert len(without.read_pool(task).texts[0]) == 60
    assert with_zeros.read_pool(task) == without.read_pool(task)
    for split in ("train", "dev", "test"):
        rows = with_zeros.rows(split, task)
        pd.testing.assert_frame_equal(rows.assign(row=rows["row"] - 2), without.rows(split, task))
        shards = [records.splits[split][task.name].files for records in (with_zeros, without)]
        assert [*map(Path.read_bytes, shards[0])] == [*map(Path.read_bytes, shards[1])]


@pytest.mark.parametrize(
    ("cell", "problem"),
    [
        ("", "the weight under 'weight' is missing"),
        ("-0.5", "the weight '-0.5' under 'weight' is negative"),
        ("inf", "is not a finite number"),
        ("nan", "is not a finite number"),
        ("high", "the weight 'high' under 'weight' is not a finite number"),
    ],
)
def test_a_bad_weight_is_refused_with_its_line(make, cell, problem):
    rows = [("stale", "bad", 0), *WEIGHTED[:5], ("great tea", "good", cell), *WEIGHTED[5:]]
    with pytest.raises(TfbertError, match=f"bad.csv, line 8: .*{problem}"):
        make("bad", rows)
    assert not Path("bad").exists()


def test_an_absent_column_and_one_of_zeros_are_refused(make):
    with pytest.raises(TfbertError, match="has no column 'w', for"):
        make("absent", WEIGHTED, weight_column="w")
    with pytest.raises(TfbertError, match=r"Every row of zeros\.csv has the weight 0"):
        make("zeros", [(*row, 0) for row in ROWS])


@pytest.mark.parametrize("scale", [1, 1e-300, 1e307])
def test_each_record_has_its_row_s_weight_at_any_scale(make, scale):
    records, task = make("a", [(text, label, scale * weight) for text, label, weight in WEIGHTED])
    weight_of = {text: weight for text, _, weight in WEIGHTED}
    given = np.array([weight_of[text] for text in records.rows("train", task)["text"]])
    np.testing.assert_allclose(records.train_weights(task, True), given / given.mean(), rtol=1e-6)


def test_duplicates_count_once_with_their_largest_weight(make):
    rows = [("great", "good", 1), ("stale", "bad", 2), ("great", "good", 6), ("great", "bad", 1)]
    records, task = make("a", rows, **ALL_IN_TRAIN)
    distinct = records.train_rows(task, deduplicate=True)
    np.testing.assert_allclose(records.train_weights(task, True)[distinct], [2, 2 / 3, 1 / 3])
    np.testing.assert_allclose(records.train_weights(task, False), [0.4, 0.8, 2.4, 0.4])


def test_a_dev_or_test_table_needs_no_weights(make, capsys):
    plain = toys.write_table(Path("plain.csv"), HEADER[:2], ROWS[80:100])
    own = toys.write_table(Path("own.csv"), HEADER, [(*ROWS[100], 3), (*ROWS[101], 1)])
    records, task = make("a", WEIGHTED[:80], dev_data=plain, test_data=own)
    assert "plain.csv has no weights under 'weight'" in capsys.readouterr().out
    assert records.example_weights("dev", task).tolist() == [1] * 20

    records, task = make("b", WEIGHTED[:80], dev_data=own, test_data=plain)
    assert records.example_weights("dev", task).tolist() == [1.5, 0.5]
    narrowed = records.narrow_split("dev", task, np.array([1]))
    assert narrowed.example_weights("dev", task).tolist() == [1]


def test_a_task_file_names_the_column(make):
    toys.write_table(Path("t.csv"), HEADER, WEIGHTED)
    Path("t.toml").write_text('[tasks.tea]\ntrain = "t.csv"\nweight_column = "weight"\n')
    records, task = make("a", None, data="t.toml")
    assert set(records.rows("train", task)["weight"]) == {1, 2, 3, 4}


@pytest.mark.parametrize("kind", ["tagging", "span"])
def test_every_window_has_its_example_s_weight_also_in_rewritten_records(make, kind):
    weight_of_word = {"tea": 1, "soup": 3, "jam": 8}
    rows = []
    for word, weight in weight_of_word.items():
        words = [word] * (40 // weight) + ["great"]
        shape = toys.with_tags if kind == "tagging" else toys.with_answer
        rows.append(shape(" ".join(words), "good") | {"weight": weight})
    rows.append(shape("jam jam stale", "bad") | {"weight": 8})
    table = toys.write_lines(Path("t.jsonl"), rows)
    flags = {"doc_stride": 4, "max_query_length": 3} if kind == "span" else {}
    first = make("a", None, data=table, kind=kind, weight_column="weight", **ALL_IN_TRAIN, **flags)
    second = make("b", None, data="a", max_seq_length=12)

    record_counts = []
    for records, task in (first, second):
        train = records.train(task)
        ids = train.read(np.arange(len(train))).input_ids
        expected = sum(
            weight * (ids == toys.TOKENS.index(word)).any(axis=1)
            for word, weight in weight_of_word.items()
        )
        np.testing.assert_allclose(
            records.train_weights(task, True), expected / expected.mean(), rtol=1e-6
        )
        assert len(get_texts(records.rows("train", task))[0]) == 4
        record_counts.append(len(train))
    assert 4 < record_counts[0] < record_counts[1]
