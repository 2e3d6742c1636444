"""Splits by time, by group, and from ready files."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tfbert
from tests import toys
from tfbert.data.records.manifest import read_manifest
from tfbert.models.run.description import read_run
from tfbert.runtime.choices import SPLITS
from tfbert.settings.make_records import PRETRAINING_ONLY_FLAGS


@pytest.fixture
def table():
    """Two rows a day, in no order. No two have the same text."""
    frame = pd.DataFrame(toys.reviews(200), columns=["text", "label"])
    frame["text"] += [f" {n}" for n in range(200)]
    frame["day"] = pd.date_range("2024-01-01", periods=100).repeat(2)
    frame["shop"] = [f"shop {n % 25}" for n in range(200)]
    return frame.sample(frac=1, random_state=0, ignore_index=True)


@pytest.fixture
def split(command, toy_model):
    def made(frame, *flags, task="label"):
        """Each row's split, and what was printed."""
        frame.to_csv("t.csv", index=False, date_format="%d/%m/%Y")
        flags = "--data=t.csv", "--model", toy_model, "--output_dir=out", "--overwrite", *flags
        said, found = command("make_records", *flags), pd.Series("", frame.index)
        for name in SPLITS:
            found.iloc[pd.read_parquet(f"out/{task}/{name}.parquet")["row"] - 2] = name
        return found, said

    return made


def test_test_is_the_latest_rows_and_dev_those_before(table, split):
    table.loc[table["day"] == "2024-01-05", "day"] = None
    splits, said = split(table, "--time_column=Day")
    later = np.select([table["day"] >= "2024-03-31", table["day"] >= "2024-03-21"], [2, 1])
    assert splits.tolist() == [SPLITS[n] for n in later]
    note = read_manifest(Path("out")).description
    assert "test is from 2024-03-31 to 2024-04-09" in note
    assert "the 2 rows without a date" in note
    assert note in said
    assert "The split is random" not in said


def test_rows_of_one_day_stay_together_and_a_new_class_is_named(table, split):
    table["day"] = table["day"].dt.to_period("M").dt.end_time.dt.normalize()
    table.loc[table["day"] == "2024-04-30", "label"] = "new"
    splits, said = split(table, "--time_column=day")
    assert splits.groupby(table["day"]).agg(set).tolist() == [{"train"}] * 2 + [{"dev"}, {"test"}]
    assert "No train row has 'new', so the model cannot be right in 18" in said


def test_a_random_split_of_dated_rows_says_so_once(table, split):
    assert split(table)[1].count("'day' has dates. To test on later rows: --time_column day") == 1
    assert "dates" not in split(table.drop(columns="day"))[1]


@pytest.mark.parametrize("shops", [25, 4])
def test_a_groups_rows_stay_in_one_split(table, split, shops):
    groups = np.arange(200) % shops
    table["shop"] = [f"{'Shop' if n % 3 else ' shop'} {each}" for n, each in enumerate(groups)]
    splits, _ = split(table, "--group_column=shop")
    assert (splits.groupby(groups).nunique() == 1).all()
    assert set(splits) == set(SPLITS)
    assert pd.read_parquet("out/label/train.parquet")["block"].nunique() == len(
        set(groups[splits == "train"])
    )


def test_rows_without_a_group_are_not_one_group(table, split):
    table.loc[:99, "shop"] = None
    splits, said = split(table, "--group_column=shop")
    assert set(splits[:100]) == set(SPLITS)
    assert "100 rows without a 'shop' stand alone" in said


@pytest.mark.parametrize("key", ['time_column = "day"', 'group_column = "shop"'])
def test_tasks_of_one_table_share_the_split_of_a_task_file(table, split, key):
    table["other"] = table["label"].where(table["day"] < "2024-04-05")
    Path("t.toml").write_text(f'[tasks.a]\n{key}\n[tasks.b]\nlabel = "other"\n{key}\n')
    first, second = (split(table, "--dataset=t.toml", task=task)[0] for task in "ab")
    assert second[second != ""].equals(first[second != ""])
    flag = "--" + key.replace(" ", "").replace('"', "")
    assert first.equals(split(table, flag)[0])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--time_column=when"], "no column 'when', for --time_column"),
        (["--time_column=shop"], "line 2: 'shop"),
        (["--time_column=day", "--group_column=shop"], "each decide the splits"),
        (["--time_column=day", "--dev_data=t.csv"], "time_column has no effect"),
        (["--group_column=one"], "'one' has 1 group"),
        (["--time_column=one"], "'one' has 1 different date"),
        (["--dev_data=absent.csv"], "given to --dev_data"),
        (["--dev_data=t.csv", "--dev_share=0.2"], "both a file and a share"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(table, refused, toy_model, flags, cause):
    table.assign(one=2024).to_csv("t.csv", index=False)
    assert cause in refused("make_records", "--data=t.csv", "--model", toy_model, *flags)


@pytest.mark.parametrize(
    ("given", "sizes"),
    [(("dev", "test"), [150, 20, 30]), (("test",), [135, 15, 30]), (("dev",), [150, 20, 0])],
)
def test_ready_files_need_no_task_file(table, toy_model, given, sizes):
    table[170:].to_csv("test.csv")
    tables = {"dev": table[150:170], "test": "test.csv"}
    flags = {f"{split}_data": tables[split] for split in given}
    made = tfbert.make_records(
        tfbert.MakeRecordsSettings(data=table[:150], model=toy_model, **flags)
    )
    assert [each.records for each in read_manifest(made).tasks[0].splits.values()] == sizes


def test_finetune_takes_every_flag_of_make_records_that_is_not_for_pretraining(
    table, command, toy_model
):
    made, tuned = (
        set(each.__dataclass_fields__)
        for each in (tfbert.MakeRecordsSettings, tfbert.FinetuneSettings)
    )
    assert made - tuned == {"pretraining", *PRETRAINING_ONLY_FLAGS}
    table.loc[table["day"].idxmax(), "text"] = table["text"][table["day"].idxmin()]
    table.to_csv("t.csv")
    flags = "--truncation=head+tail", "--head_length=3", "--time_column=day", "--num_train_steps=1"
    said = command("finetune", "--data=t.csv", "--model", toy_model, "--output_dir=run", *flags)
    assert read_run(Path("run")).layout.head_length == 3
    assert "On 20 test rows" in said
    assert "test is from 2024-03-31" in Path("run/report.html").read_text()
